/* Branch-free exp and log1p that vectorise, in the precision that REAL_BITS selects. */
#ifndef TC_LOGISTIC_H
#define TC_LOGISTIC_H

#include <math.h>
#include <string.h>

#include "dispatch.h"

/* Probabilities below TINY become 0, so that a product of two is never a slow subnormal. */
#if REAL_BITS == 32
typedef float real;
typedef uint32_t real_bits;
#define MANTISSA_BITS 23
#define EXPONENT_BIAS 127
#define TINY 1e-18f
#define LOG_TINY -41.4f
#define EXP_DEGREE 7
#define LOG_TERMS 5
#define LN2_HIGH 0.693359375f
#define LN2_LOW -2.12194440e-4f
#define real_abs fabsf
#define real_sqrt sqrtf
#else
typedef double real;
typedef uint64_t real_bits;
#define MANTISSA_BITS 52
#define EXPONENT_BIAS 1023
#define TINY 1e-150
#define LOG_TINY -345.3
#define EXP_DEGREE 13
#define LOG_TERMS 10
#define LN2_HIGH 6.93147180369123816490e-01
#define LN2_LOW 1.90821492927058770002e-10
#define real_abs fabs
#define real_sqrt sqrt
#endif

#define LN2 ((real)0.69314718055994530942)
#define UNROLLED _Pragma("GCC unroll 16")
#define VECTORISED _Pragma("omp simd")

TC_INLINE real_bits to_bits(real x)
{
    real_bits bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

TC_INLINE real from_bits(real_bits bits)
{
    real x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

TC_INLINE real larger(real a, real b) { return a > b ? a : b; }

TC_INLINE real flushed(real x) { return real_abs(x) < TINY ? 0 : x; }

/* e^x where that is a normal number: 2^k times a Taylor polynomial on |r| <= ln(2) / 2. */
TC_INLINE real bounded_exp(real x)
{
    static const real inverse_factorial[] = {
        1., 1., 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040, 1. / 40320, 1. / 362880,
        1. / 3628800, 1. / 39916800, 1. / 479001600, 1. / 6227020800};
    /* Adding this rounds to an integer, and leaves the exponent of 2^k in the lowest bits. */
    const real rounder = (real)(3ULL << (MANTISSA_BITS - 1)) + EXPONENT_BIAS;
    real rounded = x * (1 / LN2) + rounder, k = rounded - rounder;
    real r = x - k * LN2_HIGH - k * LN2_LOW, sum = inverse_factorial[EXP_DEGREE];
    UNROLLED
    for (int i = EXP_DEGREE - 1; i >= 0; i--) sum = sum * r + inverse_factorial[i];
    return sum * from_bits(to_bits(rounded) << MANTISSA_BITS);
}

/* e^-|z|: the odds of the less likely side of a logit. */
TC_INLINE real lesser_odds(real z)
{
    real x = -real_abs(z), odds = bounded_exp(larger(x, LOG_TINY));
    return x < LOG_TINY ? 0 : odds;
}

TC_INLINE real logistic(real z)
{
    real odds = lesser_odds(z);
    return (z > 0 ? 1 : odds) / (1 + odds);
}

/* x moved toward 0 by `amount`, and no further. */
TC_INLINE real shrunk(real x, real amount) { return larger(x - amount, 0) - larger(-x - amount, 0); }

/* log(1 + x) for x in [0, 1], by the series of 2 atanh(s) with |s| < 0.172. */
TC_INLINE real unit_log1p(real x)
{
    static const real two_over_odd[] = {2.,      2. / 3,  2. / 5,  2. / 7,  2. / 9,
                                        2. / 11, 2. / 13, 2. / 15, 2. / 17, 2. / 19};
    real halvings = x > (real)0.41421356 ? 1 : 0;
    real s = (x - halvings) / (x + 2 + halvings), sum = two_over_odd[LOG_TERMS - 1];
    UNROLLED
    for (int i = LOG_TERMS - 2; i >= 0; i--) sum = sum * (s * s) + two_over_odd[i];
    return halvings * LN2 + s * sum;
}

#endif
