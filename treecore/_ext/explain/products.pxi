# The partial dependence on each feature, and the interaction part of each pair's, at given rows.
#
# Let s(U) count the background rows that pass a leaf's tests of all features outside U, and let a_i
# say that a row passes those of feature i. Up to constants, a leaf of value v adds v s({i}) a_i to
# feature i, and v (s({i, k}) a_i a_k - s({i}) a_i - s({k}) a_k) to the pair. a_i belongs to the
# leaf's last edge on feature i, so the leaves that share two last edges share one product.

cdef class Products(Background):
    """Each value of the rows needs a point of the ``lines`` that all tests treat as it."""

    cdef Lines lines
    cdef Product** products  # by tree
    cdef Py_ssize_t* n_products

    def __cinit__(self, _terms, _places, Lines lines not None):
        if self.terms.terms.of_pairs == NULL or lines.paths is not self.terms.paths:
            raise ValueError("Interactions need terms for pairs, and lines of the same trees.")
        if np.count_nonzero(np.diff(lines.first_points)) != lines.paths.n_chosen:
            raise ValueError("Every chosen column must have points.")
        self.lines = lines
        self.products = <Product**>self.pool.take(self.n_trees, sizeof(Product*))
        self.n_products = <Py_ssize_t*>self.pool.take(self.n_trees, sizeof(Py_ssize_t))

    cdef bint learn_tree(
        self, Py_ssize_t i, const Columns* rows, Arena* kept, Arena* scratch, Pulse* pulse
    ) noexcept nogil:
        cdef const Tree* tree = self.trees[i]
        cdef Tally tally
        if not start_tally(&tally, tree, scratch):
            return False
        tally.spans, tally.bounds = self.lines.spans_of(tree), &self.lines.bounds[0]
        tally.places = &self.terms.paths.places[0]
        cdef Py_ssize_t part, output, n = 0
        cdef Columns tile
        for part in range(count_blocks(rows.n_rows, WORD_ROWS)):
            if stopped(pulse):
                return True
            tile = fetch_tile(rows, part, self.terms.paths.n_columns, tree)
            tc_tiles_for(simd_level()).count_near_misses(tree, &tile, &tally.trail, tally.counts)
        # Counting first spares a buffer that would have to grow.
        for output in range(tree.width):
            n += merge_products(&tally, &self.terms.terms, output, NULL, pulse)
        self.products[i] = <Product*>arena_take(kept, (n + 1) * sizeof(Product))
        self.n_products[i] = 0
        for output in range(tree.width if self.products[i] != NULL else 0):
            self.n_products[i] += merge_products(
                &tally, &self.terms.terms, output, self.products[i] + self.n_products[i], pulse
            )
        advance(pulse, rows.n_rows)
        return self.products[i] != NULL

    def add(self, cells, sums, Py_ssize_t n_rows, int n_threads, Monitor monitor not None):
        self.check_learned()
        cdef Paths paths = self.terms.paths
        cdef Columns rows = paths.cells_of(cells, n_rows), into = self.terms.sums_of(sums, n_rows)
        cdef Pool pool = Pool()
        cdef Py_ssize_t i, n_sums = self.terms.n_sums
        cdef Py_ssize_t* ends = <Py_ssize_t*>pool.take(n_sums + 2, sizeof(Py_ssize_t), True)
        cdef const Product** by_target = self.sort_products(ends + 1, pool)
        cdef Axis* axes = rank_rows(self.lines, &rows, pool, n_threads)
        singles = np.arange(paths.n_columns).repeat(2).reshape(-1, 2)
        cdef const Py_ssize_t[:, ::1] columns = np.vstack([singles, self.terms.pairs])
        cdef Arenas scratch = Arenas(n_threads)
        cdef Pulse* pulse = &monitor.pulse
        for i in prange(n_sums, nogil=True, schedule="dynamic", num_threads=n_threads):
            if ends[i] < ends[i + 1] and not stopped(pulse):
                add_products(
                    by_target + ends[i], ends[i + 1] - ends[i], axes + columns[i // paths.width, 0],
                    axes + columns[i // paths.width, 1], into.start + i * into.stride,
                    scratch.each + threadid(), pulse,
                )
        scratch.check()

    cdef const Product** sort_products(self, Py_ssize_t* ends, Pool pool) except NULL:
        cdef Py_ssize_t t, i, n_sums = self.terms.n_sums
        with nogil:
            for t in range(self.n_trees):
                for i in range(self.n_products[t]):
                    ends[self.products[t][i].target + 1] += 1
            for i in range(n_sums):
                ends[i + 1] += ends[i]
        cdef const Product** in_order = <const Product**>pool.take(ends[n_sums], sizeof(Product*))
        with nogil:
            for t in range(self.n_trees):
                for i in range(self.n_products[t]):
                    in_order[ends[self.products[t][i].target]] = self.products[t] + i
                    ends[self.products[t][i].target] += 1
        return in_order


cdef Columns fetch_tile(
    const Columns* rows, Py_ssize_t part, Py_ssize_t n_columns, const Tree* tree
) noexcept nogil:
    """A tile. The rows may outgrow the cache, so the next is fetched if much of it is read."""
    cdef Py_ssize_t column, row
    cdef const double* start = rows.start + (part + 1) * WORD_ROWS
    if n_columns <= tree.n_nodes and (part + 2) * WORD_ROWS <= rows.n_rows:
        for column in range(n_columns):
            for row in range(WORD_ROWS // PADDING):
                prefetch(start + column * rows.stride + row * PADDING)
    return part_of(rows, part, WORD_ROWS)


ctypedef struct Tally:
    const Tree* tree
    const Span* spans
    const int32_t* bounds
    const int32_t* places
    Trail trail
    uint32_t** counts  # by leaf: those of `count_near_misses`
    # For each edge and slot, the product of that edge with the slot's last edge so far.
    Product** merged
    Product** touched


cdef bint start_tally(Tally* tally, const Tree* tree, Arena* scratch) noexcept nogil:
    cdef Py_ssize_t node, n_slots, n_merged = 0
    tally.tree, tally.trail = tree, take_trail(scratch, tree.n_nodes, tree.depth)
    tally.counts = <uint32_t**>take_zeros(scratch, tree.n_nodes, sizeof(uint32_t*))
    tally.merged = <Product**>take_zeros(scratch, tree.n_nodes, sizeof(Product*))
    for node in range(0 if scratch.failed else tree.n_nodes):
        n_slots = tree.steps[node].n_slots
        if tree.nodes[node].right < 0:
            tally.counts[node] = <uint32_t*>take_zeros(scratch, 1 + count_terms(n_slots, True), 4)
        tally.merged[node] = <Product*>take_zeros(scratch, n_slots, sizeof(Product))
        n_merged += n_slots
    tally.touched = <Product**>take_zeros(scratch, n_merged + 1, sizeof(Product*))
    return not scratch.failed


cdef Py_ssize_t merge_products(
    Tally* tally, const tc_terms* terms, Py_ssize_t output, Product* products, Pulse* pulse
) noexcept nogil:
    """Write one output's products unless that is NULL, and return their number. A stop cuts it."""
    cdef const Tree* tree = tally.tree
    cdef Py_ssize_t node, i, n = 0
    cdef double value
    for node in range(1, tree.n_nodes):
        follow(tree.steps, tally.trail.edges, node - 1, node)
        value = value_of(tree, node, output) if tree.nodes[node].right < 0 else 0
        if value and not stopped(pulse):
            n = merge_leaf(tally, terms, node, value, n)
    for i in range(n):
        if products != NULL:
            products[i] = tally.touched[i][0]
            products[i].target = products[i].target * terms.width + tree.first_output + output
        memset(tally.touched[i], 0, sizeof(Product))
    return n


cdef Py_ssize_t merge_leaf(
    Tally* tally, const tc_terms* terms, Py_ssize_t leaf, double value, Py_ssize_t n_touched
) noexcept nogil:
    cdef const int32_t* edges = tally.trail.edges
    cdef const uint32_t* singles = tally.counts[leaf] + 1
    cdef Py_ssize_t n_slots = tally.tree.steps[leaf].n_slots, i, k, term, column, other, side
    cdef const uint32_t* pairs
    cdef double none = tally.counts[leaf][0], both
    cdef Product* product
    for i in range(n_slots):
        column, pairs = column_of(tally.tree, edges[i]), singles + n_slots + i * (i - 1) // 2
        if tally.places[column] == terms.stride - 1:
            continue
        for k in range(i):
            both = none + singles[i] + singles[k] + pairs[k]
            other = column_of(tally.tree, edges[k])
            term = terms.of_pairs[tally.places[column] * terms.stride + tally.places[other]]
            if not (both and term):
                continue
            product = tally.merged[max(edges[i], edges[k])] + (k if edges[i] > edges[k] else i)
            tally.touched[n_touched] = product
            n_touched += product.sides[0].bounds == NULL
            product.target = term
            product.both += value * both
            side = column > other
            add_side(tally, product.sides + side, edges[i], -value * (none + singles[i]))
            add_side(tally, product.sides + 1 - side, edges[k], -value * (none + singles[k]))
        product = tally.touched[n_touched] = tally.merged[edges[i]] + i
        n_touched += product.sides[0].bounds == NULL
        product.target = column
        add_side(tally, product.sides, edges[i], value * (none + singles[i]))
    return n_touched


cdef inline void add_side(const Tally* tally, Side* side, int32_t edge, double size) noexcept nogil:
    side.bounds = tally.bounds + tally.spans[edge].start
    side.n_bounds = tally.spans[edge].end - tally.spans[edge].start
    side.size += size
