"""The tangent kernel of perfect trees, tile by tile. simd/ntk.h has the mathematics."""

import numpy as np

from cython cimport floating
from cython.parallel cimport prange, threadid
from scipy.linalg.cython_blas cimport dgemm, dgemv

from treecore._ext._runtime cimport Monitor, Pulse, advance, simd_level, stopped


cdef class MappedRows:
    """Rows in the form that tiles are made from. Unusable unless ``in_range``."""

    def __init__(
        self,
        X,
        int depth,
        double hardness,
        double bias_scale,
        bint normalize,
        int n_threads,
        Monitor monitor not None,
    ):
        cdef const float[:, ::1] singles
        cdef const double[:, ::1] doubles
        self.spec = Spec(hardness, bias_scale, depth, normalize)
        self.rows.count, self.rows.n_features = X.shape
        self.itemsize = X.itemsize
        if X.dtype == np.float32:
            singles = X
            self.functions = tc_ntk32_for(simd_level())
            map_rows(self, &singles[0, 0], n_threads, &monitor.pulse)
        else:
            doubles = X
            self.functions = tc_ntk64_for(simd_level())
            map_rows(self, &doubles[0, 0], n_threads, &monitor.pulse)

    def __len__(self):
        return self.rows.count

    cdef int check_partner(self, MappedRows other) except -1:
        if not (self.in_range and other.in_range):
            raise ValueError("The rows were not mapped.")
        if self.functions != other.functions or self.rows.n_features != other.rows.n_features:
            raise ValueError("The rows differ in their type, SIMD level or number of features.")
        return 0


cdef int map_rows(MappedRows mapped, const void* X, int n_threads, Pulse* pulse) except -1:
    cdef Rows* rows = &mapped.rows
    cdef Py_ssize_t panel, n_failed = 0
    cdef Py_ssize_t n_panels = count_blocks(rows.count, mapped.functions.panel_rows)
    cdef Py_ssize_t column_bytes = n_panels * mapped.functions.panel_rows * mapped.itemsize
    cdef Py_ssize_t panel_bytes = column_bytes * (rows.n_features + 1)

    # Pages of zeros cost nothing until they are written, and most data never writes `low`.
    mapped.storage = np.zeros(2 * panel_bytes + 3 * column_bytes + 64, np.uint8)
    mapped.diagonal = np.empty(rows.count)
    cdef unsigned char[::1] storage = mapped.storage
    cdef double[::1] diagonal = mapped.diagonal
    rows.diagonal = &diagonal[0]
    rows.high = align(&storage[0])
    rows.slack = <char*>rows.high + panel_bytes
    rows.base_scale = <char*>rows.slack + column_bytes
    rows.factor_scale = <char*>rows.base_scale + column_bytes
    rows.low = <char*>rows.factor_scale + column_bytes

    for panel in prange(n_panels, nogil=True, num_threads=n_threads, schedule="static"):
        if stopped(pulse) or not mapped.functions.map_panel(&mapped.spec, X, rows, panel):
            n_failed += 1
    mapped.in_range = n_failed == 0
    return 0


def fill(
    MappedRows left not None,
    MappedRows right not None,
    floating[:, ::1] out not None,
    int n_threads,
    Monitor monitor not None,
):
    """Write the kernel matrix. If ``left is right``, one triangle is computed and mirrored."""
    left.check_partner(right)
    cdef Py_ssize_t n_rows = left.rows.count, n_columns = right.rows.count
    if (out.shape[0], out.shape[1], sizeof(floating)) != (n_rows, n_columns, left.itemsize):
        raise ValueError("out does not match the rows.")
    cdef bint symmetric = left is right
    cdef Py_ssize_t n_bands = count_blocks(n_rows, TILE)
    # A thread keeps a band of rows to itself where it can: two would fault on the same new pages.
    cdef Py_ssize_t n_spans = count_blocks(4 * n_threads, n_bands)
    cdef Py_ssize_t span = TILE * count_blocks(n_columns, TILE * n_spans)
    cdef unsigned char[:, ::1] scratch = np.empty(
        (n_threads, TILE * TILE * sizeof(floating) + 64), np.uint8
    )
    cdef Py_ssize_t task, row, start, end

    for task in prange(n_bands * n_spans, nogil=True, num_threads=n_threads, schedule="dynamic"):
        row = task // n_spans * TILE
        start = task % n_spans * span
        end = min(start + span, row + 1 if symmetric else n_columns)
        fill_band(
            left, right, row, start, end, &out[0, 0], align(&scratch[threadid(), 0]), &monitor.pulse
        )


cdef void fill_band(
    MappedRows left,
    MappedRows right,
    Py_ssize_t row,
    Py_ssize_t column,
    Py_ssize_t end,
    floating* out,
    void* scratch,
    Pulse* pulse,
) noexcept nogil:
    cdef Target target
    target.stride = right.rows.count
    while column < end and not stopped(pulse):
        target.out = out + row * target.stride + column
        target.mirror = NULL
        if left is right and column < row:
            target.mirror = out + column * target.stride + row
        left.functions.tile(&left.spec, &left.rows, row, &right.rows, column, scratch, &target)
        column += TILE


def multiply(
    MappedRows left not None,
    MappedRows right not None,
    const double[:, ::1] vectors not None,
    int n_threads,
    Monitor monitor not None,
):
    """``K(left, right) @ vectors``, holding one tile a thread. Progress counts rows."""
    left.check_partner(right)
    if left.itemsize != sizeof(double) or vectors.shape[0] != right.rows.count:
        raise ValueError("vectors does not match the rows.")
    result = np.zeros((left.rows.count, vectors.shape[1]))
    cdef double[:, ::1] out = result
    cdef unsigned char[:, ::1] scratch = np.empty(
        (n_threads, TILE * TILE * sizeof(double) + 64), np.uint8
    )
    cdef Py_ssize_t band, n_bands = count_blocks(left.rows.count, TILE)

    for band in prange(n_bands, nogil=True, num_threads=n_threads, schedule="dynamic"):
        multiply_band(
            left,
            right,
            band * TILE,
            <double*>&vectors[0, 0],
            vectors.shape[1],
            &out[band * TILE, 0],
            <double*>align(&scratch[threadid(), 0]),
            &monitor.pulse,
        )
    return result


cdef void multiply_band(
    MappedRows left,
    MappedRows right,
    Py_ssize_t row,
    double* vectors,
    int n_vectors,
    double* out,
    double* tile,
    Pulse* pulse,
) noexcept nogil:
    cdef int n_rows = min(<Py_ssize_t>TILE, left.rows.count - row)
    cdef int n_columns, stride = TILE, unit = 1
    cdef double one = 1
    cdef Py_ssize_t column = 0
    while column < right.rows.count and not stopped(pulse):
        n_columns = min(<Py_ssize_t>TILE, right.rows.count - column)
        left.functions.tile(&left.spec, &left.rows, row, &right.rows, column, tile, NULL)
        if n_vectors == 1:
            dgemv("T", &n_columns, &n_rows, &one, tile, &stride, vectors, &unit, &one, out, &unit)
        else:
            dgemm(
                "N", "N", &n_vectors, &n_rows, &n_columns,
                &one, vectors, &n_vectors, tile, &stride, &one, out, &n_vectors,
            )
        vectors += n_columns * n_vectors
        column += TILE
    advance(pulse, n_rows)
