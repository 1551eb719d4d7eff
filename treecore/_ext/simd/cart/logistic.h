/* What a round of boosting does to each row. No array need be padded. */
#ifndef TC_LOGISTIC_H
#define TC_LOGISTIC_H

#include "simd/dispatch.h"

typedef struct {
    /* With y = ±1 for labels of 1 and 0, and the margin m = min(y scores, limit): write sigmoid(-m)
     * to `weights`, and -ln sigmoid(m) to `losses`. */
    void (*weigh)(const double *scores, const int32_t *labels, ptrdiff_t n, double limit,
                  double *weights, double *losses);
    /* out = ln(e^a + e^b), of finite numbers. */
    void (*log_add)(const double *a, const double *b, ptrdiff_t n, double *out);
} tc_logistic;

TC_DECLARE(tc_logistic)

#endif
