"""Counts of given rows in an ensemble's trees, in place of the source's own."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from treecore._core.labels import known_codes
from treecore._core.memory import check_memory
from treecore._core.row_order import check_order
from treecore._core.tables import Matrix, Schema, column_labels, find_gaps, names_of
from treecore._core.targets import read_y
from treecore.tree._ensemble import EnsembleParts, TreeEnsemble, ensemble_of, parts_of
from treecore.tree._packed import narrow
from treecore.tree._tree import Tree, arrays_of, tree_of, with_counts, with_values


def count_rows(ensemble: TreeEnsemble, X: Any, y: Any) -> TreeEnsemble:
    """The same ensemble with X's counts, and y's class counts if it classifies one target."""
    parts = parts_of(ensemble)
    matrix, codes, schema = _read(parts, X, y)
    n_classes = 1 if codes is None else len(ensemble.classes_)
    n_nodes = sum(tree.node_count for tree in ensemble.trees)
    check_memory(16 * n_nodes * n_classes, "Counting classes at every node", "Leave out y.")

    trees, class_weights = [], []
    for tree in ensemble.trees:
        leaves = parts.leaves(matrix, [tree])[:, 0].astype(np.intp)
        cells = leaves if codes is None else leaves * n_classes + codes
        counts = np.bincount(cells, minlength=tree.node_count * n_classes)
        totals = counts.reshape(-1, n_classes).astype(np.float64)
        arrays_of(tree).checked.sum_leaves(totals)
        trees.append(with_counts(tree, totals.sum(axis=1)))
        class_weights.append(totals)
    weights = None if codes is None else tuple(class_weights)
    # With X's weights, the trees can no longer tell what they gained in training.
    gains = parts.training_gains()
    return ensemble_of(
        replace(parts, trees=tuple(trees), schema=schema, class_weights=weights, gains=gains)
    )


def count_in_leaves(ensemble: TreeEnsemble, X: Any, y: Any) -> tuple[TreeEnsemble, list[Tree]]:
    """For a classifier of one target: the ensemble, knowing X's gaps, and a twin of each tree.

    A twin has X's counts, and y's class fractions in sparse leaves.
    """
    parts = parts_of(ensemble)
    matrix, codes, schema = _read(parts, X, y)
    twins = []
    for tree in ensemble.trees:
        leaves, shape = (
            parts.leaves(matrix, [tree])[:, 0],
            (tree.node_count, len(ensemble.classes_)),
        )
        shares = sparse.csr_array((np.ones(len(leaves)), (leaves, codes)), shape)
        sizes = np.bincount(leaves, minlength=tree.node_count)
        shares.data /= sizes.repeat(np.diff(shares.indptr))
        arrays = arrays_of(with_values(tree, shares))
        counts = narrow(sizes[~arrays.is_inner()])
        twins.append(tree_of(replace(arrays, n_samples=counts, weights=counts)))
    return ensemble_of(replace(parts, schema=schema)), twins


def _read(parts: EnsembleParts, X: Any, y: Any) -> tuple[Matrix, np.ndarray | None, Schema]:
    """The rows, their class codes if y has some, and the schema with X's gaps and labels."""
    matrix, codes = parts.read(X), None
    check_order(X, y=y)
    if y is not None and len(parts.link.classes) == 1:
        codes = known_codes("y", read_y(y, matrix.shape[0]), parts.link.classes[0])
    elif y is not None:
        read_y(y, matrix.shape[0], several_outputs=True)
    labels = column_labels(X)
    gaps = set().union(*map(find_gaps, parts.missing.blocks(matrix)))
    schema = parts.schema_for(X, labels)
    gaps.update(column for column in schema.levels if (matrix[:, column] < 0).any())
    schema = schema.replace(gaps=gaps)
    if schema.labels is None and names_of(labels) is None:
        schema = schema.replace(labels=labels)
    return matrix, codes, schema
