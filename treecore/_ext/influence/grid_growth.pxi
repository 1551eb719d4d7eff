# Grow a tree on a sparse grid.
#
# A node owns a slice of the cells and a slice of the lines' members. To expand it is to find its
# cut and partition both slices in place, which touches nothing of any other node, so threads share
# out nodes and their number changes no result. A cut moves the lines of other features whole, and
# breaks only those of its own feature; pieces that can no longer add to a gain are dropped.

cdef enum:
    # Fewer stored bins than this in a batch of nodes do not repay waking the threads.
    LEAST_PARALLEL_WORK = 4096

ctypedef struct Branch:
    Box box
    int32_t parent
    int32_t depth
    int32_t left  # the right child is the next node; 0 at a leaf
    int32_t feature  # -1 if there is no cut
    int32_t last_left
    int32_t middle  # the children's slices meet here, and the members end at box.end_member
    int64_t middle_member
    double gain
    int32_t exponent
    int32_t n_levels
    int32_t* levels  # those of the lighter child, so that every other code goes to the heavier one
    uint8_t heavier, missing_side, fell_back

ctypedef struct Growth:
    const Layout* grid
    Branch* nodes
    Py_ssize_t n_nodes, capacity, most_nodes
    int32_t max_depth
    int n_threads
    Searcher* searchers
    Arena* arenas  # for each thread, the levels of its nodes
    uint8_t* routes  # for each thread, the side of each bin of a category
    uint8_t* sides  # of each cell
    int32_t* spare_order
    Member* spare_members
    Pulse* pulse
    int64_t out_of_memory


cdef inline int32_t bin_of(const Layout* grid, int32_t cell, int32_t feature) noexcept nogil:
    """The cell's bin, counted within the feature."""
    cdef int32_t low = grid.offsets[feature]
    if not grid.is_sparse:
        return grid.bins[cell * grid.n_features + feature] - low
    cdef const int32_t* bins = grid.bins + grid.starts[cell]
    cdef Py_ssize_t half, n_bins = grid.starts[cell + 1] - grid.starts[cell]
    cdef int32_t high = grid.offsets[feature + 1]
    while n_bins > 1:
        half = n_bins >> 1
        bins += half * (bins[half] < high)
        n_bins -= half
    return (bins[0] if n_bins and low <= bins[0] < high else grid.implicit_bins[feature]) - low


cdef void choose_sides(Growth* growth, Branch* node, const Cut* cut, uint8_t* route) noexcept nogil:
    """Find each cell's side and the heavier child, which takes the bins that the cut left open."""
    cdef const Layout* grid = growth.grid
    cdef int32_t cell, bin, missing = grid.n_bins[cut.feature], first_right = missing
    cdef bint is_category = grid.is_category[cut.feature]
    cdef double left = 0, right = 0
    cdef Py_ssize_t i
    cdef uint8_t side
    for i in range(cut.n_levels if is_category else 0):
        route[cut.levels[i]] = cut.sides[i]
    for i in range(node.box.start, node.box.stop):
        cell = grid.order[i]
        bin = bin_of(grid, cell, cut.feature)
        side = route[bin] if is_category else bin > cut.last_left
        side = cut.missing_side if bin == missing else side
        first_right = min(first_right, bin + (bin <= cut.last_left) * missing)
        growth.sides[cell] = side
        left += (side == LEFT) * grid.cells[cell].weight
        right += (side == RIGHT) * grid.cells[cell].weight
    for i in range(cut.n_levels if is_category else 0):
        route[cut.levels[i]] = UNDECIDED
    node.heavier = LEFT if exceeds(left, right) else RIGHT
    node.missing_side = node.heavier if cut.missing_side == UNDECIDED else cut.missing_side
    if grid.masses != NULL:
        node.last_left = cut.last_left
    elif first_right == missing:
        node.last_left = missing - 1
    else:
        node.last_left = (cut.last_left + first_right + 1) // 2 - 1


cdef void partition_cells(Growth* growth, Branch* node) noexcept nogil:
    cdef int32_t* order = growth.grid.order + node.box.start
    cdef int32_t* spare = growth.spare_order + node.box.start
    cdef Py_ssize_t i, n_left = 0, n_right = 0
    cdef uint8_t* sides = growth.sides
    cdef uint8_t side, heavier = node.heavier
    cdef int32_t cell
    for i in range(node.box.stop - node.box.start):
        cell = order[i]
        side = heavier if sides[cell] == UNDECIDED else sides[cell]
        sides[cell] = side
        order[n_left] = spare[n_right] = cell
        n_right += side
        n_left += 1 - side
    memcpy(order + n_left, spare, n_right * sizeof(int32_t))
    node.middle = node.box.start + n_left


cdef inline Member* close_piece(const Layout* grid, Member* start, Member* end) noexcept nogil:
    """Keep a piece of a broken line if it can add to a gain. Return where the next one starts."""
    cdef Py_ssize_t i
    for i in range(1, end - start):
        if grid.masses != NULL or grid.cells[start[i].cell].target != grid.cells[start.cell].target:
            start.bin = ~start.bin
            return end
    return start


cdef void partition_members(Growth* growth, Branch* node) noexcept nogil:
    cdef const Layout* grid = growth.grid
    cdef const uint8_t* sides = growth.sides
    cdef Member* source = grid.members + node.box.first_member
    cdef Member* end = grid.members + node.box.end_member
    cdef Member* spare = growth.spare_members + node.box.first_member
    cdef Member* left = source
    cdef Member* right = spare
    cdef Member* left_start
    cdef Member* right_start
    cdef int32_t low = grid.offsets[node.feature], high = grid.offsets[node.feature + 1]
    cdef Member member
    cdef uint8_t side
    while source < end:
        member = source[0]
        if not low <= ~member.bin < high:
            side = sides[member.cell]
            left[0] = right[0] = member
            right += side
            left += 1 - side
            source += 1
            continue
        left_start, right_start, member.bin = left, right, ~member.bin
        while True:
            side = sides[member.cell]
            left[0] = right[0] = member
            right += side
            left += 1 - side
            source += 1
            if source == end or source.bin < 0:
                break
            member = source[0]
        left = close_piece(grid, left_start, left)
        right = close_piece(grid, right_start, right)
    memcpy(left, spare, (right - spare) * sizeof(Member))
    node.middle_member = left - grid.members
    node.box.end_member = node.middle_member + (right - spare)


cdef void find_range(const Growth* growth, Py_ssize_t index, Searcher* searcher) noexcept nogil:
    """The node's range of bins on each ordered feature, from the cuts above it."""
    cdef const Branch* parent
    cdef int32_t feature
    whole_range(searcher, growth.grid)
    while index:
        parent = growth.nodes + growth.nodes[index].parent
        feature = parent.feature
        if index == parent.left:
            searcher.highest[feature] = min(searcher.highest[feature], parent.last_left)
        else:
            searcher.lowest[feature] = max(searcher.lowest[feature], parent.last_left + 1)
        index = parent - growth.nodes


cdef void keep_levels(Growth* growth, Branch* node, const Cut* cut, Arena* arena) noexcept nogil:
    cdef Py_ssize_t i, n_lighter = 0
    for i in range(cut.n_levels):
        n_lighter += cut.sides[i] != node.heavier
    node.levels = <int32_t*>arena_take(arena, (n_lighter + 1) * sizeof(int32_t))
    if node.levels == NULL:
        tc_atomic_add(&growth.out_of_memory, 1)
        return
    for i in range(cut.n_levels):
        node.levels[node.n_levels] = cut.levels[i]
        node.n_levels += cut.sides[i] != node.heavier


cdef void expand(Growth* growth, Py_ssize_t index, int thread) noexcept nogil:
    cdef Branch* node = growth.nodes + index
    cdef Searcher* searcher = growth.searchers + thread
    cdef const Cut* cut = &searcher.sweep.best
    if node.depth >= growth.max_depth or node.box.start == node.box.stop or stopped(growth.pulse):
        return
    if growth.grid.masses != NULL:
        find_range(growth, index, searcher)
    if not find_cut(searcher, growth.grid, &node.box):
        return
    node.feature, node.gain = cut.feature, cut.gain
    node.exponent, node.fell_back = searcher.exponent, searcher.fell_back
    choose_sides(growth, node, cut, growth.routes + thread * growth.grid.most_bins)
    partition_cells(growth, node)
    partition_members(growth, node)
    if growth.grid.is_category[cut.feature]:
        keep_levels(growth, node, cut, growth.arenas + thread)


cdef void expand_from(Growth* growth, Py_ssize_t first) noexcept nogil:
    """Expand the newest nodes."""
    cdef const Layout* grid = growth.grid
    cdef Py_ssize_t i, n_cells = 0, n_nodes = growth.n_nodes - first
    cdef int n_threads = min(growth.n_threads, n_nodes)
    for i in range(first, growth.n_nodes):
        n_cells += growth.nodes[i].box.stop - growth.nodes[i].box.start
    if n_threads > 1 and n_cells * (1 + grid.starts[grid.n_cells] // grid.n_cells) >= (
        LEAST_PARALLEL_WORK
    ):
        for i in prange(
            first, growth.n_nodes, schedule="dynamic", chunksize=1 + n_nodes // (32 * n_threads),
            num_threads=team_size(n_threads),
        ):
            expand(growth, i, threadid())
    else:
        for i in range(first, growth.n_nodes):
            expand(growth, i, 0)


cdef void add_node(Growth* growth, Py_ssize_t parent, int32_t depth, Box box) noexcept nogil:
    cdef Py_ssize_t capacity = min(2 * growth.capacity + 64, growth.most_nodes)
    cdef void* nodes = NULL
    if growth.n_nodes == growth.capacity:
        if capacity > growth.capacity:
            nodes = realloc(growth.nodes, capacity * sizeof(Branch))
        if nodes == NULL:
            growth.out_of_memory = True
            return
        growth.nodes, growth.capacity = <Branch*>nodes, capacity
    cdef Branch* node = growth.nodes + growth.n_nodes
    memset(node, 0, sizeof(Branch))
    node.box, node.parent, node.depth, node.feature = box, parent, depth, -1
    growth.n_nodes += 1


cdef void add_children(Growth* growth, Py_ssize_t index) noexcept nogil:
    growth.nodes[index].left = growth.n_nodes
    cdef Branch node = growth.nodes[index]
    cdef Box left = node.box, right = node.box
    left.stop = right.start = node.middle
    left.end_member = right.first_member = node.middle_member
    add_node(growth, index, node.depth + 1, left)
    add_node(growth, index, node.depth + 1, right)


cdef inline bint may_go_on(Growth* growth) noexcept nogil:
    return not growth.out_of_memory and not stopped(growth.pulse)


cdef void grow_by_levels(Growth* growth) noexcept nogil:
    """Progress counts the cells that have reached their leaf."""
    cdef Py_ssize_t i, end, n_settled, first = 0
    while first < growth.n_nodes and may_go_on(growth):
        expand_from(growth, first)
        end, n_settled = growth.n_nodes, 0
        for i in range(first, end):
            if growth.nodes[i].feature < 0:
                n_settled += growth.nodes[i].box.stop - growth.nodes[i].box.start
            elif not growth.out_of_memory:
                add_children(growth, i)
        advance(growth.pulse, n_settled)
        first = end


cdef bint comes_first(const void* growth, const void* first, const void* second) noexcept nogil:
    """The greater gain first, and of tied ones the older node."""
    cdef const Branch* a = (<const Growth*>growth).nodes + (<const int32_t*>first)[0]
    cdef const Branch* b = (<const Growth*>growth).nodes + (<const int32_t*>second)[0]
    cdef double gain = ldexp(a.gain, max(-600, min(600, a.exponent - b.exponent)))
    return exceeds(gain, b.gain) or (a < b and not exceeds(b.gain, gain))


cdef void grow_best_first(Growth* growth, Py_ssize_t max_leaves) noexcept nogil:
    """Progress counts leaves."""
    cdef Heap waiting = new_heap(sizeof(int32_t), comes_first, growth)
    cdef int32_t index, first = 0
    advance(growth.pulse, 1)
    while (growth.n_nodes + 1) // 2 < max_leaves and may_go_on(growth):
        expand_from(growth, first)
        for index in range(first, growth.n_nodes):
            if growth.nodes[index].feature >= 0 and not heap_push(&waiting, &index):
                growth.out_of_memory = True
        if waiting.n == 0:
            break
        first = growth.n_nodes
        heap_pop(&waiting, &index)
        add_children(growth, index)
        advance(growth.pulse, 1)
    free(waiting.items)


cdef tuple in_preorder(const Growth* growth):
    cdef Py_ssize_t i, n_stacked = 1, n_set_entries = 0, n_fallbacks = 0
    cdef Py_ssize_t index, n_nodes = growth.n_nodes
    for i in range(n_nodes):
        if growth.nodes[i].left:
            n_set_entries += set_room(growth.nodes[i].levels, growth.nodes[i].n_levels)
    packed = np.zeros(n_nodes, dtype=NODE)
    all_sets = np.empty(n_set_entries + 1, dtype=np.int32)
    cut_bins = np.full(n_nodes, -1, dtype=np.int32)
    leaves = np.empty(growth.grid.n_cells, dtype=np.int32)
    cdef Node[::1] out = packed
    cdef int32_t[::1] sets = all_sets, cuts = cut_bins, leaf_of = leaves
    # Nodes still to write, each with the written node whose right child it is, or -1.
    cdef int32_t[:, ::1] stack = np.empty((n_nodes, 2), dtype=np.int32)
    cdef const Branch* node
    stack[0, 0], stack[0, 1], n_set_entries = 0, -1, 0
    with nogil:
        for index in range(n_nodes):
            n_stacked -= 1
            node = growth.nodes + stack[n_stacked, 0]
            if stack[n_stacked, 1] >= 0:
                out[stack[n_stacked, 1]].right = index
            if not node.left:
                out[index].right = -1
                for i in range(node.box.start, node.box.stop):
                    leaf_of[growth.grid.order[i]] = index
                continue
            n_fallbacks += node.fell_back
            out[index].test = pack_test(node.feature, node.missing_side == LEFT)
            if growth.grid.is_category[node.feature]:
                n_set_entries = pack_set(
                    &out[index], node.levels, node.n_levels, node.heavier == LEFT, &sets[0],
                    n_set_entries,
                )
            else:
                cuts[index] = growth.grid.offsets[node.feature] + node.last_left
            stack[n_stacked, 0], stack[n_stacked, 1] = node.left + 1, index
            stack[n_stacked + 1, 0], stack[n_stacked + 1, 1] = node.left, -1
            n_stacked += 2
    return packed, all_sets[:n_set_entries], cut_bins, leaves, n_fallbacks


def grow(
    SparseGrid grid not None,
    int32_t max_depth,
    max_leaves,
    Py_ssize_t most_nodes,
    int n_threads,
    Monitor monitor not None,
):
    """Grow a tree of at most ``most_nodes`` nodes, or raise MemoryError.

    Returns the nodes in preorder, their category sets, the last bin left of each ordered cut (-1
    elsewhere), each cell's leaf, and the number of fallback splits. The thresholds of ordered cuts
    are left to the caller.
    """
    cdef Growth growth
    cdef const Layout* layout = &grid.layout
    cdef Pool pool = Pool()
    cdef Arenas arenas = Arenas(n_threads)
    cdef Py_ssize_t i, leaf_budget = max_leaves or 0
    memset(&growth, 0, sizeof(Growth))
    growth.grid, growth.pulse, growth.n_threads = layout, &monitor.pulse, n_threads
    growth.most_nodes, growth.max_depth = most_nodes, max_depth
    growth.sides = <uint8_t*>pool.take(layout.n_cells, 1)
    growth.spare_order = <int32_t*>pool.take(layout.n_cells, 4)
    growth.spare_members = <Member*>pool.take(layout.n_members + 1, sizeof(Member))
    growth.routes = <uint8_t*>pool.take(n_threads * layout.most_bins, 1)
    memset(growth.routes, UNDECIDED, n_threads * layout.most_bins)
    growth.arenas = arenas.each
    growth.searchers = <Searcher*>pool.take(n_threads, sizeof(Searcher), True)
    for i in range(n_threads):
        open_searcher(growth.searchers + i, pool, layout, growth.pulse)
    try:
        with nogil:
            add_node(&growth, 0, 0, Box(0, layout.n_cells, 0, layout.n_members, False))
            if leaf_budget:
                grow_best_first(&growth, leaf_budget)
            else:
                grow_by_levels(&growth)
        if growth.out_of_memory:
            raise MemoryError(
                f"The tree outgrew the memory at {growth.n_nodes:,} nodes. Set max_leaf_nodes or "
                "max_depth."
            )
        monitor.check()
        return in_preorder(&growth)
    finally:
        free(growth.nodes)
