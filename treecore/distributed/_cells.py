"""The cells of a grid, counted in partitions and merged.

Merging keeps the order in which cells first appear. Counts and sums of whole numbers are exact, so
they do not depend on where the table was cut.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from dask.sizeof import sizeof
from scipy import sparse

from treecore._core.memory import check_memory
from treecore._ext._runtime import Monitor
from treecore._ext.influence import _grid_cells
from treecore.influence._cells import Cells, fits_whole_grid
from treecore.influence._grid import Grid
from treecore.influence._tallies import ClassTally, NumberTally, Targets


@dataclass(frozen=True)
class NumberSums:
    """A `NumberTally` before its divisions. Gaps are from each cell's first number, its origin."""

    n_rows: np.ndarray
    weights: np.ndarray
    origins: np.ndarray
    gaps: np.ndarray
    squares: np.ndarray

    def take(self, cells: np.ndarray) -> Self:
        return type(self)(*(array[cells] for array in vars(self).values()))

    def merged(self, cells: np.ndarray, n_cells: int) -> Self:
        first = np.full(n_cells, len(cells) - 1)
        np.minimum.at(first, cells, np.arange(len(cells)))
        origins = self.origins[first]
        shift = self.origins - origins[cells]
        gaps = self.gaps + self.weights * shift
        squares = self.squares + shift * (self.gaps + gaps)
        n_rows, weights, gaps, squares = (
            np.bincount(cells, terms, n_cells)
            for terms in (self.n_rows, self.weights, gaps, squares)
        )
        return type(self)(n_rows, weights, origins, gaps, squares)

    def divided(self, exponent: int) -> NumberTally:
        """Rounded as by ``sum_moments``, so that equal means of whole numbers come out equal."""
        means = (self.origins * self.weights + self.gaps) / self.weights
        means = np.where(self.gaps != 0, means, self.origins)
        squares = np.maximum(self.squares - self.gaps / self.weights * self.gaps, 0)
        return NumberTally(self.n_rows, self.weights, means, squares, exponent)


@dataclass(frozen=True)
class PartTargets(Targets):
    """The targets of one partition. ``exponent`` is that of the whole table's numbers."""

    exponent: int = 0

    def tally(self, cells: np.ndarray, n_cells: int) -> Any:
        if self.n_classes:
            return super().tally(cells, n_cells)
        ones, zeros = np.ones(len(cells)), np.zeros(len(cells))
        weights = ones if self.weights is None else self.weights
        rows = NumberSums(ones, weights, self.y * 2.0**self.exponent, zeros, zeros)
        return rows.merged(cells, n_cells)


def merge_cells(*given: Cells | None) -> Cells | None:
    parts = [part for part in given if part is not None]
    if not parts:
        return None
    check_memory(
        4 * sum(map(sizeof, parts)), "Merging the occupied cells", "Use fewer bins or features."
    )
    lengths = np.concatenate([[0], *(np.diff(part.starts) for part in parts)])
    starts, bins = np.cumsum(lengths, dtype=np.int64), np.concatenate([one.bins for one in parts])
    cells, n_cells = _grid_cells.merge_rows(starts, bins, 1, Monitor())
    tallies: list[Any] = [part.tally for part in parts]
    merge: Any = _merge_classes if isinstance(tallies[0], ClassTally) else _merge_numbers
    tally = merge(tallies, cells, n_cells)
    return trimmed(Cells(starts[: n_cells + 1], bins[: starts[n_cells]], tally))


def trimmed(cells: Cells) -> Cells:
    """Without the buffers that the cells were found in, which have room for every row."""
    return replace(cells, starts=cells.starts.copy(), bins=cells.bins.copy())


def finished(cells: Cells, grid: Grid, exponent: int) -> Cells:
    """The merged cells of all partitions, as `find_cells` gives them for the whole table."""
    tally: Any = cells.tally
    if isinstance(tally, NumberSums):
        tally = tally.divided(exponent)
    if not fits_whole_grid(grid, int(tally.n_rows.sum())):
        return replace(cells, tally=tally)
    bins = cells.bins.reshape(-1, len(grid.n_bins))
    order = np.lexsort(bins.T[::-1])
    return Cells(cells.starts, bins[order].reshape(-1), tally.take(order))


def _merge_numbers(sums: list[NumberSums], cells: np.ndarray, n_cells: int) -> NumberSums:
    fields = zip(*(vars(one).values() for one in sums), strict=True)
    return NumberSums(*map(np.concatenate, fields)).merged(cells, n_cells)


def _merge_classes(tallies: list[ClassTally], cells: np.ndarray, n_cells: int) -> ClassTally:
    stacked = sparse.vstack([tally.class_weights for tally in tallies], "coo")
    shape = (n_cells, stacked.shape[1])
    table = sparse.csr_array((stacked.data, (cells[stacked.row], stacked.col)), shape)
    n_rows = np.bincount(cells, np.concatenate([tally.n_rows for tally in tallies]), n_cells)
    return ClassTally(n_rows, table @ np.ones(shape[1]), table, tallies[0].entropy)


@sizeof.register(Cells)
def _count_bytes(cells: Cells) -> int:
    return int(sizeof([cells.starts, cells.bins, *vars(cells.tally).values()]))
