"""The sum over all hidden states of a Boltzmann forest, with the visible bits summed out."""

import numpy as np

from cython.parallel cimport prange, threadid
from libc.string cimport memcpy

from treecore._ext._runtime cimport Monitor, advance, simd_level, stopped


cdef extern from "simd/partition.h" nogil:
    enum:
        TC_PANEL

    ctypedef struct tc_partition:
        void (*exponentiate)(const double*, Py_ssize_t, double*) noexcept nogil
        void (*add_softplus)(const double*, const double*, Py_ssize_t, double*) noexcept nogil
        void (*add_log_product)(
            const double*, const double*, Py_ssize_t, Py_ssize_t, double*
        ) noexcept nogil
        double (*log_sum_exp)(const double*, Py_ssize_t) noexcept nogil

    const tc_partition* tc_partition_for(int level)


PANEL = TC_PANEL

cdef enum:
    # Outer states that use a panel while it is in L1.
    GROUP = 8


def sum_inner_states(
    const double[::1] base,
    const double[:, :, ::1] outer,
    const double[:, :, ::1] panels,
    const double[::1] inner_scores,
    Py_ssize_t span,
    double[::1] out,
    int n_threads,
    Monitor monitor,
):
    """For each state of the outer trees, the log of its weight summed over the inner states.

    ``base`` and each ``outer[tree, cluster]`` are visible logits followed by a hidden score.
    ``panels[panel, feature, state]`` holds the inner states' logits if ``span`` is 0. Otherwise it
    holds their exponentials, and a product of ``span`` factors cannot overflow.
    """
    cdef const tc_partition* kernels = tc_partition_for(simd_level())
    cdef Py_ssize_t n_features = panels.shape[1], n_inner = inner_scores.shape[0]
    cdef double[:, :, ::1] logits = np.empty((n_threads, GROUP, n_features + 1))
    cdef double[:, :, ::1] weights = np.empty((n_threads, GROUP, n_inner))
    cdef Py_ssize_t first, n, i, panel
    cdef double* row
    cdef int thread
    for first in prange(
        0, out.shape[0], GROUP, nogil=True, num_threads=n_threads, schedule="guided"
    ):
        if stopped(&monitor.pulse):
            continue
        thread = threadid()
        n = min(<Py_ssize_t>GROUP, out.shape[0] - first)
        for i in range(n):
            row = &logits[thread, i, 0]
            memcpy(row, &base[0], base.shape[0] * sizeof(double))
            add_outer_state(outer, first + i, row)
            if span:
                kernels.exponentiate(row, n_features, row)
            memcpy(&weights[thread, i, 0], &inner_scores[0], n_inner * sizeof(double))
        for panel in range(panels.shape[0]):
            for i in range(n):
                row = &weights[thread, i, panel * TC_PANEL]
                if span:
                    kernels.add_log_product(
                        &logits[thread, i, 0], &panels[panel, 0, 0], n_features, span, row
                    )
                else:
                    kernels.add_softplus(
                        &logits[thread, i, 0], &panels[panel, 0, 0], n_features, row
                    )
        for i in range(n):
            out[first + i] = (
                logits[thread, i, n_features] + kernels.log_sum_exp(&weights[thread, i, 0], n_inner)
            )
        advance(&monitor.pulse, n)


cdef inline void add_outer_state(
    const double[:, :, ::1] outer, Py_ssize_t state, double* row
) noexcept nogil:
    """The digits of ``state``, lowest first, are the clusters of the outer trees."""
    cdef Py_ssize_t tree, j
    cdef const double* path
    for tree in range(outer.shape[0]):
        path = &outer[tree, state % outer.shape[1], 0]
        state //= outer.shape[1]
        for j in range(outer.shape[2]):
            row[j] += path[j]
