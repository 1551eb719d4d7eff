# The variance of an ensemble along each feature, through given rows.
#
# A tile of rows walks each tree once, and a row goes on while it fails at most one feature. A leaf
# is then on the row's line along that feature, or on all its lines if it fails none. The leaves'
# jumps are sorted by their points, and one sweep takes the variances of the whole tile.

cdef enum:
    # With more, a tile is taken in halves.
    MOST_JUMPS = 1 << 21

# One thread's memory.
ctypedef struct Sweep:
    Arena* arena
    Jump* jumps  # and then as much room to sort them into
    Py_ssize_t n_jumps
    Py_ssize_t room
    Py_ssize_t* ends  # by point
    Trail trail
    Crossing* crossings
    Line* lines


cdef class Influences:
    """``shares`` has, for each point of the lines, the share of its column's values before it."""

    cdef Lines lines
    cdef const double[::1] shares
    cdef Py_ssize_t n_points, most_crossings

    def __cinit__(self, Lines lines not None, const double[::1] shares not None):
        self.lines, self.shares, self.n_points = lines, shares, shares.shape[0]
        if not 0 < self.n_points == lines.first_points[lines.paths.n_columns] < 2**31:
            raise ValueError("There must be a share for each point.")
        cdef Py_ssize_t t, n_leaves
        cdef const Tree* tree
        for t in range(lines.paths.n_trees):
            tree = lines.paths.trees + t
            n_leaves = tree.n_nodes // 2 + 1
            self.most_crossings = max(self.most_crossings, n_leaves * tree.n_slots)

    def sum_variances(self, cells, Py_ssize_t n_rows, int n_threads, Monitor monitor not None):
        """For each tile of rows the sum over them, of shape (tiles, columns, outputs)."""
        cdef Paths paths = self.lines.paths
        cdef Columns rows = paths.cells_of(cells, n_rows)
        result = np.zeros((count_blocks(n_rows, WORD_ROWS), paths.n_columns, paths.width))
        cdef double[:, :, ::1] sums = result
        cdef Pool pool = Pool()
        cdef Arenas arenas = Arenas(n_threads)
        cdef Sweep** sweeps = <Sweep**>pool.per_thread(n_threads, sizeof(Sweep))
        cdef Py_ssize_t i
        for i in range(n_threads):
            sweeps[i][0] = Sweep(
                arenas.each + i, NULL, 0, 0,
                <Py_ssize_t*>pool.take(self.n_points + 1, sizeof(Py_ssize_t)),
                take_trail(arenas.each + i, paths.most_nodes, paths.most_depth),
                <Crossing*>pool.take(self.most_crossings + 1, sizeof(Crossing)),
                <Line*>pool.take(paths.width, sizeof(Line), True),
            )
        cdef Pulse* pulse = &monitor.pulse
        for i in prange(sums.shape[0], nogil=True, schedule="dynamic", num_threads=n_threads):
            self.add_tile(sweeps[threadid()], part_of(&rows, i, WORD_ROWS), &sums[i, 0, 0], pulse)
        arenas.check()
        return result

    cdef void add_tile(self, Sweep* sweep, Columns tile, double* sums, Pulse* pulse) noexcept nogil:
        cdef Py_ssize_t t, first = 0, size = WORD_ROWS
        cdef uint64_t rows
        while first < tile.n_rows:
            rows, sweep.n_jumps = first_bits(size) << first & first_bits(tile.n_rows), 0
            for t in range(self.lines.paths.n_trees):
                if stopped(pulse) or sweep.arena.failed:
                    return
                self.list_jumps(sweep, self.lines.paths.trees + t, &tile, rows)
                if sweep.n_jumps > MOST_JUMPS and size > 1:
                    size //= 2
                    break
            else:
                self.add_variances(sweep, sums)
                first += size
        advance(pulse, tile.n_rows * self.lines.paths.n_trees)

    cdef void list_jumps(
        self, Sweep* sweep, const Tree* tree, const Columns* tile, uint64_t rows
    ) noexcept nogil:
        cdef const Crossing* crossing = sweep.crossings
        cdef const Crossing* last = tc_tiles_for(simd_level()).find_crossings(
            tree, tile, rows, &sweep.trail, sweep.crossings
        )
        cdef const Span* spans = self.lines.spans_of(tree)
        cdef const int32_t* bounds = &self.lines.bounds[0]
        cdef Py_ssize_t entry, i, first, end, column, first_point, n_points, most
        cdef Py_ssize_t n = sweep.n_jumps
        cdef Jump* jumps = sweep.jumps
        cdef Span span
        cdef double value
        while crossing < last:
            first, end = first_entry(tree, crossing.leaf), first_entry(tree, crossing.leaf + 1)
            span, column = spans[crossing.edge], column_of(tree, crossing.edge)
            first_point, n_points = self.lines.first_points[column], self.lines.count_points(column)
            most = n + (end - first) * (span.end - span.start)
            if most > sweep.room:
                jumps = <Jump*>arena_take(sweep.arena, 4 * most * sizeof(Jump))
                if jumps == NULL:
                    return
                if n:
                    memcpy(jumps, sweep.jumps, n * sizeof(Jump))
                sweep.jumps, sweep.room = jumps, 2 * most
            for entry in range(first, end):
                value = tree.values[entry]
                for i in range(span.start, span.end if value else 0):
                    jumps[n] = Jump(
                        crossing.rows, value, first_point + bounds[i],
                        tree.first_output + output_of(tree, crossing.leaf, entry),
                    )
                    # A jump at either end moves the whole line, or none of it.
                    n += (bounds[i] > 0) & (bounds[i] < n_points)
                    value = -value
            crossing += 1
        sweep.n_jumps = n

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
            end = self.lines.first_points[column + 1]
            end = ends[end - 1] if end else 0
            if end > start:
                tc_tiles_for(simd_level()).sum_variances(
                    in_order + start, end - start, &self.shares[0], sweep.lines, width,
                    sums + column * width,
                )
            start = end
