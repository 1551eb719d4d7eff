from libc.stdint cimport int32_t

from treecore._ext._runtime cimport Pulse
from treecore._ext.influence._influence_state cimport Sweep


cdef bint open_sweep(
    Sweep* sweep, Py_ssize_t most_items, Py_ssize_t most_bins, int32_t n_labels, Pulse* pulse
) noexcept nogil
cdef void close_sweep(Sweep* sweep) noexcept nogil
cdef void end_line(Sweep* sweep) noexcept nogil
cdef void end_feature(Sweep* sweep) noexcept nogil
