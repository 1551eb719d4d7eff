/* A vector of `real`, as wide as this level's registers, for a file that defines REAL_BYTES.
 *
 * Arithmetic is written with the operators of GCC's and Clang's vector types. On other compilers
 * and processors a vector is one number, and the same code runs.
 */
#ifndef TC_NTK_VECTOR_H
#define TC_NTK_VECTOR_H

#include <math.h>
#include <string.h>

#include "dispatch.h"

#if REAL_BYTES == 8
typedef double real;
typedef int64_t word;
#define TYPED(for_double, for_float) for_double
#else
typedef float real;
typedef int32_t word;
#define TYPED(for_double, for_float) for_float
#endif

/* The product keeps STRIP x GROUP vectors of sums in registers. */
#if defined(__GNUC__) && defined(__AVX512F__)
#include <immintrin.h>
#define VECTOR_BYTES 64
#define X86(name) TYPED(_mm512_##name##_pd, _mm512_##name##_ps)
enum { STRIP = 8, GROUP = 3 };
#elif defined(__GNUC__) && defined(__AVX2__)
#include <immintrin.h>
#define VECTOR_BYTES 32
#define X86(name) TYPED(_mm256_##name##_pd, _mm256_##name##_ps)
enum { STRIP = 4, GROUP = 3 };
#elif defined(__GNUC__) && defined(__SSE2__)
#include <emmintrin.h>
#define VECTOR_BYTES 16
#define X86(name) TYPED(_mm_##name##_pd, _mm_##name##_ps)
enum { STRIP = 2, GROUP = 4 };
#elif defined(__GNUC__) && defined(__aarch64__)
#include <arm_neon.h>
#define VECTOR_BYTES 16
enum { STRIP = 4, GROUP = 4 };
#else
enum { STRIP = 2, GROUP = 4 };
#endif

#ifdef VECTOR_BYTES
typedef real vec __attribute__((vector_size(VECTOR_BYTES)));
typedef word bits __attribute__((vector_size(VECTOR_BYTES)));
#define UNROLLED _Pragma("GCC unroll 32")
#define prefetch_for_writing(address) __builtin_prefetch((address), 1, 2)
#else
typedef real vec;
#define UNROLLED
#define prefetch_for_writing(address) ((void)(address))
#endif

enum { LANES = sizeof(vec) / sizeof(real), PANEL = GROUP * LANES };

#define PI 3.14159265358979323846
#define EACH(index, count) UNROLLED for (int index = 0; index < (count); index++)

/* Subtracting zero changes no bit, so compilers make this a plain broadcast. */
TC_INLINE vec splat(real x) { return x - (vec){0}; }

TC_INLINE vec load(const real *from)
{
    vec x;
    memcpy(&x, from, sizeof x);
    return x;
}

TC_INLINE void store(real *to, vec x) { memcpy(to, &x, sizeof x); }

/* An aligned store that does not first read the memory into the cache. */
#ifdef X86
#define stream X86(stream)
#define finish_streams() _mm_sfence()
#else
#define stream store
#define finish_streams() ((void)0)
#endif

/* a < limit ? yes : no, lane by lane. */
TC_INLINE vec if_below(vec a, real limit, vec yes, vec no)
{
#if VECTOR_BYTES == 64
    return X86(mask_blend)(
        TYPED(_mm512_cmp_pd_mask, _mm512_cmp_ps_mask)(a, splat(limit), _CMP_LT_OQ), no, yes);
#elif VECTOR_BYTES == 32
    return X86(blendv)(no, yes, (vec)(a < limit));
#elif defined(VECTOR_BYTES)
    bits below = (bits)(a < limit);
    return (vec)((below & (bits)yes) | (~below & (bits)no));
#else
    return a < limit ? yes : no;
#endif
}

TC_INLINE int any_below(vec a, real limit)
{
#if VECTOR_BYTES == 64
    return TYPED(_mm512_cmp_pd_mask, _mm512_cmp_ps_mask)(a, splat(limit), _CMP_LT_OQ) != 0;
#elif defined(X86)
    return X86(movemask)((vec)(a < limit)) != 0;
#elif defined(VECTOR_BYTES)
    return vmaxvq_u32((uint32x4_t)(a < limit)) != 0;
#else
    return a < limit;
#endif
}

TC_INLINE vec magnitude(vec x)
{
#ifdef VECTOR_BYTES
    return (vec)((bits)x & TYPED(INT64_MAX, INT32_MAX));
#else
    return TYPED(fabs, fabsf)(x);
#endif
}

/* For x that is not negative. */
TC_INLINE vec with_sign_of(vec x, vec sign)
{
#ifdef VECTOR_BYTES
    return (vec)((bits)x | ((bits)sign & TYPED(INT64_MIN, INT32_MIN)));
#else
    return TYPED(copysign, copysignf)(x, sign);
#endif
}

/* 1 / sqrt(x) for normal, positive x. */
TC_INLINE vec inverse_root(vec x)
{
#if VECTOR_BYTES == 64
    /* The series of (1 - miss)^(-1/2) brings a guess of 14 bits to full precision, and spares the
     * divider, which would otherwise set the pace. */
    vec guess = X86(rsqrt14)(x);
    vec miss = 1 - (x * guess) * guess;
    vec series = TYPED(0.5 + miss * (0.375 + miss * 0.3125), splat(0.5f));
    return guess + (guess * miss) * series;
#elif defined(X86)
    return 1 / X86(sqrt)(x);
#elif defined(VECTOR_BYTES)
    return 1 / (vec)TYPED(vsqrtq_f64((float64x2_t)x), vsqrtq_f32((float32x4_t)x));
#else
    return 1 / TYPED(sqrt, sqrtf)(x);
#endif
}

#endif
