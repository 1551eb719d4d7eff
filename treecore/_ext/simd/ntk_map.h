/* The map from rows to panels that ntk.h describes. It works in float64 for both types. */
#include "ntk_perceptron.h"
#include "ntk_shape.h"

/* |hardness x|^2. Scaling comes first, so huge rows with a tiny hardness do not overflow. */
static double scaled_square(const real *x, ptrdiff_t n, double hardness)
{
    double sums[8] = {0}, total = 0;
    ptrdiff_t k = 0;
    for (; k + 8 <= n; k += 8)
        EACH(lane, 8) sums[lane] += (hardness * x[k + lane]) * (hardness * x[k + lane]);
    for (; k < n; k++) total += (hardness * x[k]) * (hardness * x[k]);
    EACH(lane, 8) total += sums[lane];
    return total;
}

TC_INLINE real rounding_loss(double z, double scale, real rounded)
{
    return (real)TYPED(fma(z, scale, -rounded), z * scale - rounded);
}

/* For a row so long that an error in its scale would outweigh its slack. Dividing by the largest
 * coordinate first gives parallel rows of any lengths the very same u. */
static void map_direction(const real *x, ptrdiff_t n, double bias, real *high, real *low)
{
    double largest = bias, square = 0;
    for (ptrdiff_t k = 0; k < n; k++) largest = fabs(x[k]) > largest ? fabs(x[k]) : largest;
    if (largest == 0) return;
    for (ptrdiff_t k = 0; k <= n; k++) {
        double ratio = (k < n ? x[k] : bias) / largest;
        square += ratio * ratio;
    }
    const double scale = 1 / sqrt(square);
    for (ptrdiff_t k = 0; k <= n; k++) {
        double z = k < n ? x[k] : bias, ratio = z / largest;
        double remainder = fma(-ratio, largest, z) / largest;
        high[k * PANEL] = (real)(ratio * scale);
        low[k * PANEL] = (real)(rounding_loss(ratio, scale, high[k * PANEL]) + remainder * scale);
    }
}

static void map_oblique(const tc_ntk_spec *spec, const real *x, ptrdiff_t n, double slack,
                        real *high, real *low)
{
    if (slack < 1e-17) {
        map_direction(x, n, spec->bias_scale, high, low);
        return;
    }
    /* An error in the scale moves u along itself, which a small gap feels only squared. */
    double scale = spec->hardness * sqrt(2 * slack);
    for (ptrdiff_t k = 0; k < n; k++) high[k * PANEL] = (real)(x[k] * scale);
    high[n * PANEL] = (real)(spec->bias_scale * scale);

    /* A gap is at least half the slack of either row. */
    if ((real)slack > 2 * TINY_GAP) return;
    for (ptrdiff_t k = 0; k < n; k++) low[k * PANEL] = rounding_loss(x[k], scale, high[k * PANEL]);
    low[n * PANEL] = rounding_loss(spec->bias_scale, scale, high[n * PANEL]);
}

static int map_axes(const tc_ntk_spec *spec, const real *x, real *fields)
{
    const double bias = SQRT2 * spec->hardness * spec->bias_scale;
    for (ptrdiff_t a = 0; a < spec->n_axes; a++, fields += AXIS_SIZE) {
        const double value = x[spec->axes[a].feature], hard = SQRT2 * spec->hardness * value;
        const double slack = 1 / (1 + hard * hard + bias * bias), root = sqrt(slack);
        if (!(slack >= LEAST_SLACK)) return 0;
        /* Halves have a difference that cannot overflow. */
        fields[HALF] = (real)(value / 2);
        fields[UNIT] = (real)(hard * root);
        fields[SLACK] = (real)slack;
        fields[ROOT] = (real)root;
    }
    return isfinite((real)(2 * SQRT2 * spec->hardness));
}

TC_INLINE real lane_of(vec x, int lane)
{
    real lanes[LANES];
    store(lanes, x);
    return lanes[lane];
}

/* Each row of the panel against itself, by the code that makes entries. */
static void axes_diagonal(const tc_ntk_spec *spec, const tc_ntk_rows *rows, ptrdiff_t first,
                          int n_rows, void *scratch, dual *split)
{
    real leaves[PANEL] = {0}, nodes[PANEL] = {0};
    for (int lane = 0; lane < n_rows; lane++) {
        if (spec->unit == TC_NTK_AXIS_INIT) multiply_row(rows, first + lane, first, scratch);
        combine_axes(spec, axes_of(spec, rows, first + lane), axes_of(spec, rows, first), scratch,
                     slots_of(spec, scratch), split, 0);
        leaves[lane] = lane_of(split[lane / LANES].leaves, lane % LANES);
        nodes[lane] = lane_of(split[lane / LANES].nodes, lane % LANES);
    }
    EACH(g, GROUP) {
        split[g].leaves = load(leaves + g * LANES);
        split[g].nodes = load(nodes + g * LANES);
    }
}

static void oblique_diagonal(const real *cosines, const real *slacks, dual *split)
{
    vec gap[GROUP];
    angle between[GROUP];
    EACH(g, GROUP) gap[g] = load(slacks + g * LANES);
    measure_gaps(gap, between);
    EACH(g, GROUP) {
        const vec cosine = load(cosines + g * LANES);
        split[g] = split_of(cosine, between[g], cosine);
    }
}

static int set_diagonals(const tc_ntk_spec *spec, const tc_ntk_rows *rows, ptrdiff_t first,
                         int n_rows, const dual *split)
{
    for (ptrdiff_t k = 0; k < spec->n_shapes; k++) {
        real *power_scale = (real *)rows->scales + 2 * k * rows->padded + first;
        real *rest_scale = power_scale + rows->padded;
        dual trees[GROUP];
        vec scale[GROUP];
        EACH(g, GROUP) {
            vec root = spec->normalize ? inverse_root(split[g].leaves) : splat(1);
            store(power_scale + g * LANES, root);
            scale[g] = root * root;
        }
        grow(spec, spec->shapes + k, split, scale, trees, 0);
        for (int lane = 0; lane < n_rows; lane++) {
            const double leaves = lane_of(trees[lane / LANES].leaves, lane % LANES);
            const double nodes = lane_of(trees[lane / LANES].nodes, lane % LANES);
            const double whole = leaves + spec->diagonal_node_weight * nodes;
            double value = spec->leaf_weight * leaves + spec->node_weight * nodes;
            value = spec->normalize ? value / whole : value * spec->shapes[k].scale;
            rest_scale[lane] = (real)(1 / sqrt(whole));
            rows->diagonal[k * rows->count + first + lane] = value;
            if (!isfinite((real)value) || (spec->normalize && !(whole >= LEAST_SLACK))) return 0;
        }
    }
    return 1;
}

static int map_panel(const tc_ntk_spec *spec, const void *X, const tc_ntk_rows *rows,
                     ptrdiff_t panel, void *scratch)
{
    const ptrdiff_t n = rows->n_features, first = panel * PANEL;
    const int n_rows = (int)least(PANEL, rows->count - first);
    const int on_axes = spec->unit == TC_NTK_AXIS || spec->unit == TC_NTK_AXIS_INIT;
    const double hard_bias = spec->hardness * spec->bias_scale;
    real cosines[PANEL] = {0};

    for (ptrdiff_t row = first; row < first + n_rows; row++) {
        const real *x = (const real *)X + row * n;
        if (on_axes && !map_axes(spec, x, (real *)axes_of(spec, rows, row))) return 0;
        if (spec->unit == TC_NTK_AXIS) continue;

        real *high = (real *)rows->high + offset_of(rows, row);
        real *low = (real *)rows->low + offset_of(rows, row);
        const double variance = scaled_square(x, n, spec->hardness) + hard_bias * hard_bias;
        const double slack = 1 / (1 + 2 * variance);
        if (!(slack >= LEAST_SLACK)) return 0;
        if (spec->unit == TC_NTK_AXIS_INIT) {
            for (ptrdiff_t k = 0; k < n; k++)
                high[k * PANEL] = (real)(SQRT2 * spec->hardness * x[k]);
            high[n * PANEL] = (real)(SQRT2 * hard_bias);
        } else if (spec->unit == TC_NTK_RELU) {
            map_direction(x, n, spec->bias_scale, high, low);
            if (!map_relu_layers(spec, rows, row, variance)) return 0;
        } else {
            ((real *)rows->slack)[row] = (real)slack;
            cosines[row - first] = (real)(2 * variance * slack);
            map_oblique(spec, x, n, slack, high, low);
            if (spec->unit == TC_NTK_ERF && !map_erf_layers(spec, rows, row, variance)) return 0;
        }
    }
    if (spec->unit == TC_NTK_ERF || spec->unit == TC_NTK_RELU) return 1;

    dual split[GROUP];
    if (on_axes)
        axes_diagonal(spec, rows, first, n_rows, scratch, split);
    else
        oblique_diagonal(cosines, (const real *)rows->slack + first, split);
    return set_diagonals(spec, rows, first, n_rows, split);
}
