"""Exact solves without the kernel matrix, by preconditioned conjugate gradients.

The preconditioner is a low-rank factor plus a diagonal, inverted by the Woodbury identity. Its
diagonal is the noise plus what the factor misses, which is treecore's choice: hard splits give a
kernel that is far from low rank, and the missed part then acts as more noise.
"""

from typing import NamedTuple, Protocol

import numpy as np

from treecore._core.memory import blocks
from treecore._ext.ntk._ntk_kernel import MappedRows
from treecore.ntk._blas import inverse_root, matmul
from treecore.ntk._model import progress
from treecore.ntk.kernels._tree import kernel_matrix, kernel_product, map_rows
from treecore.ntk.solvers._low_rank import Factor, LocalFactor, pivoted_cholesky

# By default the factor has an eighth as many columns as rows, and at most so many bytes a process.
_FACTOR_BYTES = 7e8
LEAST_RANK, _MOST_RANK = 100, 3400
# Below this share of the kernel's diagonal, Woodbury's subtraction would leave no digits.
_LEAST_DIAGONAL = 1e-9
_QUERIES_AT_ONCE = 96


class Iterated(NamedTuple):
    """``residual`` is the largest ``|targets - A @ solution| / |targets|`` of a column."""

    solution: np.ndarray
    n_iter: int
    residual: float


class KernelOperator(Protocol):
    """The kernel matrix K of a table with itself, which is never stored."""

    diagonal: np.ndarray

    def multiply(self, vectors: np.ndarray) -> np.ndarray: ...

    def new_factor(self, rank: int | None) -> Factor: ...


class LocalOperator:
    """A `KernelOperator` in this process."""

    def __init__(self, X: np.ndarray, rows: MappedRows, n_jobs: int | None) -> None:
        self._X, self._rows, self._n_jobs = X, rows, n_jobs
        self.diagonal = rows.diagonal

    def multiply(self, vectors: np.ndarray) -> np.ndarray:
        return kernel_product(self._rows, self._rows, vectors, self._n_jobs)

    def new_factor(self, rank: int | None) -> Factor:
        return LocalFactor(self._X, self._rows, rank or default_rank(len(self._X)), self._n_jobs)


def default_rank(n_rows: int, n_processes: int = 1) -> int:
    affordable = int(n_processes * _FACTOR_BYTES / 8 / n_rows)
    return max(min(n_rows // 8, affordable, _MOST_RANK), LEAST_RANK)


class ConjugateGradients:
    """Solves with A = K + diag(noise)."""

    def __init__(
        self,
        kernel: KernelOperator,
        noise: np.ndarray,
        rank: int | None,
        seed: int,
        n_jobs: int | None,
        verbose: bool,
    ) -> None:
        self._kernel, self._noise = kernel, noise[:, None]
        self._n_jobs, self._verbose = n_jobs, verbose
        self._factor, diagonal = kernel.new_factor(rank), kernel.diagonal
        floor = _LEAST_DIAGONAL * np.maximum(diagonal, 1e-100 * diagonal.max())
        importance = 1 / (noise + floor.mean())
        _, missed = pivoted_cholesky(self._factor, diagonal, importance, seed, n_jobs, verbose)
        self._inverse_diagonal = 1 / np.maximum(noise + missed.mean(), floor)[:, None]
        inner = self._factor.gram(np.sqrt(self._inverse_diagonal))
        inner[np.diag_indices(len(inner))] += 1
        self._inner_root = inverse_root(inner, n_jobs)

    def _multiply(self, vectors: np.ndarray) -> np.ndarray:
        return self._kernel.multiply(vectors) + self._noise * vectors

    def _precondition(self, vectors: np.ndarray) -> np.ndarray:
        inner = self._factor.project(self._inverse_diagonal * vectors)
        for matrix in (self._inner_root, self._inner_root.T):
            inner = matmul(matrix, inner, self._n_jobs)
        return self._inverse_diagonal * (vectors - self._factor.expand(inner))

    def solve(self, targets: np.ndarray, tol: float, max_iter: int) -> Iterated:
        """Columns iterate side by side, so that they share each pass over the kernel."""
        lengths = np.sqrt(_dots(targets, targets))
        lengths[lengths == 0] = 1
        solution, residuals = np.zeros(targets.shape), targets / lengths
        n_iter, worst = 0, 1.0
        with progress(self._verbose, max_iter, "Conjugate gradients", "step") as advance:
            while worst > tol and n_iter < max_iter:
                before, direction, energy = worst, np.zeros(targets.shape), np.ones(len(lengths))
                while (active := _dots(residuals, residuals) > tol**2).any() and n_iter < max_iter:
                    improved = self._precondition(residuals)
                    last, energy = energy, _dots(residuals, improved)
                    direction = improved + _ratio(energy, last, active) * direction
                    image = self._multiply(direction)
                    step = _ratio(energy, _dots(direction, image), active)
                    n_iter += 1
                    advance(1)
                    if not step.any():
                        break
                    solution += step * direction
                    residuals -= step * image
                # The running residuals drift from the true ones. Start again from these if need be.
                residuals = targets / lengths - self._multiply(solution)
                worst = float(np.sqrt(_dots(residuals, residuals).max()))
                if not worst < before / 2:
                    break
        return Iterated(solution * lengths, n_iter, worst)

    def posterior_variance(
        self, fitted: MappedRows, X: np.ndarray, tol: float, max_iter: int
    ) -> Iterated:
        """K(x, x) − k A⁻¹ k for each row x, where k is its kernel with the fitted rows."""
        variance, worst = np.empty(len(X)), 0.0
        for block in blocks(len(X), _QUERIES_AT_ONCE):
            queries = map_rows(fitted.plan, X[block], self._n_jobs)
            columns = kernel_matrix(fitted, queries, self._n_jobs)
            solved, _, residual = self.solve(columns, tol, max_iter)
            # The error of this form is quadratic in the residual, and never lowers the variance.
            variance[block] = queries.diagonal - _dots(solved, 2 * columns - self._multiply(solved))
            worst = max(worst, residual)
        return Iterated(np.maximum(variance, 0), 0, worst)


def _dots(A: np.ndarray, B: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", A, B)


def _ratio(above: np.ndarray, below: np.ndarray, active: np.ndarray) -> np.ndarray:
    """0 for a column that has converged, or whose curvature rounding has made negative."""
    return np.divide(above, below, out=np.zeros(len(above)), where=active & (below > 0))
