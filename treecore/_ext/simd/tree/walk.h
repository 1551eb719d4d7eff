/* Many rows through one tree at once. */
#ifndef TC_WALK_H
#define TC_WALK_H

#include "node.h"

enum { TC_MOST_BLOCK_ROWS = 8192 };

typedef struct {
    const char *cells;
    ptrdiff_t row_stride, column_stride; /* in bytes */
    ptrdiff_t n_rows;
    int is_float32;
} tc_block;

typedef struct {
    /* Set leaves[row] for every row of the block. `set_kinds` has the flags of the kinds of set
     * that the tree uses. Rows that reach a leaf are first looked for after `first_steps`. */
    void (*find_leaves)(const tc_node *nodes, const int32_t *sets, int set_kinds, int first_steps,
                        const tc_block *block, int32_t *leaves);
    /* The first place with the highest mean. Sums that differ may round to one mean. */
    int32_t (*winner)(const double *sums, int32_t n, double n_trees);
} tc_walk;

TC_DECLARE(tc_walk)

/* Read memory into cache. Prefetch instructions are slower at it, as some are dropped. */
TC_INLINE void tc_warm(const void *start, ptrdiff_t n_bytes)
{
    for (ptrdiff_t i = 0; i < n_bytes; i += 64) (void)((const volatile char *)start)[i];
}

#endif
