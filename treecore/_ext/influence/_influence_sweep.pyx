"""The cut of greatest influence gain, among items that lie on lines.

With W and S the weight and the target sum of a line, and A and T those on one side of a cut,

    gain = sum over lines of ||T W - S A||^2 / (A (W - A) W).

What an item and a line are is the caller's choice; a single line gives CART's gain. For each
feature it calls `begin_feature`, `add_item` and `end_line` for every line, and `end_feature`.
The first of the best cuts stays in ``best``.

Ordered bins: a line's term changes only at the bins of its items. Each line adds these changes to
``steps`` and is forgotten, and a running sum then gives every cut.

Categories: lines are kept, and `move` takes one level to the other side and updates its lines.

Shared masses: every line has the same A and W, and bins without an item have the target 0. The
gain then follows from the sums of ||T||^2, T.S and ||S||^2, which `move` keeps up to date.
"""

from libc.math cimport fabs
from libc.stdlib cimport calloc, free, qsort

from treecore._ext._random cimport next_uniform
from treecore._ext._runtime cimport stopped

cdef enum:
    MOST_LEVELS_IN_FULL = 10
    POWER_STEPS = 12
    MOST_PASSES = 8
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
    sweep.items = <Item*>calloc(most_items, sizeof(Item))
    sweep.by_place = <Item*>calloc(most_items, sizeof(Item))
    sweep.lines = <Line*>calloc(most_items, sizeof(Line))
    sweep.slots = <Slot*>calloc(most_items, sizeof(Slot))
    sweep.places = <Place*>calloc(most_bins, sizeof(Place))
    sweep.ranks = <Rank*>calloc(most_bins, sizeof(Rank))
    sweep.used_bins = <uint64_t*>calloc(most_bins // 64 + 1, sizeof(uint64_t))
    sweep.steps = <double*>calloc(N_STEPS * most_bins, sizeof(double))
    sweep.counts = <Py_ssize_t*>calloc(most_bins, sizeof(Py_ssize_t))
    sweep.slot_of_label = <int32_t*>calloc(n_labels, sizeof(int32_t))
    sweep.best.levels = <int32_t*>calloc(most_bins, sizeof(int32_t))
    sweep.best.sides = <uint8_t*>calloc(most_bins, sizeof(uint8_t))
    return (
        sweep.items and sweep.by_place and sweep.lines and sweep.slots and sweep.places
        and sweep.ranks and sweep.used_bins and sweep.steps and sweep.counts
        and sweep.slot_of_label and sweep.best.levels and sweep.best.sides != NULL
    )


cdef void close_sweep(Sweep* sweep) noexcept nogil:
    free(sweep.items)
    free(sweep.by_place)
    free(sweep.lines)
    free(sweep.slots)
    free(sweep.places)
    free(sweep.ranks)
    free(sweep.used_bins)
    free(sweep.steps)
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
        return
    sort_by_place(sweep)
    if sweep.n_places < 2:
        return
    if not sweep.is_category:
        move_in_order(sweep)
    elif sweep.n_places <= MOST_LEVELS_IN_FULL:
        try_all_subsets(sweep)
    else:
        search_subsets(sweep)


cdef inline double between(double squares, double side, double whole) noexcept nogil:
    """squares / (A (W - A) W), or 0 if a side is empty or too light to be told from rounding."""
    cdef double rest = whole - side, product = side * rest * whole
    return squares / product if product > 1e-14 * whole * whole * whole else 0


cdef inline double line_term(
    const Slot* slots, Py_ssize_t n_slots, double side, double whole
) noexcept nogil:
    cdef double gap, squares = 0
    cdef Py_ssize_t i
    for i in range(n_slots):
        gap = slots[i].moved * whole - slots[i].total * side
        squares += gap * gap
    return between(squares, side, whole)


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
    if sweep.trace != NULL and side != LEFT:
        sweep.trace[last_left] = gain
    if improves(sweep, gain):
        sweep.best.last_left = last_left
        sweep.best.missing_side = side if sweep.has_missing else UNDECIDED


cdef inline void mark_used(Sweep* sweep, int32_t bin) noexcept nogil:
    sweep.used_bins[bin >> 6] |= 1ULL << (bin & 63)


cdef inline void list_used(Sweep* sweep) noexcept nogil:
    """Make a place of every marked bin, in order, and clear the marks."""
    cdef Py_ssize_t i
    cdef uint64_t word
    for i in range((sweep.n_bins >> 6) + 1):
        word = sweep.used_bins[i]
        sweep.used_bins[i] = 0
        while word:
            sweep.places[sweep.n_places].bin = 64 * i + lowest_bit(word)
            sweep.n_places += 1
            word &= word - 1


# Ordered bins, a line at a time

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
            before, term = term, line_term(sweep.slots, sweep.n_slots, side, whole)
            steps[N_STEPS * items[i].bin] += term - before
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
        side += items[i].weight
        moved += items[i].amount
        gap = moved * whole - total * side
        before, term = term, between(gap * gap, side, whole)
        sweep.steps[N_STEPS * items[i].bin] += term - before
        mark_used(sweep, items[i].bin)
    sweep.steps[N_STEPS * items[last].bin] -= term
    mark_used(sweep, items[last].bin)


cdef void add_steps(Sweep* sweep) noexcept nogil:
    cdef const Item* items = sweep.items
    cdef Py_ssize_t i
    cdef double whole, term, side = 0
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
        term = line_term(sweep.slots, sweep.n_slots, side, whole)
        sweep.gain += term
        walk_line(sweep, whole, side, term, sweep.steps + STEP_LEFT)
    elif sweep.n_labels == 1:
        walk_plain_line(sweep)
    else:
        walk_line(sweep, fill_slots(sweep, sweep.items, sweep.n_items), 0, 0, sweep.steps)
    sweep.n_items = sweep.n_slots = 0


cdef void sum_steps(Sweep* sweep) noexcept nogil:
    cdef double missing_right = 0, missing_left = sweep.gain
    cdef double* steps
    cdef Py_ssize_t i
    list_used(sweep)
    for i in range(sweep.n_places):
        steps = sweep.steps + N_STEPS * sweep.places[i].bin
        missing_right += steps[0] + steps[STEP_RIGHT]
        missing_left += steps[0] + steps[STEP_LEFT]
        steps[0] = steps[STEP_LEFT] = steps[STEP_RIGHT] = 0
        if i + 1 < sweep.n_places:
            offer_cut(sweep, missing_right, sweep.places[i].bin, RIGHT)
        if sweep.has_missing and i + 2 < sweep.n_places:
            offer_cut(sweep, missing_left, sweep.places[i].bin, LEFT)


# Kept lines, a bin at a time

cdef void keep_line(Sweep* sweep) noexcept nogil:
    cdef Py_ssize_t i, first_slot = sweep.n_slots, start = sweep.line_start
    cdef double weight = fill_slots(sweep, sweep.items + start, sweep.n_items - start)
    sweep.lines[sweep.n_lines] = Line(weight, 0, 0, first_slot, sweep.n_slots)
    sweep.n_lines += 1
    sweep.line_start = sweep.n_items
    for i in range(start, sweep.n_items):
        sweep.counts[sweep.items[i].bin] += 1
        if not sweep.shared_masses:
            mark_used(sweep, sweep.items[i].bin)


cdef void sort_by_place(Sweep* sweep) noexcept nogil:
    cdef Py_ssize_t i, p, filled = 0
    cdef Place* place
    cdef const Item* item
    if not sweep.shared_masses:
        list_used(sweep)
    for p in range(sweep.n_places):
        place = sweep.places + p
        place.start = filled
        filled += sweep.counts[place.bin]
        place.stop = filled
        sweep.counts[place.bin] = place.start
    for i in range(sweep.n_items):
        sweep.by_place[sweep.counts[sweep.items[i].bin]] = sweep.items[i]
        sweep.counts[sweep.items[i].bin] += 1
    sweep.mass = sweep.square = 0
    for p in range(sweep.n_places):
        place = sweep.places + p
        sweep.counts[place.bin] = 0
        sweep.has_missing = place.bin == sweep.n_bins
        if sweep.shared_masses:
            place.overlap = place.square
            for i in range(place.start, place.stop):
                item = sweep.by_place + i
                place.overlap += item.amount * (sweep.slots[item.label].total - item.amount)
            sweep.square += place.overlap
        else:
            place.mass = 0
            for i in range(place.start, place.stop):
                place.mass += sweep.by_place[i].weight
        sweep.mass += place.mass


cdef void move_all_back(Sweep* sweep) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(sweep.n_places):
        sweep.places[i].moved = False
    for i in range(sweep.n_slots):
        sweep.slots[i].moved = 0
    for i in range(sweep.n_lines):
        sweep.lines[i].moved = sweep.lines[i].term = 0
    sweep.gain = sweep.moved_mass = sweep.moved_square = sweep.moved_overlap = 0


cdef double move(Sweep* sweep, Place* place) noexcept nogil:
    """Take a place to the other side, and return the gain."""
    cdef double before, sign = -1 if place.moved else 1, change = 0
    cdef const Item* item
    cdef Line* line
    cdef Py_ssize_t i
    place.moved = not place.moved
    if sweep.shared_masses:
        return move_shared(sweep, place, sign)
    for i in range(place.start, place.stop):
        item = sweep.by_place + i
        line = sweep.lines + item.line
        line.moved += sign * item.weight
        sweep.slots[item.label].moved += sign * item.amount
        if i + 1 == place.stop or item[1].line != item.line:
            before, line.term = line.term, line_term(
                sweep.slots + line.first_slot, line.end_slot - line.first_slot, line.moved,
                line.weight,
            )
            change += line.term - before
    sweep.gain += change
    return sweep.gain


cdef inline double move_shared(Sweep* sweep, const Place* place, double sign) noexcept nogil:
    cdef double side, whole = sweep.mass, cross = 0
    cdef const Item* item
    cdef Slot* slot
    cdef Py_ssize_t i
    for i in range(place.start, place.stop):
        item = sweep.by_place + i
        slot = sweep.slots + item.label
        # The product with the other moved items only: its own square is in place.square.
        cross += item.amount * (slot.moved if sign > 0 else slot.moved - item.amount)
        slot.moved += sign * item.amount
    sweep.moved_square += sign * (place.square + 2 * cross)
    sweep.moved_overlap += sign * place.overlap
    sweep.moved_mass += sign * place.mass
    side = sweep.moved_mass
    sweep.gain = between(
        whole * (whole * sweep.moved_square - 2 * side * sweep.moved_overlap)
        + side * side * sweep.square,
        side, whole,
    )
    return sweep.gain


cdef void move_in_order(Sweep* sweep) noexcept nogil:
    cdef Py_ssize_t p, last = sweep.n_places - 1
    cdef Place* places = sweep.places
    if sweep.has_missing:
        move_all_back(sweep)
        move(sweep, places + last)
        for p in range(last - 1):
            places[p].score = move(sweep, places + p)
    move_all_back(sweep)
    for p in range(last):
        offer_cut(sweep, move(sweep, places + p), places[p].bin, RIGHT)
        if sweep.has_missing and p + 1 < last:
            offer_cut(sweep, places[p].score, places[p].bin, LEFT)


# Subsets of levels

cdef void offer_subset(Sweep* sweep, double gain) noexcept nogil:
    """Offer the moved places against the rest. The side of the first level is the left."""
    cdef Cut* best = &sweep.best
    cdef Py_ssize_t p
    if not improves(sweep, gain):
        return
    for p in range(sweep.n_places):
        best.levels[p] = sweep.places[p].bin
        best.sides[p] = LEFT if sweep.places[p].moved == sweep.places[0].moved else RIGHT
    best.n_levels = sweep.n_places - sweep.has_missing
    best.missing_side = best.sides[best.n_levels] if sweep.has_missing else UNDECIDED


cdef void try_all_subsets(Sweep* sweep) noexcept nogil:
    """Visit them in Gray code, one move apart. Of tied subsets, the lowest as a number wins."""
    cdef Py_ssize_t p, step, subset, best_subset = 0
    cdef double gain, best_gain = -1
    move_all_back(sweep)
    for step in range(1, 1 << (sweep.n_places - 1)):
        if stopped(sweep.pulse):
            return
        gain = move(sweep, sweep.places + 1 + lowest_bit(step))
        gain = gain if gain > sweep.noise else 0
        subset = step ^ (step >> 1)
        if exceeds(gain, best_gain) or (subset < best_subset and not exceeds(best_gain, gain)):
            best_gain, best_subset = gain, subset
    for p in range(1, sweep.n_places):
        sweep.places[p].moved = (best_subset >> (p - 1)) & 1
    offer_subset(sweep, best_gain)


cdef void power_step(Sweep* sweep) noexcept nogil:
    """Score each line's contrast by the levels, then each level by its lines' contrasts.

    ``moved`` of slots and lines is the scratch space.
    """
    cdef Py_ssize_t p, i, s
    cdef Place* place
    cdef const Item* item
    cdef Line* line
    cdef Slot* slot
    cdef double score, mean = 0, largest = 0
    move_all_back(sweep)
    for p in range(sweep.n_places):
        mean += sweep.places[p].score * sweep.places[p].mass / sweep.mass
    for p in range(sweep.n_places):
        place = sweep.places + p
        place.score -= mean
        for i in range(place.start, place.stop):
            item = sweep.by_place + i
            sweep.slots[item.label].moved += place.score * item.amount
            sweep.lines[item.line].moved += place.score * item.weight
    for i in range(0 if sweep.shared_masses else sweep.n_lines):
        line = sweep.lines + i
        for s in range(line.first_slot, line.end_slot):
            slot = sweep.slots + s
            slot.moved = (slot.moved - slot.total / line.weight * line.moved) / line.weight
            line.term += slot.moved * slot.total / line.weight
    for p in range(sweep.n_places):
        place = sweep.places + p
        score = place.square * place.score if sweep.shared_masses else 0
        for i in range(place.start, place.stop):
            item = sweep.by_place + i
            score += item.amount * sweep.slots[item.label].moved
            if sweep.shared_masses:
                score -= item.amount * item.amount * place.score
            else:
                score -= item.weight * sweep.lines[item.line].term
        score /= place.mass
        place.score = score if fabs(score) < 1e300 else 0
        largest = max(largest, fabs(place.score))
    for p in range(sweep.n_places if largest > 0 else 0):
        sweep.places[p].score /= largest


cdef int compare_ranks(const void* first, const void* second) noexcept nogil:
    cdef const Rank* a = <const Rank*>first
    cdef const Rank* b = <const Rank*>second
    if a.score != b.score:
        return -1 if a.score < b.score else 1
    return (a.place > b.place) - (a.place < b.place)


cdef void search_subsets(Sweep* sweep) noexcept nogil:
    """Order the levels by their leading contrast, cut that order, then move single levels.

    The order comes from the residuals within lines, so it needs no marginal signal. For a single
    line with one component it is the order of the means, which holds the best subset.
    """
    cdef Py_ssize_t p, n_moved = 1, n_places = sweep.n_places
    cdef double gain, best_gain = -1
    cdef uint64_t stream = 0
    cdef bint changed
    for p in range(n_places):
        sweep.places[p].score = next_uniform(&stream)
    for _ in range(1 if sweep.n_lines == 1 == sweep.n_slots and not sweep.shared_masses
                   else POWER_STEPS):
        if stopped(sweep.pulse):
            return
        power_step(sweep)
    for p in range(n_places):
        sweep.ranks[p] = Rank(sweep.places[p].score, p)
    qsort(sweep.ranks, n_places, sizeof(Rank), compare_ranks)

    move_all_back(sweep)
    for p in range(n_places - 1):
        gain = max(move(sweep, sweep.places + sweep.ranks[p].place), 0.0)
        if exceeds(gain, best_gain):
            best_gain, n_moved = gain, p + 1
    move_all_back(sweep)
    for p in range(n_moved):
        move(sweep, sweep.places + sweep.ranks[p].place)

    for _ in range(MOST_PASSES):
        changed = False
        for p in range(n_places):
            if stopped(sweep.pulse):
                return
            if (n_moved if sweep.places[p].moved else n_places - n_moved) == 1:
                continue
            gain = move(sweep, sweep.places + p)
            if gain > sweep.noise and exceeds(gain, best_gain):
                best_gain, changed = gain, True
                n_moved += 1 if sweep.places[p].moved else -1
            else:
                move(sweep, sweep.places + p)
        if not changed:
            break
    offer_subset(sweep, best_gain)
