from libc.stdint cimport uint64_t

from treecore._ext.cart._cart cimport Problem, Split, Summary, Work


cdef bint search_levels(
    const Problem* problem, const Summary* node, Work* work, Py_ssize_t f, uint64_t seed,
    Split* split,
) noexcept nogil
