/* Squared error and Gini over many outputs or classes, with those in the vector lanes.
 *
 * A channel's excess is its sum left of a cut, less that side's due share of the node's total. The
 * cut gains the sum of the squared excesses, times W / (L R). All arrays are padded: see rows.h.
 */
#ifndef TC_OUTPUTS_H
#define TC_OUTPUTS_H

#include "simd/dispatch.h"

typedef struct {
    const double *values; /* of item i, from values[i * stride] on */
    ptrdiff_t stride;
    ptrdiff_t width;
    /* If not 0, the values are labels, and each class has a row of `centers` and of `excess`. */
    ptrdiff_t n_classes;
    const double *centers;
    const double *totals; /* over the node, of weight x (value - center) */
    double weight;
    double *excess; /* of the items passed so far */
} tc_channels;

/* Rows of `centers` and `excess` are whole vectors at every level. */
static inline ptrdiff_t tc_padded(ptrdiff_t width) { return (width + 7) & -8; }

typedef struct {
    /* Of the rows of y (rows x width), with weights w (NULL for 1) that sum to `total`. Writes four
     * padded rows: the centers; the sums of w (y - center) and of w (y - center)²; and a number
     * that is 0 only where y is constant. Any `items` get (w, w (y - center)) of each row. */
    void (*moments)(const double *y, ptrdiff_t width, const uint32_t *rows, ptrdiff_t n,
                    const double *w, double total, double *out, double *items);
    /* The gain of the cut after each row, which weighs w[i] and has left[i] up to it. */
    void (*score_rows)(const tc_channels *channels, const uint32_t *rows, ptrdiff_t n,
                       const double *w, const double *left, double *gains);
    /* The same for bins, whose values are sums already and follow their weight. */
    void (*score_bins)(const tc_channels *channels, const uint32_t *bins, ptrdiff_t n,
                       const double *left, double *gains);
} tc_outputs;

TC_DECLARE(tc_outputs)

#endif
