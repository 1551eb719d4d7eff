/* A tree as its explanations see it, and a tile of rows as the bits of a word.
 *
 * An edge is named after its child. The distinct features of a path are its slots, numbered from
 * the root down. A row passes an edge if it meets all tests of that edge's feature so far.
 */
#ifndef TC_PATHS_H
#define TC_PATHS_H

#include "simd/tree/node.h"

/* Columns are padded to a multiple of TC_ROW_PADDING rows, which is a whole number of vectors. */
enum { TC_WORD_ROWS = 64, TC_ROW_PADDING = 8 };

typedef struct {
    int32_t parent;
    int32_t n_slots; /* above this node */
    /* Of an inner node's feature: its place among those that the ensemble tests, its slot, and its
     * last edge above. If there is none, that is 0: the root, which every row passes. */
    int32_t column, slot, earlier;
} tc_step;

typedef struct {
    const tc_node *nodes;
    const int32_t *sets;
    const tc_step *steps;
    const double *shares; /* each edge's, of the weight of its parent; NULL until they are given */
    /* As in `Flat` of _nodes.pxd. */
    const double *values;
    const int32_t *starts, *outputs;
    int32_t n_nodes, width, depth, n_slots;
    int32_t first_output;
} tc_paths;

/* Cells or sums, by column. */
typedef struct {
    double *start;
    ptrdiff_t stride, n_rows;
} tc_columns;

/* A term is a feature or a pair, and its sum for output k is column `term * width + k`. A feature's
 * term is its column. `of_pairs` is NULL, or a table of each pair's term, or 0 if it has none. */
typedef struct {
    const int32_t *of_pairs;
    ptrdiff_t stride, width;
} tc_terms;

TC_INLINE uint64_t tc_first_bits(ptrdiff_t n)
{
    return n < 64 ? ((uint64_t)1 << n) - 1 : UINT64_MAX;
}

/* `edges` has each slot's last edge on the way to `from`. Make it so for `to`, whose parent is
 * `from` or above it. Over a walk in preorder, that is a constant cost for each node. */
TC_INLINE void tc_follow(const tc_step *steps, int32_t *edges, int32_t from, int32_t to)
{
    while (from != steps[to].parent) {
        from = steps[from].parent;
        edges[steps[from].slot] = steps[from].earlier;
    }
    edges[steps[from].slot] = to;
}

/* A leaf's values are the entries from its first to that of the next node. Some may be 0. */
TC_INLINE ptrdiff_t tc_first_entry(const tc_paths *tree, ptrdiff_t leaf)
{
    return tree->starts ? tree->starts[leaf] : leaf * tree->width;
}

TC_INLINE ptrdiff_t tc_output_of(const tc_paths *tree, ptrdiff_t leaf, ptrdiff_t entry)
{
    return tree->starts ? tree->outputs[entry] : entry - leaf * tree->width;
}

#endif
