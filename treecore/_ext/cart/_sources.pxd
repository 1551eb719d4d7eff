from libc.stdint cimport uint32_t, uint64_t

from treecore._ext.cart._cart cimport Problem, Sequence, Summary, Work
from treecore._ext.cart._ranks cimport Feature


cdef void open_sparse(const Problem* problem, Work* work) noexcept nogil
cdef void close_sparse(Summary* node) noexcept nogil
cdef Sequence order_node(
    const Problem* problem, const Summary* node, Work* work, Py_ssize_t f
) noexcept nogil
cdef Sequence count_bins(
    const Problem* problem, const Summary* node, Work* work, const Feature* feature
) noexcept nogil
cdef void clear_bins(const Summary* node, Work* work, const Sequence* sequence) noexcept nogil
cdef Sequence sort_rows(const Summary* node, Work* work, const Feature* feature) noexcept nogil
