/* The map from rows to panels that ntk.h describes. It works in float64 for both types. */
#include "ntk_vector.h"

static void set_diagonal(const tc_ntk_spec *spec, const tc_ntk_rows *rows, ptrdiff_t row,
                         double cosine, double gap)
{
    double sine = sqrt(gap * (2 - gap));
    double base = atan2(sine, -cosine) / PI;
    double factor = base + spec->depth * cosine / (PI * sine);
    ((real *)rows->base_scale)[row] = (real)(1 / sqrt(base));
    ((real *)rows->factor_scale)[row] = (real)(1 / sqrt(factor));
    rows->diagonal[row] = spec->normalize ? 1 : pow(base, spec->depth - 1) * factor;
}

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

static int map_panel(const tc_ntk_spec *spec, const void *X, const tc_ntk_rows *rows,
                     ptrdiff_t panel)
{
    const ptrdiff_t n = rows->n_features;
    const double bias = spec->bias_scale, hard_bias = spec->hardness * bias;
    for (int lane = 0; lane < PANEL && panel * PANEL + lane < rows->count; lane++) {
        const ptrdiff_t row = panel * PANEL + lane, offset = panel * PANEL * (n + 1) + lane;
        const real *x = (const real *)X + row * n;
        real *high = (real *)rows->high + offset, *low = (real *)rows->low + offset;

        double square = 2 * (scaled_square(x, n, spec->hardness) + hard_bias * hard_bias);
        double slack = 1 / (1 + square);
        if (!(slack >= LEAST_SLACK)) return 0;
        ((real *)rows->slack)[row] = (real)slack;
        set_diagonal(spec, rows, row, square * slack, slack);
        if (slack < 1e-17) {
            map_direction(x, n, bias, high, low);
            continue;
        }

        /* An error in the scale moves u along itself, which a small gap feels only squared. */
        double scale = spec->hardness * sqrt(2 * slack);
        for (ptrdiff_t k = 0; k < n; k++) high[k * PANEL] = (real)(x[k] * scale);
        high[n * PANEL] = (real)(bias * scale);

        /* A gap is at least half the slack of either row. */
        if ((real)slack > 2 * TINY_GAP) continue;
        for (ptrdiff_t k = 0; k < n; k++)
            low[k * PANEL] = rounding_loss(x[k], scale, high[k * PANEL]);
        low[n * PANEL] = rounding_loss(bias, scale, high[n * PANEL]);
    }
    return 1;
}
