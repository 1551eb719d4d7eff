/* The upward and downward passes over the trees. */
#ifndef TC_BOLTZMANN_PASSES_H
#define TC_BOLTZMANN_PASSES_H

#include "boltzmann_products.h"

static void activate(const tc_forest *forest, tc_tile visible, void *activations,
                     tc_scratch scratch)
{
    line *out = activations;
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

/* out[feature][lane] = bias (0 if NULL) + hidden . weights */
TC_INLINE void project_down(const tc_forest *forest, tc_tile hidden, const real *bias, line *out,
                            tc_scratch scratch)
{
    const ptrdiff_t stride = forest->stride;
    ptrdiff_t *weight_at = scratch.offsets, *line_at = weight_at + forest->n_units;
    /* Most units of a deep tree are on none of the tile's paths. */
    ptrdiff_t n_used = list_used_columns(hidden, forest->n_units, 1, weight_at, line_at);
    for (ptrdiff_t first = 0; first < forest->n_features; first += LANES) {
        for (ptrdiff_t feature = first; feature < first + LANES; feature++)
            EACH_LANE(lane) out[feature][lane] = bias ? bias[feature] : 0;
        const real *weights = (const real *)forest->weights + first * stride;
        if (8 * n_used >= 7 * forest->n_units)
            dense_product(forest->n_units, weights, stride, NULL, hidden.values, NULL, out[first],
                          LANES);
        else
            dense_product(n_used, weights, stride, weight_at, hidden.values, line_at, out[first],
                          LANES);
    }
}

/* Turns a coefficient of each unit's value into one of each outcome, in place. */
TC_INLINE void spread_to_outcomes(const tc_forest *forest, line *lines)
{
    memset(lines + forest->n_units, 0, (forest->n_units + 1) * sizeof(line));
    for (ptrdiff_t unit = 0; forest->opposite && unit < forest->n_units; unit++) {
        real *opposite = lines[forest->opposite[unit]];
        EACH_LANE(lane) opposite[lane] -= lines[unit][lane];
    }
}

/* The transpose of that: from the weight of each outcome, the value of each unit. */
TC_INLINE void gather_to_units(const tc_forest *forest, const line *outcomes, line *out)
{
    if (!forest->opposite && out != outcomes) memcpy(out, outcomes, forest->n_units * sizeof(line));
    for (ptrdiff_t unit = 0; forest->opposite && unit < forest->n_units; unit++) {
        const real *opposite = outcomes[forest->opposite[unit]];
        EACH_LANE(lane) out[unit][lane] = outcomes[unit][lane] - opposite[lane];
    }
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

/* The upward pass, from activations in the lines of the "on" outcomes. */
static void climb(const tc_forest *forest, tc_pass pass, line *on)
{
    const ptrdiff_t n_units = forest->n_units;
    line *off = on + n_units;
    spread_to_outcomes(forest, on);
    for (ptrdiff_t unit = n_units - 1; unit >= 0; unit--) {
        ptrdiff_t owner = forest->owner[unit];
        if (pass == TC_BEST_CHOICES) choose_best(on[unit], off[unit], on[owner]);
        else if (pass == TC_CHOICES && owner == 2 * n_units)
            choose_softly(on[unit], off[unit], on[owner], 0);
        else choose_softly(on[unit], off[unit], on[owner], 1);
    }
}

static void up(const tc_forest *forest, tc_tile visible, tc_pass pass, void *outcomes,
               tc_scratch scratch)
{
    activate(forest, visible, outcomes, scratch);
    climb(forest, pass, outcomes);
}

static void up_from_terms(const tc_forest *forest, const void *terms, ptrdiff_t n_terms,
                          void *outcomes)
{
    const ptrdiff_t n_units = forest->n_units;
    const real *bias = forest->hidden_bias;
    const line *term = terms;
    line *on = outcomes;
    for (ptrdiff_t unit = 0; unit < n_units; unit++) EACH_LANE(lane) on[unit][lane] = bias[unit];
    for (; n_terms; n_terms--, term += padded(n_units))
        for (ptrdiff_t unit = 0; unit < n_units; unit++)
            EACH_LANE(lane) on[unit][lane] += term[unit][lane];
    climb(forest, TC_CHOICES, on);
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

static void emit(const tc_forest *forest, const void *outcomes, const int32_t *columns,
                 ptrdiff_t n_columns, tc_tile out)
{
    line *values = out.values;
    if (!columns) gather_to_units(forest, outcomes, values);
    for (ptrdiff_t i = 0; columns && i < n_columns; i++)
        memcpy(values[i], (const line *)outcomes + columns[i], sizeof(line));
    if (out.nonzero) mark_nonzero(out, 0, n_columns);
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

#endif
