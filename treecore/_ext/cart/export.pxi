# A grown tree as the arrays that `make_tree` takes, with its nodes in preorder.

cdef enum:
    QUICK_EXPORT = 1024  # rows x outputs

ctypedef struct Exported:
    Py_ssize_t n_nodes
    Node* nodes
    double* impurity
    int32_t* n_samples
    double* weights
    double* values
    int32_t* starts  # NULL if the values are dense
    int32_t* columns
    # Scratch: for each node, and for each class.
    const Grown** order
    int32_t* waiting
    double* totals


cdef dict export(const Growth* growth, const Grown* root):
    """The GIL is given up once, and only for a large tree: winning it back can take longer."""
    cdef const Problem* problem = &growth.problem
    cdef Py_ssize_t i, n_nodes = 1, n_listed
    for i in range(growth.n_threads):
        n_nodes += 2 * growth.team[i].n_splits
    cdef bint has_fractions = problem.labels != NULL and problem.directions == NULL
    cdef Py_ssize_t room = problem.n_outputs * n_nodes
    if has_fractions:
        room = problem.n_outputs * min(root.n_rows, (n_nodes + 1) // 2 * problem.n_classes)
        if room >= 2**31:
            raise ValueError("A tree can hold 2^31 - 1 class fractions. Limit its size.")
    cdef Pool pool = Pool()
    cdef dict tree = {}
    cdef Exported out
    out.n_nodes = n_nodes
    out.order = <const Grown**>pool.take(n_nodes, sizeof(void*))
    out.waiting = <int32_t*>pool.take(n_nodes, 4)
    out.nodes = <Node*>add_array(tree, "nodes", n_nodes, NODE)
    out.impurity = <double*>add_array(tree, "impurity", n_nodes, np.float64)
    out.n_samples = <int32_t*>add_array(tree, "n_samples", (n_nodes + 1) // 2, np.int32)
    out.weights = <double*>add_array(tree, "weights", (n_nodes + 1) // 2, np.float64)
    out.values = <double*>add_array(tree, "values", room, np.float64)
    out.starts = NULL
    if has_fractions:
        out.starts = <int32_t*>add_array(tree, "value_starts", n_nodes + 1, np.int32)
        out.columns = <int32_t*>add_array(tree, "value_columns", room + 1, np.int32)
        out.totals = <double*>pool.take(problem.n_outputs * problem.n_classes, 8, True)
    if root.n_rows * problem.n_outputs < QUICK_EXPORT:
        n_listed = fill(growth, root, &out)
    else:
        with nogil:
            n_listed = fill(growth, root, &out)
    if has_fractions:
        for name in ("values", "value_columns"):
            tree[name] = tree[name][:out.starts[n_nodes]].copy()
    cdef int32_t* sets = <int32_t*>add_array(tree, "sets", n_listed, np.int32)
    if growth.team.members != NULL:
        pack_sets(out.order, out.nodes, n_nodes, sets)
    return tree


cdef void* add_array(dict tree, str name, Py_ssize_t n, dtype) except? NULL:
    """The memory of a new entry of `tree`, not yet filled. No format is parsed, as for a view."""
    cdef Py_buffer buffer
    array = tree[name] = np.empty(n, dtype)
    PyObject_GetBuffer(array, &buffer, PyBUF_WRITABLE)
    cdef void* memory = buffer.buf
    PyBuffer_Release(&buffer)
    return memory


cdef Py_ssize_t fill(const Growth* growth, const Grown* root, const Exported* out) noexcept nogil:
    """All but the category sets. Returns the room that the long ones need."""
    cdef const Problem* problem = &growth.problem
    cdef Py_ssize_t i, output
    memset(out.nodes, 0, out.n_nodes * sizeof(Node))
    cdef Py_ssize_t n_listed = flatten(
        problem, root, out.order, out.waiting, out.nodes, out.impurity
    )
    place_thresholds(problem, out.order, out.nodes, out.n_nodes, out.waiting)
    weigh_leaves(growth, out)
    if out.starts != NULL:
        class_fractions(growth, out)
        return n_listed
    for i in range(out.n_nodes):
        for output in range(problem.n_outputs):
            out.values[i * problem.n_outputs + output] = values_of(out.order[i])[output]
    return n_listed


cdef Py_ssize_t flatten(
    const Problem* problem, const Grown* node, const Grown** order, int32_t* parents, Node* nodes,
    double* impurity,
) noexcept nogil:
    """Write the nodes in preorder. Returns the room that their long category sets need."""
    cdef Py_ssize_t i = 0, n_parents = 0, n_listed = 0
    while True:
        order[i] = node
        impurity[i] = node.impurity
        if node.children == NULL:
            nodes[i].right = -1
            if not n_parents:
                return n_listed
            n_parents -= 1
            nodes[parents[n_parents]].right = i + 1
            node = right_child(problem, order[parents[n_parents]])
        else:
            nodes[i].test = node.test
            if node.test & SET_IS_LIST:
                decode_members(problem, node)
                n_listed += set_room(<int32_t*>node.rule.members + 1, node.rule.members[0])
            else:
                nodes[i].threshold = node.rule.threshold
            parents[n_parents] = i
            n_parents += 1
            node = node.children
        i += 1


cdef void place_thresholds(
    const Problem* problem, const Grown** order, Node* nodes, Py_ssize_t n_nodes, int32_t* waiting
) noexcept nogil:
    """Each takes four reads that miss the cache. In one short loop, those of many nodes overlap."""
    cdef Py_ssize_t i, n_waiting = 0
    cdef const Feature* feature
    cdef const uint32_t* codes
    for i in range(n_nodes):
        waiting[n_waiting] = i
        n_waiting += (nodes[i].test & BETWEEN_CODES) != 0
    for i in waiting[:n_waiting]:
        nodes[i].test ^= BETWEEN_CODES
        feature = problem.table.features + (nodes[i].test & FEATURE_BITS)
        codes = &order[i].rule.codes[0]
        nodes[i].threshold = halfway(
            value_at(feature, feature.highest[codes[0]]),
            value_at(feature, feature.lowest[codes[1]]),
        )


cdef inline double halfway(double low, double high) noexcept nogil:
    cdef double middle = low / 2 + high / 2
    if low == -INFINITY:
        return -DBL_MAX if high > -DBL_MAX else low
    # Halfway to infinity, or to the next float, is the high value itself.
    return middle if low <= middle < high else low


cdef void decode_members(const Problem* problem, const Grown* node) noexcept nogil:
    """Replace the builder's codes by the numbers that stand for those levels in X."""
    cdef const Feature* feature = problem.table.features + (node.test & FEATURE_BITS)
    cdef uint32_t* members = node.rule.members
    cdef Py_ssize_t k
    for k in range(1, members[0] + 1):
        members[k] = <int32_t>value_at(feature, feature.lowest[members[k]])


cdef void pack_sets(
    const Grown** order, Node* nodes, Py_ssize_t n_nodes, int32_t* sets
) noexcept nogil:
    cdef Py_ssize_t i, n_used = 0
    for i in range(n_nodes):
        if nodes[i].test & SET_IS_LIST:
            n_used = pack_set(
                nodes + i, <int32_t*>order[i].rule.members + 1, order[i].rule.members[0],
                nodes[i].test & SET_GOES_RIGHT != 0, sets, n_used,
            )


# In preorder, the leaves' slices of the rows follow one another.

cdef void weigh_leaves(const Growth* growth, const Exported* out) noexcept nogil:
    cdef const uint32_t* rows = growth.rows
    cdef Py_ssize_t i, k, n_leaves = 0
    cdef double weight
    for i in range(out.n_nodes):
        out.n_samples[n_leaves] = out.order[i].n_rows
        n_leaves += out.nodes[i].right < 0
    for i in range(n_leaves):
        weight = 0
        for k in range(out.n_samples[i]):
            weight += weight_of(&growth.problem, rows[k])
        out.weights[i] = weight
        rows += out.n_samples[i]


cdef void class_fractions(const Growth* growth, const Exported* out) noexcept nogil:
    cdef const Problem* problem = &growth.problem
    cdef Py_ssize_t i, k, output, column, leaf = 0, n_entries = 0
    cdef const uint32_t* rows = growth.rows
    cdef const int32_t* labels
    out.starts[0] = 0
    for i in range(out.n_nodes):
        if out.nodes[i].right < 0:
            for output in range(problem.n_outputs):
                labels = problem.labels + output * problem.table.n_rows
                if out.impurity[i] == 0 and is_pure(labels, rows, out.n_samples[leaf]):
                    out.columns[n_entries] = column = output * problem.n_classes + labels[rows[0]]
                    out.totals[column] = out.weights[leaf]
                    n_entries += 1
                    continue
                for k in range(out.n_samples[leaf]):
                    out.columns[n_entries] = column = output * problem.n_classes + labels[rows[k]]
                    n_entries += out.totals[column] == 0
                    out.totals[column] += weight_of(problem, rows[k])
            for k in range(out.starts[i], n_entries):
                out.values[k] = out.totals[out.columns[k]] / out.weights[leaf]
                out.totals[out.columns[k]] = 0
            rows += out.n_samples[leaf]
            leaf += 1
        out.starts[i + 1] = n_entries


cdef inline bint is_pure(const int32_t* labels, const uint32_t* rows, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(1, n):
        if labels[rows[i]] != labels[rows[0]]:
            return False
    return True
