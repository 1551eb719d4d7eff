cimport cython

from treecore._ext._runtime cimport Pool
from treecore._ext.woods._boltzmann cimport Forest, tc_forest, tc_noise, tc_tile
from treecore._ext.woods._boltzmann_steps cimport Stepper


@cython.final
cdef class Slabs:
    cdef Stepper stepper
    cdef Forest forest
    cdef Pool pool
    cdef tc_forest* parts
    cdef Py_ssize_t* starts
    cdef char* terms
    cdef Py_ssize_t n_slabs, term_bytes

    cdef void meet(
        self, const tc_tile* data, const tc_tile* samples, tc_tile hidden, int n_rows,
        tc_noise* noise,
    ) noexcept nogil
    cdef void meet_share(
        self, int share, const tc_tile* data, const tc_tile* samples, tc_tile hidden, int n_rows,
        tc_noise noise, tc_noise* noise_after,
    ) noexcept nogil
    cdef void up(self, bint of_samples, void* outcomes) noexcept nogil
    cdef inline tc_tile cut(self, const tc_tile* tile, Py_ssize_t slab) noexcept nogil
    cdef inline char* term(self, bint of_samples, Py_ssize_t slab) noexcept nogil
