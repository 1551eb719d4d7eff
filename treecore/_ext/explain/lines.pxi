# An ensemble along lines on which one or two features run through given points.
#
# The points that pass an edge are a few runs of the sorted points. So a leaf raises the ensemble
# where a run starts and lowers it where it ends, and running sums give the values.

cdef enum:
    # The nodes that one thread takes through all rows, so that each tile serves several trees.
    GROUP_NODES = 2048

ctypedef struct Span:
    int64_t start
    int64_t end


cdef class Lines:
    """``points[j]`` are column j's, rising, with NaN last. A column with none is not free."""

    cdef Paths paths
    cdef const double[::1] points
    cdef const int64_t[::1] first_points
    # Each edge's runs, as a span of `bounds`. Those are places among the column's points, in turn
    # the start of a run and its end.
    cdef Span* spans
    cdef int32_t[::1] bounds
    cdef Py_ssize_t n_bounds
    cdef Pool pool

    def __cinit__(self, Paths paths not None, list points not None, Monitor monitor not None):
        sizes = list(map(len, points))
        if len(sizes) != paths.n_columns or max(sizes) >= 2**31 - 1:
            raise ValueError("There must be points for each column.")
        self.paths, self.pool, self.points = paths, Pool(), np.concatenate([*points, [0.0]])
        self.first_points = np.cumsum([0, *sizes], dtype=np.int64)
        self.spans = <Span*>self.pool.take(paths.firsts[paths.n_trees], sizeof(Span), True)
        self.bounds = np.empty(1024, dtype=np.int32)
        cdef Py_ssize_t t, node
        cdef const Tree* tree
        for t in range(paths.n_trees):
            monitor.check()
            tree = paths.trees + t
            for node in range(tree.n_nodes):
                if tree.nodes[node].right >= 0 and self.count_points(tree.steps[node].column):
                    self.part(tree, node, self.spans + paths.firsts[t])

    cdef inline Py_ssize_t count_points(self, Py_ssize_t column) noexcept nogil:
        return self.first_points[column + 1] - self.first_points[column]

    cdef int part(self, const Tree* tree, Py_ssize_t at, Span* spans) except -1:
        """Share the runs that reach a node between its two edges."""
        cdef const Node* node = tree.nodes + at
        cdef const Step* step = tree.steps + at
        cdef const double* points = &self.points[self.first_points[step.column]]
        cdef Py_ssize_t n_points = self.count_points(step.column), side, i, start, end, stop
        cdef Py_ssize_t n_numbers = n_points - (points[n_points - 1] != points[n_points - 1])
        cdef bint is_set = node.test & (SET_IS_MASK | SET_IS_LIST) != 0
        cdef Py_ssize_t cut = 0 if is_set else count_at_most(points, n_numbers, node.threshold)
        cdef Span* span
        cdef Span before = spans[step.earlier] if step.earlier else Span(0, 2)
        for side in range(2):
            span = spans + (node.right if side else at + 1)
            span.start = self.n_bounds
            for i in range(before.start, before.end, 2):
                start = self.bounds[i] if step.earlier else 0
                end = self.bounds[i + 1] if step.earlier else n_points
                while start < end:
                    # Up to `stop`, all points go one way.
                    stop = start + 1
                    if not is_set and start < n_numbers:
                        stop = min(end, cut if start < cut else n_numbers)
                    if goes_right(node, tree.sets, points[start], is_set) == side:
                        self.append(span, start, stop)
                    start = stop
            span.end = self.n_bounds
        return 0

    cdef int append(self, const Span* span, Py_ssize_t start, Py_ssize_t end) except -1:
        if self.n_bounds == span.start or self.bounds[self.n_bounds - 1] != start:
            if self.n_bounds == self.bounds.shape[0]:
                self.bounds = np.tile(self.bounds, 2)
            self.bounds[self.n_bounds] = start
            self.n_bounds += 2
        self.bounds[self.n_bounds - 1] = end
        return 0

    def merge_points(self):
        """Keep only the first of neighbouring points that no edge parts. Returns their places."""
        cdef int64_t[::1] places = np.empty(self.n_bounds + 1, dtype=np.int64)
        cdef int32_t[::1] columns = np.empty(self.n_bounds + 1, dtype=np.int32)
        cdef Py_ssize_t t, edge, i
        cdef const Span* span
        for t in range(self.paths.n_trees):
            for edge in range(1, self.paths.trees[t].n_nodes):
                span = self.spans + self.paths.firsts[t] + edge
                for i in range(span.start, span.end):
                    columns[i] = column_of(self.paths.trees + t, edge)
                    places[i] = self.first_points[columns[i]] + self.bounds[i]
        is_kept = np.zeros(self.points.shape[0], dtype=bool)
        is_kept[np.asarray(places)[:self.n_bounds]] = is_kept[np.asarray(self.first_points)] = True
        kept = np.flatnonzero(is_kept)
        cdef const int64_t[::1] numbers = is_kept.cumsum(dtype=np.int64) - 1
        self.points = np.asarray(self.points)[kept]
        self.first_points = np.asarray(numbers)[np.asarray(self.first_points)]
        for i in range(self.n_bounds):
            self.bounds[i] = numbers[places[i]] - self.first_points[columns[i]]
        return kept[:len(kept) - 1]

    cdef inline const Span* spans_of(self, const Tree* tree) noexcept nogil:
        return self.spans + self.paths.firsts[tree - self.paths.trees]

    def count_leaves(
        self, cells, Py_ssize_t n_rows, int64_t[::1] counts not None, int n_threads,
        Monitor monitor not None,
    ):
        """Add to each leaf the rows that pass its tests of all columns that are not free."""
        cdef Paths paths = self.paths
        cdef Columns rows = paths.cells_of(cells, n_rows)
        self.check_counts(counts)
        cdef const uint8_t[::1] is_free = (np.diff(self.first_points) > 0).view(np.uint8)
        cdef Py_ssize_t i, size = count_parts(GROUP_NODES, paths.most_nodes)
        size = min(size, count_parts(paths.n_trees, n_threads))
        cdef Pool pool = Pool()
        cdef uint64_t** stacks = <uint64_t**>pool.per_thread(n_threads, 16 * (paths.most_depth + 1))
        cdef Pulse* pulse = &monitor.pulse
        for i in prange(
            count_parts(paths.n_trees, size), nogil=True, schedule="dynamic", num_threads=n_threads
        ):
            self.count_group(
                i * size, min(i * size + size, paths.n_trees), &rows, &is_free[0],
                stacks[threadid()], &counts[0], pulse,
            )

    cdef void count_group(
        self, Py_ssize_t first, Py_ssize_t end, const Columns* rows, const uint8_t* is_free,
        uint64_t* stack, int64_t* counts, Pulse* pulse,
    ) noexcept nogil:
        cdef Py_ssize_t part, t
        cdef Columns tile
        for part in range(count_parts(rows.n_rows, WORD_ROWS)):
            if stopped(pulse):
                return
            tile = part_of(rows, part, WORD_ROWS)
            for t in range(first, end):
                tc_tiles_for(simd_level()).count_leaves(
                    self.paths.trees + t, is_free, &tile, stack, counts + self.paths.firsts[t]
                )
        advance(pulse, rows.n_rows * (end - first))

    cdef int check_counts(self, const int64_t[::1] counts) except -1:
        if counts.shape[0] != self.paths.firsts[self.paths.n_trees]:
            raise ValueError("There must be a count for each node.")
        return 0

    def sum_jumps(self, const int64_t[::1] counts not None, Monitor monitor not None):
        """The differences, along both of its first axes, of the leaves' counts times their values.

        The axes are the two free columns, in order. In place of one that is not there, there is a
        single point. Each axis has one more entry, past its points.
        """
        self.check_counts(counts)
        cdef Paths paths = self.paths
        free = np.flatnonzero(np.diff(self.first_points)).tolist()
        if len(free) > 2:
            raise ValueError("At most two columns can be free.")
        cdef Py_ssize_t[2] columns = (free + [-1, -1])[:2]
        cdef int32_t[2][2] whole = [[0, 1], [0, 1]]
        cdef Py_ssize_t t, node, axis, a, b, entry
        for axis in range(len(free)):
            whole[axis][1] = self.count_points(columns[axis])
        result = np.zeros((whole[0][1] + 1, whole[1][1] + 1, paths.width))
        cdef double[:, :, ::1] jumps = result
        cdef int32_t[:, ::1] edges = np.zeros((paths.most_nodes, 2), dtype=np.int32)
        cdef const int32_t* bounds[2]
        cdef Py_ssize_t[2] n_bounds
        cdef const Tree* tree
        cdef const Span* span
        cdef double size
        for t in range(paths.n_trees):
            monitor.check()
            tree = paths.trees + t
            for node in range(tree.n_nodes):
                for axis in range(2 if node else 0):
                    edges[node, axis] = edges[tree.steps[node].parent, axis]
                    if column_of(tree, node) == columns[axis]:
                        edges[node, axis] = node
                if not counts[paths.firsts[t] + node]:
                    continue
                for axis in range(2):
                    bounds[axis], n_bounds[axis] = whole[axis], 2
                    if edges[node, axis]:
                        span = self.spans + paths.firsts[t] + edges[node, axis]
                        bounds[axis] = &self.bounds[0] + span.start
                        n_bounds[axis] = span.end - span.start
                for entry in range(first_entry(tree, node), first_entry(tree, node + 1)):
                    size = tree.values[entry] * counts[paths.firsts[t] + node]
                    for a in range(n_bounds[0] if size else 0):
                        for b in range(n_bounds[1]):
                            jumps[
                                bounds[0][a], bounds[1][b],
                                tree.first_output + output_of(tree, node, entry),
                            ] += -size if (a ^ b) & 1 else size
        return result


cdef inline Py_ssize_t count_at_most(const double* rising, Py_ssize_t n, double x) noexcept nogil:
    cdef Py_ssize_t first = 0
    while n > 1:
        first += (n >> 1) * (rising[first + (n >> 1) - 1] <= x)
        n -= n >> 1
    return first + (n == 1 and rising[first] <= x)
