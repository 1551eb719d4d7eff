from treecore._ext.influence._influence_state cimport Place, Sweep


cdef void keep_line(Sweep* sweep) noexcept nogil
cdef void sort_by_place(Sweep* sweep) noexcept nogil
cdef void move_all_back(Sweep* sweep) noexcept nogil
cdef double move(Sweep* sweep, Place* place) noexcept nogil
cdef void move_in_order(Sweep* sweep) noexcept nogil
