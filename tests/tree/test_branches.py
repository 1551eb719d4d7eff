"""Values at chosen nodes of a sparse tree, against the dense array of all its nodes."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from treecore import CARTClassifier, CARTRegressor, export_text, plot_tree
from treecore._ext._branches import Branches
from treecore.tree import arrays_of


def grown(seed, n_classes, weighted=False):
    rng = np.random.default_rng(seed)
    X, y = rng.integers(0, 6, (80, 2)), rng.integers(0, n_classes, 80)
    model = CARTClassifier(max_leaf_nodes=int(rng.integers(2, 40)))
    return arrays_of(model.fit(X, y, rng.random(80) if weighted else None).tree_), rng


@given(seed=st.integers(0, 10**6), n_classes=st.sampled_from([1, 2, 5, 40]), weighted=st.booleans())
def test_values_at_any_nodes_in_any_order(seed, n_classes, weighted):
    arrays, rng = grown(seed, n_classes, weighted)
    dense, nodes = arrays.node_values(), rng.integers(0, len(arrays.nodes), rng.integers(0, 30))
    np.testing.assert_allclose(arrays.values_at(nodes).toarray(), dense[nodes], 1e-14 * weighted)
    assert (arrays.leaf_values().toarray() == dense * ~arrays.is_inner()[:, None]).all()


@given(seed=st.integers(0, 10**6), n_classes=st.sampled_from([2, 5, 40]), most=st.integers(1, 4))
def test_leaders_break_ties_by_the_first_column(seed, n_classes, most):
    arrays, rng = grown(seed, n_classes)
    start = rng.integers(0, most, arrays.width).astype(float)
    totals = np.rint(arrays.node_values() * arrays.node_weights()[:, None]) + start
    best, first, second = arrays.leaders(arrays.amounts(), start)
    assert (best == totals.argmax(axis=1)).all()
    assert (np.column_stack([second, first]) == np.sort(totals)[:, -2:]).all()


def test_dense_trees_answer_alike():
    X = np.arange(20)[:, None]
    arrays = arrays_of(CARTRegressor(max_depth=2).fit(X, X[:, 0] - 2).tree_)
    assert arrays.values_at(np.array([4, 0])).toarray().tolist() == [[12.5], [7.5]]
    assert arrays.leaf_values().toarray()[:, 0].tolist() == [0, 0, 0, 5, 0, 10, 15]
    with pytest.raises(ValueError, match="each entry of a sparse tree"):
        Branches(arrays.checked, arrays.values)


def test_arrays_of_the_wrong_length_are_refused():
    arrays, _ = grown(0, 5)
    with pytest.raises(ValueError, match="each entry"):
        Branches(arrays.checked, arrays.amounts()[1:])
    with pytest.raises(ValueError, match="each column"):
        arrays.leaders(arrays.amounts(), np.zeros(4))
    with pytest.raises(ValueError, match="each node"):
        Branches(arrays.checked, arrays.amounts()).sums(np.ones(1, np.uint8))


def test_a_tie_at_an_inner_node_goes_to_the_first_class():
    # 49 * (1 / 49) is not 1.
    X, y = np.repeat([0, 1], 49)[:, None], np.repeat(["a", "b", "a", "b"], [1, 48, 48, 1])
    assert "'a', p = 0.5" in export_text(CARTClassifier().fit(X, y), max_depth=0)
    svg = plot_tree(CARTClassifier().fit(X, y), max_depth=0).to_svg()
    assert svg.index(">a<") < svg.index(">50.0%<")


def test_rules_of_a_thousand_classes_need_no_dense_array():
    rng = np.random.default_rng(0)
    model = CARTClassifier().fit(rng.random((5000, 4)), np.arange(5000) % 1000)
    tracemalloc.start()
    export_text(model, max_depth=3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * model.tree_.node_count * 1000 / 10
