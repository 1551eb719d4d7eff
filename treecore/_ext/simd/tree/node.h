/* A tree's node, and the one rule by which rows pass it. */
#ifndef TC_NODE_H
#define TC_NODE_H

#include "simd/dispatch.h"

/* Nodes are in preorder, so the left child of node i is i + 1. */
typedef struct {
    double threshold;
    uint32_t test; /* the feature, under the flags below */
    int32_t right; /* -1 at a leaf, whose other fields are 0 */
} tc_node;

enum {
    TC_FEATURE_BITS = 0x0FFFFFFF,
    TC_SET_GOES_RIGHT = 0x10000000,
    /* The test is "x is in a set of codes". A small set is the bits of the integer `threshold`;
     * any other is at sets[threshold], as its length and then its codes in rising order. */
    TC_SET_IS_MASK = 0x20000000,
    TC_SET_IS_LIST = 0x40000000,
    TC_MASK_CODES = 53,
    TC_MISSING_LEFT_SHIFT = 31,
};

TC_INLINE int tc_in_list(const int32_t *list, double x)
{
    int32_t code = 0 <= x && x < INT32_MAX ? (int32_t)x : -1;
    const int32_t *codes = list + 1;
    for (ptrdiff_t n = list[0]; n > 1; n -= n >> 1) codes += (n >> 1) * (codes[n >> 1] <= code);
    return *codes == code;
}

TC_INLINE int tc_goes_right(const tc_node *node, const int32_t *sets, double x, int has_sets)
{
    int missing = x != x, right = x > node->threshold;
    if (has_sets && node->test & (TC_SET_IS_MASK | TC_SET_IS_LIST)) {
        int64_t set = (int64_t)node->threshold;
        int inside = node->test & TC_SET_IS_LIST ? tc_in_list(sets + set, x)
                                                 : 0 <= x && x < TC_MASK_CODES && set >> (int)x & 1;
        right = (inside == ((node->test & TC_SET_GOES_RIGHT) != 0)) & !missing;
    }
    return right | (missing & !(node->test >> TC_MISSING_LEFT_SHIFT));
}

#endif
