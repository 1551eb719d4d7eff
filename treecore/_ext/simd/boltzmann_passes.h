/* The passes over the trees, and both halves of a Gibbs sweep. */
#ifndef TC_BOLTZMANN_PASSES_H
#define TC_BOLTZMANN_PASSES_H

#include "boltzmann_products.h"

/* out[unit][lane] = hidden_bias + weights . visible */
static void activate(const tc_forest *forest, tc_tile visible, line *out, tc_scratch scratch)
{
    /* The weights and cells of this many terms stay in L1 for both halves of a line of units. */
    enum { TERMS_PER_PASS = 128 };
    const ptrdiff_t n_features = forest->n_features, n_units = forest->n_units;
    const real *weights = forest->weights, *bias = forest->hidden_bias;
    ptrdiff_t *weight_at = scratch.offsets, *line_at = weight_at + n_features;
    ptrdiff_t n_used = list_used_columns(visible, n_features, forest->stride, weight_at, line_at);
    ptrdiff_t n_nonzero = count_bits(visible.nonzero, padded(n_features));

    if (is_sparse(n_nonzero, n_used * LANES, n_units)) {
        terms lists[LANES];
        list_by_lane(visible, n_features, forest->stride, scratch, lists);
        sparse_product(lists, weights, n_units, bias, 0, scratch.rows, forest->stride);
        for (ptrdiff_t unit = 0; unit < n_units; unit += LANES)
            transpose((real *)scratch.rows + unit, forest->stride, out[unit], LANES);
        return;
    }
    for (ptrdiff_t unit = 0; unit < padded(n_units); unit++)
        EACH_LANE(lane) out[unit][lane] = bias[unit];
    for (ptrdiff_t k = 0; k < n_used; k += TERMS_PER_PASS)
        for (ptrdiff_t unit = 0; unit < n_units; unit += LANES)
            dense_product(smaller(TERMS_PER_PASS, n_used - k), weights + unit, 1, weight_at + k,
                          visible.values, line_at + k, out[unit], LANES);
}

/* Replaces a unit's two scores by their softmax, and adds their log-sum-exp to its owner. */
TC_INLINE void choose_softly(real *restrict on, real *restrict off, real *restrict owner,
                             int needs_total)
{
    EACH_LANE(lane) {
        real z = on[lane] - off[lane], odds = lesser_odds(z);
        real likelier = 1 / (1 + odds), other = odds * likelier;
        if (needs_total) owner[lane] += larger(on[lane], off[lane]) + unit_log1p(odds);
        on[lane] = z > 0 ? likelier : other;
        off[lane] = z > 0 ? other : likelier;
    }
}

TC_INLINE void choose_best(real *restrict on, real *restrict off, real *restrict owner)
{
    EACH_LANE(lane) {
        real is_on = on[lane] >= off[lane] ? 1 : 0;
        owner[lane] += larger(on[lane], off[lane]);
        on[lane] = is_on;
        off[lane] = 1 - is_on;
    }
}

static void up(const tc_forest *forest, tc_tile visible, tc_pass pass, void *outcomes,
               tc_scratch scratch)
{
    const ptrdiff_t n_units = forest->n_units;
    line *on = outcomes, *off = on + n_units;
    activate(forest, visible, on, scratch);
    memset(off, 0, (n_units + 1) * sizeof(line));
    for (ptrdiff_t unit = n_units - 1; unit >= 0; unit--) {
        ptrdiff_t owner = forest->owner[unit];
        if (pass == TC_BEST_CHOICES) choose_best(on[unit], off[unit], on[owner]);
        else if (pass == TC_CHOICES && owner == 2 * n_units)
            choose_softly(on[unit], off[unit], on[owner], 0);
        else choose_softly(on[unit], off[unit], on[owner], 1);
    }
}

static void down(const tc_forest *forest, void *outcomes, int n_rows, double sign)
{
    const ptrdiff_t n_units = forest->n_units;
    line *on = outcomes, *off = on + n_units;
    fill_live_lanes(on[2 * n_units], n_rows, (real)sign);
    for (ptrdiff_t unit = 0; unit < n_units; unit++) {
        const real *reach = on[forest->owner[unit]];
        EACH_LANE(lane) {
            on[unit][lane] = flushed(on[unit][lane] * reach[lane]);
            off[unit][lane] = flushed(off[unit][lane] * reach[lane]);
        }
    }
}

static void free_energy(const tc_forest *forest, tc_tile visible, const void *outcomes, int n_rows,
                        void *out)
{
    const line *values = visible.values;
    const real *bias = forest->visible_bias;
    line total;
    memcpy(total, (const line *)outcomes + 2 * forest->n_units, sizeof total);
    for (ptrdiff_t feature = 0; feature < forest->n_features; feature++)
        EACH_LANE(lane) total[lane] += bias[feature] * values[feature][lane];
    for (int lane = 0; lane < n_rows; lane++) ((real *)out)[lane] = -total[lane];
}

/* A number in (0, 1], with steps of 2^-31 near 0. Callers compare it with the probability of the
 * less likely event, so rare events keep that resolution in float32 too. */
TC_INLINE real uniform(tc_noise *noise, int lane)
{
    uint32_t a = noise->words[0][lane], b = noise->words[1][lane];
    uint32_t c = noise->words[2][lane] ^ a, d = noise->words[3][lane] ^ b;
    int32_t bits = (int32_t)((a + noise->words[3][lane]) >> 1);
    noise->words[0][lane] = a ^ d;
    noise->words[1][lane] = b ^ c;
    noise->words[2][lane] = c ^ (b << 9);
    noise->words[3][lane] = d << 11 | d >> 21;
    return (real)bits * (real)0x1p-31 + (real)0x1p-32;
}

static void draw_hidden(const tc_forest *forest, const void *choices, int n_rows,
                        tc_noise *restrict noise, tc_tile hidden)
{
    const ptrdiff_t n_units = forest->n_units;
    const line *p_on = choices, *p_off = p_on + n_units;
    line *on = hidden.values, *off = on + n_units;
    fill_live_lanes(on[2 * n_units], n_rows, 1);
    for (ptrdiff_t unit = 0; unit < n_units; unit++) {
        const real *reached = on[forest->owner[unit]];
        EACH_LANE(lane) {
            real u = uniform(noise, lane), p = p_on[unit][lane], q = p_off[unit][lane];
            real margin = p < q ? p - u : u - q, here = reached[lane];
            real is_on = margin > 0 ? here : 0;
            on[unit][lane] = is_on;
            off[unit][lane] = here - is_on;
        }
    }
    mark_nonzero(hidden, 0, n_units);
}

static void draw_visible(const tc_forest *forest, tc_tile hidden, int n_rows,
                         tc_noise *restrict noise, tc_tile visible, tc_scratch scratch)
{
    const ptrdiff_t n_features = forest->n_features, stride = forest->stride;
    const real *weights = forest->weights, *bias = forest->visible_bias;
    ptrdiff_t *weight_at = scratch.offsets, *line_at = weight_at + forest->n_units;
    /* Most units of a deep tree are on none of the tile's paths. */
    ptrdiff_t n_used = list_used_columns(hidden, forest->n_units, 1, weight_at, line_at);
    line *values = visible.values, live;
    fill_live_lanes(live, n_rows, 1);

    for (ptrdiff_t first = 0; first < n_features; first += LANES) {
        for (ptrdiff_t feature = first; feature < first + LANES; feature++)
            EACH_LANE(lane) values[feature][lane] = bias[feature];
        dense_product(n_used, weights + first * stride, stride, weight_at, hidden.values, line_at,
                      values[first], LANES);
    }
    for (ptrdiff_t feature = 0; feature < n_features; feature++)
        EACH_LANE(lane) {
            real z = values[feature][lane], odds = lesser_odds(z), one = live[lane];
            real likelier = z > 0 ? one : 0;
            int is_rare = uniform(noise, lane) * (1 + odds) < odds;
            values[feature][lane] = is_rare ? one - likelier : likelier;
        }
    memset(values + n_features, 0, (padded(n_features) - n_features) * sizeof(line));
    mark_nonzero(visible, 0, padded(n_features));
}

#endif
