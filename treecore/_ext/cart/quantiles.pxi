# Quantiles of the training targets that share a row's leaves.

# A share that is a level exactly, such as 1 of 20 rows at 0.05, must not miss it by rounding.
cdef double LEVEL_SLACK = 1e-12


def leaf_quantiles(
    const int32_t[:, ::1] leaves not None,
    const int64_t[::1] first_node not None,
    const int64_t[::1] starts not None,
    const uint32_t[::1] rows not None,
    const double[::1] weights not None,
    const double[:, ::1] targets not None,
    const double[::1] levels not None,
    double[:, :, ::1] out not None,
    int n_threads,
    Monitor monitor not None,
):
    """Fill ``out`` (rows, outputs, levels), for rising ``levels``.

    Node i of tree t has the entries from starts[k] to starts[k + 1], k = first_node[t] + i, of
    ``rows`` and ``weights``. Each tree has one vote, which its leaf's rows share by weight.
    """
    cdef Py_ssize_t i, tree, entry, node, output, level, n, place, n_targets = targets.shape[1]
    cdef Pool pool = Pool()
    cdef Scratch* scratch = make_scratch(pool, n_targets, n_threads)
    cdef void** lists = pool.per_thread(n_threads, (n_targets + 1) * sizeof(uint32_t))
    cdef Scratch* mine
    cdef double* shares  # for each training row; zero between uses
    cdef uint32_t* neighbours
    cdef const uint64_t* words
    cdef double total, below
    cdef uint32_t row

    for i in prange(leaves.shape[0], nogil=True, schedule="guided", num_threads=n_threads):
        if stopped(&monitor.pulse):
            continue
        mine = scratch + threadid()
        shares, neighbours = mine.weights, <uint32_t*>lists[threadid()]
        n = 0
        for tree in range(leaves.shape[1]):
            node = first_node[tree] + leaves[i, tree]
            total = 0
            for entry in range(starts[node], starts[node + 1]):
                total = total + weights[entry]
            for entry in range(starts[node], starts[node + 1]):
                neighbours[n] = row = rows[entry]
                below = shares[row]
                shares[row] = below + weights[entry] / total
                n = n + (below == 0 < shares[row])
        for output in range(targets.shape[0]):
            for place in range(n):
                mine.keys[place] = order_key(targets[output, neighbours[place]])
            words = rank_keys(mine.keys, n, mine.words, mine.spare)
            place = 0
            row = neighbours[index_of(words[0])]
            below = shares[row]
            for level in range(levels.shape[0]):
                while place + 1 < n and (
                    below < (levels[level] - LEVEL_SLACK) * leaves.shape[1] or levels[level] == 1
                ):
                    place = place + 1
                    row = neighbours[index_of(words[place])]
                    below = below + shares[row]
                out[i, output, level] = targets[output, row]
        for place in range(n):
            shares[neighbours[place]] = 0
