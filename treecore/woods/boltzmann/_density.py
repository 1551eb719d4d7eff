"""What a fitted Boltzmann forest can be asked: posteriors, likelihoods, samples and gaps."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from treecore._core.alerts import warn
from treecore._core.estimator import Estimator, atomic
from treecore._core.options import check_choice, check_flag, check_int, draw_seed
from treecore.woods._seeds import ANNEALING, DRAWS, derive_seed
from treecore.woods.boltzmann import _partition
from treecore.woods.boltzmann._inference import Inference, read_gaps, read_rows
from treecore.woods.boltzmann._parameters import MOST_COUNT, Parameters, Progress
from treecore.woods.boltzmann._partition import Annealing, LogPartitionEstimate
from treecore.woods.boltzmann._training import MOST_STEPS

_METHODS = ("auto", "exact", "gibbs")
# Imputation sums over the hidden states once for each row.
_MOST_AUTO_IMPUTED_BITS = 20


class EstimatedLikelihoodWarning(UserWarning):
    """A model has too many states for the exact log Z, so a result rests on an estimate."""


class BoltzmannDensity(Estimator):
    """The methods of `RestrictedBoltzmannForest` that do not train it."""

    n_jobs: int | None
    verbose: bool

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
        64 AIS chains of 1000 to 10000 steps estimate it, with an `EstimatedLikelihoodWarning`.
        """
        return self._log_partition(self._inference())

    def estimate_log_partition(
        self, *, n_chains: int = 128, n_steps: int = 10_000, random_state: Any = None
    ) -> LogPartitionEstimate:
        """Estimate ``log Z`` by annealed importance sampling (AIS), for a model of any size.

        Parameters
        ----------
        n_chains : int, default=128
            The number of independent runs, which start from bits with the training means.
        n_steps : int, default=10000
            The temperatures of each run, evenly spaced, with one Gibbs sweep at each.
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
        return _partition.estimate(inference.parameters, annealing, self.n_jobs, inference.verbose)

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
            self._next_seed(random_state),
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
        parameters, seed = inference.parameters, self._next_seed(random_state)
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

    def _next_seed(self, random_state: Any) -> int:
        if random_state is not None:
            return draw_seed(random_state)
        seed = check_int("_seed", vars(self).get("_seed"), 0, 2**64 - 1)
        self._n_draws = self._count_draws() + 1
        return derive_seed(seed, DRAWS, self._n_draws)

    def _count_draws(self) -> int:
        return check_int("_n_draws", vars(self).get("_n_draws"), 0, MOST_COUNT)


def _is_exact(method: Any, parameters: Parameters, most_auto_bits: int) -> bool:
    if check_choice("method", method, _METHODS) == "exact":
        _partition.require_enumerable(parameters.topology, "use method='gibbs'")
        return True
    return method == "auto" and parameters.topology.state_bits <= most_auto_bits
