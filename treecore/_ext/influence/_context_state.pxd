# The structs of context CART's search. _context_search.pyx explains how the parts fit together.

from libc.stdint cimport int32_t, uint8_t, uint32_t, uint64_t

from treecore._ext._runtime cimport Pulse
from treecore._ext.cart._cart cimport Problem, Summary
from treecore._ext.influence._influence_state cimport Size, Sweep


cdef extern from "simd/context.h" nogil:
    enum:
        OCTILES "TC_OCTILES"
        PARTNERS "TC_PARTNERS"
        TABLE_ROW "TC_TABLE_ROW"
        LANES "TC_LANES"

    ctypedef struct tc_screen:
        Py_ssize_t n_channels, n_weights, first_scored, n_codes
        double unit, level

    ctypedef struct tc_residuals:
        const double* amounts
        const int32_t* channels
        int32_t channel
        double share

    ctypedef struct tc_context:
        void add_rows(
            const uint8_t*, const uint8_t**, Py_ssize_t, const int32_t*, const double*, Py_ssize_t,
            Py_ssize_t, double*,
        ) noexcept nogil
        void score_lines(
            const double*, const tc_screen*, int, Py_ssize_t, int, double*
        ) noexcept nogil
        void pack_signs(const uint8_t*, Py_ssize_t, Py_ssize_t, uint64_t*) noexcept nogil
        void add_parities(
            const uint64_t*, const tc_residuals*, Py_ssize_t, Py_ssize_t, Py_ssize_t, Py_ssize_t,
            Py_ssize_t, double*,
        ) noexcept nogil

    const tc_context* tc_context_for(int level)


cdef enum:
    N_FINALISTS = 3
    # A category of more levels than octiles is also a context of this many lines at most.
    MOST_LINES = 256
    BY_LEVEL = 256  # the grain of such a context; any other has 2, 4 or 8 lines, and one for NaN

# A pair is (cut feature, context, grain), and a triple is its features in rising order.
ctypedef struct Finalist:
    double score
    int32_t first, second, third

# A cut feature with its context: `other` at a grain, or the signs of `other` and `another`.
ctypedef struct Trial:
    int32_t feature, other, another, grain
    double level
    double score

# A feature in the node.
ctypedef struct Column:
    int32_t n_lines  # BY_LEVEL, or 0 if the octile codes already tell its levels apart
    bint varies, has_missing, is_drawn

# The node being searched. Arrays by row are by its place in the node, `n` for each feature.
ctypedef struct Node:
    const Problem* problem
    const Summary* summary
    const tc_context* kernels
    Pulse* pulse
    Py_ssize_t n
    uint32_t* place_of  # by row of the table
    double* weights
    double* residuals  # for each output: weight * (target - mean), unless classes are counted
    int32_t* channels  # for each output, if it has classes
    Column* columns
    uint8_t* codes
    uint8_t* levels
    uint64_t* signs  # a word of rows by `stride` features, in the order of `features`
    Py_ssize_t stride
    int32_t* features  # those that vary, the drawn ones first
    Py_ssize_t n_features, n_drawn
    tc_screen screen
    double floor  # the score to beat
    Trial[4 * N_FINALISTS] trials

# One thread's scratch.
ctypedef struct Scratch:
    Node node
    uint64_t* words
    uint64_t* spare
    uint32_t* places
    double* below
    double* tables  # zero between uses
    double* parities  # this and `norms` are zero between uses
    double* norms
    Finalist[N_FINALISTS] finalists
    Sweep sweep
    uint8_t* line_of
    Size* sizes
    uint32_t* bin_codes
    uint8_t[128] padding  # keeps threads off each other's cache lines

ctypedef void (*Task)(Node* node, Scratch* scratch, Py_ssize_t index) noexcept nogil
