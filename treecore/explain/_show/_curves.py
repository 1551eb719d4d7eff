"""Partial dependence as curves, as dots beside named levels, or as a map."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from treecore._draw import plain
from treecore.explain._features import Feature
from treecore.explain._show._outputs import all_outputs, choose, output_name, score_name
from treecore.explain._show._panel import AXIS, COLORS, LIGHT, PLAIN_POWERS, Panel
from treecore.explain._show._ruler import is_named, lay_out
from treecore.explain._show._words import cell_texts, others

if TYPE_CHECKING:
    from treecore.explain._results import Dependence

_MOST_LEVELS = 30
_MOST_MARKED_POINTS = 25
# A numeric feature with more points than this is a side of a map, and not a few curves.
_FEW_NUMBERS = 3
# A map with more cells is kept as pixels in PDF and SVG.
_MOST_VECTOR_CELLS = 3000
# Curves differ in these too, for print without colour.
_MARKERS = "osD^vP"
_DASHES = ("-", (0, (4, 1.2)), (0, (1, 1)), (0, (4, 1, 1, 1)), (0, (2, 1)), (0, (7, 1.5)))


@dataclass(frozen=True)
class _Side:
    """A feature with its distinct points, of which NaN is the last."""

    feature: Feature
    points: np.ndarray
    deciles: np.ndarray

    @property
    def is_few(self) -> bool:
        most = len(COLORS) if is_named(self.feature, self.points) else _FEW_NUMBERS
        return len(self.points) <= most


def plot_dependence(result: "Dependence", output: Any, ax: Any) -> Any:
    outputs, values, sides = result._outputs, result.values, []
    k = choose(outputs, output)
    for at, feature in enumerate(result._features):
        points, firsts = np.unique(result._points[at], return_index=True)
        values = values.take(firsts, axis=at)
        sides.append(_Side(feature, points, result._deciles[at]))
    liveliest = np.argsort(-np.ptp(values.reshape(-1, values.shape[-1]), axis=0), kind="stable")

    if k is None and len(sides) == 1:
        shown = np.sort(liveliest[: len(COLORS)])
        names = [output_name(outputs, one) for one in shown]
        is_all = len(shown) == len(liveliest)
        title = "" if is_all else f"the {len(shown)} of {all_outputs(outputs)} that vary most"
        return _along(ax, sides[0], values[:, shown], f"mean {outputs.scale}", names, title)
    k = int(liveliest[0]) if k is None else k
    values, score = values[..., k], f"mean {score_name(outputs, k)}"
    if len(sides) == 1:
        return _along(ax, sides[0], values[:, None], score, [], "")

    first, second = sides
    if first.is_few and not (second.is_few and len(second.points) <= len(first.points)):
        first, second, values = second, first, values.T
    if second.is_few:
        names = cell_texts(second.feature, second.points)
        return _along(ax, first, values, score, names, plain(second.feature.name))
    # Names read best down the side.
    if first.feature.is_nominal and not second.feature.is_nominal:
        first, second, values = second, first, values.T
    return _map(ax, first, second, values, score)


def _along(
    ax: Any, side: _Side, values: np.ndarray, score: str, names: list[str], title: str
) -> Any:
    """A series for each column of ``values``, which ``names`` names if there is a legend."""
    spare = 4 * bool(names)
    if side.feature.is_nominal:
        panel = Panel(ax, max(1.5 * min(len(side.points), _MOST_LEVELS + 2), 5) + spare)
        handles = _dots(panel, side, values, min(panel.most_rows(spare), _MOST_LEVELS + 2))
        labels = score, plain(side.feature.name)
    else:
        panel = Panel(ax, 23 + spare)
        panel.width -= AXIS * panel.size
        handles, name = _curves(panel, side, values)
        labels = name, score
    if names:
        panel.legend(handles, names, title)
    panel.label(panel.ax.xaxis, labels[0])
    panel.label(panel.ax.yaxis, labels[1])
    return panel.ax


def _curves(panel: Panel, side: _Side, values: np.ndarray) -> tuple[list[Any], str]:
    ax = panel.ax
    ruler, name = lay_out(panel, ax.xaxis, side.feature, side.points, side.deciles)
    places, joined, apart = ruler.places, ruler.joined, ruler.apart
    is_marked = joined.stop - joined.start <= _MOST_MARKED_POINTS
    handles = []
    for series, color, marker, dashes in zip(values.T, COLORS, _MARKERS, _DASHES, strict=False):
        style = {"color": color, "marker": marker, "markersize": 0.4 * panel.size}
        line = style | {"linestyle": dashes, "marker": marker if is_marked else "none"}
        handles += ax.plot(places[joined], series[joined], linewidth=0.16 * panel.size, **line)
        if apart:
            ax.plot(places[apart], series[apart], linestyle="none", **style)
    if joined.stop > joined.start:
        for edge in {joined.start, joined.stop} - {0, len(places)}:
            ax.axvline(places[edge - 1 : edge + 1].mean(), color=LIGHT, lw=0.8, linestyle=":")
    margin = 0.5 if is_named(side.feature, side.points) else 0
    margin = max(margin, 0.03 * np.ptp(places), ruler.apart_width * bool(apart))
    ax.set_xlim(places[0] - margin, places[-1] + margin)
    ax.margins(y=0.08)  # clear of the rug
    return handles, name


def _by_value(side: _Side, keys: np.ndarray, room: int) -> tuple[np.ndarray, np.ndarray]:
    """The levels to show, from the highest key down to missing, and the middle ones left out."""
    is_missing = np.isnan(side.points)
    order = np.lexsort((-keys, is_missing))
    n_levels, n_kept = len(order) - is_missing.sum(), max(room - is_missing.sum(), 2)
    if n_levels <= n_kept + 1:
        return order, order[:0]
    middle = slice((n_kept + 1) // 2, n_levels - n_kept // 2)
    return np.delete(order, middle), order[middle]


def _dots(panel: Panel, side: _Side, values: np.ndarray, room: int) -> list[Any]:
    ax, keys = panel.ax, values[:, np.ptp(values, axis=0).argmax()]
    shown, rest = _by_value(side, keys, room - 1)
    labels, places = cell_texts(side.feature, side.points[shown]), np.arange(len(shown))
    n_levels = np.count_nonzero(~np.isnan(side.points[shown]))
    fold = (n_levels + 1) // 2
    if len(rest):
        labels.insert(fold, others(len(rest), "level"))
        places[fold:] += 1
    panel.width -= 2 * panel.size
    panel.rows(labels)
    panel.guides()
    if 0 < n_levels < len(shown):
        ax.axhline(len(labels) - 1.5, color=LIGHT, linewidth=0.8, linestyle=":")
    # Series with equal values would hide each other on one line.
    shifts = (np.arange(values.shape[1]) - (values.shape[1] - 1) / 2) * 0.5 / values.shape[1]
    handles = []
    for series, shift, color, marker in zip(values.T, shifts, COLORS, _MARKERS, strict=False):
        style = {"color": color, "marker": marker, "markersize": 0.5 * panel.size}
        handles += ax.plot(series[shown], places + shift, linestyle="none", **style)
        if len(rest):
            span = series[rest].min(), series[rest].max()
            ax.plot(span, [fold + shift] * 2, linestyle="-", **style | {"marker": "|"})
    panel.mark(*ax.get_xlim())
    return handles


def _map(ax: Any, across: _Side, up: _Side, values: np.ndarray, score: str) -> Any:
    n_named = min(len(up.points), _MOST_LEVELS) if up.feature.is_nominal else 0
    panel = Panel(ax, max(28, 1.4 * n_named + 2) + 10 * across.feature.is_nominal)
    ax = panel.ax
    panel.width = max(panel.width - (2 * AXIS + 2) * panel.size, 8 * panel.size)
    sides, notes = [across, up], ["", ""]
    for at, side in enumerate(sides):
        if side.feature.is_nominal:
            # The names of the other side may take a third of the length.
            length = 0.65 if sides[1 - at].feature.type.levels is not None else 1
            length *= panel.height if at else panel.width
            room = min(int(length / (1.25 * panel.size)) - 2, _MOST_LEVELS)
            shown, rest = _by_value(side, values.mean(axis=1 - at), room)
            sides[at], values = replace(side, points=side.points[shown]), values.take(shown, at)
            if len(rest):
                n_levels = np.count_nonzero(~np.isnan(sides[at].points))
                notes[at] = f" (highest and lowest of {n_levels + len(rest):,})"
                fold = (n_levels + 1) // 2 - 0.5
                (ax.axhline if at else ax.axvline)(fold, color="white", lw=1.2, linestyle=":")
    (rows, y_name), (columns, x_name) = (
        lay_out(panel, axis, side.feature, side.points, side.deciles)
        for axis, side in ((ax.yaxis, sides[1]), (ax.xaxis, sides[0]))
    )

    from matplotlib.colors import Normalize

    style = {
        "norm": Normalize(values.min(), values.max()),
        "cmap": "viridis",
        "shading": "flat",
        "rasterized": values.size > _MOST_VECTOR_CELLS,
        "zorder": 1.6,  # over any grid lines, and under the rug
    }
    for x_run, x_edges in columns.cells():
        for y_run, y_edges in rows.cells():
            mesh = ax.pcolormesh(x_edges, y_edges, values[x_run, y_run].T, **style)
            if not style["rasterized"]:
                mesh.set(edgecolor="face", linewidth=0.2)  # or viewers show seams between cells
    for ruler, set_limits, is_down in (
        (columns, ax.set_xlim, False),
        (rows, ax.set_ylim, up.feature.is_nominal),
    ):
        edges = np.concatenate([edges for _, edges in ruler.cells()])
        set_limits(sorted([edges.min(), edges.max()], reverse=is_down))
    panel.label(ax.xaxis, x_name + notes[0])
    panel.label(ax.yaxis, y_name + notes[1])
    bar = ax.figure.colorbar(mesh, ax=ax, aspect=28, pad=0.03)
    bar.outline.set_visible(False)
    bar.formatter.set_powerlimits(PLAIN_POWERS)
    bar.ax.tick_params(labelsize=panel.size)
    bar.ax.yaxis.label.set(**panel.fitted(score, panel.height))
    return ax
