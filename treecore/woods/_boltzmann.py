"""The Restricted Boltzmann Forest estimator.

The energy is ``E(x, h) = -b.x - c.h - h'Wx``, where W is ``components_``, b is
``intercept_visible_`` and c is ``intercept_hidden_``.
"""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from treecore._core.estimator import Estimator, atomic, expect_array
from treecore._core.options import check_choice, check_flag, check_int, draw_seed
from treecore._ext.woods._boltzmann import Rows
from treecore.woods import _partition, _training
from treecore.woods._inference import Inference
from treecore.woods._parameters import Parameters
from treecore.woods._rows import read_rows, read_threshold
from treecore.woods._saturation import describe_saturation
from treecore.woods._settings import MOST_STEPS, Settings
from treecore.woods._topology import Topology
from treecore.woods._training import Progress

_OUTPUTS = ("marginals", "reach", "clusters")
_MOST_DEPTH = 29


class RestrictedBoltzmannForest(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """A restricted Boltzmann machine whose hidden bits form binary trees.

    In each tree the root is reached. A reached unit that is on reaches its left child, and one
    that is off reaches its right child. Units that are not reached are 0. So a tree picks one of
    ``2 ** (depth + 1)`` paths, called clusters, and ``p(x, h)`` is proportional to
    ``exp(b.x + c.h + h'Wx)`` over those states only. Inference is exact, and linear in the number
    of units. With ``depth=0`` the model is an ordinary RBM.

    Parameters
    ----------
    n_trees : int, default=4
        The number of trees.
    depth : int, default=3
        Each tree has ``2 ** (depth + 1) - 1`` units.
    method : {"auto", "cd", "pcd"}, default="auto"
        Where the gradient's model samples come from: Gibbs chains that start at each batch
        (contrastive divergence), or that persist between updates. "auto" is "pcd".
    gibbs_steps : int or "auto", default="auto"
        The Gibbs sweeps of each update.
    optimizer : {"auto", "sgd", "adam"}, default="auto"
        Either one takes its steps as if the features were centred on their running means.
    learning_rate : float or "auto", default="auto"
        A number is a constant rate. "auto" suits the optimizer, and falls to zero over the second
        half of `fit`.
    batch_size : int or "auto", default="auto"
        The rows of each update, and as many chains.
    n_epochs : int or "auto", default="auto"
        The passes over the rows, shuffled each time. A single epoch takes the rows in the order
        given, as `partial_fit` does.
    binarize : float or None, default=None
        Values above this count as 1, and all others as 0. With None, values must be in [0, 1].
    output : {"marginals", "reach", "clusters"}, default="marginals"
        What `transform` gives: the probability that each unit is on, that each unit is reached,
        or that each tree picks each cluster.
    random_state : int, RandomState, Generator or None, default=None
        Seeds training, `gibbs` and `sample`. Results do not depend on ``n_jobs``.
    n_jobs : int or None, default=None
        The number of threads. None means all that the process may use.
    verbose : bool, default=False
        Whether long work shows a progress bar.

    Attributes
    ----------
    components_ : ndarray of shape (n_units, n_features)
        The weights W: tree after tree, each in heap order, so parents come first. It is float32
        if X was, and float64 otherwise. It and both intercepts may be assigned or edited.
    intercept_hidden_ : ndarray of shape (n_units,)
        The hidden biases c.
    intercept_visible_ : ndarray of shape (n_features,)
        The visible biases b.
    unit_tree_ : ndarray of shape (n_units,)
        The tree of each unit.
    unit_parent_ : ndarray of shape (n_units,)
        The row of each unit's parent in ``components_``, or -1 for a root. Of two children, the
        first is reached when the parent is on.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names, if X had them.

    References
    ----------
    Larochelle, Bengio and Turian (2010). Tractable multivariate binary density estimation and the
    restricted Boltzmann forest. Neural Computation. The model is theirs; the centred steps, Adam
    and the tabulated form of the partition function are not taken from that paper.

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

    def __init__(
        self,
        *,
        n_trees: int = 4,
        depth: int = 3,
        method: str = "auto",
        gibbs_steps: int | str = "auto",
        optimizer: str = "auto",
        learning_rate: float | str = "auto",
        batch_size: int | str = "auto",
        n_epochs: int | str = "auto",
        binarize: float | None = None,
        output: str = "marginals",
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_trees = n_trees
        self.depth = depth
        self.method = method
        self.gibbs_steps = gibbs_steps
        self.optimizer = optimizer
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.n_epochs = n_epochs
        self.binarize = binarize
        self.output = output
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    @atomic
    def fit(self, X: Any, y: Any = None) -> Self:
        """Train from a fresh start on X, of shape (n_samples, n_features). ``y`` is ignored."""
        rows = read_rows(self, X, reset=True)
        self._train(rows, fresh=True, streaming=False)
        symptom = describe_saturation(
            Parameters.of(self), rows.array, read_threshold(self.binarize)
        )
        if symptom:
            warnings.warn(
                f"The hidden units are saturated: {symptom}. Lower learning_rate.",
                ConvergenceWarning,
                stacklevel=3,
            )
        return self

    @atomic
    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Continue training with one pass over X, in order and at a constant rate.

        With a numeric ``learning_rate``, calls on successive batches give the same model as `fit`
        with ``n_epochs=1``.
        """
        fresh = not self.__sklearn_is_fitted__()
        self._train(read_rows(self, X, reset=fresh), fresh=fresh, streaming=True)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """The exact posterior probabilities that ``output`` names.

        Returns
        -------
        ndarray of shape (n_samples, n_units), or (n_samples, n_trees * 2 ** (depth + 1))
            float32 if the model is and X fits in it. Values under 1e-18 (1e-150 in float64) are 0.
        """
        inference = self._inference()
        return inference.probabilities(read_rows(self, X, reset=False), self._output())

    def apply(self, X: Any) -> np.ndarray:
        """The most probable cluster in each tree, of shape (n_samples, n_trees).

        Clusters count from left to right, as in ``output="clusters"``. Ties go to the left.
        """
        return self._inference().best_clusters(read_rows(self, X, reset=False))

    def free_energy(self, X: Any) -> np.ndarray:
        """``-log(sum over h of exp(-E(x, h)))`` for each row, in float64."""
        return self._inference().free_energy(read_rows(self, X, reset=False))

    def log_partition(self) -> float:
        """The exact ``log Z``, which is computed again only when the parameters have changed.

        Raises
        ------
        ValueError
            If ``n_trees * (depth + 1)`` and the number of features both exceed 26.
        """
        inference = self._inference()
        return _partition.log_partition(inference.parameters, self.n_jobs, inference.verbose)

    def score_samples(self, X: Any) -> np.ndarray:
        """The exact log-likelihood of each row in nats: ``-free_energy(X) - log_partition()``.

        A row with fractions gets the same formula, which is then not a log-probability.
        """
        inference, rows = self._inference(), read_rows(self, X, reset=False)
        log_z = _partition.log_partition(inference.parameters, self.n_jobs, inference.verbose)
        return -inference.free_energy(rows) - log_z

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
            The bits that ``visible`` was drawn from, if asked for.
        """
        inference, rows = self._inference(), read_rows(self, X, reset=False)
        visible, hidden = inference.gibbs(
            rows,
            rows.n_rows,
            check_int("n_steps", n_steps, 1, MOST_STEPS),
            self._next_seed(random_state),
            keep_hidden=check_flag("return_hidden", return_hidden),
        )
        return visible if hidden is None else (visible, hidden)

    @atomic
    def sample(
        self, n_samples: int = 1, *, n_steps: int = 1000, random_state: Any = None
    ) -> np.ndarray:
        """Draw rows from the model, each from a Gibbs chain of its own.

        The rows follow the model as far as the chains mix, which on sharply clustered data can
        take very many steps.

        Parameters
        ----------
        n_samples : int, default=1
            The number of rows.
        n_steps : int, default=1000
            The sweeps of each chain.
        random_state : int, RandomState, Generator or None, default=None
            None continues the model's own stream, so each call draws afresh.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            Zeros and ones, in the dtype of ``components_``.
        """
        return self._inference().gibbs(
            None,
            check_int("n_samples", n_samples, 1),
            check_int("n_steps", n_steps, 1, MOST_STEPS),
            self._next_seed(random_state),
            keep_hidden=False,
        )[0]

    def _train(self, rows: Rows, *, fresh: bool, streaming: bool) -> None:
        topology = Topology(
            check_int("n_trees", self.n_trees, 1, MOST_STEPS),
            check_int("depth", self.depth, 0, _MOST_DEPTH),
        )
        settings = Settings.of(self, rows.n_rows, streaming=streaming)
        verbose = check_flag("verbose", self.verbose)
        self._output()
        if fresh:
            dtype = np.float32 if rows.array.dtype == np.float32 else np.float64
            _training.check_size(topology, self.n_features_in_, dtype, settings)
            # A single pass starts from its first batch alone, which is all that a stream can know.
            known = rows.array if settings.n_epochs > 1 else rows.array[: settings.batch_size]
            threshold, seed = read_threshold(self.binarize), draw_seed(self.random_state)
            parameters, progress = _training.start(topology, known, threshold, dtype, seed)
            self.unit_tree_, self.unit_parent_ = topology.tree.copy(), topology.parent.copy()
            self._n_draws = 0
        else:
            parameters = Parameters.of(self)
            progress = Progress.of(self, parameters)
            if (fitted := parameters.topology) != topology:
                raise ValueError(
                    f"partial_fit continues a forest with n_trees={fitted.n_trees} and depth="
                    f"{fitted.depth}, got {topology.n_trees} and {topology.depth}. Call fit to "
                    "start another."
                )
            _training.check_size(topology, parameters.n_features, parameters.dtype, settings)
        parameters, progress = _training.train(
            parameters, progress, rows, settings, self.n_jobs, verbose
        )
        self.components_, self.intercept_hidden_, self.intercept_visible_ = parameters.arrays
        self.__dict__.update(progress.attributes())

    def _inference(self) -> Inference:
        check_is_fitted(self)
        return Inference(Parameters.of(self), self.n_jobs, check_flag("verbose", self.verbose))

    def _output(self) -> str:
        return check_choice("output", self.output, _OUTPUTS)

    def _next_seed(self, random_state: Any) -> int:
        if random_state is not None:
            return draw_seed(random_state)
        seed = check_int("_seed", vars(self).get("_seed"), 0, 2**64 - 1)
        self._n_draws = self._count_draws() + 1
        return _training.derive_seed(seed, _training.DRAWS, self._n_draws)

    def _count_draws(self) -> int:
        return check_int("_n_draws", vars(self).get("_n_draws"), 0, _training.MOST_COUNT)

    def _check_state(self) -> None:
        parameters = Parameters.of(self)
        Progress.of(self, parameters)
        self._count_draws()
        if (names := vars(self).get("feature_names_in_")) is not None:
            expect_array("feature_names_in_", names, object, (parameters.n_features,))
            if not all(isinstance(name, str) for name in names):
                raise ValueError("feature_names_in_ must hold only text.")

    @property
    def _n_features_out(self) -> int:
        topology = Topology.from_arrays(self.unit_tree_, self.unit_parent_)
        return len(topology.outcomes(self._output()))

    def __sklearn_is_fitted__(self) -> bool:
        return "unit_parent_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
