"""A tree's stored form: its packer, its check, passes over its nodes, and the walk of rows.

Only a `CheckedTree` reaches the loops that follow indices, so its check is their memory safety.
"""

import itertools
import weakref

import numpy as np

cimport cython
from libc.math cimport floor, isnan, sqrt

NODE = np.dtype([("threshold", np.float64), ("test", np.uint32), ("right", np.int32)])
FEATURE = FEATURE_BITS
GOES_RIGHT = SET_GOES_RIGHT
IS_MASK = SET_IS_MASK
IS_LIST = SET_IS_LIST
MASK_SIZE = MASK_CODES
MISSING_LEFT = <uint32_t>1 << MISSING_LEFT_SHIFT

cdef object serials = itertools.count()


cdef class CheckedTree:
    """Arrays that were found to be a tree. Their owner must not change them."""

    def __cinit__(
        self,
        const Node[::1] nodes not None,
        const int32_t[::1] sets not None,
        int32_t n_features,
        int32_t width,
        const double[::1] values not None,
        const int32_t[::1] starts,
        const int32_t[::1] columns,
    ):
        cdef Py_ssize_t n_nodes = nodes.shape[0]
        if not (0 < n_nodes < 2**31 and n_features > 0 and width > 0):
            raise ValueError("A tree needs from 1 to 2^31 - 1 nodes, a feature and a value.")
        self.max_depth = self.flat.max_depth = check_links(nodes)
        self.flat.has_sets = check_tests(nodes, sets, n_features)
        if starts is None:
            if values.shape[0] != n_nodes * width:
                raise ValueError(f"The tree must have {width} values for each of its nodes.")
        else:
            check_entries(n_nodes, width, values.shape[0], starts, columns)
            self.flat.starts = &starts[0]
            self.flat.columns = &columns[0] if columns.shape[0] else NULL
        self.flat.nodes = &nodes[0]
        self.flat.sets = &sets[0] if sets.shape[0] else NULL
        self.flat.values = &values[0] if values.shape[0] else NULL
        self.flat.n_nodes = n_nodes
        self.flat.n_features = n_features
        self.flat.width = width
        self.arrays = (nodes, sets, values, starts, columns)
        self.serial = next(serials)

    def sum_leaves(self, double[:, ::1] totals not None):
        """Overwrite each inner node's row with the sum of the rows of the leaves below it."""
        cdef Py_ssize_t node, right, column
        if totals.shape[0] != self.flat.n_nodes:
            raise ValueError("totals must have a row for each node.")
        for node in range(self.flat.n_nodes - 1, -1, -1):
            right = self.flat.nodes[node].right
            if right >= 0:
                for column in range(totals.shape[1]):
                    totals[node, column] = totals[node + 1, column] + totals[right, column]

    def depths(self):
        """Each node's distance from the root."""
        result = np.zeros(self.flat.n_nodes, dtype=np.int32)
        cdef int32_t[::1] depth = result
        cdef Py_ssize_t node
        for node in range(self.flat.n_nodes):
            if self.flat.nodes[node].right >= 0:
                depth[node + 1] = depth[self.flat.nodes[node].right] = depth[node] + 1
        return result

    def paths(self, const int32_t[::1] ends not None):
        """The nodes from the root to each of ``ends``, as a CSR matrix's indptr and indices."""
        indptr = np.zeros(ends.shape[0] + 1, dtype=np.int64)
        np.cumsum(self.depths()[np.asarray(ends).view(np.uint32)] + 1, out=indptr[1:])
        indices = np.empty(indptr[ends.shape[0]], dtype=np.int32)
        cdef int32_t[::1] visited = indices
        cdef int64_t filled = 0
        cdef Py_ssize_t row
        cdef int32_t node, right
        with nogil:
            for row in range(ends.shape[0]):
                node = 0
                while True:
                    visited[filled] = node
                    filled += 1
                    if node == ends[row]:
                        break
                    right = self.flat.nodes[node].right
                    node = right if ends[row] >= right else node + 1
        return indptr, indices


cdef int check_links(const Node[::1] nodes) except -1:
    """Check that the nodes are one tree in preorder, and return its depth."""
    cdef Py_ssize_t n_nodes = nodes.shape[0]
    # The right children still to come, each with its depth.
    cdef int32_t[:, ::1] due = np.empty((n_nodes, 2), dtype=np.int32)
    cdef Py_ssize_t node, right, n_due = 0
    cdef int depth = 0, deepest = 0
    for node in range(n_nodes):
        right = nodes[node].right
        if right != -1:
            if not 0 <= right < n_nodes or node + 1 == n_nodes:
                raise ValueError(f"Node {node} has a child index out of range: {right}.")
            if right <= node + 1:
                raise ValueError(f"Node {node} has the child {right}: a cycle or a shared node.")
            depth += 1
            deepest = max(deepest, depth)
            due[n_due, 0] = right
            due[n_due, 1] = depth
            n_due += 1
        elif n_due and due[n_due - 1, 0] == node + 1:
            n_due -= 1
            depth = due[n_due, 1]
        elif n_due or node + 1 < n_nodes:
            raise ValueError(f"The nodes after {node} are shared, unreachable or out of order.")
    return deepest


cdef int check_tests(const Node[::1] nodes, const int32_t[::1] sets, int32_t n_features) except -1:
    """Check features, thresholds and sets, and return the kinds of set that occur."""
    cdef Py_ssize_t node, start, place, next_set = 0
    cdef uint32_t test
    cdef double threshold
    cdef int has_sets = 0
    for node in range(nodes.shape[0]):
        test, threshold = nodes[node].test, nodes[node].threshold
        if <int32_t>(test & FEATURE_BITS) >= n_features:
            raise ValueError(
                f"Node {node} has a feature index out of range: {test & FEATURE_BITS}."
            )
        if isnan(threshold):
            raise ValueError(f"The threshold of node {node} is NaN.")
        if not test & (SET_IS_MASK | SET_IS_LIST):
            continue
        has_sets |= test & (SET_IS_MASK | SET_IS_LIST)
        if test & SET_IS_MASK:
            if test & SET_IS_LIST or not 0 <= threshold == floor(threshold) < 2.0**MASK_CODES:
                raise ValueError(f"The category set of node {node} is not a valid mask.")
            continue
        # Lists lie end to end, which also keeps this check linear.
        start = next_set
        if not (threshold == start < sets.shape[0] and 0 < sets[start] < sets.shape[0] - start):
            raise ValueError(f"The category set of node {node} is out of range.")
        next_set = start + 1 + sets[start]
        for place in range(start + 1, next_set):
            if sets[place] <= (sets[place - 1] if place > start + 1 else -1):
                raise ValueError(f"The category codes of node {node} must rise from 0 or more.")
    return has_sets


cdef int check_entries(
    Py_ssize_t n_nodes,
    int32_t width,
    Py_ssize_t n_entries,
    const int32_t[::1] starts,
    const int32_t[::1] columns,
) except -1:
    cdef Py_ssize_t i
    cdef bint valid = (
        columns is not None
        and columns.shape[0] == n_entries
        and starts.shape[0] == n_nodes + 1
        and starts[0] == 0
        and starts[n_nodes] == n_entries
    )
    if valid:
        for i in range(n_nodes):
            valid &= starts[i] <= starts[i + 1]
        for i in range(n_entries):
            valid &= 0 <= columns[i] < width
    if not valid:
        raise ValueError("The tree's leaf values have an index out of range.")
    return 0


def pack_nodes(
    const int64_t[::1] right not None,
    const int64_t[::1] feature not None,
    const double[::1] threshold not None,
    const int64_t[::1] missing_left not None,
    list subsets not None,
):
    """The ``nodes`` and ``sets`` of a tree in preorder, yet to be checked.

    ``subsets`` has a (node, rising int32 codes from 0 up, whether they go right) for each node
    that tests a set, in the order of the nodes.
    """
    cdef Py_ssize_t node, n_nodes = right.shape[0], n_used = 0
    if not feature.shape[0] == threshold.shape[0] == missing_left.shape[0] == n_nodes:
        raise ValueError("Each array must have an entry for each node.")
    packed = np.zeros(n_nodes, dtype=NODE)
    cdef Node[::1] nodes = packed
    for node in range(n_nodes):
        nodes[node].right = right[node]
        if right[node] >= 0:
            nodes[node].test = pack_test(feature[node], missing_left[node] != 0)
            nodes[node].threshold = threshold[node]
    for subset in subsets:
        n_used += len(subset[1]) + 1
    lists = np.empty(n_used + 1, dtype=np.int32)
    cdef int32_t[::1] sets = lists
    cdef const int32_t[::1] codes
    n_used = 0
    for node, codes, go_right in subsets:
        if not 0 <= node < n_nodes:
            raise ValueError(f"There is no node {node}.")
        n_used = pack_set(
            &nodes[node], &codes[0] if codes.shape[0] else NULL, codes.shape[0], go_right,
            &sets[0], n_used,
        )
    return packed, lists[:n_used].copy()


def preorder(const int64_t[::1] left not None, const int64_t[::1] right not None):
    """The nodes under node 0, parents first and left before right. Others are left out."""
    cdef Py_ssize_t n_nodes = left.shape[0]
    if n_nodes == 0 or right.shape[0] != n_nodes:
        raise ValueError("children_left and children_right must have one length, at least 1.")
    result = np.empty(n_nodes, dtype=np.int64)
    cdef int64_t[::1] order = result
    cdef int64_t[::1] stack = np.zeros(n_nodes + 1, dtype=np.int64)
    cdef unsigned char[::1] seen = np.zeros(n_nodes, dtype=np.uint8)
    cdef Py_ssize_t node, n_stacked = 1, n_ordered = 0
    while n_stacked:
        n_stacked -= 1
        node = stack[n_stacked]
        if seen[node]:
            raise ValueError(f"Node {node} is reached twice: a cycle or a shared node.")
        seen[node] = True
        order[n_ordered] = node
        n_ordered += 1
        if left[node] == right[node] == -1:
            continue
        if not (0 <= left[node] < n_nodes and 0 <= right[node] < n_nodes):
            raise ValueError(
                f"Node {node} has a child index out of range: {left[node]}, {right[node]}."
            )
        stack[n_stacked] = right[node]
        stack[n_stacked + 1] = left[node]
        n_stacked += 2
    return result[:n_ordered]


include "walk/plain.pxi"
include "walk/scales.pxi"
include "walk/masks.pxi"
include "walk/crowns.pxi"
include "walk/links.pxi"
include "walk/choice.pxi"
include "walk/rows.pxi"
