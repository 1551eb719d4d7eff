# Quantiles of the training targets that share a row's leaves.

# A share that is a level exactly, such as 1 of 20 rows at 0.05, must not miss it by rounding.
cdef double LEVEL_SLACK = 1e-12


# An array in one of the types of counts: unsigned of 1, 2 or 4 bytes, or double.
cdef struct Counts:
    const unsigned char* items
    int size


cdef Counts counts_of(array) except *:
    cdef const unsigned char[::1] items = array.view(np.uint8)
    return Counts(&items[0], array.itemsize)


cdef inline uint32_t whole_at(Counts counts, Py_ssize_t i) noexcept nogil:
    if counts.size == 2:
        return (<const unsigned short*>counts.items)[i]
    return counts.items[i] if counts.size == 1 else (<const uint32_t*>counts.items)[i]


cdef inline double count_at(Counts counts, Py_ssize_t i) noexcept nogil:
    if counts.size == 1:
        return counts.items[i]
    return (<const double*>counts.items)[i] if counts.size == 8 else whole_at(counts, i)


cdef inline uint32_t find_slot(
    uint32_t row, const double* shares, uint32_t* owners, int bits
) noexcept nogil:
    """The row's place in an open hash table, where a slot with no share is free."""
    cdef uint32_t slot = <uint32_t>(row * 0x9E3779B1U) >> (32 - bits)
    while shares[slot] != 0 and owners[slot] != row:
        slot = (slot + 1) & ((1U << bits) - 1)
    owners[slot] = row
    return slot


cdef Py_ssize_t share_vote(
    Counts rows, Counts weights, int64_t start, int64_t stop, double* shares, uint32_t* owners,
    int bits, uint32_t* new_slots,
) noexcept nogil:
    """Add a leaf's shares, hashed if there are `bits`. List and count the slots that were free."""
    cdef double total = 0, before
    cdef Py_ssize_t entry, n_new = 0
    cdef uint32_t slot
    for entry in range(start, stop):
        total += count_at(weights, entry)
    for entry in range(start, stop):
        slot = whole_at(rows, entry)
        if bits:
            slot = find_slot(slot, shares, owners, bits)
        before = shares[slot]
        shares[slot] = before + count_at(weights, entry) / total
        new_slots[n_new] = slot
        n_new += (before == 0) & (shares[slot] > 0)
    return n_new


def leaf_quantiles(
    const int32_t[:, ::1] leaves not None,
    const int64_t[::1] first_node not None,
    const int64_t[::1] starts not None,
    rows,
    weights,
    const double[:, ::1] targets not None,
    const double[::1] levels not None,
    double[:, :, ::1] out not None,
    int n_threads,
    Monitor monitor not None,
):
    """Fill ``out`` (rows, outputs, levels), for rising ``levels``.

    Node i of tree t has the entries from starts[k] to starts[k + 1], k = first_node[t] + i, of
    ``rows`` and ``weights``, which are arrays of `Counts`. Each tree has one vote,
    which its leaf's rows share by weight.
    """
    cdef Py_ssize_t i, tree, node, output, level, n, place, n_targets = targets.shape[1]
    cdef Counts entry_rows = counts_of(rows), entry_weights = counts_of(weights)

    # A training row's share has a slot of its own, unless that would cost more than the entries.
    cdef Py_ssize_t n_entries = 0
    for i in range(leaves.shape[0]):
        if 4 * n_entries >= n_targets:
            break
        for tree in range(leaves.shape[1]):
            node = first_node[tree] + leaves[i, tree]
            n_entries += starts[node + 1] - starts[node]
    cdef bint is_hashed = 4 * n_entries < n_targets
    cdef int bits = bit_length(n_entries) + 1 if is_hashed else 0
    cdef Py_ssize_t n_slots = <Py_ssize_t>1 << bits if is_hashed else n_targets

    cdef Pool pool = Pool()
    cdef Scratch* scratch = make_scratch(pool, n_slots, n_threads)
    cdef void** lists = pool.per_thread(n_threads, (2 * n_slots + 1) * sizeof(uint32_t))
    cdef Scratch* mine
    cdef double* shares  # for each slot; zero between uses
    cdef uint32_t* owners  # the row of each slot, if hashed
    cdef uint32_t* neighbours  # the slots in use
    cdef const uint64_t* words
    cdef double below
    cdef uint32_t slot

    for i in prange(leaves.shape[0], nogil=True, schedule="guided", num_threads=n_threads):
        if stopped(&monitor.pulse):
            continue
        mine = scratch + threadid()
        shares, owners = mine.weights, <uint32_t*>lists[threadid()]
        neighbours = owners + n_slots
        n = 0
        for tree in range(leaves.shape[1]):
            node = first_node[tree] + leaves[i, tree]
            n = n + share_vote(
                entry_rows, entry_weights, starts[node], starts[node + 1], shares, owners, bits,
                neighbours + n,
            )
        for output in range(targets.shape[0]):
            for place in range(n):
                slot = neighbours[place]
                mine.keys[place] = order_key(targets[output, owners[slot] if is_hashed else slot])
            words = rank_keys(mine.keys, n, mine.words, mine.spare)
            place = 0
            slot = neighbours[index_of(words[0])]
            below = shares[slot]
            for level in range(levels.shape[0]):
                while place + 1 < n and (
                    below < (levels[level] - LEVEL_SLACK) * leaves.shape[1] or levels[level] == 1
                ):
                    place = place + 1
                    slot = neighbours[index_of(words[place])]
                    below = below + shares[slot]
                out[i, output, level] = targets[output, owners[slot] if is_hashed else slot]
        for place in range(n):
            shares[neighbours[place]] = 0
