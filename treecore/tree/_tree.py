"""`Tree`: one binary tree, as immutable flat arrays, and the ways to make and to walk one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from types import MappingProxyType
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from treecore._core.jobs import Job
from treecore._core.memory import check_memory
from treecore._core.options import check_int
from treecore._core.state import Stored, stored_as
from treecore._core.tables import Matrix, Schema, read_table
from treecore._ext import _nodes
from treecore.tree._building import pack_trees
from treecore.tree._packed import TreeArrays, narrow

# Up to here, labels come quicker from all the sums than from `vote`.
FEW_CLASSES = 4
_UNDEFINED = -2
_FEWER_ROWS = "Pass fewer rows at a time."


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

    _packed: TreeArrays
    # Each output's number of classes, if some have fewer than the values are padded to.
    _class_counts: tuple[int, ...] | None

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
        (arrays,) = pack_trees(
            [np.size(children_left)],
            children_left=children_left,
            children_right=children_right,
            feature=feature,
            threshold=threshold,
            value=value,
            n_features=n_features,
            missing_go_to_left=missing_go_to_left,
            impurity=impurity,
            n_node_samples=n_node_samples,
            weighted_n_node_samples=weighted_n_node_samples,
            categories=categories,
            categories_go_left=categories_go_left,
            source_ids=source_ids,
        )
        self._adopt(arrays)

    @property
    def node_count(self) -> int:
        return len(self._packed.nodes)

    @property
    def n_leaves(self) -> int:
        return self._packed.n_leaves

    @property
    def max_depth(self) -> int:
        return self._packed.checked.max_depth

    @property
    def n_features(self) -> int:
        return self._packed.n_features

    @property
    def n_outputs(self) -> int:
        return self._packed.n_outputs

    @property
    def capacity(self) -> int:
        """``node_count``, since a tree has no room to grow."""
        return self.node_count

    @property
    def max_n_classes(self) -> int:
        """The length of the last axis of ``value``."""
        return self._packed.n_values

    @property
    def n_classes(self) -> np.ndarray:
        """Each output's number of classes; 1 for a number."""
        counts = self._class_counts or [self.max_n_classes] * self.n_outputs
        return _read_only(np.array(counts, dtype=np.intp))

    # The arrays below are expanded on first use, so a forest that only predicts stays small.

    @cached_property
    def children_left(self) -> np.ndarray:
        return _read_only(np.where(self._packed.is_inner(), np.arange(1, self.node_count + 1), -1))

    @cached_property
    def children_right(self) -> np.ndarray:
        return _read_only(self._packed.nodes["right"].astype(np.intp))

    @cached_property
    def feature(self) -> np.ndarray:
        return _read_only(np.where(self._packed.is_inner(), self._packed.features(), _UNDEFINED))

    @cached_property
    def threshold(self) -> np.ndarray:
        numeric = self._packed.is_inner() & ~self._has_flag(_nodes.IS_MASK | _nodes.IS_LIST)
        return _read_only(np.where(numeric, self._packed.nodes["threshold"], _UNDEFINED))

    @cached_property
    def split_kind(self) -> np.ndarray:
        """-1 at a leaf, 0 at a threshold, and 1 at a set of ``categories``."""
        by_set = self._has_flag(_nodes.IS_MASK | _nodes.IS_LIST)
        return _read_only(np.where(self._packed.is_inner(), by_set, -1).astype(np.int8))

    @cached_property
    def missing_go_to_left(self) -> np.ndarray:
        return _read_only(self._has_flag(_nodes.MISSING_LEFT))

    @cached_property
    def categories(self) -> Mapping[int, np.ndarray]:
        sets = self._packed.categories()
        return MappingProxyType({node: _read_only(codes) for node, codes in sets.items()})

    @cached_property
    def categories_go_left(self) -> np.ndarray:
        return _read_only(~self._has_flag(_nodes.GOES_RIGHT))

    @cached_property
    def value(self) -> np.ndarray:
        return _read_only(self._packed.node_values().reshape(self.node_count, self.n_outputs, -1))

    @property
    def impurity(self) -> np.ndarray:
        return self._packed.impurity

    @cached_property
    def n_node_samples(self) -> np.ndarray:
        return _read_only(self._packed.node_sizes().astype(np.intp))

    @cached_property
    def weighted_n_node_samples(self) -> np.ndarray:
        return _read_only(self._packed.node_weights())

    @cached_property
    def source_ids(self) -> np.ndarray:
        ids = self._packed.source_ids
        return _read_only(np.arange(self.node_count) if ids is None else ids.astype(np.intp))

    def apply(self, X: Any, *, n_jobs: int | None = None) -> np.ndarray:
        """The leaf of each row of a numeric matrix, with categories given by their codes."""
        return find_leaves([self], self._read(X), n_jobs)[:, 0].astype(np.intp)

    def decision_path(self, X: Any, *, n_jobs: int | None = None) -> Any:
        """A sparse matrix of rows by nodes, with a 1 for each node that a row passes."""
        return self._packed.paths(find_leaves([self], self._read(X), n_jobs)[:, 0])

    def predict(self, X: Any, *, n_jobs: int | None = None) -> np.ndarray:
        """The ``value`` of each row's leaf, without the axis of outputs if there is only one."""
        values = sum_values([self], self._read(X), self._packed.width, n_jobs)
        return values.reshape(len(values), self.n_outputs, -1) if self.n_outputs > 1 else values

    def compute_node_depths(self) -> np.ndarray:
        """The depth of each node, which is 1 at the root, as in scikit-learn."""
        return self._packed.depths().astype(np.int64) + 1

    def compute_feature_importances(self, normalize: bool = True) -> np.ndarray:
        """Each feature's decrease in impurity: as a share of all, or per unit of weight."""
        return self._packed.importances(normalize=normalize)

    def __repr__(self) -> str:
        return f"<Tree of {self.node_count} nodes, depth {self.max_depth}>"

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"A Tree is immutable: build a new one to change {name}.")

    def _read(self, X: Any) -> Matrix:
        return read_table(X, Schema(self.n_features, is_known=False), "Tree")

    def _has_flag(self, flags: int) -> np.ndarray:
        return self._packed.nodes["test"] & flags != 0

    def _adopt(self, arrays: TreeArrays, class_counts: tuple[int, ...] | None = None) -> Self:
        if class_counts is not None:
            if not isinstance(class_counts, tuple) or len(class_counts) != arrays.n_outputs:
                raise ValueError("A tree's class_counts must have an entry for each output.")
            for count in class_counts:
                check_int("An output's number of classes", count, 1, arrays.n_values)
        vars(self).update(_packed=arrays, _class_counts=class_counts)
        return self

    def _to_state(self) -> dict[str, Any]:
        state = {name: one for name, one in vars(self._packed).items() if name != "checked"}
        return state | {"class_counts": self._class_counts} if self._class_counts else state

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        arrays = dict(state)
        class_counts = arrays.pop("class_counts", None)
        # Of a pickle from a machine of the other byte order, NumPy converts only the plain arrays.
        if isinstance(nodes := arrays.get("nodes"), np.ndarray) and not nodes.dtype.isnative:
            arrays["nodes"] = nodes.astype(nodes.dtype.newbyteorder("="))
        return cls.__new__(cls)._adopt(TreeArrays(**arrays), class_counts)


def arrays_of(tree: Tree) -> TreeArrays:
    return tree._packed


def tree_of(arrays: TreeArrays, class_counts: tuple[int, ...] | None = None) -> Tree:
    return Tree.__new__(Tree)._adopt(arrays, class_counts)


def fresh_view(tree: Tree) -> Tree:
    """The same tree, such that the attributes which are expanded on it do not stay with a model."""
    return tree_of(tree._packed, tree._class_counts)


def make_tree(
    *,
    n_features: int,
    nodes: np.ndarray,
    sets: np.ndarray,
    values: np.ndarray,
    impurity: np.ndarray,
    n_samples: np.ndarray,
    weights: np.ndarray,
    n_outputs: int = 1,
    n_values: int = 1,
    value_starts: np.ndarray | None = None,
    value_columns: np.ndarray | None = None,
) -> Tree:
    """The tree of a builder's arrays (see `TreeArrays`), which it owns. Counts are narrowed."""
    entries = values.reshape(-1), value_starts, value_columns
    counts = narrow(n_samples), narrow(weights)
    return tree_of(
        TreeArrays(n_features, n_outputs, n_values, nodes, sets, *entries, impurity, *counts)
    )


def with_values(tree: Tree, values: Any) -> Tree:
    """The same tree with other values, which it owns.

    They are shaped as `Tree` takes them, or are a CSR matrix of nodes by outputs for the leaves.
    """
    n_outputs, n_values = (*values.shape, 1, 1)[1:3]
    starts = columns = None
    if sparse.issparse(values):
        starts, columns = values.indptr.astype(np.int32), values.indices.astype(np.int32)
        values = values.data
    arrays = replace(
        tree._packed,
        n_outputs=n_outputs,
        n_values=n_values,
        values=np.ascontiguousarray(values).reshape(-1),
        value_starts=starts,
        value_columns=columns,
    )
    return tree_of(arrays)


def with_classes(tree: Tree, counts: Sequence[int]) -> Tree:
    """The same tree, knowing each output's number of classes if those differ."""
    return tree_of(tree._packed, tuple(counts)) if len(set(counts)) > 1 else tree


def with_counts(tree: Tree, counts: np.ndarray) -> Tree:
    """The same tree with other counts of rows, which are also its weights."""
    arrays, counts = tree._packed, narrow(counts)
    # Sparse values of inner nodes are derived from the weights, and must not follow the new ones.
    values = arrays.node_values().reshape(-1)
    dense: dict[str, Any] = {"values": values, "value_starts": None, "value_columns": None}
    return tree_of(replace(arrays, n_samples=counts, weights=counts, **dense), tree._class_counts)


def collapse(tree: Tree, to_leaf: np.ndarray) -> Tree:
    """The tree with the marked nodes made leaves, numbered afresh."""
    pruned = Tree(
        children_left=np.where(to_leaf, -1, tree.children_left),
        children_right=np.where(to_leaf, -1, tree.children_right),
        feature=tree.feature,
        threshold=tree.threshold,
        value=tree.value,
        n_features=tree.n_features,
        missing_go_to_left=tree.missing_go_to_left,
        impurity=tree.impurity,
        n_node_samples=tree.n_node_samples,
        weighted_n_node_samples=tree.weighted_n_node_samples,
        categories={node: codes for node, codes in tree.categories.items() if not to_leaf[node]},
        categories_go_left=tree.categories_go_left,
    )
    return tree_of(replace(pruned._packed, source_ids=None), tree._class_counts)


def find_leaves(trees: Sequence[Tree], X: Matrix, n_jobs: Any) -> np.ndarray:
    """Each row's leaf in each tree, as int32 of shape (rows, trees)."""
    check_memory(4 * X.shape[0] * len(trees), "The table of leaves", _FEWER_ROWS)
    walk, leaves = _walk_of(trees, X), np.empty((X.shape[0], len(trees)), dtype=np.int32)
    walk.into_leaves(leaves)
    _run(walk, X, n_jobs)
    return leaves


def sum_values(
    trees: Sequence[Tree], X: Matrix, width: int, n_jobs: Any, offsets: np.ndarray | None = None
) -> np.ndarray:
    """The sum of the trees' leaf values, tree t starting at column ``offsets[t]`` (default 0)."""
    check_memory(8 * X.shape[0] * width, "The prediction", _FEWER_ROWS)
    walk, sums = _walk_of(trees, X), np.zeros((X.shape[0], width))
    walk.into_sums(sums, np.zeros(len(trees), dtype=np.int32) if offsets is None else offsets)
    _run(walk, X, n_jobs)
    return sums


def vote(trees: Sequence[Tree], X: Matrix, n_classes: Sequence[int], n_jobs: Any) -> np.ndarray:
    """For each row and output, the first class with the highest mean fraction in the trees."""
    walk, winners = _walk_of(trees, X), np.empty((X.shape[0], len(n_classes)), dtype=np.int32)
    walk.into_votes(winners, np.array(n_classes, dtype=np.int32))
    _run(walk, X, n_jobs)
    return winners


def _walk_of(trees: Sequence[Tree], X: Matrix) -> _nodes.Walk:
    return _nodes.Walk([tree._packed.checked for tree in trees], X.shape[0])


def _run(walk: _nodes.Walk, X: Matrix, n_jobs: Any) -> None:
    if isinstance(X, np.ndarray):
        Job(walk.work, n_jobs).run(partial(walk.dense, X))
    else:
        task = partial(walk.sparse, X.data, X.indices, X.indptr, X.shape[1])
        Job(walk.work + 4 * X.nnz, n_jobs).run(task)


def _read_only(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array
