/* Trees of at most 256 leaves, with a row in each byte of a vector.
 *
 * Leaves are numbered from left to right, and a row holds the first leaf of the subtree that it is
 * in. Every inner node is visited once, in preorder. The rows that hold its first leaf are in it,
 * and those of them that go right take the first leaf of its right child. */
#ifndef TC_MASKS_H
#define TC_MASKS_H

#include "ranks.h"

enum {
    TC_MOST_MASK_LEAVES = 256,
    TC_CUTS_PER_BYTE = 255,
    TC_RANKS_PER_TABLE = 128,
    TC_TREES_PER_PASS = 4,
    TC_MOST_PASS_WIDTH = 4,
};

/* A tile is columns of TC_TILE_ROWS bytes, each at an offset. These are made from ranks. */
typedef struct {
    const tc_scale *scale;
    uint32_t offset;
    uint32_t first; /* the least rank that it tells apart */
    enum {
        TC_MISSING_RIGHT, /* rank - first, held within 0 and 255, less 128 */
        TC_MISSING_LEFT,  /* the same, but a missing cell counts as 0 */
        TC_BIT_OF_BYTE,   /* 1 << rank % 8 */
        TC_BYTE_OF_TABLE, /* (rank - first) / 8 if that is from 0 to 15; otherwise negative */
    } kind;
} tc_byte_column;

/* An inner node. But for the offset, each field is four copies of a byte. */
typedef struct {
    uint32_t offset, cut, first_leaf, right_leaf;
} tc_mask_node;

/* A test of categories. It fills a spare column with 0 for right and -1 for left. */
typedef struct {
    const uint8_t *goes_right; /* a bit for each rank */
    uint32_t offset;           /* of the TC_BIT_OF_BYTE, which each table's column follows */
    uint32_t n_tables;
} tc_mask_set;

typedef struct {
    const tc_mask_node *nodes;
    const tc_mask_set *sets;
    int32_t n_nodes, n_sets;
} tc_mask_tree;

typedef struct {
    /* From the tile's cells or else its finer ranks. Columns of one scale are adjacent in the list.
     * `bytes` starts at a cache line. */
    void (*fill)(const tc_byte_column *columns, ptrdiff_t n_columns, const tc_block *cells,
                 const tc_ranked_rows *finer, int8_t *bytes);
    /* The spare columns, one for each set, start at the offset `spare`. */
    void (*find_leaves)(const tc_mask_tree *tree, int8_t *bytes, uint32_t spare, uint8_t *leaves);
    /* Add, in order, the values of 1 or TC_TREES_PER_PASS trees: `width` numbers for each leaf. */
    void (*add)(const double *const *values, int n_trees, int width, const uint8_t *leaves,
                ptrdiff_t n_rows, double *sums, ptrdiff_t stride);
} tc_masks;

TC_DECLARE(tc_masks)

#endif
