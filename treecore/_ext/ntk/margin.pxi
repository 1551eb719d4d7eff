# The dual of a support vector machine, by sequential minimal optimisation. Unlike scikit-learn's
# solver it can be interrupted, keeps the kernel in float64, and takes a diagonal and a bound for
# each row.

def solve_margin(
    const double[:, ::1] K not None,
    const double[::1] noise not None,
    const double[::1] signs not None,
    const double[::1] bounds not None,
    double tolerance,
    Py_ssize_t max_steps,
    Monitor monitor not None,
):
    """Minimise ``c @ (K + diag(noise)) @ c / 2 - signs @ c`` over c whose sum is 0.

    ``signs * c`` lies between 0 and ``bounds``, and both signs must occur. Returns c, the
    intercept, and whether no pair of rows violates optimality by more than ``tolerance``.
    """
    cdef Py_ssize_t n = K.shape[0], i = 0, j, k, _step
    if not (0 < n == K.shape[1] == noise.shape[0] == signs.shape[0] == bounds.shape[0]):
        raise ValueError("The arrays do not match the kernel matrix.")
    result = np.zeros(n)
    cdef double[::1] c = result
    cdef Pool pool = Pool()
    cdef double* residual = <double*>pool.take(n, sizeof(double))
    cdef double* diagonal = <double*>pool.take(n, sizeof(double))
    cdef double* high = <double*>pool.take(n, sizeof(double))
    cdef double* low = <double*>pool.take(n, sizeof(double))
    cdef double most = 0, fewest = 0, best, gain, gap, curvature, move
    cdef bint converged = False

    with nogil:
        for k in range(n):
            residual[k], diagonal[k] = signs[k], K[k, k] + noise[k]
            high[k] = bounds[k] if signs[k] > 0 else 0
            low[k] = 0 if signs[k] > 0 else -bounds[k]
        for _step in range(max_steps):
            # One coefficient rises and one falls. The second is chosen by its exact gain.
            most, fewest, best, j = -INFINITY, INFINITY, 0, -1
            for k in range(n):
                if residual[k] > most and c[k] < high[k]:
                    most, i = residual[k], k
            for k in range(n):
                gap = most - residual[k] if c[k] > low[k] else -INFINITY
                fewest = min(fewest, most - gap)
                curvature = max(diagonal[i] + diagonal[k] - 2 * K[i, k], 1e-14 * diagonal[i])
                gain = gap * max(gap, 0.0)
                if gain > best * curvature:
                    best, j = gain / curvature, k
            converged = j < 0 or most - fewest <= tolerance
            if converged or stopped(&monitor.pulse):
                break
            curvature = max(diagonal[i] + diagonal[j] - 2 * K[i, j], 1e-14 * diagonal[i])
            move = min((most - residual[j]) / curvature, high[i] - c[i], c[j] - low[j])
            c[i] = high[i] if move == high[i] - c[i] else c[i] + move
            c[j] = low[j] if move == c[j] - low[j] else c[j] - move
            for k in range(n):
                residual[k] -= move * (K[i, k] - K[j, k])
            residual[i] -= move * noise[i]
            residual[j] += move * noise[j]
    return result, (most + fewest) / 2, converged
