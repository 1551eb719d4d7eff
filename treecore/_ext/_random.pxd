# SplitMix64 streams. A stream is keyed by what it serves (a tree, a node, a chain), never by the
# thread that runs it, so results do not depend on the number of threads.

from libc.stdint cimport uint32_t, uint64_t


cdef inline uint64_t scramble(uint64_t z) noexcept nogil:
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ULL
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBULL
    return z ^ (z >> 31)


cdef inline uint64_t substream(uint64_t seed, uint64_t key) noexcept nogil:
    """The seed of an independent stream."""
    return scramble(seed ^ scramble(key + 0x9E3779B97F4A7C15ULL))


cdef inline uint64_t next_bits(uint64_t* state) noexcept nogil:
    state[0] += 0x9E3779B97F4A7C15ULL
    return scramble(state[0])


cdef inline double next_uniform(uint64_t* state) noexcept nogil:
    """A number in [0, 1)."""
    return (next_bits(state) >> 11) * (1.0 / 9007199254740992.0)


cdef inline uint32_t next_below(uint64_t* state, uint32_t bound) noexcept nogil:
    """An integer in [0, bound): the top word of a 64 x 32 bit product, so the bias is < 2^-32."""
    cdef uint64_t bits = next_bits(state)
    return <uint32_t>(((bits >> 32) * bound + ((<uint32_t>bits * <uint64_t>bound) >> 32)) >> 32)
