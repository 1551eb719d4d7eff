#include "patterns.h"

#include "simd/vector.h"

TC_INLINE int has_slot(const tc_pattern_list *list, ptrdiff_t i, ptrdiff_t slot)
{
    return list->words[(slot >> 6) * list->stride + i] >> (slot & 63) & 1;
}

TC_INLINE int32_t size_of(const tc_pattern_list *list, ptrdiff_t i)
{
    int32_t size = __builtin_popcountll(list->words[i]);
    for (ptrdiff_t w = 1; w < list->n_words; w++)
        size += __builtin_popcountll(list->words[w * list->stride + i]);
    return size;
}

/* A bit for each of the 64 others from `first` on. */
TC_INLINE uint64_t disjoint(const tc_pattern_list *own, ptrdiff_t i, const tc_pattern_list *others,
                            ptrdiff_t first)
{
    const ptrdiff_t n = smaller(others->n - first, 64);
    uint64_t found = tc_first_bits(n);
    for (ptrdiff_t w = 0; w < own->n_words && found; w++) {
        const double *words = (const double *)(others->words + w * others->stride + first);
        const uint64_t word = own->words[w * own->stride + i];
        uint64_t bits = 0;
        for (int at = 0; at < n; at += LANES)
            bits |= (uint64_t)bits_without((vec_bits)load(words + at), word) << at;
        found &= bits;
    }
    return found;
}

static int meets(const tc_pattern_list *own, ptrdiff_t i, const tc_pattern_list *others)
{
    for (ptrdiff_t first = 0; first < others->n; first += 64)
        if (disjoint(own, i, others, first)) return 1;
    return 0;
}

/* For each slot, the weight of the hits that have it. */
TC_INLINE void weigh_slots(const tc_pattern_list *list, const tc_game *game, ptrdiff_t n_hits,
                           ptrdiff_t n_slots, double *sums)
{
    const int32_t *hits = game->hits;
    const double *weights = game->weights;
    for (ptrdiff_t slot = 0; slot < n_slots; slot += 2 * LANES) {
        const uint64_t *words = list->words + (slot >> 6) * list->stride;
        vec low = {0}, high = {0};
        for (ptrdiff_t h = 0; h < n_hits; h++) {
            const uint64_t bits = words[hits[h]] >> (slot & 63);
            low += in_lanes(bits, splat(weights[h]));
            high += in_lanes(bits >> LANES, splat(weights[h]));
        }
        store_nth(sums + slot, 0, low);
        store_nth(sums + slot, 1, high);
    }
}

/* Each hit's count times integrals[its size]. Returns their sum. */
TC_INLINE double weigh_hits(const tc_pattern_list *list, const tc_game *game, ptrdiff_t n_hits,
                            const double *integrals)
{
    double sum = 0;
    for (ptrdiff_t h = 0; h < n_hits; h++) {
        sum += game->weights[h] = list->counts[game->hits[h]] * integrals[game->sizes[h]];
        KEEP_SCALAR
    }
    return sum;
}

static void answer_pairs(const tc_pattern_list *own, ptrdiff_t i, const tc_pattern_list *background,
                         ptrdiff_t n_slots, const tc_game *game, ptrdiff_t n_hits, double *pairs)
{
    const double *integrals = game->integrals + size_of(own, i) * game->stride;
    const double in_own = weigh_hits(background, game, n_hits, integrals - 2 * game->stride);
    for (ptrdiff_t slot = 1; slot < n_slots; slot++) {
        weigh_hits(background, game, n_hits, integrals - 2);
        for (ptrdiff_t h = 0; h < n_hits; h++)
            game->weights[h] *= has_slot(background, game->hits[h], slot);
        weigh_slots(background, game, n_hits, slot, pairs + slot * (slot - 1) / 2);
    }
    double *across = pairs + n_slots * (n_slots - 1) / 2;
    weigh_hits(background, game, n_hits, integrals - game->stride - 1);
    weigh_slots(background, game, n_hits, n_slots, across);
    for (ptrdiff_t slot = 1; slot < n_slots; pairs += slot++) {
        const int is_own = has_slot(own, i, slot);
        for (ptrdiff_t other = 0; other < slot; other++) {
            if (has_slot(own, i, other))
                pairs[other] = is_own ? in_own : -across[slot];
            else if (is_own)
                pairs[other] = -across[other];
        }
    }
}

static int answer(const tc_pattern_list *own, ptrdiff_t i, const tc_pattern_list *background,
                  ptrdiff_t n_slots, const tc_game *game, double *terms)
{
    const double *integrals = game->integrals + size_of(own, i) * game->stride;
    double loss = 0;
    ptrdiff_t n_hits = 0;
    for (ptrdiff_t first = 0; first < background->n; first += 64) {
        for (uint64_t rest = disjoint(own, i, background, first); rest; rest &= rest - 1) {
            const int32_t hit = game->hits[n_hits] = (int32_t)first + __builtin_ctzll(rest);
            const int32_t p = game->sizes[n_hits] = size_of(background, hit);
            game->weights[n_hits++] = background->counts[hit] * integrals[p - 1];
            loss += background->counts[hit] * integrals[p - game->stride];
        }
    }
    if (!n_hits) return 0;
    weigh_slots(background, game, n_hits, n_slots, terms);
    for (ptrdiff_t slot = 0; slot < n_slots; slot += LANES) {
        const uint64_t bits = own->words[(slot >> 6) * own->stride + i] >> (slot & 63);
        add_to(terms + slot, in_lanes(bits, splat(-loss)));
    }
    if (game->with_pairs) answer_pairs(own, i, background, n_slots, game, n_hits, terms + n_slots);
    return 1;
}

TC_DEFINE(tc_patterns) = {meets, answer};
