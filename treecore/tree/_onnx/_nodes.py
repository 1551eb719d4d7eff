"""The nodes of all an ensemble's trees, end to end, with their tests in ONNX's terms."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from treecore._ext import _nodes
from treecore.tree._building import places_within
from treecore.tree._ensemble import EnsembleParts
from treecore.tree._packed import TreeArrays
from treecore.tree._tree import arrays_of

# Code c is passed as CODE_ZERO - c. ONNX Runtime turns a set of small positive codes into a chain
# of tests, and merges neighbouring chains whose leaves weigh the same, even for different scores.
CODE_ZERO = -1.0


@dataclass(frozen=True)
class Columns:
    """The matrix that the trees read: the ``plain`` columns, then the codes of the ``coded``."""

    plain: np.ndarray
    coded: np.ndarray


@dataclass(frozen=True)
class Nodes:
    """Each tree is in preorder, from one of ``bounds`` to the next.

    A row goes to ``yes`` if its cell is among the node's ``members``, or, if there are none, is at
    most its threshold.
    """

    bounds: np.ndarray
    is_leaf: np.ndarray
    # Past the last node below each.
    ends: np.ndarray
    # Each node's place in the preorder that takes `yes` first.
    ranks: np.ndarray
    columns: Columns
    feature: np.ndarray
    threshold: np.ndarray
    yes: np.ndarray
    no: np.ndarray
    missing_is_yes: np.ndarray
    # CSR, of nodes by codes.
    members: Any
    # CSR, of nodes by raw scores, with no zeros and nothing at an inner node.
    values: Any

    @classmethod
    def of(cls, parts: EnsembleParts) -> Self:
        trees = list(map(arrays_of, parts.trees))
        sizes = [len(tree.nodes) for tree in trees]
        bounds = np.cumsum([0, *sizes])
        test, right, threshold = (
            np.concatenate([tree.nodes[field] for tree in trees])
            for field in ("test", "right", "threshold")
        )
        is_leaf, left = right < 0, np.arange(1, len(test) + 1)
        right = right + np.repeat(bounds[:-1], sizes)
        members = _members(trees, test, threshold)
        tests_set = test & (_nodes.IS_MASK | _nodes.IS_LIST) != 0
        is_coded, goes_right = np.diff(members.indptr) > 0, test & _nodes.GOES_RIGHT != 0
        # ONNX has no empty set. Every number is outside it, as every number is at most infinity.
        is_swapped = tests_set & (goes_right == is_coded)
        feature = (test & _nodes.FEATURE).astype(np.int64)
        columns = Columns(np.unique(feature[~is_leaf & ~is_coded]), np.unique(feature[is_coded]))
        places = np.searchsorted(columns.plain, feature)
        places[is_coded] = len(columns.plain) + np.searchsorted(columns.coded, feature[is_coded])
        if is_leaf.all():  # The matrix still tells the number of rows.
            columns = Columns(np.zeros(1, np.int64), columns.coded)
        n_leaves = np.concatenate([tree.totals(np.ones(tree.n_leaves)) for tree in trees])
        ends = left + 2 * (n_leaves.astype(np.int64) - 1)
        return cls(
            bounds=bounds,
            is_leaf=is_leaf,
            ends=ends,
            ranks=_ranks(np.flatnonzero(is_swapped), right, ends),
            columns=columns,
            feature=np.where(is_leaf, 0, places),
            threshold=np.where(tests_set, np.inf, threshold),
            yes=np.where(is_swapped, right, left),
            no=np.where(is_swapped, left, right),
            missing_is_yes=(test & _nodes.MISSING_LEFT != 0) != is_swapped,
            members=members,
            values=_values(trees, parts.offsets, len(parts.base)),
        )


def _ranks(swapped: np.ndarray, right: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The subtrees of a swapped node pass each other, and the moves of all ancestors add up."""
    first, second, end = swapped + 1, right[swapped], ends[swapped]
    changes = np.concatenate([end - second, first - end, second - first])
    moves = np.bincount(np.concatenate([first, second, end]), changes, len(ends) + 1)
    return np.arange(len(ends)) + moves[:-1].cumsum().astype(np.int64)


def _members(trees: list[TreeArrays], test: np.ndarray, threshold: np.ndarray) -> Any:
    masks, lists = np.flatnonzero(test & _nodes.IS_MASK), np.flatnonzero(test & _nodes.IS_LIST)
    bits = np.unpackbits(threshold[masks].astype("<u8").view(np.uint8), bitorder="little")
    mask, code = np.divmod(np.flatnonzero(bits), 64)

    sets = np.concatenate([tree.sets for tree in trees])
    firsts = np.cumsum([0] + [len(tree.sets) for tree in trees[:-1]])
    firsts = np.repeat(firsts, [len(tree.nodes) for tree in trees])
    heads = firsts[lists] + threshold[lists].astype(np.int64)
    counts = sets[heads]
    listed = sets[np.repeat(heads + 1, counts) + places_within(counts)]

    pairs = np.append(masks[mask], np.repeat(lists, counts)), np.append(code, listed)
    return sparse.csr_array((np.ones(len(pairs[0]), bool), pairs), shape=(len(test), 2**31))


def _values(trees: list[TreeArrays], offsets: np.ndarray, width: int) -> Any:
    leaves = [tree.leaf_values() for tree in trees]
    starts = np.cumsum(np.concatenate([[0], *(np.diff(one.indptr) for one in leaves)]))
    columns = [one.indices + offset for one, offset in zip(leaves, offsets.tolist(), strict=True)]
    entries = np.concatenate([one.data for one in leaves]), np.concatenate(columns), starts
    return sparse.csr_array(entries, shape=(len(starts) - 1, width))
