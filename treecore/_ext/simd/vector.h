/* The vector layer: a number type, a vector of them as wide as this level's registers, and the few
 * operations that the operators of GCC's and Clang's vector types do not give.
 *
 * `real` is double, unless the file defines REAL_BITS as 32 first. A loop that treats all elements
 * alike is written on `real` and marked VECTORISED. Sums that must stay in registers are `vec`s, in
 * arrays that EACH unrolls.
 */
#ifndef TC_VECTOR_H
#define TC_VECTOR_H

#include <math.h>
#include <string.h>

#include "dispatch.h"

#ifndef REAL_BITS
#define REAL_BITS 64
#endif

#if REAL_BITS == 64
#define TYPED(for_double, for_float) for_double
#else
#define TYPED(for_double, for_float) for_float
#endif

#if defined(__AVX512F__)
#include <immintrin.h>
#define VECTOR_BITS 512
#define X86(name) TYPED(_mm512_##name##_pd, _mm512_##name##_ps)
#define COMPARED TYPED(_mm512_cmp_pd_mask, _mm512_cmp_ps_mask)
#elif defined(__AVX2__)
#include <immintrin.h>
#define VECTOR_BITS 256
#define X86(name) TYPED(_mm256_##name##_pd, _mm256_##name##_ps)
#elif defined(__SSE2__)
#include <emmintrin.h>
#define VECTOR_BITS 128
#define X86(name) TYPED(_mm_##name##_pd, _mm_##name##_ps)
#else
#ifdef __aarch64__
#include <arm_neon.h>
#endif
#define VECTOR_BITS 128
#endif

#define LANES (VECTOR_BITS / REAL_BITS)

typedef TYPED(double, float) real;
typedef TYPED(uint64_t, uint32_t) real_bits;
typedef real vec __attribute__((vector_size(VECTOR_BITS / 8)));
typedef real_bits vec_bits __attribute__((vector_size(VECTOR_BITS / 8)));

#define SIGN_BIT ((real_bits)1 << (REAL_BITS - 1))

#define VECTORISED _Pragma("omp simd")
#define UNROLLED _Pragma("GCC unroll 32")
#define NOT_UNROLLED _Pragma("GCC unroll 1")
#define EACH(index, count) UNROLLED for (int index = 0; index < (count); index++)
/* In a loop of indexed loads, which the compiler would turn into slower gathers. */
#define KEEP_SCALAR __asm__ volatile("");
/* One copy for all callers, where a call costs little beside the work. */
#ifdef __clang__
#define NOT_INLINED static __attribute__((noinline))
#else
#define NOT_INLINED static __attribute__((noinline, noclone))
#endif

/* For scalars of any type. Both give b if either is NaN. */
#define ORDER(type)                                                        \
    TC_INLINE type larger_##type(type a, type b) { return a > b ? a : b; } \
    TC_INLINE type smaller_##type(type a, type b) { return a < b ? a : b; }
ORDER(float) ORDER(double) ORDER(ptrdiff_t)
#define BY_TYPE(name, a, b) \
    _Generic((a) + (b), float: name##_float, double: name##_double, default: name##_ptrdiff_t)(a, b)
#define larger(a, b) BY_TYPE(larger, a, b)
#define smaller(a, b) BY_TYPE(smaller, a, b)

/* `step` is a power of 2. A loop up to the result is compiled with no code for a remainder. */
TC_INLINE ptrdiff_t round_up(ptrdiff_t n, ptrdiff_t step) { return (n + step - 1) & -step; }

/* Subtracting zero changes no bit, so compilers make this a plain broadcast. */
TC_INLINE vec splat(real x) { return x - (vec){0}; }

/* Memory need not be aligned. */
typedef vec stored_vec __attribute__((aligned(sizeof(real)), may_alias));

TC_INLINE vec load(const real *from) { return *(const stored_vec *)from; }

TC_INLINE void store(real *to, vec x) { *(stored_vec *)to = x; }

/* Vector n of an array. In an unrolled loop, compilers then keep one address for all n. */
TC_INLINE vec load_nth(const real *from, int n) { return ((const stored_vec *)from)[n]; }

TC_INLINE void store_nth(real *to, int n, vec x) { ((stored_vec *)to)[n] = x; }

TC_INLINE void add_to(real *to, vec x) { store(to, load(to) + x); }

/* An aligned store that does not first read the memory into the cache. */
#ifdef X86
#define stream X86(stream)
#define finish_streams() _mm_sfence()
#else
#define stream store
#define finish_streams() ((void)0)
#endif

#define prefetch_for_writing(address) __builtin_prefetch((address), 1, 2)

TC_INLINE vec magnitude(vec x) { return (vec)((vec_bits)x & ~SIGN_BIT); }

/* For x that is not negative. */
TC_INLINE vec with_sign_of(vec x, vec sign)
{
    return (vec)((vec_bits)x | ((vec_bits)sign & SIGN_BIT));
}

/* x where a > b, and 0 elsewhere, even if x is NaN there. */
TC_INLINE vec if_above(vec a, vec b, vec x) { return (vec)((vec_bits)(a > b) & (vec_bits)x); }

/* a < limit ? yes : no, lane by lane. */
TC_INLINE vec if_below(vec a, real limit, vec yes, vec no)
{
#if VECTOR_BITS == 512
    return X86(mask_blend)(COMPARED(a, splat(limit), _CMP_LT_OQ), no, yes);
#elif VECTOR_BITS == 256
    return X86(blendv)(no, yes, (vec)(a < limit));
#else
    vec_bits below = (vec_bits)(a < limit);
    return (vec)((below & (vec_bits)yes) | (~below & (vec_bits)no));
#endif
}

#if VECTOR_BITS < 512
/* One bit for each lane of a comparison. */
TC_INLINE unsigned lane_bits(vec_bits holds)
{
#ifdef X86
    return X86(movemask)((vec)holds);
#else
    unsigned bits = 0;
    EACH(lane, LANES) bits |= holds[lane] & (1u << lane);
    return bits;
#endif
}
#endif

TC_INLINE int any_below(vec a, real limit)
{
#if VECTOR_BITS == 512
    return COMPARED(a, splat(limit), _CMP_LT_OQ) != 0;
#elif defined(__aarch64__)
    return vmaxvq_u32((uint32x4_t)(a < limit)) != 0;
#else
    return lane_bits((vec_bits)(a < limit)) != 0;
#endif
}

/* One bit for each lane that is not 0. */
TC_INLINE unsigned nonzero_bits(vec x)
{
#if VECTOR_BITS == 512
    return COMPARED(x, splat(0), _CMP_NEQ_UQ);
#else
    return lane_bits((vec_bits)(x != 0));
#endif
}

/* One bit for each lane where a < b, or with `or_equal` a <= b. NaN gives 0. */
TC_INLINE unsigned bits_below(vec a, vec b, int or_equal)
{
#if VECTOR_BITS == 512
    return or_equal ? COMPARED(a, b, _CMP_LE_OQ) : COMPARED(a, b, _CMP_LT_OQ);
#else
    return lane_bits((vec_bits)(or_equal ? a <= b : a < b));
#endif
}

/* One bit for each lane that has none of these bits. */
TC_INLINE unsigned bits_without(vec_bits x, real_bits bits)
{
#if VECTOR_BITS == 512
    return TYPED(_mm512_testn_epi64_mask, _mm512_testn_epi32_mask)((__m512i)x,
                                                                   (__m512i)(bits + (vec_bits){0}));
#else
    return lane_bits((vec_bits)((x & bits) == 0));
#endif
}

/* x in the lanes of the lowest set bits, and 0 in the others. */
TC_INLINE vec in_lanes(real_bits bits, vec x)
{
#if VECTOR_BITS == 512
    return X86(maskz_mov)(bits, x);
#else
    vec_bits own = {0};
    EACH(lane, LANES) own[lane] = (real_bits)1 << lane;
    return (vec)((vec_bits)((bits & own) == own) & (vec_bits)x);
#endif
}

/* The last four terms are added in float64. */
TC_INLINE double sum_of_lanes(vec x)
{
    real lanes[LANES];
    double sum = 0;
    store(lanes, x);
    for (int half = LANES / 2; half >= 4; half /= 2) EACH(i, half) lanes[i] += lanes[i + half];
    EACH(i, LANES < 4 ? LANES : 4) sum += lanes[i];
    return sum;
}

/* Signed bytes, as many as a register holds. A comparison gives -1 or 0 in each. */
#define BYTE_LANES (VECTOR_BITS / 8)
typedef int8_t byte_vec __attribute__((vector_size(BYTE_LANES), may_alias));

/* Four equal bytes are spread by a load alone, where one would need a shuffle too. */
TC_INLINE byte_vec splat_four(uint32_t four)
{
    typedef uint32_t words __attribute__((vector_size(BYTE_LANES)));
    return (byte_vec)(four + (words){0});
}

/* a == b && x > y ? yes : a, byte by byte. */
TC_INLINE byte_vec if_equal_and_above(byte_vec a, byte_vec b, byte_vec x, byte_vec y, byte_vec yes)
{
#if VECTOR_BITS == 512
    __mmask64 above = _mm512_cmpgt_epi8_mask((__m512i)x, (__m512i)y);
    __mmask64 both = _mm512_mask_cmpeq_epi8_mask(above, (__m512i)a, (__m512i)b);
    return (byte_vec)_mm512_mask_mov_epi8((__m512i)a, both, (__m512i)yes);
#elif VECTOR_BITS == 256
    return (byte_vec)_mm256_blendv_epi8((__m256i)a, (__m256i)yes, (__m256i)((a == b) & (x > y)));
#else
    byte_vec both = (byte_vec)((a == b) & (x > y));
    return (both & yes) | (~both & a);
#endif
}

/* table[index] for an index from 0 to 15, and 0 for a negative one. */
TC_INLINE byte_vec look_up(const uint8_t table[16], byte_vec index)
{
#if VECTOR_BITS == 512
    __m512i copies = _mm512_broadcast_i32x4(_mm_loadu_si128((const __m128i *)table));
    return (byte_vec)_mm512_shuffle_epi8(copies, (__m512i)index);
#elif VECTOR_BITS == 256
    __m256i copies = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)table));
    return (byte_vec)_mm256_shuffle_epi8(copies, (__m256i)index);
#elif defined(__aarch64__)
    return (byte_vec)vqtbl1q_u8(vld1q_u8(table), (uint8x16_t)index);
#else
    byte_vec found = {0};
    for (int i = 0; i < BYTE_LANES; i++) found[i] = (int8_t)table[index[i] & 15];
    return found & (byte_vec)(index >= 0);
#endif
}

#define ZIP_2(i) (i), (i) + LANES
#define ZIP_4(i) ZIP_2(i), ZIP_2((i) + 1)
#define ZIP_8(i) ZIP_4(i), ZIP_4((i) + 2)
#define ZIP_16(i) ZIP_8(i), ZIP_8((i) + 4)
#if LANES == 16
#define ZIP_FROM ZIP_16
#elif LANES == 8
#define ZIP_FROM ZIP_8
#elif LANES == 4
#define ZIP_FROM ZIP_4
#else
#define ZIP_FROM ZIP_2
#endif

/* a[i], b[i], a[i + 1], b[i + 1], ... */
#ifdef __clang__
#define ZIP(a, b, i) __builtin_shufflevector(a, b, ZIP_FROM(i))
#else
#define ZIP(a, b, i) __builtin_shuffle(a, b, (vec_bits){ZIP_FROM(i)})
#endif

/* Transposes LANES x LANES numbers, by log2(LANES) perfect shuffles. */
TC_INLINE void transpose_square(const real *in, ptrdiff_t in_stride, real *out,
                                ptrdiff_t out_stride)
{
    vec now[LANES], next[LANES];
#if VECTOR_BITS == 256
    /* A shuffle across the halves of a vector is slow, so the loads do that part. */
    enum { HALF = LANES / 2 };
    EACH(side, 2) {
        EACH(i, HALF) {
            const real *low = in + i * in_stride + side * HALF, *high = low + HALF * in_stride;
            now[i] = TYPED(_mm256_loadu2_m128d, _mm256_loadu2_m128)(high, low);
        }
        EACH(round, __builtin_ctz(HALF)) {
            EACH(i, HALF / 2) {
                next[2 * i] = X86(unpacklo)(now[i], now[i + HALF / 2]);
                next[2 * i + 1] = X86(unpackhi)(now[i], now[i + HALF / 2]);
            }
            EACH(i, HALF) now[i] = next[i];
        }
        EACH(i, HALF) store(out + (side * HALF + i) * out_stride, now[i]);
    }
#else
    EACH(i, LANES) now[i] = load(in + i * in_stride);
    EACH(round, __builtin_ctz(LANES)) {
        EACH(i, LANES / 2) {
            next[2 * i] = ZIP(now[i], now[i + LANES / 2], 0);
            next[2 * i + 1] = ZIP(now[i], now[i + LANES / 2], LANES / 2);
        }
        EACH(i, LANES) now[i] = next[i];
    }
    EACH(i, LANES) store(out + i * out_stride, now[i]);
#endif
}

#endif
