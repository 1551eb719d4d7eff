#include "ntk.h"

#define REAL_BYTES 8

/* A dot product gives the gap 1 - |cosine| to about 1e-16 / gap, and a sum of squares to about
 * 1e-16 / sqrt(gap). Each gives way to the next method where that reaches 1e-13. */
#define NEAR_GAP 1e-3
#define TINY_GAP 1e-6
#define LEAST_SLACK 1e-301

/* acos(1 - gap) / (pi sqrt(gap (2 - gap))) on [0, 1], from the lowest power up: mpmath's chebyfit
 * with 20 terms, whose relative error is 2.4e-16. */
static const double ARC_SERIES[] = {
    0.31830988618379064,    0.10610329539463804,   0.04244131815238244,    0.01818913663983964,
    0.008084052666405318,   0.0036747069294483952, 0.0016944563539255813,  0.0008032390184823678,
    0.00030494068785694894, 0.0004651933862620494, -0.0008551431312261249, 0.002386627925872255,
    -0.004504646243425946,  0.006729735162959128,  -0.007624203554799004,  0.006506286906385232,
    -0.004037936862984756,  0.0017302179433631517, -0.0004587825164129252, 5.761895723748908e-05,
};

#include "ntk_map.h"
#include "ntk_tile.h"

TC_DEFINE(tc_ntk64) = {PANEL, map_panel, tile, add_forms};
