"""The Cholesky factor of a kernel matrix plus a diagonal, in square blocks.

Only the lower triangle of blocks is stored, which halves the memory. Each block is contiguous
and column-major, as BLAS wants it, and those of the last row and column may be partly used. A
BLAS call works on whole blocks with one thread, and a block gets its updates in a fixed order,
so the bytes do not depend on how many threads share out the calls.

The caller holds BLAS to one thread. Results mean nothing once the monitor is stopped.
"""

import numpy as np

from cython.parallel cimport prange, threadid
from libc.string cimport memset
from scipy.linalg.cython_blas cimport dgemm, dsyrk, dtrsm
from scipy.linalg.cython_lapack cimport dpotrf

from treecore._ext.ntk._ntk_kernel cimport TILE, MappedRows, Target, align, count_blocks
from treecore._ext._runtime cimport Monitor, Pulse, advance, stopped


cdef enum:
    # BLAS libraries solve triangles much more slowly than they multiply, so only narrow ones.
    NARROW = 24


ctypedef struct Triangle:
    double* values
    Py_ssize_t order
    Py_ssize_t n_blocks
    int side


cdef int block_side(Py_ssize_t order) noexcept nogil:
    """Large blocks suit BLAS, and small ones keep all threads busy."""
    return TILE * (1 if order < 1500 else 2 if order < 8000 else 4)


def count_bytes(Py_ssize_t order):
    """The memory that a `Factor` of this order takes."""
    side, n_blocks = int(block_side(order)), int(count_blocks(order, block_side(order)))
    return 8 * side**2 * (n_blocks * (n_blocks + 1) // 2)


cdef inline double* block(const Triangle* L, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    return L.values + (i * (i + 1) // 2 + j) * L.side * L.side


cdef inline int extent(const Triangle* L, Py_ssize_t i) noexcept nogil:
    return min(<Py_ssize_t>L.side, L.order - i * L.side)


cdef class Factor:
    """L with ``L @ L.T = K(rows, rows) + diag(noise)``, once `factorize` has succeeded."""

    cdef Triangle L
    cdef MappedRows rows
    cdef unsigned char[::1] storage

    def __init__(self, MappedRows rows not None):
        rows.check_plain()
        cdef Py_ssize_t order = rows.rows.count
        cdef int side = block_side(order)
        self.rows = rows
        self.storage = np.empty(count_bytes(order) + 64, np.uint8)
        self.L = Triangle(<double*>align(&self.storage[0]), order, count_blocks(order, side), side)

    def factorize(
        self,
        const double[::1] noise not None,
        double tolerance,
        int n_threads,
        Monitor monitor not None,
    ):
        """Whether every pivot exceeds ``tolerance`` times its entry of the kernel's diagonal.

        Progress counts up to the number of rows.
        """
        if noise.shape[0] != self.L.order:
            raise ValueError("noise does not match the rows.")
        cdef Triangle* L = &self.L
        cdef Pulse* pulse = &monitor.pulse
        cdef unsigned char[:, ::1] scratch = self.rows.new_scratch(n_threads)
        cdef Py_ssize_t i, j, k, task
        cdef bint definite = False

        with nogil:
            for task in prange(L.n_blocks, num_threads=n_threads, schedule="dynamic"):
                i = L.n_blocks - 1 - task
                for j in range(i + 1):
                    fill_block(L, i, j, self.rows, align(&scratch[threadid(), 0]), pulse)
            for k in range(L.order):
                block(L, k // L.side, k // L.side)[k % L.side * (L.side + 1)] += noise[k]
            definite = eliminate(L, self.rows.rows.diagonal, tolerance, n_threads, pulse)
        return definite

    def solve(self, targets, Monitor monitor not None):
        """``inv(L @ L.T) @ targets``, for targets of shape (rows, outputs)."""
        result = np.array(targets, np.float64, order="C")
        cdef double[:, ::1] values = result
        if values.shape[0] != self.L.order or values.shape[1] == 0:
            raise ValueError("targets does not match the rows.")
        with nogil:
            solve_forward(&self.L, 0, &values[0, 0], values.shape[1], &monitor.pulse)
            solve_backward(&self.L, &values[0, 0], values.shape[1], &monitor.pulse)
        return result

    def inverse_diagonal(self, int n_threads, Monitor monitor not None):
        """The diagonal of ``inv(L @ L.T)``, at about the cost of the factorisation."""
        cdef Triangle* L = &self.L
        cdef Py_ssize_t k, band, first, n_bands = count_blocks(L.order, TILE)
        cdef double[:, ::1] scratch = np.empty((n_threads, L.order * TILE))
        cdef double* columns
        cdef int width
        result = np.zeros(L.order)
        cdef double[::1] out = result

        for band in prange(n_bands, nogil=True, num_threads=n_threads, schedule="dynamic"):
            first = band * TILE // L.side
            width = min(<Py_ssize_t>TILE, L.order - band * TILE)
            columns = &scratch[threadid(), 0]
            memset(columns, 0, L.order * width * sizeof(double))
            for k in range(width):
                columns[(band * TILE + k) * width + k] = 1
            add_solved_squares(L, first, columns, width, &out[band * TILE], &monitor.pulse)
        return result

    def explained_variance(
        self, MappedRows queries not None, int n_threads, Monitor monitor not None
    ):
        """``k @ inv(L @ L.T) @ k`` for each query's column k of the kernel. Progress: queries."""
        self.rows.check_partner(queries)
        cdef Triangle* L = &self.L
        cdef Py_ssize_t band, n_bands = count_blocks(queries.rows.count, TILE)
        cdef double[:, ::1] scratch = np.empty((n_threads, L.order * TILE))
        cdef unsigned char[:, ::1] tiles = self.rows.new_scratch(n_threads)
        cdef double* columns
        cdef int width
        result = np.zeros(queries.rows.count)
        cdef double[::1] out = result

        for band in prange(n_bands, nogil=True, num_threads=n_threads, schedule="dynamic"):
            width = min(<Py_ssize_t>TILE, queries.rows.count - band * TILE)
            columns = &scratch[threadid(), 0]
            fill_columns(
                self.rows, queries, band * TILE, width,
                columns, align(&tiles[threadid(), 0]), &monitor.pulse,
            )
            add_solved_squares(L, 0, columns, width, &out[band * TILE], &monitor.pulse)
            advance(&monitor.pulse, width)
        return result


cdef void fill_block(
    const Triangle* L, Py_ssize_t i, Py_ssize_t j, MappedRows rows, void* scratch, Pulse* pulse
) noexcept nogil:
    """Tiles are row-major, so this writes block (j, i) of the kernel, which is the transpose."""
    cdef Target target = Target(NULL, NULL, L.side, 0)
    cdef Py_ssize_t down, across
    for across in range(count_blocks(extent(L, j), TILE)):
        for down in range(count_blocks(extent(L, i), TILE)):
            if stopped(pulse):
                return
            target.out = block(L, i, j) + (across * L.side + down) * TILE
            rows.functions.tile(
                &rows.plan.spec,
                &rows.rows, j * L.side + across * TILE,
                &rows.rows, i * L.side + down * TILE,
                scratch, &target,
            )


cdef void fill_columns(
    MappedRows rows,
    MappedRows queries,
    Py_ssize_t first,
    int width,
    double* out,
    void* scratch,
    Pulse* pulse,
) noexcept nogil:
    cdef Target target = Target(NULL, NULL, width, 0)
    cdef Py_ssize_t row = 0
    while row < rows.rows.count and not stopped(pulse):
        target.out = out + row * width
        rows.functions.tile(
            &rows.plan.spec, &rows.rows, row, &queries.rows, first, scratch, &target
        )
        row += TILE


cdef bint eliminate(
    const Triangle* L, const double* diagonal, double tolerance, int n_threads, Pulse* pulse
) noexcept nogil:
    """Right-looking Cholesky. The next diagonal block is factorised beside the other updates."""
    cdef Py_ssize_t i, k, task, n_left, reported = 0, finished
    cdef int n_failed = not factorize_block(L, 0, diagonal, tolerance)
    cdef double share_left
    for k in range(L.n_blocks - 1):
        if n_failed or stopped(pulse):
            return False
        n_left = L.n_blocks - 1 - k
        for i in prange(k + 1, L.n_blocks, num_threads=n_threads, schedule="dynamic"):
            divide_by_transpose(
                block(L, k, k), L.side, L.side, block(L, i, k), extent(L, i), L.side
            )
        for task in prange(n_left * n_left, num_threads=n_threads, schedule="dynamic"):
            if task % n_left >= task // n_left and not stopped(pulse):
                update_block(L, k + 1 + task % n_left, k + 1 + task // n_left, k)
                if task == 0:
                    n_failed += not factorize_block(L, k + 1, diagonal, tolerance)
        share_left = <double>n_left / L.n_blocks
        finished = <Py_ssize_t>(L.order * (1 - share_left * share_left * share_left))
        advance(pulse, finished - reported)
        reported = finished
    advance(pulse, L.order - reported)
    return n_failed == 0


cdef bint factorize_block(
    const Triangle* L, Py_ssize_t k, const double* diagonal, double tolerance
) noexcept nogil:
    cdef int i, info, size = extent(L, k), side = L.side
    cdef double* values = block(L, k, k)
    cdef double root
    dpotrf("L", &size, values, &side, &info)
    for i in range(size):
        root = values[i * (side + 1)]
        if not root * root > tolerance * diagonal[k * side + i]:
            return False
    return info == 0


cdef void update_block(const Triangle* L, Py_ssize_t i, Py_ssize_t j, Py_ssize_t k) noexcept nogil:
    cdef int size = extent(L, i), side = L.side
    cdef double one = 1, minus = -1
    if i == j:
        dsyrk("L", "N", &size, &side, &minus, block(L, i, k), &side, &one, block(L, i, i), &side)
    else:
        subtract_product(
            "T", size, side, side, block(L, i, k), side, block(L, j, k), side, block(L, i, j)
        )


cdef inline void subtract_product(
    char* transpose_b, int m, int n, int k, double* A, int stride, double* B, int side, double* C
) noexcept nogil:
    """C -= A B or A B^T, column-major. C is m by n and has the stride of A."""
    cdef double one = 1, minus = -1
    dgemm("N", transpose_b, &m, &n, &k, &minus, A, &stride, B, &side, &one, C, &stride)


cdef void divide_by_transpose(
    double* triangle, int size, int side, double* B, int n_rows, int stride
) noexcept nogil:
    """B = B inv(triangle)^T, by halves."""
    cdef int half = size // 2
    cdef double one = 1
    if size <= NARROW:
        dtrsm("R", "L", "T", "N", &n_rows, &size, &one, triangle, &side, B, &stride)
        return
    cdef double* rest = B + <Py_ssize_t>half * stride
    divide_by_transpose(triangle, half, side, B, n_rows, stride)
    subtract_product("T", n_rows, size - half, half, B, stride, triangle + half, side, rest)
    divide_by_transpose(triangle + half * (side + 1), size - half, side, rest, n_rows, stride)


cdef void solve_forward(
    const Triangle* L, Py_ssize_t first, double* values, int width, Pulse* pulse
) noexcept nogil:
    """values = inv(L) values, row-major and zero above block ``first``."""
    cdef Py_ssize_t i, j, step = <Py_ssize_t>L.side * width
    for i in range(first, L.n_blocks):
        if stopped(pulse):
            return
        for j in range(first, i):
            subtract_product(
                "T", width, extent(L, i), L.side,
                values + j * step, width, block(L, i, j), L.side, values + i * step,
            )
        divide_by_transpose(block(L, i, i), extent(L, i), L.side, values + i * step, width, width)


cdef void solve_backward(const Triangle* L, double* values, int width, Pulse* pulse) noexcept nogil:
    """values = inv(L)^T values, row-major."""
    cdef Py_ssize_t i, j, step = <Py_ssize_t>L.side * width
    cdef int size, side = L.side
    cdef double one = 1
    for i in range(L.n_blocks - 1, -1, -1):
        if stopped(pulse):
            return
        size = extent(L, i)
        dtrsm(
            "R", "L", "N", "N", &width, &size, &one,
            block(L, i, i), &side, values + i * step, &width,
        )
        for j in range(i):
            subtract_product(
                "N", width, side, size,
                values + i * step, width, block(L, i, j), side, values + j * step,
            )


cdef void add_solved_squares(
    const Triangle* L, Py_ssize_t first, double* columns, int width, double* out, Pulse* pulse
) noexcept nogil:
    """Add the squared length of each column of ``inv(L) @ columns`` to ``out``."""
    cdef Py_ssize_t row, k
    solve_forward(L, first, columns, width, pulse)
    if stopped(pulse):
        return
    for row in range(first * L.side, L.order):
        for k in range(width):
            out[k] += columns[row * width + k] * columns[row * width + k]
