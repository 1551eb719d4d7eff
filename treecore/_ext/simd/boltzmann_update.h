/* One step up the log-likelihood.
 *
 * The step is taken as if activations were c' + W (x - means), which is much better conditioned,
 * and is folded back into c = c' - W means. So the gradient of W loses means times that of c, and
 * c loses the change of W times means.
 */
#ifndef TC_BOLTZMANN_UPDATE_H
#define TC_BOLTZMANN_UPDATE_H

#include "boltzmann_products.h"

/* The change of a weight that takes a step of this size and is then soft-thresholded. */
TC_INLINE real proximal(real weight, real step, real threshold)
{
    return shrunk(weight + step, threshold) - weight;
}

/* Moves n parameters by `gradient`, a sum over the batch, and leaves their change in its place. */
TC_INLINE void ascend(const tc_forest *forest, const tc_batch *batch, const tc_optimizer *optimizer,
                      int is_penalised, real *restrict parameters, real *restrict gradient,
                      ptrdiff_t n)
{
    const real per_row = (real)1 / batch->n_rows, rate = (real)optimizer->rate;
    const real l1 = (real)optimizer->l1_penalty, l2 = (real)optimizer->l2_penalty;
    if (!optimizer->mean) {
        VECTORISED
        for (ptrdiff_t i = 0; i < n; i++) {
            real step = gradient[i] * (rate * per_row), now = parameters[i];
            if (is_penalised) step = proximal(now, step - rate * l2 * flushed(now), rate * l1);
            parameters[i] += gradient[i] = step;
        }
        return;
    }
    const ptrdiff_t position = parameters - (real *)forest->weights;
    real *restrict mean = (real *)optimizer->mean + position;
    real *restrict square = (real *)optimizer->square + position;
    const real mean_gain = (real)(1 - optimizer->mean_decay), epsilon = (real)optimizer->epsilon;
    const real square_gain = (real)(1 - optimizer->square_decay);
    VECTORISED
    for (ptrdiff_t i = 0; i < n; i++) {
        real g = flushed(gradient[i] * per_row - (is_penalised ? l2 * parameters[i] : 0));
        real m = flushed(mean[i] + mean_gain * (g - mean[i]));
        real s = square[i] + square_gain * (g * g - square[i]);
        mean[i] = m;
        square[i] = s = s < TINY * TINY ? 0 : s;
        real pace = rate / (real_sqrt(s) + epsilon), step = pace * m;
        if (is_penalised) step = proximal(parameters[i], step, pace * l1);
        parameters[i] += gradient[i] = step;
    }
}

static void sum_marginals(const tc_forest *forest, const tc_batch *batch)
{
    const ptrdiff_t n = padded(forest->n_units), half = batch->n_data_tiles * LANES * forest->stride;
    const real has_samples = batch->n_tiles > batch->n_data_tiles;
    real *restrict sum = batch->hidden_gradient;
    memset(sum, 0, n * sizeof(real));
    for (ptrdiff_t row = 0; row < batch->n_rows; row++) {
        const real *data = (const real *)batch->marginals + row * forest->stride;
        const real *sample = has_samples ? data + half : data;
        VECTORISED
        for (ptrdiff_t unit = 0; unit < n; unit++)
            sum[unit] += data[unit] + has_samples * sample[unit];
    }
}

static void add_sparse_gradient(const tc_forest *forest, const tc_tile *tiles, ptrdiff_t n_tiles,
                                const real *marginals, ptrdiff_t first, int is_first_group,
                                tc_scratch scratch)
{
    const ptrdiff_t stride = forest->stride;
    terms lists[LANES], list = {0, scratch.offsets, scratch.factors};
    for (int i = 0; i < LANES; i++) {
        /* Four tiles to a word, since the end of each loop over bits is mispredicted. */
        for (ptrdiff_t tile = 0; tile < n_tiles; tile += 4) {
            uint64_t bits = 0;
            for (int t = 0; t < smaller(4, n_tiles - tile); t++)
                bits |= (uint64_t)tiles[tile + t].nonzero[first + i] << t * LANES;
            for (; bits; bits &= bits - 1) {
                size_t row = tile * LANES + __builtin_ctzll(bits);
                const line *values = tiles[row / LANES].values;
                list.offsets[list.n] = row * stride;
                list.factors[list.n++] = values[first + i][row % LANES];
            }
        }
        lists[i] = list;
        list = (terms){0, list.offsets + list.n, list.factors + list.n};
    }
    sparse_product(lists, marginals, forest->n_units, is_first_group ? NULL : scratch.rows, stride,
                   scratch.rows, stride);
}

static void add_dense_gradient(const tc_forest *forest, const tc_tile *tiles, ptrdiff_t n_tiles,
                               const real *marginals, ptrdiff_t first, int is_first_group,
                               tc_scratch scratch)
{
    const ptrdiff_t stride = forest->stride;
    ptrdiff_t *cell_at = scratch.offsets, *marginals_at = cell_at + n_tiles * LANES, n_used = 0;
    line *cells = scratch.factors;
    for (ptrdiff_t tile = 0; tile < n_tiles; tile++) {
        unsigned used = 0;
        for (int i = 0; i < LANES; i++) used |= tiles[tile].nonzero[first + i];
        transpose(((line *)tiles[tile].values)[first], LANES, cells[tile * LANES], LANES);
        for (int lane = 0; lane < LANES; lane++) {
            cell_at[n_used] = (tile * LANES + lane) * LANES;
            marginals_at[n_used] = (tile * LANES + lane) * stride;
            n_used += used >> lane & 1;
        }
    }
    if (is_first_group) memset(scratch.rows, 0, LANES * stride * sizeof(real));
    for (ptrdiff_t unit = 0; unit < forest->n_units; unit += LANES)
        dense_product(n_used, cells[0], 1, cell_at, marginals + unit, marginals_at,
                      (real *)scratch.rows + unit, stride);
}

/* scratch.rows[i][unit] = the sum over all tiles' rows of feature (first + i) times marginal. */
static void weight_gradient(const tc_forest *forest, const tc_batch *batch, ptrdiff_t first,
                            tc_scratch scratch)
{
    for (ptrdiff_t start = 0; start < batch->n_tiles; start += TC_TILE_GROUP) {
        const tc_tile *tiles = batch->tiles + start;
        const real *marginals = (const real *)batch->marginals + start * LANES * forest->stride;
        ptrdiff_t n_tiles = smaller(TC_TILE_GROUP, batch->n_tiles - start), n_nonzero = 0;
        for (ptrdiff_t tile = 0; tile < n_tiles; tile++)
            n_nonzero += count_bits(tiles[tile].nonzero + first, LANES);
        if (is_sparse(n_nonzero, n_tiles * LANES * LANES, forest->n_units))
            add_sparse_gradient(forest, tiles, n_tiles, marginals, first, start == 0, scratch);
        else add_dense_gradient(forest, tiles, n_tiles, marginals, first, start == 0, scratch);
    }
}

/* out[i] = the sum of feature (first + i) over the tiles' rows. */
static void sum_features(const tc_tile *tiles, ptrdiff_t n_tiles, ptrdiff_t first, real *out)
{
    _Alignas(64) real by_feature[LANES * LANES] = {0};
    _Alignas(64) line by_lane[LANES];
    for (ptrdiff_t tile = 0; tile < n_tiles; tile++) {
        const real *values = (const real *)tiles[tile].values + first * LANES;
        VECTORISED
        for (int i = 0; i < LANES * LANES; i++) by_feature[i] += values[i];
    }
    transpose(by_feature, LANES, by_lane[0], LANES);
    for (int lane = 1; lane < LANES; lane++) EACH_LANE(i) by_lane[0][i] += by_lane[lane][i];
    memcpy(out, by_lane[0], sizeof(line));
}

static void update_features(const tc_forest *forest, const tc_batch *batch,
                            const tc_optimizer *optimizer, ptrdiff_t first, tc_scratch scratch)
{
    const ptrdiff_t n = padded(forest->n_units), stride = forest->stride;
    const ptrdiff_t n_data = batch->n_data_tiles, n_samples = batch->n_tiles - n_data;
    const int is_penalised = optimizer->l1_penalty > 0 || optimizer->l2_penalty > 0;
    const real *hidden_gradient = batch->hidden_gradient;
    const real n_rows = (real)batch->n_rows, n_rows_seen = (real)batch->n_rows_seen;
    real *means = (real *)batch->feature_means + first;
    real *restrict shift = (real *)batch->bias_shifts + first / LANES * stride;
    line in_data, in_model, bias_gradient;

    sum_features(batch->tiles, n_data, first, in_data);
    sum_features(batch->tiles + n_data, n_samples, first, in_model);
    EACH_LANE(i) {
        means[i] += (in_data[i] - n_rows * means[i]) / n_rows_seen;
        bias_gradient[i] = in_data[i] - in_model[i];
    }
    if (n_samples)
        ascend(forest, batch, optimizer, 0, (real *)forest->visible_bias + first, bias_gradient,
               LANES);

    weight_gradient(forest, batch, first, scratch);
    memset(shift, 0, n * sizeof(real));
    for (int i = 0; i < smaller(LANES, forest->n_features - first); i++) {
        const real mean = means[i];
        real *gradient = (real *)scratch.rows + i * stride;
        real *weights = (real *)forest->weights + (first + i) * stride;
        /* A feature that has been 0 in every row and sample has no gradient. */
        if (n_samples && mean == 0 && in_model[i] == 0 && !optimizer->mean && !is_penalised)
            continue;
        VECTORISED
        for (ptrdiff_t unit = 0; unit < n; unit++) gradient[unit] -= mean * hidden_gradient[unit];
        if (is_penalised) ascend(forest, batch, optimizer, 1, weights, gradient, n);
        else ascend(forest, batch, optimizer, 0, weights, gradient, n);
        VECTORISED
        for (ptrdiff_t unit = 0; unit < n; unit++) shift[unit] += mean * gradient[unit];
    }
}

static void update_hidden_bias(const tc_forest *forest, const tc_batch *batch,
                               const tc_optimizer *optimizer)
{
    const ptrdiff_t n = padded(forest->n_units);
    real *bias = forest->hidden_bias;
    ascend(forest, batch, optimizer, 0, bias, batch->hidden_gradient, n);
    for (ptrdiff_t first = 0; first < forest->n_features; first += LANES) {
        const real *shift = (const real *)batch->bias_shifts + first / LANES * forest->stride;
        VECTORISED
        for (ptrdiff_t unit = 0; unit < n; unit++) bias[unit] -= shift[unit];
    }
}

#endif
