"""Exact solves with a kernel matrix plus noise on its diagonal."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from treecore._core.jobs import run_job
from treecore._core.memory import check_memory
from treecore._core.threads import count_threads, one_blas_thread
from treecore._ext._runtime import Monitor
from treecore._ext.ntk import _ntk_cholesky
from treecore._ext.ntk._ntk_kernel import MappedRows
from treecore.ntk._kernel import kernel_work

T = TypeVar("T")

_FLOPS_PER_NANOSECOND = 40
# A pivot this small beside its diagonal entry is mostly the kernel's own rounding error.
_LEAST_PIVOT = 1e-12


def run_blas_job(
    job: Callable[[int, Monitor], T], work: float, n_jobs: int | None, bar: Any = None
) -> T:
    """`run_job` for ``job(n_threads, monitor)``, whose threads each call BLAS."""
    n_threads = count_threads(n_jobs, work)

    def limited(monitor: Monitor) -> T:
        with one_blas_thread():
            return job(n_threads, monitor)

    return run_job(limited, work=work, bar=bar)


def check_fits(n_rows: int) -> None:
    check_memory(
        _ntk_cholesky.count_bytes(n_rows),
        f"The Cholesky factor of {n_rows} distinct rows",
        "Fit on a sample of the rows: half as many need a quarter of the memory.",
    )


class Cholesky:
    """Solves with A = K + diag(noise). One allocation serves any number of noises."""

    def __init__(self, rows: MappedRows, n_features: int, n_jobs: int | None) -> None:
        check_fits(len(rows))
        self._factor = _ntk_cholesky.Factor(rows)
        self._order = len(rows)
        self._n_jobs = n_jobs
        self._column_work = kernel_work(len(rows), n_features)
        self._solve_work = len(rows) ** 2 / _FLOPS_PER_NANOSECOND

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
