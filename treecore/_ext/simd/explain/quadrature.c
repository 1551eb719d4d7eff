#include "quadrature.h"

#include "sides.h"

enum { POINTS = TC_POINTS_A_PASS, ROWS = TC_WORD_ROWS };

/* C or H: for each vector of rows, a vector for each point. */
typedef double Field[POINTS * ROWS];

/* An edge on the way to the current node. f and g are those of a row that passes it. */
typedef struct {
    _Alignas(64) Field product;
    double inverse_f[POINTS], g[POINTS];
    double b;
    uint64_t passes, outputs; /* those with a value below */
    int32_t node, column;
    Field *sums;                      /* of an inner child, by output */
    double values[TC_OUTPUTS_A_PASS]; /* of a leaf */
} Edge;

typedef struct {
    Edge edges[2];
    const Edge *earlier;
    int32_t node, side;
} Frame;

typedef struct {
    const tc_paths *tree;
    const tc_terms *terms;
    const tc_columns *tile, *sums;
    const tc_pass *pass;
    const Edge **latest; /* by slot */
    double t[POINTS], w[POINTS], failed_g[POINTS];
} Walk;

static ptrdiff_t scratch_bytes(ptrdiff_t depth, int n_outputs)
{
    return (depth + 1) * (sizeof(Frame) + 2 * n_outputs * sizeof(Field) + sizeof(Edge *));
}

TC_INLINE void read_leaf(const Walk *walk, Edge *edge)
{
    const tc_paths *tree = walk->tree;
    const ptrdiff_t first_output = walk->pass->first_output, n_outputs = walk->pass->n_outputs;
    ptrdiff_t entry = tc_first_entry(tree, edge->node), end = tc_first_entry(tree, edge->node + 1);
    uint64_t outputs = 0;
    if (!tree->starts) entry += first_output, end = entry + n_outputs;
    for (; entry < end; entry++) {
        const ptrdiff_t k = tc_output_of(tree, edge->node, entry) - first_output;
        if (k < 0 || k >= n_outputs) continue;
        edge->values[k] = tree->values[entry] + (outputs >> k & 1 ? edge->values[k] : 0);
        outputs |= (uint64_t)(edge->values[k] != 0) << k;
    }
    edge->outputs = outputs;
}

/* A row passes one edge and fails first at the other, or it has failed before. */
TC_INLINE void descend(const Walk *walk, Frame *frame, const Edge *from, const int n_points)
{
    const int32_t node = frame->node, right = walk->tree->nodes[node].right;
    const Edge *earlier = frame->earlier;
    const uint64_t goes_right = right_rows(walk->tree, node, walk->tile);
    double share[2], passing[2][POINTS], failing[2][POINTS];
    EACH(side, 2) {
        Edge *edge = frame->edges + side;
        edge->node = side ? right : node + 1;
        edge->column = walk->tree->steps[node].column;
        edge->passes = earlier->passes & (side ? goes_right : ~goes_right);
        share[side] = walk->tree->shares[edge->node];
        const double b = edge->b = earlier->b * share[side];
        double inverse_f[POINTS], g[POINTS];
        VECTORISED
        for (int q = 0; q < POINTS; q++) {
            const double f = b + walk->t[q] * (1 - b);
            passing[side][q] = f * earlier->inverse_f[q];
            failing[side][q] = b * (1 - walk->t[q]) * earlier->inverse_f[q];
            inverse_f[q] = 1 / f;
            g[q] = (1 - b) * inverse_f[q];
        }
        memcpy(edge->inverse_f, inverse_f, sizeof inverse_f);
        memcpy(edge->g, g, sizeof g);
    }
    uint64_t left_bits = frame->edges[0].passes, right_bits = frame->edges[1].passes;
    const ptrdiff_t end = walk->tile->n_rows * n_points;
    for (ptrdiff_t at = 0; at < end; at += LANES * n_points) {
        const vec L = in_lanes(left_bits, splat(1)), R = in_lanes(right_bits, splat(1));
        const vec before = 1 - L - R, before_left = before * share[0];
        const vec before_right = before * share[1];
        EACH(q, n_points) {
            const vec product = load_nth(from->product + at, q);
            store_nth(frame->edges[0].product + at, q,
                      product * (before_left + L * passing[0][q] + R * failing[0][q]));
            store_nth(frame->edges[1].product + at, q,
                      product * (before_right + R * passing[1][q] + L * failing[1][q]));
        }
        left_bits >>= LANES, right_bits >>= LANES;
    }
}

/* `changes` are the node's weighted integrands. Each other slot multiplies them by its g. */
TC_INLINE void add_pairs(const Walk *walk, const tc_step *step, const double *changes,
                         double *sums, const int n_points)
{
    const ptrdiff_t n_rows = walk->tile->n_rows;
    const int32_t *terms = walk->terms->of_pairs + step->column * walk->terms->stride;
    double if_failed[ROWS];
    for (ptrdiff_t row = 0; row < n_rows; row += LANES) {
        vec sum = {0};
        EACH(q, n_points) sum += load_nth(changes + row * n_points, q) * walk->failed_g[q];
        store(if_failed + row, sum);
    }
    for (int32_t slot = 0; slot < step->n_slots; slot++) {
        const Edge *other = walk->latest[slot];
        if (slot == step->slot) continue;
        double *to = sums + terms[other->column] * walk->terms->width * walk->sums->stride;
        double gaps[POINTS];
        EACH(q, n_points) gaps[q] = other->g[q] - walk->failed_g[q];
        uint64_t passes = other->passes;
        for (ptrdiff_t row = 0; row < n_rows; row += LANES, passes >>= LANES) {
            vec sum = load(changes + row * n_points) * gaps[0];
            EACH(q, n_points - 1) sum += load_nth(changes + row * n_points, q + 1) * gaps[q + 1];
            add_to(to + row, load(if_failed + row) + in_lanes(passes, sum));
        }
    }
}

/* Add the node's two edges for output k, and give their H to the edge above. */
TC_INLINE void ascend(const Walk *walk, const Frame *frame, Edge *into, int k, const int n_points)
{
    const tc_step *step = walk->tree->steps + frame->node;
    const double *below[2];
    double scale[2], passing[2][POINTS], failing[2][POINTS];
    EACH(side, 2) {
        const Edge *edge = frame->edges + side;
        const int is_inner = walk->tree->nodes[edge->node].right >= 0, has = edge->outputs >> k & 1;
        below[side] = is_inner & has ? edge->sums[k] : edge->product;
        scale[side] = !has ? 0 : is_inner ? 1 : edge->values[k];
        VECTORISED
        for (int q = 0; q < POINTS; q++) {
            const double weight = scale[side] * walk->w[q], before = frame->earlier->g[q];
            passing[side][q] = weight * (edge->g[q] - before);
            failing[side][q] = weight * (walk->failed_g[q] - before);
        }
    }
    const ptrdiff_t stride = walk->sums->stride, n_rows = walk->tile->n_rows;
    const ptrdiff_t output = walk->tree->first_output + walk->pass->first_output + k;
    double *sums = walk->sums->start + output * stride, *above = into->sums[k];
    double *own = sums + step->column * walk->terms->width * stride;
    const int with_pairs = walk->terms->of_pairs != NULL;
    Field changes;
    uint64_t left_bits = frame->edges[0].passes, right_bits = frame->edges[1].passes;
    for (ptrdiff_t row = 0; row < n_rows; row += LANES) {
        const ptrdiff_t at = row * n_points;
        vec if_left = {0}, if_right = {0};
        EACH(q, n_points) {
            const vec left = load_nth(below[0] + at, q), right = load_nth(below[1] + at, q);
            store_nth(above + at, q, left * scale[0] + right * scale[1]);
            if (with_pairs) {
                const vec L = in_lanes(left_bits, left * passing[0][q] + right * failing[1][q]);
                const vec R = in_lanes(right_bits, right * passing[1][q] + left * failing[0][q]);
                store_nth(changes + at, q, L + R);
                if_left += L, if_right += R;
            } else {
                if_left = if_left + left * passing[0][q] + right * failing[1][q];
                if_right = if_right + right * passing[1][q] + left * failing[0][q];
            }
        }
        add_to(own + row, in_lanes(left_bits, if_left) + in_lanes(right_bits, if_right));
        left_bits >>= LANES, right_bits >>= LANES;
    }
    if (with_pairs) add_pairs(walk, step, changes, sums, n_points);
}

TC_INLINE void visit(const Walk *walk, Frame *frames, const int n_points)
{
    const tc_paths *tree = walk->tree;
    Edge *root = frames->edges;
    Frame *frame = frames;
    for (;;) {
        Edge *edge = frame->edges + frame->side;
        if (tree->nodes[edge->node].right >= 0) {
            const tc_step *step = tree->steps + edge->node;
            if (frame > frames) walk->latest[tree->steps[frame->node].slot] = edge;
            frame++;
            frame->node = edge->node, frame->side = 0;
            frame->earlier = step->earlier ? walk->latest[step->slot] : root;
            descend(walk, frame, edge, n_points);
            continue;
        }
        read_leaf(walk, edge);
        for (; frame->side; frame--) {
            Edge *into = frame[-1].edges + frame[-1].side;
            into->outputs = frame->edges[0].outputs | frame->edges[1].outputs;
            for (uint64_t rest = into->outputs; rest; rest &= rest - 1)
                ascend(walk, frame, into, __builtin_ctzll(rest), n_points);
            walk->latest[tree->steps[frame->node].slot] = frame->earlier;
        }
        if (frame == frames) return;
        frame->side = 1;
    }
}

static void add(const tc_paths *tree, const tc_pass *pass, const tc_terms *terms,
                const tc_columns *tile, const tc_columns *sums, void *scratch)
{
    const ptrdiff_t n_frames = tree->depth + 1;
    Frame *frames = scratch;
    Field *fields = (Field *)(frames + n_frames);
    for (ptrdiff_t i = 0; i < 2 * n_frames; i++, fields += pass->n_outputs)
        frames[i / 2].edges[i % 2].sums = fields;
    Walk walk = {tree, terms, tile, sums, pass, (const Edge **)fields, {0}, {0}, {0}};
    Edge *root = frames->edges;
    frames->side = root->node = 0;
    root->passes = UINT64_MAX, root->b = 1;
    for (int q = 0; q < POINTS; q++) {
        walk.t[q] = q < pass->n_points ? pass->points[q] : 0.5;
        walk.w[q] = q < pass->n_points ? pass->weights[q] : 0;
        walk.failed_g[q] = -1 / (1 - walk.t[q]);
        root->inverse_f[q] = 1, root->g[q] = 0;
    }
    for (ptrdiff_t i = 0; i < round_up(tile->n_rows, LANES) * pass->n_points; i += LANES)
        store(root->product + i, splat(1));
    switch (pass->n_points) {
    case 1: visit(&walk, frames, 1); break;
    case 2: visit(&walk, frames, 2); break;
    case 3: visit(&walk, frames, 3); break;
    default: visit(&walk, frames, 4);
    }
}

TC_DEFINE(tc_quadrature) = {scratch_bytes, add};
