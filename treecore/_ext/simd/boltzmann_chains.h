/* Gibbs sweeps: plain, with some cells held, and tempered. */
#ifndef TC_BOLTZMANN_CHAINS_H
#define TC_BOLTZMANN_CHAINS_H

#include "boltzmann_passes.h"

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
    gather_to_units(forest, on, on);
    mark_nonzero(hidden, 0, n_units);
}

/* Replaces logits by bits. Where `given` is not negative, its value stands instead. */
TC_INLINE void draw_bits(ptrdiff_t n_features, const line *given, int n_rows,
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
static void climb_tempered(const tc_forest *forest, const line *activations, real beta, line *out,
                           double sign, double *log_weights)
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
