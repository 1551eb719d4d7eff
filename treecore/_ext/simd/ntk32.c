#include "ntk.h"

#define REAL_BYTES 4

/* As in ntk64.c, for errors of a few parts in a million. */
#define NEAR_GAP 0.05f
#define TINY_GAP 2e-4f
#define LEAST_SLACK 1e-37

/* As in ntk64.c, with 10 terms and a relative error of 4e-8. */
static const float ARC_SERIES[] = {
    0.31830987f,  0.10610395f,   0.042420067f, 0.018454907f,  0.006418238f,
    0.009568132f, -0.010680251f, 0.016226089f, -0.010374256f, 0.0035532373f,
};

#include "ntk_map.h"
#include "ntk_tile.h"

TC_DEFINE(tc_ntk32) = {PANEL, map_panel, tile, NULL};
