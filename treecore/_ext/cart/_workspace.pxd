from treecore._ext._memory cimport Pool
from treecore._ext.cart._cart cimport Problem, Work


cdef Work* make_team(const Problem* problem, Pool pool, int n_threads) except NULL
