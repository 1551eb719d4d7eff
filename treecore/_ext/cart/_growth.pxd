from libc.stdint cimport int32_t, uint32_t, uint64_t

from treecore._ext.cart._cart cimport Problem, Split, Work
from treecore._ext._nodes cimport SET_IS_MASK
from treecore._ext._runtime cimport Pulse


cdef enum:
    BETWEEN_CODES = SET_IS_MASK  # in `Grown.test`, which has no masks yet


ctypedef union Test:
    double threshold
    uint32_t[2] codes  # those on either side of a threshold that is still to be placed
    const uint32_t* members  # their number, then their codes

# A grown node. One value for each output follows it in memory; its children lie side by side.
ctypedef struct Grown:
    Test rule
    double impurity
    Grown* children  # NULL at a leaf
    uint32_t test  # as in Node
    int32_t n_rows

# Memory that is handed out piece by piece and freed at once.
ctypedef struct Arena:
    void** chunk  # begins with a pointer to the chunk before
    size_t used
    size_t size
    Py_ssize_t n_splits
    bint failed
    char[64] apart  # keeps each thread's arena on its own cache line

ctypedef struct Growth:
    Problem problem
    uint32_t* rows
    int32_t* listed  # the features that have lists
    Py_ssize_t n_listed
    Py_ssize_t max_depth
    Py_ssize_t max_leaves
    Py_ssize_t min_split_rows
    double min_gain
    Work* team
    Arena* arenas
    int n_threads
    Pulse* pulse


cdef Grown* grow(Growth* growth, Py_ssize_t n_rows, uint64_t seed) noexcept nogil
cdef void free_arenas(Growth* growth) noexcept nogil


cdef inline double* values_of(const Grown* node) noexcept nogil:
    return <double*>(node + 1)


cdef inline size_t node_size(const Problem* problem) noexcept nogil:
    return sizeof(Grown) + problem.n_outputs * sizeof(double)


cdef inline Grown* right_child(const Problem* problem, const Grown* node) noexcept nogil:
    return <Grown*>(<char*>node.children + node_size(problem))
