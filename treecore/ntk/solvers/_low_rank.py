"""A low-rank factor of a kernel matrix, by randomly pivoted Cholesky.

Pivots are drawn in proportion to what the factor still misses of the diagonal, as in
arXiv:2304.12465. Here they are drawn in blocks, so that the work is matrix products, and a pivot
that the rest of its block explains is dropped.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from scipy.linalg.lapack import dpstrf

from treecore._core.jobs import Bar
from treecore._core.memory import blocks, check_memory
from treecore._core.threads import one_blas_thread
from treecore.ntk._blas import inverse_root, matmul
from treecore.ntk.kernels._base import Kernel, KernelRows

_BLOCK = 192
_GRAM_ROWS = 1024
# A row is explained once this share of its diagonal entry is left.
_EXPLAINED = 1e-10
# By default a preconditioner has an eighth as many columns as rows, within so many bytes a process.
_FACTOR_BYTES = 7e8
LEAST_RANK, _MOST_RANK = 100, 3400


class Pivots(NamedTuple):
    """Some rows of the table, and the same rows of the factor so far."""

    X: np.ndarray
    factor: np.ndarray

    def missed_columns(self, rows: KernelRows, panels: Sequence[np.ndarray]) -> np.ndarray:
        """These columns of K − F Fᵀ, for rows whose part of F is the panels side by side."""
        columns = rows.matrix(rows.kernel.prepare(self.X, rows.n_jobs))
        for panel, own in zip(panels, split_like(panels, -self.factor.T), strict=True):
            matmul(panel, own, rows.n_jobs, add_to=columns)
        return columns


class Factor(Protocol):
    """A matrix F with a row for each row of a table, which grows to at most ``rank`` columns."""

    kernel: Kernel
    rank: int

    def take(self, rows: np.ndarray) -> Pivots: ...

    def extend(self, pivots: Pivots, solver: np.ndarray) -> np.ndarray:
        """Append the pivots' missed columns times ``solver``, and return each row's new squares."""

    def gram(self, scale: np.ndarray) -> np.ndarray:
        """FᵀF with the rows times a column of scales. Only its lower triangle is right."""

    def project(self, vectors: np.ndarray) -> np.ndarray:
        """``F.T @ vectors``."""

    def expand(self, vectors: np.ndarray) -> np.ndarray:
        """``F @ vectors``."""


class LocalFactor:
    """A `Factor` in this process."""

    def __init__(self, rows: KernelRows, rank: int) -> None:
        self.kernel, self.rank = rows.kernel, min(rank, len(rows))
        check_memory(
            8 * (len(rows) + 6 * self.rank) * self.rank,
            f"A factor of rank {self.rank} for {len(rows)} rows",
            "Lower n_components.",
        )
        self._rows, self._n_jobs = rows, rows.n_jobs
        self._room = np.zeros((len(rows), self.rank))
        self._filled = self._room[:, :0]

    def take(self, rows: np.ndarray) -> Pivots:
        return Pivots(self._rows.X[rows], self._filled[rows])

    def extend(self, pivots: Pivots, solver: np.ndarray) -> np.ndarray:
        columns = pivots.missed_columns(self._rows, [self._filled])
        done = self._filled.shape[1]
        self._filled = self._room[:, : done + solver.shape[1]]
        return row_squares(matmul(columns, solver, self._n_jobs, add_to=self._filled[:, done:]))

    def gram(self, scale: np.ndarray) -> np.ndarray:
        return scaled_gram([self._filled], scale, self._n_jobs)

    def project(self, vectors: np.ndarray) -> np.ndarray:
        return matmul(self._filled.T, vectors, self._n_jobs)

    def expand(self, vectors: np.ndarray) -> np.ndarray:
        return matmul(self._filled, vectors, self._n_jobs)


def default_rank(n_rows: int, n_processes: int = 1) -> int:
    affordable = int(n_processes * _FACTOR_BYTES / 8 / n_rows)
    return max(min(n_rows // 8, affordable, _MOST_RANK), LEAST_RANK)


def pivoted_cholesky(
    factor: Factor,
    diagonal: np.ndarray,
    weights: np.ndarray,
    seed: int,
    n_jobs: int | None,
    verbose: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Grow an empty F until K is about F Fᵀ. Return the pivots, and what F misses of the diagonal.

    The pivots' rows of F are exact and lower triangular.
    """
    random, rank = np.random.default_rng(seed), factor.rank
    pivots, missed = np.zeros(0, np.intp), diagonal.copy()
    floor = _EXPLAINED * np.maximum(missed, 1e-100 * missed.max())
    with Bar(verbose, rank, "Pivots", "row") as bar:
        while (done := len(pivots)) < rank and len(open_rows := np.flatnonzero(missed > floor)):
            # The largest of these keys are a sample without replacement.
            keys = missed[open_rows] * weights[open_rows] / random.exponential(size=len(open_rows))
            drawn = open_rows[np.argsort(-keys, kind="stable")[: min(_BLOCK, rank - done)]]
            X, known = taken = factor.take(drawn)
            block = taken.missed_columns(factor.kernel.prepare(X, n_jobs), [known])

            scale = 1 / np.sqrt(floor[drawn])
            with one_blas_thread():
                root, order, count, _ = dpstrf(block * np.outer(scale, scale), 1, lower=1)
            missed[drawn] = 0
            if not count or not root[0, 0] > 1:
                continue
            kept = order[:count] - 1
            solver = (inverse_root(root[:count, :count], 1, is_factor=True) * scale[kept]).T
            missed = np.maximum(missed - factor.extend(Pivots(X[kept], known[kept]), solver), 0)
            pivots = np.concatenate([pivots, drawn[kept]])
            bar.advance(count)
    return pivots, missed


def row_squares(panel: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", panel, panel)


def split_like(panels: Sequence[np.ndarray], matrix: np.ndarray) -> list[np.ndarray]:
    """For each panel, as many of the matrix's rows as it has columns."""
    return np.split(matrix, np.cumsum([panel.shape[1] for panel in panels], dtype=np.intp))[:-1]


def scaled_gram(panels: Sequence[np.ndarray], scale: np.ndarray, n_jobs: int | None) -> np.ndarray:
    rank = sum(panel.shape[1] for panel in panels)
    gram = np.zeros((rank, rank))
    for rows in blocks(len(scale), _GRAM_ROWS):
        scaled = np.hstack([panel[rows] for panel in panels])
        scaled *= scale[rows]
        matmul(scaled.T, scaled, n_jobs, add_to=gram, lower=True)
    return gram
