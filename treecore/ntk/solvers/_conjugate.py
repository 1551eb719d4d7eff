"""Exact solves without the kernel matrix, by preconditioned conjugate gradients.

The preconditioner is a low-rank factor plus a diagonal, inverted by the Woodbury identity. Its
diagonal is the noise plus what the factor misses, which is treecore's choice: hard splits give a
kernel that is far from low rank, and the missed part then acts as more noise.
"""

from dataclasses import dataclass

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from treecore._core.alerts import warn
from treecore._core.jobs import Bar
from treecore._core.memory import blocks
from treecore.ntk._blas import inverse_root, matmul
from treecore.ntk.kernels._base import Kernel
from treecore.ntk.solvers._low_rank import pivoted_cholesky
from treecore.ntk.solvers._problem import Misses, Problem, Solution, Solver, Variance
from treecore.ntk.solvers._rows import LocalOperator, Operator

# Below this share of the kernel's diagonal, Woodbury's subtraction would leave no digits.
_LEAST_DIAGONAL = 1e-9
_QUERIES_AT_ONCE = 96
_ROWS_PER_SIGN = 100


@dataclass(frozen=True, kw_only=True)
class ConjugateGradients(Solver):
    """``rank`` and ``seed`` are the preconditioner's. ``tol`` bounds the relative residual."""

    rank: int | None = None
    tol: float = 1e-6
    max_iter: int = 1000
    seed: int = 0

    def solve(self, kernel: Kernel, problem: Problem, penalty: float, n_last: int = 0) -> Solution:
        noise = problem.noise(penalty)
        K, n_outputs = problem.X.operator(kernel, self.n_jobs), problem.targets.shape[1]
        probes = _probes(len(noise), n_last, self.seed)
        system = _System(K, noise, self)
        solved, n_iter, residual = system.solve(np.hstack([problem.group_targets, probes]))
        coefficients, misses = np.ascontiguousarray(solved[:, :n_outputs]), None
        if n_last:
            # The true diagonal lies within these bounds.
            inverse = np.einsum("ij,ij->i", probes, solved[:, n_outputs:])
            inverse = np.clip(inverse, 1 / (K.diagonal + noise), 1 / noise)[-n_last:]
            residuals, slack = Misses.exact(coefficients, noise, inverse)
            # A new row is missed by about what is left unsolved, too.
            unsolved = (problem.group_targets - system.multiply(coefficients))[-n_last:]
            misses = Misses(residuals + slack[:, None] * unsolved, slack)
        del system
        return Solution.exact(problem, coefficients, noise)._replace(
            n_iter=max(n_iter, 1),
            residual=residual,
            converged=self._check_residual(residual),
            misses=misses,
        )

    def variance(self, kernel: Kernel, solution: Solution) -> Variance:
        rows = kernel.prepare(solution.X, self.n_jobs)
        system = _System(LocalOperator(rows), np.asarray(solution.noise), self)

        def variance(X: np.ndarray) -> np.ndarray:
            out, worst = np.empty(len(X)), 0.0
            for block in blocks(len(X), _QUERIES_AT_ONCE):
                queries = kernel.prepare(X[block], self.n_jobs)
                k = rows.matrix(queries)
                solved, _, residual = system.solve(k)
                # This form's error is quadratic in the residual, and never lowers the variance.
                out[block] = queries.diagonal - _dots(solved, 2 * k - system.multiply(solved))
                worst = max(worst, residual)
            self._check_residual(worst)
            return np.maximum(out, 0)

        return variance

    def _check_residual(self, residual: float) -> bool:
        if not (converged := bool(residual <= self.tol)):
            warn(
                f"Conjugate gradients stopped at a relative residual of {residual:.1e}, above "
                f"tol={self.tol:g}. Raise max_iter, n_components, or a given ridge.",
                ConvergenceWarning,
            )
        return converged


class _System:
    """A = K + diag(noise), and its preconditioner."""

    def __init__(self, K: Operator, noise: np.ndarray, options: ConjugateGradients) -> None:
        self._K, self._noise, self._options = K, noise[:, None], options
        self._factor, diagonal = K.new_factor(options.rank), K.diagonal
        floor = _LEAST_DIAGONAL * np.maximum(diagonal, 1e-100 * diagonal.max())
        importance = 1 / (noise + floor.mean())
        _, missed = pivoted_cholesky(
            self._factor, diagonal, importance, options.seed, options.n_jobs, options.verbose
        )
        self._inverse_diagonal = 1 / np.maximum(noise + missed.mean(), floor)[:, None]
        inner = self._factor.gram(np.sqrt(self._inverse_diagonal))
        inner[np.diag_indices(len(inner))] += 1
        self._inner_root = inverse_root(inner, options.n_jobs)

    def multiply(self, vectors: np.ndarray) -> np.ndarray:
        return self._K.multiply(vectors) + self._noise * vectors

    def _precondition(self, vectors: np.ndarray) -> np.ndarray:
        inner = self._factor.project(self._inverse_diagonal * vectors)
        for matrix in (self._inner_root, self._inner_root.T):
            inner = matmul(matrix, inner, self._options.n_jobs)
        return self._inverse_diagonal * (vectors - self._factor.expand(inner))

    def solve(self, targets: np.ndarray) -> tuple[np.ndarray, int, float]:
        """The solution, the steps, and the largest ``|targets - A @ solution| / |targets|``.

        Columns iterate side by side, so that they share each pass over the kernel.
        """
        tol, max_iter = self._options.tol, self._options.max_iter
        lengths = np.sqrt(_dots(targets, targets))
        lengths[lengths == 0] = 1
        solution, residuals = np.zeros(targets.shape), targets / lengths
        n_iter, worst = 0, 1.0
        with Bar(self._options.verbose, max_iter, "Conjugate gradients", "step") as bar:
            while worst > tol and n_iter < max_iter:
                before, direction, energy = worst, np.zeros(targets.shape), np.ones(len(lengths))
                while (active := _dots(residuals, residuals) > tol**2).any() and n_iter < max_iter:
                    improved = self._precondition(residuals)
                    last, energy = energy, _dots(residuals, improved)
                    direction = improved + _ratio(energy, last, active) * direction
                    image = self.multiply(direction)
                    step = _ratio(energy, _dots(direction, image), active)
                    n_iter += 1
                    bar.advance()
                    if not step.any():
                        break
                    solution += step * direction
                    residuals -= step * image
                # The running residuals drift from the true ones. Start again from these if need be.
                residuals = targets / lengths - self.multiply(solution)
                worst = float(np.sqrt(_dots(residuals, residuals).max()))
                if not worst < before / 2:
                    break
        return solution * lengths, n_iter, worst


def _probes(n_rows: int, n_last: int, seed: int) -> np.ndarray:
    """Columns of random signs, with one sign for each of the last rows.

    A⁻¹ is large only between near rows, and those of one column seldom are. So its product with a
    column holds their entries of its diagonal, with no bias, and mostly to a few percent.
    """
    probes = np.zeros((n_rows, -(-n_last // max(n_rows // _ROWS_PER_SIGN, 1))))
    signs = np.random.default_rng(seed).choice([-1.0, 1.0], n_last)
    probes[np.arange(n_rows - n_last, n_rows), np.arange(n_last) % max(probes.shape[1], 1)] = signs
    return probes


def _dots(A: np.ndarray, B: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", A, B)


def _ratio(above: np.ndarray, below: np.ndarray, active: np.ndarray) -> np.ndarray:
    """0 for a column that has converged, or whose curvature rounding has made negative."""
    return np.divide(above, below, out=np.zeros(len(above)), where=active & (below > 0))
