"""Monotonic trees: a tree's nodes that are more confident than all their ancestors, as a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike

from treecore._core.estimator import expect_array
from treecore._core.labels import known_codes
from treecore._core.options import bad_option, check_int
from treecore._core.scoring import accuracy, r_squared
from treecore._core.state import Stored, stored_as
from treecore._draw import count
from treecore._ext.hyperbolic._hyperbolic import extract
from treecore.hyperbolic._counts import (
    LeafCounts,
    Member,
    NodeValues,
    SparseMean,
    entries_of,
    has_sparse_counts,
)
from treecore.hyperbolic._fidelity import Fidelity, leaf_classes
from treecore.hyperbolic._readings import Reading
from treecore.hyperbolic._scale import Scale, relative_rates
from treecore.tree import (
    EnsembleParts,
    Paths,
    Tree,
    TreeEnsemble,
    arrays_of,
    label_text,
    parts_of,
    with_trees,
    with_values,
)

_SHORT_RULE = 4
_UNLIKE = 4
_MOST_DENSE_VALUES = 2**23
_BAD_AMOUNTS = "A monotonic tree needs finite values, and weights from 0 up."


class MonotonicModel(ABC):
    """Predicts with the source's own trees, in which each leaf has the value of its anchor."""

    _source: TreeEnsemble

    def __init__(self) -> None:
        raise TypeError(f"A {type(self).__name__} is made by monotonic_tree(model).")

    @property
    def classes_(self) -> np.ndarray:
        """The labels of a classifier."""
        return self._source.classes_

    def predict(self, X: Any, *, n_jobs: int | None = None) -> np.ndarray:
        """Labels (the first on a tie) or values."""
        return self._answerer.predict(X, n_jobs=n_jobs)

    @property
    def predict_proba(self) -> Callable[..., np.ndarray]:
        """``predict_proba(X, *, n_jobs=None)``: class probabilities. Only classifiers have it."""
        return self._answerer.predict_proba

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy; in regression, R²."""
        metric = accuracy if self._parts.link.classes else r_squared
        return metric(self.predict(X), X, y, sample_weight)

    def agreement(self, X: Any, *, n_jobs: int | None = None) -> float:
        """The share of rows that get the source's class; in regression, R² against the source."""
        return self._compare(X, n_jobs).agreement

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"A {type(self).__name__} is immutable: {name} cannot be set.")

    def _compare(self, X: Any, n_jobs: int | None) -> Fidelity:
        theirs, ours = self._source.predict(X, n_jobs=n_jobs), self.predict(X, n_jobs=n_jobs)
        if self._parts.link.classes:
            theirs, ours = (
                known_codes("A prediction", one, self.classes_) for one in (theirs, ours)
            )
            return Fidelity.of_codes(theirs, ours, None)
        return Fidelity.of_values(theirs, ours, None)

    @property
    def _parts(self) -> EnsembleParts:
        return parts_of(self._source)

    @cached_property
    def _predictor(self) -> TreeEnsemble:
        return with_trees(self._source, self._predicting_trees())

    @cached_property
    def _answerer(self) -> TreeEnsemble | SparseMean:
        """Smoothing gives every class a share, so `_predictor` is dense: quick, but large."""
        n_nodes = sum(tree.node_count for tree in self._source.trees)
        if n_nodes * len(self._parts.base) <= _MOST_DENSE_VALUES:
            return self._predictor
        members = [
            Member(values.entries(tree._nodes), tree._anchor, tree._scale.added(values))
            for tree in self._averaged
            if isinstance(values := tree._values, LeafCounts)
        ]
        if len(members) == len(self._source.trees):
            return SparseMean(self._parts, members)
        return self._predictor

    @property
    @abstractmethod
    def _averaged(self) -> "tuple[MonotonicTree, ...]":
        """The trees whose mean this predicts. A booster has none."""

    @abstractmethod
    def _predicting_trees(self) -> list[Tree]: ...


@stored_as("treecore.hyperbolic.MonotonicTree")
class MonotonicTree(MonotonicModel, Stored):
    """The root of a tree, and each node that is more confident than all its ancestors.

    A row is answered by the first most confident node on its path through the source tree. Get one
    from `monotonic_tree`. Nodes are in preorder, and the arrays have an entry for each.

    Attributes
    ----------
    node_ids : ndarray
        The node's number in the source tree, as the source's library counts.
    parent : ndarray
        -1 at the root.
    confidence : ndarray
        It rises strictly from parent to child.
    value : ndarray of shape (nodes, classes or 1)
        Smoothed class probabilities, the prediction, or a booster's step.
    weight : ndarray
        Of all rows that reach the node.
    n_tests : ndarray
        How many of the source's splits lie between the node and its parent.
    tagged : ndarray of bool
        Whether the node has children, and yet answers some rows itself.
    measure : {"posterior", "mean", "increment"}
        What confidence is computed from.
    center : {"even", "prior"}
        The class probabilities at which confidence is 0.
    """

    node_ids: np.ndarray
    parent: np.ndarray
    confidence: np.ndarray
    weight: np.ndarray
    n_tests: np.ndarray
    tagged: np.ndarray
    _scale: Scale
    # Of every node of the source tree.
    _values: NodeValues
    _weights: np.ndarray
    _anchor: np.ndarray
    # The kept nodes, by their numbers in `_tree`.
    _nodes: np.ndarray

    @property
    def node_count(self) -> int:
        return len(self.parent)

    @property
    def measure(self) -> str:
        return self._scale.measure

    @property
    def center(self) -> str:
        return self._scale.center

    @cached_property
    def value(self) -> np.ndarray:
        value = self._value_at(np.arange(self.node_count))
        value.flags.writeable = False
        return value

    def apply(self, X: Any, *, n_jobs: int | None = None) -> np.ndarray:
        """The node that answers each row."""
        return self._anchor[self._source.apply(X, n_jobs=n_jobs)[:, 0]].astype(np.intp)

    def agreement(self, X: Any = None, *, n_jobs: int | None = None) -> float:
        """The share of rows that get the source's class; in regression, R² against the source.

        Without X, it is over the weight that the source's leaves hold.
        """
        return self._fidelity.agreement if X is None else super().agreement(X, n_jobs=n_jobs)

    def rules(self, nodes: ArrayLike | None = None) -> list[str]:
        """A line for each node, or for each of ``nodes``, with one condition for each column.

        The conditions are exact, and worded as by `treecore.export_text`. Of all the lines that a
        row meets, the last one answers it.
        """
        chosen = np.arange(self.node_count) if nodes is None else self._check_nodes(nodes)
        paths = self._conditions()
        conditions = paths.conditions(self._nodes[chosen].tolist())
        return [
            f"{paths.exact(merged)} -> {answer}"
            for merged, answer in zip(conditions, self._answers(chosen), strict=True)
        ]

    def strongest(self, n: int = 6) -> np.ndarray:
        """Up to n nodes that are confident, heavy and unlike each other, the strongest first.

        Strength is confidence times the square root of weight, and less beyond four tests. Classes
        take turns. Of two nodes on one path, one must have at least four times the other's weight.
        From the prior, a node weighs as if its class were as common as the others.
        """
        n = check_int("n", n, 0)
        # Without smoothing, a pure node is no surer than its size allows.
        ceiling = np.log1p(2 * self._heft) if self.measure == "posterior" else np.inf
        n_tests = np.maximum(arrays_of(self._tree).depths()[self._nodes], _SHORT_RULE)
        share = self.weight / self.weight[0]
        size = self._heft / self.weight[0] / n_tests
        strength = np.minimum(self.confidence, ceiling) * np.sqrt(size)
        merit = strength.copy()
        merit[0] = 0 if self.node_count == 1 else -1
        chosen: list[int] = []
        while len(chosen) < n and merit[node := int(merit.argmax())] >= 0:
            chosen.append(node)
            merit[(self._group == self._group[node]) & (merit > 0)] /= 2
            kin = np.r_[self._path(node), node : self._subtree_end(node)]
            ratio = share[kin] / share[node]
            merit[kin[(ratio > 1 / _UNLIKE) & (ratio < _UNLIKE)]] = merit[node] = -1
        return np.array(sorted(chosen, key=lambda node: -strength[node]), dtype=np.intp)

    def __repr__(self) -> str:
        return (
            f"<MonotonicTree of {count(self.node_count, 'node')}, from {self._tree.node_count:,}>"
        )

    @property
    def _tree(self) -> Tree:
        return self._source.trees[0]

    @cached_property
    def _group(self) -> np.ndarray:
        return self._scale.group(self._values, self._nodes)

    @cached_property
    def _heft(self) -> np.ndarray:
        """The weight; from the prior, that of the node's class once the classes are balanced."""
        if self.center == "even":
            return self.weight
        rates = relative_rates(self._values)[self._group]
        nodes = np.arange(self.node_count)
        return np.ravel(self._class_weights(nodes)[nodes, self._group]) / np.maximum(rates, 1e-100)

    @cached_property
    def _fidelity(self) -> Fidelity:
        """Over the weight of the source's leaves."""
        arrays = arrays_of(self._tree)
        leaves = np.flatnonzero(~arrays.is_inner())
        anchors, weights = self._anchor[leaves], self._weights[leaves]
        weights = weights if weights.any() else np.ones(len(weights))
        if self.measure != "posterior":
            return Fidelity.of_values(arrays.node_values()[leaves], self.value[anchors], weights)
        ours = self._scale.likeliest(self._values, self._nodes)
        return Fidelity.of_codes(leaf_classes(arrays, leaves), ours[anchors], weights)

    @property
    def _lost(self) -> np.ndarray:
        return self._fidelity.lost if self.measure == "posterior" else np.zeros(0, dtype=np.intp)

    @property
    def _averaged(self) -> "tuple[MonotonicTree, ...]":
        return (self,)

    @cached_property
    def _n_rows(self) -> np.ndarray:
        """All 0 if the source counts none."""
        return arrays_of(self._counted).node_sizes()[self._nodes].astype(np.int64)

    @cached_property
    def _is_weighted(self) -> bool:
        """Whether the weights of the source's nodes are anything but their counts of rows."""
        return not np.allclose(self._weights, arrays_of(self._counted).node_sizes())

    @property
    def _counted(self) -> Tree:
        return self._values.tree if isinstance(self._values, LeafCounts) else self._tree

    def _value_at(self, nodes: np.ndarray) -> np.ndarray:
        return self._scale.estimates(self._values, self._nodes[nodes])

    def _class_weights(self, nodes: np.ndarray) -> Any:
        """As a CSR array."""
        return entries_of(self._values, self._nodes[nodes])

    def _conditions(self) -> Paths:
        return Paths(self._tree, self._parts.schema)

    def _path(self, node: int) -> list[int]:
        """From the node up to the root."""
        path = [node]
        while path[-1]:
            path.append(int(self.parent[path[-1]]))
        return path

    def _subtree_end(self, node: int) -> int:
        outside = np.flatnonzero(self.parent[node + 1 :] < node)
        return node + 1 + int(outside[0]) if len(outside) else self.node_count

    def _check_nodes(self, nodes: ArrayLike) -> np.ndarray:
        chosen = np.atleast_1d(nodes)
        valid = chosen.dtype.kind in "iu" and ((chosen >= 0) & (chosen < self.node_count)).all()
        if chosen.ndim != 1 or (chosen.size and not valid):
            raise bad_option("nodes", nodes, f"a list of integers from 0 to {self.node_count - 1}")
        return chosen.astype(np.intp)

    def _answers(self, nodes: np.ndarray) -> list[str]:
        if self.measure == "posterior" and len(nodes):
            best = self._scale.likeliest(self._values, self._nodes[nodes])
            pairs = zip(self.classes_[best], self._probability(nodes, best).tolist(), strict=True)
            texts = [f"{label_text(label)}, p = {share:.4g}" for label, share in pairs]
        else:
            texts = [", ".join(map(repr, row)) for row in self._value_at(nodes).tolist()]
        if not self._n_rows[0]:
            return texts
        sizes = zip(texts, self._n_rows[nodes].tolist(), strict=True)
        return [f"{text} ({n_rows} row{'s' * (n_rows != 1)})" for text, n_rows in sizes]

    def _probability(self, nodes: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """Of one class at each of the nodes."""
        weights, added = self._class_weights(nodes), self._scale.added(self._values)
        own = np.ravel(weights[np.arange(len(nodes)), classes]) + added[classes]
        return own / (weights.sum(axis=1) + added.sum())

    def _predicting_trees(self) -> list[Tree]:
        values = self._value_at(self._anchor)
        return [with_values(self._tree, values[:, None] if self.measure == "posterior" else values)]

    def _to_state(self) -> dict[str, Any]:
        return {
            "source": self._source,
            "values": self._values.tree if isinstance(self._values, LeafCounts) else self._values,
            "weights": self._weights,
            "scale": dict(vars(self._scale)),
        }

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        check_keys(state, {"source", "values", "weights", "scale"})
        source, values, weights = state["source"], state["values"], state["weights"]
        scale, arrays = Scale(**state["scale"]), arrays_of(source.trees[0])
        if isinstance(values, Tree):
            _check_weights(weights, len(arrays.nodes))
            own = arrays_of(values)
            is_alike = own.width == arrays.width and np.array_equal(own.nodes, arrays.nodes)
            if not (is_alike and scale.measure == "posterior" and has_sparse_counts(values)):
                raise ValueError("A monotonic tree's values must be class counts of its source.")
            values = LeafCounts(values, weights[0])
        return cls._extract(Reading(source, values, weights), scale)

    @classmethod
    def _extract(cls, reading: Reading, scale: Scale) -> Self:
        source = parts_of(reading.source)
        if len(source.trees) != 1 or source.link.holds_fractions != (scale.measure == "posterior"):
            raise ValueError("A monotonic tree's source must be one tree, of the kind it measures.")
        tree, width = arrays_of(source.trees[0]), len(source.base)
        scale.check(width)
        values, weights = reading.values, _check_weights(reading.weights, len(tree.nodes))
        if not isinstance(values, LeafCounts):
            expect_array("A monotonic tree's values", values, np.float64, (len(weights), width))
            if not np.isfinite(values).all() or (scale.measure == "posterior" and values.min() < 0):
                raise ValueError(_BAD_AMOUNTS)
            values.flags.writeable = False

        confidence = scale.confidence(values, weights)
        nodes, parent, n_tests, anchor = extract(tree.checked, confidence)
        answers, has_child = np.zeros((2, len(nodes)), dtype=bool)
        answers[anchor[~tree.is_inner()]] = has_child[parent[1:]] = True
        source_ids = tree.source_ids
        arrays = {
            "node_ids": nodes if source_ids is None else source_ids[nodes].astype(np.int64),
            "parent": parent,
            "confidence": confidence[nodes],
            "weight": weights[nodes],
            "n_tests": n_tests,
            "tagged": answers & has_child,
            "_weights": weights,
            "_anchor": anchor,
            "_nodes": nodes,
        }
        for array in arrays.values():
            array.flags.writeable = False
        model = cls.__new__(cls)
        vars(model).update(arrays, _values=values, _source=reading.source, _scale=scale)
        return model


def _check_weights(weights: Any, n_nodes: int) -> np.ndarray:
    weights = expect_array("A monotonic tree's weights", weights, np.float64, (n_nodes,))
    if not (np.isfinite(weights).all() and weights[0] > 0 and weights.min() >= 0):
        raise ValueError(_BAD_AMOUNTS)
    return weights


def check_keys(state: dict[str, Any], keys: set[str]) -> None:
    if odd := set(state) ^ keys:
        raise ValueError(f"A monotonic model's state has {sorted(odd)} missing or in excess.")
    if not isinstance(state["source"], TreeEnsemble):
        raise ValueError("A monotonic model's source must be a TreeEnsemble.")
