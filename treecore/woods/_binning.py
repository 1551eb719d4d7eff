"""The splitting features of Reconstruction Trees, as one byte for each cell."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from treecore._ext._runtime import Monitor
from treecore._ext.woods._reconstruction import BinnedTable

MOST_BINS = 255
# The histograms that one pass over a feature fills should stay in cache.
_BINS_AT_ONCE = 2048
_COLUMNS_AT_ONCE = 16


@dataclass(frozen=True)
class Binned:
    """``edges[feature][bin]`` is the threshold above that bin; the last one is infinite."""

    table: BinnedTable
    edges: list[np.ndarray]
    nodes_at_once: int
    most_cuts: int


def bin_features(X: Any, max_bins: int, n_threads: int, monitor: Monitor) -> Binned | None:
    """X is dense or CSC. None if the job was stopped."""
    n_rows, n_features = X.shape
    bins, usual = np.empty((n_features, n_rows), np.uint8), np.empty(n_features, np.int32)
    edges, unusual = [], []
    for first in range(0, n_features, _COLUMNS_AT_ONCE):
        block = X[:, first : first + _COLUMNS_AT_ONCE]
        columns = np.ascontiguousarray((block.toarray() if sparse.issparse(X) else block).T)
        for feature, column in enumerate(columns, first):
            if monitor.stopped:
                return None
            edges.append(_find_edges(column, max_bins))
            # NaN sorts after the infinite edge, into a bin of its own.
            bins[feature] = codes = edges[-1].searchsorted(column)
            usual[feature] = np.bincount(codes).argmax()
            unusual.append(np.flatnonzero(codes != usual[feature]).astype(np.int32))
    n_bins = np.array([len(one) for one in edges], np.int32)
    starts = np.cumsum([0, *map(len, unusual)], dtype=np.int64)
    at_once = _BINS_AT_ONCE // (int(n_bins.max()) + 1)
    table = BinnedTable(bins, n_bins, usual, np.concatenate(unusual), starts, at_once, n_threads)
    return Binned(table, edges, at_once, 2 * int(n_bins.max()))


def _find_edges(column: np.ndarray, max_bins: int) -> np.ndarray:
    ordered = np.sort(column)
    ordered = ordered[: ordered.searchsorted(ordered.dtype.type(np.nan))]
    last = np.flatnonzero(ordered[1:] != ordered[:-1])
    if len(last) >= max_bins:
        # A frequent value can fill only one bin, so it must not use up the quantiles of several.
        counts = np.diff(last, prepend=-1, append=len(ordered) - 1)
        mass = np.cumsum(np.minimum(counts, len(ordered) / max_bins))
        picked = mass.searchsorted(mass[-1] * np.arange(1, max_bins) / max_bins)
        last = last[np.unique(picked.clip(max=len(last) - 1))]
    low, high = ordered[last].astype(np.float64), ordered[last + 1].astype(np.float64)
    with np.errstate(invalid="ignore", under="ignore"):
        middle = low / 2 + high / 2
    return np.append(np.where((low <= middle) & (middle < high), middle, low), np.inf)
