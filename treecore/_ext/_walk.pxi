# Send rows through trees.
#
# Threads share out blocks of rows, and a block meets the trees one at a time, so a tree stays in
# cache and each row sums its trees in order.

from cython.parallel cimport prange, threadid

from treecore._ext._runtime cimport Monitor, Pool, Pulse, simd_level, stopped
from treecore._ext._simd cimport bit_length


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

    const tc_walk* tc_walk_for(int level)
    void warm "tc_warm"(const void* start, Py_ssize_t n_bytes)


cdef enum:
    # Sparse rows are spread out a block at a time, into this many cells a thread.
    SPREAD_CELLS = 1 << 20
    # Rows will touch most of a tree this small, and it comes into cache faster in order.
    WARM_NODES_PER_ROW = 8
    # A block of dense rows should stay in cache from one tree to the next.
    BLOCK_BYTES = 1 << 21
    FEWEST_BLOCK_ROWS = 512

cdef tuple FLOATS = (np.dtype(np.float32), np.dtype(np.float64))
cdef tuple INDICES = (np.dtype(np.int32), np.dtype(np.int64))

# A CSR matrix. Its numbers are of the type that the block's are.
ctypedef struct Sparse:
    const void* data
    const void* indices
    const void* indptr
    bint is_int32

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


cdef void run_block(const Job* job, const Block* block, Py_ssize_t first_row) noexcept nogil:
    cdef int32_t[MOST_BLOCK_ROWS] at
    cdef Py_ssize_t t, row, n_rows = block.n_rows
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
            block, at,
        )
        if job.leaves != NULL:
            for row in range(n_rows):
                job.leaves[(first_row + row) * job.n_trees + t] = at[row]
        else:
            warm_values(tree, n_rows)
            add_values(
                tree, at, n_rows, job.sums + first_row * job.width + job.offsets[t], job.width
            )


cdef inline Py_ssize_t index_at(const void* indices, Py_ssize_t i, bint is_int32) noexcept nogil:
    return (<const int32_t*>indices)[i] if is_int32 else (<const int64_t*>indices)[i]


cdef inline void spread(Sparse X, Py_ssize_t first_row, Block block, bint erase) noexcept nogil:
    """Write rows of X into a block of zeros, or erase them from it again."""
    cdef Py_ssize_t row, i, column, end
    cdef const char* cells
    for row in range(block.n_rows):
        cells = block.cells + row * block.row_stride
        end = index_at(X.indptr, first_row + row + 1, X.is_int32)
        for i in range(index_at(X.indptr, first_row + row, X.is_int32), end):
            column = index_at(X.indices, i, X.is_int32)
            if block.is_float32:
                (<float*>cells)[column] = 0 if erase else (<const float*>X.data)[i]
            else:
                (<double*>cells)[column] = 0 if erase else (<const double*>X.data)[i]


cdef void run_rows(
    const Job* job, Block block, const Sparse* sparse, Py_ssize_t first_row, Py_ssize_t size,
    int thread,
) noexcept nogil:
    """`block` comes as all the rows. If they are sparse, its cells are a block for each thread."""
    block.n_rows = min(size, block.n_rows - first_row)
    if sparse == NULL:
        block.cells += first_row * block.row_stride
        run_block(job, &block, first_row)
    elif not stopped(job.pulse):
        block.cells += thread * size * block.row_stride
        spread(sparse[0], first_row, block, False)
        run_block(job, &block, first_row)
        spread(sparse[0], first_row, block, True)


cdef const char* start_of(array) except? NULL:
    cdef const unsigned char[::1] memory = array.view(np.uint8)
    return <const char*>&memory[0] if memory.shape[0] else NULL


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
    # About the nanoseconds that one row takes.
    cdef readonly int64_t row_work

    def __cinit__(self, list trees not None, const int32_t[::1] offsets, out):
        cdef int32_t[:, ::1] leaves
        cdef double[:, ::1] sums
        cdef Py_ssize_t t
        if not trees or not out.size:
            raise ValueError("There must be a tree and a row.")
        cdef Pool pool = Pool()
        cdef Flat* flats = <Flat*>pool.take(len(trees), sizeof(Flat))
        self.job.trees = flats
        for t in range(len(trees)):
            if not isinstance(trees[t], CheckedTree):
                raise TypeError("Only checked trees can be walked.")
            flats[t] = (<CheckedTree>trees[t]).flat
            self.n_features = max(self.n_features, flats[t].n_features)
            self.row_work += flats[t].max_depth + 2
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
        self.job.n_trees = len(trees)
        self.n_rows = out.shape[0]
        self.owned = (tuple(trees), pool, offsets, out)

    cdef int run(
        self, Block rows, Py_ssize_t n_columns, const Sparse* sparse, Py_ssize_t size,
        int n_threads, Monitor monitor,
    ) except -1:
        if rows.n_rows != self.n_rows or n_columns < self.n_features:
            raise ValueError(f"X must have {self.n_rows} rows and {self.n_features} features.")
        self.job.pulse = &monitor.pulse
        cdef Py_ssize_t b, n_blocks = (self.n_rows + size - 1) // size
        for b in prange(n_blocks, nogil=True, schedule="dynamic", num_threads=n_threads):
            run_rows(&self.job, rows, sparse, b * size, size, threadid())
        return 0

    def dense(self, X not None, int n_threads, Monitor monitor not None):
        """X is of float32 or float64, with any strides."""
        cdef const float[:, :] singles
        cdef const double[:, :] doubles
        cdef Py_ssize_t n_columns = X.shape[1], itemsize = X.itemsize
        cdef Block rows = Block(NULL, 0, 0, len(X), itemsize == sizeof(float))
        if not X.size:
            raise ValueError("X must have a row and a feature.")
        if rows.is_float32:
            singles = X
            rows.cells = <const char*>&singles[0, 0]
        else:
            doubles = X
            rows.cells = <const char*>&doubles[0, 0]
        rows.row_stride, rows.column_stride = X.strides
        cdef Py_ssize_t most = BLOCK_BYTES // (n_columns * itemsize) + FEWEST_BLOCK_ROWS
        cdef Py_ssize_t size = block_size(self.n_rows, most, n_threads)
        self.run(rows, n_columns, NULL, size, n_threads, monitor)

    def sparse(
        self, data, indices, indptr, Py_ssize_t n_columns, int n_threads, Monitor monitor not None
    ):
        """The arrays are those of a valid CSR matrix."""
        if not (data.dtype in FLOATS and indices.dtype == indptr.dtype in INDICES):
            raise TypeError("X must hold float32 or float64, with indices of int32 or int64.")
        cdef Sparse X = Sparse(
            start_of(data), start_of(indices), start_of(indptr), indices.itemsize == sizeof(int32_t)
        )
        cdef Py_ssize_t most = max(SPREAD_CELLS // n_columns, 1), itemsize = data.itemsize
        cdef Py_ssize_t size = block_size(self.n_rows, most, n_threads)
        zeros = np.zeros(n_threads * size * n_columns, dtype=data.dtype)
        cdef Block rows = Block(
            start_of(zeros), n_columns * itemsize, itemsize, len(indptr) - 1,
            itemsize == sizeof(float),
        )
        self.run(rows, n_columns, &X, size, n_threads, monitor)
