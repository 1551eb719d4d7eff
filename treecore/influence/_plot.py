"""CART's gain beside the influence gain, feature by feature."""

from typing import Any

import numpy as np

from treecore._core.extras import import_extra
from treecore._core.options import check_int
from treecore.influence._gains import Root

_BAR = 0.36
_LONGEST_NAME = 40


def plot_split_gains(
    X: Any, y: Any, *, max_features: int = 20, ax: Any = None, **options: Any
) -> Any:
    """Draw each feature's best gain for CART and for GridCART as bars, and its influence as a mark.

    A long influence bar beside a short CART bar is a feature that acts through an interaction.

    Parameters
    ----------
    X : array, sparse matrix or data frame of shape (rows, features)
    y : array of shape (rows,)
    max_features : int, default=20
        Show this many features at most, those of the largest gain first.
    ax : matplotlib Axes, optional
        By default, those of a new figure.
    **options
        The keyword options of `split_gains`.

    Returns
    -------
    matplotlib Axes
    """
    max_features = check_int("max_features", max_features, 1)
    pyplot = import_extra("matplotlib.pyplot", "plot") if ax is None else None
    root = Root.of(X, y, **options)
    root.warn_if_unlinked()
    cart, influence = (root.gains(method).max(axis=1) for method in ("cart", "influence"))
    shown = np.argsort(-np.maximum(cart, influence), kind="stable")[:max_features]
    if pyplot is not None:
        ax = pyplot.subplots(figsize=(6.4, 1.5 + 0.32 * len(shown)), layout="constrained")[1]

    places = np.arange(len(shown))
    handles = [
        ax.barh(places - _BAR / 2, cart[shown], _BAR, color="#e69f00", label="CART gain"),
        ax.barh(places + _BAR / 2, influence[shown], _BAR, color="#0072b2", label="influence gain"),
        *ax.plot(root.influences()[shown], places + _BAR / 2, "|k", ms=9, label="influence"),
    ]
    names = [f"x{j}" if root.schema.names is None else root.schema.names[j] for j in shown]
    names = [
        name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…" for name in names
    ]
    ax.set_yticks(places, names, parse_math=False, usetex=False)
    ax.set_ylim(len(shown) - 0.4, -0.6)
    ax.set_xlim(left=0)
    ax.set_xlabel(f"fall in impurity at the best cut of the root, on {root.n_bins} bins")
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(handles=handles, loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False)
    return ax
