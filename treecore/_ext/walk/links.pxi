# The predictor for large trees. From the exits of a tree's crown, rows follow small nodes: see
# links.h.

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
        int32_t number

    ctypedef struct Arrivals "tc_arrivals":
        int32_t* rows
        int32_t* places

    ctypedef struct LinkTree "tc_link_tree":
        const Link* nodes
        const uint32_t* sets
        const int32_t* starts

    ctypedef struct tc_links:
        void fill(const Scale*, Py_ssize_t n, const Block* block, RankedRows* rows) noexcept nogil
        void find_leaves(
            const LinkTree*, const RankedRows*, const uint8_t* exits, Arrivals arrivals
        ) noexcept nogil

    const tc_links* tc_links_for(int level)


cdef enum:
    MOST_COLUMN_BITS = 16
    # Of a block: for the rows' words, and as many for their exits.
    LINK_BLOCK_BYTES = 1 << 23


# One tree's memory.
ctypedef struct Linked:
    LinkTree tree
    int32_t* parents  # the stored number of each pair's parent, for leaves that hold a value
    Node* crown_nodes  # only while preparing


@cython.internal
cdef class Links(Predictor):
    cdef Pool pool
    cdef object owned
    cdef const Scale* scales
    cdef Py_ssize_t n_scales, n_trees
    cdef int column_bits
    cdef Linked* trees
    cdef Masks crowns

    cdef double prepare(self, const Job* job, Scales scales, Monitor monitor) except -1:
        """Returns the nanoseconds that a row takes, or infinity if the trees do not fit."""
        self.pool, self.owned, self.n_trees = Pool(), scales.owned, job.n_trees
        self.scales, self.n_scales = scales.scales, scales.n_scales
        self.column_bits = bit_length(max(self.n_scales - 1, 0)) + 1
        if (
            self.column_bits > MOST_COLUMN_BITS
            or scales.most_edges > self.most_cut()
            or scales.most_nodes > PLACE_BITS
        ):
            return INFINITY
        self.allocate(job, scales.scratch)
        cdef Flat* crowns = <Flat*>scales.scratch.take(job.n_trees, sizeof(Flat))
        cdef void** places = scales.scratch.per_thread(scales.n_shares, 4 * scales.most_nodes)
        cdef uint8_t** bits = <uint8_t**>scales.scratch.take(scales.n_shares, sizeof(void*))
        cdef Py_ssize_t i, n_failed = 0
        for i in range(scales.n_shares):
            bits[i] = <uint8_t*>self.pool.take(<Py_ssize_t>scales.shares[i].set_bytes, 1)
        for i in prange(scales.n_shares, nogil=True, num_threads=scales.n_shares):
            n_failed += not self.link(job, scales, scales.shares + i, crowns, places[i], bits[i])
        if n_failed:
            return INFINITY
        cdef Job tops = job[0]
        tops.trees, self.crowns = crowns, Masks()
        cdef Scales coarser = learn_scales(&tops, 1, monitor)
        coarser.derive_from(scales)
        cdef double work = self.crowns.prepare(&tops, coarser)
        for i in range(job.n_trees):
            work += link_work(job.trees + i)
        return work + scales.row_work

    cdef inline int64_t most_cut(self) noexcept nogil:
        return (<int64_t>1 << 31 - self.column_bits) - 1

    cdef int allocate(self, const Job* job, Pool scratch) except -1:
        self.trees = <Linked*>self.pool.take(job.n_trees, sizeof(Linked))
        cdef Py_ssize_t t, n_nodes = count_nodes(job)
        cdef Py_ssize_t n_exits = min(n_nodes, job.n_trees * MOST_MASK_LEAVES)
        cdef Link* nodes = <Link*>self.pool.take(n_nodes, sizeof(Link))
        cdef int32_t* parents = <int32_t*>self.pool.take(n_nodes // 2, sizeof(int32_t))
        cdef int32_t* starts = <int32_t*>self.pool.take(n_exits, sizeof(int32_t))
        cdef Node* crown_nodes = <Node*>scratch.take(2 * n_exits, sizeof(Node))
        for t in range(job.n_trees):
            self.trees[t].tree.nodes, self.trees[t].tree.starts = nodes, starts
            self.trees[t].parents, self.trees[t].crown_nodes = parents, crown_nodes
            n_exits = min(leaves_in(job.trees + t), <Py_ssize_t>MOST_MASK_LEAVES)
            nodes += job.trees[t].n_nodes
            parents += job.trees[t].n_nodes // 2
            starts += n_exits
            crown_nodes += 2 * n_exits
        return 0

    cdef bint link(
        self, const Job* job, Scales scales, Share* share, Flat* crowns, void* scratch,
        uint8_t* bits,
    ) noexcept nogil:
        """Write a share's trees and cut their crowns. False if it stopped or they do not fit."""
        cdef int32_t* places = <int32_t*>scratch
        cdef Py_ssize_t t, n_bytes
        cdef Linked* made
        for t in range(share.first_tree, share.end_tree):
            made = self.trees + t
            n_bytes = self.translate(job.trees + t, scales, share, places, made, bits)
            if n_bytes // 4 > self.most_cut() or stopped(job.pulse):
                return False
            made.tree.sets = <uint32_t*>bits if n_bytes else NULL
            bits += n_bytes
            crowns[t] = cut_crown(
                job.trees + t, made.crown_nodes, places, <int32_t*>made.tree.starts
            )
        return True

    cdef Py_ssize_t translate(
        self, const Flat* tree, Scales scales, Share* share, int32_t* places, Linked* made,
        uint8_t* bits,
    ) noexcept nogil:
        """Set each node's link and its place among them. Returns the bytes that the sets take."""
        cdef Link* links = <Link*>made.tree.nodes
        cdef Py_ssize_t i, pair, n_bytes = 0
        cdef const Node* node
        cdef Link* link
        cdef uint32_t column
        places[0] = 0
        # Each node is first written as a leaf, which spares a branch.
        write_leaf(tree, 0, links)
        for pair in range(list_inner(tree, share.inner)):
            i = made.parents[pair] = share.inner[pair]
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
                n_bytes += scales.take_set(share, tree, node, bits + n_bytes)
            else:
                column |= missing_goes_left(node) << self.column_bits - 1
                link.test = scales.take_cut(share, node) << self.column_bits | column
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
        cdef const tc_links* links = tc_links_for(job.level)
        cdef RankedRows rows
        rows.words, rows.column_bits = <uint32_t*>(exits + job.n_trees * padded), self.column_bits
        links.fill(self.scales, self.n_scales, block, &rows)
        cdef RankedRows tile = rows
        for i in range(padded // TILE_ROWS):
            if stopped(job.pulse):
                return
            first = i * TILE_ROWS
            tile.words = rows.words + first * rows.stride
            tile.n_rows = min(rows.n_rows - first, <Py_ssize_t>TILE_ROWS)
            self.crowns.fill(job, NULL, &tile, scratch)
            for t in range(job.n_trees):
                self.crowns.find_leaves(job, t, scratch, exits + t * padded + first)

        cdef int32_t[2][8 + MOST_BLOCK_ROWS] room
        cdef Arrivals arrivals
        arrivals.rows, arrivals.places = room[0] + 8, room[1] + 8
        for t in range(job.n_trees):
            if stopped(job.pulse):
                return
            if job.trees[t].n_nodes <= 2 * WARM_NODES_PER_ROW * block.n_rows:
                warm(self.trees[t].tree.nodes, job.trees[t].n_nodes * sizeof(Link))
            links.find_leaves(&self.trees[t].tree, &rows, exits + t * padded, arrivals)
            self.receive(job, t, arrivals, block.n_rows)

    cdef void receive(
        self, const Job* job, Py_ssize_t t, Arrivals arrivals, Py_ssize_t n_rows
    ) noexcept nogil:
        cdef const Flat* tree = job.trees + t
        cdef const Link* nodes = self.trees[t].tree.nodes
        cdef int32_t* rows = arrivals.rows
        cdef int32_t* places = arrivals.places
        cdef Py_ssize_t i, n = 0, width = job.width
        cdef double* sums = NULL if job.sums == NULL else job.sums + job.offsets[t]
        cdef int32_t winner
        cdef int32_t[MOST_BLOCK_ROWS] at
        if sums != NULL and is_scalar(tree):
            for i in range(n_rows):
                sums[rows[i] * width] += nodes[places[i]].value
        elif sums == NULL or tree.starts == NULL:
            for i in range(n_rows):
                at[rows[i]] = (
                    stored_number(tree, self.trees[t].parents, places[i]) if is_scalar(tree)
                    else nodes[places[i]].number
                )
            deliver(job, t, at, n_rows)
        else:
            # Without a branch: other leaves add 0 here, and move to the front for what follows.
            for i in range(n_rows):
                winner = nodes[places[i]].winner
                sums[rows[i] * width + (winner & -(winner >= 0))] += <int>(winner >= 0)
                rows[n], places[n] = rows[i], nodes[places[i]].number
                n += winner < 0
            warm_values(tree, n)
            for i in range(n):
                add_values(tree, places + i, 1, sums + rows[i] * width, width)


cdef inline bint is_scalar(const Flat* tree) noexcept nogil:
    return tree.width == 1 and tree.starts == NULL


cdef inline void write_leaf(const Flat* tree, Py_ssize_t node, Link* link) noexcept nogil:
    cdef Py_ssize_t entry
    if is_scalar(tree):
        link.value = tree.values[node]
    elif tree.starts == NULL or tree.values == NULL:
        link.winner, link.number = -1, node
    else:
        entry, link.number = max(tree.starts[node + 1] - 1, 0), node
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


cdef inline Py_ssize_t whole_tiles(Py_ssize_t n_rows) noexcept nogil:
    return (n_rows + TILE_ROWS - 1) // TILE_ROWS * TILE_ROWS


cdef inline double link_work(const Flat* tree) noexcept nogil:
    """A row's nanoseconds in this tree, below the crown and once it is ranked."""
    return max(0.4 * count_steps(tree) - 4, 4.0)
