# Supervised training of a stack of Boltzmann forests under a linear head.
#
# A thread takes a tile of rows up through every layer and back down, and leaves each layer's input
# and the gradient of its activations in that layer's `Stepper`. Every pass is linear in the units.


ctypedef struct Layer:
    void* stepper
    const tc_forest* model
    tc_batch* batch
    tc_workspace* spaces  # [thread]: the input's gradient, the activations' and the choices
    void** probabilities  # [thread]
    const int32_t* columns


@cython.final
cdef class Tuner:
    """The last of the ``steppers`` is the head, whose activations are the predictions.

    ``outcomes`` has an entry for each of the others: the outcomes whose probabilities feed the next
    layer, or None for the means of its units. All forests have one dtype.
    """

    cdef list steppers, outcomes
    cdef Pool pool
    cdef Layer* layers
    cdef const tc_boltzmann* kernels
    cdef Py_ssize_t n_layers, batch_size, itemsize
    cdef uint64_t seed, n_updates
    cdef const double* weights
    cdef double dropout
    cdef bint is_softmax, learns
    cdef int n_threads

    def __cinit__(
        self, list steppers, list outcomes, *, bint is_softmax, double dropout,
        Py_ssize_t batch_size, uint64_t seed, int n_threads,
    ):
        self.steppers, self.outcomes, self.n_layers = steppers, outcomes, len(steppers)
        self.is_softmax, self.dropout, self.batch_size = is_softmax, dropout, batch_size
        self.seed, self.n_threads, self.pool = seed, n_threads, Pool()
        self.layers = <Layer*>self.pool.zeros(self.n_layers * sizeof(Layer))
        cdef Stepper stepper
        cdef Layer* layer
        cdef Py_ssize_t level
        cdef int thread
        for level, stepper in enumerate(steppers):
            stepper.reserve(count_tiles(batch_size), n_threads)
            self.kernels, self.itemsize = stepper.forest.kernels, stepper.forest.itemsize
            layer = &self.layers[level]
            layer.stepper, layer.model = <void*>stepper, &stepper.forest.model
            layer.batch, layer.spaces = &stepper.batch, stepper.spaces
            layer.probabilities = <void**>self.pool.zeros(n_threads * sizeof(void*))
            for thread in range(n_threads):
                layer.probabilities[thread] = stepper.forest.new_tile(
                    self.pool, 2 * layer.model.n_units + 1
                ).values
            if level < len(outcomes) and outcomes[level] is not None:
                layer.columns = <int32_t*>address(outcomes[level])

    def run(
        self, Rows X, Rows targets, const double[::1] weights, const Py_ssize_t[::1] order,
        const double[::1] rates, Monitor monitor,
    ):
        """Make one update for each rate, from successive batches. Returns the mean loss.

        Each row's loss is multiplied by its entry of ``weights``, unless that is None. If ``rates``
        is None, the loss is measured without dropout, and nothing changes.
        """
        cdef double[::1] losses = np.zeros(count_tiles(self.batch_size))
        cdef Py_ssize_t update, first, n_rows, tile
        self.learns, self.weights = rates is not None, NULL
        if weights is not None:
            self.weights = &weights[0]
        with nogil:
            for update in range((order.shape[0] + self.batch_size - 1) // self.batch_size):
                first = update * self.batch_size
                n_rows = min(self.batch_size, order.shape[0] - first)
                for tile in prange(count_tiles(n_rows), num_threads=team_size(self.n_threads)):
                    if not stopped(&monitor.pulse):
                        losses[tile] += self.propagate(
                            &X.source, &targets.source, &order[first + tile * TC_LANES], tile,
                            rows_in_tile(n_rows, tile), threadid(),
                        )
                if stopped(&monitor.pulse):
                    break
                if self.learns:
                    self.ascend(n_rows, rates[update], &monitor.pulse)
        return float(np.sum(losses)) / order.shape[0]

    cdef void ascend(self, Py_ssize_t n_rows, double rate, Pulse* pulse) noexcept nogil:
        cdef Py_ssize_t level
        cdef tc_batch* batch
        for level in range(self.n_layers):
            batch = self.layers[level].batch
            batch.n_rows = n_rows
            batch.n_tiles = batch.n_data_tiles = count_tiles(n_rows)
            (<Stepper>self.layers[level].stepper).ascend(rate, pulse)
        self.n_updates += 1
        advance(pulse, n_rows)

    cdef double propagate(
        self, const tc_rows* X, const tc_rows* targets, const Py_ssize_t* rows, Py_ssize_t tile,
        int n, int thread,
    ) noexcept nogil:
        cdef Py_ssize_t level, top = self.n_layers - 1
        cdef Layer* head = &self.layers[top]
        cdef tc_workspace* space = &head.spaces[thread]
        cdef double loss
        self.kernels.load(X, rows, n, self.layers[0].batch.tiles[tile])
        for level in range(top):
            self.forward(level, tile, n, thread)
        self.drop(top, tile, head.batch.tiles[tile])
        self.kernels.activate(head.model, head.batch.tiles[tile], space.outcomes, space.scratch)
        self.kernels.load(targets, rows, n, space.hidden)
        loss = self.kernels.compare(
            space.outcomes, head.model.n_units, self.is_softmax, self.weights, rows, n, space.hidden
        )
        if not self.learns:
            return loss
        (<Stepper>head.stepper).record(tile, space.hidden.values, n)
        for level in range(top - 1, -1, -1):
            self.backward(level, tile, n, thread)
        return loss

    cdef void forward(self, Py_ssize_t level, Py_ssize_t tile, int n, int thread) noexcept nogil:
        cdef Layer* layer = &self.layers[level]
        cdef Layer* above = layer + 1
        cdef tc_workspace* space = &layer.spaces[thread]
        cdef void* probabilities = layer.probabilities[thread]
        cdef tc_tile visible = layer.batch.tiles[tile]
        self.drop(level, tile, visible)
        self.kernels.up(layer.model, visible, TC_CHOICES, space.outcomes, space.scratch)
        memcpy(probabilities, space.outcomes, 2 * layer.model.n_units * TC_LANES * self.itemsize)
        self.kernels.down(layer.model, probabilities, n, 1)
        self.kernels.emit(
            layer.model, probabilities, layer.columns, above.model.n_features,
            above.batch.tiles[tile],
        )

    cdef void backward(self, Py_ssize_t level, Py_ssize_t tile, int n, int thread) noexcept nogil:
        cdef Layer* layer = &self.layers[level]
        cdef Layer* above = layer + 1
        cdef tc_workspace* space = &layer.spaces[thread]
        cdef tc_workspace* upper = &above.spaces[thread]
        self.kernels.pull_back(above.model, upper.hidden, upper.visible.values, upper.scratch)
        self.drop(level + 1, tile, upper.visible)
        self.kernels.differentiate(
            layer.model, space.outcomes, layer.probabilities[thread], layer.columns,
            above.model.n_features, upper.visible.values, space.hidden,
        )
        (<Stepper>layer.stepper).record(tile, space.hidden.values, n)

    cdef void drop(self, Py_ssize_t level, Py_ssize_t tile, tc_tile cells) noexcept nogil:
        """Drop the same cells of a layer's input and of that input's gradient."""
        cdef tc_noise noise
        if self.learns and self.dropout > 0:
            seed_noise(&noise, substream(substream(self.seed, self.n_updates), level), tile)
            self.kernels.drop(cells, self.layers[level].model.n_features, self.dropout, &noise)
