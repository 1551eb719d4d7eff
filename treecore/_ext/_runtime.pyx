"""What all extensions share: OpenMP, the SIMD level, scratch memory and the line to a job."""

import math
import os

import numpy as np

cimport cython
from cython cimport floating
from cython.parallel cimport parallel, prange
from libc.limits cimport INT_MAX
from libc.math cimport ceil
from libc.stdlib cimport calloc, free, malloc

from treecore._ext._simd cimport PAD

cdef enum:
    CACHE_LINE = 64
    CHUNK_BYTES = 1 << 16
    # From here on a buffer is a NumPy array: slower to make, but NumPy asks for huge pages.
    LARGE_BYTES = 1 << 16


cdef extern from "runtime.h" nogil:
    const char* TC_VERSION
    int TC_OPENMP
    int tc_max_threads()
    bint tc_release_threads()
    int tc_count_placed_cpus()

cdef extern from "simd/checks.h" nogil:
    enum:
        TC_HAS_NAN
        TC_HAS_INF

    ctypedef struct tc_checks:
        int (*non_finite32)(const float*, Py_ssize_t) noexcept nogil
        int (*non_finite64)(const double*, Py_ssize_t) noexcept nogil

    const tc_checks* tc_checks_for(int level)
    int tc_best_level()


VERSION = TC_VERSION.decode()
OPENMP_VERSION = TC_OPENMP
SIMD_LEVELS = ("baseline", "avx2", "avx512")[:tc_best_level() + 1]

cdef int level_in_use = tc_best_level()


cdef int simd_level() noexcept nogil:
    return level_in_use


def get_simd():
    return SIMD_LEVELS[level_in_use]


def set_simd(name):
    """Use another of the levels that this processor runs. Not while a job is running."""
    global level_in_use
    if name not in SIMD_LEVELS:
        raise ValueError(f"The SIMD level must be one of {SIMD_LEVELS} here, got {name!r}.")
    level_in_use = SIMD_LEVELS.index(name)


if os.environ.get("TREECORE_SIMD"):
    set_simd(os.environ["TREECORE_SIMD"])


def max_threads():
    return tc_max_threads()


def release_threads():
    """End the calling thread's OpenMP workers, and tell whether that was possible."""
    return tc_release_threads()


def count_placed_cpus():
    return tc_count_placed_cpus()


def run_in_team(int n_threads, task):
    """Call ``task()`` in each thread of the calling thread's team, itself included."""
    cdef list errors = []
    with nogil, parallel(num_threads=n_threads):
        call(task, errors)
    if errors:
        raise errors[0]


cdef void call(task, list errors) noexcept with gil:
    try:
        task()
    except BaseException as error:
        errors.append(error)


def find_non_finite(const floating[::1] values):
    """Whether there is a NaN among the values, and whether there is an infinity."""
    cdef const tc_checks* checks = tc_checks_for(level_in_use)
    cdef int found = 0
    if values.shape[0]:
        with nogil:
            if floating is float:
                found = checks.non_finite32(&values[0], values.shape[0])
            else:
                found = checks.non_finite64(&values[0], values.shape[0])
    return found & TC_HAS_NAN != 0, found & TC_HAS_INF != 0


def aligned_zeros(shape, dtype):
    """Zeros that start at a cache line, and share none with other memory."""
    n_bytes = (math.prod(shape) if isinstance(shape, tuple) else shape) * np.dtype(dtype).itemsize
    memory = np.zeros(n_bytes + 2 * CACHE_LINE, np.uint8)
    cdef unsigned char[::1] view = memory
    start = CACHE_LINE - <size_t>&view[0] % CACHE_LINE
    return memory[start:start + n_bytes].view(dtype).reshape(shape)


cdef class Pool:
    """Aligned buffers that live as long as the pool. Pages that are never touched cost nothing."""

    def __cinit__(self):
        self.arrays = []

    def __dealloc__(self):
        arena_clear(&self.blocks)

    cdef void* take(self, Py_ssize_t count, size_t size, bint zeroed=False) except NULL:
        """Room for `count` items and the padding of the row functions."""
        return self.aligned((<object>count + PAD) * size, zeroed)

    cdef void* zeros(self, Py_ssize_t n_bytes) except NULL:
        return self.aligned(n_bytes, True)

    cdef void** per_thread(self, int n_threads, Py_ssize_t n_bytes, bint zeroed=False) except NULL:
        cdef void** buffers = <void**>self.take(n_threads, sizeof(void*))
        cdef int thread
        for thread in range(n_threads):
            buffers[thread] = self.aligned(n_bytes, zeroed)
        return buffers

    cdef void* aligned(self, n_bytes, bint zeroed) except NULL:
        cdef unsigned char[::1] view
        cdef unsigned char* start
        room = n_bytes + 2 * CACHE_LINE
        if 0 <= n_bytes < LARGE_BYTES:
            start = <unsigned char*>add_chunk(&self.blocks, room, zeroed)
            if start == NULL:
                raise MemoryError("There is no memory left for scratch space.")
        else:
            self.arrays.append((np.zeros if zeroed else np.empty)(room, dtype=np.uint8))
            view = self.arrays[len(self.arrays) - 1]
            start = &view[0]
        return start + (-<size_t>start & (CACHE_LINE - 1))


cdef void* add_chunk(Arena* arena, size_t n_bytes, bint zeroed) noexcept nogil:
    cdef void** chunk = <void**>(calloc(n_bytes + 8, 1) if zeroed else malloc(n_bytes + 8))
    if chunk == NULL:
        arena.failed = True
        return NULL
    chunk[0] = arena.chunk
    arena.chunk, arena.used, arena.size = chunk, 0, n_bytes
    return <char*>chunk + 8


cdef void* arena_take(Arena* arena, size_t n_bytes) noexcept nogil:
    """Uninitialised bytes at a multiple of 8, or NULL."""
    n_bytes = (n_bytes + 7) & ~<size_t>7
    if arena.chunk == NULL or arena.used + n_bytes > arena.size:
        if add_chunk(arena, max(<size_t>CHUNK_BYTES, n_bytes), False) == NULL:
            return NULL
    arena.used += n_bytes
    return <char*>arena.chunk + 8 + arena.used - n_bytes


cdef void arena_clear(Arena* arena) noexcept nogil:
    cdef void** chunk
    while arena.chunk != NULL:
        chunk, arena.chunk = arena.chunk, <void**>arena.chunk[0]
        free(chunk)
    arena.failed = False


cdef class Arenas:
    """An arena for each thread, cleared when this is dropped."""

    def __cinit__(self, int n_threads):
        # Not from a Pool, which the garbage collector could free before `__dealloc__` runs.
        self.each = <Arena*>calloc(n_threads, sizeof(Arena))
        if self.each == NULL:
            raise MemoryError("There is no memory left for scratch space.")
        self.n_threads = n_threads

    def __dealloc__(self):
        cdef int thread
        for thread in range(self.n_threads):
            arena_clear(self.each + thread)
        free(self.each)

    cdef int check(self) except -1:
        cdef int thread
        for thread in range(self.n_threads):
            if self.each[thread].failed:
                raise MemoryError("There is no memory left for scratch space.")
        return 0


cdef class Monitor:
    """What a running job and the thread that waits for it share: a stop flag and a counter."""

    def stop(self):
        tc_atomic_add(&self.pulse.stop, 1)

    def advance(self, int64_t amount):
        advance(&self.pulse, amount)

    def check(self):
        """Raise if the job was stopped, and so may have left its results unfinished."""
        if stopped(&self.pulse):
            raise InterruptedError

    @property
    def done(self):
        return tc_atomic_load(&self.pulse.done)


include "team.pxi"
