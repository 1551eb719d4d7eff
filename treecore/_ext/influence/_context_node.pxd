from libc.stdint cimport uint64_t

from treecore._ext.influence._context_state cimport Node, Scratch, Task


cdef void share_out(
    Task task, Py_ssize_t n_tasks, Node* node, Scratch* team, int n_threads
) noexcept nogil
cdef void read_targets(Node* node) noexcept nogil
cdef uint64_t* sort_node(const Node* node, Scratch* scratch, Py_ssize_t f) noexcept nogil
cdef void code_feature(Node* node, Scratch* scratch, Py_ssize_t f) noexcept nogil
