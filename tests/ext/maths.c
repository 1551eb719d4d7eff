/* Each function of simd/maths.h over an array, whose length is a multiple of 16. */
#include "simd/maths.h"

#define OF_NUMBERS(name, value)                                 \
    void apply_##name(const real *in, ptrdiff_t n, real *out)   \
    {                                                           \
        VECTORISED for (ptrdiff_t i = 0; i < n; i++) {          \
            const real x = in[i];                               \
            out[i] = value;                                     \
        }                                                       \
    }

#define OF_VECTORS(name)                                                                \
    void apply_##name(const real *in, ptrdiff_t n, real *out)                           \
    {                                                                                   \
        for (ptrdiff_t i = 0; i < n; i += LANES) store(out + i, name(load(in + i)));    \
    }

TC_INLINE vec arc(vec gap)
{
    vec ratio;
    arc_over_sine(&gap, 1, &ratio);
    return ratio;
}

OF_NUMBERS(bounded_exp, bounded_exp(x))
OF_NUMBERS(lesser_odds, lesser_odds(x))
OF_NUMBERS(logistic, logistic(x))
OF_NUMBERS(logarithm, logarithm(x))
OF_NUMBERS(unit_log1p, unit_log1p(x))
OF_NUMBERS(gaussian, gaussian(x))
OF_NUMBERS(half_erfcx, half_erfcx(x))
OF_NUMBERS(next_integer, from_integer(to_integer(x) + 3, 2))
OF_VECTORS(inverse_root)
OF_VECTORS(square_root)
OF_VECTORS(small_arcsine)
OF_VECTORS(arc)
