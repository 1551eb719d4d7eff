/* What one split contributes to a group of entries: one row against one panel of columns.
 *
 * With gap = 1 - |cosine| and sine = sqrt(gap (2 - gap)), that is
 *
 *     base = acos(-cosine) / pi        slope = cosine / (pi sine),
 *
 * twice the T and U of the literature.
 */
#ifndef TC_NTK_SPLIT_H
#define TC_NTK_SPLIT_H

#include "kernel.h"
#include "product.h"
#include "simd/maths.h"

/* A dot product gives the gap to about 1e-16 / gap, and a sum of squares to about
 * 1e-16 / sqrt(gap). Each gives way to the next method where that reaches 1e-13, or for float a few
 * parts in a million. */
#define NEAR_GAP TYPED(1e-3, 0.05f)
#define TINY_GAP TYPED(1e-6, 2e-4f)
#define LEAST_SLACK TYPED(1e-301, 1e-37)

enum { TILE = TC_NTK_TILE };
/* The fields of an axis: half the coordinate, its part of u, the slack, and the slack's root. */
enum { HALF = 0, UNIT = PANEL, SLACK = 2 * PANEL, ROOT = 3 * PANEL, AXIS_SIZE = 4 * PANEL };

/* leaves + nodes eps, with eps^2 = 0, and the derivative of that by one option. A split is
 * base + slope eps, and the product along a path holds the two shares of that path's kernel.
 * Where `derive` is a constant 0, the compiler drops the derivatives. */
typedef struct {
    vec leaves, nodes, d_leaves, d_nodes;
} dual;

/* arc = acos(|cosine|) / pi. */
typedef struct {
    vec arc, sine, cosecant;
} angle;

/* Where a row's first coordinate lies in `high` and `low`. The next is PANEL further on. */
TC_INLINE ptrdiff_t offset_of(const tc_ntk_rows *rows, size_t row)
{
    return (row - row % PANEL) * (rows->n_features + 1) + row % PANEL;
}

TC_INLINE int any_gap_below(const vec *gap, real limit)
{
    int found = 0;
    EACH(g, GROUP) found |= any_below(gap[g], limit);
    return found;
}

/* For nearly parallel or opposite rows 1 - |cosine| cancels. Replace such gaps by a sum of
 * positive terms, (|u_x - sign(cosine) u_y|^2 + slack_x + slack_y) / 2. If `tiny`, the difference
 * itself cancels, and what rounding took from u is added back. */
TC_INLINE void repair(const tc_ntk_rows *left, ptrdiff_t row, const tc_ntk_rows *right,
                      ptrdiff_t column, const vec *cosine, vec *gap, const int tiny)
{
    const ptrdiff_t x_at = offset_of(left, row), y_at = column * (right->n_features + 1);
    const real *x = (const real *)left->high + x_at, *x_low = (const real *)left->low + x_at;
    const real *y = (const real *)right->high + y_at, *y_low = (const real *)right->low + y_at;
    vec sign[GROUP], sum[GROUP];
    EACH(g, GROUP) {
        sign[g] = if_below(cosine[g], 0, splat(-1), splat(1));
        sum[g] = ((const real *)left->slack)[row] +
                 load((const real *)right->slack + column + g * LANES);
    }
    for (ptrdiff_t k = 0; k <= left->n_features * PANEL; k += PANEL)
        EACH(g, GROUP) {
            vec difference = x[k] - sign[g] * load(y + k + g * LANES);
            if (tiny) difference += x_low[k] - sign[g] * load(y_low + k + g * LANES);
            sum[g] += difference * difference;
        }
    EACH(g, GROUP) gap[g] = if_below(gap[g], tiny ? TINY_GAP : NEAR_GAP, sum[g] / 2, gap[g]);
}

TC_INLINE void read_cosines(const tc_ntk_rows *left, ptrdiff_t row, const tc_ntk_rows *right,
                            ptrdiff_t column, const real *entries, vec *cosine, vec *gap)
{
    EACH(g, GROUP) {
        cosine[g] = load(entries + g * LANES);
        gap[g] = 1 - magnitude(cosine[g]);
    }
    if (any_gap_below(gap, NEAR_GAP)) {
        repair(left, row, right, column, cosine, gap, 0);
        if (any_gap_below(gap, TINY_GAP)) repair(left, row, right, column, cosine, gap, 1);
    }
}

/* Only the sine must be accurate where it is small: the series is smooth in the gap. */
TC_INLINE void measure(const vec *gap, const vec *sine_squared, angle *out)
{
    vec ratio[GROUP];
    arc_over_sine(gap, GROUP, ratio);
    EACH(g, GROUP) {
        out[g].cosecant = inverse_root(sine_squared[g]);
        out[g].sine = sine_squared[g] * out[g].cosecant;
        out[g].arc = out[g].sine * ratio[g];
    }
}

TC_INLINE void measure_gaps(const vec *gap, angle *out)
{
    vec sine_squared[GROUP];
    EACH(g, GROUP) sine_squared[g] = gap[g] * (2 - gap[g]);
    measure(gap, sine_squared, out);
}

TC_INLINE vec base_of(vec cosine, angle between)
{
    return if_below(cosine, 0, between.arc, 1 - between.arc);
}

TC_INLINE dual split_of(vec cosine, angle between, vec slope_numerator)
{
    return (dual){base_of(cosine, between), slope_numerator * between.cosecant * BY_PI, splat(0),
                  splat(0)};
}

/* The roots are those of the two slacks. */
TC_INLINE void differentiate(const tc_ntk_spec *spec, vec cosine, angle between, vec x_root,
                             vec y_root, dual *split)
{
    const real hard_bias = (real)(spec->hardness * spec->bias_scale);
    const real bias = 2 * hard_bias * hard_bias;
    const vec slacks = x_root * x_root + y_root * y_root;
    const vec steep = between.cosecant * between.cosecant;
    vec d_cosine = cosine * slacks, direct = split->nodes * slacks;
    if (spec->derivative == TC_NTK_BY_LOG_BIAS) {
        vec below_one = if_below(cosine, 0, 1 - cosine,
                                 between.sine * between.sine / (1 + magnitude(cosine)));
        d_cosine = (bias * slacks) * below_one - bias * (x_root - y_root) * (x_root - y_root);
        direct = bias * (2 * BY_PI * (x_root * y_root) * between.cosecant - direct);
    }
    split->d_leaves = d_cosine * between.cosecant * BY_PI;
    split->d_nodes = spec->unit == TC_NTK_AXIS_INIT
                         ? direct + split->nodes * cosine * (d_cosine * steep)
                         : split->d_leaves * steep;
}

TC_INLINE void oblique_split(const tc_ntk_spec *spec, const tc_ntk_rows *left, ptrdiff_t row,
                             const tc_ntk_rows *right, ptrdiff_t column, const real *cosines,
                             dual *split, const int derive)
{
    vec cosine[GROUP], gap[GROUP];
    angle between[GROUP];
    read_cosines(left, row, right, column, cosines, cosine, gap);
    measure_gaps(gap, between);
    EACH(g, GROUP) {
        split[g] = split_of(cosine[g], between[g], cosine[g]);
        if (derive)
            differentiate(spec, cosine[g], between[g],
                          square_root(splat(((const real *)left->slack)[row])),
                          square_root(load((const real *)right->slack + column + g * LANES)),
                          split + g);
    }
}

TC_INLINE const real *axes_of(const tc_ntk_spec *spec, const tc_ntk_rows *rows, size_t row)
{
    return (const real *)rows->axes + row / PANEL * spec->n_axes * AXIS_SIZE + row % PANEL;
}

TC_INLINE vec lanes_of(const real *x, const int paired) { return paired ? load(x) : splat(*x); }

/* On one axis the sine is a sum of positive terms, and needs no repair:
 *
 *     sine^2 = slack_x + slack_y - slack_x slack_y + (c bias_scale (x - y))^2 slack_x slack_y
 *
 * `dots` holds c z_x . z_y, which only TC_NTK_AXIS_INIT reads. NULL leaves that factor out.
 * If `paired`, x is a whole panel, whose lanes meet those of y. */
TC_INLINE void axis_split(const tc_ntk_spec *spec, const real *x, const real *y, const real *dots,
                          dual *split, const int paired, const int derive)
{
    const real bias = (real)(SQRT2 * spec->hardness * spec->bias_scale);
    const real stretch = (real)(2 * SQRT2 * spec->hardness);
    vec roots[GROUP], cosine[GROUP], gap[GROUP], sine_squared[GROUP];
    angle between[GROUP];
    EACH(g, GROUP) {
        const real *row = x + paired * g * LANES, *column = y + g * LANES;
        roots[g] = lanes_of(row + ROOT, paired) * load(column + ROOT);
        cosine[g] = lanes_of(row + UNIT, paired) * load(column + UNIT) + (bias * bias) * roots[g];
        gap[g] = 1 - magnitude(cosine[g]);
        vec apart = lanes_of(row + HALF, paired) - load(column + HALF);
        vec cross = (apart * stretch) * (bias * roots[g]);
        vec slacks = lanes_of(row + SLACK, paired) + load(column + SLACK);
        sine_squared[g] = slacks - roots[g] * roots[g] + cross * cross;
    }
    measure(gap, sine_squared, between);
    EACH(g, GROUP) {
        vec numerator = cosine[g];
        if (spec->unit == TC_NTK_AXIS_INIT)
            numerator = dots ? load(dots + g * LANES) * roots[g] : roots[g];
        split[g] = split_of(cosine[g], between[g], numerator);
        if (derive)
            differentiate(spec, cosine[g], between[g], splat(x[ROOT]), load(y + g * LANES + ROOT),
                          split + g);
    }
}

#endif
