import pickle
import re
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hyperbolic.examples import VANISHING, mixed_table, random_tree, tree_of, worked_example
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import r2_score

from treecore import CARTClassifier, CARTRegressor, RandomForestClassifier, Tree, load, save
from treecore._ext.hyperbolic._hyperbolic import extract
from treecore.cart import LogisticBoostClassifier
from treecore.hyperbolic import MonotonicEnsemble, MonotonicTree, monotonic_tree
from treecore.tree import arrays_of

seeds = st.integers(0, 10**6)


def exact_odds(weights, smoothing):
    second, first = (Fraction(int(one)) + Fraction(smoothing) for one in sorted(weights)[-2:])
    return 1 if not sum(weights) else first / second if second else np.inf


def test_the_worked_example():
    model = monotonic_tree(worked_example(), smoothing=0)
    assert model.node_ids.tolist() == [0, 1, 3, 7, 6]
    assert model.parent.tolist() == [-1, 0, 1, 0, 0]
    assert model.n_tests.tolist() == [0, 1, 1, 3, 2]
    assert model.tagged.tolist() == [True, True, False, False, False]
    np.testing.assert_allclose(model.confidence, np.log([1.5, 4, 9, 9, 9]))
    at_leaf_8 = [[1, 0, 0, 0, 0, 1]]
    np.testing.assert_allclose(model.predict_proba(at_leaf_8), [[0.4, 0.6]])
    assert model.agreement() == pytest.approx(0.8)
    assert model.rules([3]) == [
        "(x[0] > 0 or is missing) and x[2] <= 0 and x[5] <= 0 -> 1, p = 0.9"
    ]


@VANISHING
@given(seed=seeds, n_classes=st.integers(2, 4), smoothing=st.sampled_from([0, 0.5]))
def test_a_row_is_answered_by_the_first_most_confident_node_of_its_path(seed, n_classes, smoothing):
    left, right, weights = random_tree(seed, n_classes)
    tree = tree_of(left, right, weights)
    model = monotonic_tree(tree, smoothing=smoothing)
    odds = [exact_odds(one, smoothing) for one in weights]

    kept, pending = {}, [(0, -1)]
    while pending:
        node, anchor = pending.pop()
        if anchor < 0 or odds[node] > odds[anchor]:
            kept[node], anchor = anchor, node
        if left[node] >= 0:
            pending += [(right[node], anchor), (left[node], anchor)]
    assert model.node_ids.tolist() == list(kept)
    assert model.node_ids[model.parent[1:]].tolist() == list(kept.values())[1:]
    assert (model.confidence[1:] > model.confidence[model.parent[1:]]).all()

    X = np.random.default_rng(seed).normal(size=(50, tree.n_features))
    paths = tree.decision_path(X).tolil().rows
    answering = [max(tree.source_ids[path], key=odds.__getitem__) for path in paths]
    assert model.node_ids[model.apply(X)].tolist() == answering
    smoothed = weights[answering] + smoothing
    np.testing.assert_allclose(model.predict_proba(X), smoothed / smoothed.sum(1, keepdims=True))


@VANISHING
@given(seed=seeds)
def test_swapped_labels_and_rescaled_confidence_give_the_same_tree(seed):
    left, right, weights = random_tree(seed)
    tree = tree_of(left, right, weights)
    swapped = monotonic_tree(tree_of(left, right, weights[:, ::-1]))
    assert (monotonic_tree(tree).node_ids == swapped.node_ids).all()
    confidence = np.random.default_rng(seed).integers(0, 9, tree.node_count) / 2
    for one, other in zip(
        extract(arrays_of(tree).checked, confidence),
        extract(arrays_of(tree).checked, np.exp(confidence)),
        strict=True,
    ):
        assert (one == other).all()


def meets(rule, row):
    """Reads a rule as a user would."""
    condition = rule.rpartition(" -> ")[0]
    for part in [] if condition == "always" else condition.split(" and "):
        part = part.removeprefix("(").removesuffix(")")
        cell = row[name := re.search("size|town|age|day", part)[0]]
        test = part.removesuffix(" or is missing").removesuffix(" or is unseen")
        if pd.isna(cell):
            passes = part.endswith("is missing")
        elif test.endswith("missing"):
            passes = test.endswith("is not missing")
        else:
            test = re.sub(r"\d{4}-\d\d-\d\d[T\d:]*", r"Timestamp('\g<0>')", test)
            passes = eval(test, {name: cell, "Timestamp": pd.Timestamp})
        if not passes:
            return False
    return True


def test_the_last_rule_that_a_row_meets_answers_it():
    X, score = mixed_table()
    model = monotonic_tree(CARTClassifier(max_leaf_nodes=60).fit(X, score > 1))
    rules = model.rules()
    assert all(rule.count("age") <= 1 and rule.count("town") <= 1 for rule in rules)
    assert any(re.search(r"\d < age <= \d", rule) for rule in rules)
    new = mixed_table(150, seed=1)[0]
    new.loc[::7, "town"], new.loc[::11, "day"] = "unseen", pd.NaT
    for row, node in zip(new.to_dict("records"), model.apply(new), strict=True):
        met = [index for index, rule in enumerate(rules) if meets(rule, row)]
        assert met == model._path(node)[::-1]
    assert model.rules([5, 2]) == [rules[5], rules[2]]


def test_a_split_on_missingness_says_so():
    X = pd.DataFrame({"dose": [5.0] * 20 + [np.nan] * 20})
    rules = monotonic_tree(CARTClassifier().fit(X, np.arange(40) // 20)).rules()
    assert [rule.split(" -> ")[0] for rule in rules[1:]] == [
        "dose is not missing",
        "dose is missing",
    ]


def test_a_pure_tree_predicts_as_its_unsmoothed_monotonic_tree():
    X, score = mixed_table()
    tree = CARTClassifier().fit(X, np.digitize(score, [0, 1, 2]))
    model = monotonic_tree(tree, smoothing=0)
    assert model.agreement() == model.agreement(mixed_table(seed=1)[0]) == 1


def test_agreement_without_rows_is_that_on_the_training_rows():
    X, score = mixed_table()
    for tree in (CARTClassifier().fit(X, score > 1), CARTRegressor(max_depth=6).fit(X, score)):
        model = monotonic_tree(tree)
        assert model.agreement() == pytest.approx(model.agreement(X))
        assert model.agreement() < 1
    assert model.agreement(X) == pytest.approx(r2_score(tree.predict(X), model.predict(X)))


@pytest.mark.parametrize(("factor", "shift"), [(1, 0), (1e-9, 0), (1e200, 0), (1, 1e6)])
def test_regression_confidence_is_an_effect_size(factor, shift):
    X, score = mixed_table()
    y = score * factor + shift
    tree = CARTRegressor(max_depth=4).fit(X, y)
    model = monotonic_tree(tree)
    means = tree.tree_.value[model.node_ids, 0, 0]
    expected = abs(means - means[0]) / factor / score.std()
    # At 1e200 the variance overflows, and the predictions' own spread stands in for it.
    np.testing.assert_allclose(model.confidence, expected, rtol=0.5 if factor > 1 else 1e-6)
    assert (model.predict(X) == means[model.apply(X)]).all()
    assert not hasattr(model, "predict_proba")


@pytest.mark.parametrize("weight", [1e-170, 0.1, 1000])
def test_smoothing_counts_in_rows_whatever_the_weights(weight):
    X, score = mixed_table()
    plain, weighted = (
        monotonic_tree(CARTClassifier().fit(X, score > 1, w)) for w in (None, weight)
    )
    np.testing.assert_allclose(weighted.confidence, plain.confidence)


def test_a_forest_averages_its_monotonic_trees():
    X, score = mixed_table()
    forest = RandomForestClassifier(4, max_depth=5, random_state=0).fit(X, score > 1)
    model = monotonic_tree(forest)
    members = [monotonic_tree(one).predict_proba(X) for one in forest.estimators_]
    np.testing.assert_allclose(model.predict_proba(X), np.mean(members, axis=0))
    assert model.agreement(X) == (model.predict(X) == forest.predict(X)).mean()
    assert model.score(X, score > 1) == (model.predict(X) == (score > 1)).mean()
    assert model.rules().count("# tree 3") == 1


def test_a_monotonic_booster_keeps_its_coefficients():
    X, score = mixed_table()
    booster = LogisticBoostClassifier(5, max_leaf_nodes=9).fit(X, score > 1)
    model = monotonic_tree(booster)
    assert (model.leverage == booster.estimator_weights_).all()
    scores = [np.diff(np.log(tree.predict_proba(X)))[:, 0] for tree in model.trees]
    np.testing.assert_allclose(
        np.diff(np.log(model.predict_proba(X)))[:, 0], model.leverage @ scores
    )


def test_strongest_rules_cover_the_classes_and_do_not_repeat():
    X, score = mixed_table(3000)
    model = monotonic_tree(CARTClassifier().fit(X, score > 2), smoothing=0)
    nodes = model.strongest(5)
    assert len(set(nodes) - {0}) == 5
    assert set(model.value[nodes].argmax(axis=1)) == {0, 1}
    assert model.weight[nodes].min() > 20
    for node in nodes:
        above = list(set(model._path(node)[1:]) & set(nodes))
        assert (model.weight[above] >= 4 * model.weight[node]).all()


def test_a_chain_of_depth_2999():
    X, y = np.arange(3000)[:, None], np.arange(3000) % 2
    model = monotonic_tree(CARTClassifier().fit(X, y))
    assert (model.predict(X) == y).all()
    assert max(map(len, model.rules())) < 70


def test_files_and_pickles(tmp_path):
    X, score = mixed_table()
    for source in (
        CARTRegressor(max_depth=4).fit(X, score),
        LogisticBoostClassifier(2).fit(X, np.digitize(score, [0, 2])),
    ):
        model = monotonic_tree(source)
        save(model, tmp_path / "model")
        for other in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
            assert (other.predict(X) == model.predict(X)).all()
            assert other.rules() == model.rules()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"values": np.zeros((3, 2))}, "tree's values must be"),
        ({"values": np.full((9, 2), np.nan)}, "needs finite values"),
        ({"weights": -np.ones(9)}, "weights from 0 up"),
        ({"scale": {"measure": "mean", "groups": ("a", "b")}}, "of the kind it measures"),
        ({"scale": {"measure": "posterior", "groups": ("a",)}}, "needs 2 names of groups"),
        ({"source": None}, "must be a TreeEnsemble"),
        ({"more": 1}, "missing or in excess"),
    ],
)
def test_damaged_state_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        MonotonicTree._from_state(monotonic_tree(worked_example())._to_state() | change)


def test_an_ensemble_refuses_trees_of_another_model():
    X, score = mixed_table()
    state = monotonic_tree(LogisticBoostClassifier(1).fit(X, score > 1))._to_state()
    with pytest.raises(ValueError, match="each source tree"):
        MonotonicEnsemble._from_state(state | {"trees": [monotonic_tree(worked_example())]})


def test_a_booster_whose_estimators_were_reordered_is_refused():
    X, score = mixed_table()
    booster = LogisticBoostClassifier(2).fit(X, score > 1)
    booster.estimators_.reverse()
    with pytest.raises(ValueError, match="CARTClassifier of each round"):
        monotonic_tree(booster)


def test_bad_use_is_explained():
    model = monotonic_tree(worked_example())
    with pytest.raises(AttributeError, match="immutable"):
        model.parent = None
    with pytest.raises(ValueError, match="read-only"):
        model.parent[1] = 99
    with pytest.raises(ValueError, match="nodes must be"):
        model.rules([99])
    with pytest.raises(ValueError, match="smoothing must be"):
        monotonic_tree(worked_example(), smoothing=-1)
    leaf = Tree(
        children_left=[-1], children_right=[-1], feature=[0], threshold=[0], value=[[[0.2, 0.8]]]
    )
    with pytest.raises(ValueError, match="Pass labelled rows as X and y, or smoothing=0"):
        monotonic_tree(leaf)
    assert monotonic_tree(leaf, smoothing=0).predict([[0]]).tolist() == [1]
