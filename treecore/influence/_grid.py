"""The grid over a table: how many bins each feature has, and where they lie."""

import datetime as dt
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from treecore._core.jobs import run_job
from treecore._core.memory import check_memory
from treecore._core.options import bad_option, is_real
from treecore._core.tables import Matrix, Schema, microseconds
from treecore._core.threads import count_threads
from treecore._ext.influence import _grid_bins

MOST_BINS = 2**16

_LARGEST = np.finfo(np.float64).max
# Beyond this magnitude, a range times the number of bins could overflow.
_HUGE = 2.0**1000


@dataclass(frozen=True)
class Grid:
    """Bins are numbered across features: feature j has those from offsets[j] to offsets[j + 1].

    The first ``n_bins[j]`` are intervals or levels. One more follows if it has missing values.
    """

    axes: np.ndarray  # see _ext/simd/grid.h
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
        return _grid_bins.sparse_bins(np.zeros(n_features), one_each, self.axes, self.offsets)

    @cached_property
    def feature_of_bin(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.n_bins), dtype=np.int32), np.diff(self.offsets))

    def upper_edges(self, bins: np.ndarray) -> np.ndarray:
        """Thresholds such that ``x <= threshold`` just when x is in or below the bin."""
        distinct, inverse = np.unique(bins, return_inverse=True)
        features = self.feature_of_bin[distinct]
        edges = _grid_bins.upper_edges(self.axes, features, distinct - self.offsets[features])
        return edges[inverse]


def default_bins(n_rows: float, n_features: int) -> int:
    """The least N >= 2 with N^(d + 2) >= n, up to `MOST_BINS`."""
    power = n_features + 2
    n_bins = max(2, math.floor(min(n_rows ** (1 / power) - 1, MOST_BINS)))
    # The root is only a start: integers decide. 2^1024 already exceeds every finite n.
    while n_bins < MOST_BINS and n_bins ** min(power, 1024) < n_rows:
        n_bins += 1
    return n_bins


def read_bounds(bounds: Any, schema: Schema) -> np.ndarray:
    """Each feature's (low, high) in the units of the matrix, with NaN where the data decide."""
    limits = np.full((schema.n_columns, 2), np.nan)
    if bounds is None:
        return limits
    expected = (
        f"None, a pair (low, high) or {schema.n_columns} such pairs, of finite numbers, dates for "
        "date columns, or None, with low < high"
    )
    try:
        given = np.array(bounds)
        given = given.astype(object if given.dtype.kind != "M" else "datetime64[us]")
        if given.shape == (2,):
            limits[:] = [_read_limit(limit, is_date=False) for limit in given]
            limits[list(schema.dates)] = np.nan
        else:
            for column, pair in zip(range(schema.n_columns), given, strict=True):
                low, high = (_read_limit(limit, column in schema.dates) for limit in pair)
                limits[column] = low, high
    except (TypeError, ValueError, OverflowError):
        raise bad_option("bounds", bounds, expected) from None
    if (limits[:, 0] >= limits[:, 1]).any():
        raise bad_option("bounds", bounds, expected)
    return limits


def _read_limit(limit: Any, is_date: bool) -> float:
    if limit is None:
        return math.nan
    if isinstance(limit, np.datetime64):
        limit = limit.astype("datetime64[us]").item()
    if is_date and isinstance(limit, dt.date):
        return microseconds(limit)
    if not is_date and is_real(limit) and math.isfinite(limit):
        return float(limit)
    raise ValueError


def measure_columns(X: Matrix, n_jobs: Any) -> np.ndarray:
    """Rows of: lowest and highest finite value, lowest and highest value, and 1 if any is NaN."""
    if isinstance(X, np.ndarray):
        n_threads = count_threads(n_jobs, X.size / 2)
        parts = run_job(lambda monitor: _grid_bins.dense_spans(X, n_threads, monitor), work=X.size)
    else:
        stored = _grid_bins.sparse_spans(X.data, X.indptr.astype(np.int64))
        has_zero = np.diff(X.indptr) < X.shape[0]
        parts = np.stack([stored, np.where(has_zero[:, None], 0, stored)])
    return merge_spans(parts)


def merge_spans(parts: np.ndarray) -> np.ndarray:
    """`measure_columns` of a table, from the transposed ones of its parts."""
    return np.where([True, False, True, False, False], parts.min(axis=0), parts.max(axis=0)).T


def lay_grid(
    spans: np.ndarray, bounds: np.ndarray, n_bins: int, schema: Schema, *, is_sparse: bool
) -> Grid:
    """The grid of ``n_bins`` equal bins over each of `measure_columns`, or over its bounds."""
    low, high, least, most, has_missing = spans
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
    counts = np.where(is_category, n_levels, np.where(is_constant, 1, n_bins))
    # On [0, n] with n bins, a level's bin is its code.
    low = np.where(is_category | is_constant, 0, low)
    high = np.where(is_category | is_constant, counts, high)
    shrink = np.where(np.maximum(abs(low), abs(high)) > _HUGE, 2.0**-24, 1)
    axes = np.column_stack([shrink, low * shrink, high * shrink - low * shrink, counts])

    offsets = np.append(0, np.cumsum(counts + (has_missing > 0), dtype=np.int64))
    if offsets[-1] >= 2**31 - 1:
        raise ValueError(
            f"n_bins={n_bins} gives {offsets[-1]:,} bins over all features, and the limit is "
            "2^31 - 2. Lower n_bins."
        )
    check_memory(24 * offsets[-1], "The grid", "Lower n_bins.")
    return Grid(axes, counts.astype(np.int32), offsets.astype(np.int32), is_category, is_sparse)
