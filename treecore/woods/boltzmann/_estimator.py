"""The Restricted Boltzmann Forest estimator."""

from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from treecore._core.alerts import warn
from treecore._core.docs import documented
from treecore._core.estimator import Estimator, Transformer, atomic, with_options
from treecore._core.jobs import Bar
from treecore._core.options import check_choice, check_flag, check_int, draw_seed, is_auto
from treecore._core.state import stored_as
from treecore._core.tables import check_columns, numeric_schema
from treecore._core.training import History, hold_out, read_fraction, read_patience
from treecore._ext.woods._boltzmann import Rows
from treecore.woods._seeds import (
    ANNEALING,
    DRAWS,
    HOLDOUT,
    derive_seed,
    generator_for,
    next_seed,
    read_draws,
)
from treecore.woods.boltzmann import _partition
from treecore.woods.boltzmann._annealing import Annealing, LogPartitionEstimate, estimate
from treecore.woods.boltzmann._collapse import advise_on_collapse, describe_collapse
from treecore.woods.boltzmann._growth import learn_topology
from treecore.woods.boltzmann._inference import (
    Inference,
    describe_saturation,
    read_gaps,
    read_rows,
    take_rows,
)
from treecore.woods.boltzmann._parameters import Parameters, Progress
from treecore.woods.boltzmann._restarts import RestartedTraining
from treecore.woods.boltzmann._settings import MOST_STEPS, Settings
from treecore.woods.boltzmann._start import (
    dtype_for,
    initialise,
    initialise_from_clusters,
    read_init,
    starts_from_clusters,
)
from treecore.woods.boltzmann._topology import (
    OUTPUTS,
    Topology,
    is_learned,
    read_topology,
    write_shapes,
)
from treecore.woods.boltzmann._training import (
    HISTORY,
    Checkpoint,
    Judge,
    Training,
    check_size,
    check_watched,
    train_watched,
)

_FRACTION_TO_LEARN_TOPOLOGY = 0.2
_METHODS = ("auto", "exact", "gibbs")
# Imputation sums over the hidden states once for each row.
_MOST_AUTO_IMPUTED_BITS = 20


class EstimatedLikelihoodWarning(UserWarning):
    """A model has too many states for the exact log Z, so a result rests on an estimate."""


@stored_as("treecore.RestrictedBoltzmannForest")
@documented()
@with_options
class RestrictedBoltzmannForest(Transformer, Estimator):
    """A restricted Boltzmann machine whose hidden bits form trees.

    In each tree the root is reached. A reached unit that is on reaches its left child, and one
    that is off reaches its right child. Units that are not reached are 0. So a tree picks one of
    ``2 ** (depth + 1)`` paths, called clusters, and ``p(x, h)`` is proportional to
    ``exp(b.x + c.h + h'Wx)`` over those states only. Inference is exact, and linear in the number
    of units. With ``depth=0`` the model is an ordinary RBM.

    X holds bits or their means. For text, dates and missing cells, see `TableBoltzmannForest`.

    Parameters
    ----------
    n_trees : int, default=4
        The number of trees, or with ``topology="learn"`` the most.
    depth : int, default=3
        Each complete tree has ``2 ** (depth + 1) - 1`` units. Learned trees are no deeper.
    topology : {"complete", "learn"} or list of trees, default="complete"
        "learn" grows and prunes the trees under a falling l1 penalty, and keeps the forest with
        the best validation likelihood. A list replaces ``n_trees`` and ``depth``. In it a node is
        a tuple of its outcomes, or their number if none has a child. An outcome is None, a node,
        or ``{"all": [node, ...]}``. A `Tree` stands for its splits. No node has two parents.
    units : {"binary", "signed"}, default="binary"
        A signed unit that is reached and off is -1, not 0.
    init : {"auto", "clusters", "random"}, default="auto"
        "clusters" starts from a recursive two-way clustering of the rows, so that training uses
        the whole of each tree. "auto" does so in `fit`, unless ``depth`` is 0 or ``n_epochs`` is
        given as 1, or as less than ``2 * (n_trees - 2)``. Learned trees have their own start.
    method : {"auto", "exact", "cd", "pcd"}, default="auto"
        Where the gradient's model samples come from: the exact distribution, at the cost of one
        log Z for each update, or Gibbs chains that start at each batch (contrastive divergence)
        or persist between updates. "auto" is "exact" up to about 2^20 hidden states for 150
        features, unless ``gibbs_steps`` is given, and otherwise "pcd".
    gibbs_steps : int or "auto", default="auto"
        The Gibbs sweeps of each update.
    optimizer : {"auto", "sgd", "adam"}, default="auto"
        Either one takes its steps as if the features were centred on their running means.
    learning_rate : float or "auto", default="auto"
        "auto" suits the optimizer, the method and the start.
    rate_decay : {"auto", "none", "linear"}, default="auto"
        "linear" takes the rate to zero over the second half of `fit`. "auto" does so unless
        ``learning_rate`` is a number.
    batch_size : int or "auto", default="auto"
        The rows of each update, and as many chains.
    n_epochs : int or "auto", default="auto"
        The passes over the rows, shuffled each time. A single epoch takes the rows in the order
        given, as `partial_fit` does.
    l1_penalty, l2_penalty : float, default=0
        The mean log-likelihood loses ``l1_penalty * sum(|W|) + l2_penalty * sum(W ** 2) / 2``.
    validation_fraction : float or None, default=None
        The share of rows that `fit` holds out if it gets no ``X_val``. None is no validation, but
        0.2 for ``topology="learn"``.
    n_iter_no_change : int or None, default=30
        With validation, training winds down after this many checks without a new best.
    binarize : float or None, default=None
        Values above this count as 1, and all others as 0. With None, values must be in [0, 1].
    output : {"marginals", "reach", "clusters"}, default="marginals"
        What `transform` gives: the mean of each unit, the probability that each unit is reached,
        or the probability that each tree picks each cluster.
    random_state : int, RandomState, Generator or None, default=None
        Seeds training, `gibbs` and `sample`.
    {running}

    Attributes
    ----------
    components_ : ndarray of shape (n_units, n_features)
        The weights W: tree after tree, with parents first. It is float32 if X was, and float64
        otherwise. It and both intercepts may be assigned or edited.
    intercept_hidden_ : ndarray of shape (n_units,)
        The hidden biases c.
    intercept_visible_ : ndarray of shape (n_features,)
        The visible biases b.
    unit_tree_ : ndarray of shape (n_units,)
        The tree of each unit.
    unit_parent_ : ndarray of shape (n_units,)
        The row of each unit's parent in ``components_``, or -1 for a root.
    unit_side_ : ndarray of shape (n_units,)
        1 if the unit is reached when its parent is on, and 0 if when it is off.
    unit_node_ : ndarray of shape (n_units,)
        The node of each unit. One of k outcomes has k - 1 units, each under "off" of the last.
    topology_ : list
        The shapes of the trees, in the form that ``topology`` takes.
    history_ : dict of ndarray, or None
        For each check on validation rows: the ``epoch``, the mean log-likelihoods ``train`` (of at
        most 2000 rows) and ``validation``, their ``standard_error`` (0 unless log Z is estimated)
        and ``n_units``.
    best_epoch_ : int or None
        The check whose parameters were kept.
    {features_in}

    References
    ----------
    Larochelle, Bengio and Turian (2010). Tractable multivariate binary density estimation and the
    restricted Boltzmann forest. Neural Computation. The model is theirs; the exact negative phase,
    the centred steps, other tree shapes and topology learning are not taken from that paper.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from treecore.woods import RestrictedBoltzmannForest
    >>> X = load_digits().data
    >>> model = RestrictedBoltzmannForest(binarize=7, random_state=0).fit(X[:1500])
    >>> model.transform(X[1500:]).shape
    (297, 60)
    >>> model.score(X[1500:]) > -22
    True
    """

    n_trees: int = 4
    depth: int = 3
    topology: Any = "complete"
    units: str = "binary"
    init: str = "auto"
    method: str = "auto"
    gibbs_steps: int | str = "auto"
    optimizer: str = "auto"
    learning_rate: float | str = "auto"
    rate_decay: str = "auto"
    batch_size: int | str = "auto"
    n_epochs: int | str = "auto"
    l1_penalty: float = 0.0
    l2_penalty: float = 0.0
    validation_fraction: float | None = None
    n_iter_no_change: int | None = 30
    binarize: float | None = None
    output: str = "marginals"
    random_state: Any = None
    n_jobs: int | None = None
    verbose: bool = False

    @atomic
    def fit(self, X: Any, y: Any = None, *, X_val: Any = None) -> Self:
        """Train from a fresh start on X, of shape (n_samples, n_features). ``y`` is ignored.

        With ``X_val``, the parameters that gave it the best likelihood are kept.
        """
        rows = read_rows(self, X, reset=True)
        held = None if X_val is None else read_rows(self, X_val, reset=False, name="X_val")
        return self._fit_rows(rows, held)

    def _fit_rows(self, rows: Rows, held: Rows | None) -> Self:
        seed = draw_seed(self.random_state)
        fraction, patience = self._held_share(), read_patience(self)
        check_flag("verbose", self.verbose)
        self._output()
        read_init(self)
        if held is None and fraction is not None:
            parts = hold_out(rows.n_rows, fraction, generator_for(seed, HOLDOUT))
            rows, held = (take_rows(rows, part) for part in parts)
        judge = None if held is None else Judge(rows, held, self.n_jobs)

        if judge is None:
            best, history = self._run(self._begin(rows, seed, streaming=False)), None
        elif is_learned(self):
            best, _, history = learn_topology(self, rows, judge, seed)
        else:
            training = self._begin(rows, seed, streaming=False)
            best, _, history = train_watched(training, judge, patience, self._bar(training))
        self._keep(best, history)
        self._n_draws = 0
        if trouble := self._diagnose(best.parameters, rows, seed):
            warn(trouble, ConvergenceWarning)
        return self

    def _diagnose(self, parameters: Parameters, rows: Rows, seed: int) -> str | None:
        topology, shape = parameters.topology, rows.array.shape
        n_epochs = Settings.of(self, shape, topology.state_bits, streaming=False).n_epochs
        was_clustered = not is_learned(self) and starts_from_clusters(self, topology, n_epochs)
        if symptom := describe_saturation(parameters, rows, was_clustered=was_clustered):
            return f"The hidden units are saturated: {symptom}. Lower learning_rate."
        # A single pass is a piece of a stream, which is not expected to have converged.
        if is_learned(self) or n_epochs == 1:
            return None
        if symptom := describe_collapse(parameters, rows, seed, self.n_jobs):
            advice = advise_on_collapse(self, was_clustered=was_clustered)
            return f"Most clusters are dead: {symptom}. {advice}"
        return None

    @atomic
    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Continue training with one pass over X, in order and at a constant rate.

        With a numeric ``learning_rate``, calls on successive batches give the same model as `fit`
        with ``n_epochs=1``, unless ``init="clusters"``: that clusters the rows of the first call.
        A topology that `fit` learned stays as it is.
        """
        fresh = not self.__sklearn_is_fitted__()
        rows = read_rows(self, X, reset=fresh)
        self._output()
        if not fresh:
            training = self._resume(rows)
        elif is_learned(self):
            raise ValueError("topology='learn' needs fit. After that, partial_fit can continue.")
        else:
            training = self._begin(rows, draw_seed(self.random_state), streaming=True)
            self._n_draws = 0
        self._keep(self._run(training), None)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """The exact posterior means or probabilities that ``output`` names.

        Returns
        -------
        ndarray of shape (n_samples, n_units), or (n_samples, n_clusters)
            float32 if the model is and X fits in it. Values under 1e-18 (1e-150 in float64) are 0.
        """
        inference = self._inference()
        return inference.probabilities(read_rows(self, X, reset=False), self._output())

    def apply(self, X: Any) -> np.ndarray:
        """The most probable cluster in each tree, of shape (n_samples, n_trees).

        Clusters count from left to right, as in ``output="clusters"``. Ties go to the left. Where
        an outcome has several children, this is the number of the tree's most probable state.
        """
        return self._inference().best_clusters(read_rows(self, X, reset=False))

    def free_energy(self, X: Any) -> np.ndarray:
        """``-log(sum over h of exp(-E(x, h)))`` for each row, in float64."""
        return self._inference().free_energy(read_rows(self, X, reset=False))

    def log_partition(self) -> float:
        """``log Z``, which is computed again only when the parameters have changed.

        It is exact if the model has at most 2^26 hidden states or at most 26 features. Otherwise
        `estimate_log_partition` runs 64 or 128 chains of 1000 to 10000 steps, and the result comes
        with an `EstimatedLikelihoodWarning`.
        """
        return self._log_partition(self._inference())

    def estimate_log_partition(
        self, *, n_chains: int = 128, n_steps: int = 10_000, random_state: Any = None
    ) -> LogPartitionEstimate:
        """Estimate ``log Z`` by annealed importance sampling (AIS), for a model of any size.

        Parameters
        ----------
        n_chains : int, default=128
            The chains of the main run, which start from bits with the training means. From 64
            on, three shorter runs of many more chains look for modes that it misses, for 1.2 times
            its work. On a sharp model, more chains help more than more steps.
        n_steps : int, default=10000
            The temperatures of the main run, evenly spaced, with one Gibbs sweep at each.
        random_state : int, RandomState, Generator or None, default=None
            None is a stream of the model's own, the same at each call.

        Returns
        -------
        LogPartitionEstimate
            A named tuple of ``value``, ``standard_error`` and ``effective_sample_size``.
        """
        inference = self._inference()
        annealing = self._annealing(inference.parameters)._replace(
            n_chains=check_int("n_chains", n_chains, 2, MOST_STEPS),
            n_steps=check_int("n_steps", n_steps, 1, MOST_STEPS),
        )
        if random_state is not None:
            annealing = annealing._replace(seed=draw_seed(random_state))
        return estimate(inference.parameters, annealing, self.n_jobs, inference.verbose)

    def score_samples(self, X: Any) -> np.ndarray:
        """The log-likelihood of each row in nats: ``-free_energy(X) - log_partition()``.

        A row with fractions gets the same formula, which is then not a log-probability.
        """
        inference, rows = self._inference(), read_rows(self, X, reset=False)
        return -inference.free_energy(rows) - self._log_partition(inference)

    def score(self, X: Any, y: Any = None) -> float:
        """The mean of `score_samples`. ``y`` is ignored."""
        return float(self.score_samples(X).mean())

    @atomic
    def gibbs(
        self, X: Any, *, n_steps: int = 1, return_hidden: bool = False, random_state: Any = None
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """Run block Gibbs sweeps from each row: a path in each tree, then new visible bits.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Where the chains start.
        n_steps : int, default=1
            The number of sweeps.
        return_hidden : bool, default=False
            Whether to return the last sweep's hidden bits too.
        random_state : int, RandomState, Generator or None, default=None
            None continues the model's own stream, so each call draws afresh.

        Returns
        -------
        visible : ndarray of shape (n_samples, n_features)
            Zeros and ones, as floats.
        hidden : ndarray of shape (n_samples, n_units)
            The units' values that ``visible`` was drawn from, if asked for.
        """
        inference, rows = self._inference(), read_rows(self, X, reset=False)
        visible, hidden = inference.gibbs(
            rows,
            rows.n_rows,
            check_int("n_steps", n_steps, 1, MOST_STEPS),
            next_seed(self, random_state),
            keep_hidden=check_flag("return_hidden", return_hidden),
        )
        return visible if hidden is None else (visible, hidden)

    @atomic
    def sample(
        self,
        n_samples: int = 1,
        *,
        method: str = "auto",
        n_steps: int = 1000,
        random_state: Any = None,
    ) -> np.ndarray:
        """Draw independent rows from the model.

        Parameters
        ----------
        n_samples : int, default=1
            The number of rows.
        method : {"auto", "exact", "gibbs"}, default="auto"
            "exact" needs at most 2^26 hidden states, and is then what "auto" takes. "gibbs" runs a
            chain for each row, which follows the model only as far as the chain mixes.
        n_steps : int, default=1000
            The sweeps of each Gibbs chain.
        random_state : int, RandomState, Generator or None, default=None
            None continues the model's own stream, so each call draws afresh.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            Zeros and ones, in the dtype of ``components_``.
        """
        inference = self._inference()
        parameters, seed = inference.parameters, next_seed(self, random_state)
        n_samples = check_int("n_samples", n_samples, 1)
        n_steps = check_int("n_steps", n_steps, 1, MOST_STEPS)
        if _is_exact(method, parameters, _partition.MOST_STATE_BITS):
            return _partition.draw_exactly(
                parameters, n_samples, seed, self.n_jobs, inference.verbose
            )
        return inference.gibbs(None, n_samples, n_steps, seed, keep_hidden=False)[0]

    def impute(
        self, X: Any, *, method: str = "auto", n_steps: int = 500, random_state: Any = None
    ) -> np.ndarray:
        """Replace each missing cell by the probability that it is 1, given the rest of its row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows with NaN where a bit is missing.
        method : {"auto", "exact", "gibbs"}, default="auto"
            "exact" sums over the hidden states, and "auto" does so if there are at most 2^20.
            "gibbs" averages along a chain that holds the known cells.
        n_steps : int, default=500
            The sweeps of each Gibbs chain, of which the first fifth are left out.
        random_state : int, RandomState, Generator or None, default=None
            None is a stream of the model's own, the same at each call.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            In float64, with known cells as the model sees them. Round it for the likelier bits.
        """
        inference, filled = self._inference(), read_gaps(self, X)
        parameters, n_steps = inference.parameters, check_int("n_steps", n_steps, 1, MOST_STEPS)
        is_exact = _is_exact(method, parameters, _MOST_AUTO_IMPUTED_BITS)
        progress = Progress.of(self, parameters)
        seed = (
            derive_seed(progress.seed, DRAWS) if random_state is None else draw_seed(random_state)
        )
        incomplete = np.flatnonzero(filled.min(axis=1) < 0)
        if len(incomplete):
            gaps = filled[incomplete]
            if is_exact:
                _partition.impute_exactly(parameters, gaps, self.n_jobs, inference.verbose)
            else:
                gaps = inference.impute(gaps, progress.base_logits, n_steps, seed)
            filled[incomplete] = gaps
        return filled

    @property
    def topology_(self) -> list[Any]:
        check_is_fitted(self)
        return write_shapes(Topology.of(self))

    def _begin(self, rows: Rows, seed: int, *, streaming: bool) -> Training:
        topology = read_topology(self)
        settings = Settings.of(self, rows.array.shape, topology.state_bits, streaming=streaming)
        check_size(topology, self.n_features_in_, dtype_for(rows), settings)
        if starts_from_clusters(self, topology, settings.n_epochs):
            if is_auto(self.learning_rate):
                settings = settings.after_clusters(rows.array.shape, topology.n_trees)
            start = initialise_from_clusters(topology, rows, seed, self.n_jobs, self.verbose)
            restarts = settings.method == "pcd" and topology.n_trees == 1
            kind = RestartedTraining if restarts else Training
            return kind(*start, rows, settings, self.n_jobs)
        # A single pass starts from its first batch alone, which is all that a stream can know.
        known = rows if settings.n_epochs > 1 else take_rows(rows, slice(settings.batch_size))
        return Training(*initialise(topology, known, seed), rows, settings, self.n_jobs)

    def _resume(self, rows: Rows) -> Training:
        parameters = Parameters.of(self)
        topology = parameters.topology
        if not is_learned(self) and read_topology(self).key != topology.key:
            raise ValueError(
                f"partial_fit continues a forest of {topology.n_trees} trees and "
                f"{topology.n_units} units, and n_trees, depth, topology or units now describe "
                "another. Call fit to start that one."
            )
        settings = Settings.of(self, rows.array.shape, topology.state_bits, streaming=True)
        check_size(topology, parameters.n_features, parameters.dtype, settings)
        return Training(parameters, Progress.of(self, parameters), rows, settings, self.n_jobs)

    def _held_share(self) -> float | None:
        """The share of rows that `fit` holds out if it gets no ``X_val``."""
        return read_fraction(self) or (_FRACTION_TO_LEARN_TOPOLOGY if is_learned(self) else None)

    def _bar(self, training: Training) -> Bar:
        total = training.settings.n_epochs * training.rows.n_rows
        return Bar(self.verbose, total, "training", "row")

    def _run(self, training: Training) -> Checkpoint:
        settings = training.settings
        training.run(range(settings.n_epochs), settings.schedule, self._bar(training))
        return training.checkpoint(settings.n_epochs)

    def _keep(self, checkpoint: Checkpoint, history: History | None) -> None:
        self.__dict__.update(checkpoint.parameters.attributes() | checkpoint.progress.attributes())
        self.history_ = history
        self.best_epoch_ = None if history is None else checkpoint.epoch

    def _inference(self) -> Inference:
        check_is_fitted(self)
        return Inference(Parameters.of(self), self.n_jobs, check_flag("verbose", self.verbose))

    def _annealing(self, parameters: Parameters) -> Annealing:
        progress = Progress.of(self, parameters)
        return Annealing.suited_to(
            parameters, progress.base_logits, derive_seed(progress.seed, ANNEALING)
        )

    def _log_partition(self, inference: Inference) -> float:
        parameters = inference.parameters
        value, error, n_effective = _partition.log_partition(
            parameters, self._annealing(parameters), self.n_jobs, inference.verbose
        )
        if n_effective < np.inf:
            warn(
                f"log Z is an estimate, {value:.3f} with a standard error of {error:.2g} "
                f"(effective sample size {n_effective:.0f}), since the model has "
                f"2^{parameters.topology.state_bits:.4g} hidden states and the exact sum stops at "
                f"2^{_partition.MOST_STATE_BITS}. estimate_log_partition takes longer runs.",
                EstimatedLikelihoodWarning,
            )
        return value

    def _output(self) -> str:
        return check_choice("output", self.output, OUTPUTS)

    def _check_state(self) -> None:
        check_columns(self)
        numeric_schema(self)
        Progress.of(self, Parameters.of(self))
        read_draws(self)
        check_watched(self, HISTORY)

    @property
    def _n_features_out(self) -> int:
        check_is_fitted(self)
        return Topology.of(self).count_outputs(self._output())

    def __sklearn_is_fitted__(self) -> bool:
        return "unit_parent_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _is_exact(method: Any, parameters: Parameters, most_auto_bits: int) -> bool:
    if check_choice("method", method, _METHODS) == "exact":
        _partition.require_enumerable(parameters.topology, "use method='gibbs'")
        return True
    return method == "auto" and parameters.topology.state_bits <= most_auto_bits
