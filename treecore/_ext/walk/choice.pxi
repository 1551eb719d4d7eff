# Which predictor an ensemble gets, and when it is worth preparing.

cdef enum:
    # Nanoseconds to prepare a predictor: at least, and for each split, tested column and column.
    LEAST_PREPARING = 20_000
    SPLIT_PREPARING = 55
    SCALE_PREPARING = 5000
    FEATURE_PREPARING = 5
    # In a call, and in each of many blocks: fewer rows leave too much of each vector empty.
    FEWEST_RANKED_ROWS = 24
    FEWEST_RANKED_BLOCK_ROWS = 128
    # Sets among very many categories would take more memory than the model.
    MOST_SET_BYTES_PER_NODE = 64

cdef Predictor PLAIN = Predictor()


@cython.internal
cdef class Memo:
    """An ensemble's predictor on ranks, or how much time it would have saved so far.

    It is prepared once that time would have paid for it. So neither one small call nor a long
    series of them takes more than about twice as long as it could. The ensemble's first tree keeps
    it, which leaves models unchanged by prediction, and frees it with them.
    """

    cdef object __weakref__
    cdef bytes serials  # None once another ensemble has taken one of its trees
    cdef bint is_small
    cdef Predictor predictor  # None until prepared
    cdef double row_work
    # Until then, in nanoseconds: what it would save a row, what it would have saved, and its cost.
    cdef double row_saving, forgone, preparing

    cdef void estimate(self, const Job* job) noexcept:
        cdef Py_ssize_t t, n_inner = count_nodes(job) // 2
        self.is_small = suits_masks(job)
        # Until the thresholds are counted, take it that they differ and use every column.
        cdef Py_ssize_t n_scales = min(job.n_features, n_inner)
        cdef double ranking = rank_work(n_inner // (n_scales + 1)) + (0 if self.is_small else 2)
        cdef double saving = -n_scales * ranking
        cdef Py_ssize_t n_masked = n_inner if self.is_small else 2 * CROWN_SHARE * job.n_trees
        saving -= mask_work(job.n_trees, n_masked)
        for t in range(job.n_trees):
            saving += plain_work(job.trees + t) - (0 if self.is_small else link_work(job.trees + t))
        self.row_saving = max(saving, 0)
        self.preparing = (
            LEAST_PREPARING + <double>SPLIT_PREPARING * n_inner + <double>SCALE_PREPARING * n_scales
            + <double>FEATURE_PREPARING * job.n_features
        )

    cdef bint would_pay(self, double n_rows) noexcept:
        return self.forgone + n_rows * self.row_saving > self.preparing

    cdef int prepare(self, const Job* job, int n_threads, double limit, Monitor monitor) except -1:
        """The predictor is the plain one unless a row takes less than `limit`."""
        cdef Scales scales = learn_scales(job, 1 if self.is_small else n_threads, monitor)
        cdef Predictor predictor = PLAIN
        cdef double row_work = INFINITY
        if scales.set_bytes <= MOST_SET_BYTES_PER_NODE * count_nodes(job) + 4096:
            if self.is_small:
                predictor = Masks()
                row_work = (<Masks>predictor).prepare(job, scales)
            else:
                predictor = Links()
                row_work = (<Links>predictor).prepare(job, scales, monitor)
        monitor.check()
        self.predictor, self.row_work = predictor if row_work < limit else PLAIN, row_work
        return 0


cdef Py_ssize_t count_nodes(const Job* job) noexcept:
    cdef Py_ssize_t t, n_nodes = 0
    for t in range(job.n_trees):
        n_nodes += job.trees[t].n_nodes
    return n_nodes


cdef bint suits_masks(const Job* job) noexcept:
    cdef Py_ssize_t t
    for t in range(job.n_trees):
        if leaves_in(job.trees + t) > MOST_MASK_LEAVES:
            return False
    return True


cdef int claim(tuple trees, Memo memo) except -1:
    """Give each tree a weak link to the memo, and free the predictor that it was in.

    Otherwise every subset of a forest that had predicted would keep a copy of its trees.
    """
    cdef CheckedTree tree
    cdef Memo rival
    link = weakref.ref(memo)
    for tree in trees:
        rival = tree.memo() if isinstance(tree.memo, weakref.ref) else tree.memo
        if rival is not None and rival is not memo:
            rival.serials, rival.predictor = None, PLAIN
        tree.memo = link
    return 0


cdef Memo memo_of(tuple trees, const Job* job):
    cdef CheckedTree first = trees[0]
    cdef int64_t[::1] numbers = np.empty(len(trees), dtype=np.int64)
    cdef Py_ssize_t t
    for t in range(len(trees)):
        numbers[t] = (<CheckedTree>trees[t]).serial
    cdef bytes serials = (<char*>&numbers[0])[:len(trees) * sizeof(int64_t)]
    cdef Memo memo = first.memo if isinstance(first.memo, Memo) else None
    if memo is None or memo.serials != serials:
        memo = Memo()
        memo.serials = serials
        memo.estimate(job)
        claim(trees, memo)
        first.memo = memo
    return memo
