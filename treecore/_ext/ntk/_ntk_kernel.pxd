cdef extern from "simd/ntk.h" nogil:
    enum:
        TILE "TC_NTK_TILE"

    ctypedef struct Spec "tc_ntk_spec":
        double hardness
        double bias_scale
        int depth
        bint normalize

    ctypedef struct Rows "tc_ntk_rows":
        Py_ssize_t count
        Py_ssize_t n_features
        void* high
        void* low
        void* slack
        void* base_scale
        void* factor_scale
        double* diagonal

    ctypedef struct Target "tc_ntk_target":
        void* out
        void* mirror
        Py_ssize_t stride

    ctypedef struct Functions "tc_ntk_functions":
        int panel_rows
        bint (*map_panel)(const Spec*, const void*, const Rows*, Py_ssize_t) noexcept nogil
        void (*tile)(
            const Spec*, const Rows*, Py_ssize_t, const Rows*, Py_ssize_t, void*, const Target*
        ) noexcept nogil

    const Functions* tc_ntk32_for(int level)
    const Functions* tc_ntk64_for(int level)


cdef class MappedRows:
    cdef Spec spec
    cdef Rows rows
    cdef const Functions* functions
    cdef Py_ssize_t itemsize
    cdef object storage
    cdef readonly object diagonal
    cdef readonly bint in_range

    cdef int check_partner(self, MappedRows other) except -1


cdef inline Py_ssize_t count_blocks(Py_ssize_t total, Py_ssize_t size) noexcept nogil:
    return (total + size - 1) // size


cdef inline char* align(unsigned char* start) noexcept nogil:
    """The first start of a cache line; the buffer needs 64 spare bytes."""
    return <char*>start + (-<size_t>start & 63)
