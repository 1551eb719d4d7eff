/* The gain of one cut, in the symbols of gains.h, and the choice among many. */
#ifndef TC_FORMULAS_H
#define TC_FORMULAS_H

#include <float.h>

#include "simd/maths.h"

TC_INLINE double x_log_x(double x)
{
    x = larger(x, 0x1p-1000);
    return x * logarithm(x);
}

/* The right side's weight is a difference, which rounding can bring to zero or below. */
TC_INLINE double weight_beside(double part, double total)
{
    return larger(total - part, total * DBL_EPSILON);
}

TC_INLINE double squared_gain(double sum, double left, double total, double mean)
{
    double excess = sum - mean * left, share = weight_beside(left, total) * (1 / total);
    return excess * excess / larger(left * share, DBL_MIN);
}

/* `before` is the node's sum of squared class weights, over `total`. */
TC_INLINE double gini_gain(double squares_left, double squares_right, double left, double total,
                           double before)
{
    double right = weight_beside(left, total);
    double bounded = smaller(squares_right, right * right); /* true, but for rounding */
    return (squares_left * right + bounded * left) / larger(left * right, DBL_MIN) - before;
}

/* b where either is NaN. */
TC_INLINE vec larger_lanes(vec a, vec b)
{
#ifdef X86
    return X86(max)(a, b);
#else
    vec_bits above = (vec_bits)(a > b);
    return (vec)((above & (vec_bits)a) | (~above & (vec_bits)b));
#endif
}

TC_INLINE double largest_lane(vec x)
{
    double top = x[0];
    EACH(lane, LANES) top = larger(x[lane], top);
    return top;
}

/* F(0), F(1), ... for every lane. */
#if LANES == 8
#define BY_LANE(F) F(0), F(1), F(2), F(3), F(4), F(5), F(6), F(7)
#elif LANES == 4
#define BY_LANE(F) F(0), F(1), F(2), F(3)
#else
#define BY_LANE(F) F(0), F(1)
#endif

/* Each lane moves up by 1, 2 or 4, and zeros come in. */
#define SHIFT_1(lane) (lane < 1 ? LANES : lane - 1)
#define SHIFT_2(lane) (lane < 2 ? LANES + lane : lane - 2)
#define SHIFT_4(lane) (lane < 4 ? LANES + lane : lane - 4)
#ifdef __clang__
#define SHIFTED(x, by) __builtin_shufflevector(x, (vec){0}, BY_LANE(SHIFT_##by))
#else
#define SHIFTED(x, by) __builtin_shuffle(x, (vec){0}, (vec_bits){BY_LANE(SHIFT_##by)})
#endif

/* Lane k of the result is the sum of `before` and lanes 0 to k. `before` then gains all lanes. */
TC_INLINE vec running_lanes(vec x, vec *before)
{
    x += SHIFTED(x, 1);
#if LANES > 2
    x += SHIFTED(x, 2);
#endif
#if LANES > 4
    x += SHIFTED(x, 4);
#endif
    vec sums = *before + x;
    *before += splat(x[LANES - 1]);
    return sums;
}

/* The place of the first value that is at least `bar`. There must be one. */
TC_INLINE ptrdiff_t first_at_least(const double *values, double bar)
{
    for (ptrdiff_t i = 0;; i += LANES) {
        unsigned found = bits_below(splat(bar), load(values + i), 1);
        if (found) return i + __builtin_ctz(found);
    }
}

#endif
