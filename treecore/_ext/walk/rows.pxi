# Send rows through trees. Threads share out blocks of rows.

cdef enum:
    # Sparse rows are spread out a block at a time, into this many cells a thread.
    SPREAD_CELLS = 1 << 20
    # Votes are summed a block at a time. More trees make it worth a slower level of the cache.
    VOTE_CELLS_PER_TREE = 1 << 15
    MOST_VOTE_CELLS = 1 << 20

cdef tuple FLOATS = (np.dtype(np.float32), np.dtype(np.float64))
cdef tuple INDICES = (np.dtype(np.int32), np.dtype(np.int64))

# A CSR matrix. Its numbers are of the type that the block's are.
ctypedef struct Sparse:
    const void* data
    const void* indices
    const void* indptr
    bint is_int32

# One thread's memory. Between blocks, `cells` and `votes` are all zeros.
ctypedef struct Room:
    void* scratch
    char* cells
    double* votes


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


cdef const char* start_of(array) except? NULL:
    cdef const unsigned char[::1] memory = array.view(np.uint8)
    return <const char*>&memory[0] if memory.shape[0] else NULL


cdef Py_ssize_t block_size(Py_ssize_t n_rows, Py_ssize_t most, int n_threads) noexcept:
    """At most `most` rows, in a number of equal blocks that the threads divide."""
    most = min(most, <Py_ssize_t>MOST_BLOCK_ROWS)
    cdef Py_ssize_t n_blocks = (n_rows + most * n_threads - 1) // (most * n_threads) * n_threads
    return (n_rows + n_blocks - 1) // n_blocks


cdef class Walk:
    """Trees, and a number of rows to send through them.

    Call one of `into_leaves`, `into_sums` and `into_votes`, and then `dense` or `sparse`.
    ``method`` is for tests and benchmarks: "plain", "masks" or "links", if the trees allow it.
    """

    cdef Job job
    cdef Pool pool
    cdef tuple trees
    cdef object results
    cdef Py_ssize_t n_rows
    cdef Predictor predictor
    cdef Memo memo
    cdef str forced
    cdef double plain_work
    # Votes: each output's number of classes, and the winners, of shape (rows, outputs).
    cdef const int32_t* n_classes
    cdef Py_ssize_t n_outputs
    cdef int32_t* winners
    # About the nanoseconds that the rows take on one thread.
    cdef readonly double work

    def __cinit__(self, list trees not None, Py_ssize_t n_rows, str method=None):
        if not trees or n_rows < 1:
            raise ValueError("There must be a tree and a row.")
        self.pool, self.trees, self.n_rows, self.predictor = Pool(), tuple(trees), n_rows, PLAIN
        cdef Py_ssize_t t
        cdef Flat* flats = <Flat*>self.pool.take(len(self.trees), sizeof(Flat))
        for t in range(len(self.trees)):
            if not isinstance(self.trees[t], CheckedTree):
                raise TypeError("Only checked trees can be walked.")
            flats[t] = (<CheckedTree>self.trees[t]).flat
            self.job.n_features = max(self.job.n_features, flats[t].n_features)
            self.plain_work += plain_work(flats + t)
        self.job.trees, self.job.n_trees, self.job.level = flats, len(self.trees), simd_level()
        self.work = n_rows * self.plain_work
        self.forced = method
        if method is None and n_rows >= FEWEST_RANKED_ROWS and len(trees) > 1:
            self.memo = memo_of(self.trees, &self.job)
            if self.memo.predictor is not None:
                self.work = n_rows * min(self.plain_work, self.memo.row_work)
            elif self.memo.would_pay(n_rows):
                self.work += self.memo.preparing

    cdef Predictor choose(self, Py_ssize_t most_rows, int n_threads, Monitor monitor):
        cdef Memo memo = self.memo
        cdef double n_rows
        if self.forced in ("masks", "links"):
            memo = Memo()
            memo.is_small = self.forced == "masks" and suits_masks(&self.job)
            memo.prepare(&self.job, n_threads, INFINITY, monitor)
            return memo.predictor
        if memo is None or most_rows < FEWEST_RANKED_BLOCK_ROWS:
            return PLAIN
        if memo.predictor is None:
            # Threads share the rows evenly, but the preparing only in part.
            n_rows = self.n_rows / sqrt(n_threads)
            if not memo.would_pay(n_rows):
                memo.forgone += n_rows * memo.row_saving
                return PLAIN
            try:
                memo.prepare(&self.job, n_threads, self.plain_work, monitor)
            except MemoryError:
                memo.predictor, memo.row_work = PLAIN, INFINITY
        return memo.predictor

    @property
    def method(self):
        """The predictor that took the rows, once they have been walked."""
        return "plain" if self.predictor is PLAIN else type(self.predictor).__name__.lower()

    def into_leaves(self, int32_t[:, ::1] leaves not None):
        """Each row's leaf in each tree."""
        if leaves.shape[1] != self.job.n_trees:
            raise ValueError("leaves must have a column for each tree.")
        self.keep_results(leaves, leaves.shape[0])
        self.job.leaves = &leaves[0, 0]

    def into_sums(self, double[:, ::1] sums not None, const int32_t[::1] offsets not None):
        """Tree t adds its leaf's values, from column ``offsets[t]`` on."""
        self.set_offsets(offsets, sums.shape[1])
        self.keep_results((sums, offsets), sums.shape[0])
        self.job.sums = &sums[0, 0]

    def into_votes(self, int32_t[:, ::1] winners not None, const int32_t[::1] n_classes not None):
        """For each output, the first class with the highest mean over the trees.

        A leaf has, for each output, as many values as the most classes of any.
        """
        if not 0 < n_classes.shape[0] == winners.shape[1] or np.min(n_classes) < 1:
            raise ValueError("Each output must have a class, and a column of winners.")
        offsets = np.zeros(self.job.n_trees, dtype=np.int32)
        self.set_offsets(offsets, n_classes.shape[0] * int(np.max(n_classes)))
        self.keep_results((winners, offsets, n_classes), winners.shape[0])
        self.winners = &winners[0, 0]
        self.n_classes, self.n_outputs = &n_classes[0], n_classes.shape[0]
        self.work += 0.2 * self.n_rows * self.job.width

    cdef int keep_results(self, results, Py_ssize_t n_rows) except -1:
        if n_rows != self.n_rows or self.results is not None:
            raise ValueError(f"There must be one table of results, of {self.n_rows} rows.")
        self.results = results
        return 0

    cdef int set_offsets(self, const int32_t[::1] offsets, Py_ssize_t width) except -1:
        cdef Py_ssize_t t
        for t in range(self.job.n_trees):
            if t >= offsets.shape[0] or not 0 <= offsets[t] <= width - self.job.trees[t].width:
                raise ValueError(f"The values of tree {t} do not fit the model's outputs.")
        if self.results is None:
            self.job.offsets, self.job.width = &offsets[0], width
        return 0

    def dense(self, X not None, int n_threads, Monitor monitor not None):
        """X is of float32 or float64, with any strides."""
        cdef const float[:, :] singles
        cdef const double[:, :] doubles
        cdef Block rows = Block(NULL, 0, 0, len(X), X.itemsize == sizeof(float))
        if not X.size:
            raise ValueError("X must have a row and a feature.")
        if rows.is_float32:
            singles = X
            rows.cells = <const char*>&singles[0, 0]
        else:
            doubles = X
            rows.cells = <const char*>&doubles[0, 0]
        rows.row_stride, rows.column_stride = X.strides
        self.run(rows, X.shape[1], NULL, n_threads, monitor)

    def sparse(
        self, data, indices, indptr, Py_ssize_t n_columns, int n_threads, Monitor monitor not None
    ):
        """The arrays are those of a valid CSR matrix."""
        if not (data.dtype in FLOATS and indices.dtype == indptr.dtype in INDICES):
            raise TypeError("X must hold float32 or float64, with indices of int32 or int64.")
        cdef Sparse X = Sparse(
            start_of(data), start_of(indices), start_of(indptr), indices.itemsize == sizeof(int32_t)
        )
        cdef Py_ssize_t itemsize = data.itemsize
        cdef Block rows = Block(
            NULL, n_columns * itemsize, itemsize, len(indptr) - 1, itemsize == sizeof(float)
        )
        self.run(rows, n_columns, &X, n_threads, monitor)

    cdef int run(
        self, Block rows, Py_ssize_t n_columns, const Sparse* sparse, int n_threads, Monitor monitor
    ) except -1:
        if rows.n_rows != self.n_rows or n_columns < self.job.n_features or self.results is None:
            raise ValueError(
                f"X must have {self.n_rows} rows and {self.job.n_features} features, and the "
                "results a table."
            )
        self.job.pulse = &monitor.pulse
        cdef Py_ssize_t most = MOST_BLOCK_ROWS if sparse == NULL else SPREAD_CELLS // n_columns
        cdef Py_ssize_t vote_cells = min(VOTE_CELLS_PER_TREE * self.job.n_trees, MOST_VOTE_CELLS)
        if self.winners != NULL:
            most = min(most, vote_cells // self.job.width)
        self.predictor = self.choose(most, n_threads, monitor)
        most = min(most, self.predictor.most_rows(n_columns * (4 if rows.is_float32 else 8)))
        cdef Py_ssize_t size = block_size(self.n_rows, max(most, 1), n_threads)
        cdef Room* rooms = <Room*>self.pool.take(n_threads, sizeof(Room), True)
        cdef Py_ssize_t b, n_blocks = (self.n_rows + size - 1) // size
        for b in range(n_threads):
            if self.predictor is not PLAIN:
                rooms[b].scratch = self.pool.aligned(self.predictor.scratch_bytes(size), False)
            if sparse != NULL:
                rooms[b].cells = <char*>self.pool.zeros(size * rows.row_stride)
            if self.winners != NULL:
                rooms[b].votes = <double*>self.pool.take(size * self.job.width, 8, True)
        for b in prange(n_blocks, nogil=True, schedule="dynamic", num_threads=n_threads):
            if not stopped(self.job.pulse):
                self.run_block(rows, sparse, b * size, size, rooms + threadid())
        return 0

    cdef void run_block(
        self, Block block, const Sparse* sparse, Py_ssize_t first_row, Py_ssize_t size, Room* room
    ) noexcept nogil:
        """`block` comes as all the rows."""
        cdef Job job = self.job
        block.n_rows = min(size, block.n_rows - first_row)
        if job.leaves != NULL:
            job.leaves += first_row * job.n_trees
        else:
            job.sums = room.votes if self.winners != NULL else job.sums + first_row * job.width
        if sparse == NULL:
            block.cells += first_row * block.row_stride
        else:
            block.cells = room.cells
            spread(sparse[0], first_row, block, False)
        self.predictor.run(&job, &block, room.scratch)
        if sparse != NULL:
            spread(sparse[0], first_row, block, True)
        if self.winners != NULL:
            self.count_votes(room.votes, first_row, block.n_rows)

    cdef void count_votes(self, double* votes, Py_ssize_t first, Py_ssize_t n_rows) noexcept nogil:
        cdef Py_ssize_t i, width = self.job.width // self.n_outputs
        for i in range(n_rows * self.n_outputs):
            self.winners[first * self.n_outputs + i] = tc_walk_for(self.job.level).winner(
                votes + i * width, self.n_classes[i % self.n_outputs], self.job.n_trees
            )
            memset(votes + i * width, 0, width * sizeof(double))
