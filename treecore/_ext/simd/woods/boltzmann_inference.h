/* The upward and downward passes over the trees, and Gibbs sweeps: plain, with some cells held, and
 * tempered. */
#ifndef TC_BOLTZMANN_INFERENCE_H
#define TC_BOLTZMANN_INFERENCE_H

#include "boltzmann_tiles.h"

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

    if (is_sparse(n_nonzero, n_used * TILE, n_units)) {
        terms lists[TILE];
        list_by_lane(visible, n_features, forest->stride, scratch, lists);
        sparse_product(lists, weights, n_units, bias, 0, NULL, scratch.rows, forest->stride);
        for (ptrdiff_t unit = 0; unit < n_units; unit += TILE)
            transpose((real *)scratch.rows + unit, forest->stride, out[unit], TILE);
        return;
    }
    for (ptrdiff_t unit = 0; unit < padded(n_units); unit++)
        EACH_LANE(lane) out[unit][lane] = bias[unit];
    for (ptrdiff_t k = 0; k < n_used; k += TERMS_PER_PASS)
        for (ptrdiff_t unit = 0; unit < n_units; unit += TILE)
            dense_product(1, smaller(TERMS_PER_PASS, n_used - k), weights + unit, 1, weight_at + k,
                          visible.values, line_at + k, out[unit], TILE);
}

/* The features and units of a panel of weights, which stays in L1. */
enum { PANEL_FEATURES = 4 * TILE * 32 / REAL_BITS, PANEL_UNITS = 64 };

/* `project_down` for few nonzero cells. Once a panel is transposed, a row adds up its units. */
NOT_INLINED void project_sparse(const tc_forest *forest, tc_tile hidden, const real *bias,
                                line *out, tc_scratch scratch)
{
    const ptrdiff_t stride = forest->stride, n_units = padded(forest->n_units);
    _Alignas(64) real panel[PANEL_UNITS][PANEL_FEATURES], sums[TILE][PANEL_FEATURES];
    terms lists[TC_MOST_LISTED_UNITS / PANEL_UNITS][TILE];
    for (ptrdiff_t unit = 0; unit < n_units; unit += PANEL_UNITS) {
        const tc_tile part = {(line *)hidden.values + unit, hidden.nonzero + unit};
        list_by_lane(part, smaller(PANEL_UNITS, n_units - unit), PANEL_FEATURES, scratch,
                     lists[unit / PANEL_UNITS]);
        scratch.offsets += TILE * smaller(PANEL_UNITS, n_units - unit);
        scratch.factors = (line *)scratch.factors + smaller(PANEL_UNITS, n_units - unit);
    }
    for (ptrdiff_t first = 0; first < forest->n_features; first += PANEL_FEATURES) {
        const ptrdiff_t width = smaller(PANEL_FEATURES, padded(forest->n_features - first));
        for (ptrdiff_t unit = 0; unit < n_units; unit += PANEL_UNITS) {
            const real *weights = (const real *)forest->weights + first * stride + unit;
            const real *start = unit ? sums[0] : bias ? bias + first : NULL;
            for (ptrdiff_t i = 0; i < width; i += TILE)
                for (ptrdiff_t j = 0; j < smaller(PANEL_UNITS, n_units - unit); j += TILE)
                    transpose(weights + i * stride + j, stride, panel[j] + i, PANEL_FEATURES);
            sparse_product(lists[unit / PANEL_UNITS], panel[0], width, start,
                           unit ? PANEL_FEATURES : 0, NULL, sums[0], PANEL_FEATURES);
        }
        for (ptrdiff_t i = 0; i < width; i += TILE)
            transpose(sums[0] + i, PANEL_FEATURES, out[first + i], TILE);
    }
}

/* out[feature][lane] = bias (0 if NULL) + hidden . weights */
NOT_INLINED void project_down(const tc_forest *forest, tc_tile hidden, const real *bias, line *out,
                              tc_scratch scratch)
{
    const ptrdiff_t stride = forest->stride;
    ptrdiff_t *weight_at = scratch.offsets, *line_at = weight_at + forest->n_units;
    /* Most units of a deep tree are on none of the tile's paths. */
    ptrdiff_t n_used = list_used_columns(hidden, forest->n_units, 1, weight_at, line_at);
    /* In multiply-adds: a transposed weight costs about LANES / 2, and a listed cell 1.5. */
    const ptrdiff_t n_units = padded(forest->n_units);
    const ptrdiff_t n_cells = count_bits(hidden.nonzero, n_units);
    if ((n_units + 2 * TILE) * LANES / 2 + n_cells * 3 / 2 < n_used * TILE &&
        n_units <= TC_MOST_LISTED_UNITS) {
        project_sparse(forest, hidden, bias, out, scratch);
        return;
    }
    for (ptrdiff_t first = 0; first < forest->n_features; first += TILE) {
        for (ptrdiff_t feature = first; feature < first + TILE; feature++)
            EACH_LANE(lane) out[feature][lane] = bias ? bias[feature] : 0;
        const real *weights = (const real *)forest->weights + first * stride;
        if (8 * n_used >= 7 * forest->n_units)
            dense_product(0, forest->n_units, weights, stride, NULL, hidden.values, NULL,
                          out[first], TILE);
        else
            dense_product(1, n_used, weights, stride, weight_at, hidden.values, line_at,
                          out[first], TILE);
    }
}

/* Turns a coefficient of each unit's value into one of each outcome, in place. */
NOT_INLINED void spread_to_outcomes(const tc_forest *forest, line *lines)
{
    memset(lines + forest->n_units, 0, (forest->n_units + 1) * sizeof(line));
    for (ptrdiff_t unit = 0; forest->opposite && unit < forest->n_units; unit++) {
        real *opposite = lines[forest->opposite[unit]];
        EACH_LANE(lane) opposite[lane] -= lines[unit][lane];
    }
}

/* The transpose of that: from the weight of each outcome, the value of each unit. */
NOT_INLINED void gather_to_units(const tc_forest *forest, const line *outcomes, line *out)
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

static void skip(tc_noise *restrict noise, ptrdiff_t n)
{
    for (; n; n--) EACH_LANE(lane) uniform(noise, lane);
}

NOT_INLINED void draw_hidden(const tc_forest *forest, const void *choices, int n_rows,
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
    gather_to_units(forest, on, on);
    mark_nonzero(hidden, 0, n_units);
}

/* Replaces logits by bits. Where `given` is not negative, its value stands instead. */
NOT_INLINED void draw_bits(ptrdiff_t n_features, const line *given, int n_rows,
                           tc_noise *restrict noise, tc_tile visible)
{
    line *values = visible.values, live;
    fill_live_lanes(live, n_rows, 1);
    for (ptrdiff_t feature = 0; feature < n_features; feature++) {
        EACH_LANE(lane) {
            real z = values[feature][lane], odds = lesser_odds(z), one = live[lane];
            real likelier = z > 0 ? one : 0;
            int is_rare = uniform(noise, lane) * (1 + odds) < odds;
            values[feature][lane] = is_rare ? one - likelier : likelier;
        }
        if (!given) continue;
        EACH_LANE(lane) {
            real held = given[feature][lane], drawn = values[feature][lane];
            values[feature][lane] = held < 0 ? drawn : held;
        }
    }
    memset(values + n_features, 0, (padded(n_features) - n_features) * sizeof(line));
    mark_nonzero(visible, 0, padded(n_features));
}

static void draw_visible(const tc_forest *forest, tc_tile hidden, int n_rows,
                         tc_noise *restrict noise, tc_tile visible, tc_scratch scratch)
{
    project_down(forest, hidden, forest->visible_bias, visible.values, scratch);
    draw_bits(forest->n_features, NULL, n_rows, noise, visible);
}

static void draw_base(const tc_forest *forest, const void *logits, const void *given, int n_rows,
                      tc_noise *restrict noise, tc_tile visible)
{
    line *values = visible.values;
    for (ptrdiff_t feature = 0; feature < forest->n_features; feature++)
        EACH_LANE(lane) values[feature][lane] = ((const real *)logits)[feature];
    draw_bits(forest->n_features, given, n_rows, noise, visible);
}

static void sweep_missing(const tc_forest *forest, const void *given, int n_rows,
                          tc_noise *restrict noise, const tc_workspace *space, void *sums)
{
    line *logits = space->visible.values, *totals = sums;
    up(forest, space->visible, TC_CHOICES, space->outcomes, space->scratch);
    draw_hidden(forest, space->outcomes, n_rows, noise, space->hidden);
    project_down(forest, space->hidden, forest->visible_bias, logits, space->scratch);
    for (ptrdiff_t feature = 0; feature < forest->n_features; feature++)
        EACH_LANE(lane) totals[feature][lane] += logistic(logits[feature][lane]);
    draw_bits(forest->n_features, given, n_rows, noise, space->visible);
}

/* The upward pass at an inverse temperature. Adds sign times its total to `log_weights`. */
NOT_INLINED void climb_tempered(const tc_forest *forest, const line *activations, real beta,
                                line *out, double sign, double *log_weights)
{
    for (ptrdiff_t unit = 0; unit < forest->n_units; unit++)
        EACH_LANE(lane) out[unit][lane] = beta * activations[unit][lane];
    climb(forest, TC_CHOICES_AND_TOTAL, out);
    EACH_LANE(lane) log_weights[lane] += sign * out[2 * forest->n_units][lane];
}

static void anneal(const tc_forest *forest, const void *base_logits, double before, double after,
                   int n_rows, tc_noise *restrict noise, const tc_workspace *space,
                   double *log_weights)
{
    const real *base = base_logits, *bias = forest->visible_bias, beta = (real)after;
    line *values = space->visible.values, *activations = space->hidden.values, gain = {0};
    for (ptrdiff_t feature = 0; feature < forest->n_features; feature++)
        EACH_LANE(lane) gain[lane] += (bias[feature] - base[feature]) * values[feature][lane];
    EACH_LANE(lane) log_weights[lane] += (after - before) * gain[lane];

    activate(forest, space->visible, activations, space->scratch);
    /* At 0 the total is the log of the number of hidden states, which is a term of log Z too. */
    if (before > 0)
        climb_tempered(forest, activations, (real)before, space->outcomes, -1, log_weights);
    climb_tempered(forest, activations, beta, space->outcomes, 1, log_weights);

    draw_hidden(forest, space->outcomes, n_rows, noise, space->hidden);
    project_down(forest, space->hidden, bias, values, space->scratch);
    for (ptrdiff_t feature = 0; feature < forest->n_features; feature++)
        EACH_LANE(lane)
            values[feature][lane] = beta * values[feature][lane] + (1 - beta) * base[feature];
    draw_bits(forest->n_features, NULL, n_rows, noise, space->visible);
}

#endif
