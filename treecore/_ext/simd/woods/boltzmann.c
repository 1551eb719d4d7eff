/* Training: back-propagation through a forest's posterior probabilities and through a linear head,
 * and one step up the log-likelihood.
 *
 * The step is taken as if activations were c' + W (x - means), which is much better conditioned,
 * and is folded back into c = c' - W means. So the gradient of W loses means times that of c, and
 * c loses the change of W times means.
 */
#include "boltzmann_inference.h"

/* The derivative of the outcomes' probabilities by their scores is their covariance. So the
 * gradient of a score is the outcome's probability, times how much the expected sum of the given
 * gradients over the picked outcomes rises once that outcome is known to be picked. */
static void differentiate(const tc_forest *forest, const void *choices, const void *outcomes,
                          const int32_t *columns, ptrdiff_t n_columns, const void *gradient,
                          tc_tile out)
{
    const ptrdiff_t n_units = forest->n_units;
    const line *q_on = choices, *q_off = q_on + n_units, *given = gradient, *picked = outcomes;
    line *on = out.values, *off = on + n_units;
    if (columns) {
        memset(on, 0, (2 * n_units + 1) * sizeof(line));
        for (ptrdiff_t i = 0; i < n_columns; i++)
            EACH_LANE(lane) on[columns[i]][lane] += given[i][lane];
    } else {
        memcpy(on, given, n_units * sizeof(line));
        spread_to_outcomes(forest, on);
    }
    /* Upward, the expected sum at and below each outcome. */
    for (ptrdiff_t unit = n_units - 1; unit >= 0; unit--) {
        real *owner = on[forest->owner[unit]];
        EACH_LANE(lane)
            owner[lane] += q_on[unit][lane] * on[unit][lane] + q_off[unit][lane] * off[unit][lane];
    }
    /* Downward, the rise. */
    memset(on + 2 * n_units, 0, sizeof(line));
    for (ptrdiff_t unit = 0; unit < n_units; unit++) {
        const real *above = on[forest->owner[unit]];
        EACH_LANE(lane) {
            real lead = on[unit][lane] - off[unit][lane];
            on[unit][lane] = above[lane] + q_off[unit][lane] * lead;
            off[unit][lane] = above[lane] - q_on[unit][lane] * lead;
        }
    }
    for (ptrdiff_t outcome = 0; outcome < 2 * n_units; outcome++)
        EACH_LANE(lane) on[outcome][lane] = flushed(on[outcome][lane] * picked[outcome][lane]);
    gather_to_units(forest, on, on);
    mark_nonzero(out, 0, n_units);
}

static void pull_back(const tc_forest *forest, tc_tile gradient, void *out, tc_scratch scratch)
{
    project_down(forest, gradient, NULL, out, scratch);
}

static void drop(tc_tile tile, ptrdiff_t n_columns, double rate, tc_noise *restrict noise)
{
    const real least = (real)rate, scale = (real)(1 / (1 - rate));
    line *values = tile.values;
    for (ptrdiff_t column = 0; column < n_columns; column++)
        EACH_LANE(lane) values[column][lane] *= uniform(noise, lane) > least ? scale : 0;
    mark_nonzero(tile, 0, n_columns);
}

/* Replaces scores by their softmax, and leaves the cross-entropy of the targets in `loss`. */
static void softmax(line *scores, ptrdiff_t n_outputs, const line *targets, int n_rows, real *loss)
{
    line top, total = {0};
    memcpy(top, scores[0], sizeof top);
    for (ptrdiff_t k = 1; k < n_outputs; k++)
        EACH_LANE(lane) top[lane] = larger(top[lane], scores[k][lane]);
    for (ptrdiff_t k = 0; k < n_outputs; k++)
        EACH_LANE(lane) {
            real gap = top[lane] - scores[k][lane];
            loss[lane] += targets[k][lane] * gap;
            total[lane] += scores[k][lane] = lesser_odds(gap);
        }
    for (ptrdiff_t k = 0; k < n_outputs; k++) EACH_LANE(lane) scores[k][lane] /= total[lane];
    for (int lane = 0; lane < n_rows; lane++) loss[lane] += (real)log(total[lane]);
}

static double compare(void *scores, ptrdiff_t n_outputs, int is_softmax, const double *weights,
                      const ptrdiff_t *rows, int n_rows, tc_tile targets)
{
    line *predicted = scores, *values = targets.values, live, loss = {0};
    const real square_weight = is_softmax ? 0 : (real)0.5;
    double total = 0;
    fill_live_lanes(live, n_rows, 1);
    if (is_softmax) softmax(predicted, n_outputs, values, n_rows, loss);
    for (ptrdiff_t k = 0; k < n_outputs; k++)
        EACH_LANE(lane) {
            real excess = flushed(live[lane] * (values[k][lane] - predicted[k][lane]));
            loss[lane] += square_weight * excess * excess;
            values[k][lane] = excess;
        }
    mark_nonzero(targets, 0, n_outputs);
    for (int lane = 0; lane < n_rows; lane++) {
        const double weight = weights ? weights[rows[lane]] : 1;
        for (ptrdiff_t k = 0; weights && k < n_outputs; k++) values[k][lane] *= weight;
        total += weight * loss[lane];
    }
    return total;
}

/* The change of a weight that takes a step of this size and is then soft-thresholded. */
TC_INLINE real proximal(real weight, real step, real threshold)
{
    return shrunk(weight + step, threshold) - weight;
}

/* What centres a feature's weights. A plain step has no `shift`: see `shift_by_rows`. */
typedef struct {
    real mean;
    const real *hidden_gradient;
    real *shift;
} centring;

/* Moves n parameters by `gradient`, a sum over the batch. Only weights have a `centre`. */
TC_INLINE void ascend(const tc_forest *forest, const tc_batch *batch, const tc_optimizer *optimizer,
                      const int is_penalised, real *restrict parameters,
                      const real *restrict gradient, ptrdiff_t n, const centring *centre)
{
    const real feature_mean = centre ? centre->mean : 0;
    const real *restrict hidden_gradient = centre ? centre->hidden_gradient : NULL;
    real *restrict shift = centre ? centre->shift : NULL;
#define CENTRED(i) (centre ? gradient[i] - feature_mean * hidden_gradient[i] : gradient[i])
    const real per_row = (real)1 / batch->n_rows, rate = (real)optimizer->rate;
    const real l1 = (real)optimizer->l1_penalty, l2 = (real)optimizer->l2_penalty;
    if (!optimizer->mean) {
        VECTORISED
        for (ptrdiff_t i = 0; i < n; i++) {
            real step = CENTRED(i) * (rate * per_row), now = parameters[i];
            if (is_penalised) step = proximal(now, step - rate * l2 * flushed(now), rate * l1);
            parameters[i] = now + step;
            if (centre && is_penalised) shift[i] += feature_mean * step;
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
        real g = flushed(CENTRED(i) * per_row - (is_penalised ? l2 * parameters[i] : 0));
        real m = flushed(mean[i] + mean_gain * (g - mean[i]));
        real s = square[i] + square_gain * (g * g - square[i]);
        mean[i] = m;
        square[i] = s = s < TINY * TINY ? 0 : s;
        real pace = rate / (real_sqrt(s) + epsilon), step = pace * m;
        if (is_penalised) step = proximal(parameters[i], step, pace * l1);
        parameters[i] += step;
        if (centre) shift[i] += feature_mean * step;
    }
#undef CENTRED
}

static void sum_marginals(const tc_forest *forest, const tc_batch *batch)
{
    const ptrdiff_t n = padded(forest->n_units), half = batch->n_data_tiles * TILE * forest->stride;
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

/* Lists the nonzero cells of TILE features, as terms over the rows' marginals. Each list has
 * room for one more. */
NOT_INLINED void list_by_feature(const tc_tile *tiles, ptrdiff_t n_tiles, ptrdiff_t first,
                                 ptrdiff_t stride, tc_scratch scratch, terms *lists)
{
    terms list = {0, scratch.offsets, scratch.factors};
    for (int i = 0; i < TILE; i++) {
        /* Four tiles to a word, since the end of each loop over bits is mispredicted. */
        for (ptrdiff_t tile = 0; tile < n_tiles; tile += 4) {
            uint64_t bits = 0;
            for (int t = 0; t < smaller(4, n_tiles - tile); t++)
                bits |= (uint64_t)tiles[tile + t].nonzero[first + i] << t * TILE;
            for (; bits; bits &= bits - 1) {
                size_t row = tile * TILE + __builtin_ctzll(bits);
                const line *values = tiles[row / TILE].values;
                list.offsets[list.n] = row * stride;
                list.factors[list.n++] = values[first + i][row % TILE];
            }
        }
        lists[i] = list;
        list = (terms){0, list.offsets + list.n + 1, list.factors + list.n + 1};
    }
}

TC_INLINE int are_sparse(const tc_tile *tiles, ptrdiff_t n_tiles, ptrdiff_t first,
                         ptrdiff_t n_units)
{
    ptrdiff_t n_nonzero = 0;
    for (ptrdiff_t tile = 0; tile < n_tiles; tile++)
        n_nonzero += count_bits(tiles[tile].nonzero + first, TILE);
    return is_sparse(n_nonzero, n_tiles * TILE * TILE, n_units);
}

static void add_dense_gradient(const tc_forest *forest, const tc_tile *tiles, ptrdiff_t n_tiles,
                               const real *marginals, ptrdiff_t first, int is_first_group,
                               tc_scratch scratch)
{
    const ptrdiff_t stride = forest->stride;
    ptrdiff_t *cell_at = scratch.offsets, *marginals_at = cell_at + n_tiles * TILE, n_used = 0;
    line *cells = scratch.factors;
    for (ptrdiff_t tile = 0; tile < n_tiles; tile++) {
        unsigned used = 0;
        for (int i = 0; i < TILE; i++) used |= tiles[tile].nonzero[first + i];
        transpose(((line *)tiles[tile].values)[first], TILE, cells[tile * TILE], TILE);
        for (int lane = 0; lane < TILE; lane++) {
            cell_at[n_used] = (tile * TILE + lane) * TILE;
            marginals_at[n_used] = (tile * TILE + lane) * stride;
            n_used += used >> lane & 1;
        }
    }
    if (is_first_group) memset(scratch.rows, 0, TILE * stride * sizeof(real));
    for (ptrdiff_t unit = 0; unit < forest->n_units; unit += TILE)
        dense_product(1, n_used, cells[0], 1, cell_at, marginals + unit, marginals_at,
                      (real *)scratch.rows + unit, stride);
}

/* scratch.rows[i][unit] = the sum over all tiles' rows of feature (first + i) times marginal. */
static void weight_gradient(const tc_forest *forest, const tc_batch *batch, ptrdiff_t first,
                            tc_scratch scratch)
{
    for (ptrdiff_t start = 0; start < batch->n_tiles; start += TC_TILE_GROUP) {
        const tc_tile *tiles = batch->tiles + start;
        const real *marginals = (const real *)batch->marginals + start * TILE * forest->stride;
        const ptrdiff_t n_tiles = smaller(TC_TILE_GROUP, batch->n_tiles - start);
        if (!are_sparse(tiles, n_tiles, first, forest->n_units)) {
            add_dense_gradient(forest, tiles, n_tiles, marginals, first, start == 0, scratch);
            continue;
        }
        terms lists[TILE];
        list_by_feature(tiles, n_tiles, first, forest->stride, scratch, lists);
        sparse_product(lists, marginals, forest->n_units, start ? scratch.rows : NULL,
                       forest->stride, NULL, scratch.rows, forest->stride);
    }
}

/* out[i] = the sum of feature (first + i) over the tiles' rows. */
NOT_INLINED void sum_features(const tc_tile *tiles, ptrdiff_t n_tiles, ptrdiff_t first, real *out)
{
    for (int i = 0; i < TILE; i += LANES) {
        vec sums[LANES], total = {0};
        EACH(j, LANES) sums[j] = splat(0);
        for (ptrdiff_t tile = 0; tile < n_tiles; tile++) {
            const line *values = (const line *)tiles[tile].values + first + i;
            EACH(j, LANES) EACH(v, VECTORS_PER_LINE) sums[j] += load_nth(values[j], v);
        }
        real square[LANES * LANES], by_lane[LANES * LANES];
        EACH(j, LANES) store_nth(square, j, sums[j]);
        transpose_square(square, LANES, by_lane, LANES);
        EACH(lane, LANES) total += load_nth(by_lane, lane);
        store(out + i, total);
    }
}

/* Such a step is linear in the rows' marginals, and so is the shift of the hidden bias. */
TC_INLINE int is_plain(const tc_optimizer *optimizer)
{
    return !optimizer->mean && !(optimizer->l1_penalty > 0 || optimizer->l2_penalty > 0);
}

/* out[row] = means . (x - means) over TILE features. */
static void weigh_rows(const tc_batch *batch, ptrdiff_t first, line *out)
{
    const real *means = (const real *)batch->feature_means + first;
    for (ptrdiff_t tile = 0; tile < batch->n_tiles; tile++) {
        const line *values = (const line *)batch->tiles[tile].values + first;
        vec sums[VECTORS_PER_LINE] = {0};
        EACH(i, TILE) EACH(v, VECTORS_PER_LINE)
            sums[v] += means[i] * (load_nth(values[i], v) - means[i]);
        EACH(v, VECTORS_PER_LINE) store_nth(out[tile], v, sums[v]);
    }
}

/* A plain step in one pass over the weights. Centring is one more term of a feature's gradient. */
static void ascend_sparse(const tc_forest *forest, const tc_batch *batch, real rate,
                          ptrdiff_t first, tc_scratch scratch)
{
    const real *means = (const real *)batch->feature_means + first, *marginals = batch->marginals;
    const real scale = rate / batch->n_rows;
    terms lists[TILE];
    list_by_feature(batch->tiles, batch->n_tiles, first, forest->stride, scratch, lists);
    for (int i = 0; i < TILE; i++) {
        lists[i].offsets[lists[i].n] = (const real *)batch->hidden_gradient - marginals;
        lists[i].factors[lists[i].n] = -means[i];
        lists[i].n += means[i] != 0;
    }
    sparse_product(lists, marginals, forest->n_units, NULL, 0, &scale,
                   (real *)forest->weights + first * forest->stride, forest->stride);
}

static void update_features(const tc_forest *forest, const tc_batch *batch,
                            const tc_optimizer *optimizer, ptrdiff_t first, tc_scratch scratch)
{
    const ptrdiff_t n = padded(forest->n_units), stride = forest->stride;
    const ptrdiff_t n_data = batch->n_data_tiles, n_samples = batch->n_tiles - n_data;
    const int is_penalised = optimizer->l1_penalty > 0 || optimizer->l2_penalty > 0;
    const real n_rows = (real)batch->n_rows, n_rows_seen = (real)batch->n_rows_seen;
    real *means = (real *)batch->feature_means + first, *shift = NULL;
    line in_data, in_model, bias_gradient;

    sum_features(batch->tiles, n_data, first, in_data);
    sum_features(batch->tiles + n_data, n_samples, first, in_model);
    EACH_LANE(i) {
        means[i] += (in_data[i] - n_rows * means[i]) / n_rows_seen;
        bias_gradient[i] = in_data[i] - in_model[i];
    }
    if (n_samples)
        ascend(forest, batch, optimizer, 0, (real *)forest->visible_bias + first, bias_gradient,
               TILE, NULL);

    if (is_plain(optimizer)) {
        weigh_rows(batch, first, (line *)batch->bias_shifts + first / TILE * batch->n_tiles);
        if (batch->n_tiles <= TC_TILE_GROUP &&
            are_sparse(batch->tiles, batch->n_tiles, first, forest->n_units)) {
            ascend_sparse(forest, batch, (real)optimizer->rate, first, scratch);
            return;
        }
    } else {
        shift = memset((real *)batch->bias_shifts + first / TILE * stride, 0, n * sizeof(real));
    }
    weight_gradient(forest, batch, first, scratch);
    for (int i = 0; i < smaller(TILE, forest->n_features - first); i++) {
        const centring centre = {means[i], batch->hidden_gradient, shift};
        const real *gradient = (real *)scratch.rows + i * stride;
        real *weights = (real *)forest->weights + (first + i) * stride;
        if (is_penalised) ascend(forest, batch, optimizer, 1, weights, gradient, n, &centre);
        else ascend(forest, batch, optimizer, 0, weights, gradient, n, &centre);
    }
}

/* Adds up what `weigh_rows` left, and subtracts the rows' marginals in those proportions. */
static void shift_by_rows(const tc_forest *forest, const tc_batch *batch, real rate)
{
    const ptrdiff_t n = padded(forest->n_units), n_blocks = padded(forest->n_features) / TILE;
    const line *parts = batch->bias_shifts;
    const real *marginals = batch->marginals;
    real *restrict bias = forest->hidden_bias, *restrict shift = batch->hidden_gradient;
    memset(shift, 0, n * sizeof(real));
    for (ptrdiff_t tile = 0; tile < batch->n_tiles; tile++) {
        const ptrdiff_t n_rows = smaller(TILE, batch->n_rows - tile % batch->n_data_tiles * TILE);
        line weights = {0};
        for (ptrdiff_t block = 0; block < n_blocks; block++)
            EACH_LANE(lane) weights[lane] += parts[block * batch->n_tiles + tile][lane];
        for (ptrdiff_t lane = 0; lane < n_rows; lane++) {
            const real *row = marginals + (tile * TILE + lane) * forest->stride;
            VECTORISED
            for (ptrdiff_t unit = 0; unit < n; unit++) shift[unit] += weights[lane] * row[unit];
        }
    }
    const real scale = rate / batch->n_rows;
    VECTORISED
    for (ptrdiff_t unit = 0; unit < n; unit++) bias[unit] -= scale * shift[unit];
}

static void update_hidden_bias(const tc_forest *forest, const tc_batch *batch,
                               const tc_optimizer *optimizer)
{
    const ptrdiff_t n = padded(forest->n_units);
    real *bias = forest->hidden_bias;
    ascend(forest, batch, optimizer, 0, bias, batch->hidden_gradient, n, NULL);
    if (is_plain(optimizer)) {
        shift_by_rows(forest, batch, (real)optimizer->rate);
        return;
    }
    for (ptrdiff_t first = 0; first < forest->n_features; first += TILE) {
        const real *shift = (const real *)batch->bias_shifts + first / TILE * forest->stride;
        VECTORISED
        for (ptrdiff_t unit = 0; unit < n; unit++) bias[unit] -= shift[unit];
    }
}

static void update_others(const tc_batch *batch, const tc_optimizer *optimizer, void *parameters,
                          const void *gradient, ptrdiff_t n)
{
    ascend(&(tc_forest){.weights = parameters}, batch, optimizer, 1, parameters, gradient, n, NULL);
}

TC_DEFINE(TYPED(tc_boltzmann64, tc_boltzmann32)) = {
    load_tile, load_columns, store_tile, up, up_from_terms, down, emit, free_energy, skip,
    draw_hidden, draw_visible, draw_base, sweep_missing, anneal, activate, differentiate,
    pull_back, drop, compare, sum_marginals, update_features, update_hidden_bias, update_others,
};
