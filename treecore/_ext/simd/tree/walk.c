/* A row walked alone waits for every load and mispredicts half its turns. So a group of rows takes
 * each step together, in two passes with no branch: one copies each row's node and cell into
 * arrays, its loads all overlapping, and the other chooses the children in vectors. A row stays at
 * its leaf, and every few steps such rows are dropped. */
#include "walk.h"

#include "simd/maths.h"

enum { GROUP = 128, BUNCH = 16, FEWEST_IN_STEP = 6, LATER_STEPS = 3 };

TC_INLINE double cell(const char *row, ptrdiff_t stride, uint32_t test, int is_float32)
{
    const char *place = row + (test & TC_FEATURE_BITS) * stride;
    return is_float32 ? *(const float *)place : *(const double *)place;
}

/* Whether x is one of the bits of `mask`; nonsense, but harmless, for a node that is no mask. */
TC_INLINE uint64_t in_mask(double mask, double x)
{
    uint64_t top = mask >= 0x1p52, bits = to_integer(top ? mask - 0x1p52 : mask) | top << 52;
    int32_t code = (int32_t)(((0 <= x) & (x < TC_MASK_CODES)) ? x : TC_MASK_CODES);
    return bits >> (uint64_t)code & 1;
}

/* n is a multiple of BUNCH. */
TC_INLINE void descend(const tc_node *nodes, const int32_t *sets, int set_kinds, tc_block block,
                       int32_t *restrict at, const uint16_t *restrict rows, ptrdiff_t n, int n_steps)
{
    const char *row_cells[GROUP];
    double thresholds[GROUP], cells[GROUP];
    uint64_t links[GROUP];
    for (ptrdiff_t i = 0; i < n; i++) row_cells[i] = block.cells + rows[i] * block.row_stride;
    for (int step = 0; step < n_steps; step++) {
        for (ptrdiff_t first = 0; first < n; first += 4) {
            for (ptrdiff_t i = first; i < first + 4; i++) {
                const tc_node *node = nodes + (uint32_t)at[i];
                thresholds[i] = node->threshold;
                links[i] = node->test | (uint64_t)(uint32_t)node->right << 32;
                cells[i] = cell(row_cells[i], block.column_stride, node->test, block.is_float32);
                KEEP_SCALAR
            }
        }
        if (set_kinds & TC_SET_IS_LIST) {
            /* Such a test is answered here, and passed on as a comparison with that outcome. */
            uint8_t listed[GROUP];
            int n_listed = 0;
            for (int i = 0; i < n; i++) {
                listed[n_listed] = (uint8_t)i;
                n_listed += (links[i] & TC_SET_IS_LIST) != 0;
            }
            for (int k = 0; k < n_listed; k++) {
                int i = listed[k];
                cells[i] = tc_goes_right(nodes + at[i], sets, cells[i], 1);
                thresholds[i] = 0;
            }
        }
        VECTORISED
        for (ptrdiff_t i = 0; i < n; i++) {
            uint64_t link = links[i], right = cells[i] > thresholds[i];
            if (set_kinds) {
                uint64_t outside = !(link & TC_SET_GOES_RIGHT);
                uint64_t by_mask = in_mask(thresholds[i], cells[i]) ^ outside;
                right = link & TC_SET_IS_MASK ? by_mask : right;
            }
            right = cells[i] != cells[i] ? ~link >> TC_MISSING_LEFT_SHIFT & 1 : right;
            int32_t right_child = (int32_t)(link >> 32), child = right ? right_child : at[i] + 1;
            at[i] = right_child < 0 ? at[i] : child;
        }
    }
}

TC_INLINE void walk(const tc_node *nodes, const int32_t *sets, int set_kinds, int n_steps,
                    tc_block block, int32_t *leaves)
{
    int32_t at[TC_MOST_BLOCK_ROWS + BUNCH];
    uint16_t rows[TC_MOST_BLOCK_ROWS + BUNCH];
    uint8_t inner[TC_MOST_BLOCK_ROWS];
    ptrdiff_t n = block.n_rows;
    for (int32_t i = 0; i < n; i++) at[i] = 0, rows[i] = (uint16_t)i;
    for (; n >= FEWEST_IN_STEP; n_steps = LATER_STEPS) {
        ptrdiff_t padded = round_up(n, BUNCH), n_inner = 0;
        for (ptrdiff_t i = 0; i < BUNCH; i++) at[n + i] = at[0], rows[n + i] = rows[0];
        for (ptrdiff_t i = 0; i < padded; i += GROUP) {
            ptrdiff_t size = smaller(padded - i, GROUP);
            descend(nodes, sets, set_kinds, block, at + i, rows + i, size, n_steps);
        }
        for (ptrdiff_t i = 0; i < n; i++) {
            inner[i] = nodes[at[i]].right >= 0;
            leaves[rows[i]] = at[i];
        }
        for (ptrdiff_t i = 0; i < n; i++) {
            at[n_inner] = at[i];
            rows[n_inner] = rows[i];
            n_inner += inner[i];
        }
        n = n_inner;
    }
    for (ptrdiff_t i = 0; i < n; i++) {
        const char *row = block.cells + rows[i] * block.row_stride;
        const tc_node *node = nodes + at[i];
        while (node->right >= 0) {
            double x = cell(row, block.column_stride, node->test, block.is_float32);
            node = tc_goes_right(node, sets, x, set_kinds) ? nodes + node->right : node + 1;
        }
        leaves[rows[i]] = (int32_t)(node - nodes);
    }
}

static void find_leaves(const tc_node *nodes, const int32_t *sets, int set_kinds, int first_steps,
                        const tc_block *block, int32_t *leaves)
{
    /* The same call four times, for the compiler to write a loop for each case. */
    if (block->is_float32 && set_kinds) walk(nodes, sets, set_kinds, first_steps, *block, leaves);
    else if (block->is_float32) walk(nodes, sets, 0, first_steps, *block, leaves);
    else if (set_kinds) walk(nodes, sets, set_kinds, first_steps, *block, leaves);
    else walk(nodes, sets, 0, first_steps, *block, leaves);
}

static int32_t winner(const double *sums, int32_t n, double n_trees)
{
    int32_t best = 0;
    for (ptrdiff_t i = 1; i < n; i++) {
        const double highest = sums[best];
        while (i + LANES < n && !any_below(-load(sums + i), -highest)) i += LANES;
        if (sums[i] > highest && sums[i] / n_trees > highest / n_trees) best = (int32_t)i;
    }
    return best;
}

TC_DEFINE(tc_walk) = {find_leaves, winner};
