"""The grid over a table, and its rows reduced to the occupied cells. Growth needs nothing else."""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from scipy import sparse

from treecore._core.jobs import Job
from treecore._core.memory import check_memory
from treecore._core.tables import Matrix, Schema
from treecore._ext._runtime import Monitor
from treecore._ext.influence import _grids
from treecore.influence._tallies import Tally, Targets

_LARGEST = np.finfo(np.float64).max
# Beyond this magnitude, a range times the number of bins could overflow.
_HUGE = 2.0**1000


@dataclass(frozen=True)
class Grid:
    """Bins are numbered across features: feature j has those from offsets[j] to offsets[j + 1].

    The first ``n_bins[j]`` are intervals or levels. One more follows if it has missing values.
    """

    axes: np.ndarray  # see _ext/simd/influence/grid.h
    n_bins: np.ndarray
    offsets: np.ndarray
    is_category: np.ndarray
    is_sparse: bool

    @cached_property
    def implicit_bins(self) -> np.ndarray:
        """The bin of each feature that cells do not store: that of 0 if X is sparse, else -1."""
        n_features = len(self.n_bins)
        if not self.is_sparse:
            return np.full(n_features, -1, dtype=np.int32)
        one_each = np.arange(n_features + 1, dtype=np.int64)
        return _grids.sparse_bins(np.zeros(n_features), one_each, self.axes, self.offsets)

    @cached_property
    def feature_of_bin(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.n_bins), dtype=np.int32), np.diff(self.offsets))

    def upper_edges(self, bins: np.ndarray) -> np.ndarray:
        """Thresholds such that ``x <= threshold`` just when x is in or below the bin."""
        distinct, inverse = np.unique(bins, return_inverse=True)
        features = self.feature_of_bin[distinct]
        edges = _grids.upper_edges(self.axes, features, distinct - self.offsets[features])
        return edges[inverse]


def measure_spans(X: Matrix, n_jobs: Any) -> np.ndarray:
    """Of each column: its lowest and highest finite value, those of all values, and 1 if NaN."""
    if isinstance(X, np.ndarray):
        job = Job(X.size, n_jobs, step=X.size / 2)
        parts = job.run(partial(_grids.dense_spans, X))
    else:
        stored = _grids.sparse_spans(X.data, X.indptr.astype(np.int64))
        has_zero = np.diff(X.indptr) < X.shape[0]
        parts = np.stack([stored, np.where(has_zero[:, None], 0, stored)])
    return merge_spans(parts)


def merge_spans(parts: np.ndarray) -> np.ndarray:
    """The spans of a table, from those of its parts."""
    return np.where([True, False, True, False, False], parts.min(axis=0), parts.max(axis=0))


def lay_grid(
    spans: np.ndarray, bounds: np.ndarray, N: int, schema: Schema, *, is_sparse: bool
) -> Grid:
    """The grid of N equal bins over each column's span, or over its bounds."""
    low, high, least, most, has_missing = spans.T
    no_finite = low > high
    low, high = np.where(no_finite, 0, low), np.where(no_finite, 0, high)
    # An infinity is clipped like any outlier, unless that would leave the feature constant.
    flat = low == high
    low = np.where(flat & (least == -np.inf), -_LARGEST, low)
    high = np.where(flat & (most == np.inf), _LARGEST, high)
    low = np.where(np.isnan(bounds[:, 0]), low, bounds[:, 0])
    high = np.where(np.isnan(bounds[:, 1]), high, bounds[:, 1])

    n_levels = schema.n_levels
    is_category = n_levels > 0
    is_constant = ~is_category & (low >= high)
    counts = np.where(is_category, n_levels, np.where(is_constant, 1, N))
    # On [0, n] with n bins, a level's bin is its code.
    low = np.where(is_category | is_constant, 0, low)
    high = np.where(is_category | is_constant, counts, high)
    shrink = np.where(np.maximum(abs(low), abs(high)) > _HUGE, 2.0**-24, 1)
    axes = np.column_stack([shrink, low * shrink, high * shrink - low * shrink, counts])

    offsets = np.append(0, np.cumsum(counts + (has_missing > 0), dtype=np.int64))
    if offsets[-1] >= 2**31 - 1:
        raise ValueError(
            f"n_bins={N} gives {offsets[-1]:,} bins over all features, and the limit is "
            "2^31 - 2. Lower n_bins."
        )
    check_memory(24 * offsets[-1], "The grid", "Lower n_bins.")
    return Grid(axes, counts.astype(np.int32), offsets.astype(np.int32), is_category, is_sparse)


@dataclass(frozen=True)
class Cells:
    """Cell i has the bins ``bins[starts[i]:starts[i + 1]]``, rising, less the implicit ones."""

    starts: np.ndarray
    bins: np.ndarray
    tally: Tally

    @property
    def weights(self) -> np.ndarray:
        return self.tally.weights

    def stored(self, grid: Grid, dtype: Any = np.float64) -> Any:
        """A CSR array of cells by bins, with a 1 for each bin that a cell stores."""
        shape = (len(self.weights), grid.offsets[-1])
        return sparse.csr_array((np.ones(len(self.bins), dtype), self.bins, self.starts), shape)

    def marginals(self, grid: Grid) -> np.ndarray:
        """Each bin's share of the weight."""
        stored, n_cells = self.stored(grid).T, len(self.weights)
        masses, total = stored @ self.weights, self.weights.sum()
        if grid.is_sparse:
            n_stored = np.add.reduceat(stored @ np.ones(n_cells), grid.offsets[:-1])
            rest = total - np.add.reduceat(masses, grid.offsets[:-1])
            # Counts decide whether a bin is empty, since the difference is rounded.
            rest = np.maximum(rest, self.weights.min())
            masses[grid.implicit_bins] = np.where(n_stored < n_cells, rest, 0)
        return np.where(masses > 0, np.maximum(masses / total, np.finfo(float).tiny), 0)

    @classmethod
    def merge(cls, parts: list[Self]) -> Self:
        """The cells of several parts of a table, in the order in which they first appear.

        Counts and sums of whole numbers are exact, so they do not depend on where it was cut.
        """
        lengths = np.concatenate([[0], *(np.diff(part.starts) for part in parts)])
        starts = np.cumsum(lengths, dtype=np.int64)
        bins = np.concatenate([part.bins for part in parts])
        cells, n_cells = _grids.merge_rows(starts, bins, 1, Monitor())
        tallies: list[Any] = [part.tally for part in parts]
        tally = tallies[0].merge(tallies, cells, n_cells)
        return cls(starts[: n_cells + 1], bins[: starts[n_cells]], tally).trimmed()

    def trimmed(self) -> Self:
        """Without the buffers that the cells were found in, which have room for every row."""
        return type(self)(self.starts.copy(), self.bins.copy(), self.tally)

    def in_order(self, grid: Grid) -> Self:
        """Merged cells, in the order that `find_cells` gives for the whole table."""
        if not _fits_whole_grid(grid, int(self.tally.n_rows.sum())):
            return self
        bins = self.bins.reshape(-1, len(grid.n_bins))
        order = np.lexsort(bins.T[::-1])
        return type(self)(self.starts, bins[order].reshape(-1), self.tally.take(order))


def find_cells(X: Matrix, grid: Grid, targets: Targets, n_jobs: Any) -> Cells:
    # Nanoseconds: each value is binned, and each row is looked up and counted.
    work = 2 * X.size + 10 * X.shape[0]
    find = _count_on_whole_grid if _fits_whole_grid(grid, X.shape[0]) else _merge_equal_rows
    return Job(work, n_jobs, step=work / 2).run(partial(find, X, grid, targets))


def _fits_whole_grid(grid: Grid, n_rows: int) -> bool:
    """If so, cells come in the order of their bins, and else in that of their first rows."""
    size = np.log2(np.diff(grid.offsets)).sum()
    return bool(not grid.is_sparse and size <= math.log2(2 * n_rows) < 31)


def _count_on_whole_grid(
    X: np.ndarray, grid: Grid, targets: Targets, n_threads: int, monitor: Monitor
) -> Cells:
    """For a grid that is hardly larger than the data, where a row's bins are its address."""
    sizes = np.diff(grid.offsets)
    addresses = _grids.flat_cells(X, grid.axes, grid.offsets, n_threads, monitor)
    tally = targets.tally(addresses, math.prod(sizes.tolist()))
    occupied = np.flatnonzero(tally.n_rows)
    bins = _grids.bins_at(occupied.astype(np.int32), grid.offsets)
    starts = np.arange(len(bins) + 1, dtype=np.int64) * len(sizes)
    return Cells(starts, bins.reshape(-1), tally.take(occupied))


def _merge_equal_rows(
    X: Matrix, grid: Grid, targets: Targets, n_threads: int, monitor: Monitor
) -> Cells:
    check_memory(24 * X.size, "GridCART", "Fit fewer rows or features.")
    if grid.is_sparse:
        starts, bins = _sparse_rows(X, grid)
    else:
        bins = _grids.dense_bins(X, grid.axes, grid.offsets, n_threads, monitor).reshape(-1)
        starts = np.arange(X.shape[0] + 1, dtype=np.int64) * X.shape[1]
    cell_of_row, n_cells = _grids.merge_rows(starts, bins, n_threads, monitor)
    return Cells(
        starts[: n_cells + 1], bins[: starts[n_cells]], targets.tally(cell_of_row, n_cells)
    )


def _sparse_rows(X: Any, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    bins = _grids.sparse_bins(X.data, X.indptr.astype(np.int64), grid.axes, grid.offsets)
    # Implicit bins become zeros and the rest are kept above zero, so that SciPy drops just those.
    bins = (bins + 1) * (bins != np.repeat(grid.implicit_bins, np.diff(X.indptr)))
    columns = sparse.csc_array((bins, X.indices.copy(), X.indptr.copy()), X.shape)
    columns.eliminate_zeros()
    rows = columns.tocsr()
    return rows.indptr.astype(np.int64), rows.data - 1
