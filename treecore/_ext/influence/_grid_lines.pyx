"""Find the lines of a sparse grid: the sets of cells that differ in one feature only.

A line's key is a cell's key less that of its bin on the feature. Equal keys are confirmed on the
bins, so a collision costs time and never changes the result. The work is O(stored bins).
"""

import numpy as np

from cython.parallel cimport prange, threadid
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memmove, memset

from treecore._ext.influence._grid_cells cimport bin_key, cell_key, table_size
from treecore._ext._runtime cimport Monitor, Pulse, stopped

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

ctypedef struct Line:
    uint64_t key
    int32_t first  # a cell that stores its bin
    int32_t implicit  # the cell that does not, or -1
    int32_t size  # later: where its next member goes, or -1 if the line is dropped
    int32_t mixed

ctypedef struct Scratch:
    int32_t* table
    int32_t* line_of
    Line* lines
    double* linked  # the rows whose cell shares its line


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


cdef inline void join(const Cells* cells, Line* line, int32_t cell, double* linked) noexcept nogil:
    linked[0] += cells.n_rows[cell] + (cells.n_rows[line.first] if line.size == 1 else 0)
    line.size += 1
    line.mixed |= cells.targets == NULL or cells.targets[cell] != cells.targets[line.first]


cdef Py_ssize_t group_stored(
    const Cells* cells, int32_t low, int32_t high, Scratch scratch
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
                    scratch.lines[line] = Line(key, cell, -1, 1, False)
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
    const Cells* cells, Line* line, int32_t low, int32_t high, double* linked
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


cdef inline void place(Line* line, int32_t cell, int32_t bin, Member* out) noexcept nogil:
    if line.size >= 0 and cell >= 0:
        # From here on `mixed` only marks a line that has no member yet.
        out[line.size] = Member(cell, ~bin if line.mixed else bin)
        line.size += 1
        line.mixed = False


cdef int64_t list_members(
    const Cells* cells, int32_t low, int32_t high, int32_t implicit_bin, Scratch scratch,
    Member* out,
) noexcept nogil:
    """Write the lines of the feature with the bins [low, high), and count their members."""
    cdef Py_ssize_t n_lines = group_stored(cells, low, high, scratch)
    cdef int64_t i, base = cells.bin_starts[low]
    cdef int32_t bin, size, n_members = 0
    cdef Line* line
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


cdef tuple index_by_bin(
    const int64_t[::1] starts, const int32_t[::1] bins, Py_ssize_t n_bins, Pulse* pulse
):
    ends = np.zeros(n_bins + 2, dtype=np.int64)
    cells = np.empty(bins.shape[0] + 1, dtype=np.int32)
    cdef int64_t[::1] filled = ends
    cdef int32_t[::1] by_bin = cells
    cdef Py_ssize_t cell, i
    with nogil:
        for i in range(bins.shape[0]):
            filled[bins[i] + 2] += 1
        for i in range(n_bins):
            filled[i + 2] += filled[i + 1]
        for cell in range(starts.shape[0] - 1):
            if stopped(pulse):
                break
            for i in range(starts[cell], starts[cell + 1]):
                by_bin[filled[bins[i] + 1]] = cell
                filled[bins[i] + 1] += 1
    return ends[:n_bins + 1], cells


cdef int32_t[::1] index_by_key(const uint64_t* keys, Py_ssize_t n_cells):
    cdef Py_ssize_t cell, slot, mask = table_size(n_cells) - 1
    cdef int32_t[::1] table = np.full(mask + 1, -1, dtype=np.int32)
    with nogil:
        for cell in range(n_cells):
            slot = keys[cell] & mask
            while table[slot] >= 0:
                slot = (slot + 1) & mask
            table[slot] = cell
    return table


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
    cdef Py_ssize_t cell, feature, me, n_features = implicit_bins.shape[0]
    cdef uint64_t[::1] keys = np.zeros(starts.shape[0] - 1, dtype=np.uint64)
    for cell in prange(keys.shape[0], nogil=True, schedule="static", num_threads=n_threads):
        if not stopped(&monitor.pulse):
            keys[cell] = cell_key(&bins[0], starts[cell], starts[cell + 1])
    ends, indexed = index_by_bin(starts, bins, offsets[n_features], &monitor.pulse)
    if monitor.stopped:
        return np.empty(0, dtype=MEMBER), counts[:, 0]
    cdef const int64_t[::1] bin_starts = ends
    cdef const int32_t[::1] by_bin = indexed
    has_implicit = np.asarray(implicit_bins) >= 0
    cdef int32_t[::1] table = index_by_key(&keys[0], keys.shape[0] if has_implicit.any() else 0)
    cdef Cells cells = Cells(
        &starts[0], &bins[0], NULL, &n_rows[0], &keys[0], &bin_starts[0], &by_bin[0], &table[0],
        table.shape[0] - 1, &monitor.pulse,
    )
    if targets is not None:
        cells.targets = &targets[0]

    # Each feature has room for the most members it could have. Unused room is never touched.
    n_stored = np.diff(ends[offsets])
    cdef const int64_t[::1] rooms = np.append(0, np.cumsum(n_stored * (1 + has_implicit)))
    result = np.empty(rooms[n_features] + 1, dtype=MEMBER)
    cdef Member[::1] members = result
    cdef int64_t[::1] n_found = np.zeros(n_features, dtype=np.int64)
    cdef Py_ssize_t most = n_stored.max(), n_members = 0
    n_threads = min(n_threads, n_features)
    cdef int32_t[:, ::1] tables = np.empty((n_threads, table_size(most)), dtype=np.int32)
    cdef int32_t[:, ::1] line_of = np.empty((n_threads, most), dtype=np.int32)
    cdef uint8_t[:, ::1] lines = np.empty((n_threads, most * sizeof(Line)), dtype=np.uint8)
    for feature in prange(n_features, nogil=True, schedule="dynamic", num_threads=n_threads):
        me = threadid()
        if offsets[feature + 1] - offsets[feature] > 1 and not stopped(cells.pulse):
            n_found[feature] = list_members(
                &cells, offsets[feature], offsets[feature + 1], implicit_bins[feature],
                Scratch(&tables[me, 0], &line_of[me, 0], <Line*>&lines[me, 0], &linked[feature, 0]),
                &members[rooms[feature]],
            )
    with nogil:
        for feature in range(n_features):
            memmove(
                &members[n_members], &members[rooms[feature]], n_found[feature] * sizeof(Member)
            )
            n_members += n_found[feature]
    return result[:n_members], counts[:, 0]
