"""Monotonic trees: a tree's nodes that are more confident than all their ancestors, as a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.metrics import r2_score

from treecore._core.estimator import expect_array
from treecore._core.options import bad_option, check_int
from treecore._core.scoring import accuracy, r_squared
from treecore._core.state import Stored, stored_as
from treecore._draw import count
from treecore._ext.hyperbolic._hyperbolic import extract
from treecore.hyperbolic._readings import Reading, Scale, read_model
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


class _MonotonicModel(ABC):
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
        return self._predictor.predict(X, n_jobs=n_jobs)

    @property
    def predict_proba(self) -> Callable[..., np.ndarray]:
        """``predict_proba(X, *, n_jobs=None)``: class probabilities. Only classifiers have it."""
        return self._predictor.predict_proba

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy; in regression, R²."""
        metric = accuracy if self._parts.link.classes else r_squared
        return metric(self.predict(X), X, y, sample_weight)

    def agreement(self, X: Any, *, n_jobs: int | None = None) -> float:
        """The share of rows that get the source's class; in regression, R² against the source."""
        return self._agreement(
            self._source.predict(X, n_jobs=n_jobs), self.predict(X, n_jobs=n_jobs), None
        )

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"A {type(self).__name__} is immutable: {name} cannot be set.")

    def _agreement(self, theirs: np.ndarray, ours: np.ndarray, weights: np.ndarray | None) -> float:
        same = (theirs == ours).reshape(len(ours), -1).all(axis=1)
        if self._parts.link.classes or same.all() or len(same) < 2:
            return float(np.average(same, weights=weights))
        return float(r2_score(theirs, ours, sample_weight=weights))

    @property
    def _parts(self) -> EnsembleParts:
        return parts_of(self._source)

    @cached_property
    def _predictor(self) -> TreeEnsemble:
        return with_trees(self._source, self._predicting_trees())

    @abstractmethod
    def _predicting_trees(self) -> list[Tree]: ...


@stored_as("treecore.hyperbolic.MonotonicTree")
class MonotonicTree(_MonotonicModel, Stored):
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
    """

    node_ids: np.ndarray
    parent: np.ndarray
    confidence: np.ndarray
    value: np.ndarray
    weight: np.ndarray
    n_tests: np.ndarray
    tagged: np.ndarray
    _scale: Scale
    # Of every node of the source tree.
    _values: np.ndarray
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

    def apply(self, X: Any, *, n_jobs: int | None = None) -> np.ndarray:
        """The node that answers each row."""
        return self._anchor[self._source.apply(X, n_jobs=n_jobs)[:, 0]].astype(np.intp)

    def agreement(self, X: Any = None, *, n_jobs: int | None = None) -> float:
        """The share of rows that get the source's class; in regression, R² against the source.

        Without X, it is over the weight that the source's leaves hold.
        """
        if X is not None:
            return super().agreement(X, n_jobs=n_jobs)
        arrays = arrays_of(self._tree)
        is_leaf, link = ~arrays.is_inner(), self._parts.link
        theirs = link.predict(arrays.node_values()[is_leaf])
        ours = link.predict(self.value[self._anchor[is_leaf]])
        return self._agreement(theirs, ours, self._weights[is_leaf])

    def rules(self, nodes: ArrayLike | None = None) -> list[str]:
        """A line for each node, or for each of ``nodes``, with one condition for each column.

        The conditions are exact, and worded as by `treecore.export_text`. Of all the lines that a
        row meets, the last one answers it.
        """
        chosen = np.arange(self.node_count) if nodes is None else self._check_nodes(nodes)
        paths = self._conditions()
        conditions = paths.conditions(self._nodes[chosen].tolist())
        return [
            f"{paths.exact(merged)} -> {self._answer(node)}"
            for node, merged in zip(chosen.tolist(), conditions, strict=True)
        ]

    def strongest(self, n: int = 6) -> np.ndarray:
        """Up to n nodes that are confident, heavy and unlike each other, the strongest first.

        Strength is confidence times the square root of weight, and less beyond four tests. Classes
        take turns. Of two nodes on one path, one must have at least four times the other's weight.
        """
        n = check_int("n", n, 0)
        # Without smoothing, a pure node is no surer than its size allows.
        ceiling = np.log1p(2 * self.weight) if self.measure == "posterior" else np.inf
        n_tests = np.maximum(arrays_of(self._tree).depths()[self._nodes], _SHORT_RULE)
        share = self.weight / self.weight[0]
        strength = np.minimum(self.confidence, ceiling) * np.sqrt(share / n_tests)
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
        return self._scale.group(self._values[self._nodes])

    @cached_property
    def _n_rows(self) -> np.ndarray:
        """All 0 if the source counts none."""
        return arrays_of(self._tree).node_sizes()[self._nodes].astype(np.int64)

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

    def _answer(self, node: int) -> str:
        if self.measure == "posterior":
            best = self._group[node]
            text = f"{label_text(self.classes_[best])}, p = {self.value[node, best]:.4g}"
        else:
            text = ", ".join(map(repr, self.value[node].tolist()))
        n_rows = int(self._n_rows[node])
        return f"{text} ({n_rows} row{'s' * (n_rows != 1)})" if self._n_rows[0] else text

    def _predicting_trees(self) -> list[Tree]:
        values = self.value[self._anchor]
        return [with_values(self._tree, values[:, None] if self.measure == "posterior" else values)]

    def _to_state(self) -> dict[str, Any]:
        return {
            "source": self._source,
            "values": self._values,
            "weights": self._weights,
            "scale": dict(vars(self._scale)),
        }

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        _check_keys(state, {"source", "values", "weights", "scale"})
        reading = Reading(state["source"], state["values"], state["weights"])
        return cls._extract(reading, Scale(**state["scale"]))

    @classmethod
    def _extract(cls, reading: Reading, scale: Scale) -> Self:
        source = parts_of(reading.source)
        if len(source.trees) != 1 or source.link.holds_fractions != (scale.measure == "posterior"):
            raise ValueError("A monotonic tree's source must be one tree, of the kind it measures.")
        tree, width = arrays_of(source.trees[0]), len(source.base)
        scale.check(width)
        shape = (len(tree.nodes), width)
        values = expect_array("A monotonic tree's values", reading.values, np.float64, shape)
        weights = expect_array("A monotonic tree's weights", reading.weights, np.float64, shape[:1])
        amounts = (weights, values) if scale.measure == "posterior" else (weights,)
        finite = np.isfinite(values).all() and np.isfinite(weights).all()
        if not (finite and weights[0] > 0 and all(one.min() >= 0 for one in amounts)):
            raise ValueError("A monotonic tree needs finite values, and weights from 0 up.")

        confidence = scale.confidence(values, weights)
        nodes, parent, n_tests, anchor = extract(tree.checked, confidence)
        answers, has_child = np.zeros((2, len(nodes)), dtype=bool)
        answers[anchor[~tree.is_inner()]] = has_child[parent[1:]] = True
        source_ids = tree.source_ids
        arrays = {
            "node_ids": nodes if source_ids is None else source_ids[nodes].astype(np.int64),
            "parent": parent,
            "confidence": confidence[nodes],
            "value": scale.estimates(values[nodes]),
            "weight": weights[nodes],
            "n_tests": n_tests,
            "tagged": answers & has_child,
            "_values": values,
            "_weights": weights,
            "_anchor": anchor,
            "_nodes": nodes,
        }
        for array in arrays.values():
            array.flags.writeable = False
        model = cls.__new__(cls)
        vars(model).update(arrays, _source=reading.source, _scale=scale)
        return model


@stored_as("treecore.hyperbolic.MonotonicEnsemble")
class MonotonicEnsemble(_MonotonicModel, Stored):
    """A forest or a booster in which each tree is replaced by its monotonic tree.

    A forest averages its monotonic trees. A booster keeps its coefficients and its link, and each
    tree adds the step of the node that answers. Get one from `monotonic_tree`.

    Attributes
    ----------
    trees : tuple of MonotonicTree
    leverage : ndarray of shape (trees,)
        The α of LogisticBoost; 1 / trees in a forest; 1 where values include the learning rate.
    """

    trees: tuple[MonotonicTree, ...]
    leverage: np.ndarray
    _adds: bool
    _reach: np.ndarray | None

    def rules(self) -> list[str]:
        """The rules of each tree, after a line "# tree j"."""
        return [
            line
            for index, tree in enumerate(self.trees)
            for line in (f"# tree {index}", *tree.rules())
        ]

    def __repr__(self) -> str:
        n_nodes = sum(tree.node_count for tree in self.trees)
        return f"<MonotonicEnsemble of {count(len(self.trees), 'tree')}, {count(n_nodes, 'node')}>"

    def _predicting_trees(self) -> list[Tree]:
        if not self._adds:
            return [tree._predicting_trees()[0] for tree in self.trees]
        return [
            with_values(source, arrays_of(source).node_values()[tree._nodes[tree._anchor]])
            for source, tree in zip(self._source.trees, self.trees, strict=True)
        ]

    def _to_state(self) -> dict[str, Any]:
        return {
            "source": self._source,
            "trees": self.trees,
            "adds": self._adds,
            "leverage": self.leverage,
            "reach": self._reach,
        }

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        _check_keys(state, {"source", "trees", "adds", "leverage", "reach"})
        return cls._gather(**state)

    @classmethod
    def _gather(
        cls, source: TreeEnsemble, trees: Any, adds: Any, leverage: Any, reach: Any
    ) -> Self:
        trees = tuple(trees)
        if len(trees) != len(source.trees) or not all(
            isinstance(tree, MonotonicTree) and tree._tree.node_count == theirs.node_count
            for tree, theirs in zip(trees, source.trees, strict=True)
        ):
            raise ValueError("A monotonic ensemble needs a MonotonicTree for each source tree.")
        leverage = expect_array("An ensemble's leverage", leverage, np.float64, (len(trees),))
        leverage.flags.writeable = False
        if reach is not None:
            reach = expect_array("An ensemble's reach", reach, np.float64, (len(trees),))
        model = cls.__new__(cls)
        vars(model).update(
            trees=trees, leverage=leverage, _source=source, _adds=bool(adds), _reach=reach
        )
        return model


def monotonic_tree(
    model: Any, X: Any = None, y: Any = None, *, smoothing: float = 0.5, output: int | None = None
) -> MonotonicTree | MonotonicEnsemble:
    """The model that keeps only the nodes which are more confident than all their ancestors.

    Confidence is the log-odds of a node's class against the runner-up. In regression it is the
    distance from the root's mean, in standard deviations. The trees of gradient boosters hold no
    classes: without X and y, confidence is the size of a node's step.

    Parameters
    ----------
    model : any tree model of treecore, or anything that `treecore.import_trees` takes
    X, y : table and its targets, optional
        Labelled rows to count at every node, in place of what the model recorded.
    smoothing : float, default=0.5
        The weight, in rows, added to every class of a node. With 0, a pure node has infinite
        confidence, and a single row outranks any mixed node.
    output : int, optional
        Which target to take, if the model has several.

    Returns
    -------
    MonotonicTree, or MonotonicEnsemble for a forest or a booster

    References
    ----------
    Nock, Amid, Nielsen, Soen and Warmuth, "Hyperbolic Embeddings of Supervised Models", NeurIPS
    2024. Smoothing, many classes, regression and gradient boosters are our additions.

    Examples
    --------
    >>> from treecore import CARTClassifier
    >>> from treecore.hyperbolic import monotonic_tree
    >>> tree = CARTClassifier().fit([[0], [1], [2], [3], [4]], ["a", "a", "a", "b", "b"])
    >>> for rule in monotonic_tree(tree).rules():
    ...     print(rule)
    always -> 'a', p = 0.5833 (5 rows)
    x[0] <= 2.5 or is missing -> 'a', p = 0.875 (3 rows)
    x[0] > 2.5 -> 'b', p = 0.8333 (2 rows)
    """
    readings = read_model(model, X, y, smoothing, output)
    trees = [MonotonicTree._extract(reading, readings.scale) for reading in readings.trees]
    if len(trees) == 1 and not readings.adds:
        return trees[0]
    return MonotonicEnsemble._gather(
        readings.source, trees, readings.adds, readings.leverage, readings.reach
    )


def _check_keys(state: dict[str, Any], keys: set[str]) -> None:
    if odd := set(state) ^ keys:
        raise ValueError(f"A monotonic model's state has {sorted(odd)} missing or in excess.")
    if not isinstance(state["source"], TreeEnsemble):
        raise ValueError("A monotonic model's source must be a TreeEnsemble.")
