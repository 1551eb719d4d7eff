from treecore._ext.cart._cart cimport Problem, Split, Work
from treecore._ext._runtime cimport Pulse


cdef Split find_split(
    const Problem* problem, Work* team, int n_threads, Pulse* pulse
) noexcept nogil
