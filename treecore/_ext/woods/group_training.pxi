# Training on groups of columns, in float32.
#
# What is trained are coefficients of features of the levels, so that neighbouring bins share them.
# The stepper's forest is over those features. Before each update they are expanded into the forest
# over levels, whose states are summed. Each row keeps a draw of its missing cells, which a Gibbs
# sweep moves on at every visit, so the data's side of the gradient needs no sum over states.

# A unit's log-odds under the model may be this far from even, and each update takes this share of
# any excess from its bias.
cdef double LOPSIDED = 1, BALANCE = 0.1


@cython.final
cdef class Bases:
    """The features of all levels, as a CSR matrix with a block for each group.

    Group g has the columns from ``feature_at[g]`` on. ``shares`` add up to 1 in each group.
    """

    cdef const int32_t[::1] starts, features, feature_at
    cdef const float[::1] values, shares

    def __cinit__(self, matrix, feature_at, shares):
        self.starts, self.features = matrix.indptr.astype(np.int32), matrix.indices.astype(np.int32)
        self.values, self.shares = matrix.data.astype(np.float32), shares.astype(np.float32)
        self.feature_at = feature_at.astype(np.int32)

    cdef inline tc_basis of(self, const tc_groups* tree, Py_ssize_t group) noexcept nogil:
        cdef Py_ssize_t level = tree.level_at[group], feature = self.feature_at[group]
        return tc_basis(
            tree.level_at[group + 1] - level, self.feature_at[group + 1] - feature, feature,
            &self.starts[level], &self.features[0], &self.values[0], &self.shares[level],
        )


@cython.final
cdef class GroupTrainer(Trainer):
    """``levels`` has the draw of each row's groups, and ``biases`` one more bias for each level.

    ``bases`` give the features of the stepper's forest. Their products make the tables, whose
    coefficients have the l2 ``pair_penalty``. The first ``n_balanced`` updates keep every cluster.
    """

    cdef GroupStates model_states
    cdef Groups groups
    cdef Bases bases
    cdef uint8_t[:, ::1] levels
    cdef uint8_t* drawn  # [row][group], for the batch's data and then for its samples
    cdef const int64_t[::1] pair_at
    # Rows of the biases and then the pairs' coefficients: values, gradient and both moments.
    cdef float[:, ::1] coefficients
    cdef void** scratch
    cdef void** hidden
    cdef double* outcomes
    cdef double pair_penalty
    cdef int64_t n_balanced

    def __cinit__(
        self, Stepper stepper, *, GroupStates states not None, Bases bases not None,
        uint8_t[:, ::1] levels, biases, double pair_penalty, int64_t n_balanced, int n_threads, **_,
    ):
        self.model_states, self.groups, self.levels = states, states.groups, levels
        self.bases, self.pair_penalty, self.n_balanced = bases, pair_penalty, n_balanced
        parent, n_features = np.asarray(self.groups.parent), np.diff(bases.feature_at)
        n_pairs = np.where(parent < 0, 0, n_features * n_features[parent])
        self.pair_at = np.append(0, n_pairs.astype(np.int64)).cumsum() + len(biases)
        coefficients = np.zeros((4, n_pairs.sum() + len(biases)), np.float32)
        coefficients[0, :len(biases)] = biases
        self.coefficients = coefficients
        widest = int(max(n_features.max(), np.diff(self.groups.level_at).max()))
        self.scratch = stepper.pool.per_thread(n_threads, 3 * widest * widest * sizeof(float))
        self.hidden = stepper.pool.per_thread(
            n_threads, TC_PANEL * self.model.n_units * sizeof(float)
        )
        self.drawn = <uint8_t*>stepper.pool.zeros(2 * self.batch_size * self.groups.n_groups)
        self.outcomes = doubles(stepper.pool, 2 * self.model.n_units)
        self.expand(False)

    cdef void update(
        self, const tc_rows* X, const Py_ssize_t* rows, double rate, Pulse* pulse
    ) noexcept nogil:
        cdef Py_ssize_t task, n_groups = self.groups.n_groups, n_rows = self.batch.n_rows
        cdef Py_ssize_t half = (n_rows - 1) // TC_PANEL + 1
        cdef int n_threads = self.stepper.n_threads
        self.draw_states(pulse)
        for task in prange(2 * half, num_threads=team_size(n_threads), schedule="dynamic"):
            if stopped(pulse):
                continue
            if task < half:
                self.complete(X, rows, task * TC_PANEL, threadid())
            else:
                self.sample((task - half) * TC_PANEL, threadid())
        if stopped(pulse):
            return
        # Not before now: under weights, a batch may hold a row twice.
        for task in range(n_rows):
            memcpy(&self.levels[rows[task], 0], self.drawn + task * n_groups, n_groups)
        self.stepper.ascend(rate, pulse)
        if self.stepper.n_updates <= self.n_balanced:
            self.balance()
        self.expand(True)

    cdef void balance(self) noexcept nogil:
        """A cluster that loses its rows gets no gradient, and would never win any back."""
        cdef Py_ssize_t unit, n_units = self.model.n_units
        cdef double odds
        self.model_states.sum_outcomes(self.outcomes)
        for unit in range(n_units):
            odds = log((self.outcomes[unit] + 1e-100) / (self.outcomes[n_units + unit] + 1e-100))
            odds -= min(max(odds, -LOPSIDED), LOPSIDED)
            (<float*>self.model.hidden_bias)[unit] -= <float>(BALANCE * min(max(odds, -10.0), 10.0))

    cdef void sample(self, Py_ssize_t first, int thread) noexcept nogil:
        """Record a panel of the model's samples."""
        cdef int n = <int>min(<Py_ssize_t>TC_PANEL, self.batch.n_rows - first)
        cdef uint8_t* drawn = self.drawn + (self.batch_size + first) * self.groups.n_groups
        self.model_states.draw_panel(
            <const char*>self.chains.source.cells + first * self.model.n_units * sizeof(float),
            NULL, n, substream(~self.update_seed(), first), drawn,
            &self.model_states.benches[thread],
        )
        self.record_panel(drawn, self.batch.n_data_tiles + first // TC_LANES, n, -1, thread)

    cdef void complete(
        self, const tc_rows* X, const Py_ssize_t* rows, Py_ssize_t first, int thread
    ) noexcept nogil:
        """Record a panel of data, once the missing cells are drawn anew."""
        cdef Py_ssize_t n_groups = self.groups.n_groups, n_units = self.model.n_units
        cdef int lane, tile, n_lanes, n = <int>min(<Py_ssize_t>TC_PANEL, self.batch.n_rows - first)
        cdef uint8_t* drawn = self.drawn + first * n_groups
        cdef const uint8_t* known[TC_PANEL]
        cdef tc_workspace* space = &self.stepper.spaces[thread]
        cdef float* hidden = <float*>self.hidden[thread]
        cdef tc_noise noise
        cdef uint64_t stream = substream(~self.update_seed(), first + 1)
        cdef bint has_gaps = False
        for lane in range(n):
            known[lane] = <const uint8_t*>X.cells + rows[first + lane] * X.n_columns
            has_gaps |= memchr(known[lane], MISSING, X.n_columns) != NULL
            memcpy(drawn + lane * n_groups, &self.levels[rows[first + lane], 0], n_groups)
        seed_noise(&noise, self.update_seed(), first // TC_LANES)
        if has_gaps:
            for tile in range(count_tiles(n)):
                n_lanes = rows_in_tile(n, tile)
                self.infer_tile(drawn + tile * TC_LANES * n_groups, n_lanes, space.visible, space)
                self.kernels.draw_hidden(self.model, space.outcomes, n_lanes, &noise, space.hidden)
                self.kernels.store(
                    space.hidden.values, NULL, n_units, n_lanes, hidden + tile * TC_LANES * n_units,
                    n_units,
                )
            self.model_states.draw_panel(
                <char*>hidden, known, n, stream, drawn,
                &self.model_states.benches[thread],
            )
        self.record_panel(drawn, first // TC_LANES, n, 1, thread)

    cdef void record_panel(
        self, const uint8_t* drawn, Py_ssize_t slot, int n, double sign, int thread
    ) noexcept nogil:
        cdef tc_workspace* space = &self.stepper.spaces[thread]
        cdef int tile
        for tile in range(count_tiles(n)):
            self.infer_tile(
                drawn + tile * TC_LANES * self.groups.n_groups, rows_in_tile(n, tile),
                self.batch.tiles[slot + tile], space,
            )
            self.record(slot + tile, rows_in_tile(n, tile), sign, space)

    cdef void infer_tile(
        self, const uint8_t* drawn, int n, tc_tile visible, tc_workspace* space
    ) noexcept nogil:
        """Load the features of these rows of levels, and take the upward pass."""
        cdef Py_ssize_t group, level, k, feature, n_groups = self.groups.n_groups
        cdef const int32_t* starts = &self.bases.starts[0]
        cdef const int32_t* features = &self.bases.features[0]
        cdef const float* values = &self.bases.values[0]
        cdef int lane
        memset(visible.values, 0, self.model.n_features * TC_LANES * sizeof(float))
        memset(visible.nonzero, 0, self.model.n_features * sizeof(uint16_t))
        for lane in range(n):
            for group in range(n_groups):
                level = self.groups.tree.level_at[group] + drawn[lane * n_groups + group]
                for k in range(starts[level], starts[level + 1]):
                    feature = features[k]
                    (<float*>visible.values)[feature * TC_LANES + lane] = values[k]
                    visible.nonzero[feature] |= 1 << lane
        self.kernels.up(self.model, visible, TC_CHOICES, space.outcomes, space.scratch)

    cdef void ascend_group(self, Py_ssize_t group, float* counts) noexcept nogil:
        """Step a group's biases and couplings, by its counts in the data less those in samples."""
        cdef const tc_groups* tree = &self.groups.tree
        cdef Py_ssize_t row, parent = tree.parent[group], n = self.groups.count(group)
        cdef Py_ssize_t n_cells = tree.table_at[group + 1] - tree.table_at[group]
        cdef float* gradient = &self.coefficients[1, tree.level_at[group]]
        cdef const uint8_t* drawn
        cdef int is_sample
        memset(gradient, 0, n * sizeof(float))
        memset(counts, 0, n_cells * sizeof(float))
        for is_sample in range(2):
            drawn = self.drawn + is_sample * self.batch_size * tree.n_groups
            for row in range(self.batch.n_rows):
                gradient[drawn[row * tree.n_groups + group]] += 1 - 2 * is_sample
                if parent >= 0:
                    counts[
                        drawn[row * tree.n_groups + parent] * n + drawn[row * tree.n_groups + group]
                    ] += 1 - 2 * is_sample
        self.ascend_own(tree.level_at[group], tree.level_at[group + 1], 0)
        if parent >= 0:
            self.groups.kernels.contract_table(
                self.bases.of(tree, parent), self.bases.of(tree, group), counts,
                &self.coefficients[1, self.pair_at[group]], counts + n_cells,
            )
            self.ascend_own(self.pair_at[group], self.pair_at[group + 1], self.pair_penalty)

    cdef void ascend_own(self, Py_ssize_t first, Py_ssize_t end, double penalty) noexcept nogil:
        cdef tc_optimizer optimizer = self.stepper.optimizer
        optimizer.l1_penalty, optimizer.l2_penalty = 0, penalty
        optimizer.mean = &self.coefficients[2, first]
        optimizer.square = &self.coefficients[3, first]
        self.kernels.update_others(
            self.batch, &optimizer, &self.coefficients[0, first], &self.coefficients[1, first],
            end - first,
        )

    cdef void expand(self, bint ascends) noexcept nogil:
        """Make the forest over levels, and the tables, those of the coefficients.

        If it `ascends`, each group first takes its step, whose result is then in that core's cache.
        """
        cdef const tc_forest* whole = self.model_states.model
        cdef Py_ssize_t group
        memcpy(whole.hidden_bias, self.model.hidden_bias, whole.stride * sizeof(float))
        for group in prange(
            self.groups.n_groups, num_threads=team_size(self.stepper.n_threads), schedule="dynamic"
        ):
            if ascends:
                self.ascend_group(group, <float*>self.scratch[threadid()])
            self.expand_group(group, self.scratch[threadid()])
        self.groups.kernels.fold(&self.groups.tree, whole.visible_bias, self.groups.cells)
        self.groups.exponentiate()

    cdef void expand_group(self, Py_ssize_t group, void* scratch) noexcept nogil:
        cdef const tc_groups* tree = &self.groups.tree
        cdef const tc_forest* whole = self.model_states.model
        cdef tc_basis basis = self.bases.of(tree, group)
        cdef Py_ssize_t level, first = tree.level_at[group], stride = whole.stride
        cdef float* biases = <float*>whole.visible_bias + first
        self.groups.kernels.expand(
            basis, <float*>self.model.weights + basis.first_feature * stride, stride,
            <float*>whole.weights + first * stride,
        )
        self.groups.kernels.expand(
            basis, <float*>self.model.visible_bias + basis.first_feature, 1, biases
        )
        for level in range(basis.n_levels):
            biases[level] += self.coefficients[0, first + level]
        if tree.parent[group] >= 0:
            self.groups.kernels.expand_table(
                self.bases.of(tree, tree.parent[group]), self.bases.of(tree, group),
                &self.coefficients[0, self.pair_at[group]],
                <float*>self.groups.cells + tree.table_at[group], scratch,
            )
