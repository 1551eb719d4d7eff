/* Context CART's screening: tables of pairs of features, and parities of triples. */
#ifndef TC_CONTEXT_H
#define TC_CONTEXT_H

#include "simd/dispatch.h"

/* A feature's code is an octile, or TC_OCTILES if it is missing. One anchor feature is paired
 * with TC_PARTNERS others at once, which are the lanes of every vector. Their tables are one array
 * of shape (anchor's code, channel, partner's code, partner). */
enum {
    TC_OCTILES = 8,
    TC_PARTNERS = 8,
    TC_TABLE_ROW = (TC_OCTILES + 1) * TC_PARTNERS,
    TC_LANES = 8,
};

typedef struct {
    ptrdiff_t n_channels;
    ptrdiff_t n_weights;    /* the first channels, which add up to a cell's weight */
    ptrdiff_t first_scored; /* the channels from here on are the target's sums */
    ptrdiff_t n_codes;      /* TC_OCTILES, and one more if anything is missing */
    double v, L;            /* of the penalty: see influence/sweep.pxi */
} tc_screen;

/* Row i has the amount amounts[i] * ((channels[i] == channel) - share), or amounts[i] if there
 * are no channels. */
typedef struct {
    const double *amounts;
    const int32_t *channels;
    int32_t channel;
    double share;
} tc_residuals;

typedef struct {
    /* Add amounts[i] to channel channels[i] of row i's cells; to channel 0 if that is NULL. */
    void (*add_rows)(const uint8_t *anchor, const uint8_t *const *partners, ptrdiff_t n_partners,
                     const int32_t *channels, const double *amounts, ptrdiff_t n,
                     ptrdiff_t n_channels, double *tables);
    /* For each partner, the best penalised gain of a cut between octiles, missing values right.
     * The first `n_lines` codes of the other feature are lines, `span` of them as one; a last code
     * that is left over is a line of its own. */
    void (*score_lines)(const double *tables, const tc_screen *screen, int cuts_anchor,
                        ptrdiff_t n_lines, int span, double *scores);
    /* Bit i of signs[word * stride] is whether row 64 word + i is in the upper half or missing. */
    void (*pack_signs)(const uint8_t *codes, ptrdiff_t n, ptrdiff_t stride, uint64_t *signs);
    /* For a < b < c < d, add to sums[b * stride + c] the residuals of one word of rows, each with
     * the product of the three features' signs. `stride` is a multiple of TC_LANES; other entries
     * of those rows of `sums` may change too. */
    void (*add_parities)(const uint64_t *signs, const tc_residuals *residuals, ptrdiff_t first_row,
                         ptrdiff_t n_rows, ptrdiff_t a, ptrdiff_t d, ptrdiff_t stride,
                         double *sums);
} tc_context;

TC_DECLARE(tc_context)

#endif
