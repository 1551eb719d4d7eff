#include "checks.h"

#include <math.h>

/* The flags are as wide as the values, so that the loop needs no narrowing shuffles. */
#define NON_FINITE(name, real, word, absolute)                               \
    static int name(const real *x, ptrdiff_t n)                              \
    {                                                                        \
        word found = 0;                                                      \
        for (ptrdiff_t i = 0; i < n; i++)                                    \
            found |= (x[i] != x[i] ? (word)TC_HAS_NAN : 0) |                 \
                     (absolute(x[i]) == INFINITY ? (word)TC_HAS_INF : 0);    \
        return (int)found;                                                   \
    }

NON_FINITE(non_finite32, float, int32_t, fabsf)
NON_FINITE(non_finite64, double, int64_t, fabs)

TC_DEFINE(tc_checks) = {non_finite32, non_finite64};
