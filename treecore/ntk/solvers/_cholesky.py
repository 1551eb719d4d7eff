"""Exact solves with a kernel matrix plus noise on its diagonal."""

from typing import Any

import numpy as np

from treecore._core.memory import check_memory
from treecore._ext.ntk import _ntk_cholesky
from treecore._ext.ntk._ntk_kernel import MappedRows
from treecore.ntk._blas import FLOPS_PER_NANOSECOND, run_blas_job

# A pivot this small beside its diagonal entry is mostly the kernel's own rounding error.
_LEAST_PIVOT = 1e-12


def check_fits(n_rows: int) -> None:
    check_memory(
        _ntk_cholesky.count_bytes(n_rows),
        f"The Cholesky factor of {n_rows} distinct rows",
        "Use solver='cg', which is exact too, or solver='nystrom'.",
    )


class Cholesky:
    """Solves with A = K + diag(noise). One allocation serves any number of noises."""

    def __init__(self, rows: MappedRows, n_jobs: int | None) -> None:
        check_fits(len(rows))
        self._factor = _ntk_cholesky.Factor(rows)
        self._order = len(rows)
        self._n_jobs = n_jobs
        self._column_work = len(rows) * rows.plan.entry_work
        self._solve_work = len(rows) ** 2 / FLOPS_PER_NANOSECOND

    def factorize(self, noise: np.ndarray, bar: Any = None) -> bool:
        """Whether A is safely positive definite. If not, the other methods mean nothing."""
        return run_blas_job(
            lambda *run: self._factor.factorize(noise, _LEAST_PIVOT, *run),
            self._order * (self._column_work / 2 + self._solve_work / 3),
            self._n_jobs,
            bar,
        )

    def solve(self, targets: np.ndarray) -> np.ndarray:
        # Few outputs are bound by reading the factor, not by arithmetic.
        work = self._solve_work * (40 + 2 * targets.shape[1])
        return run_blas_job(lambda _, monitor: self._factor.solve(targets, monitor), work, 1)

    def inverse_diagonal(self) -> np.ndarray:
        work = self._order * self._solve_work / 3
        return run_blas_job(self._factor.inverse_diagonal, work, self._n_jobs)

    def posterior_variance(self, queries: MappedRows) -> np.ndarray:
        """K(x, x) − k A⁻¹ k for each query x, where k is its kernel with the rows."""
        explained = run_blas_job(
            lambda *run: self._factor.explained_variance(queries, *run),
            len(queries) * (self._column_work + self._solve_work),
            self._n_jobs,
        )
        return np.maximum(queries.diagonal - explained, 0)
