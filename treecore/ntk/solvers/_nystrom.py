"""Kernel ridge within the span of a few centres, in one pass over the rows.

With W the inverse Cholesky factor of the centres' kernel matrix, a row has the features W k(x), and
the fit is ridge regression on those. Only their Gram matrix is kept, so memory does not grow with
the rows.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from treecore._core.jobs import Bar
from treecore._core.memory import blocks
from treecore.ntk._blas import inverse_root, matmul, mirrored
from treecore.ntk.kernels._base import Kernel
from treecore.ntk.solvers._low_rank import LocalFactor, pivoted_cholesky, row_squares
from treecore.ntk.solvers._problem import Misses, Problem, Solution, Solver, Variance

_DEFAULT_RANK = 2000
# Centres are the pivots of a sample that is so many times larger.
_CANDIDATES = 3
_BLOCK_ROWS = 4096
# The Gram matrix of raw kernel columns is a third of the work, but its rounding errors are then
# multiplied by W twice. It is used while a bound on them is below this share of the noise.
_TOLERATED = 1e-3


@dataclass(frozen=True, kw_only=True)
class Nystrom(Solver):
    """``rank`` is the most centres, and ``seed`` draws them."""

    rank: int | None = None
    seed: int = 0

    def solve(self, kernel: Kernel, problem: Problem, penalty: float, n_last: int = 0) -> Solution:
        X, weights, targets = problem.X, problem.group_weights, problem.group_targets
        n_jobs, rank = self.n_jobs, self.rank or _DEFAULT_RANK
        sample = np.sort(np.random.default_rng(self.seed).permutation(len(X))[: _CANDIDATES * rank])
        candidates = kernel.prepare(X[sample], n_jobs)
        factor = LocalFactor(candidates, rank)
        pivots, missed = pivoted_cholesky(
            factor, candidates.diagonal, weights[sample], self.seed, n_jobs, self.verbose
        )
        W = inverse_root(factor.take(pivots).factor, n_jobs, is_factor=True)
        del factor
        centres = candidates.X[pivots]

        trace = len(X) * float(np.mean(weights[sample] * candidates.diagonal))
        penalty = max(penalty, 1e-14 * trace)
        # What the centres miss of the kernel is noise to this fit, beside the penalty.
        noise = penalty + float(np.mean(weights[sample] * missed))
        rounding = np.finfo(float).eps * trace * (W**2 * kernel.diagonal(centres, n_jobs)).sum()
        whiten_first = rounding > _TOLERATED * noise

        features = _Features(kernel, centres, W if whiten_first else None)
        with Bar(self.verbose, len(X), "Nyström", "row") as bar:
            gram, moments = X.add_up(features.sums, weights, targets, n_jobs, bar)
        if not whiten_first:
            gram = matmul(matmul(W, mirrored(gram), n_jobs), W.T, n_jobs, lower=True)
            moments = matmul(W, moments, n_jobs)

        gram[np.diag_indices(len(gram))] += penalty
        root = inverse_root(gram, n_jobs)
        explained, whitened_root = matmul(root, moments, n_jobs), matmul(root, W, n_jobs)
        left = np.einsum("i,ij,ij->j", weights, targets, targets) - (explained**2).sum(axis=0)
        coefficients, misses = matmul(whitened_root.T, explained, n_jobs), None
        if n_last:
            last = np.arange(len(X) - n_last, len(X))
            k = kernel.prepare(X[last], n_jobs).matrix(kernel.prepare(centres, n_jobs))
            leverage = weights[last] * row_squares(matmul(k, whitened_root.T, n_jobs))
            slack = np.maximum(1 - leverage, penalty / (penalty + trace))
            misses = Misses(targets[last] - matmul(k, coefficients, n_jobs), slack)
        return Solution(
            centres,
            coefficients,
            left / (len(X) * noise),
            variance_factors=np.stack([W, np.sqrt(penalty) * whitened_root]),
            misses=misses,
        )

    def variance(self, kernel: Kernel, solution: Solution) -> Variance:
        """K(x, x) − |W k|² + |B k|², where the solution's factors are W and B."""
        n_jobs, factors = self.n_jobs, np.asarray(solution.variance_factors)
        centres = kernel.prepare(solution.X, n_jobs)

        def variance(X: np.ndarray) -> np.ndarray:
            out = np.empty(len(X))
            for block in blocks(len(X), _BLOCK_ROWS):
                queries = kernel.prepare(X[block], n_jobs)
                k = queries.matrix(centres)
                known, uncertain = ((matmul(k, one.T, n_jobs) ** 2).sum(axis=1) for one in factors)
                out[block] = np.maximum(queries.diagonal - known, 0) + uncertain
            return out

        return variance


class _Features(NamedTuple):
    """A row's kernel with the centres, times W if that is given."""

    kernel: Kernel
    centres: np.ndarray
    W: np.ndarray | None

    def sums(
        self, X: np.ndarray, weights: np.ndarray, targets: np.ndarray, n_jobs: int | None, bar: Bar
    ) -> list[np.ndarray]:
        """Their Gram matrix, right in its lower triangle, and their products with the targets."""
        centres, size = self.kernel.prepare(self.centres, n_jobs), len(self.centres)
        gram, moments = np.zeros((size, size)), np.zeros((size, targets.shape[1]))
        for block in blocks(len(X), _BLOCK_ROWS):
            roots = np.sqrt(weights[block])[:, None]
            features = self.kernel.prepare(X[block], n_jobs).matrix(centres)
            if (roots != 1).any():
                features *= roots
            if self.W is not None:
                features = matmul(features, self.W.T, n_jobs)
            matmul(features.T, features, n_jobs, add_to=gram, lower=True)
            matmul(features.T, roots * targets[block], n_jobs, add_to=moments)
            bar.advance(len(roots))
        return [gram, moments]
