# A forest whose visible side is a tree of groups of columns: see simd/woods/groups.h.
#
# The forest's features are the levels of the groups. A row is a byte for each column, with the
# columns of a group side by side, and the group's level is the number that has them as digits.


cdef extern from "simd/woods/groups.h" nogil:
    ctypedef struct tc_groups:
        Py_ssize_t n_groups
        const int32_t* parent
        const int32_t* level_at
        const int32_t* message_at
        const int64_t* table_at
        void* factors

    ctypedef struct tc_free:
        Py_ssize_t n
        const int32_t* groups
        const int32_t* parents

    ctypedef struct tc_panel:
        void* terms
        void* factors
        void* beliefs
        void* messages

    ctypedef struct tc_basis:
        Py_ssize_t n_levels, n_features, first_feature
        const int32_t* starts
        const int32_t* features
        const float* values
        const float* shares

    ctypedef struct tc_beliefs:
        void (*tabulate)(const tc_groups*, const double*, const double*, tc_panel) noexcept nogil
        double (*add_terms)(
            tc_panel, const int32_t*, Py_ssize_t, const double*, double, double*
        ) noexcept nogil
        void (*believe)(const tc_groups*, tc_free, const double*, tc_panel) noexcept nogil
        double (*climb)(const tc_groups*, tc_free, tc_panel, double*) noexcept nogil
        void (*descend)(const tc_groups*, tc_free, tc_panel, const double*, double*) noexcept nogil
        void (*draw)(const tc_groups*, tc_panel, const float*, int32_t*) noexcept nogil
        void (*exponentiate)(const void*, Py_ssize_t, void*) noexcept nogil
        void (*transpose)(const void*, Py_ssize_t, Py_ssize_t, void*) noexcept nogil
        void (*expand)(tc_basis, const void*, Py_ssize_t, void*) noexcept nogil
        void (*expand_table)(tc_basis, tc_basis, const void*, void*, void*) noexcept nogil
        void (*contract_table)(tc_basis, tc_basis, void*, void*, void*) noexcept nogil
        void (*fold)(const tc_groups*, void*, void*) noexcept nogil

    const tc_beliefs* tc_beliefs32_for(int level)
    const tc_beliefs* tc_beliefs64_for(int level)


cdef enum:
    MISSING = 255

GAP = MISSING


# What one thread holds about a panel of states.
ctypedef struct Bench:
    tc_panel panel
    double* row  # a hidden score, then a logit for each level
    double* rows  # [state][level]
    double* logits  # [level][state]
    float* points  # [group][state]
    int32_t* drawn  # [group][state]


@cython.final
cdef class Groups:
    """``tables`` has the forest's dtype and no positive entry.

    Column c has ``sizes[c]`` levels, and group g the columns from ``column_at[g]`` on.
    """

    cdef tc_groups tree
    cdef const tc_beliefs* kernels
    cdef const int32_t[::1] parent, level_at, message_at, column_at, sizes
    cdef const int64_t[::1] table_at
    cdef Py_ssize_t n_groups, n_levels, itemsize
    cdef char* cells
    cdef object tables, factors

    def __cinit__(self, parent, sizes, column_at, tables):
        counts = np.multiply.reduceat(sizes, column_at[:len(parent)])
        above = np.where(parent < 0, 0, counts[parent])
        self.parent, self.sizes, self.column_at = parent, sizes, column_at
        self.level_at = np.append(0, counts.cumsum()).astype(np.int32)
        self.message_at = np.append(0, above.cumsum()).astype(np.int32)
        self.table_at = np.append(0, (counts * above).cumsum()).astype(np.int64)
        self.n_groups, self.n_levels = len(parent), counts.sum()
        if tables.shape != (self.table_at[self.n_groups],):
            raise ValueError("The tables must have an entry for each pair of coupled levels.")
        self.tables, self.factors, self.itemsize = tables, np.empty_like(tables), tables.itemsize
        self.cells = <char*>address(tables)
        self.tree = tc_groups(
            self.n_groups, &self.parent[0], &self.level_at[0], &self.message_at[0],
            &self.table_at[0], address(self.factors),
        )
        if self.itemsize == 4:
            self.kernels = tc_beliefs32_for(simd_level())
        else:
            self.kernels = tc_beliefs64_for(simd_level())
        self.exponentiate()

    cdef void exponentiate(self) noexcept nogil:
        self.kernels.exponentiate(self.cells, self.table_at[self.n_groups], self.tree.factors)

    cdef inline Py_ssize_t count(self, Py_ssize_t group) noexcept nogil:
        return self.level_at[group + 1] - self.level_at[group]

    cdef inline int level_of(self, const uint8_t* row, Py_ssize_t group) noexcept nogil:
        """-1 if any of its columns is missing."""
        cdef int column, level = 0
        for column in range(self.column_at[group], self.column_at[group + 1]):
            if row[column] == MISSING:
                return -1
            level = level * self.sizes[column] + row[column]
        return level

    cdef void rule_out(self, const uint8_t* row, Py_ssize_t group, double* logits) noexcept nogil:
        """Set the logits of the group's levels that the row's cells contradict to -inf."""
        cdef int column, level, digit, n = self.count(group), run = n
        cdef double kept
        if n == self.sizes[self.column_at[group]] and row[self.column_at[group]] != MISSING:
            digit = row[self.column_at[group]]
            kept = logits[digit]
            for level in range(n):
                logits[level] = -INFINITY
            logits[digit] = kept
            return
        for column in range(self.column_at[group], self.column_at[group + 1]):
            run //= self.sizes[column]
            for level in range(n if row[column] != MISSING else 0):
                if level // run % self.sizes[column] != row[column]:
                    logits[level] = -INFINITY

    cdef void* new_lines(self, Pool pool, Py_ssize_t n) except NULL:
        return pool.zeros((n + 1) * TC_PANEL * self.itemsize)

    cdef Bench* new_benches(self, Pool pool, int n_threads) except NULL:
        cdef Bench* benches = <Bench*>pool.zeros(n_threads * sizeof(Bench))
        cdef int thread
        for thread in range(n_threads):
            benches[thread] = Bench(
                tc_panel(
                    self.new_lines(pool, self.n_levels + self.n_groups),
                    self.new_lines(pool, self.n_levels),
                    NULL,
                    self.new_lines(pool, self.message_at[self.n_groups]),
                ),
                doubles(pool, self.n_levels + 1),
                doubles(pool, self.n_levels * TC_PANEL),
                doubles(pool, self.n_levels * TC_PANEL),
                <float*>self.new_lines(pool, self.n_groups),
                <int32_t*>self.new_lines(pool, self.n_groups),
            )
            benches[thread].panel.beliefs = benches[thread].panel.factors
        return benches


@cython.final
cdef class GroupStates(States):
    """The states of a forest of binary units over the levels of ``groups``."""

    cdef Groups groups
    cdef Bench* benches
    cdef double* weights  # [outer state][inner state], as logs
    cdef const int32_t[::1] every_group, every_top
    cdef tc_free all_free

    def __cinit__(self, Forest forest, Numbering numbering, int n_threads, Groups groups not None):
        self.groups, self.benches = groups, groups.new_benches(self.pool, n_threads)
        self.weights = doubles(self.pool, self.n_outer * self.n_padded)
        self.every_group = np.arange(groups.n_groups, dtype=np.int32)
        self.every_top = np.arange(groups.n_groups, dtype=np.int32) + np.int32(groups.n_levels)
        self.all_free = tc_free(groups.n_groups, &self.every_group[0], groups.tree.parent)

    def draw_levels(self, hidden, uint64_t seed, uint8_t[:, ::1] out, Monitor monitor):
        """After `log_total`, the levels of the groups, given each row of ``hidden``."""
        cdef char* cells = <char*>address(hidden)
        cdef Py_ssize_t first, row_bytes = self.model.n_units * self.forest.itemsize
        cdef int n
        for first in prange(
            0, out.shape[0], TC_PANEL, nogil=True, num_threads=self.n_threads, schedule="guided"
        ):
            if not stopped(&monitor.pulse):
                n = <int>min(<Py_ssize_t>TC_PANEL, out.shape[0] - first)
                self.draw_panel(
                    cells + first * row_bytes, NULL, n, substream(seed, first), &out[first, 0],
                    &self.benches[threadid()],
                )
                advance(&monitor.pulse, n)

    cdef void exponentiate(self, Table* table) noexcept nogil:
        """Logits are exponentiated panel by panel, once their largest is known."""

    cdef void tabulate(self, Py_ssize_t first, Bench* bench, tc_panel panel) noexcept nogil:
        """The panel that starts at this place in ``weights``. It leaves the outer score."""
        cdef Py_ssize_t n = self.width - 1
        memcpy(
            bench.row, self.table.outcomes + 2 * self.model.n_units * self.width,
            self.width * sizeof(double),
        )
        self.add_state(&self.table, OUTER, first // self.n_padded, bench.row)
        self.groups.kernels.tabulate(
            &self.groups.tree, bench.row + 1, self.table.logits + first % self.n_padded * n, panel
        )

    cdef void refresh(self, Pulse* pulse, bint reports) noexcept nogil:
        cdef Py_ssize_t first, n_states = self.n_outer * self.n_padded
        cdef double work = 0.02 * n_states * (
            self.groups.table_at[self.groups.n_groups] + 30 * self.width
        )
        cdef Bench* bench
        self.fill(&self.table, NULL, self.scratch)
        for first in prange(
            0, n_states, TC_PANEL, num_threads=team_size_for(work, self.n_threads),
            schedule="guided",
        ):
            if stopped(pulse):
                continue
            bench = &self.benches[threadid()]
            self.tabulate(first, bench, bench.panel)
            self.groups.kernels.add_terms(
                bench.panel, &self.every_top[0], self.groups.n_groups,
                self.table.scores + first % self.n_padded, bench.row[0], self.weights + first,
            )
            self.groups.kernels.climb(
                &self.groups.tree, self.all_free, bench.panel, self.weights + first
            )
            if reports and first % self.n_padded == 0:
                advance(pulse, 1)
        for first in range(self.n_outer):
            self.table.totals[first] = self.kernels.log_sum_exp(
                self.weights + first * self.n_padded, self.n_padded
            )
        self.finish(&self.table)

    cdef void weigh_one(self, Py_ssize_t outer, Scratch* scratch) noexcept nogil:
        cdef Py_ssize_t n = self.n_padded
        memcpy(scratch.weights, self.weights + outer * n, n * sizeof(double))

    cdef void sum_outcomes(self, double* outcomes) noexcept nogil:
        """After `refresh`, the probability of each outcome under the model."""
        cdef double* inner = self.scratch.weights + self.n_padded
        cdef Py_ssize_t state
        memset(outcomes, 0, 2 * self.model.n_units * sizeof(double))
        memset(inner, 0, self.n_padded * sizeof(double))
        for state in range(self.n_outer):
            self.weigh_one(state, self.scratch)
            self.kernels.normalise(self.scratch.weights, self.n_padded, self.table.log_total)
            self.kernels.add(self.scratch.weights, self.n_padded, inner)
            self.numbering.spread(
                OUTER, state, exp(self.table.totals[state] - self.table.log_total), outcomes
            )
        for state in range(self.n_inner):
            self.numbering.spread(INNER, state, inner[state], outcomes)

    cdef void draw_panel(
        self, const char* hidden, const uint8_t** known, int n, uint64_t stream, uint8_t* out,
        Bench* bench,
    ) noexcept nogil:
        """Draw out[row][group] given n hidden states, and the ``known`` rows unless NULL."""
        cdef Py_ssize_t unit, group, n_units = self.model.n_units, n_levels = self.width - 1
        cdef Py_ssize_t n_groups = self.groups.n_groups, itemsize = self.forest.itemsize
        cdef const double* weights = self.table.outcomes + 1
        cdef double* logits
        cdef double[TC_PANEL] totals
        cdef int lane
        for lane in range(n):
            logits = <double*>memset(bench.rows + lane * n_levels, 0, n_levels * sizeof(double))
            for unit in range(n_units):
                if read_cell(hidden, lane * n_units + unit, itemsize):
                    self.kernels.add(weights + unit * self.width, n_levels, logits)
            for group in range(n_groups):
                bench.points[group * TC_PANEL + lane] = <float>(1 - next_uniform(&stream))
                if known:
                    self.groups.rule_out(known[lane], group, logits + self.groups.level_at[group])
        tc_beliefs64_for(simd_level()).transpose(bench.rows, TC_PANEL, n_levels, bench.logits)
        self.groups.kernels.tabulate(
            &self.groups.tree, weights + 2 * n_units * self.width, bench.logits, bench.panel
        )
        memset(totals, 0, sizeof(totals))
        self.groups.kernels.climb(&self.groups.tree, self.all_free, bench.panel, totals)
        self.groups.kernels.draw(&self.groups.tree, bench.panel, bench.points, bench.drawn)
        for lane in range(n):
            for group in range(n_groups):
                out[lane * n_groups + group] = <uint8_t>bench.drawn[group * TC_PANEL + lane]
