"""A table that was read, as columns of bins."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from treecore._core.tables._encoder import VALUE, count_features
from treecore._core.tables._schema import Schema
from treecore._core.tables._sources import Matrix

MOST_BINS = 255
_COLUMNS_AT_ONCE = 16


class Bins(NamedTuple):
    """One byte for each cell, as ``codes[feature, row]``, with features in their columns' order.

    Feature j is column ``source[j]``, or the indicator of its level ``code[j]`` unless that is
    `VALUE`. ``edges[j][bin]`` is the threshold above a bin. The last is infinite, and a missing
    cell is in the bin after it.
    """

    codes: np.ndarray
    edges: list[np.ndarray]
    source: list[int]
    code: list[int]

    @classmethod
    def learn(cls, X: Matrix, schema: Schema, max_bins: int, check: Callable[[], None]) -> Self:
        """X is dense or CSC. A column has at most ``max_bins`` bins, or as many indicators.

        ``check`` is called for each feature, and may raise to stop the work.
        """
        bins = cls(np.empty((count_features(schema, max_bins), X.shape[0]), np.uint8), [], [], [])
        for first in range(0, X.shape[1], _COLUMNS_AT_ONCE):
            block = X[:, first : first + _COLUMNS_AT_ONCE]
            columns = np.ascontiguousarray((block.toarray() if sparse.issparse(X) else block).T)
            for column, cells in enumerate(columns, first):
                for code in _commonest(cells, max_bins) if column in schema.levels else [VALUE]:
                    check()
                    values = cells if code == VALUE else np.where(cells >= 0, cells == code, np.nan)
                    edges = _find_edges(values, max_bins)
                    bins.codes[len(bins.edges)] = edges.searchsorted(values)
                    bins.edges.append(edges)
                    bins.source.append(column)
                    bins.code.append(code)
        return bins._replace(codes=bins.codes[: len(bins.edges)])


def halfway(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """A threshold that parts low from high, also where they are infinite or adjacent floats."""
    with np.errstate(invalid="ignore", under="ignore"):
        middle = low / 2 + high / 2
    return np.where((low <= middle) & (middle < high), middle, low)


def _commonest(codes: np.ndarray, most_levels: int) -> list[int]:
    """Of two levels only the rarer is needed, which leaves unseen ones with the other."""
    counts = np.bincount(codes[codes >= 0].astype(np.intp), minlength=1)
    ranked = np.argsort(-counts, kind="stable")[: max(np.count_nonzero(counts), 1)].tolist()
    return ranked[1:] if len(ranked) == 2 else sorted(ranked[:most_levels])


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
    return np.append(halfway(low, high), np.inf)
