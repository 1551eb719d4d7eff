#include "grid.h"

#include <math.h>

enum { CHUNK = 256 };

#define LESSER(a, b) ((a) < (b) ? (a) : (b))
#define GREATER(a, b) ((a) > (b) ? (a) : (b))

/* Strided values are gathered first, so that one vector loop serves every layout. */
#define ROW_FUNCTIONS(bits, real)                                                                 \
    TC_INLINE const real *gather##bits(const char *x, ptrdiff_t stride, ptrdiff_t n, real *room)  \
    {                                                                                             \
        if (stride == (ptrdiff_t)sizeof(real)) return (const real *)x;                            \
        for (ptrdiff_t i = 0; i < n; i++) room[i] = *(const real *)(x + i * stride);              \
        return room;                                                                              \
    }                                                                                             \
                                                                                                  \
    static void widen##bits(const char *x, ptrdiff_t stride, ptrdiff_t n, tc_span *span)          \
    {                                                                                             \
        real room[CHUNK];                                                                         \
        real low = INFINITY, high = -INFINITY, least = INFINITY, most = -INFINITY, nan = 0;       \
        for (ptrdiff_t first = 0; first < n; first += CHUNK) {                                    \
            ptrdiff_t count = LESSER(n - first, CHUNK);                                           \
            const real *values = gather##bits(x + first * stride, stride, count, room);           \
            _Pragma("omp simd reduction(min : low, least) reduction(max : high, most, nan)")      \
            for (ptrdiff_t i = 0; i < count; i++) {                                               \
                real v = values[i];                                                               \
                real down = v > -INFINITY ? v : INFINITY, up = v < INFINITY ? v : -INFINITY;      \
                real lowest = v == v ? v : INFINITY, highest = v == v ? v : -INFINITY;            \
                real missing = v == v ? 0 : 1;                                                    \
                low = LESSER(down, low);                                                          \
                high = GREATER(up, high);                                                         \
                least = LESSER(lowest, least);                                                    \
                most = GREATER(highest, most);                                                    \
                nan = GREATER(missing, nan);                                                      \
            }                                                                                     \
        }                                                                                         \
        span->low = LESSER(low, span->low);                                                       \
        span->high = GREATER(high, span->high);                                                   \
        span->least = LESSER(least, span->least);                                                 \
        span->most = GREATER(most, span->most);                                                   \
        span->has_nan = GREATER(nan, span->has_nan);                                              \
    }                                                                                             \
                                                                                                  \
    static void append_bins##bits(                                                                \
        const char *x, ptrdiff_t stride, ptrdiff_t n, const tc_axis *given, int32_t radix,        \
        int32_t *out)                                                                             \
    {                                                                                             \
        real room[CHUNK];                                                                         \
        const tc_axis axis = *given;                                                              \
        for (ptrdiff_t first = 0; first < n; first += CHUNK) {                                    \
            ptrdiff_t count = LESSER(n - first, CHUNK);                                           \
            const real *values = gather##bits(x + first * stride, stride, count, room);           \
            for (ptrdiff_t i = 0; i < count; i++)                                                 \
                out[first + i] = out[first + i] * radix + tc_bin(axis, values[i]);                \
        }                                                                                         \
    }

ROW_FUNCTIONS(32, float)
ROW_FUNCTIONS(64, double)

TC_DEFINE(tc_grid) = {{widen32, widen64}, {append_bins32, append_bins64}};
