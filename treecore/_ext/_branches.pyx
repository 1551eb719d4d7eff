"""Sums of sparse leaf values over each branch of a tree, without a row of the full width a node.

The entries below a node are one run, since nodes are in preorder. A climb starts at each leaf and
goes on while it comes from the child with more entries, adding the other child's run. An entry is
added again only when its branch has doubled, so the work is O(entries log entries).
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t

from treecore._ext._nodes cimport CheckedTree


@cython.final
cdef class Branches:
    """``amounts`` has a number for each entry of the tree's sparse values."""

    cdef CheckedTree tree
    cdef const double[::1] amounts
    # The node to which a climb goes on, or -1; and the first node after each branch.
    cdef int32_t[::1] above, ends
    # Of the current climb: a total for each column, and the columns that it has met.
    cdef double[::1] totals
    cdef int32_t[::1] met
    cdef unsigned char[::1] is_met
    cdef Py_ssize_t n_met

    def __cinit__(self, CheckedTree tree not None, const double[::1] amounts not None):
        cdef const int32_t* starts = tree.flat.starts
        cdef int32_t node, right, end, n_nodes = tree.flat.n_nodes
        if starts == NULL or amounts.shape[0] != starts[n_nodes]:
            raise ValueError("There must be an amount for each entry of a sparse tree.")
        self.tree, self.amounts = tree, amounts
        self.above, self.ends = np.full((2, n_nodes), -1, dtype=np.int32)
        self.totals = np.zeros(tree.flat.width)
        self.met = np.empty(tree.flat.width, dtype=np.int32)
        self.is_met = np.zeros(tree.flat.width, dtype=np.uint8)
        for node in range(n_nodes - 1, -1, -1):
            right = tree.flat.nodes[node].right
            end = self.ends[node] = node + 1 if right < 0 else self.ends[right]
            if right >= 0:
                if starts[end] - starts[right] > starts[right] - starts[node + 1]:
                    self.above[right] = node
                else:
                    self.above[node + 1] = node

    def leaders(self, const double[::1] start not None):
        """Of each node's sums plus ``start``: the first highest column, its sum, and the next sum.

        No amount may be negative.
        """
        cdef Py_ssize_t n_nodes = self.tree.flat.n_nodes
        if start.shape[0] != self.tree.flat.width:
            raise ValueError("There must be a start for each column.")
        results = np.empty(n_nodes, dtype=np.int32), np.empty(n_nodes), np.empty(n_nodes)
        cdef int32_t[::1] best = results[0]
        cdef double[::1] first = results[1], second = results[2]
        cdef Lead lead, at_start = Lead(0, start[0], -INFINITY)
        cdef int32_t leaf, node, below, entry, column
        cdef Run run
        for column in range(start.shape[0]):
            compete(&at_start, column, start[column])
        for leaf in range(n_nodes):
            if self.tree.flat.nodes[leaf].right >= 0:
                continue
            node, below, lead = leaf, -1, at_start
            while node >= 0:
                run = self.add(node, below)
                for entry in range(run.start, run.stop):
                    column = self.tree.flat.columns[entry]
                    compete(&lead, column, start[column] + self.totals[column])
                best[node], first[node], second[node] = lead.column, lead.first, lead.second
                node, below = self.above[node], node
            self.clear()
        return results

    def sums(self, const unsigned char[::1] wanted not None):
        """The data, indices and indptr of a CSR matrix of nodes, empty but at those ``wanted``."""
        if wanted.shape[0] != self.tree.flat.n_nodes:
            raise ValueError("There must be a flag for each node.")
        indptr = np.zeros(wanted.shape[0] + 1, dtype=np.int64)
        self.climb(wanted, indptr, None, None)
        n_entries = np.cumsum(indptr, out=indptr)[wanted.shape[0]]
        data, indices = np.empty(n_entries), np.empty(n_entries, dtype=np.int32)
        self.climb(wanted, indptr, data, indices)
        return data, indices, indptr

    cdef void climb(
        self,
        const unsigned char[::1] wanted,
        int64_t[::1] indptr,
        double[::1] data,
        int32_t[::1] indices,
    ) noexcept:
        """Write each wanted node's sums; without ``data``, count them."""
        cdef int32_t leaf, node, below
        cdef Py_ssize_t place
        for leaf in range(self.tree.flat.n_nodes):
            if self.tree.flat.nodes[leaf].right >= 0:
                continue
            node, below = leaf, -1
            while node >= 0:
                self.add(node, below)
                if wanted[node] and data is None:
                    indptr[node + 1] = self.n_met
                elif wanted[node]:
                    for place in range(self.n_met):
                        indices[indptr[node] + place] = self.met[place]
                        data[indptr[node] + place] = self.totals[self.met[place]]
                node, below = self.above[node], node
            self.clear()

    cdef inline Run add(self, int32_t node, int32_t below) noexcept:
        """Add the entries of a leaf, or of the child that is not ``below``, and return them."""
        cdef const int32_t* starts = self.tree.flat.starts
        cdef int32_t entry, column, other = node
        if below >= 0:
            other = self.tree.flat.nodes[node].right if below == node + 1 else node + 1
        cdef Run run = Run(starts[other], starts[self.ends[other]])
        for entry in range(run.start, run.stop):
            column = self.tree.flat.columns[entry]
            self.totals[column] += self.amounts[entry]
            if not self.is_met[column]:
                self.is_met[column], self.met[self.n_met] = True, column
                self.n_met += 1
        return run

    cdef inline void clear(self) noexcept:
        while self.n_met:
            self.n_met -= 1
            self.totals[self.met[self.n_met]] = self.is_met[self.met[self.n_met]] = 0


cdef struct Run:
    int32_t start
    int32_t stop


cdef struct Lead:
    int32_t column
    double first
    double second


cdef inline void compete(Lead* lead, int32_t column, double total) noexcept:
    """Totals only rise, so a column that is third can be forgotten until it rises again."""
    if column == lead.column:
        lead.first = total
    elif total > lead.first or (total == lead.first and column < lead.column):
        lead[0] = Lead(column, total, lead.first)
    else:
        lead.second = max(lead.second, total)
