# simd/cart/block.h describes these.

from libc.stdint cimport int32_t, uint8_t, uint32_t, uint64_t


cdef extern from "simd/cart/block.h" nogil:
    enum:
        BLOCK_ROWS "TC_BLOCK_ROWS"
        BLOCK_CODES "TC_BLOCK_CODES"

    ctypedef struct tc_order:
        const uint8_t* narrow
        const uint32_t* wide
        uint32_t missing_code
        uint8_t categorical
        uint8_t has_penalty

    ctypedef struct tc_row_block:
        tc_order* orders
        bint by_class
        double tie
        Py_ssize_t min_leaf_rows
        uint64_t number
        double min_leaf_weight
        uint32_t[64] rows
        double[64] weights
        double[64] y
        uint64_t[64] classmates
        uint64_t node
        int n
        double weight
        double mean
        double loss
        double tolerance

    ctypedef struct tc_block_cut:
        int32_t feature
        bint missing_left
        uint32_t low_code
        uint32_t high_code
        uint64_t left
        int n_left
        double score
        double penalty
        double left_weight
        int n_levels
        int n_left_levels
        uint32_t[64] levels

    ctypedef struct tc_blocks:
        bint summarize(tc_row_block*, uint64_t) noexcept nogil
        bint search(tc_row_block*, const int32_t*, Py_ssize_t, tc_block_cut*) noexcept nogil

    const tc_blocks* tc_blocks_for(int level)
