# A node's weight, value and impurity, and what the split search reads about its targets.

# Relative to the terms that a gain is computed from: well above the rounding of their sums.
cdef double TIE = 1e-12


cdef void summarize(const Problem* problem, Work* work) noexcept nogil:
    """Fill in `work.summary` from its rows."""
    cdef Summary* node = &work.summary
    cdef Py_ssize_t i, count, n_draws = 0
    cdef double weight = 0
    if problem.counts != NULL:
        for i in range(node.n):
            count = problem.counts[node.rows[i]]
            node.weights[i] = problem.multiples[count]
            n_draws += count
        weight = n_draws * problem.multiples[1]
    elif problem.weights != NULL:
        for i in range(node.n):
            node.weights[i] = problem.weights[node.rows[i]]
            weight += node.weights[i]
    elif counts_classes(problem):
        for i in range(node.n):
            node.weights[i] = 1
    node.weight = weight if problem.weights != NULL else node.n
    node.loss = 0
    node.varies = False
    if counts_classes(problem):
        summarize_classes(problem, node)
        if problem.targets_by_row != NULL:
            center_classes(problem, node)
    elif problem.targets_by_row != NULL:
        summarize_outputs(problem, node)
    elif problem.criterion == ABSOLUTE:
        summarize_medians(problem, work)
        node.tolerance = TIE * node.loss
    else:
        summarize_means(problem, node, <double*>work.keys)


cdef void summarize_means(const Problem* problem, Summary* node, double* y) noexcept nogil:
    cdef const double* weights = node.weights if problem.weights != NULL else NULL
    cdef Py_ssize_t output, i, n = node.n, stride = problem.n_outputs + 1
    cdef const double* targets
    cdef tc_moments moments
    cdef double weight
    node.n_channels = problem.n_outputs
    node.tolerance = 0
    for output in range(problem.n_outputs):
        targets = problem.y + output * problem.table.n_rows
        for i in range(n):
            y[i] = targets[node.rows[i]]
        moments = problem.on_gains.moments(y, weights, n, node.weight)
        node.moments[output] = moments
        node.channel_totals[output] = moments.drift * node.weight
        node.varies |= moments.varies
        if problem.criterion != POISSON:
            node.loss += moments.loss
            node.tolerance += TIE * moments.loss
        elif moments.varies:
            node.loss += half_deviance(y, weights, n, moments)
            node.tolerance += TIE * sqrt(moments.loss * node.weight) / 16
        if problem.counts_bins and (moments.varies or stride > 2):
            for i in range(n):
                weight = weights[i] if weights != NULL else 1
                node.items[i * stride] = weight
                node.items[i * stride + 1 + output] = weight * (y[i] - moments.center)


cdef double half_deviance(
    const double* y, const double* weights, Py_ssize_t n, tc_moments moments
) noexcept nogil:
    cdef double mean = moments.center + moments.drift, total = 0, excess, term
    cdef Py_ssize_t i
    for i in range(n):
        excess = y[i] - moments.center - moments.drift
        term = y[i] * log1p(excess / mean) - excess if y[i] > 0 and excess > -mean else -excess
        total += term * weights[i] if weights != NULL else term
    return max(total, 0.0)


cdef void summarize_classes(const Problem* problem, Summary* node) noexcept nogil:
    cdef Py_ssize_t output, label, i, n = node.n, n_classes = problem.n_classes, n_channels = 0
    cdef const int32_t* labels
    cdef int32_t* channel_of
    cdef int32_t* channels
    cdef double* totals
    cdef double total
    for output in range(problem.n_outputs):
        labels = problem.labels + output * problem.table.n_rows
        channels = node.item_channels + output * n
        channel_of = node.channel_of + output * n_classes
        # Counted by class, then moved down over the classes that are absent.
        totals = node.channel_totals + n_channels
        memset(totals, 0, n_classes * sizeof(double))
        for i in range(n):
            channels[i] = labels[node.rows[i]]
        problem.on_rows.add_totals(channels, node.weights, n, n_classes, totals)
        node.first_channel[output] = n_channels
        for label in range(n_classes):
            channel_of[label] = n_channels
            node.channel_totals[n_channels] = total = totals[label]
            n_channels += total > 0
        if n_channels - node.first_channel[output] > 1:
            node.varies = True
            for i in range(node.first_channel[output], n_channels):
                total = node.channel_totals[i]
                if problem.criterion == GINI:
                    node.loss += total * (node.weight - total)
                else:
                    node.loss += total * log(node.weight / total)
        if problem.counts_bins and (output or channel_of[n_classes - 1] < n_classes - 1):
            for i in range(n):
                channels[i] = channel_of[channels[i]]
    node.first_channel[problem.n_outputs] = node.n_channels = n_channels
    finish_classes(problem, node)


cdef inline void finish_classes(const Problem* problem, Summary* node) noexcept nogil:
    cdef Py_ssize_t i, n_channels = node.n_channels
    node.tolerance = TIE * node.weight * problem.n_outputs / 8
    if problem.criterion == GINI:
        node.loss /= node.weight
    else:
        node.tolerance *= 1 + fabs(log(node.weight)) / 8
        for i in range(n_channels):
            node.channel_terms[i] = node.channel_totals[i] * log(node.channel_totals[i])
    if problem.directions != NULL:
        # Constraints need two classes, and bound the fraction of the second.
        node.moments[0].center = 0
        node.moments[0].drift = 0
        if node.channel_of[1] < n_channels:
            node.moments[0].drift = node.channel_totals[n_channels - 1] / node.weight
    # What is lost in the rounding of the node's weight cannot guide a split.
    node.varies &= node.loss > node.tolerance
