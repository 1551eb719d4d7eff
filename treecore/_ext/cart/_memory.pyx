"""Scratch memory for structs of pointers."""

import numpy as np

from treecore._ext._simd cimport PAD

cdef enum:
    CACHE_LINE = 64


cdef class Pool:
    """Arrays that live as long as the pool. Pages that are never touched cost nothing."""

    def __cinit__(self):
        self.arrays = []

    cdef void* take(self, Py_ssize_t count, size_t size, bint zeroed=False) except NULL:
        """Room for `count` items and the padding of the row functions, on lines of its own."""
        n_bytes = (<object>count + PAD) * size + 2 * CACHE_LINE
        array = (np.zeros if zeroed else np.empty)(n_bytes, dtype=np.uint8)
        self.arrays.append(array)
        cdef unsigned char[::1] view = array
        return &view[0] + (-<size_t>&view[0] & (CACHE_LINE - 1))
