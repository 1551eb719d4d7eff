# A sum of products of two edges, at every row. The points that pass both edges are rectangles, so
# the sum at a row is that of the signed corners at or below its two points. A small plane holds the
# corners in a grid. Across a large one, rows and corners are swept in order, into a Fenwick tree.
# Two sets of many levels can have more corners than there are rows, and then go row by row.

cdef enum:
    MOST_CORNERS = 1 << 22  # held at once, or in a grid
    CELLS_A_CORNER = 16  # what a corner or a row costs the sweep, in cells of a grid

# The bounds of an edge's runs, and what a row gets for being in one.
ctypedef struct Side:
    const int32_t* bounds
    Py_ssize_t n_bounds
    double size

ctypedef struct Product:
    Side[2] sides
    double both
    Py_ssize_t target

ctypedef struct Axis:
    int32_t* points  # by row
    int32_t* rows  # by point
    Py_ssize_t* ends  # of each point's rows
    Py_ssize_t n_points
    Py_ssize_t n_rows

ctypedef struct Corner:
    double size
    int32_t point


cdef Axis* rank_rows(Lines lines, const Columns* rows, Pool pool, int n_threads) except NULL:
    cdef Py_ssize_t column, n_points, n_rows, n_columns = lines.paths.n_columns
    cdef Axis* axes = <Axis*>pool.take(n_columns, sizeof(Axis))
    for column in range(n_columns):
        n_points = lines.count_points(column)
        n_rows = rows.n_rows if n_points else 0
        axes[column] = Axis(
            <int32_t*>pool.take(n_rows, 4), <int32_t*>pool.take(n_rows, 4),
            <Py_ssize_t*>pool.take(n_points + 1, sizeof(Py_ssize_t), True), n_points, n_rows,
        )
    for column in prange(n_columns, nogil=True, schedule="dynamic", num_threads=n_threads):
        rank_column(
            axes + column, &lines.points[lines.first_points[column]],
            rows.start + column * rows.stride,
        )
    return axes


cdef void rank_column(Axis* axis, const double* points, const double* x) noexcept nogil:
    cdef Py_ssize_t row, point
    for row in range(axis.n_rows):
        point = count_at_most(points, axis.n_points, x[row]) if x[row] == x[row] else axis.n_points
        axis.points[row] = max(point, 1) - 1
        axis.ends[axis.points[row] + 1] += 1
    for point in range(axis.n_points):
        axis.ends[point + 1] += axis.ends[point]
    for row in range(axis.n_rows):
        axis.rows[axis.ends[axis.points[row]]] = row
        axis.ends[axis.points[row]] += 1


cdef void add_products(
    const Product** products, Py_ssize_t n, const Axis* first, const Axis* second, double* sums,
    Arena* scratch, Pulse* pulse,
) noexcept nogil:
    """A feature's own term has one axis for both, and only first sides."""
    cdef Py_ssize_t i, start = 0, n_corners = 0
    cdef double n_cells = (first.n_points + 1.0) * (second.n_points + 1)
    add_sides(products, n, 0, first, sums, scratch, pulse)
    if first == second:
        return
    add_sides(products, n, 1, second, sums, scratch, pulse)
    n = add_by_rows(products, n, first, second, sums, scratch, pulse)
    if n_cells <= min(<Py_ssize_t>MOST_CORNERS, CELLS_A_CORNER * (4 * n + first.n_rows)):
        add_by_grid(products, n, first, second, sums, scratch, pulse)
        return
    for i in range(n):
        n_corners += products[i].sides[0].n_bounds * products[i].sides[1].n_bounds
        if (n_corners > MOST_CORNERS or i == n - 1) and not stopped(pulse):
            if first.n_points >= second.n_points:
                add_by_sweep(products + start, i + 1 - start, 0, first, second, sums, scratch)
            else:
                add_by_sweep(products + start, i + 1 - start, 1, second, first, sums, scratch)
            start, n_corners = i + 1, 0


cdef inline void release(Arena* scratch) noexcept nogil:
    """An arena that failed stays so, for its owner to see."""
    if not scratch.failed:
        arena_clear(scratch)


cdef void add_sides(
    const Product** products, Py_ssize_t n, int which, const Axis* axis, double* sums,
    Arena* scratch, Pulse* pulse,
) noexcept nogil:
    cdef double* values = <double*>take_zeros(scratch, axis.n_points + 1, sizeof(double))
    cdef const Side* side
    cdef Py_ssize_t i, b
    if values == NULL:
        return
    for i in range(n):
        prefetch(products[min(i + PREFETCH_AHEAD, n - 1)])
        side = products[i].sides + which
        for b in range(0, 0 if stopped(pulse) else side.n_bounds, 2):
            values[side.bounds[b]] += side.size
            values[side.bounds[b + 1]] -= side.size
    for i in range(axis.n_points):
        values[i + 1] += values[i]
    for i in range(axis.n_rows):
        sums[i] += values[axis.points[i]]
    release(scratch)


cdef Py_ssize_t add_by_rows(
    const Product** products, Py_ssize_t n, const Axis* first, const Axis* second, double* sums,
    Arena* scratch, Pulse* pulse,
) noexcept nogil:
    """Add the products of many corners. The others move to the front, and are counted."""
    cdef double* sizes = <double*>take_zeros(scratch, second.n_points, sizeof(double))
    cdef const Side* sides
    cdef Py_ssize_t i, b, at, start, n_others = 0
    for i in range(n if sizes != NULL else 0):
        sides = products[i].sides
        if sides[0].n_bounds * sides[1].n_bounds <= first.n_rows // 4 + 4:
            products[n_others] = products[i]
            n_others += 1
            continue
        if stopped(pulse):
            break
        memset(sizes, 0, second.n_points * sizeof(double))
        for b in range(0, sides[1].n_bounds, 2):
            for at in range(sides[1].bounds[b], sides[1].bounds[b + 1]):
                sizes[at] = products[i].both
        for b in range(0, sides[0].n_bounds, 2):
            start = first.ends[sides[0].bounds[b] - 1] if sides[0].bounds[b] else 0
            for at in range(start, first.ends[sides[0].bounds[b + 1] - 1]):
                sums[first.rows[at]] += sizes[second.points[first.rows[at]]]
    release(scratch)
    return n_others


cdef void add_by_grid(
    const Product** products, Py_ssize_t n, const Axis* first, const Axis* second, double* sums,
    Arena* scratch, Pulse* pulse,
) noexcept nogil:
    cdef Py_ssize_t i, a, b, stride = second.n_points + 1
    cdef double* grid = <double*>take_zeros(scratch, (first.n_points + 1) * stride, sizeof(double))
    cdef double* line
    cdef const Side* sides
    cdef double size
    if grid == NULL:
        return
    for i in range(n):
        sides, size = products[i].sides, products[i].both
        for a in range(0 if stopped(pulse) else sides[0].n_bounds):
            line = grid + sides[0].bounds[a] * stride
            for b in range(0, sides[1].n_bounds, 2):
                line[sides[1].bounds[b]] += size
                line[sides[1].bounds[b + 1]] -= size
            size = -size
    for a in range(first.n_points):
        line, size = grid + a * stride, 0
        for b in range(stride):
            size += line[b]
            line[b] = size + (line[b - stride] if a else 0)
    for i in range(first.n_rows):
        sums[i] += grid[first.points[i] * stride + second.points[i]]
    release(scratch)


cdef void add_by_sweep(
    const Product** products, Py_ssize_t n, int which, const Axis* along, const Axis* across,
    double* sums, Arena* scratch,
) noexcept nogil:
    """Side `which` of the products lies along the sweep."""
    cdef Py_ssize_t* ends = <Py_ssize_t*>take_zeros(scratch, along.n_points + 2, sizeof(Py_ssize_t))
    cdef double* fenwick = <double*>take_zeros(scratch, across.n_points + 1, sizeof(double))
    if scratch.failed:
        return
    cdef Py_ssize_t i, a, b, point, n_added = 0, n_summed = 0
    cdef const Side* own
    cdef const Side* other
    cdef double size
    for i in range(n):
        own = products[i].sides + which
        for a in range(own.n_bounds):
            ends[own.bounds[a] + 1] += products[i].sides[1 - which].n_bounds
    for point in range(along.n_points + 1):
        ends[point + 1] += ends[point]
    cdef Py_ssize_t n_corners = ends[along.n_points + 1]
    cdef Corner* corners = <Corner*>arena_take(scratch, (n_corners + 1) * sizeof(Corner))
    if corners == NULL:
        return
    for i in range(n):
        own, other = products[i].sides + which, products[i].sides + 1 - which
        size = products[i].both
        for a in range(own.n_bounds):
            point = own.bounds[a]
            for b in range(other.n_bounds):
                corners[ends[point] + b] = Corner(-size if (a ^ b) & 1 else size, other.bounds[b])
            ends[point] += other.n_bounds
    for point in range(along.n_points):
        for i in range(n_added, ends[point]):
            b = corners[i].point + 1
            while b <= across.n_points:
                fenwick[b] += corners[i].size
                b += b & -b
        for i in range(n_summed, along.ends[point]):
            b, size = across.points[along.rows[i]] + 1, 0
            while b:
                size += fenwick[b]
                b &= b - 1
            sums[along.rows[i]] += size
        n_added, n_summed = ends[point], along.ends[point]
    release(scratch)
