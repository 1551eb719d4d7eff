# Attributions against background rows, for trees of any depth. Both kinds of row go down a tree as
# lists of patterns. A leaf answers each distinct pattern once, and a row that no row of the other
# kind can join leaves its list on the way.
#
# The smaller subtree is taken first, on a copy, so at most log2(nodes) pairs of lists are alive.

cdef enum:
    # In words of patterns.
    MOST_LISTED = 1 << 14
    MOST_BACKGROUND = 1 << 16
    HELD_TERMS = 1 << 15
    # Lists are thinned when the subtree has shrunk by this factor, and has this many nodes.
    SHRINKAGE = 4
    FEWEST_THINNED_NODES = 15

ctypedef struct Listing:
    Patterns patterns
    int32_t* rows

ctypedef struct Level:
    Listing[2] lists  # the rows, and the background
    Py_ssize_t node
    Py_ssize_t end
    Py_ssize_t thinned_nodes

# One thread's memory.
ctypedef struct Desk:
    Level* levels
    Patterns[2] distinct
    int32_t** places  # in `distinct`, for each member of both lists
    int32_t* hashed
    int32_t* marks  # by distinct pattern
    int32_t* picked_rows
    int32_t* picked_terms
    int32_t* columns  # by slot
    Py_ssize_t* targets
    double* terms
    Game game


cdef class Lists(Background):
    cdef Columns background
    cdef object background_cells

    def __cinit__(self, _terms, _places, const double[:, ::1] integrals not None):
        self.set_game(integrals)

    def learn(self, cells, Py_ssize_t n_rows, int n_threads, Monitor monitor not None):
        self.background = self.terms.paths.cells_of(cells, n_rows)
        self.background_cells, self.has_learned = cells, True

    def add(self, cells, sums, Py_ssize_t n_rows, int n_threads, Monitor monitor not None):
        self.check_learned()
        cdef Columns rows = self.terms.paths.cells_of(cells, n_rows)
        cdef Columns into = self.terms.sums_of(sums, n_rows)
        cdef Py_ssize_t n_words = self.terms.paths.most_slots // 64 + 1
        cdef Py_ssize_t i, size = part_size(n_rows, count_blocks(MOST_LISTED, n_words), n_threads)
        cdef Py_ssize_t n_background = part_size(
            self.background.n_rows, count_blocks(MOST_BACKGROUND, n_words), 1
        )
        cdef Pool pool = Pool()
        cdef Desk** desks = <Desk**>pool.per_thread(n_threads, sizeof(Desk))
        for i in range(n_threads):
            self.furnish(desks[i], pool, size, n_background, n_words)
        cdef Pulse* pulse = &monitor.pulse
        for i in prange(
            count_blocks(n_rows, size), nogil=True, schedule="dynamic", num_threads=n_threads
        ):
            self.add_rows(
                desks[threadid()], part_of(&rows, i, size), part_of(&into, i, size), pulse
            )

    cdef int furnish(
        self, Desk* desk, Pool pool, Py_ssize_t n_rows, Py_ssize_t n_background, Py_ssize_t n_words
    ) except -1:
        cdef Paths paths = self.terms.paths
        cdef Py_ssize_t level, kind, size, most = max(n_rows, n_background)
        cdef Py_ssize_t n_levels = bit_length(paths.most_nodes) + 1
        cdef Py_ssize_t n_terms = count_terms(paths.most_slots, self.game.with_pairs)
        desk.levels = <Level*>pool.take(n_levels, sizeof(Level))
        desk.places = <int32_t**>pool.take(2, sizeof(int32_t*))
        for kind in range(2):
            size = n_background if kind else n_rows
            for level in range(n_levels):
                desk.levels[level].lists[kind] = Listing(
                    Patterns(<uint64_t*>pool.take(size * n_words, 8), NULL, 0, size, 0),
                    <int32_t*>pool.take(size, sizeof(int32_t)),
                )
            desk.distinct[kind] = Patterns(
                <uint64_t*>pool.take(size * n_words, 8, True), <double*>pool.take(size, 8), 0,
                size, 0,
            )
            desk.places[kind] = <int32_t*>pool.take(size, sizeof(int32_t))
        desk.hashed = <int32_t*>pool.take(4 * most, sizeof(int32_t))
        desk.marks = <int32_t*>pool.take(most, sizeof(int32_t))
        desk.picked_rows = <int32_t*>pool.take(n_rows + 1, sizeof(int32_t))
        desk.picked_terms = <int32_t*>pool.take(n_rows + 1, sizeof(int32_t))
        desk.columns = <int32_t*>pool.take(paths.most_slots, sizeof(int32_t))
        desk.targets = <Py_ssize_t*>pool.take(n_terms, sizeof(Py_ssize_t))
        desk.terms = <double*>pool.take(HELD_TERMS + 2 * n_terms + 2 * PADDING, sizeof(double))
        desk.game = self.game
        desk.game.hits = <int32_t*>pool.take(n_background, sizeof(int32_t))
        desk.game.sizes = <int32_t*>pool.take(n_background, sizeof(int32_t))
        desk.game.weights = <double*>pool.take(n_background, sizeof(double))
        return 0

    cdef void add_rows(self, Desk* desk, Columns rows, Columns sums, Pulse* pulse) noexcept nogil:
        cdef Py_ssize_t i, part, size = desk.distinct[1].stride
        cdef Columns[2] cells
        cells[0] = rows
        for i in range(self.n_trees):
            for part in range(count_blocks(self.background.n_rows, size)):
                cells[1] = part_of(&self.background, part, size)
                descend(desk, self.trees[i], &self.terms.terms, cells, &sums, pulse)
            advance(pulse, rows.n_rows)


cdef void descend(
    Desk* desk, const Tree* tree, const tc_terms* terms, const Columns* cells, const Columns* sums,
    Pulse* pulse,
) noexcept nogil:
    cdef Level* level = desk.levels
    cdef Level* copy
    cdef Listing* listing
    cdef Py_ssize_t kind, row, node, right, n_nodes
    cdef bint right_first
    if tree.n_nodes == 1 or stopped(pulse):
        return
    level.node, level.end, level.thinned_nodes = 0, tree.n_nodes, tree.n_nodes
    for kind in range(2):
        listing = level.lists + kind
        listing.patterns.n, listing.patterns.n_words = cells[kind].n_rows, (tree.n_slots + 63) // 64
        memset(listing.patterns.words, 0, 8 * listing.patterns.n_words * listing.patterns.stride)
        for row in range(listing.patterns.n):
            listing.rows[row] = row
    while not stopped(pulse):
        node, right, n_nodes = level.node, tree.nodes[level.node].right, level.end - level.node
        if right < 0:
            settle(desk, tree, terms, level, sums, pulse)
        elif FEWEST_THINNED_NODES <= n_nodes <= level.thinned_nodes // SHRINKAGE:
            thin(desk, level, tree.steps[node].n_slots, pulse)
            level.thinned_nodes = n_nodes
        if right < 0 or not level.lists[0].patterns.n:
            if level == desk.levels:
                return
            level -= 1
            continue
        desk.columns[tree.steps[node].slot] = tree.steps[node].column
        copy, right_first = level + 1, level.end - right < right - node
        for kind in range(2):
            split(tree, node, cells + kind, level.lists + kind, copy.lists + kind, right_first)
        copy.thinned_nodes = level.thinned_nodes
        if right_first:
            copy.node, copy.end, level.node, level.end = right, level.end, node + 1, right
        else:
            copy.node, copy.end, level.node = node + 1, right, right
        level = copy


cdef void split(
    const Tree* tree, Py_ssize_t at, const Columns* cells, Listing* listing, Listing* copy,
    bint copy_is_right,
) noexcept nogil:
    """Make the list that of one child, and the copy that of the other."""
    cdef Node node = tree.nodes[at]
    cdef const Step* step = tree.steps + at
    cdef Py_ssize_t i, n = listing.patterns.n, stride = listing.patterns.stride
    copy.patterns.n, copy.patterns.n_words = n, listing.patterns.n_words
    memcpy(copy.rows, listing.rows, n * sizeof(int32_t))
    for i in range(listing.patterns.n_words):
        if i != step.slot // 64:
            memcpy(copy.patterns.words + i * stride, listing.patterns.words + i * stride, 8 * n)
    cdef const double* x = cells.start + step.column * cells.stride
    cdef const int32_t* rows = listing.rows
    cdef uint64_t* words = listing.patterns.words + step.slot // 64 * stride
    cdef uint64_t* copied = copy.patterns.words + step.slot // 64 * stride
    cdef uint64_t* left = words if copy_is_right else copied
    cdef uint64_t* right = copied if copy_is_right else words
    cdef uint64_t word, fails_left, bit = 1ULL << step.slot % 64
    cdef bint is_set = tests_set(&node)
    for i in range(n):
        word = words[i]
        fails_left = bit & -<uint64_t>goes_right(&node, tree.sets, x[rows[i]], is_set)
        left[i], right[i] = word | fails_left, word | fails_left ^ bit


cdef inline Py_ssize_t number_patterns(
    const Patterns* listed, Patterns* distinct, int32_t* places, int32_t* hashed, int n_bits,
    bint is_direct, Py_ssize_t n_words,
) noexcept nogil:
    cdef Py_ssize_t i, w, place, n = 0, stride = listed.stride
    cdef uint64_t key, differs
    for i in range(listed.n):
        key = listed.words[i]
        if not is_direct:
            for w in range(1, n_words):
                key = (key ^ key >> 29) * 0xBF58476D1CE4E5B9ULL + listed.words[w * stride + i]
            key = (key ^ key >> 32) * 0x9E3779B97F4A7C15ULL >> (64 - n_bits)
            while hashed[key] >= 0:
                differs, place = 0, hashed[key]
                for w in range(n_words):
                    differs |= listed.words[w * stride + i] ^ distinct.words[w * stride + place]
                if not differs:
                    break
                key = (key + 1) & first_bits(n_bits)
        place = n if hashed[key] < 0 else hashed[key]
        hashed[key] = places[i] = place
        for w in range(n_words):
            distinct.words[w * stride + place] = listed.words[w * stride + i]
        n += place == n
    return n


cdef void find_distinct(Desk* desk, const Level* level, Py_ssize_t n_slots) noexcept nogil:
    """Each list's patterns, in the order of their first rows, and the background's counts."""
    cdef Py_ssize_t kind, i
    cdef const Patterns* listed
    cdef Patterns* distinct = NULL
    cdef int32_t* places = NULL
    cdef int n_bits
    for kind in range(2):
        listed, distinct = &level.lists[kind].patterns, desk.distinct + kind
        places, n_bits = desk.places[kind], min(bit_length(listed.n) + 1, n_slots + 1)
        memset(desk.hashed, -1, sizeof(int32_t) << n_bits)
        distinct.n_words = listed.n_words
        if n_slots <= n_bits and listed.n_words == 1:
            distinct.n = number_patterns(listed, distinct, places, desk.hashed, n_bits, True, 1)
        elif listed.n_words == 1:
            distinct.n = number_patterns(listed, distinct, places, desk.hashed, n_bits, False, 1)
        else:
            distinct.n = number_patterns(
                listed, distinct, places, desk.hashed, n_bits, False, listed.n_words
            )
    memset(distinct.counts, 0, distinct.n * sizeof(double))
    for i in range(level.lists[1].patterns.n):
        distinct.counts[places[i]] += 1


cdef void thin(Desk* desk, Level* level, Py_ssize_t n_slots, Pulse* pulse) noexcept nogil:
    """Keep, in order, the rows that are disjoint from some row of the other kind."""
    cdef const tc_patterns* simd = tc_patterns_for(simd_level())
    cdef Py_ssize_t kind, i, w, n
    cdef Listing* listing
    cdef uint64_t* words
    find_distinct(desk, level, n_slots)
    for kind in range(2):
        for i in range(desk.distinct[kind].n):
            desk.marks[i] = not stopped(pulse) and simd.meets(
                desk.distinct + kind, i, desk.distinct + 1 - kind
            )
        listing, n = level.lists + kind, 0
        words = listing.patterns.words
        for i in range(listing.patterns.n):
            listing.rows[n] = listing.rows[i]
            for w in range(listing.patterns.n_words):
                words[w * listing.patterns.stride + n] = words[w * listing.patterns.stride + i]
            n += desk.marks[desk.places[kind][i]]
        listing.patterns.n = n


cdef void settle(
    Desk* desk, const Tree* tree, const tc_terms* terms, const Level* level, const Columns* sums,
    Pulse* pulse,
) noexcept nogil:
    """Answer as many patterns as there is room for, give them to their rows, and go on."""
    cdef const tc_patterns* simd = tc_patterns_for(simd_level())
    cdef Py_ssize_t leaf = level.node, n_slots = tree.steps[leaf].n_slots
    cdef Py_ssize_t n_terms = count_terms(n_slots, desk.game.with_pairs)
    cdef Py_ssize_t i, first, end = 0, n_held, n_picked, place
    find_distinct(desk, level, n_slots)
    list_targets(terms, desk.columns, n_slots, desk.targets)
    while end < desk.distinct[0].n and not stopped(pulse):
        first, n_held = end, 0
        while end < desk.distinct[0].n and n_held < HELD_TERMS:
            desk.marks[end] = -1
            if simd.answer(
                desk.distinct, end, desk.distinct + 1, n_slots, &desk.game, desk.terms + n_held
            ):
                desk.marks[end] = n_held
                n_held += n_terms
            end += 1
        n_picked = 0
        for i in range(level.lists[0].patterns.n if n_held else 0):
            place = desk.places[0][i]
            place = desk.marks[place] if <size_t>(place - first) < <size_t>(end - first) else -1
            desk.picked_rows[n_picked], desk.picked_terms[n_picked] = level.lists[0].rows[i], place
            n_picked += place >= 0
        deliver(desk, tree, leaf, n_terms, n_picked, sums)


cdef void deliver(
    const Desk* desk, const Tree* tree, Py_ssize_t leaf, Py_ssize_t n_terms, Py_ssize_t n_picked,
    const Columns* sums,
) noexcept nogil:
    cdef Py_ssize_t entry, term, i
    cdef const int32_t* rows = desk.picked_rows
    cdef const int32_t* held = desk.picked_terms
    cdef const double* answers
    cdef double* column
    cdef double value
    for entry in range(first_entry(tree, leaf), first_entry(tree, leaf + 1)):
        value = tree.values[entry]
        for term in range(n_terms if value else 0):
            answers = desk.terms + term
            column = sums.start + sums.stride * (
                desk.targets[term] + tree.first_output + output_of(tree, leaf, entry)
            )
            for i in range(n_picked):
                column[rows[i]] += value * answers[held[i]]
