# The passes over all rows that a round of LogisticBoost makes besides growing its trees.

cdef extern from "simd/cart/logistic.h" nogil:
    ctypedef struct tc_logistic:
        void weigh(
            const double*, const int32_t*, Py_ssize_t, double, double*, double*
        ) noexcept nogil
        void log_add(const double*, const double*, Py_ssize_t, double*) noexcept nogil

    const tc_logistic* tc_logistic_for(int level)


def weigh_rows(const double[::1] scores not None, const int32_t[::1] labels not None, double limit):
    """Each row's probability of the wrong side and its log-loss, with margins up to ``limit``."""
    cdef Py_ssize_t n = scores.shape[0]
    if labels.shape[0] != n or not n:
        raise ValueError("There must be rows, and a label for each score.")
    weights, losses = np.empty(n), np.empty(n)
    cdef double[::1] to_weights = weights, to_losses = losses
    with nogil:
        tc_logistic_for(simd_level()).weigh(
            &scores[0], &labels[0], n, limit, &to_weights[0], &to_losses[0]
        )
    return weights, losses


def log_add(const double[::1] a not None, const double[::1] b not None):
    """``numpy.logaddexp`` of finite numbers, in vectors."""
    cdef Py_ssize_t n = a.shape[0]
    if b.shape[0] != n or not n:
        raise ValueError("The two arrays must have one length, above 0.")
    result = np.empty(n)
    cdef double[::1] out = result
    with nogil:
        tc_logistic_for(simd_level()).log_add(&a[0], &b[0], n, &out[0])
    return result


def add_by_leaf(
    Grower grower not None,
    const int64_t[::1] sizes not None,
    const double[::1] values not None,
    double[::1] scores not None,
):
    """Add each leaf's value to the scores of its rows in the grower's last tree."""
    cdef const uint32_t* rows = grower.growth.rows
    cdef Py_ssize_t leaf, i, n_left = grower.growth.problem.table.n_rows
    if scores.shape[0] != n_left or sizes.shape[0] != values.shape[0]:
        raise ValueError("There must be a score for each row, and a value for each leaf.")
    with nogil:
        for leaf in range(sizes.shape[0]):
            if not 0 <= sizes[leaf] <= n_left:
                raise ValueError("The leaves hold more rows than the table.")
            for i in range(sizes[leaf]):
                scores[rows[i]] += values[leaf]
            rows += sizes[leaf]
            n_left -= sizes[leaf]
