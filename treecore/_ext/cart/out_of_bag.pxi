# A tree's errors on the rows that it did not see, as they are and with one feature shuffled.
#
# Shuffling a feature matters only to rows whose path tests it, and only from the first node where
# the borrowed value turns the other way. So the cost follows the depth, not the number of features.

cdef enum:
    BATCH = 1024

ctypedef struct Cells:
    const char* data
    Py_ssize_t row_stride
    Py_ssize_t column_stride
    bint is_float32
    const int64_t* starts  # CSR, unless NULL
    const int32_t* columns

# A row on its way down with a borrowed value for one feature.
ctypedef struct Detour:
    double borrowed
    double error  # of the row's own leaf
    int32_t node
    int32_t row
    int32_t feature

ctypedef struct Trial:
    const Flat* tree
    Cells cells
    const double* y  # outputs x rows
    const double* scales  # what each output's squared error is multiplied by; NULL for classes
    Py_ssize_t n_rows
    Py_ssize_t n_outputs
    const double* predicted  # nodes x outputs
    double* rises


cdef inline double cell(const Cells* cells, Py_ssize_t row, Py_ssize_t column) noexcept nogil:
    cdef Py_ssize_t low, high, middle
    cdef const char* place
    if cells.starts == NULL:
        place = cells.data + row * cells.row_stride + column * cells.column_stride
    else:
        low, high = cells.starts[row], cells.starts[row + 1]
        while low < high:
            middle = (low + high) // 2
            if cells.columns[middle] < column:
                low = middle + 1
            else:
                high = middle
        if low == cells.starts[row + 1] or cells.columns[low] != column:
            return 0
        place = cells.data + low * cells.column_stride
    return (<const float*>place)[0] if cells.is_float32 else (<const double*>place)[0]


cdef inline int32_t child(const Flat* tree, int32_t node, double x) noexcept nogil:
    cdef int32_t right = -goes_right(tree.nodes + node, tree.sets, x, tree.has_sets)
    return (tree.nodes[node].right & right) | ((node + 1) & ~right)


cdef inline double error(const Trial* trial, Py_ssize_t leaf, Py_ssize_t row) noexcept nogil:
    cdef double total = 0, miss
    cdef Py_ssize_t output
    for output in range(trial.n_outputs):
        miss = trial.predicted[leaf * trial.n_outputs + output]
        miss -= trial.y[output * trial.n_rows + row]
        if trial.scales == NULL:
            total += miss != 0
        else:
            miss *= trial.scales[output]
            total += miss * miss
    return total


cdef void finish(const Trial* trial, Detour* detours, Py_ssize_t n) noexcept nogil:
    """Walk the detours in step, as the predictor does, and add up what each changes."""
    cdef int32_t[BATCH] walking
    cdef Py_ssize_t i, n_still, n_walking = 0
    cdef Detour* detour
    cdef const Node* nodes = trial.tree.nodes
    cdef int32_t feature
    cdef double x
    for i in range(n):
        walking[n_walking] = i
        n_walking += nodes[detours[i].node].right >= 0
    while n_walking:
        n_still = 0
        for i in range(n_walking):
            detour = detours + walking[i]
            feature = nodes[detour.node].test & FEATURE_BITS
            x = cell(&trial.cells, detour.row, feature)
            detour.node = child(
                trial.tree, detour.node, detour.borrowed if feature == detour.feature else x
            )
            walking[n_still] = walking[i]
            n_still += nodes[detour.node].right >= 0
        n_walking = n_still
    for i in range(n):
        detour = detours + i
        trial.rises[detour.feature] += error(trial, detour.node, detour.row) - detour.error


cdef void predict_leaves(const Trial* trial, double* predicted) noexcept nogil:
    """Each leaf's most probable class for each output, the first on a tie."""
    cdef const Flat* tree = trial.tree
    cdef Py_ssize_t node, output, i, first, last, column, best
    cdef Py_ssize_t n_classes = tree.width // trial.n_outputs
    cdef double top
    for node in range(tree.n_nodes):
        if tree.nodes[node].right >= 0:
            continue
        first = tree.starts[node] if tree.starts != NULL else node * tree.width
        last = tree.starts[node + 1] if tree.starts != NULL else first + tree.width
        for output in range(trial.n_outputs):
            top, best = -1, 0
            for i in range(first, last):
                column = tree.columns[i] if tree.starts != NULL else i - first
                column -= output * n_classes
                if 0 <= column < n_classes and (
                    tree.values[i] > top or (tree.values[i] == top and column < best)
                ):
                    top, best = tree.values[i], column
            predicted[node * trial.n_outputs + output] = best


cdef class OutOfBag:
    """Training data, to try trees on.

    X is dense, or the ``data`` of a CSR matrix as one row. ``y`` has shape (outputs, rows) and
    holds class codes if ``scales`` is None.
    """

    cdef Trial trial
    cdef Py_ssize_t n_features
    cdef object inputs

    def __cinit__(
        self,
        X,
        const int64_t[::1] starts,
        const int32_t[::1] columns,
        Py_ssize_t n_features,
        const double[:, ::1] y not None,
        const double[::1] scales,
    ):
        self.inputs = (X, starts, columns, y, scales)
        self.n_features = n_features
        self.trial.cells = cells_of[float](X) if X.dtype == np.float32 else cells_of[double](X)
        if starts is not None:
            self.trial.cells.starts = &starts[0]
            self.trial.cells.columns = &columns[0] if columns.shape[0] else NULL
        self.trial.y = &y[0, 0]
        self.trial.n_outputs, self.trial.n_rows = y.shape[0], y.shape[1]
        self.trial.scales = &scales[0] if scales is not None else NULL

    def try_tree(
        self, CheckedTree checked not None, const int64_t[::1] rows not None, uint64_t seed,
        Monitor monitor not None,
    ):
        """The leaves of these rows, and for each feature the rise in their total error."""
        cdef Trial trial = self.trial
        cdef const Flat* tree = &checked.flat
        cdef Py_ssize_t i, step, depth, other, n_detours = 0, n = rows.shape[0]
        if tree.n_features > self.n_features or tree.width < trial.n_outputs:
            raise ValueError("The tree was grown on other data.")
        leaves_array, rises_array = np.zeros(n, dtype=np.int32), np.zeros(self.n_features)
        cdef int32_t[::1] leaves = leaves_array
        cdef double[::1] rises = rises_array
        cdef Pool pool = Pool()
        cdef int32_t* path = <int32_t*>pool.take(checked.max_depth + 1, 4)
        cdef int32_t* lenders = <int32_t*>pool.take(n, 4, True)
        cdef int32_t* last_detour = <int32_t*>pool.take(self.n_features, 4, True)
        cdef Detour* detours = <Detour*>pool.take(BATCH, sizeof(Detour))
        cdef double* predicted = <double*>pool.take(tree.n_nodes * trial.n_outputs, 8)
        cdef int32_t node, feature, turn
        cdef uint64_t state = seed
        cdef double own_error, borrowed
        cdef bint starts_here
        trial.tree, trial.rises = tree, &rises[0]
        trial.predicted = tree.values
        with nogil:
            if trial.scales == NULL:
                predict_leaves(&trial, predicted)
                trial.predicted = predicted
            for i in range(n):
                other = next_below(&state, i + 1)
                lenders[i] = lenders[other]
                lenders[other] = rows[i]
            for i in range(n):
                if stopped(&monitor.pulse):
                    break
                path[0] = node = depth = 0
                while tree.nodes[node].right >= 0:
                    feature = tree.nodes[node].test & FEATURE_BITS
                    depth += 1
                    path[depth] = node = child(tree, node, cell(&trial.cells, rows[i], feature))
                leaves[i] = node
                own_error = error(&trial, node, rows[i])
                for step in range(depth):
                    feature = tree.nodes[path[step]].test & FEATURE_BITS
                    # Each feature's shuffle is its own rotation of the one shuffle.
                    other = i + ((substream(seed, feature) >> 32) * n >> 32)
                    borrowed = cell(&trial.cells, lenders[other - n * (other >= n)], feature)
                    turn = child(tree, path[step], borrowed)
                    detours[n_detours] = Detour(borrowed, own_error, turn, rows[i], feature)
                    starts_here = (turn != path[step + 1]) & (last_detour[feature] != i + 1)
                    last_detour[feature] += starts_here * (i + 1 - last_detour[feature])
                    n_detours += starts_here
                    if n_detours == BATCH:
                        finish(&trial, detours, n_detours)
                        n_detours = 0
            finish(&trial, detours, n_detours)
        return leaves_array, rises_array


cdef Cells cells_of(const floating[:, :] X) noexcept:
    cdef const void* data = &X[0, 0] if X.shape[1] else NULL
    return Cells(<const char*>data, X.strides[0], X.strides[1], floating is float, NULL, NULL)


def add_leaf_values(
    CheckedTree checked not None,
    const int64_t[::1] rows not None,
    const int32_t[::1] leaves not None,
    double[:, ::1] sums not None,
):
    """sums[rows] += the values of ``leaves``, which `OutOfBag.try_tree` gave for these rows."""
    cdef const Flat* tree = &checked.flat
    cdef Py_ssize_t i
    if sums.shape[1] != tree.width:
        raise ValueError("The tree was grown on other data.")
    with nogil:
        for i in range(rows.shape[0]):
            add_values(tree, &leaves[i], 1, &sums[rows[i], 0], 0)
