"""Kernel ridge within the span of a few centres, in one pass over the rows.

With W the inverse Cholesky factor of the centres' kernel matrix, a row has the features W k(x), and
the fit is ridge regression on those. Only their Gram matrix is kept, so memory does not grow with
the rows.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from treecore._core.memory import blocks
from treecore._ext.ntk._ntk_kernel import MappedRows
from treecore.ntk._blas import inverse_root, matmul, mirrored
from treecore.ntk._model import progress
from treecore.ntk.kernels._tree import Kernel, kernel_matrix, map_rows
from treecore.ntk.solvers._low_rank import LocalFactor, pivoted_cholesky
from treecore.ntk.solvers._problem import Problem

N_CENTRES = 2000
# Centres are the pivots of a sample that is so many times larger.
_CANDIDATES = 3
_BLOCK_ROWS = 4096
# The Gram matrix of raw kernel columns is a third of the work, but its rounding errors are then
# multiplied by W twice. It is used while a bound on them is below this share of the noise.
_TOLERATED = 1e-3


class Nystrom(NamedTuple):
    """``variance_factors`` are A and B in the posterior variance K(x, x) − |A k|² + |B k|²."""

    centres: np.ndarray
    coefficients: np.ndarray
    amplitude_squared: np.ndarray
    variance_factors: np.ndarray


class Features(NamedTuple):
    """A row's kernel with the centres, times the whitener if there is one."""

    kernel: Kernel
    centres: np.ndarray
    whitener: np.ndarray | None

    def sums(
        self,
        X: np.ndarray,
        weights: np.ndarray,
        targets: np.ndarray,
        n_jobs: int | None,
        verbose: bool,
    ) -> list[np.ndarray]:
        """Their Gram matrix, right in its lower triangle, and their products with the targets."""
        kernel, size = self.kernel, len(self.centres)
        centres = kernel.map_rows(self.centres, n_jobs)
        gram, moments = np.zeros((size, size)), np.zeros((size, targets.shape[1]))
        with progress(verbose, len(X), "Nyström", "row") as advance:
            for block in blocks(len(X), _BLOCK_ROWS):
                roots = np.sqrt(weights[block])[:, None]
                features = kernel_matrix(kernel.map_rows(X[block], n_jobs), centres, n_jobs)
                if (roots != 1).any():
                    features *= roots
                if self.whitener is not None:
                    features = matmul(features, self.whitener.T, n_jobs)
                matmul(features.T, features, n_jobs, add_to=gram, lower=True)
                matmul(features.T, roots * targets[block], n_jobs, add_to=moments)
                advance(len(roots))
        return [gram, moments]


def fit_nystrom(
    kernel: Kernel,
    problem: Problem,
    penalty: float,
    n_centres: int,
    seed: int,
    n_jobs: int | None,
    verbose: bool,
    sum_features: Callable[[Features, Problem], list[np.ndarray]],
) -> Nystrom:
    X, weights, targets = problem.X, problem.group_weights, problem.group_targets
    sample = np.sort(np.random.default_rng(seed).permutation(len(X))[: _CANDIDATES * n_centres])
    sampled = X[sample]
    candidates = kernel.map_rows(sampled, n_jobs)
    factor = LocalFactor(sampled, candidates, n_centres, n_jobs)
    pivots, missed = pivoted_cholesky(
        factor, candidates.diagonal, weights[sample], seed, n_jobs, verbose
    )
    whitener = inverse_root(factor.take(pivots).factor, n_jobs, is_factor=True)
    del factor
    centres = sampled[pivots]

    trace = len(X) * float(np.mean(weights[sample] * candidates.diagonal))
    penalty = max(penalty, 1e-14 * trace)
    # What the centres miss of the kernel is noise to this fit, beside the penalty.
    noise = penalty + float(np.mean(weights[sample] * missed))
    rounding = np.finfo(float).eps * trace * (whitener**2 * kernel.diagonal(centres, n_jobs)).sum()
    whiten_first = rounding > _TOLERATED * noise

    features = Features(kernel, centres, whitener if whiten_first else None)
    gram, moments = sum_features(features, problem)
    if not whiten_first:
        gram = matmul(matmul(whitener, mirrored(gram), n_jobs), whitener.T, n_jobs, lower=True)
        moments = matmul(whitener, moments, n_jobs)

    gram[np.diag_indices(len(gram))] += penalty
    root = inverse_root(gram, n_jobs)
    explained, whitened_root = matmul(root, moments, n_jobs), matmul(root, whitener, n_jobs)
    left = np.einsum("i,ij,ij->j", weights, targets, targets) - (explained**2).sum(axis=0)
    return Nystrom(
        centres,
        matmul(whitened_root.T, explained, n_jobs),
        left / (len(X) * noise),
        np.stack([whitener, np.sqrt(penalty) * whitened_root]),
    )


def nystrom_variance(
    X: np.ndarray, centres: MappedRows, factors: np.ndarray, n_jobs: int | None
) -> np.ndarray:
    variance = np.empty(len(X))
    for block in blocks(len(X), _BLOCK_ROWS):
        queries = map_rows(centres.plan, X[block], n_jobs)
        columns = kernel_matrix(queries, centres, n_jobs)
        known, uncertain = ((matmul(columns, one.T, n_jobs) ** 2).sum(axis=1) for one in factors)
        variance[block] = np.maximum(queries.diagonal - known, 0) + uncertain
    return variance
