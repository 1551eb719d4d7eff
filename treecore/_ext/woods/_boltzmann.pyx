"""Boltzmann forests: inference, Gibbs chains, log Z, training and fine-tuning.

The layout of tiles and outcomes, and the functions that work on one tile, are in
simd/woods/boltzmann.h.
"""

import numpy as np

cimport cython
from cython.parallel cimport prange, threadid
from libc.math cimport INFINITY, NAN, exp, log, pow, sqrt
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memchr, memcpy, memset

from treecore._ext._random cimport next_bits, next_uniform, substream
from treecore._ext._runtime cimport (
    Monitor, Pool, Pulse, advance, simd_level, stopped, team_size, team_size_for,
)

from treecore._ext._runtime import aligned_zeros


cdef extern from "simd/woods/boltzmann.h" nogil:
    enum:
        TC_LANES
        TC_TILE_GROUP
        TC_MOST_LISTED_UNITS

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
        void (*load_columns)(
            const tc_rows*, const void*, int, Py_ssize_t, Py_ssize_t, tc_tile
        ) noexcept nogil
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
        double (*compare)(
            void*, Py_ssize_t, int, const double*, const void*, int, tc_tile
        ) noexcept nogil
        void (*sum_marginals)(const tc_forest*, const tc_batch*) noexcept nogil
        void (*update_features)(
            const tc_forest*, const tc_batch*, const tc_optimizer*, Py_ssize_t, tc_scratch
        ) noexcept nogil
        void (*update_hidden_bias)(
            const tc_forest*, const tc_batch*, const tc_optimizer*
        ) noexcept nogil
        void (*update_others)(
            const tc_batch*, const tc_optimizer*, void*, const void*, Py_ssize_t
        ) noexcept nogil

    const tc_boltzmann* tc_boltzmann32_for(int level)
    const tc_boltzmann* tc_boltzmann64_for(int level)


include "numbering.pxi"
include "forest.pxi"
include "chains.pxi"
include "partition.pxi"
include "training.pxi"
include "tuning.pxi"
include "groups.pxi"
include "gaps.pxi"
include "group_training.pxi"
include "pairs.pxi"
