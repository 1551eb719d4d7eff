# Lay a grid over the columns: their ranges, each value's bin, and the thresholds between bins.
#
# ``axes`` has a row for each feature and ``spans`` one for each column: see simd/influence/grid.h.
# Bins are numbered across features, so feature j has those from offsets[j] to offsets[j + 1].


cdef extern from "simd/influence/grid.h" nogil:
    ctypedef struct tc_axis:
        pass

    ctypedef struct tc_span:
        pass

    ctypedef void (*Widen)(const char*, Py_ssize_t, Py_ssize_t, tc_span*) noexcept nogil
    ctypedef void (*AppendBins)(
        const char*, Py_ssize_t, Py_ssize_t, const tc_axis*, int32_t, int32_t*
    ) noexcept nogil

    ctypedef struct tc_grid:
        Widen[2] widen
        AppendBins[2] append_bins

    const tc_grid* tc_grid_for(int level)
    int32_t tc_bin(tc_axis axis, double x)


cdef enum:
    # So few rows stay in cache while their columns are read one after another.
    BLOCK = 256

cdef tuple EMPTY_SPAN = (np.inf, -np.inf, np.inf, -np.inf, 0.0)

# An array of float32 or float64. A vector is one column.
ctypedef struct Floats:
    const char* data
    Py_ssize_t n_rows, n_columns, row_stride, column_stride
    bint is_double


cdef Floats floats_of(array) except *:
    if array.dtype.char not in "fd" or not array.dtype.isnative:
        raise TypeError(f"Expected float32 or float64, got {array.dtype}.")
    shape, strides = array.shape + (1,), array.strides + (0,)
    return Floats(
        <const char*><size_t>array.ctypes.data, shape[0], shape[1], strides[0], strides[1],
        array.itemsize == 8,
    )


cdef inline const char* entry(Floats X, Py_ssize_t row, Py_ssize_t column) noexcept nogil:
    return X.data + row * X.row_stride + column * X.column_stride


def dense_spans(table, int n_threads, Monitor monitor not None):
    """The span of each column in each thread's rows, of shape (threads, columns, 5)."""
    cdef Floats X = floats_of(table)
    # The spare rows keep the threads off each other's cache lines.
    result = np.full((n_threads, X.n_columns + 4, 5), EMPTY_SPAN)
    cdef double[:, :, ::1] spans = result
    cdef const tc_grid* rows = tc_grid_for(simd_level())
    cdef Py_ssize_t first, column
    for first in prange(0, X.n_rows, BLOCK, nogil=True, schedule="static", num_threads=n_threads):
        if stopped(&monitor.pulse):
            continue
        for column in range(X.n_columns):
            rows.widen[X.is_double](
                entry(X, first, column), X.row_stride, min(BLOCK, X.n_rows - first),
                <tc_span*>&spans[threadid(), column, 0],
            )
    monitor.check()
    return result[:, :X.n_columns]


def sparse_spans(data, const int64_t[::1] indptr not None):
    """The span of the stored values in each column of a CSC matrix."""
    cdef Floats X = floats_of(data)
    result = np.full((indptr.shape[0] - 1, 5), EMPTY_SPAN)
    cdef double[:, ::1] spans = result
    cdef const tc_grid* rows = tc_grid_for(simd_level())
    cdef Py_ssize_t column
    with nogil:
        for column in range(spans.shape[0]):
            if indptr[column + 1] > indptr[column]:
                rows.widen[X.is_double](
                    entry(X, indptr[column], 0), X.row_stride, indptr[column + 1] - indptr[column],
                    <tc_span*>&spans[column, 0],
                )
    return result


def flat_cells(
    table,
    const double[:, ::1] axes not None,
    const int32_t[::1] offsets not None,
    int n_threads,
    Monitor monitor not None,
):
    """Each row's place in the whole grid, in C order. The grid must have under 2^31 cells."""
    cdef Floats X = floats_of(table)
    result = np.zeros(X.n_rows, dtype=np.int32)
    cdef int32_t[::1] cells = result
    cdef const tc_grid* rows = tc_grid_for(simd_level())
    cdef Py_ssize_t first, column
    for first in prange(0, X.n_rows, BLOCK, nogil=True, schedule="static", num_threads=n_threads):
        if stopped(&monitor.pulse):
            continue
        for column in range(X.n_columns):
            rows.append_bins[X.is_double](
                entry(X, first, column), X.row_stride, min(BLOCK, X.n_rows - first),
                <const tc_axis*>&axes[column, 0], offsets[column + 1] - offsets[column],
                &cells[first],
            )
    monitor.check()
    return result


def bins_at(const int32_t[::1] cells not None, const int32_t[::1] offsets not None):
    """The bins of cells numbered as by `flat_cells`."""
    result = np.empty((cells.shape[0], offsets.shape[0] - 1), dtype=np.int32)
    cdef int32_t[:, ::1] bins = result
    cdef Py_ssize_t i, feature
    cdef int32_t rest, size
    with nogil:
        for i in range(cells.shape[0]):
            rest = cells[i]
            for feature in range(bins.shape[1] - 1, -1, -1):
                size = offsets[feature + 1] - offsets[feature]
                bins[i, feature] = offsets[feature] + rest % size
                rest //= size
    return result


cdef void bin_block(
    Floats X, Py_ssize_t first, const tc_axis* axes, const int32_t* offsets, int32_t* out
) noexcept nogil:
    cdef int32_t[BLOCK] bins
    cdef const tc_grid* rows = tc_grid_for(simd_level())
    cdef Py_ssize_t row, column, n_rows = min(BLOCK, X.n_rows - first), n_columns = X.n_columns
    cdef int32_t offset
    memset(bins, 0, sizeof(bins))
    for column in range(n_columns):
        rows.append_bins[X.is_double](
            entry(X, first, column), X.row_stride, n_rows, axes + column, 0, bins
        )
        offset = offsets[column]
        for row in range(n_rows):
            out[row * n_columns + column] = offset + bins[row]


def dense_bins(
    table,
    const double[:, ::1] axes not None,
    const int32_t[::1] offsets not None,
    int n_threads,
    Monitor monitor not None,
):
    """The bin of every value."""
    cdef Floats X = floats_of(table)
    result = np.empty((X.n_rows, X.n_columns), dtype=np.int32)
    cdef int32_t[:, ::1] bins = result
    cdef Py_ssize_t first
    for first in prange(0, X.n_rows, BLOCK, nogil=True, schedule="static", num_threads=n_threads):
        if not stopped(&monitor.pulse):
            bin_block(X, first, <const tc_axis*>&axes[0, 0], &offsets[0], &bins[first, 0])
    monitor.check()
    return result


def sparse_bins(
    data,
    const int64_t[::1] indptr not None,
    const double[:, ::1] axes not None,
    const int32_t[::1] offsets not None,
):
    """The bin of every stored value of a CSC matrix."""
    cdef Floats X = floats_of(data)
    cdef const char* x
    result = np.empty(indptr[axes.shape[0]], dtype=np.int32)
    cdef int32_t[::1] bins = result
    cdef Py_ssize_t column, i
    cdef tc_axis axis
    with nogil:
        for column in range(axes.shape[0]):
            axis = (<const tc_axis*>&axes[column, 0])[0]
            for i in range(indptr[column], indptr[column + 1]):
                x = entry(X, i, 0)
                bins[i] = offsets[column] + tc_bin(
                    axis, (<const double*>x)[0] if X.is_double else (<const float*>x)[0]
                )
    return result


cdef inline double float_at(int64_t rank) noexcept nogil:
    """Floats in rising order: a rank is their bits, with all but the sign flipped below zero."""
    cdef int64_t bits = rank ^ INT64_MAX if rank < 0 else rank
    cdef double x
    memcpy(&x, &bits, sizeof(x))
    return x


def upper_edges(
    const double[:, ::1] axes not None,
    const int32_t[::1] features not None,
    const int32_t[::1] bins not None,
):
    """The largest float64 in or below each bin, which is counted within its feature."""
    result = np.empty(bins.shape[0])
    cdef double[::1] edges = result
    cdef Py_ssize_t i
    cdef int64_t inside, outside, middle, infinity = 0x7FF0000000000000LL
    cdef tc_axis axis
    with nogil:
        for i in range(bins.shape[0]):
            axis = (<const tc_axis*>&axes[features[i], 0])[0]
            inside, outside = ~infinity, infinity + 1  # the ranks of -inf, and just past inf
            while inside + 1 < outside:
                middle = inside + <int64_t>((<uint64_t>outside - <uint64_t>inside) >> 1)
                if tc_bin(axis, float_at(middle)) <= bins[i]:
                    inside = middle
                else:
                    outside = middle
            edges[i] = float_at(inside)
    return result
