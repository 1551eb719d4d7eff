"""Send rows through trees.

Threads share out blocks of rows, and a block meets the trees one at a time, so a tree stays in
cache and each row sums its trees in order. Within a tree all rows of the block take one step, and
those that reached a leaf drop out. The steps are independent and free of branches, so the processor
overlaps their loads, where a row walked alone would wait for each and mispredict half its turns.
"""

import numpy as np

from cython cimport floating
from cython.parallel cimport prange, threadid
from libc.stdint cimport int32_t, int64_t

from treecore._ext._nodes cimport FEATURE_BITS, CheckedTree, Flat, Node, add_values, goes_right
from treecore._ext._runtime cimport Monitor, Pulse, stopped

ctypedef fused index:
    int32_t
    int64_t

cdef enum:
    MOST_BLOCK_ROWS = 2048
    # Sparse rows are spread out a block at a time, into this many cells a thread.
    SPREAD_CELLS = 1 << 20
    # Below this many rows there is too little to overlap, and guessing the turns is quicker.
    FEWEST_IN_STEP = 4

ctypedef struct Block:
    const char* cells
    Py_ssize_t row_stride
    Py_ssize_t column_stride
    Py_ssize_t first_row
    Py_ssize_t n_rows

ctypedef struct Job:
    const Flat* trees
    const int32_t* offsets
    Py_ssize_t n_trees
    int32_t* leaves  # rows x trees, or NULL
    double* sums  # rows x width, or NULL
    Py_ssize_t width
    Pulse* pulse


cdef inline double cell(
    const Block* block, Py_ssize_t row, const Node* node, floating _type
) noexcept nogil:
    cdef Py_ssize_t column = node.test & FEATURE_BITS
    return (<const floating*>(
        block.cells + row * block.row_stride + column * block.column_stride
    ))[0]


cdef inline void find_leaves(
    const Flat* tree, Block block, int32_t* at, int32_t* walking, bint has_sets, floating _type
) noexcept nogil:
    """Set at[row] to the leaf of every row of the block. `walking` has room for two blocks."""
    cdef const Node* nodes = tree.nodes
    cdef const int32_t* sets = tree.sets
    cdef const Node* node
    cdef int32_t* still = walking + MOST_BLOCK_ROWS
    cdef Py_ssize_t i, row, n_still, n_walking = block.n_rows
    cdef int32_t here, inner, right
    for row in range(n_walking):
        walking[row] = row
        at[row] = 0
    while n_walking >= FEWEST_IN_STEP:
        n_still = 0
        for i in range(n_walking):
            row = walking[i]
            here = at[row]
            node = nodes + here
            inner = node.right >= 0
            right = -(goes_right(node, sets, cell(&block, row, node, _type), has_sets) & inner)
            at[row] = (node.right & right) | ((here + inner) & ~right)
            still[n_still] = row
            n_still += inner
        walking, still = still, walking
        n_walking = n_still
    for i in range(n_walking):
        row = walking[i]
        node = nodes + at[row]
        while node.right >= 0:
            if goes_right(node, sets, cell(&block, row, node, _type), has_sets):
                node = nodes + node.right
            else:
                node += 1
        at[row] = node - nodes


cdef void run_block(const Job* job, Block block, floating _type) noexcept nogil:
    cdef int32_t[MOST_BLOCK_ROWS] at
    cdef int32_t[2 * MOST_BLOCK_ROWS] walking
    cdef Py_ssize_t t, row
    cdef const Flat* tree
    for t in range(job.n_trees):
        if stopped(job.pulse):
            return
        tree = job.trees + t
        # The constant argument has the compiler write a loop without the test for sets.
        if tree.has_sets:
            find_leaves(tree, block, at, walking, True, _type)
        else:
            find_leaves(tree, block, at, walking, False, _type)
        if job.leaves != NULL:
            for row in range(block.n_rows):
                job.leaves[(block.first_row + row) * job.n_trees + t] = at[row]
        else:
            add_values(
                tree, at, block.n_rows,
                job.sums + block.first_row * job.width + job.offsets[t], job.width,
            )


cdef inline Block block_at(
    const void* cells, Py_ssize_t row_stride, Py_ssize_t column_stride,
    Py_ssize_t first_row, Py_ssize_t n_rows,
) noexcept nogil:
    return Block(<const char*>cells, row_stride, column_stride, first_row, n_rows)


cdef Py_ssize_t block_size(Py_ssize_t n_rows, Py_ssize_t most, int n_threads) noexcept:
    """At most `most` rows, in a number of equal blocks that the threads divide."""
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
        cdef Py_ssize_t size = block_size(self.n_rows, MOST_BLOCK_ROWS, n_threads)
        cdef Py_ssize_t b, first
        for b in prange(
            (self.n_rows + size - 1) // size, nogil=True, schedule="dynamic", num_threads=n_threads
        ):
            first = b * size
            run_block(
                &self.job,
                block_at(
                    &X[first, 0], X.strides[0], X.strides[1], first, min(size, self.n_rows - first)
                ),
                <floating>0,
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
        cdef Py_ssize_t most = min(max(SPREAD_CELLS // n_columns, 1), <Py_ssize_t>MOST_BLOCK_ROWS)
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
                &self.job,
                block_at(&spread[me, 0, 0], spread.strides[1], sizeof(floating), first, n_rows),
                <floating>0,
            )
            for row in range(n_rows):
                for i in range(indptr[first + row], indptr[first + row + 1]):
                    spread[me, row, indices[i]] = 0
