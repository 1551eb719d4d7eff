"""The strongest pairs of features, as bars."""

from typing import TYPE_CHECKING, Any

import numpy as np

from treecore._draw import BLUE, LITERAL, plain
from treecore.explain._show._outputs import all_outputs, choose, score_name
from treecore.explain._show._panel import Panel

if TYPE_CHECKING:
    from treecore.explain._results import Interactions


def strongest(
    result: "Interactions", k: int | None, most: int
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """The positions of the strongest pairs that interact at all, their strengths, and their H².

    For all outputs, a strength is the root of the sum of squares, and H² is a range.
    """
    columns = slice(None) if k is None else slice(k, k + 1)
    strength = np.hypot.reduce(result.strength[:, columns], axis=1)
    order = np.argsort(-strength, kind="stable")[:most]
    order = order[strength[order] > 0]
    shares = [
        " to ".join(dict.fromkeys(f"{end:.3f}" for end in (row.min(), row.max())))
        for row in result.h_squared[order, columns]
    ]
    return order, strength[order], shares


def strength_unit(result: "Interactions", k: int | None) -> str:
    outputs = result._outputs
    if k is None:
        return f"{outputs.scale}, root sum of squares over {all_outputs(outputs)}"
    return score_name(outputs, k)


def why_none(result: "Interactions") -> str:
    return "No pair of features interacts." if result.pairs else "There are no pairs of features."


def plot_pairs(result: "Interactions", output: Any, ax: Any, max_pairs: int) -> Any:
    k = choose(result._outputs, output)
    order, strength, shares = strongest(result, k, max_pairs)
    panel = Panel(ax, max(1.9 * len(order), 4) + 1.5)
    ax, shown = panel.ax, slice(panel.most_rows(spare=1.5))
    pairs = [result.pairs[at] for at in order[shown]]
    if pairs:
        ax.barh(np.arange(len(pairs)), strength[shown], 0.7, color=BLUE)
        panel.column(shares[shown], "H²")
    else:
        style = {"ha": "center", "va": "center", "fontsize": panel.size, **LITERAL}
        ax.text(0.5, 0.5, why_none(result), transform=ax.transAxes, **style)
    width = 0.55 * panel.width
    panel.rows([panel.joined(plain(a), " × ", plain(b), width) for a, b in pairs], share=1)
    panel.mark(0, 1.03 * strength[0] if pairs else 1)
    panel.label(ax.xaxis, f"interaction strength ({strength_unit(result, k)})")
    return ax
