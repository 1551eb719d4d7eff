/* Shapley values by a tree's own weights, in one pass with a row in each lane.
 *
 * For each feature j of a path, a is 1 if the row passes and b is the product of the edges' shares
 * of their parents' weights. With f_j(t) = b + t (a - b) and g_j = (a - b) / f_j, a leaf of value v
 * gives feature i the integral over [0, 1] of v g_i C, where C is the product of all f_j.
 *
 * C is carried down at the points of a quadrature, and the sum H of v C comes back up. An edge adds
 * the integral of H (g after it - g before it), so a feature's repeated tests telescope. For a
 * pair, that is multiplied by the other feature's g. Nothing is divided by b, which may be 0.
 */
#ifndef TC_QUADRATURE_H
#define TC_QUADRATURE_H

#include "paths.h"

enum { TC_POINTS_A_PASS = 4, TC_OUTPUTS_A_PASS = 64 };

/* Some of the points of the quadrature, and some of a tree's outputs. */
typedef struct {
    const double *points, *weights;
    int n_points, first_output, n_outputs;
} tc_pass;

typedef struct {
    ptrdiff_t (*scratch_bytes)(ptrdiff_t depth, int n_outputs);
    void (*add)(const tc_paths *tree, const tc_pass *pass, const tc_terms *terms,
                const tc_columns *tile, const tc_columns *sums, void *scratch);
} tc_quadrature;

TC_DECLARE(tc_quadrature)

#endif
