# An ensemble's paths, the terms that are summed over them, and tiles of rows.

cdef extern from "simd/explain/tiles.h" nogil:
    enum:
        WORD_ROWS "TC_WORD_ROWS"
        PADDING "TC_ROW_PADDING"
        MOST_TABLE_BITS "TC_MOST_TABLE_BITS"
        TILES_A_TABLE "TC_TILES_A_TABLE"

    ctypedef struct Step "tc_step":
        int32_t parent
        int32_t n_slots
        int32_t column
        int32_t slot
        int32_t earlier

    ctypedef struct Tree "tc_paths":
        const Node* nodes
        const int32_t* sets
        const Step* steps
        const double* shares
        const double* values
        const int32_t* starts
        const int32_t* outputs
        int32_t n_nodes
        int32_t width
        int32_t depth
        int32_t n_slots
        int32_t first_output

    ctypedef struct Columns "tc_columns":
        double* start
        Py_ssize_t stride
        Py_ssize_t n_rows

    ctypedef struct tc_terms:
        const int32_t* of_pairs
        Py_ssize_t stride
        Py_ssize_t width

    ctypedef struct Table "tc_table":
        int32_t* edges
        Py_ssize_t* targets
        uint32_t* counts
        double* answers
        Py_ssize_t n_bits
        Py_ssize_t n_columns
        Py_ssize_t stride

    ctypedef struct Visit "tc_visit":
        pass

    ctypedef struct Trail "tc_trail":
        Visit* stack
        uint64_t* passes
        int32_t* edges

    ctypedef struct Crossing "tc_crossing":
        uint64_t rows
        int32_t leaf
        int32_t edge

    ctypedef struct Jump "tc_jump":
        uint64_t rows
        double size
        int32_t point
        int32_t output

    ctypedef struct Line "tc_line":
        pass

    ctypedef struct tc_tiles:
        Crossing* find_crossings(
            const Tree*, const Columns*, uint64_t, const Trail*, Crossing*
        ) noexcept nogil
        void find_passes(const Tree*, const Columns*, uint64_t*) noexcept nogil
        void count_keys(const Table*, Py_ssize_t, const uint64_t*, Py_ssize_t) noexcept nogil
        void add_answers(
            const Table*, Py_ssize_t, const uint64_t*, Py_ssize_t, const Columns*
        ) noexcept nogil
        void count_near_misses(const Tree*, const Columns*, const Trail*, uint32_t**) noexcept nogil
        void count_leaves(
            const Tree*, const uint8_t*, const Columns*, uint64_t*, int64_t*
        ) noexcept nogil
        void sum_variances(
            const Jump*, Py_ssize_t, const double*, Line*, Py_ssize_t, double*
        ) noexcept nogil

    const tc_tiles* tc_tiles_for(int level)
    uint64_t first_bits "tc_first_bits"(Py_ssize_t n)
    void follow "tc_follow"(const Step* steps, int32_t* edges, int32_t start, int32_t to)
    Py_ssize_t first_entry "tc_first_entry"(const Tree* tree, Py_ssize_t leaf)
    Py_ssize_t output_of "tc_output_of"(const Tree* tree, Py_ssize_t leaf, Py_ssize_t entry)


ROW_PADDING = PADDING
TILE_ROWS = WORD_ROWS


cdef class Paths:
    """Trees, of which tree t adds to the ``width`` outputs from ``offsets[t]`` on.

    ``features`` are those that they test, rising; there is always one. If some are ``chosen``, all
    the others share one slot, which a row passes if it passes all their tests.
    """

    cdef Tree* trees
    cdef Py_ssize_t* firsts  # each tree's first node among all, and the end
    cdef Py_ssize_t n_trees, n_columns, most_nodes, most_depth, width
    cdef readonly Py_ssize_t most_slots
    cdef readonly object features, is_chosen
    # By column: its place among the chosen ones, or their number if it is not one.
    cdef const int32_t[::1] places
    cdef Py_ssize_t n_chosen
    cdef Pool pool
    cdef tuple checked
    cdef object shares

    def __cinit__(
        self, list trees not None, const int32_t[::1] offsets not None, int32_t width, chosen=None
    ):
        self.pool, self.checked, self.n_trees, self.width = Pool(), tuple(trees), len(trees), width
        if not 0 < self.n_trees == offsets.shape[0]:
            raise ValueError("There must be a tree, and an offset for each.")
        self.trees = <Tree*>self.pool.take(self.n_trees, sizeof(Tree))
        self.firsts = <Py_ssize_t*>self.pool.take(self.n_trees + 1, sizeof(Py_ssize_t), True)
        cdef Py_ssize_t t, n_features = 0
        cdef const Flat* flat
        for t in range(self.n_trees):
            if not isinstance(self.checked[t], CheckedTree):
                raise TypeError("Only checked trees can be explained.")
            flat = &(<CheckedTree>self.checked[t]).flat
            if not 0 <= offsets[t] <= width - flat.width:
                raise ValueError(f"The values of tree {t} do not fit the model's outputs.")
            self.trees[t] = Tree(
                flat.nodes, flat.sets, NULL, NULL, flat.values, flat.starts, flat.columns,
                flat.n_nodes, flat.width, flat.max_depth, 0, offsets[t],
            )
            self.firsts[t + 1] = self.firsts[t] + flat.n_nodes
            self.most_nodes = max(self.most_nodes, flat.n_nodes)
            self.most_depth = max(self.most_depth, flat.max_depth)
            n_features = max(n_features, flat.n_features)
        cdef int32_t[::1] columns = self.number_columns(n_features)
        is_chosen = np.isin(self.features, self.features if chosen is None else chosen)
        self.is_chosen = is_chosen
        self.n_chosen = np.count_nonzero(is_chosen)
        self.places = np.where(is_chosen, is_chosen.cumsum() - 1, self.n_chosen).astype(np.int32)
        cdef Step* steps = <Step*>self.pool.take(self.firsts[self.n_trees], sizeof(Step))
        cdef int32_t* edges = <int32_t*>self.pool.take(self.n_chosen + 1, sizeof(int32_t), True)
        for t in range(self.n_trees):
            trace(self.trees + t, steps + self.firsts[t], &columns[0], &self.places[0], edges)
            self.most_slots = max(self.most_slots, self.trees[t].n_slots)

    cdef number_columns(self, Py_ssize_t n_features):
        is_tested = np.zeros(n_features, dtype=np.uint8)
        cdef uint8_t[::1] marks = is_tested
        cdef const Node* node
        cdef Py_ssize_t t, i
        for t in range(self.n_trees):
            for i in range(self.trees[t].n_nodes):
                node = self.trees[t].nodes + i
                marks[node.test & FEATURE_BITS] |= node.right >= 0
        marks[0] |= not is_tested.any()
        self.features = np.flatnonzero(is_tested)
        self.n_columns = len(self.features)
        return is_tested.cumsum(dtype=np.int32) - 1

    def leaf_slots(self):
        """How many features are on the path of each leaf, tree after tree."""
        result = np.empty((self.firsts[self.n_trees] + self.n_trees) // 2 + 1, dtype=np.int32)
        cdef int32_t[::1] slots = result
        cdef Py_ssize_t t, node, n_leaves = 0
        for t in range(self.n_trees):
            for node in range(self.trees[t].n_nodes):
                slots[n_leaves] = self.trees[t].steps[node].n_slots
                n_leaves += self.trees[t].nodes[node].right < 0
        return result[:n_leaves]

    def measure_values(self):
        """Each tree's number of leaf values other than 0, and a bound on each output's sum."""
        counts, sizes = np.zeros(self.n_trees), np.zeros(self.width)
        cdef double[::1] count = counts, size = sizes, largest = np.zeros(self.width)
        cdef Py_ssize_t t, node, entry, k
        cdef const Tree* tree
        for t in range(self.n_trees):
            tree = self.trees + t
            for node in range(tree.n_nodes):
                if tree.nodes[node].right < 0:
                    for entry in range(first_entry(tree, node), first_entry(tree, node + 1)):
                        k = output_of(tree, node, entry)
                        largest[k] = max(largest[k], fabs(tree.values[entry]))
                        count[t] += tree.values[entry] != 0
            for k in range(tree.width):
                size[tree.first_output + k] += largest[k]
                largest[k] = 0
        return counts, sizes

    def thresholds(self):
        """Those of each column, in no order. A test of a set has NaN."""
        cdef Py_ssize_t[::1] ends = np.zeros(self.n_columns + 1, dtype=np.intp)
        result = np.empty(self.firsts[self.n_trees] // 2 + 1)
        cdef double[::1] thresholds = result
        cdef Py_ssize_t t, i, column
        cdef const Node* node
        for t in range(self.n_trees):
            for i in range(self.trees[t].n_nodes):
                if self.trees[t].nodes[i].right >= 0:
                    ends[self.trees[t].steps[i].column + 1] += 1
        ends = np.cumsum(ends)
        for t in range(self.n_trees):
            for i in range(self.trees[t].n_nodes):
                node = self.trees[t].nodes + i
                if node.right >= 0:
                    column = self.trees[t].steps[i].column
                    thresholds[ends[column]] = NAN if tests_set(node) else node.threshold
                    ends[column] += 1
        return np.split(result, ends)[:self.n_columns]

    def weigh(self, double[::1] weights not None):
        """Take over the weights of all nodes, tree after tree. Returns the sum of their means."""
        if weights.shape[0] != self.firsts[self.n_trees] or self.shares is not None:
            raise ValueError("There must be one weight for each node.")
        result, self.shares = np.zeros(self.width), weights
        cdef double[::1] means = result, reach = np.empty(self.most_nodes)
        cdef Py_ssize_t t
        for t in range(self.n_trees):
            weigh(self.trees + t, &weights[self.firsts[t]], &reach[0], &means[0])
        return result

    cdef const Tree** pick(self, places, Pool pool) except NULL:
        cdef const Tree** trees = <const Tree**>pool.take(len(places), sizeof(Tree*))
        cdef Py_ssize_t i, place
        for i in range(len(places)):
            place = places[i]
            if not 0 <= place < self.n_trees:
                raise ValueError(f"There is no tree {place}.")
            trees[i] = self.trees + place
        return trees

    cdef int check_weighed(self) except -1:
        if self.shares is None:
            raise ValueError("The trees must be weighed first.")
        return 0

    cdef Columns cells_of(self, double[:, ::1] cells, Py_ssize_t n_rows) except *:
        return columns_of(cells, self.n_columns, n_rows)


cdef void trace(
    Tree* tree, Step* steps, const int32_t* columns, const int32_t* places, int32_t* edges
) noexcept nogil:
    """`edges` has the last edge on the way for each place, and is all zeros before and after."""
    cdef int32_t node, at, child
    cdef Step* step
    tree.steps = steps
    steps[0].parent = steps[0].n_slots = 0
    for node in range(tree.n_nodes + 1):
        at = node - 1
        while at > 0 and (node == tree.n_nodes or at != steps[node].parent):
            at = steps[at].parent
            edges[places[steps[at].column]] = steps[at].earlier
        if node == tree.n_nodes:
            break
        step = steps + node
        if node:
            edges[places[steps[step.parent].column]] = node
        tree.n_slots = max(tree.n_slots, step.n_slots)
        if tree.nodes[node].right < 0:
            continue
        step.column = columns[tree.nodes[node].test & FEATURE_BITS]
        step.earlier = edges[places[step.column]]
        step.slot = steps[steps[step.earlier].parent].slot if step.earlier else step.n_slots
        for child in range(2):
            at = tree.nodes[node].right if child else node + 1
            steps[at].parent, steps[at].n_slots = node, step.n_slots + (step.earlier == 0)


cdef void weigh(Tree* tree, double* weights, double* reach, double* means) noexcept nogil:
    """Turn weights into shares of two siblings, equal if both are 0, and add the mean value."""
    cdef Py_ssize_t node, right, entry
    cdef double total
    reach[0], tree.shares = 1, weights
    for node in range(tree.n_nodes):
        right = tree.nodes[node].right
        if right < 0:
            for entry in range(first_entry(tree, node), first_entry(tree, node + 1)):
                means[tree.first_output + output_of(tree, node, entry)] += (
                    reach[node] * tree.values[entry]
                )
            continue
        total = weights[node + 1] + weights[right]
        weights[node + 1] = weights[node + 1] / total if total else 0.5
        weights[right] = weights[right] / total if total else 0.5
        reach[node + 1] = reach[node] * weights[node + 1]
        reach[right] = reach[node] * weights[right]


cdef inline int32_t column_of(const Tree* tree, int32_t edge) noexcept nogil:
    return tree.steps[tree.steps[edge].parent].column


cdef inline double value_of(const Tree* tree, Py_ssize_t leaf, Py_ssize_t output) noexcept nogil:
    cdef Py_ssize_t entry
    cdef double value = 0
    if tree.starts == NULL:
        return tree.values[leaf * tree.width + output]
    for entry in range(tree.starts[leaf], tree.starts[leaf + 1]):
        if tree.outputs[entry] == output:
            value += tree.values[entry]
    return value


cdef class Terms:
    """Each column, and ``with_pairs`` each pair of chosen columns that share a path.

    ``pairs`` has their two columns, of shape (pairs, 2).
    """

    cdef Paths paths
    cdef tc_terms terms
    cdef int32_t[:, ::1] of_pairs
    cdef readonly object pairs
    cdef readonly Py_ssize_t n_sums

    def __cinit__(self, Paths paths not None, bint with_pairs):
        self.paths, self.terms = paths, tc_terms(NULL, paths.n_chosen + 1, paths.width)
        self.pairs = np.empty((0, 2), dtype=np.intp)
        if with_pairs:
            self.number_pairs()
        self.n_sums = (paths.n_columns + len(self.pairs)) * paths.width

    cdef number_pairs(self):
        cdef Paths paths = self.paths
        self.of_pairs = np.zeros((paths.n_chosen + 1, paths.n_chosen + 1), dtype=np.int32)
        cdef int32_t[::1] above = np.empty(paths.most_slots + 1, dtype=np.int32)
        cdef Py_ssize_t t, node, slot, place
        cdef const Step* step
        for t in range(paths.n_trees):
            PyErr_CheckSignals()
            for node in range(paths.trees[t].n_nodes):
                step = paths.trees[t].steps + node
                if paths.trees[t].nodes[node].right >= 0 and not step.earlier:
                    above[step.slot] = place = paths.places[step.column]
                    for slot in range(step.slot):
                        self.of_pairs[min(above[slot], place), max(above[slot], place)] = 1
        numbers = np.asarray(self.of_pairs)
        numbers[:, paths.n_chosen] = 0
        first, second = np.nonzero(numbers)
        numbers[first, second] = numbers[second, first] = np.arange(len(first)) + paths.n_columns
        chosen = np.flatnonzero(paths.is_chosen)
        self.pairs = np.column_stack([chosen[first], chosen[second]])
        self.terms.of_pairs = &self.of_pairs[0, 0]

    cdef int check_all_chosen(self) except -1:
        """So that a column is its own place."""
        if self.paths.n_chosen < self.paths.n_columns:
            raise ValueError("Attributions need all features.")
        return 0

    cdef Columns sums_of(self, double[:, ::1] sums, Py_ssize_t n_rows) except *:
        return columns_of(sums, self.n_sums, n_rows)


cdef Columns columns_of(double[:, ::1] array, Py_ssize_t n_columns, Py_ssize_t n_rows) except *:
    if array is None or array.shape[0] != n_columns or not 0 < padded(n_rows) <= array.shape[1]:
        raise ValueError(f"There must be {n_columns} columns of {n_rows} rows, with padding.")
    return Columns(&array[0, 0], array.shape[1], n_rows)


cdef inline Py_ssize_t padded(Py_ssize_t n_rows) noexcept nogil:
    return (n_rows + PADDING - 1) & -PADDING


cdef inline Columns part_of(const Columns* whole, Py_ssize_t part, Py_ssize_t size) noexcept nogil:
    return Columns(whole.start + part * size, whole.stride, min(size, whole.n_rows - part * size))


cdef Py_ssize_t part_size(Py_ssize_t n_rows, Py_ssize_t most, int n_threads) noexcept:
    """Equal parts of at most `most` rows, in a number that the threads divide."""
    return padded(count_blocks(n_rows, count_blocks(n_rows, most * n_threads) * n_threads))


cdef inline void* take_zeros(Arena* arena, size_t count, size_t size) noexcept nogil:
    cdef void* memory = arena_take(arena, count * size + 1)
    return memset(memory, 0, count * size) if memory != NULL else NULL


cdef Trail take_trail(Arena* arena, Py_ssize_t n_nodes, Py_ssize_t depth) noexcept nogil:
    return Trail(
        <Visit*>take_zeros(arena, depth + 2, sizeof(Visit)),
        <uint64_t*>take_zeros(arena, n_nodes, sizeof(uint64_t)),
        <int32_t*>take_zeros(arena, depth, sizeof(int32_t)),
    )
