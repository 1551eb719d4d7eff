"""Rows reduced to the occupied cells of a grid. Growth needs nothing else of them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from treecore._core.jobs import run_job
from treecore._core.memory import check_memory
from treecore._core.tables import Matrix
from treecore._core.threads import count_threads
from treecore._ext._runtime import Monitor
from treecore._ext.influence import _grid_bins, _grid_cells
from treecore.influence._grid import Grid
from treecore.influence._tallies import Tally, Targets


@dataclass(frozen=True)
class Cells:
    """Cell i has the bins ``bins[starts[i]:starts[i + 1]]``, rising, less the implicit ones."""

    starts: np.ndarray
    bins: np.ndarray
    tally: Tally

    @property
    def weights(self) -> np.ndarray:
        return self.tally.weights

    def marginals(self, grid: Grid) -> np.ndarray:
        """Each bin's share of the weight."""
        shape = (len(self.weights), grid.offsets[-1])
        stored = sparse.csr_array((np.ones(len(self.bins)), self.bins, self.starts), shape).T
        masses, total = stored @ self.weights, self.weights.sum()
        if grid.is_sparse:
            n_stored = np.add.reduceat(stored @ np.ones(shape[0]), grid.offsets[:-1])
            rest = total - np.add.reduceat(masses, grid.offsets[:-1])
            # Counts decide whether a bin is empty, since the difference is rounded.
            rest = np.maximum(rest, self.weights.min())
            masses[grid.implicit_bins] = np.where(n_stored < shape[0], rest, 0)
        return np.where(masses > 0, np.maximum(masses / total, np.finfo(float).tiny), 0)


def find_cells(X: Matrix, grid: Grid, targets: Targets, n_jobs: Any) -> Cells:
    # Nanoseconds: each value is binned, and each row is looked up and counted.
    work = 2 * X.size + 10 * X.shape[0]
    n_threads = count_threads(n_jobs, work / 2)
    find = _count_on_whole_grid if fits_whole_grid(grid, X.shape[0]) else _merge_equal_rows
    return run_job(lambda monitor: find(X, grid, targets, n_threads, monitor), work=work)


def fits_whole_grid(grid: Grid, n_rows: int) -> bool:
    """If so, cells come in the order of their bins, and else in that of their first rows."""
    size = np.log2(np.diff(grid.offsets)).sum()
    return bool(not grid.is_sparse and size <= math.log2(2 * n_rows) < 31)


def _count_on_whole_grid(
    X: np.ndarray, grid: Grid, targets: Targets, n_threads: int, monitor: Monitor
) -> Cells:
    """For a grid that is hardly larger than the data, where a row's bins are its address."""
    sizes = np.diff(grid.offsets)
    addresses = _grid_bins.flat_cells(X, grid.axes, grid.offsets, n_threads, monitor)
    tally = targets.tally(addresses, math.prod(sizes.tolist()))
    occupied = np.flatnonzero(tally.n_rows)
    bins = _grid_bins.bins_at(occupied.astype(np.int32), grid.offsets)
    starts = np.arange(len(bins) + 1, dtype=np.int64) * len(sizes)
    return Cells(starts, bins.reshape(-1), tally.take(occupied))


def _merge_equal_rows(
    X: Matrix, grid: Grid, targets: Targets, n_threads: int, monitor: Monitor
) -> Cells:
    check_memory(24 * X.size, "GridCART", "Fit fewer rows or features.")
    if grid.is_sparse:
        starts, bins = _sparse_rows(X, grid)
    else:
        bins = _grid_bins.dense_bins(X, grid.axes, grid.offsets, n_threads, monitor).reshape(-1)
        starts = np.arange(X.shape[0] + 1, dtype=np.int64) * X.shape[1]
    cell_of_row, n_cells = _grid_cells.merge_rows(starts, bins, n_threads, monitor)
    if monitor.stopped:
        raise InterruptedError
    return Cells(
        starts[: n_cells + 1], bins[: starts[n_cells]], targets.tally(cell_of_row, n_cells)
    )


def _sparse_rows(X: Any, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    bins = _grid_bins.sparse_bins(X.data, X.indptr.astype(np.int64), grid.axes, grid.offsets)
    # Implicit bins become zeros and the rest are kept above zero, so that SciPy drops just those.
    bins = (bins + 1) * (bins != np.repeat(grid.implicit_bins, np.diff(X.indptr)))
    columns = sparse.csc_array((bins, X.indices.copy(), X.indptr.copy()), X.shape)
    columns.eliminate_zeros()
    rows = columns.tocsr()
    return rows.indptr.astype(np.int64), rows.data - 1
