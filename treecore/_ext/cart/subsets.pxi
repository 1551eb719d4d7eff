# The best split of a categorical feature's levels into two sets. Missing is one more level.
#
# With one output and two classes or a mean, the best set is a prefix of the levels in order of
# their mean (Fisher 1958; Breiman and others 1984). Otherwise all subsets of a few levels are
# tried, and more levels are cut along several orders: their first principal component, and each
# channel.

cdef enum:
    MANY_LEVELS = 16
    MOST_CHANNEL_ORDERS = 16
    POWER_STEPS = 8


cdef bint search_levels(
    const Problem* problem, const Summary* node, Work* work, Py_ssize_t f, uint64_t seed,
    Split* split,
) noexcept nogil:
    """Improve `split`, whose score is the one to beat. Returns whether the feature varies."""
    cdef const Feature* feature = problem.table.features + f
    cdef Sequence levels
    if problem.statistic == MEDIANS:
        levels = list_levels(node, work, feature)
    else:
        levels = count_bins(problem, node, work, feature)
    cdef double penalty = level_penalty(problem, node, f, levels.n)
    split.gain = split.score + penalty
    cdef Py_ssize_t n_left = 0
    if levels.n > 1 and split.gain < node.loss - node.least_loss:
        if problem.statistic == MEDIANS:
            n_left = search_medians(problem, node, work, levels.n, seed, split)
        else:
            n_left = search_bins(problem, node, work, levels.n, seed, split)
    if n_left:
        split.feature = work.members_of = f
        split.score = split.gain - penalty
        keep_lighter_side(node, work, feature, levels.n, n_left, split)
    clear_bins(node, work, &levels)
    return levels.n > 1


cdef bint has_many_levels(const Table* table) noexcept nogil:
    cdef Py_ssize_t f
    for f in range(table.n_features):
        if table.features[f].categorical and table.features[f].n_codes > MANY_LEVELS:
            return True
    return False


cdef inline double level_penalty(
    const Problem* problem, const Summary* node, Py_ssize_t f, Py_ssize_t n_levels
) noexcept nogil:
    """A column of many levels fits noise: it competes with its gain less what splitting it into
    all its levels gains on average when it is unrelated to the target."""
    if problem.table.features[f].n_codes <= MANY_LEVELS or problem.random_cuts:
        return 0
    return (node.loss - node.loss_of_rows) * max(n_levels - 2, 0) / (node.n - 1)


# The two searches return how many levels go left, having put those first in `work.bin_codes`; or 0.

cdef Py_ssize_t search_bins(
    const Problem* problem, const Summary* node, Work* work, Py_ssize_t n, uint64_t seed,
    Split* split,
) noexcept nogil:
    cdef Sequence sequence = of_bins(work.ordered, n, NULL)
    cdef Py_ssize_t i, order, cut, first = 1, last = n - 1, n_left = 0, n_orders = 1
    cdef Py_ssize_t stride = node.n_channels + 1
    cdef bint one_mean = problem.n_outputs == 1 and node.n_channels <= 2
    cdef bint limited = (
        problem.min_leaf_rows > 1 or problem.min_leaf_weight > 0 or problem.criterion.forbids_cuts
    )
    if problem.random_cuts:
        first = last = 1 + next_below(&seed, n - 1)
    elif n <= EVERY_SUBSET and (limited or not one_mean):
        return search_subsets(problem, node, work, n, split)
    elif not one_mean and node.n_channels <= MOST_CHANNEL_ORDERS:
        n_orders += node.n_channels

    cdef const double* totals
    cdef const uint64_t* words
    for order in range(n_orders):
        if problem.random_cuts:
            for i in range(n):
                work.keys[i] = substream(seed, work.bins[i]) >> 32
        elif one_mean or order > 0:
            for i in range(n):
                totals = work.histogram + work.bins[i] * stride
                work.keys[i] = order_key(totals[order or node.n_channels] / totals[0])
        else:
            project(node, work, n)
        words = rank_keys(work.keys, n, work.words, work.spare_words)
        for i in range(n):
            work.ordered[i] = work.bins[index_of(words[i])]
        cut = scan(problem, node, work, &sequence, first, last, split)
        if cut:
            n_left = cut
            memcpy(work.bin_codes, work.ordered, n * sizeof(uint32_t))
    # After the order, so that a concave function settles ties as the built-in ones do.
    if problem.criterion.may_be_convex and 2 < n <= EVERY_SUBSET and not problem.random_cuts:
        return search_subsets(problem, node, work, n, split) or n_left
    return n_left


cdef Py_ssize_t search_subsets(
    const Problem* problem, const Summary* node, Work* work, Py_ssize_t n, Split* split
) noexcept nogil:
    cdef Py_ssize_t i, n_left = 0, last = n
    cdef Py_ssize_t subset = scan_subsets(problem, node, work, work.bins, n, split)
    for i in range(n if subset else 0):
        if subset >> i & 1:
            work.bin_codes[n_left] = work.bins[i]
            n_left += 1
        else:
            last -= 1
            work.bin_codes[last] = work.bins[i]
    return n_left


cdef void project(const Summary* node, Work* work, Py_ssize_t n) noexcept nogil:
    """Key the levels by the first principal component of their means, by power iteration."""
    cdef Py_ssize_t i, channel, _step, m = node.n_channels
    cdef double* axis = work.carried
    cdef double* following = work.carried_terms
    cdef double* excess = work.channel_excess
    cdef double weight, along, size = -1
    for i in range(n):
        weight = level_excess(node, work, i, excess)
        along = dot(excess, excess, m) / weight
        if along > size:
            size = along
            memcpy(axis, excess, m * sizeof(double))
    for _step in range(POWER_STEPS):
        memset(following, 0, m * sizeof(double))
        for i in range(n):
            weight = level_excess(node, work, i, excess)
            along = dot(excess, axis, m) / weight
            work.keys[i] = order_key(along)
            for channel in range(m):
                following[channel] += along * excess[channel]
        size = 0
        for channel in range(m):
            size = max(size, fabs(following[channel]))
        if not 0 < size < INFINITY:
            return
        for channel in range(m):
            axis[channel] = following[channel] / size


cdef inline double level_excess(
    const Summary* node, const Work* work, Py_ssize_t level, double* excess
) noexcept nogil:
    """The level's weight; and its sums, less those that the node's means would give it."""
    cdef const double* totals = work.histogram + work.bins[level] * (node.n_channels + 1)
    cdef double share = totals[0] / node.weight
    cdef Py_ssize_t channel
    for channel in range(node.n_channels):
        excess[channel] = totals[1 + channel] - share * node.channel_totals[channel]
    return totals[0]


cdef inline double dot(const double* a, const double* b, Py_ssize_t n) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t i
    for i in range(n):
        total += a[i] * b[i]
    return total


cdef Sequence list_levels(const Summary* node, Work* work, const Feature* feature) noexcept nogil:
    """Put the node's levels in `work.bins`, and each row's place among them in `row_codes`."""
    cdef Sequence rows = sort_rows(node, work, feature)
    cdef Py_ssize_t i, n = 0
    for i in range(rows.n):
        n += i == 0 or code_at(&rows, i) != work.bins[n - 1]
        work.bins[n - 1] = code_at(&rows, i)
        work.row_codes[rows.items[i]] = n - 1
    return of_rows(work.bins, n, NULL, NULL)


cdef Py_ssize_t search_medians(
    const Problem* problem, const Summary* node, Work* work, Py_ssize_t n, uint64_t seed,
    Split* split,
) noexcept nogil:
    cdef Sequence rows = of_rows(work.ordered, node.n, NULL, work.row_codes)
    cdef uint32_t* place_of = work.level_places
    cdef Py_ssize_t output, i, first = 1, last = node.n - 1, n_left = 0
    cdef uint32_t random_cut = 1 + next_below(&seed, n - 1)
    cdef const uint64_t* words
    for output in range(1 if problem.random_cuts else problem.n_outputs):
        if not problem.random_cuts:
            median_preferences(problem, node, work, output, work.row_codes, n, work.terms)
        for i in range(n):
            work.keys[i] = (
                substream(seed, work.bins[i]) >> 32 if problem.random_cuts
                else order_key(work.terms[i])
            )
        words = rank_keys(work.keys, n, work.words, work.spare_words)
        for i in range(n):
            place_of[index_of(words[i])] = i
        for i in range(node.n):
            work.words[i] = word(place_of[work.row_codes[node.rows[i]]], node.rows[i])
        words = sort_words(work.words, work.spare_words, node.n, bit_length(n))
        for i in range(node.n):
            work.ordered[i] = index_of(words[i])
            if problem.random_cuts and key_of(words[i]) < random_cut:
                first = last = i + 1
        if scan(problem, node, work, &rows, first, last, split):
            n_left = place_of[split.high_code]
            for i in range(n):
                work.bin_codes[place_of[i]] = work.bins[i]
    return n_left


cdef void keep_lighter_side(
    const Summary* node, Work* work, const Feature* feature, Py_ssize_t n, Py_ssize_t n_left,
    Split* split,
) noexcept nogil:
    """List the levels of the lighter side, so that any level not seen here takes the heavier."""
    cdef Py_ssize_t i, n_members = 0
    split.members_go_right = split.missing_left = 2 * split.left_weight > node.weight
    for i in range(n):
        if work.bin_codes[i] == feature.n_codes:
            split.missing_left = i < n_left
        elif (i >= n_left) == split.members_go_right:
            work.words[n_members] = word(work.bin_codes[i], 0)
            n_members += 1
    cdef const uint64_t* words = sort_words(
        work.words, work.spare_words, n_members, bit_length(feature.n_codes)
    )
    for i in range(n_members):
        work.members[i] = key_of(words[i])
    work.n_members = n_members
