"""The part of the sweep that divides the levels of a category into two sets."""

from libc.math cimport fabs
from libc.stdint cimport uint64_t
from libc.stdlib cimport qsort

from treecore._ext._random cimport next_uniform
from treecore._ext._runtime cimport stopped
from treecore._ext.influence._influence_moves cimport move, move_all_back
from treecore._ext.influence._influence_state cimport (
    LEFT, RIGHT, UNDECIDED, Cut, Item, Line, Place, Rank, Slot, exceeds, improves, lowest_bit,
)

cdef enum:
    MOST_LEVELS_IN_FULL = 10
    POWER_STEPS = 12
    MOST_PASSES = 8


cdef void split_levels(Sweep* sweep) noexcept nogil:
    if sweep.n_places <= MOST_LEVELS_IN_FULL:
        try_all_subsets(sweep)
    else:
        search_subsets(sweep)


cdef void offer_subset(Sweep* sweep, double gain) noexcept nogil:
    """Offer the moved places against the rest. The side of the first level is the left."""
    cdef Cut* best = &sweep.best
    cdef Py_ssize_t p
    if sweep.trace != NULL:
        sweep.trace[0] = gain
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
