cdef class Pool:
    cdef list arrays

    cdef void* take(self, Py_ssize_t count, size_t size, bint zeroed=*) except NULL
