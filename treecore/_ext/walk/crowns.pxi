# A large tree's crown: the nodes that most rows pass, as a tree that suits `Masks`.

cdef enum:
    # A node costs all rows in a crown about what it costs one in this many below it.
    CROWN_SHARE = 96

ctypedef struct Crown:
    const Node* source
    const int32_t* places
    Py_ssize_t least_size  # of the subtree of a node that stays inner
    Node* nodes
    int32_t* exits
    Py_ssize_t n_nodes
    Py_ssize_t n_exits


cdef Flat cut_crown(
    const Flat* tree, Node* nodes, const int32_t* places, int32_t* exits
) noexcept nogil:
    """The crown, which has no values. `exits` gets the start at each of its leaves."""
    cdef Crown crown
    crown.source, crown.places, crown.nodes, crown.exits = tree.nodes, places, nodes, exits
    # A subtree's share of the nodes stands for its share of the rows.
    crown.least_size = tree.n_nodes // CROWN_SHARE
    crown.n_nodes = crown.n_exits = 0
    while not copy_top(&crown, 0, tree.n_nodes):
        crown.least_size += crown.least_size // 2 + 1
        crown.n_nodes = crown.n_exits = 0
    cdef Flat result = tree[0]
    result.nodes, result.n_nodes, result.values = nodes, crown.n_nodes, NULL
    return result


cdef bint copy_top(Crown* crown, Py_ssize_t node, Py_ssize_t end) noexcept nogil:
    """Append the top of the subtree that runs from `node` to `end`. False if there is no room."""
    if crown.n_nodes - crown.n_exits >= MOST_MASK_LEAVES:
        return False
    cdef Node* copy = crown.nodes + crown.n_nodes
    cdef Py_ssize_t right = crown.source[node].right
    copy[0] = crown.source[node]
    crown.n_nodes += 1
    if right < 0 or end - node < crown.least_size:
        copy.right = -1
        crown.exits[crown.n_exits] = crown.places[node] ^ -(right < 0)
        crown.n_exits += 1
        return True
    if not copy_top(crown, node + 1, right):
        return False
    copy.right = crown.n_nodes
    return copy_top(crown, right, end)
