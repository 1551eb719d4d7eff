# Exact inference. Threads share out tiles of rows, and a row's result depends on nothing but that
# row and its number.

LANES = TC_LANES


cdef void* address(array) except? NULL:
    return <void*><size_t>array.__array_interface__["data"][0]


cdef inline double read_cell(
    const void* array, Py_ssize_t index, Py_ssize_t itemsize
) noexcept nogil:
    return (<const float*>array)[index] if itemsize == 4 else (<const double*>array)[index]


cdef inline void write_cell(
    void* array, Py_ssize_t index, Py_ssize_t itemsize, double value
) noexcept nogil:
    if itemsize == 4:
        (<float*>array)[index] = <float>value
    else:
        (<double*>array)[index] = value


cdef inline Py_ssize_t count_tiles(Py_ssize_t n) noexcept nogil:
    return (n + TC_LANES - 1) // TC_LANES


cdef inline int rows_in_tile(Py_ssize_t n_rows, Py_ssize_t tile) noexcept nogil:
    return <int>min(<Py_ssize_t>TC_LANES, n_rows - tile * TC_LANES)


cdef inline int load_tile(
    const tc_boltzmann* kernels, const tc_rows* source, Py_ssize_t n_rows, Py_ssize_t tile,
    tc_tile out,
) noexcept nogil:
    """Load one tile of consecutive rows, and return how many it holds."""
    cdef Py_ssize_t[TC_LANES] rows
    cdef int lane, n = rows_in_tile(n_rows, tile)
    for lane in range(n):
        rows[lane] = tile * TC_LANES + lane
    kernels.load(source, rows, n, out)
    return n


cdef inline void seed_noise(tc_noise* noise, uint64_t seed, Py_ssize_t tile) noexcept nogil:
    """Give every row of a tile the stream of its own number."""
    cdef uint64_t state
    cdef int lane, word
    for lane in range(TC_LANES):
        state = substream(seed, tile * TC_LANES + lane)
        for word in range(4):
            noise.words[word][lane] = <uint32_t>next_bits(&state)


cdef inline void keep_unit_means(
    const tc_boltzmann* kernels, const tc_forest* model, const tc_workspace* space
) noexcept nogil:
    """After a downward pass, make the lines of the "on" outcomes hold the means of the units."""
    if model.opposite:
        kernels.emit(model, space.outcomes, NULL, model.n_units, tc_tile(space.outcomes, NULL))


@cython.final
cdef class Rows:
    """A matrix of uint8, float32 or float64, read as it is or as ``X > threshold``.

    It is a C-ordered array, or a valid CSR matrix without duplicates.
    """

    cdef tc_rows source
    cdef readonly Py_ssize_t n_rows
    cdef readonly object array, threshold
    cdef object buffers

    def __cinit__(self, array, threshold=None):
        self.array, self.threshold = array, threshold
        self.n_rows, self.source.n_columns = array.shape
        if isinstance(array, np.ndarray):
            self.source.cells = address(array)
        else:
            self.buffers = (
                np.ascontiguousarray(array.data),
                np.ascontiguousarray(array.indptr, np.int64),
                np.ascontiguousarray(array.indices, np.int32),
            )
            self.source.cells = address(self.buffers[0])
            self.source.starts = <int64_t*>address(self.buffers[1])
            self.source.columns = <int32_t*>address(self.buffers[2])
        self.source.type = {"B": TC_UINT8, "f": TC_FLOAT32, "d": TC_FLOAT64}[array.dtype.char]
        self.source.threshold = NAN if threshold is None else threshold


@cython.final
cdef class Forest:
    """Parameters, all zero at first, in the layout of the row functions.

    Methods fill ``out``, which is C-ordered and of the forest's dtype unless they say otherwise.
    """

    cdef tc_forest model
    cdef const tc_boltzmann* kernels
    cdef Py_ssize_t itemsize
    cdef const int32_t[::1] owner, opposite
    cdef readonly object parameters

    def __cinit__(
        self, const int32_t[::1] owner, const int32_t[::1] opposite, Py_ssize_t n_features, dtype
    ):
        cdef Py_ssize_t n_lines = count_tiles(n_features) * TC_LANES
        # An odd number of cache lines, so that a column of weights spreads over all cache sets.
        cdef Py_ssize_t stride = (count_tiles(owner.shape[0]) | 1) * TC_LANES
        self.parameters = aligned_zeros((n_lines + 1) * stride + n_lines, dtype)
        self.itemsize = self.parameters.itemsize
        self.owner, self.opposite = owner, opposite
        if self.itemsize == 4:
            self.kernels = tc_boltzmann32_for(simd_level())
        else:
            self.kernels = tc_boltzmann64_for(simd_level())
        self.model.n_features = n_features
        self.model.n_units = owner.shape[0]
        self.model.stride = stride
        self.model.owner = &owner[0]
        if opposite is not None:
            self.model.opposite = &opposite[0]
        self.model.weights = address(self.parameters)
        self.model.hidden_bias = <char*>self.model.weights + n_lines * stride * self.itemsize
        self.model.visible_bias = <char*>self.model.hidden_bias + stride * self.itemsize

    def split(self, flat):
        """Views of the weights (units x features) and both biases in an array like `parameters`."""
        n_features, n_units, stride = self.model.n_features, self.model.n_units, self.model.stride
        end = count_tiles(n_features) * TC_LANES * stride
        return (
            flat[:end].reshape(-1, stride)[:n_features, :n_units].T,
            flat[end:end + n_units],
            flat[end + stride:end + stride + n_features],
        )

    cdef tc_tile new_tile(self, Pool pool, Py_ssize_t n_columns) except *:
        cdef Py_ssize_t n_lines = count_tiles(n_columns) * TC_LANES
        cdef Py_ssize_t value_bytes = n_lines * TC_LANES * self.itemsize
        cdef char* memory = <char*>pool.zeros(value_bytes + n_lines * sizeof(uint16_t))
        return tc_tile(memory, <uint16_t*>(memory + value_bytes))

    cdef tc_workspace* new_workspaces(self, Pool pool, int n_threads) except NULL:
        cdef tc_workspace* spaces = <tc_workspace*>pool.zeros(n_threads * sizeof(tc_workspace))
        cdef Py_ssize_t n_outcomes = 2 * self.model.n_units + 1
        cdef Py_ssize_t n_terms = n_outcomes + TC_LANES * (
            self.model.n_features + TC_LANES * TC_TILE_GROUP
            + min(self.model.stride, <Py_ssize_t>TC_MOST_LISTED_UNITS)
        )
        cdef int thread
        for thread in range(n_threads):
            spaces[thread].visible = self.new_tile(pool, self.model.n_features)
            spaces[thread].hidden = self.new_tile(pool, n_outcomes)
            spaces[thread].outcomes = self.new_tile(pool, n_outcomes).values
            spaces[thread].scratch.rows = self.new_tile(pool, self.model.stride).values
            spaces[thread].scratch.factors = pool.zeros(n_terms * self.itemsize)
            spaces[thread].scratch.offsets = pool.zeros(n_terms * sizeof(Py_ssize_t))
        return spaces

    def probabilities(
        self, Rows X, const int32_t[::1] outcomes, out, int n_threads, Monitor monitor
    ):
        """The posterior probabilities of the listed outcomes, or if None the units' means."""
        cdef const int32_t* columns = NULL
        if outcomes is not None:
            columns = &outcomes[0]
        self.infer(X, TC_CHOICES, columns, None, out, n_threads, monitor)

    def best_states(self, Rows X, Numbering numbering, out, int n_threads, Monitor monitor):
        """The int64 number of the likeliest state of each group of trees, for a float64 forest."""
        self.infer(X, TC_BEST_CHOICES, NULL, numbering, out, n_threads, monitor)

    def free_energy(self, Rows X, out, int n_threads, Monitor monitor):
        self.infer(X, TC_CHOICES_AND_TOTAL, NULL, None, out[:, None], n_threads, monitor)

    cdef void infer(
        self, Rows X, tc_pass kind, const int32_t* columns, Numbering numbering, out, int n_threads,
        Monitor monitor,
    ) except *:
        """Take each tile through an upward pass, and write what that kind of pass is for."""
        cdef Pool pool = Pool()
        cdef tc_workspace* spaces = self.new_workspaces(pool, n_threads)
        cdef tc_workspace* space
        cdef char* cells = <char*>address(out)
        cdef char* rows
        cdef Py_ssize_t tile, n_columns = out.shape[1]
        cdef int n
        for tile in prange(
            count_tiles(X.n_rows), nogil=True, num_threads=n_threads, schedule="guided"
        ):
            if stopped(&monitor.pulse):
                continue
            space, rows = &spaces[threadid()], cells + tile * TC_LANES * n_columns * self.itemsize
            n = load_tile(self.kernels, &X.source, X.n_rows, tile, space.visible)
            self.kernels.up(&self.model, space.visible, kind, space.outcomes, space.scratch)
            if kind == TC_BEST_CHOICES:
                numbering.number(<double*>space.outcomes, n, <int64_t*>rows)
            elif kind == TC_CHOICES_AND_TOTAL:
                self.kernels.free_energy(&self.model, space.visible, space.outcomes, n, rows)
            else:
                self.kernels.down(&self.model, space.outcomes, n, 1)
                if not columns:
                    keep_unit_means(self.kernels, &self.model, space)
                self.kernels.store(space.outcomes, columns, n_columns, n, rows, n_columns)
            advance(&monitor.pulse, n)
