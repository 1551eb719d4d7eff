/* Many rows take each step together. Their nodes are loaded in one pass and their words in another,
 * so that no load waits for one nearby, and those that have reached a leaf are set aside. */
#include "links.h"

#include "simd/pack.h"

/* The rows in step have their words in the nearest cache. When few are left, more join them. */
enum { JOINING = 128, FEW = 32, BUNCH = 8, MOST_IN_STEP = JOINING + FEW + BUNCH };

/* A row is named by its first word, and a leaf by ~place. */
typedef struct {
    int32_t at[MOST_IN_STEP], rows[MOST_IN_STEP];
    ptrdiff_t n, n_away; /* the rows in step; those yet to arrive, as arrivals fill from the end */
} progress;

static void fill(const tc_scale *scales, ptrdiff_t n_scales, const tc_block *block,
                 tc_ranked_rows *rows)
{
    const int bits = rows->column_bits;
    const ptrdiff_t n_rows = block->n_rows, width = larger(n_scales, 1);
    const ptrdiff_t half = (ptrdiff_t)1 << (bits - 1);
    uint32_t *words = rows->words, ranks[TC_TILE_ROWS], any_missing = 0;
    for (ptrdiff_t s = 0; s < n_scales; s++) {
        if (scales[s].n_edges <= 16 * n_rows) tc_warm(scales[s].edges, scales[s].n_edges * 8L);
        for (ptrdiff_t first = 0; first < n_rows; first += TC_TILE_ROWS) {
            tc_block tile = *block;
            tile.cells += first * tile.row_stride;
            tile.n_rows = smaller(n_rows - first, TC_TILE_ROWS);
            TC_OWN(tc_ranks).of_cells(scales + s, &tile, ranks);
            for (int i = 0; i < TC_TILE_ROWS; i++) any_missing |= ranks[i] == scales[s].n_edges;
            for (ptrdiff_t i = 0; i < tile.n_rows; i++)
                words[(first + i) * width + s] = ranks[i] << bits;
        }
    }
    rows->n_rows = n_rows;
    rows->stride = any_missing ? half + n_scales : width;
    rows->column_mask = (int32_t)(any_missing ? 2 * half - 1 : half - 1);
    if (!any_missing) return;
    for (ptrdiff_t row = n_rows - 1; row >= 0; row--) {
        uint32_t *to = memmove(words + row * rows->stride, words + row * width, width * sizeof *to);
        for (ptrdiff_t s = 0; s < n_scales; s++)
            to[half + s] = to[s] >> bits == scales[s].n_edges ? 0 : to[s];
    }
}

#ifdef __AVX2__
typedef int32_t bunch __attribute__((vector_size(4 * BUNCH)));
typedef bunch stored_bunch __attribute__((aligned(4), may_alias));
#define BUNCH_AT(words) (*(stored_bunch *)(words))

/* Plain loads take half as long as a gather. */
TC_INLINE bunch words_at(const uint32_t *words, const int32_t *places)
{
#define WORD(i) _mm256_set1_epi32((int)words[places[i]])
#define PAIR(i) _mm256_blend_epi32(WORD(i), WORD(i + 1), 0xAA)
#define FOUR(i) _mm256_blend_epi32(PAIR(i), PAIR(i + 2), 0xCC)
    return (bunch)_mm256_blend_epi32(FOUR(0), FOUR(4), 0xF0);
}

TC_INLINE void links_at(const tc_link *nodes, const int32_t *at, bunch *tests, bunch *lefts)
{
    typedef long long both __attribute__((may_alias));
#define LINK(i) _mm256_set1_epi64x(*(const both *)(nodes + at[i]))
#define TWO_LINKS(i) _mm256_blend_epi32(LINK(i), LINK(i + 1), 0xCC)
#define FOUR_LINKS(i) (__m256) _mm256_blend_epi32(TWO_LINKS(i), TWO_LINKS(i + 4), 0xF0)
    __m256 even = FOUR_LINKS(0), odd = FOUR_LINKS(2);
    *tests = (bunch)_mm256_shuffle_ps(even, odd, 0x88);
    *lefts = (bunch)_mm256_shuffle_ps(even, odd, 0xDD);
}

/* A packed bunch is stored twice: its front follows the rows in step, over lanes that were already
 * read, and its back precedes the arrivals. */
TC_INLINE void set_leaves_aside(progress *now, tc_arrivals arrivals)
{
    const ptrdiff_t n = now->n;
    ptrdiff_t n_inner = 0, n_away = now->n_away;
    BUNCH_AT(now->at + n) = (bunch){0};
    for (ptrdiff_t i = 0; i < n; i += BUNCH) {
        __m256i at = (__m256i)BUNCH_AT(now->at + i), rows = (__m256i)BUNCH_AT(now->rows + i);
        int inner = _mm256_movemask_ps((__m256)at) ^ 255, count = __builtin_popcount(inner);
        at = packed(at, inner), rows = packed(rows, inner);
        BUNCH_AT(now->at + n_inner) = (bunch)at;
        BUNCH_AT(arrivals.places + n_away - BUNCH) = (bunch)~at;
        BUNCH_AT(now->rows + n_inner) = BUNCH_AT(arrivals.rows + n_away - BUNCH) = (bunch)rows;
        n_inner += count;
        n_away -= BUNCH - count;
    }
    n_inner -= round_up(n, BUNCH) - n;
    now->n = n_inner, now->n_away = n_away;
    /* The last bunch is filled up with the first row at the root, an inner node if any is. */
    BUNCH_AT(now->at + n_inner) = BUNCH_AT(now->rows + n_inner) = (bunch){0};
}

/* `right` is 0 or 1. */
TC_INLINE bunch child(bunch left, bunch right)
{
    return ((left & TC_PLACE_BITS) + right) ^ ((left >> right & TC_LEFT_IS_LEAF) != 0);
}

TC_INLINE void step(tc_link_tree tree, int has_sets, tc_ranked_rows table, progress *now)
{
    int32_t tests[MOST_IN_STEP], places[MOST_IN_STEP], ranks[MOST_IN_STEP];
    const ptrdiff_t n = now->n;
    for (ptrdiff_t i = 0; i < n; i += BUNCH) {
        bunch test, left;
        links_at(tree.nodes, now->at + i, &test, &left);
        BUNCH_AT(tests + i) = test;
        BUNCH_AT(now->at + i) = left;
        BUNCH_AT(places + i) = BUNCH_AT(now->rows + i) + (test & table.column_mask);
    }
    for (ptrdiff_t i = 0; i < n; i += BUNCH) {
        bunch words = words_at(table.words, places + i);
        bunch test = BUNCH_AT(tests + i), left = BUNCH_AT(now->at + i), right = (words > test) & 1;
        if (has_sets) {
            bunch rank = BUNCH_AT(ranks + i) = words >> table.column_bits;
            bunch is_set = left >= TC_LINK_IS_SET;
            BUNCH_AT(places + i) = ((test >> table.column_bits) + (rank >> 5)) & is_set;
            BUNCH_AT(tests + i) = right;
        } else {
            BUNCH_AT(now->at + i) = child(left, right);
        }
    }
    for (ptrdiff_t i = 0; has_sets && i < n; i += BUNCH) {
        bunch left = BUNCH_AT(now->at + i), is_set = left >= TC_LINK_IS_SET;
        bunch bit = words_at(tree.sets, places + i) >> (BUNCH_AT(ranks + i) & 31) & 1;
        BUNCH_AT(now->at + i) = child(left, (bit & is_set) | (BUNCH_AT(tests + i) & ~is_set));
    }
}
#else
TC_INLINE void set_leaves_aside(progress *now, tc_arrivals arrivals)
{
    const ptrdiff_t n = now->n;
    ptrdiff_t n_inner = 0, n_away = now->n_away;
    for (ptrdiff_t i = 0; i < n; i++) {
        int32_t at = now->at[i], row = now->rows[i];
        arrivals.places[n_away - 1] = ~at, arrivals.rows[n_away - 1] = row;
        now->at[n_inner] = at, now->rows[n_inner] = row;
        n_away -= at < 0;
        n_inner += at >= 0;
    }
    now->n = n_inner, now->n_away = n_away;
}

TC_INLINE void step(tc_link_tree tree, int has_sets, tc_ranked_rows table, progress *now)
{
    for (ptrdiff_t i = 0, n = now->n; i < n; i++) {
        uint32_t test = tree.nodes[now->at[i]].test, left = tree.nodes[now->at[i]].left;
        uint32_t word = table.words[now->rows[i] + (test & table.column_mask)], right = word > test;
        if (has_sets) {
            uint32_t is_set = -(uint32_t)(left >= TC_LINK_IS_SET), rank = word >> table.column_bits;
            uint32_t bits = tree.sets[((test >> table.column_bits) + (rank >> 5)) & is_set];
            right ^= (right ^ (bits >> (rank & 31) & 1)) & is_set;
        }
        int32_t is_leaf = (left >> right & TC_LEFT_IS_LEAF) != 0;
        now->at[i] = (int32_t)((left & TC_PLACE_BITS) + right) ^ -is_leaf;
        KEEP_SCALAR
    }
}
#endif

static void find_leaves(const tc_link_tree *tree, const tc_ranked_rows *table, const uint8_t *exits,
                        tc_arrivals arrivals)
{
    progress now;
    const int32_t stride = (int32_t)table->stride, n_rows = (int32_t)table->n_rows;
    const int32_t *starts = tree->starts;
    now.n = 0, now.n_away = n_rows;
    for (int32_t first = 0; first < n_rows; first += JOINING) {
        const ptrdiff_t n = smaller(n_rows - first, JOINING);
        int32_t *at = now.at + now.n, *rows = now.rows + now.n;
        for (int32_t i = 0; i < JOINING; i++) rows[i] = (first + i) * stride;
        for (ptrdiff_t i = 0; i < n; i++) {
            at[i] = starts[exits[first + i]];
            KEEP_SCALAR
        }
        now.n += n;
        for (;;) {
            set_leaves_aside(&now, arrivals);
            if (now.n <= (first + n < n_rows ? FEW : 0)) break;
            if (tree->sets) step(*tree, 1, *table, &now);
            else step(*tree, 0, *table, &now);
        }
    }
    /* Division, near enough to be exact for multiples of the stride. */
    const float inverse = 1.0f / (float)stride;
    VECTORISED
    for (int32_t i = 0; i < n_rows; i++)
        arrivals.rows[i] = (int32_t)((float)arrivals.rows[i] * inverse + 0.5f);
}

TC_DEFINE(tc_links) = {fill, find_leaves};
