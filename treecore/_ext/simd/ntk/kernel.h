/* Tiles of the tangent kernels.
 *
 * With z = (x, bias_scale) and c = 2 hardness^2, a row is mapped once to
 *
 *     slack = 1 / (1 + c |z|^2)        u = sqrt(c slack) z        so that |u|^2 + slack = 1.
 *
 * One split's share of an entry is then a function of the cosine u_x . u_y (split.h), and the
 * shape of the tree combines such shares (shape.h). An axis-aligned split does the same with
 * one coordinate of x, which it may draw (drawn.h). Every entry goes through the same operations in
 * the same order, so its bits do not depend on its place in a tile, and K(x, y) equals K(y, x).
 */
#ifndef TC_NTK_H
#define TC_NTK_H

#include "simd/dispatch.h"

enum {
    /* A multiple of the panel size of every level and type. */
    TC_NTK_TILE = 96,
    /* The most that one slot of the workspace takes, at any level. */
    TC_NTK_SLOT_BYTES = 4 * 3 * 64,
    /* What the table of drawn.h has beyond a slot for each axis. */
    TC_NTK_SPARE_SLOTS = 512,
    /* What a mapped row holds for each axis, and for each layer of a perceptron. */
    TC_NTK_AXIS_FIELDS = 4,
    TC_NTK_LAYER_FIELDS = 2,
};

enum { TC_NTK_OBLIQUE, TC_NTK_AXIS, TC_NTK_AXIS_INIT, TC_NTK_ERF, TC_NTK_RELU };
/* How the axes combine: a random one at each node, along given paths, or in all subsets. */
enum { TC_NTK_RANDOM, TC_NTK_PATHS, TC_NTK_SUBSETS };
enum { TC_NTK_VALUE, TC_NTK_BY_LOG_HARDNESS, TC_NTK_BY_LOG_BIAS };

/* The polynomial scale x^lead R(x), whose coefficients are the leaf masses. R is 1 if `count` is 0,
 * 1 / (2 - x) if it is negative, and otherwise the terms from `first` on. */
typedef struct {
    int64_t lead, first, count;
    double scale;
} tc_ntk_shape;

/* A step of Horner's rule: R = R x^step + mass. */
typedef struct {
    int64_t step;
    double mass;
} tc_ntk_term;

/* A split of a tree in preorder, and the mass of the leaves that hang from it. */
typedef struct {
    int64_t level, axis;
    double mass;
} tc_ntk_node;

typedef struct {
    int64_t feature;
    double probability;
} tc_ntk_axis;

typedef struct {
    int unit, combine, derivative, normalize;
    /* The largest subset, or the layers of a perceptron. */
    int depth;
    double hardness, bias_scale;
    /* The weights of the two shares in an entry, and of the nodes in the normalising diagonal. */
    double leaf_weight, node_weight, diagonal_node_weight;
    /* Each shape gives one layer of output. */
    ptrdiff_t n_shapes, n_nodes, n_axes;
    const tc_ntk_shape *shapes;
    const tc_ntk_term *terms;
    const tc_ntk_node *nodes;
    const tc_ntk_axis *axes;
    /* All that the functions of mix.h read. */
    const struct tc_mix *mix;
} tc_ntk_spec;

/* Mapped rows. The arrays start as zeros, and have room for `padded` rows, in whole panels. */
typedef struct {
    ptrdiff_t count, padded, n_features;
    /* u, in panels: [panel][feature, then the bias][row of the panel]. With TC_NTK_AXIS_INIT it is
     * sqrt(c) z, and TC_NTK_AXIS does not use it. */
    void *high;
    /* What rounding took from u. Written only for rows whose slack is small enough to need it. */
    void *low;
    void *slack;
    /* [panel][axis][field][row of the panel] */
    void *axes;
    /* [table][row]: two for each shape, which normalise its power and the rest; or one for the
     * output of a perceptron, then the fields of its layers. */
    void *scales;
    /* K(x, x) as [shape][row], in float64 for both types, and not padded. */
    double *diagonal;
} tc_ntk_rows;

/* Where a tile goes. Strides count entries; `mirror`, unless null, gets the transpose. */
typedef struct {
    void *out, *mirror;
    ptrdiff_t stride, layer_stride;
} tc_ntk_target;

/* `scratch` is aligned to 64 bytes. It holds TC_NTK_TILE^2 entries for each shape, then a slot for
 * each axis and each level of the paths or subsets, and one more. Axes that are drawn at random
 * also need two more tiles, TC_NTK_TILE int16s for each axis, and TC_NTK_SPARE_SLOTS. */
typedef struct {
    int panel_rows;
    /* Map one panel of the C-ordered X. Returns 0 if a row is too long for this type. */
    int (*map_panel)(const tc_ntk_spec *spec, const void *X, const tc_ntk_rows *rows,
                     ptrdiff_t panel, void *scratch);
    /* The tile whose corner is (row, column), both multiples of TC_NTK_TILE, cut off where the
     * rows end. It is left in `scratch`, and sent to `target`, if any. */
    void (*tile)(const tc_ntk_spec *spec, const tc_ntk_rows *left, ptrdiff_t row,
                 const tc_ntk_rows *right, ptrdiff_t column, void *scratch,
                 const tc_ntk_target *target);
    /* For each node of the paths, add to its 64 bytes of `sums` numbers whose total is
     * weight * sum(vector[j] * K[row, j]) over one tile's columns, where K is the kernel of an
     * oblivious tree on the path to that node. `vector` is padded with zeros. float64 only. */
    void (*add_forms)(const tc_ntk_spec *spec, const tc_ntk_rows *rows, ptrdiff_t row,
                      ptrdiff_t column, double weight, const double *vector, void *scratch,
                      double *sums);
} tc_ntk_functions;

typedef tc_ntk_functions tc_ntk32, tc_ntk64;

TC_DECLARE(tc_ntk32)
TC_DECLARE(tc_ntk64)

#endif
