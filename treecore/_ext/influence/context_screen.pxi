# Rank the pairs and the triples of a node's features by their coarse codes.
#
# Every score is summed by one thread in row order, and ties have a fixed order, so the finalists do
# not depend on how the work is shared.
#
# Each screen leaves the best in `team[0].finalists`, best first. A place not filled scores -inf.

cdef inline bint comes_first(Finalist a, Finalist b) noexcept nogil:
    if a.score != b.score:
        return a.score > b.score
    if a.first != b.first:
        return a.first < b.first
    return a.second < b.second if a.second != b.second else a.third < b.third


cdef inline void offer(Finalist* finalists, Finalist new) noexcept nogil:
    cdef Py_ssize_t place = N_FINALISTS - 1
    if new.score < finalists[place].score or not comes_first(new, finalists[place]):
        return
    while place and comes_first(new, finalists[place - 1]):
        finalists[place] = finalists[place - 1]
        place -= 1
    finalists[place] = new


cdef void rank(
    Task task, Py_ssize_t n_tasks, Node* node, Scratch* team, int n_threads
) noexcept nogil:
    cdef Py_ssize_t thread, place
    for thread in range(n_threads):
        for place in range(N_FINALISTS):
            team[thread].finalists[place] = Finalist(-INFINITY, -1, -1, -1)
    share_out(task, n_tasks, node, team, n_threads)
    for thread in range(1, n_threads):
        for place in range(N_FINALISTS):
            offer(team.finalists, team[thread].finalists[place])


# Pairs

cdef void screen_pairs(Node* node, Scratch* team, int n_threads) noexcept nogil:
    rank(pair_anchor, node.n_features, node, team, n_threads)


cdef void pair_anchor(Node* node, Scratch* scratch, Py_ssize_t place) noexcept nogil:
    """Pair a feature with those after it, and give its levels to every drawn one as a context."""
    cdef int32_t anchor = node.features[place]
    cdef Py_ssize_t first = place + 1
    while place < node.n_drawn and first < node.n_features and not stopped(node.pulse):
        pair_octiles(node, scratch, anchor, first)
        first += PARTNERS
    first = 0
    while node.columns[anchor].n_lines and first < node.n_drawn and not stopped(node.pulse):
        pair_levels(node, scratch, anchor, first)
        first += PARTNERS


cdef void pair_octiles(
    const Node* node, Scratch* scratch, int32_t anchor, Py_ssize_t first
) noexcept nogil:
    cdef const int32_t* partners = node.features + first
    cdef Py_ssize_t p, n_partners = min(node.n_features - first, PARTNERS)
    cdef Py_ssize_t n_cuttable = min(node.n_drawn - first, n_partners)
    cdef Py_ssize_t n_codes = node.screen.n_codes
    cdef const double* tables = scratch.tables
    cdef double[PARTNERS] scores
    cdef int grain = 2
    fill_tables(node, scratch.tables, node.codes + anchor * node.n, partners, n_partners)
    while grain <= OCTILES:
        node.kernels.score_lines(tables, &node.screen, True, n_codes, OCTILES // grain, scores)
        for p in range(n_partners):
            offer(scratch.finalists, Finalist(scores[p], anchor, partners[p], grain))
        if n_cuttable > 0:
            node.kernels.score_lines(tables, &node.screen, False, n_codes, OCTILES // grain, scores)
        for p in range(n_cuttable):
            offer(scratch.finalists, Finalist(scores[p], partners[p], anchor, grain))
        grain *= 2
    clear_tables(node, scratch.tables, n_codes)


cdef void pair_levels(
    const Node* node, Scratch* scratch, int32_t anchor, Py_ssize_t first
) noexcept nogil:
    cdef const int32_t* partners = node.features + first
    cdef Py_ssize_t p, n_partners = min(node.n_drawn - first, PARTNERS)
    cdef Py_ssize_t n_lines = node.columns[anchor].n_lines
    cdef double[PARTNERS] scores
    fill_tables(node, scratch.tables, node.levels + anchor * node.n, partners, n_partners)
    node.kernels.score_lines(scratch.tables, &node.screen, False, n_lines, 1, scores)
    for p in range(n_partners):
        if partners[p] != anchor:
            offer(scratch.finalists, Finalist(scores[p], partners[p], anchor, BY_LEVEL))
    clear_tables(node, scratch.tables, n_lines)


cdef void fill_tables(
    const Node* node, double* tables, const uint8_t* anchor, const int32_t* partners,
    Py_ssize_t n_partners,
) noexcept nogil:
    cdef Py_ssize_t p, output, n = node.n, n_channels = node.screen.n_channels
    cdef const uint8_t* codes[PARTNERS]
    for p in range(n_partners):
        codes[p] = node.codes + partners[p] * n
    if node.problem.labels == NULL:
        node.kernels.add_rows(anchor, codes, n_partners, NULL, node.weights, n, n_channels, tables)
    for output in range(node.problem.n_outputs):
        if node.problem.labels == NULL:
            node.kernels.add_rows(
                anchor, codes, n_partners, NULL, node.residuals + output * n, n, n_channels,
                tables + (output + 1) * TABLE_ROW,
            )
        else:
            node.kernels.add_rows(
                anchor, codes, n_partners, node.channels + output * n, node.weights, n, n_channels,
                tables,
            )


cdef inline void clear_tables(const Node* node, double* tables, Py_ssize_t n_lines) noexcept nogil:
    memset(tables, 0, n_lines * node.screen.n_channels * TABLE_ROW * sizeof(double))


# Triples

cdef void screen_triples(Node* node, Scratch* team, int n_threads) noexcept nogil:
    node.stride = (node.n_features + LANES - 1) // LANES * LANES
    share_out(pack_feature, node.n_features, node, team, 1)
    rank(triple_anchor, min(node.n_drawn, node.n_features - 2), node, team, n_threads)


cdef void pack_feature(Node* node, Scratch* _scratch, Py_ssize_t place) noexcept nogil:
    cdef const uint8_t* codes = node.codes + node.features[place] * node.n
    node.kernels.pack_signs(codes, node.n, node.stride, node.signs + place)


cdef void triple_anchor(Node* node, Scratch* scratch, Py_ssize_t a) noexcept nogil:
    """Rank the triples that start at place a, by the squared sum of their signed residuals."""
    cdef Py_ssize_t output, channel, b, c, n = node.n
    cdef double* norms
    for output in range(node.problem.n_outputs):
        if not counts_classes(node.problem):
            add_squares(node, scratch, a, tc_residuals(node.residuals + output * n, NULL, 0, 0))
            continue
        for channel in range(
            node.summary.first_channel[output], node.summary.first_channel[output + 1]
        ):
            add_squares(
                node, scratch, a,
                tc_residuals(
                    node.weights, node.channels + output * n, channel,
                    node.summary.channel_totals[channel] / node.summary.weight,
                ),
            )
    for b in range(a + 1, node.n_features - 1):
        norms = scratch.norms + b * node.stride
        for c in range(b + 1, node.n_features):
            if norms[c] >= scratch.finalists[N_FINALISTS - 1].score:
                offer_triple(
                    scratch.finalists, norms[c], node.features[a], node.features[b],
                    node.features[c],
                )
            norms[c] = 0


cdef void add_squares(
    const Node* node, Scratch* scratch, Py_ssize_t a, tc_residuals residuals
) noexcept nogil:
    cdef Py_ssize_t index, b, c, stride = node.stride
    cdef double* sums
    cdef double* norms
    for index in range((node.n + 63) // 64):
        if stopped(node.pulse):
            break
        node.kernels.add_parities(
            node.signs + index * stride, &residuals, 64 * index, min(node.n - 64 * index, 64), a,
            node.n_features, stride, scratch.parities,
        )
    for b in range(a + 1, node.n_features - 1):
        sums, norms = scratch.parities + b * stride, scratch.norms + b * stride
        for c in range(b + 1, node.n_features):
            norms[c] += sums[c] * sums[c]
    memset(
        scratch.parities + (a + 1) * stride, 0, (node.n_features - a - 2) * stride * sizeof(double)
    )


cdef inline void offer_triple(
    Finalist* finalists, double score, int32_t a, int32_t b, int32_t c
) noexcept nogil:
    cdef int32_t low = min(a, b, c), high = max(a, b, c)
    offer(finalists, Finalist(score, low, a + b + c - low - high, high))
