/* The kernel of an infinite forest that mixes architectures, and its gradient by the mix's tables.
 * treecore/ntk/infinite/_kernel.py has the formula, and says what the tables mean.
 *
 * It has the tiles of kernel.h, and so all the algebra on them. X is float64 for both types, and
 * the arrays of the mapped rows hold other things:
 *
 *     high    z of each number, then the code of each text
 *     low     the place of each number
 *     slack   its root, 1 / sqrt(1 + z . z)
 *     scales  for each oblique architecture, K(x, x)^(-1/2), and the slope of its log in z . z
 */
#ifndef TC_MIX_H
#define TC_MIX_H

#include "kernel.h"

typedef struct {
    double depth, weight;
} tc_mix_trees;

typedef struct tc_mix {
    ptrdiff_t n_numbers, n_texts, n_knots, n_axis, n_oblique;
    /* The column of X of each number, then of each text. */
    const int64_t *features;
    /* [number][knot], with at least two knots. */
    const double *knots;
    double *places;
    /* One for each number; two with one for each text; and a single one. */
    double *scales, *cuts, *lengths, *bias;
    /* The axis-aligned architectures, then the oblique ones. */
    tc_mix_trees *trees;
} tc_mix;

/* A tile's `scratch` holds two tiles. That of `pull_back` also holds a line of a tile for each
 * architecture and one more, and two for each feature. */
typedef struct {
    tc_ntk_functions tiles;
    /* Add to the tables of `gradient` the derivatives of sum(M[i, k] K[i, k]) over one panel's k.
     * M is symmetric, with a diagonal of zeros. float32 only. */
    void (*pull_back)(const tc_mix *mix, const double *X, const tc_ntk_rows *rows, const float *M,
                      ptrdiff_t panel, void *scratch, const tc_mix *gradient);
} tc_mix_functions;

typedef tc_mix_functions tc_mix32, tc_mix64;

TC_DECLARE(tc_mix32)
TC_DECLARE(tc_mix64)

#endif
