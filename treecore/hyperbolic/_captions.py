"""What pictures and the explorer say about a model: colours, rings, titles and nodes."""

import math

import numpy as np

from treecore._draw import (
    FONT,
    GREY,
    Palette,
    class_name,
    clip,
    count,
    distinct,
    number,
    palette_of,
    percent,
    signed,
)
from treecore.hyperbolic._counts import root_of
from treecore.hyperbolic._ensemble import MonotonicEnsemble
from treecore.hyperbolic._monotonic import MonotonicTree
from treecore.hyperbolic._scale import Scale
from treecore.tree import arrays_of

# Rings in order of need: where there is little room, the later ones are left out.
_PROBABILITIES = (0.9, 0.99, 0.7, 0.8, 0.6, 0.999, 0.95, 0.9999)
_ODDS = (10, 100, 2, 5, 1000, 20, 10_000)
_SURE_ROOT = math.log(15)
_MOST_NAMES, _WIDEST_NAME = 3, 90.0


def make_palette(trees: list[MonotonicTree]) -> Palette:
    groups = trees[0]._scale.groups
    weights = [np.bincount(tree._group, tree.weight, len(groups)) for tree in trees]
    return palette_of(groups, np.sum(weights, axis=0))


def root_color(tree: MonotonicTree, palette: Palette) -> str:
    """A root has a class, but is neither above nor below itself."""
    return GREY if tree._scale.is_relative else str(palette.colors[tree._group[0]])


def rings(scale: Scale) -> list[tuple[float, str]]:
    """The confidence and the label of each ring, the most needed first."""
    if scale.measure != "posterior":
        sign = "" if len(scale.groups) > 2 else "±"
        step = _round_below(scale.unit)
        sizes = [step * times for times in (1, 2, 4, 0.5, 3, 6, 10, 20)]
        return [(size / scale.unit, sign + number(size)) for size in sizes if size < math.inf]
    if scale.center == "prior":
        return [(math.log(odds), f"×{odds:,}") for odds in _ODDS]
    if len(scale.groups) > 2:
        return [(math.log(odds), f"{odds:,}:1") for odds in _ODDS]
    return [(math.log(p / (1 - p)), f"{100 * p:g}%") for p in _PROBABILITIES]


def ring_meaning(scale: Scale) -> str:
    if scale.measure == "mean":
        return "distance of the prediction from the mean"
    if scale.measure == "increment":
        lead = ", less the runner-up's" if len(scale.groups) > 2 else ""
        return f"the tree's step in the {scale.quantity}{lead} (not a probability)"
    if scale.center == "prior":
        return "odds of the node's class, as a multiple of its odds at the root"
    if len(scale.groups) > 2:
        return "odds of the node's class against the runner-up"
    return "probability of the node's class"


def scale_notes(trees: list[MonotonicTree]) -> list[str]:
    """What is not as a reader would take it."""
    scale, is_weighted = trees[0]._scale, any(tree._is_weighted for tree in trees)
    if scale.measure != "posterior":
        return ["Means are weighted."] * (is_weighted and scale.measure == "mean")
    notes = ["Probabilities are shares of the weight, not of the rows."] * is_weighted
    if scale.center == "prior":
        rate = ""
        if len(trees) == 1 and len(scale.groups) == 2:
            root = root_of(trees[0]._values)
            rate = f" ({_name(scale, int(root.argmin()))}: {_share(root.min() / root.sum())})"
        notes.append(f"A node's class is the one most above its base rate{rate}.")
    elif any(tree.confidence[0] > _SURE_ROOT and tree._tree.node_count > 1 for tree in trees):
        notes.append('So sure a root can hide a rare class: see center="prior".')
    if scale.smoothing:
        added = (
            f"{number(scale.smoothing)} of a row"
            if scale.smoothing < 1
            else f"{number(scale.smoothing)} row{'s' * (scale.smoothing > 1)}"
        )
        how = ", shared out by the base rates" if scale.center == "prior" else ""
        notes.append(f"Probabilities are smoothed: a node gets {added} more for each class{how}.")
    return notes


def agreement(tree: MonotonicTree) -> str:
    """How far the picture can be trusted to show the source."""
    if tree.measure != "posterior":
        what = "predictions" if tree.measure == "mean" else "steps"
        return f"Monotonic tree: {short_agreement(tree)} against its source's {what}."
    share = f"{percent(tree.agreement())} of the {'weight' if tree._is_weighted else 'rows'}"
    lost = _lost([tree._scale.groups[code] for code in tree._lost])
    return f"Monotonic tree: agreement with its source on {share}.{lost}"


def short_agreement(tree: MonotonicTree) -> str:
    if tree.measure == "posterior":
        n_lost = len(tree._lost)
        lost = f", {n_lost:,} class{'es' * (n_lost > 1)} lost" if n_lost else ""
        return f"agreement {percent(tree.agreement())}{lost}"
    return f"agreement R²\xa0{_r_squared(tree.agreement())}"


def ensemble_notes(model: MonotonicTree | MonotonicEnsemble) -> list[str]:
    if isinstance(model, MonotonicTree):
        return []
    lost = [class_name(model.classes_[code]) for code in model._lost]
    if model._fidelity is None:
        return [f"Most of the monotonic trees never predict {_few(lost)}."] if lost else []
    value = model._fidelity.agreement
    text = percent(value) if model._parts.link.classes else f"R²\xa0{_r_squared(value)}"
    return [f"The whole monotonic ensemble has agreement {text} on the rows given.{_lost(lost)}"]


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


def verdicts(tree: MonotonicTree, nodes: np.ndarray) -> list[str]:
    """Each node's class, its prediction, or its step."""
    groups, names = tree._group[nodes].tolist(), tree._scale.groups
    if tree.measure == "posterior":
        return [names[group] for group in groups]
    values, root = tree.value[nodes], tree.value[0]
    if tree.measure == "mean":
        return [distinct([value, root[0]])(value) for value in values[:, 0]]
    if len(root) == 1:
        return list(map(signed, values[:, 0] - root[0]))
    steps = zip(values - root, groups, strict=True)
    return [f"{signed(step[group])} for {names[group]}" for step, group in steps]


def evidence(tree: MonotonicTree, nodes: np.ndarray) -> list[str]:
    """Each node's size, after the probability of its class."""
    if tree._n_rows[0]:
        sizes = [count(n_rows, "row") for n_rows in tree._n_rows[nodes]]
    else:
        shares = tree.weight[nodes] / tree.weight[0]
        sizes = [f"{number(100 * share, 2)}% of the weight" for share in shares]
    if tree.measure != "posterior":
        return sizes
    pairs = zip(tree._probability(nodes, tree._group[nodes]), sizes, strict=True)
    return [f"{_share(probability)}, {size}" for probability, size in pairs]


def _lost(names: list[str]) -> str:
    return f" It never predicts {_few(names)}, which the source does." if names else ""


def _few(names: list[str]) -> str:
    if len(names) > _MOST_NAMES:
        return f"{len(names):,} classes"
    return " or ".join(f"“{clip(name, _WIDEST_NAME, FONT)}”" for name in names)


def _name(scale: Scale, group: int) -> str:
    return clip(scale.groups[group], _WIDEST_NAME, FONT)


def _share(share: float) -> str:
    """A rare class keeps two digits."""
    return percent(share) if share >= 0.01 else f"{number(100 * share, 2)}%"


def _r_squared(value: float) -> str:
    """Only a perfect match is 1."""
    if math.isnan(value):
        return "unknown"
    if not -100 < value < 1:
        return number(value, 2)
    decimals = max(math.ceil(-math.log10(1 - value)), 2)
    return f"{value:.{decimals}f}".replace("-", "−")


def _round_below(value: float) -> float:
    """The largest of 1, 2 and 5 times a power of ten that is at most the value."""
    power = 10.0 ** max(math.floor(math.log10(value)), -300)
    return power * (5 if value >= 5 * power else 2 if value >= 2 * power else 1)
