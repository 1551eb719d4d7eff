/* Finite ensembles of soft trees, one tree in each lane of a vector.
 *
 * All trees have one shape. A bundle is as many trees as a vector has lanes, and its parameters are
 *
 *     weights[feature, then the bias][split][lane]        then        leaves[leaf][output][lane].
 *
 * Going down gives each node's reach, and going up its value. The gradient by a split's
 * pre-activation is reach * (first child's value - second child's) * the gate's slope, so nothing
 * is ever divided by a gate. A row's results do not depend on the other rows of the call.
 */
#ifndef TC_SOFT_H
#define TC_SOFT_H

#include "simd/dispatch.h"

/* Places number the inner nodes, parents first, then the leaves, then one void whose value is 0. */
typedef struct {
    int32_t split, first, second;
} tc_soft_node;

typedef struct {
    /* `width` counts the features and the bias. */
    ptrdiff_t n_nodes, n_splits, n_leaves, n_outputs, width;
    const tc_soft_node *nodes;
    double hardness;
} tc_soft_model;

/* One bundle's view of a chunk of rows. */
typedef struct {
    ptrdiff_t n_rows;
    /* [row][feature, then bias_scale] */
    const void *X;
    void *parameters;
    /* Both [row][split][lane]. A gate is kept as its lesser side, with the sign of its argument. */
    void *gates, *slopes;
    /* Two vectors for each place, and one for each split. */
    void *scratch;
} tc_soft_pass;

typedef struct {
    /* With `adam` 0, a plain step of `rate` against the gradient. */
    int adam;
    double rate, keep, first_decay, second_decay, epsilon;
} tc_soft_step;

typedef struct {
    int lanes;
    /* Fill the gates and slopes, and write the sum over the bundle as out[row][output]. */
    void (*forward)(const tc_soft_model *model, const tc_soft_pass *pass, double *out);
    /* After `forward`: add the gradient of sum(errors * out). It overwrites the slopes with the
     * gradient by the pre-activations. If `reaches` is not null, it gets [row][leaf][lane], and
     * `gradient` is not touched. */
    void (*backward)(const tc_soft_model *model, const tc_soft_pass *pass, const double *errors,
                     void *gradient, void *reaches);
    /* Move the parameters where `mask` is 1, and clear the gradient. `moments` is twice as long. */
    void (*update)(const tc_soft_step *step, ptrdiff_t size, const void *mask, void *parameters,
                   void *gradient, void *moments);
} tc_soft_functions;

typedef tc_soft_functions tc_soft32, tc_soft64;

TC_DECLARE(tc_soft32)
TC_DECLARE(tc_soft64)

#endif
