#include "partition.h"

#include "simd/maths.h"

#define EACH_STATE(k) VECTORISED for (int k = 0; k < TC_PANEL; k++)

static void add(const double *x, ptrdiff_t n, double *restrict out)
{
    VECTORISED
    for (ptrdiff_t i = 0; i < n; i++) out[i] += x[i];
}

static int exponentiate(const double *x, ptrdiff_t n, double *out)
{
    int64_t n_within = 0;
#pragma omp simd reduction(+ : n_within)
    for (ptrdiff_t i = 0; i < n; i++) {
        n_within += fabs(x[i]) <= TC_MOST_TABULATED;
        out[i] = bounded_exp(x[i]);
    }
    return n_within == n;
}

static ptrdiff_t safe_span(const double *row, const double *largest, ptrdiff_t n)
{
    double top = 0;
#pragma omp simd reduction(max : top)
    for (ptrdiff_t j = 0; j < n; j++) top = larger(row[j] + largest[j], top);
    return (ptrdiff_t)(700 / (top + LN2));
}

static void add_softplus(const double *row, const double *panel, ptrdiff_t n, double *restrict out)
{
    for (ptrdiff_t j = 0; j < n; j++)
        EACH_STATE(k) {
            double z = row[j] + panel[j * TC_PANEL + k];
            out[k] += larger(z, 0) + unit_log1p(lesser_odds(z));
        }
}

static void add_log_product(const double *row, const double *panel, ptrdiff_t n, ptrdiff_t span,
                            double *restrict out)
{
    const uint64_t fraction = (1ULL << MANTISSA_BITS) - 1;
    double product[TC_PANEL];
    uint64_t doublings[TC_PANEL];
    EACH_STATE(k) {
        product[k] = 1;
        doublings[k] = 0;
    }
    for (ptrdiff_t first = 0; first < n; first += span) {
        const ptrdiff_t end = smaller(first + span, n);
        for (ptrdiff_t j = first; j < end; j++)
            EACH(k, TC_PANEL) product[k] *= 1 + row[j] * panel[j * TC_PANEL + k];
        /* Moving the exponent aside is exact, and brings the product back to [1, 2). */
        EACH_STATE(k) {
            uint64_t bits = to_bits(product[k]);
            doublings[k] += (bits >> MANTISSA_BITS) - EXPONENT_BIAS;
            product[k] = from_bits((bits & fraction) | to_bits(1));
        }
    }
    EACH_STATE(k) out[k] += from_integer(doublings[k], 0) * LN2 + unit_log1p(product[k] - 1);
}

/* n is a positive multiple of TC_PANEL. */
static double log_sum_exp(const double *x, ptrdiff_t n)
{
    double tops[TC_PANEL], sums[TC_PANEL] = {0}, top = -INFINITY, sum = 0;
    EACH_STATE(k) tops[k] = x[k];
    for (ptrdiff_t i = TC_PANEL; i < n; i += TC_PANEL)
        EACH_STATE(k) tops[k] = larger(tops[k], x[i + k]);
    for (int k = 0; k < TC_PANEL; k++) top = larger(top, tops[k]);
    for (ptrdiff_t i = 0; i < n; i += TC_PANEL)
        EACH_STATE(k) sums[k] += lesser_odds(x[i + k] - top);
    for (int k = 0; k < TC_PANEL; k++) sum += sums[k];
    return top + log(sum);
}

static void normalise(double *x, ptrdiff_t n, double log_total)
{
    VECTORISED
    for (ptrdiff_t i = 0; i < n; i++) x[i] = lesser_odds(x[i] - log_total);
}

static void add_means(const double *row, const double *panel, ptrdiff_t n, int tabulated,
                      const double *shares, double *restrict out)
{
    for (ptrdiff_t j = 0; j < n; j++, panel += TC_PANEL) {
        double sum = 0;
        if (tabulated) {
#pragma omp simd reduction(+ : sum)
            for (int k = 0; k < TC_PANEL; k++) {
                double odds = row[j] * panel[k];
                sum += shares[k] * (odds / (1 + odds));
            }
        } else {
#pragma omp simd reduction(+ : sum)
            for (int k = 0; k < TC_PANEL; k++) sum += shares[k] * logistic(row[j] + panel[k]);
        }
        out[j] += sum;
    }
}

TC_DEFINE(tc_partition) = {add,             exponentiate, safe_span, add_softplus,
                           add_log_product, log_sum_exp,  normalise, add_means};
