# The partial dependence on each feature, and the interaction part of each pair's, at given rows.
#
# Let s(U) count the background rows that pass a leaf's tests of all features outside U, and let a_i
# say that a row passes those of feature i. Up to constants, a leaf of value v adds v s({i}) a_i to
# feature i, and v (s({i, k}) a_i a_k - s({i}) a_i - s({k}) a_k) to the pair. a_i belongs to the
# leaf's last edge on feature i, so the leaves that share two last edges share one product.

cdef class Products(Background):
    cdef Product** products
    cdef Py_ssize_t* n_products

    def __cinit__(self, *_arguments):
        if self.terms.terms.of_pairs == NULL:
            raise ValueError("Interactions need terms for pairs.")
        self.products = <Product**>self.pool.take(self.n_trees, sizeof(Product*))
        self.n_products = <Py_ssize_t*>self.pool.take(self.n_trees, sizeof(Py_ssize_t))

    cdef bint learn_tree(
        self, Py_ssize_t i, const Columns* rows, Arena* kept, Arena* scratch, Pulse* pulse
    ) noexcept nogil:
        cdef Leaves leaves
        if not list_leaves(&leaves, self.trees[i], scratch):
            return False
        count_near_misses(&leaves, rows, pulse)
        cdef Py_ssize_t output, n = 0
        # Counting first spares a buffer that would have to grow.
        for output in range(leaves.tree.width):
            n += merge_products(&leaves, &self.terms.terms, output, NULL, pulse)
        self.products[i], self.n_products[i] = <Product*>arena_take(kept, (n + 1) * sizeof(Product)), 0
        for output in range(leaves.tree.width if self.products[i] != NULL else 0):
            self.n_products[i] += merge_products(
                &leaves, &self.terms.terms, output, self.products[i] + self.n_products[i], pulse
            )
        return self.products[i] != NULL

    cdef void add_tile(
        self, Py_ssize_t i, const uint64_t* passes, const Columns* sums
    ) noexcept nogil:
        tc_tiles_for(simd_level()).add_products(self.products[i], self.n_products[i], passes, sums)


ctypedef struct Leaves:
    const Tree* tree
    int32_t* nodes
    int32_t* edges  # each leaf's, end to end
    uint32_t* counts  # of `count_failures`, likewise
    uint64_t* passes
    # For each edge and slot, the product of that edge with the slot's last edge so far.
    Py_ssize_t* first_products
    Product* merged
    Py_ssize_t* touched


cdef bint list_leaves(Leaves* leaves, const Tree* tree, Arena* scratch) noexcept nogil:
    cdef Py_ssize_t node, n_slots, n_edges = 0, n_counts = 0, n_merged = 0, n_leaves = 0
    leaves.tree = tree
    leaves.first_products = <Py_ssize_t*>take_zeros(scratch, tree.n_nodes, sizeof(Py_ssize_t))
    for node in range(0 if scratch.failed else tree.n_nodes):
        n_slots, leaves.first_products[node] = tree.steps[node].n_slots, n_merged
        n_merged += n_slots
        if tree.nodes[node].right < 0:
            n_edges += n_slots
            n_counts += 1 + count_terms(n_slots, True)
    cdef int32_t* edges = <int32_t*>take_zeros(scratch, tree.n_slots, sizeof(int32_t))
    leaves.nodes = <int32_t*>take_zeros(scratch, tree.n_nodes, sizeof(int32_t))
    leaves.edges = <int32_t*>take_zeros(scratch, n_edges, sizeof(int32_t))
    leaves.counts = <uint32_t*>take_zeros(scratch, n_counts, sizeof(uint32_t))
    leaves.passes = <uint64_t*>take_zeros(scratch, tree.n_nodes, sizeof(uint64_t))
    leaves.merged = <Product*>take_zeros(scratch, n_merged, sizeof(Product))
    leaves.touched = <Py_ssize_t*>take_zeros(scratch, n_merged + 1, sizeof(Py_ssize_t))
    n_edges = 0
    for node in range(1, 0 if scratch.failed else tree.n_nodes):
        follow(tree.steps, edges, node - 1, node)
        if tree.nodes[node].right < 0:
            memcpy(leaves.edges + n_edges, edges, tree.steps[node].n_slots * sizeof(int32_t))
            n_edges += tree.steps[node].n_slots
            leaves.nodes[n_leaves] = node
            n_leaves += 1
    return not scratch.failed


cdef void count_near_misses(Leaves* leaves, const Columns* rows, Pulse* pulse) noexcept nogil:
    cdef const tc_tiles* simd = tc_tiles_for(simd_level())
    cdef const Tree* tree = leaves.tree
    cdef const int32_t* edges
    cdef uint32_t* counts
    cdef Py_ssize_t part, leaf, n_slots
    cdef Columns tile
    for part in range(count_parts(rows.n_rows, WORD_ROWS)):
        if stopped(pulse):
            return
        tile, edges, counts = part_of(rows, part, WORD_ROWS), leaves.edges, leaves.counts
        simd.find_passes(tree, &tile, leaves.passes)
        for leaf in range(tree.n_nodes // 2 + 1):
            n_slots = tree.steps[leaves.nodes[leaf]].n_slots
            counts = simd.count_failures(edges, n_slots, leaves.passes, counts)
            edges += n_slots


cdef Py_ssize_t merge_products(
    Leaves* leaves, const tc_terms* terms, Py_ssize_t output, Product* products, Pulse* pulse
) noexcept nogil:
    """Write one output's products unless that is NULL, and return their number. A stop cuts it."""
    cdef const Tree* tree = leaves.tree
    cdef const int32_t* edges = leaves.edges
    cdef const uint32_t* counts = leaves.counts
    cdef Py_ssize_t leaf, n_slots, i, n = 0
    cdef double value
    for leaf in range(tree.n_nodes // 2 + 1):
        n_slots = tree.steps[leaves.nodes[leaf]].n_slots
        value = value_of(tree, leaves.nodes[leaf], output)
        if value and not stopped(pulse):
            n = merge_leaf(leaves, terms, edges, counts, n_slots, value, n)
        edges += n_slots
        counts += 1 + count_terms(n_slots, True)
    for i in range(n):
        if products != NULL:
            products[i] = leaves.merged[leaves.touched[i]]
            products[i].target = products[i].target * terms.width + tree.first_output + output
        memset(leaves.merged + leaves.touched[i], 0, sizeof(Product))
    return n


cdef Py_ssize_t merge_leaf(
    Leaves* leaves, const tc_terms* terms, const int32_t* edges, const uint32_t* counts,
    Py_ssize_t n_slots, double value, Py_ssize_t n_touched,
) noexcept nogil:
    cdef const uint32_t* pair_counts = counts + 1 + n_slots
    cdef Py_ssize_t i, k, low, high, term, place
    cdef double free_low, free_high, free_both
    cdef Product* product
    for i in range(n_slots):
        for k in range(i + 1):
            low, high = i if edges[i] > edges[k] else k, k if edges[i] > edges[k] else i
            free_low, free_high = counts[0] + counts[1 + low], counts[0] + counts[1 + high]
            term, free_both = column_of(leaves.tree, edges[i]), free_low
            if k < i:
                term = terms.of_pairs[term * terms.n_columns + column_of(leaves.tree, edges[k])]
                free_both += <double>counts[1 + high] + pair_counts[k]
            if term < 0 or not free_both:
                continue
            place = leaves.first_products[edges[low]] + high
            product, leaves.touched[n_touched] = leaves.merged + place, place
            n_touched += not product.edges[0]
            product.edges[0], product.edges[1], product.target = edges[low], edges[high], term
            product.both += value * free_both
            if k < i:
                product.first -= value * free_low
                product.second -= value * free_high
        pair_counts += i
    return n_touched
