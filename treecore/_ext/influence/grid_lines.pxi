# Find the cells of a sparse grid, and its lines: the sets of cells that differ in one feature only.
#
# A line's key is a cell's key less that of its bin on the feature. Equal keys are confirmed on the
# bins, so a collision costs time and never changes the result. The work is O(stored bins).

# One cell of a line. The first member of each line has its bin complemented, so below zero.
ctypedef struct Member:
    int32_t cell
    int32_t bin

MEMBER = np.dtype([("cell", np.int32), ("bin", np.int32)])

ctypedef struct Cells:
    const int64_t* starts
    const int32_t* bins
    const double* targets  # NULL keeps the lines of one target too
    const double* n_rows
    const uint64_t* keys
    # The cells that store bin b are by_bin[bin_starts[b]:bin_starts[b + 1]].
    const int64_t* bin_starts
    const int32_t* by_bin
    # Cells by their own key, for sparse input only.
    const int32_t* table
    Py_ssize_t mask
    Pulse* pulse

# A line while its cells are gathered.
ctypedef struct Group:
    uint64_t key
    int32_t first  # a cell that stores its bin
    int32_t implicit  # the cell that does not, or -1
    int32_t size  # later: where its next member goes, or -1 if the line is dropped
    int32_t mixed

ctypedef struct Grouping:
    int32_t* table
    int32_t* line_of
    Group* lines
    double* linked  # the rows whose cell shares its line


cdef inline uint64_t bin_key(int32_t bin) noexcept nogil:
    """A cell's key is the sum of these, so taking one away gives the key of a line."""
    return scramble(<uint64_t>bin + 0x9E3779B97F4A7C15ULL)


cdef inline uint64_t cell_key(const int32_t* bins, int64_t start, int64_t stop) noexcept nogil:
    cdef uint64_t key = 0
    cdef int64_t i
    for i in range(start, stop):
        key += bin_key(bins[i])
    return key


cdef inline Py_ssize_t table_size(Py_ssize_t n_keys) noexcept nogil:
    """A power of two that leaves a hash table at most half full."""
    cdef Py_ssize_t size = 4
    while size < 2 * n_keys:
        size *= 2
    return size


def merge_rows(
    int64_t[::1] starts not None, int32_t[::1] bins not None, int n_threads,
    Monitor monitor not None,
):
    """Keep one of each set of equal rows, in place. Return each row's cell, and how many there are.

    Row i is bins[starts[i]:starts[i + 1]]. Cells are numbered as they first appear.
    """
    cdef Py_ssize_t row, slot, n_rows = starts.shape[0] - 1, mask = table_size(n_rows) - 1
    result = np.zeros(n_rows, dtype=np.int32)
    cdef int32_t[::1] cell_of = result
    cdef Pool pool = Pool()
    cdef uint64_t* keys = <uint64_t*>pool.take(n_rows, 8)
    cdef int32_t* table = <int32_t*>pool.take(mask + 1, 4)
    cdef int32_t* entries = &bins[0] if bins.shape[0] else <int32_t*>&starts[0]
    cdef int32_t cell, n_cells = 0
    cdef int64_t start = 0, length

    for row in prange(n_rows, nogil=True, schedule="static", num_threads=n_threads):
        if not stopped(&monitor.pulse):
            keys[row] = cell_key(entries, starts[row], starts[row + 1])
    with nogil:
        memset(table, 0xFF, (mask + 1) * sizeof(int32_t))
        for row in range(n_rows):
            if stopped(&monitor.pulse):
                break
            length = starts[row + 1] - start
            slot = keys[row] & mask
            while True:
                cell = table[slot]
                if cell < 0:
                    cell = table[slot] = n_cells
                    n_cells += 1
                    if cell != row:
                        keys[cell] = keys[row]
                        memmove(entries + starts[cell], entries + start, length * sizeof(int32_t))
                        starts[n_cells] = starts[cell] + length
                    break
                if (
                    keys[cell] == keys[row]
                    and starts[cell + 1] - starts[cell] == length
                    and not memcmp(
                        entries + starts[cell], entries + start, length * sizeof(int32_t)
                    )
                ):
                    break
                slot = (slot + 1) & mask
            cell_of[row] = cell
            start += length
    monitor.check()
    return result, n_cells


cdef bint agree_outside(
    const Cells* cells, int32_t a, int32_t b, int32_t low, int32_t high
) noexcept nogil:
    """Whether two cells store the same bins, apart from those in [low, high)."""
    cdef const int32_t* bins = cells.bins
    cdef int64_t i = cells.starts[a], i_stop = cells.starts[a + 1]
    cdef int64_t j = cells.starts[b], j_stop = cells.starts[b + 1]
    while i < i_stop and j < j_stop and bins[i] == bins[j]:
        i += 1
        j += 1
    i += i < i_stop and low <= bins[i] < high
    j += j < j_stop and low <= bins[j] < high
    while i < i_stop and j < j_stop and bins[i] == bins[j]:
        i += 1
        j += 1
    return i == i_stop and j == j_stop


cdef inline void join(const Cells* cells, Group* line, int32_t cell, double* linked) noexcept nogil:
    linked[0] += cells.n_rows[cell] + (cells.n_rows[line.first] if line.size == 1 else 0)
    line.size += 1
    line.mixed |= cells.targets == NULL or cells.targets[cell] != cells.targets[line.first]


cdef Py_ssize_t group_stored(
    const Cells* cells, int32_t low, int32_t high, Grouping scratch
) noexcept nogil:
    """Give a line to each cell that stores a bin in [low, high), and count the lines."""
    cdef int64_t i, base = cells.bin_starts[low]
    cdef Py_ssize_t slot, mask = table_size(cells.bin_starts[high] - base) - 1
    cdef int32_t bin, cell, line, n_lines = 0
    cdef uint64_t key, own_key
    memset(scratch.table, 0xFF, (mask + 1) * sizeof(int32_t))
    for bin in range(low, high):
        own_key = bin_key(bin)
        for i in range(cells.bin_starts[bin], cells.bin_starts[bin + 1]):
            if stopped(cells.pulse):
                return 0
            cell = cells.by_bin[i]
            key = cells.keys[cell] - own_key
            slot = key & mask
            while True:
                line = scratch.table[slot]
                if line < 0:
                    line = scratch.table[slot] = n_lines
                    scratch.lines[line] = Group(key, cell, -1, 1, False)
                    n_lines += 1
                    break
                if scratch.lines[line].key == key and agree_outside(
                    cells, cell, scratch.lines[line].first, low, high
                ):
                    join(cells, scratch.lines + line, cell, scratch.linked)
                    break
                slot = (slot + 1) & mask
            scratch.line_of[i - base] = line
    return n_lines


cdef void join_implicit(
    const Cells* cells, Group* line, int32_t low, int32_t high, double* linked
) noexcept nogil:
    """Add the cell that stores just the bins which the line's members share, if there is one."""
    cdef Py_ssize_t slot = line.key & cells.mask
    cdef int64_t length = cells.starts[line.first + 1] - cells.starts[line.first] - 1
    cdef int32_t cell
    while cells.table[slot] >= 0:
        cell = cells.table[slot]
        if (
            cells.keys[cell] == line.key
            and cells.starts[cell + 1] - cells.starts[cell] == length
            and agree_outside(cells, cell, line.first, low, high)
        ):
            line.implicit = cell
            join(cells, line, cell, linked)
            return
        slot = (slot + 1) & cells.mask


cdef inline void place(Group* line, int32_t cell, int32_t bin, Member* out) noexcept nogil:
    if line.size >= 0 and cell >= 0:
        # From here on `mixed` only marks a line that has no member yet.
        out[line.size] = Member(cell, ~bin if line.mixed else bin)
        line.size += 1
        line.mixed = False


cdef int64_t list_members(
    const Cells* cells, int32_t low, int32_t high, int32_t implicit_bin, Grouping scratch,
    Member* out,
) noexcept nogil:
    """Write the lines of the feature with the bins [low, high), and count their members."""
    cdef Py_ssize_t n_lines = group_stored(cells, low, high, scratch)
    cdef int64_t i, base = cells.bin_starts[low]
    cdef int32_t bin, size, n_members = 0
    cdef Group* line
    for i in range(n_lines):
        line = scratch.lines + i
        if implicit_bin >= 0:
            join_implicit(cells, line, low, high, scratch.linked)
        size = line.size if line.mixed else 0
        line.size = n_members if size else -1
        n_members += size
    if n_members == 0:
        return 0
    for bin in range(low, high):
        if bin == implicit_bin:
            for i in range(n_lines):
                place(scratch.lines + i, scratch.lines[i].implicit, bin, out)
        for i in range(cells.bin_starts[bin], cells.bin_starts[bin + 1]):
            place(scratch.lines + scratch.line_of[i - base], cells.by_bin[i], bin, out)
    return n_members


cdef void index_by_bin(
    const Cells* cells, Py_ssize_t n_cells, Py_ssize_t n_bins, int64_t* filled, int32_t* by_bin
) noexcept nogil:
    """A counting sort. ``filled`` has n_bins + 2 zeros, and ends up as the bins' starts."""
    cdef const int64_t* starts = cells.starts
    cdef const int32_t* bins = cells.bins
    cdef Py_ssize_t cell, i
    for i in range(starts[n_cells]):
        filled[bins[i] + 2] += 1
    for i in range(n_bins):
        filled[i + 2] += filled[i + 1]
    for cell in range(n_cells):
        if stopped(cells.pulse):
            break
        for i in range(starts[cell], starts[cell + 1]):
            by_bin[filled[bins[i] + 1]] = cell
            filled[bins[i] + 1] += 1


cdef void index_by_key(const Cells* cells, Py_ssize_t n_cells, int32_t* table) noexcept nogil:
    cdef Py_ssize_t cell, slot
    memset(table, 0xFF, (cells.mask + 1) * sizeof(int32_t))
    for cell in range(n_cells):
        slot = cells.keys[cell] & cells.mask
        while table[slot] >= 0:
            slot = (slot + 1) & cells.mask
        table[slot] = cell


def find_lines(
    const int64_t[::1] starts not None,
    const int32_t[::1] bins not None,
    const int32_t[::1] offsets not None,
    const int32_t[::1] implicit_bins not None,
    const double[::1] targets,
    const double[::1] n_rows not None,
    int n_threads,
    Monitor monitor not None,
):
    """The members of all lines of two cells or more, ordered by feature, line and bin.

    Given ``targets``, lines whose cells all have the same one are left out. Also returns, for
    each feature, how many rows lie on a line of two cells or more, left out or not.
    """
    # A cache line for each feature.
    counts = np.zeros((implicit_bins.shape[0], 8))
    cdef double[:, ::1] linked = counts
    if bins.shape[0] == 0:
        return np.empty(0, dtype=MEMBER), counts[:, 0]
    has_implicit = np.asarray(implicit_bins) >= 0
    cdef Py_ssize_t cell, feature, me, n_features = implicit_bins.shape[0]
    cdef Py_ssize_t n_cells = starts.shape[0] - 1, n_indexed = n_cells if has_implicit.any() else 0
    cdef Pool pool = Pool()
    ends = np.zeros(offsets[n_features] + 2, dtype=np.int64)
    cdef int64_t[::1] bin_starts = ends
    cdef uint64_t* keys = <uint64_t*>pool.take(n_cells, 8)
    cdef int32_t* by_bin = <int32_t*>pool.take(bins.shape[0], 4)
    cdef int32_t* table = <int32_t*>pool.take(table_size(n_indexed), 4)
    cdef Cells cells = Cells(
        &starts[0], &bins[0], NULL, &n_rows[0], keys, &bin_starts[0], by_bin, table,
        table_size(n_indexed) - 1, &monitor.pulse,
    )
    if targets is not None:
        cells.targets = &targets[0]
    for cell in prange(n_cells, nogil=True, schedule="static", num_threads=n_threads):
        if not stopped(&monitor.pulse):
            keys[cell] = cell_key(&bins[0], starts[cell], starts[cell + 1])
    monitor.check()
    with nogil:
        index_by_bin(&cells, n_cells, offsets[n_features], &bin_starts[0], by_bin)
        index_by_key(&cells, n_indexed, table)
    monitor.check()

    # Each feature has room for the most members it could have. Unused room is never touched.
    n_stored = np.diff(ends[offsets])
    cdef const int64_t[::1] rooms = np.append(0, (n_stored * (1 + has_implicit)).cumsum())
    result = np.empty(rooms[n_features] + 1, dtype=MEMBER)
    cdef Member[::1] members = result
    cdef int64_t* n_found = <int64_t*>pool.take(n_features, 8, True)
    cdef Py_ssize_t most = n_stored.max(), n_members = 0
    n_threads = min(n_threads, n_features)
    cdef Py_ssize_t n_slots = table_size(most)
    cdef int32_t* tables = <int32_t*>pool.take(n_threads * n_slots, 4)
    cdef int32_t* line_of = <int32_t*>pool.take(n_threads * most, 4)
    cdef Group* lines = <Group*>pool.take(n_threads * most, sizeof(Group))
    for feature in prange(n_features, nogil=True, schedule="dynamic", num_threads=n_threads):
        me = threadid()
        if offsets[feature + 1] - offsets[feature] > 1 and not stopped(cells.pulse):
            n_found[feature] = list_members(
                &cells, offsets[feature], offsets[feature + 1], implicit_bins[feature],
                Grouping(
                    tables + me * n_slots, line_of + me * most, lines + me * most,
                    &linked[feature, 0],
                ),
                &members[rooms[feature]],
            )
    monitor.check()
    with nogil:
        for feature in range(n_features):
            memmove(
                &members[n_members], &members[rooms[feature]], n_found[feature] * sizeof(Member)
            )
            n_members += n_found[feature]
    return result[:n_members], counts[:, 0]
