# Exact inference for rows with missing cells, by a sum over all hidden states.
#
# A block of rows shares each panel's exponentials. For one row, the groups that it knows add their
# logits to a state's score, and their couplings to the evidence of the others. Only those others
# take part in belief propagation. Sums are kept relative to the heaviest state so far.

cdef enum:
    MOST_BLOCK_ROWS = 64

# A panel whose states all lie this many nats below another state is lost in rounding.
cdef double LOST = 40


ctypedef struct Query:
    tc_free free
    int32_t* lines  # the terms that its scores add up
    double* evidence  # [level], at most 1
    double* states  # the summed weight of each inner state, and then of each outer one
    double* marginals  # [level], or NULL
    double offset  # what the couplings among known groups and the scale of the evidence add
    double slack  # the most that the upward pass can add to a score
    double top, total


@cython.final
cdef class Gaps:
    """For the states of a float64 forest."""

    cdef GroupStates states
    cdef Groups groups
    cdef Pool pool
    cdef void** beliefs

    def __cinit__(self, GroupStates states not None):
        self.states, self.groups, self.pool = states, states.groups, Pool()
        self.beliefs = self.pool.per_thread(
            states.n_threads, self.groups.n_levels * TC_PANEL * sizeof(double)
        )
        states.fill(&states.table, NULL, states.scratch)

    def infer(
        self, const uint8_t[:, ::1] X, Monitor monitor, *, double[::1] log_totals,
        double[:, ::1] marginals=None, double[:, ::1] outcomes=None,
    ):
        """Fill in the log of each row's weight, summed over all that it leaves open.

        Unless None, the other two start as zeros. They get the posterior probabilities of the
        levels of the groups that a row does not know, and those of the forest's outcomes.
        """
        cdef int n_threads = self.states.n_threads
        cdef Py_ssize_t n_rows = X.shape[0], first, n, i
        cdef Py_ssize_t step = min(<Py_ssize_t>MOST_BLOCK_ROWS, (n_rows - 1) // n_threads + 1)
        cdef Pool pool = Pool()
        cdef Query* queries = self.new_queries(pool, n_threads * step)
        cdef Query* block
        cdef bint has_marginals = marginals is not None, has_outcomes = outcomes is not None
        for first in prange(
            0, n_rows, step, nogil=True, num_threads=n_threads, schedule="dynamic"
        ):
            if stopped(&monitor.pulse):
                continue
            block, n = queries + threadid() * step, min(step, n_rows - first)
            for i in range(n):
                self.prepare(&X[first + i, 0], &block[i])
                block[i].marginals = &marginals[first + i, 0] if has_marginals else NULL
            self.sum_states(block, n, threadid(), &monitor.pulse)
            for i in range(n):
                log_totals[first + i] = block[i].top + log(block[i].total)
                self.rescale(&block[i], 1 / block[i].total)
                if has_outcomes:
                    self.spread(&block[i], &outcomes[first + i, 0])
            advance(&monitor.pulse, n)

    cdef Query* new_queries(self, Pool pool, Py_ssize_t n) except NULL:
        cdef Py_ssize_t i, n_groups = self.groups.n_groups, n_levels = self.groups.n_levels
        cdef Py_ssize_t n_numbers = n_levels + self.states.n_padded + self.states.n_outer
        cdef Query* queries = <Query*>pool.zeros(n * sizeof(Query))
        cdef int32_t* integers = <int32_t*>pool.zeros(n * 3 * n_groups * sizeof(int32_t))
        cdef double* numbers = doubles(pool, n * n_numbers)
        for i in range(n):
            queries[i].lines = integers + 3 * i * n_groups
            queries[i].evidence = numbers + i * n_numbers
            queries[i].states = queries[i].evidence + n_levels
        return queries

    cdef void prepare(self, const uint8_t* row, Query* query) noexcept nogil:
        cdef const tc_groups* tree = &self.groups.tree
        cdef Py_ssize_t group, parent, i, level, n, n_above, n_levels = self.groups.n_levels
        cdef int32_t* lines = query.lines
        cdef int32_t* free = lines + tree.n_groups
        cdef int32_t* parents = free + tree.n_groups
        cdef const double* table
        cdef double* own
        cdef double top
        query.free = tc_free(0, free, parents)
        query.offset, query.slack, query.top, query.total = 0, 0, -INFINITY, 0
        memset(query.states, 0, (self.states.n_padded + self.states.n_outer) * sizeof(double))
        for group in range(tree.n_groups):
            level, parent = self.groups.level_of(row, group), tree.parent[group]
            own, n = query.evidence + tree.level_at[group], self.groups.count(group)
            table = <const double*>self.groups.cells + tree.table_at[group]
            lines[group] = n_levels + group if level < 0 else tree.level_at[group] + level
            if level < 0:
                free[query.free.n], parents[query.free.n] = <int32_t>group, -1
                query.free.n += 1
                memset(own, 0, n * sizeof(double))
            if parent < 0:
                continue
            if lines[parent] < n_levels:
                table += (lines[parent] - tree.level_at[parent]) * n
                if level < 0:
                    memcpy(own, table, n * sizeof(double))
                else:
                    query.offset += table[level]
            elif level < 0:
                parents[query.free.n - 1] = <int32_t>parent
            else:
                n_above = self.groups.count(parent)
                for i in range(n_above):
                    query.evidence[tree.level_at[parent] + i] += table[i * n + level]
        for i in range(query.free.n):
            own, n = query.evidence + tree.level_at[free[i]], self.groups.count(free[i])
            self.groups.rule_out(row, free[i], own)
            top = -INFINITY
            for level in range(n):
                top = max(top, own[level])
            self.states.kernels.normalise(own, n, top)
            query.offset += top
            query.slack += log(n)

    cdef void sum_states(
        self, Query* queries, Py_ssize_t n, int thread, Pulse* pulse
    ) noexcept nogil:
        cdef Bench* bench = &self.states.benches[thread]
        cdef tc_panel panel = bench.panel
        cdef Py_ssize_t i, index
        panel.beliefs = self.beliefs[thread]
        for index in range(self.states.n_outer * self.states.n_padded // TC_PANEL):
            if stopped(pulse):
                return
            self.states.tabulate(index * TC_PANEL, bench, panel)
            for i in range(n):
                self.add_panel(&queries[i], index * TC_PANEL, bench.row[0], panel)

    cdef void add_panel(
        self, Query* query, Py_ssize_t first, double outer_score, tc_panel panel
    ) noexcept nogil:
        cdef const tc_beliefs* kernels = self.groups.kernels
        cdef const tc_groups* tree = &self.groups.tree
        cdef Py_ssize_t k, n_padded = self.states.n_padded, inner = first % n_padded
        cdef double[TC_PANEL] weights
        cdef double total = 0, top = kernels.add_terms(
            panel, query.lines, tree.n_groups, self.states.table.scores + inner,
            outer_score + query.offset, weights,
        )
        if top + query.slack < query.top - LOST:
            return
        kernels.believe(tree, query.free, query.evidence, panel)
        top = kernels.climb(tree, query.free, panel, weights)
        if top < query.top - LOST:
            return
        if top > query.top:
            self.rescale(query, exp(query.top - top))
            query.top = top
        self.states.kernels.normalise(weights, TC_PANEL, query.top)
        self.states.kernels.add(weights, TC_PANEL, query.states + inner)
        for k in range(TC_PANEL):
            total += weights[k]
        query.total += total
        query.states[n_padded + first // n_padded] += total
        if query.marginals:
            kernels.descend(tree, query.free, panel, weights, query.marginals)

    cdef void rescale(self, Query* query, double scale) noexcept nogil:
        cdef Py_ssize_t i, level
        query.total *= scale
        for i in range(self.states.n_padded + self.states.n_outer):
            query.states[i] *= scale
        for i in range(query.free.n if query.marginals else 0):
            for level in range(
                self.groups.level_at[query.free.groups[i]],
                self.groups.level_at[query.free.groups[i] + 1],
            ):
                query.marginals[level] *= scale

    cdef void spread(self, const Query* query, double* outcomes) noexcept nogil:
        cdef Py_ssize_t state
        outcomes[2 * self.states.model.n_units] = 1
        for state in range(self.states.n_inner):
            self.states.numbering.spread(INNER, state, query.states[state], outcomes)
        for state in range(self.states.n_outer):
            self.states.numbering.spread(
                OUTER, state, query.states[self.states.n_padded + state], outcomes
            )
