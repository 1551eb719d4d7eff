"""Minibatch training of a Boltzmann forest by maximum likelihood.

Threads share out tiles of data rows and of chains, and leave each row's features and hidden
marginals in the batch of a `Stepper`. A batch of one tile is shared out by `Slabs` instead. Nothing
depends on who does what.
"""

cimport cython
from cython.parallel cimport prange, threadid
from libc.stdint cimport int32_t, uint64_t

from treecore._ext._random cimport next_uniform, substream
from treecore._ext._runtime cimport Monitor, Pulse, advance, stopped
from treecore._ext.woods._boltzmann cimport (
    TC_CHOICES,
    TC_LANES,
    Rows,
    count_tiles,
    keep_unit_means,
    load_tile,
    rows_in_tile,
    seed_noise,
    tc_batch,
    tc_boltzmann,
    tc_forest,
    tc_noise,
    tc_rows,
    tc_tile,
    tc_workspace,
)
from treecore._ext.woods._boltzmann_partition cimport States
from treecore._ext.woods._boltzmann_slabs cimport Slabs
from treecore._ext.woods._boltzmann_steps cimport Stepper


@cython.final
cdef class Trainer:
    """``chains`` has the forest's dtype, and a hidden state for each row of a batch.

    If it is None, chains start from the data (CD). Otherwise they start from it, and leave their
    ends in it (PCD), unless ``states`` of the same forest is there to draw it anew for each update.
    """

    cdef Stepper stepper
    cdef States states
    cdef Slabs slabs
    cdef Rows chains
    cdef const tc_boltzmann* kernels
    cdef const tc_forest* model
    cdef tc_batch* batch
    cdef double* points
    cdef int32_t* outer
    cdef Py_ssize_t batch_size, gibbs_steps
    cdef uint64_t seed
    cdef bint has_chains, is_exact, has_slabs

    def __cinit__(
        self, Stepper stepper not None, *, chains, States states, Py_ssize_t batch_size,
        Py_ssize_t gibbs_steps, uint64_t seed, Py_ssize_t n_slabs, int n_threads,
    ):
        stepper.reserve(2 * count_tiles(batch_size), n_threads)
        self.stepper, self.states, self.batch = stepper, states, &stepper.batch
        self.kernels, self.model = stepper.forest.kernels, &stepper.forest.model
        self.batch_size, self.gibbs_steps, self.seed = batch_size, gibbs_steps, seed
        self.has_chains, self.is_exact = chains is not None, states is not None
        if self.has_chains:
            self.chains = Rows(chains)
        self.has_slabs = n_slabs > 1
        if self.has_slabs:
            self.slabs = Slabs(stepper, n_slabs)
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
                if self.is_exact:
                    self.draw_states(&monitor.pulse)
                if self.has_slabs and self.batch.n_data_tiles == 1:
                    self.collect_by_slabs(&X.source, &order[first], &monitor.pulse)
                else:
                    self.collect(&X.source, &order[first], &monitor.pulse)
                if stopped(&monitor.pulse):
                    break
                self.stepper.ascend(rates[update], &monitor.pulse)
                advance(&monitor.pulse, self.batch.n_rows)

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
        for task in prange(n_alone + half, num_threads=self.stepper.n_threads, schedule="dynamic"):
            if stopped(pulse):
                continue
            space = &self.stepper.spaces[threadid()]
            if task < n_alone:
                self.continue_chains(task, space, pulse)
            else:
                self.observe(X, rows, task - n_alone, space, pulse)

    cdef void collect_by_slabs(
        self, const tc_rows* X, const Py_ssize_t* rows, Pulse* pulse
    ) noexcept nogil:
        cdef tc_noise noise
        cdef tc_workspace* space = self.stepper.spaces
        cdef tc_tile* data = self.batch.tiles
        cdef Py_ssize_t step
        cdef int n = self.batch.n_rows
        self.kernels.load(X, rows, n, data[0])
        seed_noise(&noise, self.update_seed(), 0)
        if self.has_chains:
            load_tile(self.kernels, &self.chains.source, n, 0, space.hidden)
        self.slabs.meet(data, data + 1 if self.has_chains else NULL, space.hidden, n, &noise)
        self.slabs.up(False, space.outcomes)
        if not self.has_chains:
            self.kernels.draw_hidden(self.model, space.outcomes, n, &noise, space.hidden)
        self.record(0, n, 1, space)
        for step in range(self.gibbs_steps):
            if stopped(pulse):
                return
            if step or not self.has_chains:
                self.slabs.meet(NULL, data + 1, space.hidden, n, &noise)
            self.slabs.up(True, space.outcomes)
            if self.goes_on(step):
                self.kernels.draw_hidden(self.model, space.outcomes, n, &noise, space.hidden)
        self.record(1, n, -1, space)
        if self.has_chains:
            self.keep_chains(0, n, space)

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
