# A word is a 32-bit key above a 32-bit index, so that sorting moves both in one store.

from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcpy


cdef inline uint64_t word(uint64_t key, uint32_t index) noexcept nogil:
    return key << 32 | index


cdef inline uint32_t key_of(uint64_t word) noexcept nogil:
    return word >> 32


cdef inline uint32_t index_of(uint64_t word) noexcept nogil:
    return <uint32_t>word


cdef inline uint64_t order_key(double x) noexcept nogil:
    """An integer that orders as x does. The two zeros are equal, and NaN is last."""
    cdef double unsigned_zero = x + 0.0
    cdef uint64_t bits
    memcpy(&bits, &unsigned_zero, 8)
    return (bits ^ (-(bits >> 63) | 0x8000000000000000ULL)) | -<uint64_t>(x != x)


cdef uint64_t* sort_words(uint64_t* words, uint64_t* spare, Py_ssize_t n, int bits) noexcept nogil
cdef uint64_t* rank_keys(
    const uint64_t* keys, Py_ssize_t n, uint64_t* words, uint64_t* spare
) noexcept nogil
