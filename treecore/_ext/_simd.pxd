# The row functions of simd/cart/rows.h and simd/cart/gains.h, which describe them.

from libc.stdint cimport int32_t, uint8_t, uint32_t, uint64_t


cdef extern from "simd/cart/rows.h" nogil:
    enum:
        PAD "TC_PAD"
        SHORT_SORT "TC_SHORT_SORT"

    ctypedef struct tc_rows:
        Py_ssize_t partition(uint32_t*, Py_ssize_t, const uint8_t*, uint32_t*) noexcept nogil
        void sort_short(const uint64_t*, Py_ssize_t, int, uint64_t*) noexcept nogil
        void add_items(
            const uint32_t*, Py_ssize_t, const uint8_t*, const uint32_t*, Py_ssize_t,
            const double*, Py_ssize_t, double*, uint8_t*,
        ) noexcept nogil
        void add_totals(
            const int32_t*, const double*, Py_ssize_t, Py_ssize_t, double*
        ) noexcept nogil
        void add_classes(
            const uint32_t* rows, Py_ssize_t n, const uint8_t* narrow, const uint32_t* wide,
            Py_ssize_t n_codes, const int32_t*, const double*, Py_ssize_t, double*, uint8_t*,
        ) noexcept nogil
        Py_ssize_t list_seen(uint8_t*, Py_ssize_t, uint32_t*) noexcept nogil

    const tc_rows* tc_rows_for(int level)
    int trailing_zeros "tc_trailing_zeros"(uint64_t nonzero)
    int bit_length "tc_bit_length"(uint64_t)
    void prefetch "tc_prefetch"(const void* address)


cdef enum:
    PREFETCH_AHEAD = 24  # steps of a loop whose reads are scattered


cdef extern from "simd/cart/gains.h" nogil:
    ctypedef struct tc_moments:
        double center
        double drift
        double loss
        bint varies

    ctypedef struct tc_row_values:
        const double* y
        const uint8_t* labels
        const double* weights
        const uint8_t* counts
        const double* multiples

    ctypedef struct tc_gains:
        tc_moments moments(const double*, const double*, Py_ssize_t, double) noexcept nogil
        void running_sums(
            const uint32_t*, Py_ssize_t, const double*, const double*, double, double, double*
        ) noexcept nogil
        void running_weights(
            const uint32_t*, Py_ssize_t, const double*, const uint8_t*, double, double*, double*
        ) noexcept nogil
        bint running_squared(
            const uint32_t*, Py_ssize_t, const tc_row_values*, const tc_moments*, double, double,
            const double*, double*, double*,
        ) noexcept nogil
        void add_squared(
            const double*, const double*, Py_ssize_t, double, double, double*
        ) noexcept nogil
        void add_poisson(
            const double*, const double*, Py_ssize_t, double, double, double, double*
        ) noexcept nogil
        void add_gini(
            const double*, const double*, const double*, Py_ssize_t, double, double, double*
        ) noexcept nogil
        void add_split_entropy(const double*, Py_ssize_t, double, double, double*) noexcept nogil
        void entropy_terms(const double*, const double*, Py_ssize_t, double*) noexcept nogil
        double largest(const double*, Py_ssize_t) noexcept nogil
        Py_ssize_t first_at_least(const double*, double) noexcept nogil
        double sum_of_smaller(const double*, const double*, Py_ssize_t) noexcept nogil

    const tc_gains* tc_gains_for(int level)
