"""The cut of greatest influence gain, among items that lie on lines.

With W and S the weight and the target sum of a line, and A and T those on one side of a cut,

    gain = sum over lines of ||T W - S A||^2 / (A (W - A) W).

What an item and a line are is the caller's choice; a single line gives CART's gain. For each
feature it calls `begin_feature`, `add_item` and `end_line` for every line, and `end_feature`.
The first of the best cuts stays in ``best``.

Ordered bins: a line's term changes only at the bins of its items. Each line adds these changes to
``steps`` and is forgotten, and a running sum then gives every cut.

Categories and shared masses keep their lines: see _influence_moves and _influence_subsets.
"""

from libc.stdint cimport uint8_t, uint64_t
from libc.stdlib cimport calloc, free

from treecore._ext._simd cimport PREFETCH_AHEAD, prefetch
from treecore._ext.influence._influence_moves cimport keep_line, move_in_order, sort_by_place
from treecore._ext.influence._influence_state cimport (
    LEFT, RIGHT, Item, Line, Place, Rank, Size, Slot, Toll, after_toll, between, fill_slots,
    line_term, list_used, mark_used, offer_cut,
)
from treecore._ext.influence._influence_subsets cimport split_levels

cdef enum:
    # A bin's steps: from lines without a missing item, and from the rest with it left or right.
    STEP_LEFT = 1
    STEP_RIGHT = 2
    N_STEPS = 3


cdef bint open_sweep(
    Sweep* sweep, Py_ssize_t most_items, Py_ssize_t most_bins, int32_t n_labels, Pulse* pulse
) noexcept nogil:
    """Allocate for one feature at a time, and tell whether that worked. Close it either way."""
    most_bins += 1
    sweep.pulse = pulse
    sweep.n_labels = n_labels
    sweep.trace = NULL
    sweep.toll = NULL
    sweep.entropy = False
    sweep.items = <Item*>calloc(most_items, sizeof(Item))
    sweep.by_place = <Item*>calloc(most_items, sizeof(Item))
    sweep.lines = <Line*>calloc(most_items, sizeof(Line))
    sweep.slots = <Slot*>calloc(most_items, sizeof(Slot))
    sweep.places = <Place*>calloc(most_bins, sizeof(Place))
    sweep.listed = <int32_t*>calloc(most_bins, sizeof(int32_t))
    sweep.ranks = <Rank*>calloc(most_bins, sizeof(Rank))
    sweep.used_bins = <uint64_t*>calloc(most_bins // 64 + 1, sizeof(uint64_t))
    sweep.steps = <double*>calloc(N_STEPS * most_bins, sizeof(double))
    sweep.crossings = <int32_t*>calloc(N_STEPS * most_bins, sizeof(int32_t))
    sweep.counts = <Py_ssize_t*>calloc(most_bins, sizeof(Py_ssize_t))
    sweep.slot_of_label = <int32_t*>calloc(n_labels, sizeof(int32_t))
    sweep.best.levels = <int32_t*>calloc(most_bins, sizeof(int32_t))
    sweep.best.sides = <uint8_t*>calloc(most_bins, sizeof(uint8_t))
    return (
        sweep.items and sweep.by_place and sweep.lines and sweep.slots and sweep.places
        and sweep.listed and sweep.ranks and sweep.used_bins and sweep.steps and sweep.crossings
        and sweep.counts and sweep.slot_of_label and sweep.best.levels and sweep.best.sides != NULL
    )


cdef void close_sweep(Sweep* sweep) noexcept nogil:
    free(sweep.items)
    free(sweep.by_place)
    free(sweep.lines)
    free(sweep.slots)
    free(sweep.places)
    free(sweep.listed)
    free(sweep.ranks)
    free(sweep.used_bins)
    free(sweep.steps)
    free(sweep.crossings)
    free(sweep.counts)
    free(sweep.slot_of_label)
    free(sweep.best.levels)
    free(sweep.best.sides)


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
    Sweep* sweep, double whole, double side, double term, double* steps
) noexcept nogil:
    """Move the items across in order, and note each change of the line's term at its bin."""
    cdef const Item* items = sweep.items
    cdef Py_ssize_t i, n_items = sweep.n_items
    cdef double before
    for i in range(n_items):
        side += items[i].weight
        sweep.slots[items[i].label].moved += items[i].amount
        if i + 1 == n_items or items[i + 1].bin != items[i].bin:
            before, term = term, line_term(sweep, sweep.slots, sweep.n_slots, side, whole)
            steps[N_STEPS * <Py_ssize_t>items[i].bin] += term - before
            mark_used(sweep, items[i].bin)


cdef inline void walk_plain_line(Sweep* sweep) noexcept nogil:
    """`walk_line` for one component and one item a bin, with its sums in registers."""
    cdef const Item* items = sweep.items
    cdef Py_ssize_t i, last = sweep.n_items - 1
    cdef double gap, before, whole = 0, total = 0, side = 0, moved = 0, term = 0
    for i in range(last + 1):
        whole += items[i].weight
        total += items[i].amount
    for i in range(last):
        prefetch(sweep.steps + N_STEPS * <Py_ssize_t>items[min(i + PREFETCH_AHEAD, last)].bin)
        side += items[i].weight
        moved += items[i].amount
        gap = moved * whole - total * side
        before, term = term, between(gap * gap, side, whole)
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
        sweep.n_crossed += 1
        sweep.crossings[N_STEPS * <Py_ssize_t>last.bin + STEP_LEFT] -= 1


cdef void add_steps(Sweep* sweep) noexcept nogil:
    cdef const Item* items = sweep.items
    cdef Py_ssize_t i
    cdef double whole, term, side = 0
    if sweep.toll != NULL:
        add_crossings(sweep)
    if items[sweep.n_items - 1].bin == sweep.n_bins:
        sweep.has_missing = True
        whole = fill_slots(sweep, sweep.items, sweep.n_items)
        walk_line(sweep, whole, 0, 0, sweep.steps + STEP_RIGHT)
        for i in range(sweep.n_slots):
            sweep.slots[i].moved = 0
        while sweep.n_items and items[sweep.n_items - 1].bin == sweep.n_bins:
            sweep.n_items -= 1
            side += items[sweep.n_items].weight
            sweep.slots[items[sweep.n_items].label].moved += items[sweep.n_items].amount
        term = line_term(sweep, sweep.slots, sweep.n_slots, side, whole)
        sweep.gain += term
        walk_line(sweep, whole, side, term, sweep.steps + STEP_LEFT)
    elif sweep.n_labels == 1:
        walk_plain_line(sweep)
    else:
        walk_line(sweep, fill_slots(sweep, sweep.items, sweep.n_items), 0, 0, sweep.steps)
    sweep.n_items = sweep.n_slots = 0


cdef void sum_steps(Sweep* sweep) noexcept nogil:
    """``right`` and ``left`` name the side of the missing values."""
    cdef const Toll* toll = sweep.toll
    cdef double right = 0, left = sweep.gain, right_score, left_score
    cdef Py_ssize_t i, bin, crossed_right = 0, crossed_left = sweep.n_crossed
    cdef Size size = Size(0, 0), missing = size
    cdef double* steps
    cdef int32_t* crossings
    list_used(sweep)
    if toll != NULL and sweep.has_missing:
        missing = toll.sizes[sweep.n_bins]
    for i in range(sweep.n_places):
        bin = sweep.listed[i]
        steps = sweep.steps + N_STEPS * bin
        right += steps[0] + steps[STEP_RIGHT]
        left += steps[0] + steps[STEP_LEFT]
        steps[0] = steps[STEP_LEFT] = steps[STEP_RIGHT] = 0
        right_score, left_score = right, left
        if toll != NULL:
            crossings = sweep.crossings + N_STEPS * bin
            crossed_right += crossings[0] + crossings[STEP_RIGHT]
            crossed_left += crossings[0] + crossings[STEP_LEFT]
            crossings[0] = crossings[STEP_LEFT] = crossings[STEP_RIGHT] = 0
            size.rows += toll.sizes[bin].rows
            size.weight += toll.sizes[bin].weight
            if max(right, left) <= sweep.best.gain:
                continue
            right_score = after_toll(toll, right, crossed_right, size)
            if sweep.has_missing:
                left_score = after_toll(
                    toll, left, crossed_left,
                    Size(size.rows + missing.rows, size.weight + missing.weight),
                )
        if i + 1 < sweep.n_places:
            offer_cut(sweep, right_score, bin, RIGHT)
        if sweep.has_missing and i + 2 < sweep.n_places:
            offer_cut(sweep, left_score, bin, LEFT)
