/* The tangent kernel of an infinitely wide perceptron, layer by layer.
 *
 * `hardness` is the deviation w of the weights, and hardness * bias_scale is that of the biases, b.
 * S is the covariance of the inputs to the activation f. S and K start as w^2 x.y + b^2, then
 *
 *     S' = w^2 E[f f] + b^2        K' = S' + w^2 E[f' f'] K.
 */
#ifndef TC_NTK_PERCEPTRON_H
#define TC_NTK_PERCEPTRON_H

#include "split.h"

TC_INLINE real *layer_field(const tc_ntk_rows *rows, int layer, int field, ptrdiff_t row)
{
    return (real *)rows->scales + (1 + layer * TC_NTK_LAYER_FIELDS + field) * rows->padded + row;
}

TC_INLINE vec layer_product(const tc_ntk_rows *left, ptrdiff_t row, const tc_ntk_rows *right,
                            ptrdiff_t column, int layer, int field)
{
    return *layer_field(left, layer, field, row) * load(layer_field(right, layer, field, column));
}

/* A layer's fields are the slack 1 / (1 + 2 S(x, x)) and its root. */
static int map_erf_layers(const tc_ntk_spec *spec, const tc_ntk_rows *rows, ptrdiff_t row,
                          double variance)
{
    const double weights = spec->hardness * spec->hardness;
    const double biases = weights * spec->bias_scale * spec->bias_scale;
    double kernel = variance;
    for (int layer = 0; layer < spec->depth; layer++) {
        const double slack = 1 / (1 + 2 * variance), secant = sqrt(1 + 4 * variance);
        *layer_field(rows, layer, 0, row) = (real)slack;
        *layer_field(rows, layer, 1, row) = (real)sqrt(slack);
        variance = weights * (2 / PI) * atan2(2 * variance, secant) + biases;
        kernel = variance + weights * (4 / PI) / secant * kernel;
    }
    ((real *)rows->scales)[row] = (real)(!spec->normalize ? 1 : kernel > 0 ? 1 / sqrt(kernel) : 0);
    rows->diagonal[row] = spec->normalize ? kernel > 0 : kernel;
    return isfinite((real)kernel) && (!spec->normalize || kernel == 0 || kernel >= LEAST_SLACK);
}

/* asin(cosine) / pi. Near 0, base - 1/2 would have no digits left. */
TC_INLINE vec signed_arc(vec cosine, angle between)
{
    return if_below(magnitude(cosine), SMALL_SINE, small_arcsine(cosine) * BY_PI,
                    base_of(cosine, between) - (real)0.5);
}

static void finish_erf(const tc_ntk_spec *spec, const tc_ntk_rows *left, ptrdiff_t row,
                       const tc_ntk_rows *right, ptrdiff_t column, int n_columns, real *line,
                       real *slots)
{
    const real weights = (real)(spec->hardness * spec->hardness);
    const real biases = (real)pow(spec->hardness * spec->bias_scale, 2);
    for (int j = 0; j < n_columns; j += PANEL, column += PANEL) {
        vec cosine[GROUP], gap[GROUP], covariance[GROUP], scaled_kernel[GROUP], kernel[GROUP];
        angle between[GROUP];
        read_cosines(left, row, right, column, line + j, cosine, gap);
        /* The kernel times twice both roots, which in the first layer is the cosine. */
        EACH(g, GROUP) scaled_kernel[g] = cosine[g];
        for (int layer = 1;; layer++) {
            measure_gaps(gap, between);
            EACH(g, GROUP) {
                covariance[g] = 2 * weights * signed_arc(cosine[g], between[g]) + biases;
                kernel[g] =
                    covariance[g] + 2 * BY_PI * weights * between[g].cosecant * scaled_kernel[g];
            }
            if (layer == spec->depth) break;
            EACH(g, GROUP) {
                const ptrdiff_t at = column + g * LANES;
                vec roots = 2 * layer_product(left, row, right, at, layer, 1);
                vec slack = load(layer_field(right, layer, 0, at));
                vec least_gap = (*layer_field(left, layer, 0, row) + slack) / 2;
                cosine[g] = covariance[g] * roots;
                scaled_kernel[g] = kernel[g] * roots;
                gap[g] = 1 - magnitude(cosine[g]);
                gap[g] = if_below(gap[g] - least_gap, 0, least_gap, gap[g]);
            }
        }
        EACH(g, GROUP)
            store(line + j + g * LANES,
                  kernel[g] * (((const real *)left->scales)[row] *
                               load((const real *)right->scales + column + g * LANES)));
    }
    (void)slots;
}

/* A layer's fields are the roots of the shares of its variance that come from the weights and from
 * the bias. Kernels are carried as multiples of the variance, which may grow or fade with depth. */
static int map_relu_layers(const tc_ntk_spec *spec, const tc_ntk_rows *rows, ptrdiff_t row,
                           double variance)
{
    const double gain = spec->hardness * spec->hardness / 2;
    const double biases = pow(spec->hardness * spec->bias_scale, 2);
    const int is_zero = variance == 0;
    double kernel = 1;
    for (int layer = 0; layer < spec->depth; layer++) {
        const double odds = biases > 0 ? biases / (gain * variance) : 0, share = 1 / (1 + odds);
        *layer_field(rows, layer, 0, row) = (real)sqrt(share);
        *layer_field(rows, layer, 1, row) = (real)sqrt(odds * share);
        variance = gain * variance + biases;
        kernel = 1 + share * kernel;
    }
    ((real *)rows->scales)[row] = (real)sqrt(spec->normalize ? !is_zero / kernel : variance);
    rows->diagonal[row] = spec->normalize ? !is_zero : variance * kernel;
    return isfinite((real)rows->diagonal[row]);
}

/* The angle goes as the root of the gap, so the gap is carried as a sum of positive terms. */
static void finish_relu(const tc_ntk_spec *spec, const tc_ntk_rows *left, ptrdiff_t row,
                        const tc_ntk_rows *right, ptrdiff_t column, int n_columns, real *line,
                        real *slots)
{
    const real least_gap = (real)LEAST_SLACK;
    for (int j = 0; j < n_columns; j += PANEL, column += PANEL) {
        vec cosine[GROUP], gap[GROUP], kernel[GROUP];
        angle between[GROUP];
        read_cosines(left, row, right, column, line + j, cosine, gap);
        EACH(g, GROUP) kernel[g] = cosine[g];
        for (int layer = 0; layer < spec->depth; layer++) {
            EACH(g, GROUP) gap[g] = if_below(gap[g], least_gap, splat(least_gap), gap[g]);
            measure_gaps(gap, between);
            EACH(g, GROUP) {
                const ptrdiff_t at = column + g * LANES;
                const vec kept = layer_product(left, row, right, at, layer, 0);
                const vec base = base_of(cosine[g], between[g]);
                gap[g] = kept * (if_below(cosine[g], 0, splat(1), gap[g]) +
                                 between[g].arc * magnitude(cosine[g]) - between[g].sine * BY_PI);
                EACH(field, 2) {
                    vec difference = *layer_field(left, layer, field, row) -
                                     load(layer_field(right, layer, field, at));
                    gap[g] += difference * difference / 2;
                }
                cosine[g] = 1 - gap[g];
                kernel[g] = cosine[g] + kept * base * kernel[g];
            }
        }
        EACH(g, GROUP)
            store(line + j + g * LANES,
                  kernel[g] * (((const real *)left->scales)[row] *
                               load((const real *)right->scales + column + g * LANES)));
    }
    (void)slots;
}

#endif
