/* Trees of any size, as nodes of 8 bytes that compare ranks.
 *
 * A row is a word for each scale, `rank << column_bits`. If a block has missing cells, a second
 * list starts at the word 1 << (column_bits - 1), in which they are 0. A node that sends them left
 * names its column there; in a block without them that bit is ignored. Words are below 2^31. */
#ifndef TC_LINKS_H
#define TC_LINKS_H

#include "ranks.h"

/* Siblings are adjacent, and a row goes right if its word is above `test`. The links to a node say
 * whether it is a leaf, so the leaf's own 8 bytes are free for what it adds. */
typedef union {
    struct {
        uint32_t test; /* cut << column_bits | column */
        uint32_t left; /* a place, under the flags below */
    };
    double value; /* a leaf with one value */
    struct {      /* any other leaf */
        int32_t winner; /* the class that has all its weight, or else -1 */
        int32_t number; /* as stored */
    };
} tc_link;

enum {
    TC_PLACE_BITS = 0x0FFFFFFF,
    TC_LEFT_IS_LEAF = 0x10000000,
    TC_RIGHT_IS_LEAF = 0x20000000,
    /* The node's cut is then the word of `sets` at which its bits start. */
    TC_LINK_IS_SET = 0x40000000,
};

typedef struct {
    const tc_link *nodes;
    const uint32_t *sets;  /* whether each rank goes right; NULL if no node tests a set */
    const int32_t *starts; /* the place of each exit from the top of the tree; ~place for a leaf */
} tc_link_tree;

/* The rows, in any order, and the places of their leaves. The 8 entries before each array are
 * written over too. */
typedef struct {
    int32_t *rows, *places;
} tc_arrivals;

typedef struct {
    /* Given `column_bits`, and `words` with room for 1 << column_bits a row, sets the rest. */
    void (*fill)(const tc_scale *scales, ptrdiff_t n_scales, const tc_block *block,
                 tc_ranked_rows *rows);
    /* Each row starts from its exit. */
    void (*find_leaves)(const tc_link_tree *tree, const tc_ranked_rows *rows, const uint8_t *exits,
                        tc_arrivals arrivals);
} tc_links;

TC_DECLARE(tc_links)

#endif
