# Total the targets over cells or nodes. Totals are summed in row order on one thread, so they do
# not depend on the number of threads.

def sum_weights(
    const int32_t[::1] groups not None,
    const int32_t[::1] labels,
    const double[::1] weights,
    Py_ssize_t n_groups,
    Py_ssize_t n_labels,
):
    """The weight of each label in each group. By default labels are 0 and weights are 1."""
    result = np.zeros((n_groups, n_labels))
    cdef double[:, ::1] totals = result
    cdef bint labelled = labels is not None, weighted = weights is not None
    cdef Py_ssize_t i
    with nogil:
        for i in range(groups.shape[0]):
            totals[groups[i], labels[i] if labelled else 0] += weights[i] if weighted else 1.0
    return result


def sum_gaps(
    const int32_t[::1] groups not None,
    const double[::1] values not None,
    const double[::1] weights,
    Py_ssize_t n_groups,
    double scale=1,
):
    """Each group's weight, sum of gaps, sum of squared gaps and origin, for ``scale * values``.

    Gaps are from the origin, the group's first value, so equal values give exactly that mean.
    """
    result = np.zeros((n_groups, 4))
    cdef double[:, ::1] totals = result
    cdef double* total
    cdef bint weighted = weights is not None
    cdef Py_ssize_t i
    cdef double weight, gap
    with nogil:
        for i in range(groups.shape[0]):
            total = &totals[groups[i], 0]
            if total[0] == 0:
                total[3] = scale * values[i]
            weight = weights[i] if weighted else 1.0
            gap = scale * values[i] - total[3]
            total[0] += weight
            total[1] += weight * gap
            total[2] += weight * gap * gap
    return result


def moments_of(const double[:, ::1] sums not None):
    """Rows of weights, means and sums of squared deviations, from `sum_gaps`."""
    result = np.zeros((3, sums.shape[0]))
    cdef double[:, ::1] moments = result
    cdef Py_ssize_t i
    cdef double weight, gaps, origin
    with nogil:
        for i in range(sums.shape[0]):
            weight, gaps, origin = sums[i, 0], sums[i, 1], sums[i, 3]
            if weight > 0:
                moments[0, i] = weight
                # Whole numbers are rounded once only, so their equal means come out equal.
                moments[1, i] = (origin * weight + gaps) / weight if gaps else origin
                moments[2, i] = max(sums[i, 2] - gaps / weight * gaps, 0.0)
    return result


def merge_moments(double[:, ::1] moments not None, const int32_t[:] right not None):
    """Fill in `moments_of` the inner nodes of a tree in preorder, from those of its leaves."""
    cdef Py_ssize_t node, heavy, light
    cdef double gap, share
    with nogil:
        for node in range(right.shape[0] - 1, -1, -1):
            if right[node] < 0:
                continue
            heavy, light = node + 1, right[node]
            if moments[0, light] > moments[0, heavy]:
                heavy, light = light, heavy
            moments[0, node] = moments[0, heavy] + moments[0, light]
            share = moments[0, light] / moments[0, node]
            gap = moments[1, light] - moments[1, heavy]
            moments[1, node] = moments[1, heavy] + share * gap
            moments[2, node] = (
                moments[2, heavy] + moments[2, light] + moments[0, heavy] * share * gap * gap
            )


def majorities(
    const int64_t[::1] starts not None,
    const int32_t[::1] labels not None,
    const double[::1] weights not None,
    double tolerance,
):
    """The heaviest label of each row of a CSR matrix; the first of those within the tolerance."""
    result = np.empty(starts.shape[0] - 1)
    cdef double[::1] winners = result
    cdef Py_ssize_t row, i, best
    with nogil:
        for row in range(winners.shape[0]):
            best = starts[row]
            for i in range(best + 1, starts[row + 1]):
                if weights[i] > weights[best] * (1 + tolerance):
                    best = i
            winners[row] = labels[best]
    return result
