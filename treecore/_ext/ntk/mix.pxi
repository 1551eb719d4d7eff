# The kernel of an infinite forest as a `Plan`, and the two heavy steps of learning its tables.
# Learning is in float32: twice as fast, and only the final solve needs more digits.

cdef extern from "simd/ntk/mix.h" nogil:
    ctypedef struct Mix "tc_mix":
        Py_ssize_t n_numbers
        Py_ssize_t n_texts
        Py_ssize_t n_knots
        Py_ssize_t n_axis
        Py_ssize_t n_oblique
        const void* features
        const void* knots
        void* places
        void* scales
        void* cuts
        void* lengths
        void* bias
        void* trees

    ctypedef struct MixFunctions "tc_mix_functions":
        Functions tiles
        void (*pull_back)(
            const Mix*, const double*, const Rows*, const float*, Py_ssize_t, void*, const Mix*
        ) noexcept nogil

    const MixFunctions* tc_mix32_for(int level)
    const MixFunctions* tc_mix64_for(int level)


ctypedef void (*SinglePotrf)(char*, int*, float*, int*, int*) noexcept nogil

cdef SinglePotrf spotrf = <SinglePotrf>routine(cython_lapack, "spotrf")
cdef SinglePotrf spotri = <SinglePotrf>routine(cython_lapack, "spotri")


cdef class MixPlan(Plan):
    """It trusts its arguments, which `MixedKernel` has checked. Rows are float64 in either case."""

    cdef Mix mix
    cdef bint single

    def __init__(
        self, Py_ssize_t n_features, features, knots, tables, Py_ssize_t n_axis, bint single
    ):
        cdef Mix* mix = &self.mix
        places, scales, cuts, lengths, bias, trees = tables
        self.tables, self.single = (features, knots, tables), single
        mix.n_numbers, mix.n_knots = knots.shape
        mix.n_texts, mix.n_axis, mix.n_oblique = len(cuts), n_axis, len(trees) - n_axis
        mix.features, mix.knots = start_of(features), start_of(knots.ravel())
        mix.places, mix.scales = entries_of(places), entries_of(scales)
        mix.cuts, mix.lengths = entries_of(cuts), entries_of(lengths)
        mix.bias, mix.trees = entries_of(bias), entries_of(trees)

        self.spec.mix, self.spec.n_shapes = mix, 1
        self.n_features, self.n_tables = n_features, 2 * mix.n_oblique
        self.scratch_bytes = 8 * TILE * (2 * TILE + len(trees) + 1 + 2 * len(features))
        self.entry_work = (2 + len(features) / 10.0) / (1 + single)

    cdef const Functions* functions_for(self, dtype, Py_ssize_t* itemsize) except NULL:
        if dtype != np.float64:
            raise ValueError(f"X cannot be mapped from {dtype}.")
        itemsize[0] = sizeof(float) if self.single else sizeof(double)
        return &(tc_mix32_for(simd_level()) if self.single else tc_mix64_for(simd_level())).tiles


cdef void* entries_of(table) except? NULL:
    if not (table.dtype == np.float64 and table.flags.c_contiguous):
        raise ValueError("The mix's tables must be C-ordered float64.")
    return <void*>start_of(table.ravel())


cdef int check_single(MappedRows rows, const float[:, ::1] matrix) except -1:
    if not (rows.in_range and rows.plan.spec.mix and rows.itemsize == sizeof(float)):
        raise ValueError("The rows must be mapped in float32, for a mix.")
    if not matrix.shape[0] == matrix.shape[1] == rows.rows.count:
        raise ValueError("The matrix does not match the rows.")
    return 0


def invert(
    MappedRows rows not None, const float[::1] noise not None, float[:, ::1] out not None,
    Monitor monitor not None,
):
    """Write ``inv(K + diag(noise))``, on one thread. Returns whether that is positive definite."""
    check_single(rows, out)
    cdef int info, n = rows.rows.count
    if noise.shape[0] != n:
        raise ValueError("noise does not match the rows.")
    cdef Pool pool = Pool()
    cdef void* scratch = rows.new_scratch(pool, 1)[0]
    cdef Target target = Target(NULL, NULL, n, 0)
    cdef Py_ssize_t i, j, band, n_bands = count_blocks(n, TILE)

    with nogil:
        # The upper triangle, which LAPACK takes for the lower.
        for band in range(n_bands):
            for j in range(band, n_bands):
                if not stopped(&monitor.pulse):
                    target.out = &out[band * TILE, j * TILE]
                    rows.functions.tile(
                        &rows.plan.spec, &rows.rows, band * TILE, &rows.rows, j * TILE, scratch,
                        &target,
                    )
        for i in range(n):
            out[i, i] += noise[i]
        spotrf("L", &n, &out[0, 0], &n, &info)
        if info == 0:
            spotri("L", &n, &out[0, 0], &n, &info)
        for band in range(n_bands):
            for i in range(band * TILE, n):
                for j in range(band * TILE, min((band + 1) * TILE, i)):
                    out[i, j] = out[j, i]
    return info == 0


def pull_back(
    MappedRows rows not None, const double[:, ::1] X not None, const float[:, ::1] M not None,
    MixPlan gradient not None, Monitor monitor not None,
):
    """Add the derivatives of ``(M * K).sum()`` to the tables of a plan like that of the rows.

    X is what was mapped. M is symmetric, with a diagonal of zeros.
    """
    check_single(rows, M)
    if X.shape[0] != rows.rows.count or X.shape[1] != rows.rows.n_features:
        raise ValueError("X does not match the rows.")
    if list(map(np.shape, rows.plan.tables[2])) != list(map(np.shape, gradient.tables[2])):
        raise ValueError("The gradient does not match the mix.")
    cdef Pool pool = Pool()
    cdef void* scratch = rows.new_scratch(pool, 1)[0]
    cdef const Mix* mix = <const Mix*>rows.plan.spec.mix
    # The table of the level that mapped the rows begins with its tiles.
    cdef const MixFunctions* functions = <const MixFunctions*>rows.functions
    cdef Py_ssize_t panel
    with nogil:
        for panel in range(count_blocks(rows.rows.count, functions.tiles.panel_rows)):
            if not stopped(&monitor.pulse):
                functions.pull_back(
                    mix, &X[0, 0], &rows.rows, &M[0, 0], panel, scratch, &gradient.mix
                )
