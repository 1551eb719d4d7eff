#include "reconstruction.h"

#include "simd/maths.h"

typedef double block[TC_BLOCK];

#define VECTORS (TC_BLOCK / LANES)
#define EACH_COLUMN(j) VECTORISED for (int j = 0; j < TC_BLOCK; j++)

TC_INLINE void evaluate_with(int is_log_loss, const block *targets, const block *scores,
                             const int32_t *node, const block *steps, ptrdiff_t n_rows,
                             block *restrict gradients, block *restrict curvatures, double *losses)
{
    block sums = {0};
    for (ptrdiff_t row = 0; row < n_rows; row++) {
        const double *step = steps[node[row]];
        EACH_COLUMN(j) {
            double given = targets[row][j], z = scores[row][j] + step[j];
            double known = given == given ? 1 : 0, y = given == given ? given : 0;
            double g = z - y, h = 1, loss = 0.5 * g * g;
            if (is_log_loss) {
                double odds = lesser_odds(z), likelier = 1 / (1 + odds), other = odds * likelier;
                double miss = (z > 0 ? 1 : 0) - y;
                g = miss - copysign(other, z > 0 ? 1 : -1);
                h = other * likelier;
                loss = miss * z + unit_log1p(odds);
            }
            gradients[row][j] = known * g;
            curvatures[row][j] = known * h;
            sums[j] += known * loss;
        }
    }
    memcpy(losses, sums, sizeof sums);
}

static void evaluate(const double *targets, const double *scores, const int32_t *node,
                     const double *steps, ptrdiff_t n_rows, int is_log_loss, double *gradients,
                     double *curvatures, double *losses)
{
#define EVALUATE(kind)                                                                       \
    evaluate_with(kind, (const block *)targets, (const block *)scores, node,                 \
                  (const block *)steps, n_rows, (block *)gradients, (block *)curvatures, losses)
    if (is_log_loss) EVALUATE(1);
    else EVALUATE(0);
}

TC_INLINE void add_block(const double *from, double *to)
{
    EACH(v, VECTORS) add_to(to + v * LANES, load_nth(from, v));
}

static void commit(double *scores, const int32_t *node, const double *steps, ptrdiff_t n_rows)
{
    for (ptrdiff_t row = 0; row < n_rows; row++)
        add_block(steps + (ptrdiff_t)node[row] * TC_BLOCK, scores + row * TC_BLOCK);
}

static void project(const double *values, const double *restrict basis, ptrdiff_t n_rows,
                    double *restrict out)
{
    for (ptrdiff_t row = 0; row < n_rows; row++) {
        vec sums[VECTORS];
        EACH(v, VECTORS) sums[v] = load_nth(out + row * TC_BLOCK, v);
        EACH(j, TC_BLOCK) EACH(v, VECTORS)
            sums[v] += values[row * TC_BLOCK + j] * load_nth(basis + j * TC_BLOCK, v);
        EACH(v, VECTORS) store_nth(out + row * TC_BLOCK, v, sums[v]);
    }
}

static void accumulate(const double *values, const int32_t *rows, const int32_t *places,
                       ptrdiff_t n, double *histogram)
{
    for (ptrdiff_t i = 0; i < n; i++)
        add_block(values + (ptrdiff_t)rows[i] * TC_BLOCK,
                  histogram + (ptrdiff_t)places[i] * TC_BLOCK);
}

static void complete(double *histogram, ptrdiff_t n_bins, ptrdiff_t usual, const double *total)
{
    block others = {0};
    for (ptrdiff_t bin = 0; bin < n_bins; bin++) add_block(histogram + bin * TC_BLOCK, others);
    EACH_COLUMN(j) histogram[usual * TC_BLOCK + j] = total[j] - others[j];
}

TC_INLINE double score_side(const tc_scoring *scoring, const double *g, const double *h)
{
    const double l1 = scoring->l1_penalty, l2 = scoring->l2_penalty;
    block terms;
    if (scoring->rule == TC_SQUARE) {
        EACH_COLUMN(j) terms[j] = g[j] * g[j];
    } else {
        EACH_COLUMN(j) terms[j] = larger(fabs(g[j]) - l1, 0);
    }
    if (scoring->rule == TC_NEWTON) {
        EACH_COLUMN(j) terms[j] *= terms[j] / larger(h[j] + l2, scoring->least_curvature);
    }
    UNROLLED
    for (int half = TC_BLOCK / 2; half; half /= 2) {
        VECTORISED
        for (int j = 0; j < half; j++) terms[j] += terms[j + half];
    }
    return terms[0];
}

static void score_cuts(const tc_scoring *scoring, const double *g_bins, const double *h_bins,
                       const double *g_total, const double *h_total, const int32_t *counts,
                       ptrdiff_t n_bins, ptrdiff_t joined, double *sides)
{
    const int has_h = scoring->rule == TC_NEWTON;
    block g_left = {0}, h_left = {0}, g_right, h_right = {0};
    if (joined >= 0) add_block(g_bins + joined * TC_BLOCK, g_left);
    if (joined >= 0 && has_h) add_block(h_bins + joined * TC_BLOCK, h_left);
    for (ptrdiff_t bin = 0; bin < n_bins; bin++) {
        if (!counts[bin]) continue;
        EACH_COLUMN(j) g_right[j] = g_total[j] - (g_left[j] += g_bins[bin * TC_BLOCK + j]);
        if (has_h) {
            EACH_COLUMN(j) h_right[j] = h_total[j] - (h_left[j] += h_bins[bin * TC_BLOCK + j]);
        }
        sides[2 * bin] += score_side(scoring, g_left, h_left);
        sides[2 * bin + 1] += score_side(scoring, g_right, h_right);
    }
}

/* The 64 rows of a word stay in L1 for all masks. */
static void sum_masked(const double *gradients, const double *curvatures, const int32_t *rows,
                       const uint64_t *masks, ptrdiff_t n_words, ptrdiff_t n_masks, double *sums)
{
    memset(sums, 0, n_masks * 2 * sizeof(block));
    for (ptrdiff_t word = 0; word < n_words; word++, rows += 64)
        for (ptrdiff_t k = 0; k < n_masks; k++) {
            vec g[VECTORS] = {{0}}, h[VECTORS] = {{0}};
            for (uint64_t bits = masks[word * n_masks + k]; bits; bits &= bits - 1) {
                ptrdiff_t at = (ptrdiff_t)rows[__builtin_ctzll(bits)] * TC_BLOCK;
                EACH(v, VECTORS) g[v] += load_nth(gradients + at, v);
                EACH(v, VECTORS) h[v] += load_nth(curvatures + at, v);
            }
            double *out = sums + k * 2 * TC_BLOCK;
            EACH(v, VECTORS) add_to(out + v * LANES, g[v]);
            EACH(v, VECTORS) add_to(out + TC_BLOCK + v * LANES, h[v]);
        }
}

TC_DEFINE(tc_reconstruction) = {evaluate, commit,     project,   accumulate,
                                complete, score_cuts, sum_masked};
