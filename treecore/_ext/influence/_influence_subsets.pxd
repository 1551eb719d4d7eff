from treecore._ext.influence._influence_state cimport Sweep


cdef void split_levels(Sweep* sweep) noexcept nogil
