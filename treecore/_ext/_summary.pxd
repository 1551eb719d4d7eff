from treecore._ext._cart cimport Problem, Work


cdef void summarize(const Problem* problem, Work* work) noexcept nogil
