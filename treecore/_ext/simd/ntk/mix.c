/* The functions of mix.h. A pair of rows is first reduced to two numbers, its inner product and its
 * distance, and every architecture is a function of one of them. */
#include "mix.h"

#include "mirror.h"
#include "shape.h"

/* Bounding z keeps the gaps of long rows within the reach of a plain inner product. */
#define LONGEST 64.0

typedef struct {
    ptrdiff_t knot;
    double share, value;
} position;

/* The value lies this share of the way from a knot to the next, or else beyond an end. */
TC_INLINE position locate(const tc_mix *mix, ptrdiff_t number, const double *x)
{
    const double *knots = mix->knots + number * mix->n_knots, *at = knots;
    const double value = smaller(larger(x[mix->features[number]], -1e30), 1e30);
    for (ptrdiff_t left = mix->n_knots - 1; left > 1; left -= left / 2)
        at += (at[left / 2] < value) * (left / 2);
    const double share = value >= at[1] ? 1 : (value - at[0]) / (at[1] - at[0]);
    return (position){at - mix->knots, value <= at[0] ? 0 : share, value};
}

TC_INLINE vec if_unequal(vec a, vec b, vec x) { return (vec)((vec_bits)(a != b) & (vec_bits)x); }

/* An oblique split, and the derivatives of its two shares by the cosine. */
TC_INLINE void split_at(const vec *cosine, const vec *gap, dual *split)
{
    angle between[GROUP];
    measure_gaps(gap, between);
    EACH(g, GROUP) {
        split[g] = split_of(cosine[g], between[g], cosine[g]);
        split[g].d_leaves = between[g].cosecant * BY_PI;
        split[g].d_nodes = split[g].d_leaves * between[g].cosecant * between[g].cosecant;
    }
}

/* The tangent kernel of perfect trees, and its derivative by the cosine. */
TC_INLINE void oblique_trees(const dual *split, double depth, vec *value, vec *slope)
{
    dual trees[GROUP];
    EACH(g, GROUP) trees[g] = split[g];
    raise_to(trees, (int64_t)depth);
    EACH(g, GROUP) {
        value[g] = trees[g].leaves + trees[g].nodes;
        slope[g] = trees[g].d_leaves + trees[g].d_nodes;
    }
}

/* The chance that no split of a tree parts two rows. */
TC_INLINE void axis_trees(const real *distances, real depth, real *value)
{
    VECTORISED for (int k = 0; k < PANEL; k++)
        value[k] = bounded_exp(larger(-depth * distances[k], (real)LOG_TINY / 2));
}

static int map_panel(const tc_ntk_spec *spec, const void *X, const tc_ntk_rows *rows,
                     ptrdiff_t panel, void *scratch)
{
    (void)scratch;
    const tc_mix *mix = spec->mix;
    const ptrdiff_t first = panel * PANEL, end = smaller(first + PANEL, rows->count);
    real slacks[PANEL];
    double constant = *mix->bias;
    for (ptrdiff_t t = 0; t < mix->n_texts; t++) constant += mix->lengths[t];
    EACH(g, GROUP) store(slacks + g * LANES, splat(1));

    for (ptrdiff_t row = first; row < end; row++) {
        const double *x = (const double *)X + row * rows->n_features;
        real *z = (real *)rows->high + offset_of(rows, row);
        real *place = (real *)rows->low + offset_of(rows, row);
        double square = constant;
        for (ptrdiff_t j = 0; j < mix->n_numbers; j++, z += PANEL, place += PANEL) {
            const position at = locate(mix, j, x);
            const double *places = mix->places + at.knot;
            *place = (real)(places[0] + at.share * (places[1] - places[0]));
            *z = (real)smaller(larger(mix->scales[j] * at.value, -LONGEST), LONGEST);
            square += (double)*z * *z;
        }
        for (ptrdiff_t t = 0; t < mix->n_texts; t++)
            z[t * PANEL] = (real)x[mix->features[mix->n_numbers + t]];
        slacks[row - first] = (real)(1 / (1 + square));
        ((real *)rows->slack)[row] = (real)sqrt(1 / (1 + square));
        rows->diagonal[row] = 1;
    }

    vec cosine[GROUP], gap[GROUP], value[GROUP], slope[GROUP];
    dual split[GROUP];
    EACH(g, GROUP) gap[g] = load(slacks + g * LANES), cosine[g] = 1 - gap[g];
    split_at(cosine, gap, split);
    real *scales = (real *)rows->scales + first;
    for (ptrdiff_t a = 0; a < mix->n_oblique; a++, scales += 2 * rows->padded) {
        oblique_trees(split, mix->trees[mix->n_axis + a].depth, value, slope);
        EACH(g, GROUP) {
            store(scales + g * LANES, inverse_root(value[g]));
            store(scales + rows->padded + g * LANES, slope[g] * gap[g] * gap[g] / (-2 * value[g]));
        }
    }
    return 1;
}

/* The distances of a strip of rows from a panel, over the numbers. */
TC_INLINE void separate_strip(const real *x, const real *y, ptrdiff_t n_numbers, real *out)
{
    vec sums[STRIP][GROUP];
    EACH(i, STRIP) EACH(g, GROUP) sums[i][g] = splat(0);
    for (ptrdiff_t j = 0; j < n_numbers; j++, x += PANEL, y += PANEL)
        EACH(i, STRIP) EACH(g, GROUP) sums[i][g] += magnitude(x[i] - load(y + g * LANES));
    EACH(i, STRIP) EACH(g, GROUP) store(out + i * TILE + g * LANES, sums[i][g]);
}

/* The inner products and the distances of some rows with one panel, as parts of two tiles. */
NOT_INLINED void compare(const tc_mix *mix, const tc_ntk_rows *left, ptrdiff_t row, int n_rows,
                         const tc_ntk_rows *right, ptrdiff_t column, real *dots, real *distances)
{
    const ptrdiff_t n = mix->n_numbers, y_at = offset_of(right, column);
    const real *y = (const real *)right->high + y_at;
    for (int i = 0; i < n_rows; i += STRIP) {
        const ptrdiff_t x_at = offset_of(left, row + i);
        multiply_strip((strided){(const real *)left->high + x_at, 1, PANEL}, STRIP, y, PANEL, GROUP,
                       mix->n_oblique ? n : 0, 0, dots + i * TILE, TILE);
        separate_strip((const real *)left->low + x_at, (const real *)right->low + y_at,
                       mix->n_axis ? n : 0, distances + i * TILE);
    }
    for (int i = 0; i < n_rows; i++) {
        const real *codes = (const real *)left->high + offset_of(left, row + i) + n * PANEL;
        vec dot[GROUP], distance[GROUP];
        EACH(g, GROUP) {
            dot[g] = load(dots + i * TILE + g * LANES) + (real)*mix->bias;
            distance[g] = load(distances + i * TILE + g * LANES);
        }
        for (ptrdiff_t t = 0; t < mix->n_texts; t++) {
            const vec code = splat(codes[t * PANEL]), length = splat((real)mix->lengths[t]);
            EACH(g, GROUP) {
                const vec other = load(y + (n + t) * PANEL + g * LANES);
                dot[g] += length - if_unequal(code, other, length);
                distance[g] += if_unequal(code, other, splat((real)mix->cuts[t]));
            }
        }
        EACH(g, GROUP) {
            store(dots + i * TILE + g * LANES, dot[g]);
            store(distances + i * TILE + g * LANES, distance[g]);
        }
    }
}

/* One row against a panel. A gap is at least the product of the two roots. */
TC_INLINE void split_between(const tc_ntk_rows *left, ptrdiff_t row, const tc_ntk_rows *right,
                             ptrdiff_t column, const real *dots, vec *roots, vec *cosine,
                             dual *split)
{
    const real root = ((const real *)left->slack)[row];
    vec gap[GROUP];
    EACH(g, GROUP) {
        roots[g] = root * load((const real *)right->slack + column + g * LANES);
        cosine[g] = load(dots + g * LANES) * roots[g];
        gap[g] = 1 - magnitude(cosine[g]);
        gap[g] = if_below(gap[g] - roots[g], 0, roots[g], gap[g]);
    }
    split_at(cosine, gap, split);
}

TC_INLINE vec normaliser(const tc_ntk_rows *left, ptrdiff_t row, const tc_ntk_rows *right,
                         ptrdiff_t column, ptrdiff_t architecture)
{
    return ((const real *)left->scales)[2 * architecture * left->padded + row] *
           load((const real *)right->scales + 2 * architecture * right->padded + column);
}

/* Turns one row's inner products into entries of the kernel. */
TC_INLINE void finish(const tc_mix *mix, const tc_ntk_rows *left, ptrdiff_t row,
                      const tc_ntk_rows *right, ptrdiff_t column, real *dots, const real *distances)
{
    vec sum[GROUP];
    EACH(g, GROUP) sum[g] = splat(0);
    if (mix->n_oblique) {
        const tc_mix_trees *trees = mix->trees + mix->n_axis;
        vec roots[GROUP], cosine[GROUP], value[GROUP], slope[GROUP];
        dual split[GROUP];
        split_between(left, row, right, column, dots, roots, cosine, split);
        for (ptrdiff_t a = 0; a < mix->n_oblique; a++) {
            oblique_trees(split, trees[a].depth, value, slope);
            EACH(g, GROUP)
                sum[g] += value[g] * normaliser(left, row, right, column + g * LANES, a) *
                          (real)trees[a].weight;
        }
    }
    for (ptrdiff_t a = 0; a < mix->n_axis; a++) {
        real value[PANEL];
        axis_trees(distances, (real)mix->trees[a].depth, value);
        EACH(g, GROUP) sum[g] += load(value + g * LANES) * (real)mix->trees[a].weight;
    }
    EACH(g, GROUP) store(dots + g * LANES, sum[g]);
}

static void tile(const tc_ntk_spec *spec, const tc_ntk_rows *left, ptrdiff_t row,
                 const tc_ntk_rows *right, ptrdiff_t column, void *scratch,
                 const tc_ntk_target *target)
{
    const tc_mix mix = *spec->mix;
    const int n_rows = (int)smaller(TILE, left->count - row);
    const int n_columns = (int)smaller(TILE, right->count - column);
    real *entries = scratch, *distances = entries + TILE * TILE;
    for (int j = 0; j < n_columns; j += PANEL) {
        compare(&mix, left, row, n_rows, right, column + j, entries + j, distances);
        for (int i = 0; i < n_rows; i++)
            finish(&mix, left, row + i, right, column + j, entries + i * TILE + j,
                   distances + i * TILE);
    }
    for (int i = 0; i < n_rows; i++) {
        if (left == right && row == column) entries[i * TILE + i] = 1;
        if (target)
            memcpy((real *)target->out + i * target->stride, entries + i * TILE,
                   n_columns * sizeof(real));
    }
    if (target && target->mirror)
        write_mirror(entries, n_rows, n_columns, target->mirror, target->stride);
}

#if REAL_BITS == 32
/* Sums over all rows i, with a lane for each k of the panel. K is symmetric, so what row k's own
 * z and places get from its column is half of their derivative. */
typedef struct {
    real *squares, *dots, *weights, *z, *places, *lengths, *cuts;
} lane_sums;

/* Turns one row's inner products and distances into the derivatives by them. */
TC_INLINE void pull_entries(const tc_mix *mix, const tc_ntk_rows *rows, ptrdiff_t row,
                            ptrdiff_t column, const real *M, real *dots, real *distances,
                            const lane_sums *sums)
{
    vec roots[GROUP], cosine[GROUP], value[GROUP], slope[GROUP];
    vec by_cosine[GROUP], by_distance[GROUP], by_square[GROUP];
    dual split[GROUP];
    EACH(g, GROUP) by_cosine[g] = by_distance[g] = by_square[g] = splat(0);
    split_between(rows, row, rows, column, dots, roots, cosine, split);
    for (ptrdiff_t a = 0; a < mix->n_oblique; a++) {
        const tc_mix_trees trees = mix->trees[mix->n_axis + a];
        const real *shrinking = (const real *)rows->scales + (2 * a + 1) * rows->padded + column;
        oblique_trees(split, trees.depth, value, slope);
        EACH(g, GROUP) {
            vec pull = load(M + g * LANES) * normaliser(rows, row, rows, column + g * LANES, a);
            add_to(sums->weights + (mix->n_axis + a) * PANEL + g * LANES, pull * value[g]);
            pull *= (real)trees.weight;
            by_cosine[g] += pull * slope[g];
            by_square[g] += 2 * pull * value[g] * load(shrinking + g * LANES);
        }
    }
    for (ptrdiff_t a = 0; a < mix->n_axis; a++) {
        real together[PANEL];
        axis_trees(distances, (real)mix->trees[a].depth, together);
        EACH(g, GROUP) {
            const vec pull = load(M + g * LANES) * load(together + g * LANES);
            add_to(sums->weights + a * PANEL + g * LANES, pull);
            by_distance[g] -= (real)(mix->trees[a].weight * mix->trees[a].depth) * pull;
        }
    }
    EACH(g, GROUP) {
        const vec root = load((const real *)rows->slack + column + g * LANES);
        add_to(sums->squares + g * LANES, by_square[g] - by_cosine[g] * cosine[g] * root * root);
        add_to(sums->dots + g * LANES, by_cosine[g] * roots[g]);
        store(dots + g * LANES, by_cosine[g] * roots[g]);
        store(distances + g * LANES, by_distance[g]);
    }
}

/* From the derivatives by one panel's inner products and distances to those by each feature. */
static void pull_features(const tc_mix *mix, const tc_ntk_rows *rows, ptrdiff_t row, int n_rows,
                          ptrdiff_t column, const real *by_dot, const real *by_distance,
                          const lane_sums *sums)
{
    const ptrdiff_t x_at = offset_of(rows, row), y_at = offset_of(rows, column);
    const real *high = rows->high, *low = rows->low;
    for (ptrdiff_t at = 0; at < mix->n_numbers * PANEL; at += PANEL) {
        vec y[GROUP], z[GROUP], above[GROUP], below[GROUP];
        EACH(g, GROUP) y[g] = load(low + y_at + at + g * LANES);
        EACH(g, GROUP) z[g] = above[g] = below[g] = splat(0);
        for (int i = 0; i < n_rows; i++)
            EACH(g, GROUP) {
                const vec x = splat(low[x_at + at + i]);
                const vec pull = load(by_distance + i * TILE + g * LANES);
                z[g] += high[x_at + at + i] * load(by_dot + i * TILE + g * LANES);
                above[g] += if_above(y[g], x, pull);
                below[g] += if_above(x, y[g], pull);
            }
        EACH(g, GROUP) {
            add_to(sums->z + at + g * LANES, z[g]);
            add_to(sums->places + at + g * LANES, above[g] - below[g]);
        }
    }
    const real *x = high + x_at + mix->n_numbers * PANEL, *y = high + y_at + mix->n_numbers * PANEL;
    for (ptrdiff_t at = 0; at < mix->n_texts * PANEL; at += PANEL) {
        vec lengths[GROUP], cuts[GROUP];
        EACH(g, GROUP) lengths[g] = cuts[g] = splat(0);
        for (int i = 0; i < n_rows; i++)
            EACH(g, GROUP) {
                const vec code = splat(x[at + i]), other = load(y + at + g * LANES);
                const vec pull = load(by_dot + i * TILE + g * LANES);
                lengths[g] += pull - if_unequal(code, other, pull);
                cuts[g] += if_unequal(code, other, load(by_distance + i * TILE + g * LANES));
            }
        EACH(g, GROUP) {
            add_to(sums->lengths + at + g * LANES, lengths[g]);
            add_to(sums->cuts + at + g * LANES, cuts[g]);
        }
    }
}

/* The reverse of `map_panel`, for one row. */
static void pull_row(const tc_mix *mix, const double *x, const real *z, const lane_sums *sums,
                     int lane, const tc_mix *gradient)
{
    const double by_square = sums->squares[lane];
    *gradient->bias += sums->dots[lane] + by_square;
    for (ptrdiff_t a = 0; a < mix->n_axis + mix->n_oblique; a++)
        gradient->trees[a].weight += sums->weights[a * PANEL + lane];
    for (ptrdiff_t t = 0; t < mix->n_texts; t++) {
        gradient->lengths[t] += sums->lengths[t * PANEL + lane] + by_square;
        gradient->cuts[t] += sums->cuts[t * PANEL + lane];
    }
    for (ptrdiff_t j = 0; j < mix->n_numbers; j++) {
        const position at = locate(mix, j, x);
        const double by_place = 2 * sums->places[j * PANEL + lane];
        gradient->places[at.knot] += by_place * (1 - at.share);
        gradient->places[at.knot + 1] += by_place * at.share;
        if (real_abs(z[j * PANEL]) < LONGEST)
            gradient->scales[j] +=
                2 * (sums->z[j * PANEL + lane] + z[j * PANEL] * by_square) * at.value;
    }
}

static void pull_back(const tc_mix *mix, const double *X, const tc_ntk_rows *rows, const float *M,
                      ptrdiff_t panel, void *scratch, const tc_mix *gradient)
{
    const ptrdiff_t n = rows->count, column = panel * PANEL;
    const int n_columns = (int)smaller(PANEL, n - column);
    real *dots = scratch, *distances = dots + PANEL * TILE, line[PANEL] = {0};
    lane_sums sums = {.squares = distances + PANEL * TILE};
    sums.dots = sums.squares + PANEL;
    sums.weights = sums.dots + PANEL;
    sums.z = sums.weights + (mix->n_axis + mix->n_oblique) * PANEL;
    sums.places = sums.z + mix->n_numbers * PANEL;
    sums.lengths = sums.places + mix->n_numbers * PANEL;
    sums.cuts = sums.lengths + mix->n_texts * PANEL;
    memset(sums.squares, 0, (sums.cuts + mix->n_texts * PANEL - sums.squares) * sizeof(real));

    for (ptrdiff_t row = 0; row < n; row += PANEL) {
        const int n_rows = (int)smaller(PANEL, n - row);
        compare(mix, rows, row, n_rows, rows, column, dots, distances);
        for (int i = 0; i < n_rows; i++) {
            const real *pull = M + (row + i) * n + column;
            if (n_columns < PANEL) pull = memcpy(line, pull, n_columns * sizeof(real));
            pull_entries(mix, rows, row + i, column, pull, dots + i * TILE, distances + i * TILE,
                         &sums);
        }
        pull_features(mix, rows, row, n_rows, column, dots, distances, &sums);
    }
    for (int lane = 0; lane < n_columns; lane++)
        pull_row(mix, X + (column + lane) * rows->n_features,
                 (const real *)rows->high + offset_of(rows, column + lane), &sums, lane, gradient);
}
#endif

TC_DEFINE(TYPED(tc_mix64, tc_mix32)) = {{PANEL, map_panel, tile, NULL}, TYPED(NULL, pull_back)};
