"""Kernel matrices, tile by tile, and the algebra on them. simd/ntk/kernel.h has the layouts.

The caller holds BLAS to one thread. Results mean nothing once the monitor is stopped.
"""

import numpy as np
from scipy.linalg import cython_blas, cython_lapack

from cpython.pycapsule cimport PyCapsule_GetName, PyCapsule_GetPointer
from cython.parallel cimport prange, threadid
from libc.math cimport INFINITY
from libc.string cimport memcpy, memset

from treecore._ext._runtime cimport (
    Monitor, Pool, Pulse, advance, count_blocks, simd_level, stopped, team_size,
)


cdef extern from "simd/ntk/kernel.h" nogil:
    enum:
        TILE "TC_NTK_TILE"
        TC_NTK_SLOT_BYTES
        TC_NTK_SPARE_SLOTS
        TC_NTK_AXIS_FIELDS
        TC_NTK_LAYER_FIELDS
        TC_NTK_AXIS
        TC_NTK_ERF
        TC_NTK_RELU
        TC_NTK_RANDOM
        TC_NTK_SUBSETS

    ctypedef struct Spec "tc_ntk_spec":
        int unit
        int combine
        int derivative
        bint normalize
        int depth
        double hardness
        double bias_scale
        double leaf_weight
        double node_weight
        double diagonal_node_weight
        Py_ssize_t n_shapes
        Py_ssize_t n_nodes
        Py_ssize_t n_axes
        const void* shapes
        const void* terms
        const void* nodes
        const void* axes
        const void* mix

    ctypedef struct Rows "tc_ntk_rows":
        Py_ssize_t count
        Py_ssize_t padded
        Py_ssize_t n_features
        void* high
        void* low
        void* slack
        void* axes
        void* scales
        double* diagonal

    ctypedef struct Target "tc_ntk_target":
        void* out
        void* mirror
        Py_ssize_t stride
        Py_ssize_t layer_stride

    ctypedef struct Functions "tc_ntk_functions":
        int panel_rows
        bint (*map_panel)(const Spec*, const void*, const Rows*, Py_ssize_t, void*) noexcept nogil
        void (*tile)(
            const Spec*, const Rows*, Py_ssize_t, const Rows*, Py_ssize_t, void*, const Target*
        ) noexcept nogil
        void (*add_forms)(
            const Spec*, const Rows*, Py_ssize_t, Py_ssize_t, double, const double*, void*, double*
        ) noexcept nogil

    const Functions* tc_ntk32_for(int level)
    const Functions* tc_ntk64_for(int level)


cdef void* routine(module, name) except NULL:
    """What `cimport` would find, without Cython reading SciPy's 1600 declarations."""
    capsule = module.__pyx_capi__[name]
    if b", int *" not in PyCapsule_GetName(capsule):
        raise ImportError(f"SciPy's {name} does not take the 32-bit integers that treecore passes.")
    return PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule))


ctypedef void (*Gemm)(
    char*, char*, int*, int*, int*, double*, double*, int*, double*, int*, double*, double*, int*
) noexcept nogil
ctypedef void (*Gemv)(
    char*, int*, int*, double*, double*, int*, double*, int*, double*, double*, int*
) noexcept nogil
ctypedef void (*Syrk)(
    char*, char*, int*, int*, double*, double*, int*, double*, double*, int*
) noexcept nogil
ctypedef void (*Trsm)(
    char*, char*, char*, char*, int*, int*, double*, double*, int*, double*, int*
) noexcept nogil
ctypedef void (*Potrf)(char*, int*, double*, int*, int*) noexcept nogil

cdef Gemm dgemm = <Gemm>routine(cython_blas, "dgemm")
cdef Gemv dgemv = <Gemv>routine(cython_blas, "dgemv")
cdef Syrk dsyrk = <Syrk>routine(cython_blas, "dsyrk")
cdef Trsm dtrsm = <Trsm>routine(cython_blas, "dtrsm")
cdef Potrf dpotrf = <Potrf>routine(cython_lapack, "dpotrf")


cdef class Plan:
    """One kernel on rows of ``n_features``, as the tables that tiles are computed from.

    It trusts its arguments, which `make_plan` has checked.
    """

    cdef Spec spec
    cdef object tables
    cdef Py_ssize_t n_features, n_tables, scratch_bytes
    cdef readonly double entry_work

    def __init__(self, Py_ssize_t n_features, modes, numbers, tables, Py_ssize_t n_levels):
        cdef Spec* spec = &self.spec
        spec.unit, spec.combine, spec.derivative, spec.normalize, spec.depth = modes
        spec.hardness, spec.bias_scale = numbers[0], numbers[1]
        spec.leaf_weight, spec.node_weight, spec.diagonal_node_weight = numbers[2]
        shapes, terms, nodes, axes = self.tables = tables
        spec.n_shapes, spec.n_nodes, spec.n_axes = len(shapes), len(nodes), len(axes)
        spec.shapes, spec.terms = start_of(shapes), start_of(terms)
        spec.nodes, spec.axes = start_of(nodes), start_of(axes)

        cdef Py_ssize_t layers = spec.depth if spec.unit in (TC_NTK_ERF, TC_NTK_RELU) else 0
        cdef Py_ssize_t subsets = spec.depth if spec.combine == TC_NTK_SUBSETS else 0
        cdef Py_ssize_t n_slots = spec.n_axes + max(subsets, n_levels) + 1
        self.n_features = n_features
        self.n_tables = 2 * spec.n_shapes + TC_NTK_LAYER_FIELDS * layers
        self.scratch_bytes = 8 * TILE * TILE * spec.n_shapes + TC_NTK_SLOT_BYTES * n_slots
        if spec.n_axes and spec.combine == TC_NTK_RANDOM:
            self.scratch_bytes += 2 * 8 * TILE * TILE + 2 * TILE * spec.n_axes
            self.scratch_bytes += TC_NTK_SLOT_BYTES * TC_NTK_SPARE_SLOTS
        # Roughly the nanoseconds that an entry takes on one thread.
        self.entry_work = (
            n_features // 40 + spec.n_shapes + layers + spec.n_axes
            + (len(terms) + spec.n_nodes + spec.n_axes * subsets) / 5.0
        )

    cdef const Functions* functions_for(self, dtype, Py_ssize_t* itemsize) except NULL:
        """Those that take rows of this type, and the size of the numbers that they compute in."""
        single = dtype == np.float32 and not self.spec.derivative
        if not (single or dtype == np.float64):
            raise ValueError(f"X cannot be mapped in {dtype}.")
        itemsize[0] = dtype.itemsize
        return tc_ntk32_for(simd_level()) if single else tc_ntk64_for(simd_level())

    cpdef Py_ssize_t row_bytes(self, Py_ssize_t itemsize):
        """The memory that one mapped row takes, at most."""
        width = 0 if self.spec.unit == TC_NTK_AXIS else self.n_features + 1
        return itemsize * (2 * width + 1 + TC_NTK_AXIS_FIELDS * self.spec.n_axes + self.n_tables)


cdef const void* start_of(table) except? NULL:
    cdef const unsigned char[::1] raw = table.view(np.uint8)
    return &raw[0] if raw.shape[0] else NULL


cdef class MappedRows:
    """Rows in the form that tiles are made from. Unusable unless ``in_range``."""

    cdef Rows rows
    cdef const Functions* functions
    cdef Py_ssize_t itemsize
    cdef Pool storage
    cdef readonly Plan plan
    cdef readonly object diagonals
    cdef readonly bint in_range

    def __init__(self, X, Plan plan not None, int n_threads, Monitor monitor not None):
        self.plan = plan
        self.rows.count, self.rows.n_features = X.shape
        if not X.size or X.shape[1] != plan.n_features:
            raise ValueError("X does not match the kernel.")
        self.functions = plan.functions_for(X.dtype, &self.itemsize)
        cdef const unsigned char[:, ::1] raw = X.view(np.uint8)
        map_rows(self, &raw[0, 0], n_threads, &monitor.pulse)

    def __len__(self):
        return self.rows.count

    cdef int check_partner(self, MappedRows other) except -1:
        if not (self.in_range and other.in_range):
            raise ValueError("The rows were not mapped.")
        if self.functions != other.functions or self.plan is not other.plan:
            raise ValueError("The rows differ in their type, SIMD level or kernel.")
        return 0

    cdef int check_plain(self) except -1:
        if not self.in_range or self.itemsize != sizeof(double) or self.plan.spec.n_shapes != 1:
            raise ValueError("The rows must be mapped in float64, for one shape.")
        return 0

    cdef void** new_scratch(self, Pool pool, int n_threads) except NULL:
        return pool.per_thread(n_threads, self.plan.scratch_bytes)


cdef int map_rows(MappedRows mapped, const void* X, int n_threads, Pulse* pulse) except -1:
    cdef Rows* rows = &mapped.rows
    cdef const Spec* spec = &mapped.plan.spec
    cdef Py_ssize_t panel, n_failed = 0
    cdef Py_ssize_t n_panels = count_blocks(rows.count, mapped.functions.panel_rows)
    rows.padded = n_panels * mapped.functions.panel_rows
    cdef Py_ssize_t column_bytes = rows.padded * mapped.itemsize
    cdef Py_ssize_t width = 0 if spec.unit == TC_NTK_AXIS else rows.n_features + 1

    cdef Pool pool = Pool()
    cdef void** scratch = mapped.new_scratch(pool, n_threads)
    mapped.storage, mapped.diagonals = Pool(), np.empty((spec.n_shapes, rows.count))
    cdef double[:, ::1] diagonals = mapped.diagonals
    rows.diagonal = &diagonals[0, 0]
    # Pages of zeros cost nothing until they are written, and most data never writes `low`.
    rows.high = mapped.storage.zeros(rows.padded * mapped.plan.row_bytes(mapped.itemsize))
    rows.slack = <char*>rows.high + width * column_bytes
    rows.axes = <char*>rows.slack + column_bytes
    rows.scales = <char*>rows.axes + TC_NTK_AXIS_FIELDS * spec.n_axes * column_bytes
    rows.low = <char*>rows.scales + mapped.plan.n_tables * column_bytes

    for panel in prange(n_panels, nogil=True, num_threads=n_threads, schedule="static"):
        if stopped(pulse) or not mapped.functions.map_panel(
            spec, X, rows, panel, scratch[threadid()]
        ):
            n_failed += 1
    mapped.in_range = n_failed == 0
    return 0


def fill(
    MappedRows left not None, MappedRows right not None, out, int n_threads,
    Monitor monitor not None,
):
    """Write a matrix for each shape. If ``left is right``, one triangle is mirrored."""
    left.check_partner(right)
    cdef Py_ssize_t n_rows = left.rows.count, n_columns = right.rows.count
    if out.shape != (left.plan.spec.n_shapes, n_rows, n_columns) or out.itemsize != left.itemsize:
        raise ValueError("out does not match the rows.")
    cdef unsigned char[:, :, ::1] raw = out.view(np.uint8)
    cdef bint symmetric = left is right
    cdef Py_ssize_t n_bands = count_blocks(n_rows, TILE)
    # A thread keeps a band of rows to itself where it can: two would fault on the same new pages.
    cdef Py_ssize_t n_spans = count_blocks(4 * n_threads, n_bands)
    cdef Py_ssize_t span = TILE * count_blocks(n_columns, TILE * n_spans)
    cdef Pool pool = Pool()
    cdef void** scratch = left.new_scratch(pool, n_threads)
    cdef Py_ssize_t task, row, start, end

    for task in prange(n_bands * n_spans, nogil=True, num_threads=n_threads, schedule="dynamic"):
        row = task // n_spans * TILE
        start = task % n_spans * span
        end = min(start + span, row + 1 if symmetric else n_columns)
        fill_band(left, right, row, start, end, &raw[0, 0, 0], scratch[threadid()], &monitor.pulse)


cdef void fill_band(
    MappedRows left,
    MappedRows right,
    Py_ssize_t row,
    Py_ssize_t column,
    Py_ssize_t end,
    unsigned char* out,
    void* scratch,
    Pulse* pulse,
) noexcept nogil:
    cdef Target target
    target.stride = right.rows.count
    target.layer_stride = left.rows.count * right.rows.count
    while column < end and not stopped(pulse):
        target.out = out + (row * target.stride + column) * left.itemsize
        target.mirror = NULL
        if left is right and column < row:
            target.mirror = out + (column * target.stride + row) * left.itemsize
        left.functions.tile(&left.plan.spec, &left.rows, row, &right.rows, column, scratch, &target)
        column += TILE


include "products.pxi"
include "cholesky.pxi"
include "margin.pxi"
include "mix.pxi"
