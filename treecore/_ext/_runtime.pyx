"""The state that all extensions share: OpenMP, the SIMD level, and the line to a running job."""

import math
import os

import numpy as np

from cython cimport floating


cdef extern from "runtime.h" nogil:
    const char* TC_VERSION
    int TC_OPENMP
    int tc_max_threads()
    bint tc_release_threads()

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
    cdef size_t line = 64
    n_bytes = (math.prod(shape) if isinstance(shape, tuple) else shape) * np.dtype(dtype).itemsize
    memory = np.zeros(n_bytes + 2 * line, np.uint8)
    cdef unsigned char[::1] view = memory
    start = line - <size_t>&view[0] % line
    return memory[start:start + n_bytes].view(dtype).reshape(shape)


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
    def stopped(self):
        return stopped(&self.pulse)

    @property
    def done(self):
        return tc_atomic_load(&self.pulse.done)
