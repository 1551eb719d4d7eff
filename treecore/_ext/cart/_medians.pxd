from libc.stdint cimport uint32_t

from treecore._ext.cart._cart cimport Problem, Summary, Work


cdef void summarize_medians(const Problem* problem, Work* work) noexcept nogil
cdef void absolute_gains(
    const Problem* problem, const Summary* node, Work* work, const uint32_t* rows
) noexcept nogil
cdef void median_preferences(
    const Problem* problem, const Summary* node, Work* work, Py_ssize_t output,
    const uint32_t* level_of_row, Py_ssize_t n_levels, double* preferences,
) noexcept nogil
