"""Trees that are packed together, against the same trees built alone and walked in Python."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from treecore import Tree
from treecore.tree._building import pack_trees
from treecore.tree._tree import tree_of
from treecore.tree.importers._source import in_batches


def shuffled_tree(rng, n_splits):
    """The arrays of a tree in a random order of nodes, with one that the root does not reach."""
    n_nodes = 2 * n_splits + 2
    left, right, leaves = np.full(n_nodes, -1), np.full(n_nodes, -1), [0]
    for pair in rng.permutation(np.arange(1, n_nodes))[:-1].reshape(-1, 2):
        node = leaves.pop(rng.integers(len(leaves)))
        left[node], right[node] = pair
        leaves += list(pair)
    arrays = {
        "children_left": left,
        "children_right": right,
        "feature": rng.integers(3, size=n_nodes),
        "threshold": rng.normal(size=n_nodes),
        "value": rng.normal(size=(n_nodes, 2)),
        "missing_go_to_left": rng.random(n_nodes) < 0.5,
        "categories_go_left": rng.random(n_nodes) < 0.5,
        "impurity": rng.random(n_nodes),
        "n_node_samples": rng.integers(3, size=n_nodes) * rng.choice([1, 300]),
    }
    by_set = np.flatnonzero((left >= 0) & (rng.random(n_nodes) < 0.4)).tolist()
    return arrays, {node: rng.integers(rng.choice([9, 99]), size=3) for node in by_set}


def leaves_below(tree, node):
    if tree.children_left[node] < 0:
        return [node]
    children = tree.children_left[node], tree.children_right[node]
    return [leaf for child in children for leaf in leaves_below(tree, child)]


@given(st.lists(st.integers(0, 6), min_size=1, max_size=4), st.integers(0, 2**32))
def test_trees_packed_together_are_those_built_alone(n_splits, seed):
    rng = np.random.default_rng(seed)
    arrays, sets = zip(*(shuffled_tree(rng, count) for count in n_splits), strict=True)
    sizes = [len(one["feature"]) for one in arrays]
    joined = {name: np.concatenate([one[name] for one in arrays]) for name in arrays[0]}
    joined["categories"] = {
        sum(sizes[:t]) + node: codes for t, own in enumerate(sets) for node, codes in own.items()
    }
    together = map(tree_of, pack_trees(sizes, n_features=3, **joined))
    boosted = map(tree_of, pack_trees(sizes, n_features=3, from_leaves=True, **joined))
    for one, own, tree, filled in zip(arrays, sets, together, boosted, strict=True):
        alone = Tree(n_features=3, categories=own, **one)
        for name in (*one, "source_ids", "weighted_n_node_samples"):
            np.testing.assert_array_equal(getattr(tree, name), getattr(alone, name))
        listed = {tree.source_ids[node]: set(codes) for node, codes in tree.categories.items()}
        assert listed == {node: set(codes) for node, codes in own.items()}
        for node in range(tree.node_count):
            leaves = leaves_below(tree, node)
            weights = tree.weighted_n_node_samples[leaves]
            mean = np.average(tree.value[leaves], 0, weights if weights.any() else None)
            np.testing.assert_allclose(filled.value[node], mean, atol=1e-12)
            assert filled.weighted_n_node_samples[node] == weights.sum()


def test_batches_keep_the_order_of_the_members():
    batches = in_batches(lambda batch: [batch], range(6), [1, 1, 10**6, 10**6, 1, 1])
    assert batches == [[0, 1], [2], [3, 4, 5]]
