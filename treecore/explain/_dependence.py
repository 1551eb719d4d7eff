"""Partial dependence, exactly: a leaf adds its value, times the share of X's rows that pass its
tests of the other features, to the points that pass its tests of these."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from treecore._core.docs import documented
from treecore._core.jobs import Job
from treecore._core.memory import check_memory
from treecore._core.options import bad_option, check_int, is_int
from treecore._core.tables import UNSEEN, read_column
from treecore._ext._runtime import Monitor
from treecore._ext.explain import _explain
from treecore.explain._features import Feature, as_written, holds_bits, with_levels
from treecore.explain._model import SHARED_DOCS, Model
from treecore.explain._results import Dependence

_DEFAULT_POINTS = {1: 100, 2: 50}
_TRIMMED = 0.01
_GRIDS = "None, a number of points, a feature's values, or one of these for each feature"


@dataclass(frozen=True)
class _Axis:
    feature: Feature
    points: np.ndarray
    deciles: np.ndarray


@documented(SHARED_DOCS)
def partial_dependence(
    model: Any,
    X: Any,
    features: Any,
    *,
    grid: Any = None,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> Dependence:
    """The mean raw scores over all of X, with one or two features set to each point of a grid.

    Parameters
    ----------
    {model}
    X : table
    features : name or index, or a list of one or two
    grid : int, sequence of values, or a list or dict of these for the features, optional
        Values are written as in X: numbers, levels or dates, and None for a missing cell. A number
        of points, by default 100 for one feature and 50 each for two, gives all of a feature's
        values if it has no more. Otherwise it gives the commonest levels, or even steps from the
        1st percentile to the 99th.
    {running}

    Returns
    -------
    Dependence

    Examples
    --------
    >>> from treecore import CARTRegressor, explain
    >>> X, y = [[0, "no"], [0, "yes"], [1, "no"], [1, "yes"]], [0, 0, 0, 8]
    >>> result = explain.partial_dependence(CARTRegressor().fit(X, y), X, 1)
    >>> result.grid[0].tolist(), result.values[:, 0].tolist()
    (['no', 'yes'], [0.0, 4.0])
    """
    read = Model(model, X)
    chosen = read.find_features(features)
    if len(chosen) not in _DEFAULT_POINTS:
        raise bad_option("features", features, "one feature, or a list of one or two")
    pairs = zip(chosen, _split_grid(read, chosen, grid), strict=True)
    axes = [_make_axis(read, X, feature, given) for feature, given in pairs]
    n_points = math.prod(len(axis.points) + 1 for axis in axes)
    check_memory(24 * n_points * read.width, "The grid", "Pass a grid of fewer points.")

    def average(n_threads: int, monitor: Monitor) -> np.ndarray:
        points = {c: _as_seen(read, c, axis) for c, axis in zip(chosen, axes, strict=True)}
        return _average(read, points, n_threads, monitor)

    # At worst, each tile of rows visits every node.
    a_row = read.n_nodes / 16 + 4 * len(read.paths.features)
    work = read.n_rows * a_row + 10 * (read.n_nodes + n_points * read.width)
    values = Job(work, n_jobs).run(average, read.progress(verbose, "partial dependence"))
    return Dependence(
        values,
        tuple(axis.feature for axis in axes),
        read.outputs,
        tuple(axis.points for axis in axes),
        tuple(axis.deciles for axis in axes),
    )


def _average(
    model: Model, points: dict[int, np.ndarray], n_threads: int, monitor: Monitor
) -> np.ndarray:
    """The mean scores, with an axis for each feature of ``points`` and one for the outputs."""
    tested = model.paths.features.tolist()
    rising = {c: np.unique(points[c], return_inverse=True) for c in sorted(points) if c in tested}
    none = np.empty(0)
    lines = _explain.Lines(
        model.paths, [rising[c][0] if c in rising else none for c in tested], monitor
    )
    counts = np.zeros((-(-n_threads // len(model.trees)), model.n_nodes), dtype=np.int64)
    for chunk in model.chunks(model.X, model.chunk_size(), monitor, grouped=True):
        lines.count_leaves(chunk.cells, len(chunk), counts, n_threads, monitor)
    sums = lines.sum_jumps(counts.sum(axis=0), monitor).cumsum(axis=0).cumsum(axis=1)
    # The sums have the tested features first, in their order. Along any other they do not change.
    order = [*rising, *(c for c in points if c not in rising)]
    places = [rising[c][1] if c in rising else np.zeros(len(points[c]), np.intp) for c in order]
    sums = sums[np.ix_(*places)] if len(order) == 2 else sums[places[0], 0]
    if order != list(points):
        sums = np.ascontiguousarray(sums.swapaxes(0, 1))
    return model.parts.base + sums / (model.n_rows * model.parts.divisor)


def _as_seen(model: Model, feature: int, axis: _Axis) -> np.ndarray:
    """The points as the trees would get them in X."""
    points, parts = axis.points.copy(), model.parts
    if (levels := model.features[feature].type.levels) is not None:
        points[points >= len(levels)] = np.nan if parts.guessed_columns else UNSEEN
    if model.omits_missing:
        points[points == 0] = np.nan
    return parts.missing.among([feature]).mark(points[:, None])[:, 0]


def _split_grid(model: Model, chosen: list[int], grid: Any) -> list[Any]:
    """For each feature, its number of points or its values."""
    if grid is None or is_int(grid):
        each = [grid] * len(chosen)
    elif isinstance(grid, Mapping):
        given = dict(zip(model.find_features(list(grid), "grid"), grid.values(), strict=True))
        if not given.keys() <= set(chosen):
            raise ValueError(f"grid has the keys {list(grid)}, and not all are among the features.")
        each = list(map(given.get, chosen))
    elif not _is_sequence(grid):
        raise bad_option("grid", grid, _GRIDS)
    elif len(chosen) == 1:
        each = list(grid) if len(grid) == 1 and _is_sequence(next(iter(grid))) else [grid]
    elif len(each := list(grid)) != 2:
        raise ValueError(f"grid must have an entry for each of the 2 features, got {len(grid)}.")
    return [_DEFAULT_POINTS[len(chosen)] if one is None else one for one in each]


def _is_sequence(values: Any) -> bool:
    return (
        np.iterable(values) and hasattr(values, "__len__") and not isinstance(values, str | bytes)
    )


def _make_axis(model: Model, X: Any, index: int, given: Any) -> _Axis:
    feature, cells = model.features[index], np.empty((1, model.n_rows))
    model.copy_columns(model.X, [index], cells, Monitor())
    if model.omits_missing:
        cells[0, model.X[:, [index]].toarray()[:, 0] == 0] = 0
    known = np.sort(cells[np.isfinite(cells)])
    places = np.arange(1, 10) * len(known) // 10
    deciles = known[:0] if feature.is_nominal or not len(known) else known[places]
    if not _is_sequence(given):
        n_points = check_int("grid", given, 1, alternatives="a feature's values")
        (feature,) = as_written({index: feature}, cells.T, X)
        if feature.type.levels is None:
            return _Axis(feature, _even_points(known, n_points), deciles)
        return _Axis(feature, _commonest_levels(feature, cells[0], n_points), deciles)
    place = f"the grid of {feature.name!r}"
    column = read_column(given, place)
    points = np.array(feature.type.read(column, place))
    if feature.is_nominal and UNSEEN in points:
        feature = with_levels(feature, points, column.distinct())
    elif holds_bits(feature, points):
        (feature,) = as_written({index: feature}, cells.T, X)
    return _Axis(feature, points, deciles)


def _even_points(rising: np.ndarray, n_points: int) -> np.ndarray:
    values = np.unique(rising)
    if len(values) <= n_points:
        return values if len(values) else np.array([np.nan])
    trimmed = int(_TRIMMED * len(rising))
    low, high = rising[trimmed], rising[-1 - trimmed]
    if low == high:
        low, high = rising[0], rising[-1]
    within = values[(low <= values) & (values <= high)]
    if len(within) <= n_points:
        return within
    if n_points == 1:
        return rising[[len(rising) // 2]]
    # In halves, since the range itself may overflow.
    points = 2 * np.linspace(low / 2, high / 2, n_points)
    if max(-low, high) >= 2**62 or (within % 1).any():
        return points
    # Whole numbers stay on their own steps, as dates do on days or seconds.
    step = np.gcd.reduce(np.diff(within.astype(np.int64)))
    return np.unique(low + step * np.rint((points - low) / step))


def _commonest_levels(feature: Feature, codes: np.ndarray, n_points: int) -> np.ndarray:
    n_levels = len(feature.type.levels or ())
    counts = np.bincount(codes[codes >= 0].astype(np.intp), minlength=n_levels)
    kept = np.sort(np.argsort(-counts, kind="stable")[:n_points])
    return kept.astype(np.float64) if n_levels else np.array([np.nan])
