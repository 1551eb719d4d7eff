"""Far cells, such as 999999 or 9999-12-31, which would set a column's scale all by themselves.

A column's *core* is the range between its first and last weighted octile. Its *bulk* starts as the
core, and takes in every value within ``span * clip((width / core)² / 2, 3, 100)`` of an end. Here
span is the bulk's length so far, and width is the core plus twice the bulk's excess on that side,
or the span if that is less. So a long tail earns a long reach. What stays outside is far, if the
bulk varies and the far values are few. Otherwise the nearest joins, and the bulk grows on.

Only distinct values and their shares of the weight enter, so a weight acts as repeated rows.

*Fences* are what a model remembers of this, as an array of shape (2, 2, columns): the lower and
upper limits of a cell, and then what stands in for a cell beyond each.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from treecore._core.estimator import expect_array
from treecore._core.memory import blocks
from treecore._core.tables._schema import Schema
from treecore._core.tables._sources import Matrix, reduce_columns

# An eighth, and a little, so that rounding does not decide for a share of just an eighth.
TAIL = 0.125 + 1e-9
_LEAST_REACH, _MOST_REACH = 3, 100
# A twentieth of a column's distinct values can be far, within these limits. More are a population.
_FAR_SHARE, _FEW, _MANY = 0.05, 5, 200
# In spans of the bulk. Up to here, models extrapolate.
_FENCE = 5
_KEPT_BY_THINNING, _SAMPLED_ROWS = 4096, 4096
# A span below this share of its values, or of a gap, is rounding and no variation.
_ROUNDING = 1e-13
_BLOCK_CELLS = 2**20


class Bulk(NamedTuple):
    """Each column's extremes without far cells, and the nearest far values or else infinities.

    A category, or a column with no value, has NaN for its extremes.
    """

    low: np.ndarray
    high: np.ndarray
    below: np.ndarray
    above: np.ndarray

    @property
    def has_far(self) -> np.ndarray:
        return np.isfinite(self.below) | np.isfinite(self.above)

    @property
    def span(self) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):
            return self.high - self.low

    def is_far(self, X: np.ndarray) -> np.ndarray:
        return ((self.below >= X) | (self.above <= X)) & np.isfinite(X)

    def taking_in(self, rows: np.ndarray) -> Self:
        """Widened to the values of these rows. A side that grows has no far cells left."""
        if not len(rows):
            return self
        least, most = _extremes(np.where(np.isinf(rows), np.nan, rows))
        is_lower, is_higher = least < self.low, most > self.high
        return type(self)(
            np.where(is_lower, least, self.low),
            np.where(is_higher, most, self.high),
            np.where(is_lower, -np.inf, self.below),
            np.where(is_higher, np.inf, self.above),
        )

    def fences(self, constant_reach: float = np.inf) -> np.ndarray:
        """On a side that had far cells they are missing, so a model learns what they stand for.

        On any other it could not, so they count as the bulk's end, as they would in a tree.
        """
        with np.errstate(all="ignore"):
            reach = np.where(self.span > 0, _FENCE * self.span, constant_reach)
            lower = np.fmax(self.low - reach, self.low / 2 + self.below / 2)
            upper = np.fmin(self.high + reach, self.high / 2 + self.above / 2)
        limits = np.fmax(lower, -np.inf), np.fmin(upper, np.inf)
        beyond = np.array([self.below, self.above])
        stand_ins = np.where(np.isinf(beyond), [self.low, self.high], np.nan)
        return np.array([limits, stand_ins])


class ValueCounts(NamedTuple):
    """The distinct finite values of columns, by column and then rising, with their weights."""

    column: np.ndarray
    value: np.ndarray
    weight: np.ndarray

    @classmethod
    def of(cls, X: Matrix, weights: np.ndarray | None, columns: np.ndarray) -> Self:
        """X is dense or CSC, weights are positive, and ``columns`` rise."""
        if sparse.issparse(X):
            return cls._of_sparse(X[:, columns], weights, columns)
        parts = [cls(columns[:0], np.zeros(0), np.zeros(0))]
        for block in blocks(len(columns), max(_BLOCK_CELLS // len(X), 1)):
            values = np.ascontiguousarray(X[:, columns[block]].T, np.float64)
            if weights is None or weights.min() == weights.max():
                each = np.full(values.size, 1.0 if weights is None else weights[0])
                values.sort()
            else:
                order = values.argsort()
                each, values = weights[order].ravel(), np.take_along_axis(values, order, 1)
            parts.append(cls(columns[block].repeat(len(X)), values.ravel(), each)._joined())
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @classmethod
    def _of_sparse(cls, X: Any, weights: np.ndarray | None, columns: np.ndarray) -> Self:
        weights = np.ones(X.shape[0]) if weights is None else weights
        counts, each = np.diff(X.indptr), weights[X.indices]
        place = np.arange(len(columns)).repeat(counts)
        rest = np.maximum(weights.sum() - np.bincount(place, each, len(columns)), weights.min())
        has_zero = counts < X.shape[0]
        stored = cls(columns[place], X.data.astype(np.float64), each)._joined()
        return cls._sorted(stored, cls(columns[has_zero], np.zeros(has_zero.sum()), rest[has_zero]))

    @classmethod
    def merge(cls, *parts: Self) -> Self:
        """Those of a table's parts together, `thinned`."""
        return cls._sorted(*parts).thinned()

    def thinned(self) -> Self:
        """With a few thousand values for each column.

        The values that can be far, and their neighbours, all stay. So only the core is rounded.
        """
        starts, counts = self._runs()
        rank, count = np.arange(len(self.value)) - starts.repeat(counts), counts.repeat(counts)
        is_outer = np.minimum(rank, count - 1 - rank) <= _MANY + 1
        return self._summed(is_outer | (rank % np.maximum(count // _KEPT_BY_THINNING, 1) == 0))

    def bulk(self, n_columns: int) -> Bulk:
        """A column that is not among these has no far cells, and NaN for its extremes."""
        found = np.repeat([[np.nan], [np.nan], [-np.inf], [np.inf]], n_columns, axis=1)
        if len(self.value):
            starts, counts = self._runs()
            first, last = self._grow(starts, counts)
            ends = self.value[first], self.value[last]
            found[:, self.column[starts]] = *ends, *self._beside(first, last, starts, counts)
        return Bulk(*found)

    def _grow(self, starts: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The places of each bulk's ends."""

        def count(is_true: np.ndarray) -> np.ndarray:
            return np.add.reduceat(is_true, starts, dtype=np.intp)

        with np.errstate(all="ignore"):
            shares = self.weight / np.add.reduceat(self.weight, starts).repeat(counts)
            upto = np.cumsum(shares)
            upto -= (upto - shares)[starts].repeat(counts)
            first, last = starts + count(upto <= TAIL), starts + count(upto < 1 - TAIL)
            octiles = self.value[[first, last]]
            core = octiles[1] - octiles[0]
            most_far = np.clip(_FAR_SHARE * counts, _FEW, _MANY)
            # A span at least quadruples in every two rounds.
            while True:
                low, high = ends = self.value[[first, last]]
                span, gaps = high - low, np.abs(self._beside(first, last, starts, counts) - ends)
                tails = (np.minimum(core + 2 * np.abs(ends - octiles), span) / core) ** 2 / 2
                reach = span * np.minimum(np.fmax(tails, _LEAST_REACH), _MOST_REACH)
                gap, n_outside = gaps.min(axis=0), counts - (last - first + 1)
                size = np.maximum(np.maximum(-low, high), np.minimum(gap, 1))
                is_stuck = ((gaps > reach) | [first == starts, last + 1 == starts + counts]).all(
                    axis=0
                )
                must_grow = (span <= _ROUNDING * size) | (n_outside > most_far)
                if ((n_outside == 0) | (is_stuck & ~must_grow)).all():
                    return first, last
                reach = np.where(is_stuck & must_grow, np.maximum(reach, gap), reach)
                down, up = reach.repeat(counts, axis=1)
                first = starts + count(low.repeat(counts) - self.value > down)
                last = starts + counts - 1 - count(self.value - high.repeat(counts) > up)

    def _beside(
        self, first: np.ndarray, last: np.ndarray, starts: np.ndarray, counts: np.ndarray
    ) -> np.ndarray:
        below = np.where(first > starts, self.value[first - 1], -np.inf)
        above = np.where(last + 1 < starts + counts, self.value.take(last + 1, mode="clip"), np.inf)
        return np.array([below, above])

    def _runs(self) -> tuple[np.ndarray, np.ndarray]:
        starts = np.flatnonzero(np.diff(self.column, prepend=-1))
        return starts, np.diff(starts, append=len(self.column))

    @classmethod
    def _sorted(cls, *parts: Self) -> Self:
        column, value, weight = map(np.concatenate, zip(*parts, strict=True))
        order = np.lexsort((value, column))
        return cls(column[order], value[order], weight[order])._joined()

    def _joined(self) -> Self:
        """With equal neighbours as one, and without what is not finite."""
        is_new = np.ones(len(self.value), bool)
        is_new[1:] = (self.value[1:] != self.value[:-1]) | (self.column[1:] != self.column[:-1])
        joined = self._summed(is_new)
        is_finite = np.isfinite(joined.value)
        return type(self)(*(array[is_finite] for array in joined))

    def _summed(self, is_kept: np.ndarray) -> Self:
        """Each value that is kept takes the weight of those dropped after it."""
        kept = np.flatnonzero(is_kept)
        return type(self)(self.column[kept], self.value[kept], np.add.reduceat(self.weight, kept))


def find_bulk(X: np.ndarray, schema: Schema, weights: np.ndarray | None) -> Bulk:
    """Weights are positive. A column is sorted only if a sample leaves it in doubt."""
    is_open = holds_quantities(schema)
    ends = _extremes(X)
    low, high = np.where(is_open & np.isfinite(ends), ends, np.nan)
    found = np.array([low, high, np.full(len(low), -np.inf), np.full(len(low), np.inf)])
    doubtful = np.flatnonzero(_doubtful(X, weights, ends) & is_open)
    for block in blocks(len(doubtful), max(_BLOCK_CELLS // len(X), 1)):
        own = doubtful[block]
        found[:, own] = np.array(ValueCounts.of(X, weights, own).bulk(X.shape[1]))[:, own]
    return Bulk(*found)


def holds_quantities(schema: Schema) -> np.ndarray:
    """For each column. The code or rank of a level is never far."""
    return ~np.isin(np.arange(schema.n_columns), [*schema.levels, *schema.orders])


def far_rows(y: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """The indices of the rows with a far target. Their far cells are real: they bear on it."""
    if y.dtype.kind != "f":
        return np.arange(0)
    y = y.reshape(len(y), -1)
    return np.flatnonzero(find_bulk(y, Schema(y.shape[1]), weights).is_far(y).any(axis=1))


def sample_rows(n_rows: int, weights: np.ndarray | None) -> np.ndarray:
    """A fixed draw by weight, in rising order."""
    places = np.sort(np.random.default_rng(0).random(min(n_rows, _SAMPLED_ROWS)))
    if weights is None:
        return (places * n_rows).astype(np.intp)
    upto = np.cumsum(weights)
    return upto[:-1].searchsorted(places * upto[-1])


def screen(sample: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's quartiles in a sample, and whether it may have far cells.

    If not, the sample leads from its quartiles to the column's ``ends`` in steps within reach.
    That is a proof wherever the core holds those quartiles.
    """
    values = np.sort(np.ascontiguousarray(np.concatenate([sample, ends]).T))
    counts = np.count_nonzero(~np.isnan(values), axis=1, keepdims=True)
    low, high = (np.take_along_axis(values, (counts - 1).clip(0) * n // 4, 1) for n in (1, 3))
    before, after = values[:, :-1], values[:, 1:]
    with np.errstate(all="ignore"):
        span = np.maximum(before, high) - np.minimum(after, low)
        is_wide = (after > before) & ~(after - before < _LEAST_REACH * span)
    return np.hstack([low, high]).T, is_wide.any(axis=1)


def _doubtful(X: np.ndarray, weights: np.ndarray | None, ends: np.ndarray) -> np.ndarray:
    """False only for a column that has no far cells."""
    (low, high), is_doubtful = screen(X[sample_rows(len(X), weights)], ends)
    weights, sums = np.ones(len(X)) if weights is None else weights, np.zeros((3, X.shape[1]))
    for rows in blocks(len(X), _BLOCK_CELLS // X.shape[1] + 1):
        cells = X[rows]
        sums += np.einsum("i,kij->kj", weights[rows], [cells <= low, cells >= high, cells == cells])
    # The margin is for rounding.
    return (is_doubtful | (sums[:2].min(axis=0) <= 1.01 * TAIL * sums[2])) & (ends[0] < ends[1])


def apply_fences(X: np.ndarray, fences: np.ndarray | None) -> np.ndarray:
    """X itself, or a copy with stand-ins for its far cells. Infinity stays, to be refused."""
    if fences is None:
        return X
    (lower, upper), (low, high) = fences
    is_low, is_high = np.less(X, lower), np.greater(X, upper)
    if not (is_low.any() or is_high.any()):
        return X
    return np.where(np.isinf(X), X, np.where(is_low, low, np.where(is_high, high, X)))


def check_fences(name: str, fences: Any, schema: Schema) -> np.ndarray | None:
    if fences is None:
        return None
    fences = expect_array(name, fences, np.float64, (2, 2, schema.n_columns))
    limits, stand_ins = fences
    is_sound = (limits[0] <= limits[1]).all() and not np.isinf(stand_ins).any()
    if not is_sound or np.isfinite(limits[:, list(schema.levels)]).any():
        raise ValueError(f"{name} must be rising limits of numbers, with finite stand-ins or NaN.")
    return fences


def _extremes(X: np.ndarray) -> np.ndarray:
    return np.array([reduce_columns(np.fmin, X), reduce_columns(np.fmax, X)], np.float64)
