#include "grid.h"

#include "simd/vector.h"

enum { CHUNK = 256 };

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
            ptrdiff_t count = smaller(n - first, CHUNK);                                          \
            const real *values = gather##bits(x + first * stride, stride, count, room);           \
            _Pragma("omp simd reduction(min : low, least) reduction(max : high, most, nan)")      \
            for (ptrdiff_t i = 0; i < count; i++) {                                               \
                real v = values[i];                                                               \
                real down = v > -INFINITY ? v : INFINITY, up = v < INFINITY ? v : -INFINITY;      \
                real lowest = v == v ? v : INFINITY, highest = v == v ? v : -INFINITY;            \
                real missing = v == v ? 0 : 1;                                                    \
                low = smaller(down, low);                                                         \
                high = larger(up, high);                                                          \
                least = smaller(lowest, least);                                                   \
                most = larger(highest, most);                                                     \
                nan = larger(missing, nan);                                                       \
            }                                                                                     \
        }                                                                                         \
        span->low = smaller(low, span->low);                                                      \
        span->high = larger(high, span->high);                                                    \
        span->least = smaller(least, span->least);                                                \
        span->most = larger(most, span->most);                                                    \
        span->has_nan = larger(nan, span->has_nan);                                               \
    }                                                                                             \
                                                                                                  \
    static void append_bins##bits(                                                                \
        const char *x, ptrdiff_t stride, ptrdiff_t n, const tc_axis *given, int32_t radix,        \
        int32_t *out)                                                                             \
    {                                                                                             \
        real room[CHUNK];                                                                         \
        const tc_axis axis = *given;                                                              \
        for (ptrdiff_t first = 0; first < n; first += CHUNK) {                                    \
            ptrdiff_t count = smaller(n - first, CHUNK);                                          \
            const real *values = gather##bits(x + first * stride, stride, count, room);           \
            for (ptrdiff_t i = 0; i < count; i++)                                                 \
                out[first + i] = out[first + i] * radix + tc_bin(axis, values[i]);                \
        }                                                                                         \
    }

ROW_FUNCTIONS(32, float)
ROW_FUNCTIONS(64, double)

TC_DEFINE(tc_grid) = {{widen32, widen64}, {append_bins32, append_bins64}};
