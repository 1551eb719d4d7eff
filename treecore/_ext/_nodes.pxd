from libc.stdint cimport int32_t, uint32_t


# Nodes are in preorder, so the left child of node i is i + 1.
ctypedef struct Node:
    double threshold
    uint32_t test  # the feature, under the flags below
    int32_t right  # -1 at a leaf, whose other fields are 0


cdef enum:
    FEATURE_BITS = 0x0FFFFFFF
    SET_GOES_RIGHT = 0x10000000
    # The test is "x is in a set of codes". A small set is the bits of the integer `threshold`;
    # any other is at sets[threshold], as its length and then its codes in rising order.
    SET_IS_MASK = 0x20000000
    SET_IS_LIST = 0x40000000
    MASK_CODES = 53
    MISSING_LEFT_SHIFT = 31


# A checked tree. Its values are dense, `width` a node, if `starts` is NULL. Otherwise node i has
# the entries starts[i] to starts[i + 1] of `columns` and `values`.
ctypedef struct Flat:
    const Node* nodes
    const int32_t* sets
    const double* values
    const int32_t* starts
    const int32_t* columns
    int32_t n_nodes
    int32_t n_features
    int32_t width
    bint has_sets


cdef class CheckedTree:
    cdef Flat flat
    cdef object arrays
    cdef readonly int max_depth
