/* Two matrix products, for sparse and for dense tiles.
 *
 * Both add their terms to the output one by one, in order, and a zero term changes nothing. So a
 * row's result does not depend on which of them runs, and hence not on the rest of its tile.
 */
#ifndef TC_BOLTZMANN_PRODUCTS_H
#define TC_BOLTZMANN_PRODUCTS_H

#include "boltzmann_tiles.h"

#if VECTOR_BITS == 512 || defined(__aarch64__)
#define ACCUMULATORS 16
#else
#define ACCUMULATORS 12
#endif

/* The lines of output that stay in registers: at most 8, and for dense products a power of 2. */
#define REGISTER_LINES (ACCUMULATORS / VECTORS_PER_LINE)
#define SPARSE_LINES (REGISTER_LINES < 8 ? REGISTER_LINES : 8)
#define DENSE_LINES (SPARSE_LINES == 6 ? 4 : SPARSE_LINES == 3 ? 2 : SPARSE_LINES)

/* The terms factors[k] * matrix[offsets[k] + ...] of one output row. */
typedef struct {
    ptrdiff_t n;
    ptrdiff_t *offsets;
    real *factors;
} terms;

/* Whether skipping zeros one by one pays. Each multiply-add then waits for a load from L2, and
 * listing a cell costs as much as a few of them. */
TC_INLINE int is_sparse(ptrdiff_t n_nonzero, ptrdiff_t n_cells, ptrdiff_t n_units)
{
    return 2 * n_nonzero * (n_units + 4 * WIDTH) < n_cells * n_units;
}

TC_INLINE void sparse_lines(int n_lines, terms list, const real *matrix, const real *start,
                            real *out)
{
    vector sums[SPARSE_LINES * VECTORS_PER_LINE];
    const int n_vectors = n_lines * VECTORS_PER_LINE;
    UNROLLED
    for (int v = 0; v < n_vectors; v++) sums[v] = start ? ((const vector *)start)[v] : (vector){0};
    for (ptrdiff_t k = 0; k < list.n; k++) {
        const vector *row = (const vector *)(matrix + list.offsets[k]);
        UNROLLED
        for (int v = 0; v < n_vectors; v++) sums[v] += list.factors[k] * row[v];
    }
    UNROLLED
    for (int v = 0; v < n_vectors; v++) ((vector *)out)[v] = sums[v];
}

/* Row i of out = row i of start (0 if NULL) + the terms of list i, for LANES rows. */
static void sparse_product(const terms *lists, const real *matrix, ptrdiff_t n_columns,
                           const real *start, ptrdiff_t start_stride, real *out, ptrdiff_t stride)
{
    for (ptrdiff_t column = 0; column < n_columns; column += SPARSE_LINES * LANES) {
        ptrdiff_t n_lines = smaller(SPARSE_LINES, padded(n_columns - column) / LANES);
        /* The accumulators stay in registers only if their count is a constant. */
#define CASE(n)                                                                          \
    if (n <= SPARSE_LINES && n_lines == n)                                               \
        for (int i = 0; i < LANES; i++)                                                  \
            sparse_lines(n, lists[i], matrix + column,                                   \
                         start ? start + i * start_stride + column : NULL,               \
                         out + i * stride + column);
        CASE(1) CASE(2) CASE(3) CASE(4) CASE(5) CASE(6) CASE(7) CASE(8)
#undef CASE
    }
}

/* Line i of out += sum over k of scalars[i * step + scalar_at[k]] * (the line at line_at[k]),
 * for LANES lines. If the two lists are NULL, scalars and lines follow one another. */
TC_INLINE void dense_product(ptrdiff_t n_terms, const real *scalars, ptrdiff_t step,
                             const ptrdiff_t *scalar_at, const real *lines,
                             const ptrdiff_t *line_at, real *out, ptrdiff_t stride)
{
    enum { RUN = 4 };
    for (int first = 0; first < LANES; first += DENSE_LINES) {
        vector sums[DENSE_LINES][VECTORS_PER_LINE];
        const real *rows[DENSE_LINES];
        UNROLLED
        for (int i = 0; i < DENSE_LINES; i++) rows[i] = scalars + (first + i) * step;
#define EACH_SUM                                   \
    UNROLLED for (int i = 0; i < DENSE_LINES; i++) \
    UNROLLED for (int v = 0; v < VECTORS_PER_LINE; v++)
        EACH_SUM sums[i][v] = ((const vector *)(out + (first + i) * stride))[v];
        ptrdiff_t k = 0;
        /* Constant offsets need no loads of their own, and make cheaper instructions. */
        for (; !scalar_at && k + RUN <= n_terms; k += RUN) {
            UNROLLED
            for (int j = 0; j < RUN; j++) {
                const vector *term = (const vector *)(lines + (k + j) * LANES);
                EACH_SUM sums[i][v] += rows[i][k + j] * term[v];
            }
        }
        for (; k < n_terms; k++) {
            const vector *term = (const vector *)(lines + (line_at ? line_at[k] : k * LANES));
            EACH_SUM sums[i][v] += rows[i][scalar_at ? scalar_at[k] : k] * term[v];
        }
        EACH_SUM((vector *)(out + (first + i) * stride))[v] = sums[i][v];
#undef EACH_SUM
    }
}

/* Transposes the four 16 x 16 bit matrices that lie side by side in 16 words. */
TC_INLINE void transpose_bits(uint64_t *words)
{
    uint64_t mask = 0x00FF00FF00FF00FF;
    UNROLLED
    for (int shift = 8; shift; shift /= 2) {
        UNROLLED
        for (int i = 0; i < 16; i++) {
            if (i & shift) continue;
            uint64_t swapped = ((words[i] >> shift) ^ words[i + shift]) & mask;
            words[i] ^= swapped << shift;
            words[i + shift] ^= swapped;
        }
        mask ^= mask << shift / 2;
    }
}

/* Lists the nonzero cells of each lane, as terms over the rows of a matrix. */
static void list_by_lane(tc_tile tile, ptrdiff_t n_columns, ptrdiff_t stride, tc_scratch scratch,
                         terms *lists)
{
    const line *values = tile.values;
    for (int lane = 0; lane < LANES; lane++)
        lists[lane] = (terms){0, scratch.offsets + lane * n_columns,
                              (real *)scratch.factors + lane * n_columns};
    for (ptrdiff_t first = 0; first < n_columns; first += 64) {
        uint64_t words[LANES] = {0};
        for (int shift = 0; shift < smaller(64, n_columns - first); shift += LANES)
            for (int i = 0; i < LANES; i++)
                words[i] |= (uint64_t)tile.nonzero[first + shift + i] << shift;
        transpose_bits(words);
        for (int lane = 0; lane < LANES; lane++) {
            terms list = lists[lane];
            for (uint64_t bits = words[lane]; bits; bits &= bits - 1) {
                ptrdiff_t column = first + __builtin_ctzll(bits);
                list.offsets[list.n] = column * stride;
                list.factors[list.n++] = values[column][lane];
            }
            lists[lane].n = list.n;
        }
    }
}

/* Lists the columns that are nonzero in some lane, for a dense product, and counts them. */
TC_INLINE ptrdiff_t list_used_columns(tc_tile tile, ptrdiff_t n_columns, ptrdiff_t scalar_stride,
                                      ptrdiff_t *scalar_at, ptrdiff_t *line_at)
{
    ptrdiff_t n = 0;
    for (ptrdiff_t column = 0; column < n_columns; column++) {
        scalar_at[n] = column * scalar_stride;
        line_at[n] = column * LANES;
        n += tile.nonzero[column] != 0;
    }
    return n;
}

/* The set bits of a whole number of tiles' worth of masks. */
TC_INLINE ptrdiff_t count_bits(const uint16_t *masks, ptrdiff_t n)
{
    ptrdiff_t count = 0;
    for (ptrdiff_t i = 0; i < n; i += 4) {
        uint64_t word;
        memcpy(&word, masks + i, sizeof word);
        count += __builtin_popcountll(word);
    }
    return count;
}

#endif
