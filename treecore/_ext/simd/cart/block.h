/* The nodes within a block of at most 64 rows, for one output under squared error or Gini.
 *
 * A node is a mask of the block's rows. A feature is sorted when a node first asks for it, and that
 * order serves all the node's descendants: no row moves again. The cuts of many features go into
 * one array and are scored together, so that vectors are full however few the rows are.
 */
#ifndef TC_BLOCK_H
#define TC_BLOCK_H

#include "simd/dispatch.h"

/* A code and a row of the block are sorted as one int32. */
enum { TC_BLOCK_ROWS = 64, TC_BLOCK_CODES = 1 << 25 };

/* A dense feature, and some of a block's rows in its order. What is not set once starts as 0. */
typedef struct {
    /* Set once. */
    const uint8_t *narrow; /* one of these two holds the codes */
    const uint32_t *wide;
    uint32_t missing_code;
    uint8_t categorical, has_penalty; /* the penalty on many levels: see subsets.pxi */
    /* Set by `search`. */
    uint64_t block, sorted;          /* which block's rows, and which of them */
    uint64_t taken, starts, missing; /* places: with a row, with a new code, with a missing cell */
    uint8_t row_at[TC_BLOCK_ROWS], place_of[TC_BLOCK_ROWS];
} tc_order;

typedef struct {
    /* Set once. */
    tc_order *orders; /* for each feature */
    int by_class;
    double tie; /* as in the summary of a large node */
    ptrdiff_t min_leaf_rows;
    /* Set for each block. */
    uint64_t number; /* from 1, and never used again */
    double min_leaf_weight;
    uint32_t rows[TC_BLOCK_ROWS];
    double weights[TC_BLOCK_ROWS], y[TC_BLOCK_ROWS];
    uint64_t classmates[TC_BLOCK_ROWS]; /* in place of y: the rows of the same class */
    /* Set by `summarize`. Two classes are scored as the mean of one's indicator. */
    uint64_t node;
    int n, n_classes;
    double weight, mean, loss, tolerance, drift, squares;
    double terms[TC_BLOCK_ROWS];  /* for each row, weight x its distance from about the mean */
    double totals[TC_BLOCK_ROWS]; /* for each class in the node */
    uint8_t class_of[TC_BLOCK_ROWS];
    /* If `listed` is the node: its rows, by their numbers in the block and in the table. */
    uint64_t listed;
    uint32_t members[TC_BLOCK_ROWS], member_rows[TC_BLOCK_ROWS];
} tc_row_block;

typedef struct {
    int32_t feature;
    int missing_left;
    uint32_t low_code, high_code;
    uint64_t left;
    int n_left;
    double score, penalty; /* they add up to the gain */
    /* Of a categorical feature: the node's levels, with those that go left first. */
    double left_weight;
    int n_levels, n_left_levels;
    uint32_t levels[TC_BLOCK_ROWS];
} tc_block_cut;

typedef struct {
    /* Make this the block's node, and tell whether its targets vary. */
    int (*summarize)(tc_row_block *block, uint64_t node);
    /* Replace `best` by the first of the best cuts of these features, if it scores more. Returns
     * whether any varies in the node. Levels are cut along the order of their means, so they need
     * a block that is not `by_class` and has no limit on leaves. */
    int (*search)(tc_row_block *block, const int32_t *features, ptrdiff_t n, tc_block_cut *best);
} tc_blocks;

TC_DECLARE(tc_blocks)

#endif
