/* With AVX2: sort eight 32-bit lanes into those of a mask and the others. */
#ifndef TC_PACK_H
#define TC_PACK_H

#include "vector.h"

#ifdef __AVX2__
/* The nibbles of PACK[mask] are the lanes of its set bits, in order, and then the others. */
#define BIT(m, k) (((m) >> (k)) & 1u)
#define STEP(m, k, rest) ((rest) << 4 * BIT(m, k) | (k) * BIT(m, k))
#define STEPS(m, k, rest) STEP(m, k, STEP(m, k + 1, STEP(m, k + 2, STEP(m, k + 3, rest))))
#define LANES_OF(m, rest) STEPS(m, 0, STEPS(m, 4, rest))
#define SET(m) LANES_OF(m, LANES_OF((m) ^ 255, 0u))
#define SET4(m) SET(m), SET(m + 1), SET(m + 2), SET(m + 3)
#define SET16(m) SET4(m), SET4(m + 4), SET4(m + 8), SET4(m + 12)
#define SET64(m) SET16(m), SET16(m + 16), SET16(m + 32), SET16(m + 48)
static const uint32_t PACK[256] = {SET64(0), SET64(64), SET64(128), SET64(192)};

TC_INLINE __m256i packed(__m256i values, int mask)
{
    const __m256i shifts = _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28);
    __m256i lanes = _mm256_srlv_epi32(_mm256_set1_epi32((int)PACK[mask]), shifts);
    return _mm256_permutevar8x32_epi32(values, lanes);
}

TC_INLINE void store_packed(uint32_t *to, __m256i values, int mask)
{
    _mm256_storeu_si256((__m256i *)to, packed(values, mask));
}
#endif

#endif
