from libc.stdint cimport int32_t


# One cell of a line. The first member of each line has its bin complemented, so below zero.
ctypedef struct Member:
    int32_t cell
    int32_t bin
