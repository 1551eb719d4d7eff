# The split search of Reconstruction Trees, on binned features.
#
# A feature's values are in bins 0 to ``n_bins - 1``, and missing ones in bin ``n_bins``. Cut
# ``2 * bin + flag`` sends the bins up to ``bin`` left, and the missing values too if ``flag`` is 1.
# One pass over a feature's rows fills the histograms of many nodes. It skips the feature's most
# usual bin, which follows from the nodes' totals.

LEAST_CURVATURE = 1e-9


ctypedef struct Search:
    tc_scoring scoring
    bint is_newton
    Py_ssize_t n_nodes, n_blocks, n_rows, min_samples_leaf, n_kept
    const int32_t* slots  # [row]: its node, or -1
    const int64_t* sizes  # [node]
    const double* values[2]  # gradients and curvatures: [block][row][BLOCK]
    const double* totals  # [node][2][block][BLOCK]


# What one thread holds about one feature.
ctypedef struct Scratch:
    int32_t* rows
    int32_t* places
    int32_t* counts  # [node][bin]
    double* histograms[2]  # [node][bin][BLOCK]
    double* sides  # [node][flag][bin][left, right]


@cython.final
cdef class BinnedTable:
    """``unusual[starts[f]:starts[f + 1]]`` are the rows that are not in bin ``usual[f]``."""

    cdef const uint8_t[:, ::1] bins
    cdef const int32_t[::1] n_bins, usual, unusual
    cdef const int64_t[::1] starts
    cdef const tc_reconstruction* kernels
    cdef Pool pool
    cdef Scratch* scratch
    cdef int n_threads

    def __cinit__(self, bins, n_bins, usual, unusual, starts, Py_ssize_t most_nodes, int n_threads):
        self.bins, self.n_bins, self.usual = bins, n_bins, usual
        self.unusual, self.starts, self.n_threads = unusual, starts, n_threads
        self.kernels = tc_reconstruction_for(simd_level())
        self.pool = Pool()
        self.scratch = <Scratch*>self.pool.zeros(n_threads * sizeof(Scratch))
        cdef Py_ssize_t n_places = most_nodes * (int(n_bins.max()) + 1), n_rows = bins.shape[1]
        cdef Scratch* scratch
        cdef int thread, part
        for thread in range(n_threads):
            scratch = &self.scratch[thread]
            scratch.rows = <int32_t*>self.pool.zeros(n_rows * sizeof(int32_t))
            scratch.places = <int32_t*>self.pool.zeros(n_rows * sizeof(int32_t))
            scratch.counts = <int32_t*>self.pool.zeros(n_places * sizeof(int32_t))
            scratch.sides = <double*>self.pool.zeros(4 * n_places * sizeof(double))
            for part in range(2):
                scratch.histograms[part] = <double*>self.pool.zeros(
                    n_places * TC_BLOCK * sizeof(double)
                )

    def best_cuts(
        self, const int32_t[::1] slots, const int64_t[::1] sizes, const double[:, :, ::1] gradients,
        const double[:, :, ::1] curvatures, const double[:, :, :, ::1] totals, *, bint is_newton,
        double l1_penalty, double l2_penalty, Py_ssize_t min_samples_leaf, Py_ssize_t n_kept,
        Monitor monitor,
    ):
        """The best scores and their cuts, each as [node][feature][n_kept]; -inf where none is left.

        Without ``curvatures`` the gradients are a sketch. A side then scores its sum's squared
        length over its size if ``is_newton``, and otherwise that length.
        """
        cdef Search search
        search.scoring = tc_scoring(
            TC_SQUARE if curvatures is None else TC_NEWTON if is_newton else TC_STEEPEST,
            l1_penalty, l2_penalty, LEAST_CURVATURE,
        )
        search.is_newton, search.min_samples_leaf = is_newton, min_samples_leaf
        search.n_nodes, search.n_kept = sizes.shape[0], n_kept
        search.n_blocks, search.n_rows = gradients.shape[0], gradients.shape[1]
        search.slots, search.sizes, search.totals = &slots[0], &sizes[0], &totals[0, 0, 0, 0]
        search.values[0] = &gradients[0, 0, 0]
        if curvatures is not None:
            search.values[1] = &curvatures[0, 0, 0]
        shape = search.n_nodes, self.bins.shape[0], n_kept
        results = np.full(shape, -INFINITY), np.zeros(shape, np.int32)
        cdef double[:, :, ::1] scores = results[0]
        cdef int32_t[:, :, ::1] cuts = results[1]
        cdef Py_ssize_t feature, node
        cdef Scratch* scratch
        for feature in prange(
            self.bins.shape[0], nogil=True, num_threads=team_size(self.n_threads),
            schedule="dynamic",
        ):
            if stopped(&monitor.pulse) or self.starts[feature] == self.starts[feature + 1]:
                continue
            scratch = &self.scratch[threadid()]
            self.score_feature(&search, feature, scratch, &monitor.pulse)
            for node in range(search.n_nodes):
                keep_best(
                    &search, scratch, node, self.n_bins[feature], &scores[node, feature, 0],
                    &cuts[node, feature, 0],
                )
        return results

    cdef Py_ssize_t count(
        self, const Search* search, Py_ssize_t feature, Scratch* scratch
    ) noexcept nogil:
        """Count each bin, and list the unusual rows of the nodes. Returns how many those are."""
        cdef Py_ssize_t i, node, n = 0, width = self.n_bins[feature] + 1
        cdef const uint8_t* bins = &self.bins[feature, 0]
        cdef int32_t row, slot, others
        for i in range(self.starts[feature], self.starts[feature + 1]):
            row = self.unusual[i]
            slot = search.slots[row]
            scratch.rows[n], scratch.places[n] = row, <int32_t>(slot * width + bins[row])
            n += slot >= 0
        memset(scratch.counts, 0, search.n_nodes * width * sizeof(int32_t))
        for i in range(n):
            scratch.counts[scratch.places[i]] += 1
        for node in range(search.n_nodes):
            others = 0
            for i in range(width):
                others += scratch.counts[node * width + i]
            scratch.counts[node * width + self.usual[feature]] = search.sizes[node] - others
        return n

    cdef void score_feature(
        self, const Search* search, Py_ssize_t feature, Scratch* scratch, Pulse* pulse
    ) noexcept nogil:
        cdef Py_ssize_t n_bins = self.n_bins[feature], width = n_bins + 1, block, node, part, flag
        cdef Py_ssize_t n = self.count(search, feature, scratch), per_node = width * TC_BLOCK
        cdef Py_ssize_t per_part = search.n_blocks * TC_BLOCK
        cdef const double* totals
        memset(scratch.sides, 0, search.n_nodes * 4 * width * sizeof(double))
        for block in range(search.n_blocks):
            if stopped(pulse):
                return
            totals = search.totals + block * TC_BLOCK
            for part in range(1 + (search.scoring.rule == TC_NEWTON)):
                memset(scratch.histograms[part], 0, search.n_nodes * per_node * sizeof(double))
                self.kernels.accumulate(
                    search.values[part] + block * search.n_rows * TC_BLOCK, scratch.rows,
                    scratch.places, n, scratch.histograms[part],
                )
                for node in range(search.n_nodes):
                    self.kernels.complete(
                        scratch.histograms[part] + node * per_node, width, self.usual[feature],
                        totals + (2 * node + part) * per_part,
                    )
            for node in range(search.n_nodes):
                for flag in range(1 + (scratch.counts[node * width + n_bins] > 0)):
                    self.kernels.score_cuts(
                        &search.scoring, scratch.histograms[0] + node * per_node,
                        scratch.histograms[1] + node * per_node, totals + 2 * node * per_part,
                        totals + (2 * node + 1) * per_part, scratch.counts + node * width, n_bins,
                        n_bins if flag else -1, scratch.sides + (2 * node + flag) * 2 * width,
                    )

    def mark_smaller_sides(
        self, const int32_t[::1] order, const int64_t[::1] starts, const int64_t[::1] sizes,
        const int64_t[::1] word_starts, const int32_t[:, ::1] features, const int32_t[:, ::1] cuts,
        Monitor monitor,
    ):
        """For each candidate of each node, a mask of its smaller side and whether that is left."""
        cdef Py_ssize_t task, node, k, n_masks = cuts.shape[1]
        results = (
            np.empty((word_starts[sizes.shape[0]], n_masks), np.uint64),
            np.empty((sizes.shape[0], n_masks), np.uint8),
        )
        cdef uint64_t[:, ::1] masks = results[0]
        cdef uint8_t[:, ::1] is_left = results[1]
        for task in prange(
            sizes.shape[0] * n_masks, nogil=True, num_threads=team_size(self.n_threads),
            schedule="guided"
        ):
            node, k = task // n_masks, task % n_masks
            if not stopped(&monitor.pulse):
                is_left[node, k] = self.mark(
                    &order[starts[node]], sizes[node], features[node, k], cuts[node, k],
                    &masks[word_starts[node], k], n_masks,
                )
        return results

    cdef bint mark(
        self, const int32_t* rows, Py_ssize_t n, int32_t feature, int32_t cut, uint64_t* mask,
        Py_ssize_t stride,
    ) noexcept nogil:
        cdef const uint8_t* bins = &self.bins[feature, 0]
        cdef int32_t missing = self.n_bins[feature]
        cdef Py_ssize_t word, i, n_left = 0, n_words = (n + 63) // 64
        cdef uint64_t bits, bit
        for word in range(n_words):
            bits = 0
            for i in range(min(<Py_ssize_t>64, n - 64 * word)):
                bit = goes_left(bins[rows[64 * word + i]], cut, missing)
                bits |= bit << i
                n_left += bit
            mask[word * stride] = bits
        if 2 * n_left <= n:
            return True
        for word in range(n_words):
            mask[word * stride] ^= <uint64_t>-1 >> max(<Py_ssize_t>0, 64 * (word + 1) - n)
        return False

    def partition(self, int32_t[::1] rows, int32_t feature, int32_t cut):
        """Move the rows that go left to the front, in order. Counts them, and the missing."""
        cdef const uint8_t* bins = &self.bins[feature, 0]
        cdef int32_t* right = self.scratch[0].rows
        cdef int32_t row, missing = self.n_bins[feature]
        cdef Py_ssize_t i, n_left = 0, n_missing = 0
        with nogil:
            for i in range(rows.shape[0]):
                row = rows[i]
                rows[n_left] = right[i - n_left] = row
                n_left += goes_left(bins[row], cut, missing)
                n_missing += bins[row] == missing
            memcpy(&rows[0] + n_left, right, (rows.shape[0] - n_left) * sizeof(int32_t))
        return n_left, n_missing


cdef inline bint goes_left(int32_t bin, int32_t cut, int32_t missing) noexcept nogil:
    return (bin <= cut >> 1) | (cut & (bin == missing))


cdef void keep_best(
    const Search* search, const Scratch* scratch, Py_ssize_t node, Py_ssize_t n_bins,
    double* scores, int32_t* cuts,
) noexcept nogil:
    """Insert a node's allowed cuts in a falling list. Of equal ones the lowest comes first."""
    cdef Py_ssize_t bin, flag, i, n_left, n_right, n_below = 0, width = n_bins + 1
    cdef const int32_t* counts = scratch.counts + node * width
    cdef const double* side
    cdef double score
    for bin in range(n_bins):
        n_below += counts[bin]
        for flag in range((counts[bin] > 0) * (1 + (counts[n_bins] > 0))):
            n_left = n_below + flag * counts[n_bins]
            n_right = search.sizes[node] - n_left
            if min(n_left, n_right) < search.min_samples_leaf:
                continue
            side = scratch.sides + (2 * node + flag) * 2 * width + 2 * bin
            if search.scoring.rule != TC_SQUARE:
                score = side[0] + side[1]
            elif search.is_newton:
                score = side[0] / n_left + side[1] / n_right
            else:
                score = sqrt(side[0]) + sqrt(side[1])
            i = search.n_kept
            while i > 0 and score > scores[i - 1]:
                if i < search.n_kept:
                    scores[i], cuts[i] = scores[i - 1], cuts[i - 1]
                i -= 1
            if i < search.n_kept:
                scores[i], cuts[i] = score, <int32_t>(2 * bin + flag)
