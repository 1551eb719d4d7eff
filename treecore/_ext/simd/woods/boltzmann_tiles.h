/* Tiles: the way to and from rows, and two matrix products, for sparse and for dense tiles.
 *
 * Both products add their terms to the output one by one, in order, and a zero term changes
 * nothing. So a row's result does not depend on which of them runs, nor on the rest of its tile.
 */
#ifndef TC_BOLTZMANN_TILES_H
#define TC_BOLTZMANN_TILES_H

#include "boltzmann.h"
#include "simd/maths.h"

enum { TILE = TC_LANES, VECTORS_PER_LINE = TILE / LANES };

/* One column of a tile. */
typedef real line[TILE];

#define EACH_LANE(lane) VECTORISED for (int lane = 0; lane < TILE; lane++)

TC_INLINE ptrdiff_t padded(ptrdiff_t n) { return round_up(n, TILE); }

TC_INLINE void fill_live_lanes(real *out, int n_rows, real value)
{
    EACH_LANE(lane) out[lane] = lane < n_rows ? value : 0;
}

NOT_INLINED void mark_nonzero(tc_tile tile, ptrdiff_t first, ptrdiff_t end)
{
    for (ptrdiff_t column = first; column < end; column++) {
        const real *values = (const real *)tile.values + column * TILE;
        unsigned bits = 0;
        EACH(v, VECTORS_PER_LINE) bits |= nonzero_bits(load_nth(values, v)) << v * LANES;
        tile.nonzero[column] = (uint16_t)bits;
    }
}

/* Transposes TILE x TILE numbers. */
static void transpose(const real *in, ptrdiff_t in_stride, real *out, ptrdiff_t out_stride)
{
    for (int row = 0; row < TILE; row += LANES)
        for (int column = 0; column < TILE; column += LANES)
            transpose_square(in + row * in_stride + column, in_stride,
                             out + column * out_stride + row, out_stride);
}

#define AS_NUMBER(x) (real)(x)
#define AS_BIT(x) ((x) > threshold)
/* Whole lines in vectors, and the rest one by one. */
#define READ_AS(value)                                                  \
    NOT_UNROLLED for (ptrdiff_t i = 0; i < whole; i += TILE)            \
        EACH_LANE(lane) out[i + lane] = value(cells[i + lane]);         \
    NOT_UNROLLED for (ptrdiff_t i = whole; i < n; i++) {                \
        out[i] = value(cells[i]);                                       \
        KEEP_SCALAR                                                     \
    }
#define READ_CELLS(type)                                                \
    do {                                                                \
        const type *cells = (const type *)source->cells + start;        \
        if (isnan(threshold)) { READ_AS(AS_NUMBER) }                    \
        else { READ_AS(AS_BIT) }                                        \
    } while (0)

TC_INLINE void read_cells(const tc_rows *source, ptrdiff_t start, int n, real *restrict out)
{
    const double threshold = source->threshold;
    const ptrdiff_t whole = n & -TILE;
    if (source->type == TC_UINT8) READ_CELLS(uint8_t);
    else if (source->type == TC_FLOAT32) READ_CELLS(float);
    else READ_CELLS(double);
}

static void load_sparse(const tc_rows *source, const ptrdiff_t *rows, int n_rows, ptrdiff_t start,
                        ptrdiff_t end, tc_tile tile)
{
    line *values = tile.values;
    memset(values + start, 0, padded(end - start) * sizeof(line));
    if (source->threshold < 0)
        for (ptrdiff_t column = start; column < end; column++)
            fill_live_lanes(values[column], n_rows, 1);
    for (int lane = 0; lane < n_rows; lane++)
        for (int64_t k = source->starts[rows[lane]]; k < source->starts[rows[lane] + 1]; k++)
            if (start <= source->columns[k] && source->columns[k] < end)
                read_cells(source, k, 1, &values[source->columns[k]][lane]);
    mark_nonzero(tile, start, padded(end));
}

NOT_INLINED void load_columns(const tc_rows *source, const ptrdiff_t *rows, int n_rows,
                              ptrdiff_t start, ptrdiff_t end, tc_tile tile)
{
    if (source->starts) {
        load_sparse(source, rows, n_rows, start, end, tile);
        return;
    }
    enum { SPAN = 8 * TILE };
    _Alignas(64) real block[TILE][SPAN];
    memset(block + n_rows, 0, (TILE - n_rows) * sizeof *block);
    for (ptrdiff_t first = start; first < end; first += SPAN) {
        int n = (int)smaller(SPAN, end - first);
        for (int lane = 0; lane < n_rows; lane++) {
            memset(block[lane] + padded(n) - TILE, 0, sizeof(line));
            read_cells(source, rows[lane] * source->n_columns + first, n, block[lane]);
        }
        for (int i = 0; i < n; i += TILE)
            transpose(block[0] + i, SPAN, ((line *)tile.values)[first + i], TILE);
        mark_nonzero(tile, first, first + padded(n));
    }
}

static void load_tile(const tc_rows *source, const ptrdiff_t *rows, int n_rows, tc_tile tile)
{
    load_columns(source, rows, n_rows, 0, source->n_columns, tile);
}

static void store_tile(const void *values, const int32_t *columns, ptrdiff_t n_columns, int n_rows,
                       void *out, ptrdiff_t out_stride)
{
    _Alignas(64) line picked[TILE] = {{0}}, block[TILE];
    for (ptrdiff_t first = 0; first < n_columns; first += TILE) {
        ptrdiff_t n = smaller(TILE, n_columns - first);
        const real *in = columns ? picked[0] : (const real *)values + first * TILE;
        real *corner = (real *)out + first;
        for (int i = 0; columns && i < n; i++)
            memcpy(picked[i], (const line *)values + columns[first + i], sizeof(line));
        if (n == TILE && n_rows == TILE) {
            transpose(in, TILE, corner, out_stride);
            continue;
        }
        transpose(in, TILE, block[0], TILE);
        for (int lane = 0; lane < n_rows; lane++)
            if (n == TILE) memcpy(corner + lane * out_stride, block[lane], sizeof(line));
            else memcpy(corner + lane * out_stride, block[lane], n * sizeof(real));
    }
}

#if VECTOR_BITS == 512 || defined(__aarch64__)
#define ACCUMULATORS 16
#else
#define ACCUMULATORS 14
#endif

/* The lines of output that stay in registers: at most 8, and for dense products a power of 2. */
#define REGISTER_LINES (ACCUMULATORS / VECTORS_PER_LINE)
#define SPARSE_LINES (REGISTER_LINES < 8 ? REGISTER_LINES : 8)
#define DENSE_LINES (SPARSE_LINES == 7 ? 4 : SPARSE_LINES == 3 ? 2 : SPARSE_LINES)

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
    return 2 * n_nonzero * (n_units + 4 * LANES) < n_cells * n_units;
}

/* Else GCC may give each vector of a row an index register of its own. */
#define KEEP_ADDRESS(pointer) __asm__("" : "+r"(pointer));

TC_INLINE void sparse_lines(int n_lines, terms list, const real *matrix, const real *start,
                            const real *step, real *out)
{
    vec sums[SPARSE_LINES * VECTORS_PER_LINE];
    const int n_vectors = n_lines * VECTORS_PER_LINE;
    if (step && !list.n) return;
    EACH(v, n_vectors) sums[v] = start ? load_nth(start, v) : splat(0);
    for (ptrdiff_t k = 0; k < list.n; k++) {
        const real *row = matrix + list.offsets[k];
        KEEP_ADDRESS(row)
        EACH(v, n_vectors) sums[v] += list.factors[k] * load_nth(row, v);
    }
    if (step) EACH(v, n_vectors) sums[v] = load_nth(out, v) + *step * sums[v];
    EACH(v, n_vectors) store_nth(out, v, sums[v]);
}

/* Row i of out = row i of start (0 if NULL) + the terms of list i, for TILE rows. With a `step`
 * and no start, the row instead gains that multiple of the terms. */
NOT_INLINED void sparse_product(const terms *lists, const real *matrix, ptrdiff_t n_columns,
                                const real *start, ptrdiff_t start_stride, const real *step,
                                real *out, ptrdiff_t stride)
{
    for (ptrdiff_t column = 0, n_lines; column < n_columns; column += n_lines * TILE) {
        /* The last two passes are equally wide, since a narrow one waits for its own sums. */
        const ptrdiff_t n_left = padded(n_columns - column) / TILE;
        n_lines = n_left <= SPARSE_LINES ? n_left : smaller(SPARSE_LINES, (n_left + 1) / 2);
        /* The accumulators stay in registers only if their count is a constant. */
#define CASE(n)                                                                   \
    if (n <= SPARSE_LINES && n_lines == n)                                        \
        for (int i = 0; i < TILE; i++)                                            \
            sparse_lines(n, lists[i], matrix + column,                            \
                         start ? start + i * start_stride + column : NULL, step,  \
                         out + i * stride + column);
        CASE(1) CASE(2) CASE(3) CASE(4) CASE(5) CASE(6) CASE(7) CASE(8)
#undef CASE
    }
}

/* Line i of out += sum over k of scalars[i * step + scalar_at[k]] * (the line at line_at[k]),
 * for TILE lines. Unless `listed`, scalars and lines follow one another, with no lists. */
TC_INLINE void dense_product(const int listed, ptrdiff_t n_terms, const real *scalars,
                             ptrdiff_t step, const ptrdiff_t *scalar_at, const real *lines,
                             const ptrdiff_t *line_at, real *out, ptrdiff_t stride)
{
    enum { RUN = 4 };
    for (int first = 0; first < TILE; first += DENSE_LINES) {
        vec sums[DENSE_LINES][VECTORS_PER_LINE];
        const real *rows[DENSE_LINES];
        EACH(i, DENSE_LINES) rows[i] = scalars + (first + i) * step;
#define EACH_SUM EACH(i, DENSE_LINES) EACH(v, VECTORS_PER_LINE)
        EACH_SUM sums[i][v] = load_nth(out + (first + i) * stride, v);
        ptrdiff_t k = 0;
        /* Constant offsets need no loads of their own, and make cheaper instructions. */
        for (; !listed && k + RUN <= n_terms; k += RUN)
            EACH(j, RUN) {
                const real *term = lines + (k + j) * TILE;
                EACH_SUM sums[i][v] += rows[i][k + j] * load_nth(term, v);
            }
        for (; k < n_terms; k++) {
            const real *term = lines + (listed ? line_at[k] : k * TILE);
            EACH_SUM sums[i][v] += rows[i][listed ? scalar_at[k] : k] * load_nth(term, v);
        }
        EACH_SUM store_nth(out + (first + i) * stride, v, sums[i][v]);
#undef EACH_SUM
    }
}

/* Transposes the four 16 x 16 bit matrices that lie side by side in 16 words. */
TC_INLINE void transpose_bits(uint64_t *words)
{
    uint64_t mask = 0x00FF00FF00FF00FF;
    UNROLLED
    for (int shift = 8; shift; shift /= 2) {
        EACH(i, 16) {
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
    for (int lane = 0; lane < TILE; lane++)
        lists[lane] = (terms){0, scratch.offsets + lane * n_columns,
                              (real *)scratch.factors + lane * n_columns};
    for (ptrdiff_t first = 0; first < n_columns; first += 64) {
        uint64_t words[TILE] = {0};
        for (int shift = 0; shift < smaller(64, n_columns - first); shift += TILE)
            for (int i = 0; i < TILE; i++)
                words[i] |= (uint64_t)tile.nonzero[first + shift + i] << shift;
        transpose_bits(words);
        for (int lane = 0; lane < TILE; lane++) {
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
        line_at[n] = column * TILE;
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
