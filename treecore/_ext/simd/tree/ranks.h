/* A cell's rank among the values at which an ensemble's tests of its column change their answer. */
#ifndef TC_RANKS_H
#define TC_RANKS_H

#include <string.h>

#include "walk.h"

/* Cells are ranked a tile of rows at a time. */
enum { TC_TILE_ROWS = 256 };

/* The edges are keys, rising, and the last is that of infinity. A cell's rank is the number of
 * edges below it, so a missing cell, and no other, has the rank `n_edges`. */
typedef struct {
    const int64_t *edges;
    uint32_t n_edges;
    int32_t feature;
    /* If the edges are some of another scale's: its place, and the rank for each of its ranks. */
    int32_t finer;
    const uint32_t *from_finer;
} tc_scale;

/* Rows of words, `rank << column_bits` for each scale. See links.h. */
typedef struct {
    uint32_t *words;
    ptrdiff_t n_rows, stride;
    int column_bits;
    int32_t column_mask;
} tc_ranked_rows;

/* An integer that orders as x does. The two zeros are equal, and NaN is last. */
TC_INLINE int64_t tc_key(double x)
{
    int64_t bits;
    x += 0.0;
    memcpy(&bits, &x, sizeof bits);
    return x != x ? INT64_MAX : bits < 0 ? bits ^ INT64_MAX : bits;
}

typedef struct {
    /* Both arrays have room for n rounded up to a multiple of 8. */
    void (*of_keys)(const tc_scale *scale, const int64_t *keys, ptrdiff_t n, uint32_t *ranks);
    /* Sets all TC_TILE_ROWS ranks: those past the tile's rows to 0. */
    void (*of_cells)(const tc_scale *scale, const tc_block *tile, uint32_t *ranks);
    /* The same, for a tile that is ranked on the finer scales. */
    void (*of_finer)(const tc_scale *scale, const tc_ranked_rows *tile, uint32_t *ranks);
} tc_ranks;

TC_DECLARE(tc_ranks)

#endif
