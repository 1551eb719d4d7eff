"""Sparse class counts, against the same models read as dense arrays."""

import pickle
import tracemalloc

import numpy as np
import pytest
from hyperbolic.examples import VANISHING
from hypothesis import given
from hypothesis import strategies as st

from treecore import CARTClassifier, RandomForestClassifier, load, save
from treecore.hyperbolic import MonotonicTree, _counts, _monotonic, embed, monotonic_tree

pytestmark = VANISHING


def table(seed, n_rows=300, n_classes=25):
    rng = np.random.default_rng(seed)
    y = (n_classes * rng.random(n_rows) ** 2).astype(int)
    return (rng.normal(size=(n_classes, 3))[y] + rng.normal(size=(n_rows, 3)) / 3).round(1), y


def both_forms(*arguments, **options):
    sparse = monotonic_tree(*arguments, **options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_counts, "_FEW_CLASSES", 10**9)
        return sparse, monotonic_tree(*arguments, **options)


@given(
    seed=st.integers(0, 10**6),
    center=st.sampled_from(["even", "prior"]),
    smoothing=st.sampled_from([0, 0.5]),
    n_trees=st.sampled_from([1, 3]),
    counted=st.booleans(),
)
def test_sparse_is_dense(seed, center, smoothing, n_trees, counted):
    X, y = table(seed)
    weights = np.random.default_rng(seed).integers(1, 3, len(y)) / 7 if seed % 2 else None
    forest = RandomForestClassifier(n_trees, min_samples_leaf=1 + seed % 4, random_state=seed)
    rows = (X[:120], y[:120]) if counted else ()
    sparse, dense = both_forms(forest.fit(X, y, weights), *rows, center=center, smoothing=smoothing)
    for ours, theirs in zip(
        *(getattr(one, "trees", [one]) for one in (sparse, dense)), strict=True
    ):
        assert isinstance(ours._values, _counts.LeafCounts)
        assert isinstance(theirs._values, np.ndarray)
        assert (ours.node_ids == theirs.node_ids).all()
        assert (ours._n_rows == theirs._n_rows).all()
        for name in ("confidence", "value", "weight"):
            np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), 1e-9, 1e-12)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_monotonic, "_MOST_DENSE_VALUES", 0)
        vars(sparse).pop("_answerer", None)
        assert isinstance(sparse._answerer, _counts.SparseMean)
    probabilities = sparse.predict_proba(X)
    np.testing.assert_allclose(probabilities, dense.predict_proba(X), atol=1e-14)
    assert (sparse.predict(X) == forest.classes_[probabilities.argmax(axis=1)]).all()


@pytest.mark.parametrize("center", ["even", "prior"])
def test_rules_and_pictures_are_the_same(center):
    X, y = table(0)
    X[::9, 0] = np.nan
    sparse, dense = both_forms(
        CARTClassifier(max_leaf_nodes=30).fit(*table(0)), X, y, center=center
    )
    assert sparse.rules() == dense.rules() and sparse.rules([]) == []
    assert sparse.agreement() == dense.agreement() == pytest.approx(sparse.agreement(X))
    assert embed(sparse).to_svg() == embed(dense).to_svg()
    assert embed(sparse).to_html() == embed(dense).to_html()


def test_one_of_several_targets():
    X, y = table(0)
    tree = CARTClassifier(max_depth=5).fit(X, np.column_stack([y % 2, y]))
    for output in (0, 1):
        sparse, dense = both_forms(tree, output=output)
        np.testing.assert_allclose(sparse.predict_proba(X), dense.predict_proba(X))
        bare = monotonic_tree(tree.tree_, output=output)
        assert len(bare.classes_) == len(tree.classes_[output])
    assert isinstance(sparse._values, _counts.LeafCounts)


@pytest.mark.parametrize("counted", [False, True])
@pytest.mark.parametrize("center", ["even", "prior"])
def test_a_thousand_classes_need_no_row_for_each_node(center, counted, tmp_path):
    X, y = table(0, 6000, 1000)
    forest = RandomForestClassifier(3, random_state=0).fit(X, y)
    dense = 8 * sum(one.tree_.node_count for one in forest.estimators_) * len(forest.classes_)
    tracemalloc.start()
    embedding = embed(forest, *(X[:300], y[:300]) * counted, center=center)
    embedding.to_svg(trees=0)
    expected = embedding.model.predict_proba(X[:50])
    stored = pickle.dumps(embedding.model)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < dense / 8 and len(stored) < dense / 50
    save(embedding.model, tmp_path / "model")
    for other in (load(tmp_path / "model"), pickle.loads(stored)):
        assert (other.predict_proba(X[:50]) == expected).all()


def test_counts_of_another_tree_are_refused():
    one, other = (monotonic_tree(CARTClassifier().fit(*table(seed))) for seed in (0, 1))
    with pytest.raises(ValueError, match="class counts of its source"):
        MonotonicTree._from_state(one._to_state() | {"values": other._to_state()["values"]})
