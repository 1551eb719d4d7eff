from libc.stdint cimport uint8_t

from treecore._ext._memory cimport Pool
from treecore._ext.cart._growth cimport Growth


cdef class Grower:
    cdef Growth growth
    cdef Pool pool
    cdef object inputs
    cdef uint8_t* counts
    cdef bint owns, spent
