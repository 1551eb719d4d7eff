"""Send rows through trees.

Threads share out blocks of rows, and a block meets the trees one at a time, so a tree stays in
cache and each row sums its trees in order.
"""

import numpy as np

from cython cimport floating
from cython.parallel cimport prange, threadid
from libc.stdint cimport int32_t, int64_t

from treecore._ext._nodes cimport CheckedTree, Flat, Node, add_values
from treecore._ext._runtime cimport Monitor, Pulse, simd_level, stopped
from treecore._ext._simd cimport bit_length


cdef extern from "simd/walk.h" nogil:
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

    const tc_walk* tc_walk_for(int level)
    void warm "tc_warm"(const void* start, Py_ssize_t n_bytes)


ctypedef fused index:
    int32_t
    int64_t

cdef enum:
    # Sparse rows are spread out a block at a time, into this many cells a thread.
    SPREAD_CELLS = 1 << 20
    # Rows will touch most of a tree this small, and it comes into cache faster in order.
    WARM_NODES_PER_ROW = 8
    # A block of dense rows should stay in cache from one tree to the next.
    BLOCK_BYTES = 1 << 21
    FEWEST_BLOCK_ROWS = 512

ctypedef struct Job:
    const Flat* trees
    const int32_t* offsets
    Py_ssize_t n_trees
    int32_t* leaves  # rows x trees, or NULL
    double* sums  # rows x width, or NULL
    Py_ssize_t width
    const tc_walk* walk
    Pulse* pulse


cdef inline void warm_values(const Flat* tree, Py_ssize_t n_rows) noexcept nogil:
    cdef Py_ssize_t n_values = <Py_ssize_t>tree.n_nodes * tree.width
    if tree.starts != NULL:
        n_values = tree.starts[tree.n_nodes]
    if n_values <= WARM_NODES_PER_ROW * n_rows:
        warm(tree.values, n_values * sizeof(double))
        if tree.starts != NULL:
            warm(tree.starts, tree.n_nodes * sizeof(int32_t))
            warm(tree.columns, n_values * sizeof(int32_t))


cdef void run_block(
    const Job* job, const floating* cells, Py_ssize_t row_stride, Py_ssize_t column_stride,
    Py_ssize_t first_row, Py_ssize_t n_rows,
) noexcept nogil:
    cdef Block block = Block(
        <const char*>cells, row_stride, column_stride, n_rows, floating is float
    )
    cdef int32_t[MOST_BLOCK_ROWS] at
    cdef Py_ssize_t t, row
    cdef const Flat* tree
    for t in range(job.n_trees):
        if stopped(job.pulse):
            return
        tree = job.trees + t
        if tree.n_nodes <= WARM_NODES_PER_ROW * n_rows:
            warm(tree.nodes, tree.n_nodes * sizeof(Node))
        # Few rows stop above the depth that the tree would have if it were balanced.
        job.walk.find_leaves(
            tree.nodes, tree.sets, tree.has_sets, min(tree.max_depth, bit_length(tree.n_nodes)),
            &block, at,
        )
        if job.leaves != NULL:
            for row in range(n_rows):
                job.leaves[(first_row + row) * job.n_trees + t] = at[row]
        else:
            warm_values(tree, n_rows)
            add_values(
                tree, at, n_rows, job.sums + first_row * job.width + job.offsets[t], job.width
            )


cdef Py_ssize_t block_size(Py_ssize_t n_rows, Py_ssize_t most, int n_threads) noexcept:
    """At most `most` rows, in a number of equal blocks that the threads divide."""
    most = min(most, <Py_ssize_t>MOST_BLOCK_ROWS)
    cdef Py_ssize_t n_blocks = (n_rows + most * n_threads - 1) // (most * n_threads) * n_threads
    return (n_rows + n_blocks - 1) // n_blocks


cdef class Walk:
    """Trees, and where their results go.

    Without ``offsets``, ``out`` (int32, rows x trees) receives each row's leaves. With them,
    tree t adds its leaf's values to ``out`` (float64), from column ``offsets[t]`` on.
    """

    cdef Job job
    cdef object owned
    cdef Py_ssize_t n_rows, n_features

    def __cinit__(self, list trees not None, const int32_t[::1] offsets, out):
        cdef unsigned char[::1] memory = np.empty(len(trees) * sizeof(Flat), dtype=np.uint8)
        cdef int32_t[:, ::1] leaves
        cdef double[:, ::1] sums
        cdef Py_ssize_t t
        if not trees or not out.size:
            raise ValueError("There must be a tree and a row.")
        cdef Flat* flats = <Flat*>&memory[0]
        for t in range(len(trees)):
            if not isinstance(trees[t], CheckedTree):
                raise TypeError("Only checked trees can be walked.")
            flats[t] = (<CheckedTree>trees[t]).flat
            self.n_features = max(self.n_features, flats[t].n_features)
        if offsets is None:
            leaves = out
            if leaves.shape[1] != len(trees):
                raise ValueError("out must have a column for each tree.")
            self.job.leaves = &leaves[0, 0]
        else:
            sums = out
            for t in range(len(trees)):
                if t >= offsets.shape[0] or not 0 <= offsets[t] <= sums.shape[1] - flats[t].width:
                    raise ValueError(f"The values of tree {t} do not fit the model's outputs.")
            self.job.sums = &sums[0, 0]
            self.job.width = sums.shape[1]
            self.job.offsets = &offsets[0]
        self.job.walk = tc_walk_for(simd_level())
        self.job.trees = flats
        self.job.n_trees = len(trees)
        self.n_rows = out.shape[0]
        self.owned = (tuple(trees), memory, offsets, out)

    cdef int start(self, Py_ssize_t n_rows, Py_ssize_t n_columns, Monitor monitor) except -1:
        if n_rows != self.n_rows or n_columns < self.n_features:
            raise ValueError(f"X must have {self.n_rows} rows and {self.n_features} features.")
        self.job.pulse = &monitor.pulse
        return 0

    def dense(self, const floating[:, :] X not None, int n_threads, Monitor monitor not None):
        self.start(X.shape[0], X.shape[1], monitor)
        cdef Py_ssize_t most = BLOCK_BYTES // (X.shape[1] * sizeof(floating)) + FEWEST_BLOCK_ROWS
        cdef Py_ssize_t size = block_size(self.n_rows, most, n_threads)
        cdef Py_ssize_t b, first
        for b in prange(
            (self.n_rows + size - 1) // size, nogil=True, schedule="dynamic", num_threads=n_threads
        ):
            first = b * size
            run_block(
                &self.job, &X[first, 0], X.strides[0], X.strides[1], first,
                min(size, self.n_rows - first),
            )

    def sparse(
        self,
        const floating[::1] data not None,
        const index[::1] indices not None,
        const index[::1] indptr not None,
        Py_ssize_t n_columns,
        int n_threads,
        Monitor monitor not None,
    ):
        """The arrays are those of a valid CSR matrix."""
        self.start(indptr.shape[0] - 1, n_columns, monitor)
        cdef Py_ssize_t most = max(SPREAD_CELLS // n_columns, 1)
        cdef Py_ssize_t size = block_size(self.n_rows, most, n_threads)
        cdef floating[:, :, ::1] spread = np.zeros(
            (n_threads, size, n_columns), dtype=np.float32 if floating is float else np.float64
        )
        cdef Py_ssize_t b, first, n_rows, row, i, me
        for b in prange(
            (self.n_rows + size - 1) // size, nogil=True, schedule="dynamic", num_threads=n_threads
        ):
            if stopped(self.job.pulse):
                continue
            me = threadid()
            first = b * size
            n_rows = min(size, self.n_rows - first)
            for row in range(n_rows):
                for i in range(indptr[first + row], indptr[first + row + 1]):
                    spread[me, row, indices[i]] = data[i]
            run_block(
                &self.job, &spread[me, 0, 0], spread.strides[1], sizeof(floating), first, n_rows
            )
            for row in range(n_rows):
                for i in range(indptr[first + row], indptr[first + row + 1]):
                    spread[me, row, indices[i]] = 0
