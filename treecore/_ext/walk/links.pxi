# The predictor for large trees. A tree's crown, the nodes that most rows pass, is a small tree for
# `Masks`. From its exits the rows follow small nodes: see links.h.

cdef extern from "simd/tree/links.h" nogil:
    enum:
        PLACE_BITS "TC_PLACE_BITS"
        LEFT_IS_LEAF "TC_LEFT_IS_LEAF"
        RIGHT_IS_LEAF "TC_RIGHT_IS_LEAF"
        LINK_IS_SET "TC_LINK_IS_SET"

    ctypedef union Link "tc_link":
        uint32_t test
        uint32_t left
        double value
        int32_t winner

    ctypedef struct Arrivals "tc_arrivals":
        int32_t* rows
        int32_t* places

    ctypedef struct LinkTree "tc_link_tree":
        const Link* nodes
        const uint32_t* sets
        const int32_t* starts

    ctypedef struct RankedRows "tc_ranked_rows":
        uint32_t* words
        int column_bits

    ctypedef struct tc_links:
        void fill(const Scale*, Py_ssize_t n, const Block* block, RankedRows* rows) noexcept nogil
        void find_leaves(
            const LinkTree*, const RankedRows*, const uint8_t* exits, Arrivals arrivals
        ) noexcept nogil

    const tc_links* tc_links_for(int level)


cdef enum:
    # A node costs all rows in a crown about what it costs one in this many below it.
    CROWN_SHARE = 96
    MOST_COLUMN_BITS = 16
    # Of a block: for the rows' words, and as many for their exits.
    LINK_BLOCK_BYTES = 1 << 23


cdef class Links(Predictor):
    cdef Pool pool
    cdef object owned
    cdef const Scale* scales
    cdef Py_ssize_t n_scales, n_trees
    cdef int column_bits
    cdef LinkTree* trees
    cdef const int32_t** parents  # for each tree, the stored number of each pair's parent
    cdef Masks crowns

    cdef double prepare(self, const Job* job, Scales scales, Monitor monitor) except -1:
        """As `Masks.prepare`."""
        self.pool, self.owned, self.n_trees = Pool(), scales.owned, job.n_trees
        self.scales, self.n_scales = scales.scales, scales.n_scales
        self.column_bits = bit_length(max(self.n_scales - 1, 0)) + 1
        cdef int64_t most_cut = (<int64_t>1 << 31 - self.column_bits) - 1
        cdef Py_ssize_t t, n_bytes, n_nodes = count_nodes(job), most_nodes = scales.most_nodes
        if (
            scales.most_edges > most_cut
            or most_nodes > PLACE_BITS
            or self.column_bits > MOST_COLUMN_BITS
        ):
            return INFINITY
        self.trees = <LinkTree*>self.pool.take(job.n_trees, sizeof(LinkTree))
        cdef Link* nodes = <Link*>self.pool.take(n_nodes, sizeof(Link))
        cdef uint8_t* bits = <uint8_t*>self.pool.take(<Py_ssize_t>scales.set_bytes, 1)
        cdef Py_ssize_t n_exits = min(n_nodes, job.n_trees * MOST_MASK_LEAVES)
        cdef int32_t* starts = <int32_t*>self.pool.take(n_exits, sizeof(int32_t))
        self.parents = <const int32_t**>self.pool.take(job.n_trees, sizeof(void*))
        cdef int32_t* parents = <int32_t*>self.pool.take(n_nodes // 2, sizeof(int32_t))
        cdef int32_t* places = <int32_t*>scales.scratch.take(most_nodes, sizeof(int32_t))
        cdef Node* crown_nodes = <Node*>scales.scratch.take(2 * n_exits, sizeof(Node))
        cdef Flat* crowns = <Flat*>scales.scratch.take(job.n_trees, sizeof(Flat))
        cdef const Flat* tree
        cdef double work = scales.row_work
        with nogil:
            for t in range(job.n_trees):
                tree = job.trees + t
                n_bytes = self.translate(tree, scales, places, nodes, parents, bits)
                if n_bytes // 4 > most_cut or stopped(job.pulse):
                    return INFINITY
                self.trees[t].nodes, self.trees[t].starts = nodes, starts
                self.trees[t].sets = <uint32_t*>bits if n_bytes else NULL
                crowns[t] = cut_crown(tree, crown_nodes, places, starts)
                self.parents[t] = parents
                parents += tree.n_nodes // 2
                nodes += tree.n_nodes
                bits += n_bytes
                crown_nodes += crowns[t].n_nodes
                starts += leaves_in(crowns + t)
                work += link_work(tree)
        cdef Job tops = job[0]
        tops.trees, self.crowns = crowns, Masks()
        return work + self.crowns.prepare(&tops, learn_scales(&tops, monitor))

    cdef Py_ssize_t translate(
        self, const Flat* tree, Scales scales, int32_t* places, Link* links, int32_t* parents,
        uint8_t* bits,
    ) noexcept nogil:
        """Set each node's link and its place among them. Returns the bytes that the sets take."""
        cdef Py_ssize_t i, pair, n_bytes = 0
        cdef const Node* node
        cdef Link* link
        cdef uint32_t column
        places[0] = 0
        # Each node is first written as a leaf, which spares a branch.
        write_leaf(tree, 0, links)
        for pair in range(scales.list_inner(tree)):
            i = parents[pair] = scales.inner[pair]
            node, link = tree.nodes + i, links + places[i]
            places[i + 1], places[node.right] = 2 * pair + 1, 2 * pair + 2
            write_leaf(tree, i + 1, links + 2 * pair + 1)
            write_leaf(tree, node.right, links + 2 * pair + 2)
            link.left = (
                2 * pair + 1 | LEFT_IS_LEAF * (node[1].right < 0)
                | RIGHT_IS_LEAF * (tree.nodes[node.right].right < 0)
            )
            column = scales.scale_of[node.test & FEATURE_BITS]
            if tests_set(node):
                link.test = n_bytes // 4 << self.column_bits | column
                link.left |= LINK_IS_SET
                n_bytes += scales.take_set(tree, node, bits + n_bytes)
            else:
                column |= missing_goes_left(node) << self.column_bits - 1
                link.test = scales.take_cut(node) << self.column_bits | column
        return n_bytes

    cdef Py_ssize_t most_rows(self, Py_ssize_t _row_bytes) noexcept:
        cdef Py_ssize_t row_bytes = max(self.n_trees, <Py_ssize_t>4 << self.column_bits)
        return max(LINK_BLOCK_BYTES // row_bytes, <Py_ssize_t>TILE_ROWS)

    cdef Py_ssize_t scratch_bytes(self, Py_ssize_t n_rows) noexcept:
        cdef Py_ssize_t row_bytes = self.n_trees + (4 << self.column_bits)
        return self.crowns.tile_bytes + whole_tiles(n_rows) * row_bytes

    cdef void run(self, const Job* job, const Block* block, void* scratch) noexcept nogil:
        cdef Py_ssize_t i, t, first, padded = whole_tiles(block.n_rows)
        cdef uint8_t* exits = <uint8_t*>scratch + self.crowns.tile_bytes
        cdef Block tile = block[0]
        for i in range(padded // TILE_ROWS):
            first = i * TILE_ROWS
            if stopped(job.pulse):
                return
            tile.cells = block.cells + first * block.row_stride
            tile.n_rows = min(block.n_rows - first, <Py_ssize_t>TILE_ROWS)
            self.crowns.fill(job, &tile, scratch)
            for t in range(job.n_trees):
                self.crowns.find_leaves(job, t, scratch, exits + t * padded + first)

        cdef const tc_links* links = tc_links_for(job.level)
        cdef int32_t[2][8 + MOST_BLOCK_ROWS] room
        cdef Arrivals arrivals
        arrivals.rows, arrivals.places = room[0] + 8, room[1] + 8
        cdef RankedRows rows
        rows.words, rows.column_bits = <uint32_t*>(exits + job.n_trees * padded), self.column_bits
        links.fill(self.scales, self.n_scales, block, &rows)
        for t in range(job.n_trees):
            if stopped(job.pulse):
                return
            if job.trees[t].n_nodes <= 2 * WARM_NODES_PER_ROW * block.n_rows:
                warm(self.trees[t].nodes, job.trees[t].n_nodes * sizeof(Link))
            links.find_leaves(self.trees + t, &rows, exits + t * padded, arrivals)
            self.receive(job, t, arrivals, block.n_rows)

    cdef void receive(
        self, const Job* job, Py_ssize_t t, Arrivals arrivals, Py_ssize_t n_rows
    ) noexcept nogil:
        cdef const Flat* tree = job.trees + t
        cdef const Link* nodes = self.trees[t].nodes
        cdef int32_t* rows = arrivals.rows
        cdef int32_t* places = arrivals.places
        cdef Py_ssize_t i, n = n_rows, width = job.width
        cdef double* sums = NULL if job.sums == NULL else job.sums + job.offsets[t]
        cdef int32_t winner
        if sums != NULL and is_scalar(tree):
            for i in range(n_rows):
                sums[rows[i] * width] += nodes[places[i]].value
            return
        if sums != NULL:
            # Without a branch: other leaves add 0 here, and move to the front for what follows.
            n = 0
            for i in range(n_rows):
                winner = nodes[places[i]].winner
                sums[rows[i] * width + (winner & -(winner >= 0))] += <int>(winner >= 0)
                rows[n], places[n] = rows[i], places[i]
                n += winner < 0
        cdef int32_t* leaves = places
        for i in range(n):
            leaves[i] = stored_number(tree, self.parents[t], places[i])
        if sums == NULL:
            for i in range(n):
                job.leaves[rows[i] * job.n_trees + t] = leaves[i]
            return
        warm_values(tree, n)
        for i in range(n):
            add_values(tree, leaves + i, 1, sums + rows[i] * width, width)


cdef inline bint is_scalar(const Flat* tree) noexcept nogil:
    return tree.width == 1 and tree.starts == NULL


cdef inline void write_leaf(const Flat* tree, Py_ssize_t node, Link* link) noexcept nogil:
    cdef Py_ssize_t entry
    if is_scalar(tree):
        link.value = tree.values[node]
    elif tree.starts == NULL or tree.values == NULL:
        link.winner = -1
    else:
        entry = max(tree.starts[node + 1] - 1, 0)
        link.winner = tree.columns[entry] | -<int32_t>(
            (tree.starts[node + 1] != tree.starts[node] + 1) | (tree.values[entry] != 1)
        )


cdef inline int32_t stored_number(
    const Flat* tree, const int32_t* parents, int32_t place
) noexcept nogil:
    if place == 0:
        return 0
    cdef int32_t parent = parents[(place - 1) // 2], is_left = -<int32_t>(place & 1)
    return (parent + 1) & is_left | tree.nodes[parent].right & ~is_left


ctypedef struct Crown:
    const Node* source
    const int32_t* places
    Py_ssize_t least_size  # of the subtree of a node that stays inner
    Node* nodes
    int32_t* exits
    Py_ssize_t n_nodes
    Py_ssize_t n_exits


cdef Flat cut_crown(
    const Flat* tree, Node* nodes, const int32_t* places, int32_t* exits
) noexcept nogil:
    """The crown, which has no values. `exits` gets the start at each of its leaves."""
    cdef Crown crown
    crown.source, crown.places, crown.nodes, crown.exits = tree.nodes, places, nodes, exits
    # A subtree's share of the nodes stands for its share of the rows.
    crown.least_size = tree.n_nodes // CROWN_SHARE
    crown.n_nodes = crown.n_exits = 0
    while not copy_top(&crown, 0, tree.n_nodes):
        crown.least_size += crown.least_size // 2 + 1
        crown.n_nodes = crown.n_exits = 0
    cdef Flat result = tree[0]
    result.nodes, result.n_nodes, result.values = nodes, crown.n_nodes, NULL
    return result


cdef bint copy_top(Crown* crown, Py_ssize_t node, Py_ssize_t end) noexcept nogil:
    """Append the top of the subtree that runs from `node` to `end`. False if there is no room."""
    if crown.n_nodes - crown.n_exits >= MOST_MASK_LEAVES:
        return False
    cdef Node* copy = crown.nodes + crown.n_nodes
    cdef Py_ssize_t right = crown.source[node].right
    copy[0] = crown.source[node]
    crown.n_nodes += 1
    if right < 0 or end - node < crown.least_size:
        copy.right = -1
        crown.exits[crown.n_exits] = crown.places[node] ^ -(right < 0)
        crown.n_exits += 1
        return True
    if not copy_top(crown, node + 1, right):
        return False
    copy.right = crown.n_nodes
    return copy_top(crown, right, end)


cdef inline Py_ssize_t whole_tiles(Py_ssize_t n_rows) noexcept nogil:
    return (n_rows + TILE_ROWS - 1) // TILE_ROWS * TILE_ROWS


cdef inline double link_work(const Flat* tree) noexcept nogil:
    """A row's nanoseconds in this tree, below the crown and once it is ranked."""
    return max(0.4 * plain_work(tree) - 4, 4.0)
