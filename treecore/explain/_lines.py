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
    """Each tested feature's values if it is chosen, rising with NaN last, and the rows of each."""
    found: list[list[tuple[np.ndarray, np.ndarray]]] = [[] for _ in model.paths.features]
    for chunk in model.chunks(model.X, model.chunk_size(), monitor):
        for parts, column, is_chosen in zip(found, chunk.cells, model.is_chosen, strict=True):
            monitor.check()
            parts.append(np.unique(column[: len(chunk) * is_chosen], return_counts=True))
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
