"""Merge rows into cells, and total their targets over cells or nodes.

Totals are summed in row order on one thread, so they do not depend on the number of threads.
"""

import numpy as np

from cython.parallel cimport prange
from libc.string cimport memcmp, memmove

from treecore._ext._runtime cimport Monitor, stopped


def merge_rows(
    int64_t[::1] starts not None, int32_t[::1] bins not None, int n_threads,
    Monitor monitor not None,
):
    """Keep one of each set of equal rows, in place. Return each row's cell, and how many there are.

    Row i is bins[starts[i]:starts[i + 1]]. Cells are numbered as they first appear.
    """
    cdef Py_ssize_t row, slot, n_rows = starts.shape[0] - 1, mask = table_size(n_rows) - 1
    result = np.zeros(n_rows, dtype=np.int32)
    cdef int32_t[::1] cell_of = result
    cdef uint64_t[::1] keys = np.empty(n_rows, dtype=np.uint64)
    cdef int32_t[::1] table = np.full(mask + 1, -1, dtype=np.int32)
    cdef int32_t* entries = &bins[0] if bins.shape[0] else <int32_t*>&starts[0]
    cdef int32_t cell, n_cells = 0
    cdef int64_t start = 0, length

    for row in prange(n_rows, nogil=True, schedule="static", num_threads=n_threads):
        if not stopped(&monitor.pulse):
            keys[row] = cell_key(entries, starts[row], starts[row + 1])
    with nogil:
        for row in range(n_rows):
            if stopped(&monitor.pulse):
                break
            length = starts[row + 1] - start
            slot = keys[row] & mask
            while True:
                cell = table[slot]
                if cell < 0:
                    cell = table[slot] = n_cells
                    n_cells += 1
                    if cell != row:
                        keys[cell] = keys[row]
                        memmove(entries + starts[cell], entries + start, length * sizeof(int32_t))
                        starts[n_cells] = starts[cell] + length
                    break
                if (
                    keys[cell] == keys[row]
                    and starts[cell + 1] - starts[cell] == length
                    and not memcmp(
                        entries + starts[cell], entries + start, length * sizeof(int32_t)
                    )
                ):
                    break
                slot = (slot + 1) & mask
            cell_of[row] = cell
            start += length
    return result, n_cells


def sum_weights(
    const int32_t[::1] groups not None,
    const int32_t[::1] labels,
    const double[::1] weights,
    Py_ssize_t n_groups,
    Py_ssize_t n_labels,
):
    """The weight of each label in each group. By default labels are 0 and weights are 1."""
    result = np.zeros((n_groups, n_labels))
    cdef double[:, ::1] totals = result
    cdef bint labelled = labels is not None, weighted = weights is not None
    cdef Py_ssize_t i
    with nogil:
        for i in range(groups.shape[0]):
            totals[groups[i], labels[i] if labelled else 0] += weights[i] if weighted else 1.0
    return result


def sum_moments(
    const int32_t[::1] groups not None,
    const double[::1] values not None,
    const double[::1] weights,
    Py_ssize_t n_groups,
    double scale=1,
):
    """Each group's weight, mean and sum of squared deviations, for ``scale * values``.

    Sums are taken around a group's first value, so equal values give exactly that mean.
    """
    result = np.zeros((n_groups, 4))
    cdef double[:, ::1] totals = result
    cdef double* total
    cdef bint weighted = weights is not None
    cdef Py_ssize_t i
    cdef double weight, gap
    with nogil:
        for i in range(groups.shape[0]):
            total = &totals[groups[i], 0]
            if total[0] == 0:
                total[3] = scale * values[i]
            weight = weights[i] if weighted else 1.0
            gap = scale * values[i] - total[3]
            total[0] += weight
            total[1] += weight * gap
            total[2] += weight * gap * gap
        for i in range(n_groups):
            total = &totals[i, 0]
            if total[0] > 0:
                total[2] = max(total[2] - total[1] / total[0] * total[1], 0.0)
                # Whole numbers are rounded once only, so their equal means come out equal.
                total[1] = (total[3] * total[0] + total[1]) / total[0] if total[1] else total[3]
    return result[:, :3]


def merge_moments(double[:, :] moments not None, const int32_t[:] right not None):
    """Fill in `sum_moments` of the inner nodes of a tree in preorder, from those of its leaves."""
    cdef Py_ssize_t node, heavy, light
    cdef double gap, share
    with nogil:
        for node in range(right.shape[0] - 1, -1, -1):
            if right[node] < 0:
                continue
            heavy, light = node + 1, right[node]
            if moments[light, 0] > moments[heavy, 0]:
                heavy, light = light, heavy
            moments[node, 0] = moments[heavy, 0] + moments[light, 0]
            share = moments[light, 0] / moments[node, 0]
            gap = moments[light, 1] - moments[heavy, 1]
            moments[node, 1] = moments[heavy, 1] + share * gap
            moments[node, 2] = (
                moments[heavy, 2] + moments[light, 2] + moments[heavy, 0] * share * gap * gap
            )


def majorities(
    const int64_t[::1] starts not None,
    const int32_t[::1] labels not None,
    const double[::1] weights not None,
    double tolerance,
):
    """The heaviest label of each row of a CSR matrix; the first of those within the tolerance."""
    result = np.empty(starts.shape[0] - 1)
    cdef double[::1] winners = result
    cdef Py_ssize_t row, i, best
    with nogil:
        for row in range(winners.shape[0]):
            best = starts[row]
            for i in range(best + 1, starts[row + 1]):
                if weights[i] > weights[best] * (1 + tolerance):
                    best = i
            winners[row] = labels[best]
    return result
