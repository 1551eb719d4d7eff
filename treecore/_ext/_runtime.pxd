from libc.stdint cimport int64_t


cdef extern from "runtime.h" nogil:
    int64_t tc_atomic_load(int64_t* counter)
    int64_t tc_atomic_add(int64_t* counter, int64_t amount)


ctypedef struct Pulse:
    int64_t stop
    int64_t done


# For what is found to be needed only without the GIL, such as nodes: one thread's memory, handed
# out piece by piece and freed at once by `arena_clear`. All zeros is an empty arena.
ctypedef struct Arena:
    void** chunk  # begins with a pointer to the chunk before
    size_t used
    size_t size
    bint failed  # whether `arena_take` has returned NULL
    char[64] apart  # keeps each thread's arena on its own cache line


cdef class Monitor:
    cdef Pulse pulse


# Scratch memory comes from a Pool, with the GIL and before any parallel loop:
#
#     cdef Pool pool = Pool()
#     cdef double* sums = <double*>pool.take(n, sizeof(double), True)  # True: zeroed
#     cdef void** tiles = pool.per_thread(n_threads, n_bytes)
#
# Nothing is freed by hand: buffers last as long as the pool, so keep it in a local or an attribute.
# Failure raises MemoryError. Each buffer starts a cache line and shares none with another. For an
# array that Python reads too, there is `aligned_zeros`.
cdef class Pool:
    cdef list arrays
    cdef Arena blocks

    cdef void* take(self, Py_ssize_t count, size_t size, bint zeroed=*) except NULL
    cdef void* zeros(self, Py_ssize_t n_bytes) except NULL
    cdef void** per_thread(self, int n_threads, Py_ssize_t n_bytes, bint zeroed=*) except NULL
    cdef void* aligned(self, n_bytes, bint zeroed) except NULL


cdef class Arenas:
    cdef Arena* each
    cdef int n_threads

    cdef int check(self) except -1


cdef void* arena_take(Arena* arena, size_t n_bytes) noexcept nogil
cdef void arena_clear(Arena* arena) noexcept nogil
cdef int simd_level() noexcept nogil


cdef inline bint stopped(Pulse* pulse) noexcept nogil:
    """Whether to return early; the result is then thrown away. Safe in any thread."""
    return tc_atomic_load(&pulse.stop) != 0


cdef inline void advance(Pulse* pulse, int64_t amount) noexcept nogil:
    """Count work done, for the progress bar. Safe in any thread."""
    tc_atomic_add(&pulse.done, amount)


cdef inline Py_ssize_t count_blocks(Py_ssize_t total, Py_ssize_t size) noexcept nogil:
    return (total + size - 1) // size


# How many of `n_threads` have a core to run on. A parallel loop that is one of many short ones says
# `num_threads=team_size(n_threads)`, and then does not stall on a busy machine. See team.pxi.
cdef int team_size(int n_threads) noexcept nogil
# The same, for a loop of about `work` nanoseconds, which may be a long one.
cdef int team_size_for(double work, int n_threads) noexcept nogil
