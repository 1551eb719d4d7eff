/* Elementary functions with no branch and no call, in the precision of `real`.
 *
 * Those of a `real` are for VECTORISED loops; those of a `vec` use a level's own instructions.
 * Each serves only the range that it states, and is right there to a few units in the last place.
 */
#ifndef TC_MATHS_H
#define TC_MATHS_H

#include "vector.h"

#define PI 3.14159265358979323846
#define SQRT2 1.41421356237309504880
#define BY_PI ((real)(1 / PI))
#define LN2 ((real)0.69314718055994530942)

#define MANTISSA_BITS TYPED(52, 23)
#define EXPONENT_BIAS TYPED(1023, 127)
/* From here to twice as much, the mantissa counts in ones. */
#define UNIT_STEPS TYPED(0x1p52, 0x1p23f)

/* Probabilities below TINY become 0, so that a product of two is never a slow subnormal. */
#define TINY TYPED(1e-150, 1e-18f)
#define LOG_TINY TYPED(-345.3, -41.4f)

#define real_abs TYPED(fabs, fabsf)
#define real_sqrt TYPED(sqrt, sqrtf)
#define real_copysign TYPED(copysign, copysignf)

#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))

typedef union {
    real value;
    real_bits bits;
} real_or_bits;

TC_INLINE real_bits to_bits(real x) { return (real_or_bits){.value = x}.bits; }

TC_INLINE real from_bits(real_bits bits) { return (real_or_bits){.bits = bits}.value; }

/* Conversions of whole numbers in [0, UNIT_STEPS): AVX2 has none for 64 bits. */
TC_INLINE real_bits to_integer(real x)
{
    return to_bits(x + UNIT_STEPS) & (((real_bits)1 << MANTISSA_BITS) - 1);
}

/* n - minus */
TC_INLINE real from_integer(real_bits n, real minus)
{
    return from_bits(n | to_bits(UNIT_STEPS)) - (UNIT_STEPS + minus);
}

TC_INLINE real flushed(real x) { return real_abs(x) < TINY ? 0 : x; }

/* x moved toward 0 by `amount`, and no further. */
TC_INLINE real shrunk(real x, real amount) { return larger(x - amount, 0) - larger(-x - amount, 0); }

/* The sum of series[k * step] x^k for k < n_terms, by Horner's rule. */
TC_INLINE real polynomial(real x, const real *series, const int n_terms, const int step)
{
    real sum = series[(n_terms - 1) * step];
    EACH(k, n_terms - 1) sum = sum * x + series[(n_terms - 2 - k) * step];
    return sum;
}

/* e^x where that is a normal number: 2^k times a Taylor polynomial on |r| <= ln(2) / 2. */
TC_INLINE real bounded_exp(real x)
{
    static const real inverse_factorial[] = {
        1., 1., 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040, 1. / 40320, 1. / 362880,
        1. / 3628800, 1. / 39916800, 1. / 479001600, 1. / 6227020800};
    const real ln2_high = TYPED(6.93147180369123816490e-01, 0.693359375f);
    const real ln2_low = TYPED(1.90821492927058770002e-10, -2.12194440e-4f);
    /* Adding this rounds to an integer, and leaves the exponent of 2^k in the lowest bits. */
    const real rounder = (real)1.5 * UNIT_STEPS + EXPONENT_BIAS;
    real rounded = x * (1 / LN2) + rounder, k = rounded - rounder;
    real r = x - k * ln2_high - k * ln2_low;
    return polynomial(r, inverse_factorial, TYPED(14, 8), 1) *
           from_bits(to_bits(rounded) << MANTISSA_BITS);
}

/* e^-|z|, or 0 below TINY: the odds of the less likely side of a logit. */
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

/* ln((1 + s) / (1 - s)) = 2 atanh(s), for |s| < 0.172. `precise` spends three more operations on
 * one more term, a first term that is added last, and two chains of half the length. */
TC_INLINE real log_of_ratio(real s, const int precise)
{
    static const real two_over_odd[] = {2.,      2. / 3,  2. / 5,  2. / 7,  2. / 9, 2. / 11,
                                        2. / 13, 2. / 15, 2. / 17, 2. / 19, 2. / 21};
    const int n_terms = TYPED(10, 5);
    const real z = s * s;
    if (!precise) return s * polynomial(z, two_over_odd, n_terms, 1);
    real even = polynomial(z * z, two_over_odd + 1, n_terms / 2, 2);
    real odd = polynomial(z * z, two_over_odd + 2, n_terms / 2, 2);
    return 2 * s + s * z * (even + z * odd);
}

/* ln x for normal x > 0, from x = 2^k m with m in [0.707, 1.414). */
TC_INLINE real logarithm(real x)
{
    const real_bits one = to_bits(1), root_half = to_bits((real)(SQRT2 / 2));
    const real_bits exponent = (to_bits(x) + (one - root_half)) >> MANTISSA_BITS;
    const real m = from_bits(to_bits(x) + (one - (exponent << MANTISSA_BITS)));
    const real k = from_integer(exponent, EXPONENT_BIAS);
    return k * LN2 + log_of_ratio((m - 1) / (m + 1), 1);
}

/* ln(1 + x) for x in [0, 1]. */
TC_INLINE real unit_log1p(real x)
{
    real halvings = x > (real)0.41421356 ? 1 : 0;
    return halvings * LN2 + log_of_ratio((x - halvings) / (x + 2 + halvings), 0);
}

/* Beyond this e^(-z^2) is about TINY, or less. */
#define LAST_ARGUMENT TYPED(18.5, 6.4f)

TC_INLINE real capped(real z) { return z > LAST_ARGUMENT ? LAST_ARGUMENT : z; }

/* e^(-z^2) for z >= 0, or 0 beyond LAST_ARGUMENT. Rounding z^2 costs that many units more. */
TC_INLINE real gaussian(real z)
{
    const real within = capped(z);
    return z > LAST_ARGUMENT ? 0 : bounded_exp(-within * within);
}

/* erfc(z) / 2 = gaussian(z) * half_erfcx(z), for z >= 0. */
TC_INLINE real half_erfcx(real z)
{
    /* The result over t = pivot / (pivot + z), in powers of 2 t - 1: mpmath's chebyfit up to
     * LAST_ARGUMENT, whose error is 6e-19, or 7e-9 for float. */
    static const real series[] = {
#if REAL_BITS == 64
        0.13699945762506138,     0.12206859113511023,     0.09665108778315465,
        0.06760672891415566,     0.04135644848474916,     0.021751367154943337,
        0.009547689363771443,    0.003296256668359297,    0.0007640069548640454,
        3.5119851010932324e-05,  -5.6881564004105585e-05, -2.2101568728333763e-05,
        -4.545240534293393e-07,  2.357539298888043e-06,   5.872554742630457e-07,
        -1.780487793607322e-07,  -1.0671836320468221e-07, 9.891609175141293e-09,
        1.6545131527125645e-08,  -9.628879366352471e-10,  -2.3040064250290707e-09,
        5.241287847953764e-10,
#else
        0.17900114f,   0.14723244f,     0.09837212f,     0.051742643f,   0.019910479f,
        0.0045038976f, -0.00017975882f, -0.00065999754f, 7.7026335e-05f,
#endif
    };
    const real pivot = TYPED(4, 3), t = pivot / (pivot + capped(z));
    return polynomial(2 * t - 1, series, LENGTH(series), 1) * t;
}

/* 1 / sqrt(x) for normal x > 0. */
TC_INLINE vec inverse_root(vec x)
{
#if VECTOR_BITS == 512
    /* The series of (1 - miss)^(-1/2) brings a guess of 14 bits to full precision, and spares the
     * divider, which would otherwise set the pace. */
    vec guess = X86(rsqrt14)(x);
    vec miss = 1 - (x * guess) * guess;
    vec series = TYPED(0.5 + miss * (0.375 + miss * 0.3125), splat(0.5f));
    return guess + (guess * miss) * series;
#elif defined(X86)
    return 1 / X86(sqrt)(x);
#elif defined(__aarch64__)
    return 1 / (vec)TYPED(vsqrtq_f64((float64x2_t)x), vsqrtq_f32((float32x4_t)x));
#else
    EACH(lane, LANES) x[lane] = real_sqrt(x[lane]);
    return 1 / x;
#endif
}

TC_INLINE vec square_root(vec x) { return x * inverse_root(x); }

/* asin(x) for |x| <= SMALL_SINE. */
#define SMALL_SINE TYPED(0.015, 0.1f)

TC_INLINE vec small_arcsine(vec x)
{
    const vec z = x * x;
    return x * (1 + z * ((real)(1. / 6) + z * ((real)(3. / 40) + z * (real)(15. / 336))));
}

/* angle / (pi sin(angle)) for angle = acos(1 - gap) and gaps in [0, 1]. Up to four vectors are
 * taken together, so that their chains of products overlap. */
TC_INLINE void arc_over_sine(const vec *gap, const int n, vec *out)
{
    /* In powers of the gap: mpmath's chebyfit, whose relative error is 2.4e-16, or 4e-8. */
    static const real series[] = {
#if REAL_BITS == 64
        0.31830988618379064,    0.10610329539463804,    0.04244131815238244,
        0.01818913663983964,    0.008084052666405318,   0.0036747069294483952,
        0.0016944563539255813,  0.0008032390184823678,  0.00030494068785694894,
        0.0004651933862620494,  -0.0008551431312261249, 0.002386627925872255,
        -0.004504646243425946,  0.006729735162959128,   -0.007624203554799004,
        0.006506286906385232,   -0.004037936862984756,  0.0017302179433631517,
        -0.0004587825164129252, 5.761895723748908e-05,
#else
        0.31830987f,  0.10610395f,   0.042420067f, 0.018454907f,  0.006418238f,
        0.009568132f, -0.010680251f, 0.016226089f, -0.010374256f, 0.0035532373f,
#endif
    };
    const int last = LENGTH(series) - 1;
    vec square[4], even[4], odd[4];
    EACH(i, n) {
        square[i] = gap[i] * gap[i];
        even[i] = splat(series[last - 1]);
        odd[i] = splat(series[last]);
    }
    EACH(step, last / 2) EACH(i, n) {
        even[i] = even[i] * square[i] + series[last - 3 - 2 * step];
        odd[i] = odd[i] * square[i] + series[last - 2 - 2 * step];
    }
    EACH(i, n) out[i] = odd[i] * gap[i] + even[i];
}

#endif
