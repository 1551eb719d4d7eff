"""Exact explanations of an ensemble's trees. simd/explain/paths.h defines edges, slots and terms.

Cells come by column, as float64, for just the features that the ensemble tests. Sums go out by
column too. A row adds its trees in a fixed order, so no result depends on the threads.
"""

import numpy as np

from cpython.exc cimport PyErr_CheckSignals
from cython.parallel cimport prange, threadid
from libc.math cimport NAN, fabs
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from treecore._ext._nodes cimport (
    FEATURE_BITS, SET_IS_LIST, CheckedTree, Flat, Node, goes_right, tests_set,
)
from treecore._ext._runtime cimport (
    Arena, Arenas, Monitor, Pool, Pulse, advance, arena_clear, arena_take, count_blocks, simd_level,
    stopped,
)
from treecore._ext._simd cimport PREFETCH_AHEAD, bit_length, prefetch

include "paths.pxi"
include "weights.pxi"
include "background.pxi"
include "tables.pxi"
include "lists.pxi"
include "lines.pxi"
include "rectangles.pxi"
include "products.pxi"
include "influences.pxi"
