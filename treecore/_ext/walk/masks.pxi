# The predictor for small trees, on bytes: see masks.h.

cdef extern from "simd/tree/masks.h" nogil:
    enum:
        MOST_MASK_LEAVES "TC_MOST_MASK_LEAVES"
        CUTS_PER_BYTE "TC_CUTS_PER_BYTE"
        RANKS_PER_TABLE "TC_RANKS_PER_TABLE"
        TREES_PER_PASS "TC_TREES_PER_PASS"
        MOST_PASS_WIDTH "TC_MOST_PASS_WIDTH"
        TC_MISSING_RIGHT
        TC_MISSING_LEFT
        TC_BIT_OF_BYTE
        TC_BYTE_OF_TABLE

    ctypedef struct ByteColumn "tc_byte_column":
        const Scale* scale
        uint32_t offset
        uint32_t first
        int kind

    ctypedef struct MaskNode "tc_mask_node":
        uint32_t offset
        uint32_t cut
        uint32_t first_leaf
        uint32_t right_leaf

    ctypedef struct MaskSet "tc_mask_set":
        const uint8_t* goes_right
        uint32_t offset
        uint32_t n_tables

    ctypedef struct MaskTree "tc_mask_tree":
        const MaskNode* nodes
        const MaskSet* sets
        int32_t n_nodes
        int32_t n_sets

    ctypedef struct tc_masks:
        void fill(
            const ByteColumn*, Py_ssize_t n, const Block* cells, const RankedRows* finer, int8_t*
        ) noexcept nogil
        void find_leaves(const MaskTree*, int8_t* bytes, uint32_t spare, uint8_t* at) noexcept nogil
        void add(
            const double* const* values, int n_trees, int width, const uint8_t* at,
            Py_ssize_t n_rows, double* sums, Py_ssize_t stride,
        ) noexcept nogil

    const tc_masks* tc_masks_for(int level)


# A tile starts with the leaves of a pass, and then a spare column for each node of a tree.
cdef enum:
    SPARE = TREES_PER_PASS * TILE_ROWS
    FIRST_COLUMN = SPARE + MOST_MASK_LEAVES * TILE_ROWS


@cython.internal
cdef class Masks(Predictor):
    cdef Pool pool
    cdef object scales
    cdef MaskTree* trees
    # For each tree, by leaf: the node; and the values, or NULL if a leaf has many.
    cdef const int32_t** leaf_nodes
    cdef const double** values
    cdef ByteColumn* columns
    cdef Py_ssize_t n_columns, tile_bytes

    cdef double prepare(self, const Job* job, Scales scales) except -1:
        """Returns the nanoseconds that a row takes, or infinity if the trees do not fit.

        The scales must have one share.
        """
        self.pool, self.scales, self.tile_bytes = Pool(), scales.owned, FIRST_COLUMN
        cdef Py_ssize_t* starts = self.list_columns(scales)
        if FIRST_COLUMN + self.n_columns * TILE_ROWS >= 2**31:
            return INFINITY
        self.trees = <MaskTree*>self.pool.take(job.n_trees, sizeof(MaskTree))
        self.leaf_nodes = <const int32_t**>self.pool.take(job.n_trees, sizeof(void*))
        self.values = <const double**>self.pool.take(job.n_trees, sizeof(void*), True)
        cdef Py_ssize_t t, n_leaves = 0, n_values = 0, n_with_sets = 0
        for t in range(job.n_trees):
            n_leaves += leaves_in(job.trees + t)
            n_with_sets += leaves_in(job.trees + t) * (job.trees[t].has_sets != 0)
            if has_few_values(job.trees + t):
                n_values += leaves_in(job.trees + t) * job.trees[t].width
        cdef MaskNode* nodes = <MaskNode*>self.pool.take(n_leaves, sizeof(MaskNode))
        cdef MaskSet* sets = <MaskSet*>self.pool.take(n_with_sets, sizeof(MaskSet))
        cdef uint8_t* bits = <uint8_t*>self.pool.take(<Py_ssize_t>scales.set_bytes, 1)
        cdef int32_t* leaves = <int32_t*>self.pool.take(n_leaves, sizeof(int32_t))
        cdef double* values = <double*>self.pool.take(n_values, sizeof(double), True)
        cdef const Flat* tree
        with nogil:
            for t in range(job.n_trees):
                if stopped(job.pulse):
                    break
                tree = job.trees + t
                self.trees[t].nodes, self.trees[t].n_nodes = nodes, leaves_in(tree) - 1
                self.trees[t].sets, self.trees[t].n_sets = sets, 0
                self.leaf_nodes[t] = leaves
                bits = self.translate(tree, scales, starts, self.trees + t, leaves, bits)
                if has_few_values(tree) and not repeats_entries(tree):
                    add_values(tree, leaves, leaves_in(tree), values, tree.width)
                    self.values[t] = values
                    values += leaves_in(tree) * tree.width
                nodes += self.trees[t].n_nodes
                sets += self.trees[t].n_sets
                leaves += leaves_in(tree)
        cdef Py_ssize_t i, n_listed = self.n_columns
        self.n_columns = 0
        for i in range(n_listed):
            self.columns[self.n_columns] = self.columns[i]
            self.n_columns += self.columns[i].offset != 0
        return (
            scales.row_work + 0.1 * self.n_columns + mask_work(job.n_trees, n_leaves)
            + scales.set_bytes / 1000
        )

    cdef Py_ssize_t* list_columns(self, Scales scales) except NULL:
        """List every column that a node may use, with no offset yet. Returns each scale's start.

        Its columns for sets come first, and then a pair for each range of cuts.
        """
        cdef Py_ssize_t* starts = <Py_ssize_t*>scales.scratch.take(scales.n_scales, 8)
        cdef Py_ssize_t s, i
        cdef const Scale* scale
        for s in range(scales.n_scales):
            starts[s] = self.n_columns
            self.n_columns += 1 + tables_of(scales.scales + s) + 2 * ranges_of(scales.scales + s)
        self.columns = <ByteColumn*>self.pool.take(self.n_columns, sizeof(ByteColumn))
        cdef ByteColumn* column = self.columns
        for s in range(scales.n_scales):
            scale = scales.scales + s
            column[0] = ByteColumn(scale, 0, 0, TC_BIT_OF_BYTE)
            column += 1
            for i in range(tables_of(scale)):
                column[0] = ByteColumn(scale, 0, i * RANKS_PER_TABLE, TC_BYTE_OF_TABLE)
                column += 1
            for i in range(ranges_of(scale)):
                column[0] = ByteColumn(scale, 0, i * CUTS_PER_BYTE, TC_MISSING_RIGHT)
                column[1] = ByteColumn(scale, 0, i * CUTS_PER_BYTE, TC_MISSING_LEFT)
                column += 2
        return starts

    cdef uint32_t place(self, ByteColumn* columns, Py_ssize_t n) noexcept nogil:
        """The offset of n adjacent columns, which their first use gives them."""
        cdef Py_ssize_t i
        for i in range(0 if columns.offset else n):
            columns[i].offset = self.tile_bytes
            self.tile_bytes += TILE_ROWS
        return columns.offset

    cdef uint8_t* translate(
        self, const Flat* tree, Scales scales, const Py_ssize_t* starts, MaskTree* result,
        int32_t* leaf_nodes, uint8_t* bits,
    ) noexcept nogil:
        """Fill in the result's nodes and sets. Returns the end of the sets' bits."""
        cdef MaskNode* made = <MaskNode*>result.nodes
        cdef MaskSet* test
        cdef const Node* node
        cdef ByteColumn* columns
        cdef Py_ssize_t i, s, n_tables, n_leaves = 0
        cdef uint32_t cut
        for i in range(tree.n_nodes):
            node = tree.nodes + i
            if node.right < 0:
                leaf_nodes[n_leaves] = i
                n_leaves += 1
                continue
            s = scales.scale_of[node.test & FEATURE_BITS]
            columns, n_tables = self.columns + starts[s], tables_of(scales.scales + s)
            made.first_leaf = four_times(n_leaves)
            made.right_leaf = four_times(n_leaves + (node.right - i) // 2)
            if tests_set(node):
                made.offset, made.cut = SPARE + result.n_sets * TILE_ROWS, four_times(255)
                test = <MaskSet*>result.sets + result.n_sets
                test.goes_right, test.n_tables = bits, n_tables
                test.offset = self.place(columns, 1 + n_tables)
                result.n_sets += 1
                bits += scales.take_set(scales.shares, tree, node, bits)
            else:
                cut = scales.take_cut(scales.shares, node)
                columns += 1 + n_tables + 2 * (cut // CUTS_PER_BYTE) + missing_goes_left(node)
                made.offset = self.place(columns, 1)
                made.cut = four_times(cut % CUTS_PER_BYTE ^ 128)
            made += 1
        return bits

    cdef Py_ssize_t most_rows(self, Py_ssize_t _row_bytes) noexcept:
        return TILE_ROWS

    cdef Py_ssize_t scratch_bytes(self, Py_ssize_t _n_rows) noexcept:
        return self.tile_bytes

    cdef void run(self, const Job* job, const Block* tile, void* scratch) noexcept nogil:
        cdef uint8_t* found = <uint8_t*>scratch
        cdef int32_t[TILE_ROWS] at
        cdef Py_ssize_t i, t = 0
        cdef int n_trees
        self.fill(job, tile, NULL, scratch)
        while t < job.n_trees and not stopped(job.pulse):
            n_trees = TREES_PER_PASS if self.share_a_pass(job, t) else 1
            for i in range(n_trees):
                self.find_leaves(job, t + i, scratch, found + i * TILE_ROWS)
            if job.sums != NULL and self.values[t] != NULL:
                tc_masks_for(job.level).add(
                    self.values + t, n_trees, job.trees[t].width, found, tile.n_rows,
                    job.sums + job.offsets[t], job.width,
                )
            else:
                for i in range(tile.n_rows):
                    at[i] = self.leaf_nodes[t][found[i]]
                deliver(job, t, at, tile.n_rows)
            t += n_trees

    cdef inline void fill(
        self, const Job* job, const Block* cells, const RankedRows* finer, void* scratch
    ) noexcept nogil:
        tc_masks_for(job.level).fill(self.columns, self.n_columns, cells, finer, <int8_t*>scratch)

    cdef inline void find_leaves(
        self, const Job* job, Py_ssize_t t, void* scratch, uint8_t* leaves
    ) noexcept nogil:
        tc_masks_for(job.level).find_leaves(self.trees + t, <int8_t*>scratch, SPARE, leaves)

    cdef inline bint share_a_pass(self, const Job* job, Py_ssize_t first) noexcept nogil:
        """Whether the trees from `first` on add to the same sums."""
        cdef Py_ssize_t t
        if job.sums == NULL or first + TREES_PER_PASS > job.n_trees:
            return False
        for t in range(first, first + TREES_PER_PASS):
            if (
                self.values[t] == NULL
                or job.offsets[t] != job.offsets[first]
                or job.trees[t].width != job.trees[first].width
            ):
                return False
        return True


cdef inline Py_ssize_t leaves_in(const Flat* tree) noexcept nogil:
    return tree.n_nodes // 2 + 1


cdef inline bint has_few_values(const Flat* tree) noexcept nogil:
    return tree.values != NULL and tree.width <= MOST_PASS_WIDTH


cdef bint repeats_entries(const Flat* tree) noexcept nogil:
    """Whether a leaf may add twice to one column, which would round differently if merged."""
    cdef Py_ssize_t node, i
    cdef int seen
    for node in range(tree.n_nodes if tree.starts != NULL else 0):
        seen = 0
        for i in range(tree.starts[node], tree.starts[node + 1]):
            if seen & 1 << tree.columns[i]:
                return True
            seen |= 1 << tree.columns[i]
    return False


cdef inline Py_ssize_t tables_of(const Scale* scale) noexcept nogil:
    return scale.n_edges // RANKS_PER_TABLE + 1


cdef inline Py_ssize_t ranges_of(const Scale* scale) noexcept nogil:
    return (scale.n_edges - 1) // CUTS_PER_BYTE + 1


cdef inline uint32_t four_times(uint32_t byte) noexcept nogil:
    return byte * 0x01010101U


cdef inline double mask_work(Py_ssize_t n_trees, Py_ssize_t n_leaves) noexcept nogil:
    """A row's nanoseconds, once it is ranked."""
    return 0.4 * n_trees + 0.013 * n_leaves
