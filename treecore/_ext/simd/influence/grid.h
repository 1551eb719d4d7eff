/* The range of a column, and the bins of its values on a grid. */
#ifndef TC_GRID_H
#define TC_GRID_H

#include "simd/dispatch.h"

/* Values are multiplied by `shrink`, a power of two that keeps width * n_bins finite.
 * `low` and `width` are in those units. NaN has the bin n_bins. */
typedef struct {
    double shrink, low, width, n_bins;
} tc_axis;

/* `low` and `high` are finite values; `least` and `most` may be infinite. */
typedef struct {
    double low, high, least, most, has_nan;
} tc_span;

/* Each step is monotone in x, so a threshold on x can reproduce any cut between bins.
 * The division stays: a reciprocal would move whole numbers off the grid lines they lie on. */
TC_INLINE int32_t tc_bin(tc_axis axis, double x)
{
    double place = (x * axis.shrink - axis.low) * axis.n_bins / axis.width;
    place = place > 0 ? place : 0;
    place = place < axis.n_bins - 1 ? place : axis.n_bins - 1;
    return (int32_t)(x == x ? place : axis.n_bins);
}

/* Index 0 reads float32 and index 1 float64: n values that lie `stride` bytes apart. */
typedef struct {
    /* Widens the span to hold the values. */
    void (*widen[2])(const char *x, ptrdiff_t stride, ptrdiff_t n, tc_span *span);
    /* Sets out[i] to out[i] * radix + the bin of value i. */
    void (*append_bins[2])(
        const char *x, ptrdiff_t stride, ptrdiff_t n, const tc_axis *axis, int32_t radix,
        int32_t *out);
} tc_grid;

TC_DECLARE(tc_grid)

#endif
