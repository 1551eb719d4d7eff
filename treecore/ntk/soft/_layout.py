"""The shape and parameters of a finite soft-tree ensemble, and their compiled form."""

from typing import Any, NamedTuple

import numpy as np

from treecore._core.memory import check_memory
from treecore._ext.ntk._soft_trees import Bundles
from treecore.ntk.kernels._shapes import leaf_counts, lists_features
from treecore.ntk.kernels._tree import TreeKernel
from treecore.tree import Tree

_MOST_LEAVES = 2**24


class Layout(NamedTuple):
    """A row of ``nodes`` is a split and two places, as simd/ntk/soft.h numbers them."""

    nodes: np.ndarray
    n_leaves: int
    features: np.ndarray | None = None

    @property
    def n_splits(self) -> int:
        return int(self.nodes[:, 0].max()) + 1


class Parameters(NamedTuple):
    """The estimators' attributes of the same names. ``split_features`` is None if oblique."""

    weights: np.ndarray
    biases: np.ndarray
    leaves: np.ndarray
    split_features: np.ndarray | None


def lay_out(kernel: TreeKernel) -> Layout:
    shape = kernel.shape
    if isinstance(shape, Tree):
        return _from_tree(shape)
    if shape == "subsets" or lists_features(shape) or (shape == "list" and kernel.depth is None):
        raise ValueError(
            "Finite trees need one finite shape: 'perfect', 'oblivious', 'rule' or 'list' with a "
            "depth, {depth: leaf count}, or a Tree."
        )
    counts = {d: count for d, count in leaf_counts(shape, kernel.depth or 1).items() if count}
    if any(count % 1 for count in counts.values()) or sum(counts.values()) > _MOST_LEAVES:
        raise ValueError(
            f"A finite tree needs whole leaf counts, {_MOST_LEAVES} at most in all. Lower depth."
        )
    leaves = [int(counts.get(level, 0)) for level in range(max(counts) + 1)]
    inner = [0] * len(leaves)
    for level in reversed(range(len(leaves) - 1)):
        inner[level] = (leaves[level + 1] + inner[level + 1] + 1) // 2
    if inner[0] > 1:
        raise ValueError("The leaves of shape do not fit in one tree: sum(count / 2**depth) > 1.")

    # Level by level, children are first leaves, then inner nodes, then the void.
    next_inner, next_leaf, void = 1, sum(inner), sum(inner) + sum(leaves)
    children = []
    for level in range(1, len(leaves)):
        children += [
            next_leaf + np.arange(leaves[level]),
            next_inner + np.arange(inner[level]),
            np.full((leaves[level] + inner[level]) % 2, void),
        ]
        next_inner, next_leaf = next_inner + inner[level], next_leaf + leaves[level]
    splits = np.arange(sum(inner))
    if shape == "oblivious":
        splits = np.repeat(np.arange(len(inner)), inner)
    return Layout(np.column_stack([splits, np.concatenate(children).reshape(-1, 2)]), sum(leaves))


def _from_tree(tree: Tree) -> Layout:
    is_leaf = tree.children_left < 0
    inner = np.flatnonzero(~is_leaf)
    places = np.argsort(np.argsort(is_leaf, kind="stable"))
    children = (places[side[inner]] for side in (tree.children_left, tree.children_right))
    return Layout(np.column_stack([places[inner], *children]), tree.n_leaves, tree.feature[inner])


def draw_parameters(
    kernel: TreeKernel, sizes: tuple[int, int, int], seed: int, paired: bool, dtype: Any
) -> Parameters:
    """Standard normal draws for ``sizes`` of (trees, features, outputs)."""
    n_trees, n_features, n_outputs = sizes
    layout = lay_out(kernel)
    # The parameters with their gradient, moments and copies, then a chunk of rows' gates.
    per_tree = 10 * (layout.n_splits * (n_features + 1) + layout.n_leaves * n_outputs)
    check_memory(
        (n_trees + 16) * (per_tree + 260 * len(layout.nodes)) * np.dtype(dtype).itemsize,
        f"Training {n_trees} trees of {layout.n_leaves} leaves on {n_features} features",
        "Lower n_trees or depth.",
    )
    random = np.random.default_rng(seed)
    splits = (n_trees // 2 if paired else n_trees, layout.n_splits)
    biases = random.standard_normal(splits)
    leaves = random.standard_normal((splits[0], layout.n_leaves, n_outputs))
    features = None
    if kernel.splits == "oblique":
        weights = random.standard_normal((*splits, n_features))
    else:
        weights = np.zeros((*splits, n_features))
        if kernel.feature_probabilities is None:
            features = random.integers(n_features, size=splits)
        else:
            features = random.choice(n_features, splits, p=kernel.feature_shares(n_features))
        if layout.features is not None:
            features[:] = layout.features
        np.put_along_axis(
            weights, features[..., None], random.standard_normal((*splits, 1)), axis=2
        )
    if paired:
        weights, biases, leaves = weights.repeat(2, 0), biases.repeat(2, 0), leaves.repeat(2, 0)
        leaves[1::2] *= -1
        features = None if features is None else np.repeat(features, 2, axis=0)
    return Parameters(weights.astype(dtype), biases.astype(dtype), leaves.astype(dtype), features)


def make_bundles(kernel: TreeKernel, parameters: Parameters) -> Bundles:
    layout, (n_trees, _, n_features) = lay_out(kernel), parameters.weights.shape
    sizes = (layout.n_leaves, n_trees, n_features, parameters.leaves.shape[2])
    bundles = Bundles(layout.nodes, *sizes, kernel.hardness, parameters.weights.dtype)
    bundles.parameters[:] = _pack(parameters, bundles.lanes)
    return bundles


def trained_mask(kernel: TreeKernel, parameters: Parameters, lanes: int) -> np.ndarray:
    """Packed like the parameters: false in spare lanes, and off the axis of an AAA split."""
    weights, biases, leaves = (np.ones(part.shape, bool) for part in parameters[:3])
    if kernel.splits == "axis" and parameters.split_features is not None:
        weights = parameters.split_features[..., None] == np.arange(parameters.weights.shape[2])
    return _pack(Parameters(weights, biases, leaves, None), lanes)


def _pack(parameters: Parameters, lanes: int) -> np.ndarray:
    n_trees = len(parameters.weights)
    parts = (parameters.weights.transpose(0, 2, 1), parameters.biases, parameters.leaves)
    flat = np.concatenate([part.reshape(n_trees, -1) for part in parts], axis=1)
    flat = np.concatenate([flat, np.zeros((-n_trees % lanes, flat.shape[1]), flat.dtype)])
    return flat.reshape(-1, lanes, flat.shape[1]).transpose(0, 2, 1)


def unpack(packed: np.ndarray, like: Parameters) -> Parameters:
    n_trees, n_splits, n_features = like.weights.shape
    flat = packed.transpose(0, 2, 1).reshape(-1, packed.shape[1])[:n_trees]
    weights, biases, leaves = np.split(flat, np.cumsum([n_splits * n_features, n_splits]), axis=1)
    return Parameters(
        weights.reshape(n_trees, n_features, n_splits).transpose(0, 2, 1).copy(),
        biases.copy(),
        leaves.reshape(like.leaves.shape).copy(),
        like.split_features,
    )


def with_bias(X: np.ndarray, kernel: TreeKernel, dtype: Any) -> np.ndarray:
    """Rows as the compiled passes take them, with room to sum their products with the weights."""
    largest = max(float(X.max()), -float(X.min()), kernel.bias_scale, kernel.hardness)
    if largest > float(np.finfo(dtype).max) ** 0.5:
        raise ValueError(
            f"A row, hardness or bias_scale is too large for soft trees in {np.dtype(dtype)}. "
            "Scale it down, or use dtype='float64'."
        )
    rows = np.empty((len(X), X.shape[1] + 1), dtype)
    rows[:, :-1], rows[:, -1] = X, kernel.bias_scale
    return rows
