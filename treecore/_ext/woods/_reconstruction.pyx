"""The passes of Reconstruction Trees over all outputs. Arrays of them are [block][row][BLOCK]."""

import numpy as np

cimport cython
from cython.parallel cimport prange, threadid
from libc.math cimport INFINITY, fabs, sqrt
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy, memset

from treecore._ext._runtime cimport Monitor, Pool, Pulse, simd_level, stopped, team_size


cdef extern from "simd/woods/reconstruction.h" nogil:
    enum:
        TC_BLOCK

    ctypedef enum tc_rule:
        TC_STEEPEST
        TC_NEWTON
        TC_SQUARE

    ctypedef struct tc_scoring:
        tc_rule rule
        double l1_penalty, l2_penalty, least_curvature

    ctypedef struct tc_reconstruction:
        void (*evaluate)(
            const double*, const double*, const int32_t*, const double*, Py_ssize_t, int, double*,
            double*, double*,
        ) noexcept nogil
        void (*commit)(double*, const int32_t*, const double*, Py_ssize_t) noexcept nogil
        void (*project)(const double*, const double*, Py_ssize_t, double*) noexcept nogil
        void (*accumulate)(
            const double*, const int32_t*, const int32_t*, Py_ssize_t, double*
        ) noexcept nogil
        void (*complete)(double*, Py_ssize_t, Py_ssize_t, const double*) noexcept nogil
        void (*score_cuts)(
            const tc_scoring*, const double*, const double*, const double*, const double*,
            const int32_t*, Py_ssize_t, Py_ssize_t, double*,
        ) noexcept nogil
        void (*sum_masked)(
            const double*, const double*, const int32_t*, const uint64_t*, Py_ssize_t, Py_ssize_t,
            double*,
        ) noexcept nogil

    const tc_reconstruction* tc_reconstruction_for(int level)


include "cuts.pxi"

BLOCK = TC_BLOCK

cdef enum:
    # A step that still raises the objective after this many halvings is not taken.
    MOST_HALVINGS = 8
    PROJECTED_ROWS = 128


def take_step(
    const double[:, :, ::1] targets, double[:, :, ::1] scores, const int32_t[::1] node,
    double[:, :, ::1] steps, bint is_log_loss, double l1_penalty, bint backtracks,
    double[:, :, ::1] gradients, double[:, :, ::1] curvatures, double[:, ::1] losses, int n_threads,
    Monitor monitor,
):
    """Add ``steps[block, node[row]]`` to the scores, and update the last three arrays.

    If it ``backtracks``, a column's steps are halved in place while they would raise its loss plus
    their penalty.
    """
    cdef const tc_reconstruction* kernels = tc_reconstruction_for(simd_level())
    cdef double[:, ::1] after = np.empty_like(losses)
    cdef Py_ssize_t block, n_rows = node.shape[0]
    cdef int attempt
    for block in prange(
        targets.shape[0], nogil=True, num_threads=team_size(n_threads), schedule="dynamic"
    ):
        for attempt in range(MOST_HALVINGS + 2):
            if stopped(&monitor.pulse):
                break
            kernels.evaluate(
                &targets[block, 0, 0], &scores[block, 0, 0], &node[0], &steps[block, 0, 0], n_rows,
                is_log_loss, &gradients[block, 0, 0], &curvatures[block, 0, 0], &after[block, 0],
            )
            if not backtracks or not shorten(
                &steps[block, 0, 0], steps.shape[1], &losses[block, 0], &after[block, 0],
                l1_penalty, 0.5 * (attempt < MOST_HALVINGS),
            ):
                kernels.commit(&scores[block, 0, 0], &node[0], &steps[block, 0, 0], n_rows)
                memcpy(&losses[block, 0], &after[block, 0], TC_BLOCK * sizeof(double))
                break


cdef bint shorten(
    double* steps, Py_ssize_t n_nodes, const double* before, const double* after, double l1_penalty,
    double factor,
) noexcept nogil:
    """Scale the columns whose objective would rise, and return whether there were any."""
    cdef Py_ssize_t j, node
    cdef double size
    cdef bint found = False
    for j in range(TC_BLOCK):
        size = 0
        for node in range(n_nodes):
            size += fabs(steps[node * TC_BLOCK + j])
        if size > 0 and after[j] + l1_penalty * size > before[j]:
            found = True
            for node in range(n_nodes):
                steps[node * TC_BLOCK + j] *= factor
    return found


def project(
    const double[:, :, ::1] values, const double[:, :, :, ::1] basis, double[:, :, ::1] out,
    int n_threads, Monitor monitor,
):
    """``out[plane] += sum over blocks of values[block] @ basis[plane, block]``."""
    cdef const tc_reconstruction* kernels = tc_reconstruction_for(simd_level())
    cdef Py_ssize_t first, block, plane, n_rows = values.shape[1]
    for first in prange(
        0, n_rows, PROJECTED_ROWS, nogil=True, num_threads=team_size(n_threads), schedule="guided"
    ):
        if stopped(&monitor.pulse):
            continue
        for block in range(values.shape[0]):
            for plane in range(basis.shape[0]):
                kernels.project(
                    &values[block, first, 0], &basis[plane, block, 0, 0],
                    min(<Py_ssize_t>PROJECTED_ROWS, n_rows - first), &out[plane, first, 0],
                )


def sum_masked(
    const double[:, :, ::1] gradients, const double[:, :, ::1] curvatures, const int32_t[::1] order,
    const int64_t[::1] starts, const uint64_t[:, ::1] masks, const int64_t[::1] word_starts,
    int n_threads, Monitor monitor,
):
    """The sums of both arrays over each mask's rows, as [node][block][mask][2][BLOCK].

    A node's rows start at ``order[starts[node]]``, and its masks at ``masks[word_starts[node]]``.
    """
    cdef const tc_reconstruction* kernels = tc_reconstruction_for(simd_level())
    cdef Py_ssize_t block, node, n_nodes = starts.shape[0], n_masks = masks.shape[1]
    result = np.zeros((n_nodes, gradients.shape[0], n_masks, 2, TC_BLOCK))
    cdef double[:, :, :, :, ::1] sums = result
    for block in prange(
        gradients.shape[0], nogil=True, num_threads=team_size(n_threads), schedule="dynamic"
    ):
        for node in range(n_nodes):
            if not stopped(&monitor.pulse):
                kernels.sum_masked(
                    &gradients[block, 0, 0], &curvatures[block, 0, 0], &order[starts[node]],
                    &masks[word_starts[node], 0], word_starts[node + 1] - word_starts[node],
                    n_masks, &sums[node, block, 0, 0, 0],
                )
    return result


def write_paths(
    const int32_t[:, ::1] leaves, const int32_t[::1] first_nodes, const int32_t[::1] parent,
    const int64_t[::1] row_ends, int32_t[::1] out, int n_threads, Monitor monitor,
):
    """List the nodes that each row passes, in rising order, up to its end in ``out``."""
    cdef Py_ssize_t row, tree
    cdef int64_t place
    cdef int32_t node
    for row in prange(leaves.shape[0], nogil=True, num_threads=n_threads, schedule="static"):
        if stopped(&monitor.pulse):
            continue
        place = row_ends[row]
        for tree in range(leaves.shape[1] - 1, -1, -1):
            node = first_nodes[tree] + leaves[row, tree]
            while node >= 0:
                place = place - 1
                out[place] = node
                node = parent[node]
