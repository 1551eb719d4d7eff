# The part of the sweep that keeps its lines, and moves one bin at a time across the cut: in order,
# or to divide the levels of a category into two sets.
#
# Shared masses: every line has the same A and W, and bins without an item have the target 0. The
# gain then follows from TT, TS and SS, the sums of ||T||^2, T.S and ||S||^2, which `move` keeps up
# to date. Entropy has no such sums, so it visits every line after each move.

cdef enum:
    MOST_LEVELS_IN_FULL = 10
    POWER_STEPS = 12
    MOST_PASSES = 8


cdef void keep_line(Sweep* sweep) noexcept nogil:
    cdef Py_ssize_t i, first_slot = sweep.n_slots, start = sweep.line_start
    cdef double W = fill_slots(sweep, sweep.items + start, sweep.n_items - start)
    sweep.lines[sweep.n_lines] = Line(W, 0, 0, first_slot, sweep.n_slots, sweep.n_items - start, 0)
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
        sweep.n_places = list_marked(sweep.used_bins, sweep.n_bins, sweep.listed)
    for p in range(sweep.n_places):
        place = sweep.places + p
        place.bin, place.start = sweep.listed[p], filled
        filled += sweep.counts[place.bin]
        place.stop = filled
        sweep.counts[place.bin] = place.start
    for i in range(sweep.n_items):
        sweep.by_place[sweep.counts[sweep.items[i].bin]] = sweep.items[i]
        sweep.counts[sweep.items[i].bin] += 1
    sweep.W = sweep.SS = 0
    for p in range(sweep.n_places):
        place = sweep.places + p
        sweep.counts[place.bin] = 0
        sweep.has_missing = place.bin == sweep.n_bins
        if sweep.shared_masses:
            place.overlap = place.square
            for i in range(place.start, place.stop):
                item = sweep.by_place + i
                place.overlap += item.amount * (sweep.slots[item.label].S - item.amount)
            sweep.SS += place.overlap
        else:
            place.mass = 0
            for i in range(place.start, place.stop):
                place.mass += sweep.by_place[i].weight
        sweep.W += place.mass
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
                sweep.lines[item.line].W = item.amount / place.mass
        place.alone = rest / place.mass / place.mass / 2 if rest > 1e-13 * place.square else 0
        sweep.any_alone |= place.alone > 0


cdef void move_all_back(Sweep* sweep) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(sweep.n_places):
        sweep.places[i].moved = False
    for i in range(sweep.n_slots):
        sweep.slots[i].T = 0
    for i in range(sweep.n_lines):
        sweep.lines[i].A = sweep.lines[i].term = sweep.lines[i].n_moved = 0
    sweep.df = 0
    sweep.moved_size = Size(0, 0)
    sweep.gain = sweep.A = sweep.TT = sweep.TS = 0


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
        line.A += sign * item.weight
        sweep.slots[item.label].T += sign * item.amount
        if i + 1 == place.stop or item[1].line != item.line:
            before, line.term = line.term, line_term(
                sweep, sweep.slots + line.first_slot, line.end_slot - line.first_slot, line.A,
                line.W,
            )
            change += line.term - before
    sweep.gain += change
    return sweep.gain if sweep.penalty == NULL else penalise_move(sweep, place, <int>sign)


cdef double penalise_move(Sweep* sweep, const Place* place, int sign) noexcept nogil:
    cdef Line* line
    cdef Py_ssize_t i
    for i in range(place.start, place.stop):
        line = sweep.lines + sweep.by_place[i].line
        sweep.df -= 0 < line.n_moved < line.n_items
        line.n_moved += sign
        sweep.df += 0 < line.n_moved < line.n_items
    sweep.moved_size.rows += sign * sweep.penalty.sizes[place.bin].rows
    sweep.moved_size.weight += sign * sweep.penalty.sizes[place.bin].weight
    return penalised(sweep.penalty, sweep.gain, sweep.df, sweep.moved_size)


cdef inline double move_shared(Sweep* sweep, const Place* place, double sign) noexcept nogil:
    cdef double A, W = sweep.W, cross = 0
    cdef const Item* item
    cdef Slot* slot
    cdef Py_ssize_t i
    for i in range(place.start, place.stop):
        item = sweep.by_place + i
        slot = sweep.slots + item.label
        # The product with the other moved items only: its own square is in place.square.
        cross += item.amount * (slot.T if sign > 0 else slot.T - item.amount)
        slot.T += sign * item.amount
    sweep.TT += sign * (place.square + 2 * cross)
    sweep.TS += sign * place.overlap
    sweep.A += sign * place.mass
    if sweep.entropy:
        return shared_entropy(sweep)
    A = sweep.A
    sweep.gain = between(W * (W * sweep.TT - 2 * A * sweep.TS) + A * A * sweep.SS, A, W)
    return sweep.gain


cdef double shared_entropy(const Sweep* sweep) noexcept nogil:
    cdef double A = sweep.A, W = sweep.W, gain = 0, root, T, S
    cdef const Place* place
    cdef Py_ssize_t i, s
    if not has_two_sides(A, W) or stopped(sweep.pulse):
        return 0
    for i in range(sweep.n_lines):
        root = sweep.lines[i].W
        for s in range(sweep.lines[i].first_slot, sweep.lines[i].end_slot if root > 0 else 0):
            T, S = sweep.slots[s].T / root, sweep.slots[s].S / root
            if S < 0:  # the fill has what the other classes leave
                T, S = A + T, W + S
            gain += root * root * class_entropy(T, S, A, W)
    for i in range(sweep.n_places if sweep.any_alone else 0):
        place = sweep.places + i
        if place.alone > 0:
            T = place.mass * place.moved
            gain += place.alone * (
                class_entropy(T, place.mass, A, W) + class_entropy(A - T, W - place.mass, A, W)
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


# Subsets of levels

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
        gain = move(sweep, sweep.places + 1 + trailing_zeros(step))
        gain = gain if gain > sweep.noise else 0
        subset = step ^ (step >> 1)
        if exceeds(gain, best_gain) or (subset < best_subset and not exceeds(best_gain, gain)):
            best_gain, best_subset = gain, subset
    for p in range(1, sweep.n_places):
        sweep.places[p].moved = (best_subset >> (p - 1)) & 1
    offer_subset(sweep, best_gain)


cdef void power_step(Sweep* sweep) noexcept nogil:
    """Score each line's contrast by the levels, then each level by its lines' contrasts.

    T of the slots and A of the lines are the scratch space.
    """
    cdef Py_ssize_t p, i, s
    cdef Place* place
    cdef const Item* item
    cdef Line* line
    cdef Slot* slot
    cdef double score, mean = 0, largest = 0
    move_all_back(sweep)
    for p in range(sweep.n_places):
        mean += sweep.places[p].score * sweep.places[p].mass / sweep.W
    for p in range(sweep.n_places):
        place = sweep.places + p
        place.score -= mean
        for i in range(place.start, place.stop):
            item = sweep.by_place + i
            sweep.slots[item.label].T += place.score * item.amount
            sweep.lines[item.line].A += place.score * item.weight
    for i in range(0 if sweep.shared_masses else sweep.n_lines):
        line = sweep.lines + i
        for s in range(line.first_slot, line.end_slot):
            slot = sweep.slots + s
            slot.T = (slot.T - slot.S / line.W * line.A) / line.W
            line.term += slot.T * slot.S / line.W
    for p in range(sweep.n_places):
        place = sweep.places + p
        score = place.square * place.score if sweep.shared_masses else 0
        for i in range(place.start, place.stop):
            item = sweep.by_place + i
            score += item.amount * sweep.slots[item.label].T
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
