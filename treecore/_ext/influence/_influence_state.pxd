# The state of a sweep, and the steps that its callers and parts share. See _influence_sweep.pyx.

from libc.math cimport fmax, log, sqrt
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
    Py_ssize_t n_items, n_moved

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
    double alone  # entropy: the mass of the lines that have items in this bin only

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

ctypedef struct Size:
    double rows
    double weight

# What a cut of noisy items must pay, and how small its sides may be.
ctypedef struct Toll:
    double unit  # see `penalty`
    double level
    const Size* sizes  # of each bin
    Size whole, least

ctypedef struct Sweep:
    Cut best
    double noise  # gains up to this count as 0
    # If not NULL, receives the gain of the cut after each ordered bin; or, at 0, of the levels.
    double* trace
    const Toll* toll  # may be NULL
    bint entropy  # in nats. Amounts are then the weights of classes.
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
    int32_t* listed  # the bins of the places, which are all that ordered bins need of them
    Rank* ranks
    Py_ssize_t n_items, line_start, n_lines, n_slots, n_places

    # These are all zero between features.
    uint64_t* used_bins
    double* steps
    int32_t* crossings  # like `steps`, for the number of lines with items on both sides
    Py_ssize_t* counts
    int32_t* slot_of_label  # 1 more than the slot

    # What the moved places add up to
    double gain, mass, moved_mass, square, moved_square, moved_overlap
    Py_ssize_t n_crossed
    Size moved_size
    bint any_alone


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
    sweep.gain = sweep.n_crossed = 0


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
    sweep.places[sweep.n_places] = Place(bin, False, 0, 0, mass, square, 0, 0, 0)
    sweep.listed[sweep.n_places] = bin
    sweep.n_places += 1


cdef inline bint has_two_sides(double side, double whole) noexcept nogil:
    """False if a side is empty, or too light to be told from rounding."""
    return side * (whole - side) * whole > 1e-14 * whole * whole * whole


cdef inline double between(double squares, double side, double whole) noexcept nogil:
    return squares / (side * (whole - side) * whole) if has_two_sides(side, whole) else 0


cdef inline double class_entropy(
    double moved, double total, double side, double whole
) noexcept nogil:
    """One class's part of the entropy that a line loses."""
    cdef double rest = total - moved, term = 0
    if moved > 1e-16 * total > 0:
        term += moved * log(moved / total * (whole / side))
    if rest > 1e-16 * total > 0:
        term += rest * log(rest / total * (whole / (whole - side)))
    return term


cdef inline double line_term(
    const Sweep* sweep, const Slot* slots, Py_ssize_t n_slots, double side, double whole
) noexcept nogil:
    cdef double gap, term = 0
    cdef Py_ssize_t i
    if sweep.entropy:
        for i in range(n_slots if has_two_sides(side, whole) else 0):
            term += class_entropy(slots[i].moved, slots[i].total, side, whole)
        return term
    for i in range(n_slots):
        gap = slots[i].moved * whole - slots[i].total * side
        term += gap * gap
    return between(term, side, whole)


cdef inline double penalty(double n_lines, double level) noexcept nogil:
    """What a chi-square of ``n_lines`` degrees exceeds with a chance of e^-level at most."""
    return n_lines + 2 * sqrt(n_lines * level) + 2 * level


cdef inline double after_toll(
    const Toll* toll, double gain, Py_ssize_t n_crossed, Size side
) noexcept nogil:
    if (
        min(side.rows, toll.whole.rows - side.rows) < toll.least.rows
        or min(side.weight, toll.whole.weight - side.weight) < toll.least.weight
    ):
        return 0
    return gain - toll.unit * penalty(n_crossed, toll.level)


cdef inline double fill_slots(Sweep* sweep, Item* items, Py_ssize_t n_items) noexcept nogil:
    """Give each label of a line a new slot, relabel the items by slot, and return their weight."""
    cdef Py_ssize_t i, slot
    cdef double weight = 0
    # `line` holds an item's slot while its label is still needed.
    for i in range(n_items):
        slot = sweep.slot_of_label[items[i].label] - 1
        if slot < 0:
            slot = sweep.n_slots
            sweep.slots[slot] = Slot(0, 0)
            sweep.n_slots += 1
            sweep.slot_of_label[items[i].label] = slot + 1
        sweep.slots[slot].total += items[i].amount
        weight += items[i].weight
        items[i].line = slot
    for i in range(n_items):
        sweep.slot_of_label[items[i].label] = 0
        items[i].label = items[i].line
        items[i].line = sweep.n_lines
    return weight


cdef inline bint improves(Sweep* sweep, double gain) noexcept nogil:
    """If the gain is the best so far, record it; the caller then records its cut."""
    if not gain > sweep.noise:
        gain = 0
    if not exceeds(gain, sweep.best.gain):
        return False
    sweep.best.gain = gain
    sweep.best.feature = sweep.feature
    return True


cdef inline void offer_cut(Sweep* sweep, double gain, int32_t last_left, int side) noexcept nogil:
    if sweep.trace != NULL:
        sweep.trace[last_left] = fmax(sweep.trace[last_left], gain)
    if improves(sweep, gain):
        sweep.best.last_left = last_left
        sweep.best.missing_side = side if sweep.has_missing else UNDECIDED


cdef inline void mark_used(Sweep* sweep, int32_t bin) noexcept nogil:
    sweep.used_bins[bin >> 6] |= 1ULL << (bin & 63)


cdef inline void list_used(Sweep* sweep) noexcept nogil:
    """List the marked bins in order, and clear the marks."""
    cdef Py_ssize_t i
    cdef uint64_t word
    for i in range((sweep.n_bins >> 6) + 1):
        word = sweep.used_bins[i]
        sweep.used_bins[i] = 0
        while word:
            sweep.listed[sweep.n_places] = 64 * i + lowest_bit(word)
            sweep.n_places += 1
            word &= word - 1
