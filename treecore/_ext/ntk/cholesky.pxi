# The Cholesky factor of a kernel matrix plus a diagonal, in square blocks.
#
# Only the lower triangle of blocks is stored, which halves the memory. Each block is contiguous
# and column-major, as BLAS wants it, and those of the last row and column may be partly used. A
# BLAS call works on whole blocks with one thread, and a block gets its updates in a fixed order,
# so the bytes do not depend on how many threads share out the calls.

cdef enum:
    # BLAS libraries solve triangles much more slowly than they multiply, so only narrow ones.
    NARROW = 24


ctypedef struct Blocks:
    double* values
    Py_ssize_t order
    Py_ssize_t n_blocks
    int side


cdef int block_side(Py_ssize_t order) noexcept nogil:
    """Large blocks suit BLAS, and small ones keep all threads busy."""
    return TILE * (1 if order < 1500 else 2 if order < 8000 else 4)


def triangle_bytes(Py_ssize_t order):
    """The memory that a `Triangle` of this order takes."""
    side, n_blocks = int(block_side(order)), int(count_blocks(order, block_side(order)))
    return 8 * side**2 * (n_blocks * (n_blocks + 1) // 2)


cdef inline double* block(const Blocks* L, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    return L.values + (i * (i + 1) // 2 + j) * L.side * L.side


cdef inline int extent(const Blocks* L, Py_ssize_t i) noexcept nogil:
    return min(<Py_ssize_t>L.side, L.order - i * L.side)


cdef class Triangle:
    """The lower triangle of a matrix K, which `factorize` turns into L."""

    cdef Blocks L
    cdef Pool storage
    cdef readonly int side

    def __init__(self, Py_ssize_t order):
        if order < 1:
            raise ValueError("A matrix must have rows.")
        self.storage, self.side = Pool(), block_side(order)
        cdef void* values = self.storage.aligned(triangle_bytes(order), False)
        self.L = Blocks(<double*>values, order, count_blocks(order, self.side), self.side)

    cdef int check_rows(self, MappedRows rows) except -1:
        if rows.rows.count != self.L.order:
            raise ValueError("The rows do not match the matrix.")
        return rows.check_plain()

    def fill(self, MappedRows rows not None, int n_threads, Monitor monitor not None):
        """Make K the kernel of these rows."""
        self.check_rows(rows)
        cdef Pool pool = Pool()
        cdef void** scratch = rows.new_scratch(pool, n_threads)
        cdef Blocks* L = &self.L
        cdef Py_ssize_t i, j, task
        for task in prange(L.n_blocks, nogil=True, num_threads=n_threads, schedule="dynamic"):
            i = L.n_blocks - 1 - task
            for j in range(i + 1):
                # Blocks are column-major, so this one gets the rows of block (j, i).
                fill_rectangle(
                    rows, j * L.side, extent(L, j), rows, i * L.side, extent(L, i), block(L, i, j),
                    L.side, scratch[threadid()], &monitor.pulse,
                )

    def write(self, Py_ssize_t i, Py_ssize_t j, const double[:, ::1] values not None):
        """Set block (i, j) of K, and so block (j, i), which is what ``values`` holds."""
        cdef Blocks* L = &self.L
        cdef Py_ssize_t row, height = values.shape[0], width = values.shape[1]
        if not (0 <= j <= i < L.n_blocks and height == extent(L, j) and width == extent(L, i)):
            raise ValueError("The kernel's matrix does not match the rows that it was given.")
        for row in range(height):
            memcpy(block(L, i, j) + row * L.side, &values[row, 0], width * sizeof(double))

    def copy_from(self, Triangle other not None, int n_threads, Monitor monitor not None):
        """Make K that of another triangle."""
        if other is self or other.L.order != self.L.order:
            raise ValueError("other must be another matrix of the same order.")
        cdef Py_ssize_t k, n_blocks = self.L.n_blocks * (self.L.n_blocks + 1) // 2
        cdef Py_ssize_t size = self.L.side * self.L.side
        for k in prange(n_blocks, nogil=True, num_threads=n_threads, schedule="dynamic"):
            if not stopped(&monitor.pulse):
                memcpy(self.L.values + k * size, other.L.values + k * size, size * sizeof(double))

    def factorize(
        self,
        const double[::1] noise not None,
        const double[::1] diagonal not None,
        double tolerance,
        int n_threads,
        Monitor monitor not None,
    ):
        """Find L with ``L @ L.T = K + diag(noise)``. Progress counts up to the order.

        Returns whether every pivot exceeds ``tolerance`` times its entry of K's ``diagonal``.
        """
        cdef Blocks* L = &self.L
        cdef Py_ssize_t k
        cdef bint definite = False
        if not noise.shape[0] == diagonal.shape[0] == L.order:
            raise ValueError("noise or diagonal does not match the rows.")
        with nogil:
            for k in range(L.order):
                block(L, k // L.side, k // L.side)[k % L.side * (L.side + 1)] += noise[k]
            definite = eliminate(L, &diagonal[0], tolerance, n_threads, &monitor.pulse)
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

    def inverse_diagonal(self, Py_ssize_t start, int n_threads, Monitor monitor not None):
        """The diagonal of ``inv(L @ L.T)`` from ``start`` on.

        It costs about as much as a factorisation of those last rows alone.
        """
        cdef Blocks* L = &self.L
        if not 0 <= start < L.order:
            raise ValueError("start is not a row of the matrix.")
        cdef Py_ssize_t k, band, first, n_bands = count_blocks(L.order, TILE)
        cdef Pool pool = Pool()
        cdef void** scratch = pool.per_thread(n_threads, L.order * TILE * sizeof(double))
        cdef double* columns
        cdef int width
        result = np.zeros(L.order)
        cdef double[::1] out = result

        for band in prange(
            start // TILE, n_bands, nogil=True, num_threads=n_threads, schedule="dynamic"
        ):
            first = band * TILE // L.side
            width = min(<Py_ssize_t>TILE, L.order - band * TILE)
            columns = <double*>scratch[threadid()]
            memset(columns, 0, L.order * width * sizeof(double))
            for k in range(width):
                columns[(band * TILE + k) * width + k] = 1
            add_solved_squares(L, first, columns, width, &out[band * TILE], &monitor.pulse)
        return result[start:]

    def solved_squares(self, double[:, ::1] columns not None, Monitor monitor not None):
        """The squared length of each column of ``inv(L) @ columns``, which replaces them."""
        if columns.shape[0] != self.L.order or columns.shape[1] == 0:
            raise ValueError("columns does not match the rows.")
        result = np.zeros(columns.shape[1])
        cdef double[::1] out = result
        with nogil:
            add_solved_squares(&self.L, 0, &columns[0, 0], out.shape[0], &out[0], &monitor.pulse)
        return result

    def explained_variance(
        self, MappedRows rows not None, MappedRows queries not None, int n_threads,
        Monitor monitor not None,
    ):
        """`solved_squares` of ``K(rows, queries)``, which is made a band at a time."""
        self.check_rows(rows)
        rows.check_partner(queries)
        cdef Blocks* L = &self.L
        cdef Py_ssize_t band, n_bands = count_blocks(queries.rows.count, TILE)
        cdef Pool pool = Pool()
        cdef void** scratch = pool.per_thread(n_threads, L.order * TILE * sizeof(double))
        cdef void** tiles = rows.new_scratch(pool, n_threads)
        cdef double* columns
        cdef int width
        result = np.zeros(queries.rows.count)
        cdef double[::1] out = result

        for band in prange(n_bands, nogil=True, num_threads=n_threads, schedule="dynamic"):
            width = min(<Py_ssize_t>TILE, queries.rows.count - band * TILE)
            columns = <double*>scratch[threadid()]
            fill_rectangle(
                rows, 0, L.order, queries, band * TILE, width, columns, width, tiles[threadid()],
                &monitor.pulse,
            )
            add_solved_squares(L, 0, columns, width, &out[band * TILE], &monitor.pulse)
        return result


cdef void fill_rectangle(
    MappedRows left, Py_ssize_t top, Py_ssize_t height, MappedRows right, Py_ssize_t start,
    Py_ssize_t width, double* out, Py_ssize_t stride, void* scratch, Pulse* pulse,
) noexcept nogil:
    """Write the part of ``K(left, right)`` whose corner is (top, start), row-major."""
    cdef Target target = Target(NULL, NULL, stride, 0)
    cdef Py_ssize_t down, across
    for down in range(count_blocks(height, TILE)):
        for across in range(count_blocks(width, TILE)):
            if stopped(pulse):
                return
            target.out = out + (down * stride + across) * TILE
            left.functions.tile(
                &left.plan.spec, &left.rows, top + down * TILE, &right.rows, start + across * TILE,
                scratch, &target,
            )


cdef bint eliminate(
    const Blocks* L, const double* diagonal, double tolerance, int n_threads, Pulse* pulse
) noexcept nogil:
    """Right-looking Cholesky. The next diagonal block is factorised beside the other updates."""
    cdef Py_ssize_t i, k, task, n_left, reported = 0, finished
    cdef int n_failed = not factorize_block(L, 0, diagonal, tolerance)
    cdef double share_left
    for k in range(L.n_blocks - 1):
        if n_failed or stopped(pulse):
            return False
        n_left = L.n_blocks - 1 - k
        for i in prange(k + 1, L.n_blocks, num_threads=team_size(n_threads), schedule="dynamic"):
            divide_by_transpose(
                block(L, k, k), L.side, L.side, block(L, i, k), extent(L, i), L.side
            )
        for task in prange(n_left * n_left, num_threads=team_size(n_threads), schedule="dynamic"):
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
    const Blocks* L, Py_ssize_t k, const double* diagonal, double tolerance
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


cdef void update_block(const Blocks* L, Py_ssize_t i, Py_ssize_t j, Py_ssize_t k) noexcept nogil:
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
    const Blocks* L, Py_ssize_t first, double* values, int width, Pulse* pulse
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


cdef void solve_backward(const Blocks* L, double* values, int width, Pulse* pulse) noexcept nogil:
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
    const Blocks* L, Py_ssize_t first, double* columns, int width, double* out, Pulse* pulse
) noexcept nogil:
    """Add the squared length of each column of ``inv(L) @ columns`` to ``out``."""
    cdef Py_ssize_t row, k
    solve_forward(L, first, columns, width, pulse)
    if stopped(pulse):
        return
    for row in range(first * L.side, L.order):
        for k in range(width):
            out[k] += columns[row * width + k] * columns[row * width + k]
