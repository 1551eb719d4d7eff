"""The sum of the leaves that a row reaches, by ai.onnx.ml's TreeEnsemble.

That operator adds in float64, where the older TreeEnsembleRegressor answers in float32. But each of
its leaves adds one number to one score, so a leaf with several takes one of two forms:

- Layers. Copy k of a tree adds the k-th entry of each leaf, and stops short wherever no leaf below
  has that many. This suits leaves with few entries among many scores.
- A table. A leaf gives the number of its row in a table of values, and each tree is walked once.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from treecore._core.memory import blocks, check_memory
from treecore.tree._building import places_within
from treecore.tree._ensemble import EnsembleParts
from treecore.tree._onnx._graph import MOST_BYTES, SMALLER, Graph, check_size, refusal
from treecore.tree._onnx._nodes import CODE_ZERO, Nodes

_AT_MOST, _MEMBER = 0, 6
# A split and a leaf take at least this much of the file.
_SPLIT_BYTES = 31
# And about this much memory on the way.
_SPLIT_MEMORY = 500
# ONNX Runtime loads a tree by recursion, and overflows a stack of 8 MB not far beyond.
_MOST_DEPTH = 10_000
# Beyond this, a table would be mostly zeros.
_SCORES_PER_ENTRY = 32
# A batch holds the table's rows for this many trees at once. Fewer would slow a single row.
_GROUP = 16


class _Leaves(NamedTuple):
    """Node i has the entries from ``starts[i]`` to the next: each a weight for one score."""

    starts: np.ndarray
    scores: np.ndarray
    weights: np.ndarray
    n_scores: int


def check_trees(parts: EnsembleParts) -> None:
    """Refuse what is too large, before any of it is built."""
    _check_splits(sum(tree.n_leaves - 1 for tree in parts.trees))
    if (depth := max(tree.max_depth for tree in parts.trees)) > _MOST_DEPTH:
        raise refusal(
            f"a tree of depth {depth:,} could crash ONNX Runtime. Fit it with a max_depth of at "
            f"most {_MOST_DEPTH:,}"
        )


def _check_splits(count: int) -> None:
    check_size(_SPLIT_BYTES * count)
    check_memory(_SPLIT_MEMORY * count, "The export to ONNX", f"{SMALLER}.")


def add_sums(graph: Graph, nodes: Nodes, matrix: str) -> str:
    """Of shape (rows, scores)."""
    counts, width = np.diff(nodes.values.indptr)[nodes.is_leaf], nodes.values.shape[1]
    is_dense = counts.max() > 1 and width <= _SCORES_PER_ENTRY * counts.mean()
    if is_dense and 8 * width * len(counts) < MOST_BYTES:
        return _by_table(graph, nodes, matrix)
    return _by_layers(graph, nodes, matrix)


def _by_layers(graph: Graph, nodes: Nodes, matrix: str) -> str:
    values = nodes.values
    counts = np.diff(values.indptr)
    copies = np.ones(len(counts), np.int64)
    if counts.max() > 1:
        spans = np.column_stack([np.arange(len(counts)), nodes.ends]).ravel()
        copies = np.maximum.reduceat(np.append(counts, 0), spans)[::2].clip(min=1)
    _check_splits(int(copies[~nodes.is_leaf].sum(dtype=np.int64)))
    leaves = _Leaves(values.indptr, values.indices, values.data, values.shape[1])
    return _add_ensemble(graph, nodes, matrix, nodes.bounds, copies, leaves)


def _by_table(graph: Graph, nodes: Nodes, matrix: str) -> str:
    values = nodes.values[np.flatnonzero(nodes.is_leaf)]
    # Finding the distinct rows takes three more copies.
    check_memory(32 * values.shape[0] * values.shape[1], "The export to ONNX", f"{SMALLER}.")
    dense = values.toarray()
    distinct, rows = np.unique(dense.view(f"V{dense[0].nbytes}").ravel(), return_inverse=True)
    table = graph.constant(distinct.view(np.float64).reshape(len(distinct), -1))
    sizes = np.diff(nodes.bounds)
    places = np.repeat(np.arange(len(sizes)) % _GROUP, sizes // 2 + 1)
    starts, copies = np.append(0, np.cumsum(nodes.is_leaf)), np.ones(len(nodes.is_leaf), np.int64)
    total: list[str] = []
    for group in blocks(len(sizes), _GROUP):
        leaves = _Leaves(starts, places, rows, group.stop - group.start)
        bounds = nodes.bounds[group.start : group.stop + 1]
        found = graph.cast(_add_ensemble(graph, nodes, matrix, bounds, copies, leaves), np.int64)
        # One after another, as treecore adds them, since rounding decides between tied classes.
        terms = graph.split(graph.op("Gather", table, found), leaves.n_scores)
        total = [graph.op("Sum", *total, *terms)]
    return graph.op("Flatten", *total)


def _add_ensemble(
    graph: Graph, nodes: Nodes, matrix: str, bounds: np.ndarray, copies: np.ndarray, leaves: _Leaves
) -> str:
    """One operator, for the trees within ``bounds``, with so many ``copies`` of each node."""
    node, layer, tree_roots, number = _list_splits(nodes, bounds, copies)
    child = np.where(nodes.is_leaf[node], node, [nodes.yes[node], nodes.no[node]])
    stops = nodes.is_leaf[child] | (layer >= copies[child])
    entry = (leaves.starts[child] + layer)[stops]
    adds = entry < leaves.starts[child[stops] + 1]
    scores, weights = np.zeros(len(entry), np.int64), np.zeros(len(entry))
    scores[adds], weights[adds] = leaves.scores[entry[adds]], leaves.weights[entry[adds]]
    ids = number(child, layer)
    ids[stops] = np.arange(len(entry))
    # Before 1.24, ONNX Runtime takes a root for a leaf if its children have one number, although
    # one is a leaf and the other a split. That leaf moves to a number that no split has.
    alike = tree_roots[ids[0, tree_roots] == ids[1, tree_roots]]
    moved = ids[0, alike]
    ids[stops[1, alike].astype(np.intp), alike] = len(entry) + np.arange(len(alike))
    scores, weights = np.append(scores, scores[moved]), np.append(weights, weights[moved])

    members = nodes.members[node]
    is_coded = np.diff(members.indptr) > 0
    tensors = {
        "nodes_modes": np.where(is_coded, _MEMBER, _AT_MOST).astype(np.uint8),
        "nodes_splits": nodes.threshold[node],
        "leaf_weights": weights,
    }
    if is_coded.any():
        codes = CODE_ZERO - members.indices
        tensors["membership_values"] = np.insert(codes, members.indptr[1:][is_coded], np.nan)
    lists = {
        "tree_roots": tree_roots,
        "nodes_featureids": nodes.feature[node],
        "nodes_missing_value_tracks_true": nodes.missing_is_yes[node],
        "nodes_truenodeids": ids[0],
        "nodes_trueleafs": stops[0],
        "nodes_falsenodeids": ids[1],
        "nodes_falseleafs": stops[1],
        "leaf_targetids": scores,
    }
    return graph.ml("TreeEnsemble", matrix, lists, n_targets=leaves.n_scores, **tensors)


def _list_splits(
    nodes: Nodes, bounds: np.ndarray, copies: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, Callable[[np.ndarray, np.ndarray], np.ndarray]]:
    """The node and layer of each split, the splits that are roots, and the split of such a pair.

    ONNX Runtime reads the sets in the order of the splits, and ONNX's reference evaluator depth
    first. Here the two are the same.
    """
    low, roots = bounds[0], bounds[:-1]
    # A tree that is one leaf becomes a split with that leaf on both sides.
    is_split = ~nodes.is_leaf[low : bounds[-1]]
    is_split[roots - low] = True
    counts = np.where(is_split, copies[low : bounds[-1]], 0)
    node, layer = low + np.repeat(np.arange(len(counts)), counts), places_within(counts)
    first_copies = np.repeat(np.cumsum(copies[roots]) - copies[roots], np.diff(bounds))

    def key(node: np.ndarray, layer: np.ndarray) -> np.ndarray:
        return (first_copies[node - low] + layer) * len(copies) + nodes.ranks[node]

    keys = key(node, layer)
    order = np.argsort(keys, kind="stable")
    keys = keys[order]
    tree_roots = np.flatnonzero(np.diff(keys // len(copies), prepend=-1))
    return node[order], layer[order], tree_roots, lambda *pair: np.searchsorted(keys, key(*pair))
