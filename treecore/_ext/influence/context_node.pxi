# A node of the CART builder, as context CART needs it: weights, targets and coarse codes.

cdef enum:
    NARROW_CODES = 256

# The places of a node's rows, in the order of a feature.
ctypedef struct Order:
    const Feature* feature
    const uint32_t* rows
    const uint32_t* places


cdef void share_out(
    Task task, Py_ssize_t n_tasks, Node* node, Scratch* team, int n_threads
) noexcept nogil:
    cdef Py_ssize_t index
    if n_threads == 1:
        for index in range(n_tasks):
            if not stopped(node.pulse):
                task(node, team, index)
        return
    for index in prange(n_tasks, schedule="dynamic", num_threads=team_size(n_threads)):
        if not stopped(node.pulse):
            task(node, team + threadid(), index)


cdef void read_targets(Node* node) noexcept nogil:
    """Fill in the rows' weights and targets, the channels, and v of the penalty."""
    cdef const Problem* problem = node.problem
    cdef const Summary* summary = node.summary
    cdef const uint32_t* rows = summary.rows
    cdef Py_ssize_t i, output, column, n = node.n
    cdef double center, drift, squares = 0
    for i in range(n):
        node.place_of[rows[i]] = i
        node.weights[i] = weight_of(problem, rows[i])
        squares += node.weights[i] * node.weights[i]
    # Without signal, a line gains the impurity times the mean weight of a unit of weight.
    node.screen.v = summary.loss / summary.weight * (squares / summary.weight)
    for output in range(problem.n_outputs):
        column = output * problem.table.n_rows
        if counts_classes(problem):
            for i in range(n):
                node.channels[output * n + i] = summary.channel_of[
                    output * problem.n_classes + problem.labels[column + rows[i]]
                ]
            continue
        center, drift = summary.moments[output].center, summary.moments[output].drift
        for i in range(n):
            node.residuals[output * n + i] = node.weights[i] * (
                problem.y[column + rows[i]] - center - drift
            )
    if counts_classes(problem):
        node.screen.n_channels = summary.n_channels
        node.screen.n_weights, node.screen.first_scored = summary.first_channel[1], 0
    elif problem.labels != NULL:
        # Two classes are a mean to the sweep, but counting them takes one addition and not two.
        for i in range(n):
            node.channels[i] = problem.labels[rows[i]]
        node.screen.n_channels, node.screen.n_weights, node.screen.first_scored = 2, 2, 1
    else:
        node.screen.n_channels = problem.n_outputs + 1
        node.screen.n_weights = node.screen.first_scored = 1


cdef uint64_t* sort_node(const Node* node, Scratch* scratch, Py_ssize_t f) noexcept nogil:
    """Words of (the builder's code, place) in order, in ``words`` or ``spare``. NaN is last."""
    cdef Feature feature = node.problem.table.features[f]
    cdef const uint32_t* rows = node.problem.lists[f]
    cdef uint64_t* words = scratch.words
    cdef Py_ssize_t i
    if rows != NULL:
        rows += node.summary.start
        for i in range(node.n):
            words[i] = word(code_of(&feature, rows[i]), node.place_of[rows[i]])
        return words
    rows = node.summary.rows
    for i in range(node.n):
        words[i] = word(code_of(&feature, rows[i]), i)
    return sort_words(words, scratch.spare, node.n, bit_length(feature.n_codes))


cdef inline uint8_t octile(double below, double weight, double total) noexcept nogil:
    """That of the middle of a run of equal values."""
    return min(<int>(OCTILES / 2 * (2 * below + weight) / total), OCTILES - 1)


cdef void code_feature(Node* node, Scratch* scratch, Py_ssize_t f) noexcept nogil:
    cdef const Feature* feature = node.problem.table.features + f
    if feature.narrow != NULL and not feature.categorical and feature.n_codes < 8 * node.n:
        code_by_counting(node, f)
        return
    cdef const uint32_t* rows = node.problem.lists[f]
    cdef const uint32_t* place_of = node.place_of
    cdef const uint64_t* words = NULL
    cdef uint32_t* places = scratch.places
    cdef Py_ssize_t i, n = node.n, n_present = n
    if rows != NULL and not feature.categorical:
        rows += node.summary.start
        for i in range(n):
            places[i] = place_of[rows[i]]
    else:
        words = sort_node(node, scratch, f)
        for i in range(n):
            places[i] = index_of(words[i])

    cdef Order order = Order(feature, node.summary.rows, places)
    cdef uint8_t* codes = node.codes + f * n
    while n_present and key_at(order, n_present - 1) == feature.n_codes:
        n_present -= 1
        codes[places[n_present]] = OCTILES
    node.columns[f].varies = key_at(order, 0) != key_at(order, n - 1)
    node.columns[f].has_missing = n_present < n
    node.columns[f].n_lines = 0
    if feature.categorical and code_levels(node, f, words, n_present):
        return
    if node.problem.weights == NULL:
        code_in_order(order, n_present, NULL, codes)
        return
    cdef const double* weights = node.weights
    cdef double* below = scratch.below
    cdef double total = 0
    for i in range(n_present):
        below[i] = total
        total += weights[places[i]]
    below[n_present] = total
    code_in_order(order, n_present, below, codes)


cdef void code_by_counting(Node* node, Py_ssize_t f) noexcept nogil:
    cdef const Feature* feature = node.problem.table.features + f
    cdef const uint8_t* narrow = feature.narrow
    cdef const uint32_t* rows = node.summary.rows
    cdef uint8_t* codes = node.codes + f * node.n
    cdef Py_ssize_t i, n = node.n, n_seen = 0
    cdef double[NARROW_CODES + 1] weights
    cdef uint8_t[NARROW_CODES + 1] octiles
    cdef double total = 0, below = 0
    for i in range(feature.n_codes + 1):
        weights[i] = 0
    for i in range(n):
        codes[i] = narrow[rows[i]]
        weights[codes[i]] += node.weights[i]
    for i in range(feature.n_codes):
        total += weights[i]
        n_seen += weights[i] > 0
    for i in range(feature.n_codes if n_seen else 0):
        octiles[i] = octile(below, weights[i], total)
        below += weights[i]
    octiles[feature.n_codes] = OCTILES
    for i in range(n):
        codes[i] = octiles[codes[i]]
    node.columns[f].has_missing = weights[feature.n_codes] > 0
    node.columns[f].varies = n_seen + node.columns[f].has_missing > 1
    node.columns[f].n_lines = 0


cdef inline uint32_t key_at(Order order, Py_ssize_t i) noexcept nogil:
    return code_of(order.feature, order.rows[order.places[i]])


cdef inline double weight_before(const double* below, Py_ssize_t i) noexcept nogil:
    return below[i] if below != NULL else i


cdef void code_in_order(
    Order order, Py_ssize_t n, const double* below, uint8_t* codes
) noexcept nogil:
    """Only the run of equal values that holds the end of an octile needs a look."""
    cdef Py_ssize_t i, code, end, low, high, half, start = 0
    cdef double limit
    cdef uint32_t key
    for code in range(OCTILES):
        if start == n:
            return
        limit = (code + 1) * weight_before(below, n) / OCTILES
        low, high = start, n - start
        while high > 1:
            half = high >> 1
            low += half * (weight_before(below, low + half) <= limit)
            high -= half
        key, high = key_at(order, low), low + 1
        while low > start and key_at(order, low - 1) == key:
            low -= 1
        while high < n and key_at(order, high) == key:
            high += 1
        end = high
        if weight_before(below, low) + weight_before(below, high) >= 2 * limit:
            end = low if code + 1 < OCTILES else high
        for i in range(start, end):
            codes[order.places[i]] = code
        start = end


cdef bint code_levels(
    Node* node, Py_ssize_t f, const uint64_t* words, Py_ssize_t n_present
) noexcept nogil:
    """Spread a few levels over the octiles and return True, or give many levels their lines."""
    cdef Py_ssize_t i, level = -1, n_levels = 0
    for i in range(n_present):
        n_levels += i == 0 or key_of(words[i]) != key_of(words[i - 1])
    cdef bint are_few = n_levels <= OCTILES
    cdef Py_ssize_t n_lines = OCTILES if are_few else min(n_levels, MOST_LINES - 1)
    cdef uint8_t* lines = (node.codes if are_few else node.levels) + f * node.n
    cdef uint8_t line = 0
    for i in range(n_present):
        if i == 0 or key_of(words[i]) != key_of(words[i - 1]):
            level += 1
            line = level * n_lines // n_levels
        lines[index_of(words[i])] = line
    for i in range(n_present, node.n):
        lines[index_of(words[i])] = n_lines
    node.columns[f].n_lines = 0 if are_few else <int32_t>n_lines + 1
    return are_few
