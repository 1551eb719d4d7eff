from libc.stdint cimport int32_t, uint8_t, uint32_t, uint64_t

from treecore._ext._memory cimport Pool


# A column whose values are replaced by codes: 0 to n_codes - 1 for its distinct values (or bins
# of them) in rising order, and n_codes for NaN.
ctypedef struct Feature:
    uint32_t n_codes
    uint32_t longest_tie  # the most rows with one code
    bint has_missing
    bint categorical
    # Dense: each row's code, in `narrow` if all fit a byte; and perhaps the rows in order of code.
    const uint8_t* narrow
    const uint32_t* wide
    uint32_t* order
    # Sparse: words of (code, row) in order, for the rows whose code is not that of zero.
    const uint64_t* entries
    uint32_t n_entries
    uint32_t zero_code
    # Where in the column each code's lowest and highest value is; past its end means zero.
    const uint32_t* lowest
    const uint32_t* highest
    const char* column
    Py_ssize_t stride
    uint32_t length
    bint is_float32


ctypedef struct Table:
    Feature* features
    Py_ssize_t n_features
    Py_ssize_t n_rows
    # Sparse only. Row i has the entries numbered row_entries[row_starts[i]:row_starts[i + 1]].
    const uint64_t* entries
    const int32_t* entry_features
    const uint32_t* row_starts
    const uint32_t* row_entries


cdef class RankedTable:
    cdef Table table
    cdef Pool pool
    cdef object source


cdef inline uint32_t code_of(const Feature* feature, uint32_t row) noexcept nogil:
    return feature.narrow[row] if feature.narrow != NULL else feature.wide[row]


cdef inline double value_at(const Feature* feature, uint32_t place) noexcept nogil:
    if place >= feature.length:
        return 0
    cdef const char* cell = feature.column + <Py_ssize_t>place * feature.stride
    return (<const float*>cell)[0] if feature.is_float32 else (<const double*>cell)[0]
