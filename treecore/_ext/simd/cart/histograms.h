/* A node's histograms of eight features at once, and upper bounds on what their cuts gain.
 *
 * A bin sums pairs of channels: (weight, weight x target), or the weights of classes 2p and 2p + 1.
 * In a tally, pair p is the weight of class p and its number of rows.
 *
 * The cells of a group of features are [pair][code][feature][2], so that a row adds a pair to each
 * feature in one instruction, and running sums over the codes have a feature in each lane.
 */
#ifndef TC_HISTOGRAMS_H
#define TC_HISTOGRAMS_H

#include "simd/dispatch.h"

enum { TC_GROUP = 8, TC_MOST_PAIRS = 32 };

typedef struct {
    const uint8_t *codes; /* [row][feature] */
    ptrdiff_t start;      /* of its cells, in a histogram of one pair */
    int n_codes;          /* missing cells have the last */
    int n_features;
    int has_missing;
    int categorical;
    int32_t features[TC_GROUP];
} tc_group;

typedef struct {
    const double *y; /* NULL for classes */
    const int32_t *labels;
    const double *weights; /* NULL if all are 1 */
    int n_pairs;
    int is_tally;
} tc_targets;

/* The node whose cuts are bounded. */
typedef struct {
    int n_pairs;
    int of_classes;
    int entropy; /* or else the squared error, which of classes is Gini */
    int is_tally; /* only of two classes, under entropy */
    double n_rows, fewest_rows; /* of a tally: in the node, and in a side that is not left out */
    double weight;
    double totals[2 * TC_MOST_PAIRS];
    double least; /* a cut with a lighter side is left out */
    double bar;   /* the best entropy gain so far: a bound below it need not be tight */
} tc_parent;

typedef struct {
    /* Add `sign` times the rows to the groups' cells, with targets measured from `center`.
     * Returns the greatest distance from it; 1 for classes. */
    double (*add_rows)(const tc_targets *targets, const uint32_t *rows, ptrdiff_t n, double center,
                       double sign, const tc_group *groups, ptrdiff_t n_groups, double *histogram);
    /* n is a multiple of 2 * TC_GROUP. */
    void (*subtract)(double *cells, const double *part, ptrdiff_t n);
    /* For each feature of a group, at least the gain of its best cut. */
    void (*bound)(const double *cells, int n_codes, int has_missing, tc_parent *parent,
                  double *bounds);
} tc_histograms;

TC_DECLARE(tc_histograms)

#endif
