"""From any tree model, the values and weights of its nodes, and the scale to read them on."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from treecore._core.alerts import warn
from treecore._core.memory import check_memory
from treecore._core.options import check_choice, check_int, check_real
from treecore._core.tables import Schema
from treecore._core.targets import as_array, read_numbers
from treecore._draw import class_name
from treecore.cart import LogisticBoostClassifier
from treecore.tree import (
    EnsembleParts,
    Link,
    Tree,
    TreeEnsemble,
    arrays_of,
    import_trees,
    make_ensemble,
    parts_of,
    with_values,
)

MEASURES = ("posterior", "mean", "increment")
_NEEDS_LABELS = "Pass labelled rows as X and y"


@dataclass(frozen=True)
class Scale:
    """Turns the values of a tree's nodes, of shape (nodes, width), into confidences and groups.

    "posterior": values are class weights, and confidence is the log-odds of the top class against
    the next, with ``smoothing`` added to each. "mean" and "increment": values are predictions or
    a booster's steps, and confidence is their distance from the root's, in ``unit``. Steps for
    several classes at once are compared as log-odds are. ``groups`` names what colours stand for.
    """

    measure: str
    groups: tuple[str, ...]
    smoothing: float = 0.0
    unit: float = 1.0
    quantity: str = ""

    def check(self, width: int) -> None:
        check_choice("A monotonic tree's measure", self.measure, MEASURES)
        check_real("A monotonic tree's smoothing", self.smoothing, 0)
        check_real("A monotonic tree's unit", self.unit, 0, above=True)
        n_groups = width if self.measure == "posterior" else max(width, 2)
        texts = (*self.groups, self.quantity)
        if len(self.groups) != n_groups or not all(isinstance(text, str) for text in texts):
            raise ValueError(f"A monotonic tree of this width needs {n_groups} names of groups.")

    def confidence(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """0 at a node of no weight, so that it is never kept."""
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            if self.measure == "posterior":
                first, second = _top_two(values)
                result = np.log((first + self.smoothing) / (second + self.smoothing))
            else:
                first, second = _top_two(values / self.unit - values[0] / self.unit)
                result = abs(first - second)
        return np.where((weights > 0) & (result > 0), result, 0.0)

    def estimates(self, values: np.ndarray) -> np.ndarray:
        """What the nodes predict."""
        return fractions(values, self.smoothing) if self.measure == "posterior" else values

    def group(self, values: np.ndarray) -> np.ndarray:
        """The group of each node, given the root first."""
        if self.measure == "posterior":
            return values.argmax(axis=1)
        if values.shape[1] == 1:
            return (values[:, 0] > values[0, 0]).astype(np.intp)
        return (values - values[0]).argmax(axis=1)


def fractions(weights: np.ndarray, smoothing: float = 0.0) -> np.ndarray:
    """Rows that add up to 1, in a new array. A row of zeros becomes uniform."""
    result = weights + smoothing
    totals = row_sums(result)
    empty = totals == 0
    result[empty], totals[empty] = 1, weights.shape[1]
    result /= totals[:, None]
    return result


def row_sums(values: np.ndarray) -> np.ndarray:
    """Several times as fast as ``sum`` over so short an axis."""
    return np.einsum("ij->i", values)


def _top_two(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The two largest entries of each row; a lone entry and 0."""
    if values.shape[1] == 1:
        return values[:, 0], np.zeros(len(values))
    if values.shape[1] == 2:
        return np.maximum(values[:, 0], values[:, 1]), np.minimum(values[:, 0], values[:, 1])
    second, first = np.partition(values, -2, axis=1)[:, -2:].T
    return first, second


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
    source, y = _import(model, X, y, output)
    ensemble = parts_of(source)
    n_values = sum(tree.node_count for tree in ensemble.trees) * (len(ensemble.base) + 3)
    check_memory(24 * n_values, "Reading every node", "Use fewer or smaller trees.")
    link, n_trees = ensemble.link, len(ensemble.trees)
    averages = link.name == "identity" and ensemble.divisor == n_trees and not ensemble.base.any()
    booster = model if isinstance(model, LogisticBoostClassifier) and not averages else None
    has_own_classes = link.holds_fractions or booster is not None
    if has_own_classes and X is not None and y is None:
        raise ValueError("Class probabilities need labelled rows: X was given without y.")
    if booster is not None:
        _check_rounds(booster, ensemble)

    if has_own_classes or ensemble.class_weights is not None:
        trees, scale = _posteriors(ensemble, booster, smoothing)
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
    if isinstance(model, Tree) and (n_classes := arrays_of(model).n_values) > 1:
        classes = (np.arange(n_classes),) * model.n_outputs
        model = make_ensemble(
            [model], Schema(model.n_features, is_known=False), Link(classes=classes)
        )
    source = import_trees(model, X, y)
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
    y = as_array(y)
    if y.shape[1:] != (n_targets,):
        raise ValueError(f"y must have a column for each of {n_targets} targets: {y.shape}.")
    y = y[:, output]
    return import_trees(_one_target(ensemble, output), X, y), y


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
        values = arrays_of(tree).node_values()
        if offset <= start < offset + values.shape[1]:
            part = values[:, start - offset :][:, :width]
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


def _posteriors(
    ensemble: EnsembleParts, booster: LogisticBoostClassifier | None, smoothing: float
) -> tuple[list[Reading], Scale]:
    classes, trees = ensemble.link.classes[0], list(ensemble.trees)
    groups = tuple(map(class_name, classes))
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


def _class_weights(tree: Tree, smoothing: float) -> np.ndarray:
    """Scaled to a mean of 1 a row, so that smoothing counts in rows."""
    arrays, weights = arrays_of(tree), _weights(tree)
    values = arrays.node_values()
    if (values < 0).any():
        raise ValueError(f"The tree has negative class fractions. {_NEEDS_LABELS}.")
    if smoothing and not arrays.weights.any():
        raise ValueError(
            f"Smoothing needs to know the size of each node, and this tree does not record it. "
            f"{_NEEDS_LABELS}, or smoothing=0."
        )
    if n_rows := arrays.node_sizes()[0]:
        weights /= weights[0] / n_rows
    result = fractions(values)
    result *= weights[:, None]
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
        unit = _root_mean_square(targets - center, np.ones(len(targets)))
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
    steps = abs(reading.values[is_leaf] - reading.values[0]).max(axis=1)
    return _root_mean_square(steps, reading.weights[is_leaf])


def _root_mean_square(values: np.ndarray, weights: np.ndarray) -> float:
    peak = float(abs(values).max()) or 1.0
    return peak * float(np.sqrt(np.average((values / peak) ** 2, weights=weights)))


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
