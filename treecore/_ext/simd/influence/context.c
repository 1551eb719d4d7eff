#include "context.h"

#include "simd/vector.h"

TC_INLINE void add_rows_of(const uint8_t *restrict anchor, const uint8_t *const *partners,
                           const int n_partners, const int32_t *restrict channels,
                           const double *restrict amounts, ptrdiff_t n, ptrdiff_t n_channels,
                           double *restrict tables)
{
    const uint8_t *codes[TC_PARTNERS];
    for (int p = 0; p < n_partners; p++) codes[p] = partners[p];
    for (ptrdiff_t i = 0; i < n; i++) {
        ptrdiff_t channel = channels ? channels[i] : 0, cells[TC_PARTNERS];
        double *row = tables + (anchor[i] * n_channels + channel) * TC_TABLE_ROW;
        double amount = amounts[i];
        /* All loads of codes come first: after a store they may have to wait for its address. */
        EACH(p, n_partners) cells[p] = (ptrdiff_t)codes[p][i] * TC_PARTNERS + p;
        EACH(p, n_partners) row[cells[p]] += amount;
    }
}

/* The loop over partners is unrolled, so each number of them gets its own copy. */
static void add_rows(const uint8_t *anchor, const uint8_t *const *partners, ptrdiff_t n_partners,
                     const int32_t *channels, const double *amounts, ptrdiff_t n,
                     ptrdiff_t n_channels, double *tables)
{
#define WITH(count)                                                                     \
    case count:                                                                         \
        add_rows_of(anchor, partners, count, channels, amounts, n, n_channels, tables); \
        break;
    switch (n_partners) { WITH(1) WITH(2) WITH(3) WITH(4) WITH(5) WITH(6) WITH(7) WITH(8) }
}

/* Running sums along the cut feature, over `span` lines of the table and some of its channels.
 * An empty side adds zeros only, so its weight comes out as exactly 0. */
TC_INLINE void read_sums(const double *cells, ptrdiff_t n_channels, const int span,
                         ptrdiff_t line_step, ptrdiff_t code_step, const int n_codes, vec *sums)
{
    EACH(code, n_codes) sums[code] = (vec){0};
    for (; n_channels; n_channels--, cells += TC_TABLE_ROW)
        for (int line = 0; line < span; line++)
            EACH(code, n_codes) sums[code] += load(cells + line * line_step + code * code_step);
    EACH(code, n_codes - 1) sums[code + 1] += sums[code];
}

/* Add a line's term to the gain of every cut. Nothing is stored, so it all stays in registers. */
TC_INLINE void add_line(const double *cells, const tc_screen *screen, const int span,
                        ptrdiff_t line_step, ptrdiff_t code_step, const int n_codes, vec *gains,
                        vec *n_crossed)
{
    const int last = n_codes - 1;
    const vec zero = {0}, one = zero + 1;
    vec left[TC_OCTILES + 1], sums[TC_OCTILES + 1], squares[TC_OCTILES];
    read_sums(cells, screen->n_weights, span, line_step, code_step, n_codes, left);
    const vec whole = left[last], least = 1e-14 * whole * whole * whole;
    EACH(cut, last) squares[cut] = zero;
    for (ptrdiff_t channel = screen->first_scored; channel < screen->n_channels; channel++) {
        read_sums(cells + channel * TC_TABLE_ROW, 1, span, line_step, code_step, n_codes, sums);
        EACH(cut, last) {
            vec gap = sums[cut] * whole - sums[last] * left[cut];
            squares[cut] += gap * gap;
        }
    }
    EACH(cut, last) {
        vec product = left[cut] * (whole - left[cut]) * whole;
        gains[cut] += if_above(product, least, squares[cut] / product);
        n_crossed[cut] += if_above(product, least, one);
    }
}

TC_INLINE void score_lines_of(const double *tables, const tc_screen *screen, int cuts_anchor,
                              ptrdiff_t n_lines, int span, const int n_codes, double *scores)
{
    const ptrdiff_t by_anchor = screen->n_channels * TC_TABLE_ROW;
    const ptrdiff_t line_step = cuts_anchor ? TC_PARTNERS : by_anchor;
    const ptrdiff_t code_step = cuts_anchor ? by_anchor : TC_PARTNERS;
    double gain_of[TC_OCTILES][TC_PARTNERS], df_of[TC_OCTILES][TC_PARTNERS];
    for (int p = 0; p < TC_PARTNERS; p += LANES) {
        vec gains[TC_OCTILES], n_crossed[TC_OCTILES];
        EACH(cut, n_codes - 1) gains[cut] = n_crossed[cut] = (vec){0};
        for (ptrdiff_t line = 0; line < n_lines; line += span)
            add_line(tables + line * line_step + p, screen, line + span <= n_lines ? span : 1,
                     line_step, code_step, n_codes, gains, n_crossed);
        EACH(cut, n_codes - 1) {
            store(&gain_of[cut][p], gains[cut]);
            store(&df_of[cut][p], n_crossed[cut]);
        }
    }
    const double v = screen->v, L = screen->L;
    VECTORISED
    for (int p = 0; p < TC_PARTNERS; p++) {
        double best = -INFINITY;
        EACH(cut, n_codes - 1) {
            double df = df_of[cut][p];
            double score = gain_of[cut][p] - v * (df + 2 * sqrt(df * L) + 2 * L);
            best = ((df > 0) & (score > best)) ? score : best;
        }
        scores[p] = best;
    }
}

static void score_lines(const double *tables, const tc_screen *screen, int cuts_anchor,
                        ptrdiff_t n_lines, int span, double *scores)
{
    if (screen->n_codes == TC_OCTILES)
        score_lines_of(tables, screen, cuts_anchor, n_lines, span, TC_OCTILES, scores);
    else
        score_lines_of(tables, screen, cuts_anchor, n_lines, span, TC_OCTILES + 1, scores);
}

static void pack_signs(const uint8_t *codes, ptrdiff_t n, ptrdiff_t stride, uint64_t *signs)
{
    for (ptrdiff_t first = 0; first < n; first += 64, signs += stride) {
        const uint64_t count = smaller(n - first, 64);
        uint64_t word = 0;
#pragma omp simd reduction(| : word)
        for (uint64_t i = 0; i < count; i++)
            word |= (uint64_t)(codes[first + i] >= TC_OCTILES / 2) << i;
        *signs = word;
    }
}

/* The signed sum of four rows is looked up by their four bits, in a table of 16. */
static void add_parities(const uint64_t *signs, const tc_residuals *residuals, ptrdiff_t first_row,
                         ptrdiff_t n_rows, ptrdiff_t a, ptrdiff_t d, ptrdiff_t stride, double *sums)
{
    static const double SIGN[4][16] = {
        {-1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1},
        {-1, -1, 1, 1, -1, -1, 1, 1, -1, -1, 1, 1, -1, -1, 1, 1},
        {-1, -1, -1, -1, 1, 1, 1, 1, -1, -1, -1, -1, 1, 1, 1, 1},
        {-1, -1, -1, -1, -1, -1, -1, -1, 1, 1, 1, 1, 1, 1, 1, 1},
    };
    const double *amounts = residuals->amounts + first_row;
    const int n_groups = (int)(n_rows + 7) / 8 * 2;
    double r[64], table[16][16];
    if (n_rows < 64) memset(r, 0, sizeof r);
    if (residuals->channels) {
        const int32_t *channels = residuals->channels + first_row, own = residuals->channel;
        const double inside = 1 - residuals->share, outside = -residuals->share;
        for (ptrdiff_t i = 0; i < n_rows; i++)
            r[i] = amounts[i] * (channels[i] == own ? inside : outside);
    } else
        for (ptrdiff_t i = 0; i < n_rows; i++) r[i] = amounts[i];
    for (int g = 0; g < n_groups; g++) {
        const double *four = r + 4 * g;
        VECTORISED
        for (int k = 0; k < 16; k++)
            table[g][k] = four[0] * SIGN[0][k] + four[1] * SIGN[1][k] + four[2] * SIGN[2][k] +
                          four[3] * SIGN[3][k];
    }
    for (ptrdiff_t b = a + 1; b < d - 1; b++) {
        const uint64_t pair = signs[a] ^ signs[b];
        double *out = sums + b * stride;
#if VECTOR_BITS == 512
#define LOOK_UP(g, bits) \
    _mm512_permutex2var_pd(_mm512_loadu_pd(table[g]), bits, _mm512_loadu_pd(table[g] + 8))
        for (ptrdiff_t c = (b + 1) / TC_LANES * TC_LANES; c < d; c += TC_LANES) {
            __m512i bits = _mm512_xor_si512(_mm512_loadu_si512(signs + c), _mm512_set1_epi64(pair));
            __m512d even = _mm512_setzero_pd(), odd = even;
            for (int g = 0; g < n_groups; g += 2, bits = _mm512_srli_epi64(bits, 8)) {
                even += LOOK_UP(g, bits);
                odd += LOOK_UP(g + 1, _mm512_srli_epi64(bits, 4));
            }
            _mm512_storeu_pd(out + c, _mm512_loadu_pd(out + c) + (even + odd));
        }
#else
        for (ptrdiff_t c = b + 1; c < d; c++) {
            uint64_t bits = pair ^ signs[c];
            double even = 0, odd = 0;
            for (int g = 0; g < n_groups; g += 2, bits >>= 8) {
                even += table[g][bits & 15];
                odd += table[g + 1][bits >> 4 & 15];
            }
            out[c] += even + odd;
        }
#endif
    }
}

TC_DEFINE(tc_context) = {add_rows, score_lines, pack_signs, add_parities};
