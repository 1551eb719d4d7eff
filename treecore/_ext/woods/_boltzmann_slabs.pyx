"""The products of a single tile with the weights, shared among threads by slabs of features.

A slab is a forest of its own, with every unit and no hidden bias. Its activations are one term of
the whole forest's. A thread keeps its slabs, so the weights that it updates stay in its cache.
"""

cimport cython
from cython.parallel cimport prange

from treecore._ext.woods._boltzmann cimport TC_LANES, count_tiles


@cython.final
cdef class Slabs:
    """The number of slabs decides the rounding of activations, and that of threads nothing."""

    def __cinit__(self, Stepper stepper not None, Py_ssize_t n_slabs):
        cdef Forest forest = stepper.forest
        cdef tc_forest whole = forest.model
        cdef Py_ssize_t slab, first, n_blocks = count_tiles(whole.n_features)
        if not 1 <= n_slabs <= n_blocks:
            raise ValueError("Every slab needs features.")
        self.stepper, self.forest, self.pool, self.n_slabs = stepper, forest, Pool(), n_slabs
        self.term_bytes = count_tiles(whole.n_units) * TC_LANES * TC_LANES * forest.itemsize
        self.terms = <char*>self.pool.zeros(2 * n_slabs * self.term_bytes)
        self.parts = <tc_forest*>self.pool.zeros(n_slabs * sizeof(tc_forest))
        self.starts = <Py_ssize_t*>self.pool.zeros((n_slabs + 1) * sizeof(Py_ssize_t))
        whole.hidden_bias = self.pool.zeros(whole.stride * forest.itemsize)
        for slab in range(n_slabs):
            first = self.starts[slab]
            self.starts[slab + 1] = min(
                (slab + 1) * n_blocks // n_slabs * TC_LANES, whole.n_features
            )
            self.parts[slab] = whole
            self.parts[slab].n_features = self.starts[slab + 1] - first
            self.parts[slab].weights = <char*>whole.weights + first * whole.stride * forest.itemsize
            self.parts[slab].visible_bias = <char*>whole.visible_bias + first * forest.itemsize

    cdef void meet(
        self, const tc_tile* data, const tc_tile* samples, tc_tile hidden, int n_rows,
        tc_noise* noise,
    ) noexcept nogil:
        """Draw ``samples`` given ``hidden``, and activate them and ``data``. Either may be NULL."""
        cdef tc_noise before = noise[0]
        # The update's team, even if some get no slab: OpenMP would end and restart spare threads.
        cdef int share, n_threads = self.stepper.n_threads
        for share in prange(n_threads, num_threads=n_threads, schedule="static"):
            self.meet_share(share, data, samples, hidden, n_rows, before, noise)

    cdef void meet_share(
        self, int share, const tc_tile* data, const tc_tile* samples, tc_tile hidden, int n_rows,
        tc_noise noise, tc_noise* noise_after,
    ) noexcept nogil:
        cdef Py_ssize_t slab, first = share * self.n_slabs // self.stepper.n_threads
        cdef Py_ssize_t end = (share + 1) * self.n_slabs // self.stepper.n_threads
        cdef const tc_forest* part
        kernels, scratch = self.forest.kernels, self.stepper.spaces[share].scratch
        if samples:
            # Every feature takes the number that it would take in a whole forest.
            kernels.skip(&noise, self.starts[first])
        for slab in range(first, end):
            part = &self.parts[slab]
            if samples:
                kernels.draw_visible(part, hidden, n_rows, &noise, self.cut(samples, slab), scratch)
                kernels.activate(part, self.cut(samples, slab), self.term(True, slab), scratch)
            if data:
                kernels.activate(part, self.cut(data, slab), self.term(False, slab), scratch)
        if end == self.n_slabs:
            noise_after[0] = noise

    cdef void up(self, bint of_samples, void* outcomes) noexcept nogil:
        """The upward pass of the samples, or of the data, that were last met."""
        self.forest.kernels.up_from_terms(
            &self.forest.model, self.term(of_samples, 0), self.n_slabs, outcomes
        )

    cdef inline tc_tile cut(self, const tc_tile* tile, Py_ssize_t slab) noexcept nogil:
        cdef Py_ssize_t first = self.starts[slab]
        return tc_tile(
            <char*>tile.values + first * TC_LANES * self.forest.itemsize, tile.nonzero + first
        )

    cdef inline char* term(self, bint of_samples, Py_ssize_t slab) noexcept nogil:
        return self.terms + (of_samples * self.n_slabs + slab) * self.term_bytes
