from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t


cdef extern from "simd/node.h" nogil:
    ctypedef struct Node "tc_node":
        double threshold
        uint32_t test
        int32_t right

    enum:
        FEATURE_BITS "TC_FEATURE_BITS"
        SET_GOES_RIGHT "TC_SET_GOES_RIGHT"
        SET_IS_MASK "TC_SET_IS_MASK"
        SET_IS_LIST "TC_SET_IS_LIST"
        MASK_CODES "TC_MASK_CODES"
        MISSING_LEFT_SHIFT "TC_MISSING_LEFT_SHIFT"

    int goes_right "tc_goes_right"(const Node* node, const int32_t* sets, double x, bint has_sets)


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
    int32_t max_depth
    int has_sets  # the flags of the kinds of set that occur


cdef class CheckedTree:
    cdef Flat flat
    cdef object arrays
    cdef readonly int max_depth


cdef inline void add_values(
    const Flat* tree, const int32_t* at, Py_ssize_t n_rows, double* sums, Py_ssize_t stride
) noexcept nogil:
    """Add the values of node at[row] to that row of `sums`."""
    cdef Py_ssize_t row, i, width = tree.width
    if tree.starts != NULL:
        for row in range(n_rows):
            for i in range(tree.starts[at[row]], tree.starts[at[row] + 1]):
                sums[row * stride + tree.columns[i]] += tree.values[i]
    elif width == 1:
        for row in range(n_rows):
            sums[row * stride] += tree.values[at[row]]
    else:
        for row in range(n_rows):
            for i in range(width):
                sums[row * stride + i] += tree.values[at[row] * width + i]
