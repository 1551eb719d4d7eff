from libc.stdint cimport uint32_t

from treecore._ext.cart._cart cimport Problem, Sequence, Split, Summary, Work


cdef Py_ssize_t scan(
    const Problem* problem, const Summary* node, Work* work, const Sequence* sequence,
    Py_ssize_t first, Py_ssize_t last, Split* best,
) noexcept nogil
cdef Py_ssize_t scan_subsets(
    const Problem* problem, const Summary* node, Work* work, const uint32_t* bins, Py_ssize_t n,
    Split* best,
) noexcept nogil
