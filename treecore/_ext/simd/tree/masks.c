#include "masks.h"

#include "simd/vector.h"

/* A node's work on one vector waits for the node before, so several vectors go side by side. */
enum { VECTORS = TC_TILE_ROWS / BYTE_LANES, ABREAST = VECTORS < 8 ? VECTORS : 8 };

TC_INLINE int8_t byte_of(int32_t rank, int32_t first, int32_t missing, int kind)
{
    int32_t above = rank - first;
    if (kind == TC_BIT_OF_BYTE) return (int8_t)(1 << (rank & 7));
    if (kind == TC_BYTE_OF_TABLE) return (uint32_t)above < TC_RANKS_PER_TABLE ? above >> 3 : -1;
    above = above < TC_CUTS_PER_BYTE ? above : TC_CUTS_PER_BYTE;
    return (int8_t)(((above > 0) & (rank != missing) ? above : 0) - 128);
}

TC_INLINE void convert(const uint32_t *restrict ranks, int32_t first, int32_t missing, int kind,
                       int8_t *restrict bytes)
{
    VECTORISED
    for (int i = 0; i < TC_TILE_ROWS; i++) bytes[i] = byte_of(ranks[i], first, missing, kind);
}

static void fill(const tc_byte_column *columns, ptrdiff_t n_columns, const tc_block *cells,
                 const tc_ranked_rows *finer, int8_t *bytes)
{
    uint32_t ranks[TC_TILE_ROWS];
    for (const tc_byte_column *column = columns; column < columns + n_columns; column++) {
        if (column == columns || column->scale != column[-1].scale) {
            if (cells) TC_OWN(tc_ranks).of_cells(column->scale, cells, ranks);
            else TC_OWN(tc_ranks).of_finer(column->scale, finer, ranks);
        }
        int32_t missing = column->kind == TC_MISSING_LEFT ? (int32_t)column->scale->n_edges : -1;
        int8_t *to = bytes + column->offset;
        int32_t first = (int32_t)column->first;
        if (column->kind == TC_BIT_OF_BYTE) convert(ranks, 0, 0, TC_BIT_OF_BYTE, to);
        else if (column->kind == TC_BYTE_OF_TABLE) convert(ranks, first, 0, TC_BYTE_OF_TABLE, to);
        else convert(ranks, first, missing, TC_MISSING_LEFT, to);
    }
}

TC_INLINE void test_set(const tc_mask_set *set, const int8_t *bytes, byte_vec *goes_left)
{
    const byte_vec *bits = (const byte_vec *)(bytes + set->offset);
    byte_vec found[ABREAST];
    EACH(v, ABREAST) found[v] = look_up(set->goes_right, bits[VECTORS + v]);
    for (ptrdiff_t table = 1; table < set->n_tables; table++) {
        const byte_vec *places = bits + (1 + table) * VECTORS;
        EACH(v, ABREAST) found[v] |= look_up(set->goes_right + 16 * table, places[v]);
    }
    EACH(v, ABREAST) goes_left[v] = (byte_vec)((found[v] & bits[v]) == 0);
}

static void find_leaves(const tc_mask_tree *tree, int8_t *tile, uint32_t spare, uint8_t *leaves)
{
    for (int start = 0; start < TC_TILE_ROWS; start += ABREAST * BYTE_LANES) {
        int8_t *bytes = tile + start;
        for (ptrdiff_t s = 0; s < tree->n_sets; s++) {
            tc_mask_set set = tree->sets[s];
            test_set(&set, bytes, (byte_vec *)(bytes + spare) + s * VECTORS);
        }
        byte_vec at[ABREAST];
        EACH(v, ABREAST) at[v] = (byte_vec){0};
        for (const tc_mask_node *node = tree->nodes; node < tree->nodes + tree->n_nodes; node++) {
            const byte_vec *cells = (const byte_vec *)(bytes + node->offset);
            byte_vec cut = splat_four(node->cut), first = splat_four(node->first_leaf);
            byte_vec right = splat_four(node->right_leaf);
            EACH(v, ABREAST) at[v] = if_equal_and_above(at[v], first, cells[v], cut, right);
        }
        EACH(v, ABREAST) ((byte_vec *)(leaves + start))[v] = at[v];
    }
}

TC_INLINE void add_some(const double *const *values, int n_trees, int width, const uint8_t *leaves,
                        ptrdiff_t n_rows, double *restrict sums, ptrdiff_t stride)
{
    const double *of_tree[TC_TREES_PER_PASS];
    EACH(t, n_trees) of_tree[t] = values[t];
    for (ptrdiff_t row = 0; row < n_rows; row++, sums += stride) {
        double sum[TC_MOST_PASS_WIDTH];
        EACH(k, width) sum[k] = sums[k];
        EACH(t, n_trees) {
            const double *leaf = of_tree[t] + (ptrdiff_t)leaves[t * TC_TILE_ROWS + row] * width;
            EACH(k, width) sum[k] += leaf[k];
        }
        EACH(k, width) sums[k] = sum[k];
        KEEP_SCALAR
    }
}

static void add(const double *const *values, int n_trees, int width, const uint8_t *leaves,
                ptrdiff_t n_rows, double *sums, ptrdiff_t stride)
{
    /* For the compiler to write a loop for each case. */
#define OF_WIDTH(w)                                                                       \
    if (width == w && n_trees == 1) add_some(values, 1, w, leaves, n_rows, sums, stride); \
    else if (width == w) add_some(values, TC_TREES_PER_PASS, w, leaves, n_rows, sums, stride);
    OF_WIDTH(1) OF_WIDTH(2) OF_WIDTH(3) OF_WIDTH(4)
}

TC_DEFINE(tc_masks) = {fill, find_leaves, add};
