/* Belief propagation over a tree of groups of columns, for TC_PANEL hidden states at once.
 *
 * Given the hidden state, the levels x of the groups weigh
 *
 *     prod over g of exp(logit[g][x[g]]) * factor[g][x[parent[g]]][x[g]]
 *
 * A line holds one number for each state, so a message is a small matrix times lines. A void
 * pointer points to numbers of the table's precision.
 */
#ifndef TC_GROUPS_H
#define TC_GROUPS_H

#include "simd/woods/partition.h"

/* Parents come first, and a root's is -1. The other arrays have the total as a last entry. */
typedef struct {
    ptrdiff_t n_groups;
    const int32_t *parent;
    const int32_t *level_at;   /* among the levels of all groups */
    const int32_t *message_at; /* a message has a line for each level of the parent */
    const int64_t *table_at;   /* a table is [parent's level][level] */
    void *factors;             /* the tables' exponentials, none above 1 */
} tc_groups;

/* The groups that are summed over, in order, and for each its parent if that is one of them. */
typedef struct {
    ptrdiff_t n;
    const int32_t *groups, *parents;
} tc_free;

typedef struct {
    void *terms;   /* lines: each level's logit, and then each group's largest */
    void *factors; /* lines: e^(logit - largest) */
    void *beliefs; /* lines, which may be the factors themselves */
    void *messages;
} tc_panel;

/* The features of each level of a group, as compressed rows, and the levels' shares in the data. */
typedef struct {
    ptrdiff_t n_levels, n_features, first_feature;
    const int32_t *starts, *features;
    const float *values, *shares;
} tc_basis;

typedef struct {
    /* Fill the terms and factors, for the logits row[level] + panel[level][state]. */
    void (*tabulate)(const tc_groups *, const double *row, const double *panel, tc_panel);
    /* out = scores + offset + the listed terms. Returns its largest. */
    double (*add_terms)(tc_panel, const int32_t *lines, ptrdiff_t n, const double *scores,
                        double offset, double *out);
    /* beliefs = factors * evidence[level] */
    void (*believe)(const tc_groups *, tc_free, const double *evidence, tc_panel);
    /* The upward pass. Adds the log of each state's total to `out`, and returns the largest. */
    double (*climb)(const tc_groups *, tc_free, tc_panel, double *out);
    /* After it, add the marginals of the states, each times its weight, to sums[level]. */
    void (*descend)(const tc_groups *, tc_free, tc_panel, const double *weights, double *sums);
    /* Or, if all groups are free, turn points[group][state] in (0, 1] into levels like them. */
    void (*draw)(const tc_groups *, tc_panel, const float *points, int32_t *levels);
    /* factors = e^tables, for n entries. */
    void (*exponentiate)(const void *tables, ptrdiff_t n, void *factors);
    void (*transpose)(const void *in, ptrdiff_t height, ptrdiff_t width, void *out);

    /* out[level][width] = basis . in[feature][width] */
    void (*expand)(tc_basis, const void *in, ptrdiff_t width, void *out);
    /* table[above's level][level] = centred above . coefficients . centred basis', and the
     * transpose of that map, which overwrites the table. `scratch` has room for two of the largest
     * product of a count of one's levels or features and one of the other's. */
    void (*expand_table)(tc_basis above, tc_basis, const void *coefficients, void *table,
                         void *scratch);
    void (*contract_table)(tc_basis above, tc_basis, void *table, void *coefficients,
                           void *scratch);
    /* Move each group's biases into its table, and the largest of each row of that to the parent's
     * biases. The weights stay the same, and no factor that matters is then near TINY. */
    void (*fold)(const tc_groups *, void *biases, void *tables);
} tc_beliefs;

typedef tc_beliefs tc_beliefs32, tc_beliefs64;
TC_DECLARE(tc_beliefs32)
TC_DECLARE(tc_beliefs64)

#endif
