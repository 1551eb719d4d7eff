"""From any tree model, the values and weights of its nodes, and the scale to read them on."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from treecore._core.memory import check_memory
from treecore._core.options import check_int, check_real
from treecore._core.targets import read_numbers
from treecore.cart import LogisticBoostClassifier
from treecore.hyperbolic._scale import Scale, fractions, row_sums
from treecore.hyperbolic._words import class_name
from treecore.tree import Tree, TreeEnsemble, import_trees
from treecore.tree._ensemble import make_ensemble
from treecore.tree._link import Link

_NEEDS_LABELS = "Pass labelled rows as X and y"


@dataclass(frozen=True)
class Reading:
    """One tree as a model of its own, with values (nodes, width) and weights (nodes,)."""

    source: TreeEnsemble
    values: np.ndarray
    weights: np.ndarray


@dataclass(frozen=True)
class Readings:
    """``adds``: the trees are a booster's steps. ``reach``: LogisticBoost's ψ* for each tree."""

    source: TreeEnsemble
    trees: list[Reading]
    scale: Scale
    adds: bool
    leverage: np.ndarray
    reach: np.ndarray | None


def read_model(model: Any, X: Any, y: Any, smoothing: Any, output: Any) -> Readings:
    smoothing = check_real("smoothing", smoothing, 0)
    ensemble, y = _import(model, X, y, output)
    n_values = sum(tree.node_count for tree in ensemble.trees) * (len(ensemble._base) + 3)
    check_memory(24 * n_values, "Reading every node", "Use fewer or smaller trees.")
    link, n_trees = ensemble._link, len(ensemble.trees)
    averages = link.name == "identity" and ensemble._divisor == n_trees and not ensemble._base.any()
    booster = model if isinstance(model, LogisticBoostClassifier) and not averages else None
    has_own_classes = link.holds_fractions or booster is not None
    if has_own_classes and X is not None and y is None:
        raise ValueError("Class probabilities need labelled rows: X was given without y.")
    if booster is not None:
        booster._check_state()

    if has_own_classes or ensemble._class_weights is not None:
        trees, scale = _posteriors(ensemble, booster, smoothing)
    elif averages:
        trees, scale = _means(ensemble, X, y)
    else:
        trees, scale = _increments(ensemble)
    if booster is None:
        leverage, reach = np.full(n_trees, 1 / ensemble._divisor), None
    else:
        leverage, reach = booster.estimator_weights_.copy(), booster.estimator_confidences_.copy()
    return Readings(ensemble, trees, scale, not averages, leverage, reach)


def node_values(tree: Tree) -> np.ndarray:
    """(nodes, width), without leaving the expanded array on the user's tree."""
    packed = tree._packed
    values = packed.values if packed.value_starts is None else tree._values_from_leaves()
    return values.reshape(tree.node_count, -1)


def with_values(tree: Tree, values: np.ndarray, *, by_class: bool) -> Tree:
    width = values.shape[1]
    changes = {
        "values": np.ascontiguousarray(values).reshape(-1),
        "value_starts": None,
        "value_columns": None,
        "n_outputs": 1 if by_class else width,
        "n_values": width if by_class else 1,
    }
    return Tree._from_state(tree._to_state() | changes)


def with_trees(ensemble: TreeEnsemble, trees: list[Tree]) -> TreeEnsemble:
    changes = {"trees": tuple(trees), "class_weights": None}
    return TreeEnsemble._from_state(ensemble._to_state() | changes)


def _import(model: Any, X: Any, y: Any, output: Any) -> tuple[TreeEnsemble, Any]:
    """The model as an ensemble of one target, and that target's part of y."""
    if isinstance(model, Tree) and model._packed.n_values > 1:
        classes = (np.arange(model._packed.n_values),) * model.n_outputs
        model = make_ensemble([model], import_trees(model)._schema, Link(classes=classes))
    ensemble = import_trees(model, X, y)
    n_targets = len(ensemble._link.classes) or len(ensemble._base)
    if output is None and n_targets > 1:
        raise ValueError(
            f"The model has {n_targets} targets, and a disk shows one. Choose it with "
            f"output=0 to {n_targets - 1}."
        )
    output = check_int("output", 0 if output is None else output, 0, n_targets - 1)
    if n_targets == 1:
        return ensemble, y
    if y is None:
        return _one_target(ensemble, output), None
    if np.shape(y)[1:] != (n_targets,):
        raise ValueError(f"y must have a column for each of {n_targets} targets: {np.shape(y)}.")
    y = np.asarray(y)[:, output]
    return import_trees(_one_target(ensemble, output), X, y), y


def _one_target(ensemble: TreeEnsemble, target: int) -> TreeEnsemble:
    link = ensemble._link
    start, width = target, 1
    if link.holds_fractions:
        start, width = target * max(map(len, link.classes)), len(link.classes[target])
    trees = []
    for tree, offset in zip(ensemble.trees, ensemble._offsets.tolist(), strict=True):
        values = node_values(tree)
        if offset <= start < offset + values.shape[1]:
            part = values[:, start - offset :][:, :width]
            trees.append(with_values(tree, part, by_class=link.holds_fractions))
    return make_ensemble(
        trees,
        ensemble._schema,
        replace(link, classes=link.classes[target : target + 1]),
        base=ensemble._base[start : start + width],
        divisor=ensemble._divisor,
        missing=ensemble._missing,
    )


def _alone(ensemble: TreeEnsemble, tree: Tree, classes: np.ndarray | None = None) -> TreeEnsemble:
    link = Link(classes=() if classes is None else (classes,))
    return make_ensemble([tree], ensemble._schema, link, missing=ensemble._missing)


def _weights(tree: Tree) -> np.ndarray:
    """A tree that records no weights gets 1 for each leaf."""
    weights = tree._totals(tree._packed.weights)
    return weights if 0 < weights[0] < np.inf else tree._totals(np.ones(tree.n_leaves))


def _posteriors(
    ensemble: TreeEnsemble, booster: LogisticBoostClassifier | None, smoothing: float
) -> tuple[list[Reading], Scale]:
    classes, trees = ensemble.classes_, list(ensemble.trees)
    groups = tuple(map(class_name, classes))
    if ensemble._class_weights is not None:
        counts = list(ensemble._class_weights)
        if not ensemble._link.holds_fractions:
            pairs = zip(trees, counts, strict=True)
            trees = [with_values(tree, fractions(one), by_class=True) for tree, one in pairs]
    elif booster is not None:
        trees = [estimator.tree_ for estimator in booster.estimators_]
        counts = [node_values(tree) * _weights(tree)[:, None] for tree in trees]
        if len(classes) != 2:
            classes, groups = np.array([False, True]), ("the other classes", "the tree's class")
    else:
        counts = [_class_weights(tree, smoothing) for tree in trees]
    readings = [
        Reading(_alone(ensemble, tree, classes), one, row_sums(one))
        for tree, one in zip(trees, counts, strict=True)
    ]
    return readings, Scale("posterior", groups, smoothing)


def _class_weights(tree: Tree, smoothing: float) -> np.ndarray:
    """Scaled to a mean of 1 a row, so that smoothing counts in rows."""
    packed, values, weights = tree._packed, node_values(tree), _weights(tree)
    if (values < 0).any():
        raise ValueError(f"The tree has negative class fractions. {_NEEDS_LABELS}.")
    if smoothing and not packed.weights.any():
        raise ValueError(
            f"Smoothing needs to know the size of each node, and this tree does not record it. "
            f"{_NEEDS_LABELS}, or smoothing=0."
        )
    if n_rows := tree._totals(packed.n_samples)[0]:
        weights /= weights[0] / n_rows
    result = fractions(values)
    result *= weights[:, None]
    return result


def _means(ensemble: TreeEnsemble, X: Any, y: Any) -> tuple[list[Reading], Scale]:
    readings = [
        Reading(_alone(ensemble, tree), node_values(tree), _weights(tree))
        for tree in ensemble.trees
    ]
    if y is None:
        unit = float(np.mean(list(map(_deviation, readings))))
    else:
        matrix = ensemble._read(X)
        targets = read_numbers(np.ravel(y), matrix.shape[0])
        center = targets.mean()
        unit = _root_mean_square(targets - center, np.ones(len(targets)))
        for index, (tree, reading) in enumerate(zip(ensemble.trees, readings, strict=True)):
            leaves = ensemble._leaves(matrix, [tree], None)[:, 0]
            sums = np.bincount(leaves, targets - center, tree.node_count).astype(float)[:, None]
            tree._checked.sum_leaves(sums)
            means = center + sums / np.maximum(reading.weights, 1)[:, None]
            readings[index] = replace(reading, values=means)
    return readings, Scale("mean", ("below the mean", "above the mean"), unit=unit or 1.0)


def _deviation(reading: Reading) -> float:
    """The target's standard deviation if impurities are variances, or else the predictions'."""
    tree = reading.source.trees[0]
    spread, is_leaf = _spread(reading), ~tree._is_inner
    with np.errstate(all="ignore"):
        within = np.average(tree.impurity[is_leaf], weights=reading.weights[is_leaf])
        is_variance = np.isclose(np.sqrt(tree.impurity[0] - within) / spread, 1, rtol=1e-4)
    return float(np.sqrt(tree.impurity[0])) if is_variance else spread


def _spread(reading: Reading) -> float:
    """How far the leaves' values typically are from the root's."""
    is_leaf = ~reading.source.trees[0]._is_inner
    steps = abs(reading.values[is_leaf] - reading.values[0]).max(axis=1)
    return _root_mean_square(steps, reading.weights[is_leaf])


def _root_mean_square(values: np.ndarray, weights: np.ndarray) -> float:
    peak = float(abs(values).max()) or 1.0
    return peak * float(np.sqrt(np.average((values / peak) ** 2, weights=weights)))


def _increments(ensemble: TreeEnsemble) -> tuple[list[Reading], Scale]:
    readings = [
        Reading(_alone(ensemble, tree), node_values(tree), _weights(tree))
        for tree in ensemble.trees
    ]
    link = ensemble._link
    quantity = "prediction" if link.name == "identity" else "score"
    if link.name == "logistic" and link.scale == 1 and len(ensemble._base) == 1:
        quantity = "log-odds"
    if readings[0].values.shape[1] > 1:
        groups = tuple(map(class_name, ensemble.classes_))
    elif link.classes and len(ensemble._base) == 1:
        groups = tuple(f"towards {class_name(label)}" for label in ensemble.classes_)
    else:
        groups = (f"lowers the {quantity}", f"raises the {quantity}")
    # One unit for all trees, so that their disks can be compared. Later steps are smaller, so the
    # boldest tree reaches well out: its typical step lies at distance 2.
    unit = max(map(_spread, readings)) / 2 or 1.0
    return readings, Scale("increment", groups, unit=unit, quantity=quantity)
