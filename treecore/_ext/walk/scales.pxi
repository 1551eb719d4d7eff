# The edges of each column that an ensemble tests (see ranks.h), and its tests in terms of ranks.
#
# A threshold is one edge. A category c is two, just below c and just below c + 1, so one column may
# be tested in both ways.

from libc.math cimport INFINITY
from libc.stdint cimport int8_t, uint8_t
from libc.string cimport memset


cdef extern from "simd/tree/ranks.h" nogil:
    enum:
        TILE_ROWS "TC_TILE_ROWS"

    ctypedef struct Scale "tc_scale":
        const int64_t* edges
        uint32_t n_edges
        int32_t feature

    ctypedef struct tc_ranks:
        void of_keys(const Scale*, const int64_t* keys, Py_ssize_t n, uint32_t*) noexcept nogil

    const tc_ranks* tc_ranks_for(int level)
    int64_t key_of "tc_key"(double x)


cdef enum:
    KEYS_BETWEEN_CHECKS = 1 << 20


cdef inline bint tests_set(const Node* node) noexcept nogil:
    return node.test & (SET_IS_MASK | SET_IS_LIST) != 0


cdef inline bint missing_goes_left(const Node* node) noexcept nogil:
    return node.test >> MISSING_LEFT_SHIFT


cdef inline Py_ssize_t list_edges(const Flat* tree, const Node* node, int64_t* keys) noexcept nogil:
    """How many edges an inner node has. They are written to `keys`, unless that is NULL."""
    cdef Py_ssize_t n = 0
    cdef uint64_t mask
    cdef const int32_t* codes
    if not tests_set(node):
        if keys != NULL:
            keys[0] = key_of(node.threshold)
        return 1
    if node.test & SET_IS_LIST:
        codes = tree.sets + <Py_ssize_t>node.threshold
        for n in range(codes[0] if keys != NULL else 0):
            write_category(codes[1 + n], keys + 2 * n)
        return 2 * <Py_ssize_t>codes[0]
    mask = <uint64_t>node.threshold
    while mask:
        if keys != NULL:
            write_category(trailing_zeros(mask), keys + n)
        mask &= mask - 1
        n += 2
    return n


cdef inline void write_category(int32_t code, int64_t* keys) noexcept nogil:
    # As in tc_in_list, no cell is of the largest code.
    keys[0] = key_of(code) - 1
    keys[1] = key_of(min(code + 1.0, 2147483647.0)) - 1


cdef class Scales:
    """A predictor takes each inner node's ranks from here, in the order of trees and nodes."""

    cdef Scale* scales
    cdef Py_ssize_t n_scales
    cdef object owned  # what `scales` points to, which outlives the rest
    cdef Pool scratch
    cdef int32_t* scale_of  # by feature
    cdef Py_ssize_t* cursors  # by feature: its next place in `ranks`
    cdef uint32_t* ranks  # of the nodes' edges
    cdef int32_t* inner  # one tree's inner nodes
    cdef Py_ssize_t most_nodes
    cdef uint32_t most_edges
    # The nanoseconds to rank one row, and the bytes of a bit for each set and rank.
    cdef double row_work, set_bytes

    cdef int learn(self, const Job* job, Monitor monitor) except -1:
        cdef Py_ssize_t t, n_features = job.n_features
        self.scratch = Pool()
        for t in range(job.n_trees):
            self.most_nodes = max(self.most_nodes, job.trees[t].n_nodes)
        self.inner = <int32_t*>self.scratch.take(self.most_nodes // 2 + 1, sizeof(int32_t))
        self.cursors = <Py_ssize_t*>self.scratch.take(n_features, sizeof(Py_ssize_t), True)
        self.scale_of = <int32_t*>self.scratch.take(n_features, sizeof(int32_t))
        cdef Py_ssize_t* n_sets = <Py_ssize_t*>self.scratch.take(
            n_features, sizeof(Py_ssize_t), True
        )
        with nogil:
            self.gather(job, NULL, n_sets)
        monitor.check()
        cdef Py_ssize_t feature, count, n_keys = 0
        for feature in range(n_features):
            count, self.cursors[feature] = self.cursors[feature], n_keys
            n_keys += count
            # An empty set has no edge, and yet must tell the missing cells.
            self.scale_of[feature] = self.n_scales if count or n_sets[feature] else -1
            self.n_scales += self.scale_of[feature] >= 0
        unsorted = np.zeros(n_keys + 8, dtype=np.int64)
        cdef int64_t[::1] keys = unsorted
        with nogil:
            self.gather(job, &keys[0], NULL)

        cdef Pool kept = Pool()
        self.owned = [kept]
        self.scales = <Scale*>kept.take(self.n_scales, sizeof(Scale))
        self.ranks = <uint32_t*>self.scratch.take(n_keys + 8, sizeof(uint32_t))
        cdef Scale* scale = self.scales
        cdef Py_ssize_t start = 0, end
        for feature in range(n_features):
            if self.scale_of[feature] >= 0:
                end, self.cursors[feature] = self.cursors[feature], start
                scale.feature = feature
                self.set_edges(scale, unsorted[start:end])
                while start < end:
                    monitor.check()
                    count = min(end - start, <Py_ssize_t>KEYS_BETWEEN_CHECKS)
                    with nogil:
                        tc_ranks_for(job.level).of_keys(
                            scale, &keys[start], count, self.ranks + start
                        )
                    start += count
                self.most_edges = max(self.most_edges, scale.n_edges)
                self.row_work += rank_work(scale.n_edges)
                self.set_bytes += <double>n_sets[feature] * set_size(scale)
                scale += 1
        return 0

    cdef void gather(self, const Job* job, int64_t* keys, Py_ssize_t* n_sets) noexcept nogil:
        """Move the cursors past the edges, and write those to `keys` or else count the sets."""
        cdef Py_ssize_t t, i, feature
        cdef const Node* node
        for t in range(job.n_trees):
            if stopped(job.pulse):
                return
            for i in range(self.list_inner(job.trees + t)):
                node = job.trees[t].nodes + self.inner[i]
                feature = node.test & FEATURE_BITS
                self.cursors[feature] += list_edges(
                    job.trees + t, node, NULL if keys == NULL else keys + self.cursors[feature]
                )
                if n_sets != NULL and tests_set(node):
                    n_sets[feature] += 1

    cdef Py_ssize_t list_inner(self, const Flat* tree) noexcept nogil:
        """Fill `inner`. A branch on each node would be mispredicted half the time."""
        cdef int32_t* inner = self.inner
        cdef Py_ssize_t i, n = 0
        for i in range(tree.n_nodes):
            inner[n] = i
            n += tree.nodes[i].right >= 0
        return n

    cdef int set_edges(self, Scale* scale, keys) except -1:
        rising = np.append(keys, key_of(INFINITY))
        rising.sort()
        cdef int64_t[::1] edges = rising
        cdef Py_ssize_t i, n = 1
        for i in range(1, edges.shape[0]):
            edges[n] = edges[i]
            n += edges[i] != edges[n - 1]
        if n >= 2**31 - TILE_ROWS:
            raise MemoryError("The model has too many thresholds to rank.")
        edges = rising[:n].copy()
        self.owned.append(edges)
        scale.edges, scale.n_edges = &edges[0], n
        return 0

    cdef inline uint32_t take_cut(self, const Node* node) noexcept nogil:
        """The highest rank that goes left."""
        self.cursors[node.test & FEATURE_BITS] += 1
        return self.ranks[self.cursors[node.test & FEATURE_BITS] - 1]

    cdef Py_ssize_t take_set(
        self, const Flat* tree, const Node* node, uint8_t* bits
    ) noexcept nogil:
        """Write a bit for each rank, set if it goes right. Returns their size in bytes."""
        cdef Py_ssize_t i, feature = node.test & FEATURE_BITS, n = list_edges(tree, node, NULL)
        cdef const Scale* scale = self.scales + self.scale_of[feature]
        cdef const uint32_t* ends = self.ranks + self.cursors[feature]
        cdef uint32_t rank
        cdef bint members_right = node.test & SET_GOES_RIGHT != 0
        self.cursors[feature] += n
        memset(bits, 0 if members_right else 255, set_size(scale))
        for i in range(0, n, 2):
            for rank in range(ends[i] + 1, ends[i + 1] + 1):
                bits[rank >> 3] ^= 1 << (rank & 7)
        if members_right != missing_goes_left(node):
            bits[scale.n_edges >> 3] ^= 1 << (scale.n_edges & 7)
        return set_size(scale)


cdef Scales learn_scales(const Job* job, Monitor monitor):
    cdef Scales scales = Scales()
    scales.learn(job, monitor)
    return scales


cdef inline Py_ssize_t set_size(const Scale* scale) noexcept nogil:
    """Whole tables of 16 bytes."""
    return (scale.n_edges // 128 + 1) * 16


cdef inline double rank_work(uint64_t n_edges) noexcept nogil:
    return 1 + 0.5 * bit_length(n_edges)
