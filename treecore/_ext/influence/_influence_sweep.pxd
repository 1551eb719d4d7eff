from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from treecore._ext._runtime cimport Pulse


cdef enum:
    LEFT = 0
    RIGHT = 1
    UNDECIDED = 2


# An item adds `weight` to its line, and `amount` to component `label` of the line's target sum.
ctypedef struct Item:
    int32_t bin
    int32_t label  # once its line is kept: the slot of that line and label
    int32_t line
    double weight
    double amount

ctypedef struct Slot:
    double total
    double moved

ctypedef struct Line:
    double weight
    double moved
    double term
    int32_t first_slot
    int32_t end_slot

# A bin that takes part in the search.
ctypedef struct Place:
    int32_t bin
    bint moved
    Py_ssize_t start  # of its items in `by_place`
    Py_ssize_t stop
    double mass
    double square  # see `add_place`
    double overlap
    double score

ctypedef struct Rank:
    double score
    Py_ssize_t place

ctypedef struct Cut:
    double gain  # -1 until there is a cut
    int32_t feature
    int32_t missing_side
    int32_t last_left  # for ordered bins
    int32_t n_levels  # for categories: the levels that have a side, in rising order
    int32_t* levels
    uint8_t* sides

ctypedef struct Sweep:
    Cut best
    double noise  # gains up to this count as 0
    double* trace  # if not NULL, receives the gain of the cut after each ordered bin
    Pulse* pulse
    int32_t n_labels

    # The feature at hand
    int32_t feature
    int32_t n_bins  # and this is the number of the missing bin
    bint is_category
    bint shared_masses
    bint has_missing

    Item* items
    Item* by_place
    Line* lines
    Slot* slots
    Place* places
    Rank* ranks
    Py_ssize_t n_items, line_start, n_lines, n_slots, n_places

    # These are all zero between features.
    uint64_t* used_bins
    double* steps
    Py_ssize_t* counts
    int32_t* slot_of_label  # 1 more than the slot

    # What the moved places add up to
    double gain, mass, moved_mass, square, moved_square, moved_overlap


cdef bint open_sweep(
    Sweep* sweep, Py_ssize_t most_items, Py_ssize_t most_bins, int32_t n_labels, Pulse* pulse
) noexcept nogil
cdef void close_sweep(Sweep* sweep) noexcept nogil
cdef void end_line(Sweep* sweep) noexcept nogil
cdef void end_feature(Sweep* sweep) noexcept nogil


cdef inline bint exceeds(double a, double b) noexcept nogil:
    """Whether a is more than b, and not tied with it."""
    return a > b * (1 + 1e-12)


cdef inline int lowest_bit(uint64_t word) noexcept nogil:
    cdef double power = <double>(word & (~word + 1))
    cdef int64_t bits
    memcpy(&bits, &power, sizeof(bits))
    return <int>(bits >> 52) - 1023


cdef inline void begin_search(Sweep* sweep, double noise) noexcept nogil:
    sweep.best.gain = -1
    sweep.noise = noise


cdef inline void begin_feature(
    Sweep* sweep, int32_t feature, int32_t n_bins, bint is_category, bint shared_masses
) noexcept nogil:
    sweep.feature = feature
    sweep.n_bins = n_bins
    sweep.is_category = is_category
    sweep.shared_masses = shared_masses
    sweep.has_missing = False
    sweep.n_items = sweep.line_start = sweep.n_lines = sweep.n_slots = sweep.n_places = 0
    sweep.gain = 0


cdef inline void add_item(
    Sweep* sweep, int32_t bin, int32_t label, double weight, double amount
) noexcept nogil:
    """Add to the current line, whose bins must not fall. A bin has one item for a label."""
    sweep.items[sweep.n_items] = Item(bin, label, 0, weight, amount)
    sweep.n_items += 1


cdef inline void add_place(Sweep* sweep, int32_t bin, double mass, double square) noexcept nogil:
    """With shared masses: the next bin, and the sum of the squared amounts of its items.

    That sum covers all lines, so those with items in one bin only need not be added.
    """
    sweep.places[sweep.n_places] = Place(bin, False, 0, 0, mass, square, 0, 0)
    sweep.n_places += 1
