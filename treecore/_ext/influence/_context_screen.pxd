from treecore._ext.influence._context_state cimport Node, Scratch


# Each leaves the best in `team[0].finalists`, best first. A place not filled has the score -inf.
cdef void screen_pairs(Node* node, Scratch* team, int n_threads) noexcept nogil
cdef void screen_triples(Node* node, Scratch* team, int n_threads) noexcept nogil
