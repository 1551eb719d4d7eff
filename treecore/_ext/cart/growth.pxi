# The order in which a tree's nodes are split, and the splitting of their rows.
#
# A node is one slice of the array of rows, and the same slice of every sorted list. Threads share
# the features of a large node, and take smaller ones as whole subtrees. A node's random stream
# comes from its parent's, so the tree depends neither on that order nor on the number of threads.

cdef enum:
    BETWEEN_CODES = SET_IS_MASK  # in `Grown.test`, which has no masks yet
    # Rows x features for each thread, below which a node is not worth sharing.
    SHARED_VALUES = 1 << 13
    SUBTREES_PER_THREAD = 8
    # The smaller child goes first, so at most log2(rows) larger ones wait.
    MOST_WAITING = 64

ctypedef union Test:
    double threshold
    uint32_t[2] codes  # those on either side of a threshold that is still to be placed
    uint32_t* members  # their number, then their codes

# A grown node. One value for each output follows it in memory; its children lie side by side.
ctypedef struct Grown:
    Test rule
    double impurity
    Grown* children  # NULL at a leaf
    uint32_t test  # as in Node, but every set is a list
    int32_t n_rows

ctypedef struct Growth:
    Problem problem
    uint32_t* rows
    int32_t* listed  # the features that have lists
    Py_ssize_t n_listed
    Py_ssize_t max_depth
    Py_ssize_t max_leaves
    Py_ssize_t min_split_rows
    Py_ssize_t block_rows  # a node of no more is finished by `grow_block`
    double min_gain
    Work* team
    Histograms* histograms  # NULL if they do not serve this problem
    Arena* arenas
    int n_threads
    Pulse* pulse

ctypedef struct Task:
    Grown* node
    Py_ssize_t start
    Py_ssize_t depth
    uint64_t seed
    double lower
    double upper
    double priority
    Split split
    Histogram* histogram  # NULL, or its own


cdef inline double* values_of(const Grown* node) noexcept nogil:
    return <double*>(node + 1)


cdef inline size_t node_size(const Problem* problem) noexcept nogil:
    return sizeof(Grown) + problem.n_outputs * sizeof(double)


cdef inline Grown* right_child(const Problem* problem, const Grown* node) noexcept nogil:
    return <Grown*>(<char*>node.children + node_size(problem))


cdef Grown* grow(Growth* growth, Py_ssize_t n_rows, uint64_t seed) noexcept nogil:
    """Grow on the first n_rows of every list. The tree is whole unless stopped or `failed`."""
    cdef Heap heap = new_heap(sizeof(Task), comes_first, NULL)
    cdef Task root
    if not plant(growth, n_rows, seed, &root):
        return NULL
    if growth.max_leaves < INT32_MAX:
        grow_best_first(growth, &heap, &root)
    elif growth.n_threads > 1:
        grow_together(growth, &heap, &root)
    else:
        grow_subtree(growth, &root, 0)
    free(heap.items)
    return root.node


cdef bint plant(const Growth* growth, Py_ssize_t n_rows, uint64_t seed, Task* root) noexcept nogil:
    """False if memory ran out."""
    root.node = <Grown*>arena_take(growth.arenas, node_size(&growth.problem))
    if root.node == NULL:
        return False
    root.node.n_rows = n_rows
    root.start = root.depth = 0
    root.histogram = NULL
    reset_histograms(growth)
    root.seed, root.lower, root.upper = seed, -INFINITY, INFINITY
    return True


cdef void grow_subtree(const Growth* growth, const Task* root, int thread) noexcept nogil:
    cdef Task[MOST_WAITING] waiting
    cdef Task[2] children
    cdef Task* task
    cdef Py_ssize_t n_waiting = 1
    cdef int larger
    waiting[0] = root[0]
    while n_waiting and not stopped(growth.pulse):
        n_waiting -= 1
        task = waiting + n_waiting
        if task.node.n_rows <= growth.block_rows:
            grow_block(growth, task, growth.team + thread)
        elif examine(growth, task, thread, 1) and divide(growth, task, thread, 1, children):
            larger = children[1].node.n_rows > children[0].node.n_rows
            waiting[n_waiting] = children[larger]
            waiting[n_waiting + 1] = children[1 - larger]
            n_waiting += 2
    advance(growth.pulse, root.node.n_rows)


cdef void grow_together(const Growth* growth, Heap* heap, Task* root) noexcept nogil:
    cdef Py_ssize_t i, small = root.node.n_rows // (SUBTREES_PER_THREAD * growth.n_threads)
    cdef Task[2] children
    cdef Task task
    cdef int n_threads
    small = max(small, growth.block_rows)
    root.priority = root.node.n_rows
    push(growth, heap, root)
    while heap.n and (<Task*>heap.items).priority > small and not stopped(growth.pulse):
        heap_pop(heap, &task)
        n_threads = threads_for(growth, &task)
        if examine(growth, &task, 0, n_threads) and divide(growth, &task, 0, n_threads, children):
            for i in range(2):
                children[i].priority = children[i].node.n_rows
                push(growth, heap, children + i)
        else:
            advance(growth.pulse, task.node.n_rows)
    # Sorted in place, and taken from the largest down so that the threads finish together.
    cdef Py_ssize_t n_subtrees = heap.n
    cdef Task* subtrees = <Task*>heap.items
    while heap.n:
        heap_pop(heap, &task)
        subtrees[heap.n] = task
    cdef Py_ssize_t n_taken
    while n_subtrees:
        # A shrunken team takes a few at a time, since its cores may soon be free again.
        n_threads = team_size(growth.n_threads)
        n_taken = n_subtrees if n_threads == growth.n_threads else min(2 * n_threads, n_subtrees)
        for i in prange(n_taken, schedule="dynamic", num_threads=n_threads):
            grow_subtree(growth, subtrees + n_subtrees - 1 - i, threadid())
        n_subtrees -= n_taken


cdef void grow_best_first(const Growth* growth, Heap* heap, const Task* root) noexcept nogil:
    cdef Task[2] fresh
    cdef Task task
    cdef Py_ssize_t i, n_fresh = 1, n_leaves = 1
    fresh[0] = root[0]
    while not stopped(growth.pulse):
        for i in range(n_fresh):
            if n_leaves == growth.max_leaves:
                fresh[i].depth = growth.max_depth
            if examine(growth, fresh + i, 0, threads_for(growth, fresh + i)):
                fresh[i].priority = fresh[i].split.gain
                push(growth, heap, fresh + i)
        if n_leaves == growth.max_leaves or not heap.n:
            break
        heap_pop(heap, &task)
        if not divide(growth, &task, 0, threads_for(growth, &task), fresh):
            break
        n_fresh = 2
        n_leaves += 1
    advance(growth.pulse, root.node.n_rows)


cdef inline int threads_for(const Growth* growth, const Task* task) noexcept nogil:
    cdef Py_ssize_t n_features = growth.problem.max_features
    cdef Py_ssize_t worthwhile = min(task.node.n_rows * n_features // SHARED_VALUES, n_features)
    # All or one: OpenMP may end and restart workers when the size of its team changes.
    return growth.n_threads if worthwhile >= 2 else 1


cdef bint examine(const Growth* growth, Task* task, int thread, int n_threads) noexcept nogil:
    """Make the node a leaf; then, if it should be split, find how and return True."""
    if find_test(growth, task, thread, n_threads):
        return True
    drop_histogram(growth, task, thread)
    return False


cdef inline void make_leaf(const Growth* growth, Task* task) noexcept nogil:
    """`examine`, on the first thread, of a node that is not to be searched."""
    cdef Py_ssize_t depth = task.depth
    task.depth = growth.max_depth
    examine(growth, task, 0, 1)
    task.depth = depth


cdef inline bint find_test(
    const Growth* growth, Task* task, int thread, int n_threads
) noexcept nogil:
    cdef const Problem* problem = &growth.problem
    cdef Work* work = growth.team + thread
    cdef Summary* summary = &work.summary
    cdef Grown* node = task.node
    cdef Py_ssize_t output
    summary.rows, summary.start, summary.n = growth.rows + task.start, task.start, node.n_rows
    summary.seed, summary.lower, summary.upper = task.seed, task.lower, task.upper
    if growth.histograms != NULL:
        summarize_and_bound(growth, task, thread, n_threads)
    else:
        summarize(problem, work)
    node.children = NULL
    node.impurity = summary.loss / summary.weight
    for output in range(problem.n_outputs):
        values_of(node)[output] = min(
            max(summary.moments[output].center + summary.moments[output].drift, task.lower),
            task.upper,
        )
    if not (summary.varies and may_split(growth, node, task.depth)):
        return False
    task.split = find_split(problem, work, n_threads, growth.pulse)
    return task.split.feature >= 0 and set_test(growth, work, node, &task.split, summary.tolerance)


cdef inline bint set_test(
    const Growth* growth, const Work* work, Grown* node, const Split* split, double tolerance
) noexcept nogil:
    """False if the split gains too little, or memory ran out."""
    if split.gain + tolerance < growth.min_gain:
        return False
    cdef const Feature* feature = growth.problem.table.features + split.feature
    cdef uint32_t* members
    node.test = pack_test(split.feature, split.missing_left)
    if not feature.categorical:
        node.rule.threshold = split.threshold
        if split.high_code == feature.n_codes:
            node.rule.threshold = INFINITY
        elif isnan(split.threshold):
            node.rule.codes[0], node.rule.codes[1] = split.low_code, split.high_code
            node.test |= BETWEEN_CODES
        return True
    members = <uint32_t*>arena_take(growth.arenas + work.thread, (work.n_members + 1) * 4)
    if members == NULL:
        return False
    members[0] = work.n_members
    memcpy(members + 1, work.members, work.n_members * sizeof(uint32_t))
    node.rule.members = members
    node.test |= SET_IS_LIST | (SET_GOES_RIGHT if split.members_go_right else 0)
    return True


cdef inline bint may_split(
    const Growth* growth, const Grown* node, Py_ssize_t depth
) noexcept nogil:
    return depth < growth.max_depth and node.n_rows >= growth.min_split_rows


cdef inline uint64_t child_seed(uint64_t seed, Py_ssize_t side) noexcept nogil:
    return substream(seed, -1 - side)


cdef bint divide(
    const Growth* growth, const Task* task, int thread, int n_threads, Task* children
) noexcept nogil:
    """Carry out the task's split and describe its two children. False if memory ran out."""
    cdef const Problem* problem = &growth.problem
    cdef Work* work = growth.team + thread
    cdef Grown* node = task.node
    cdef uint32_t* rows = growth.rows + task.start
    cdef Py_ssize_t i, n = node.n_rows
    node.children = <Grown*>arena_take(growth.arenas + thread, 2 * node_size(problem))
    if node.children == NULL:
        return False
    work.n_splits += 1
    cdef Py_ssize_t n_left
    cdef const Feature* column = problem.table.features + task.split.feature
    # Only lists need the rows' marks.
    if growth.n_listed or column.narrow == NULL or n < 2 * column.n_codes:
        mark_left(problem, node, &task.split, rows, work)
        n_left = problem.on_rows.partition(rows, n, work.marks, work.rotated)
    else:
        n_left = partition_by_codes(column[0], node, &task.split, rows, work)

    for i in range(2):
        children[i].node = right_child(problem, node) if i else node.children
        children[i].node.n_rows = n - n_left if i else n_left
        children[i].start = task.start + i * n_left
        children[i].depth = task.depth + 1
        children[i].seed = child_seed(task.seed, i)
        children[i].lower, children[i].upper = task.lower, task.upper
        children[i].histogram = NULL
    if task.histogram != NULL:
        pass_histogram(growth, task, thread, n_threads, children)
    cdef double middle
    if problem.directions != NULL and problem.directions[task.split.feature]:
        middle = task.split.left_value / 2 + task.split.right_value / 2
        middle = min(max(middle, task.lower), task.upper)
        i = problem.directions[task.split.feature] < 0
        children[i].upper = children[1 - i].lower = middle

    if not growth.n_listed or not (
        needs_lists(growth, children) or needs_lists(growth, children + 1)
    ):
        return True
    if n_threads == 1:
        for i in range(growth.n_listed):
            problem.on_rows.partition(
                problem.lists[growth.listed[i]] + task.start, n, work.marks, work.rotated
            )
    else:
        for i in prange(growth.n_listed, schedule="static", num_threads=team_size(n_threads)):
            if not stopped(growth.pulse):
                problem.on_rows.partition(
                    problem.lists[growth.listed[i]] + task.start, n, work.marks,
                    work[threadid()].rotated,
                )
    return True


cdef inline bint needs_lists(const Growth* growth, const Task* task) noexcept nogil:
    """False if the node is sure to be a leaf or a block."""
    cdef const Problem* problem = &growth.problem
    cdef const uint32_t* rows = growth.rows + task.start
    if task.node.n_rows <= growth.block_rows or not may_split(growth, task.node, task.depth):
        return False
    if problem.n_outputs > 1 or problem.labels == NULL:
        return True
    return not is_pure(problem.labels, rows, task.node.n_rows)


cdef Py_ssize_t partition_by_codes(
    Feature column, const Grown* node, const Split* split, uint32_t* rows, Work* work
) noexcept nogil:
    """A stable partition in one pass. The codes are marked, as a column with one row for each."""
    cdef const uint8_t* codes = column.narrow
    cdef uint32_t* spare = work.rotated
    cdef uint8_t[NARROW_CODES] goes_left
    cdef Py_ssize_t i, left, n_left = 0, n = node.n_rows
    cdef uint32_t row
    for i in range(bins_of(&column)):
        spare[i] = i
    column.narrow, column.wide = NULL, spare
    mark_column(column, node, split, spare, bins_of(&column), goes_left, work.is_listed)
    for i in range(n):
        row = rows[i]
        left = goes_left[codes[row]]
        rows[n_left] = spare[i - n_left] = row
        n_left += left
    memcpy(rows + n_left, spare, (n - n_left) * sizeof(uint32_t))
    return n_left


cdef void mark_left(
    const Problem* problem, const Grown* node, const Split* split, const uint32_t* rows, Work* work
) noexcept nogil:
    mark_column(
        problem.table.features[split.feature], node, split, rows, node.n_rows, work.marks,
        work.is_listed,
    )


cdef inline void mark_column(
    Feature column, const Grown* node, const Split* split, const uint32_t* rows, Py_ssize_t n,
    uint8_t* marks, uint8_t* is_listed,
) noexcept nogil:
    """The column is a copy, which the stores of bytes cannot alias."""
    cdef const uint32_t* members = node.rule.members
    cdef Py_ssize_t i
    cdef uint32_t code, low = split.low_code
    cdef uint32_t missing_left = column.n_codes if split.missing_left else 0
    cdef uint8_t flip = split.members_go_right
    if column.categorical:
        for i in range(members[0]):
            is_listed[members[i + 1]] = 1
        is_listed[column.n_codes] = split.missing_left ^ flip
        for i in range(n):
            marks[rows[i]] = is_listed[code_of(&column, rows[i])] ^ flip
        for i in range(members[0]):
            is_listed[members[i + 1]] = 0
        is_listed[column.n_codes] = 0
    elif column.entries == NULL:
        for i in range(n):
            code = code_of(&column, rows[i])
            marks[rows[i]] = (code <= low) | (code == missing_left)
    else:
        for i in range(n):
            marks[rows[i]] = column.zero_code <= low
        # Rows outside the node are marked too, and never looked at.
        for i in range(column.n_entries):
            code = key_of(column.entries[i])
            marks[index_of(column.entries[i])] = (code <= low) | (code == missing_left)


cdef bint comes_first(const void* _context, const void* first, const void* second) noexcept nogil:
    cdef const Task* a = <const Task*>first
    cdef const Task* b = <const Task*>second
    return a.priority > b.priority or (a.priority == b.priority and a.start < b.start)


cdef void push(const Growth* growth, Heap* heap, const Task* task) noexcept nogil:
    if not heap_push(heap, task):
        growth.arenas.failed = True
