"""Inference and Gibbs sampling in a Boltzmann forest. The layout is in simd/boltzmann.h.

Threads share out tiles of rows, and a row's result depends on nothing but that row and its number.
"""

import numpy as np

from cython.parallel cimport prange, threadid
from libc.math cimport NAN

from treecore._ext._runtime cimport Monitor, Pulse, advance, simd_level, stopped

LANES = TC_LANES

cdef enum:
    CACHE_LINE = 64


cdef void* address(array) except? NULL:
    return <void*><size_t>array.__array_interface__["data"][0]


def aligned_zeros(Py_ssize_t n, dtype):
    """Zeros that start at a cache line, and share none with other memory."""
    n_bytes = n * np.dtype(dtype).itemsize
    memory = np.zeros(n_bytes + 2 * CACHE_LINE, np.uint8)
    start = CACHE_LINE - <size_t>address(memory) % CACHE_LINE
    return memory[start:start + n_bytes].view(dtype)


cdef class Arena:
    """Zeroed, aligned buffers that live as long as this object."""

    def __cinit__(self):
        self.arrays = []

    cdef void* take(self, Py_ssize_t n_bytes) except NULL:
        array = np.zeros(n_bytes + 2 * CACHE_LINE, np.uint8)
        self.arrays.append(array)
        cdef unsigned char[::1] memory = array
        return &memory[CACHE_LINE - <size_t>&memory[0] % CACHE_LINE]


cdef class Rows:
    """A C-ordered matrix of uint8, float32 or float64, read as it is or as ``X > threshold``."""

    def __cinit__(self, array, threshold=None):
        self.array = array
        self.n_rows, self.source.n_columns = array.shape
        self.source.cells = address(array)
        self.source.type = {"B": TC_UINT8, "f": TC_FLOAT32, "d": TC_FLOAT64}[array.dtype.char]
        self.source.threshold = NAN if threshold is None else threshold


cdef class Forest:
    """Parameters, all zero at first, in the layout of the row functions.

    Methods fill ``out``, which is C-ordered and of the forest's dtype unless they say otherwise.
    """

    def __cinit__(self, const int32_t[::1] owner, Py_ssize_t n_features, dtype):
        cdef Py_ssize_t n_lines = count_tiles(n_features) * TC_LANES
        # An odd number of cache lines, so that a column of weights spreads over all cache sets.
        cdef Py_ssize_t stride = (count_tiles(owner.shape[0]) | 1) * TC_LANES
        self.parameters = aligned_zeros((n_lines + 1) * stride + n_lines, dtype)
        self.itemsize = self.parameters.itemsize
        self.owner = owner
        if self.itemsize == 4:
            self.kernels = tc_boltzmann32_for(simd_level())
        else:
            self.kernels = tc_boltzmann64_for(simd_level())
        self.model.n_features = n_features
        self.model.n_units = owner.shape[0]
        self.model.stride = stride
        self.model.owner = &owner[0]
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

    cdef tc_tile new_tile(self, Arena arena, Py_ssize_t n_columns) except *:
        cdef Py_ssize_t n_lines = count_tiles(n_columns) * TC_LANES
        cdef Py_ssize_t value_bytes = n_lines * TC_LANES * self.itemsize
        cdef char* memory = <char*>arena.take(value_bytes + n_lines * sizeof(uint16_t))
        return tc_tile(memory, <uint16_t*>(memory + value_bytes))

    cdef Workspace* new_workspaces(self, Arena arena, int n_threads) except NULL:
        cdef Workspace* spaces = <Workspace*>arena.take(n_threads * sizeof(Workspace))
        cdef Py_ssize_t n_outcomes = 2 * self.model.n_units + 1
        cdef Py_ssize_t n_terms = (
            TC_LANES * (self.model.n_features + TC_LANES * TC_TILE_GROUP) + n_outcomes
        )
        cdef int thread
        for thread in range(n_threads):
            spaces[thread].visible = self.new_tile(arena, self.model.n_features)
            spaces[thread].hidden = self.new_tile(arena, n_outcomes)
            spaces[thread].outcomes = self.new_tile(arena, n_outcomes).values
            spaces[thread].scratch.rows = self.new_tile(arena, self.model.stride).values
            spaces[thread].scratch.factors = arena.take(n_terms * self.itemsize)
            spaces[thread].scratch.offsets = arena.take(n_terms * sizeof(Py_ssize_t))
        return spaces

    def probabilities(
        self, Rows X, const int32_t[::1] outcomes, out, int n_threads, Monitor monitor
    ):
        """The posterior probability of each of the listed outcomes."""
        cdef Arena arena = Arena()
        cdef Workspace* spaces = self.new_workspaces(arena, n_threads)
        cdef Workspace* space
        cdef char* cells = <char*>address(out)
        cdef Py_ssize_t tile, n_columns = outcomes.shape[0]
        cdef int n
        for tile in prange(
            count_tiles(X.n_rows), nogil=True, num_threads=n_threads, schedule="guided"
        ):
            if stopped(&monitor.pulse):
                continue
            space = &spaces[threadid()]
            n = load_tile(self.kernels, &X.source, X.n_rows, tile, space.visible)
            self.kernels.up(&self.model, space.visible, TC_CHOICES, space.outcomes, space.scratch)
            self.kernels.down(&self.model, space.outcomes, n, 1)
            self.kernels.store(
                space.outcomes, &outcomes[0], n_columns, n,
                cells + tile * TC_LANES * n_columns * self.itemsize, n_columns,
            )
            advance(&monitor.pulse, n)

    def best_paths(
        self, Rows X, const int32_t[::1] roots, const int32_t[::1] successor,
        Py_ssize_t[:, ::1] out, int n_threads, Monitor monitor,
    ):
        """The likeliest cluster of each tree, for a float64 forest.

        ``successor[outcome]`` is the unit that it reaches, or ``~cluster`` where a path ends.
        """
        cdef Arena arena = Arena()
        cdef Workspace* spaces = self.new_workspaces(arena, n_threads)
        cdef Workspace* space
        cdef Py_ssize_t tile, tree, unit
        cdef int n, lane
        cdef bint is_off
        for tile in prange(
            count_tiles(X.n_rows), nogil=True, num_threads=n_threads, schedule="guided"
        ):
            if stopped(&monitor.pulse):
                continue
            space = &spaces[threadid()]
            n = load_tile(self.kernels, &X.source, X.n_rows, tile, space.visible)
            self.kernels.up(
                &self.model, space.visible, TC_BEST_CHOICES, space.outcomes, space.scratch
            )
            for tree in range(roots.shape[0]):
                for lane in range(n):
                    unit = roots[tree]
                    while unit >= 0:
                        is_off = (<double*>space.outcomes)[unit * TC_LANES + lane] == 0
                        unit = successor[unit + is_off * self.model.n_units]
                    out[tile * TC_LANES + lane, tree] = ~unit
            advance(&monitor.pulse, n)

    def free_energy(self, Rows X, out, int n_threads, Monitor monitor):
        cdef Arena arena = Arena()
        cdef Workspace* spaces = self.new_workspaces(arena, n_threads)
        cdef Workspace* space
        cdef char* cells = <char*>address(out)
        cdef Py_ssize_t tile
        cdef int n
        for tile in prange(
            count_tiles(X.n_rows), nogil=True, num_threads=n_threads, schedule="guided"
        ):
            if stopped(&monitor.pulse):
                continue
            space = &spaces[threadid()]
            n = load_tile(self.kernels, &X.source, X.n_rows, tile, space.visible)
            self.kernels.up(
                &self.model, space.visible, TC_CHOICES_AND_TOTAL, space.outcomes, space.scratch
            )
            self.kernels.free_energy(
                &self.model, space.visible, space.outcomes, n,
                cells + tile * TC_LANES * self.itemsize,
            )
            advance(&monitor.pulse, n)

    def gibbs(
        self, Rows X, Py_ssize_t n_steps, uint64_t seed, visible_out, hidden_out, int n_threads,
        Monitor monitor,
    ):
        """Run one chain from each row of X, or if that is None from hidden units that are all off.

        ``hidden_out`` may be None.
        """
        cdef Arena arena = Arena()
        cdef Workspace* spaces = self.new_workspaces(arena, n_threads)
        cdef Chains chains = Chains(
            NULL, len(visible_out), n_steps, seed, <char*>address(visible_out), NULL, self.itemsize
        )
        if X is not None:
            chains.start = &X.source
        if hidden_out is not None:
            chains.hidden = <char*>address(hidden_out)
        cdef Py_ssize_t tile
        for tile in prange(
            count_tiles(chains.n_rows), nogil=True, num_threads=n_threads, schedule="guided"
        ):
            if not stopped(&monitor.pulse):
                run_chains(
                    self.kernels, &self.model, &chains, tile, &spaces[threadid()], &monitor.pulse
                )


ctypedef struct Chains:
    const tc_rows* start
    Py_ssize_t n_rows
    Py_ssize_t n_steps
    uint64_t seed
    char* visible
    char* hidden
    Py_ssize_t itemsize


cdef void run_chains(
    const tc_boltzmann* kernels, const tc_forest* model, const Chains* chains, Py_ssize_t tile,
    Workspace* space, Pulse* pulse,
) noexcept nogil:
    cdef tc_noise noise
    cdef int n = rows_in_tile(chains.n_rows, tile)
    cdef Py_ssize_t unit, _step, column_bytes = tile * TC_LANES * chains.itemsize
    seed_noise(&noise, chains.seed, tile)
    if chains.start:
        load_tile(kernels, chains.start, chains.n_rows, tile, space.visible)
    else:
        for unit in range(model.n_units):
            space.hidden.nonzero[unit] = 0
        kernels.draw_visible(model, space.hidden, n, &noise, space.visible, space.scratch)
    for _step in range(chains.n_steps):
        if stopped(pulse):
            return
        kernels.up(model, space.visible, TC_CHOICES, space.outcomes, space.scratch)
        kernels.draw_hidden(model, space.outcomes, n, &noise, space.hidden)
        kernels.draw_visible(model, space.hidden, n, &noise, space.visible, space.scratch)
    kernels.store(
        space.visible.values, NULL, model.n_features, n,
        chains.visible + column_bytes * model.n_features, model.n_features,
    )
    if chains.hidden:
        kernels.store(
            space.hidden.values, NULL, model.n_units, n,
            chains.hidden + column_bytes * model.n_units, model.n_units,
        )
    advance(pulse, n)
