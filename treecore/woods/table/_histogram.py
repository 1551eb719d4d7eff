"""A column of numbers or dates, as a histogram whose runs of pieces are levels of the model.

The model decides the probability of each bin. Within a bin the density is that of the training
values, whatever the other columns hold: constant on each piece, and ``s / (s + distance)^2`` on the
two unbounded pieces at the ends.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from treecore._core.estimator import expect_array, expect_finite
from treecore._core.options import check_int, check_real
from treecore._core.state import Stored, stored_as
from treecore._core.tables import halfway
from treecore._ext.woods._boltzmann import GAP
from treecore.woods.table._grid import MOST_DECIMALS, find_values, is_calendar
from treecore.woods.table._levels import check_shares, locate, novelty, shares_within

_FEWEST_PIECE_ROWS, _MOST_PIECES = 16, 512
# A gap ends a piece if it is so many times the span of the values on one side of it.
_VOID, _BESIDE_VOID = 4.0, 8
# Equal weights alone would leave each tail one wide bin, where most of the absolute error lies.
_WIDTH_SHARE, _TAIL = 0.3, 0.002
_DISCRETE_NOVELTY = 1e-3
# A constant is matched within this share of its size, which spans the rounding of float32.
_SAME = 2e-7
_LARGEST, _SMALLEST = float(np.finfo(float).max), float(np.finfo(float).tiny)


@stored_as("TableHistogram")
@dataclass(frozen=True, eq=False)
class Histogram(Stored):
    """Piece i ends at ``edges[i]``, which it includes, and has ``share[i]`` of bin ``level[i]``.

    Its training values run from ``extents[0, i]`` to ``extents[1, i]``, which are NaN if it had
    none. Unless ``step`` is 0, all of them lie whole steps apart, and have at most ``decimals``
    decimals if that is not None.
    """

    edges: np.ndarray
    level: np.ndarray
    share: np.ndarray
    extents: np.ndarray
    step: float
    decimals: int | None

    @classmethod
    def learn(cls, cells: np.ndarray, weights: np.ndarray, n_bins: int) -> Self:
        """All cells are finite."""
        with np.errstate(over="ignore", under="ignore", invalid="ignore"):
            values, index, step, decimals = find_values(cells)
            counts, totals = np.bincount(index), np.bincount(index, weights / weights.sum())
            bins = _find_bins(values, totals, n_bins)
            is_listed = is_calendar(values, step)
            first = np.arange(len(values)) if is_listed else _find_pieces(values, counts, bins)
            last = np.append(first[1:], len(values)) - 1
            left, right = _find_ends(values, first, last, counts[first] == 1, step)
        unseen = novelty(counts, weights)
        if len(values) <= min(n_bins, len(cells) / 4) and (counts == 1).any():
            # Or a rare value's bin would be largely the holes beside it.
            unseen *= _DISCRETE_NOVELTY
        # Pieces with values alternate with holes, which count as the bin before.
        edges = np.column_stack([left, right]).ravel()
        level = np.append(0, bins[first].repeat(2)).astype(np.uint8)
        mass, extents = np.full(len(level), unseen), np.full((2, len(level)), np.nan)
        mass[1::2] = np.maximum(np.add.reduceat(totals, first), _SMALLEST)
        extents[:, 1::2] = values[first], values[last]
        kept = np.r_[True, edges[1:] > edges[:-1], True]
        kept[1::2] = True
        level, extents = level[kept], extents[:, kept].copy()
        share = shares_within(level, mass[kept])
        return cls(edges[kept[:-1]], level, share, extents, step, decimals)

    @property
    def n_levels(self) -> int:
        return int(self.level[-1]) + 1

    @property
    def is_constant(self) -> bool:
        return len(self.level) == 3 and self.extents[0, 1] == self.extents[1, 1]

    @property
    def bin_edges(self) -> np.ndarray:
        return np.r_[self.edges[0], self.edges[np.diff(self.level) > 0], self.edges[-1]]

    def encode(self, cells: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(cells), np.uint8(GAP), self.level[self.edges.searchsorted(cells)])

    def log_density(self, cells: np.ndarray) -> np.ndarray:
        """What each cell adds to the log-probability of its code."""
        with np.errstate(under="ignore"):
            # In halves, which cannot overflow.
            ends = self.edges / 2
            # A constant has a probability, and no scale of its own.
            widths = np.full(1, 0.5) if self.is_constant else np.maximum(np.diff(ends), _SMALLEST)
            widths = np.log(np.r_[widths[0], widths, widths[-1]])
            piece = self.edges.searchsorted(cells)
            densities = (np.log(self.share / 2) - widths)[piece]
            outside = np.flatnonzero((cells < self.edges[0]) | (cells > self.edges[-1]))
            halves = cells[outside].astype(np.float64) / 2
            distances = np.maximum(abs(halves - halves.clip(ends[0], ends[-1])), _SMALLEST)
            densities[outside] -= 2 * np.logaddexp(0, np.log(distances) - widths[piece[outside]])
        return np.where(np.isnan(cells), 0, densities)

    def quantile(self, level: np.ndarray, fraction: np.ndarray) -> np.ndarray:
        """The value that lies this far through the training values of each bin."""
        levels, shares, (lows, highs) = self._filled
        piece, fraction = locate(levels, shares, level, fraction)
        low, high = lows[piece], highs[piece]
        with np.errstate(over="ignore", under="ignore"):
            values = low * (1 - fraction) + high * fraction + (fraction - 0.5) * self.step
        return self.snap(values.clip(low, high), low).clip(low, high)

    def median(self, probabilities: np.ndarray) -> np.ndarray:
        ends, rows = probabilities.cumsum(axis=1), np.arange(len(probabilities))
        level = (ends >= 0.5).argmax(axis=1)
        return self.quantile(level, 1 - (ends[rows, level] - 0.5) / probabilities[rows, level])

    def mean(self, probabilities: np.ndarray) -> np.ndarray:
        levels, shares, (lows, highs) = self._filled
        with np.errstate(over="ignore", under="ignore"):
            means = np.bincount(levels, shares * (lows / 2 + highs / 2))
            return (probabilities * means).sum(axis=1).clip(lows[0], highs[-1])

    def snap(self, values: np.ndarray, origin: Any = None) -> np.ndarray:
        """The nearest values on the grid."""
        if not self.step:
            return values
        origin = self.extents[0, 1] if origin is None else origin
        values = origin + np.rint((values - origin) / self.step) * self.step
        return values if self.decimals is None else values.round(self.decimals)

    @property
    def _filled(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The bins, the shares and the extents of the pieces that had values."""
        filled = ~np.isnan(self.extents[0])
        level = self.level[filled]
        return level, shares_within(level, self.share[filled]), self.extents[:, filled]

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        edges = expect_finite("A column's edges", state["edges"], np.float64, (None,))
        level = expect_array("A column's bins", state["level"], np.uint8, (len(edges) + 1,))
        share = expect_array("A column's shares", state["share"], np.float64, level.shape)
        extents = expect_array("A column's extents", state["extents"], np.float64, (2, len(level)))
        check_shares(level, share)
        filled, decimals = ~np.isnan(extents[0]), state["decimals"]
        if not (
            len(edges) > 1
            and filled[1]
            and (edges[1:] >= edges[:-1]).all()
            and (level[1:] >= level[:-1]).all()
            and level[-1] < GAP
            and np.array_equal(np.unique(level[filled]), np.unique(level))
            and np.isfinite(extents[:, filled]).all()
        ):
            raise ValueError("A column's pieces must be in order, with values in every bin.")
        if decimals is not None:
            check_int("A column's decimals", decimals, 0, MOST_DECIMALS)
        step = check_real("A column's step", state["step"], 0)
        return cls(edges, level, share, extents, step, decimals)


def _find_bins(values: np.ndarray, totals: np.ndarray, n_bins: int) -> np.ndarray:
    """The bin of each value. One that is frequent enough to fill a bin has one to itself."""
    if len(values) <= n_bins:
        return np.arange(len(values))
    heaviest = np.argsort(-totals, kind="stable")[: (n_bins - 1) // 2]
    apart = heaviest[totals[heaviest] >= 1 / n_bins]
    rest = totals.copy()
    rest[apart] = 0
    middles = (rest.cumsum() - rest / 2) / max(rest.sum(), _SMALLEST)
    low, high = values[middles.searchsorted([_TAIL, 1 - _TAIL]).clip(max=len(values) - 1)] / 2
    widths = ((values / 2).clip(low, high) - low) / max(high - low, _SMALLEST)
    places = (1 - _WIDTH_SHARE) * middles + _WIDTH_SHARE * widths
    starts = np.zeros(len(values) + 1, bool)
    starts[apart] = starts[apart + 1] = True
    for n_parts in range(n_bins, 0, -1):
        parts = np.minimum(places * n_parts, n_parts - 1).astype(np.intp)
        cuts = starts[1:-1] | (parts[1:] != parts[:-1])
        if np.count_nonzero(cuts) < n_bins:
            break
    return np.append(0, cuts.cumsum())


def _find_pieces(values: np.ndarray, counts: np.ndarray, bins: np.ndarray) -> np.ndarray:
    """The first value of each piece."""
    size = max(_FEWEST_PIECE_ROWS, counts.sum() / _MOST_PIECES)
    bin_rows = np.bincount(bins, counts)
    before = counts.cumsum() - counts / 2 - (bin_rows.cumsum() - bin_rows)[bins]
    parts = (before * (np.maximum(bin_rows // size, 1) / bin_rows)[bins]).astype(np.intp)
    cuts = (
        (np.diff(bins) > 0) | (np.diff(parts) != 0) | (counts[1:] >= size) | (counts[:-1] >= size)
    )
    if (reach := min(_BESIDE_VOID, len(values) // 2 - 1)) > 0:
        spans = np.pad(values[reach:] - values[:-reach], reach, constant_values=np.inf)
        cuts |= np.diff(values) > _VOID * np.minimum(spans[: len(values) - 1], spans[reach + 1 :])
    return np.append(0, np.flatnonzero(cuts) + 1)


def _find_ends(
    values: np.ndarray, first: np.ndarray, last: np.ndarray, is_lone: np.ndarray, step: float
) -> tuple[np.ndarray, np.ndarray]:
    """A repeated value takes one step, and a lone one all the room that its neighbours leave it.

    A piece of several values reaches a few of their gaps beyond them. None goes past halfway.
    """
    low, high = values[first], values[last]
    if len(values) == 1:
        # Never so much that the next whole number, or microsecond, would match.
        slack = max(min(_SAME * abs(low[0]), 0.25), abs(np.spacing(low[0] / 2)) * 2)
        return (low - slack).clip(-_LARGEST), (high + slack).clip(max=_LARGEST)
    unit = step or float(np.median(np.diff(values)))
    gaps = low[1:] - high[:-1]
    room = np.maximum(np.append(gaps, 0), np.append(0, gaps)) / 2
    reach = np.where(last > first, _VOID * (high - low) / np.maximum(last - first, 1), room)
    reach = np.where((last > first) | is_lone, np.maximum(reach, unit / 2), unit / 2)
    middle = halfway(high[:-1], low[1:])
    if step:
        # Edges lie between two steps, so the density at a value times the step is its probability.
        reach = (np.floor(reach / step + 0.001) + 0.5) * step
        middle = np.minimum(high[:-1] + (np.rint(gaps / step) // 2 + 0.5) * step, low[1:])
        middle = np.where(middle < low[1:], middle, high[:-1])
    left = np.minimum(low - reach, np.nextafter(low, -np.inf)).clip(-_LARGEST)
    right = (high + reach).clip(max=_LARGEST)
    # Beyond the ends lie the tails.
    spacing = np.minimum(reach[[0, -1]], np.where(last > first, unit / 2, np.inf)[[0, -1]])
    left[0] = max(left[0], min(low[0] - spacing[0], np.nextafter(low[0], -np.inf)))
    right[-1] = min(right[-1], high[-1] + spacing[1])
    # A narrow hole would have a high density.
    sliver = unit / 4
    left[1:] = np.where(left[1:] < middle + sliver, middle, left[1:])
    right[:-1] = np.where(right[:-1] > middle - sliver, middle, right[:-1])
    return left, right
