# Bootstrap samples. They come from our own streams, and so are the same under any NumPy version.

cdef enum:
    QUICK_DRAWS = 4096  # fewer take less time than it can take to win the GIL back


def derive_seed(uint64_t seed, uint64_t key):
    return substream(seed, key)


cdef class Bootstrap:
    """Draws rows with replacement, in proportion to their weights, by Walker's alias method."""

    cdef Py_ssize_t n
    cdef object weights
    cdef double[::1] kept
    cdef Py_ssize_t[::1] alias

    def __cinit__(self, Py_ssize_t n_rows, weights):
        self.n, self.weights = n_rows, weights
        self.kept = None
        if weights is None:
            return
        shares = weights * (n_rows / weights.sum())
        if shares.shape != (n_rows,):
            raise ValueError("There must be a weight for each row.")
        self.kept = shares
        self.alias = np.arange(n_rows, dtype=np.intp)
        # Rows with too little are at the front, and those with some to spare at the back.
        cdef Py_ssize_t[::1] rows = np.argsort(shares >= 1, kind="stable")
        cdef Py_ssize_t i, giver = np.count_nonzero(shares < 1)
        for i in range(n_rows):
            if giver == n_rows or i == giver:
                break
            self.alias[rows[i]] = rows[giver]
            self.kept[rows[giver]] -= 1 - self.kept[rows[i]]
            giver += self.kept[rows[giver]] < 1

    def __reduce__(self):
        return Bootstrap, (self.n, self.weights)

    def counts(self, Py_ssize_t n_draws, uint64_t seed, Monitor monitor not None):
        """How often each row is drawn, as float64."""
        result = np.zeros(self.n)
        cdef double[::1] counts = result
        if n_draws < QUICK_DRAWS:
            self.draw(n_draws, seed, &counts[0], &monitor.pulse)
        else:
            with nogil:
                self.draw(n_draws, seed, &counts[0], &monitor.pulse)
        return result

    cdef void draw(
        self, Py_ssize_t n_draws, uint64_t seed, double* counts, Pulse* pulse
    ) noexcept nogil:
        cdef bint weighted = self.weights is not None
        cdef Py_ssize_t i, row
        for i in range(n_draws):
            if i % 65536 == 65535 and stopped(pulse):
                break
            row = next_below(&seed, self.n)
            if weighted and next_uniform(&seed) >= self.kept[row]:
                row = self.alias[row]
            counts[row] += 1
