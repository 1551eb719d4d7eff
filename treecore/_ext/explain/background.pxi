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


cdef class Background:
    """The ensemble's trees at these ``places``. Call `learn` once, and then `add`."""

    cdef Terms terms
    cdef const Tree** trees
    cdef Py_ssize_t n_trees
    cdef Game game
    cdef object integrals
    cdef Pool pool
    cdef Arenas kept
    cdef bint has_learned

    def __cinit__(self, Terms terms not None, places, *_more):
        self.terms, self.n_trees, self.pool = terms, len(places), Pool()
        self.trees = terms.paths.pick(places, self.pool)

    cdef int set_game(self, const double[:, ::1] integrals) except -1:
        """``integrals[b + 2, a + 2]`` is I(a, b) of patterns.h."""
        cdef Py_ssize_t i
        for i in range(self.n_trees):
            if min(integrals.shape[0], integrals.shape[1]) < self.trees[i].n_slots + 3:
                raise ValueError("The integrals must reach as far as the paths do.")
        if not self.n_trees:
            raise ValueError("There must be a tree.")
        self.terms.check_all_chosen()
        self.game.integrals, self.game.stride = &integrals[2, 2], integrals.shape[1]
        self.integrals, self.game.with_pairs = integrals, self.terms.terms.of_pairs != NULL
        return 0

    def learn(self, cells, Py_ssize_t n_rows, int n_threads, Monitor monitor not None):
        cdef Columns rows = self.terms.paths.cells_of(cells, n_rows)
        self.learn_trees(&rows, n_threads, monitor)

    cdef int learn_trees(self, const Columns* rows, int n_threads, Monitor monitor) except -1:
        cdef Arenas scratch = Arenas(n_threads)
        cdef Pulse* pulse = &monitor.pulse
        cdef Py_ssize_t i
        cdef int n_failed = 0
        self.has_learned, self.kept = False, Arenas(n_threads)
        for i in prange(self.n_trees, nogil=True, schedule="dynamic", num_threads=n_threads):
            if not stopped(pulse):
                n_failed += not self.learn_tree(
                    i, rows, self.kept.each + threadid(), scratch.each + threadid(), pulse
                )
                arena_clear(scratch.each + threadid())
        monitor.check()
        if n_failed:
            raise MemoryError("There is no memory left for what the background rows show.")
        self.has_learned = True
        return 0

    cdef int check_learned(self) except -1:
        if not self.has_learned:
            raise ValueError("The background must be learned first.")
        return 0

    cdef bint learn_tree(
        self, Py_ssize_t _i, const Columns* _rows, Arena* _kept, Arena* _scratch, Pulse* _pulse
    ) noexcept nogil:
        """Returns whether there was memory."""
        return True


cdef void list_targets(
    const tc_terms* terms, const int32_t* columns, Py_ssize_t n_slots, Py_ssize_t* targets
) noexcept nogil:
    """For each of a leaf's terms, the column of the sums that has its first output."""
    cdef Py_ssize_t slot, other, n = n_slots
    for slot in range(n_slots):
        targets[slot] = columns[slot] * terms.width
        for other in range(slot if terms.of_pairs != NULL else 0):
            targets[n] = terms.of_pairs[columns[slot] * terms.stride + columns[other]]
            targets[n] *= terms.width
            n += 1
