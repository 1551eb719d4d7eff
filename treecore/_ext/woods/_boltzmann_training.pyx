"""Minibatch training of a Boltzmann forest.

An update has two parallel phases. First threads share out tiles of data rows and of chains, and
leave each row's features and hidden marginals in the batch. Then they share out blocks of
features, and each sums its gradient over the batch in row order. Neither depends on who does what.
"""

cimport cython
from cython.parallel cimport prange, threadid
from libc.math cimport pow, sqrt
from libc.stdint cimport int64_t, uint64_t

from treecore._ext.woods._boltzmann cimport (
    TC_CHOICES,
    TC_LANES,
    Arena,
    Forest,
    Rows,
    Workspace,
    address,
    count_tiles,
    load_tile,
    rows_in_tile,
    seed_noise,
    tc_batch,
    tc_boltzmann,
    tc_forest,
    tc_noise,
    tc_optimizer,
    tc_rows,
    tc_tile,
)
from treecore._ext._random cimport substream
from treecore._ext._runtime cimport Monitor, Pulse, advance, stopped

cdef double MEAN_DECAY = 0.9
cdef double SQUARE_DECAY = 0.999
cdef double EPSILON = 1e-8


@cython.final
cdef class Trainer:
    """Updates a forest in place, and with it these arrays of the forest's dtype:

    - ``feature_means``, padded to whole tiles;
    - ``chains``, the hidden states of PCD, one for each row of a batch; None means CD;
    - ``moments``, Adam's pair of arrays like ``forest.parameters``; None means SGD.
    """

    cdef readonly int64_t n_updates, n_rows_seen
    cdef Forest forest
    cdef Rows chains
    cdef object feature_means, moments
    cdef Arena arena
    cdef const tc_boltzmann* kernels
    cdef const tc_forest* model
    cdef Workspace* spaces
    cdef tc_batch batch
    cdef tc_optimizer optimizer
    cdef Py_ssize_t batch_size, gibbs_steps, itemsize
    cdef uint64_t seed
    cdef int n_threads
    cdef bint persistent

    def __cinit__(
        self, Forest forest, *, feature_means, chains, moments, Py_ssize_t batch_size,
        Py_ssize_t gibbs_steps, uint64_t seed, int64_t n_updates, int64_t n_rows_seen,
        int n_threads,
    ):
        self.forest, self.feature_means, self.moments = forest, feature_means, moments
        self.kernels, self.model, self.itemsize = forest.kernels, &forest.model, forest.itemsize
        self.batch_size, self.gibbs_steps, self.n_threads = batch_size, gibbs_steps, n_threads
        self.seed, self.n_updates, self.n_rows_seen = seed, n_updates, n_rows_seen
        self.persistent = chains is not None
        if self.persistent:
            self.chains = Rows(chains)
        self.optimizer = tc_optimizer(0, MEAN_DECAY, SQUARE_DECAY, EPSILON, NULL, NULL)
        if moments is not None:
            self.optimizer.mean, self.optimizer.square = address(moments[0]), address(moments[1])

        cdef Py_ssize_t tile, n_tiles = 2 * count_tiles(batch_size)
        cdef Py_ssize_t row_bytes = self.model.stride * self.itemsize
        self.arena = Arena()
        self.spaces = forest.new_workspaces(self.arena, n_threads)
        self.batch.feature_means = address(feature_means)
        self.batch.marginals = self.arena.take(n_tiles * TC_LANES * row_bytes)
        self.batch.hidden_gradient = self.arena.take(row_bytes)
        self.batch.bias_shifts = self.arena.take(count_tiles(self.model.n_features) * row_bytes)
        self.batch.tiles = <tc_tile*>self.arena.take(n_tiles * sizeof(tc_tile))
        for tile in range(n_tiles):
            self.batch.tiles[tile] = forest.new_tile(self.arena, self.model.n_features)

    def run(self, Rows X, const Py_ssize_t[::1] order, const double[::1] rates, Monitor monitor):
        """Make one update for each rate, from successive batches of the rows in ``order``."""
        cdef Py_ssize_t update, first
        with nogil:
            for update in range(rates.shape[0]):
                first = update * self.batch_size
                self.batch.n_rows = min(self.batch_size, order.shape[0] - first)
                self.batch.n_tiles = 2 * count_tiles(self.batch.n_rows)
                self.collect(&X.source, &order[first], &monitor.pulse)
                if stopped(&monitor.pulse):
                    break
                self.ascend(rates[update], &monitor.pulse)
                advance(&monitor.pulse, self.batch.n_rows)

    cdef void collect(self, const tc_rows* X, const Py_ssize_t* rows, Pulse* pulse) noexcept nogil:
        cdef Py_ssize_t task, half = self.batch.n_tiles // 2
        # Persistent chains need not wait for the data. They take longer, so they go first.
        cdef Py_ssize_t n_alone = half if self.persistent else 0
        cdef Workspace* space
        for task in prange(n_alone + half, num_threads=self.n_threads, schedule="dynamic"):
            if stopped(pulse):
                continue
            space = &self.spaces[threadid()]
            if task < n_alone:
                self.continue_chains(task, space, pulse)
            else:
                self.observe(X, rows, task - n_alone, space, pulse)

    cdef void observe(
        self, const tc_rows* X, const Py_ssize_t* rows, Py_ssize_t tile, Workspace* space,
        Pulse* pulse,
    ) noexcept nogil:
        """Record a tile of data, and for CD the chains that start from it."""
        cdef tc_noise noise
        cdef tc_tile visible = self.batch.tiles[tile]
        cdef int n = rows_in_tile(self.batch.n_rows, tile)
        self.kernels.load(X, rows + tile * TC_LANES, n, visible)
        self.kernels.up(self.model, visible, TC_CHOICES, space.outcomes, space.scratch)
        if self.persistent:
            self.record(tile, n, 1, space)
            return
        seed_noise(&noise, substream(self.seed, self.n_updates), tile)
        self.kernels.draw_hidden(self.model, space.outcomes, n, &noise, space.hidden)
        self.record(tile, n, 1, space)
        self.sweep(tile, n, &noise, space, pulse)

    cdef void continue_chains(self, Py_ssize_t tile, Workspace* space, Pulse* pulse) noexcept nogil:
        cdef tc_noise noise
        cdef Py_ssize_t n_units = self.model.n_units
        cdef int n = load_tile(
            self.kernels, &self.chains.source, self.batch.n_rows, tile, space.hidden
        )
        seed_noise(&noise, substream(self.seed, self.n_updates), tile)
        self.sweep(tile, n, &noise, space, pulse)
        self.kernels.store(
            space.hidden.values, NULL, n_units, n,
            <char*>self.chains.source.cells + tile * TC_LANES * n_units * self.itemsize, n_units,
        )

    cdef void sweep(
        self, Py_ssize_t tile, int n, tc_noise* noise, Workspace* space, Pulse* pulse
    ) noexcept nogil:
        """Run chains from the workspace's hidden states, and record where they end."""
        cdef Py_ssize_t step, slot = self.batch.n_tiles // 2 + tile
        cdef tc_tile visible = self.batch.tiles[slot]
        for step in range(self.gibbs_steps):
            if stopped(pulse):
                return
            self.kernels.draw_visible(self.model, space.hidden, n, noise, visible, space.scratch)
            self.kernels.up(self.model, visible, TC_CHOICES, space.outcomes, space.scratch)
            if self.persistent or step + 1 < self.gibbs_steps:
                self.kernels.draw_hidden(self.model, space.outcomes, n, noise, space.hidden)
        self.record(slot, n, -1, space)

    cdef void record(self, Py_ssize_t slot, int n, double sign, Workspace* space) noexcept nogil:
        """Finish the workspace's upward pass, and keep the marginals times ``sign``."""
        cdef Py_ssize_t stride = self.model.stride
        self.kernels.down(self.model, space.outcomes, n, sign)
        self.kernels.store(
            space.outcomes, NULL, self.model.n_units, n,
            <char*>self.batch.marginals + slot * TC_LANES * stride * self.itemsize, stride,
        )

    cdef void ascend(self, double rate, Pulse* pulse) noexcept nogil:
        cdef Py_ssize_t block
        cdef double correction
        self.n_updates += 1
        self.n_rows_seen += self.batch.n_rows
        self.batch.n_rows_seen = self.n_rows_seen
        self.optimizer.rate = rate
        if self.optimizer.mean:
            # Adam's corrections for moments that start at zero, moved out of the inner loop.
            correction = sqrt(1 - pow(SQUARE_DECAY, self.n_updates))
            self.optimizer.rate *= correction / (1 - pow(MEAN_DECAY, self.n_updates))
            self.optimizer.epsilon = EPSILON * correction
        self.kernels.sum_marginals(self.model, &self.batch)
        for block in prange(
            count_tiles(self.model.n_features), num_threads=self.n_threads, schedule="static"
        ):
            if not stopped(pulse):
                self.kernels.update_features(
                    self.model, &self.batch, &self.optimizer, block * TC_LANES,
                    self.spaces[threadid()].scratch,
                )
        self.kernels.update_hidden_bias(self.model, &self.batch, &self.optimizer)
