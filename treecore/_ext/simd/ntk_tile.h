/* One tile: the cosines by a register-blocked product, then the kernel while they are in cache.
 *
 * With gap = 1 - |cosine| and sine = sqrt(gap (2 - gap)), one split contributes
 *
 *     base = acos(-cosine) / pi        slope = cosine / (pi sine)
 *
 * (twice the T and U of the literature), and a perfect tree's kernel is
 * base^(depth - 1) (base + depth slope). A group is one row against one panel of columns.
 */
#include "ntk_vector.h"

enum {
    TILE = TC_NTK_TILE,
    /* Coordinates in one pass of the product: that much of a panel stays in the first cache. */
    CHUNK = 128,
    /* The mirror image of a larger matrix lands on memory that has left the caches. */
    CACHED_BYTES = 1 << 25,
    LINE = 64 / REAL_BYTES,
    TERMS = sizeof ARC_SERIES / sizeof(real),
};

_Static_assert(TILE % PANEL == 0 && PANEL % STRIP == 0, "strips fill panels, panels fill tiles");

TC_INLINE ptrdiff_t least(ptrdiff_t a, ptrdiff_t b) { return a < b ? a : b; }

/* Where a row's first coordinate lies in `high` and `low`. The next is PANEL further on. */
TC_INLINE ptrdiff_t offset_of(const tc_ntk_rows *rows, size_t row)
{
    return (row - row % PANEL) * (rows->n_features + 1) + row % PANEL;
}

TC_INLINE void multiply_strip(const real *x, const real *y, ptrdiff_t length, int add, real *out)
{
    vec sums[STRIP][GROUP];
    EACH(i, STRIP) EACH(g, GROUP) sums[i][g] = splat(0);
    for (ptrdiff_t k = 0; k < length; k++, x += PANEL, y += PANEL) {
        vec columns[GROUP];
        EACH(g, GROUP) columns[g] = load(y + g * LANES);
        EACH(i, STRIP) EACH(g, GROUP) sums[i][g] += splat(x[i]) * columns[g];
    }
    if (add) EACH(i, STRIP) EACH(g, GROUP) sums[i][g] += load(out + i * TILE + g * LANES);
    EACH(i, STRIP) EACH(g, GROUP) store(out + i * TILE + g * LANES, sums[i][g]);
}

static void multiply(const real *x, int n_rows, const real *y, int n_columns, ptrdiff_t width,
                     real *cosines)
{
    const ptrdiff_t passes = (width + CHUNK - 1) / CHUNK, step = (width + passes - 1) / passes;
    for (ptrdiff_t k = 0; k < width; k += step)
        for (int j = 0; j < n_columns; j += PANEL)
            for (int i = 0; i < n_rows; i += STRIP)
                multiply_strip(x + (i - i % PANEL) * width + k * PANEL + i % PANEL,
                               y + j * width + k * PANEL, least(step, width - k), k > 0,
                               cosines + i * TILE + j);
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

TC_INLINE void one_split(const vec *cosine, const vec *gap, vec *base, vec *slope_times_pi)
{
    vec square[GROUP], even[GROUP], odd[GROUP];
    EACH(g, GROUP) {
        square[g] = gap[g] * gap[g];
        even[g] = splat(ARC_SERIES[TERMS - 2]);
        odd[g] = splat(ARC_SERIES[TERMS - 1]);
    }
    EACH(step, TERMS / 2 - 1) EACH(g, GROUP) {
        even[g] = even[g] * square[g] + ARC_SERIES[TERMS - 4 - 2 * step];
        odd[g] = odd[g] * square[g] + ARC_SERIES[TERMS - 3 - 2 * step];
    }
    EACH(g, GROUP) {
        vec sine_squared = gap[g] * (2 - gap[g]), cosecant = inverse_root(sine_squared);
        vec arc = (sine_squared * cosecant) * (odd[g] * gap[g] + even[g]);
        base[g] = if_below(cosine[g], 0, arc, 1 - arc);
        slope_times_pi[g] = cosine[g] * cosecant;
    }
}

/* value *= base^exponent, by squaring. */
TC_INLINE void multiply_by_power(vec *value, vec *base, unsigned exponent)
{
    for (;;) {
        if (exponent & 1) EACH(g, GROUP) value[g] *= base[g];
        if (!(exponent >>= 1)) return;
        EACH(g, GROUP) base[g] *= base[g];
    }
}

/* Turn one group of cosines into kernel values, in place. */
TC_INLINE void finish_group(const tc_ntk_spec *spec, const tc_ntk_rows *left, ptrdiff_t row,
                            const tc_ntk_rows *right, ptrdiff_t column, real *entries)
{
    vec cosine[GROUP], gap[GROUP], base[GROUP], slope_times_pi[GROUP], value[GROUP];
    EACH(g, GROUP) {
        cosine[g] = load(entries + g * LANES);
        gap[g] = 1 - magnitude(cosine[g]);
    }
    if (any_gap_below(gap, NEAR_GAP)) {
        repair(left, row, right, column, cosine, gap, 0);
        if (any_gap_below(gap, TINY_GAP)) repair(left, row, right, column, cosine, gap, 1);
    }
    one_split(cosine, gap, base, slope_times_pi);
    EACH(g, GROUP) value[g] = base[g] + (real)(spec->depth / PI) * slope_times_pi[g];
    /* The scaled base is at most 1, and 1 on the diagonal, so no depth underflows what matters. */
    if (spec->normalize)
        EACH(g, GROUP) {
            base[g] *= ((const real *)left->base_scale)[row] *
                       load((const real *)right->base_scale + column + g * LANES);
            value[g] *= ((const real *)left->factor_scale)[row] *
                        load((const real *)right->factor_scale + column + g * LANES);
        }
    multiply_by_power(value, base, spec->depth - 1);
    EACH(g, GROUP) store(entries + g * LANES, value[g]);
}

static void write_mirror(const real *entries, int n_rows, int n_columns, real *mirror,
                         ptrdiff_t stride)
{
    const int streamed = stride * stride * REAL_BYTES > CACHED_BYTES;
    for (int j = 0; j < n_columns; j++, mirror += stride) {
        int i = 0;
        if (streamed) {
            /* Only whole cache lines can bypass the cache. Those at the two ends are shared. */
            if (j + 8 < n_columns) {
                prefetch_for_writing(mirror + 8 * stride);
                prefetch_for_writing(mirror + 8 * stride + n_rows - 1);
            }
            for (; i < n_rows && (uintptr_t)(mirror + i) % 64; i++)
                mirror[i] = entries[i * TILE + j];
            for (; i + LINE <= n_rows; i += LINE)
                EACH(part, LINE / LANES) {
                    real lanes[LANES];
                    EACH(lane, LANES) lanes[lane] = entries[(i + part * LANES + lane) * TILE + j];
                    stream(mirror + i + part * LANES, load(lanes));
                }
        }
        for (; i < n_rows; i++) mirror[i] = entries[i * TILE + j];
    }
    if (streamed) finish_streams();
}

static void tile(const tc_ntk_spec *shared_spec, const tc_ntk_rows *left, ptrdiff_t row,
                 const tc_ntk_rows *right, ptrdiff_t column, void *scratch,
                 const tc_ntk_target *target)
{
    /* A copy cannot alias the stores, so it stays in registers. */
    const tc_ntk_spec spec = *shared_spec;
    const int n_rows = (int)least(TILE, left->count - row);
    const int n_columns = (int)least(TILE, right->count - column);
    real *entries = scratch;

    multiply((const real *)left->high + offset_of(left, row), n_rows,
             (const real *)right->high + offset_of(right, column), n_columns,
             left->n_features + 1, entries);
    for (int i = 0; i < n_rows; i++) {
        real *line = entries + i * TILE;
        real *out = target ? (real *)target->out + i * target->stride : NULL;
        if (out && i + 2 < n_rows)
            for (int j = 0; j < n_columns; j += LINE)
                prefetch_for_writing(out + 2 * target->stride + j);
        for (int j = 0; j < n_columns; j += PANEL)
            finish_group(&spec, left, row + i, right, column + j, line + j);
        if (spec.normalize && left == right && row == column) line[i] = 1;
        if (out) memcpy(out, line, n_columns * sizeof(real));
    }
    if (target && target->mirror)
        write_mirror(entries, n_rows, n_columns, target->mirror, target->stride);
}
