/* Moving a node's rows about: partition, sort and histogram. */
#ifndef TC_ROWS_H
#define TC_ROWS_H

#include "simd/dispatch.h"

/* Every scratch array has this many spare entries, so that loops can run in whole vectors. */
enum { TC_PAD = 64, TC_SHORT_SORT = 64 };

typedef struct {
    /* Stably move the rows with marks[row] = 1 before those with 0, and count them.
     * `marks` and `spare` are padded; `rows` need not be. */
    ptrdiff_t (*partition)(uint32_t *rows, ptrdiff_t n, const uint8_t *marks, uint32_t *spare);
    /* Stably sort at most TC_SHORT_SORT words by their upper halves, whose last `bits` vary. */
    void (*sort_short)(const uint64_t *words, ptrdiff_t n, int bits, uint64_t *sorted);
    /* Sum the items, a positive weight and `stride` - 1 more numbers each, in the empty cells of
     * their rows' codes, and set seen[code]. One of `narrow` and `wide` holds the codes. */
    void (*add_items)(const uint32_t *rows, ptrdiff_t n, const uint8_t *narrow,
                      const uint32_t *wide, ptrdiff_t n_codes, const double *items,
                      ptrdiff_t stride, double *cells, uint8_t *seen);
    /* totals[labels[i]] += weights[i]. */
    void (*add_totals)(const int32_t *labels, const double *weights, ptrdiff_t n,
                       ptrdiff_t n_classes, double *totals);
    /* As `add_items`, for items that have their weight in one channel and 0 in the others. Later
     * outputs pass no `seen`, and leave the cells' weights as they are. */
    void (*add_classes)(const uint32_t *rows, ptrdiff_t n, const uint8_t *narrow,
                        const uint32_t *wide, ptrdiff_t n_codes, const int32_t *channels,
                        const double *weights, ptrdiff_t stride, double *cells, uint8_t *seen);
    /* List the codes below n_codes that were seen, in order, and clear `seen`. */
    ptrdiff_t (*list_seen)(uint8_t *seen, ptrdiff_t n_codes, uint32_t *codes);
} tc_rows;

TC_DECLARE(tc_rows)

static inline int tc_trailing_zeros(uint64_t x) { return __builtin_ctzll(x); }
static inline int tc_bit_length(uint64_t x) { return x ? 64 - __builtin_clzll(x) : 0; }

#endif
