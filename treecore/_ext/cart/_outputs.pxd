# The functions of simd/cart/outputs.h, which describes them.

from libc.stdint cimport uint32_t


cdef extern from "simd/cart/outputs.h" nogil:
    ctypedef struct tc_channels:
        const double* values
        Py_ssize_t stride
        Py_ssize_t width
        Py_ssize_t n_classes
        const double* centers
        const double* totals
        double weight
        double* excess

    ctypedef struct tc_outputs:
        void moments(
            const double*, Py_ssize_t, const uint32_t*, Py_ssize_t, const double*, double, double*,
            double*,
        ) noexcept nogil
        void score_rows(
            const tc_channels*, const uint32_t*, Py_ssize_t, const double*, const double*, double*
        ) noexcept nogil
        void score_bins(
            const tc_channels*, const uint32_t*, Py_ssize_t, const double*, double*
        ) noexcept nogil

    const tc_outputs* tc_outputs_for(int level)
    Py_ssize_t padded "tc_padded"(Py_ssize_t width)
