/* With b = e^logit times the messages of a group's children, and F its factors:
 *
 *     up, children first:    message[a] = sum over x of F[a][x] b[x]
 *     down, parents first:   marginal[x] = b[x] sum over a of F[a][x] marginal[a] / message[a]
 *
 * Beliefs are rescaled by powers of 2, which is exact and leaves one logarithm for each state.
 */
#include "groups_bases.h"

enum { VECTORS = TC_PANEL / LANES };

typedef real line[TC_PANEL];

#define EACH_STATE(k) VECTORISED for (int k = 0; k < TC_PANEL; k++)
#define EACH_LEVEL(level, group) \
    for (ptrdiff_t level = groups->level_at[group]; level < groups->level_at[(group) + 1]; level++)

TC_INLINE ptrdiff_t count_levels(const tc_groups *groups, ptrdiff_t group)
{
    return groups->level_at[group + 1] - groups->level_at[group];
}

TC_INLINE double largest(const double *values)
{
    double top = -INFINITY;
#pragma omp simd reduction(max : top)
    for (int k = 0; k < TC_PANEL; k++) top = larger(values[k], top);
    return top;
}

static void tabulate(const tc_groups *groups, const double *row, const double *logits,
                     tc_panel panel)
{
    line *restrict terms = panel.terms, *restrict factors = panel.factors;
    for (ptrdiff_t group = 0; group < groups->n_groups; group++) {
        line top;
        EACH_STATE(k) top[k] = -INFINITY;
        EACH_LEVEL(level, group) EACH_STATE(k) {
            terms[level][k] = (real)(row[level] + logits[level * TC_PANEL + k]);
            top[k] = larger(terms[level][k], top[k]);
        }
        EACH_LEVEL(level, group) EACH_STATE(k)
            factors[level][k] = lesser_odds(terms[level][k] - top[k]);
        memcpy(terms[groups->level_at[groups->n_groups] + group], top, sizeof top);
    }
}

static double add_terms(tc_panel panel, const int32_t *lines, ptrdiff_t n, const double *scores,
                        double offset, double *out)
{
    const line *terms = panel.terms;
    vec sums[VECTORS] = {0};
    line total;
    for (ptrdiff_t i = 0; i < n; i++) EACH(v, VECTORS) sums[v] += load_nth(terms[lines[i]], v);
    EACH(v, VECTORS) store_nth(total, v, sums[v]);
    EACH_STATE(k) out[k] = scores[k] + offset + total[k];
    return largest(out);
}

static void believe(const tc_groups *groups, tc_free free, const double *evidence, tc_panel panel)
{
    const line *factors = panel.factors;
    line *restrict beliefs = panel.beliefs;
    for (ptrdiff_t i = 0; i < free.n; i++) EACH_LEVEL(level, free.groups[i]) {
        const real scale = (real)evidence[level];
        EACH_STATE(k) beliefs[level][k] = larger(factors[level][k] * scale, TINY);
    }
}

TC_INLINE void product_rows(const int n_out, const real *matrix, ptrdiff_t out_step,
                            ptrdiff_t in_step, ptrdiff_t n_in, const line *in, line *out)
{
    NOT_UNROLLED for (int first = 0; first < VECTORS; first += 2) {
        vec sums[4][2] = {0};
        for (ptrdiff_t j = 0; j < n_in; j++) EACH(i, n_out) EACH(v, 2)
            sums[i][v] += matrix[i * out_step + j * in_step] * load_nth(in[j], first + v);
        EACH(i, n_out) EACH(v, 2) store_nth(out[i], first + v, sums[i][v]);
    }
}

/* out[i] = sum over j of matrix[i * out_step + j * in_step] * in[j] */
NOT_INLINED void product(const real *matrix, ptrdiff_t out_step, ptrdiff_t in_step, ptrdiff_t n_out,
                         ptrdiff_t n_in, const line *in, line *out)
{
    ptrdiff_t i = 0;
    for (; i + 4 <= n_out; i += 4)
        product_rows(4, matrix + i * out_step, out_step, in_step, n_in, in, out + i);
    for (; i < n_out; i++)
        product_rows(1, matrix + i * out_step, out_step, in_step, n_in, in, out + i);
}

/* It is never 0. */
TC_INLINE void sum_lines(const line *lines, ptrdiff_t n, real *out)
{
    vec sums[VECTORS];
    EACH(v, VECTORS) sums[v] = splat(TINY * TINY);
    for (ptrdiff_t i = 0; i < n; i++) EACH(v, VECTORS) sums[v] += load_nth(lines[i], v);
    EACH(v, VECTORS) store_nth(out, v, sums[v]);
}

/* Multiplies n beliefs by a message, brings their sum into [1, 2), and counts the halvings. */
NOT_INLINED void absorb(line *restrict beliefs, const line *message, ptrdiff_t n,
                        real *restrict halvings)
{
    line scale;
    for (ptrdiff_t i = 0; i < n; i++) EACH_STATE(k) beliefs[i][k] *= message[i][k];
    sum_lines(beliefs, n, scale);
    EACH_STATE(k) {
        const real_bits exponent = to_bits(scale[k]) >> MANTISSA_BITS;
        halvings[k] += from_integer(exponent, EXPONENT_BIAS);
        scale[k] = from_bits((2 * EXPONENT_BIAS - exponent) << MANTISSA_BITS);
    }
    for (ptrdiff_t i = 0; i < n; i++)
        EACH_STATE(k) beliefs[i][k] = flushed(beliefs[i][k] * scale[k]);
}

static double climb(const tc_groups *groups, tc_free free, tc_panel panel, double *out)
{
    line *beliefs = panel.beliefs, total, halvings = {0}, sum;
    EACH_STATE(k) total[k] = 1;
    for (ptrdiff_t i = free.n - 1; i >= 0; i--) {
        const ptrdiff_t group = free.groups[i], parent = free.parents[i];
        const ptrdiff_t n = count_levels(groups, group);
        const line *own = beliefs + groups->level_at[group];
        if (parent < 0) {
            sum_lines(own, n, sum);
            absorb(&total, &sum, 1, halvings);
            continue;
        }
        line *message = (line *)panel.messages + groups->message_at[group];
        const real *factors = (const real *)groups->factors + groups->table_at[group];
        product(factors, n, 1, count_levels(groups, parent), n, own, message);
        absorb(beliefs + groups->level_at[parent], message, count_levels(groups, parent), halvings);
    }
    EACH_STATE(k) out[k] += halvings[k] * LN2 + unit_log1p(total[k] - 1);
    return largest(out);
}

static void descend(const tc_groups *groups, tc_free free, tc_panel panel, const double *weights,
                    double *sums)
{
    line *beliefs = panel.beliefs, pulls[4];
    for (ptrdiff_t i = 0; i < free.n; i++) {
        const ptrdiff_t group = free.groups[i], parent = free.parents[i];
        const ptrdiff_t n = count_levels(groups, group), first = groups->level_at[group];
        const ptrdiff_t n_above = parent < 0 ? 0 : count_levels(groups, parent);
        const real *factors = (const real *)groups->factors + groups->table_at[group];
        line *own = beliefs + first, *ratios = (line *)panel.messages + groups->message_at[group];
        if (parent < 0) {
            sum_lines(own, n, pulls[0]);
            EACH_STATE(k) pulls[0][k] = (real)weights[k] / pulls[0][k];
        }
        for (ptrdiff_t a = 0; a < n_above; a++) {
            const real *marginal = beliefs[groups->level_at[parent] + a];
            EACH_STATE(k) ratios[a][k] = marginal[k] / larger(ratios[a][k], TINY * TINY);
        }
        for (ptrdiff_t level = 0; level < n; level++) {
            if (parent >= 0 && level % 4 == 0)
                product(factors + level, 1, n, smaller(4, n - level), n_above, ratios, pulls);
            const real *pull = pulls[parent < 0 ? 0 : level % 4];
            vec sum = {0};
            EACH(v, VECTORS) {
                const vec marginal = load_nth(own[level], v) * load_nth(pull, v);
                store_nth(own[level], v, if_above(marginal, splat(TINY), marginal));
                sum += marginal;
            }
            sums[first + level] += sum_of_lanes(sum);
        }
    }
}

static void draw(const tc_groups *groups, tc_panel panel, const float *points, int32_t *levels)
{
    for (ptrdiff_t group = 0; group < groups->n_groups; group++) {
        const int32_t parent = groups->parent[group], n = (int32_t)count_levels(groups, group);
        const real *factors = (const real *)groups->factors + groups->table_at[group];
        line *own = (line *)panel.beliefs + groups->level_at[group], point;
        int32_t *restrict drawn = levels + group * TC_PANEL;
        for (int k = 0; parent >= 0 && k < TC_PANEL; k++) {
            const real *row = factors + levels[parent * TC_PANEL + k] * n;
            for (int32_t level = 0; level < n; level++) {
                own[level][k] *= row[level];
                KEEP_SCALAR
            }
        }
        for (int32_t level = 1; level < n; level++)
            EACH_STATE(k) own[level][k] += own[level - 1][k];
        EACH_STATE(k) {
            point[k] = points[group * TC_PANEL + k] * own[n - 1][k];
            drawn[k] = 0;
        }
        for (int32_t level = 0; level < n - 1; level++)
            EACH_STATE(k) drawn[k] += own[level][k] < point[k];
    }
}

static void exponentiate(const void *tables, ptrdiff_t n, void *factors)
{
    VECTORISED
    for (ptrdiff_t i = 0; i < n; i++)
        ((real *)factors)[i] = bounded_exp(larger(((const real *)tables)[i], LOG_TINY));
}

TC_DEFINE(TYPED(tc_beliefs64, tc_beliefs32)) = {
    tabulate, add_terms, believe, climb, descend, draw, exponentiate, transpose,
    expand, expand_table, contract_table, fold,
};
