/* The functions of kernel.h: the map from rows to panels, which works in float64 for both types,
 * and the tiles. A tile's cosines come from a register-blocked product, and become kernel values
 * while they are in cache. */
#include "drawn.h"
#include "mirror.h"
#include "perceptron.h"

enum {
    /* Coordinates in one pass of the product: that much of a panel stays in the first cache. */
    CHUNK = 128,
};

_Static_assert(TILE % PANEL == 0 && PANEL % STRIP == 0, "strips fill panels, panels fill tiles");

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

/* What the axes give one row against each panel up to n_columns, as one slot of `shares` each. */
NOT_INLINED void axes_shares(const tc_ntk_spec *shared_spec, const real *x, const real *y,
                             int n_columns, const real *dots, real *slots, real *shares)
{
    const tc_ntk_spec spec = *shared_spec;
    for (int j = 0; j < n_columns; j += PANEL, y += spec.n_axes * AXIS_SIZE) {
        dual total[GROUP];
        combine_axes(&spec, x, y, dots + j, slots, total, 0);
        put(shares + 2 * j, 0, total, 0);
    }
}

/* Each row of the panel against itself, by the code that makes entries. */
static void axes_diagonal(const tc_ntk_spec *spec, const tc_ntk_rows *rows, ptrdiff_t first,
                          int n_rows, void *scratch, real *diagonal)
{
    for (int lane = 0; lane < n_rows; lane++) {
        real shares[2 * PANEL];
        if (spec->unit == TC_NTK_AXIS_INIT) multiply_row(rows, first + lane, first, scratch);
        axes_shares(spec, axes_of(spec, rows, first + lane), axes_of(spec, rows, first), PANEL,
                    scratch, slots_of(spec, scratch), shares);
        diagonal[lane] = shares[lane];
        diagonal[PANEL + lane] = shares[PANEL + lane];
    }
}

static void oblique_diagonal(const real *cosines, const real *slacks, real *diagonal)
{
    dual split[GROUP];
    vec gap[GROUP];
    angle between[GROUP];
    EACH(g, GROUP) gap[g] = load(slacks + g * LANES);
    measure_gaps(gap, between);
    EACH(g, GROUP) {
        const vec cosine = load(cosines + g * LANES);
        split[g] = split_of(cosine, between[g], cosine);
    }
    put(diagonal, 0, split, 0);
}

static int set_diagonals(const tc_ntk_spec *spec, const tc_ntk_rows *rows, ptrdiff_t first,
                         int n_rows, const real *diagonal)
{
    for (ptrdiff_t k = 0; k < spec->n_shapes; k++) {
        real *power_scale = (real *)rows->scales + 2 * k * rows->padded + first;
        real *rest_scale = power_scale + rows->padded;
        real shares[2 * PANEL];
        dual split[GROUP], trees[GROUP];
        vec scale[GROUP];
        EACH(g, GROUP) {
            split[g] = get(diagonal, 0, g, 0);
            vec root = spec->normalize ? inverse_root(split[g].leaves) : splat(1);
            store(power_scale + g * LANES, root);
            scale[g] = root * root;
        }
        grow(spec, spec->shapes + k, split, scale, trees, 0);
        put(shares, 0, trees, 0);
        for (int lane = 0; lane < n_rows; lane++) {
            const double leaves = shares[lane], nodes = shares[PANEL + lane];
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
    const int n_rows = (int)smaller(PANEL, rows->count - first);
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

    real diagonal[2 * PANEL] = {0};
    if (sums_drawn_axes(spec))
        sum_own_axes(spec, rows, first, n_rows, diagonal);
    else if (on_axes)
        axes_diagonal(spec, rows, first, n_rows, scratch, diagonal);
    else
        oblique_diagonal(cosines, (const real *)rows->slack + first, diagonal);
    return set_diagonals(spec, rows, first, n_rows, diagonal);
}

static void multiply(const real *x, int n_rows, const real *y, int n_columns, ptrdiff_t width,
                     real *cosines)
{
    const ptrdiff_t passes = (width + CHUNK - 1) / CHUNK, step = (width + passes - 1) / passes;
    for (ptrdiff_t k = 0; k < width; k += step)
        for (int j = 0; j < n_columns; j += PANEL)
            for (int i = 0; i < n_rows; i += STRIP) {
                const real *strip = x + (i - i % PANEL) * width + k * PANEL + i % PANEL;
                multiply_strip((strided){strip, 1, PANEL}, STRIP, y + j * width + k * PANEL, PANEL,
                               GROUP, smaller(step, width - k), k > 0, cosines + i * TILE + j, TILE);
            }
}

/* Each of these turns one row of a tile from inner products into kernel values, in place. */
typedef void finisher(const tc_ntk_spec *spec, const tc_ntk_rows *left, ptrdiff_t row,
                      const tc_ntk_rows *right, ptrdiff_t column, int n_columns, real *line,
                      real *slots);

/* A copy of the spec cannot alias the stores, so it stays in registers. */
#define TREE_FINISHER(name, axis, single_power, derive)                                          \
    static void name(const tc_ntk_spec *shared_spec, const tc_ntk_rows *left, ptrdiff_t row,     \
                     const tc_ntk_rows *right, ptrdiff_t column, int n_columns, real *line,      \
                     real *slots)                                                                \
    {                                                                                            \
        const tc_ntk_spec spec = *shared_spec;                                                   \
        _Alignas(64) real shares[2 * TILE];                                                      \
        if (axis && !derive)                                                                     \
            axes_shares(shared_spec, axes_of(&spec, left, row), axes_of(&spec, right, column),   \
                        n_columns, line, slots, shares);                                         \
        for (int j = 0; j < n_columns; j += PANEL) {                                             \
            dual split[GROUP];                                                                   \
            if (!(axis))                                                                         \
                oblique_split(&spec, left, row, right, column + j, line + j, split, derive);     \
            else if (derive)                                                                     \
                combine_axes(&spec, axes_of(&spec, left, row), axes_of(&spec, right, column + j), \
                             line + j, slots, split, 1);                                         \
            else                                                                                 \
                EACH(g, GROUP) split[g] = get(shares + 2 * j, 0, g, 0);                          \
            write_shapes(&spec, left, row, right, column + j, split, line + j, single_power,     \
                         derive);                                                                \
        }                                                                                        \
    }

TREE_FINISHER(finish_perfect, 0, 1, 0)
TREE_FINISHER(finish_oblique, 0, 0, 0)
TREE_FINISHER(finish_axes, 1, 0, 0)
#if REAL_BITS == 64
TREE_FINISHER(finish_derivative, spec.unit != TC_NTK_OBLIQUE, 0, 1)
#endif

/* `sums` is this row's, from `sum_axes`. */
static void finish_drawn(const tc_ntk_spec *shared_spec, const tc_ntk_rows *left, ptrdiff_t row,
                         const tc_ntk_rows *right, ptrdiff_t column, int n_columns, real *line,
                         real *sums)
{
    const tc_ntk_spec spec = *shared_spec;
    for (int j = 0; j < n_columns; j += PANEL) {
        dual split[GROUP];
        EACH(g, GROUP) split[g] = get(sums + 2 * j, 0, g, 0);
        write_shapes(&spec, left, row, right, column + j, split, line + j, 0, 0);
    }
}

static finisher *choose_finisher(const tc_ntk_spec *spec)
{
    if (spec->unit == TC_NTK_ERF) return finish_erf;
    if (spec->unit == TC_NTK_RELU) return finish_relu;
#if REAL_BITS == 64
    if (spec->derivative) return finish_derivative;
#endif
    if (spec->unit != TC_NTK_OBLIQUE) return sums_drawn_axes(spec) ? finish_drawn : finish_axes;
    return spec->n_shapes == 1 && spec->shapes->count == 0 ? finish_perfect : finish_oblique;
}

static void tile(const tc_ntk_spec *spec, const tc_ntk_rows *left, ptrdiff_t row,
                 const tc_ntk_rows *right, ptrdiff_t column, void *scratch,
                 const tc_ntk_target *target)
{
    const int n_rows = (int)smaller(TILE, left->count - row);
    const int n_columns = (int)smaller(TILE, right->count - column);
    const int exact_diagonal =
        spec->normalize && !spec->derivative && left == right && row == column;
    finisher *const finish = choose_finisher(spec);
    const int drawn = sums_drawn_axes(spec);
    real *entries = scratch, *slots = slots_of(spec, scratch);

    if (spec->unit != TC_NTK_AXIS)
        multiply((const real *)left->high + offset_of(left, row), n_rows,
                 (const real *)right->high + offset_of(right, column), n_columns,
                 left->n_features + 1, entries);
    if (drawn)
        sum_axes(spec, left, row, n_rows, axes_of(spec, right, column), n_columns, entries, slots);
    for (int i = 0; i < n_rows; i++) {
        real *line = entries + i * TILE;
        real *out = target ? (real *)target->out + i * target->stride : NULL;
        if (out && i + 2 < n_rows)
            for (ptrdiff_t k = 0; k < spec->n_shapes; k++)
                for (int j = 0; j < n_columns; j += LINE)
                    prefetch_for_writing(out + k * target->layer_stride + 2 * target->stride + j);
        finish(spec, left, row + i, right, column, n_columns, line, slots + drawn * i * SUMS_STRIDE);
        for (ptrdiff_t k = 0; k < spec->n_shapes; k++, line += TILE * TILE) {
            if (exact_diagonal) line[i] = (real)left->diagonal[k * left->count + row + i];
            if (out) memcpy(out + k * target->layer_stride, line, n_columns * sizeof(real));
        }
    }
    if (target && target->mirror)
        for (ptrdiff_t k = 0; k < spec->n_shapes; k++)
            write_mirror(entries + k * TILE * TILE, n_rows, n_columns,
                         (real *)target->mirror + k * target->layer_stride, target->stride);
}

#if REAL_BITS == 64
static void add_forms(const tc_ntk_spec *shared_spec, const tc_ntk_rows *rows, ptrdiff_t row,
                      ptrdiff_t column, double weight, const double *vector, void *scratch,
                      double *sums)
{
    const tc_ntk_spec spec = *shared_spec;
    const ptrdiff_t end = smaller(column + TILE, rows->count);
    real *slots = slots_of(&spec, scratch), *dots = scratch;
    for (; column < end; column += PANEL) {
        vec weights[GROUP];
        EACH(g, GROUP) weights[g] = weight * load(vector + column + g * LANES);
        if (spec.unit == TC_NTK_AXIS_INIT) multiply_row(rows, row, column, dots);
        const real *x = axes_of(&spec, rows, row), *y = axes_of(&spec, rows, column);
        for (ptrdiff_t a = 0; a < spec.n_axes; a++) {
            dual split[GROUP];
            axis_split(&spec, x + a * AXIS_SIZE, y + a * AXIS_SIZE, dots, split, 0, 0);
            put(slots, a, split, 0);
        }
        put_constant(slots, spec.n_axes, 1, 0);
        for (ptrdiff_t n = 0; n < spec.n_nodes; n++) {
            dual path[GROUP];
            vec sum = load(sums + n * LINE);
            extend_path(&spec, spec.nodes[n], slots, path, 0);
            EACH(g, GROUP) sum += weights[g] * (path[g].leaves + path[g].nodes);
            store(sums + n * LINE, sum);
        }
    }
}
#endif

TC_DEFINE(TYPED(tc_ntk64, tc_ntk32)) = {PANEL, map_panel, tile, TYPED(add_forms, NULL)};
