/* One tile: the cosines by a register-blocked product, then the kernel while they are in cache. */
#include "ntk_perceptron.h"
#include "ntk_product.h"
#include "ntk_shape.h"

enum {
    /* Coordinates in one pass of the product: that much of a panel stays in the first cache. */
    CHUNK = 128,
    /* The mirror image of a larger matrix lands on memory that has left the caches. */
    CACHED_BYTES = 1 << 25,
    LINE = 64 / REAL_BYTES,
};

_Static_assert(TILE % PANEL == 0 && PANEL % STRIP == 0, "strips fill panels, panels fill tiles");

static void multiply(const real *x, int n_rows, const real *y, int n_columns, ptrdiff_t width,
                     real *cosines)
{
    const ptrdiff_t passes = (width + CHUNK - 1) / CHUNK, step = (width + passes - 1) / passes;
    for (ptrdiff_t k = 0; k < width; k += step)
        for (int j = 0; j < n_columns; j += PANEL)
            for (int i = 0; i < n_rows; i += STRIP) {
                const real *strip = x + (i - i % PANEL) * width + k * PANEL + i % PANEL;
                multiply_strip((strided){strip, 1, PANEL}, STRIP, y + j * width + k * PANEL, PANEL,
                               GROUP, least(step, width - k), k > 0, cosines + i * TILE + j, TILE);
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
        for (int j = 0; j < n_columns; j += PANEL) {                                             \
            dual split[GROUP];                                                                   \
            if (axis)                                                                            \
                combine_axes(&spec, axes_of(&spec, left, row), axes_of(&spec, right, column + j), \
                             line + j, slots, split, derive);                                    \
            else                                                                                 \
                oblique_split(&spec, left, row, right, column + j, line + j, split, derive);     \
            write_shapes(&spec, left, row, right, column + j, split, line + j, single_power,     \
                         derive);                                                                \
        }                                                                                        \
    }

TREE_FINISHER(finish_perfect, 0, 1, 0)
TREE_FINISHER(finish_oblique, 0, 0, 0)
TREE_FINISHER(finish_axes, 1, 0, 0)
#if REAL_BYTES == 8
TREE_FINISHER(derive_oblique, 0, 0, 1)
TREE_FINISHER(derive_axes, 1, 0, 1)
#endif

static finisher *choose_finisher(const tc_ntk_spec *spec)
{
    if (spec->unit == TC_NTK_ERF) return finish_erf;
    if (spec->unit == TC_NTK_RELU) return finish_relu;
#if REAL_BYTES == 8
    if (spec->derivative) return spec->unit == TC_NTK_OBLIQUE ? derive_oblique : derive_axes;
#endif
    if (spec->unit != TC_NTK_OBLIQUE) return finish_axes;
    return spec->n_shapes == 1 && spec->shapes->count == 0 ? finish_perfect : finish_oblique;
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

static void tile(const tc_ntk_spec *spec, const tc_ntk_rows *left, ptrdiff_t row,
                 const tc_ntk_rows *right, ptrdiff_t column, void *scratch,
                 const tc_ntk_target *target)
{
    const int n_rows = (int)least(TILE, left->count - row);
    const int n_columns = (int)least(TILE, right->count - column);
    const int exact_diagonal =
        spec->normalize && !spec->derivative && left == right && row == column;
    finisher *const finish = choose_finisher(spec);
    real *entries = scratch;

    if (spec->unit != TC_NTK_AXIS)
        multiply((const real *)left->high + offset_of(left, row), n_rows,
                 (const real *)right->high + offset_of(right, column), n_columns,
                 left->n_features + 1, entries);
    for (int i = 0; i < n_rows; i++) {
        real *line = entries + i * TILE;
        real *out = target ? (real *)target->out + i * target->stride : NULL;
        if (out && i + 2 < n_rows)
            for (ptrdiff_t k = 0; k < spec->n_shapes; k++)
                for (int j = 0; j < n_columns; j += LINE)
                    prefetch_for_writing(out + k * target->layer_stride + 2 * target->stride + j);
        finish(spec, left, row + i, right, column, n_columns, line, slots_of(spec, scratch));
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

#if REAL_BYTES == 8
static void add_forms(const tc_ntk_spec *shared_spec, const tc_ntk_rows *rows, ptrdiff_t row,
                      ptrdiff_t column, double weight, const double *vector, void *scratch,
                      double *sums)
{
    const tc_ntk_spec spec = *shared_spec;
    const ptrdiff_t end = least(column + TILE, rows->count);
    real *slots = slots_of(&spec, scratch), *dots = scratch;
    for (; column < end; column += PANEL) {
        vec weights[GROUP];
        EACH(g, GROUP) weights[g] = weight * load(vector + column + g * LANES);
        if (spec.unit == TC_NTK_AXIS_INIT) multiply_row(rows, row, column, dots);
        start_paths(&spec, axes_of(&spec, rows, row), axes_of(&spec, rows, column), dots, slots, 0);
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
