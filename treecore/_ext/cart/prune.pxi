# Minimal cost-complexity pruning, in O(n log n).
#
# As the price of a leaf rises, a subtree's best pruning changes at a few prices. Going up the tree,
# each node merges the heaps of its children's changes. Cutting the node itself saves some leaves
# and adds some risk; it takes over every change below that would come at a higher price than its
# own.

# A node of a leftist max-heap.
ctypedef struct Change:
    double price
    double risk
    int32_t leaves
    int32_t left
    int32_t right
    int32_t spine


def collapse_prices(const int64_t[::1] right not None, const double[::1] risk not None):
    """For a valid tree in preorder: each node's price, the risk that cutting it adds, and whether
    it is a step of the path rather than part of an ancestor's. A leaf has price inf."""
    cdef Py_ssize_t node, n = right.shape[0]
    if risk.shape[0] != n:
        raise ValueError("risk must have an entry for each node.")
    prices_array, added_array = np.full(n, np.inf), np.zeros(n)
    steps_array = np.zeros(n, dtype=np.uint8)
    cdef double[::1] prices = prices_array
    cdef double[::1] added = added_array
    cdef unsigned char[::1] is_step = steps_array
    cdef int32_t[::1] heap_of = np.full(n, -1, dtype=np.int32)
    cdef double[::1] memory = np.empty(n * sizeof(Change) // sizeof(double))
    cdef Change* changes = <Change*>&memory[0]
    cdef Change* cut
    cdef int32_t top
    with nogil:
        for node in range(n - 1, -1, -1):
            if right[node] < 0:
                continue
            cut = changes + node
            cut[0] = Change(price=0, risk=0, leaves=1, left=-1, right=-1, spine=1)
            cut.risk = max(risk[node] - risk[node + 1] - risk[right[node]], 0)
            top = merge(changes, heap_of[node + 1], heap_of[right[node]])
            while top >= 0 and changes[top].price >= cut.risk / cut.leaves:
                cut.risk += changes[top].risk
                cut.leaves += changes[top].leaves
                is_step[top] = False
                top = merge(changes, changes[top].left, changes[top].right)
            prices[node] = cut.price = cut.risk / cut.leaves
            added[node] = cut.risk
            is_step[node] = True
            heap_of[node] = merge(changes, node, top)
    return prices_array, added_array, steps_array.view(bool)


cdef int32_t merge(Change* changes, int32_t a, int32_t b) noexcept nogil:
    """The recursion follows right spines, which are at most log2(n) long."""
    if a < 0 or b < 0:
        return max(a, b)
    if changes[b].price > changes[a].price:
        a, b = b, a
    cdef Change* top = changes + a
    top.right = merge(changes, top.right, b)
    if top.left < 0 or changes[top.left].spine < changes[top.right].spine:
        top.left, top.right = top.right, top.left
    top.spine = 1 + (changes[top.right].spine if top.right >= 0 else 0)
    return a
