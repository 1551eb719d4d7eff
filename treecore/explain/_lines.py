"""The lines on which each feature runs through its values in X."""

import numpy as np

from treecore._ext._runtime import Monitor
from treecore._ext.explain import _explain
from treecore.explain._model import Model


def lines_through(model: Model, monitor: Monitor) -> tuple[_explain.Lines, np.ndarray]:
    """The lines, and for each of their points the share of the rows whose value lies before it."""
    points, counts = _distinct_values(model, monitor)
    lines = _explain.Lines(model.paths, points, monitor)
    before = np.concatenate([own.cumsum() - own for own in counts])
    return lines, before[lines.merge_points(monitor)] / model.n_rows


def _distinct_values(model: Model, monitor: Monitor) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Values that stand for all of a chosen feature's, rising with NaN last; and their rows."""
    thresholds = list(map(np.unique, model.paths.thresholds()))
    found: list[list[tuple[np.ndarray, np.ndarray]]] = [[] for _ in thresholds]
    for chunk in model.chunks(model.X, model.chunk_size(), monitor):
        for column, is_chosen in enumerate(model.paths.is_chosen.tolist()):
            monitor.check()
            cells = chunk.cells[column, : len(chunk) * is_chosen]
            found[column].append(_count_between(cells, thresholds[column]))
    points, counts = [], []
    for parts in found:
        monitor.check()
        values, weights = map(np.concatenate, zip(*parts, strict=True))
        if len(parts) > 1:
            values, places = np.unique(values, return_inverse=True)
            weights = np.bincount(places, weights)
        points.append(values)
        counts.append(weights)
    return points, counts


def _count_between(cells: np.ndarray, thresholds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least cell between each two thresholds, and their number. A set may part any values."""
    if np.isnan(thresholds).any():
        return np.unique(cells, return_counts=True)
    rising = np.sort(cells)
    ends = np.union1d(0, np.searchsorted(rising, np.append(thresholds, [np.inf, np.nan]), "right"))
    return rising[ends[:-1]], np.diff(ends)
