import pickle

import numpy as np
import pytest
from exhaustive import depths, leaves, rows_by_node
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy import sparse

from treecore.tree import (
    Tree,
    arrays_of,
    collapse,
    export_text,
    make_tree,
    sum_values,
    with_values,
)
from treecore.tree._tree import with_counts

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


@pytest.mark.parametrize("codes", [[], [0], [52], [53], [70, 3, 3, 52], [2**31 - 2]])
@pytest.mark.parametrize("go_left", [False, True])
def test_a_set_is_packed_as_a_mask_or_a_list(codes, go_left):
    tree = Tree(**STUMP, categories={0: codes}, categories_go_left=[go_left] * 3)
    assert tree.categories[0].tolist() == sorted(set(codes))
    assert bool(len(arrays_of(tree).sets)) == (max(codes, default=0) > 52)
    cells = np.array([*range(72), 2**31 - 2], dtype=float)
    np.testing.assert_array_equal(tree.apply(cells[:, None]) == 1, np.isin(cells, codes) == go_left)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("index", [np.int32, np.int64])
def test_sparse_rows_of_every_type_on_two_threads(dtype, index):
    rng = np.random.default_rng(0)
    tree = random_tree(rng, 200, 0)
    X = rng.choice([0, 0, 1, 60], (40_000, 3)).astype(dtype)
    rows = sparse.csr_array(X)
    rows.indices, rows.indptr = rows.indices.astype(index), rows.indptr.astype(index)
    expected = tree.value[leaves(tree, X.astype(float)), 0]
    np.testing.assert_array_equal(sum_values([tree] * 9, rows, 1, 2), 9 * expected)


def test_a_builders_arrays_make_a_checked_tree():
    source = random_tree(np.random.default_rng(1), 30, 5)
    arrays, sizes = arrays_of(source), np.arange(1.0, 32)
    given = {
        "n_features": 3,
        "sets": arrays.sets,
        "values": source.value,
        "impurity": np.zeros(61),
        "n_samples": sizes,
        "weights": sizes / 2,
    }
    tree = make_tree(nodes=arrays.nodes, **given)
    below = arrays_of(tree).paths(np.flatnonzero(tree.children_left < 0).astype(np.int32)).T
    np.testing.assert_array_equal(tree.n_node_samples, below @ sizes)
    np.testing.assert_array_equal(tree.weighted_n_node_samples, below @ sizes / 2)
    assert arrays_of(tree).n_samples.dtype == np.uint8
    with pytest.raises(ValueError, match="after 0 are shared, unreachable or out of order"):
        make_tree(nodes=arrays.nodes[::-1].copy(), **given)


def test_parents_and_depths():
    tree = random_tree(np.random.default_rng(2), 30, 0)
    parents, inner = arrays_of(tree).parents(), np.flatnonzero(tree.children_left >= 0)
    assert parents[0] == -1
    for children in (tree.children_left, tree.children_right):
        np.testing.assert_array_equal(parents[children[inner]], inner)
    np.testing.assert_array_equal(arrays_of(tree).depths(), depths(tree))


def test_other_values_and_counts():
    stump = Tree(**STUMP, n_node_samples=[4, 1, 3])
    assert with_values(stump, np.ones((3, 1, 2))).value.shape == (3, 1, 2)
    tree = with_values(stump, sparse.csr_array([[0.0, 0], [8, 0], [0, 4]]))
    assert tree.value[:, :, 0].tolist() == [[2, 3], [8, 0], [0, 4]]
    counted = with_counts(tree, np.array([9.0, 9, 0]))
    assert counted.weighted_n_node_samples.tolist() == counted.n_node_samples.tolist() == [9, 9, 0]
    np.testing.assert_array_equal(counted.value, tree.value)
    assert stump.value.ravel().tolist() == STUMP["value"]
    with pytest.raises(ValueError, match="1 values for each of its nodes"):
        with_values(stump, np.ones(2))


def test_a_collapsed_tree_stops_rows_at_the_first_marked_node():
    rng = np.random.default_rng(3)
    tree, X = random_tree(rng, 40, 9), rng.choice(CELLS, (500, 3))
    marked = (depths(tree) > 1) & (rng.random(81) < 0.3)
    stops = tree.decision_path(X).toarray() * (marked | (tree.children_left < 0))
    smaller = collapse(tree, marked)
    assert smaller.node_count < tree.node_count
    np.testing.assert_array_equal(smaller.value[smaller.apply(X)], tree.value[stops.argmax(axis=1)])
    np.testing.assert_array_equal(smaller.source_ids, np.arange(smaller.node_count))


def test_writing_rules_leaves_no_expanded_arrays_with_the_tree():
    tree = Tree(**STUMP)
    kept = set(vars(tree))
    export_text(tree)
    assert set(vars(tree)) == kept
