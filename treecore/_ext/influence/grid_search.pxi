# GridCART's search at one node: hand its cells and lines to the sweep.
#
# Joint weighting sweeps the lines whose targets differ. If there is none, every influence gain is
# 0, and the fallback sweeps a histogram of the cells as one line. Product weighting subtracts the
# fill from every target, so that empty cells drop out, and needs both the lines and a histogram.

cdef enum:
    CELLS_BETWEEN_CHECKS = 1024

# A target is a number if n_labels is 1, and otherwise the index of a class.
ctypedef struct Cell:
    double weight
    double target

# The arrays of treecore.influence's Grid and Cells, which describe them.
ctypedef struct Layout:
    Py_ssize_t n_cells, n_features, n_members, most_bins
    int32_t n_labels
    bint entropy
    bint is_sparse
    const int64_t* starts
    const int32_t* bins
    const Cell* cells
    const int32_t* offsets
    const int32_t* n_bins  # without the missing bin
    const int32_t* implicit_bins
    const int32_t* feature_of_bin
    const uint8_t* is_category

    # Product weighting, if `masses` is not NULL. The square root of a cell's mass is
    # mantissa * 2^exponent, as a product over many features would underflow.
    const double* masses
    const double* mantissas
    const int32_t* exponents
    double fill

    # Each node owns a slice of `order` and `members`, and its cells' entries of `roots`.
    int32_t* order
    Member* members
    double* roots

ctypedef struct Box:
    int32_t start, stop  # in `order`
    int64_t first_member, end_member
    bint is_full  # product weighting: every cell of the box is occupied

# One thread's scratch space, and the result of its last search.
ctypedef struct Searcher:
    Sweep sweep
    int32_t exponent  # the gain is sweep.best.gain * 2^exponent
    bint fell_back
    double* trace  # if not NULL, receives the sweep's trace of each feature
    bint traces_fallback

    # Product weighting: the caller sets the node's range of bins on each feature.
    int32_t* lowest
    int32_t* highest

    Py_ssize_t width
    double* histogram  # `width` sums a bin, and a last row for the whole node
    int32_t* counts
    uint64_t* marks
    int32_t* occupied
    Py_ssize_t n_occupied
    uint8_t[128] padding  # keeps threads off each other's cache lines


cdef class SparseGrid:
    """Occupied cells and their lines. Growing a tree on them uses them up."""

    cdef Layout layout
    cdef object owned
    cdef Pool pool

    def __cinit__(
        self, grid, cells, targets, members, int32_t n_labels, const double[::1] masses,
        double fill, bint entropy,
    ):
        cdef const int64_t[::1] starts = cells.starts
        cdef const int32_t[::1] bins = cells.bins if len(cells.bins) else np.zeros(1, np.int32)
        cdef const double[:, ::1] pairs = np.column_stack([cells.weights, targets])
        cdef const int32_t[::1] offsets = grid.offsets
        cdef const int32_t[::1] n_bins = grid.n_bins
        cdef const int32_t[::1] implicit_bins = grid.implicit_bins
        cdef const int32_t[::1] feature_of_bin = grid.feature_of_bin
        cdef const uint8_t[::1] is_category = grid.is_category.view(np.uint8)
        cdef int32_t[::1] order = np.arange(len(targets), dtype=np.int32)
        cdef Member[::1] lines = members if len(members) else np.zeros(1, members.dtype)
        self.pool = Pool()
        self.layout = Layout(
            len(targets), n_bins.shape[0], len(members), grid.n_bins.max() + 1, n_labels,
            entropy, grid.is_sparse, &starts[0], &bins[0], <const Cell*>&pairs[0, 0],
            &offsets[0], &n_bins[0], &implicit_bins[0], &feature_of_bin[0], &is_category[0],
            NULL, NULL, NULL, fill, &order[0], &lines[0], NULL,
        )
        self.owned = (
            starts, bins, pairs, offsets, n_bins, implicit_bins, feature_of_bin, is_category,
            masses, order, lines,
        )
        if masses is not None:
            self.layout.masses = &masses[0]
            multiply_masses(&self.layout, self.pool)

    def root_gains(self, bint of_fallback, Monitor monitor not None):
        """The gain of cutting the root after each ordered bin, and at a category's first level.

        It is NaN where the search did not need it: there it equals that of the bin before, or 0.
        The fallback runs only if there are no lines.
        """
        cdef const Layout* grid = &self.layout
        result = np.full(grid.offsets[grid.n_features], np.nan)
        cdef double[::1] gains = result
        cdef Box box = Box(0, grid.n_cells, 0, grid.n_members, False)
        cdef Searcher* searcher = <Searcher*>self.pool.take(1, sizeof(Searcher), True)
        open_searcher(searcher, self.pool, grid, &monitor.pulse)
        searcher.trace, searcher.traces_fallback = &gains[0], of_fallback
        with nogil:
            whole_range(searcher, grid)
            find_cut(searcher, grid, &box)
        return np.ldexp(result, searcher.exponent)


cdef int multiply_masses(Layout* grid, Pool pool) except -1:
    """Masses of sparse cells are relative to the cell that stores nothing: a common factor."""
    cdef double* factors = <double*>pool.take(grid.offsets[grid.n_features], 8)
    cdef double* mantissas = <double*>pool.take(grid.n_cells, 8)
    cdef int32_t* exponents = <int32_t*>pool.take(grid.n_cells, 4)
    grid.mantissas, grid.exponents = mantissas, exponents
    grid.roots = <double*>pool.take(grid.n_cells, 8)
    cdef Py_ssize_t cell, i
    cdef int32_t implicit
    cdef int exponent
    cdef double root
    with nogil:
        for i in range(grid.offsets[grid.n_features]):
            implicit = grid.implicit_bins[grid.feature_of_bin[i]]
            factors[i] = sqrt(grid.masses[i])
            if implicit >= 0 and grid.masses[implicit] > 0:
                factors[i] /= sqrt(grid.masses[implicit])
        for cell in range(grid.n_cells):
            root, exponents[cell] = 1, 0
            for i in range(grid.starts[cell], grid.starts[cell + 1]):
                root *= factors[grid.bins[i]]
                if not 1e-100 < root < 1e100:
                    root = frexp(root, &exponent)
                    exponents[cell] += exponent
            mantissas[cell] = frexp(root, &exponent)
            exponents[cell] += exponent
    return 0


cdef int open_searcher(Searcher* searcher, Pool pool, const Layout* grid, Pulse* pulse) except -1:
    """Make room in a searcher that is all zeros."""
    cdef Py_ssize_t n_bins = grid.offsets[grid.n_features]
    searcher.width = 2 if grid.masses != NULL else max(grid.n_labels, 2)
    searcher.lowest = <int32_t*>pool.take(grid.n_features, 4)
    searcher.highest = <int32_t*>pool.take(grid.n_features, 4)
    searcher.histogram = <double*>pool.take((n_bins + 1) * searcher.width, 8, True)
    searcher.counts = <int32_t*>pool.take(n_bins, 4, True)
    searcher.marks = <uint64_t*>pool.take(n_bins // 64 + 1, 8, True)
    searcher.occupied = <int32_t*>pool.take(n_bins + 1, 4)
    searcher.sweep.pulse = pulse
    # A cell gives a feature two items at most, and an implicit bin one for each class.
    cdef Py_ssize_t most_items = 2 * grid.n_cells + grid.n_labels
    return open_sweep(&searcher.sweep, pool, most_items, grid.most_bins, grid.n_labels)


cdef void whole_range(Searcher* searcher, const Layout* grid) noexcept nogil:
    cdef Py_ssize_t feature
    for feature in range(grid.n_features):
        searcher.lowest[feature] = 0
        searcher.highest[feature] = grid.n_bins[feature] - 1


cdef bint find_cut(Searcher* searcher, const Layout* grid, Box* box) noexcept nogil:
    """Leave the best cut in searcher.sweep.best, or return False if the node is pure."""
    searcher.exponent = 0
    searcher.fell_back = False
    begin_search(&searcher.sweep, 0)
    if box.start == box.stop:
        return False
    if grid.masses != NULL:
        search_product(searcher, grid, box)
    else:
        search_joint(searcher, grid, box)
        if not searcher.sweep.best.gain > 0:
            fall_back(searcher, grid, box)
    return searcher.sweep.best.gain >= 0 and not stopped(searcher.sweep.pulse)


cdef inline void begin(Searcher* searcher, const Layout* grid, int32_t feature) noexcept nogil:
    begin_feature(
        &searcher.sweep, feature, grid.n_bins[feature], grid.is_category[feature],
        grid.masses != NULL,
    )
    searcher.sweep.entropy = grid.entropy
    searcher.sweep.trace = NULL
    if searcher.trace != NULL and searcher.fell_back == searcher.traces_fallback:
        searcher.sweep.trace = searcher.trace + grid.offsets[feature]


cdef void search_joint(Searcher* searcher, const Layout* grid, const Box* box) noexcept nogil:
    cdef Sweep* sweep = &searcher.sweep
    cdef const Member* member = grid.members + box.first_member
    cdef const Member* end = grid.members + box.end_member
    cdef int32_t feature, low, high, bin
    cdef double anchor
    cdef Cell cell
    while member < end and not stopped(sweep.pulse):
        feature = grid.feature_of_bin[~member.bin]
        low, high = grid.offsets[feature], grid.offsets[feature + 1]
        begin(searcher, grid, feature)
        while member < end and ~member.bin < high:
            # Targets are taken from the line's first, so that a large offset costs no digits.
            bin, anchor = ~member.bin, grid.cells[member.cell].target
            while True:
                cell = grid.cells[member.cell]
                if grid.n_labels == 1:
                    add_item(sweep, bin - low, 0, cell.weight, cell.weight * (cell.target - anchor))
                else:
                    add_item(sweep, bin - low, <int32_t>cell.target, cell.weight, cell.weight)
                member += 1
                if member == end or member.bin < 0:
                    break
                bin = member.bin
            end_line(sweep)
        end_feature(sweep)


# Histograms

cdef inline double squared_gap(const Layout* grid, double target, double fill) noexcept nogil:
    return (target - fill) * (target - fill) if grid.n_labels == 1 else 2.0 * (target != fill)


cdef double* fill_histogram(
    Searcher* searcher, const Layout* grid, const Box* box, double anchor
) noexcept nogil:
    """Sum the cells into their stored bins, list those bins, and return the node's own sums.

    A row is (1, mass times squared gap to the anchor) under product weighting. Otherwise it is
    (weight, weight times gap), or the weight of each class.
    """
    cdef Py_ssize_t i, j, width = searcher.width, n_bins = grid.offsets[grid.n_features]
    cdef double* histogram = searcher.histogram
    cdef double* whole = histogram + n_bins * width
    cdef double* row
    cdef const int32_t* bins = grid.bins
    cdef bint by_class = grid.masses == NULL and grid.n_labels > 1
    cdef bint marking = grid.is_sparse or (box.stop - box.start) * grid.n_features < n_bins * width
    cdef int32_t cell, label
    cdef int64_t start, stop
    cdef double first, second
    memset(whole, 0, width * sizeof(double))
    for i in range(box.start, box.stop):
        if i % CELLS_BETWEEN_CHECKS == 0 and stopped(searcher.sweep.pulse):
            break
        cell = grid.order[i]
        start, stop = grid.starts[cell], grid.starts[cell + 1]
        first, second = grid.cells[cell].weight, grid.cells[cell].target
        if by_class:
            label = <int32_t>second
            whole[label] += first
            for j in range(start, stop):
                histogram[bins[j] * width + label] += first
        else:
            if grid.masses == NULL:
                second = first * (second - anchor)
            else:
                first = 1
                second = grid.roots[cell] * grid.roots[cell] * squared_gap(grid, second, anchor)
            whole[0] += first
            whole[1] += second
            for j in range(start, stop):
                row = histogram + 2 * <Py_ssize_t>bins[j]
                row[0] += first
                row[1] += second
        if marking:
            for j in range(start, stop):
                searcher.counts[bins[j]] += 1
                searcher.marks[bins[j] >> 6] |= 1ULL << (bins[j] & 63)
    list_occupied(searcher, n_bins, marking)
    return whole


cdef inline void list_occupied(Searcher* searcher, Py_ssize_t n_bins, bint marked) noexcept nogil:
    """The list ends with n_bins, which is past every feature."""
    cdef Py_ssize_t i, j, n_occupied = 0
    cdef bint found
    if marked:
        n_occupied = list_marked(searcher.marks, n_bins, searcher.occupied)
    else:
        for i in range(n_bins):
            found = False
            for j in range(searcher.width):
                found |= searcher.histogram[i * searcher.width + j] > 0
            searcher.occupied[n_occupied] = i
            n_occupied += found
    searcher.occupied[n_occupied] = n_bins
    searcher.n_occupied = n_occupied


cdef double* fill_implicit(
    Searcher* searcher, const Layout* grid, const Box* box, const int32_t* bins, Py_ssize_t n_bins,
    int32_t implicit,
) noexcept nogil:
    """Give a feature's implicit bin what its stored bins leave over. NULL if that is no cell."""
    cdef Py_ssize_t i, j, width = searcher.width, n_left = box.stop - box.start
    cdef double* row = searcher.histogram + implicit * width
    for i in range(n_bins):
        n_left -= searcher.counts[bins[i]]
    if n_left == 0:
        return NULL
    for j in range(width):
        row[j] = searcher.histogram[grid.offsets[grid.n_features] * width + j]
        for i in range(n_bins):
            row[j] -= searcher.histogram[bins[i] * width + j]
    return row


cdef void clear_histogram(Searcher* searcher) noexcept nogil:
    cdef Py_ssize_t i, bin
    for i in range(searcher.n_occupied):
        bin = searcher.occupied[i]
        searcher.counts[bin] = 0
        if searcher.width == 2:
            searcher.histogram[2 * bin] = searcher.histogram[2 * bin + 1] = 0
        else:
            memset(searcher.histogram + bin * searcher.width, 0, searcher.width * sizeof(double))


# The fallback

cdef inline void add_row(Sweep* sweep, int32_t bin, const double* row) noexcept nogil:
    """Add one item at least, even if rounding has left an implicit bin without weight."""
    cdef Py_ssize_t label, n_before = sweep.n_items
    if sweep.n_labels == 1:
        add_item(sweep, bin, 0, max(row[0], 0.0), row[1])
        return
    for label in range(sweep.n_labels):
        if row[label] > 0:
            add_item(sweep, bin, label, row[label], row[label])
    if sweep.n_items == n_before:
        add_item(sweep, bin, 0, 0, 0)


cdef void fall_back(Searcher* searcher, const Layout* grid, const Box* box) noexcept nogil:
    cdef Sweep* sweep = &searcher.sweep
    cdef double anchor = grid.cells[grid.order[box.start]].target, spread = 0
    cdef Py_ssize_t i, n_bins
    cdef bint mixed = False
    cdef Cell cell
    for i in range(box.start, box.stop):
        cell = grid.cells[grid.order[i]]
        mixed |= cell.target != anchor
        spread += cell.weight * squared_gap(grid, cell.target, anchor)
    if not mixed:
        return
    searcher.fell_back = True
    # A gain that should be 0 is rounded to 1e-16 of the spread, or to 1e-32 if it is a square.
    begin_search(sweep, (1e-14 if grid.entropy else 1e-26) * spread)
    fill_histogram(searcher, grid, box, anchor)

    cdef const int32_t* bins = searcher.occupied
    cdef const double* implicit_row
    cdef int32_t feature, low, implicit
    while bins < searcher.occupied + searcher.n_occupied and not stopped(sweep.pulse):
        feature = grid.feature_of_bin[bins[0]]
        low, implicit = grid.offsets[feature], grid.implicit_bins[feature]
        n_bins = count_below(bins, grid.offsets[feature + 1])
        implicit_row = NULL
        if implicit >= 0:
            implicit_row = fill_implicit(searcher, grid, box, bins, n_bins, implicit)
        if n_bins > 1 or implicit_row != NULL:
            begin(searcher, grid, feature)
            for i in range(n_bins):
                if implicit_row != NULL and implicit < bins[i]:
                    add_row(sweep, implicit - low, implicit_row)
                    implicit_row = NULL
                add_row(sweep, bins[i] - low, searcher.histogram + bins[i] * searcher.width)
            if implicit_row != NULL:
                add_row(sweep, implicit - low, implicit_row)
            end_line(sweep)
            end_feature(sweep)
        bins += n_bins
    clear_histogram(searcher)


cdef inline Py_ssize_t count_below(const int32_t* bins, int32_t limit) noexcept nogil:
    cdef Py_ssize_t count = 0
    while bins[count] < limit:
        count += 1
    return count


# Product weighting

cdef bint scale_roots(
    Searcher* searcher, const Layout* grid, const Box* box, double fill
) noexcept nogil:
    """Scale the masses to the largest among the cells that differ from the fill, if any does."""
    cdef int32_t cell, largest = INT32_MIN
    cdef Py_ssize_t i
    for i in range(box.start, box.stop):
        cell = grid.order[i]
        largest = max(largest, grid.exponents[cell] if grid.cells[cell].target != fill else largest)
    if largest == INT32_MIN:
        return False
    for i in range(box.start, box.stop):
        cell = grid.order[i]
        grid.roots[cell] = ldexp(grid.mantissas[cell], min(grid.exponents[cell] - largest, 0))
    searcher.exponent = 2 * largest
    return True


cdef Py_ssize_t add_places(
    Searcher* searcher, const Layout* grid, const Box* box, int32_t feature, const int32_t* bins
) noexcept nogil:
    """Begin a feature with the bins of the box, and return how many of ``bins`` are its own.

    Levels and the missing bin count only where the node has cells in them.
    """
    cdef int32_t bin, low = grid.offsets[feature], implicit = grid.implicit_bins[feature]
    cdef Py_ssize_t i, n_bins = count_below(bins, grid.offsets[feature + 1])
    cdef double* histogram = searcher.histogram
    cdef double mass
    begin(searcher, grid, feature)
    if implicit >= 0 and fill_implicit(searcher, grid, box, bins, n_bins, implicit) == NULL:
        histogram[2 * <Py_ssize_t>implicit + 1] = 0
    if not grid.is_category[feature]:
        for bin in range(searcher.lowest[feature], searcher.highest[feature] + 1):
            mass = grid.masses[low + bin]
            if mass > 0:
                add_place(&searcher.sweep, bin, mass, mass * histogram[2LL * (low + bin) + 1])
    for i in range(n_bins):
        if grid.is_category[feature] or bins[i] - low == grid.n_bins[feature]:
            mass = grid.masses[bins[i]]
            add_place(&searcher.sweep, bins[i] - low, mass, mass * histogram[2LL * bins[i] + 1])
    return n_bins


cdef bint is_full(Searcher* searcher, const Layout* grid, const Box* box) noexcept nogil:
    cdef const int32_t* bins = searcher.occupied
    cdef int64_t size = 1
    cdef int32_t feature
    for feature in range(grid.n_features):
        bins += add_places(searcher, grid, box, feature, bins)
        size *= searcher.sweep.n_places
        if size > box.stop - box.start:
            return False
    return True


cdef void search_product(Searcher* searcher, const Layout* grid, Box* box) noexcept nogil:
    # Without empty cells any fill gives the same gains, and one of the targets loses no digits.
    cdef double fill = grid.cells[grid.order[box.start]].target if box.is_full else grid.fill
    if not scale_roots(searcher, grid, box, fill):
        return
    fill_histogram(searcher, grid, box, fill)
    if not box.is_full and is_full(searcher, grid, box):
        box.is_full = True
        clear_histogram(searcher)
        search_product(searcher, grid, box)
        return

    cdef Sweep* sweep = &searcher.sweep
    cdef const int32_t* bins = searcher.occupied
    cdef const Member* member = grid.members + box.first_member
    cdef const Member* end = grid.members + box.end_member
    cdef int32_t feature, low, bin
    cdef double target, root
    for feature in range(grid.n_features):
        if stopped(sweep.pulse):
            break
        bins += add_places(searcher, grid, box, feature, bins)
        low = grid.offsets[feature]
        while member < end and ~member.bin < grid.offsets[feature + 1]:
            bin = ~member.bin
            while True:
                target = grid.cells[member.cell].target
                if target != fill:
                    root = grid.roots[member.cell] * sqrt(grid.masses[bin])
                    if grid.n_labels == 1:
                        add_item(sweep, bin - low, 0, 0, root * (target - fill))
                    else:
                        add_item(sweep, bin - low, <int32_t>target, 0, root)
                        add_item(sweep, bin - low, <int32_t>fill, 0, -root)
                member += 1
                if member == end or member.bin < 0:
                    break
                bin = member.bin
            end_line(sweep)
        if sweep.n_places > 1:
            end_feature(sweep)
    clear_histogram(searcher)
