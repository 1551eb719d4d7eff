/* Shapley values against background rows, at one leaf.
 *
 * A pattern has a bit for each slot that a row fails. A row of pattern A and a background row of
 * pattern B reach the leaf together only if A and B are disjoint. With p = |B| and r = |A|, a leaf
 * of value 1 then gives each slot of B the integral I(p - 1, r), and each slot of A -I(p, r - 1),
 * where I(a, b) integrates t^a (1 - t)^b. A pair loses one more power in the same way.
 */
#ifndef TC_PATTERNS_H
#define TC_PATTERNS_H

#include "paths.h"

/* Word w of pattern i is words[w * stride + i]. The stride is a multiple of TC_ROW_PADDING. */
typedef struct {
    uint64_t *words;
    double *counts;
    ptrdiff_t n, stride, n_words;
} tc_pattern_list;

/* I(a, b) is integrals[b * stride + a], and 0 if a or b is -1 or -2. */
typedef struct {
    const double *integrals;
    ptrdiff_t stride;
    int with_pairs;
    /* One thread's room, for as many as there are background patterns. */
    int32_t *hits, *sizes;
    double *weights;
} tc_game;

/* A leaf's terms are its slots, and then each slot's pairs with those before it. */
TC_INLINE ptrdiff_t tc_count_terms(ptrdiff_t n_slots, int with_pairs)
{
    return with_pairs ? n_slots * (n_slots + 1) / 2 : n_slots;
}

typedef struct {
    /* Whether pattern i of `own` is disjoint from any of `others`. */
    int (*meets)(const tc_pattern_list *own, ptrdiff_t i, const tc_pattern_list *others);
    /* The same, and if so its terms, summed over the background. `terms` needs room for a further
     * n_slots + 2 * TC_ROW_PADDING. */
    int (*answer)(const tc_pattern_list *own, ptrdiff_t i, const tc_pattern_list *background,
                  ptrdiff_t n_slots, const tc_game *game, double *terms);
} tc_patterns;

TC_DECLARE(tc_patterns)

#endif
