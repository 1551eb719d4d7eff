from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t


cdef extern from "simd/tree/node.h" nogil:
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


cdef inline bint tests_set(const Node* node) noexcept nogil:
    return node.test & (SET_IS_MASK | SET_IS_LIST) != 0


# The one node packer. A builder sets `right`, and at an inner node `test` from pack_test, then
# either `threshold` or pack_set.

cdef inline uint32_t pack_test(Py_ssize_t feature, bint missing_left) noexcept nogil:
    return <uint32_t>feature | <uint32_t>(missing_left != 0) << MISSING_LEFT_SHIFT


cdef inline Py_ssize_t set_room(const int32_t* codes, Py_ssize_t n_codes) noexcept nogil:
    """How many entries of `sets` these rising codes need: none if they fit in a mask."""
    return n_codes + 1 if n_codes and codes[n_codes - 1] >= MASK_CODES else 0


cdef inline Py_ssize_t pack_set(
    Node* node, const int32_t* codes, Py_ssize_t n_codes, bint codes_go_right, int32_t* sets,
    Py_ssize_t n_used,
) noexcept nogil:
    """Make the node test for these rising codes. Returns how much of `sets` is used after it.

    Sets must be packed in the order of their nodes.
    """
    cdef Py_ssize_t i
    cdef uint64_t mask = 0
    node.test &= ~<uint32_t>(SET_GOES_RIGHT | SET_IS_MASK | SET_IS_LIST)
    if codes_go_right:
        node.test |= SET_GOES_RIGHT
    if not set_room(codes, n_codes):
        for i in range(n_codes):
            mask |= 1ULL << codes[i]
        node.test |= SET_IS_MASK
        node.threshold = mask
        return n_used
    node.test |= SET_IS_LIST
    node.threshold = n_used
    sets[n_used] = n_codes
    for i in range(n_codes):
        sets[n_used + 1 + i] = codes[i]
    return n_used + 1 + n_codes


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
    cdef int64_t serial  # unlike an address, never that of another tree
    cdef object memo  # of the last ensemble that had this tree: see walk/choice.pxi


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
