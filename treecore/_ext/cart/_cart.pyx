"""The CART builder: set up a problem, grow trees on it, and hand them over.

`ranks` codes the columns once. `growth` decides which node is next and divides its rows. For each
node, `summary` describes the targets and `splitter` tries features: `sources` puts the node in a
feature's order, `subsets` orders the levels of a categorical one, and `scan` picks a cut by
the gains that one of the `criteria` gives. `block` finishes the subtrees of small nodes. In large
ones, `bounds` from `histograms` rule out most features unsearched.
`lookahead` chooses cuts by comparing whole subtrees.
"""

import numpy as np

from treecore._ext._nodes import NODE

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.pycapsule cimport (
    PyCapsule_CheckExact, PyCapsule_GetContext, PyCapsule_GetName, PyCapsule_GetPointer,
)
from cython cimport floating
from cython.parallel cimport prange, threadid
from libc.float cimport DBL_EPSILON, DBL_MAX
from libc.math cimport INFINITY, NAN, fabs, isnan, log, log1p, sqrt
from libc.stdint cimport INT32_MAX, UINT32_MAX, UINT64_MAX, int64_t
from libc.stdlib cimport free
from libc.string cimport memcmp, memset

from treecore._ext._heap cimport Heap, heap_pop, heap_push, new_heap
from treecore._ext._nodes cimport (
    FEATURE_BITS, SET_GOES_RIGHT, SET_IS_LIST, SET_IS_MASK, CheckedTree, Flat, Node, add_values,
    goes_right, pack_set, pack_test, set_room,
)
from treecore._ext._random cimport next_below, next_bits, next_uniform, substream
from treecore._ext._runtime cimport (
    Arena, Monitor, Pool, advance, arena_clear, arena_take, simd_level, stopped, tc_atomic_add,
    tc_atomic_load, team_size, team_size_for,
)
from treecore._ext._simd cimport (
    SHORT_SORT, bit_length, tc_gains_for, tc_row_values, tc_rows_for, trailing_zeros,
)
from treecore._ext.cart._block cimport (
    BLOCK_CODES, BLOCK_ROWS, tc_row_block, tc_block_cut, tc_blocks, tc_blocks_for, tc_order,
)
from treecore._ext.cart._histograms cimport (
    GROUP, MOST_PAIRS, tc_group, tc_histograms, tc_histograms_for, tc_parent, tc_targets,
)
from treecore._ext.cart._means cimport SIDES_AT_ONCE, tc_means_for, tc_sides
from treecore._ext.cart._outputs cimport padded, tc_channels, tc_outputs_for

include "sort.pxi"
include "ranks.pxi"
include "workspace.pxi"
include "summary.pxi"
include "scan.pxi"
include "sources.pxi"
include "subsets.pxi"
include "splitter.pxi"
include "growth.pxi"
include "block.pxi"
include "export.pxi"
include "prune.pxi"
include "histograms.pxi"
include "bounds.pxi"
include "tallies.pxi"

include "criteria/criterion.pxi"
include "criteria/means.pxi"
include "criteria/classes.pxi"
include "criteria/medians.pxi"
include "criteria/outputs.pxi"
include "criteria/user.pxi"
include "criteria/user_cuts.pxi"

include "lookahead/scores.pxi"
include "lookahead/rollouts.pxi"
include "lookahead/candidates.pxi"
include "lookahead/search.pxi"

# What a forest adds to its trees.
include "bootstrap.pxi"
include "out_of_bag.pxi"
include "quantiles.pxi"

# What a booster adds.
include "boosting.pxi"


cdef class Grower:
    """Grows trees one after another, in the same scratch memory.

    ``y`` and ``labels`` have shape (outputs, rows), and labels are below ``n_classes``. If the
    grower ``owns`` the table, it reorders the table's lists and can grow only one tree.
    """

    cdef Growth growth
    cdef Pool pool
    cdef object inputs
    cdef UserImpurity impurity
    cdef Lookahead lookahead
    cdef uint8_t* counts
    cdef bint owns, spent

    def __cinit__(
        self,
        RankedTable ranked not None,
        *,
        criterion,
        const double[:, ::1] y,
        const int32_t[:, ::1] labels,
        Py_ssize_t n_classes,
        const signed char[::1] directions,
        Py_ssize_t max_features,
        bint random_cuts,
        bint shuffles,
        Py_ssize_t max_depth,
        Py_ssize_t max_leaves,
        Py_ssize_t min_split_rows,
        Py_ssize_t min_leaf_rows,
        ExtraSearch extra_search,
        Lookahead lookahead,
        bint owns,
        int n_threads,
    ):
        cdef Growth* growth = &self.growth
        cdef Problem* problem = &growth.problem
        cdef Py_ssize_t f, row, n = ranked.table.n_rows, d = ranked.table.n_features
        cdef uint8_t* two_labels
        self.inputs = (ranked, y, labels, directions, extra_search)
        self.pool = Pool()
        self.owns, self.lookahead = owns, lookahead
        if isinstance(criterion, UserImpurity):
            self.impurity = criterion
        problem.table = ranked.table
        problem.n_outputs = y.shape[0] if y is not None else labels.shape[0]
        problem.n_classes = n_classes
        problem.y = &y[0, 0] if y is not None else NULL
        problem.labels = &labels[0, 0] if labels is not None else NULL
        if labels is not None and n_classes == 2 and problem.n_outputs == 1:
            two_labels = <uint8_t*>self.pool.take(n, 1)
            for row in range(n):
                two_labels[row] = labels[0, row]
            problem.two_labels = two_labels
        problem.directions = &directions[0] if directions is not None else NULL
        problem.max_features = min(max_features, d)
        problem.random_cuts = random_cuts
        problem.shuffles = shuffles
        problem.min_leaf_rows = min_leaf_rows
        problem.on_rows = tc_rows_for(simd_level())
        problem.on_gains = tc_gains_for(simd_level())
        growth.max_depth = max_depth
        growth.max_leaves = max_leaves
        growth.min_split_rows = min_split_rows
        self.counts = <uint8_t*>self.pool.take(n, 1)
        growth.rows = <uint32_t*>self.pool.take(n, 4)
        growth.listed = <int32_t*>self.pool.take(d, 4)
        problem.lists = <uint32_t**>self.pool.take(d, sizeof(void*), True)
        for f in range(d):
            if problem.table.features[f].order != NULL:
                problem.lists[f] = problem.table.features[f].order
                growth.listed[growth.n_listed] = f
                growth.n_listed += 1
        cdef uint32_t* copies = <uint32_t*>self.pool.take(0 if owns else growth.n_listed * n, 4)
        for f in range(0 if owns else growth.n_listed):
            problem.lists[growth.listed[f]] = copies + f * n
        problem.counts_bins = growth.n_listed < d and problem.table.entries == NULL
        choose_criterion(problem, criterion, self.pool)
        growth.team = make_team(problem, self.pool, n_threads)
        growth.arenas = <Arena*>self.pool.take(n_threads, sizeof(Arena), True)
        growth.n_threads = n_threads
        if extra_search is not None:
            extra_search.prepare(problem, n_threads)
            problem.extra_search = <void*>extra_search
        if suits_blocks(growth):
            growth.block_rows = BLOCK_ROWS
            for f in range(n_threads):
                equip_block(growth.team + f, problem, self.pool)
        plan_histograms(growth, ranked, self.pool)

    def grow(
        self,
        const double[::1] weights,
        double min_leaf_weight,
        double min_gain,
        uint64_t seed,
        Monitor monitor not None,
    ):
        """The arrays of a tree on the rows of positive weight.

        Impurities are summed over the outputs. Classes without constraints get sparse values.
        """
        cdef Growth* growth = &self.growth
        cdef Py_ssize_t n_rows
        cdef Grown* root = NULL
        cdef int thread
        monitor.check()
        if self.spent or (weights is not None and weights.shape[0] != growth.problem.table.n_rows):
            raise ValueError("A grower needs an unused table, and a weight for each of its rows.")
        self.spent = self.owns
        growth.problem.weights = &weights[0] if weights is not None else NULL
        growth.problem.min_leaf_weight = min_leaf_weight
        growth.min_gain = min_gain
        growth.pulse = &monitor.pulse
        if self.impurity is not None:
            self.impurity.callback.pulse = growth.pulse
        try:
            with nogil:
                count_weights(&growth.problem, self.counts)
                n_rows = select_rows(growth)
                if n_rows and self.lookahead is not None:
                    root = self.lookahead.grow(growth, n_rows, seed)
                elif n_rows:
                    root = grow(growth, n_rows, seed)
            monitor.check()
            if self.impurity is not None:
                self.impurity.check()
            if not n_rows:
                raise ValueError("No row has a positive weight.")
            for thread in range(growth.n_threads):
                if growth.arenas[thread].failed:
                    raise MemoryError("Out of memory while growing a tree. Limit its size.")
            return export(growth, root)
        finally:
            for thread in range(growth.n_threads):
                arena_clear(growth.arenas + thread)
                growth.team[thread].n_splits = 0

    def rows_by_leaf(self, Py_ssize_t n_rows):
        """The ``n_rows`` rows of the last tree, leaf after leaf."""
        return np.array(<uint32_t[:min(n_rows, self.growth.problem.table.n_rows)]>self.growth.rows)


cdef void count_weights(Problem* problem, uint8_t* counts) noexcept nogil:
    """Give the problem its `counts`, if all weights are small multiples of the least."""
    cdef const double* weights = problem.weights
    cdef Py_ssize_t row, count
    cdef uint64_t bits, least_bits = UINT64_MAX
    cdef double least
    problem.counts = NULL
    if weights == NULL:
        return
    # Positive numbers order as their bits do, and 0 wraps round to the end: no branch is needed.
    for row in range(problem.table.n_rows):
        memcpy(&bits, weights + row, 8)
        least_bits = min(least_bits, bits - 1)
    least_bits += 1
    memcpy(&least, &least_bits, 8)
    if not 0 < least < INFINITY:
        return
    for count in range(MOST_COUNTS):
        problem.multiples[count] = count * least
    cdef double inverse = 1 / least
    for row in range(problem.table.n_rows):
        if not 0 <= weights[row] * inverse < MOST_COUNTS - 0.5:
            return
        counts[row] = count = <Py_ssize_t>(weights[row] * inverse + 0.5)
        if problem.multiples[count] != weights[row]:
            return
    problem.counts = counts


cdef Py_ssize_t select_rows(Growth* growth) noexcept nogil:
    """Put the rows of positive weight first in every list, and count them."""
    cdef const Problem* problem = &growth.problem
    cdef uint8_t* marks = growth.team.marks
    cdef Py_ssize_t i, row, n = problem.table.n_rows, n_selected = 0
    cdef const double* weights = problem.weights
    cdef uint32_t* rows = growth.rows
    cdef bint is_kept
    for row in range(n):
        marks[row] = is_kept = weights == NULL or weights[row] > 0
        rows[n_selected] = row
        n_selected += is_kept
    for i in range(growth.n_listed):
        if stopped(growth.pulse):
            return 0
        rows = problem.lists[growth.listed[i]]
        if rows != problem.table.features[growth.listed[i]].order:
            memcpy(rows, problem.table.features[growth.listed[i]].order, n * sizeof(uint32_t))
        if n_selected < n:
            problem.on_rows.partition(rows, n, marks, growth.team.rotated)
    return n_selected
