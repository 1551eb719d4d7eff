# A grown tree as the arrays that `make_tree` takes, with its nodes in preorder.


cdef dict export(const Growth* growth, const Grown* root):
    cdef const Problem* problem = &growth.problem
    cdef Py_ssize_t i, output, n_nodes = 1, n_listed
    for i in range(growth.n_threads):
        n_nodes += 2 * growth.team[i].n_splits
    cdef Pool pool = Pool()
    cdef const Grown** order = <const Grown**>pool.take(n_nodes, sizeof(void*))
    cdef int32_t* parents = <int32_t*>pool.take(n_nodes, 4)
    tree = {"nodes": np.zeros(n_nodes, dtype=NODE), "impurity": np.empty(n_nodes)}
    cdef Node[::1] nodes = tree["nodes"]
    cdef double[::1] impurity = tree["impurity"]
    with nogil:
        n_listed = flatten(problem, root, order, parents, &nodes[0], &impurity[0])
        place_thresholds(problem, order, &nodes[0], n_nodes, parents)
    tree["sets"] = np.empty(n_listed, dtype=np.int32)
    tree["n_samples"] = np.empty((n_nodes + 1) // 2, dtype=np.int32)
    tree["weights"] = np.empty((n_nodes + 1) // 2)
    cdef int32_t[::1] sets = tree["sets"]
    cdef int32_t[::1] n_samples = tree["n_samples"]
    cdef double[::1] weights = tree["weights"]
    with nogil:
        pack_sets(order, &nodes[0], n_nodes, &sets[0] if n_listed else NULL)
        weigh_leaves(growth, order, n_nodes, &n_samples[0], &weights[0])
    if problem.labels != NULL and problem.directions == NULL:
        return tree | class_fractions(growth, order, n_nodes, &weights[0], pool)
    tree["values"] = np.empty(n_nodes * problem.n_outputs)
    cdef double[::1] values = tree["values"]
    with nogil:
        for i in range(n_nodes):
            for output in range(problem.n_outputs):
                values[i * problem.n_outputs + output] = values_of(order[i])[output]
    return tree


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
        n_waiting += order[i].children != NULL and (order[i].test & BETWEEN_CODES) != 0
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

cdef void weigh_leaves(
    const Growth* growth, const Grown** order, Py_ssize_t n_nodes, int32_t* n_samples,
    double* weights,
) noexcept nogil:
    cdef const uint32_t* rows = growth.rows
    cdef Py_ssize_t i, k, leaf = 0
    cdef double weight
    for i in range(n_nodes):
        if order[i].children == NULL:
            weight = 0
            for k in range(order[i].n_rows):
                weight += weight_of(&growth.problem, rows[k])
            n_samples[leaf], weights[leaf] = order[i].n_rows, weight
            rows += order[i].n_rows
            leaf += 1


cdef dict class_fractions(
    const Growth* growth, const Grown** order, Py_ssize_t n_nodes, const double* leaf_weights,
    Pool pool,
):
    cdef const Problem* problem = &growth.problem
    cdef Py_ssize_t i, k, output, column, n_entries = 0
    cdef Py_ssize_t room = problem.n_outputs * min(order[0].n_rows, n_nodes * problem.n_classes)
    if room >= 2**31:
        raise ValueError("A tree can hold 2^31 - 1 class fractions. Limit its size.")
    starts_array = np.zeros(n_nodes + 1, dtype=np.int32)
    columns_array, values_array = np.empty(room + 1, dtype=np.int32), np.empty(room + 1)
    cdef int32_t[::1] starts = starts_array
    cdef int32_t[::1] columns = columns_array
    cdef double[::1] values = values_array
    cdef double* totals = <double*>pool.take(problem.n_outputs * problem.n_classes, 8, True)
    cdef const uint32_t* rows = growth.rows
    cdef const int32_t* labels
    with nogil:
        for i in range(n_nodes):
            if order[i].children == NULL:
                for output in range(problem.n_outputs):
                    labels = problem.labels + output * problem.table.n_rows
                    for k in range(order[i].n_rows):
                        columns[n_entries] = column = output * problem.n_classes + labels[rows[k]]
                        n_entries += totals[column] == 0
                        totals[column] += weight_of(problem, rows[k])
                for k in range(starts[i], n_entries):
                    values[k] = totals[columns[k]] / leaf_weights[0]
                    totals[columns[k]] = 0
                rows += order[i].n_rows
                leaf_weights += 1
            starts[i + 1] = n_entries
    return {
        "value_starts": starts_array,
        "value_columns": columns_array[:n_entries].copy(),
        "values": values_array[:n_entries].copy(),
    }
