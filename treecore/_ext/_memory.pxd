cdef class Pool:
    cdef list arrays

    cdef void* take(self, Py_ssize_t count, size_t size, bint zeroed=*) except NULL
    cdef void* zeros(self, Py_ssize_t n_bytes) except NULL
    cdef void* aligned(self, n_bytes, bint zeroed) except NULL
