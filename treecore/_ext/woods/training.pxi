# Minibatch training by maximum likelihood.
#
# Threads share out tiles of data rows and of chains, and leave each row's features and hidden
# marginals in the batch of a `Stepper`. A batch of one tile is shared out by `Shards` instead.
# Nothing depends on who does what.

cdef double EPSILON = 1e-8


@cython.final
cdef class Stepper:
    """Updates a forest in place, and with it these arrays, which start as zeros:

    - ``feature_means``;
    - ``moments``, Adam's pair of arrays like ``forest.parameters``, or none for SGD.

    The caller leaves each row's features and hidden marginals in the batch. Threads then share out
    blocks of features, and each sums its gradient over the batch in row order.
    """

    cdef readonly int64_t n_updates, n_rows_seen
    cdef readonly object feature_means, moments
    cdef Forest forest
    cdef Pool pool
    cdef tc_workspace* spaces
    cdef tc_batch batch
    cdef tc_optimizer optimizer
    cdef int n_threads

    def __cinit__(
        self, Forest forest not None, *, bint adam, int64_t n_updates=0, int64_t n_rows_seen=0,
        double l1_penalty=0, double l2_penalty=0, double mean_decay=0.9,
        double square_decay=0.999,
    ):
        n_features, flat = forest.model.n_features, forest.parameters
        self.forest, self.n_updates, self.n_rows_seen = forest, n_updates, n_rows_seen
        self.feature_means = aligned_zeros(n_features + TC_LANES, flat.dtype)[:n_features]
        self.moments = [aligned_zeros(flat.shape, flat.dtype) for _ in range(2 if adam else 0)]
        self.batch.feature_means = address(self.feature_means)
        self.optimizer = tc_optimizer(
            0, mean_decay, square_decay, EPSILON, l1_penalty, l2_penalty, NULL, NULL
        )
        if adam:
            self.optimizer.mean = address(self.moments[0])
            self.optimizer.square = address(self.moments[1])

    cdef void reserve(self, Py_ssize_t n_tiles, int n_threads) except *:
        cdef Py_ssize_t tile, n_features = self.forest.model.n_features
        cdef Py_ssize_t row_bytes = self.forest.model.stride * self.forest.itemsize
        self.pool, self.n_threads = Pool(), n_threads
        self.spaces = self.forest.new_workspaces(self.pool, n_threads)
        self.batch.marginals = self.pool.zeros((n_tiles * TC_LANES + 1) * row_bytes)
        self.batch.hidden_gradient = <char*>self.batch.marginals + n_tiles * TC_LANES * row_bytes
        self.batch.bias_shifts = self.pool.zeros(
            count_tiles(n_features) * max(row_bytes, n_tiles * TC_LANES * self.forest.itemsize)
        )
        self.batch.tiles = <tc_tile*>self.pool.zeros(n_tiles * sizeof(tc_tile))
        for tile in range(n_tiles):
            self.batch.tiles[tile] = self.forest.new_tile(self.pool, n_features)

    cdef void record(self, Py_ssize_t slot, const void* values, int n_rows) noexcept nogil:
        """Keep a line for each unit as the marginals of one of the batch's tiles."""
        cdef Py_ssize_t stride = self.forest.model.stride
        self.forest.kernels.store(
            values, NULL, self.forest.model.n_units, n_rows,
            <char*>self.batch.marginals + slot * TC_LANES * stride * self.forest.itemsize, stride,
        )

    cdef void ascend(self, double rate, Pulse* pulse) noexcept nogil:
        cdef Py_ssize_t block, n_blocks = count_tiles(self.forest.model.n_features)
        cdef int share, team = team_size(self.n_threads)
        cdef double correction
        self.n_updates += 1
        self.n_rows_seen += self.batch.n_rows
        self.batch.n_rows_seen = self.n_rows_seen
        self.optimizer.rate = rate
        if self.optimizer.mean:
            # Adam's corrections for moments that start at zero, moved out of the inner loop.
            correction = sqrt(1 - pow(self.optimizer.square_decay, self.n_updates))
            self.optimizer.rate *= correction / (1 - pow(self.optimizer.mean_decay, self.n_updates))
            self.optimizer.epsilon = EPSILON * correction
        self.forest.kernels.sum_marginals(&self.forest.model, &self.batch)
        for share in prange(team, num_threads=team, schedule="static"):
            # Backwards, against the products: each starts on the weights that are still in cache.
            for block in range(
                (share + 1) * n_blocks // team - 1, share * n_blocks // team - 1, -1
            ):
                if not stopped(pulse):
                    self.forest.kernels.update_features(
                        &self.forest.model, &self.batch, &self.optimizer, block * TC_LANES,
                        self.spaces[share].scratch,
                    )
        self.forest.kernels.update_hidden_bias(&self.forest.model, &self.batch, &self.optimizer)


@cython.final
@cython.internal
cdef class Shards:
    """The products of a single tile with the weights, shared among threads by shards of features.

    A shard is a forest of its own, with every unit and no hidden bias. Its activations are one term
    of the whole forest's. A thread keeps its shards, so the weights that it updates stay in its
    cache. The number of shards decides the rounding of activations, and that of threads nothing.
    """

    cdef Stepper stepper
    cdef Forest forest
    cdef Pool pool
    cdef void* no_bias
    cdef Py_ssize_t* starts
    cdef char* terms
    cdef Py_ssize_t n_shards, term_bytes

    def __cinit__(self, Stepper stepper not None, Py_ssize_t n_shards):
        cdef Forest forest = stepper.forest
        cdef tc_forest whole = forest.model
        cdef Py_ssize_t shard, n_blocks = count_tiles(whole.n_features)
        if not 1 <= n_shards <= n_blocks:
            raise ValueError("Every shard needs features.")
        self.stepper, self.forest, self.pool, self.n_shards = stepper, forest, Pool(), n_shards
        self.term_bytes = count_tiles(whole.n_units) * TC_LANES * TC_LANES * forest.itemsize
        self.terms = <char*>self.pool.zeros(2 * n_shards * self.term_bytes)
        self.starts = <Py_ssize_t*>self.pool.zeros((n_shards + 1) * sizeof(Py_ssize_t))
        self.no_bias = self.pool.zeros(whole.stride * forest.itemsize)
        for shard in range(n_shards):
            self.starts[shard + 1] = min(
                (shard + 1) * n_blocks // n_shards * TC_LANES, whole.n_features
            )

    cdef void meet(
        self, const tc_rows* X, const Py_ssize_t* rows, bint draws, tc_tile hidden, tc_noise* noise
    ) noexcept nogil:
        """Fill and activate the batch's tiles.

        The data are ``rows`` of X, unless that is NULL. If it ``draws``, samples follow ``hidden``.
        """
        cdef tc_noise before = noise[0]
        # The update's team, even if some get no shard: OpenMP would end and restart the others.
        cdef int share, team = team_size(self.stepper.n_threads)
        for share in prange(team, num_threads=team, schedule="static"):
            self.meet_share(
                share * self.n_shards // team, (share + 1) * self.n_shards // team, X, rows, draws,
                hidden, before, noise, self.stepper.spaces[share].scratch,
            )

    cdef void meet_share(
        self, Py_ssize_t first, Py_ssize_t end, const tc_rows* X, const Py_ssize_t* rows,
        bint draws, tc_tile hidden, tc_noise noise, tc_noise* noise_after, tc_scratch scratch,
    ) noexcept nogil:
        cdef const tc_tile* tiles = self.stepper.batch.tiles
        cdef int n_rows = self.stepper.batch.n_rows
        cdef Py_ssize_t shard
        cdef tc_forest part
        kernels = self.forest.kernels
        if draws:
            # Every feature takes the number that it would take in a whole forest.
            kernels.skip(&noise, self.starts[first])
        for shard in range(first, end):
            part = self.part(shard)
            if draws:
                kernels.draw_visible(
                    &part, hidden, n_rows, &noise, self.cut(tiles + 1, shard), scratch
                )
                kernels.activate(&part, self.cut(tiles + 1, shard), self.term(True, shard), scratch)
            if X:
                kernels.load_columns(
                    X, rows, n_rows, self.starts[shard], self.starts[shard + 1], tiles[0]
                )
                kernels.activate(&part, self.cut(tiles, shard), self.term(False, shard), scratch)
        if end == self.n_shards:
            noise_after[0] = noise

    cdef inline tc_forest part(self, Py_ssize_t shard) noexcept nogil:
        cdef tc_forest part = self.forest.model
        cdef Py_ssize_t offset = self.starts[shard] * self.forest.itemsize
        part.n_features = self.starts[shard + 1] - self.starts[shard]
        part.weights = <char*>part.weights + offset * part.stride
        part.visible_bias, part.hidden_bias = <char*>part.visible_bias + offset, self.no_bias
        return part

    cdef void up(self, bint of_samples, void* outcomes) noexcept nogil:
        """The upward pass of the samples, or of the data, that were last met."""
        self.forest.kernels.up_from_terms(
            &self.forest.model, self.term(of_samples, 0), self.n_shards, outcomes
        )

    cdef inline tc_tile cut(self, const tc_tile* tile, Py_ssize_t shard) noexcept nogil:
        cdef Py_ssize_t first = self.starts[shard]
        return tc_tile(
            <char*>tile.values + first * TC_LANES * self.forest.itemsize, tile.nonzero + first
        )

    cdef inline char* term(self, bint of_samples, Py_ssize_t shard) noexcept nogil:
        return self.terms + (of_samples * self.n_shards + shard) * self.term_bytes


cdef class Trainer:
    """``chains`` has the forest's dtype, and a hidden state for each row of a batch.

    If it is None, chains start from the data (CD). Otherwise they start from it, and leave their
    ends in it (PCD), unless ``states`` of the same forest is there to draw it anew for each update.
    """

    cdef Stepper stepper
    cdef States states
    cdef Shards shards
    cdef Rows chains
    cdef const tc_boltzmann* kernels
    cdef const tc_forest* model
    cdef tc_batch* batch
    cdef double* points
    cdef int32_t* outer
    cdef Py_ssize_t batch_size, gibbs_steps
    cdef uint64_t seed
    cdef bint has_chains, is_exact

    def __cinit__(
        self, Stepper stepper not None, *, chains, States states, Py_ssize_t batch_size,
        Py_ssize_t gibbs_steps, uint64_t seed, Py_ssize_t n_shards, int n_threads, **_,
    ):
        stepper.reserve(2 * count_tiles(batch_size), n_threads)
        self.stepper, self.states, self.batch = stepper, states, &stepper.batch
        self.kernels, self.model = stepper.forest.kernels, &stepper.forest.model
        self.batch_size, self.gibbs_steps, self.seed = batch_size, gibbs_steps, seed
        self.has_chains, self.is_exact = chains is not None, states is not None
        if self.has_chains:
            self.chains = Rows(chains)
        if n_shards > 1:
            self.shards = Shards(stepper, n_shards)
        self.points = <double*>stepper.pool.zeros(batch_size * sizeof(double))
        self.outer = <int32_t*>stepper.pool.zeros(batch_size * sizeof(int32_t))

    def run(self, Rows X, const Py_ssize_t[::1] order, const double[::1] rates, Monitor monitor):
        """Make one update for each rate, from successive batches of the rows in ``order``."""
        cdef Py_ssize_t update, first
        with nogil:
            for update in range(rates.shape[0]):
                first = update * self.batch_size
                self.batch.n_rows = min(self.batch_size, order.shape[0] - first)
                self.batch.n_data_tiles = count_tiles(self.batch.n_rows)
                self.batch.n_tiles = 2 * self.batch.n_data_tiles
                self.update(&X.source, &order[first], rates[update], &monitor.pulse)
                if stopped(&monitor.pulse):
                    break
                advance(&monitor.pulse, self.batch.n_rows)

    cdef void update(
        self, const tc_rows* X, const Py_ssize_t* rows, double rate, Pulse* pulse
    ) noexcept nogil:
        if self.is_exact:
            self.draw_states(pulse)
        if self.shards is not None and self.batch.n_data_tiles == 1:
            self.collect_by_shards(X, rows, pulse)
        else:
            self.collect(X, rows, pulse)
        if not stopped(pulse):
            self.stepper.ascend(rate, pulse)

    cdef inline uint64_t update_seed(self) noexcept nogil:
        return substream(self.seed, self.stepper.n_updates)

    cdef void draw_states(self, Pulse* pulse) noexcept nogil:
        """One state from each of as many equal slices of the model's distribution."""
        cdef Py_ssize_t i, n = self.batch.n_rows
        # The streams of lower keys are those of the chains.
        cdef uint64_t stream = substream(self.update_seed(), <uint64_t>-1)
        for i in range(n):
            self.points[i] = (i + next_uniform(&stream)) / n
        self.states.refresh(pulse, False)
        self.states.locate(self.points, self.outer, n, <char*>self.chains.source.cells, pulse)

    cdef void collect(self, const tc_rows* X, const Py_ssize_t* rows, Pulse* pulse) noexcept nogil:
        cdef Py_ssize_t task, half = self.batch.n_data_tiles
        # Chains with a start of their own need not wait for the data. They are slower, so go first.
        cdef Py_ssize_t n_alone = half if self.has_chains else 0
        cdef tc_workspace* space
        for task in prange(
            n_alone + half, num_threads=team_size(self.stepper.n_threads), schedule="dynamic"
        ):
            if stopped(pulse):
                continue
            space = &self.stepper.spaces[threadid()]
            if task < n_alone:
                self.continue_chains(task, space, pulse)
            else:
                self.observe(X, rows, task - n_alone, space, pulse)

    cdef void collect_by_shards(
        self, const tc_rows* X, const Py_ssize_t* rows, Pulse* pulse
    ) noexcept nogil:
        cdef tc_noise noise
        cdef tc_workspace* space = self.stepper.spaces
        cdef Py_ssize_t step
        cdef int task, n = self.batch.n_rows
        seed_noise(&noise, self.update_seed(), 0)
        if self.has_chains:
            load_tile(self.kernels, &self.chains.source, n, 0, space.hidden)
        self.shards.meet(X, rows, self.has_chains, space.hidden, &noise)
        for step in range(self.gibbs_steps):
            if stopped(pulse):
                return
            if step or not self.has_chains:
                self.shards.up(step > 0, space.outcomes)
                self.kernels.draw_hidden(self.model, space.outcomes, n, &noise, space.hidden)
                self.shards.meet(NULL, NULL, True, space.hidden, &noise)
        for task in prange(2, num_threads=team_size(self.stepper.n_threads), schedule="static"):
            self.finish_shards(task == 0, &noise, space + threadid())

    cdef void finish_shards(
        self, bint of_samples, tc_noise* noise, tc_workspace* space
    ) noexcept nogil:
        cdef int n = self.batch.n_rows
        self.shards.up(of_samples, space.outcomes)
        if of_samples and self.goes_on(self.gibbs_steps - 1):
            self.kernels.draw_hidden(self.model, space.outcomes, n, noise, space.hidden)
            self.keep_chains(0, n, space)
        self.record(of_samples, n, -1 if of_samples else 1, space)

    cdef void observe(
        self, const tc_rows* X, const Py_ssize_t* rows, Py_ssize_t tile, tc_workspace* space,
        Pulse* pulse,
    ) noexcept nogil:
        """Record a tile of data, and for CD the chains that start from it."""
        cdef tc_noise noise
        cdef tc_tile visible = self.batch.tiles[tile]
        cdef int n = rows_in_tile(self.batch.n_rows, tile)
        self.kernels.load(X, rows + tile * TC_LANES, n, visible)
        self.kernels.up(self.model, visible, TC_CHOICES, space.outcomes, space.scratch)
        if self.has_chains:
            self.record(tile, n, 1, space)
            return
        seed_noise(&noise, self.update_seed(), tile)
        self.kernels.draw_hidden(self.model, space.outcomes, n, &noise, space.hidden)
        self.record(tile, n, 1, space)
        self.sweep(tile, n, &noise, space, pulse)

    cdef void continue_chains(
        self, Py_ssize_t tile, tc_workspace* space, Pulse* pulse
    ) noexcept nogil:
        cdef tc_noise noise
        cdef int n = load_tile(
            self.kernels, &self.chains.source, self.batch.n_rows, tile, space.hidden
        )
        seed_noise(&noise, self.update_seed(), tile)
        self.sweep(tile, n, &noise, space, pulse)
        self.keep_chains(tile, n, space)

    cdef void keep_chains(self, Py_ssize_t tile, int n, tc_workspace* space) noexcept nogil:
        cdef Py_ssize_t n_units = self.model.n_units
        cdef Py_ssize_t tile_bytes = TC_LANES * n_units * self.stepper.forest.itemsize
        self.kernels.store(
            space.hidden.values, NULL, n_units, n,
            <char*>self.chains.source.cells + tile * tile_bytes, n_units,
        )

    cdef inline bint goes_on(self, Py_ssize_t step) noexcept nogil:
        """Whether a chain is continued after this step, now or in the next update."""
        return step + 1 < self.gibbs_steps or (self.has_chains and not self.is_exact)

    cdef void sweep(
        self, Py_ssize_t tile, int n, tc_noise* noise, tc_workspace* space, Pulse* pulse
    ) noexcept nogil:
        """Run chains from the workspace's hidden states, and record where they end."""
        cdef Py_ssize_t step, slot = self.batch.n_data_tiles + tile
        cdef tc_tile visible = self.batch.tiles[slot]
        for step in range(self.gibbs_steps):
            if stopped(pulse):
                return
            self.kernels.draw_visible(self.model, space.hidden, n, noise, visible, space.scratch)
            self.kernels.up(self.model, visible, TC_CHOICES, space.outcomes, space.scratch)
            if self.goes_on(step):
                self.kernels.draw_hidden(self.model, space.outcomes, n, noise, space.hidden)
        self.record(slot, n, -1, space)

    cdef void record(self, Py_ssize_t slot, int n, double sign, tc_workspace* space) noexcept nogil:
        """Finish the workspace's upward pass, and keep the marginals times ``sign``."""
        self.kernels.down(self.model, space.outcomes, n, sign)
        keep_unit_means(self.kernels, self.model, space)
        self.stepper.record(slot, space.outcomes, n)
