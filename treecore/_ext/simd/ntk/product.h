/* The register-blocked heart of a matrix product. */
#ifndef TC_NTK_PRODUCT_H
#define TC_NTK_PRODUCT_H

#include "simd/vector.h"

/* STRIP x GROUP vectors of sums stay in registers. */
#if VECTOR_BITS == 512
enum { STRIP = 8, GROUP = 3 };
#elif VECTOR_BITS == 256
enum { STRIP = 4, GROUP = 3 };
#elif defined(__aarch64__)
enum { STRIP = 4, GROUP = 4 };
#else
enum { STRIP = 2, GROUP = 4 };
#endif

enum { PANEL = GROUP * LANES };

/* A matrix with any strides. */
typedef struct {
    const real *at;
    ptrdiff_t down, across;
} strided;

/* out = x y, or out += x y, for at most STRIP rows of x and GROUP vectors of y's rows. */
TC_INLINE void multiply_strip(strided x, const int n_rows, const real *y, ptrdiff_t y_stride,
                              const int n_vectors, ptrdiff_t length, int add, real *out,
                              ptrdiff_t out_stride)
{
    vec sums[STRIP][GROUP];
    EACH(i, n_rows) EACH(g, n_vectors) sums[i][g] = splat(0);
    for (ptrdiff_t k = 0; k < length; k++, x.at += x.across, y += y_stride) {
        vec columns[GROUP];
        EACH(g, n_vectors) columns[g] = load(y + g * LANES);
        EACH(i, n_rows) EACH(g, n_vectors) sums[i][g] += splat(x.at[i * x.down]) * columns[g];
    }
    if (add)
        EACH(i, n_rows) EACH(g, n_vectors) sums[i][g] += load(out + i * out_stride + g * LANES);
    EACH(i, n_rows) EACH(g, n_vectors) store(out + i * out_stride + g * LANES, sums[i][g]);
}

#endif
