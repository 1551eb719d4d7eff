"""`Tree`: one binary tree, as immutable flat arrays."""

from collections.abc import Mapping
from functools import cached_property
from types import MappingProxyType
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from treecore._core.memory import check_memory
from treecore._core.state import Stored, stored_as
from treecore._core.tables import MAX_COLUMNS, Matrix, Schema, read_table
from treecore._ext import _nodes
from treecore.tree._packed import Packed, narrow, pack_sets, unpack_sets
from treecore.tree._walk import find_leaves

_UNDEFINED = -2


@stored_as("treecore.Tree")
class Tree(Stored):
    """A binary tree, as read-only arrays named like those of scikit-learn's ``tree_``.

    A row goes left when ``x <= threshold``, in float64. Nodes are numbered in preorder: a node,
    then its left subtree, then its right one. Each parameter is also an attribute, in that order.

    Parameters
    ----------
    children_left, children_right : array of shape (node_count,)
        -1 at a leaf. Node 0 is the root and the rest may come in any order; nodes that the root
        does not reach are dropped.
    feature, threshold : array of shape (node_count,)
        Where they have no meaning they are ignored, and read back as -2.
    value : array of shape (node_count, n_outputs, n_classes)
        Class fractions, or predictions with ``n_classes`` = 1. Trailing axes of 1 may be left out.
    n_features : int, optional
        By default, just enough for ``feature``.
    missing_go_to_left : array of shape (node_count,), default=False
    impurity, n_node_samples, weighted_n_node_samples : array of shape (node_count,), optional
        0 by default, but for the weights, which default to the counts.
    categories : mapping from node to array of codes, optional
        These nodes test whether the feature is one of the codes, in place of a threshold.
    categories_go_left : array of shape (node_count,), default=True
        The side of the listed codes. Every other code goes to the other side.
    source_ids : array of shape (node_count,), optional
        What each node was called where it came from; by default its place in the given arrays.

    Examples
    --------
    >>> from treecore import Tree
    >>> stump = Tree(children_left=[1, -1, -1], children_right=[2, -1, -1], feature=[0, 0, 0],
    ...              threshold=[0.5, 0, 0], value=[2, 1, 3])
    >>> stump.apply([[0.5], [0.6]]).tolist()
    [1, 2]
    """

    _packed: Packed
    _checked: _nodes.CheckedTree

    def __init__(
        self,
        *,
        children_left: ArrayLike,
        children_right: ArrayLike,
        feature: ArrayLike,
        threshold: ArrayLike,
        value: ArrayLike,
        n_features: int | None = None,
        missing_go_to_left: ArrayLike | None = None,
        impurity: ArrayLike | None = None,
        n_node_samples: ArrayLike | None = None,
        weighted_n_node_samples: ArrayLike | None = None,
        categories: Mapping[int, ArrayLike] | None = None,
        categories_go_left: ArrayLike | None = None,
        source_ids: ArrayLike | None = None,
    ) -> None:
        n_given = np.size(children_left)
        right = _per_node("children_right", children_right, np.int64, n_given)
        order = _nodes.preorder(_per_node("children_left", children_left, np.int64, n_given), right)

        def ordered(name: str, given: ArrayLike | None, dtype: Any, default: Any = 0) -> np.ndarray:
            given = np.broadcast_to(default, n_given) if given is None else given
            return _per_node(name, given, dtype, n_given)[order]

        new_id = np.full(n_given + 1, -1)
        new_id[order] = np.arange(len(order))
        nodes = np.zeros(len(order), dtype=_nodes.NODE)
        nodes["right"] = new_id[right[order]]
        inner = nodes["right"] >= 0
        tested = ordered("feature", feature, np.int64) * inner
        if not 0 <= tested.min() <= tested.max() < MAX_COLUMNS:
            raise ValueError(f"feature must be from 0 to {MAX_COLUMNS - 1} at every inner node.")
        missing_left = ordered("missing_go_to_left", missing_go_to_left, np.float64) != 0
        nodes["test"] = tested + (inner & missing_left) * _nodes.MISSING_LEFT
        nodes["threshold"] = np.where(inner, ordered("threshold", threshold, np.float64), 0)

        sets = {}
        for node, codes in (categories or {}).items():
            if not 0 <= node < n_given or right[node] < 0:
                raise ValueError(f"categories has a set for node {node}, which is no inner node.")
            if new_id[node] >= 0:
                sets[int(new_id[node])] = np.asarray(codes)
        goes_left = ordered("categories_go_left", categories_go_left, np.float64, 1) != 0
        nodes["test"][[node for node in sets if not goes_left[node]]] |= _nodes.GOES_RIGHT

        values = np.asarray(value, dtype=np.float64)
        if not 1 <= values.ndim <= 3 or len(values) != n_given:
            raise ValueError(
                f"value must have shape ({n_given}, outputs, classes), got {values.shape}."
            )
        n_outputs, n_values = (*values.shape, 1, 1)[1:3]
        if weighted_n_node_samples is None:
            weighted_n_node_samples = n_node_samples
        sources = ordered("source_ids", source_ids, np.int64, np.arange(n_given))
        self._adopt(
            Packed(
                n_features=int(tested.max()) + 1 if n_features is None else n_features,
                n_outputs=n_outputs,
                n_values=n_values,
                nodes=nodes,
                sets=pack_sets(nodes, sets),
                values=values[order].reshape(-1),
                value_starts=None,
                value_columns=None,
                impurity=ordered("impurity", impurity, np.float64),
                n_samples=narrow(ordered("n_node_samples", n_node_samples, np.int64)),
                weights=narrow(ordered("weighted_n_node_samples", weighted_n_node_samples, float)),
                source_ids=None if (sources == new_id[order]).all() else sources.astype(np.int32),
            )
        )

    @property
    def node_count(self) -> int:
        return len(self._packed.nodes)

    @property
    def n_leaves(self) -> int:
        return (self.node_count + 1) // 2

    @property
    def max_depth(self) -> int:
        return self._checked.max_depth

    @property
    def n_features(self) -> int:
        return self._packed.n_features

    @property
    def n_outputs(self) -> int:
        return self._packed.n_outputs

    # The arrays below are expanded on first use, so a forest that only predicts stays small.

    @cached_property
    def children_left(self) -> np.ndarray:
        return _read_only(np.where(self._is_inner, np.arange(1, self.node_count + 1), -1))

    @cached_property
    def children_right(self) -> np.ndarray:
        return _read_only(self._packed.nodes["right"].astype(np.intp))

    @cached_property
    def feature(self) -> np.ndarray:
        return _read_only(np.where(self._is_inner, self._tested, _UNDEFINED))

    @cached_property
    def threshold(self) -> np.ndarray:
        numeric = self._is_inner & ~self._has_flag(_nodes.IS_MASK | _nodes.IS_LIST)
        return _read_only(np.where(numeric, self._packed.nodes["threshold"], _UNDEFINED))

    @cached_property
    def missing_go_to_left(self) -> np.ndarray:
        return _read_only(self._has_flag(_nodes.MISSING_LEFT))

    @cached_property
    def categories(self) -> Mapping[int, np.ndarray]:
        sets = unpack_sets(self._packed.nodes, self._packed.sets)
        return MappingProxyType({node: _read_only(codes) for node, codes in sets.items()})

    @cached_property
    def categories_go_left(self) -> np.ndarray:
        return _read_only(~self._has_flag(_nodes.GOES_RIGHT))

    @cached_property
    def value(self) -> np.ndarray:
        packed = self._packed
        values = packed.values if packed.value_starts is None else self._values_from_leaves()
        return _read_only(values.reshape(self.node_count, packed.n_outputs, packed.n_values))

    @property
    def impurity(self) -> np.ndarray:
        return self._packed.impurity

    @cached_property
    def n_node_samples(self) -> np.ndarray:
        return _read_only(self._totals(self._packed.n_samples).astype(np.intp))

    @cached_property
    def weighted_n_node_samples(self) -> np.ndarray:
        return _read_only(self._totals(self._packed.weights))

    @cached_property
    def source_ids(self) -> np.ndarray:
        ids = self._packed.source_ids
        return _read_only(np.arange(self.node_count) if ids is None else ids.astype(np.intp))

    def apply(self, X: Any, *, n_jobs: int | None = None) -> np.ndarray:
        """The leaf of each row of a numeric matrix, with categories given by their codes."""
        return find_leaves([self._checked], self._read(X), n_jobs)[:, 0].astype(np.intp)

    def decision_path(self, X: Any, *, n_jobs: int | None = None) -> Any:
        """A sparse matrix of rows by nodes, with a 1 for each node that a row passes."""
        return self._paths(find_leaves([self._checked], self._read(X), n_jobs)[:, 0])

    def __repr__(self) -> str:
        return f"<Tree of {self.node_count} nodes, depth {self.max_depth}>"

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"A Tree is immutable: build a new one to change {name}.")

    def _read(self, X: Any) -> Matrix:
        return read_table(X, Schema(self.n_features), "Tree")

    def _paths(self, leaves: np.ndarray) -> Any:
        n_steps = int(self._checked.depths()[leaves].sum()) + len(leaves)
        check_memory(12 * n_steps, "decision_path", "Pass fewer rows at a time.")
        indptr, indices = self._checked.paths(np.ascontiguousarray(leaves))
        ones = np.ones(n_steps, dtype=np.intp)
        return sparse.csr_matrix((ones, indices, indptr), shape=(len(leaves), self.node_count))

    def _importances(self) -> np.ndarray:
        """Each feature's share of the decrease in impurity; all 0 if there is none."""
        inner = np.flatnonzero(self._is_inner)
        weights = self._totals(self._packed.weights)
        with np.errstate(invalid="ignore"):
            risk = weights / weights[0] * self.impurity
            decrease = risk[inner] - risk[inner + 1] - risk[self._packed.nodes["right"][inner]]
        decrease = np.where(np.isfinite(decrease), decrease, 0).clip(min=0)
        totals = np.bincount(self._tested[inner], decrease, self.n_features).astype(np.float64)
        return totals / (totals.sum() or 1)

    def _collapsed(self, to_leaf: np.ndarray) -> "Tree":
        """The tree with the marked nodes made leaves."""
        pruned = Tree(
            children_left=np.where(to_leaf, -1, self.children_left),
            children_right=np.where(to_leaf, -1, self.children_right),
            feature=self.feature,
            threshold=self.threshold,
            value=self.value,
            n_features=self.n_features,
            missing_go_to_left=self.missing_go_to_left,
            impurity=self.impurity,
            n_node_samples=self.n_node_samples,
            weighted_n_node_samples=self.weighted_n_node_samples,
            categories={n: codes for n, codes in self.categories.items() if not to_leaf[n]},
            categories_go_left=self.categories_go_left,
        )
        return self._from_state(pruned._to_state() | {"source_ids": None})

    @property
    def _is_inner(self) -> np.ndarray:
        return self._packed.nodes["right"] >= 0

    @property
    def _tested(self) -> np.ndarray:
        return (self._packed.nodes["test"] & _nodes.FEATURE).astype(np.intp)

    def _has_flag(self, flags: int) -> np.ndarray:
        return self._packed.nodes["test"] & flags != 0

    def _leaf_sizes(self) -> np.ndarray:
        counts = self._packed.n_samples
        return counts if len(counts) == self.n_leaves else counts[~self._is_inner]

    def _totals(self, counts: np.ndarray) -> np.ndarray:
        if len(counts) == self.node_count:
            return counts.astype(np.float64)
        totals = np.zeros(self.node_count)
        totals[~self._is_inner] = counts
        self._checked.sum_leaves(totals[:, None])
        return totals

    def _values_from_leaves(self) -> np.ndarray:
        packed = self._packed
        shape = (self.node_count, packed.n_outputs * packed.n_values)
        check_memory(8 * shape[0] * shape[1], "The value array", "Grow a smaller tree.")
        weights = self._totals(packed.weights)
        node = np.repeat(np.arange(self.node_count), np.diff(np.asarray(packed.value_starts)))
        mass = packed.values * weights[node]
        # Undo the rounding of count / weight, so that equal fractions come out equal.
        whole = np.rint(mass)
        values = np.zeros(shape)
        values[node, packed.value_columns] = np.where(
            abs(mass - whole) <= 4e-16 * mass, whole, mass
        )
        self._checked.sum_leaves(values)
        values /= np.where(weights > 0, weights, 1)[:, None]
        values[node, packed.value_columns] = packed.values
        return values

    def _adopt(self, packed: Packed) -> None:
        vars(self).update(_packed=packed, _checked=packed.check())

    def _to_state(self) -> dict[str, Any]:
        return dict(vars(self._packed))

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        """Also how compiled builders hand over a tree. The tree owns the arrays from then on."""
        tree = cls.__new__(cls)
        tree._adopt(Packed(**state))
        return tree


def _per_node(name: str, given: ArrayLike, dtype: Any, n_nodes: int) -> np.ndarray:
    array = np.asarray(given)
    if array.shape != (n_nodes,) or not (n_nodes == 0 or np.can_cast(array, dtype, "same_kind")):
        raise ValueError(
            f"{name} must hold {n_nodes} values of {np.dtype(dtype)}, one a node, got "
            f"{array.dtype} of shape {array.shape}."
        )
    return np.ascontiguousarray(array, dtype=dtype)


def _read_only(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array
