/* Sorting a few integers. */
#ifndef TC_PLACES_H
#define TC_PLACES_H

#include "simd/vector.h"

typedef int32_t ints __attribute__((vector_size(VECTOR_BITS / 8)));
typedef ints stored_ints __attribute__((aligned(4), may_alias));
enum { INTS = VECTOR_BITS / 32 };

/* One bit for each lane of a comparison. */
TC_INLINE unsigned int_bits(ints holds)
{
#if VECTOR_BITS == 512
    return _mm512_movepi32_mask((__m512i)holds);
#elif VECTOR_BITS == 256
    return _mm256_movemask_ps((__m256)holds);
#else
    unsigned bits = 0;
    EACH(lane, INTS) bits |= holds[lane] & (1u << lane);
    return bits;
#endif
}

/* Each key's place is the number of smaller keys: quadratic, but with no branch.
 * Both arrays need room for 2 * INTS more. */
TC_INLINE void place_keys(int32_t *keys, int n, int32_t *places)
{
    EACH(k, 2) ((stored_ints *)(keys + n))[k] = (ints){0} + INT32_MAX;
    for (int first = 0; first < n; first += 2 * INTS) {
        ints below[2] = {{0}};
        for (int j = 0; j < n; j += 2)
            EACH(step, 2) EACH(k, 2)
                below[k] -= ((stored_ints *)(keys + first))[k] > keys[j + step];
        EACH(k, 2) ((stored_ints *)(places + first))[k] = below[k];
    }
}

#endif
