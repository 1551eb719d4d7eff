# Counting and numbering the hidden states of a forest, from the ``owner`` of each unit.


def count_states(const int32_t[::1] owner):
    """For each outcome, the states of all that it owns: exact up to 2^53, and inf on overflow."""
    cdef Py_ssize_t unit, n_units = owner.shape[0]
    result = np.ones(2 * n_units + 1)
    cdef double[::1] below = result
    for unit in range(n_units - 1, -1, -1):
        below[owner[unit]] *= below[unit] + below[n_units + unit]
    return result


def list_ends(const int32_t[::1] owner):
    """The outcomes that own nothing, tree by tree and from left to right."""
    cdef Py_ssize_t unit, n_units = owner.shape[0]
    cdef int32_t[::1] size = np.zeros(2 * n_units + 1, np.int32)
    cdef int32_t[::1] place = np.zeros(2 * n_units + 1, np.int32)
    for unit in range(n_units - 1, -1, -1):
        size[owner[unit]] += max(size[unit], 1) + max(size[n_units + unit], 1)
    for unit in range(n_units):
        place[unit] = place[owner[unit]]
        place[n_units + unit] = place[unit] + max(size[unit], 1)
        place[owner[unit]] = place[n_units + unit] + max(size[n_units + unit], 1)
    ends = np.flatnonzero(np.asarray(size) == 0)
    ordered = np.empty(len(ends), np.int32)
    ordered[np.asarray(place)[ends]] = ends
    return ordered


@cython.final
cdef class Numbering:
    """Numbers the joint states of each group of trees, which must be fewer than 2^63.

    A walk starts at unit ``first[group]``, goes on to ``following[outcome]`` and ends at -1. It
    meets every unit that is reached, and the state's number is the sum of ``skip`` over those that
    are off. Conversely a unit is off if its ``skip`` fits in what is left of the number.
    """

    cdef int32_t[::1] first, following
    cdef int64_t[::1] skip, counts

    def __cinit__(self, const int32_t[::1] owner, const int32_t[::1] group, Py_ssize_t n_groups):
        """``group`` is read at the roots."""
        cdef Py_ssize_t unit, slot, is_off, outcome, n_units = owner.shape[0], top = 2 * n_units
        # A slot is an outcome, or after those a group, which stands in as the owner of its roots.
        cdef int64_t[::1] below = np.ones(top + n_groups, np.int64)
        cdef int64_t[::1] weight = np.ones(top + n_groups, np.int64)
        cdef int32_t[::1] child = np.full(top + n_groups, -1, np.int32)
        cdef int32_t[::1] resume = np.full(top + n_groups, -1, np.int32)
        cdef int32_t[::1] sibling = np.empty(n_units, np.int32)
        self.skip = np.empty(n_units, np.int64)
        for unit in range(n_units - 1, -1, -1):
            slot = top + group[unit] if owner[unit] == top else owner[unit]
            # For now, the number of states of the later siblings.
            self.skip[unit] = below[slot]
            below[slot] *= below[unit] + below[n_units + unit]
            sibling[unit] = child[slot]
            child[slot] = <int32_t>unit

        self.following = np.empty(top, np.int32)
        for unit in range(n_units):
            slot = top + group[unit] if owner[unit] == top else owner[unit]
            for is_off in range(2):
                outcome = unit + is_off * n_units
                weight[outcome] = weight[slot] * self.skip[unit]
                resume[outcome] = sibling[unit] if sibling[unit] >= 0 else resume[slot]
                self.following[outcome] = child[outcome] if child[outcome] >= 0 else resume[outcome]
            self.skip[unit] = weight[unit] * below[unit]
        self.first = np.array(child[top:])
        self.counts = np.array(below[top:])

    cdef void number(self, const double* choices, int n_rows, int64_t* out) noexcept nogil:
        """Write [row][group] from a tile's choices, which are 1 where a unit is on and else 0."""
        cdef Py_ssize_t row, group, unit, is_off, n_groups = self.first.shape[0]
        cdef int64_t state
        for group in range(n_groups):
            for row in range(n_rows):
                unit, state = self.first[group], 0
                while unit >= 0:
                    is_off = choices[unit * TC_LANES + row] == 0
                    state += is_off * self.skip[unit]
                    unit = self.following[unit + is_off * self.skip.shape[0]]
                out[row * n_groups + group] = state

    cdef void spread(self, int group, int64_t state, double weight, double* out) noexcept nogil:
        """Add the weight to each outcome that the state picks."""
        cdef Py_ssize_t outcome, unit = self.first[group]
        while unit >= 0:
            outcome = unit
            if state >= self.skip[unit]:
                state -= self.skip[unit]
                outcome += self.skip.shape[0]
            out[outcome] += weight
            unit = self.following[outcome]
