/* The mean split over axes that are drawn at random, for a whole tile.
 *
 * Rows of the tile that have the same value on an axis, as most do on an indicator, share one
 * split with each panel: the first keeps it in a table, and the others read it. Each row still
 * adds the same numbers in the same order.
 */
#ifndef TC_NTK_DRAWN_H
#define TC_NTK_DRAWN_H

#include "shape.h"

/* A row of the sums has a slot for each panel. */
enum { SUMS_STRIDE = 2 * TILE, NO_ROW = 255, HASH_BITS = 8 };

_Static_assert(TILE <= 1 << (HASH_BITS - 1), "rows fit in a byte, and leave the hash half empty");
_Static_assert(2 * PANEL * sizeof(real) <= TC_NTK_SLOT_BYTES / 2, "a split is half a slot");

/* What a row does on an axis: read entry n - 1 of the table for n > 0, or compute its split, and
 * for n < 0 keep that as entry -n - 1. */
typedef int16_t __attribute__((may_alias)) table_use;

/* The derivatives, which are seldom wanted, take the general way of `combine_axes`. */
TC_INLINE int sums_drawn_axes(const tc_ntk_spec *spec)
{
    return spec->n_axes && spec->combine == TC_NTK_RANDOM && !spec->derivative;
}

/* Halving can round two subnormal values to one, which their parts of u still tell apart. */
TC_INLINE int same_value(const real *x, const real *y)
{
    return to_bits(x[HALF]) == to_bits(y[HALF]) && to_bits(x[UNIT]) == to_bits(y[UNIT]);
}

/* Give an entry of the table to each value that repeats on an axis. `uses` is [row][axis]. */
static void find_repeats(const real *const *rows, int n_rows, ptrdiff_t n_axes, table_use *uses)
{
    ptrdiff_t n_kept = 0;
    memset(uses, 0, n_rows * n_axes * sizeof *uses);
    for (ptrdiff_t a = 0; a < n_axes && n_rows > 1; a++) {
        /* Axes of many values leave room for two values of each later one. */
        const ptrdiff_t room = smaller(2 * (TC_NTK_SPARE_SLOTS + a + 1), INT16_MAX);
        uint8_t firsts[1 << HASH_BITS];
        memset(firsts, NO_ROW, sizeof firsts);
        for (int i = 0; i < n_rows; i++) {
            const real *x = rows[i] + a * AXIS_SIZE;
            uint8_t place = to_bits(x[HALF]) * UINT64_C(0x9E3779B97F4A7C15) >> (64 - HASH_BITS);
            while (firsts[place] != NO_ROW && !same_value(rows[firsts[place]] + a * AXIS_SIZE, x))
                place++;
            if (firsts[place] == NO_ROW) {
                firsts[place] = (uint8_t)i;
                continue;
            }
            table_use *first = uses + firsts[place] * n_axes + a;
            if (!*first && n_kept < room) *first = (table_use)-++n_kept;
            uses[i * n_axes + a] = (table_use)-*first;
        }
    }
}

TC_INLINE void add_axis(const tc_ntk_axis *axis, const dual *split, dual *total)
{
    EACH(g, GROUP) total[g] = plus(total[g], scaled(split[g], splat((real)axis->probability)));
}

/* These two add axes from `a` on to one slot, and return the first axis that is the other's. As
 * one function, they would leave AVX2 no registers for the sums. */
NOT_INLINED ptrdiff_t add_kept(const tc_ntk_spec *spec, ptrdiff_t a, const table_use *use,
                               const real *table, real *sum)
{
    dual split[GROUP], total[GROUP];
    EACH(g, GROUP) total[g] = get(sum, 0, g, 0);
    do {
        const real *kept = table + (use[a] - 1) * 2 * PANEL;
        EACH(g, GROUP) split[g] = get(kept, 0, g, 0);
        add_axis(spec->axes + a, split, total);
    } while (++a < spec->n_axes && use[a] > 0);
    put(sum, 0, total, 0);
    return a;
}

NOT_INLINED ptrdiff_t add_computed(const tc_ntk_spec *shared_spec, ptrdiff_t a,
                                   const table_use *use, const real *x, const real *y, real *table,
                                   real *sum)
{
    const tc_ntk_spec spec = *shared_spec;
    dual split[GROUP], total[GROUP];
    EACH(g, GROUP) total[g] = get(sum, 0, g, 0);
    do {
        axis_split(&spec, x + a * AXIS_SIZE, y + a * AXIS_SIZE, NULL, split, 0, 0);
        if (use[a]) put(table, -use[a] - 1, split, 0);
        add_axis(spec.axes + a, split, total);
    } while (++a < spec.n_axes && use[a] <= 0);
    put(sum, 0, total, 0);
    return a;
}

/* All axes of TC_NTK_AXIS_INIT have the factor c z_x . z_y in their slopes. It comes last, so that
 * the table's entries depend on one coordinate alone. */
TC_INLINE void scale_slopes(const real *dots, real *sum)
{
    EACH(g, GROUP) store_nth(sum + PANEL, g, load_nth(sum + PANEL, g) * load_nth(dots, g));
}

/* `sums` is followed by the rest of the scratch. `dots` is the tile of inner products. */
static void sum_axes(const tc_ntk_spec *spec, const tc_ntk_rows *left, ptrdiff_t row, int n_rows,
                     const real *y, int n_columns, const real *dots, real *sums)
{
    table_use *uses = (table_use *)(sums + TILE * SUMS_STRIDE);
    real *table = (real *)(uses + TILE * spec->n_axes);
    const real *rows[TILE];
    for (int i = 0; i < n_rows; i++) rows[i] = axes_of(spec, left, row + i);
    find_repeats(rows, n_rows, spec->n_axes, uses);

    for (int j = 0; j < n_columns; j += PANEL, y += spec->n_axes * AXIS_SIZE)
        for (int i = 0; i < n_rows; i++) {
            const table_use *use = uses + i * spec->n_axes;
            real *sum = sums + i * SUMS_STRIDE + 2 * j;
            put_constant(sum, 0, 0, 0);
            for (ptrdiff_t a = 0; a < spec->n_axes;)
                a = use[a] > 0 ? add_kept(spec, a, use, table, sum)
                               : add_computed(spec, a, use, rows[i], y, table, sum);
            if (spec->unit == TC_NTK_AXIS_INIT) scale_slopes(dots + i * TILE + j, sum);
        }
}

/* Each row of the panel that starts at `first` against itself, a row in each lane. */
static void sum_own_axes(const tc_ntk_spec *spec, const tc_ntk_rows *rows, ptrdiff_t first,
                         int n_rows, real *diagonal)
{
    const real *x = axes_of(spec, rows, first);
    dual split[GROUP], total[GROUP];
    EACH(g, GROUP) total[g] = constant(0);
    for (ptrdiff_t a = 0; a < spec->n_axes; a++, x += AXIS_SIZE) {
        axis_split(spec, x, x, NULL, split, 1, 0);
        add_axis(spec->axes + a, split, total);
    }
    put(diagonal, 0, total, 0);
    for (int lane = 0; lane < n_rows && spec->unit == TC_NTK_AXIS_INIT; lane++) {
        real dots[PANEL];
        multiply_row(rows, first + lane, first, dots);
        diagonal[PANEL + lane] *= dots[lane];
    }
}

#endif
