"""The CART builder's face to Python: set up a problem, grow trees on it, and hand them over.

_ranks codes the columns once. _growth decides which node is next and divides its rows. For each
node, _summary describes the targets and _splitter tries features: _sources puts the node in a
feature's order, _subsets orders the levels of a categorical one, and _scan scores the cuts.
"""

import numpy as np

from treecore._ext._nodes import NODE

from libc.float cimport DBL_MAX
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from treecore._ext.cart._cart cimport (
    ABSOLUTE, ENTROPY, GINI, MOST_COUNTS, POISSON, SQUARED, Problem, weight_of,
)
from treecore._ext.cart._growth cimport (
    BETWEEN_CODES, Arena, Grown, Growth, free_arenas, grow, right_child, values_of,
)
from treecore._ext._memory cimport Pool
from treecore._ext._nodes cimport FEATURE_BITS, MASK_CODES, SET_IS_LIST, SET_IS_MASK, Node
from treecore._ext.cart._ranks cimport Feature, RankedTable, value_at
from treecore._ext._runtime cimport Monitor, simd_level, stopped
from treecore._ext._simd cimport tc_gains_for, tc_rows_for
from treecore._ext.cart._workspace cimport make_team

CRITERIA = {
    "squared_error": SQUARED,
    "poisson": POISSON,
    "absolute_error": ABSOLUTE,
    "gini": GINI,
    "entropy": ENTROPY,
}


cdef class Grower:
    """Grows trees one after another, in the same scratch memory.

    ``y`` and ``labels`` have shape (outputs, rows), and labels are below ``n_classes``. If the
    grower ``owns`` the table, it reorders the table's lists and can grow only one tree.
    """

    def __cinit__(
        self,
        RankedTable ranked not None,
        *,
        str criterion,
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
        bint owns,
        int n_threads,
    ):
        cdef Growth* growth = &self.growth
        cdef Problem* problem = &growth.problem
        cdef Py_ssize_t f, row, n = ranked.table.n_rows, d = ranked.table.n_features
        cdef uint8_t* two_labels
        self.inputs = (ranked, y, labels, directions)
        self.pool = Pool()
        self.owns = owns
        problem.table = ranked.table
        problem.criterion = CRITERIA[criterion]
        problem.n_outputs = y.shape[0] if y is not None else labels.shape[0]
        problem.n_classes = n_classes
        problem.y = &y[0, 0] if y is not None else NULL
        problem.labels = &labels[0, 0] if labels is not None else NULL
        if y is not None and labels is not None and n_classes == 2 and problem.n_outputs == 1:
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
        growth.team = make_team(problem, self.pool, n_threads)
        growth.arenas = <Arena*>self.pool.take(n_threads, sizeof(Arena), True)
        growth.n_threads = n_threads

    def grow(
        self,
        const double[::1] weights,
        double min_leaf_weight,
        double min_gain,
        uint64_t seed,
        Monitor monitor not None,
    ):
        """The arrays of a tree on the rows of positive weight, or None if stopped.

        Impurities are summed over the outputs. Classes without constraints get sparse values.
        """
        cdef Growth* growth = &self.growth
        cdef Py_ssize_t n_rows
        cdef Grown* root = NULL
        cdef int thread
        if stopped(&monitor.pulse):
            return None
        if self.spent or (weights is not None and weights.shape[0] != growth.problem.table.n_rows):
            raise ValueError("A grower needs an unused table, and a weight for each of its rows.")
        self.spent = self.owns
        growth.problem.weights = &weights[0] if weights is not None else NULL
        growth.problem.min_leaf_weight = min_leaf_weight
        growth.min_gain = min_gain
        growth.pulse = &monitor.pulse
        try:
            with nogil:
                count_weights(&growth.problem, self.counts)
                n_rows = select_rows(growth)
                if n_rows:
                    root = grow(growth, n_rows, seed)
            if stopped(&monitor.pulse):
                return None
            if not n_rows:
                raise ValueError("No row has a positive weight.")
            for thread in range(growth.n_threads):
                if growth.arenas[thread].failed:
                    raise MemoryError("Out of memory while growing a tree. Limit its size.")
            return export(growth, root)
        finally:
            free_arenas(growth)

    def rows_by_leaf(self, Py_ssize_t n_rows):
        """The ``n_rows`` rows of the last tree, leaf after leaf."""
        return np.array(<uint32_t[:min(n_rows, self.growth.problem.table.n_rows)]>self.growth.rows)


cdef void count_weights(Problem* problem, uint8_t* counts) noexcept nogil:
    """Give the problem its `counts`, if all weights are small multiples of the least."""
    cdef const double* weights = problem.weights
    cdef Py_ssize_t row, count
    cdef double least = DBL_MAX
    problem.counts = NULL
    if weights == NULL:
        return
    for row in range(problem.table.n_rows):
        least = min(least, weights[row] if weights[row] > 0 else DBL_MAX)
    for count in range(MOST_COUNTS):
        problem.multiples[count] = count * least
    for row in range(problem.table.n_rows):
        if not 0 <= weights[row] / least < MOST_COUNTS:
            return
        counts[row] = <uint8_t>(weights[row] / least)
        if problem.multiples[counts[row]] != weights[row]:
            return
    problem.counts = counts


cdef Py_ssize_t select_rows(Growth* growth) noexcept nogil:
    """Put the rows of positive weight first in every list, and count them."""
    cdef const Problem* problem = &growth.problem
    cdef uint8_t* marks = growth.team.marks
    cdef Py_ssize_t i, row, n = problem.table.n_rows, n_selected = 0
    cdef uint32_t* rows
    for row in range(n):
        marks[row] = weight_of(problem, row) > 0
        growth.rows[n_selected] = row
        n_selected += marks[row]
    for i in range(growth.n_listed):
        if stopped(growth.pulse):
            return 0
        rows = problem.lists[growth.listed[i]]
        if rows != problem.table.features[growth.listed[i]].order:
            memcpy(rows, problem.table.features[growth.listed[i]].order, n * sizeof(uint32_t))
        if n_selected < n:
            problem.on_rows.partition(rows, n, marks, growth.team.rotated)
    return n_selected


cdef dict export(const Growth* growth, const Grown* root):
    cdef const Problem* problem = &growth.problem
    cdef Py_ssize_t i, output, n_nodes = 1, n_listed
    for i in range(growth.n_threads):
        n_nodes += 2 * growth.arenas[i].n_splits
    cdef Pool pool = Pool()
    cdef const Grown** order = <const Grown**>pool.take(n_nodes, sizeof(void*))
    cdef int32_t* parents = <int32_t*>pool.take(n_nodes, 4)
    tree = {"nodes": np.zeros(n_nodes, dtype=NODE), "impurity": np.empty(n_nodes)}
    cdef Node[::1] nodes = tree["nodes"]
    cdef double[::1] impurity = tree["impurity"]
    with nogil:
        n_listed = flatten(problem, root, order, parents, &nodes[0], &impurity[0])
        place_thresholds(problem, order, &nodes[0], n_nodes, parents)
    tree["sets"] = np.empty(n_listed, dtype=np.int32)
    tree["n_samples"] = np.empty((n_nodes + 1) // 2, dtype=np.int32)
    tree["weights"] = np.empty((n_nodes + 1) // 2)
    cdef int32_t[::1] sets = tree["sets"]
    cdef int32_t[::1] n_samples = tree["n_samples"]
    cdef double[::1] weights = tree["weights"]
    with nogil:
        if n_listed:
            write_sets(problem, order, &nodes[0], n_nodes, &sets[0])
        weigh_leaves(growth, order, n_nodes, &n_samples[0], &weights[0])
    if problem.labels != NULL and problem.directions == NULL:
        return tree | class_fractions(growth, order, n_nodes, &weights[0], pool)
    tree["values"] = np.empty(n_nodes * problem.n_outputs)
    cdef double[::1] values = tree["values"]
    with nogil:
        for i in range(n_nodes):
            for output in range(problem.n_outputs):
                values[i * problem.n_outputs + output] = values_of(order[i])[output]
    return tree | {"value_starts": None, "value_columns": None}


cdef Py_ssize_t flatten(
    const Problem* problem, const Grown* node, const Grown** order, int32_t* parents, Node* nodes,
    double* impurity,
) noexcept nogil:
    """Write the nodes in preorder. Returns the room that their long category sets need."""
    cdef Py_ssize_t i = 0, k, n_parents = 0, n_listed = 0
    cdef const Feature* feature
    cdef const uint32_t* members
    while True:
        order[i] = node
        impurity[i] = node.impurity
        if node.children == NULL:
            nodes[i].right = -1
            if not n_parents:
                return n_listed
            n_parents -= 1
            nodes[parents[n_parents]].right = i + 1
            node = right_child(problem, order[parents[n_parents]])
        else:
            nodes[i].test = node.test
            if node.test & SET_IS_LIST:
                feature = problem.table.features + (node.test & FEATURE_BITS)
                members = node.rule.members
                if members[0] and level_of(feature, members[members[0]]) >= MASK_CODES:
                    nodes[i].threshold = n_listed
                    n_listed += 1 + members[0]
                else:
                    nodes[i].test ^= SET_IS_LIST | SET_IS_MASK
                    for k in range(members[0]):
                        nodes[i].threshold += 1ULL << level_of(feature, members[k + 1])
            else:
                nodes[i].threshold = node.rule.threshold
            parents[n_parents] = i
            n_parents += 1
            node = node.children
        i += 1


cdef void place_thresholds(
    const Problem* problem, const Grown** order, Node* nodes, Py_ssize_t n_nodes, int32_t* waiting
) noexcept nogil:
    """Each takes four reads that miss the cache. In one short loop, those of many nodes overlap."""
    cdef Py_ssize_t i, n_waiting = 0
    cdef const Feature* feature
    cdef const uint32_t* codes
    for i in range(n_nodes):
        waiting[n_waiting] = i
        n_waiting += order[i].children != NULL and (order[i].test & BETWEEN_CODES) != 0
    for i in waiting[:n_waiting]:
        nodes[i].test ^= BETWEEN_CODES
        feature = problem.table.features + (nodes[i].test & FEATURE_BITS)
        codes = &order[i].rule.codes[0]
        nodes[i].threshold = halfway(
            value_at(feature, feature.highest[codes[0]]),
            value_at(feature, feature.lowest[codes[1]]),
        )


cdef inline double halfway(double low, double high) noexcept nogil:
    cdef double middle = low / 2 + high / 2
    if low == -INFINITY:
        return -DBL_MAX if high > -DBL_MAX else low
    # Halfway to infinity, or to the next float, is the high value itself.
    return middle if low <= middle < high else low


cdef inline int32_t level_of(const Feature* feature, uint32_t code) noexcept nogil:
    return <int32_t>value_at(feature, feature.lowest[code])


cdef void write_sets(
    const Problem* problem, const Grown** order, const Node* nodes, Py_ssize_t n_nodes,
    int32_t* sets,
) noexcept nogil:
    cdef Py_ssize_t i, k
    cdef const uint32_t* members
    for i in range(n_nodes):
        if nodes[i].test & SET_IS_LIST:
            members = order[i].rule.members
            sets[0] = members[0]
            for k in range(1, members[0] + 1):
                sets[k] = level_of(
                    problem.table.features + (nodes[i].test & FEATURE_BITS), members[k]
                )
            sets += 1 + members[0]


# In preorder, the leaves' slices of the rows follow one another.

cdef void weigh_leaves(
    const Growth* growth, const Grown** order, Py_ssize_t n_nodes, int32_t* n_samples,
    double* weights,
) noexcept nogil:
    cdef const uint32_t* rows = growth.rows
    cdef Py_ssize_t i, k, leaf = 0
    cdef double weight
    for i in range(n_nodes):
        if order[i].children == NULL:
            weight = 0
            for k in range(order[i].n_rows):
                weight += weight_of(&growth.problem, rows[k])
            n_samples[leaf], weights[leaf] = order[i].n_rows, weight
            rows += order[i].n_rows
            leaf += 1


cdef dict class_fractions(
    const Growth* growth, const Grown** order, Py_ssize_t n_nodes, const double* leaf_weights,
    Pool pool,
):
    cdef const Problem* problem = &growth.problem
    cdef Py_ssize_t i, k, output, column, n_entries = 0
    cdef Py_ssize_t room = problem.n_outputs * min(order[0].n_rows, n_nodes * problem.n_classes)
    if room >= 2**31:
        raise ValueError("A tree can hold 2^31 - 1 class fractions. Limit its size.")
    starts_array = np.zeros(n_nodes + 1, dtype=np.int32)
    columns_array, values_array = np.empty(room + 1, dtype=np.int32), np.empty(room + 1)
    cdef int32_t[::1] starts = starts_array
    cdef int32_t[::1] columns = columns_array
    cdef double[::1] values = values_array
    cdef double* totals = <double*>pool.take(problem.n_outputs * problem.n_classes, 8, True)
    cdef const uint32_t* rows = growth.rows
    cdef const int32_t* labels
    with nogil:
        for i in range(n_nodes):
            if order[i].children == NULL:
                for output in range(problem.n_outputs):
                    labels = problem.labels + output * problem.table.n_rows
                    for k in range(order[i].n_rows):
                        columns[n_entries] = column = output * problem.n_classes + labels[rows[k]]
                        n_entries += totals[column] == 0
                        totals[column] += weight_of(problem, rows[k])
                for k in range(starts[i], n_entries):
                    values[k] = totals[columns[k]] / leaf_weights[0]
                    totals[columns[k]] = 0
                rows += order[i].n_rows
                leaf_weights += 1
            starts[i + 1] = n_entries
    return {
        "value_starts": starts_array,
        "value_columns": columns_array[:n_entries].copy(),
        "values": values_array[:n_entries].copy(),
    }
