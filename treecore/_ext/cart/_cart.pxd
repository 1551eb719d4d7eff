# The structs of the CART builder. _grower.pyx explains how the parts fit together.

from libc.stdint cimport int32_t, uint8_t, uint32_t, uint64_t

from treecore._ext.cart._ranks cimport Table
from treecore._ext._runtime cimport Pulse
from treecore._ext._simd cimport tc_gains, tc_moments, tc_rows


cdef enum Criterion:
    SQUARED  # also Gini on two classes, which is twice the variance of the label
    POISSON
    ABSOLUTE
    GINI
    ENTROPY


cdef enum:
    BLOCK = 256  # cuts scored at once: their arrays stay in the first-level cache
    MOST_BINS = 4096  # a numeric feature with more codes is sorted, not counted
    MOST_COUNTS = 256
    EVERY_SUBSET = 10  # up to this many levels, all their subsets can be tried
    MEDIAN_TABLE_CELLS = 1 << 22


# What to grow. Constant while a tree grows.
ctypedef struct Problem:
    Table table
    Criterion criterion
    Py_ssize_t n_outputs
    Py_ssize_t n_classes  # the most of any output; 0 in regression
    const double* y  # outputs x rows
    const int32_t* labels  # outputs x rows
    const uint8_t* two_labels  # y again, if it is the label of two classes; else NULL
    const double* weights  # NULL if all are 1
    # If weights are small multiples of one number, as in a bootstrap, `multiples[counts[row]]` is
    # the row's weight too, and takes an eighth of the cache. Otherwise `counts` is NULL.
    const uint8_t* counts
    double[MOST_COUNTS] multiples
    uint32_t** lists  # for each feature NULL, or each node's rows in order of code
    bint counts_bins  # whether any dense feature has no list
    const signed char* directions  # for each feature, its monotonic constraint; or NULL
    Py_ssize_t max_features
    bint random_cuts
    bint shuffles
    Py_ssize_t min_leaf_rows
    double min_leaf_weight
    const tc_rows* on_rows
    const tc_gains* on_gains
    void* rival  # NULL, or a Rival


# A place in the order of a node's targets, and its neighbours among those that remain.
ctypedef struct Link:
    double y
    double weight
    int32_t before
    int32_t after


# The node being searched. One thread fills it in, and then any may read it.
ctypedef struct Summary:
    const uint32_t* rows
    Py_ssize_t start  # of the node's slice in every list
    Py_ssize_t n
    uint64_t seed
    double lower  # bounds on the value, from monotonic constraints
    double upper
    double weight
    double loss  # weight x impurity, summed over outputs: the most that a split can gain
    double tolerance  # gains closer than this are tied
    bint varies
    tc_moments* moments  # for each output; under ABSOLUTE, `center` is the median
    # A channel is what a bin sums: an output in regression, else a class that is in the node.
    Py_ssize_t n_channels
    double* channel_totals
    double* channel_terms  # ENTROPY: x ln x of each total
    int32_t* channel_of  # outputs x classes
    int32_t* first_channel  # for each output, and one more
    # By place in `rows`: the weights; (weight, channels) in regression; each output's channel.
    double* weights
    double* items
    int32_t* item_channels
    # ABSOLUTE: for each output, the targets in order from place 1 on, and each row's place.
    Link* by_target
    int32_t* places
    bint even_weights
    # Sparse: which rows are in the node; or, if `gathered`, its entries by feature.
    uint8_t* is_member
    bint gathered
    uint64_t* entries
    uint64_t* segments  # for each feature, the word (length, start) in `entries`
    int32_t* present  # the features that have entries
    Py_ssize_t n_present


ctypedef struct Split:
    int32_t feature  # -1 if there is none
    double gain
    double score  # the gain less a penalty: what features compete by
    uint32_t low_code  # the codes on either side of the cut
    uint32_t high_code
    double threshold  # NaN for halfway between them
    bint missing_left
    double left_weight
    double left_value  # these two only under monotonic constraints
    double right_value
    bint members_go_right  # of a categorical split


# Rows or bins, in the order in which they move to the left.
ctypedef struct Sequence:
    const uint32_t* items
    Py_ssize_t n
    bint of_bins
    const uint8_t* narrow  # an item's code is here, or in `wide`, or else is the item
    const uint32_t* wide
    int direction


# One thread's scratch.
ctypedef struct Work:
    Summary summary
    double best_score
    # For each cut of a block or a histogram.
    double* weights  # of the row before the cut, if the problem has any
    double* left
    double* left_rows
    double* sums
    double* more_sums
    double* terms
    double* gains
    int32_t* cut_channels
    # For each channel or output.
    double* carried
    double* carried_terms
    double* channel_excess
    # For each bin: (weight, channels) and its rows. `cells` and `seen` are zero between uses.
    double* cells
    double* bin_rows
    uint8_t* seen
    uint32_t* bins
    uint32_t* bin_codes
    uint32_t* level_places
    uint32_t* members  # the levels of the lighter side in the last split found on `members_of`
    Py_ssize_t n_members
    int32_t members_of
    uint8_t* is_listed  # zero between uses
    # For each row.
    uint64_t* keys
    uint64_t* words
    uint64_t* spare_words
    uint32_t* ordered
    uint32_t* rotated
    uint32_t* row_codes
    uint8_t* marks
    # ABSOLUTE.
    Link* links
    double* all_gains
    double* left_medians
    double* right_medians
    double* level_losses
    # For each feature. `deck` is 0, 1, 2, ... between uses.
    int32_t* deck
    int32_t* drawn
    int32_t* swaps
    Split* splits


# Another family's search. It sees each node after CART's search, and may replace `best` with a
# split on one of the drawn features. A categorical one leaves its members in `team[0]`.
ctypedef struct Rival:
    void (*challenge)(
        void* rival, const Problem* problem, Work* team, int n_threads, const int32_t* drawn,
        Py_ssize_t n_drawn, Pulse* pulse, Split* best,
    ) noexcept nogil


cdef inline uint32_t code_at(const Sequence* sequence, Py_ssize_t place) noexcept nogil:
    cdef uint32_t item = sequence.items[place]
    if sequence.narrow != NULL:
        return sequence.narrow[item]
    return sequence.wide[item] if sequence.wide != NULL else item


cdef inline double weight_of(const Problem* problem, uint32_t row) noexcept nogil:
    return problem.weights[row] if problem.weights != NULL else 1


cdef inline bint counts_classes(const Problem* problem) noexcept nogil:
    return problem.criterion >= GINI
