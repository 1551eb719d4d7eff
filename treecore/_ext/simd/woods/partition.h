/* Row functions of the exact partition function: sums of softplus over two tables of logits. */
#ifndef TC_PARTITION_H
#define TC_PARTITION_H

#include "simd/dispatch.h"

enum { TC_PANEL = 32 };

/* Within this range, exponentials and the product of two are normal numbers. */
#define TC_MOST_TABULATED 340.0

typedef struct {
    /* out += x */
    void (*add)(const double *x, ptrdiff_t n, double *out);
    /* out = e^x. Returns whether every x is within TC_MOST_TABULATED; out is junk if not. */
    int (*exponentiate)(const double *x, ptrdiff_t n, double *out);
    /* A `span` that is safe for this row of logits, beside panels with these largest logits. */
    ptrdiff_t (*safe_span)(const double *row, const double *largest, ptrdiff_t n);
    /* out[k] += sum over j of softplus(row[j] + panel[j][k]), for k < TC_PANEL. */
    void (*add_softplus)(const double *row, const double *panel, ptrdiff_t n, double *out);
    /* The same, given e^row and e^panel. A product of `span` factors 1 + row * panel must stay
     * below e^700. */
    void (*add_log_product)(const double *row, const double *panel, ptrdiff_t n, ptrdiff_t span,
                            double *out);
    /* The log of the sum of e^x. Entries may be -inf, but not all of them. */
    double (*log_sum_exp)(const double *x, ptrdiff_t n);
    /* x = e^(x - log_total), where no x exceeds log_total. */
    void (*normalise)(double *x, ptrdiff_t n, double log_total);
    /* out[j] += sum over k of shares[k] * logistic(row[j] + panel[j][k]). If `tabulated`, row and
     * panel are exponentials. */
    void (*add_means)(const double *row, const double *panel, ptrdiff_t n, int tabulated,
                      const double *shares, double *out);
} tc_partition;

TC_DECLARE(tc_partition)

#endif
