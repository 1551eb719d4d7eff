/* A tile, written to the other side of a symmetric matrix. */
#ifndef TC_NTK_MIRROR_H
#define TC_NTK_MIRROR_H

#include "split.h"

enum {
    /* The mirror image of a larger matrix lands on memory that has left the caches. */
    CACHED_BYTES = 1 << 25,
    LINE = 512 / REAL_BITS,
};

static void write_mirror(const real *entries, int n_rows, int n_columns, real *mirror,
                         ptrdiff_t stride)
{
    const int streamed = stride * stride * sizeof(real) > CACHED_BYTES;
    for (int j = 0; j < n_columns; j++, mirror += stride) {
        int i = 0;
        if (streamed) {
            /* Only whole cache lines can bypass the cache. Those at the two ends are shared. */
            if (j + 8 < n_columns) {
                prefetch_for_writing(mirror + 8 * stride);
                prefetch_for_writing(mirror + 8 * stride + n_rows - 1);
            }
            for (; i < n_rows && (uintptr_t)(mirror + i) % 64; i++)
                mirror[i] = entries[i * TILE + j];
            for (; i + LINE <= n_rows; i += LINE)
                EACH(part, LINE / LANES) {
                    real lanes[LANES];
                    EACH(lane, LANES) lanes[lane] = entries[(i + part * LANES + lane) * TILE + j];
                    stream(mirror + i + part * LANES, load(lanes));
                }
        }
        for (; i < n_rows; i++) mirror[i] = entries[i * TILE + j];
    }
    if (streamed) finish_streams();
}

#endif
