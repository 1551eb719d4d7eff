# What a node's histogram says of each feature: an upper bound on its gain.
#
# A difference of sums is inexact, and useless where weights are of very different size. So a
# bound allows for its rounding, and the ordinary search skips the features whose bounds cannot win.
# Unless it reads `tallies`, the tree is the one that would grow without histograms.

# With a smaller weight or loss, the squares in a bound could underflow.
cdef double LEAST_SCALE = 1e-60


cdef void summarize_and_bound(
    const Growth* growth, Task* task, int thread, int n_threads
) noexcept nogil:
    """`summarize`; and if the node is worth a histogram, give the thread's work its `shelf`."""
    cdef const Histograms* plan = growth.histograms
    cdef Work* work = growth.team + thread
    cdef Summary* node = &work.summary
    cdef Shelf* shelf = plan.shelves + thread
    cdef bint is_usable = task.histogram != NULL
    work.shelf = NULL
    node.tally = NULL
    if is_usable and plan.are_tallies:
        is_usable = summarize_tally(&growth.problem, plan, task.histogram, node)
    if not (is_usable and plan.are_tallies):
        summarize(&growth.problem, work)
    if not (wants_histogram(growth, task) and node.varies):
        return
    if task.histogram == NULL:
        task.histogram = borrow(shelf)
        if task.histogram == NULL:
            return
    cdef Origin* origin = &task.histogram.origin
    if not is_usable or is_worn(origin, node):
        origin.center = 0 if counts_classes(&growth.problem) else node.moments[0].center
        origin.reach = move_rows(growth, task, NULL, n_threads)
        origin.weight = 0
    if origin.weight == 0:
        measure_origin(&growth.problem, node, origin)
    work.shelf, shelf.cells = shelf, task.histogram.cells
    if plan.are_tallies:
        node.tally = shelf
    n_threads = team_for(growth, n_threads)
    cdef Py_ssize_t part, n_parts = min(n_threads, plan.n_groups)
    if n_parts == 1:
        bound_groups(growth, origin, shelf, node, work, 0, plan.n_groups)
    else:
        for part in prange(n_parts, schedule="static", num_threads=team_size(n_threads)):
            bound_groups(
                growth, origin, shelf, node, work + threadid(), plan.n_groups * part // n_parts,
                plan.n_groups * (part + 1) // n_parts,
            )
    # One is kept free, lest the nodes that wait hold them all.
    if shelf.free == NULL:
        drop_histogram(growth, task, thread)


cdef inline bint is_worn(const Origin* origin, const Summary* node) noexcept nogil:
    """Even noise gains a few times the loss of one row. Once the slack of a far larger node nears
    that, its histogram no longer tells features apart."""
    return 4 * origin.slack * node.n > node.loss and 256 * node.loss * node.n < origin.size


cdef void measure_origin(
    const Problem* problem, const Summary* node, Origin* origin
) noexcept nogil:
    """A side's sums take at most three roundings for each row, and one for each code.

    An error in a side's weight, or in a sum over `reach`, changes a squared error's gain by a small
    multiple of reach² times as much; an entropy's by a small multiple of -ln(DBL_EPSILON). Those
    multiples also cover a side so light that the error hides it.
    """
    cdef double scale = origin.reach * origin.reach if problem.criterion.form == QUADRATIC else 4
    origin.error = 2 * (node.n + NARROW_CODES) * DBL_EPSILON * node.weight
    origin.slack = 64 * origin.error * scale
    origin.weight, origin.size = node.weight, node.n * node.loss


cdef void bound_groups(
    const Growth* growth, const Origin* origin, Shelf* shelf, const Summary* node, Work* work,
    Py_ssize_t first, Py_ssize_t end,
) noexcept nogil:
    cdef const Problem* problem = &growth.problem
    cdef const Histograms* plan = growth.histograms
    cdef double* ordered = plan.sorted_cells[work.thread]
    cdef const tc_group* group
    cdef const double* cells
    cdef double[GROUP] bounds
    cdef double[GROUP] penalties
    cdef double error = origin.error, slack = origin.slack, lightest = 1
    cdef Py_ssize_t g, k, n_levels
    cdef tc_parent parent
    if min(node.weight, node.loss) < LEAST_SCALE:
        slack = INFINITY
    describe_parent(problem, node, origin.center, plan.n_pairs, &parent)
    parent.is_tally, parent.n_rows = plan.are_tallies, node.n
    if problem.weights != NULL:
        lightest = problem.multiples[1] if problem.counts != NULL else 0
    cdef double limit = max(problem.min_leaf_weight * (1 - SLACK), problem.min_leaf_rows * lightest)
    for g in range(first, end):
        group = plan.groups + g
        cells = shelf.cells + group.start * plan.n_pairs
        parent.least = max(limit - 2 * error, 2 * error)
        parent.fewest_rows = problem.min_leaf_rows
        memset(penalties, 0, sizeof(penalties))
        if group.categorical:
            # Under a limit, the best subset need not be a prefix of the order.
            parent.least, parent.fewest_rows = 2 * error, 1
            for k in range(group.n_features):
                n_levels = sort_levels(cells + 2 * k, group.n_codes, &parent, work, ordered + 2 * k)
                penalties[k] = level_penalty(problem, node, group.features[k], n_levels)
            cells = ordered
        plan.kernels.bound(
            cells, group.n_codes, group.has_missing and not group.categorical, &parent, bounds
        )
        for k in range(group.n_features):
            shelf.bounds[group.features[k]] = bounds[k] - penalties[k] + slack


cdef void describe_parent(
    const Problem* problem, const Summary* node, double center, int n_pairs, tc_parent* parent
) noexcept nogil:
    cdef Py_ssize_t label
    parent.n_pairs, parent.weight, parent.bar = n_pairs, node.weight, 0
    parent.of_classes = counts_classes(problem)
    parent.entropy = problem.criterion.form == LOGARITHMIC
    memset(parent.totals, 0, 2 * n_pairs * sizeof(double))
    if not parent.of_classes:
        parent.totals[1] = (node.moments[0].center - center + node.moments[0].drift) * node.weight
        return
    for label in range(problem.n_classes):
        parent.totals[label] = class_total(problem, node, 0, label)


cdef Py_ssize_t sort_levels(
    const double* cells, Py_ssize_t n_codes, const tc_parent* parent, Work* work, double* out
) noexcept nogil:
    """Copy one feature's cells in order of their mean. Returns how many surely hold a row."""
    cdef Py_ssize_t i, pair, n = 0, n_present = 0, pair_size = n_codes * CODE_SIZE
    cdef Py_ssize_t second = pair_size if parent.is_tally else 1
    cdef const double* cell
    cdef double weight
    cdef uint32_t[NARROW_CODES] codes
    # A group has the codes of its largest feature, so many cells are empty. Those go first.
    for i in range(n_codes):
        cell = cells + i * CODE_SIZE
        weight = cell[0] + cell[second] * parent.of_classes
        n_present += weight > parent.least
        work.keys[n] = order_key(cell[second] / max(weight, DBL_EPSILON * parent.least))
        codes[n] = i
        n += (cell[0] != 0) | (cell[1] != 0) | (cell[second] != 0) | (cell[second | 1] != 0)
    cdef const uint64_t* words = rank_keys(work.keys, n, work.words, work.spare_words)
    for pair in range(parent.n_pairs):
        for i in range(n_codes - n):
            memset(out + pair * pair_size + i * CODE_SIZE, 0, 16)
        for i in range(n):
            cell = cells + pair * pair_size + codes[index_of(words[i])] * CODE_SIZE
            memcpy(out + pair * pair_size + (n_codes - n + i) * CODE_SIZE, cell, 16)
    return n_present


cdef void search_contenders(
    const Problem* problem, Work* team, int n_threads, const int32_t* features, Py_ssize_t n,
    Pulse* pulse, Split* best,
) noexcept nogil:
    """`search`, of the feature with the highest bound and of those that could beat it."""
    cdef const Summary* node = &team.summary
    cdef const double* bounds = team.shelf.bounds
    cdef int32_t* contenders = team.shelf.contenders
    cdef Py_ssize_t i, lead = 0, n_before = 0, n_contenders = 0, n_unbounded = 0
    cdef double highest = -INFINITY
    cdef Split split
    for i in range(n):
        n_unbounded += bounds[features[i]] == INFINITY
        if highest < bounds[features[i]] < INFINITY:
            lead, highest = i, bounds[features[i]]
    search_feature(problem, node, team, features[lead], -INFINITY, &split)
    cdef double bar = split.score - SAFE_MARGIN * node.tolerance
    for i in range(n):
        if i == lead:
            n_before = n_contenders
        elif split.feature < 0 or not bounds[features[i]] < bar:
            contenders[n_contenders] = features[i]
            n_contenders += 1
    if node.tally != NULL and n_unbounded < 2:
        n_threads = 1
    # The first among ties wins, so the lead keeps its place in the order.
    search_each(problem, team, n_threads if n_before > 1 else 1, contenders, n_before, pulse, best)
    if not leaves_no_loss(node, best.score):
        keep_better(node, &split, best)
    n = n_contenders - n_before
    search_each(problem, team, n_threads if n > 1 else 1, contenders + n_before, n, pulse, best)
