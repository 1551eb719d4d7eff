cimport cython
from libc.stdint cimport int32_t, int64_t

from treecore._ext._runtime cimport Pool, Pulse
from treecore._ext.woods._boltzmann cimport Forest, tc_forest
from treecore._ext.woods._boltzmann_shapes cimport Numbering


cdef extern from "simd/partition.h" nogil:
    enum:
        TC_PANEL

    ctypedef struct tc_partition:
        void (*add)(const double*, Py_ssize_t, double*) noexcept nogil
        int (*exponentiate)(const double*, Py_ssize_t, double*) noexcept nogil
        Py_ssize_t (*safe_span)(const double*, const double*, Py_ssize_t) noexcept nogil
        void (*add_softplus)(const double*, const double*, Py_ssize_t, double*) noexcept nogil
        void (*add_log_product)(
            const double*, const double*, Py_ssize_t, Py_ssize_t, double*
        ) noexcept nogil
        double (*log_sum_exp)(const double*, Py_ssize_t) noexcept nogil
        void (*normalise)(double*, Py_ssize_t, double) noexcept nogil
        void (*add_means)(
            const double*, const double*, Py_ssize_t, int, const double*, double*
        ) noexcept nogil

    const tc_partition* tc_partition_for(int level)


# The terms of a model over its free features. A row is a hidden score, then a logit for each one.
ctypedef struct Table:
    Py_ssize_t n_free
    double* outcomes  # [outcome] rows; the last one holds the visible biases
    double* scores  # [inner state], -inf for those that only fill up a panel
    double* logits  # [panel][feature][inner state]
    double* factors  # their exponentials, if `tabulated`
    double* largest  # [feature], over the inner states
    double* totals  # [outer state], the log of its weight summed over the inner states
    double log_total
    bint tabulated


# What one thread holds about a few outer states.
ctypedef struct Scratch:
    double* rows
    double* factors
    Py_ssize_t* spans  # 0 where the factors cannot be used
    double* weights  # [outer state][inner state], as logs and without the outer score


@cython.final
cdef class States:
    cdef Forest forest
    cdef Numbering numbering
    cdef Pool pool
    cdef const tc_partition* kernels
    cdef const tc_forest* model
    cdef Py_ssize_t n_inner, n_padded, width
    cdef readonly Py_ssize_t n_outer
    cdef int n_threads
    cdef Table table
    cdef Scratch* scratch

    cdef Table new_table(self) except *
    cdef double read(self, const void* array, Py_ssize_t index) noexcept nogil
    cdef void add_state(
        self, const Table* table, int group, int64_t state, double* row
    ) noexcept nogil
    cdef void write_state(self, int group, int64_t state, char* row) noexcept nogil
    cdef void fill(self, Table* table, const double* given, Scratch* scratch) noexcept nogil
    cdef void weigh(
        self, const Table* table, Py_ssize_t first, Py_ssize_t n, Scratch* scratch
    ) noexcept nogil
    cdef void sum_group(self, Table* table, Py_ssize_t first, Scratch* scratch) noexcept nogil
    cdef void finish(self, Table* table) noexcept nogil
    cdef void refresh(self, Pulse* pulse, bint reports) noexcept nogil
    cdef void locate(
        self, double* points, int32_t* outer, Py_ssize_t n, char* out, Pulse* pulse
    ) noexcept nogil
    cdef void locate_inner(
        self, const double* points, const int32_t* outer, Py_ssize_t n, char* out, Scratch* scratch
    ) noexcept nogil
    cdef void impute_row(
        self, Table* table, double* row, Scratch* scratch, double* means, Pulse* pulse
    ) noexcept nogil
