# How much two columns tell about each other.
#
# A row's gain is log(1 - w + w * p(a, b) / (p(a) p(b))), with the shares of the other rows alone.
# Unlike plain mutual information, it does not grow with the number of levels.

cdef double[4] TRUSTS = [0.999, 0.95, 0.6, 0.2]


def measure_pairs(
    const uint8_t[:, ::1] columns, const int32_t[::1] sizes, double[:, ::1] out, int n_threads,
    Monitor monitor,
):
    """Fill the upper triangle with the mean gain of the rows that know both, under the best w."""
    cdef Pool pool = Pool()
    cdef void** tables = pool.per_thread(n_threads, (MISSING + 3) * (MISSING + 1) * sizeof(int32_t))
    cdef Py_ssize_t one, other
    for one in prange(columns.shape[0], nogil=True, num_threads=n_threads, schedule="dynamic"):
        for other in range(one + 1, columns.shape[0]):
            if stopped(&monitor.pulse):
                break
            out[one, other] = measure_pair(
                &columns[one, 0], &columns[other, 0], columns.shape[1], sizes[one], sizes[other],
                <int32_t*>tables[threadid()],
            )


cdef double measure_pair(
    const uint8_t* one, const uint8_t* other, Py_ssize_t n_rows, int height, int width,
    int32_t* counts,
) noexcept nogil:
    # Missing cells are counted in a last row and column, which are then ignored.
    cdef int32_t* by_row = counts + (height + 1) * (width + 1)
    cdef int32_t* by_column = by_row + height
    cdef Py_ssize_t row, a, b, k
    cdef double count, ratio, n = 0
    cdef double[4] gains = [0, 0, 0, 0]
    memset(counts, 0, ((height + 1) * (width + 1) + height + width) * sizeof(int32_t))
    for row in range(n_rows):
        counts[min(<int>one[row], height) * (width + 1) + min(<int>other[row], width)] += 1
    for a in range(height):
        for b in range(width):
            by_row[a] += counts[a * (width + 1) + b]
            by_column[b] += counts[a * (width + 1) + b]
        n += by_row[a]
    for a in range(height):
        for b in range(width):
            count = counts[a * (width + 1) + b]
            if count and by_row[a] > 1 and by_column[b] > 1:
                ratio = (count - 1) * (n - 1) / ((by_row[a] - 1.0) * (by_column[b] - 1.0))
                for k in range(4):
                    gains[k] += count * log(1 - TRUSTS[k] + TRUSTS[k] * ratio)
    return max(gains[0], gains[1], gains[2], gains[3]) / max(n, 1.0)
