from treecore._ext.cart._cart cimport Problem, Work
from treecore._ext.cart._memory cimport Pool


cdef Work* make_team(const Problem* problem, Pool pool, int n_threads) except NULL
