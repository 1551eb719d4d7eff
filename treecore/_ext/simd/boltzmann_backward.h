/* Back-propagation through the posterior probabilities of a forest, and through a linear head. */
#ifndef TC_BOLTZMANN_BACKWARD_H
#define TC_BOLTZMANN_BACKWARD_H

#include "boltzmann_chains.h"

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

static double compare(void *scores, ptrdiff_t n_outputs, int is_softmax, int n_rows,
                      tc_tile targets)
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
    for (int lane = 0; lane < n_rows; lane++) total += loss[lane];
    return total;
}

#endif
