#include "logistic.h"

#include "simd/maths.h"

static void weigh(const double *scores, const int32_t *labels, ptrdiff_t n, double limit,
                  double *weights, double *losses)
{
    VECTORISED
    for (ptrdiff_t i = 0; i < n; i++) {
        double margin = smaller((2 * labels[i] - 1) * scores[i], limit), odds = lesser_odds(margin);
        weights[i] = (margin < 0 ? 1 : odds) / (1 + odds);
        losses[i] = larger(-margin, 0.0) + unit_log1p(odds);
    }
}

static void log_add(const double *a, const double *b, ptrdiff_t n, double *out)
{
    VECTORISED
    for (ptrdiff_t i = 0; i < n; i++)
        out[i] = larger(a[i], b[i]) + unit_log1p(lesser_odds(a[i] - b[i]));
}

TC_DEFINE(tc_logistic) = {weigh, log_add};
