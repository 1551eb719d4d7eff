/* From the shares of single splits to those of whole trees, by sums and products of duals. */
#ifndef TC_NTK_SHAPE_H
#define TC_NTK_SHAPE_H

#include "split.h"

_Static_assert(GROUP * sizeof(dual) <= TC_NTK_SLOT_BYTES, "a slot holds a group of duals");

TC_INLINE dual constant(real x) { return (dual){splat(x), splat(0), splat(0), splat(0)}; }

TC_INLINE dual times(dual a, dual b)
{
    return (dual){
        a.leaves * b.leaves,
        a.leaves * b.nodes + a.nodes * b.leaves,
        a.d_leaves * b.leaves + a.leaves * b.d_leaves,
        a.d_leaves * b.nodes + a.leaves * b.d_nodes + a.d_nodes * b.leaves + a.nodes * b.d_leaves,
    };
}

TC_INLINE dual scaled(dual a, vec factor)
{
    return (dual){a.leaves * factor, a.nodes * factor, a.d_leaves * factor, a.d_nodes * factor};
}

TC_INLINE dual plus(dual a, dual b)
{
    return (dual){a.leaves + b.leaves, a.nodes + b.nodes, a.d_leaves + b.d_leaves,
                  a.d_nodes + b.d_nodes};
}

/* 1 / (2 - x), the sum of a decision list without end. */
TC_INLINE dual endless_list(dual x)
{
    vec inverse = 1 / (2 - x.leaves), square = inverse * inverse;
    return (dual){inverse, x.nodes * square, x.d_leaves * square,
                  (x.d_nodes + 2 * x.nodes * x.d_leaves * inverse) * square};
}

/* x = x^exponent, for an exponent of at least 1. Only the base is raised, by squaring. */
TC_INLINE void raise_to(dual *x, int64_t exponent)
{
    const real d = (real)exponent;
    vec base[GROUP], power[GROUP];
    EACH(g, GROUP) base[g] = x[g].leaves, power[g] = splat(1);
    for (int64_t left = exponent - 1;;) {
        if (left & 1) EACH(g, GROUP) power[g] *= base[g];
        if (!(left >>= 1)) break;
        EACH(g, GROUP) base[g] *= base[g];
    }
    EACH(g, GROUP) {
        vec d_nodes = x[g].d_nodes + (d - 1) * x[g].nodes * (x[g].d_leaves / x[g].leaves);
        dual last = {x[g].leaves, d * x[g].nodes, d * x[g].d_leaves, d * d_nodes};
        x[g] = scaled(last, power[g]);
    }
}

/* The polynomial of `shape`, without its scale. Its leading power is taken of split * scale: when
 * normalising, that is at most 1, and 1 on the diagonal, so no depth underflows what matters. */
TC_INLINE void grow(const tc_ntk_spec *spec, const tc_ntk_shape *shape, const dual *split,
                    const vec *scale, dual *trees, const int single_power)
{
    EACH(g, GROUP) trees[g] = split[g];
    if (!single_power && spec->combine != TC_NTK_RANDOM) return;
    if (spec->normalize) EACH(g, GROUP) trees[g] = scaled(split[g], scale[g]);
    raise_to(trees, shape->lead);
    if (single_power || shape->count == 0) return;

    dual rest[GROUP], factor[GROUP];
    if (shape->count < 0) {
        EACH(g, GROUP) rest[g] = endless_list(split[g]);
    } else {
        const tc_ntk_term *terms = spec->terms + shape->first;
        EACH(g, GROUP) rest[g] = constant((real)terms->mass);
        for (int64_t t = 1; t < shape->count; t++) {
            EACH(g, GROUP) factor[g] = split[g];
            if (terms[t].step > 1) raise_to(factor, terms[t].step);
            EACH(g, GROUP) {
                rest[g] = times(rest[g], factor[g]);
                rest[g].leaves += (real)terms[t].mass;
            }
        }
    }
    EACH(g, GROUP) trees[g] = times(trees[g], rest[g]);
}

/* One group of entries in each layer of a tile. */
TC_INLINE void write_shapes(const tc_ntk_spec *spec, const tc_ntk_rows *left, ptrdiff_t row,
                            const tc_ntk_rows *right, ptrdiff_t column, const dual *split,
                            real *entries, const int single_power, const int derive)
{
    const real *x = (const real *)left->scales + row, *y = (const real *)right->scales + column;
    for (ptrdiff_t k = 0; k < (single_power ? 1 : spec->n_shapes); k++, entries += TILE * TILE) {
        const real *x_power = x + 2 * k * left->padded, *y_power = y + 2 * k * right->padded;
        dual trees[GROUP];
        vec scale[GROUP];
        EACH(g, GROUP) scale[g] = spec->normalize ? *x_power * load(y_power + g * LANES) : splat(1);
        grow(spec, spec->shapes + k, split, scale, trees, single_power);
        EACH(g, GROUP) {
            vec value = (real)spec->leaf_weight * (derive ? trees[g].d_leaves : trees[g].leaves) +
                        (real)spec->node_weight * (derive ? trees[g].d_nodes : trees[g].nodes);
            if (spec->normalize)
                value *= x_power[left->padded] * load(y_power + right->padded + g * LANES);
            else
                value *= (real)spec->shapes[k].scale;
            store(entries + g * LANES, value);
        }
    }
}

TC_INLINE real *slots_of(const tc_ntk_spec *spec, void *scratch)
{
    return (real *)scratch + spec->n_shapes * TILE * TILE;
}

TC_INLINE void put(real *slots, ptrdiff_t slot, const dual *x, const int derive)
{
    real *at = slots + slot * (derive ? 4 : 2) * PANEL;
    EACH(g, GROUP) {
        store(at + g * LANES, x[g].leaves);
        store(at + PANEL + g * LANES, x[g].nodes);
        if (!derive) continue;
        store(at + 2 * PANEL + g * LANES, x[g].d_leaves);
        store(at + 3 * PANEL + g * LANES, x[g].d_nodes);
    }
}

TC_INLINE dual get(const real *slots, ptrdiff_t slot, int g, const int derive)
{
    const real *at = slots + slot * (derive ? 4 : 2) * PANEL + g * LANES;
    return (dual){load(at), load(at + PANEL), derive ? load(at + 2 * PANEL) : splat(0),
                  derive ? load(at + 3 * PANEL) : splat(0)};
}

TC_INLINE void put_constant(real *slots, ptrdiff_t slot, real value, const int derive)
{
    dual x[GROUP];
    EACH(g, GROUP) x[g] = constant(value);
    put(slots, slot, x, derive);
}

/* For paths, the slots hold the split of each axis, then the product down to each level. */
TC_INLINE void extend_path(const tc_ntk_spec *spec, tc_ntk_node node, real *slots, dual *path,
                           const int derive)
{
    const ptrdiff_t above = spec->n_axes + node.level;
    EACH(g, GROUP) path[g] = times(get(slots, above, g, derive), get(slots, node.axis, g, derive));
    put(slots, above + 1, path, derive);
}

/* The mean split if axes are drawn at random, and otherwise the whole kernel. */
TC_INLINE void combine_axes(const tc_ntk_spec *spec, const real *x, const real *y,
                            const real *dots, real *slots, dual *total, const int derive)
{
    dual part[GROUP];
    EACH(g, GROUP) total[g] = constant(0);
    /* For subsets, slot k sums the products over all subsets of k of the axes so far. */
    const int largest = spec->combine == TC_NTK_SUBSETS ? spec->depth : -1;
    for (int k = 0; k <= largest; k++) put_constant(slots, k, k == 0, derive);
    for (ptrdiff_t a = 0; a < spec->n_axes; a++) {
        dual split[GROUP];
        axis_split(spec, x + a * AXIS_SIZE, y + a * AXIS_SIZE, dots, split, 0, derive);
        if (spec->combine == TC_NTK_RANDOM) {
            const vec probability = splat((real)spec->axes[a].probability);
            EACH(g, GROUP) total[g] = plus(total[g], scaled(split[g], probability));
            continue;
        }
        if (spec->combine == TC_NTK_PATHS) put(slots, a, split, derive);
        for (int k = largest; k > 0; k--) {
            EACH(g, GROUP)
                part[g] = plus(get(slots, k, g, derive),
                               times(get(slots, k - 1, g, derive), split[g]));
            put(slots, k, part, derive);
        }
    }
    for (int k = 1; k <= largest; k++)
        EACH(g, GROUP) total[g] = plus(total[g], get(slots, k, g, derive));
    if (spec->combine != TC_NTK_PATHS) return;
    put_constant(slots, spec->n_axes, 1, derive);
    for (ptrdiff_t n = 0; n < spec->n_nodes; n++) {
        const vec mass = splat((real)spec->nodes[n].mass);
        extend_path(spec, spec->nodes[n], slots, part, derive);
        EACH(g, GROUP) total[g] = plus(total[g], scaled(part[g], mass));
    }
}

/* The inner products of one row with the panel that starts at `column`. */
TC_INLINE void multiply_row(const tc_ntk_rows *rows, ptrdiff_t row, ptrdiff_t column, real *dots)
{
    const real *high = rows->high;
    multiply_strip((strided){high + offset_of(rows, row), 1, PANEL}, 1,
                   high + offset_of(rows, column), PANEL, GROUP, rows->n_features + 1, 0, dots, 0);
}

#endif
