#include "histograms.h"

#include "formulas.h"
#include "simd/maths.h"

enum { ROWS_AT_ONCE = 1024, AHEAD = 16, CODE_SIZE = 2 * TC_GROUP };

enum { MEAN, GINI, ENTROPY, TALLY };

typedef double pair __attribute__((vector_size(16), aligned(8), may_alias));

/* With `places`, each row has its own pair of channels. */
TC_INLINE void add_pairs(const tc_group *group, const int n_features, const uint32_t *rows,
                         ptrdiff_t n, ptrdiff_t n_readable, const pair *items,
                         const uint8_t *places, pair *cells)
{
    const uint8_t *codes = group->codes;
    const ptrdiff_t pair_size = group->n_codes * TC_GROUP;
    for (ptrdiff_t i = 0; i < n; i++) {
        if (i + AHEAD < n_readable) tc_prefetch(codes + (size_t)rows[i + AHEAD] * TC_GROUP);
        const uint8_t *own = codes + (size_t)rows[i] * TC_GROUP;
        pair(*by_code)[TC_GROUP] = (void *)(places ? cells + places[i] * pair_size : cells);
        const pair item = items[i];
        __asm__("" : "+r"(by_code)); /* or GCC adds up its two terms again for every feature */
        EACH(k, n_features) by_code[own[k]][k] += item;
    }
}

static double add_rows(const tc_targets *targets, const uint32_t *rows, ptrdiff_t n_rows,
                       double center, double sign, const tc_group *groups, ptrdiff_t n_groups,
                       double *histogram)
{
    const double *y = targets->y, *weights = targets->weights;
    const int32_t *labels = targets->labels;
    const pair sides[2] = {{sign, 0}, {0, sign}};
    pair items[ROWS_AT_ONCE];
    uint8_t places[ROWS_AT_ONCE];
    double reach = y ? 0 : 1;
    for (ptrdiff_t n; n_rows > 0; rows += n, n_rows -= n) {
        n = smaller(n_rows, ROWS_AT_ONCE);
        for (ptrdiff_t i = 0; i < n; i++) {
            double weight = weights ? weights[rows[i]] : 1;
            if (y) {
                double distance = y[rows[i]] - center;
                reach = larger(reach, fabs(distance));
                items[i] = (pair){1, distance} * (sign * weight);
            } else if (targets->is_tally) {
                items[i] = (pair){weight, 1} * sign;
                places[i] = (uint8_t)labels[rows[i]];
            } else {
                items[i] = sides[labels[rows[i]] & 1] * weight;
                places[i] = (uint8_t)(labels[rows[i]] >> 1);
            }
        }
        for (const tc_group *group = groups; group < groups + n_groups; group++) {
            pair *cells = (pair *)(histogram + group->start * targets->n_pairs);
            const int is_half = group->n_features <= TC_GROUP / 2;
            if (targets->n_pairs > 1 && !is_half)
                add_pairs(group, TC_GROUP, rows, n, n_rows, items, places, cells);
            else if (targets->n_pairs > 1)
                add_pairs(group, TC_GROUP / 2, rows, n, n_rows, items, places, cells);
            else if (!is_half)
                add_pairs(group, TC_GROUP, rows, n, n_rows, items, NULL, cells);
            else
                add_pairs(group, TC_GROUP / 2, rows, n, n_rows, items, NULL, cells);
        }
    }
    return reach;
}

static void subtract(double *cells, const double *part, ptrdiff_t n)
{
    for (ptrdiff_t i = 0; i < n; i += LANES) add_to(cells + i, -load(part + i));
}

/* One channel of the pairs in a and b. No number leaves its 128 bits, which is the cheapest
 * shuffle, so the lanes hold the features in the order of `feature_in`. */
#if LANES == 8
#define CHANNEL_FROM(c) ZIP_2(c), ZIP_2(2 + (c)), ZIP_2(4 + (c)), ZIP_2(6 + (c))
#elif LANES == 4
#define CHANNEL_FROM(c) ZIP_2(c), ZIP_2(2 + (c))
#else
#define CHANNEL_FROM(c) ZIP_2(c)
#endif
#ifdef __clang__
#define CHANNEL(a, b, c) __builtin_shufflevector(a, b, CHANNEL_FROM(c))
#else
#define CHANNEL(a, b, c) __builtin_shuffle(a, b, (vec_bits){CHANNEL_FROM(c)})
#endif

TC_INLINE int feature_in(int lane) { return lane / 2 + lane % 2 * (LANES / 2); }

#ifdef X86
#define smaller_lanes X86(min)
#else
TC_INLINE vec smaller_lanes(vec a, vec b) { return -larger_lanes(-a, -b); }
#endif

/* f(part) + f(whole - part), with f(x) = x ln x. */
TC_INLINE vec split_entropy(vec part, double whole)
{
    double terms[2 * LANES];
    store_nth(terms, 0, part);
    store_nth(terms, 1, whole - part);
    VECTORISED
    for (int i = 0; i < 2 * LANES; i++) terms[i] = x_log_x(terms[i]);
    return load_nth(terms, 0) + load_nth(terms, 1);
}

/* The entropy gains of one cut of each feature, from the weights of the classes on its left. */
NOT_INLINED vec entropy_gains(const tc_parent *parent, int n_channels, const vec *sums, vec left,
                              double loss)
{
    vec gains = loss - split_entropy(left, parent->weight);
    for (int k = 0; k < n_channels; k++)
        if (parent->totals[k] > 0) gains += split_entropy(sums[k], parent->totals[k]);
    return gains;
}

/* The bounds of LANES features, whose `missing` cells go left if that is not NULL.
 *
 * With L and R the weights of the sides, and e a channel's sum on the left less its due share, the
 * squared error gains Σ e² W / (L R). With each e² divided by the class's share that is Pearson's
 * χ², and entropy gains at most χ² (1 + t) / 2, where no class on either side falls short of its
 * due by more than a fraction t. Logarithms are taken only where this is above the bar. */
TC_INLINE vec bound_lanes(const double *cells, int n_codes, const double *missing,
                          tc_parent *parent, const int n_pairs, const int kind)
{
    const int entropy = kind >= ENTROPY, n_channels = kind == TALLY ? 2 : 2 * n_pairs;
    const double weight = parent->weight, least = parent->least;
    const double half = parent->n_rows / 2, leeway = half - parent->fewest_rows + 0.5;
    const ptrdiff_t pair_size = n_codes * CODE_SIZE;
    double totals[2 * TC_MOST_PAIRS], shares[2 * TC_MOST_PAIRS], scales[2 * TC_MOST_PAIRS];
    double loss = entropy ? x_log_x(weight) : 0;
    vec running[2 * TC_MOST_PAIRS], sums[2 * TC_MOST_PAIRS], top = {0};
    for (int k = 0; k < n_channels; k++) {
        totals[k] = parent->totals[k];
        shares[k] = totals[k] / weight;
        scales[k] = 1 / larger(shares[k], 1e-100);
        if (entropy) loss -= x_log_x(totals[k]);
    }
    for (int k = 0; k < 2 * n_pairs; k++)
        running[k] = missing ? load_nth(missing + k / 2 * pair_size, k % 2) : splat(0);
    for (int code = 0; code < n_codes - 1 - (missing != NULL); code++, cells += CODE_SIZE) {
        vec left = {0}, n_left = {0}, squares = {0}, shortfall = {0};
        for (int p = 0; p < n_pairs; p++) {
            vec a = running[2 * p] += load_nth(cells + p * pair_size, 0);
            vec b = running[2 * p + 1] += load_nth(cells + p * pair_size, 1);
            sums[kind == TALLY ? p : 2 * p] = CHANNEL(a, b, 0);
            if (kind == TALLY)
                n_left += CHANNEL(a, b, 1);
            else
                sums[2 * p + 1] = CHANNEL(a, b, 1);
        }
        for (int k = 0; k < (kind == MEAN ? 1 : n_channels); k++) {
            /* The bound on entropy holds for true weights, which rounding could leave. */
            if (entropy) sums[k] = smaller_lanes(larger_lanes(sums[k], splat(0)), splat(totals[k]));
            left = k ? left + sums[k] : sums[0];
        }
        for (int k = kind == MEAN; k < n_channels; k++) {
            vec excess = sums[k] - shares[k] * left, scaled = entropy ? excess * scales[k] : excess;
            squares += excess * scaled;
            shortfall = larger_lanes(shortfall, magnitude(scaled));
        }
        vec right = weight - left, inverse = 1 / (left * right);
        vec lighter = smaller_lanes(left, right);
        if (kind == TALLY) lighter = if_above(splat(leeway), magnitude(n_left - half), lighter);
        vec gains = squares * inverse * (entropy ? weight / 2 : weight);
        shortfall *= inverse * larger_lanes(left, right);
        if (entropy) gains += gains * smaller_lanes(shortfall, splat(1));
        gains = if_above(lighter, splat(least), gains);
        if (entropy && any_below(-gains, -parent->bar)) {
            vec copy[2 * TC_MOST_PAIRS]; /* so that the sums can stay in registers */
            for (int k = 0; k < n_channels; k++) copy[k] = sums[k];
            gains = entropy_gains(parent, n_channels, copy, left, loss);
            gains = if_above(lighter, splat(least), gains);
            EACH(lane, LANES) parent->bar = larger(parent->bar, gains[lane]);
        }
        top = larger_lanes(top, gains);
    }
    return top;
}

static void bound(const double *cells, int n_codes, int has_missing, tc_parent *parent,
                  double *bounds)
{
    const int n_pairs = parent->n_pairs;
    for (int first = 0; first < TC_GROUP; first += LANES, cells += 2 * LANES) {
        vec top = {0}, found;
        for (int side = 0; side <= has_missing; side++) {
            const double *missing = side ? cells + (n_codes - 1) * CODE_SIZE : NULL;
            if (!parent->of_classes)
                found = bound_lanes(cells, n_codes, missing, parent, 1, MEAN);
            else if (!parent->entropy)
                found = bound_lanes(cells, n_codes, missing, parent, n_pairs, GINI);
            else if (parent->is_tally)
                found = bound_lanes(cells, n_codes, missing, parent, 2, TALLY);
            else if (n_pairs == 1)
                found = bound_lanes(cells, n_codes, missing, parent, 1, ENTROPY);
            else
                found = bound_lanes(cells, n_codes, missing, parent, n_pairs, ENTROPY);
            top = larger_lanes(top, found);
        }
        EACH(lane, LANES) bounds[first + feature_in(lane)] = top[lane];
    }
}

TC_DEFINE(tc_histograms) = {add_rows, subtract, bound};
