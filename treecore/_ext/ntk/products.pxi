# Products with a kernel matrix that is never stored: a thread holds one tile at a time.

cdef enum:
    # Bands of rows in a symmetric product: enough pairs of them for many threads.
    MOST_BANDS = 128
    # Tasks of `quadratic_forms`, each with its own sums.
    FORM_TASKS = 32
    # The doubles in a cache line.
    LINE = 8


ctypedef struct Side:
    double* vectors
    double* out


# `mirror` is the product with the transpose, and is all NULL if that is not wanted.
ctypedef struct Product:
    Side direct
    Side mirror
    int n_vectors
    Pulse* pulse


def multiply(
    MappedRows left not None,
    MappedRows right not None,
    const double[:, ::1] vectors not None,
    int n_threads,
    Monitor monitor not None,
):
    """``K(left, right) @ vectors``. If ``left is right``, each tile serves its mirror image too."""
    cdef Product job = Product(Side(NULL, NULL), Side(NULL, NULL), vectors.shape[1], &monitor.pulse)
    result = start_side(&job.direct, left, right, vectors)
    if left is right:
        job.mirror = job.direct
    cdef Pool pool = Pool()
    cdef void** scratch = left.new_scratch(pool, n_threads)
    cdef Py_ssize_t band, other, turn, side = TILE
    if left is right:
        side *= count_blocks(left.rows.count, TILE * MOST_BANDS)
    cdef Py_ssize_t n_bands = count_blocks(left.rows.count, side)

    if left is not right:
        for band in prange(n_bands, nogil=True, num_threads=n_threads, schedule="dynamic"):
            add_block(
                left, right, band * side, side, 0, right.rows.count, &job, scratch[threadid()]
            )
        return result
    # In a turn, bands are paired so that their numbers have one sum. No two pairs share a band, so
    # none waits for another, and every band gets its terms in a fixed order.
    with nogil:
        for turn in range(n_bands):
            for band in prange(n_bands, num_threads=team_size(n_threads), schedule="dynamic"):
                other = (turn + n_bands - band) % n_bands
                if other <= band:
                    add_block(
                        left, right, band * side, side, other * side, side,
                        &job, scratch[threadid()],
                    )
    return result


def multiply_both_ways(
    MappedRows left not None,
    MappedRows right not None,
    const double[:, ::1] left_vectors not None,
    const double[:, ::1] right_vectors not None,
    Monitor monitor not None,
):
    """``K @ right_vectors`` and ``K.T @ left_vectors`` in one pass over K, on one thread."""
    if left is right or left_vectors.shape[1] != right_vectors.shape[1]:
        raise ValueError("The two sides must have their own rows, and equally many vectors.")
    cdef Product job
    job.n_vectors, job.pulse = left_vectors.shape[1], &monitor.pulse
    results = (
        start_side(&job.direct, left, right, right_vectors),
        start_side(&job.mirror, right, left, left_vectors),
    )
    cdef Pool pool = Pool()
    cdef void** scratch = left.new_scratch(pool, 1)
    with nogil:
        add_block(left, right, 0, left.rows.count, 0, right.rows.count, &job, scratch[0])
    return results


cdef start_side(Side* side, MappedRows left, MappedRows right, const double[:, ::1] vectors):
    """Point ``side`` at the vectors, and at the zeros that are returned."""
    left.check_partner(right)
    left.check_plain()
    if vectors.shape[0] != right.rows.count or vectors.shape[1] == 0:
        raise ValueError("vectors does not match the rows.")
    result = np.zeros((left.rows.count, vectors.shape[1]))
    cdef double[:, ::1] out = result
    side[0] = Side(<double*>&vectors[0, 0], &out[0, 0])
    return result


cdef void add_block(
    MappedRows left,
    MappedRows right,
    Py_ssize_t top,
    Py_ssize_t height,
    Py_ssize_t start,
    Py_ssize_t width,
    const Product* job,
    void* tile,
) noexcept nogil:
    cdef Py_ssize_t row = top, column, end = min(start + width, right.rows.count)
    cdef int n_rows, n_columns
    while row < min(top + height, left.rows.count):
        n_rows = min(<Py_ssize_t>TILE, left.rows.count - row)
        column = start
        while column < end and (left is not right or column <= row) and not stopped(job.pulse):
            n_columns = min(<Py_ssize_t>TILE, end - column)
            left.functions.tile(&left.plan.spec, &left.rows, row, &right.rows, column, tile, NULL)
            add_tile(<double*>tile, n_rows, n_columns, False, column, row, job)
            if job.mirror.out and (left is not right or column < row):
                add_tile(<double*>tile, n_rows, n_columns, True, row, column, job)
            column += TILE
        row += TILE


cdef void add_tile(
    double* tile,
    int n_rows,
    int n_columns,
    bint mirrored,
    Py_ssize_t source,
    Py_ssize_t target,
    const Product* job,
) noexcept nogil:
    cdef int stride = TILE, unit = 1, n_vectors = job.n_vectors
    cdef int n_in = n_rows if mirrored else n_columns, n_out = n_columns if mirrored else n_rows
    cdef double one = 1
    cdef Side side = job.mirror if mirrored else job.direct
    cdef double* vectors = side.vectors + source * n_vectors
    cdef double* out = side.out + target * n_vectors
    cdef char* flags = "NTN"
    if n_vectors == 1:
        dgemv(
            flags + 1 + mirrored, &n_columns, &n_rows,
            &one, tile, &stride, vectors, &unit, &one, out, &unit,
        )
    else:
        dgemm(
            flags, flags + mirrored, &n_vectors, &n_out, &n_in,
            &one, vectors, &n_vectors, tile, &stride, &one, out, &n_vectors,
        )


def quadratic_forms(
    MappedRows rows not None, const double[::1] vector not None, int n_threads,
    Monitor monitor not None,
):
    """``vector @ K @ vector`` for the oblivious tree on the path to each node of the plan.

    Progress counts rows.
    """
    rows.check_plain()
    cdef Py_ssize_t task, turn, row, column, n, lane
    cdef Py_ssize_t n_nodes = rows.plan.spec.n_nodes, count = rows.rows.count
    if vector.shape[0] != count or n_nodes == 0:
        raise ValueError("vector does not match the rows, or the kernel has no paths.")
    cdef Pool pool = Pool()
    cdef double* padded = <double*>pool.take(count + TILE, sizeof(double), True)
    memcpy(padded, &vector[0], count * sizeof(double))
    cdef void** scratch = rows.new_scratch(pool, n_threads)
    cdef void** lanes = pool.per_thread(n_threads, n_nodes * LINE * sizeof(double))
    result = np.zeros((FORM_TASKS, n_nodes))
    cdef double[:, ::1] out = result
    cdef double* sums

    for task in prange(FORM_TASKS, nogil=True, num_threads=n_threads, schedule="dynamic"):
        sums = <double*>lanes[threadid()]
        memset(sums, 0, n_nodes * LINE * sizeof(double))
        for turn in range(count_blocks(count - task, FORM_TASKS)):
            row = task + turn * FORM_TASKS
            # Tiles left of the diagonal stand for their mirror images too.
            for column in range(row // TILE + 1):
                if not stopped(&monitor.pulse):
                    rows.functions.add_forms(
                        &rows.plan.spec, &rows.rows, row, column * TILE,
                        vector[row] * (1 if column == row // TILE else 2),
                        padded, scratch[threadid()], sums,
                    )
            advance(&monitor.pulse, 1)
        for n in range(n_nodes):
            for lane in range(LINE):
                out[task, n] += sums[n * LINE + lane]
    return result.sum(axis=0)
