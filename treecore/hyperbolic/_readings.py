"""From any tree model, the values and weights of its nodes, and the scale to read them on."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from treecore._core.alerts import warn
from treecore._core.memory import check_memory
from treecore._core.options import check_choice, check_int, check_real
from treecore._core.row_order import check_order
from treecore._core.tables import Schema
from treecore._core.targets import as_array, read_numbers
from treecore._draw import class_name
from treecore.cart import LogisticBoostClassifier
from treecore.hyperbolic._counts import LeafCounts, NodeValues, has_sparse_counts, root_of
from treecore.hyperbolic._fidelity import root_mean_square
from treecore.hyperbolic._scale import CENTERS, Scale, fractions, row_sums
from treecore.tree import (
    EnsembleParts,
    Link,
    Tree,
    TreeEnsemble,
    arrays_of,
    count_in_leaves,
    import_trees,
    make_ensemble,
    parts_of,
    read_trees,
    with_values,
)

_NEEDS_LABELS = "Pass labelled rows as X and y"


@dataclass(frozen=True)
class Reading:
    """One tree as a model of its own, with values (nodes, width) and weights (nodes,)."""

    source: TreeEnsemble
    values: NodeValues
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


def read_model(model: Any, X: Any, y: Any, smoothing: Any, center: Any, output: Any) -> Readings:
    smoothing = check_real("smoothing", smoothing, 0)
    center = check_choice("center", center, CENTERS)
    source, y = _import(model, X, y, output)
    # The trees whose sparse leaves hold the class counts, if they are to stay sparse.
    counted = list(source.trees) if _stays_sparse(parts_of(source)) else None
    if counted and y is not None:
        source, counted = count_in_leaves(source, X, y)
    elif X is not None:
        source = import_trees(source, X, y)
    ensemble = parts_of(source)
    link, n_trees = ensemble.link, len(ensemble.trees)
    width = 1 if counted else len(ensemble.base)
    n_values = sum(tree.node_count for tree in ensemble.trees) * (width + 3)
    check_memory(24 * n_values, "Reading every node", "Use fewer or smaller trees.")
    averages = link.name == "identity" and ensemble.divisor == n_trees and not ensemble.base.any()
    booster = model if isinstance(model, LogisticBoostClassifier) and not averages else None
    has_own_classes = link.holds_fractions or booster is not None
    if has_own_classes and X is not None and y is None:
        raise ValueError("Class probabilities need labelled rows: X was given without y.")
    if booster is not None:
        _check_rounds(booster, ensemble)

    if has_own_classes or ensemble.class_weights is not None:
        trees, scale = _posteriors(ensemble, booster, counted, smoothing)
        scale = replace(scale, center=center)
    elif averages:
        trees, scale = _means(ensemble, X, y)
    else:
        trees, scale = _increments(ensemble)
    if booster is None:
        leverage, reach = np.full(n_trees, 1 / ensemble.divisor), None
    else:
        leverage, reach = booster.estimator_weights_.copy(), booster.estimator_confidences_.copy()
    return Readings(source, trees, scale, not averages, leverage, reach)


def _import(model: Any, X: Any, y: Any, output: Any) -> tuple[TreeEnsemble, Any]:
    """The model as an ensemble of one target, and that target's part of y."""
    if isinstance(model, Tree) and model.max_n_classes > 1:
        classes = tuple(map(np.arange, model.n_classes))
        model = make_ensemble(
            [model], Schema(model.n_features, is_known=False), Link(classes=classes)
        )
    if X is None and y is not None:
        raise ValueError("y was given without X. Pass the rows that it belongs to.")
    source = read_trees(model, X)
    ensemble = parts_of(source)
    n_targets = len(ensemble.link.classes) or len(ensemble.base)
    if output is None and n_targets > 1:
        raise ValueError(
            f"The model has {n_targets} targets, and a disk shows one. Choose it with "
            f"output=0 to {n_targets - 1}."
        )
    output = check_int("output", 0 if output is None else output, 0, n_targets - 1)
    if n_targets == 1:
        return source, y
    if y is None:
        return _one_target(ensemble, output), None
    check_order(X, y=y)
    y = as_array(y)
    if y.shape[1:] != (n_targets,):
        raise ValueError(f"y must have a column for each of {n_targets} targets: {y.shape}.")
    return _one_target(ensemble, output), y[:, output]


def _check_rounds(booster: LogisticBoostClassifier, ensemble: EnsembleParts) -> None:
    """Confidence comes from ``estimators_`` and steps from the ensemble, so they must agree."""
    for estimator, tree in zip(booster.estimators_, ensemble.trees, strict=True):
        own = getattr(estimator, "tree_", None)
        if not (
            isinstance(own, Tree)
            and arrays_of(own).n_values == 2
            and np.array_equal(arrays_of(own).nodes, arrays_of(tree).nodes)
        ):
            raise ValueError("estimators_ must be the fitted CARTClassifier of each round.")


def _one_target(ensemble: EnsembleParts, target: int) -> TreeEnsemble:
    link = ensemble.link
    if link.mixes_outputs:
        warn(
            f"The model's {link.name} link mixes its outputs, so the disk shows raw score {target} "
            f"and not prediction {target}."
        )
    start, width = target, 1
    if link.holds_fractions:
        start, width = target * max(map(len, link.classes)), len(link.classes[target])
    trees = []
    for tree, offset in zip(ensemble.trees, ensemble.offsets.tolist(), strict=True):
        arrays, own = arrays_of(tree), slice(start - offset, start - offset + width)
        if not offset <= start < offset + arrays.width:
            continue
        if link.holds_fractions and has_sparse_counts(tree):
            trees.append(with_values(tree, arrays.leaf_values()[:, own]))
        else:
            part = arrays.node_values()[:, own]
            trees.append(with_values(tree, part[:, None] if link.holds_fractions else part))
    return make_ensemble(
        trees,
        ensemble.schema,
        Link() if link.mixes_outputs else replace(link, classes=link.classes[target : target + 1]),
        base=ensemble.base[start : start + width],
        divisor=ensemble.divisor,
        missing=ensemble.missing,
    )


def _alone(ensemble: EnsembleParts, tree: Tree, classes: np.ndarray | None = None) -> TreeEnsemble:
    link = Link(classes=() if classes is None else (classes,))
    return make_ensemble(
        [tree],
        ensemble.schema,
        link,
        missing=ensemble.missing,
        guessed_columns=ensemble.guessed_columns,
    )


def _weights(tree: Tree) -> np.ndarray:
    """A tree that records no weights gets 1 for each leaf."""
    arrays = arrays_of(tree)
    weights = arrays.node_weights()
    return weights if 0 < weights[0] < np.inf else arrays.totals(np.ones(tree.n_leaves))


def _stays_sparse(ensemble: EnsembleParts) -> bool:
    return ensemble.link.holds_fractions and all(map(has_sparse_counts, ensemble.trees))


def _posteriors(
    ensemble: EnsembleParts,
    booster: LogisticBoostClassifier | None,
    counted: list[Tree] | None,
    smoothing: float,
) -> tuple[list[Reading], Scale]:
    classes, trees = ensemble.link.classes[0], list(ensemble.trees)
    groups = tuple(map(class_name, classes))
    if counted:
        sources = [_alone(ensemble, tree, classes) for tree in trees]
        readings = list(map(_sparse_reading, sources, counted))
        return readings, Scale("posterior", groups, smoothing)
    if ensemble.class_weights is not None:
        counts = list(ensemble.class_weights)
        if not ensemble.link.holds_fractions:
            pairs = zip(trees, counts, strict=True)
            trees = [with_values(tree, fractions(one)[:, None]) for tree, one in pairs]
    elif booster is not None:
        trees = [estimator.tree_ for estimator in booster.estimators_]
        counts = [arrays_of(tree).node_values() * _weights(tree)[:, None] for tree in trees]
        if len(classes) != 2:
            classes, groups = np.array([False, True]), ("the other classes", "the tree's class")
    else:
        counts = [_class_weights(tree, smoothing) for tree in trees]
    readings = [
        Reading(_alone(ensemble, tree, classes), one, row_sums(one))
        for tree, one in zip(trees, counts, strict=True)
    ]
    return readings, Scale("posterior", groups, smoothing)


def _weights_in_rows(tree: Tree) -> np.ndarray:
    """Scaled to a mean of 1 a row, so that smoothing counts in rows."""
    weights, n_rows = _weights(tree), arrays_of(tree).node_sizes()[0]
    return weights / (weights[0] / n_rows) if n_rows else weights


def _sparse_reading(source: TreeEnsemble, counted: Tree) -> Reading:
    weights = _weights_in_rows(counted)
    return Reading(source, LeafCounts(counted, weights[0]), weights)


def _class_weights(tree: Tree, smoothing: float) -> np.ndarray:
    arrays = arrays_of(tree)
    values = arrays.node_values()
    if (values < 0).any():
        raise ValueError(f"The tree has negative class fractions. {_NEEDS_LABELS}.")
    if smoothing and not arrays.weights.any():
        raise ValueError(
            f"Smoothing needs to know the size of each node, and this tree does not record it. "
            f"{_NEEDS_LABELS}, or smoothing=0."
        )
    result = fractions(values)
    result *= _weights_in_rows(tree)[:, None]
    return result


def _as_they_are(ensemble: EnsembleParts) -> list[Reading]:
    return [
        Reading(_alone(ensemble, tree), arrays_of(tree).node_values(), _weights(tree))
        for tree in ensemble.trees
    ]


def _means(ensemble: EnsembleParts, X: Any, y: Any) -> tuple[list[Reading], Scale]:
    readings = _as_they_are(ensemble)
    if y is None:
        unit = float(np.mean(list(map(_deviation, readings))))
    else:
        matrix = ensemble.read(X)
        targets = read_numbers(as_array(y).ravel(), matrix.shape[0])
        center = targets.mean()
        unit = root_mean_square(targets - center, np.ones(len(targets)))
        for index, (tree, reading) in enumerate(zip(ensemble.trees, readings, strict=True)):
            leaves = ensemble.leaves(matrix, [tree])[:, 0]
            sums = np.bincount(leaves, targets - center, tree.node_count).astype(float)[:, None]
            arrays_of(tree).checked.sum_leaves(sums)
            means = center + sums / np.maximum(reading.weights, 1)[:, None]
            readings[index] = replace(reading, values=means)
    return readings, Scale("mean", ("below the mean", "above the mean"), unit=unit or 1.0)


def _deviation(reading: Reading) -> float:
    """The target's standard deviation if impurities are variances, or else the predictions'."""
    tree = reading.source.trees[0]
    spread, is_leaf = _spread(reading), ~arrays_of(tree).is_inner()
    with np.errstate(all="ignore"):
        within = np.average(tree.impurity[is_leaf], weights=reading.weights[is_leaf])
        is_variance = np.isclose(np.sqrt(tree.impurity[0] - within) / spread, 1, rtol=1e-4)
    return float(np.sqrt(tree.impurity[0])) if is_variance else spread


def _spread(reading: Reading) -> float:
    """How far the leaves' values typically are from the root's."""
    is_leaf = ~arrays_of(reading.source.trees[0]).is_inner()
    steps = abs(reading.values[is_leaf] - root_of(reading.values)).max(axis=1)
    return root_mean_square(steps, reading.weights[is_leaf])


def _increments(ensemble: EnsembleParts) -> tuple[list[Reading], Scale]:
    readings = _as_they_are(ensemble)
    link = ensemble.link
    quantity = "prediction" if link.name == "identity" else "score"
    if link.name == "logistic" and link.scale == 1 and len(ensemble.base) == 1:
        quantity = "log-odds"
    if readings[0].values.shape[1] > 1:
        groups = tuple(map(class_name, ensemble.link.classes[0]))
    elif link.classes and len(ensemble.base) == 1:
        groups = tuple(f"towards {class_name(label)}" for label in ensemble.link.classes[0])
    else:
        groups = (f"lowers the {quantity}", f"raises the {quantity}")
    # One unit for all trees, so that their disks can be compared. Later steps are smaller, so the
    # boldest tree reaches well out: its typical step lies at distance 2.
    unit = max(map(_spread, readings)) / 2 or 1.0
    return readings, Scale("increment", groups, unit=unit, quantity=quantity)
