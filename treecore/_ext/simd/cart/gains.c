#include "gains.h"

#include "formulas.h"
#include "simd/maths.h"

/* Cuts are taken this many at a time: a whole number of vectors at every level. */
enum { BLOCK = 8 };

TC_INLINE tc_moments moments_of(const double *y, const double *w, int weighted, ptrdiff_t n,
                                double total)
{
    /* Measured from the first value, so that equal values sum to exactly 0. */
    double first = y[0], sum = 0, spread = 0, drift = 0, squares = 0;
#pragma omp simd reduction(+ : sum, spread)
    for (ptrdiff_t i = 0; i < n; i++) {
        sum += (weighted ? w[i] : 1) * (y[i] - first);
        spread += fabs(y[i] - first);
    }
    if (spread == 0) return (tc_moments){first, 0, 0, 0};
    double center = first + sum / total;
#pragma omp simd reduction(+ : drift, squares)
    for (ptrdiff_t i = 0; i < n; i++) {
        double term = (weighted ? w[i] : 1) * (y[i] - center);
        drift += term;
        squares += term * (y[i] - center);
    }
    return (tc_moments){center, drift / total, larger(squares - drift * drift / total, 0), 1};
}

static tc_moments moments(const double *y, const double *w, ptrdiff_t n, double total)
{
    return w ? moments_of(y, w, 1, n, total) : moments_of(y, w, 0, n, total);
}

/* Four terms a step, so that the running sum waits for one addition in four. */
#define RUNNING(out, TERM)                                   \
    do {                                                     \
        ptrdiff_t i = 0;                                     \
        for (; i + 4 <= n; i += 4) {                         \
            double a = TERM(i), b = a + TERM(i + 1);         \
            double c = TERM(i + 2), d = c + TERM(i + 3);     \
            out[i] = carry + a;                              \
            out[i + 1] = carry + b;                          \
            out[i + 2] = out[i + 1] + c;                     \
            out[i + 3] = carry += b + d;                     \
        }                                                    \
        for (; i < n; i++) out[i] = carry += TERM(i);        \
    } while (0)

static void running_sums(const uint32_t *restrict rows, ptrdiff_t n, const double *restrict y,
                         const double *restrict w, double center, double carry,
                         double *restrict sums)
{
#define PLAIN(i) (y[rows[i]] - center)
#define WEIGHTED(i) (w[i] * PLAIN(i))
    if (w)
        RUNNING(sums, WEIGHTED);
    else
        RUNNING(sums, PLAIN);
}

static void running_weights(const uint32_t *restrict rows, ptrdiff_t n,
                            const double *restrict values, const uint8_t *restrict places,
                            double carry, double *restrict w, double *restrict left)
{
#define LISTED(i) (w[i] = values[places[rows[i]]])
#define OWN(i) (w[i] = values[rows[i]])
    static const double steps[BLOCK] = {1, 2, 3, 4, 5, 6, 7, 8};
    if (places)
        RUNNING(left, LISTED);
    else if (values)
        RUNNING(left, OWN);
    else
        for (ptrdiff_t i = 0; i < n; i += BLOCK, carry += BLOCK) {
            VECTORISED
            for (int k = 0; k < BLOCK; k++) left[i + k] = carry + steps[k];
        }
}

enum { EVEN, COUNTED, OWN_WEIGHTS };

TC_INLINE int running_squared_of(const uint32_t *rows, ptrdiff_t n, tc_row_values data,
                                 int weighing, int is_label, const tc_moments *moments,
                                 double total, double bar, const double *before,
                                 double *restrict left, double *restrict sums)
{
    const double center = moments->center, mean = moments->drift, term[2] = {-center, 1 - center};
    vec weight_before = splat(before[0]), sum_before = splat(before[1]);
    vec most = splat(-INFINITY);
    uint32_t last_rows[LANES];
    bar /= total;
    for (ptrdiff_t i = 0; i < n; i += LANES) {
        const uint32_t *now = rows + i;
        if (__builtin_expect(i + LANES > n, 0)) {
            EACH(k, LANES) last_rows[k] = rows[smaller(i + k, n - 1)];
            now = last_rows;
        }
#define WEIGHT(k) (weighing == COUNTED ? data.multiples[data.counts[now[k]]] : data.weights[now[k]])
#define TARGET(k) (is_label ? term[data.labels[now[k]]] : data.y[now[k]])
        vec w = weighing == EVEN ? splat(1) : (vec){BY_LANE(WEIGHT)}, y = {BY_LANE(TARGET)};
        vec sum = running_lanes(w * (is_label ? y : y - center), &sum_before);
        vec weight = running_lanes(w, &weight_before), excess = sum - mean * weight;
        store(left + i, weight), store(sums + i, sum);
        vec margin = excess * excess - bar * weight * (total - weight);
#define PLACE(k) k
        if (__builtin_expect(i + LANES > n, 0))
            margin = if_below((vec){BY_LANE(PLACE)}, n - i, margin, most);
        most = larger_lanes(margin, most);
    }
    return bar <= 0 || largest_lane(most) >= 0;
}

static int running_squared(const uint32_t *rows, ptrdiff_t n, const tc_row_values *data,
                           const tc_moments *moments, double total, double bar,
                           const double *before, double *left, double *sums)
{
#define WITH(weighing, is_label) \
    running_squared_of(rows, n, *data, weighing, is_label, moments, total, bar, before, left, sums)
    if (data->counts) return data->labels ? WITH(COUNTED, 1) : WITH(COUNTED, 0);
    if (data->weights) return data->labels ? WITH(OWN_WEIGHTS, 1) : WITH(OWN_WEIGHTS, 0);
    return data->labels ? WITH(EVEN, 1) : WITH(EVEN, 0);
}

static void add_squared(const double *sums, const double *left, ptrdiff_t n, double total,
                        double mean, double *gains)
{
    VECTORISED
    for (ptrdiff_t i = 0; i < round_up(n, BLOCK); i++)
        gains[i] += squared_gain(sums[i], left[i], total, mean);
}

/* (e + d) ln((e + d) / e) - d: a side's sum is d above the e that the node's mean would give it.
 * The logarithm is corrected for the rounding of 1 + d / e, as small d / e would be lost in it. */
TC_INLINE double deviance_drop(double expected, double excess)
{
    double ratio = excess / expected, grown = larger(1 + ratio, DBL_MIN);
    return (expected + excess) * logarithm(grown) + expected * (ratio - (grown - 1)) - excess;
}

static void add_poisson(const double *sums, const double *left, ptrdiff_t n, double total,
                        double center, double mean, double *gains)
{
    double level = center + mean, nothing = 1e-12 * level * total;
    VECTORISED
    for (ptrdiff_t i = 0; i < round_up(n, BLOCK); i++) {
        double excess = sums[i] - mean * left[i];
        double due_left = level * left[i], due_right = level * weight_beside(left[i], total);
        double gain = deviance_drop(due_left, excess) + deviance_drop(due_right, -excess);
        gains[i] += smaller(due_left + excess, due_right - excess) > nothing ? gain : -INFINITY;
    }
}

static void add_gini(const double *squares_left, const double *squares_right, const double *left,
                     ptrdiff_t n, double total, double squares, double *gains)
{
    double before = squares / total;
    VECTORISED
    for (ptrdiff_t i = 0; i < round_up(n, BLOCK); i++)
        gains[i] += gini_gain(squares_left[i], squares_right[i], left[i], total, before);
}

static void add_split_entropy(const double *part, ptrdiff_t n, double whole, double factor,
                              double *out)
{
    double before = x_log_x(whole);
    VECTORISED
    for (ptrdiff_t i = 0; i < round_up(n, BLOCK); i++)
        out[i] += factor * (x_log_x(part[i]) + x_log_x(whole - part[i]) - before);
}

static void entropy_terms(const double *a, const double *b, ptrdiff_t n, double *out)
{
    VECTORISED
    for (ptrdiff_t i = 0; i < round_up(n, BLOCK); i++) out[i] = x_log_x(a[i]) + x_log_x(b[i]);
}

static double largest(const double *values, ptrdiff_t n)
{
    double top[BLOCK];
    for (int k = 0; k < BLOCK; k++) top[k] = -INFINITY;
    for (ptrdiff_t i = 0; i < n; i += BLOCK) {
        VECTORISED
        for (ptrdiff_t k = 0; k < BLOCK; k++) {
            double value = values[i + k];
            top[k] = larger(i + k < n ? value : -INFINITY, top[k]);
        }
    }
    return larger(larger(larger(top[0], top[4]), larger(top[1], top[5])),
                  larger(larger(top[2], top[6]), larger(top[3], top[7])));
}

static double sum_of_smaller(const double *a, const double *b, ptrdiff_t n)
{
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (ptrdiff_t i = 0; i < n; i++) sum += smaller(a[i], b[i]);
    return sum;
}

TC_DEFINE(tc_gains) = {
    moments,  running_sums,      running_weights, running_squared, add_squared,    add_poisson,
    add_gini, add_split_entropy, entropy_terms,   largest,         first_at_least, sum_of_smaller,
};
