# What the methods with background rows share. Their sums are over those rows, not means.

cdef extern from "simd/explain/patterns.h" nogil:
    ctypedef struct Patterns "tc_pattern_list":
        uint64_t* words
        double* counts
        Py_ssize_t n
        Py_ssize_t stride
        Py_ssize_t n_words

    ctypedef struct Game "tc_game":
        const double* integrals
        Py_ssize_t stride
        bint with_pairs
        int32_t* hits
        int32_t* sizes
        double* weights

    ctypedef struct tc_patterns:
        bint meets(const Patterns*, Py_ssize_t, const Patterns*) noexcept nogil
        bint answer(
            const Patterns*, Py_ssize_t, const Patterns*, Py_ssize_t, const Game*, double*
        ) noexcept nogil

    const tc_patterns* tc_patterns_for(int level)
    Py_ssize_t count_terms "tc_count_terms"(Py_ssize_t n_slots, bint with_pairs)


cdef enum:
    # The rows that meet one tree while what it learned is in cache.
    BLOCK_ROWS = 1024


cdef class Background:
    """The ensemble's trees at these ``places``. Call `learn` once, and then `add`.

    ``integrals[b + 2, a + 2]`` is I(a, b) of patterns.h. Interactions need none.
    """

    cdef Terms terms
    cdef const Tree** trees
    cdef Py_ssize_t n_trees
    cdef Game game
    cdef object integrals
    cdef Pool pool
    cdef Arenas kept
    cdef bint has_learned

    def __cinit__(self, Terms terms not None, places, const double[:, ::1] integrals=None):
        self.terms, self.n_trees, self.pool, self.integrals = terms, len(places), Pool(), integrals
        self.trees = <const Tree**>self.pool.take(self.n_trees, sizeof(Tree*))
        cdef Py_ssize_t i, place
        for i in range(self.n_trees):
            place = places[i]
            if not 0 <= place < terms.paths.n_trees:
                raise ValueError(f"There is no tree {place}.")
            self.trees[i] = terms.paths.trees + place
        if integrals is not None:
            if min(integrals.shape[0], integrals.shape[1]) < terms.paths.most_slots + 3:
                raise ValueError("The integrals must reach as far as the paths do.")
            self.game.integrals, self.game.stride = &integrals[2, 2], integrals.shape[1]
        self.game.with_pairs = terms.terms.of_pairs != NULL

    cdef int check_game(self) except -1:
        if self.game.integrals == NULL or not self.terms.has_all_pairs:
            raise ValueError("Attributions need the integrals, and all pairs or none.")
        return 0

    def learn(self, cells, Py_ssize_t n_rows, int n_threads, Monitor monitor not None):
        cdef Columns rows = self.terms.paths.cells_of(cells, n_rows)
        cdef Arenas scratch = Arenas(n_threads)
        cdef Pulse* pulse = &monitor.pulse
        cdef Py_ssize_t i
        cdef int n_failed = 0
        self.has_learned, self.kept = False, Arenas(n_threads)
        for i in prange(self.n_trees, nogil=True, schedule="dynamic", num_threads=n_threads):
            if not stopped(pulse):
                n_failed += not self.learn_tree(
                    i, &rows, self.kept.each + threadid(), scratch.each + threadid(), pulse
                )
                arena_clear(scratch.each + threadid())
        monitor.check()
        if n_failed:
            raise MemoryError("There is no memory left for what the background rows show.")
        self.has_learned = True

    def add(self, cells, sums, Py_ssize_t n_rows, int n_threads, Monitor monitor not None):
        if not self.has_learned:
            raise ValueError("The background must be learned first.")
        cdef Columns rows = self.terms.paths.cells_of(cells, n_rows)
        cdef Columns into = self.terms.sums_of(sums, n_rows)
        cdef Py_ssize_t i, size = part_size(n_rows, BLOCK_ROWS, n_threads)
        cdef Pool pool = Pool()
        cdef uint64_t** passes = <uint64_t**>pool.per_thread(
            n_threads, self.terms.paths.most_nodes * sizeof(uint64_t)
        )
        cdef Pulse* pulse = &monitor.pulse
        if size > WORD_ROWS:
            size = count_parts(size, WORD_ROWS) * WORD_ROWS
        for i in prange(
            count_parts(n_rows, size), nogil=True, schedule="dynamic", num_threads=n_threads
        ):
            self.add_block(
                part_of(&rows, i, size), part_of(&into, i, size), passes[threadid()], pulse
            )

    cdef void add_block(
        self, Columns rows, Columns sums, uint64_t* passes, Pulse* pulse
    ) noexcept nogil:
        cdef Py_ssize_t i, part
        cdef Columns tile
        for i in range(self.n_trees):
            for part in range(count_parts(rows.n_rows, WORD_ROWS)):
                if stopped(pulse):
                    return
                tile = part_of(&rows, part, WORD_ROWS)
                tc_tiles_for(simd_level()).find_passes(self.trees[i], &tile, passes)
                tile = part_of(&sums, part, WORD_ROWS)
                self.add_tile(i, passes, &tile)
            advance(pulse, rows.n_rows)

    cdef bint learn_tree(
        self, Py_ssize_t _i, const Columns* _rows, Arena* _kept, Arena* _scratch, Pulse* _pulse
    ) noexcept nogil:
        """Returns whether there was memory."""
        return True

    cdef void add_tile(
        self, Py_ssize_t _i, const uint64_t* _passes, const Columns* _sums
    ) noexcept nogil:
        pass


cdef void list_targets(
    const tc_terms* terms, const int32_t* columns, Py_ssize_t n_slots, Py_ssize_t* targets
) noexcept nogil:
    """For each of a leaf's terms, the column of the sums that has its first output."""
    cdef Py_ssize_t slot, other, n = n_slots
    for slot in range(n_slots):
        targets[slot] = columns[slot] * terms.width
        for other in range(slot if terms.of_pairs != NULL else 0):
            targets[n] = terms.of_pairs[columns[slot] * terms.n_columns + columns[other]]
            targets[n] *= terms.width
            n += 1
