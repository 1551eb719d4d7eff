# The variance of an ensemble along each feature, through given rows.
#
# A tile of rows walks each tree once, and a row goes on while it fails at most one feature. A leaf
# is then on the row's line along that feature, or on all its lines if it fails none. The leaves'
# jumps are sorted by their points, and one sweep takes the variances of the whole tile.

cdef enum:
    # With more, a tile is taken in halves.
    MOST_JUMPS = 1 << 21

ctypedef struct Visit:
    uint64_t none  # the rows that fail no feature
    uint64_t one  # and at most one
    int32_t node

# One thread's memory.
ctypedef struct Sweep:
    Arena* arena
    Jump* jumps  # and then as much room to sort them into
    Py_ssize_t n_jumps
    Py_ssize_t room
    Py_ssize_t* ends  # by point
    Visit* stack
    uint64_t* passes
    int32_t* edges
    Line* lines


cdef class Influences:
    """``shares[j]`` has, for each point of column j, the share of its values that lie before."""

    cdef Lines lines
    # Only the points at which the ensemble can jump are numbered, over all columns. The first and
    # the end of a column are -1: a jump there moves a whole line or none of it.
    cdef const int32_t[::1] points  # for each of the bounds
    cdef const double[::1] shares
    cdef const int64_t[::1] first_points
    cdef Py_ssize_t n_points

    def __cinit__(self, Lines lines not None, list shares not None):
        cdef Paths paths = lines.paths
        if not np.array_equal(list(map(len, shares)), np.diff(lines.first_points)):
            raise ValueError("There must be a share for each point.")
        places = np.full(lines.n_bounds + 1, -1, dtype=np.int64)
        cdef int64_t[::1] place = places
        cdef Py_ssize_t t, edge, i, column
        cdef const Span* span
        for t in range(paths.n_trees):
            for edge in range(1, paths.trees[t].n_nodes):
                span, column = lines.spans + paths.firsts[t] + edge, column_of(paths.trees + t, edge)
                for i in range(span.start, span.end):
                    if 0 < lines.bounds[i] < lines.count_points(column):
                        place[i] = lines.first_points[column] + lines.bounds[i]
        is_used = np.zeros(lines.points.shape[0], dtype=bool)
        is_used[places] = True
        used = np.flatnonzero(is_used[:len(is_used) - 1])
        if len(used) >= 2**31:
            raise MemoryError("The model has too many thresholds.")
        numbers = np.full(len(is_used), -1, dtype=np.int32)
        numbers[used] = np.arange(len(used))
        self.lines, self.points, self.n_points = lines, numbers[places], len(used)
        self.shares = np.append(np.concatenate(shares)[used], 1)
        self.first_points = np.searchsorted(used, lines.first_points).astype(np.int64)

    def sum_variances(self, cells, Py_ssize_t n_rows, int n_threads, Monitor monitor not None):
        """For each tile of rows the sum over them, of shape (tiles, columns, outputs)."""
        cdef Paths paths = self.lines.paths
        cdef Columns rows = paths.cells_of(cells, n_rows)
        result = np.zeros((count_parts(n_rows, WORD_ROWS), paths.n_columns, paths.width))
        cdef double[:, :, ::1] sums = result
        cdef Pool pool = Pool()
        cdef Arenas arenas = Arenas(n_threads)
        cdef Sweep** sweeps = <Sweep**>pool.per_thread(n_threads, sizeof(Sweep))
        cdef Py_ssize_t i
        for i in range(n_threads):
            sweeps[i][0] = Sweep(
                arenas.each + i, NULL, 0, 0,
                <Py_ssize_t*>pool.take(self.n_points + 1, sizeof(Py_ssize_t)),
                <Visit*>pool.take(paths.most_depth + 2, sizeof(Visit)),
                <uint64_t*>pool.take(paths.most_nodes, sizeof(uint64_t)),
                <int32_t*>pool.take(paths.most_slots, sizeof(int32_t)),
                <Line*>pool.take(paths.width, sizeof(Line), True),
            )
        cdef Pulse* pulse = &monitor.pulse
        for i in prange(sums.shape[0], nogil=True, schedule="dynamic", num_threads=n_threads):
            self.add_tile(sweeps[threadid()], part_of(&rows, i, WORD_ROWS), &sums[i, 0, 0], pulse)
        for i in range(n_threads):
            if arenas.each[i].failed:
                raise MemoryError("There is no memory left for the jumps along a row's lines.")
        return result

    cdef void add_tile(self, Sweep* sweep, Columns tile, double* sums, Pulse* pulse) noexcept nogil:
        cdef Py_ssize_t t, first = 0, size = WORD_ROWS
        cdef uint64_t rows
        while first < tile.n_rows:
            rows, sweep.n_jumps = first_bits(size) << first & first_bits(tile.n_rows), 0
            for t in range(self.lines.paths.n_trees):
                if stopped(pulse) or not self.walk(sweep, t, &tile, rows):
                    return
                if sweep.n_jumps > MOST_JUMPS and size > 1:
                    size //= 2
                    break
            else:
                self.add_variances(sweep, sums)
                first += size
        advance(pulse, tile.n_rows * self.lines.paths.n_trees)

    cdef bint walk(
        self, Sweep* sweep, Py_ssize_t t, const Columns* tile, uint64_t rows
    ) noexcept nogil:
        """List a tree's jumps. Returns whether there was memory."""
        cdef const tc_tiles* simd = tc_tiles_for(simd_level())
        cdef const Tree* tree = self.lines.paths.trees + t
        cdef const Span* spans = self.lines.spans + self.lines.paths.firsts[t]
        cdef Py_ssize_t n_due = 1, side, slot, child, last = 0
        cdef uint64_t right, before, failing
        cdef Visit at
        sweep.stack[0], sweep.passes[0] = Visit(rows, rows, 0), rows
        while n_due:
            n_due -= 1
            at = sweep.stack[n_due]
            if at.node:
                follow(tree.steps, sweep.edges, last, at.node)
            last = at.node
            if tree.nodes[at.node].right < 0:
                for slot in range(tree.steps[at.node].n_slots):
                    rows = at.none | at.one & ~sweep.passes[sweep.edges[slot]]
                    if rows and not self.list_jumps(
                        sweep, tree, at.node, spans[sweep.edges[slot]], rows
                    ):
                        return False
                continue
            right = simd.right_rows(tree, at.node, tile, at.one)
            before = sweep.passes[tree.steps[at.node].earlier]
            for side in range(2):
                child = at.node + 1 if side else tree.nodes[at.node].right
                failing = before & (right if side else ~right)
                sweep.passes[child] = before ^ failing
                sweep.stack[n_due] = Visit(at.none & ~failing, at.none | at.one & ~failing, child)
                n_due += sweep.stack[n_due].one != 0
        return True

    cdef inline bint list_jumps(
        self, Sweep* sweep, const Tree* tree, Py_ssize_t leaf, Span span, uint64_t rows
    ) noexcept nogil:
        cdef Py_ssize_t entry, i, first = first_entry(tree, leaf), end = first_entry(tree, leaf + 1)
        cdef Py_ssize_t n = sweep.n_jumps, most = n + (end - first) * (span.end - span.start)
        cdef Jump* jumps = sweep.jumps
        cdef double value
        if most > sweep.room:
            jumps = <Jump*>arena_take(sweep.arena, 4 * most * sizeof(Jump))
            if jumps == NULL:
                return False
            if n:
                memcpy(jumps, sweep.jumps, n * sizeof(Jump))
            sweep.jumps, sweep.room = jumps, 2 * most
        for entry in range(first, end):
            value = tree.values[entry]
            for i in range(span.start, span.end if value else 0):
                jumps[n] = Jump(
                    rows, value, self.points[i], tree.first_output + output_of(tree, leaf, entry)
                )
                n += self.points[i] >= 0
                value = -value
        sweep.n_jumps = n
        return True

    cdef void add_variances(self, Sweep* sweep, double* sums) noexcept nogil:
        if not sweep.n_jumps:
            return
        cdef Py_ssize_t i, column, start, end, width = self.lines.paths.width
        cdef Jump* in_order = sweep.jumps + sweep.room
        cdef Py_ssize_t* ends = sweep.ends
        memset(ends, 0, (self.n_points + 1) * sizeof(Py_ssize_t))
        for i in range(sweep.n_jumps):
            ends[sweep.jumps[i].point + 1] += 1
        for i in range(self.n_points):
            ends[i + 1] += ends[i]
        for i in range(sweep.n_jumps):
            in_order[ends[sweep.jumps[i].point]] = sweep.jumps[i]
            ends[sweep.jumps[i].point] += 1
        start = 0
        for column in range(self.lines.paths.n_columns):
            end = ends[self.first_points[column + 1] - 1] if self.first_points[column + 1] else 0
            if end > start:
                tc_tiles_for(simd_level()).sum_variances(
                    in_order + start, end - start, &self.shares[0], sweep.lines, width,
                    sums + column * width,
                )
            start = end
