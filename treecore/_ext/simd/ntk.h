/* Tiles of the tree tangent kernel.
 *
 * With z = (x, bias_scale) and c = 2 hardness^2, a row is mapped once to
 *
 *     slack = 1 / (1 + c |z|^2)        u = sqrt(c slack) z        so that |u|^2 + slack = 1.
 *
 * An entry is then a function of the cosine u_x . u_y. Every entry goes through the same
 * operations in the same order, so its bits do not depend on its place in a tile, and K(x, y)
 * equals K(y, x).
 */
#ifndef TC_NTK_H
#define TC_NTK_H

#include "dispatch.h"

/* A multiple of the panel size of every level and type. */
enum { TC_NTK_TILE = 96 };

typedef struct {
    double hardness, bias_scale;
    int depth, normalize;
} tc_ntk_spec;

/* Mapped rows. The arrays start as zeros, and have room for a whole number of panels. */
typedef struct {
    ptrdiff_t count, n_features;
    /* u, in panels: [panel][feature, then the bias][row of the panel]. */
    void *high;
    /* What rounding took from u. Written only for rows whose slack is small enough to need it. */
    void *low;
    void *slack;
    /* The diagonal is base^(depth - 1) * factor. These hold 1 / sqrt of each. */
    void *base_scale, *factor_scale;
    /* K(x, x), in float64 for both types. */
    double *diagonal;
} tc_ntk_rows;

/* Where a tile goes. Strides count entries; `mirror`, unless null, gets the transpose. */
typedef struct {
    void *out, *mirror;
    ptrdiff_t stride;
} tc_ntk_target;

typedef struct {
    int panel_rows;
    /* Map one panel of the C-ordered X. Returns 0 if the slack of a row would underflow. */
    int (*map_panel)(const tc_ntk_spec *spec, const void *X, const tc_ntk_rows *rows,
                     ptrdiff_t panel);
    /* The tile whose corner is (row, column), both multiples of TC_NTK_TILE, cut off where the
     * rows end. It is left in `scratch`, of TC_NTK_TILE^2 entries, and sent to `target`, if any. */
    void (*tile)(const tc_ntk_spec *spec, const tc_ntk_rows *left, ptrdiff_t row,
                 const tc_ntk_rows *right, ptrdiff_t column, void *scratch,
                 const tc_ntk_target *target);
} tc_ntk_functions;

typedef tc_ntk_functions tc_ntk32, tc_ntk64;

TC_DECLARE(tc_ntk32)
TC_DECLARE(tc_ntk64)

#endif
