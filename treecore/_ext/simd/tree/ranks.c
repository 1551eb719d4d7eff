#include "ranks.h"

#include "simd/vector.h"

enum { SEARCHES = 8 };

/* Binary searches without branches, side by side so that their loads overlap. */
static void of_keys(const tc_scale *scale, const int64_t *keys, ptrdiff_t n, uint32_t *ranks)
{
    const int64_t *edges = scale->edges;
    const ptrdiff_t n_edges = scale->n_edges;
    for (ptrdiff_t first = 0; first < n; first += SEARCHES) {
        const int64_t *low[SEARCHES];
        EACH(i, SEARCHES) low[i] = edges;
        for (ptrdiff_t left = n_edges; left > 1; left -= left >> 1) {
            EACH(i, SEARCHES) {
                const int64_t *middle = low[i] + (left >> 1);
                low[i] = *middle < keys[first + i] ? middle : low[i];
            }
        }
        EACH(i, SEARCHES) {
            ranks[first + i] = (uint32_t)(low[i] - edges + (*low[i] < keys[first + i]));
            KEEP_SCALAR
        }
    }
}

static void of_cells(const tc_scale *scale, const tc_block *tile, uint32_t *ranks)
{
    double cells[TC_TILE_ROWS];
    int64_t keys[TC_TILE_ROWS];
    const char *column = tile->cells + scale->feature * tile->column_stride;
    const ptrdiff_t n = tile->n_rows, stride = tile->row_stride, padded = round_up(n, SEARCHES);
    if (tile->is_float32) {
        for (ptrdiff_t i = 0; i < n; i++) cells[i] = *(const float *)(column + i * stride);
    } else {
        for (ptrdiff_t i = 0; i < n; i++) cells[i] = *(const double *)(column + i * stride);
    }
    for (ptrdiff_t i = n; i < padded; i++) cells[i] = 0;
    VECTORISED
    for (ptrdiff_t i = 0; i < padded; i++) keys[i] = tc_key(cells[i]);
    of_keys(scale, keys, n, ranks);
    memset(ranks + n, 0, (TC_TILE_ROWS - n) * sizeof *ranks);
}

static void of_finer(const tc_scale *scale, const tc_ranked_rows *tile, uint32_t *restrict ranks)
{
    const uint32_t *words = tile->words + scale->finer, *table = scale->from_finer;
    const ptrdiff_t n = tile->n_rows, stride = tile->stride;
    const int bits = tile->column_bits;
    for (ptrdiff_t i = 0; i < n; i++) {
        ranks[i] = table[words[i * stride] >> bits];
        KEEP_SCALAR
    }
    memset(ranks + n, 0, (TC_TILE_ROWS - n) * sizeof *ranks);
}

TC_DEFINE(tc_ranks) = {of_keys, of_cells, of_finer};
