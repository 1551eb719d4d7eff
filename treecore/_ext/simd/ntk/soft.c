/* The passes that soft.h describes. */
#include "soft.h"

#include "product.h"
#include "simd/maths.h"

/* Rows between the product and the gates, which then find their arguments in the cache. */
enum { ROWS_AT_ONCE = 2 * STRIP };

TC_INLINE void multiply_columns(strided x, ptrdiff_t n_rows, const real *y, const int n_vectors,
                                ptrdiff_t stride, ptrdiff_t length, int add, real *out)
{
#define STRIPS_OF(height)                                                                        \
    for (; n_rows >= (height); n_rows -= (height), x.at += (height) * x.down,                    \
                               out += (height) * stride)                                         \
        multiply_strip(x, (height), y, stride, n_vectors, length, add, out, stride);
    STRIPS_OF(STRIP)
    if (STRIP > 2) STRIPS_OF(STRIP / 2)
    STRIPS_OF(1)
}

/* out = x y, or out += x y, where the rows of y and of out are `stride` long. */
static void multiply(strided x, ptrdiff_t n_rows, const real *y, ptrdiff_t stride, ptrdiff_t length,
                     int add, real *out)
{
    ptrdiff_t j = 0;
    for (; j + PANEL <= stride; j += PANEL)
        multiply_columns(x, n_rows, y + j, GROUP, stride, length, add, out + j);
    for (; j < stride; j += LANES)
        multiply_columns(x, n_rows, y + j, 1, stride, length, add, out + j);
}

/* From pre-activations to gates, in place. The tail and the slope share one exponential. */
static void open_gates(real *restrict gates, real *restrict slopes, ptrdiff_t count, real hardness)
{
    const real steepest = hardness * (real)0.56418958354775628695;
#pragma omp simd simdlen(2 * 512 / REAL_BITS)
    for (ptrdiff_t i = 0; i < count; i++) {
        const real argument = hardness * gates[i], size = real_abs(argument);
        const real bell = gaussian(size);
        gates[i] = real_copysign(half_erfcx(size) * bell, argument);
        slopes[i] = steepest * bell;
    }
}

/* Products of tiny numbers would become subnormal, which is slow on many processors. */
TC_INLINE vec without_dust(vec x) { return if_below(magnitude(x), TINY, splat(0), x); }

/* The shares of the two children. A closed gate is a signed zero, so its sign bit decides. */
TC_INLINE void sides(vec gate, vec *first, vec *second)
{
    const vec lesser = magnitude(gate), sign = with_sign_of(splat(1), gate);
    *first = if_below(sign, 0, lesser, 1 - lesser);
    *second = if_below(sign, 0, 1 - lesser, lesser);
}

TC_INLINE void go_down(const tc_soft_model *model, const real *gates, real *reach)
{
    const tc_soft_node *nodes = model->nodes;
    const ptrdiff_t n_nodes = model->n_nodes;
    store(reach, splat(1));
    for (ptrdiff_t n = 0; n < n_nodes; n++) {
        const tc_soft_node node = nodes[n];
        vec first, second, here = load(reach + n * LANES);
        sides(load(gates + (ptrdiff_t)node.split * LANES), &first, &second);
        store(reach + (ptrdiff_t)node.first * LANES, without_dust(here * first));
        store(reach + (ptrdiff_t)node.second * LANES, without_dust(here * second));
    }
}

static void forward(const tc_soft_model *shared_model, const tc_soft_pass *pass, double *out)
{
    const tc_soft_model model = *shared_model;
    const ptrdiff_t stride = model.n_splits * LANES, leaf_stride = model.n_outputs * LANES;
    const real *leaves = (const real *)pass->parameters + model.width * stride;
    real *reach = pass->scratch;
    const real *leaf_reach = reach + model.n_nodes * LANES;

    for (ptrdiff_t row = 0; row < pass->n_rows; row++) {
        real *gates = (real *)pass->gates + row * stride;
        if (row % ROWS_AT_ONCE == 0)
            multiply((strided){(const real *)pass->X + row * model.width, model.width, 1},
                     smaller(ROWS_AT_ONCE, pass->n_rows - row), pass->parameters, stride,
                     model.width, 0, gates);
        open_gates(gates, (real *)pass->slopes + row * stride, stride, (real)model.hardness);
        go_down(&model, gates, reach);
        for (ptrdiff_t c = 0; c < model.n_outputs; c++) {
            vec sums[4] = {splat(0), splat(0), splat(0), splat(0)};
            ptrdiff_t l = 0;
#define REACHED(leaf) \
    (load(leaf_reach + (leaf) * LANES) * load(leaves + (leaf) * leaf_stride + c * LANES))
            for (; l + 4 <= model.n_leaves; l += 4) EACH(i, 4) sums[i] += REACHED(l + i);
            for (; l < model.n_leaves; l++) sums[0] += REACHED(l);
            *out++ = sum_of_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
        }
    }
}

/* Each leaf's value is its outputs weighted by the errors. */
TC_INLINE void visit_leaves(const tc_soft_model *model, const real *leaves, const double *errors,
                            const real *reach, real *value, real *gradient)
{
    const ptrdiff_t leaf_stride = model->n_outputs * LANES;
    for (ptrdiff_t c = 0; c < model->n_outputs; c++) {
        const vec error = splat((real)errors[c]);
        for (ptrdiff_t l = 0, at = c * LANES; l < model->n_leaves; l++, at += leaf_stride) {
            const vec part = error * load(leaves + at);
            store(value + l * LANES, c ? load(value + l * LANES) + part : part);
            if (gradient) add_to(gradient + at, error * load(reach + l * LANES));
        }
    }
}

static void backward(const tc_soft_model *shared_model, const tc_soft_pass *pass,
                     const double *errors, void *gradient, void *reaches)
{
    const tc_soft_model model = *shared_model;
    const ptrdiff_t stride = model.n_splits * LANES, leaves_at = model.width * stride;
    const ptrdiff_t first_leaf = model.n_nodes * LANES;
    const ptrdiff_t n_places = model.n_nodes + model.n_leaves + 1;
    const real *leaves = (const real *)pass->parameters + leaves_at;
    const int shared = model.n_splits < model.n_nodes;
    real *reach = pass->scratch, *value = reach + n_places * LANES;
    real *sums = value + n_places * LANES;

    store(value + (n_places - 1) * LANES, splat(0));
    for (ptrdiff_t row = 0; row < pass->n_rows; row++, errors += model.n_outputs) {
        const real *gates = (const real *)pass->gates + row * stride;
        real *slopes = (real *)pass->slopes + row * stride;
        go_down(&model, gates, reach);
        if (reaches) {
            memcpy((real *)reaches + row * model.n_leaves * LANES, reach + first_leaf,
                   model.n_leaves * sizeof(vec));
            visit_leaves(&model, leaves, errors, reach + first_leaf, value + first_leaf, NULL);
        } else {
            visit_leaves(&model, leaves, errors, reach + first_leaf, value + first_leaf,
                         (real *)gradient + leaves_at);
        }
        if (shared) memset(sums, 0, stride * sizeof(real));
        for (ptrdiff_t n = model.n_nodes - 1; n >= 0; n--) {
            const tc_soft_node node = model.nodes[n];
            const ptrdiff_t at = (ptrdiff_t)node.split * LANES;
            const vec left = load(value + (ptrdiff_t)node.first * LANES);
            const vec right = load(value + (ptrdiff_t)node.second * LANES);
            const vec change = load(reach + n * LANES) * (left - right);
            vec first, second;
            sides(load(gates + at), &first, &second);
            store(value + n * LANES, first * left + second * right);
            if (shared)
                add_to(sums + at, change);
            else
                store(slopes + at, without_dust(change * load(slopes + at)));
        }
        if (shared)
            for (ptrdiff_t at = 0; at < stride; at += LANES)
                store(slopes + at, without_dust(load(sums + at) * load(slopes + at)));

        if (!reaches && ((row + 1) % (2 * ROWS_AT_ONCE) == 0 || row + 1 == pass->n_rows)) {
            const ptrdiff_t start = row - row % (2 * ROWS_AT_ONCE);
            multiply((strided){(const real *)pass->X + start * model.width, 1, model.width},
                     model.width, (const real *)pass->slopes + start * stride, stride,
                     row + 1 - start, 1, gradient);
        }
    }
}

static void update(const tc_soft_step *step, ptrdiff_t size, const void *masks, void *parameters,
                   void *gradients, void *moments)
{
    const real rate = (real)step->rate, keep = (real)step->keep, epsilon = (real)step->epsilon;
    const real first_decay = (real)step->first_decay, second_decay = (real)step->second_decay;
    const real *restrict mask = masks;
    real *restrict values = parameters, *restrict gradient = gradients;
    if (step->adam) {
        real *restrict mean = moments, *restrict square = mean + size;
        VECTORISED
        for (ptrdiff_t i = 0; i < size; i++) {
            const real g = flushed(gradient[i]);
            mean[i] = flushed(first_decay * mean[i] + (1 - first_decay) * g);
            square[i] = larger(second_decay * square[i] + (1 - second_decay) * g * g, TINY * TINY);
            gradient[i] = mean[i] / (real_sqrt(square[i]) + epsilon);
        }
    }
    VECTORISED
    for (ptrdiff_t i = 0; i < size; i++) {
        values[i] = keep * values[i] - rate * mask[i] * gradient[i];
        gradient[i] = 0;
    }
}

TC_DEFINE(TYPED(tc_soft64, tc_soft32)) = {LANES, forward, backward, update};
