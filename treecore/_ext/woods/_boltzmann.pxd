from libc.stdint cimport int32_t, int64_t, uint16_t, uint32_t, uint64_t

from treecore._ext._runtime cimport Pool
from treecore._ext._random cimport next_bits, substream


cdef extern from "simd/boltzmann.h" nogil:
    enum:
        TC_LANES
        TC_TILE_GROUP

    ctypedef enum tc_cell:
        TC_UINT8
        TC_FLOAT32
        TC_FLOAT64

    ctypedef enum tc_pass:
        TC_CHOICES
        TC_CHOICES_AND_TOTAL
        TC_BEST_CHOICES

    ctypedef struct tc_rows:
        const void* cells
        tc_cell type
        Py_ssize_t n_columns
        double threshold
        const int64_t* starts
        const int32_t* columns

    ctypedef struct tc_tile:
        void* values
        uint16_t* nonzero

    ctypedef struct tc_forest:
        Py_ssize_t n_features, n_units, stride
        void* weights
        void* hidden_bias
        void* visible_bias
        const int32_t* owner
        const int32_t* opposite

    ctypedef struct tc_scratch:
        void* rows
        void* factors
        void* offsets

    ctypedef struct tc_noise:
        uint32_t words[4][16]

    ctypedef struct tc_workspace:
        tc_tile visible
        tc_tile hidden
        void* outcomes
        tc_scratch scratch

    ctypedef struct tc_batch:
        Py_ssize_t n_rows, n_tiles, n_data_tiles
        tc_tile* tiles
        void* marginals
        void* hidden_gradient
        void* feature_means
        double n_rows_seen
        void* bias_shifts

    ctypedef struct tc_optimizer:
        double rate, mean_decay, square_decay, epsilon, l1_penalty, l2_penalty
        void* mean
        void* square

    ctypedef struct tc_boltzmann:
        void (*load)(const tc_rows*, const void*, int, tc_tile) noexcept nogil
        void (*store)(
            const void*, const int32_t*, Py_ssize_t, int, void*, Py_ssize_t
        ) noexcept nogil
        void (*up)(const tc_forest*, tc_tile, tc_pass, void*, tc_scratch) noexcept nogil
        void (*up_from_terms)(const tc_forest*, const void*, Py_ssize_t, void*) noexcept nogil
        void (*down)(const tc_forest*, void*, int, double) noexcept nogil
        void (*emit)(
            const tc_forest*, const void*, const int32_t*, Py_ssize_t, tc_tile
        ) noexcept nogil
        void (*free_energy)(const tc_forest*, tc_tile, const void*, int, void*) noexcept nogil
        void (*skip)(tc_noise*, Py_ssize_t) noexcept nogil
        void (*draw_hidden)(const tc_forest*, const void*, int, tc_noise*, tc_tile) noexcept nogil
        void (*draw_visible)(
            const tc_forest*, tc_tile, int, tc_noise*, tc_tile, tc_scratch
        ) noexcept nogil
        void (*draw_base)(
            const tc_forest*, const void*, const void*, int, tc_noise*, tc_tile
        ) noexcept nogil
        void (*sweep_missing)(
            const tc_forest*, const void*, int, tc_noise*, const tc_workspace*, void*
        ) noexcept nogil
        void (*anneal)(
            const tc_forest*, const void*, double, double, int, tc_noise*, const tc_workspace*,
            double*,
        ) noexcept nogil
        void (*activate)(const tc_forest*, tc_tile, void*, tc_scratch) noexcept nogil
        void (*differentiate)(
            const tc_forest*, const void*, const void*, const int32_t*, Py_ssize_t, const void*,
            tc_tile,
        ) noexcept nogil
        void (*pull_back)(const tc_forest*, tc_tile, void*, tc_scratch) noexcept nogil
        void (*drop)(tc_tile, Py_ssize_t, double, tc_noise*) noexcept nogil
        double (*compare)(void*, Py_ssize_t, int, int, tc_tile) noexcept nogil
        void (*sum_marginals)(const tc_forest*, const tc_batch*) noexcept nogil
        void (*update_features)(
            const tc_forest*, const tc_batch*, const tc_optimizer*, Py_ssize_t, tc_scratch
        ) noexcept nogil
        void (*update_hidden_bias)(
            const tc_forest*, const tc_batch*, const tc_optimizer*
        ) noexcept nogil

    const tc_boltzmann* tc_boltzmann32_for(int level)
    const tc_boltzmann* tc_boltzmann64_for(int level)


cdef class Rows:
    cdef tc_rows source
    cdef readonly Py_ssize_t n_rows
    cdef readonly object array, threshold
    cdef object buffers


cdef class Forest:
    cdef tc_forest model
    cdef const tc_boltzmann* kernels
    cdef Py_ssize_t itemsize
    cdef const int32_t[::1] owner, opposite
    cdef readonly object parameters
    cdef tc_tile new_tile(self, Pool pool, Py_ssize_t n_columns) except *
    cdef tc_workspace* new_workspaces(self, Pool pool, int n_threads) except NULL


cdef void* address(array) except? NULL


cdef inline Py_ssize_t count_tiles(Py_ssize_t n) noexcept nogil:
    return (n + TC_LANES - 1) // TC_LANES


cdef inline int rows_in_tile(Py_ssize_t n_rows, Py_ssize_t tile) noexcept nogil:
    return <int>min(<Py_ssize_t>TC_LANES, n_rows - tile * TC_LANES)


cdef inline int load_tile(
    const tc_boltzmann* kernels, const tc_rows* source, Py_ssize_t n_rows, Py_ssize_t tile,
    tc_tile out,
) noexcept nogil:
    """Load one tile of consecutive rows, and return how many it holds."""
    cdef Py_ssize_t rows[16]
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
