"""Exact solves by the Cholesky factor of A, in this process."""

from dataclasses import replace

import numpy as np
from scipy.linalg import LinAlgWarning

from treecore._core.alerts import warn
from treecore._core.jobs import Bar, Job
from treecore._core.memory import check_memory, memory_limit
from treecore._ext._runtime import Monitor
from treecore._ext.ntk._tangent_kernel import Triangle, triangle_bytes
from treecore.ntk._blas import FLOPS_PER_NANOSECOND
from treecore.ntk.kernels._base import Kernel, KernelRows
from treecore.ntk.solvers._problem import Misses, Problem, Solution, Solver, Variance
from treecore.ntk.solvers._rows import LocalRows

# A pivot this small beside its diagonal entry is mostly the kernel's own rounding error.
_LEAST_PIVOT = 1e-12
# Added in turn, as shares of the diagonal, to a matrix that is singular to working precision.
_JITTERS = (1e-10, 1e-8, 1e-6)
# An entry of less work is computed again about as fast as it is stored and copied.
_LEAST_WORK_TO_KEEP = 3
# The share of the process's memory that may go to saving time.
_KEPT_SHARE = 1 / 8


class Cholesky(Solver):
    def admit(self, problem: Problem) -> Problem:
        _check_fits(len(problem.X))
        return replace(problem, X=LocalRows(problem.X.collect()))

    def solve(self, kernel: Kernel, problem: Problem, penalty: float, n_last: int = 0) -> Solution:
        problem = self.admit(problem)
        rows = kernel.prepare(problem.X.collect(), self.n_jobs)
        factor = CholeskyFactor(rows)
        # Without normalize, a deep kernel's diagonal can underflow in some rows.
        diagonal = np.maximum(rows.diagonal, 1e-100 * rows.diagonal.max())
        for jitter in (0, *_JITTERS):
            noise = problem.noise(penalty) + jitter * diagonal
            if factor.factorize(noise, self.verbose):
                break
        else:
            raise ValueError(
                "The kernel matrix is not positive definite in float64. Raise ridge, or scale X."
            )
        if jitter:
            warn(
                f"The kernel matrix is singular to working precision, so {jitter:g} of its "
                "diagonal was added to the ridge. Give a larger ridge, or 'auto'.",
                LinAlgWarning,
            )
        solution = Solution.exact(problem, factor.solve(problem.group_targets), noise)
        if not n_last:
            return solution
        inverse = factor.inverse_diagonal(len(rows) - n_last)
        return solution._replace(misses=Misses.exact(solution.coefficients, noise, inverse))

    def variance(self, kernel: Kernel, solution: Solution) -> Variance:
        factor = CholeskyFactor(kernel.prepare(solution.X, self.n_jobs))
        if not factor.factorize(np.ascontiguousarray(solution.noise), self.verbose):
            raise ValueError("The kernel matrix plus its noise is singular. Use a larger ridge.")
        return factor.variance


class CholeskyFactor:
    """L with L Lᵀ = A. One allocation serves any number of noises.

    If it will be ``reused``, a dear kernel is computed once and kept, where memory allows.
    """

    def __init__(self, rows: KernelRows, *, reused: bool = False) -> None:
        _check_fits(len(rows))
        self._keeps = (
            reused
            and rows.entry_work >= _LEAST_WORK_TO_KEEP
            and triangle_bytes(len(rows)) <= _KEPT_SHARE * memory_limit()
        )
        self._K: Triangle | None = None
        self._rows, self._L = rows, Triangle(len(rows))
        self._column_work = len(rows) * rows.entry_work
        self._solve_work = len(rows) ** 2 / FLOPS_PER_NANOSECOND

    def factorize(self, noise: np.ndarray, verbose: bool = False) -> bool:
        """Whether A is safely positive definite. If not, the other methods mean nothing."""
        rows = self._rows

        def factorize(n_threads: int, monitor: Monitor) -> bool:
            self._fill(n_threads, monitor)
            monitor.check()
            return self._L.factorize(noise, rows.diagonal, _LEAST_PIVOT, n_threads, monitor)

        job = self._job(len(rows) * (self._column_work / 2 + self._solve_work / 3))
        return job.run(factorize, Bar(verbose, len(rows), "Cholesky", "row") if verbose else None)

    def solve(self, targets: np.ndarray) -> np.ndarray:
        # Few outputs are bound by reading the factor, not by arithmetic.
        job = Job(self._solve_work * (40 + 2 * targets.shape[1]), blas=True)
        return job.run(lambda _, monitor: self._L.solve(targets, monitor))

    def inverse_diagonal(self, start: int = 0) -> np.ndarray:
        job = self._job((len(self._rows) - start) ** 3 / FLOPS_PER_NANOSECOND / 3)
        return job.run(lambda *run: self._L.inverse_diagonal(start, *run))

    def variance(self, X: np.ndarray) -> np.ndarray:
        queries = self._rows.kernel.prepare(X, self._rows.n_jobs)
        job = self._job(len(X) * (self._column_work + self._solve_work))
        explained = job.run(lambda *run: self._rows.explained_variance(queries, self._L, *run))
        return np.maximum(queries.diagonal - explained, 0)

    def _fill(self, n_threads: int, monitor: Monitor) -> None:
        if not self._keeps:
            self._rows.fill(self._L, n_threads, monitor)
            return
        if self._K is None:
            K = Triangle(len(self._rows))
            self._rows.fill(K, n_threads, monitor)
            monitor.check()
            self._K = K
        self._L.copy_from(self._K, n_threads, monitor)

    def _job(self, work: float) -> Job:
        return Job(work, self._rows.n_jobs, blas=True)


def _check_fits(n_rows: int) -> None:
    check_memory(
        triangle_bytes(n_rows),
        f"The Cholesky factor of {n_rows} distinct rows",
        "Use solver='cg', which is exact too, or solver='nystrom'.",
    )
