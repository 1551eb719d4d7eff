from libc.stdint cimport int32_t, uint64_t


cdef extern from "simd/reconstruction.h" nogil:
    enum:
        TC_BLOCK

    ctypedef enum tc_rule:
        TC_STEEPEST
        TC_NEWTON
        TC_SQUARE

    ctypedef struct tc_scoring:
        tc_rule rule
        double l1_penalty, l2_penalty, least_curvature

    ctypedef struct tc_reconstruction:
        void (*evaluate)(
            const double*, const double*, const int32_t*, const double*, Py_ssize_t, int, double*,
            double*, double*,
        ) noexcept nogil
        void (*commit)(double*, const int32_t*, const double*, Py_ssize_t) noexcept nogil
        void (*project)(const double*, const double*, Py_ssize_t, double*) noexcept nogil
        void (*accumulate)(
            const double*, const int32_t*, const int32_t*, Py_ssize_t, double*
        ) noexcept nogil
        void (*complete)(double*, Py_ssize_t, Py_ssize_t, const double*) noexcept nogil
        void (*score_cuts)(
            const tc_scoring*, const double*, const double*, const double*, const double*,
            const int32_t*, Py_ssize_t, Py_ssize_t, double*,
        ) noexcept nogil
        void (*sum_masked)(
            const double*, const double*, const int32_t*, const uint64_t*, Py_ssize_t, Py_ssize_t,
            double*,
        ) noexcept nogil

    const tc_reconstruction* tc_reconstruction_for(int level)
