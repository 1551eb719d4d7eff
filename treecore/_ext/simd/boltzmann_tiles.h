/* Vectors, and the way between rows and tiles. */
#ifndef TC_BOLTZMANN_TILES_H
#define TC_BOLTZMANN_TILES_H

#include "boltzmann.h"
#include "logistic.h"

#ifdef __SSE2__
#include <immintrin.h>
#endif

#if defined(__AVX512F__)
#define VECTOR_BITS 512
#elif defined(__AVX2__)
#define VECTOR_BITS 256
#else
#define VECTOR_BITS 128
#endif

#define LANES TC_LANES
#define WIDTH (VECTOR_BITS / REAL_BITS)
#define VECTORS_PER_LINE (LANES / WIDTH)

typedef real vector __attribute__((vector_size(VECTOR_BITS / 8), aligned(sizeof(real)), may_alias));
typedef real_bits vector_bits __attribute__((vector_size(VECTOR_BITS / 8)));
/* One column of a tile. */
typedef real line[LANES];

#define EACH_LANE(lane) VECTORISED for (int lane = 0; lane < LANES; lane++)

TC_INLINE ptrdiff_t smaller(ptrdiff_t a, ptrdiff_t b) { return a < b ? a : b; }

TC_INLINE ptrdiff_t padded(ptrdiff_t n) { return (n + LANES - 1) / LANES * LANES; }

TC_INLINE void fill_live_lanes(real *out, int n_rows, real value)
{
    EACH_LANE(lane) out[lane] = lane < n_rows ? value : 0;
}

/* One bit for each element that is not 0. */
TC_INLINE unsigned nonzero_bits(vector x)
{
#if VECTOR_BITS == 512 && REAL_BITS == 32
    return _mm512_cmp_ps_mask(x, _mm512_setzero_ps(), _CMP_NEQ_UQ);
#elif VECTOR_BITS == 512
    return _mm512_cmp_pd_mask(x, _mm512_setzero_pd(), _CMP_NEQ_UQ);
#elif VECTOR_BITS == 256 && REAL_BITS == 32
    return _mm256_movemask_ps((__m256)(x != 0));
#elif VECTOR_BITS == 256
    return _mm256_movemask_pd((__m256d)(x != 0));
#elif defined(__SSE2__) && REAL_BITS == 32
    return _mm_movemask_ps((__m128)(x != 0));
#elif defined(__SSE2__)
    return _mm_movemask_pd((__m128d)(x != 0));
#else
    vector_bits nonzero = (vector_bits)(x != 0);
    unsigned bits = 0;
    for (int i = 0; i < WIDTH; i++) bits |= nonzero[i] & (1u << i);
    return bits;
#endif
}

TC_INLINE void mark_nonzero(tc_tile tile, ptrdiff_t first, ptrdiff_t end)
{
    for (ptrdiff_t column = first; column < end; column++) {
        const vector *values = (const vector *)tile.values + column * VECTORS_PER_LINE;
        unsigned bits = 0;
        UNROLLED
        for (int v = 0; v < VECTORS_PER_LINE; v++) bits |= nonzero_bits(values[v]) << v * WIDTH;
        tile.nonzero[column] = (uint16_t)bits;
    }
}

#define ZIP_2(i) (i), (i) + WIDTH
#define ZIP_4(i) ZIP_2(i), ZIP_2((i) + 1)
#define ZIP_8(i) ZIP_4(i), ZIP_4((i) + 2)
#define ZIP_16(i) ZIP_8(i), ZIP_8((i) + 4)
#if WIDTH == 16
#define ZIP_FROM ZIP_16
#elif WIDTH == 8
#define ZIP_FROM ZIP_8
#elif WIDTH == 4
#define ZIP_FROM ZIP_4
#else
#define ZIP_FROM ZIP_2
#endif

/* a[i], b[i], a[i + 1], b[i + 1], ... */
#ifdef __clang__
#define ZIP(a, b, i) __builtin_shufflevector(a, b, ZIP_FROM(i))
#else
#define ZIP(a, b, i) __builtin_shuffle(a, b, (vector_bits){ZIP_FROM(i)})
#endif

/* Transposes LANES x LANES numbers: log2(WIDTH) perfect shuffles transpose WIDTH vectors. */
static void transpose(const real *in, ptrdiff_t in_stride, real *out, ptrdiff_t out_stride)
{
    for (int row = 0; row < LANES; row += WIDTH)
        for (int column = 0; column < LANES; column += WIDTH) {
            vector now[WIDTH], next[WIDTH];
            UNROLLED
            for (int i = 0; i < WIDTH; i++)
                now[i] = *(const vector *)(in + (row + i) * in_stride + column);
            UNROLLED
            for (int round = 1; round < WIDTH; round *= 2) {
                UNROLLED
                for (int i = 0; i < WIDTH / 2; i++) {
                    next[2 * i] = ZIP(now[i], now[i + WIDTH / 2], 0);
                    next[2 * i + 1] = ZIP(now[i], now[i + WIDTH / 2], WIDTH / 2);
                }
                UNROLLED
                for (int i = 0; i < WIDTH; i++) now[i] = next[i];
            }
            UNROLLED
            for (int i = 0; i < WIDTH; i++)
                *(vector *)(out + (column + i) * out_stride + row) = now[i];
        }
}

#define READ_CELLS(type)                                                          \
    do {                                                                          \
        const type *cells = (const type *)source->cells + start;                  \
        if (isnan(threshold)) {                                                   \
            VECTORISED for (int i = 0; i < n; i++) out[i] = (real)cells[i];       \
        } else {                                                                  \
            VECTORISED for (int i = 0; i < n; i++) out[i] = cells[i] > threshold; \
        }                                                                         \
    } while (0)

TC_INLINE void read_cells(const tc_rows *source, ptrdiff_t start, int n, real *restrict out)
{
    const double threshold = source->threshold;
    if (source->type == TC_UINT8) READ_CELLS(uint8_t);
    else if (source->type == TC_FLOAT32) READ_CELLS(float);
    else READ_CELLS(double);
}

static void load_sparse(const tc_rows *source, const ptrdiff_t *rows, int n_rows, tc_tile tile)
{
    const ptrdiff_t n_columns = source->n_columns;
    line *values = tile.values;
    memset(values, 0, padded(n_columns) * sizeof(line));
    if (source->threshold < 0)
        for (ptrdiff_t column = 0; column < n_columns; column++)
            fill_live_lanes(values[column], n_rows, 1);
    for (int lane = 0; lane < n_rows; lane++)
        for (int64_t k = source->starts[rows[lane]]; k < source->starts[rows[lane] + 1]; k++)
            read_cells(source, k, 1, &values[source->columns[k]][lane]);
    mark_nonzero(tile, 0, padded(n_columns));
}

static void load(const tc_rows *source, const ptrdiff_t *rows, int n_rows, tc_tile tile)
{
    if (source->starts) {
        load_sparse(source, rows, n_rows, tile);
        return;
    }
    enum { SPAN = 8 * LANES };
    _Alignas(64) real block[LANES][SPAN];
    memset(block + n_rows, 0, (LANES - n_rows) * sizeof *block);
    for (ptrdiff_t first = 0; first < source->n_columns; first += SPAN) {
        int n = (int)smaller(SPAN, source->n_columns - first);
        for (int lane = 0; lane < n_rows; lane++) {
            memset(block[lane] + padded(n) - LANES, 0, sizeof(line));
            read_cells(source, rows[lane] * source->n_columns + first, n, block[lane]);
        }
        for (int i = 0; i < n; i += LANES)
            transpose(block[0] + i, SPAN, ((line *)tile.values)[first + i], LANES);
        mark_nonzero(tile, first, first + padded(n));
    }
}

static void store(const void *values, const int32_t *columns, ptrdiff_t n_columns, int n_rows,
                  void *out, ptrdiff_t out_stride)
{
    _Alignas(64) line picked[LANES] = {{0}}, block[LANES];
    for (ptrdiff_t first = 0; first < n_columns; first += LANES) {
        ptrdiff_t n = smaller(LANES, n_columns - first);
        const real *in = columns ? picked[0] : (const real *)values + first * LANES;
        real *corner = (real *)out + first;
        for (int i = 0; columns && i < n; i++)
            memcpy(picked[i], (const line *)values + columns[first + i], sizeof(line));
        if (n == LANES && n_rows == LANES) {
            transpose(in, LANES, corner, out_stride);
            continue;
        }
        transpose(in, LANES, block[0], LANES);
        for (int lane = 0; lane < n_rows; lane++)
            if (n == LANES) memcpy(corner + lane * out_stride, block[lane], sizeof(line));
            else memcpy(corner + lane * out_stride, block[lane], n * sizeof(real));
    }
}

#endif
