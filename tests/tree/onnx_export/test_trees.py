"""Hand-built and random trees: tests, leaves, links and size."""

import numpy as np
import pytest
from exported import assert_same_answers, open_session
from hypothesis import given, settings
from hypothesis import strategies as st
from random_trees import AWKWARD, random_tree, with_random_values
from scipy import sparse
from support import run_python

from treecore import RandomForestClassifier, Tree, export_onnx, import_trees
from treecore._core.tables import Schema
from treecore.tree import Link, make_ensemble, with_values
from treecore.tree._ensemble import _FUNCTIONS, MissingCells
from treecore.tree._onnx import _graph


def staircase(values):
    """Row i of `steps` reaches ``values[i]``."""
    n_nodes, values = 2 * len(values) - 1, np.asarray(values, dtype=float)
    node = np.arange(n_nodes)
    is_inner = (node % 2 == 0) & (node < n_nodes - 1)
    return Tree(
        children_left=np.where(is_inner, node + 1, -1),
        children_right=np.where(is_inner, node + 2, -1),
        feature=0 * node,
        threshold=node // 2,
        value=values[node // 2],
    )


def steps(values):
    return np.arange(len(values), dtype=float)[:, None]


def operators(model, kind):
    return [node for node in export_onnx(model).graph.node if node.op_type == kind]


@settings(max_examples=200)
@given(seed=st.integers(0, 2**32))
def test_random_ensembles_give_the_same_sums(seed):
    rng = np.random.default_rng(seed)
    n_features, width = rng.choice([1, 2, 5]), rng.choice([1, 3, 40])
    codes = [[0, 1, 2, 52], [0, 1, 52, 53, 70, 2**31 - 2], np.arange(70)][rng.integers(3)]
    set_share, trees, offsets = rng.choice([0, 0.3, 1]), [], []
    for _ in range(rng.choice([1, 2, 5, 19])):
        tree = random_tree(rng, rng.choice([0, 1, 2, 25]), n_features, AWKWARD, codes, set_share)
        own = rng.integers(1, min(width, rng.choice([1, 4, 40])) + 1)
        trees.append(with_random_values(rng, tree, own, rng.random() < 0.5))
        offsets.append(rng.integers(width - own + 1))
    marked = tuple(np.flatnonzero(rng.random(n_features) < 0.2).tolist())
    ensemble = make_ensemble(
        trees,
        Schema(n_features),
        Link(),
        base=rng.normal(size=width) * rng.integers(2),
        offsets=offsets,
        divisor=rng.choice([1, len(trees)]),
        missing=MissingCells(marked, 0.0, 1.0),
    )
    with np.errstate(over="ignore", under="ignore"):
        cells = [*AWKWARD, *np.nextafter(AWKWARD, np.inf), *np.nextafter(AWKWARD, -np.inf)]
    X = rng.choice([*cells, *codes, 2**32 + 1, 1 - 2**32, *[np.nan] * 9], (300, n_features))
    assert_same_answers(ensemble, X, atol=0, rtol=0)
    assert_same_answers(ensemble, X[:1], threads=2)
    assert_same_answers(ensemble, X, threads=2)


def test_neighbouring_sets_with_equal_weights_keep_their_own_classes():
    tree = Tree(
        children_left=[1, -1, 3, -1, -1],
        children_right=[2, -1, 4, -1, -1],
        feature=[0] * 5,
        threshold=[0] * 5,
        value=np.eye(3)[[0, 0, 0, 1, 2]],
        categories={0: [1, 2], 2: [3, 4]},
    )
    assert_same_answers(import_trees(tree), steps(range(6)))


def test_a_bare_tree_gives_its_leaves_values():
    values = [0.1, 1e-300, -1e300]
    (value,) = open_session(staircase(values)).run(["value"], {"X": steps(values)})
    assert value.tolist() == values


def test_a_base_too_small_for_float32_is_added():
    ensemble = make_ensemble([staircase([0, 1e-60])], Schema(1), Link(), base=[1e-60])
    assert_same_answers(ensemble, steps(range(2)), atol=0)


RAW = np.array([-800, -700, -40, -20, -1, -1e-300, 0, 1e-300, 1e-9, 0.3, 20, 40, 41, 200])


@pytest.mark.parametrize("scale", [1.0, 0.3])
@pytest.mark.parametrize("width", [1, 3])
@pytest.mark.parametrize("name", _FUNCTIONS)
def test_every_link_keeps_its_relative_precision(name, width, scale):
    values = np.column_stack([RAW, np.roll(RAW, 5), RAW[::-1]])[:, :width]
    ensemble = make_ensemble([staircase(values)], Schema(1), Link(name, scale))
    assert_same_answers(ensemble, steps(RAW), atol=1e-300)


@pytest.mark.parametrize(
    ("name", "counts", "width", "second_on_tie"),
    [
        ("logistic", [2], 1, False),
        ("logistic", [2], 1, True),
        ("step", [2], 1, False),
        ("logistic", [2, 2, 2], 3, False),
        ("logistic", [2], 2, False),
        ("logistic", [3], 3, False),
        ("softmax", [3], 3, False),
        ("identity", [1], 1, False),
        ("identity", [3, 1, 2], 9, False),
    ],
)
def test_raw_scores_decide_labels_where_probabilities_tie(name, counts, width, second_on_tie):
    values = np.random.default_rng(0).choice(RAW, (200, width))
    values[: len(RAW)] = RAW[:, None]
    classes = tuple(10 * target + np.arange(count) for target, count in enumerate(counts))
    if name == "identity":
        values *= np.ravel(np.arange(max(counts)) < np.array(counts)[:, None])
    link = Link(name, classes=classes, second_on_tie=second_on_tie)
    assert_same_answers(make_ensemble([staircase(values)], Schema(1), link), steps(values))


def test_fractions_that_tie_to_rounding_pick_the_same_class():
    rng = np.random.default_rng(0)
    trees = [staircase(rng.integers(1, 4, (400, 3)) / 10) for _ in range(40)]
    ensemble = make_ensemble(trees, Schema(1), Link(classes=(np.arange(3),)), divisor=40)
    assert_same_answers(ensemble, steps(range(400)), atol=0, rtol=0, threads=2)


@pytest.mark.parametrize("min_samples_leaf", [1, 10])
def test_a_classifiers_trees_are_not_repeated_for_each_class(min_samples_leaf):
    rng = np.random.default_rng(0)
    X, y = rng.random((400, 3)), rng.integers(8, size=400)
    forest = RandomForestClassifier(3, min_samples_leaf=min_samples_leaf, random_state=0).fit(X, y)
    roots = [
        len(attribute.ints)
        for node in operators(forest, "TreeEnsemble")
        for attribute in node.attribute
        if attribute.name == "tree_roots"
    ]
    assert sum(roots) == 3
    assert_same_answers(forest, X)


def test_sparse_leaves_of_many_classes_stay_sparse():
    rng, n_classes = np.random.default_rng(0), 2000
    tree = random_tree(rng, 500, 3, rng.random(99), [0], 0)
    values = sparse.random_array(
        (tree.node_count, n_classes), density=2 / n_classes, random_state=0
    )
    link = Link(classes=(np.arange(n_classes),))
    ensemble = make_ensemble([with_values(tree, values.tocsr())], Schema(3), link)
    assert export_onnx(ensemble).ByteSize() < tree.n_leaves * n_classes * 8 / 50
    assert_same_answers(ensemble, rng.random((200, 3)))


@pytest.mark.parametrize("width", [1, 3])
def test_a_model_over_the_size_limit_is_refused(monkeypatch, width):
    tree = staircase(np.random.default_rng(0).random((5000, width)))
    size = export_onnx(tree).ByteSize()
    monkeypatch.setattr(_graph, "MOST_BYTES", size * 1.02)
    export_onnx(tree)
    monkeypatch.setattr(_graph, "MOST_BYTES", size - 1)
    with pytest.raises(ValueError, match=r"exceed the 2 GB.*fewer or smaller trees"):
        export_onnx(tree)


def test_a_huge_model_is_refused_before_it_is_built():
    huge = make_ensemble([staircase(np.zeros(10_000))] * 7000, Schema(1), Link())
    with pytest.raises(ValueError, match="exceed the 2 GB"):
        export_onnx(huge)


def test_a_tree_that_would_overflow_the_runtimes_stack_is_refused():
    export_onnx(staircase(np.zeros(10_001)))
    with pytest.raises(ValueError, match=r"depth 10,001 .* max_depth"):
        export_onnx(staircase(np.zeros(10_002)))


def test_onnx_is_loaded_only_on_export_and_its_extra_is_named():
    code = """
        import sys
        import treecore

        assert "onnx" not in sys.modules
        sys.modules["onnx"] = None
        try:
            treecore.export_onnx(treecore.CARTRegressor().fit([[0], [1]], [0, 1]))
        except ImportError as error:
            print(error)
    """
    assert "treecore's 'onnx' extra" in run_python(code)
