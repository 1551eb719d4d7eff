/* A tile of at most TC_WORD_ROWS rows against one tree. `passes` has a word for each edge. */
#ifndef TC_TILES_H
#define TC_TILES_H

#include "paths.h"

enum { TC_MOST_TABLE_BITS = 15, TC_TILES_A_TABLE = 8 };

/* What a node's leaves give to a row. Bit i of the row's key says that it fails edges[i]. */
typedef struct {
    int32_t *edges;
    ptrdiff_t *targets; /* the column of the sums for each column of the answers */
    uint32_t *counts;   /* of the background, by key */
    double *answers;    /* by key, `stride` apart, and padded at the end by TC_ROW_PADDING */
    ptrdiff_t n_bits, n_columns, stride;
} tc_table;

/* A node that some rows are yet to visit. near[i] are those that fail at most i features. */
typedef struct {
    uint64_t near[3];
    int32_t node;
} tc_visit;

/* A walk's memory: a stack of depth + 2, a word for each node, and an edge for each slot. */
typedef struct {
    tc_visit *stack;
    uint64_t *passes;
    int32_t *edges;
} tc_trail;

/* These rows reach a leaf wherever on their line they pass an edge. */
typedef struct {
    uint64_t rows;
    int32_t leaf, edge;
} tc_crossing;

/* These rows' value for an output jumps at a point along a line. */
typedef struct {
    uint64_t rows;
    double size;
    int32_t point, output;
} tc_jump;

/* One output along the lines of a tile's rows: its value, and the moments up to `share`. */
typedef struct {
    double value[TC_WORD_ROWS], mean[TC_WORD_ROWS], squares[TC_WORD_ROWS];
    double share;
} tc_line;

typedef struct {
    /* For each leaf and slot, list the rows that fail no other slot, if there are any. Returns the
     * end of the list, after which one more entry may be written. */
    tc_crossing *(*find_crossings)(const tc_paths *tree, const tc_columns *tile, uint64_t rows,
                                   const tc_trail *trail, tc_crossing *found);
    void (*find_passes)(const tc_paths *tree, const tc_columns *tile, uint64_t *passes);
    void (*count_keys)(const tc_table *tables, ptrdiff_t n_tables, const uint64_t *passes,
                       ptrdiff_t n_rows);
    /* For up to TC_TILES_A_TABLE tiles, whose passes lie `n_nodes` apart. */
    void (*add_answers)(const tc_table *tables, ptrdiff_t n_tables, const uint64_t *passes,
                        ptrdiff_t n_nodes, const tc_columns *sums);
    /* From counts[leaf] on, add the rows that fail none of its slots, and then for each term of
     * patterns.h those that fail just that slot or pair. */
    void (*count_near_misses)(const tc_paths *tree, const tc_columns *tile, const tc_trail *trail,
                              uint32_t *const *counts);
    /* Add the rows to each leaf that they reach if they take both sides at the free columns. */
    void (*count_leaves)(const tc_paths *tree, const uint8_t *is_free, const tc_columns *tile,
                         uint64_t *stack, int64_t *counts);
    /* Add each output's sum over the rows of its variance along one feature. The jumps are in
     * order of their points, and shares[point] of the feature's values lie before a point. */
    void (*sum_variances)(const tc_jump *jumps, ptrdiff_t n_jumps, const double *shares,
                          tc_line *lines, ptrdiff_t width, double *sums);
} tc_tiles;

TC_DECLARE(tc_tiles)

#endif
