#include "soft.h"

#define REAL_BYTES 4
#define REAL_BITS 32

/* As in soft64.c, with 9 terms on [0, 6.4] and an error of 7e-9. */
#define PIVOT 3.0f
#define LAST_ARGUMENT 6.4f
static const float TAIL_SERIES[] = {
    0.17900114f, 0.14723244f,    0.09837212f,    0.051742643f, 0.019910479f,
    0.0045038976f, -0.00017975882f, -0.00065999754f, 7.7026335e-05f,
};

#include "soft_passes.h"

TC_DEFINE(tc_soft32) = {LANES, forward, backward, update};
