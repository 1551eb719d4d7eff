# What a predictor is, and the plain one, which walks the stored nodes and needs no preparing.
#
# A block of rows meets the trees one at a time, so a tree stays in cache and each row sums its
# trees in order. Every predictor reaches the same leaves, and so gives the same bytes.

from treecore._ext._runtime cimport Monitor, Pool, Pulse, simd_level, stopped
from treecore._ext._simd cimport bit_length, trailing_zeros


cdef extern from "simd/tree/walk.h" nogil:
    enum:
        MOST_BLOCK_ROWS "TC_MOST_BLOCK_ROWS"

    ctypedef struct Block "tc_block":
        const char* cells
        Py_ssize_t row_stride
        Py_ssize_t column_stride
        Py_ssize_t n_rows
        bint is_float32

    ctypedef struct tc_walk:
        void find_leaves(
            const Node* nodes, const int32_t* sets, int set_kinds, int first_steps,
            const Block* block, int32_t* leaves,
        ) noexcept nogil
        int32_t winner(const double* sums, int32_t n, double n_trees) noexcept nogil

    const tc_walk* tc_walk_for(int level)
    void warm "tc_warm"(const void* start, Py_ssize_t n_bytes)


cdef enum:
    # Rows will touch most of a tree this small, and it comes into cache faster in order.
    WARM_NODES_PER_ROW = 8
    # A block of dense rows should stay in cache from one tree to the next.
    BLOCK_BYTES = 1 << 21
    FEWEST_BLOCK_ROWS = 512

# The trees, and where the results of a block's first row go.
ctypedef struct Job:
    const Flat* trees
    const int32_t* offsets
    Py_ssize_t n_trees
    Py_ssize_t n_features
    int32_t* leaves  # rows x trees, or NULL
    double* sums  # rows x width, or NULL
    Py_ssize_t width
    int level
    Pulse* pulse


@cython.internal
cdef class Predictor:
    cdef Py_ssize_t most_rows(self, Py_ssize_t row_bytes) noexcept:
        """The best size of a block."""
        return BLOCK_BYTES // row_bytes + FEWEST_BLOCK_ROWS

    cdef Py_ssize_t scratch_bytes(self, Py_ssize_t _n_rows) noexcept:
        return 0

    cdef void run(self, const Job* job, const Block* block, void* _scratch) noexcept nogil:
        cdef int32_t[MOST_BLOCK_ROWS] at
        cdef Py_ssize_t t
        cdef const Flat* tree
        for t in range(job.n_trees):
            if stopped(job.pulse):
                return
            tree = job.trees + t
            if tree.n_nodes <= WARM_NODES_PER_ROW * block.n_rows:
                warm(tree.nodes, tree.n_nodes * sizeof(Node))
            tc_walk_for(job.level).find_leaves(
                tree.nodes, tree.sets, tree.has_sets, balanced_depth(tree), block, at
            )
            deliver(job, t, at, block.n_rows)


cdef inline int balanced_depth(const Flat* tree) noexcept nogil:
    """Few rows stop above the depth that the tree would have if it were balanced."""
    return min(tree.max_depth, bit_length(tree.n_nodes))


cdef void deliver(
    const Job* job, Py_ssize_t t, const int32_t* at, Py_ssize_t n_rows
) noexcept nogil:
    """Record the leaves that the rows reach in tree t, or add their values."""
    cdef Py_ssize_t row
    if job.leaves != NULL:
        for row in range(n_rows):
            job.leaves[row * job.n_trees + t] = at[row]
    else:
        warm_values(job.trees + t, n_rows)
        add_values(job.trees + t, at, n_rows, job.sums + job.offsets[t], job.width)


cdef inline void warm_values(const Flat* tree, Py_ssize_t n_rows) noexcept nogil:
    cdef Py_ssize_t n_values = <Py_ssize_t>tree.n_nodes * tree.width
    if tree.starts != NULL:
        n_values = tree.starts[tree.n_nodes]
    if n_values <= WARM_NODES_PER_ROW * n_rows:
        warm(tree.values, n_values * sizeof(double))
        if tree.starts != NULL:
            warm(tree.starts, tree.n_nodes * sizeof(int32_t))
            warm(tree.columns, n_values * sizeof(int32_t))


cdef inline int64_t count_steps(const Flat* tree) noexcept nogil:
    """About twice the depth of a row's leaf."""
    return <int64_t>tree.max_depth + balanced_depth(tree) + 2


cdef inline double plain_work(const Flat* tree) noexcept nogil:
    """About the nanoseconds that a row takes in this tree. A wide row misses the cache."""
    return count_steps(tree) * (1 + min(tree.n_features, 800) / 800.0)
