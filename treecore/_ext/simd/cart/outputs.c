#include "outputs.h"

#include "formulas.h"

/* Items that are taken together, so that running sums stay in registers between them. */
enum { TOGETHER = 4, ROWS_OF_MOMENTS = 8 };

enum { OF_ROWS, OF_LABELS, OF_BINS };

static void moments(const double *y, ptrdiff_t width, const uint32_t *rows, ptrdiff_t n,
                    const double *w, double total, double *out, double *items)
{
    const ptrdiff_t padded = tc_padded(width);
    double *centers = out, *sums = out + padded, *squares = sums + padded;
    double *spreads = squares + padded;
    /* Measured from the first row, so that equal values sum to exactly 0. */
    const double *first = y + rows[0] * width;
    memset(out, 0, 4 * padded * sizeof *out);
    for (ptrdiff_t start = 1; start < n; start += ROWS_OF_MOMENTS)
        for (ptrdiff_t k = 0; k < width; k += LANES) {
            vec sum = {0}, spread = {0};
            for (ptrdiff_t i = start; i < smaller(start + ROWS_OF_MOMENTS, n); i++) {
                vec distance = load(y + rows[i] * width + k) - load(first + k);
                sum += (w ? w[i] : 1) * distance;
                spread += magnitude(distance);
            }
            add_to(centers + k, sum);
            add_to(spreads + k, spread);
        }
    for (ptrdiff_t k = 0; k < width; k += LANES)
        store(centers + k, load(first + k) + load(centers + k) / total);
    for (ptrdiff_t start = 0; start < n; start += ROWS_OF_MOMENTS) {
        const ptrdiff_t end = smaller(start + ROWS_OF_MOMENTS, n);
        /* Backwards, as the last vector of an item spills over the start of the next ones. */
        for (ptrdiff_t k = round_up(width, LANES) - LANES; k >= 0; k -= LANES) {
            vec sum = {0}, square = {0};
            for (ptrdiff_t i = start; i < end; i++) {
                vec distance = load(y + rows[i] * width + k) - load(centers + k);
                vec term = (w ? w[i] : 1) * distance;
                sum += term;
                square += term * distance;
                if (items) store(items + i * (width + 1) + 1 + k, term);
            }
            add_to(sums + k, sum);
            add_to(squares + k, square);
        }
        for (ptrdiff_t i = start; items && i < end; i++) items[i * (width + 1)] = w ? w[i] : 1;
    }
}

/* Move `count` items to the left in one vector of channels, and add up the squared excesses. */
TC_INLINE void pass_lanes(const tc_channels *channels, const int kind, const int count,
                          const int is_last, const double *const *values, const double *weights,
                          const double *shares, ptrdiff_t label, ptrdiff_t k, vec *squares)
{
    static const double places[] = {0, 1, 2, 3, 4, 5, 6, 7};
    const ptrdiff_t at = label * tc_padded(channels->width) + k;
    const vec center = kind == OF_BINS ? splat(0) : load(channels->centers + at);
    const vec total = kind == OF_LABELS ? splat(0) : load(channels->totals + k);
    vec excess = load(channels->excess + at);
    EACH(i, count) {
        vec value = load(values[i] + k);
        if (kind == OF_LABELS)
            value = (vec)((vec_bits)(value == (double)label) & (vec_bits)splat(1));
        vec term = kind == OF_BINS ? value : weights[i] * (value - center);
        if (kind != OF_LABELS) term -= shares[i] * total;
        excess += is_last ? if_above(splat(channels->width - k), load(places), term) : term;
        squares[i] += excess * excess;
    }
    store(channels->excess + at, excess);
}

TC_INLINE void pass_items(const tc_channels *channels, const int kind, const int count,
                          const uint32_t *items, const double *w, double *out)
{
    const double *values[TOGETHER];
    double weights[TOGETHER], shares[TOGETHER];
    vec squares[TOGETHER];
    EACH(i, count) {
        values[i] = channels->values + items[i] * channels->stride;
        weights[i] = kind == OF_BINS ? values[i][-1] : w ? w[i] : 1;
        shares[i] = weights[i] * (1 / channels->weight);
        squares[i] = splat(0);
    }
    /* Two classes have opposite excesses, so one stands for both. */
    const int has_two = kind == OF_LABELS && channels->n_classes == 2;
    const ptrdiff_t n_labels = kind == OF_LABELS ? channels->n_classes : 1;
    for (ptrdiff_t label = has_two; label < n_labels; label++) {
        ptrdiff_t k = 0;
        for (; k + LANES < channels->width; k += LANES)
            pass_lanes(channels, kind, count, 0, values, weights, shares, label, k, squares);
        pass_lanes(channels, kind, count, 1, values, weights, shares, label, k, squares);
    }
    EACH(i, count) out[i] = (1 + has_two) * sum_of_lanes(squares[i]);
}

TC_INLINE void score(const tc_channels *given, const int kind, const uint32_t *items, ptrdiff_t n,
                     const double *w, const double *left, double *gains)
{
    const tc_channels channels = *given; /* a copy, which the stores cannot alias */
    ptrdiff_t i = 0;
    for (; i + TOGETHER <= n; i += TOGETHER)
        pass_items(&channels, kind, TOGETHER, items + i, w ? w + i : NULL, gains + i);
    for (; i < n; i++) pass_items(&channels, kind, 1, items + i, w ? w + i : NULL, gains + i);
    VECTORISED
    for (i = 0; i < round_up(n, LANES); i++)
        gains[i] *= squared_gain(1, left[i], channels.weight, 0);
}

static void score_rows(const tc_channels *channels, const uint32_t *rows, ptrdiff_t n,
                       const double *w, const double *left, double *gains)
{
    if (channels->n_classes)
        score(channels, OF_LABELS, rows, n, w, left, gains);
    else
        score(channels, OF_ROWS, rows, n, w, left, gains);
}

static void score_bins(const tc_channels *channels, const uint32_t *bins, ptrdiff_t n,
                       const double *left, double *gains)
{
    score(channels, OF_BINS, bins, n, NULL, left, gains);
}

TC_DEFINE(tc_outputs) = {moments, score_rows, score_bins};
