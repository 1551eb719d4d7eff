/* Row functions of Reconstruction Trees.
 *
 * Outputs are handled in blocks of TC_BLOCK columns, and every array here is one block of them:
 * [row][TC_BLOCK]. The objective is a sum over columns, so threads can share out the blocks.
 */
#ifndef TC_RECONSTRUCTION_H
#define TC_RECONSTRUCTION_H

#include "simd/dispatch.h"

enum { TC_BLOCK = 16 };

/* How the sums G and H of one side of a split are scored, column by column. */
typedef enum {
    TC_STEEPEST, /* |soft(G, l1)| */
    TC_NEWTON,   /* soft(G, l1)^2 / (H + l2) */
    TC_SQUARE    /* G^2, for sketches, which have no H */
} tc_rule;

typedef struct {
    tc_rule rule;
    double l1_penalty, l2_penalty, least_curvature;
} tc_scoring;

typedef struct {
    /* The losses by column, and their derivatives, at scores + steps[node[row]]. A target of NaN
     * has no loss. */
    void (*evaluate)(const double *targets, const double *scores, const int32_t *node,
                     const double *steps, ptrdiff_t n_rows, int is_log_loss, double *gradients,
                     double *curvatures, double *losses);
    /* scores += steps[node[row]] */
    void (*commit)(double *scores, const int32_t *node, const double *steps, ptrdiff_t n_rows);
    /* out += values . basis, where basis is [TC_BLOCK][TC_BLOCK]. */
    void (*project)(const double *values, const double *basis, ptrdiff_t n_rows, double *out);
    /* histogram[places[i]] += values[rows[i]] */
    void (*accumulate)(const double *values, const int32_t *rows, const int32_t *places,
                       ptrdiff_t n, double *histogram);
    /* Fill the empty bin `usual` of a histogram so that its bins add up to `total`. */
    void (*complete)(double *histogram, ptrdiff_t n_bins, ptrdiff_t usual, const double *total);
    /* For each bin with a count, add the scores of the bins up to it and of the rest to
     * sides[2 * bin] and sides[2 * bin + 1]. Bin `joined`, unless negative, is on the left too. */
    void (*score_cuts)(const tc_scoring *, const double *g_bins, const double *h_bins,
                       const double *g_total, const double *h_total, const int32_t *counts,
                       ptrdiff_t n_bins, ptrdiff_t joined, double *sides);
    /* sums[k][0 and 1] = the sums of both arrays over rows[i] where bit i of mask k is set. Masks
     * are interleaved: [word][k]. */
    void (*sum_masked)(const double *gradients, const double *curvatures, const int32_t *rows,
                       const uint64_t *masks, ptrdiff_t n_words, ptrdiff_t n_masks, double *sums);
} tc_reconstruction;

TC_DECLARE(tc_reconstruction)

#endif
