from libc.stdint cimport int32_t, int64_t, uint64_t

from treecore._ext._random cimport scramble


cdef inline uint64_t bin_key(int32_t bin) noexcept nogil:
    """A cell's key is the sum of these, so taking one away gives the key of a line."""
    return scramble(<uint64_t>bin + 0x9E3779B97F4A7C15ULL)


cdef inline uint64_t cell_key(const int32_t* bins, int64_t start, int64_t stop) noexcept nogil:
    cdef uint64_t key = 0
    cdef int64_t i
    for i in range(start, stop):
        key += bin_key(bins[i])
    return key


cdef inline Py_ssize_t table_size(Py_ssize_t n_keys) noexcept nogil:
    """A power of two that leaves a hash table at most half full."""
    cdef Py_ssize_t size = 4
    while size < 2 * n_keys:
        size *= 2
    return size
