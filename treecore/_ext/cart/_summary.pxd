from treecore._ext.cart._cart cimport Problem, Work


cdef void summarize(const Problem* problem, Work* work) noexcept nogil
