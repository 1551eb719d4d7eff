from libc.stdint cimport int64_t


cdef extern from "runtime.h" nogil:
    int64_t tc_atomic_load(int64_t* counter)
    int64_t tc_atomic_add(int64_t* counter, int64_t amount)


ctypedef struct Pulse:
    int64_t stop
    int64_t done


cdef class Monitor:
    cdef Pulse pulse


cdef int simd_level() noexcept nogil


cdef inline bint stopped(Pulse* pulse) noexcept nogil:
    """Whether to return early; the result is then thrown away. Safe in any thread."""
    return tc_atomic_load(&pulse.stop) != 0


cdef inline void advance(Pulse* pulse, int64_t amount) noexcept nogil:
    """Count work done, for the progress bar. Safe in any thread."""
    tc_atomic_add(&pulse.done, amount)
