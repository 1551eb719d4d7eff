# The best cut at one node of a tree whose other cuts and whose leaves stay as they are.
#
# Each of the node's points has a loss in the leaf that it would reach on the left, and one on the
# right. With `saving` the second less the first, the best cut is that whose left side has the
# greatest sum of savings: a running sum over the codes of a feature, or the levels that save.
#
# A point's loss in a leaf is weight * (costs[leaf, label] + ||z - means[leaf]||^2).


cdef class CutRefitter:
    """For points as ``codes[feature, point]``: whole numbers below ``n_codes``, or NaN.

    A category of more than ``most_levels`` is not tried.
    """

    cdef const float[:, ::1] codes
    cdef const int32_t[::1] n_codes, labels
    cdef const uint8_t[::1] is_category
    cdef const double[::1] weights
    cdef const double[:, ::1] z
    cdef Py_ssize_t most_levels
    cdef Pool pool
    # The points to which the side matters
    cdef int32_t* caring
    cdef double* savings
    cdef int32_t* cells  # their codes on one feature
    cdef Py_ssize_t n_caring
    # By code, with missing last. All zero between features.
    cdef double* sums
    cdef uint64_t* used
    # The best cut so far
    cdef double best
    cdef Py_ssize_t feature, n_left
    cdef int32_t* left  # of a category, the levels that go left; otherwise the last code that does
    cdef int32_t* listed
    cdef bint missing_left

    def __cinit__(self, codes, n_codes, is_category, most_levels, weights, labels, z):
        self.codes, self.n_codes, self.is_category = codes, n_codes, is_category.view(np.uint8)
        self.most_levels, self.weights, self.labels, self.z = most_levels, weights, labels, z
        cdef Py_ssize_t most = np.max(n_codes) + 1
        self.pool = Pool()
        self.caring = <int32_t*>self.pool.take(len(weights), 4)
        self.savings = <double*>self.pool.take(len(weights), 8)
        self.cells = <int32_t*>self.pool.take(len(weights), 4)
        self.sums = <double*>self.pool.take(most, 8, True)
        self.used = <uint64_t*>self.pool.take(most // 64 + 1, 8, True)
        self.left = <int32_t*>self.pool.take(most, 4)
        self.listed = <int32_t*>self.pool.take(most, 4)

    def refit(
        self,
        CheckedTree tree not None,
        int32_t node,
        const int32_t[::1] points not None,
        const double[:, ::1] costs not None,
        const double[:, ::1] means not None,
        double tolerance,
        Monitor monitor not None,
    ):
        """(feature, `left`, whether missing goes left), or None if no cut saves ``tolerance``.

        ``costs`` and ``means`` have a row for each node of the tree.
        """
        cdef Py_ssize_t feature
        self.feature = -1
        with nogil:
            self.best = self.weigh_sides(&tree.flat, node, points, costs, means) + tolerance
            for feature in range(self.codes.shape[0] if self.n_caring else 0):
                if stopped(&monitor.pulse):
                    break
                if not self.is_category[feature]:
                    self.try_thresholds(feature)
                elif self.n_codes[feature] <= self.most_levels:
                    self.try_levels(feature)
        monitor.check()
        if self.feature < 0:
            return None
        return self.feature, [self.left[i] for i in range(self.n_left)], self.missing_left

    cdef double weigh_sides(
        self,
        const Flat* tree,
        int32_t node,
        const int32_t[::1] points,
        const double[:, ::1] costs,
        const double[:, ::1] means,
    ) noexcept nogil:
        """Fill in the savings, and return their sum on the left of the present cut."""
        cdef Py_ssize_t i, k
        cdef int32_t point, left, right
        cdef double saving, total = 0
        self.n_caring = 0
        for i in range(points.shape[0]):
            point = points[i]
            left = self.leaf_below(tree, node + 1, point)
            right = self.leaf_below(tree, tree.nodes[node].right, point)
            saving = costs[right, self.labels[point]] - costs[left, self.labels[point]]
            for k in range(means.shape[1]):
                saving += (means[left, k] - means[right, k]) * (
                    2 * self.z[point, k] - means[left, k] - means[right, k]
                )
            saving *= self.weights[point]
            if saving != 0:
                self.caring[self.n_caring], self.savings[self.n_caring] = point, saving
                self.n_caring += 1
                total += 0 if self.is_right(tree, node, point) else saving
        return total

    cdef inline bint is_right(self, const Flat* tree, int32_t node, int32_t point) noexcept nogil:
        cdef const Node* test = tree.nodes + node
        cdef Py_ssize_t feature = test.test & FEATURE_BITS
        return goes_right(test, tree.sets, self.codes[feature, point], tree.has_sets)

    cdef inline int32_t leaf_below(
        self, const Flat* tree, int32_t node, int32_t point
    ) noexcept nogil:
        while tree.nodes[node].right >= 0:
            node = tree.nodes[node].right if self.is_right(tree, node, point) else node + 1
        return node

    cdef Py_ssize_t sum_savings(self, Py_ssize_t feature) noexcept nogil:
        """Fill in `sums`, and list in order the codes that may have one, but for the missing."""
        cdef const float* column = &self.codes[feature, 0]
        cdef Py_ssize_t i, code, n_listed = 0, missing = self.n_codes[feature]
        cdef float x
        cdef double* sums = self.sums
        cdef int32_t* cells = self.cells
        # Apart from the sums, these loads need not wait for each other.
        for i in range(self.n_caring):
            x = column[self.caring[i]]
            cells[i] = <int32_t>x if x == x else missing
        for i in range(self.n_caring):
            sums[cells[i]] += self.savings[i]
        if missing <= 2 * self.n_caring:
            for code in range(missing):
                self.listed[n_listed] = code
                n_listed += sums[code] != 0
            return n_listed
        for i in range(self.n_caring):
            self.used[cells[i] >> 6] |= 1ULL << (cells[i] & 63)
        self.used[missing >> 6] &= ~(1ULL << (missing & 63))
        return list_marked(self.used, missing, self.listed)

    cdef inline double take_sum(self, Py_ssize_t code) noexcept nogil:
        cdef double total = self.sums[code]
        self.sums[code] = 0
        return total

    cdef void try_thresholds(self, Py_ssize_t feature) noexcept nogil:
        cdef Py_ssize_t i, n_listed = self.sum_savings(feature)
        cdef double missing = self.take_sum(self.n_codes[feature]), total = fmax(missing, 0)
        for i in range(n_listed):
            total += self.take_sum(self.listed[i])
            if total > self.best:
                self.best, self.feature, self.missing_left = total, feature, missing > 0
                self.left[0], self.n_left = self.listed[i], 1

    cdef void try_levels(self, Py_ssize_t feature) noexcept nogil:
        cdef Py_ssize_t i, n_left = 0, n_listed = self.sum_savings(feature)
        cdef double missing = self.take_sum(self.n_codes[feature]), total = fmax(missing, 0), saving
        for i in range(n_listed):
            saving = self.take_sum(self.listed[i])
            if saving > 0:
                total += saving
                self.listed[n_left] = self.listed[i]
                n_left += 1
        if total > self.best:
            self.best, self.feature, self.missing_left = total, feature, missing > 0
            self.n_left = n_left
            memcpy(self.left, self.listed, 4 * n_left)
