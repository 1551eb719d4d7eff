"""The optimizer's half of an update, which likelihood training and fine-tuning share.

The caller leaves each row's features and hidden marginals in the batch. Threads then share out
blocks of features, and each sums its gradient over the batch in row order.
"""

cimport cython
from cython.parallel cimport prange, threadid
from libc.math cimport pow, sqrt

from treecore._ext._runtime cimport stopped
from treecore._ext.woods._boltzmann cimport TC_LANES, address, count_tiles, tc_tile

cdef double MEAN_DECAY = 0.9
cdef double SQUARE_DECAY = 0.999
cdef double EPSILON = 1e-8


@cython.final
cdef class Stepper:
    """Updates a forest in place, and with it these arrays of the forest's dtype:

    - ``feature_means``, padded to whole tiles;
    - ``moments``, Adam's pair of arrays like ``forest.parameters``; None means SGD.
    """

    def __cinit__(
        self, Forest forest not None, feature_means, moments, *, int64_t n_updates=0,
        int64_t n_rows_seen=0, double l1_penalty=0, double l2_penalty=0,
    ):
        self.forest, self.feature_means, self.moments = forest, feature_means, moments
        self.n_updates, self.n_rows_seen = n_updates, n_rows_seen
        self.batch.feature_means = address(feature_means)
        self.optimizer = tc_optimizer(
            0, MEAN_DECAY, SQUARE_DECAY, EPSILON, l1_penalty, l2_penalty, NULL, NULL
        )
        if moments is not None:
            self.optimizer.mean, self.optimizer.square = address(moments[0]), address(moments[1])

    cdef void reserve(self, Py_ssize_t n_tiles, int n_threads) except *:
        cdef Py_ssize_t tile, n_features = self.forest.model.n_features
        cdef Py_ssize_t row_bytes = self.forest.model.stride * self.forest.itemsize
        self.pool, self.n_threads = Pool(), n_threads
        self.spaces = self.forest.new_workspaces(self.pool, n_threads)
        self.batch.marginals = self.pool.zeros(n_tiles * TC_LANES * row_bytes)
        self.batch.hidden_gradient = self.pool.zeros(row_bytes)
        self.batch.bias_shifts = self.pool.zeros(count_tiles(n_features) * row_bytes)
        self.batch.tiles = <tc_tile*>self.pool.zeros(n_tiles * sizeof(tc_tile))
        for tile in range(n_tiles):
            self.batch.tiles[tile] = self.forest.new_tile(self.pool, n_features)

    cdef void record(self, Py_ssize_t slot, const void* values, int n_rows) noexcept nogil:
        """Keep a line for each unit as the marginals of one of the batch's tiles."""
        cdef Py_ssize_t stride = self.forest.model.stride
        self.forest.kernels.store(
            values, NULL, self.forest.model.n_units, n_rows,
            <char*>self.batch.marginals + slot * TC_LANES * stride * self.forest.itemsize, stride,
        )

    cdef void ascend(self, double rate, Pulse* pulse) noexcept nogil:
        cdef Py_ssize_t block
        cdef double correction
        self.n_updates += 1
        self.n_rows_seen += self.batch.n_rows
        self.batch.n_rows_seen = self.n_rows_seen
        self.optimizer.rate = rate
        if self.optimizer.mean:
            # Adam's corrections for moments that start at zero, moved out of the inner loop.
            correction = sqrt(1 - pow(SQUARE_DECAY, self.n_updates))
            self.optimizer.rate *= correction / (1 - pow(MEAN_DECAY, self.n_updates))
            self.optimizer.epsilon = EPSILON * correction
        self.forest.kernels.sum_marginals(&self.forest.model, &self.batch)
        for block in prange(
            count_tiles(self.forest.model.n_features), num_threads=self.n_threads, schedule="static"
        ):
            if not stopped(pulse):
                self.forest.kernels.update_features(
                    &self.forest.model, &self.batch, &self.optimizer, block * TC_LANES,
                    self.spaces[threadid()].scratch,
                )
        self.forest.kernels.update_hidden_bias(&self.forest.model, &self.batch, &self.optimizer)
