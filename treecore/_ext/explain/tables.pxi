# Attributions against background rows, for trees with few features on a path. The background's
# patterns are counted once, and each leaf's answer is tabulated for every pattern of a row.
#
# Two sibling leaves share a table. Its key is a row's pattern at their parent, and above that a bit
# for failing the left edge.
#
# The trees' own weights are a background too, in which each slot fails apart from the others.

MOST_TABLE_SLOTS = MOST_TABLE_BITS - 1

cdef enum:
    # The rows that meet one tree while what it learned is in cache.
    BLOCK_ROWS = 1024


cdef class Tables(Background):
    cdef Table** tables
    cdef Py_ssize_t* n_tables
    cdef Py_ssize_t most_nodes

    def __cinit__(self, _terms, _places, const double[:, ::1] integrals not None):
        self.set_game(integrals)
        cdef Py_ssize_t i, n_terms
        for i in range(self.n_trees):
            n_terms = count_terms(self.trees[i].n_slots, self.game.with_pairs)
            if self.trees[i].n_slots >= MOST_TABLE_BITS or (
                padded(n_terms * self.trees[i].width) << self.trees[i].n_slots >= 2**31
            ):
                raise ValueError("A tree's tables would be too large.")
            self.most_nodes = max(self.most_nodes, self.trees[i].n_nodes)
        self.tables = <Table**>self.pool.take(self.n_trees, sizeof(Table*))
        self.n_tables = <Py_ssize_t*>self.pool.take(self.n_trees, sizeof(Py_ssize_t))

    def learn_weights(self, int n_threads, Monitor monitor not None):
        """In place of `learn`."""
        self.terms.paths.check_weighed()
        self.learn_trees(NULL, n_threads, monitor)

    cdef bint learn_tree(
        self, Py_ssize_t i, const Columns* rows, Arena* kept, Arena* scratch, Pulse* pulse
    ) noexcept nogil:
        cdef const Tree* tree = self.trees[i]
        cdef const tc_tiles* simd = tc_tiles_for(simd_level())
        cdef Py_ssize_t part, n_patterns = padded(1 << tree.n_slots)
        cdef Game game = self.game
        cdef Patterns background = Patterns(
            <uint64_t*>take_zeros(scratch, n_patterns, sizeof(uint64_t)),
            <double*>take_zeros(scratch, n_patterns, sizeof(double)), 0, n_patterns, 1,
        )
        cdef uint64_t* passes = <uint64_t*>take_zeros(scratch, tree.n_nodes, sizeof(uint64_t))
        game.hits = <int32_t*>take_zeros(scratch, n_patterns, sizeof(int32_t))
        game.sizes = <int32_t*>take_zeros(scratch, n_patterns, sizeof(int32_t))
        game.weights = <double*>take_zeros(scratch, n_patterns, sizeof(double))
        if scratch.failed or not self.lay_out(i, kept, scratch):
            return False
        cdef Columns tile
        for part in range(count_blocks(rows.n_rows, WORD_ROWS) if rows != NULL else 0):
            if stopped(pulse):
                break
            tile = part_of(rows, part, WORD_ROWS)
            simd.find_passes(tree, &tile, passes)
            simd.count_keys(self.tables[i], self.n_tables[i], passes, tile.n_rows)
        cdef Table* table
        cdef bint is_right
        for part in range(2 * self.n_tables[i]):
            table, is_right = self.tables[i] + part // 2, part % 2
            if stopped(pulse) or tree.nodes[child_of(tree, table, is_right)].right >= 0:
                continue
            if rows == NULL:
                weigh_patterns(tree, table, is_right, background.counts)
            else:
                count_patterns(tree, table, is_right, background.counts)
            tabulate(tree, table, is_right, &background, &game)
        return True

    cdef bint lay_out(self, Py_ssize_t i, Arena* kept, Arena* scratch) noexcept nogil:
        cdef const Tree* tree = self.trees[i]
        cdef Table* table = <Table*>take_zeros(kept, tree.n_nodes // 2, sizeof(Table))
        cdef int32_t[MOST_TABLE_BITS] edges, columns
        cdef Py_ssize_t node, right, n_terms, column
        cdef const Step* step
        self.tables[i], self.n_tables[i] = table, 0
        for node in range(tree.n_nodes if table != NULL else 0):
            if node:
                follow(tree.steps, edges, node - 1, node)
            step, right = tree.steps + node, tree.nodes[node].right
            if right < 0:
                continue
            columns[step.slot] = step.column
            if tree.nodes[node + 1].right >= 0 and tree.nodes[right].right >= 0:
                continue
            n_terms = count_terms(tree.steps[right].n_slots, self.game.with_pairs)
            table.n_bits, table.n_columns = step.n_slots + 1, n_terms * tree.width
            table.edges = <int32_t*>take_zeros(kept, table.n_bits, sizeof(int32_t))
            table.targets = <Py_ssize_t*>take_zeros(kept, table.n_columns, sizeof(Py_ssize_t))
            table.counts = <uint32_t*>take_zeros(scratch, 1 << table.n_bits, sizeof(uint32_t))
            table.stride = padded(table.n_columns) if table.n_columns > 4 else 4
            table.answers = <double*>take_zeros(
                kept, (table.stride << table.n_bits) + 2 * PADDING, sizeof(double)
            )
            if kept.failed or scratch.failed:
                return False
            table.answers += -(<size_t>table.answers // sizeof(double)) % PADDING  # a cache line
            memcpy(table.edges, edges, step.n_slots * sizeof(int32_t))
            table.edges[step.n_slots] = node + 1
            list_targets(&self.terms.terms, columns, tree.steps[right].n_slots, table.targets)
            for column in range(table.n_columns - 1, -1, -1):
                table.targets[column] = (
                    table.targets[column % n_terms] + tree.first_output + column // n_terms
                )
            table += 1
            self.n_tables[i] += 1
        return table != NULL

    def add(self, cells, sums, Py_ssize_t n_rows, int n_threads, Monitor monitor not None):
        self.check_learned()
        cdef Columns rows = self.terms.paths.cells_of(cells, n_rows)
        cdef Columns into = self.terms.sums_of(sums, n_rows)
        cdef Py_ssize_t i, size = part_size(n_rows, BLOCK_ROWS, n_threads)
        cdef Pool pool = Pool()
        cdef uint64_t** passes = <uint64_t**>pool.per_thread(
            n_threads, TILES_A_TABLE * self.most_nodes * sizeof(uint64_t)
        )
        cdef Pulse* pulse = &monitor.pulse
        if size > WORD_ROWS:
            size = count_blocks(size, WORD_ROWS) * WORD_ROWS
        for i in prange(
            count_blocks(n_rows, size), nogil=True, schedule="dynamic", num_threads=n_threads
        ):
            self.add_block(
                part_of(&rows, i, size), part_of(&into, i, size), passes[threadid()], pulse
            )

    cdef void add_block(
        self, Columns rows, Columns sums, uint64_t* passes, Pulse* pulse
    ) noexcept nogil:
        cdef const tc_tiles* simd = tc_tiles_for(simd_level())
        cdef Py_ssize_t i, part, j, n_nodes
        cdef Columns tiles, tile
        for i in range(self.n_trees):
            n_nodes = self.trees[i].n_nodes
            for part in range(count_blocks(rows.n_rows, TILES_A_TABLE * WORD_ROWS)):
                if stopped(pulse):
                    return
                tiles = part_of(&rows, part, TILES_A_TABLE * WORD_ROWS)
                for j in range(count_blocks(tiles.n_rows, WORD_ROWS)):
                    tile = part_of(&tiles, j, WORD_ROWS)
                    simd.find_passes(self.trees[i], &tile, passes + j * n_nodes)
                tiles = part_of(&sums, part, TILES_A_TABLE * WORD_ROWS)
                simd.add_answers(self.tables[i], self.n_tables[i], passes, n_nodes, &tiles)
            advance(pulse, rows.n_rows)


cdef inline uint64_t pattern_of(uint64_t key, const Step* step, bint is_right) noexcept nogil:
    return key & first_bits(step.n_slots) | ((key >> step.n_slots) ^ is_right) << step.slot


cdef inline int32_t child_of(const Tree* tree, const Table* table, bint is_right) noexcept nogil:
    cdef int32_t left = table.edges[table.n_bits - 1]
    return tree.nodes[left - 1].right if is_right else left


cdef void count_patterns(
    const Tree* tree, const Table* table, bint is_right, double* counts
) noexcept nogil:
    cdef Py_ssize_t key, left = child_of(tree, table, False)
    memset(counts, 0, sizeof(double) << tree.steps[left].n_slots)
    for key in range(1 << table.n_bits):
        counts[pattern_of(key, tree.steps + left - 1, is_right)] += table.counts[key]


cdef void weigh_patterns(
    const Tree* tree, const Table* table, bint is_right, double* counts
) noexcept nogil:
    cdef Py_ssize_t slot, pattern, edge, leaf = child_of(tree, table, is_right)
    cdef double passing
    counts[0] = 1
    for slot in range(tree.steps[leaf].n_slots):
        passing = 1
        edge = leaf if slot == tree.steps[tree.steps[leaf].parent].slot else table.edges[slot]
        while edge:
            passing *= tree.shares[edge]
            edge = tree.steps[tree.steps[edge].parent].earlier
        for pattern in range(1 << slot):
            counts[pattern | 1 << slot] = counts[pattern] * (1 - passing)
            counts[pattern] *= passing


cdef void tabulate(
    const Tree* tree, Table* table, bint is_right, Patterns* background, const Game* game
) noexcept nogil:
    """Add the answers of the leaf on that side. The background has a count for every pattern."""
    cdef Py_ssize_t leaf = child_of(tree, table, is_right)
    cdef const Step* step = tree.steps + tree.steps[leaf].parent
    cdef Py_ssize_t key, entry, term, n_slots = tree.steps[leaf].n_slots
    background.n = 0
    for key in range(1 << n_slots):
        background.words[background.n] = key
        background.counts[background.n] = background.counts[key]
        background.n += background.counts[key] != 0

    cdef double[MOST_TABLE_BITS * MOST_TABLE_BITS] terms
    cdef double* answers
    cdef uint64_t pattern = 0
    cdef Patterns own = Patterns(&pattern, NULL, 1, 1, 1)
    cdef Py_ssize_t n_terms = table.n_columns // tree.width
    for key in range(1 << table.n_bits):
        # A row that failed this feature before cannot pass the left edge.
        if key >> step.slot & 1 and not key >> step.n_slots:
            continue
        pattern = pattern_of(key, step, is_right)
        if tc_patterns_for(simd_level()).answer(&own, 0, background, n_slots, game, terms):
            for entry in range(first_entry(tree, leaf), first_entry(tree, leaf + 1)):
                answers = table.answers + key * table.stride
                answers += output_of(tree, leaf, entry) * n_terms
                for term in range(n_terms):
                    answers[term] += tree.values[entry] * terms[term]
