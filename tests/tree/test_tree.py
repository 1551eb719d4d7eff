import pickle

import numpy as np
import pytest
from exhaustive import depths, leaves, rows_by_node
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy import sparse

from treecore import Tree

STUMP = {
    "children_left": [1, -1, -1],
    "children_right": [2, -1, -1],
    "feature": [0, 0, 0],
    "threshold": [0.5, 0, 0],
    "value": [2, 1, 3],
}
CELLS = np.array([-np.inf, -1, 0, 0.1, 1, 2, 52, 53, 70, 1e30, np.inf])


def random_tree(rng, n_splits, n_sets):
    left, right = np.full((2, 2 * n_splits + 1), -1)
    for split in range(n_splits):
        node = rng.choice(np.flatnonzero(left[: 2 * split + 1] < 0))
        left[node], right[node] = 2 * split + 1, 2 * split + 2
    with_sets = rng.permutation(np.flatnonzero(left >= 0))[:n_sets].tolist()
    return Tree(
        children_left=left,
        children_right=right,
        feature=rng.integers(3, size=len(left)),
        threshold=rng.choice(CELLS, len(left)),
        value=np.arange(len(left)),
        n_features=3,
        missing_go_to_left=rng.integers(2, size=len(left)),
        categories={node: rng.choice([0, 1, 2, 52, 53, 70], 2) for node in with_sets},
        categories_go_left=rng.integers(2, size=len(left)),
    )


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    seed=st.integers(0, 2**32),
    n_splits=st.sampled_from([0, 1, 9, 200]),
    n_sets=st.sampled_from([0, 5]),
    n_rows=st.sampled_from([1, 3, 37, 9000]),
    missing=st.sampled_from([0, 0.2]),
    dtype=st.sampled_from([np.float32, np.float64]),
    layout=st.sampled_from([np.asarray, np.asfortranarray, sparse.csr_array]),
)
def test_rows_go_where_a_plain_walk_sends_them(
    simd, seed, n_splits, n_sets, n_rows, missing, dtype, layout
):
    rng = np.random.default_rng(seed)
    tree = random_tree(rng, n_splits, n_sets)
    X = rng.choice(CELLS[CELLS != 0.1] if n_sets else CELLS, (n_rows, 3)).astype(dtype)
    X[rng.random(X.shape) < missing] = np.nan
    np.testing.assert_array_equal(tree.apply(layout(X)), leaves(tree, X.astype(float)))
    paths = tree.decision_path(layout(X)).tocsc()
    for node, rows in rows_by_node(tree, X.astype(float)).items():
        np.testing.assert_array_equal(paths.indices[slice(*paths.indptr[node : node + 2])], rows)


def test_nodes_are_renumbered_in_preorder_and_remember_their_source():
    tree = random_tree(np.random.default_rng(0), 30, 0)
    inner = np.flatnonzero(tree.children_left >= 0)
    np.testing.assert_array_equal(tree.children_left[inner], inner + 1)
    np.testing.assert_array_equal(tree.source_ids, tree.value[:, 0, 0])
    assert (tree.node_count, tree.n_leaves, tree.max_depth) == (61, 31, depths(tree).max())


def test_a_tree_is_immutable_also_after_pickling():
    tree = pickle.loads(pickle.dumps(Tree(**STUMP)))
    with pytest.raises(AttributeError, match="immutable"):
        tree.threshold = np.zeros(3)
    for array in (tree.threshold, tree.value, tree.children_right, tree.impurity):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 7


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"children_left": [7, -1, -1]}, "out of range"),
        ({"children_left": [0, -1, -1]}, "cycle"),
        ({"children_left": [2, -1, -1]}, "shared"),
        ({"children_right": [2, -1]}, "children_right"),
        ({"feature": [-2, 0, 0]}, "feature"),
        ({"feature": [5, 0, 0], "n_features": 2}, "feature index out of range"),
        ({"threshold": [np.nan, 0, 0]}, "NaN"),
        ({"value": [1, 2]}, "value"),
        ({"value": [1, np.inf, 2]}, "finite"),
        ({"categories": {1: [0]}}, "no inner node"),
        ({"categories": {0: [-1]}}, "codes"),
    ],
)
def test_arrays_that_are_no_tree_are_refused(change, cause):
    with pytest.raises(ValueError, match=cause):
        Tree(**STUMP | change)
