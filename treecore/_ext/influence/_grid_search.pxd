from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t

from treecore._ext.influence._grid_lines cimport Member
from treecore._ext.influence._influence_state cimport Sweep
from treecore._ext._runtime cimport Pulse


# A target is a number if n_labels is 1, and otherwise the index of a class.
ctypedef struct Cell:
    double weight
    double target

# The arrays of treecore.influence's Grid and Cells, which describe them.
ctypedef struct Layout:
    Py_ssize_t n_cells, n_features, n_members, most_bins
    int32_t n_labels
    bint entropy
    bint is_sparse
    const int64_t* starts
    const int32_t* bins
    const Cell* cells
    const int32_t* offsets
    const int32_t* n_bins  # without the missing bin
    const int32_t* implicit_bins
    const int32_t* feature_of_bin
    const uint8_t* is_category

    # Product weighting, if `masses` is not NULL. The square root of a cell's mass is
    # mantissa * 2^exponent, as a product over many features would underflow.
    const double* masses
    const double* mantissas
    const int32_t* exponents
    double fill

    # Each node owns a slice of `order` and `members`, and its cells' entries of `roots`.
    int32_t* order
    Member* members
    double* roots

ctypedef struct Box:
    int32_t start, stop  # in `order`
    int64_t first_member, end_member
    bint is_full  # product weighting: every cell of the box is occupied

# One thread's scratch space, and the result of its last search.
ctypedef struct Searcher:
    Sweep sweep
    int32_t exponent  # the gain is sweep.best.gain * 2^exponent
    bint fell_back
    double* trace  # if not NULL, receives the sweep's trace of each feature
    bint traces_fallback

    # Product weighting: the caller sets the node's range of bins on each feature.
    int32_t* lowest
    int32_t* highest

    Py_ssize_t width
    double* histogram  # `width` sums a bin, and a last row for the whole node
    int32_t* counts
    uint64_t* marks
    int32_t* occupied
    Py_ssize_t n_occupied
    uint8_t[128] padding  # keeps threads off each other's cache lines


cdef class SparseGrid:
    cdef Layout layout
    cdef object owned


cdef bint open_searcher(Searcher* searcher, const Layout* grid, Pulse* pulse) noexcept nogil
cdef void close_searcher(Searcher* searcher) noexcept nogil
cdef bint find_cut(Searcher* searcher, const Layout* grid, Box* box) noexcept nogil
cdef void whole_range(Searcher* searcher, const Layout* grid) noexcept nogil
