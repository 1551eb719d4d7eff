# The functions of simd/cart/histograms.h, which describes them.

from libc.stdint cimport int32_t, uint8_t, uint32_t


cdef extern from "simd/cart/histograms.h" nogil:
    enum:
        GROUP "TC_GROUP"
        MOST_PAIRS "TC_MOST_PAIRS"

    ctypedef struct tc_group:
        const uint8_t* codes
        Py_ssize_t start
        int n_codes
        int n_features
        bint has_missing
        bint categorical
        int32_t* features

    ctypedef struct tc_targets:
        const double* y
        const int32_t* labels
        const double* weights
        int n_pairs
        bint is_tally

    ctypedef struct tc_parent:
        int n_pairs
        bint of_classes
        bint entropy
        bint is_tally
        double n_rows
        double fewest_rows
        double weight
        double* totals
        double least
        double bar

    ctypedef struct tc_histograms:
        double add_rows(
            const tc_targets*, const uint32_t*, Py_ssize_t, double, double, const tc_group*,
            Py_ssize_t, double*,
        ) noexcept nogil
        void subtract(double*, const double*, Py_ssize_t) noexcept nogil
        void bound(const double*, int, bint, tc_parent*, double*) noexcept nogil

    const tc_histograms* tc_histograms_for(int level)
