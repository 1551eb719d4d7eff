from libc.stdint cimport int64_t


cdef extern from "simd/ntk.h" nogil:
    enum:
        TILE "TC_NTK_TILE"
        TC_NTK_SLOT_BYTES
        TC_NTK_AXIS_FIELDS
        TC_NTK_LAYER_FIELDS
        TC_NTK_AXIS
        TC_NTK_ERF
        TC_NTK_RELU
        TC_NTK_SUBSETS

    ctypedef struct Shape "tc_ntk_shape":
        int64_t lead
        int64_t first
        int64_t count
        double scale

    ctypedef struct Term "tc_ntk_term":
        int64_t step
        double mass

    ctypedef struct Node "tc_ntk_node":
        int64_t level
        int64_t axis
        double mass

    ctypedef struct Axis "tc_ntk_axis":
        int64_t feature
        double probability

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
        const Shape* shapes
        const Term* terms
        const Node* nodes
        const Axis* axes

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


cdef class Plan:
    cdef Spec spec
    cdef list tables
    cdef Py_ssize_t n_tables
    cdef readonly Py_ssize_t n_features
    cdef readonly Py_ssize_t scratch_bytes
    cdef readonly double entry_work

    cdef const void* keep(self, table) except? NULL


cdef class MappedRows:
    cdef readonly Plan plan
    cdef Rows rows
    cdef const Functions* functions
    cdef Py_ssize_t itemsize
    cdef object storage
    cdef readonly object diagonals
    cdef readonly bint in_range

    cdef int check_partner(self, MappedRows other) except -1
    cdef int check_plain(self) except -1
    cdef new_scratch(self, int n_threads)


cdef inline Py_ssize_t count_blocks(Py_ssize_t total, Py_ssize_t size) noexcept nogil:
    return (total + size - 1) // size


cdef inline char* align(unsigned char* start) noexcept nogil:
    """The first start of a cache line; the buffer needs 64 spare bytes."""
    return <char*>start + (-<size_t>start & 63)
