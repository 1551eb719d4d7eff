"""Predicting with and training bundles of soft trees. simd/ntk/soft.h has the passes and layouts.

Threads share out rows to predict, and bundles to train. Either way the bundles' outputs are added
in order, so the bytes do not depend on the threads. Results mean nothing once the monitor stops.
"""

import numpy as np

from cython.parallel cimport prange, threadid
from libc.math cimport exp, fabs, log, log1p, pow, sqrt
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy

from treecore._ext._runtime cimport Monitor, Pool, advance, simd_level, stopped, team_size

from treecore._ext._runtime import aligned_zeros


cdef extern from "simd/ntk/soft.h" nogil:
    ctypedef struct Model "tc_soft_model":
        Py_ssize_t n_nodes
        Py_ssize_t n_splits
        Py_ssize_t n_leaves
        Py_ssize_t n_outputs
        Py_ssize_t width
        const void* nodes
        double hardness

    ctypedef struct Pass "tc_soft_pass":
        Py_ssize_t n_rows
        const void* X
        void* parameters
        void* gates
        void* slopes
        void* scratch

    ctypedef struct Step "tc_soft_step":
        bint adam
        double rate
        double keep
        double first_decay
        double second_decay
        double epsilon

    ctypedef struct Functions "tc_soft_functions":
        int lanes
        void (*forward)(const Model*, const Pass*, double*) noexcept nogil
        void (*backward)(const Model*, const Pass*, const double*, void*, void*) noexcept nogil
        void (*update)(const Step*, Py_ssize_t, const void*, void*, void*, void*) noexcept nogil

    const Functions* tc_soft32_for(int level)
    const Functions* tc_soft64_for(int level)


cdef tuple LOSSES = ("squared", "logistic", "softmax")

cdef enum:
    SQUARED, LOGISTIC, SOFTMAX

cdef enum:
    # Rows in a task of prediction, and between the two passes of training.
    FEW_ROWS = 32
    CHUNK = 128


cdef unsigned char[:, ::1] as_bytes(array):
    return array.reshape(len(array), -1).view(np.uint8)


cdef class Bundles:
    """``parameters`` has a row for each bundle, and starts as zeros."""

    cdef Model model
    cdef const Functions* functions
    cdef const int32_t[:, ::1] nodes
    cdef double output_scale
    cdef Py_ssize_t n_bundles, row_bytes, gate_bytes
    cdef unsigned char[:, ::1] raw
    cdef readonly object parameters
    cdef readonly int lanes

    def __init__(
        self,
        nodes,
        Py_ssize_t n_leaves,
        Py_ssize_t n_trees,
        Py_ssize_t n_features,
        Py_ssize_t n_outputs,
        double hardness,
        dtype,
    ):
        nodes = np.array(nodes, np.int32, order="C")
        if not (
            min(len(nodes), n_leaves, n_trees, n_features, n_outputs) >= 1
            and nodes.shape[1:] == (3,)
            and 0 <= nodes.min()
            and nodes.max() <= len(nodes) + n_leaves
            and nodes[:, 0].max() < len(nodes)
            and dtype in (np.float32, np.float64)
        ):
            raise ValueError("The shape of the trees is not valid.")
        self.nodes = nodes
        self.model = Model(
            len(nodes), nodes[:, 0].max() + 1, n_leaves, n_outputs, n_features + 1,
            <const void*>&self.nodes[0, 0], hardness,
        )
        single = dtype == np.float32
        self.functions = tc_soft32_for(simd_level()) if single else tc_soft64_for(simd_level())
        self.lanes = self.functions.lanes
        self.n_bundles = (n_trees + self.lanes - 1) // self.lanes
        self.output_scale = 1 / sqrt(n_trees)
        size = self.model.width * self.model.n_splits + n_leaves * n_outputs
        self.parameters = aligned_zeros((self.n_bundles, size, self.lanes), dtype)
        self.raw = as_bytes(self.parameters)
        self.row_bytes = self.model.width * self.parameters.itemsize
        self.gate_bytes = self.model.n_splits * self.lanes * self.parameters.itemsize

    cdef void** new_space(self, Pool pool, int count, Py_ssize_t n_rows) except NULL:
        """Room for ``count`` passes over so many rows."""
        cdef Py_ssize_t n_places = self.model.n_nodes + self.model.n_leaves + 1
        return pool.per_thread(count, (2 * n_rows + 1) * self.gate_bytes + 2 * n_places * 64)

    cdef Pass new_pass(
        self, Py_ssize_t bundle, const void* X, Py_ssize_t n_rows, void* space
    ) noexcept nogil:
        cdef char* gates = <char*>space
        cdef Py_ssize_t size = n_rows * self.gate_bytes
        return Pass(n_rows, X, &self.raw[bundle, 0], gates, gates + size, gates + 2 * size)

    cdef const unsigned char[:, ::1] read_rows(self, X):
        if X.dtype != self.parameters.dtype or X.shape[1:] != (self.model.width,) or not len(X):
            raise ValueError("X does not match the trees.")
        return X.view(np.uint8)

    def predict(self, X, int n_threads, Monitor monitor not None):
        """The outputs for rows that end in ``bias_scale``."""
        cdef const unsigned char[:, ::1] rows = self.read_rows(X)
        result = np.zeros((rows.shape[0], self.model.n_outputs))
        cdef double[:, ::1] out = result
        cdef double[:, ::1] parts = np.empty((n_threads, FEW_ROWS * self.model.n_outputs + 8))
        cdef Pool pool = Pool()
        cdef void** space = self.new_space(pool, n_threads, FEW_ROWS)
        cdef Py_ssize_t task, bundle, k, start, n_tasks = (rows.shape[0] - 1) // FEW_ROWS + 1
        cdef Pass walk

        for task in prange(n_tasks, nogil=True, num_threads=n_threads, schedule="dynamic"):
            start = task * FEW_ROWS
            for bundle in range(self.n_bundles):
                if stopped(&monitor.pulse):
                    continue
                walk = self.new_pass(
                    bundle, &rows[start, 0], min(<Py_ssize_t>FEW_ROWS, rows.shape[0] - start),
                    space[threadid()],
                )
                self.functions.forward(&self.model, &walk, &parts[threadid(), 0])
                for k in range(walk.n_rows * self.model.n_outputs):
                    (&out[start, 0])[k] += parts[threadid(), k]
        result *= self.output_scale
        return result

    def factors(self, X, Py_ssize_t bundle, Py_ssize_t output):
        """One output's gradients in one bundle, without the ensemble's scale.

        They are those by the pre-activations, of shape (rows, splits, lanes), and by the leaves.
        """
        cdef const unsigned char[:, ::1] rows = self.read_rows(X)
        if not (0 <= bundle < self.n_bundles and 0 <= output < self.model.n_outputs):
            raise ValueError("There is no such bundle or output.")
        by_splits = np.empty((len(X), self.model.n_splits, self.lanes), X.dtype)
        by_leaves = np.empty((len(X), self.model.n_leaves, self.lanes), X.dtype)
        cdef unsigned char[:, ::1] slopes = as_bytes(by_splits), reaches = as_bytes(by_leaves)
        cdef Pool pool = Pool()
        cdef void** space = self.new_space(pool, 1, FEW_ROWS)
        cdef double[:, ::1] unused = np.empty((FEW_ROWS, self.model.n_outputs))
        cdef double[:, ::1] errors = np.zeros((FEW_ROWS, self.model.n_outputs))
        cdef Py_ssize_t block, start
        cdef Pass walk
        errors[:, output] = 1
        with nogil:
            for block in range((rows.shape[0] - 1) // FEW_ROWS + 1):
                start = block * FEW_ROWS
                walk = self.new_pass(
                    bundle, &rows[start, 0], min(<Py_ssize_t>FEW_ROWS, rows.shape[0] - start),
                    space[0],
                )
                walk.slopes = &slopes[start, 0]
                self.functions.forward(&self.model, &walk, &unused[0, 0])
                self.functions.backward(&self.model, &walk, &errors[0, 0], NULL, &reaches[start, 0])
        return by_splits, by_leaves


cdef class Trainer:
    """Changes the parameters of ``bundles`` in place, where ``mask`` is 1."""

    cdef Bundles bundles
    cdef Step step
    cdef int loss
    cdef double rate
    cdef int64_t n_steps
    cdef unsigned char[:, ::1] mask, gradient, moments, chunk
    cdef Pool pool
    cdef void** space
    cdef double[:, :, ::1] parts
    cdef double[:, ::1] errors

    def __init__(
        self, Bundles bundles not None, mask, str loss, bint adam, double rate, double weight_decay
    ):
        shape, dtype = bundles.parameters.shape, bundles.parameters.dtype
        self.bundles, self.loss, self.rate = bundles, LOSSES.index(loss), rate
        self.step = Step(adam, rate, 1 - rate * weight_decay, 0.9, 0.999, 0)
        self.mask = as_bytes(np.array(np.broadcast_to(mask, shape), dtype, order="C"))
        self.gradient = as_bytes(aligned_zeros(shape, dtype))
        self.moments = as_bytes(aligned_zeros((shape[0], 2, *shape[1:]), dtype))
        self.pool = Pool()
        self.space = bundles.new_space(self.pool, bundles.n_bundles, CHUNK)
        self.chunk = np.empty((CHUNK, bundles.row_bytes), np.uint8)
        self.parts = np.empty((bundles.n_bundles, CHUNK, bundles.model.n_outputs))
        self.errors = np.empty((CHUNK, bundles.model.n_outputs))

    def run_epoch(
        self,
        X,
        const double[:, ::1] targets not None,
        const double[::1] weights not None,
        const double[::1] intercept not None,
        order,
        Py_ssize_t batch_size,
        int n_threads,
        Monitor monitor not None,
    ):
        """One step for each batch of ``order``. Returns the mean loss before the steps.

        Weights have a mean of 1. Classes are given as indicators. Progress counts rows.
        """
        cdef Bundles bundles = self.bundles
        cdef const unsigned char[:, ::1] rows = bundles.read_rows(X)
        cdef const int64_t[::1] picks = order
        cdef Py_ssize_t n = picks.shape[0], start = 0, end, count, bundle, i, length
        if not (
            rows.shape[0] == targets.shape[0] == weights.shape[0]
            and targets.shape[1] == intercept.shape[0] == bundles.model.n_outputs
            and 0 <= order.min() <= order.max() < rows.shape[0]
            and batch_size >= 1
        ):
            raise ValueError("The training arrays do not agree with each other.")
        cdef double total = 0
        cdef int team

        with nogil:
            while start < n and not stopped(&monitor.pulse):
                length = min(batch_size, n - start // batch_size * batch_size)
                end = start // batch_size * batch_size + length
                count = min(<Py_ssize_t>CHUNK, end - start)
                for i in range(count):
                    memcpy(&self.chunk[i, 0], &rows[picks[start + i], 0], bundles.row_bytes)
                team = team_size(n_threads)
                # A static schedule keeps a bundle's gates in one core's cache between the passes.
                for bundle in prange(bundles.n_bundles, num_threads=team, schedule="static"):
                    if not stopped(&monitor.pulse):
                        self.go_forward(bundle, count)
                for i in range(count):
                    total += weights[picks[start + i]] * self.set_errors(
                        i, &targets[picks[start + i], 0], &intercept[0],
                        weights[picks[start + i]] / length,
                    )
                start += count
                if start == end:
                    self.prepare_step()
                for bundle in prange(bundles.n_bundles, num_threads=team, schedule="static"):
                    if not stopped(&monitor.pulse):
                        self.go_backward(bundle, count, start == end)
                advance(&monitor.pulse, count)
        return total / n

    cdef void go_forward(self, Py_ssize_t bundle, Py_ssize_t count) noexcept nogil:
        cdef Pass walk = self.bundles.new_pass(bundle, &self.chunk[0, 0], count, self.space[bundle])
        self.bundles.functions.forward(&self.bundles.model, &walk, &self.parts[bundle, 0, 0])

    cdef void go_backward(self, Py_ssize_t bundle, Py_ssize_t count, bint update) noexcept nogil:
        cdef const Model* model = &self.bundles.model
        cdef Pass walk = self.bundles.new_pass(bundle, &self.chunk[0, 0], count, self.space[bundle])
        cdef void* gradient = &self.gradient[bundle, 0]
        cdef Py_ssize_t size = model.width * model.n_splits + model.n_leaves * model.n_outputs
        self.bundles.functions.backward(model, &walk, &self.errors[0, 0], gradient, NULL)
        if update:
            self.bundles.functions.update(
                &self.step, size * self.bundles.lanes,
                &self.mask[bundle, 0], walk.parameters, gradient, &self.moments[bundle, 0],
            )

    cdef void prepare_step(self) noexcept nogil:
        """Fold Adam's two bias corrections into the rate and epsilon."""
        self.n_steps += 1
        cdef double root = sqrt(1 - pow(self.step.second_decay, self.n_steps))
        if self.step.adam:
            self.step.rate = self.rate * root / (1 - pow(self.step.first_decay, self.n_steps))
            self.step.epsilon = 1e-8 * root

    cdef double set_errors(
        self, Py_ssize_t row, const double* target, const double* intercept, double share
    ) noexcept nogil:
        """One row's loss. ``share`` times its gradient by the bundles' outputs goes to errors."""
        cdef Py_ssize_t bundle, c, n_outputs = self.errors.shape[1]
        cdef double* values = &self.errors[row, 0]
        cdef double loss = 0, top = 0, total = 0
        for c in range(n_outputs):
            values[c] = 0
            for bundle in range(self.parts.shape[0]):
                values[c] += self.parts[bundle, row, c]
            values[c] = values[c] * self.bundles.output_scale + intercept[c]
        if self.loss == SOFTMAX:
            top = values[0]
            for c in range(n_outputs):
                top = max(top, values[c])
            for c in range(n_outputs):
                total += exp(values[c] - top)
            top += log(total)
        for c in range(n_outputs):
            if self.loss == SQUARED:
                loss += (values[c] - target[c]) * (values[c] - target[c]) / 2
            elif self.loss == LOGISTIC:
                loss += log1p(exp(-fabs(values[c]))) + max(values[c], 0.0) - target[c] * values[c]
                values[c] = 1 / (1 + exp(-values[c]))
            else:
                loss += target[c] * (top - values[c])
                values[c] = exp(values[c] - top)
            values[c] = (values[c] - target[c]) * share * self.bundles.output_scale
        return loss
