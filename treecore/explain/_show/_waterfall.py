"""One row's attributions, as steps from the base value to its raw score."""

from typing import TYPE_CHECKING, Any

import numpy as np

from treecore._core.options import check_int
from treecore._draw import BLUE, RED, plain
from treecore.explain._show._outputs import choose, score_name
from treecore.explain._show._panel import GREY, Panel
from treecore.explain._show._words import cell_texts, fixed, others

if TYPE_CHECKING:
    from treecore.explain._results import Attributions

_BAR = 0.66
_LABEL_SHARE = 0.48


def plot_waterfall(
    result: "Attributions", row: Any, output: Any, ax: Any, max_features: int
) -> Any:
    n_rows, n_features, _ = result.values.shape
    row = check_int("row", row, -n_rows, n_rows - 1, alternatives="None") % n_rows
    k = choose(result._outputs, output)
    if k is None:
        k = int(result._raw[row].argmax()) if result._outputs.is_class else 0
    values, base, score = result.values[row, :, k], result.base_values[k], result._raw[row, k]
    adds_up = result._index == "shapley"

    n_fixed = 2 if adds_up else 3
    panel = Panel(ax, 1.9 * (min(n_features, max_features + 1) + n_fixed))
    room = max(panel.most_rows() - n_fixed, 2)
    n_shown = min(max_features, room - (n_features > room))
    shown, rest = np.split(np.argsort(-np.abs(values), kind="stable"), [n_shown])
    steps, labels = list(values[shown]), []
    for j in shown:
        feature = result._features[j]
        (cell,) = cell_texts(feature, result._cells[row, j : j + 1])
        labels.append(panel.joined(plain(feature.name), " = ", cell, _LABEL_SHARE * panel.width))
    if len(rest):
        steps.append(values[rest].sum())
        labels.append(others(len(rest), "feature"))
    if not adds_up:
        steps.append(score - base - values.sum())
        labels.append("not attributed")

    ax = panel.ax
    ends = base + np.cumsum([0, *steps])
    places = np.arange(len(ends))
    colors = [RED if step > 0 else BLUE for step in steps]
    bars = ax.barh(places[1:], steps, _BAR, ends[:-1], color=colors, linewidth=0)
    if not adds_up:
        bars[-1].set(facecolor="none", edgecolor=GREY, hatch="/////", linewidth=0.6)
    tops, bottoms = np.maximum(places - _BAR / 2, 0), np.minimum(places + 1 + _BAR / 2, len(ends))
    ax.vlines(ends, tops, bottoms, color=GREY, linewidth=0.6)
    ax.plot([base, score], [0, len(ends)], "D", color=panel.ink, markersize=panel.size / 2)
    margin = 0.04 * np.ptp(ends) + 1e-12 * abs(base) if any(steps) else 0.1 * abs(base) or 1

    text = fixed(np.abs(steps).max() or abs(base))
    signed = ["+" * (step > 0 and text(step) != text(0)) + text(step) for step in map(float, steps)]
    panel.column([text(base), *signed, text(score)])
    panel.rows(["base value", *labels, f"row {row}"], share=1)
    panel.guides()
    panel.mark(ends.min() - margin, ends.max() + margin)
    for at in (0, -1):
        ax.get_yticklabels()[at].set_fontweight("bold")
    panel.label(ax.xaxis, f"{score_name(result._outputs, k)}, by {result._index.title()} values")
    return ax
