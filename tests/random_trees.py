"""Trees of any shape, with every kind of test."""

import numpy as np
from scipy import sparse

from treecore.tree import Tree, with_values

TINY = np.finfo(float).smallest_subnormal
# Every edge between two answers of a test is here, with its neighbours.
AWKWARD = [-np.inf, -1e300, -1, -0.5, -TINY, -0.0, 0.0, TINY, 0.1, 1 - 2**-53, 1, 1.5, 2, 52, 52.5]
AWKWARD += [53, 70, 2**24 + 1, 2**31 - 2, 2**31 - 1.5, 2**31 - 1, 2**31, 1e300, np.inf]


def random_tree(rng, n_splits, n_features, thresholds, codes, set_share, chain=False, weights=None):
    left, right = np.full((2, 2 * n_splits + 1), -1)
    open_nodes = [0]
    for split in range(n_splits):
        node = open_nodes.pop(-rng.integers(1, min(2 if chain else split + 1, split + 1) + 1))
        left[node], right[node] = children = 2 * split + 1, 2 * split + 2
        open_nodes += children
    with_sets = np.flatnonzero((left >= 0) & (rng.random(len(left)) < set_share)).tolist()
    return Tree(
        children_left=left,
        children_right=right,
        feature=rng.integers(n_features, size=len(left)),
        threshold=rng.choice(thresholds, len(left)),
        value=rng.normal(size=len(left)),
        n_features=n_features,
        missing_go_to_left=rng.integers(2, size=len(left)),
        categories={node: rng.choice(codes, rng.integers(len(codes))) for node in with_sets},
        categories_go_left=rng.integers(2, size=len(left)),
        weighted_n_node_samples=weights,
    )


def with_random_values(rng, tree, width, is_sparse):
    values = rng.normal(size=(tree.node_count, width))
    if not is_sparse:
        return with_values(tree, values)
    kinds = rng.integers(3, size=(tree.node_count, 1))
    pure = np.eye(width)[rng.integers(width, size=tree.node_count)]
    values = np.select([kinds == 0, kinds == 1], [pure, pure * values], values * (values > 0))
    return with_values(tree, sparse.csr_array(values))
