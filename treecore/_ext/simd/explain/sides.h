/* The rule of node.h, for a tile of rows at once. */
#ifndef TC_SIDES_H
#define TC_SIDES_H

#include "paths.h"
#include "simd/vector.h"

TC_INLINE uint64_t above(const double *x, ptrdiff_t n, double threshold, int missing_left)
{
    uint64_t bits = 0;
    if (missing_left) {
        for (int i = 0; i < n; i += LANES)
            bits |= (uint64_t)bits_below(splat(threshold), load(x + i), 0) << i;
        return bits;
    }
    for (int i = 0; i < n; i += LANES)
        bits |= (uint64_t)bits_below(load(x + i), splat(threshold), 1) << i;
    return ~bits;
}

NOT_INLINED uint64_t right_of_set(const tc_node *node, const int32_t *sets, const double *x,
                                  ptrdiff_t n)
{
    uint64_t bits = 0;
    if (node->test & TC_SET_IS_LIST) {
        for (int i = 0; i < n; i++) bits |= (uint64_t)tc_goes_right(node, sets, x[i], 1) << i;
        return bits;
    }
    /* Two codes that no mask has stand for any other level and for a missing cell. */
    enum { OTHER = 62, MISSING = 63 };
    uint64_t right = (uint64_t)node->threshold, is_right[TC_WORD_ROWS];
    right = (node->test & TC_SET_GOES_RIGHT ? right : ~right) & tc_first_bits(MISSING);
    right |= (uint64_t)!(node->test >> TC_MISSING_LEFT_SHIFT) << MISSING;
    n = round_up(n, TC_ROW_PADDING);
    VECTORISED
    for (ptrdiff_t i = 0; i < n; i++) {
        double code = ((x[i] >= 0) & (x[i] < TC_MASK_CODES)) ? x[i] : OTHER;
        is_right[i] = right >> (uint64_t)(int32_t)(x[i] == x[i] ? code : MISSING);
    }
    for (int i = 0; i < n; i += LANES)
        bits |= (uint64_t)bits_without((vec_bits)load((const double *)is_right + i), 1) << i;
    return ~bits;
}

/* The rows that go right at an inner node. Bits past the tile's rows mean nothing. */
TC_INLINE uint64_t right_rows(const tc_paths *tree, int32_t at, const tc_columns *tile)
{
    const tc_node *node = tree->nodes + at;
    const double *x = tile->start + tree->steps[at].column * tile->stride;
    if (node->test & (TC_SET_IS_MASK | TC_SET_IS_LIST))
        return right_of_set(node, tree->sets, x, tile->n_rows);
    const int missing_left = node->test >> TC_MISSING_LEFT_SHIFT;
    if (tile->n_rows == TC_WORD_ROWS) return above(x, TC_WORD_ROWS, node->threshold, missing_left);
    return above(x, tile->n_rows, node->threshold, missing_left);
}

#endif
