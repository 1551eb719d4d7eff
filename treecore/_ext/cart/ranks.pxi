# Rank every column once, for a tree or a whole forest.
#
# Growth then compares small integers, so it is exact for float64 and no slower than for float32.
# Thresholds are read from X, at a row remembered for each code. A dense cell takes 12 bytes.

cdef enum:
    TRANSPOSED_ROWS = 512
    NARROW_CODES = 256

# Nanoseconds for each cell.
cdef double READ_WORK = 2, SORT_WORK = 12


cdef inline double value_at(const Feature* feature, uint32_t place) noexcept nogil:
    if place >= feature.length:
        return 0
    cdef const char* cell = feature.column + <Py_ssize_t>place * feature.stride
    return (<const float*>cell)[0] if feature.is_float32 else (<const double*>cell)[0]


cdef class RankedTable:
    """The features of a matrix, which must stay unchanged. Made by `rank_dense`, `rank_sparse`."""

    cdef Table table
    cdef Pool pool
    cdef object source
    cdef const uint8_t* grouped_codes  # made by the first grower that has histograms

    def __cinit__(self, Py_ssize_t n_rows, Py_ssize_t n_features):
        self.pool = Pool()
        self.table.n_rows = n_rows
        self.table.n_features = n_features
        self.table.features = <Feature*>self.pool.take(n_features, sizeof(Feature), True)


def rank_dense(
    const floating[:, :] X not None,
    const int32_t[::1] n_levels not None,
    const double[::1] weights,
    Py_ssize_t max_bins,
    bint keep_order,
    int n_threads,
    Monitor monitor not None,
):
    """Columns with levels are categorical. Others get at most ``max_bins`` codes of equal weight.

    With ``keep_order``, numeric columns of many codes also keep their rows in sorted order.
    """
    cdef Py_ssize_t n = X.shape[0], d = X.shape[1], f, row, block, first
    if n_levels.shape[0] != d or (weights is not None and weights.shape[0] != n):
        raise ValueError("n_levels and weights must match the shape of X.")
    cdef RankedTable ranked = RankedTable(n, d)
    ranked.source = X
    cdef Pool temporary = Pool()
    cdef Scratch* scratch = make_scratch(temporary, n, n_threads)
    cdef uint32_t* codes = <uint32_t*>ranked.pool.take(n * d, 4)
    cdef uint32_t* lowest = <uint32_t*>ranked.pool.take(n * d, 4)
    cdef uint32_t* highest = <uint32_t*>ranked.pool.take(max_bins * d if max_bins < n else 0, 4)
    cdef uint32_t* order = <uint32_t*>ranked.pool.take(n * d if keep_order else 0, 4)
    cdef const double* row_weights = &weights[0] if weights is not None else NULL
    cdef Feature* feature
    cdef Scratch* mine
    cdef uint64_t* words
    cdef uint64_t key

    # X is read once, by tiles. Until a column is ranked, its keys wait in its two result arrays.
    for block in prange(
        (n + TRANSPOSED_ROWS - 1) // TRANSPOSED_ROWS,
        nogil=True, schedule="static", num_threads=team_size_for(READ_WORK * n * d, n_threads),
    ):
        first = block * TRANSPOSED_ROWS
        for f in range(0 if stopped(&monitor.pulse) else d):
            for row in range(first, min(first + TRANSPOSED_ROWS, n)):
                if floating is float:
                    codes[f * n + row] = short_key(X[row, f])
                else:
                    key = order_key(X[row, f])
                    codes[f * n + row] = key >> 32
                    lowest[f * n + row] = <uint32_t>key

    cdef int team = team_size_for(SORT_WORK * n * d, n_threads)
    for f in prange(d, nogil=True, schedule="dynamic", num_threads=team):
        if stopped(&monitor.pulse):
            continue
        mine = scratch + threadid()
        for row in range(n):
            key = codes[f * n + row]
            if floating is float:
                mine.keys[row] = key if key != UINT32_MAX else UINT64_MAX
            else:
                mine.keys[row] = word(key, lowest[f * n + row])
        feature = ranked.table.features + f
        feature.column = <const char*>&X[0, f]
        feature.stride = X.strides[0]
        feature.length = n
        feature.is_float32 = floating is float
        feature.categorical = n_levels[f] > 0
        words = assign_codes(
            feature, mine, n, row_weights, max_bins, lowest + f * n, highest + f * min(max_bins, n)
        )
        store_codes(feature, words, n, codes + f * n, order + f * n if keep_order else NULL)
    monitor.check()
    return ranked


def rank_sparse(
    const floating[::1] data not None,
    const int32_t[::1] rows not None,
    const int64_t[::1] starts not None,
    Py_ssize_t n,
    const double[::1] weights,
    Py_ssize_t max_bins,
    int n_threads,
    Monitor monitor not None,
):
    """The arrays are those of a valid CSC matrix of ``n`` rows, with no repeated entry."""
    cdef Py_ssize_t d = starts.shape[0] - 1, n_stored = starts[d], f, i, length, longest = 0
    if n_stored >= UINT32_MAX or (weights is not None and weights.shape[0] != n):
        raise ValueError("X must have fewer than 2^32 - 1 entries, and a row for each weight.")
    for f in range(d):
        longest = max(longest, starts[f + 1] - starts[f])
    cdef RankedTable ranked = RankedTable(n, d)
    ranked.source = data
    cdef Pool temporary = Pool()
    cdef Scratch* scratch = make_scratch(temporary, longest + 1, n_threads)
    cdef uint64_t* entries = <uint64_t*>ranked.pool.take(n_stored, 8)
    cdef uint32_t* lowest = <uint32_t*>ranked.pool.take(n_stored + d, 4)
    cdef uint32_t* highest = <uint32_t*>ranked.pool.take(n_stored + d if max_bins < n else 0, 4)
    cdef const double* row_weights = &weights[0] if weights is not None else NULL
    cdef const floating* values = &data[0] if n_stored else NULL
    cdef const int32_t* all_rows = &rows[0] if n_stored else NULL
    cdef double total = n
    if weights is not None:
        total = 0
        for i in range(n):
            total += weights[i]
    cdef Feature* feature
    cdef Scratch* mine
    cdef uint64_t* words

    cdef int team = team_size_for(SORT_WORK * n_stored, n_threads)
    for f in prange(d, nogil=True, schedule="guided", num_threads=team):
        if stopped(&monitor.pulse):
            continue
        mine = scratch + threadid()
        length = starts[f + 1] - starts[f]
        # One more item, after the stored ones, stands for all the zeros.
        mine.keys[length] = order_key(0)
        mine.weights[length] = total
        for i in range(length):
            mine.keys[i] = order_key(values[starts[f] + i])
            mine.weights[i] = row_weights[all_rows[starts[f] + i]] if row_weights != NULL else 1
            mine.weights[length] -= mine.weights[i]
        feature = ranked.table.features + f
        feature.column = <const char*>(values + starts[f])
        feature.stride = sizeof(floating)
        feature.length = length
        feature.is_float32 = floating is float
        words = assign_codes(
            feature, mine, length + (length < n), mine.weights, max_bins,
            lowest + starts[f] + f, highest + (starts[f] + f if max_bins < n else 0),
        )
        store_entries(
            feature, words, length + (length < n), all_rows + starts[f], entries + starts[f]
        )
    monitor.check()
    ranked.table.entries = entries
    index_by_row(&ranked.table, ranked.pool, n_stored)
    return ranked


# What one thread needs to rank keys.
ctypedef struct Scratch:
    uint64_t* keys
    uint64_t* words
    uint64_t* spare
    double* weights  # zero at first


cdef Scratch* make_scratch(Pool pool, Py_ssize_t n, int n_threads) except NULL:
    cdef Scratch* scratch = <Scratch*>pool.take(n_threads, sizeof(Scratch))
    cdef int thread
    for thread in range(n_threads):
        scratch[thread].keys = <uint64_t*>pool.take(n, 8)
        scratch[thread].words = <uint64_t*>pool.take(n, 8)
        scratch[thread].spare = <uint64_t*>pool.take(n, 8)
        scratch[thread].weights = <double*>pool.take(n, 8, True)
    return scratch


cdef inline uint32_t short_key(float x) noexcept nogil:
    """`order_key` in 32 bits."""
    cdef float unsigned_zero = x + <float>0
    cdef uint32_t bits
    memcpy(&bits, &unsigned_zero, 4)
    return (bits ^ (-(bits >> 31) | <uint32_t>0x80000000U)) | -<uint32_t>(x != x)


cdef uint64_t* assign_codes(
    Feature* feature, Scratch* scratch, Py_ssize_t n, const double* weights, Py_ssize_t max_bins,
    uint32_t* lowest, uint32_t* highest,
) noexcept nogil:
    """Describe the codes of n keys, and return the words (code, index) in order."""
    cdef uint64_t* words = rank_keys(scratch.keys, n, scratch.words, scratch.spare)
    cdef Py_ssize_t i, n_present = n
    cdef uint32_t last = key_of(words[n - 1])
    feature.has_missing = scratch.keys[index_of(words[n - 1])] == UINT64_MAX
    while feature.has_missing and n_present and key_of(words[n_present - 1]) == last:
        n_present -= 1
    feature.n_codes = last + 1 - feature.has_missing
    feature.lowest = feature.highest = lowest
    if feature.n_codes > max_bins and not feature.categorical:
        feature.n_codes = merge_into_bins(words, n_present, weights, max_bins)
        feature.highest = highest
        for i in range(n_present):
            highest[key_of(words[i])] = index_of(words[i])
        for i in range(n_present, n):
            words[i] = word(feature.n_codes, index_of(words[i]))
    for i in range(n_present - 1, -1, -1):
        lowest[key_of(words[i])] = index_of(words[i])
    return words


cdef uint32_t merge_into_bins(
    uint64_t* words, Py_ssize_t n, const double* weights, Py_ssize_t max_bins
) noexcept nogil:
    """Replace ranks by bins, and count the bins.

    Each bin aims at an equal share of the weight that is left, so one frequent value does not use
    up several bins. A bin ends before a value that would take it further from its aim.
    """
    cdef double remaining = 0, filled = 0, weight
    cdef Py_ssize_t i, start = 0, end, n_bins = 1
    cdef Py_ssize_t n_ranks = key_of(words[n - 1]) + 1
    for i in range(n):
        remaining += weights[index_of(words[i])] if weights != NULL else 1
    while start < n:
        end, weight = start, 0
        while end < n and key_of(words[end]) == key_of(words[start]):
            weight += weights[index_of(words[end])] if weights != NULL else 1
            end += 1
        if start and n_bins < max_bins and (
            (filled + weight / 2) * (max_bins - n_bins + 1) > remaining
            or n_ranks - key_of(words[start]) <= max_bins - n_bins
        ):
            remaining -= filled
            filled = 0
            n_bins += 1
        filled += weight
        for i in range(start, end):
            words[i] = word(n_bins - 1, index_of(words[i]))
        start = end
    return n_bins


cdef void store_codes(
    Feature* feature, const uint64_t* words, Py_ssize_t n, uint32_t* codes, uint32_t* order
) noexcept nogil:
    cdef uint8_t* narrow = <uint8_t*>codes
    cdef Py_ssize_t i
    cdef uint32_t tie = 1, longest = 1
    if feature.n_codes + feature.has_missing <= NARROW_CODES:
        feature.narrow = narrow
        feature.longest_tie = n
        for i in range(n):
            narrow[index_of(words[i])] = key_of(words[i])
        return
    feature.wide = codes
    for i in range(n):
        codes[index_of(words[i])] = key_of(words[i])
    for i in range(1, n):
        tie = (tie & -<uint32_t>(key_of(words[i]) == key_of(words[i - 1]))) + 1
        longest = max(longest, tie)
    feature.longest_tie = longest
    if order != NULL and not feature.categorical:
        feature.order = order
        for i in range(n):
            order[i] = index_of(words[i])


cdef void store_entries(
    Feature* feature, const uint64_t* words, Py_ssize_t n, const int32_t* rows, uint64_t* entries
) noexcept nogil:
    cdef Py_ssize_t i
    feature.zero_code = UINT32_MAX
    feature.longest_tie = UINT32_MAX
    feature.entries = entries
    for i in range(n):
        if index_of(words[i]) == feature.length:
            feature.zero_code = key_of(words[i])
    for i in range(n):
        if key_of(words[i]) != feature.zero_code:
            entries[feature.n_entries] = word(key_of(words[i]), rows[index_of(words[i])])
            feature.n_entries += 1


cdef int index_by_row(Table* table, Pool pool, Py_ssize_t n_stored) except -1:
    cdef int32_t* features = <int32_t*>pool.take(n_stored, 4)
    cdef uint32_t* numbers = <uint32_t*>pool.take(n_stored, 4)
    # Two ahead while counting, and one ahead while filling, which leaves the starts in place.
    cdef uint32_t* starts = <uint32_t*>pool.take(table.n_rows + 2, 4, True)
    cdef const Feature* feature
    cdef Py_ssize_t f, i, row, first
    with nogil:
        for f in range(table.n_features):
            feature = table.features + f
            for i in range(feature.n_entries):
                starts[index_of(feature.entries[i]) + 2] += 1
        for row in range(table.n_rows):
            starts[row + 2] += starts[row + 1]
        for f in range(table.n_features):
            feature = table.features + f
            first = feature.entries - table.entries
            for i in range(feature.n_entries):
                row = index_of(feature.entries[i])
                numbers[starts[row + 1]] = first + i
                starts[row + 1] += 1
                features[first + i] = f
    table.entry_features = features
    table.row_starts = starts
    table.row_entries = numbers
    return 0
