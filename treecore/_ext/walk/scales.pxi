# The edges of each column that an ensemble tests (see ranks.h), and its tests in terms of ranks.
#
# A threshold is one edge. A category c is two, just below c and just below c + 1, so one column may
# be tested in both ways.

from cython.parallel cimport prange, threadid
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
        int32_t finer
        const uint32_t* from_finer

    ctypedef struct RankedRows "tc_ranked_rows":
        uint32_t* words
        Py_ssize_t n_rows
        Py_ssize_t stride
        int column_bits

    ctypedef struct tc_ranks:
        void of_keys(const Scale*, const int64_t* keys, Py_ssize_t n, uint32_t*) noexcept nogil

    const tc_ranks* tc_ranks_for(int level)
    int64_t key_of "tc_key"(double x)


cdef enum:
    KEYS_BETWEEN_CHECKS = 1 << 20
    # `of_keys` reads and writes a few entries past the end, so the scales' keys lie this far apart.
    APART = 8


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


# The trees that one thread prepares.
ctypedef struct Share:
    Py_ssize_t first_tree
    Py_ssize_t end_tree
    Py_ssize_t* cursors  # by feature: the place of the share's next edge among all
    Py_ssize_t* n_sets  # by feature
    int32_t* inner  # one tree's inner nodes
    double set_bytes  # of a bit for each set and rank


@cython.internal
cdef class Scales:
    """A predictor takes each inner node's ranks from here, in the order of a share's nodes."""

    cdef Scale* scales
    cdef Py_ssize_t n_scales
    cdef list owned  # what `scales` points to, which outlives the rest
    cdef Pool scratch
    cdef Share* shares
    cdef int n_shares
    cdef int32_t* scale_of  # by feature
    cdef uint32_t* ranks  # of the nodes' edges
    cdef Py_ssize_t most_nodes
    cdef uint32_t most_edges
    cdef double row_work, set_bytes

    cdef int learn(self, const Job* job, int n_threads, Monitor monitor) except -1:
        self.share_out(job, n_threads)
        cdef Py_ssize_t i, s
        for i in prange(n_threads, nogil=True, num_threads=n_threads):
            gather(job, self.shares + i, NULL)
        monitor.check()
        cdef Py_ssize_t* starts = self.lay_out(job.n_features)
        unsorted = np.zeros(starts[self.n_scales] + 1, dtype=np.int64)
        cdef int64_t[::1] keys = unsorted
        self.ranks = <uint32_t*>self.scratch.take(starts[self.n_scales], sizeof(uint32_t))
        for i in prange(n_threads, nogil=True, num_threads=n_threads):
            gather(job, self.shares + i, &keys[0])
        for s in range(self.n_scales):
            monitor.check()
            self.find_edges(self.scales + s, unsorted[starts[s]:starts[s + 1] - APART])
        for s in prange(self.n_scales, nogil=True, schedule="dynamic", num_threads=n_threads):
            self.rank(job, s, &keys[0], starts[s], starts[s + 1] - APART)
        monitor.check()

        cdef Py_ssize_t feature, end
        for s in range(self.n_scales):
            feature, end = self.scales[s].feature, starts[s]
            self.most_edges = max(self.most_edges, self.scales[s].n_edges)
            self.row_work += rank_work(self.scales[s].n_edges)
            for i in range(n_threads):
                # Each share has stopped where the next one starts.
                self.shares[i].cursors[feature], end = end, self.shares[i].cursors[feature]
                self.shares[i].set_bytes += (
                    <double>self.shares[i].n_sets[feature] * set_size(self.scales + s)
                )
        for i in range(n_threads):
            self.set_bytes += self.shares[i].set_bytes
        return 0

    cdef int share_out(self, const Job* job, int n_threads) except -1:
        self.scratch, self.n_shares = Pool(), n_threads
        self.shares = <Share*>self.scratch.take(n_threads, sizeof(Share), True)
        cdef Py_ssize_t i
        cdef Share* share
        for i in range(job.n_trees):
            self.most_nodes = max(self.most_nodes, job.trees[i].n_nodes)
        for i in range(n_threads):
            share = self.shares + i
            share.first_tree = job.n_trees * i // n_threads
            share.end_tree = job.n_trees * (i + 1) // n_threads
            share.cursors = <Py_ssize_t*>self.scratch.take(job.n_features, sizeof(Py_ssize_t), True)
            share.n_sets = <Py_ssize_t*>self.scratch.take(job.n_features, sizeof(Py_ssize_t), True)
            share.inner = <int32_t*>self.scratch.take(self.most_nodes // 2 + 1, sizeof(int32_t))
        return 0

    cdef Py_ssize_t* lay_out(self, Py_ssize_t n_features) except NULL:
        """Turn the cursors from counts into places. Returns each scale's start, and the end."""
        self.scale_of = <int32_t*>self.scratch.take(n_features, sizeof(int32_t))
        cdef Py_ssize_t* starts = <Py_ssize_t*>self.scratch.take(n_features + 1, sizeof(Py_ssize_t))
        cdef Py_ssize_t i, feature, count, n_keys = 0
        cdef bint is_tested
        for feature in range(n_features):
            starts[self.n_scales], is_tested = n_keys, False
            for i in range(self.n_shares):
                count, self.shares[i].cursors[feature] = self.shares[i].cursors[feature], n_keys
                n_keys += count
                # An empty set has no edge, and yet must tell the missing cells.
                is_tested |= count > 0 or self.shares[i].n_sets[feature] > 0
            self.scale_of[feature] = self.n_scales if is_tested else -1
            self.n_scales += is_tested
            n_keys += APART * is_tested
        starts[self.n_scales] = n_keys
        cdef Pool kept = Pool()
        self.owned = [kept]
        self.scales = <Scale*>kept.take(self.n_scales, sizeof(Scale))
        for feature in range(n_features):
            if self.scale_of[feature] >= 0:
                self.scales[self.scale_of[feature]].feature = feature
        return starts

    cdef int find_edges(self, Scale* scale, keys) except -1:
        rising = np.append(keys, key_of(INFINITY))
        rising.sort()
        cdef int64_t[::1] edges = rising
        cdef int64_t key, last = edges[0]
        cdef Py_ssize_t i, n = 1
        for i in range(1, edges.shape[0]):
            key = edges[n] = edges[i]
            n += key != last
            last = key
        if n >= 2**31 - TILE_ROWS:
            raise MemoryError("The model has too many thresholds to rank.")
        edges = rising[:n].copy()
        self.owned.append(edges)
        scale.edges, scale.n_edges = &edges[0], n
        return 0

    cdef void rank(
        self, const Job* job, Py_ssize_t s, const int64_t* keys, Py_ssize_t start, Py_ssize_t end
    ) noexcept nogil:
        cdef Py_ssize_t n
        while start < end and not stopped(job.pulse):
            n = min(end - start, <Py_ssize_t>KEYS_BETWEEN_CHECKS)
            tc_ranks_for(job.level).of_keys(self.scales + s, keys + start, n, self.ranks + start)
            start += n

    cdef int derive_from(self, Scales finer) except -1:
        """Let ranks be looked up from those on scales that have all these edges."""
        cdef Pool kept = self.owned[0]
        cdef Py_ssize_t s, i, n_entries = 0
        for s in range(self.n_scales):
            self.scales[s].finer = finer.scale_of[self.scales[s].feature]
            n_entries += finer.scales[self.scales[s].finer].n_edges + 1
        cdef uint32_t* table = <uint32_t*>kept.take(n_entries, sizeof(uint32_t))
        cdef const Scale* source
        cdef uint32_t rank
        for s in range(self.n_scales):
            self.scales[s].from_finer, source, rank = table, finer.scales + self.scales[s].finer, 0
            for i in range(source.n_edges):
                table[i] = rank
                rank += source.edges[i] == self.scales[s].edges[rank]
            table[source.n_edges] = rank
            table += source.n_edges + 1
        self.row_work = 1.5 * self.n_scales
        return 0

    cdef inline uint32_t take_cut(self, Share* share, const Node* node) noexcept nogil:
        """The highest rank that goes left."""
        share.cursors[node.test & FEATURE_BITS] += 1
        return self.ranks[share.cursors[node.test & FEATURE_BITS] - 1]

    cdef Py_ssize_t take_set(
        self, Share* share, const Flat* tree, const Node* node, uint8_t* bits
    ) noexcept nogil:
        """Write a bit for each rank, set if it goes right. Returns their size in bytes."""
        cdef Py_ssize_t i, feature = node.test & FEATURE_BITS, n = list_edges(tree, node, NULL)
        cdef const Scale* scale = self.scales + self.scale_of[feature]
        cdef const uint32_t* ends = self.ranks + share.cursors[feature]
        cdef uint32_t rank
        cdef bint members_right = node.test & SET_GOES_RIGHT != 0
        share.cursors[feature] += n
        memset(bits, 0 if members_right else 255, set_size(scale))
        for i in range(0, n, 2):
            for rank in range(ends[i] + 1, ends[i + 1] + 1):
                bits[rank >> 3] ^= 1 << (rank & 7)
        if members_right != missing_goes_left(node):
            bits[scale.n_edges >> 3] ^= 1 << (scale.n_edges & 7)
        return set_size(scale)


cdef Scales learn_scales(const Job* job, int n_threads, Monitor monitor):
    cdef Scales scales = Scales()
    scales.learn(job, n_threads, monitor)
    return scales


cdef void gather(const Job* job, Share* share, int64_t* keys) noexcept nogil:
    """Move the cursors past the edges, and write those to `keys` or else count the sets."""
    cdef Py_ssize_t t, i, feature
    cdef const Node* node
    for t in range(share.first_tree, share.end_tree):
        if stopped(job.pulse):
            return
        for i in range(list_inner(job.trees + t, share.inner)):
            node = job.trees[t].nodes + share.inner[i]
            feature = node.test & FEATURE_BITS
            share.cursors[feature] += list_edges(
                job.trees + t, node, NULL if keys == NULL else keys + share.cursors[feature]
            )
            if keys == NULL and tests_set(node):
                share.n_sets[feature] += 1


cdef Py_ssize_t list_inner(const Flat* tree, int32_t* inner) noexcept nogil:
    """A branch on each node would be mispredicted half the time."""
    cdef Py_ssize_t i, n = 0
    for i in range(tree.n_nodes):
        inner[n] = i
        n += tree.nodes[i].right >= 0
    return n


cdef inline Py_ssize_t set_size(const Scale* scale) noexcept nogil:
    """Whole tables of 16 bytes."""
    return (scale.n_edges // 128 + 1) * 16


cdef inline double rank_work(uint64_t n_edges) noexcept nogil:
    return 1 + 0.5 * bit_length(n_edges)
