#include "rows.h"

#include "places.h"
#include "simd/pack.h"

/* The marks of eight rows, as bits. Plain loads take half as long as a gather. */
TC_INLINE int marks_of(const uint32_t *rows, const uint8_t *marks)
{
    int bits = 0;
    for (int lane = 7; lane >= 0; lane--) {
        bits = 2 * bits + marks[rows[lane]];
        KEEP_SCALAR
    }
    return bits;
}

/* Left rows are written in place: a whole vector stored at n_left <= i covers only rows already
 * loaded. Right rows wait in `spare`. */
static ptrdiff_t partition(uint32_t *rows, ptrdiff_t n, const uint8_t *marks, uint32_t *spare)
{
    ptrdiff_t i = 0, n_left = 0;
#if VECTOR_BITS == 512
    for (; i + 16 <= n; i += 16) {
        __m512i block = _mm512_loadu_si512(rows + i);
        __mmask16 left = marks_of(rows + i, marks) | marks_of(rows + i + 8, marks) << 8;
        _mm512_storeu_si512(rows + n_left, _mm512_maskz_compress_epi32(left, block));
        _mm512_storeu_si512(spare + i - n_left, _mm512_maskz_compress_epi32(~left, block));
        n_left += _mm_popcnt_u32(left);
    }
#elif VECTOR_BITS == 256
    for (; i + 8 <= n; i += 8) {
        __m256i block = _mm256_loadu_si256((const __m256i *)(rows + i));
        int left = marks_of(rows + i, marks);
        store_packed(rows + n_left, block, left);
        store_packed(spare + i - n_left, block, left ^ 255);
        n_left += _mm_popcnt_u32(left);
    }
#endif
    for (; i < n; i++) {
        uint32_t row = rows[i];
        ptrdiff_t left = marks[row];
        rows[n_left] = row;
        spare[i - n_left] = row;
        n_left += left;
    }
    memcpy(rows + n_left, spare, (size_t)(n - n_left) * sizeof *rows);
    return n_left;
}

/* A word's number breaks ties. Keys that leave it no room are first replaced by their ranks. */
static void sort_short(const uint64_t *words, ptrdiff_t n, int bits, uint64_t *sorted)
{
    int32_t keys[TC_SHORT_SORT + 2 * INTS], places[TC_SHORT_SORT + 2 * INTS];
    if (bits > 25) {
        for (int i = 0; i < n; i++) keys[i] = (int32_t)((uint32_t)(words[i] >> 32) ^ 0x80000000u);
        place_keys(keys, n, places);
    }
    for (int i = 0; i < n; i++) {
        uint32_t key = bits > 25 ? (uint32_t)places[i] : words[i] >> 32;
        keys[i] = (int32_t)(key << 6 | i);
        KEEP_SCALAR
    }
    place_keys(keys, n, places);
    for (int i = 0; i < n; i++) sorted[places[i]] = words[i];
}

enum { AHEAD = 8, TURNS = 4 };

/* ADD(i, CELL(i), turn) for each i below n. A load waits while an earlier store's address is
 * unknown, so a run of rows finds all its cells before it adds to any. */
#define ADD_ROWS(CELL, ADD)                                 \
    do {                                                    \
        ptrdiff_t i = 0, found[AHEAD];                      \
        for (; i + AHEAD <= n; i += AHEAD) {                \
            EACH(k, AHEAD) {                                \
                found[k] = CELL(i + k);                     \
                __asm__ volatile("" : "+r"(found[k]));      \
            }                                               \
            EACH(k, AHEAD) ADD(i + k, found[k], k % TURNS); \
        }                                                   \
        for (; i < n; i++) ADD(i, CELL(i), 0);              \
    } while (0)

TC_INLINE void add_items_of(const uint32_t *restrict rows, ptrdiff_t n,
                            const uint8_t *restrict narrow, const uint32_t *restrict wide,
                            int is_narrow, const double *restrict items, ptrdiff_t stride,
                            double *restrict cells, uint8_t *restrict seen)
{
    for (ptrdiff_t i = 0; i < n; i++) {
        ptrdiff_t code = is_narrow ? narrow[rows[i]] : wide[rows[i]];
        double *cell = cells + code * stride;
        VECTORISED
        for (ptrdiff_t k = 0; k < stride; k++) cell[k] += items[i * stride + k];
        seen[code] = 1;
    }
}

/* A row would wait for the last one of its code, which in a skewed column is the row before. So
 * rows take turns among several copies of the cells. */
static void add_pairs_in_turns(const uint32_t *restrict rows, ptrdiff_t n,
                               const uint8_t *restrict codes, ptrdiff_t n_codes,
                               const double *restrict items, double *restrict cells,
                               uint8_t *restrict seen)
{
    typedef double pair __attribute__((vector_size(16), aligned(8), may_alias));
    const pair *pairs = (const pair *)items;
    pair copies[UINT8_MAX + 1][TURNS];
    memset(copies, 0, n_codes * sizeof *copies);
#define NARROW_CODE(i) codes[rows[i]]
#define ADD_PAIR(i, code, turn) copies[code][turn] += pairs[i]
    ADD_ROWS(NARROW_CODE, ADD_PAIR);
    for (ptrdiff_t code = 0; code < n_codes; code++) {
        pair sum = (copies[code][0] + copies[code][1]) + (copies[code][2] + copies[code][3]);
        ((pair *)cells)[code] = sum;
        seen[code] = sum[0] > 0;
    }
}

static void add_items(const uint32_t *rows, ptrdiff_t n, const uint8_t *narrow,
                      const uint32_t *wide, ptrdiff_t n_codes, const double *items,
                      ptrdiff_t stride, double *cells, uint8_t *seen)
{
    if (stride == 2 && narrow && n >= 2 * TURNS * n_codes)
        add_pairs_in_turns(rows, n, narrow, n_codes, items, cells, seen);
    else if (stride == 2 && narrow)
        add_items_of(rows, n, narrow, wide, 1, items, 2, cells, seen);
    else if (stride == 2)
        add_items_of(rows, n, narrow, wide, 0, items, 2, cells, seen);
    else
        add_items_of(rows, n, narrow, wide, narrow != NULL, items, stride, cells, seen);
}

enum { MOST_COPIED = 512 };

/* cells[codes[rows[i]] * stride + channels[i]] += weights[i], for codes of `size` bytes or none. */
TC_INLINE void add_weights(const uint32_t *restrict rows, ptrdiff_t n, const void *restrict codes,
                           int size, ptrdiff_t stride, const int32_t *restrict channels,
                           const double *restrict weights, ptrdiff_t n_cells,
                           double *restrict cells)
{
#define CODE(row) (size == 1 ? ((const uint8_t *)codes)[row] : ((const uint32_t *)codes)[row])
#define CELL(i) ((size ? CODE(rows[i]) * stride : 0) + channels[i])
#define ADD_WEIGHT(i, cell, turn) cells[cell] += weights[i]
#define ADD_IN_TURNS(i, cell, turn) copies[cell][turn] += weights[i]
    if (n_cells > MOST_COPIED || n < TURNS * n_cells) {
        ADD_ROWS(CELL, ADD_WEIGHT);
        return;
    }
    double copies[MOST_COPIED][TURNS];
    memset(copies, 0, n_cells * sizeof *copies);
    ADD_ROWS(CELL, ADD_IN_TURNS);
    for (ptrdiff_t k = 0; k < n_cells; k++)
        cells[k] += (copies[k][0] + copies[k][1]) + (copies[k][2] + copies[k][3]);
}

static void add_totals(const int32_t *labels, const double *weights, ptrdiff_t n,
                       ptrdiff_t n_classes, double *totals)
{
    add_weights(NULL, n, NULL, 0, 0, labels, weights, n_classes, totals);
}

static void add_classes(const uint32_t *rows, ptrdiff_t n, const uint8_t *narrow,
                        const uint32_t *wide, ptrdiff_t n_codes, const int32_t *channels,
                        const double *weights, ptrdiff_t stride, double *cells, uint8_t *seen)
{
    if (seen && n_codes * stride > 2 * n) {
        for (ptrdiff_t i = 0; i < n; i++) {
            ptrdiff_t code = narrow ? narrow[rows[i]] : wide[rows[i]];
            cells[code * stride] += weights[i];
            cells[code * stride + 1 + channels[i]] += weights[i];
            seen[code] = 1;
        }
        return;
    }
    if (narrow)
        add_weights(rows, n, narrow, 1, stride, channels, weights, n_codes * stride - 1, cells + 1);
    else
        add_weights(rows, n, wide, 4, stride, channels, weights, n_codes * stride - 1, cells + 1);
    /* With few cells, a code's weight is found sooner from its classes than from its rows. */
    for (ptrdiff_t code = 0; seen && code < n_codes; code++, cells += stride) {
        double even = 0, odd = 0;
        for (ptrdiff_t k = stride & 1; k < stride; k += 2) even += cells[k], odd += cells[k + 1];
        cells[0] = even + odd;
        seen[code] = cells[0] > 0;
    }
}

/* Bit k of the result is flags[k], for 64 bytes of 0 or 1. */
TC_INLINE uint64_t flag_bits(const uint8_t *flags)
{
    uint64_t bits = 0;
#if VECTOR_BITS >= 256
    for (int k = 0; k < 64; k += 32) {
        __m256i half = _mm256_slli_epi16(_mm256_loadu_si256((const __m256i *)(flags + k)), 7);
        bits |= (uint64_t)(uint32_t)_mm256_movemask_epi8(half) << k;
    }
#else
    for (int k = 0; k < 64; k += 8) {
        uint64_t eight = 0;
        for (int b = 0; b < 8; b++) eight |= (uint64_t)flags[k + b] << 8 * b;
        bits |= (eight * 0x0102040810204080u >> 56) << k;
    }
#endif
    return bits;
}

static ptrdiff_t list_seen(uint8_t *seen, ptrdiff_t n_codes, uint32_t *codes)
{
    ptrdiff_t n = 0;
    for (ptrdiff_t first = 0; first < n_codes; first += 64) {
        for (uint64_t bits = flag_bits(seen + first); bits; bits &= bits - 1)
            codes[n++] = (uint32_t)first + tc_trailing_zeros(bits);
        memset(seen + first, 0, 64);
    }
    return n;
}

TC_DEFINE(tc_rows) = {partition, sort_short, add_items, add_totals, add_classes, list_seen};
