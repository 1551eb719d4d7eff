"""Context CART's search, which follows CART's own at each node of the CART builder.

_context_node gives every feature an octile code. _context_screen ranks all pairs and triples by
those codes. Each finalist is then a trial: the influence sweep tries every cut of one feature, with
the codes of the others as lines, and charges each cut what noise would gain. The best trial
replaces CART's split if it still scores higher.

With n rows, d features and m classes a node costs O(d^2 (n + m)), and O(d^3 n m) at order 2.
"""

from libc.math cimport M_LN2, NAN, log
from libc.stdint cimport int32_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memset

from treecore._ext._runtime cimport Pool, simd_level, stopped
from treecore._ext._simd cimport PREFETCH_AHEAD, prefetch
from treecore._ext.cart._cart cimport (
    GINI, SQUARED, ExtraSearch, Feature, Problem, Request, Split, counts_classes, index_of, key_of,
    word,
)
from treecore._ext.influence._context_node cimport code_feature, read_targets, share_out, sort_node
from treecore._ext.influence._context_screen cimport screen_pairs, screen_triples
from treecore._ext.influence._context_state cimport (
    BY_LEVEL, LANES, MOST_LINES, N_FINALISTS, OCTILES, TABLE_ROW, Column, Finalist, Node, Scratch,
    Trial, tc_context_for,
)
from treecore._ext.influence._influence_state cimport (
    LEFT, UNDECIDED, Cut, Item, Size, Sweep, Toll, add_item, begin_feature, begin_search, penalty,
)
from treecore._ext.influence._influence_sweep cimport close_sweep, end_feature, end_line, open_sweep

cdef enum:
    FEWEST_ROWS = 16


cdef class ContextSearch(ExtraSearch):
    """For the grower of a dense table."""

    cdef int order, n_threads
    cdef Scratch* team  # one for each of the grower's threads
    cdef Pool pool

    def __cinit__(self, int order):
        self.order, self.pool = order, Pool()

    def __dealloc__(self):
        cdef int thread
        for thread in range(self.n_threads):
            close_sweep(&self.team[thread].sweep)

    cdef int prepare(self, const Problem* problem, int n_threads) except -1:
        cdef int thread
        if problem.table.entries != NULL or problem.criterion not in (GINI, SQUARED):
            raise ValueError("Context CART needs a dense table, and Gini impurity or variance.")
        self.team = <Scratch*>self.pool.take(n_threads, sizeof(Scratch), True)
        self.n_threads = n_threads
        for thread in range(n_threads):
            equip(self.team + thread, problem, self.order, self.pool)
        return 0

    cdef void improve(self, Request* request, Split* best) noexcept nogil:
        search_node(request, self.order, self.team + request.thread, best)


cdef int equip(Scratch* scratch, const Problem* problem, int order, Pool pool) except -1:
    cdef Py_ssize_t f, n = problem.table.n_rows, d = problem.table.n_features
    cdef Py_ssize_t outputs = problem.n_outputs, n_lines = OCTILES + 1
    cdef Py_ssize_t n_channels = outputs * max(problem.n_classes, 1) + 1
    cdef Py_ssize_t stride = (d + LANES - 1) // LANES * LANES if order > 1 else 0
    cdef Node* node = &scratch.node
    for f in range(d):
        if problem.table.features[f].categorical:
            n_lines = max(n_lines, min(problem.table.features[f].n_codes + 1, MOST_LINES))
    node.problem, node.kernels = problem, tc_context_for(simd_level())
    node.place_of = <uint32_t*>pool.take(n, 4)
    node.weights = <double*>pool.take(n, 8)
    node.residuals = <double*>pool.take(n * outputs, 8)
    node.channels = <int32_t*>pool.take(n * outputs, 4)
    node.columns = <Column*>pool.take(d, sizeof(Column))
    node.codes = <uint8_t*>pool.take(n * d, 1)
    node.levels = <uint8_t*>pool.take(n * d if n_lines > OCTILES + 1 else 0, 1)
    node.signs = <uint64_t*>pool.take((n + 63) // 64 * stride, 8, True)
    node.features = <int32_t*>pool.take(d, 4)
    scratch.words = <uint64_t*>pool.take(n, 8)
    scratch.spare = <uint64_t*>pool.take(n, 8)
    scratch.tables = <double*>pool.take(n_lines * n_channels * TABLE_ROW, 8, True)
    scratch.parities = <double*>pool.take(stride * stride, 8, True)
    scratch.norms = <double*>pool.take(stride * stride, 8, True)
    scratch.places = <uint32_t*>pool.take(n, 4)
    scratch.below = <double*>pool.take(n + 1, 8)
    scratch.line_of = <uint8_t*>pool.take(n, 1)
    scratch.sizes = <Size*>pool.take(n + 1, sizeof(Size))
    scratch.bin_codes = <uint32_t*>pool.take(n + 1, 4)
    if n * outputs >= 2**31 or not open_sweep(&scratch.sweep, n * outputs, n, n_channels, NULL):
        raise MemoryError("There is not enough memory for context CART. Use fewer rows or n_jobs.")
    return 0


cdef void search_node(Request* request, int order, Scratch* team, Split* best) noexcept nogil:
    cdef const Problem* problem = request.problem
    cdef Node* node = &team.node
    cdef Py_ssize_t n_drawn = request.n_drawn
    cdef int n_threads = request.n_threads
    cdef double d = problem.table.n_features
    if request.node.n < FEWEST_ROWS or d < 2:
        return
    node.summary, node.n, node.pulse = request.node, request.node.n, request.pulse
    node.floor = max(best.score, 0.0) + node.summary.tolerance
    read_targets(node)
    # Each level is the logarithm of the number of candidates.
    cdef double triple_level = log(n_drawn * (d - 1) * max(d - 2, 1.0) / 2)
    node.screen.level = log(3 * n_drawn * (d - 1))
    cdef bint tries_pairs = could_win(node, node.screen.level)
    cdef bint tries_triples = order > 1 and d > 2 and could_win(node, triple_level)
    if not (tries_pairs or tries_triples):
        return
    share_out(code_feature, problem.table.n_features, node, team, n_threads)
    if stopped(node.pulse):
        return
    list_features(node, request.drawn, n_drawn)

    cdef Py_ssize_t i, winner = -1, n_trials = 0
    if tries_pairs:
        screen_pairs(node, team, n_threads)
        n_trials = list_pairs(node, team.finalists)
    if tries_triples and node.n_features > 2:
        screen_triples(node, team, n_threads)
        n_trials = list_triples(node, team.finalists, triple_level, n_trials)
    share_out(run_trial, n_trials, node, team, n_threads)
    cdef double bar = node.floor
    for i in range(n_trials):
        if node.trials[i].score > bar:
            winner, bar = i, node.trials[i].score + node.summary.tolerance
    if winner >= 0:
        # Seldom reached, so a second sweep is cheaper than keeping every trial's cut.
        run_trial(node, team, winner)
        if not stopped(node.pulse):
            write_split(node, team, request, best)


cdef inline bint could_win(const Node* node, double level) noexcept nogil:
    """No cut gains more than the loss, or pays less than for one line."""
    return node.summary.loss - node.screen.unit * penalty(1, level) > node.floor


cdef void list_features(Node* node, const int32_t* drawn, Py_ssize_t n_drawn) noexcept nogil:
    cdef Py_ssize_t f, d = node.problem.table.n_features
    cdef bint is_drawn
    node.n_features, node.screen.n_codes = 0, OCTILES
    for f in range(d):
        node.columns[f].is_drawn = False
    for f in range(n_drawn):
        node.columns[drawn[f]].is_drawn = True
    for is_drawn in range(1, -1, -1):
        for f in range(d):
            if node.columns[f].varies and node.columns[f].is_drawn == is_drawn:
                node.features[node.n_features] = f
                node.n_features += 1
                if node.columns[f].has_missing:
                    node.screen.n_codes = OCTILES + 1
        if is_drawn:
            node.n_drawn = node.n_features


cdef Py_ssize_t list_pairs(Node* node, const Finalist* pairs) noexcept nogil:
    cdef Py_ssize_t n_trials = 0
    while n_trials < N_FINALISTS and pairs.first >= 0:
        node.trials[n_trials] = Trial(
            pairs.first, pairs.second, -1, pairs.third, node.screen.level, 0
        )
        n_trials += 1
        pairs += 1
    return n_trials


cdef Py_ssize_t list_triples(
    Node* node, const Finalist* triples, double level, Py_ssize_t n_trials
) noexcept nogil:
    cdef Py_ssize_t i, _member
    cdef int32_t a, b, c
    for i in range(N_FINALISTS):
        a, b, c = triples[i].first, triples[i].second, triples[i].third
        for _member in range(3 if a >= 0 else 0):
            if node.columns[a].is_drawn:
                node.trials[n_trials] = Trial(a, b, c, 0, level, 0)
                n_trials += 1
            a, b, c = b, c, a
    return n_trials


cdef Py_ssize_t find_lines(const Node* node, const Trial* trial, uint8_t* line_of) noexcept nogil:
    """Give each row its line, and return a bound on their numbers."""
    cdef const uint8_t* codes = node.codes + trial.other * node.n
    cdef const uint8_t* others
    cdef Py_ssize_t i, n = node.n
    cdef uint8_t grain = trial.grain
    if trial.another >= 0:
        others = node.codes + trial.another * n
        for i in range(n):
            line_of[i] = 2 * (codes[i] >= OCTILES // 2) + (others[i] >= OCTILES // 2)
        return 4
    if trial.grain == BY_LEVEL:
        codes = node.levels + trial.other * n
        for i in range(n):
            line_of[i] = codes[i]
        return node.columns[trial.other].n_lines
    for i in range(n):
        line_of[i] = codes[i] * grain // OCTILES
    return grain + 1


cdef inline double weight_at(const Node* node, Py_ssize_t place) noexcept nogil:
    """Spares unweighted fits a scattered read, which in a large node misses the cache."""
    return node.weights[place] if node.problem.weights != NULL else 1


cdef void run_trial(Node* node, Scratch* scratch, Py_ssize_t index) noexcept nogil:
    """A bin of the sweep is one of the feature's distinct values in the node."""
    cdef Trial* trial = node.trials + index
    cdef const Feature* feature = node.problem.table.features + trial.feature
    cdef Sweep* sweep = &scratch.sweep
    cdef const uint64_t* words = sort_node(node, scratch, trial.feature)
    cdef uint64_t* by_line = scratch.spare if words == scratch.words else scratch.words
    cdef const uint8_t* line_of = scratch.line_of
    cdef Py_ssize_t i, line, place, bin = -1, n_lines = find_lines(node, trial, scratch.line_of)
    cdef Py_ssize_t[MOST_LINES + 1] ends
    memset(ends, 0, (n_lines + 1) * sizeof(Py_ssize_t))
    for i in range(node.n):
        ends[line_of[i] + 1] += 1
    for line in range(n_lines):
        ends[line + 1] += ends[line]
    for i in range(node.n):
        if i == 0 or key_of(words[i]) != key_of(words[i - 1]):
            bin += 1
            scratch.bin_codes[bin], scratch.sizes[bin] = key_of(words[i]), Size(0, 0)
        place = index_of(words[i])
        scratch.sizes[bin].rows += 1
        scratch.sizes[bin].weight += weight_at(node, place)
        by_line[ends[line_of[place]]] = word(bin, place)
        ends[line_of[place]] += 1

    # Every subset of a category's levels is one more candidate.
    cdef Toll toll = Toll(
        node.screen.unit, trial.level + feature.categorical * (bin - 1) * M_LN2, scratch.sizes,
        Size(node.n, node.summary.weight),
        Size(node.problem.min_leaf_rows, node.problem.min_leaf_weight),
    )
    sweep.toll, sweep.pulse = &toll, node.pulse
    sweep.n_labels = node.screen.n_channels - node.screen.first_scored
    begin_search(sweep, node.floor)
    sweep.best.gain = node.floor
    begin_feature(
        sweep, trial.feature, bin + 1 - node.columns[trial.feature].has_missing,
        feature.categorical, False,
    )
    for line in range(n_lines):
        i = ends[line - 1] if line else 0
        add_rows(node, sweep, by_line + i, ends[line] - i)
        end_line(sweep)
    end_feature(sweep)
    trial.score = sweep.best.gain


cdef void add_rows(
    const Node* node, Sweep* sweep, const uint64_t* words, Py_ssize_t n_rows
) noexcept nogil:
    cdef Py_ssize_t i, output, at, place
    cdef Item* last
    cdef double weight, own
    for i in range(n_rows):
        if i + PREFETCH_AHEAD < n_rows and sweep.n_labels == 1:
            prefetch(node.residuals + index_of(words[i + PREFETCH_AHEAD]))
        place = index_of(words[i])
        weight = weight_at(node, place)
        if sweep.n_labels > 1:
            for output in range(node.problem.n_outputs):
                at, own = output * node.n + place, 0 if output else weight
                if counts_classes(node.problem):
                    add_item(sweep, key_of(words[i]), node.channels[at], own, weight)
                else:
                    add_item(sweep, key_of(words[i]), output, own, node.residuals[at])
        elif i and key_of(words[i]) == key_of(words[i - 1]):
            last = sweep.items + sweep.n_items - 1
            last.weight += weight
            last.amount += node.residuals[place]
        else:
            add_item(sweep, key_of(words[i]), 0, weight, node.residuals[place])


cdef void write_split(
    const Node* node, const Scratch* scratch, Request* request, Split* split
) noexcept nogil:
    """As in CART, whatever the node has not seen goes to the heavier side."""
    cdef const Sweep* sweep = &scratch.sweep
    cdef const Cut* cut = &sweep.best
    cdef Py_ssize_t i
    split.feature, split.gain, split.score, split.threshold = cut.feature, cut.gain, cut.gain, NAN
    split.left_weight = scratch.sizes[sweep.n_bins].weight if cut.missing_side == LEFT else 0
    for i in range(cut.n_levels if sweep.is_category else cut.last_left + 1):
        if not sweep.is_category or cut.sides[i] == LEFT:
            split.left_weight += scratch.sizes[i].weight
    split.members_go_right = split.missing_left = 2 * split.left_weight > node.summary.weight
    if cut.missing_side != UNDECIDED:
        split.missing_left = cut.missing_side == LEFT
    if not sweep.is_category:
        split.low_code = scratch.bin_codes[cut.last_left]
        split.high_code = scratch.bin_codes[cut.last_left + 1]
        return
    request.n_members = 0
    for i in range(cut.n_levels):
        if (cut.sides[i] != LEFT) == split.members_go_right:
            request.members[request.n_members] = scratch.bin_codes[i]
            request.n_members += 1
