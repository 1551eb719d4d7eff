"""The attributions of all rows: a swarm of dots for each feature, or bars for many outputs."""

from typing import TYPE_CHECKING, Any

import numpy as np

from treecore._draw import BLUE, GREEN, SKY, plain
from treecore.explain._features import Feature
from treecore.explain._show._outputs import all_outputs, choose, output_name, score_name
from treecore.explain._show._panel import COLORS, GREY, LIGHT, Panel
from treecore.explain._show._words import MISSING, cell_texts, others

if TYPE_CHECKING:
    from treecore.explain._results import Attributions

# A swarm has at most this many stacks of this many dots. More would only hide each other.
_STACKS, _TALLEST = 140, 17
_SWARM_HEIGHT = 0.76
# A rarer level is not named while a commoner one pulls the same way.
_RARE = 0.01
# Nor is one whose mean is under this share of the feature's mean absolute value.
_FAINT = 0.1
_PLAIN, _RANKED, _MISSING, _DOWN, _UP = range(5)
_LEVEL_STYLES = {_DOWN: {"marker": "<", "color": SKY}, _UP: {"marker": ">", "color": GREEN}}


def plot_summary(result: "Attributions", output: Any, ax: Any, max_features: int) -> Any:
    k = choose(result._outputs, output)
    n_lines = min(len(result._features), max_features + 1)
    if k is None:
        panel = Panel(ax, max(1.9 * n_lines, 4) + 3)
        _bars(panel, result, max_features)
    else:
        panel = Panel(ax, max(2.4 * n_lines, 4) + 3)
        _swarms(panel, result, k, max_features)
    return panel.ax


def _name_rows(
    panel: Panel, result: "Attributions", sizes: np.ndarray, max_features: int
) -> tuple[np.ndarray, np.ndarray]:
    """The features that get a row each, and the rest, which share the last."""
    room = panel.most_rows(spare=3)
    n_shown = min(max_features, room - (len(sizes) > room))
    shown, rest = np.split(np.argsort(-sizes, kind="stable"), [n_shown])
    names = [plain(result._features[j].name) for j in shown]
    panel.rows(names + [others(len(rest), "feature")] * bool(len(rest)), share=0.33)
    return shown, rest


def _bars(panel: Panel, result: "Attributions", max_features: int) -> None:
    outputs, sizes = result._outputs, np.abs(result.values).mean(axis=0)
    shown, rest = _name_rows(panel, result, sizes.sum(axis=1), max_features)
    lengths = sizes[shown]
    if len(rest):
        lengths = np.vstack([lengths, np.abs(result.values[:, rest].sum(axis=1)).mean(axis=0)])
    places, ax = np.arange(len(lengths)), panel.ax
    if len(outputs.names) > len(COLORS):
        ax.barh(places, lengths.sum(axis=1), 0.7, color=BLUE)
    else:
        starts = lengths.cumsum(axis=1) - lengths
        handles = [
            ax.barh(places, length, 0.7, start, color=color, edgecolor="white", linewidth=0.5)
            for length, start, color in zip(lengths.T, starts.T, COLORS, strict=False)
        ]
        panel.legend(handles, [output_name(outputs, k) for k in range(len(handles))])
    panel.mark(0, 1.03 * lengths.sum(axis=1).max() or 1)
    what = f"mean |{result._index.title()} value| ({outputs.scale})"
    panel.label(ax.xaxis, f"{what}, summed over {all_outputs(outputs)}")


def _swarms(panel: Panel, result: "Attributions", k: int, max_features: int) -> None:
    values, ax = result.values[:, :, k], panel.ax
    shown, rest = _name_rows(panel, result, np.abs(values).mean(axis=0), max_features)
    swarms = [values[:, j] for j in shown] + ([values[:, rest].sum(axis=1)] if len(rest) else [])
    low, high = min(0, *map(np.min, swarms)), max(0, *map(np.max, swarms))
    if low == high:
        low, high = -1, 1
    # Rows are often sorted, and the first to reach a stack should be a fair sample of it.
    order = np.random.default_rng(0).permutation(len(values))
    dots, levels = [], []
    for y, swarm in enumerate(swarms):
        kinds, shades = np.full(len(swarm), _PLAIN), np.zeros(len(swarm))
        if y < len(shown):
            feature, cells = result._features[shown[y]], result._cells[:, shown[y]]
            if feature.is_nominal:
                for kind, (code, name) in _pulling_levels(feature, cells, swarm).items():
                    kinds[cells == code] = kind
                    levels.append((y, kind, name))
            else:
                kinds[:], shades = _RANKED, _ranks(cells)
            kinds[np.isnan(cells)] = _MISSING
        kept, heights = _stack((swarm[order] - low) / (high - low), kinds[order])
        rows = order[kept]
        dots.append([swarm[rows], y + heights, kinds[rows], shades[rows]])

    ax.axvline(0, color=GREY, linewidth=0.6, zorder=0.9)
    panel.guides()
    pitch = (panel.height - 3 * panel.size) / (len(swarms) + 0.2)
    _draw_dots(panel, np.hstack(dots), float(np.clip(pitch / 8, 1.5, 3.5)))
    _name_levels(panel, levels, pitch)
    panel.mark(low - 0.03 * (high - low), high + 0.03 * (high - low))
    panel.label(ax.xaxis, f"{result._index.title()} value ({score_name(result._outputs, k)})")


def _ranks(cells: np.ndarray) -> np.ndarray:
    """From 0 for the least value to 1 for the greatest. Far values do not wash out the rest."""
    is_present, shades = ~np.isnan(cells), np.full(len(cells), 0.5)
    _, places, counts = np.unique(cells[is_present], return_inverse=True, return_counts=True)
    if len(counts) > 1:
        middles = counts.cumsum() - counts / 2
        shades[is_present] = ((middles - middles[0]) / (middles[-1] - middles[0]))[places]
    return shades


def _pulling_levels(
    feature: Feature, cells: np.ndarray, values: np.ndarray
) -> dict[int, tuple[float, str]]:
    """The code and name of the level whose mean value is furthest below 0, and above."""
    is_present = ~np.isnan(cells)
    codes, places, counts = np.unique(cells[is_present], return_inverse=True, return_counts=True)
    means, found = np.bincount(places, values[is_present]) / counts, {}
    for kind, pulls in ((_DOWN, -means), (_UP, means)):
        pulls = np.where(pulls > _FAINT * np.abs(values).mean(), pulls, 0)
        common = np.where(counts >= _RARE * len(cells), pulls, 0)
        if (pulls > 0).any():
            code = codes[np.argmax(common if (common > 0).any() else pulls)]
            found[kind] = code, cell_texts(feature, np.array([code]))[0]
    return found


def _stack(shares: np.ndarray, kinds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which dots to draw, and how far off their line. ``shares`` are places from 0 to 1.

    A stack's height goes with the root of its number of rows, so a lone far row still shows.
    """
    stacks = np.rint(shares * _STACKS).astype(np.int16)
    counts = np.bincount(stacks)
    room = np.minimum(counts, np.ceil(_TALLEST * np.sqrt(counts / counts.max())))
    # Each kind of dot shows at least once, and so do both ends of the swarm.
    is_due = np.zeros(len(shares), bool)
    is_due[[*np.unique(kinds, return_index=True)[1], shares.argmin(), shares.argmax()]] = True
    order = np.lexsort((~is_due, stacks))
    slots = np.empty(len(shares), np.intp)
    slots[order] = np.arange(len(shares)) - (counts.cumsum() - counts)[stacks[order]]
    kept = np.flatnonzero((slots < room[stacks]) | is_due)
    sizes = np.bincount(stacks[kept])[stacks[kept]]
    return kept, (slots[kept] - (sizes - 1) / 2) * _SWARM_HEIGHT / (_TALLEST - 1)


def _draw_dots(panel: Panel, dots: np.ndarray, diameter: float) -> None:
    from matplotlib import colormaps
    from matplotlib.lines import Line2D

    def shade(ranks: Any) -> Any:
        return colormaps["plasma"](0.85 * ranks)  # Its last yellows are lost on white.

    x, y, kinds, ranks = dots
    styles: dict[int, dict[str, Any]] = {
        _PLAIN: {"marker": "o", "color": LIGHT},
        _RANKED: {"marker": "o", "color": shade(ranks[kinds == _RANKED])},
        _DOWN: _LEVEL_STYLES[_DOWN] | {"s": (1.25 * diameter) ** 2},
        _UP: _LEVEL_STYLES[_UP] | {"s": (1.25 * diameter) ** 2},
        _MISSING: {"marker": "x", "color": panel.ink, "linewidths": diameter / 6},
    }
    for kind, style in styles.items():
        if (own := kinds == kind).any():
            panel.ax.scatter(x[own], y[own], **{"s": diameter**2, "linewidths": 0} | style)

    keys = {}
    if _RANKED in kinds:
        keys = {"low value": ("o", shade(0.0)), "high value": ("o", shade(1.0))}
    if _DOWN in kinds or _UP in kinds:
        keys["other levels"] = "o", LIGHT
    if _MISSING in kinds:
        keys[MISSING] = "x", panel.ink
    handles = [
        Line2D([], [], linestyle="none", marker=marker, color=color, ms=panel.size / 2, mew=0.8)
        for marker, color in keys.values()
    ]
    if handles:
        panel.legend(handles, list(keys))


def _name_levels(panel: Panel, levels: list[tuple[int, int, str]], pitch: float) -> None:
    """Beside its swarm, each marked level with its marker: on two lines, or else on one."""
    from matplotlib.transforms import offset_copy

    ax, scale = panel.ax, 0.8
    size = scale * panel.size
    is_stacked = pitch >= 2.2 * size
    room = (0.3 if is_stacked else 0.2) * panel.width / scale
    names = [panel.shorten(name, room) for _, _, name in levels]
    step = scale * panel.measure(names) + 1.6 * size
    lines = [y for y, _, _ in levels]
    for (y, kind, _), name in zip(levels, names, strict=True):
        dx, dy = 0.8 * size, 0.0
        if is_stacked and lines.count(y) == 2:
            dy = 0.55 * size * (1 if kind == _UP else -1)
        elif not is_stacked and kind == _UP:
            dx += step
        edge = offset_copy(ax.get_yaxis_transform(), ax.figure, dx, dy, units="points")
        style = {"ms": 0.7 * size, "mew": 0, "clip_on": False, **_LEVEL_STYLES[kind]}
        ax.plot(1, y, transform=edge, scalex=False, scaley=False, **style)
        panel.beside(name, y, (dx + 0.7 * size, dy), fontsize=size)
    panel.width -= bool(levels) * step * (1 if is_stacked else 2)
