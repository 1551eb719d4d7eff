# Sums over all hidden states of a Boltzmann forest, with the visible bits summed out.
#
# A state weighs ``exp(c.h) * prod over j of (1 + exp(b_j + (W'h)_j))``. The trees are split in an
# outer and an inner group, so that each factor is ``1 + A[outer, j] * B[inner, j]`` with tabulated
# exponentials: two multiplications, and one logarithm for each state. Where an exponential would
# leave the normal numbers, the sum of softplus is taken instead.


cdef extern from "simd/woods/partition.h" nogil:
    enum:
        TC_PANEL

    ctypedef struct tc_partition:
        void (*add)(const double*, Py_ssize_t, double*) noexcept nogil
        int (*exponentiate)(const double*, Py_ssize_t, double*) noexcept nogil
        Py_ssize_t (*safe_span)(const double*, const double*, Py_ssize_t) noexcept nogil
        void (*add_softplus)(const double*, const double*, Py_ssize_t, double*) noexcept nogil
        void (*add_log_product)(
            const double*, const double*, Py_ssize_t, Py_ssize_t, double*
        ) noexcept nogil
        double (*log_sum_exp)(const double*, Py_ssize_t) noexcept nogil
        void (*normalise)(double*, Py_ssize_t, double) noexcept nogil
        void (*add_means)(
            const double*, const double*, Py_ssize_t, int, const double*, double*
        ) noexcept nogil

    const tc_partition* tc_partition_for(int level)


# The terms of a model over its free features. A row is a hidden score, then a logit for each one.
ctypedef struct Table:
    Py_ssize_t n_free
    double* outcomes  # [outcome] rows; the last one holds the visible biases
    double* scores  # [inner state], -inf for those that only fill up a panel
    double* logits  # [panel][feature][inner state]
    double* factors  # their exponentials, if `tabulated`
    double* largest  # [feature], over the inner states
    double* totals  # [outer state], the log of its weight summed over the inner states
    double log_total
    bint tabulated


# What one thread holds about a few outer states.
ctypedef struct Scratch:
    double* rows
    double* factors
    Py_ssize_t* spans  # 0 where the factors cannot be used
    double* weights  # [outer state][inner state], as logs and without the outer score


PANEL = TC_PANEL

cdef enum:
    INNER = 0
    OUTER = 1
    # Outer states that use a panel while it is in L1.
    GROUP = 8

# States with a smaller share than this, 2^26 of them together, are lost in rounding.
cdef double NEGLIGIBLE = 1e-24


cdef inline Py_ssize_t whole_panels(Py_ssize_t n) noexcept nogil:
    return (n + TC_PANEL - 1) // TC_PANEL * TC_PANEL


cdef inline double* doubles(Pool pool, Py_ssize_t n) except NULL:
    return <double*>pool.zeros(n * sizeof(double))


cdef class States:
    """The states of a forest, whose trees ``numbering`` puts in group 0 (inner) or 1 (outer)."""

    cdef Forest forest
    cdef Numbering numbering
    cdef Pool pool
    cdef const tc_partition* kernels
    cdef const tc_forest* model
    cdef Py_ssize_t n_inner, n_padded, width
    cdef readonly Py_ssize_t n_outer
    cdef int n_threads
    cdef Table table
    cdef Scratch* scratch

    def __cinit__(self, Forest forest, Numbering numbering, int n_threads, *_):
        self.forest, self.numbering, self.n_threads = forest, numbering, n_threads
        self.kernels, self.model = tc_partition_for(simd_level()), &forest.model
        self.n_inner, self.n_outer = numbering.counts[INNER], numbering.counts[OUTER]
        self.n_padded, self.width = whole_panels(self.n_inner), self.model.n_features + 1
        self.pool = Pool()
        self.table = self.new_table()
        self.scratch = <Scratch*>self.pool.zeros(n_threads * sizeof(Scratch))
        cdef int thread
        for thread in range(n_threads):
            self.scratch[thread] = Scratch(
                doubles(self.pool, GROUP * self.width),
                doubles(self.pool, GROUP * self.width),
                <Py_ssize_t*>self.pool.zeros(GROUP * sizeof(Py_ssize_t)),
                doubles(self.pool, GROUP * self.n_padded),
            )

    def log_total(self, Monitor monitor):
        """log Z of the forest as it is now. The monitor counts outer states."""
        with nogil:
            self.refresh(&monitor.pulse, True)
        return self.table.log_total

    def draw(self, double[::1] points, out, Monitor monitor):
        """After `log_total`, the hidden states at these rising quantiles, which are overwritten."""
        cdef int32_t[::1] outer = np.empty(points.shape[0], np.int32)
        cdef char* cells = <char*>address(out)
        with nogil:
            self.locate(&points[0], &outer[0], points.shape[0], cells, &monitor.pulse)

    def impute(self, double[:, ::1] X, Monitor monitor):
        """Replace each negative cell by the probability that it is 1, given the row's others."""
        cdef Table* tables = <Table*>self.pool.zeros(self.n_threads * sizeof(Table))
        cdef double[:, ::1] means = np.empty((self.n_threads, self.width + 8))
        cdef Py_ssize_t row
        cdef int thread
        for thread in range(self.n_threads):
            tables[thread] = self.new_table() if thread else self.table
        for row in prange(X.shape[0], nogil=True, num_threads=self.n_threads, schedule="dynamic"):
            thread = threadid()
            if not stopped(&monitor.pulse):
                self.impute_row(
                    &tables[thread], &X[row, 0], &self.scratch[thread], &means[thread, 0],
                    &monitor.pulse,
                )
                advance(&monitor.pulse, 1)

    cdef Table new_table(self) except *:
        return Table(
            0,
            doubles(self.pool, (2 * self.model.n_units + 1) * self.width),
            doubles(self.pool, self.n_padded),
            doubles(self.pool, self.n_padded * self.width),
            doubles(self.pool, self.n_padded * self.width),
            doubles(self.pool, self.width),
            doubles(self.pool, whole_panels(self.n_outer)),
            0,
            False,
        )

    cdef void add_state(
        self, const Table* table, int group, int64_t state, double* row
    ) noexcept nogil:
        cdef Py_ssize_t outcome, unit = self.numbering.first[group]
        while unit >= 0:
            outcome = unit
            if state >= self.numbering.skip[unit]:
                state -= self.numbering.skip[unit]
                outcome += self.model.n_units
            if outcome == unit or self.model.opposite:
                self.kernels.add(table.outcomes + outcome * self.width, table.n_free + 1, row)
            unit = self.numbering.following[outcome]

    cdef void write_state(self, int group, int64_t state, char* row) noexcept nogil:
        """Set the units that are not 0."""
        cdef Py_ssize_t other, n_units = self.model.n_units, unit = self.numbering.first[group]
        cdef const int32_t* opposite = self.model.opposite
        while unit >= 0:
            if state < self.numbering.skip[unit]:
                write_cell(row, unit, self.forest.itemsize, 1)
                unit = self.numbering.following[unit]
                continue
            state -= self.numbering.skip[unit]
            other = unit
            while opposite and other >= 0 and opposite[other] == n_units + unit:
                write_cell(row, other, self.forest.itemsize, -1)
                other -= 1
            unit = self.numbering.following[n_units + unit]

    cdef void fill(self, Table* table, const double* given, Scratch* scratch) noexcept nogil:
        """Tabulate the forest. Features are free if ``given`` is NULL or negative there."""
        cdef const tc_forest* model = self.model
        cdef Py_ssize_t unit, j, state, n = 0, n_units = model.n_units, width = self.width
        cdef double* rows = table.outcomes
        cdef double* row = scratch.rows
        cdef double* cell
        cdef Py_ssize_t size = self.forest.itemsize, stride = model.stride
        for j in range(model.n_features):
            if not given or given[j] < 0:
                n += 1
                rows[2 * n_units * width + n] = read_cell(model.visible_bias, j, size)
        # A unit at a time, so that the writes are in a row: other cores may hold these lines.
        for unit in range(n_units):
            cell = rows + unit * width
            cell[0] = read_cell(model.hidden_bias, unit, size)
            for j in range(model.n_features):
                if not given or given[j] < 0:
                    cell += 1
                    cell[0] = read_cell(model.weights, j * stride + unit, size)
                elif given[j] > 0:
                    rows[unit * width] += given[j] * read_cell(
                        model.weights, j * stride + unit, size
                    )
        table.n_free = n
        if model.opposite:
            memset(rows + n_units * width, 0, n_units * width * sizeof(double))
            for unit in range(n_units):
                for j in range(n + 1):
                    rows[model.opposite[unit] * width + j] -= rows[unit * width + j]

        for j in range(n):
            table.largest[j] = 0
        for state in range(self.n_padded):
            memset(row, 0, (n + 1) * sizeof(double))
            if state < self.n_inner:
                self.add_state(table, INNER, state, row)
            table.scores[state] = row[0] if state < self.n_inner else -INFINITY
            cell = table.logits + state // TC_PANEL * TC_PANEL * n + state % TC_PANEL
            for j in range(n):
                cell[j * TC_PANEL] = row[j + 1]
                table.largest[j] = max(table.largest[j], row[j + 1])
        self.exponentiate(table)

    cdef void exponentiate(self, Table* table) noexcept nogil:
        cdef Py_ssize_t n = self.n_padded * table.n_free
        table.tabulated = self.kernels.exponentiate(table.logits, n, table.factors)

    cdef void weigh(
        self, const Table* table, Py_ssize_t first, Py_ssize_t n, Scratch* scratch
    ) noexcept nogil:
        """Fill the scratch for at most GROUP outer states."""
        cdef Py_ssize_t i, panel, state, n_free = table.n_free, width = self.width
        cdef double* row
        for i in range(n):
            row = scratch.rows + i * width
            memcpy(
                row, table.outcomes + 2 * self.model.n_units * width, (n_free + 1) * sizeof(double)
            )
            self.add_state(table, OUTER, first + i, row)
            scratch.spans[i] = 0
            if table.tabulated and self.kernels.exponentiate(
                row + 1, n_free, scratch.factors + i * width
            ):
                scratch.spans[i] = self.kernels.safe_span(row + 1, table.largest, n_free)
            memcpy(
                scratch.weights + i * self.n_padded, table.scores, self.n_padded * sizeof(double)
            )
        for panel in range(self.n_padded // TC_PANEL):
            state = panel * TC_PANEL
            for i in range(n):
                row = scratch.weights + i * self.n_padded + state
                if scratch.spans[i]:
                    self.kernels.add_log_product(
                        scratch.factors + i * width, table.factors + state * n_free, n_free,
                        scratch.spans[i], row,
                    )
                else:
                    self.kernels.add_softplus(
                        scratch.rows + i * width + 1, table.logits + state * n_free, n_free, row
                    )

    cdef void weigh_one(self, Py_ssize_t outer, Scratch* scratch) noexcept nogil:
        """After `refresh`, fill the scratch's weights, up to a constant."""
        self.weigh(&self.table, outer, 1, scratch)

    cdef void sum_group(self, Table* table, Py_ssize_t first, Scratch* scratch) noexcept nogil:
        cdef Py_ssize_t i, n = min(<Py_ssize_t>GROUP, self.n_outer - first)
        self.weigh(table, first, n, scratch)
        for i in range(n):
            table.totals[first + i] = scratch.rows[i * self.width] + self.kernels.log_sum_exp(
                scratch.weights + i * self.n_padded, self.n_padded
            )

    cdef void finish(self, Table* table) noexcept nogil:
        cdef Py_ssize_t state, n_totals = whole_panels(self.n_outer)
        for state in range(self.n_outer, n_totals):
            table.totals[state] = -INFINITY
        table.log_total = self.kernels.log_sum_exp(table.totals, n_totals)

    cdef int team(self, Py_ssize_t n_outer) noexcept nogil:
        """The threads for a pass over the inner states of so many outer ones."""
        return team_size_for(0.1 * n_outer * self.n_inner * self.width, self.n_threads)

    cdef void refresh(self, Pulse* pulse, bint reports) noexcept nogil:
        cdef Py_ssize_t first
        self.fill(&self.table, NULL, self.scratch)
        for first in prange(
            0, self.n_outer, GROUP, num_threads=self.team(self.n_outer), schedule="guided"
        ):
            if not stopped(pulse):
                self.sum_group(&self.table, first, &self.scratch[threadid()])
                if reports:
                    advance(pulse, min(<Py_ssize_t>GROUP, self.n_outer - first))
        self.finish(&self.table)

    cdef void locate(
        self, double* points, int32_t* outer, Py_ssize_t n, char* out, Pulse* pulse
    ) noexcept nogil:
        """Find each point's outer state, and within that state's share its inner one."""
        cdef Py_ssize_t state, heaviest = 0, i = 0
        cdef Py_ssize_t row_bytes = self.model.n_units * self.forest.itemsize
        cdef double share, below = 0
        for state in range(self.n_outer):
            share = exp(self.table.totals[state] - self.table.log_total)
            while i < n and points[i] < below + share:
                points[i], outer[i] = (points[i] - below) / share, <int32_t>state
                i += 1
            below += share
            if self.table.totals[state] > self.table.totals[heaviest]:
                heaviest = state
        # The shares can add up to a little under 1.
        while i < n:
            points[i], outer[i] = 1, <int32_t>heaviest
            i += 1
        memset(out, 0, n * row_bytes)
        for i in prange(n, num_threads=self.team(min(n, self.n_outer)), schedule="guided"):
            if (i == 0 or outer[i] != outer[i - 1]) and not stopped(pulse):
                self.locate_inner(
                    points + i, outer + i, n - i, out + i * row_bytes, &self.scratch[threadid()]
                )

    cdef void locate_inner(
        self, const double* points, const int32_t* outer, Py_ssize_t n, char* out, Scratch* scratch
    ) noexcept nogil:
        """Write the states of the leading points, which share their outer state."""
        cdef Py_ssize_t state = 0, i = 0, last = self.n_inner - 1
        cdef double* shares = scratch.weights
        cdef double below = 0
        self.weigh_one(outer[0], scratch)
        self.kernels.normalise(
            shares, self.n_padded, self.kernels.log_sum_exp(shares, self.n_padded)
        )
        while last > 0 and shares[last] < NEGLIGIBLE:
            last -= 1
        while i < n and outer[i] == outer[0]:
            while state < last and points[i] >= below + shares[state]:
                below += shares[state]
                state += 1
            self.write_state(OUTER, outer[0], out)
            self.write_state(INNER, state, out)
            out += self.model.n_units * self.forest.itemsize
            i += 1

    cdef void impute_row(
        self, Table* table, double* row, Scratch* scratch, double* means, Pulse* pulse
    ) noexcept nogil:
        cdef Py_ssize_t group, state, panel, inner, j, n_free = 0
        cdef bint tabulated
        self.fill(table, row, scratch)
        for group in range((self.n_outer + GROUP - 1) // GROUP):
            if stopped(pulse):
                return
            self.sum_group(table, group * GROUP, scratch)
        self.finish(table)
        memset(means, 0, table.n_free * sizeof(double))
        for state in range(self.n_outer):
            if stopped(pulse) or exp(table.totals[state] - table.log_total) < NEGLIGIBLE:
                continue
            self.weigh(table, state, 1, scratch)
            self.kernels.normalise(
                scratch.weights, self.n_padded, table.log_total - scratch.rows[0]
            )
            tabulated = scratch.spans[0] > 0
            for panel in range(self.n_padded // TC_PANEL):
                inner = panel * TC_PANEL
                self.kernels.add_means(
                    scratch.factors if tabulated else scratch.rows + 1,
                    (table.factors if tabulated else table.logits) + inner * table.n_free,
                    table.n_free, tabulated, scratch.weights + inner, means,
                )
        for j in range(self.model.n_features):
            if row[j] < 0:
                row[j] = min(means[n_free], 1)
                n_free += 1
