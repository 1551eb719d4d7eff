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

ctypedef struct Plane:
    Py_ssize_t[2] columns
    int32_t[2][2] whole  # the bounds of each axis


cdef class Lines:
    """``points[j]`` are chosen column j's, rising, with NaN last. One with none is not free."""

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
        if np.any(np.compress(np.asarray(paths.places) == paths.n_chosen, sizes)):
            raise ValueError("Only chosen columns can have points.")
        self.paths, self.pool, self.points = paths, Pool(), np.concatenate([*points, [0.0]])
        self.first_points = np.cumsum([0, *sizes], dtype=np.int64)
        self.spans = <Span*>self.pool.take(paths.firsts[paths.n_trees], sizeof(Span), True)
        self.bounds = np.empty(1024, dtype=np.int32)
        cdef Py_ssize_t t, node
        cdef const Tree* tree
        with nogil:
            for t in range(paths.n_trees):
                tree = paths.trees + t
                for node in range(tree.n_nodes):
                    if tree.nodes[node].right >= 0 and not stopped(&monitor.pulse):
                        if self.count_points(tree.steps[node].column):
                            self.part(tree, node, self.spans + paths.firsts[t])
        monitor.check()

    cdef inline Py_ssize_t count_points(self, Py_ssize_t column) noexcept nogil:
        return self.first_points[column + 1] - self.first_points[column]

    cdef int part(self, const Tree* tree, Py_ssize_t at, Span* spans) except -1 nogil:
        """Share the runs that reach a node between its two edges."""
        cdef const Node* node = tree.nodes + at
        cdef const Step* step = tree.steps + at
        cdef const double* points = &self.points[self.first_points[step.column]]
        cdef Py_ssize_t n_points = self.count_points(step.column), side, i, start, end, stop
        cdef Py_ssize_t n_numbers = n_points - (points[n_points - 1] != points[n_points - 1])
        cdef bint is_set = tests_set(node)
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
                    elif node.test & SET_IS_LIST and start + 1 < min(end, n_numbers):
                        stop += count_unlisted(
                            tree.sets + <Py_ssize_t>node.threshold, points + start,
                            min(end, n_numbers) - start,
                        )
                    if goes_right(node, tree.sets, points[start], is_set) == side:
                        self.append(span, start, stop)
                    start = stop
            span.end = self.n_bounds
        return 0

    cdef int append(self, const Span* span, Py_ssize_t start, Py_ssize_t end) except -1 nogil:
        if self.n_bounds == span.start or self.bounds[self.n_bounds - 1] != start:
            if self.n_bounds == self.bounds.shape[0]:
                with gil:
                    self.bounds = np.resize(self.bounds, 2 * self.n_bounds)
            self.bounds[self.n_bounds] = start
            self.n_bounds += 2
        self.bounds[self.n_bounds - 1] = end
        return 0

    def merge_points(self, Monitor monitor not None):
        """Keep only the first of neighbouring points that no edge parts. Returns their places."""
        numbers = np.zeros(self.points.shape[0], dtype=np.int64)
        firsts = np.asarray(self.first_points)
        numbers[firsts] = 1
        self.renumber(numbers, True, monitor)
        kept, numbers = np.flatnonzero(numbers), numbers.cumsum() - 1
        self.renumber(numbers, False, monitor)
        self.points, self.first_points = np.asarray(self.points)[kept], numbers[firsts]
        return kept[:len(kept) - 1]

    cdef int renumber(self, int64_t[::1] numbers, bint only_mark, Monitor monitor) except -1:
        """`numbers` is by point, over all columns. Mark those at bounds, or read their new ones."""
        cdef Py_ssize_t t, edge, i
        cdef const Span* span
        cdef int64_t* own
        with nogil:
            for t in range(self.paths.n_trees):
                for edge in range(1, self.paths.trees[t].n_nodes):
                    span = self.spans + self.paths.firsts[t] + edge
                    own = &numbers[self.first_points[column_of(self.paths.trees + t, edge)]]
                    for i in range(span.start, 0 if stopped(&monitor.pulse) else span.end):
                        if only_mark:
                            own[self.bounds[i]] = 1
                        else:
                            self.bounds[i] = own[self.bounds[i]] - own[0]
        monitor.check()
        return 0

    cdef inline const Span* spans_of(self, const Tree* tree) noexcept nogil:
        return self.spans + self.paths.firsts[tree - self.paths.trees]

    def count_leaves(
        self, cells, Py_ssize_t n_rows, int64_t[:, ::1] counts not None, int n_threads,
        Monitor monitor not None,
    ):
        """Add to each leaf the rows that pass its tests of all columns that are not free.

        The rows are shared out among those of ``counts``, so that few trees keep all threads busy.
        """
        cdef Paths paths = self.paths
        cdef Columns rows = paths.cells_of(cells, n_rows)
        self.check_counts(np.asarray(counts)[0])
        cdef const uint8_t[::1] is_free = (np.diff(self.first_points) > 0).view(np.uint8)
        cdef Py_ssize_t i, size = count_blocks(GROUP_NODES, paths.most_nodes)
        size = min(size, count_blocks(paths.n_trees, n_threads))
        cdef Pool pool = Pool()
        cdef uint64_t** stacks = <uint64_t**>pool.per_thread(n_threads, 16 * (paths.most_depth + 1))
        cdef Pulse* pulse = &monitor.pulse
        cdef Py_ssize_t n_own = count_blocks(n_rows, counts.shape[0] * WORD_ROWS) * WORD_ROWS
        cdef Py_ssize_t n_parts = count_blocks(n_rows, n_own)
        cdef Py_ssize_t n_tasks = n_parts * count_blocks(paths.n_trees, size)
        for i in prange(n_tasks, nogil=True, schedule="dynamic", num_threads=n_threads):
            self.count_group(
                i // n_parts * size, min((i // n_parts + 1) * size, paths.n_trees),
                part_of(&rows, i % n_parts, n_own), &is_free[0], stacks[threadid()],
                &counts[i % n_parts, 0], pulse,
            )

    cdef void count_group(
        self, Py_ssize_t first, Py_ssize_t end, Columns rows, const uint8_t* is_free,
        uint64_t* stack, int64_t* counts, Pulse* pulse,
    ) noexcept nogil:
        cdef Py_ssize_t part, t
        cdef Columns tile
        for part in range(count_blocks(rows.n_rows, WORD_ROWS)):
            if stopped(pulse):
                return
            tile = part_of(&rows, part, WORD_ROWS)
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
        cdef Plane plane
        for axis, column in enumerate((free + [-1, -1])[:2]):
            plane.columns[axis], plane.whole[axis][0] = column, 0
            plane.whole[axis][1] = self.count_points(column) if column >= 0 else 1
        result = np.zeros((plane.whole[0][1] + 1, plane.whole[1][1] + 1, paths.width))
        cdef double[:, :, ::1] jumps = result
        cdef int32_t[:, ::1] edges = np.zeros((paths.most_nodes, 2), dtype=np.int32)
        cdef Py_ssize_t t, node, side
        cdef const Tree* tree
        with nogil:
            for t in range(paths.n_trees):
                tree = paths.trees + t
                for node in range(tree.n_nodes):
                    for side in range(2 if node else 0):
                        edges[node, side] = edges[tree.steps[node].parent, side]
                        if column_of(tree, node) == plane.columns[side]:
                            edges[node, side] = node
                    if counts[paths.firsts[t] + node] and not stopped(&monitor.pulse):
                        self.add_leaf(
                            tree, node, counts[paths.firsts[t] + node], &edges[node, 0], &plane,
                            &jumps[0, 0, 0],
                        )
        monitor.check()
        return result

    cdef void add_leaf(
        self, const Tree* tree, Py_ssize_t leaf, double count, const int32_t* edges,
        const Plane* plane, double* jumps,
    ) noexcept nogil:
        cdef const int32_t* bounds[2]
        cdef Py_ssize_t[2] n_bounds
        cdef Py_ssize_t axis, entry, a, b, width = self.paths.width
        cdef const Span* span
        cdef double* line
        cdef double size
        for axis in range(2):
            bounds[axis], n_bounds[axis] = plane.whole[axis], 2
            if edges[axis]:
                span = self.spans_of(tree) + edges[axis]
                bounds[axis], n_bounds[axis] = &self.bounds[0] + span.start, span.end - span.start
        for entry in range(first_entry(tree, leaf), first_entry(tree, leaf + 1)):
            size = count * tree.values[entry]
            for a in range(n_bounds[0] if size else 0):
                line = jumps + bounds[0][a] * width * (plane.whole[1][1] + 1)
                line += tree.first_output + output_of(tree, leaf, entry)
                for b in range(n_bounds[1]):
                    line[bounds[1][b] * width] += -size if (a ^ b) & 1 else size


cdef inline Py_ssize_t count_at_most(const double* rising, Py_ssize_t n, double x) noexcept nogil:
    cdef Py_ssize_t first = 0
    while n > 1:
        first += (n >> 1) * (rising[first + (n >> 1) - 1] <= x)
        n -= n >> 1
    return first + (n == 1 and rising[first] <= x)


cdef Py_ssize_t count_unlisted(
    const int32_t* codes, const double* points, Py_ssize_t n
) noexcept nogil:
    """How many points after the first are, with it, surely between two codes of a list."""
    cdef Py_ssize_t low = 1, high = codes[0] + 1
    while low < high:
        if codes[(low + high) // 2] + 1.0 <= points[0]:
            low = (low + high) // 2 + 1
        else:
            high = (low + high) // 2
    if low > codes[0]:
        return n - 1
    return max(count_at_most(points, n, codes[low] - 1.0), 1) - 1
