"""Count the caller's rows at every node of an ensemble."""

from typing import Any

import numpy as np

from treecore._core.memory import check_memory
from treecore._core.tables import listing
from treecore._core.targets import encode_labels, read_y
from treecore.tree._ensemble import TreeEnsemble
from treecore.tree._packed import narrow
from treecore.tree._tree import Tree


def count_rows(ensemble: TreeEnsemble, X: Any, y: Any) -> TreeEnsemble:
    """The same ensemble with X's counts, and y's class counts if it classifies one target."""
    matrix = ensemble._read(X)
    codes, n_classes = np.zeros(matrix.shape[0], dtype=np.intp), 1
    by_class = y is not None and len(ensemble._link.classes) == 1
    if by_class:
        codes = _class_codes(read_y(y, len(codes)), ensemble.classes_)
        n_classes = len(ensemble.classes_)
    elif y is not None:
        read_y(y, len(codes), several_outputs=True)
    n_nodes = sum(tree.node_count for tree in ensemble.trees)
    check_memory(16 * n_nodes * n_classes, "Counting classes at every node", "Leave out y.")

    trees, class_weights = [], []
    for tree in ensemble.trees:
        leaves = ensemble._leaves(matrix, [tree], None)[:, 0].astype(np.intp)
        cells = np.bincount(leaves * n_classes + codes, minlength=tree.node_count * n_classes)
        totals = cells.reshape(-1, n_classes).astype(np.float64)
        tree._checked.sum_leaves(totals)
        trees.append(_with_counts(tree, narrow(totals.sum(axis=1))))
        class_weights.append(totals)
    changes = {
        "trees": tuple(trees),
        "schema": ensemble._schema_for(X),
        "class_weights": tuple(class_weights) if by_class else None,
    }
    return TreeEnsemble._from_state(ensemble._to_state() | changes)


def _class_codes(y: np.ndarray, classes: np.ndarray) -> np.ndarray:
    present, codes = encode_labels(y)
    known = {label: code for code, label in enumerate(classes.tolist())}
    if unknown := [label for label in present.tolist() if label not in known]:
        raise ValueError(
            f"y holds {listing(unknown)}, but the model's classes are {listing(list(known))}."
        )
    return np.array([known[label] for label in present.tolist()])[codes]


def _with_counts(tree: Tree, counts: np.ndarray) -> Tree:
    state = tree._to_state() | {"n_samples": counts, "weights": counts}
    if state["value_starts"] is not None:
        # Inner values are derived from the weights in this form, and must not follow the new ones.
        values = tree._values_from_leaves().reshape(-1)
        state |= {"values": values, "value_starts": None, "value_columns": None}
    return Tree._from_state(state)
