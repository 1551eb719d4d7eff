# Attributions by the trees' own weights: see simd/explain/quadrature.h.

cdef extern from "simd/explain/quadrature.h" nogil:
    enum:
        POINTS_A_PASS "TC_POINTS_A_PASS"
        OUTPUTS_A_PASS "TC_OUTPUTS_A_PASS"

    ctypedef struct Pass "tc_pass":
        const double* points
        const double* weights
        int n_points
        int first_output
        int n_outputs

    ctypedef struct tc_quadrature:
        Py_ssize_t scratch_bytes(Py_ssize_t depth, int n_outputs) noexcept nogil
        void add(
            const Tree*, const Pass*, const tc_terms*, const Columns*, const Columns*, void*
        ) noexcept nogil

    const tc_quadrature* tc_quadrature_for(int level)


cdef enum:
    # A deep tree takes its outputs in more passes, to stay within this.
    STACK_BYTES = 1 << 24


cdef class Weighted:
    """The trees at these ``places``, each with the points and the weights of its quadrature."""

    cdef Terms terms
    cdef const Tree** trees
    cdef Py_ssize_t n_trees
    cdef Pass* passes  # by tree, with all its points
    cdef int n_outputs
    cdef Pool pool
    cdef tuple rules
    cdef readonly Py_ssize_t scratch_bytes  # of a thread

    def __cinit__(self, Terms terms not None, places, list rules not None):
        cdef Paths paths = terms.paths
        paths.check_weighed()
        terms.check_all_chosen()
        if len(rules) != len(places):
            raise ValueError("There must be a rule for each tree.")
        self.terms, self.n_trees, self.pool, self.rules = terms, len(rules), Pool(), tuple(rules)
        self.trees = paths.pick(places, self.pool)
        self.passes = <Pass*>self.pool.take(self.n_trees, sizeof(Pass), True)
        cdef const double[:, ::1] rule = None
        cdef Py_ssize_t t
        for t in range(self.n_trees):
            if t == 0 or rules[t] is not rules[t - 1]:
                rule = rules[t]
                if rule is None or rule.shape[0] != 2 or not rule.shape[1]:
                    raise ValueError("A rule must have points and weights.")
            self.passes[t] = Pass(&rule[0, 0], &rule[1, 0], rule.shape[1], 0, 0)
            self.n_outputs = min(max(self.n_outputs, self.trees[t].width), OUTPUTS_A_PASS)
        cdef const tc_quadrature* simd = tc_quadrature_for(simd_level())
        while self.n_outputs > 1 and (
            simd.scratch_bytes(paths.most_depth, self.n_outputs) > STACK_BYTES
        ):
            self.n_outputs = (self.n_outputs + 1) // 2
        self.scratch_bytes = simd.scratch_bytes(paths.most_depth, self.n_outputs)

    def add(self, cells, sums, Py_ssize_t n_rows, int n_threads, Monitor monitor not None):
        cdef Columns rows = self.terms.paths.cells_of(cells, n_rows)
        cdef Columns into = self.terms.sums_of(sums, n_rows)
        cdef Py_ssize_t i, size = min(padded(count_blocks(n_rows, n_threads)), WORD_ROWS)
        cdef Pool pool = Pool()
        cdef void** scratch = pool.per_thread(n_threads, self.scratch_bytes)
        cdef Pulse* pulse = &monitor.pulse
        for i in prange(
            count_blocks(n_rows, size), nogil=True, schedule="dynamic", num_threads=n_threads
        ):
            self.add_tile(
                part_of(&rows, i, size), part_of(&into, i, size), scratch[threadid()], pulse
            )

    cdef void add_tile(
        self, Columns tile, Columns sums, void* scratch, Pulse* pulse
    ) noexcept nogil:
        cdef const tc_quadrature* simd = tc_quadrature_for(simd_level())
        cdef const Tree* tree
        cdef Pass part
        cdef Py_ssize_t t, i, n_points, n_parts, first
        for t in range(self.n_trees):
            tree, part = self.trees[t], self.passes[t]
            n_points, n_parts = part.n_points, count_blocks(part.n_points, POINTS_A_PASS)
            for i in range(n_parts * count_blocks(tree.width, self.n_outputs)):
                if stopped(pulse):
                    return
                first = i % n_parts * n_points // n_parts
                part.n_points = (i % n_parts + 1) * n_points // n_parts - first
                part.points = self.passes[t].points + first
                part.weights = self.passes[t].weights + first
                part.first_output = i // n_parts * self.n_outputs
                part.n_outputs = min(self.n_outputs, tree.width - part.first_output)
                simd.add(tree, &part, &self.terms.terms, &tile, &sums, scratch)
        advance(pulse, tile.n_rows * self.n_trees)
