"""The node bits of a list of trees, and the nodes' values. Nodes count tree by tree."""

from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from treecore._core.jobs import run_job
from treecore._core.memory import check_memory
from treecore._core.threads import count_threads
from treecore._ext.woods._reconstruction import write_paths
from treecore.tree import Tree


def node_bits(trees: list[Tree], leaves: np.ndarray, dtype: Any, n_jobs: Any) -> Any:
    """A CSR matrix with a 1 for every node on the way to each row's leaves."""
    first_nodes = np.cumsum([0] + [tree.node_count for tree in trees]).astype(np.int32)
    parent = np.full(first_nodes[-1], -1, np.int32)
    indptr = np.zeros(len(leaves) + 1, np.int64)
    for tree, first, column in zip(trees, first_nodes, leaves.T, strict=False):
        inner = np.flatnonzero(tree.children_right >= 0)
        parent[first + inner + 1] = parent[first + tree.children_right[inner]] = first + inner
        indptr[1:] += (tree._checked.depths() + 1).take(column)
    n_bits = int(np.cumsum(indptr, out=indptr)[-1])
    check_memory(16 * n_bits, "The node bits", "Pass fewer rows at a time.")
    indices, n_threads = np.empty(n_bits, np.int32), count_threads(n_jobs, n_bits)
    job = partial(write_paths, leaves, first_nodes, parent, indptr[1:], indices, n_threads)
    run_job(job, work=n_bits)
    shape = len(leaves), len(parent)
    return sparse.csr_matrix((np.ones(n_bits, dtype), indices, indptr), shape=shape)


def node_values(trees: list[Tree]) -> Any:
    """A CSR matrix of nodes by outputs, which is 0 but at the leaves."""
    parts = []
    for tree in trees:
        packed, shape = tree._packed, (tree.node_count, tree.n_outputs)
        if packed.value_starts is None:
            parts.append(sparse.csr_matrix(tree.value[:, :, 0] * (tree.children_left < 0)[:, None]))
        else:
            arrays = packed.values, packed.value_columns, packed.value_starts
            parts.append(sparse.csr_matrix(arrays, shape=shape, copy=True))
    return sparse.vstack(parts, format="csr")
