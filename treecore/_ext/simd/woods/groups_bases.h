/* From the coefficients that are trained to the weights and tables of levels, and back. */
#ifndef TC_GROUPS_BASES_H
#define TC_GROUPS_BASES_H

#include "groups.h"
#include "simd/maths.h"

TC_INLINE void add_scaled(real scale, const real *in, ptrdiff_t n, real *restrict out)
{
    VECTORISED
    for (ptrdiff_t i = 0; i < n; i++) out[i] += scale * in[i];
}

NOT_INLINED void multiply(tc_basis basis, int transposed, const real *in, ptrdiff_t width,
                          real *out)
{
    memset(out, 0, (transposed ? basis.n_features : basis.n_levels) * width * sizeof(real));
    for (ptrdiff_t level = 0; level < basis.n_levels; level++)
        for (ptrdiff_t k = basis.starts[level]; k < basis.starts[level + 1]; k++) {
            const ptrdiff_t feature = basis.features[k] - basis.first_feature;
            add_scaled(basis.values[k], in + (transposed ? level : feature) * width, width,
                       out + (transposed ? feature : level) * width);
        }
}

static void expand(tc_basis basis, const void *in, ptrdiff_t width, void *out)
{
    multiply(basis, 0, in, width, out);
}

/* Subtracts the mean row from each, or does the transpose of that. `sum` is scratch. */
NOT_INLINED void centre(tc_basis basis, int transposed, real *rows, ptrdiff_t width, real *sum)
{
    memset(sum, 0, width * sizeof(real));
    for (ptrdiff_t level = 0; level < basis.n_levels; level++)
        add_scaled(transposed ? 1 : basis.shares[level], rows + level * width, width, sum);
    for (ptrdiff_t level = 0; level < basis.n_levels; level++)
        add_scaled(transposed ? -basis.shares[level] : -1, sum, width, rows + level * width);
}

NOT_INLINED void transpose(const void *from, ptrdiff_t height, ptrdiff_t width, void *to)
{
    const real *in = from;
    real *out = to;
    const ptrdiff_t whole_height = height & -LANES, whole_width = width & -LANES;
    for (ptrdiff_t i = 0; i < whole_height; i += LANES)
        for (ptrdiff_t j = 0; j < whole_width; j += LANES)
            transpose_square(in + i * width + j, width, out + j * height + i, height);
    for (ptrdiff_t i = 0; i < height; i++)
        NOT_UNROLLED for (ptrdiff_t j = i < whole_height ? whole_width : 0; j < width; j++)
            out[j * height + i] = in[i * width + j];
}

/* Coefficients are [feature][above's feature]. */
static void expand_table(tc_basis above, tc_basis basis, const void *coefficients, void *table,
                         void *scratch)
{
    real *half = scratch, *turned = half + basis.n_levels * above.n_features;
    multiply(basis, 0, coefficients, above.n_features, half);
    centre(basis, 0, half, above.n_features, turned);
    transpose(half, basis.n_levels, above.n_features, turned);
    multiply(above, 0, turned, basis.n_levels, table);
    centre(above, 0, table, basis.n_levels, half);
}

static void contract_table(tc_basis above, tc_basis basis, void *table, void *coefficients,
                           void *scratch)
{
    real *half = scratch, *turned = half + basis.n_levels * above.n_features;
    centre(above, 1, table, basis.n_levels, half);
    multiply(above, 1, table, basis.n_levels, turned);
    transpose(turned, above.n_features, basis.n_levels, half);
    centre(basis, 1, half, above.n_features, turned);
    multiply(basis, 1, half, above.n_features, coefficients);
}

static void fold(const tc_groups *groups, void *biases, void *tables)
{
    for (ptrdiff_t group = groups->n_groups - 1; group >= 0; group--) {
        const ptrdiff_t parent = groups->parent[group];
        if (parent < 0) continue;
        const ptrdiff_t n = groups->level_at[group + 1] - groups->level_at[group];
        real *own = (real *)biases + groups->level_at[group];
        real *row = (real *)tables + groups->table_at[group];
        for (ptrdiff_t a = groups->level_at[parent]; a < groups->level_at[parent + 1]; a++) {
            real top = -INFINITY;
#pragma omp simd reduction(max : top)
            for (ptrdiff_t i = 0; i < n; i++) top = larger(row[i] + own[i], top);
            VECTORISED
            for (ptrdiff_t i = 0; i < n; i++) row[i] = row[i] + own[i] - top;
            ((real *)biases)[a] += top;
            row += n;
        }
        memset(own, 0, n * sizeof(real));
    }
}

#endif
