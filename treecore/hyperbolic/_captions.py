"""What pictures and the explorer say about a model: colours, rings, titles and nodes."""

import math

import numpy as np

from treecore._draw import (
    GREY,
    Palette,
    class_name,
    count,
    distinct,
    number,
    palette_of,
    percent,
)
from treecore.hyperbolic._monotonic import MonotonicEnsemble, MonotonicTree
from treecore.hyperbolic._readings import Scale
from treecore.tree import arrays_of

# Rings in order of need: where there is little room, the later ones are left out.
_PROBABILITIES = (0.9, 0.99, 0.7, 0.8, 0.6, 0.999, 0.95, 0.9999)
_ODDS = (10, 100, 2, 5, 1000, 20, 10_000)


def make_palette(trees: list[MonotonicTree]) -> Palette:
    groups = trees[0]._scale.groups
    weights = [np.bincount(tree._group, tree.weight, len(groups)) for tree in trees]
    return palette_of(groups, np.sum(weights, axis=0))


def root_color(tree: MonotonicTree, palette: Palette) -> str:
    """A root has a class, but is neither above nor below itself."""
    return str(palette.colors[tree._group[0]]) if tree.measure == "posterior" else GREY


def rings(scale: Scale) -> list[tuple[float, str]]:
    """The confidence and the label of each ring, the most needed first."""
    if scale.measure != "posterior":
        sign = "" if len(scale.groups) > 2 else "±"
        step = _round_below(scale.unit)
        sizes = [step * times for times in (1, 2, 4, 0.5, 3, 6, 10, 20)]
        return [(size / scale.unit, sign + number(size)) for size in sizes if size < math.inf]
    if len(scale.groups) > 2:
        return [(math.log(odds), f"{odds:,}:1") for odds in _ODDS]
    return [(math.log(p / (1 - p)), f"{100 * p:g}%") for p in _PROBABILITIES]


def ring_meaning(scale: Scale) -> str:
    if scale.measure == "mean":
        return "distance of the prediction from the mean"
    if scale.measure == "increment":
        lead = ", less the runner-up's" if len(scale.groups) > 2 else ""
        return f"the tree's step in the {scale.quantity}{lead} (not a probability)"
    if len(scale.groups) > 2:
        return "odds of the node's class against the runner-up"
    return "probability of the node's class"


def tree_title(model: MonotonicTree | MonotonicEnsemble, index: int) -> tuple[str, str]:
    """The name of an ensemble's tree, and how much it counts."""
    if isinstance(model, MonotonicTree):
        return "", ""
    source, title = model._parts, f"Tree {index}"
    if len(source.base) > source.trees[index].n_outputs and model._adds:
        title += f": {class_name(model.classes_[source.offsets[index]])}"
    if model._reach is not None:
        return title, f"α = {number(model.leverage[index])}"
    if source.divisor > 1:
        return title, f"weight 1/{source.divisor}"
    arrays = arrays_of(source.trees[index])
    steps = arrays.node_values()
    return title, f"largest step {number(abs(steps[~arrays.is_inner()] - steps[0]).max(), 2)}"


def leverage_rings(model: MonotonicTree | MonotonicEnsemble, index: int) -> list[float]:
    """LogisticBoost's distances κ and ψ*, whose ratio is α."""
    if isinstance(model, MonotonicTree) or model._reach is None:
        return []
    return [float(model.leverage[index] * model._reach[index]), float(model._reach[index])]


def verdict(tree: MonotonicTree, node: int) -> str:
    """The node's class, its prediction, or its step."""
    group, value = tree._group[node], tree.value[node]
    if tree.measure == "posterior":
        return tree._scale.groups[group]
    if tree.measure == "mean":
        return distinct([value[0], tree.value[0, 0]])(value[0])
    step = value - tree.value[0]
    if len(step) > 1:
        return f"{_signed(step[group])} for {tree._scale.groups[group]}"
    return _signed(step[0])


def evidence(tree: MonotonicTree, node: int) -> str:
    if tree._n_rows[0]:
        size = count(tree._n_rows[node], "row")
    else:
        size = f"{number(100 * tree.weight[node] / tree.weight[0], 2)}% of the weight"
    return f"{percent(tree.value[node].max())}, {size}" if tree.measure == "posterior" else size


def _signed(value: float) -> str:
    return ("+" if value > 0 else "") + number(value)


def _round_below(value: float) -> float:
    """The largest of 1, 2 and 5 times a power of ten that is at most the value."""
    power = 10.0 ** max(math.floor(math.log10(value)), -300)
    return power * (5 if value >= 5 * power else 2 if value >= 2 * power else 1)
