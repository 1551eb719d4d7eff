/* The gains of many cuts of a node at once.
 *
 * For cut i, `left[i]` is the weight to its left and `sums[i]` a weighted sum over those rows.
 * `total` is the node's weight, and `mean` the sum over the whole node divided by it. The arrays of
 * cuts are padded (see rows.h), and are read and written up to the next whole vector.
 */
#ifndef TC_GAINS_H
#define TC_GAINS_H

#include "simd/dispatch.h"

typedef struct {
    double center; /* the mean, rounded; exactly the value if all are equal */
    double drift;  /* the mean of y - center, which is that rounding's error */
    double loss;   /* the sum of squared distances to the mean */
    int varies;
} tc_moments;

/* Each row's target and weight. Bytes, which stay in cache for eight times the rows, serve if they
 * are not NULL: `labels` for a y of 0 and 1, and multiples[counts[row]] for a weight. */
typedef struct {
    const double *y;
    const uint8_t *labels;
    const double *weights; /* NULL if all are 1 */
    const uint8_t *counts;
    const double *multiples;
} tc_row_values;

typedef struct {
    /* The moments of y, with weights w (NULL for 1) that sum to `total`. */
    tc_moments (*moments)(const double *y, const double *w, ptrdiff_t n, double total);
    /* sums[i] = carry + the sum of w[k] (y[rows[k]] - center) for k up to i. */
    void (*running_sums)(const uint32_t *rows, ptrdiff_t n, const double *y, const double *w,
                         double center, double carry, double *sums);
    /* w[i] = values[places[rows[i]]], and left[i] = carry + the sum of w[0..i]. Without `places`,
     * each row has its own value. Without `values`, weights are 1 and `w` is not written. */
    void (*running_weights)(const uint32_t *rows, ptrdiff_t n, const double *values,
                            const uint8_t *places, double carry, double *w, double *left);
    /* `left` and `sums` in one pass, for one output, from the weight and the sum in `before`.
     * Returns whether any squared-error gain may reach `bar`, which needs no division. */
    int (*running_squared)(const uint32_t *rows, ptrdiff_t n, const tc_row_values *data,
                           const tc_moments *moments, double total, double bar,
                           const double *before, double *left, double *sums);
    void (*add_squared)(const double *sums, const double *left, ptrdiff_t n, double total,
                        double mean, double *gains);
    /* The sums are of y - center. A cut with a side whose targets are all 0 gets -inf. */
    void (*add_poisson)(const double *sums, const double *left, ptrdiff_t n, double total,
                        double center, double mean, double *gains);
    /* Gini, from the sums of squared class weights on each side and in the node. */
    void (*add_gini)(const double *squares_left, const double *squares_right, const double *left,
                     ptrdiff_t n, double total, double squares, double *gains);
    /* out[i] += factor (f(part[i]) + f(whole - part[i]) - f(whole)), with f(x) = x ln x. */
    void (*add_split_entropy)(const double *part, ptrdiff_t n, double whole, double factor,
                              double *out);
    /* out[i] = f(a[i]) + f(b[i]). */
    void (*entropy_terms)(const double *a, const double *b, ptrdiff_t n, double *out);
    /* -inf if n is 0. */
    double (*largest)(const double *values, ptrdiff_t n);
    /* The place of the first value that is at least `bar`. There must be one. */
    ptrdiff_t (*first_at_least)(const double *values, double bar);
    /* The sum of min(a[i], b[i]). */
    double (*sum_of_smaller)(const double *a, const double *b, ptrdiff_t n);
} tc_gains;

TC_DECLARE(tc_gains)

#endif
