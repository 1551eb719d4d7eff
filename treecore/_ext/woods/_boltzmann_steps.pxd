cimport cython
from libc.stdint cimport int64_t

from treecore._ext._runtime cimport Pool, Pulse
from treecore._ext.woods._boltzmann cimport Forest, tc_batch, tc_optimizer, tc_workspace


@cython.final
cdef class Stepper:
    cdef readonly int64_t n_updates, n_rows_seen
    cdef Forest forest
    cdef object feature_means, moments
    cdef Pool pool
    cdef tc_workspace* spaces
    cdef tc_batch batch
    cdef tc_optimizer optimizer
    cdef int n_threads

    cdef void reserve(self, Py_ssize_t n_tiles, int n_threads) except *
    cdef void record(self, Py_ssize_t slot, const void* values, int n_rows) noexcept nogil
    cdef void ascend(self, double rate, Pulse* pulse) noexcept nogil
