"""Scratch memory for structs of pointers."""

import numpy as np

from treecore._ext._simd cimport PAD

cdef enum:
    CACHE_LINE = 64


cdef class Pool:
    """Aligned buffers that live as long as the pool. Pages that are never touched cost nothing."""

    def __cinit__(self):
        self.arrays = []

    cdef void* take(self, Py_ssize_t count, size_t size, bint zeroed=False) except NULL:
        """Room for `count` items and the padding of the row functions, on lines of its own."""
        return self.aligned((<object>count + PAD) * size + CACHE_LINE, zeroed)

    cdef void* zeros(self, Py_ssize_t n_bytes) except NULL:
        return self.aligned(n_bytes, True)

    cdef void* aligned(self, n_bytes, bint zeroed) except NULL:
        array = (np.zeros if zeroed else np.empty)(n_bytes + CACHE_LINE, dtype=np.uint8)
        self.arrays.append(array)
        cdef unsigned char[::1] view = array
        return &view[0] + (-<size_t>&view[0] & (CACHE_LINE - 1))
