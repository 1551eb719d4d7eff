/* One-pass checks of input values. */
#ifndef TC_CHECKS_H
#define TC_CHECKS_H

#include "dispatch.h"

enum { TC_HAS_NAN = 1, TC_HAS_INF = 2 };

typedef struct {
    /* TC_HAS_NAN and TC_HAS_INF, as found among n values. */
    int (*non_finite32)(const float *x, ptrdiff_t n);
    int (*non_finite64)(const double *x, ptrdiff_t n);
} tc_checks;

TC_DECLARE(tc_checks)

#endif
