# Score the cuts of an ordered sequence of rows or bins, and keep the best.
#
# Every criterion works in two steps over a block of cuts: running sums, then a vectorised function
# that turns them into gains (the drop in weight x impurity). Whether a cut is allowed, and does not
# separate equal values, is looked up only if its gain would win.

# A side that is on a limit, but for rounding, is within it.
cdef double SLACK = 1e-12


cdef Py_ssize_t scan(
    const Problem* problem, const Summary* node, Work* work, const Sequence* sequence,
    Py_ssize_t first, Py_ssize_t last, Split* best,
) noexcept nogil:
    """Try the cuts that put from `first` to `last` items on the left.

    If one beats `best.gain`, update `best` and return its number of items; otherwise return 0.
    """
    cdef Py_ssize_t cut
    if sequence.of_bins:
        score_bins(problem, node, work, sequence.items, last, False)
        cut = choose(problem, node, work, sequence, 0, first - 1, last, best)
    else:
        cut = scan_rows(
            problem, node, work, sequence,
            max(first, problem.min_leaf_rows), min(last, node.n - problem.min_leaf_rows), best,
        )
    if cut:
        best.low_code = code_at(sequence, cut - 1)
        best.high_code = code_at(sequence, cut)
    return cut


cdef Py_ssize_t scan_subsets(
    const Problem* problem, const Summary* node, Work* work, const uint32_t* bins, Py_ssize_t n,
    Split* best,
) noexcept nogil:
    """Like `scan`, over every way to split n bins. Returns the left side as a mask."""
    cdef Sequence sequence = Sequence(bins, n, True, NULL, NULL, 0)
    score_bins(problem, node, work, bins, n - 1, True)
    cdef Py_ssize_t cut = choose(problem, node, work, &sequence, 0, 1, 1 << (n - 1), best)
    return cut - 1 if cut else 0


cdef Py_ssize_t scan_rows(
    const Problem* problem, const Summary* node, Work* work, const Sequence* sequence,
    Py_ssize_t first, Py_ssize_t last, Split* best,
) noexcept nogil:
    cdef Py_ssize_t start = 0, n, skipped, cut = 0
    cdef const uint32_t* rows
    cdef const double* weights = problem.weights
    cdef double passed = 0
    if first > last:
        return 0
    if problem.criterion == SQUARED and problem.n_outputs == 1:
        return scan_mean(problem, node, work, sequence, first, last, best)
    if problem.counts != NULL:
        weights = &problem.multiples[0]
    if problem.criterion == ABSOLUTE:
        absolute_gains(problem, node, work, sequence.items)
    else:
        memset(work.carried, 0, (node.n_channels + 1) * sizeof(double))
        if problem.criterion == ENTROPY:
            memcpy(work.carried_terms, node.channel_terms, node.n_channels * sizeof(double))
    while start < last:
        rows = sequence.items + start
        n = min(<Py_ssize_t>BLOCK, last - start)
        skipped = max(first - 1 - start, 0)
        problem.on_gains.running_weights(
            rows, n, weights, problem.counts, passed, work.weights, work.left
        )
        passed = work.left[n - 1]
        if problem.criterion == ABSOLUTE:
            memcpy(work.gains, work.all_gains + start, n * sizeof(double))
        elif problem.targets_by_row != NULL:
            score_outputs(problem, node, work, rows, n, start == 0)
        elif problem.criterion == GINI:
            score_gini(problem, node, work, rows, n)
        elif problem.criterion == ENTROPY:
            score_entropy(problem, node, work, rows, n)
        else:
            score_means(problem, node, work, rows, n)
        if skipped < n:
            cut = max(cut, choose(problem, node, work, sequence, start, skipped, n, best))
        start += n
    return cut


cdef inline Py_ssize_t scan_mean(
    const Problem* problem, const Summary* node, Work* work, const Sequence* sequence,
    Py_ssize_t first, Py_ssize_t last, Split* best,
) noexcept nogil:
    """The commonest case. Most blocks are seen to have no better cut, and get no gains."""
    cdef tc_row_values values = tc_row_values(
        problem.y, problem.two_labels, problem.weights, problem.counts, &problem.multiples[0]
    )
    cdef Py_ssize_t start = 0, n, skipped, cut = 0
    cdef double[2] before = [0, 0]
    while start < last:
        n = min(<Py_ssize_t>BLOCK, last - start)
        skipped = max(first - 1 - start, 0)
        if problem.on_gains.running_squared(
            sequence.items + start, n, &values, node.moments, node.weight, best.gain, before,
            work.left, work.sums,
        ) and skipped < n:
            clear_gains(work, n)
            add_channel(problem, node, work, 0, n)
            cut = max(cut, choose(problem, node, work, sequence, start, skipped, n, best))
        before[0], before[1] = work.left[n - 1], work.sums[n - 1]
        start += n
    return cut


cdef inline void clear_gains(Work* work, Py_ssize_t n) noexcept nogil:
    memset(work.gains, 0, ((n + 7) & -8) * sizeof(double))


cdef inline void score_means(
    const Problem* problem, const Summary* node, Work* work, const uint32_t* rows, Py_ssize_t n
) noexcept nogil:
    cdef const double* weights = work.weights if problem.weights != NULL else NULL
    cdef Py_ssize_t output
    clear_gains(work, n)
    for output in range(problem.n_outputs):
        problem.on_gains.running_sums(
            rows, n, problem.y + output * problem.table.n_rows, weights,
            node.moments[output].center, work.carried[output], work.sums,
        )
        work.carried[output] = work.sums[n - 1]
        add_channel(problem, node, work, output, n)


cdef inline void add_channel(
    const Problem* problem, const Summary* node, Work* work, Py_ssize_t channel, Py_ssize_t n
) noexcept nogil:
    """Add one channel's part of the gains, from its sums in `work.sums`."""
    cdef double total = node.channel_totals[channel]
    cdef const tc_moments* moments
    if problem.criterion == ENTROPY:
        problem.on_gains.add_split_entropy(work.sums, n, total, 1, work.gains)
    elif problem.criterion == POISSON:
        moments = node.moments + channel
        if moments.varies:
            problem.on_gains.add_poisson(
                work.sums, work.left, n, node.weight, moments.center, moments.drift, work.gains
            )
    else:
        problem.on_gains.add_squared(
            work.sums, work.left, n, node.weight, total / node.weight, work.gains
        )


cdef void score_gini(
    const Problem* problem, const Summary* node, Work* work, const uint32_t* rows, Py_ssize_t n
) noexcept nogil:
    """A row changes one class's weight on each side, so a cut costs O(1) for any class count."""
    cdef const double* totals = node.channel_totals
    cdef const double* weights = work.weights if problem.weights != NULL else NULL
    cdef double* passed = work.carried
    cdef double* squares_left = work.sums
    cdef double* squares_right = work.more_sums
    cdef const int32_t* labels
    cdef const int32_t* channel_of
    cdef Py_ssize_t output, channel, i
    cdef double on_left, on_right, squares, weight, both
    clear_gains(work, n)
    for output in range(problem.n_outputs):
        labels = problem.labels + output * problem.table.n_rows
        channel_of = node.channel_of + output * problem.n_classes
        # Summed afresh for each block, so that rounding errors do not pile up.
        on_left = on_right = squares = 0
        for channel in range(node.first_channel[output], node.first_channel[output + 1]):
            on_left += passed[channel] * passed[channel]
            on_right += (totals[channel] - passed[channel]) * (totals[channel] - passed[channel])
            squares += totals[channel] * totals[channel]
        for i in range(n):
            channel = channel_of[labels[rows[i]]]
            weight = weights[i] if weights != NULL else 1
            both = 2 * passed[channel] + weight
            passed[channel] += weight
            on_left += weight * both
            on_right -= weight * (2 * totals[channel] - both)
            squares_left[i] = on_left
            squares_right[i] = on_right
        problem.on_gains.add_gini(
            squares_left, squares_right, work.left, n, node.weight, squares, work.gains
        )


cdef void score_entropy(
    const Problem* problem, const Summary* node, Work* work, const uint32_t* rows, Py_ssize_t n
) noexcept nogil:
    """As for Gini; a class's term is f(weight on the left) + f(on the right), f(x) = x ln x."""
    cdef const double* weights = work.weights if problem.weights != NULL else NULL
    cdef double* passed = work.carried
    cdef double* class_terms = work.carried_terms
    cdef const int32_t* labels
    cdef const int32_t* channel_of
    cdef Py_ssize_t output, channel, i
    cdef double terms
    clear_gains(work, n)
    problem.on_gains.add_split_entropy(work.left, n, node.weight, -problem.n_outputs, work.gains)
    for output in range(problem.n_outputs):
        labels = problem.labels + output * problem.table.n_rows
        channel_of = node.channel_of + output * problem.n_classes
        terms = 0
        for channel in range(node.first_channel[output], node.first_channel[output + 1]):
            terms += class_terms[channel] - node.channel_terms[channel]
        for i in range(n):
            work.cut_channels[i] = channel = channel_of[labels[rows[i]]]
            passed[channel] += weights[i] if weights != NULL else 1
            work.sums[i] = passed[channel]
            work.more_sums[i] = node.channel_totals[channel] - passed[channel]
        problem.on_gains.entropy_terms(work.sums, work.more_sums, n, work.terms)
        for i in range(n):
            channel = work.cut_channels[i]
            terms += work.terms[i] - class_terms[channel]
            class_terms[channel] = work.terms[i]
            work.gains[i] += terms
    if problem.directions != NULL:
        problem.on_gains.running_sums(
            rows, n, problem.y, weights, 0, passed[node.n_channels], work.sums
        )
        passed[node.n_channels] = work.sums[n - 1]


cdef inline void score_bins(
    const Problem* problem, const Summary* node, Work* work, const uint32_t* bins, Py_ssize_t n,
    bint subsets,
) noexcept nogil:
    """The gain of each prefix of n bins, or each subset of them. The last channel's sums stay
    where monotonic constraints can need them."""
    cdef Py_ssize_t channel, stride = node.n_channels + 1, n_cuts = 1 << n if subsets else n
    accumulate(work.histogram, stride, bins, n, subsets, work.left)
    if problem.min_leaf_rows > 1:
        accumulate(work.bin_rows, 1, bins, n, subsets, work.left_rows)
    if node.n_channels > 1 and problem.criterion in (SQUARED, GINI) and not subsets:
        score_channels(node, work, bins, n)
        return
    clear_gains(work, n_cuts)
    if problem.criterion == ENTROPY:
        problem.on_gains.add_split_entropy(
            work.left, n_cuts, node.weight, -problem.n_outputs, work.gains
        )
    for channel in range(node.n_channels):
        accumulate(work.histogram + 1 + channel, stride, bins, n, subsets, work.sums)
        add_channel(problem, node, work, channel, n_cuts)


cdef inline void accumulate(
    const double* histogram, Py_ssize_t stride, const uint32_t* bins, Py_ssize_t n, bint subsets,
    double* out,
) noexcept nogil:
    cdef Py_ssize_t i, subset
    cdef double total = 0
    if subsets:
        out[0] = 0
        for i in range(n):
            for subset in range(1 << i):
                out[subset | 1 << i] = out[subset] + histogram[bins[i] * stride]
    else:
        for i in range(n):
            total += histogram[bins[i] * stride]
            out[i] = total


cdef inline Py_ssize_t choose(
    const Problem* problem, const Summary* node, Work* work, const Sequence* sequence,
    Py_ssize_t start, Py_ssize_t begin, Py_ssize_t end, Split* best,
) noexcept nogil:
    """Take the first of the best allowed gains[begin:end], if it beats `best`.

    Entry i is the cut after item start + i. Returns start + i + 1, or 0.
    """
    cdef double* gains = work.gains
    cdef double bar = best.gain + node.tolerance
    cdef double top = problem.on_gains.largest(gains + begin, end - begin)
    if not top > bar:
        return 0
    cdef Py_ssize_t i = begin + problem.on_gains.first_at_least(gains + begin, top - node.tolerance)
    if gains[i] < top or not is_allowed(problem, node, work, sequence, start, i):
        top = -INFINITY
        for i in range(begin, end):
            if gains[i] > top and gains[i] >= best.gain:
                if is_allowed(problem, node, work, sequence, start, i):
                    top = gains[i]
                else:
                    gains[i] = -INFINITY
        if not top > bar:
            return 0
        i = begin + problem.on_gains.first_at_least(gains + begin, top - node.tolerance)
    best.gain = top
    best.left_weight = work.left[i]
    if problem.directions != NULL:
        side_values(problem, node, work, start, i, &best.left_value, &best.right_value)
    return start + i + 1


cdef inline bint is_allowed(
    const Problem* problem, const Summary* node, const Work* work, const Sequence* sequence,
    Py_ssize_t start, Py_ssize_t i,
) noexcept nogil:
    cdef double left, right, slack
    if not sequence.of_bins:
        if code_at(sequence, start + i) == code_at(sequence, start + i + 1):
            return False
    elif problem.min_leaf_rows > 1:
        if min(work.left_rows[i], node.n - work.left_rows[i]) < problem.min_leaf_rows:
            return False
    if problem.min_leaf_weight > 0:
        if min(work.left[i], node.weight - work.left[i]) < problem.min_leaf_weight * (1 - SLACK):
            return False
    # As in scikit-learn, a free feature may cross the node's bounds: its values are clipped.
    if sequence.direction == 0:
        return True
    side_values(problem, node, work, start, i, &left, &right)
    slack = SLACK * fabs(left - right)
    return (
        node.lower - slack <= min(left, right)
        and max(left, right) <= node.upper + slack
        and ((left - right) * sequence.direction <= 0 or work.gains[i] <= node.tolerance)
    )


cdef inline void side_values(
    const Problem* problem, const Summary* node, const Work* work, Py_ssize_t start, Py_ssize_t i,
    double* left, double* right,
) noexcept nogil:
    cdef tc_moments moments = node.moments[0]
    if problem.criterion == ABSOLUTE:
        left[0] = moments.center + work.left_medians[start + i]
        right[0] = moments.center + work.right_medians[start + i]
    else:
        left[0] = moments.center + work.sums[i] / work.left[i]
        right[0] = moments.center + (
            (moments.drift * node.weight - work.sums[i]) / (node.weight - work.left[i])
        )
