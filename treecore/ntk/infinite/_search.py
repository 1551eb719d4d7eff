"""The mix of least leave-one-out error, by gradient descent under a prior.

With A = K + diag(noise) on a batch of rows, α = A⁻¹ y and d the diagonal of A⁻¹, a fit without row
i misses it by r = α[i] / d[i]. For any loss of those residuals, with g its derivative by them,

    ∂loss/∂A = −A⁻¹ (g / d) αᵀ + A⁻¹ diag(g·r / d) A⁻¹.

So one inverse and one product give the derivatives by all parameters at once, in 2 n³ operations.

Rows are dealt into folds, and a learner for each sees only the others. Their mean overfits less
than one learner would, and each one's residuals on its own fold are not flattered by the search.
"""

from typing import NamedTuple

import numpy as np

from treecore._core.jobs import Bar, Job, map_in_threads
from treecore._ext._runtime import Monitor
from treecore._ext.ntk._tangent_kernel import MappedRows, invert, pull_back
from treecore.ntk._blas import FLOPS_PER_NANOSECOND
from treecore.ntk.infinite._kernel import MixedKernel, Tables
from treecore.ntk.infinite._parameters import Parameters
from treecore.ntk.solvers._problem import Problem

N_FOLDS = 4
_BATCH_ROWS, _EARLY_STEPS = 768, 12
# More rows than a batch have more to teach, and their solve outweighs the search.
_FEWEST_STEPS, _MOST_STEPS, _ROWS_PER_STEP = 18, 60, 150
_FEWEST_ROWS = 2 * N_FOLDS
# Adam's rate and decays. A derivative below the last moves its parameter in proportion.
_RATE, _MOMENTUM, _MEMORY, _SLIGHT = 0.4, 0.6, 0.9, 0.5
# What float32 needs on the diagonal, and the bounds within which it cannot overflow.
_LEAST_NOISE, _LIGHTEST, _FARTHEST = 3e-5, 1e-6, 10.0
# Residuals beyond so many times their root mean square count by their size, not their square.
_ROBUST = 2.0
# The noise of a batch's derivatives hides whatever more batches than these could tell.
_MOST_BATCHES = 16


class Batch(NamedTuple):
    """Encoded rows, with float32 targets and weights. The weights have a mean of 1."""

    X: np.ndarray
    targets: np.ndarray
    weights: np.ndarray


class Objective:
    """The log of the leave-one-out error, on batches of at most ``n_rows``."""

    def __init__(self, n_rows: int, *, robust: bool) -> None:
        self._room = np.empty((2, n_rows**2), np.float32)
        self._robust = robust

    def derivatives(
        self, kernel: MixedKernel, noise: float, batch: Batch, evidence: float, monitor: Monitor
    ) -> tuple[Tables, float] | None:
        """Times ``evidence``, by the kernel's tables and the noise. None if float32 cannot tell."""
        X, targets, weights = batch
        inverse, M = (one[: len(X) ** 2].reshape(len(X), -1) for one in self._room)
        rows = MappedRows(X, kernel.plan(kernel.tables, single=True), 1, monitor)
        monitor.check()
        if not invert(
            rows, np.float32(noise) / weights + np.float32(_LEAST_NOISE), inverse, monitor
        ):
            return None
        monitor.check()
        coefficients, diagonal = inverse @ targets, inverse.diagonal()[:, None].copy()
        residuals = coefficients / diagonal
        squares = np.einsum("ij,ij->i", residuals, residuals)
        pulls = np.float32(evidence) * self._pulls(squares, weights)[:, None] / diagonal

        # g / d is pulls times the residuals, so the second term is a matrix times its transpose.
        back = inverse @ (pulls * residuals) / 2
        inverse *= np.sqrt(pulls[:, 0] * squares)
        np.matmul(inverse, inverse.T, out=M)
        M -= np.matmul(np.hstack([back, coefficients]), np.hstack([coefficients, back]).T, inverse)
        by_noise = float(M.diagonal() @ (1 / weights))
        np.fill_diagonal(M, 0)
        by = Tables(*map(np.zeros_like, kernel.tables))
        pull_back(rows, X, M, kernel.plan(by, single=True), monitor)
        return by, by_noise

    def _pulls(self, squares: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The derivative by each row's residuals, over those residuals."""
        losses, slopes = squares, weights
        if self._robust:
            # The pseudo-Huber loss, whose bend counts as a constant.
            bend = _ROBUST**2 * max(float(np.mean(weights * squares)), 1e-20)
            roots = np.sqrt(1 + squares / bend)
            losses, slopes = 2 * squares / (1 + roots), weights / roots
        return slopes * np.float32(2 / max(float(weights @ losses), 1e-20))


class Search(NamedTuple):
    """A ``robust`` search is not led by a few large residuals."""

    problem: Problem
    parameters: Parameters
    robust: bool

    def run(self, seed: int, n_jobs: int | None, verbose: bool) -> tuple[np.ndarray, np.ndarray]:
        """Each row's fold, and for each fold the parameters that were learned without it."""
        n_rows, n_features = len(self.problem.groups), self.problem.X.collect().shape[1]
        dealer, *randoms = np.random.default_rng(seed).spawn(1 + N_FOLDS)
        folds = dealer.permutation(n_rows) % N_FOLDS
        n_steps = int(np.clip(n_rows // _ROWS_PER_STEP, _FEWEST_STEPS, _MOST_STEPS))
        n_targets = _count_independent(self._batch(dealer.permutation(n_rows)[:_BATCH_ROWS]))
        if n_rows < _FEWEST_ROWS:
            n_steps = 0

        def learn_all(n_threads: int, monitor: Monitor) -> np.ndarray:
            def learn(fold: int) -> np.ndarray:
                pool = np.flatnonzero(folds != fold)
                return self._learn(pool, n_targets, n_steps, randoms[fold], monitor)

            return np.array(list(map_in_threads(learn, range(N_FOLDS), n_threads)))

        size = min(n_rows, _BATCH_ROWS)
        flops = size + 3 * self.problem.targets.shape[1] + 10 * n_features
        step = size**2 * flops / FLOPS_PER_NANOSECOND
        # Short steps are mostly Python's own work, which threads would only queue for.
        job = Job(N_FOLDS * n_steps * step, n_jobs, step=step, most_threads=N_FOLDS, blas=True)
        return folds, job.run(learn_all, Bar(verbose, N_FOLDS * n_steps, "Mixing", "step"))

    def _learn(
        self,
        pool: np.ndarray,
        n_targets: float,
        n_steps: int,
        random: np.random.Generator,
        monitor: Monitor,
    ) -> np.ndarray:
        parameters, weights = self.parameters, self.problem.weights[pool]
        vector, mean, square = np.zeros((3, len(parameters)))
        if not n_steps:
            return vector
        size = min(len(pool), _BATCH_ROWS)
        # A rough direction serves at first, and half the rows give it for a sixth of the work.
        early_size = min(size, max(len(pool), _BATCH_ROWS) // 2)
        objective, n_effective = Objective(size, robust=self.robust), count_effective(weights)
        for step in range(1, n_steps + 1):
            kernel = parameters.kernel(vector)
            n_drawn = early_size if step <= _EARLY_STEPS else size
            batch = self._batch(random.choice(pool, n_drawn, replace=False))
            # A Gaussian likelihood would be this many times the log of the error. It counts the
            # rows only as they are seen, so that the prior steadies the first steps.
            n_seen = size * min(max(step - _EARLY_STEPS, 1), _MOST_BATCHES)
            evidence = min(n_effective, n_seen) * n_targets / 2
            found = objective.derivatives(
                kernel, parameters.noise(vector), batch, evidence, monitor
            )
            monitor.check()
            monitor.advance(1)
            if found is None:
                vector[-1] += 2
                continue
            slope = parameters.pull_back(vector, kernel.tables, *found)
            # A slow parameter's derivative is taken per step of its own, to compare with _SLIGHT.
            slope = (slope + parameters.prior_slope(vector)) * np.minimum(parameters.paces, 1)
            mean += (1 - _MOMENTUM) * (slope - mean)
            square += (1 - _MEMORY) * (slope**2 - square)
            rate = _RATE * min(1, 2 * (n_steps + 1 - step) / n_steps) / (1 - _MOMENTUM**step)
            size_of_slope = np.sqrt(square / (1 - _MEMORY**step)) + _SLIGHT
            vector -= rate * parameters.paces * mean / size_of_slope
            vector.clip(-_FARTHEST, _FARTHEST, out=vector)
        return vector

    def _batch(self, rows: np.ndarray) -> Batch:
        problem = self.problem
        weights = problem.weights[rows] / problem.weights[rows].max()
        weights = np.maximum(weights / weights.mean(), _LIGHTEST).astype(np.float32)
        # Only a row of next to no weight can be so many deviations out.
        targets = problem.targets[rows].clip(-1 / _LIGHTEST, 1 / _LIGHTEST).astype(np.float32)
        return Batch(problem.X[problem.groups[rows]], targets, weights)


def _count_independent(batch: Batch) -> float:
    """How many independent numbers a row's targets are worth: k − 1 for k equal classes."""
    scaled = batch.targets * np.sqrt(batch.weights[:, None], dtype=np.float64)
    variances = np.linalg.svd(scaled, compute_uv=False) ** 2
    return count_effective(variances) if variances.any() else 1


def count_effective(weights: np.ndarray) -> float:
    """Kish's count: the number of equal rows whose mean would be as precise."""
    shares = weights / weights.max()
    return float(shares.sum() ** 2 / (shares**2).sum())
