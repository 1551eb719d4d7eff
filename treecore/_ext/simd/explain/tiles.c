#include "tiles.h"

#include "sides.h"

/* Up to here, rows are quicker one by one than in the vectors of a whole tile. */
enum { ROWS = TC_WORD_ROWS, FEW_ROWS = 3 };

#define count_bits __builtin_popcountll

TC_INLINE uint64_t right_among(const tc_paths *tree, int32_t node, const tc_columns *tile,
                               uint64_t wanted)
{
    if (wanted & (wanted - 1)) return right_rows(tree, node, tile) & wanted;
    const double *x = tile->start + tree->steps[node].column * tile->stride;
    return wanted * tc_goes_right(tree->nodes + node, tree->sets, x[__builtin_ctzll(wanted)], 1);
}

static void find_passes(const tc_paths *tree, const tc_columns *tile, uint64_t *passes)
{
    passes[0] = tc_first_bits(tile->n_rows);
    for (int32_t node = 0; node < tree->n_nodes; node++) {
        if (tree->nodes[node].right < 0) continue;
        const uint64_t right = right_rows(tree, node, tile);
        const uint64_t before = passes[tree->steps[node].earlier];
        passes[node + 1] = before & ~right;
        passes[tree->nodes[node].right] = before & right;
    }
}

TC_INLINE void find_keys(const tc_table *table, const uint64_t *passes, uint16_t *keys)
{
    typedef uint16_t key_vec __attribute__((vector_size(VECTOR_BITS / 8)));
    enum { KEYS = VECTOR_BITS / 16, PARTS = ROWS / KEYS };
    key_vec found[PARTS] = {{0}};
#if VECTOR_BITS < 512
    key_vec own = {0};
    EACH(lane, KEYS) own[lane] = 1 << lane;
#endif
    for (ptrdiff_t bit = table->n_bits - 1; bit >= 0; bit--) {
        const uint64_t fails = ~passes[table->edges[bit]];
        EACH(part, PARTS) {
#if VECTOR_BITS == 512
            const key_vec is_set = (key_vec)_mm512_movm_epi16(fails >> part * KEYS);
#else
            const key_vec is_set = (key_vec)(((uint16_t)(fails >> part * KEYS) & own) == own);
#endif
            found[part] += found[part] - is_set;
        }
    }
    memcpy(keys, found, sizeof found);
}

static void count_keys(const tc_table *tables, ptrdiff_t n_tables, const uint64_t *passes,
                       ptrdiff_t n_rows)
{
    uint16_t keys[ROWS];
    for (const tc_table *table = tables; table < tables + n_tables; table++) {
        uint32_t *counts = table->counts;
        find_keys(table, passes, keys);
        for (ptrdiff_t row = 0; row < n_rows; row++) counts[keys[row]]++;
    }
}

TC_INLINE void find_places(const tc_table *table, const uint64_t *passes, ptrdiff_t n_nodes,
                           ptrdiff_t n_rows, uint32_t *places)
{
    const uint32_t stride = (uint32_t)table->stride;
    for (ptrdiff_t first = 0; first < n_rows; first += ROWS, passes += n_nodes) {
        uint16_t keys[ROWS];
        find_keys(table, passes, keys);
        VECTORISED
        for (int row = 0; row < ROWS; row++) places[first + row] = keys[row] * stride;
    }
}

/* A row's answers lie side by side, so a transposition does the work of LANES gathers. Meanwhile
 * those of the next table are fetched, since tables come from memory and are read out of order. */
TC_INLINE void add_columns(const double *answers, const uint32_t *places, ptrdiff_t n_rows,
                           double *const *to, const int n_columns, const double *next,
                           const uint32_t *next_places)
{
    for (ptrdiff_t row = 0; row < n_rows; row += LANES) {
        double by_row[LANES * LANES], by_column[LANES * LANES];
        if (next) EACH(i, LANES) tc_prefetch(next + next_places[row + i]);
        EACH(i, LANES) store_nth(by_row, i, load(answers + places[row + i]));
        transpose_square(by_row, LANES, by_column, LANES);
        EACH(i, LANES) if (i < n_columns) add_to(to[i] + row, load_nth(by_column, i));
    }
}

static void add_answers(const tc_table *tables, ptrdiff_t n_tables, const uint64_t *passes,
                        ptrdiff_t n_nodes, const tc_columns *sums)
{
    uint32_t places[2][TC_TILES_A_TABLE * ROWS];
    const ptrdiff_t n_rows = sums->n_rows;
    if (n_tables) find_places(tables, passes, n_nodes, n_rows, places[0]);
    for (ptrdiff_t t = 0; t < n_tables; t++) {
        const tc_table *table = tables + t;
        const uint32_t *own = places[t & 1], *coming = places[~t & 1];
        const ptrdiff_t n_coming = t + 1 < n_tables ? table[1].n_columns : 0;
        if (n_coming) find_places(table + 1, passes, n_nodes, n_rows, places[~t & 1]);
        for (ptrdiff_t first = 0; first < table->n_columns; first += LANES) {
            const int n = (int)smaller(table->n_columns - first, LANES);
            const double *answers = table->answers + first;
            double *to[LANES];
            EACH(i, LANES) to[i] = sums->start + table->targets[first + i * (i < n)] * sums->stride;
            if (first < n_coming && first % TC_ROW_PADDING == 0)
                add_columns(answers, own, n_rows, to, n, table[1].answers + first, coming);
            else if (n <= LANES / 2)
                add_columns(answers, own, n_rows, to, smaller(n, LANES / 2), NULL, NULL);
            else
                add_columns(answers, own, n_rows, to, n, NULL, NULL);
        }
    }
}

/* Take the stack's last visit, and go on to the next leaf that some row reaches with at most `most`
 * failures. `last` is the node before. The passes of any other row mean nothing. */
TC_INLINE tc_visit next_leaf(const tc_paths *tree, const tc_columns *tile, const tc_trail *trail,
                             tc_visit **top, int32_t last, const int most)
{
    tc_visit at = *--*top;
    if (at.node) tc_follow(tree->steps, trail->edges, last, at.node);
    for (int32_t right; (right = tree->nodes[at.node].right) >= 0;) {
        const tc_step *step = tree->steps + at.node;
        const uint64_t before = trail->passes[step->earlier];
        const uint64_t to_right = before & right_among(tree, at.node, tile, at.near[most]);
        const uint64_t to_left = before ^ to_right;
        trail->passes[at.node + 1] = to_left, trail->passes[right] = to_right;
        tc_visit on_left = {.node = at.node + 1}, on_right = {.node = right};
        EACH(i, most + 1) {
            on_left.near[i] = (at.near[i] & ~to_right) | (i ? at.near[i - 1] : 0);
            on_right.near[i] = (at.near[i] & ~to_left) | (i ? at.near[i - 1] : 0);
        }
        const int has_left = on_left.near[most] != 0;
        **top = on_right;
        *top += has_left & (on_right.near[most] != 0);
        EACH(i, most + 1) at.near[i] = has_left ? on_left.near[i] : on_right.near[i];
        trail->edges[step->slot] = at.node = has_left ? on_left.node : right;
    }
    return at;
}

TC_INLINE tc_visit *start_walk(const tc_trail *trail, uint64_t rows)
{
    trail->passes[0] = rows;
    trail->stack[0] = (tc_visit){{rows, rows, rows}, 0};
    return trail->stack + 1;
}

static void count_near_misses(const tc_paths *tree, const tc_columns *tile, const tc_trail *trail,
                              uint32_t *const *counts)
{
    tc_visit *top = start_walk(trail, tc_first_bits(tile->n_rows)), at = {.node = 0};
    while (top > trail->stack) {
        at = next_leaf(tree, tile, trail, &top, at.node, 2);
        const ptrdiff_t n_slots = tree->steps[at.node].n_slots;
        uint32_t *singles = counts[at.node] + 1, *pairs = singles + n_slots;
        singles[-1] += count_bits(at.near[0]);
        /* Each row fails two slots at most, so few slots are failed at all. */
        uint64_t failing[2 * ROWS + 1];
        ptrdiff_t slots[2 * ROWS + 1], n = 0;
        for (ptrdiff_t slot = 0; slot < n_slots; slot++) {
            const uint64_t fails = ~trail->passes[trail->edges[slot]];
            singles[slot] += count_bits(fails & at.near[1]);
            slots[n] = slot, failing[n] = fails & at.near[2] & ~at.near[1];
            n += failing[n] != 0;
        }
        for (ptrdiff_t i = 1; i < n; i++) {
            uint32_t *with = pairs + slots[i] * (slots[i] - 1) / 2;
            for (ptrdiff_t k = 0; k < i; k++) {
                with[slots[k]] += count_bits(failing[i] & failing[k]);
                KEEP_SCALAR
            }
        }
    }
}

static tc_crossing *find_crossings(const tc_paths *tree, const tc_columns *tile, uint64_t rows,
                                   const tc_trail *trail, tc_crossing *found)
{
    tc_visit *top = start_walk(trail, rows), at = {.node = 0};
    while (top > trail->stack) {
        at = next_leaf(tree, tile, trail, &top, at.node, 1);
        for (ptrdiff_t slot = 0; slot < tree->steps[at.node].n_slots; slot++) {
            const int32_t edge = trail->edges[slot];
            *found = (tc_crossing){at.near[0] | (at.near[1] & ~trail->passes[edge]), at.node, edge};
            found += found->rows != 0;
        }
    }
    return found;
}

static void count_leaves(const tc_paths *tree, const uint8_t *is_free, const tc_columns *tile,
                         uint64_t *stack, int64_t *counts)
{
    uint64_t rows = tc_first_bits(tile->n_rows), *top = stack;
    for (int32_t node = 0;;) {
        const int32_t right = tree->nodes[node].right;
        if (right < 0) {
            counts[node] += count_bits(rows);
            if (top == stack) return;
            top -= 2;
            node = (int32_t)top[0], rows = top[1];
            continue;
        }
        const int takes_both = is_free[tree->steps[node].column];
        const uint64_t right_part = takes_both ? rows : right_among(tree, node, tile, rows);
        const uint64_t left_part = takes_both ? rows : rows ^ right_part;
        top[0] = right, top[1] = right_part;
        top += 2 * ((left_part != 0) & (right_part != 0));
        node = left_part ? node + 1 : right, rows = left_part ? left_part : right_part;
    }
}

/* West's weighted update. It subtracts no large sums, so an offset in the values costs nothing. */
TC_INLINE void extend(tc_line *line, double share)
{
    const double part = (share - line->share) / share, scale = part * line->share;
    EACH(i, ROWS / LANES) {
        const vec gap = load_nth(line->value, i) - load_nth(line->mean, i);
        add_to(line->mean + i * LANES, gap * part);
        add_to(line->squares + i * LANES, gap * gap * scale);
    }
    line->share = share;
}

static void sum_variances(const tc_jump *jumps, ptrdiff_t n_jumps, const double *shares,
                          tc_line *lines, ptrdiff_t width, double *sums)
{
    for (const tc_jump *jump = jumps; jump < jumps + n_jumps; jump++) {
        tc_line *line = lines + jump->output;
        if (shares[jump->point] > line->share) extend(line, shares[jump->point]);
        uint64_t rows = jump->rows;
        const vec sizes = splat(jump->size);
        if (count_bits(rows) > FEW_ROWS)
            for (int i = 0; i < ROWS; i += LANES)
                add_to(line->value + i, in_lanes(rows >> i, sizes));
        else
            for (; rows; rows &= rows - 1) line->value[__builtin_ctzll(rows)] += sizes[0];
    }
    for (tc_line *line = lines; line < lines + width; line++) {
        if (!line->share) continue;
        extend(line, 1);
        vec sum = {0};
        EACH(i, ROWS / LANES) sum += load_nth(line->squares, i);
        sums[line - lines] += sum_of_lanes(sum);
        memset(line, 0, sizeof *line);
    }
}

TC_DEFINE(tc_tiles) = {find_crossings,    find_passes,  count_keys,   add_answers,
                       count_near_misses, count_leaves, sum_variances};
