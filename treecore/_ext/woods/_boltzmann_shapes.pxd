from libc.stdint cimport int32_t, int64_t


cdef class Numbering:
    cdef int32_t[::1] first, following
    cdef int64_t[::1] skip, counts
