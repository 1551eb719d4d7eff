"""The part of the sweep that keeps its lines, and moves one bin at a time across the cut.

Shared masses: every line has the same A and W, and bins without an item have the target 0. The
gain then follows from the sums of ||T||^2, T.S and ||S||^2, which `move` keeps up to date. Entropy
has no such sums, so it visits every line after each move.
"""

from treecore._ext._runtime cimport stopped
from treecore._ext.influence._influence_state cimport (
    LEFT, RIGHT, Item, Line, Size, Slot, after_toll, between, class_entropy, fill_slots,
    has_two_sides, line_term, list_used, mark_used, offer_cut,
)


cdef void keep_line(Sweep* sweep) noexcept nogil:
    cdef Py_ssize_t i, first_slot = sweep.n_slots, start = sweep.line_start
    cdef double weight = fill_slots(sweep, sweep.items + start, sweep.n_items - start)
    sweep.lines[sweep.n_lines] = Line(
        weight, 0, 0, first_slot, sweep.n_slots, sweep.n_items - start, 0
    )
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
        place.bin, place.start = sweep.listed[p], filled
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
    if sweep.shared_masses and sweep.entropy:
        weigh_lines(sweep)


cdef void weigh_lines(Sweep* sweep) noexcept nogil:
    """Recover the root of each line's mass, and the mass of the lines that were not added.

    A cell is a positive item for its class and a negative one for the fill, each of size
    root * its bin's mass.
    """
    cdef Py_ssize_t i, p
    cdef Place* place
    cdef const Item* item
    cdef double rest
    sweep.any_alone = False
    for p in range(sweep.n_places):
        place = sweep.places + p
        rest = place.square
        for i in range(place.start, place.stop):
            item = sweep.by_place + i
            rest -= item.amount * item.amount
            if item.amount > 0:
                sweep.lines[item.line].weight = item.amount / place.mass
        place.alone = rest / place.mass / place.mass / 2 if rest > 1e-13 * place.square else 0
        sweep.any_alone |= place.alone > 0


cdef void move_all_back(Sweep* sweep) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(sweep.n_places):
        sweep.places[i].moved = False
    for i in range(sweep.n_slots):
        sweep.slots[i].moved = 0
    for i in range(sweep.n_lines):
        sweep.lines[i].moved = sweep.lines[i].term = sweep.lines[i].n_moved = 0
    sweep.n_crossed = 0
    sweep.moved_size = Size(0, 0)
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
                sweep, sweep.slots + line.first_slot, line.end_slot - line.first_slot, line.moved,
                line.weight,
            )
            change += line.term - before
    sweep.gain += change
    return sweep.gain if sweep.toll == NULL else pay_toll(sweep, place, <int>sign)


cdef double pay_toll(Sweep* sweep, const Place* place, int sign) noexcept nogil:
    cdef Line* line
    cdef Py_ssize_t i
    for i in range(place.start, place.stop):
        line = sweep.lines + sweep.by_place[i].line
        sweep.n_crossed -= 0 < line.n_moved < line.n_items
        line.n_moved += sign
        sweep.n_crossed += 0 < line.n_moved < line.n_items
    sweep.moved_size.rows += sign * sweep.toll.sizes[place.bin].rows
    sweep.moved_size.weight += sign * sweep.toll.sizes[place.bin].weight
    return after_toll(sweep.toll, sweep.gain, sweep.n_crossed, sweep.moved_size)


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
    if sweep.entropy:
        return shared_entropy(sweep)
    side = sweep.moved_mass
    sweep.gain = between(
        whole * (whole * sweep.moved_square - 2 * side * sweep.moved_overlap)
        + side * side * sweep.square,
        side, whole,
    )
    return sweep.gain


cdef double shared_entropy(const Sweep* sweep) noexcept nogil:
    cdef double side = sweep.moved_mass, whole = sweep.mass, gain = 0, root, moved, total
    cdef const Place* place
    cdef Py_ssize_t i, s
    if not has_two_sides(side, whole) or stopped(sweep.pulse):
        return 0
    for i in range(sweep.n_lines):
        root = sweep.lines[i].weight
        for s in range(sweep.lines[i].first_slot, sweep.lines[i].end_slot if root > 0 else 0):
            moved, total = sweep.slots[s].moved / root, sweep.slots[s].total / root
            if total < 0:  # the fill has what the other classes leave
                moved, total = side + moved, whole + total
            gain += root * root * class_entropy(moved, total, side, whole)
    for i in range(sweep.n_places if sweep.any_alone else 0):
        place = sweep.places + i
        if place.alone > 0:
            moved = place.mass * place.moved
            gain += place.alone * (
                class_entropy(moved, place.mass, side, whole)
                + class_entropy(side - moved, whole - place.mass, side, whole)
            )
    return gain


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
