"""The nodes of a tree that are more confident than all their ancestors, in one preorder pass."""

import numpy as np

from libc.stdint cimport int32_t, int64_t

from treecore._ext._nodes cimport CheckedTree, Node

# Equal odds such as 60:40 and 18:12 differ in the last bits of their logarithms.
cdef double TIE = 1e-12


def extract(CheckedTree tree not None, const double[::1] confidence not None):
    """The monotonic tree, in preorder.

    Returns ``node_ids``, ``parent`` and ``n_tests`` for each kept node, and for each node of the
    source its ``anchor``: the last kept node on the way to it, itself included.
    """
    cdef Py_ssize_t n_nodes = tree.flat.n_nodes
    if confidence.shape[0] != n_nodes:
        raise ValueError("There must be a confidence for each node.")
    kept_arrays = [np.empty(n_nodes, dtype=np.int64) for _ in range(3)]
    anchors = np.empty(n_nodes, dtype=np.int32)
    cdef int64_t[::1] node_ids = kept_arrays[0], parent = kept_arrays[1], n_tests = kept_arrays[2]
    cdef int32_t[::1] anchor = anchors
    cdef int32_t[::1] since_anchor = np.empty(n_nodes, dtype=np.int32)
    cdef const Node* nodes = tree.flat.nodes
    cdef Py_ssize_t node, right, n_kept = 0
    with nogil:
        anchor[0], since_anchor[0] = -1, 0
        for node in range(n_nodes):
            if node == 0 or confidence[node] > confidence[node_ids[anchor[node]]] * (1 + TIE) + TIE:
                node_ids[n_kept] = node
                parent[n_kept] = anchor[node]
                n_tests[n_kept] = since_anchor[node]
                anchor[node], since_anchor[node] = n_kept, 0
                n_kept += 1
            right = nodes[node].right
            if right >= 0:
                anchor[node + 1] = anchor[right] = anchor[node]
                since_anchor[node + 1] = since_anchor[right] = since_anchor[node] + 1
    return *[array[:n_kept].copy() for array in kept_arrays], anchors
