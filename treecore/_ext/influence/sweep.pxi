# The cut of greatest influence gain, among items that lie on lines.
#
# With W and S the weight and the target sum of a line, and A and T those on one side of a cut,
#
#     gain = sum over lines of ||T W - S A||^2 / (A (W - A) W).
#
# What an item and a line are is the caller's choice; a single line gives CART's gain. For each
# feature it calls `begin_feature`, `add_item` and `end_line` for every line, and `end_feature`.
# The first of the best cuts stays in ``best``.
#
# Ordered bins: a line's term changes only at the bins of its items. Each line adds these changes to
# ``steps`` and is forgotten, and a running sum then gives every cut.
#
# Categories and shared masses keep their lines: see sweep_moves.pxi.

from libc.math cimport fabs, fmax, log, sqrt
from libc.stdint cimport int32_t, uint8_t, uint64_t
from libc.stdlib cimport qsort

from treecore._ext._random cimport next_uniform
from treecore._ext._runtime cimport Pool, Pulse, stopped
from treecore._ext._simd cimport PREFETCH_AHEAD, prefetch, trailing_zeros

cdef enum:
    LEFT = 0
    RIGHT = 1
    UNDECIDED = 2

    # A bin's steps: from lines without a missing item, and from the rest with it left or right.
    STEP_LEFT = 1
    STEP_RIGHT = 2
    N_STEPS = 3

# An item adds `weight` to its line, and `amount` to component `label` of the line's target sum.
ctypedef struct Item:
    int32_t bin
    int32_t label  # once its line is kept: the slot of that line and label
    int32_t line
    double weight
    double amount

# One component of a line's target sums.
ctypedef struct Slot:
    double S, T

ctypedef struct Line:
    double W, A
    double term
    int32_t first_slot, end_slot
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
ctypedef struct Penalty:
    double v, L  # see `penalised`
    const Size* sizes  # of each bin
    Size whole, least

ctypedef struct Sweep:
    Cut best
    double noise  # gains up to this count as 0
    # If not NULL, receives the gain of the cut after each ordered bin; or, at 0, of the levels.
    double* trace
    const Penalty* penalty  # may be NULL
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
    int32_t* crossings  # like `steps`, for df
    Py_ssize_t* counts
    int32_t* slot_of_label  # 1 more than the slot

    # What the moved places add up to
    double gain
    double W, A, SS, TS, TT  # shared masses: the last three are sums over the lines
    Py_ssize_t df  # the lines with items on both sides
    Size moved_size
    bint any_alone


cdef inline bint exceeds(double a, double b) noexcept nogil:
    """Whether a is more than b, and not tied with it."""
    return a > b * (1 + 1e-12)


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
    sweep.gain = sweep.df = 0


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


cdef inline bint has_two_sides(double A, double W) noexcept nogil:
    """False if a side is empty, or too light to be told from rounding."""
    return A * (W - A) * W > 1e-14 * W * W * W


cdef inline double between(double squares, double A, double W) noexcept nogil:
    return squares / (A * (W - A) * W) if has_two_sides(A, W) else 0


cdef inline double class_entropy(double T, double S, double A, double W) noexcept nogil:
    """One class's part of the entropy that a line loses."""
    cdef double rest = S - T, term = 0
    if T > 1e-16 * S > 0:
        term += T * log(T / S * (W / A))
    if rest > 1e-16 * S > 0:
        term += rest * log(rest / S * (W / (W - A)))
    return term


cdef inline double line_term(
    const Sweep* sweep, const Slot* slots, Py_ssize_t n_slots, double A, double W
) noexcept nogil:
    cdef double gap, term = 0
    cdef Py_ssize_t i
    if sweep.entropy:
        for i in range(n_slots if has_two_sides(A, W) else 0):
            term += class_entropy(slots[i].T, slots[i].S, A, W)
        return term
    for i in range(n_slots):
        gap = slots[i].T * W - slots[i].S * A
        term += gap * gap
    return between(term, A, W)


cdef inline double noise_bound(double df, double L) noexcept nogil:
    """What a chi-square of df degrees exceeds with a chance of e^-L at most."""
    return df + 2 * sqrt(df * L) + 2 * L


cdef inline double penalised(
    const Penalty* penalty, double gain, Py_ssize_t df, Size side
) noexcept nogil:
    if (
        min(side.rows, penalty.whole.rows - side.rows) < penalty.least.rows
        or min(side.weight, penalty.whole.weight - side.weight) < penalty.least.weight
    ):
        return 0
    return gain - penalty.v * noise_bound(df, penalty.L)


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
        sweep.slots[slot].S += items[i].amount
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


cdef inline Py_ssize_t list_marked(
    uint64_t* marks, Py_ssize_t last, int32_t* listed
) noexcept nogil:
    """List in order and count the set bits, none of which is past `last`, and clear them."""
    cdef Py_ssize_t i, n = 0
    cdef uint64_t bits
    for i in range((last >> 6) + 1):
        bits, marks[i] = marks[i], 0
        while bits:
            listed[n] = 64 * i + trailing_zeros(bits)
            n += 1
            bits &= bits - 1
    return n


cdef int open_sweep(
    Sweep* sweep, Pool pool, Py_ssize_t most_items, Py_ssize_t most_bins, int32_t n_labels
) except -1:
    """Make room for one feature at a time, in a sweep that is all zeros."""
    most_bins += 1
    sweep.n_labels = n_labels
    sweep.items = <Item*>pool.take(most_items, sizeof(Item))
    sweep.by_place = <Item*>pool.take(most_items, sizeof(Item))
    sweep.lines = <Line*>pool.take(most_items, sizeof(Line))
    sweep.slots = <Slot*>pool.take(most_items, sizeof(Slot))
    sweep.places = <Place*>pool.take(most_bins, sizeof(Place), True)
    sweep.listed = <int32_t*>pool.take(most_bins, 4)
    sweep.ranks = <Rank*>pool.take(most_bins, sizeof(Rank))
    sweep.used_bins = <uint64_t*>pool.take(most_bins // 64 + 1, 8, True)
    sweep.steps = <double*>pool.take(N_STEPS * most_bins, 8, True)
    sweep.crossings = <int32_t*>pool.take(N_STEPS * most_bins, 4, True)
    sweep.counts = <Py_ssize_t*>pool.take(most_bins, sizeof(Py_ssize_t), True)
    sweep.slot_of_label = <int32_t*>pool.take(n_labels, 4, True)
    sweep.best.levels = <int32_t*>pool.take(most_bins, 4)
    sweep.best.sides = <uint8_t*>pool.take(most_bins, 1)
    return 0


cdef void end_line(Sweep* sweep) noexcept nogil:
    if sweep.n_items == sweep.line_start:
        return
    if sweep.is_category or sweep.shared_masses:
        keep_line(sweep)
    else:
        add_steps(sweep)


cdef void end_feature(Sweep* sweep) noexcept nogil:
    if not (sweep.is_category or sweep.shared_masses):
        sum_steps(sweep)
    else:
        sort_by_place(sweep)
        if sweep.n_places > 1 and sweep.is_category:
            split_levels(sweep)
        elif sweep.n_places > 1:
            move_in_order(sweep)
    if sweep.trace != NULL and sweep.n_places and not (sweep.is_category or sweep.has_missing):
        sweep.trace[sweep.listed[sweep.n_places - 1]] = 0


cdef inline void walk_line(
    Sweep* sweep, double W, double A, double term, double* steps
) noexcept nogil:
    """Move the items across in order, and note each change of the line's term at its bin."""
    cdef const Item* items = sweep.items
    cdef Py_ssize_t i, n_items = sweep.n_items
    cdef double before
    for i in range(n_items):
        A += items[i].weight
        sweep.slots[items[i].label].T += items[i].amount
        if i + 1 == n_items or items[i + 1].bin != items[i].bin:
            before, term = term, line_term(sweep, sweep.slots, sweep.n_slots, A, W)
            steps[N_STEPS * <Py_ssize_t>items[i].bin] += term - before
            mark_used(sweep, items[i].bin)


cdef inline void walk_plain_line(Sweep* sweep) noexcept nogil:
    """`walk_line` for one component and one item a bin, with its sums in registers."""
    cdef const Item* items = sweep.items
    cdef Py_ssize_t i, last = sweep.n_items - 1
    cdef double gap, before, W = 0, S = 0, A = 0, T = 0, term = 0
    for i in range(last + 1):
        W += items[i].weight
        S += items[i].amount
    for i in range(last):
        prefetch(sweep.steps + N_STEPS * <Py_ssize_t>items[min(i + PREFETCH_AHEAD, last)].bin)
        A += items[i].weight
        T += items[i].amount
        gap = T * W - S * A
        before, term = term, between(gap * gap, A, W)
        sweep.steps[N_STEPS * <Py_ssize_t>items[i].bin] += term - before
        mark_used(sweep, items[i].bin)
    sweep.steps[N_STEPS * <Py_ssize_t>items[last].bin] -= term
    mark_used(sweep, items[last].bin)


cdef inline void add_crossings(Sweep* sweep) noexcept nogil:
    """A line has two sides from its first bin to its last, and missing values extend that."""
    cdef const Item* last = sweep.items + sweep.n_items - 1
    cdef int32_t* at_first = sweep.crossings + N_STEPS * <Py_ssize_t>sweep.items[0].bin
    if last.bin < sweep.n_bins:
        at_first[0] += 1
        sweep.crossings[N_STEPS * <Py_ssize_t>last.bin] -= 1
    elif sweep.items[0].bin < sweep.n_bins:
        while last.bin == sweep.n_bins:
            last -= 1
        at_first[STEP_RIGHT] += 1
        sweep.df += 1
        sweep.crossings[N_STEPS * <Py_ssize_t>last.bin + STEP_LEFT] -= 1


cdef void add_steps(Sweep* sweep) noexcept nogil:
    cdef const Item* items = sweep.items
    cdef Py_ssize_t i
    cdef double W, term, A = 0
    if sweep.penalty != NULL:
        add_crossings(sweep)
    if items[sweep.n_items - 1].bin == sweep.n_bins:
        sweep.has_missing = True
        W = fill_slots(sweep, sweep.items, sweep.n_items)
        walk_line(sweep, W, 0, 0, sweep.steps + STEP_RIGHT)
        for i in range(sweep.n_slots):
            sweep.slots[i].T = 0
        while sweep.n_items and items[sweep.n_items - 1].bin == sweep.n_bins:
            sweep.n_items -= 1
            A += items[sweep.n_items].weight
            sweep.slots[items[sweep.n_items].label].T += items[sweep.n_items].amount
        term = line_term(sweep, sweep.slots, sweep.n_slots, A, W)
        sweep.gain += term
        walk_line(sweep, W, A, term, sweep.steps + STEP_LEFT)
    elif sweep.n_labels == 1:
        walk_plain_line(sweep)
    else:
        walk_line(sweep, fill_slots(sweep, sweep.items, sweep.n_items), 0, 0, sweep.steps)
    sweep.n_items = sweep.n_slots = 0


cdef void sum_steps(Sweep* sweep) noexcept nogil:
    """``right`` and ``left`` name the side of the missing values."""
    cdef const Penalty* penalty = sweep.penalty
    cdef double right = 0, left = sweep.gain, right_score, left_score
    cdef Py_ssize_t i, bin, df_right = 0, df_left = sweep.df
    cdef Size size = Size(0, 0), missing = size
    cdef double* steps
    cdef int32_t* crossings
    sweep.n_places = list_marked(sweep.used_bins, sweep.n_bins, sweep.listed)
    if penalty != NULL and sweep.has_missing:
        missing = penalty.sizes[sweep.n_bins]
    for i in range(sweep.n_places):
        bin = sweep.listed[i]
        steps = sweep.steps + N_STEPS * bin
        right += steps[0] + steps[STEP_RIGHT]
        left += steps[0] + steps[STEP_LEFT]
        steps[0] = steps[STEP_LEFT] = steps[STEP_RIGHT] = 0
        right_score, left_score = right, left
        if penalty != NULL:
            crossings = sweep.crossings + N_STEPS * bin
            df_right += crossings[0] + crossings[STEP_RIGHT]
            df_left += crossings[0] + crossings[STEP_LEFT]
            crossings[0] = crossings[STEP_LEFT] = crossings[STEP_RIGHT] = 0
            size.rows += penalty.sizes[bin].rows
            size.weight += penalty.sizes[bin].weight
            if max(right, left) <= sweep.best.gain:
                continue
            right_score = penalised(penalty, right, df_right, size)
            if sweep.has_missing:
                left_score = penalised(
                    penalty, left, df_left,
                    Size(size.rows + missing.rows, size.weight + missing.weight),
                )
        if i + 1 < sweep.n_places:
            offer_cut(sweep, right_score, bin, RIGHT)
        if sweep.has_missing and i + 2 < sweep.n_places:
            offer_cut(sweep, left_score, bin, LEFT)


include "sweep_moves.pxi"
