from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t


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


cdef inline bint in_set(const Node* node, const int32_t* sets, double x) noexcept nogil:
    cdef int32_t code = <int32_t>x if 0 <= x < 2147483647.0 else -1
    cdef const int32_t* codes
    cdef Py_ssize_t n_codes, half
    if node.test & SET_IS_MASK:
        return (<uint64_t><int64_t>node.threshold >> min(<uint32_t>code, <uint32_t>MASK_CODES)) & 1
    n_codes = sets[<Py_ssize_t>node.threshold]
    codes = sets + <Py_ssize_t>node.threshold + 1
    while n_codes > 1:
        half = n_codes >> 1
        codes += half * (codes[half] <= code)
        n_codes -= half
    return codes[0] == code


cdef inline int goes_right(
    const Node* node, const int32_t* sets, double x, bint has_sets
) noexcept nogil:
    cdef int missing = x != x
    cdef int right = x > node.threshold
    if has_sets and node.test & (SET_IS_MASK | SET_IS_LIST):
        right = (in_set(node, sets, x) == (node.test & SET_GOES_RIGHT != 0)) & ~missing
    return right | (missing & ~(node.test >> MISSING_LEFT_SHIFT))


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
