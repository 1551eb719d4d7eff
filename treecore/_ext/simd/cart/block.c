#include "block.h"

#include "formulas.h"
#include "places.h"

#define EACH_BIT(bit, mask)                                                        \
    for (uint64_t rest_ = (mask), bit; rest_ && (bit = __builtin_ctzll(rest_), 1); \
         rest_ &= rest_ - 1)

TC_INLINE int count_bits(uint64_t mask) { return __builtin_popcountll(mask); }
TC_INLINE int last_bit(uint64_t mask) { return 63 - __builtin_clzll(mask); }

/* The mask without its n lowest bits. */
TC_INLINE uint64_t skip_bits(uint64_t mask, ptrdiff_t n)
{
    for (; n > 0 && mask; n--) mask &= mask - 1;
    return mask;
}

/* Bit i moves to bit to[i]. `from` is the inverse; bits outside the permutation are undefined. */
TC_INLINE uint64_t move_bits(uint64_t mask, const uint8_t *to, const uint8_t *from)
{
    uint64_t moved = 0;
#if VECTOR_BITS >= 256
    const __m256i bytes = _mm256_set1_epi64x(mask), bits = _mm256_set1_epi64x(0x8040201008040201);
    EACH(half, 2) {
        __m256i source = _mm256_loadu_si256((const __m256i *)from + half);
        __m256i byte = _mm256_srli_epi16(source, 3) & _mm256_set1_epi8(7);
        __m256i bit = _mm256_shuffle_epi8(bits, source);
        __m256i is_set = _mm256_cmpeq_epi8(_mm256_shuffle_epi8(bytes, byte) & bit, bit);
        moved |= (uint64_t)(uint32_t)_mm256_movemask_epi8(is_set) << 32 * half;
    }
#else
    EACH_BIT(i, mask) moved |= (uint64_t)1 << to[i];
#endif
    return moved;
}

static int summarize_mean(tc_row_block *block, uint64_t node)
{
    /* Measured from the first value, so that equal values sum to exactly 0. */
    double first = block->y[__builtin_ctzll(node)], weight = 0, sum = 0, spread = 0;
    EACH_BIT(row, node) {
        weight += block->weights[row];
        sum += block->weights[row] * (block->y[row] - first);
        spread += fabs(block->y[row] - first);
    }
    block->weight = weight, block->mean = first, block->loss = 0;
    if (spread == 0) return 0;
    double center = first + sum / weight, drift = 0, squares = 0;
    EACH_BIT(row, node) {
        double term = block->terms[row] = block->weights[row] * (block->y[row] - center);
        drift += term;
        squares += term * (block->y[row] - center);
    }
    block->drift = drift / weight;
    block->mean = center + block->drift;
    block->loss = larger(squares - drift * block->drift, 0);
    block->tolerance = block->tie * block->loss;
    return 1;
}

static int summarize_classes(tc_row_block *block, uint64_t node)
{
    double weight = 0, loss = 0, squares = 0;
    int n = 0;
    block->weight = 1, block->loss = 0;
    if (!(node & ~block->classmates[__builtin_ctzll(node)])) return 0;
    for (uint64_t others = node; others; n++) {
        uint64_t members = others & block->classmates[__builtin_ctzll(others)];
        double total = 0;
        EACH_BIT(row, members) {
            total += block->weights[row];
            block->class_of[row] = n;
            block->terms[row] = n ? block->weights[row] : 0;
        }
        weight += block->totals[n] = total;
        others ^= members;
    }
    for (int k = 0; k < n; k++) {
        loss += block->totals[k] * (weight - block->totals[k]);
        squares += block->totals[k] * block->totals[k];
    }
    block->n_classes = n, block->weight = weight, block->squares = squares;
    block->drift = block->totals[1] / weight;
    block->loss = loss / weight;
    block->tolerance = block->tie * weight / 8;
    return block->loss > block->tolerance;
}

static int summarize(tc_row_block *block, uint64_t node)
{
    block->node = node, block->n = count_bits(node), block->listed = 0;
    return block->by_class ? summarize_classes(block, node) : summarize_mean(block, node);
}

TC_INLINE uint32_t code_of(const tc_row_block *block, const tc_order *order, int row)
{
    return order->narrow ? order->narrow[block->rows[row]] : order->wide[block->rows[row]];
}

/* The node's keys, each a code above a row, and whether the codes differ. */
TC_INLINE int read_keys(const tc_row_block *block, const uint8_t *narrow, const uint32_t *wide,
                        int32_t *restrict keys)
{
    uint32_t some = 0, all = ~0u;
    _Pragma("GCC unroll 2") for (int i = 0; i < block->n; i++) {
        uint32_t code = narrow ? narrow[block->member_rows[i]] : wide[block->member_rows[i]];
        keys[i] = code << 6 | block->members[i];
        some |= code, all &= code;
        KEEP_SCALAR
    }
    return some != all;
}

/* A feature that is constant in the node takes no places. */
NOT_INLINED void sort_node(tc_row_block *block, tc_order *order)
{
    int32_t keys[TC_BLOCK_ROWS + 2 * INTS], places[TC_BLOCK_ROWS + 2 * INTS];
    int32_t sorted[TC_BLOCK_ROWS + 1];
    int n = 0;
    if (block->listed != block->node) {
        EACH_BIT(row, block->node)
            block->members[n] = row, block->member_rows[n++] = block->rows[row];
        block->listed = block->node;
    }
    n = block->n;
    order->block = block->number, order->sorted = block->node, order->taken = 0;
    if (!(order->narrow ? read_keys(block, order->narrow, NULL, keys)
                        : read_keys(block, NULL, order->wide, keys)))
        return;
    place_keys(keys, n, places);
    for (int i = 0; i < n; i++) {
        int key = keys[i], place = places[i];
        sorted[place] = key, order->row_at[place] = key & 63, order->place_of[key & 63] = place;
    }
    uint64_t starts = 0;
    for (int i = 0; i < n - 1; i += INTS) {
        ints is_new = (*(stored_ints *)(sorted + i) ^ *(stored_ints *)(sorted + i + 1)) > 63;
        starts |= (uint64_t)int_bits(is_new) << i;
    }
    order->taken = ~(uint64_t)0 >> (64 - n);
    order->starts = (2 * starts + 1) & order->taken;
    order->missing = 0;
    if ((uint32_t)sorted[n - 1] >> 6 == order->missing_code)
        order->missing = ~(uint64_t)0 << last_bit(order->starts);
}

/* One pass over a feature. A cut is named by the first place on its right. */
typedef struct {
    int32_t feature, end;   /* of its cuts in the batch */
    uint64_t ahead, places; /* those that are on the left from the start, and the others */
    uint64_t cuts;
} Pass;

enum { BATCH = 256, ROOM = BATCH + 2 * TC_BLOCK_ROWS + LANES };

typedef struct {
    /* For each cut: the weight and the sum on its left; or each side's squared class weights. */
    double left[ROOM], sums[ROOM], more_sums[ROOM];
    Pass passes[BATCH + 2];
} Batch;

/* Both of these write at every place, and move on only if it is a cut. */
TC_INLINE void sum_terms(const tc_row_block *block, const uint8_t *row_at, Pass pass, ptrdiff_t k,
                         Batch *restrict batch)
{
    double left = 0, sum = 0;
    EACH_BIT(place, pass.ahead)
        left += block->weights[row_at[place]], sum += block->terms[row_at[place]];
    EACH_BIT(place, pass.places) {
        batch->left[k] = left, batch->sums[k] = sum;
        k += pass.cuts >> place & 1;
        left += block->weights[row_at[place]], sum += block->terms[row_at[place]];
    }
}

TC_INLINE void sum_classes(const tc_row_block *block, const uint8_t *row_at, Pass pass, ptrdiff_t k,
                           Batch *restrict batch)
{
    double passed[TC_BLOCK_ROWS], left = 0, on_left = 0, on_right = block->squares;
    EACH(c, 8) passed[c] = 0;
    if (block->n_classes > 8) memset(passed, 0, block->n_classes * sizeof *passed);
    EACH(part, 2) EACH_BIT(place, part ? pass.places : pass.ahead) {
        int row = row_at[place], c = block->class_of[row];
        double weight = block->weights[row], both = 2 * passed[c] + weight;
        batch->left[k] = left, batch->sums[k] = on_left, batch->more_sums[k] = on_right;
        k += pass.cuts >> place & 1;
        passed[c] += weight;
        left += weight;
        on_left += weight * both;
        on_right -= weight * (2 * block->totals[c] - both);
    }
}

typedef struct {
    double mean, weight, sum;
    uint64_t places;
} Level;

/* The levels of a categorical feature in order of their mean, and their number. */
NOT_INLINED int sort_levels(const tc_row_block *block, const Pass *pass, Level *levels)
{
    const uint8_t *row_at = block->orders[pass->feature].row_at;
    int n = 0;
    for (uint64_t rest = pass->places, cuts = pass->cuts; rest; cuts &= cuts - 1, n++) {
        Level level = {.places = rest & ((cuts & -cuts) - 1)};
        EACH_BIT(place, level.places)
            level.weight += block->weights[row_at[place]], level.sum += block->terms[row_at[place]];
        level.mean = level.sum / level.weight;
        int i = n;
        for (; i && levels[i - 1].mean > level.mean; i--) levels[i] = levels[i - 1];
        levels[i] = level;
        rest ^= level.places;
    }
    return n;
}

NOT_INLINED void sum_levels(const tc_row_block *block, const Pass *pass, ptrdiff_t k, Batch *batch)
{
    Level levels[TC_BLOCK_ROWS];
    double left = 0, sum = 0;
    for (int i = 0, n = sort_levels(block, pass, levels); i < n - 1; i++) {
        batch->left[k + i] = left += levels[i].weight;
        batch->sums[k + i] = sum += levels[i].sum;
    }
}

/* List the levels in `best`, and return the places of the first n_left. */
static uint64_t list_levels(const tc_row_block *block, const Pass *pass, int n_left,
                            tc_block_cut *best)
{
    const tc_order *order = block->orders + pass->feature;
    Level levels[TC_BLOCK_ROWS];
    uint64_t left = 0;
    best->n_levels = sort_levels(block, pass, levels), best->n_left_levels = n_left;
    for (int i = 0; i < best->n_levels; i++) {
        best->levels[i] = code_of(block, order, order->row_at[last_bit(levels[i].places)]);
        left |= i < n_left ? levels[i].places : 0;
    }
    return left;
}

/* The places before which a cut leaves enough rows on both sides. */
static uint64_t within_limits(const tc_row_block *block, Pass pass)
{
    uint64_t places = skip_bits(pass.places, block->min_leaf_rows - count_bits(pass.ahead));
    for (ptrdiff_t n = 1; n < block->min_leaf_rows && places; n++)
        places ^= (uint64_t)1 << last_bit(places);
    return places;
}

TC_INLINE void add_pass(const tc_row_block *block, Pass pass, Batch *batch, ptrdiff_t *n_passes,
                        ptrdiff_t *n_cuts)
{
    const uint8_t *row_at = block->orders[pass.feature].row_at;
    if (block->min_leaf_rows > 1) pass.cuts &= within_limits(block, pass);
    if (!pass.cuts) return;
    ptrdiff_t first = *n_cuts;
    pass.end = *n_cuts += count_bits(pass.cuts);
    batch->passes[(*n_passes)++] = pass;
    if (block->orders[pass.feature].categorical)
        sum_levels(block, batch->passes + *n_passes - 1, first, batch);
    else if (block->n_classes > 2)
        sum_classes(block, row_at, pass, first, batch);
    else
        sum_terms(block, row_at, pass, first, batch);
}

/* Turns the sums into gains, and returns the largest. */
TC_INLINE double score(const tc_row_block *block, Batch *batch, ptrdiff_t n)
{
    double total = block->weight, least = block->min_leaf_weight;
    double *gains = batch->sums, drift = block->drift, factor = block->by_class ? 2 : 1;
    /* The last vector is filled with copies of the last cut. */
    vec left = splat(batch->left[n - 1]), sums = splat(batch->sums[n - 1]);
    store(batch->left + n, left), store(batch->sums + n, sums);
    if (block->n_classes > 2) {
        double before = block->squares / total;
        store(batch->more_sums + n, splat(batch->more_sums[n - 1]));
        for (ptrdiff_t i = 0; i < n; i += LANES) {
            VECTORISED
            for (ptrdiff_t k = i; k < i + LANES; k++)
                gains[k] = gini_gain(gains[k], batch->more_sums[k], batch->left[k], total, before);
        }
    } else {
        for (ptrdiff_t i = 0; i < n; i += LANES) {
            VECTORISED
            for (ptrdiff_t k = i; k < i + LANES; k++)
                gains[k] = factor * squared_gain(gains[k], batch->left[k], total, drift);
        }
    }
    if (least > 0)
        for (ptrdiff_t k = 0; k < round_up(n, LANES); k++)
            if (smaller(batch->left[k], total - batch->left[k]) < least) gains[k] = -INFINITY;
    vec tops = splat(-INFINITY);
    for (ptrdiff_t i = 0; i < n; i += LANES) tops = larger_lanes(load(gains + i), tops);
    return largest_lane(tops);
}

static void choose(const tc_row_block *block, Batch *batch, ptrdiff_t n, double penalty,
                   tc_block_cut *best)
{
    double top = score(block, batch, n);
    if (!(top - penalty > best->score + block->tolerance)) return;
    ptrdiff_t k = first_at_least(batch->sums, top - block->tolerance);
    const Pass *pass = batch->passes;
    while (pass->end <= k) pass++;
    const tc_order *order = block->orders + pass->feature;
    int n_before = k - pass->end + count_bits(pass->cuts);
    uint64_t left;
    best->feature = pass->feature;
    best->score = top - penalty, best->penalty = penalty, best->left_weight = batch->left[k];
    if (order->categorical) {
        left = list_levels(block, pass, n_before + 1, best);
    } else {
        int high = __builtin_ctzll(skip_bits(pass->cuts, n_before));
        left = pass->places & (((uint64_t)1 << high) - 1);
        best->low_code = code_of(block, order, order->row_at[last_bit(left)]);
        best->high_code = code_of(block, order, order->row_at[high]);
        best->missing_left = (pass->ahead != 0) | (!(pass->places & order->missing) &
                                                   (2 * best->left_weight > block->weight));
    }
    best->left = move_bits(left | pass->ahead, order->row_at, order->place_of) & block->node;
    best->n_left = count_bits(best->left);
}

/* Any feature that tells two rows apart leaves no loss. */
static int search_pair(const tc_row_block *block, const int32_t *features, ptrdiff_t n,
                       tc_block_cut *best)
{
    int first = __builtin_ctzll(block->node), last = last_bit(block->node);
    for (ptrdiff_t i = 0; i < n; i++) {
        const tc_order *order = block->orders + features[i];
        uint32_t a = code_of(block, order, first), b = code_of(block, order, last);
        if (a == b) continue;
        if (!(block->loss > best->score + block->tolerance)) return 1;
        int in_order = order->categorical ? block->y[first] < block->y[last] : a < b;
        int row = in_order ? first : last;
        best->feature = features[i], best->score = block->loss, best->penalty = 0;
        best->left = (uint64_t)1 << row, best->left_weight = block->weights[row];
        best->n_left = best->n_left_levels = 1, best->n_levels = 2;
        best->levels[0] = best->low_code = in_order ? a : b;
        best->levels[1] = best->high_code = in_order ? b : a;
        best->missing_left =
            (best->high_code != order->missing_code) & (2 * best->left_weight > block->weight);
        return 1;
    }
    return 0;
}

static int search(tc_row_block *block, const int32_t *features, ptrdiff_t n, tc_block_cut *best)
{
    if (block->n == 2 && block->min_leaf_rows == 1 && block->min_leaf_weight == 0)
        return search_pair(block, features, n, best);
    Batch batch;
    ptrdiff_t n_cuts = 0, n_passes = 0;
    int varies = 0;
    for (ptrdiff_t i = 0; i < n; i++) {
        tc_order *order = block->orders + features[i];
        uint64_t places;
        if (order->block != block->number || block->node & ~order->sorted) {
            sort_node(block, order);
            places = order->taken;
        } else {
            places = move_bits(block->node, order->place_of, order->row_at) & order->taken;
        }
        /* A carry takes the start of each code past other nodes' places, to the next of ours. */
        uint64_t cuts = (order->starts | (~places + (order->starts & ~places))) & places;
        cuts &= cuts - 1;
        if (!cuts) continue;
        varies = 1;
        /* A feature with a penalty has a batch to itself. */
        double penalty = 0;
        if (order->has_penalty && cuts & (cuts - 1)) {
            penalty = block->loss * (count_bits(cuts) - 1) / (block->n - 1);
            if (n_cuts) choose(block, &batch, n_cuts, 0, best);
            n_cuts = n_passes = 0;
            if (best->score + penalty >= block->loss) continue;
        }
        /* Missing cells come last, and so go right; a second pass has them on the left. */
        uint64_t missing = places & order->missing;
        add_pass(block, (Pass){features[i], 0, 0, places, cuts}, &batch, &n_passes, &n_cuts);
        if (missing && !order->categorical) {
            Pass pass = {features[i], 0, missing, places ^ missing, cuts & ~missing};
            add_pass(block, pass, &batch, &n_passes, &n_cuts);
        }
        if (n_cuts >= BATCH || penalty > 0) {
            choose(block, &batch, n_cuts, penalty, best);
            if (best->score >= block->loss - block->tolerance / 2) return 1;
            n_cuts = n_passes = 0;
        }
    }
    if (n_cuts) choose(block, &batch, n_cuts, 0, best);
    return varies;
}

TC_DEFINE(tc_blocks) = {summarize, search};
