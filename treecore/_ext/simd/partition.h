/* Row functions of the exact partition function: sums of softplus over two tables of logits. */
#ifndef TC_PARTITION_H
#define TC_PARTITION_H

#include "dispatch.h"

enum { TC_PANEL = 32 };

typedef struct {
    /* out = e^x, for |x| < 700. */
    void (*exponentiate)(const double *x, ptrdiff_t n, double *out);
    /* out[k] += sum over j of softplus(row[j] + panel[j][k]), for k < TC_PANEL. */
    void (*add_softplus)(const double *row, const double *panel, ptrdiff_t n, double *out);
    /* The same, given e^row and e^panel. A product of `span` factors 1 + row * panel must stay
     * below e^700. */
    void (*add_log_product)(const double *row, const double *panel, ptrdiff_t n, ptrdiff_t span,
                            double *out);
    /* The log of the sum of e^x. Entries may be -inf, but not all of them. */
    double (*log_sum_exp)(const double *x, ptrdiff_t n);
} tc_partition;

TC_DECLARE(tc_partition)

#endif
