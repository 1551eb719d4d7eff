# Gibbs chains in a Boltzmann forest: to sample, to fill in missing bits, and to estimate log Z.
#
# Threads share out tiles of chains, and each chain has the random stream of its own number. Arrays
# are C-ordered and of the forest's dtype.


ctypedef struct Chains:
    const tc_boltzmann* kernels
    const tc_forest* model
    Py_ssize_t itemsize, n_rows, n_steps
    uint64_t seed
    Pulse* pulse
    const tc_rows* visible_start
    const tc_rows* hidden_start
    const void* base_logits
    char* visible
    char* hidden


cdef Chains describe(
    Forest forest, Py_ssize_t n_rows, Py_ssize_t n_steps, uint64_t seed, Monitor monitor
) noexcept:
    return Chains(
        forest.kernels, &forest.model, forest.itemsize, n_rows, n_steps, seed, &monitor.pulse,
        NULL, NULL, NULL, NULL, NULL,
    )


cdef void store_tile(
    const Chains* chains, const void* values, Py_ssize_t n_columns, Py_ssize_t tile, char* out
) noexcept nogil:
    chains.kernels.store(
        values, NULL, n_columns, rows_in_tile(chains.n_rows, tile),
        out + tile * TC_LANES * n_columns * chains.itemsize, n_columns,
    )


def gibbs(
    Forest forest, Rows visible_start, Rows hidden_start, Py_ssize_t n_steps, uint64_t seed,
    visible_out, hidden_out, int n_threads, Monitor monitor,
):
    """Run chains from visible rows, or else from hidden rows, or else from units that are all 0.

    ``hidden_out`` may be None.
    """
    cdef Pool pool = Pool()
    cdef tc_workspace* spaces = forest.new_workspaces(pool, n_threads)
    cdef Chains chains = describe(forest, len(visible_out), n_steps, seed, monitor)
    chains.visible = <char*>address(visible_out)
    if visible_start is not None:
        chains.visible_start = &visible_start.source
    if hidden_start is not None:
        chains.hidden_start = &hidden_start.source
    if hidden_out is not None:
        chains.hidden = <char*>address(hidden_out)
    cdef Py_ssize_t tile
    for tile in prange(
        count_tiles(chains.n_rows), nogil=True, num_threads=n_threads, schedule="guided"
    ):
        if not stopped(chains.pulse):
            sample_tile(&chains, tile, &spaces[threadid()])


cdef void sample_tile(const Chains* chains, Py_ssize_t tile, tc_workspace* space) noexcept nogil:
    cdef const tc_boltzmann* kernels = chains.kernels
    cdef const tc_forest* model = chains.model
    cdef tc_noise noise
    cdef int n = rows_in_tile(chains.n_rows, tile)
    cdef Py_ssize_t unit, _step
    seed_noise(&noise, chains.seed, tile)
    if chains.visible_start:
        load_tile(kernels, chains.visible_start, chains.n_rows, tile, space.visible)
    else:
        for unit in range(model.n_units):
            space.hidden.nonzero[unit] = 0
        if chains.hidden_start:
            load_tile(kernels, chains.hidden_start, chains.n_rows, tile, space.hidden)
        kernels.draw_visible(model, space.hidden, n, &noise, space.visible, space.scratch)
    for _step in range(chains.n_steps):
        if stopped(chains.pulse):
            return
        kernels.up(model, space.visible, TC_CHOICES, space.outcomes, space.scratch)
        kernels.draw_hidden(model, space.outcomes, n, &noise, space.hidden)
        kernels.draw_visible(model, space.hidden, n, &noise, space.visible, space.scratch)
    store_tile(chains, space.visible.values, model.n_features, tile, chains.visible)
    if chains.hidden:
        store_tile(chains, space.hidden.values, model.n_units, tile, chains.hidden)
    advance(chains.pulse, n)


def sum_missing(
    Forest forest, Rows X, base_logits, Py_ssize_t n_steps, Py_ssize_t n_skipped, uint64_t seed,
    out, int n_threads, Monitor monitor,
):
    """Resample the negative cells of X, and sum their probabilities over all but the first sweeps.

    Chains start from independent bits with the ``base_logits``.
    """
    cdef Pool pool = Pool()
    cdef tc_workspace* spaces = forest.new_workspaces(pool, n_threads)
    cdef tc_tile* tiles = <tc_tile*>pool.zeros(2 * n_threads * sizeof(tc_tile))
    cdef Chains chains = describe(forest, X.n_rows, n_steps, seed, monitor)
    chains.visible, chains.visible_start = <char*>address(out), &X.source
    chains.base_logits = address(base_logits)
    cdef Py_ssize_t tile
    for tile in range(2 * n_threads):
        tiles[tile] = forest.new_tile(pool, forest.model.n_features)
    for tile in prange(
        count_tiles(chains.n_rows), nogil=True, num_threads=n_threads, schedule="guided"
    ):
        if not stopped(chains.pulse):
            impute_tile(&chains, tile, n_skipped, &spaces[threadid()], tiles + 2 * threadid())


cdef void impute_tile(
    const Chains* chains, Py_ssize_t tile, Py_ssize_t n_skipped, tc_workspace* space, tc_tile* tiles
) noexcept nogil:
    cdef const tc_forest* model = chains.model
    cdef void* given = tiles[0].values
    cdef void* sums = tiles[1].values
    cdef tc_noise noise
    cdef Py_ssize_t step
    cdef int n = load_tile(chains.kernels, chains.visible_start, chains.n_rows, tile, tiles[0])
    seed_noise(&noise, chains.seed, tile)
    chains.kernels.draw_base(model, chains.base_logits, given, n, &noise, space.visible)
    for step in range(chains.n_steps):
        if stopped(chains.pulse):
            return
        if step == n_skipped:
            memset(sums, 0, model.n_features * TC_LANES * chains.itemsize)
        chains.kernels.sweep_missing(model, given, n, &noise, space, sums)
    store_tile(chains, sums, model.n_features, tile, chains.visible)
    advance(chains.pulse, n)


def anneal(
    Forest forest, base_logits, Py_ssize_t n_steps, uint64_t seed, double[::1] log_weights,
    int n_threads, Monitor monitor,
):
    """Add each chain's importance weight to ``log_weights``, whose length is a multiple of LANES.

    The mean weight estimates Z over the partition function of the base's independent bits.
    """
    cdef Pool pool = Pool()
    cdef tc_workspace* spaces = forest.new_workspaces(pool, n_threads)
    cdef Chains chains = describe(forest, log_weights.shape[0], n_steps, seed, monitor)
    chains.base_logits = address(base_logits)
    cdef Py_ssize_t tile
    for tile in prange(
        count_tiles(chains.n_rows), nogil=True, num_threads=n_threads, schedule="dynamic"
    ):
        anneal_tile(&chains, tile, &spaces[threadid()], &log_weights[tile * TC_LANES])


cdef void anneal_tile(
    const Chains* chains, Py_ssize_t tile, tc_workspace* space, double* log_weights
) noexcept nogil:
    cdef tc_noise noise
    cdef Py_ssize_t step
    seed_noise(&noise, chains.seed, tile)
    chains.kernels.draw_base(
        chains.model, chains.base_logits, NULL, TC_LANES, &noise, space.visible
    )
    for step in range(chains.n_steps):
        if stopped(chains.pulse):
            return
        chains.kernels.anneal(
            chains.model, chains.base_logits, <double>step / chains.n_steps,
            <double>(step + 1) / chains.n_steps, TC_LANES, &noise, space, log_weights,
        )
        advance(chains.pulse, TC_LANES)
