"""Confidence from the base rate, and the warning that a class has vanished."""

import pickle
import warnings
from fractions import Fraction

import numpy as np
import pytest
from hyperbolic.examples import VANISHING, mixed_table, random_tree, rare_class, tree_of
from hypothesis import given
from hypothesis import strategies as st
from imported import library
from scipy.special import logit

from treecore import CARTClassifier, CARTRegressor, RandomForestClassifier, load, save
from treecore.hyperbolic import embed, monotonic_tree

X, Y = rare_class()
TREE = CARTClassifier(min_samples_leaf=25).fit(X, Y)


def smoothed(weights, root, smoothing):
    """Exact probabilities, once each class that the root has adds ``smoothing`` at its rates."""
    added = Fraction(smoothing) * int(np.count_nonzero(root)) / int(sum(root))
    totals = [int(own) + added * int(base) for own, base in zip(weights, root, strict=True)]
    return [one / sum(totals) for one in totals]


def odds_ratios(weights, root, smoothing):
    rates = smoothed(root, root, 0)
    if not sum(weights):
        return [1]
    return [
        1 if not 0 < rate < 1 else np.inf if p == 1 else p / (1 - p) * (1 - rate) / rate
        for p, rate in zip(smoothed(weights, root, smoothing), rates, strict=True)
    ]


@VANISHING
@given(seed=st.integers(0, 10**6), n_classes=st.integers(2, 4), smoothing=st.sampled_from([0, 0.5]))
def test_against_exact_odds(seed, n_classes, smoothing):
    left, right, weights = random_tree(seed, n_classes)
    tree = tree_of(left, right, weights)
    model = monotonic_tree(tree, smoothing=smoothing, center="prior")
    ratios = [odds_ratios(one, weights[0], smoothing) for one in weights]
    most = [max(one) for one in ratios]
    expected = np.log([float(most[node]) for node in model.node_ids])
    np.testing.assert_allclose(model.confidence, expected, atol=1e-12)
    for node, group in zip(model.node_ids[1:], model._group[1:], strict=True):
        assert ratios[node][group] == most[node]

    rows = np.random.default_rng(seed).normal(size=(50, tree.n_features))
    paths = tree.decision_path(rows).tolil().rows
    answering = [max(tree.source_ids[path], key=most.__getitem__) for path in paths]
    assert model.node_ids[model.apply(rows)].tolist() == answering
    shares = [smoothed(weights[node], weights[0], smoothing) for node in answering]
    np.testing.assert_allclose(model.predict_proba(rows), np.array(shares, dtype=float))


def test_a_rare_class_vanishes_with_a_warning_and_the_prior_keeps_it():
    assert 0.02 < (Y == "ill").mean() < 0.04 and "ill" in TREE.predict(X)
    with pytest.warns(UserWarning, match="monotonic tree: 'ill'.*center=\"prior\"") as caught:
        even = embed(TREE)
    assert [one.filename for one in caught] == [__file__]
    assert "ill" not in even.model.predict(X)
    assert "It never predicts “ill”" in even.to_svg(legend=False)

    prior = embed(TREE, center="prior")
    model = prior.model
    assert model.center == "prior" and prior.disks[0].points[0] == 0
    assert "ill" in model.predict(X) and "never predicts" not in prior.to_svg()
    shift = logit(model.value[:, 0]) - logit((Y == "ill").mean())
    np.testing.assert_allclose(model.confidence, abs(shift), atol=1e-9)
    assert (model._group[1:] == (shift[1:] < 0)).all()
    assert set(model._group[model.strongest(2)]) == {0, 1}
    assert model.agreement() == pytest.approx(model.agreement(X))


def test_rules_name_the_class_that_is_predicted():
    model = monotonic_tree(TREE, center="prior")
    assert (model._group != model.value.argmax(axis=1)).any()
    for rule, shares in zip(model.rules(), model.value, strict=True):
        assert f"-> {str(model.classes_[shares.argmax()])!r}, p = {shares.max():.4g}" in rule


def test_two_even_classes_have_the_same_tree_from_either_center():
    table, score = mixed_table()
    tree = CARTClassifier().fit(table, score > np.median(score))
    even, prior = (monotonic_tree(tree, center=center) for center in ("even", "prior"))
    assert (even.node_ids == prior.node_ids).all()
    np.testing.assert_allclose(even.confidence, prior.confidence, atol=1e-12)


@pytest.mark.parametrize("rows", [(), (X, Y)])
def test_a_forest_warns_too(rows):
    forest = RandomForestClassifier(7, min_samples_leaf=25, max_features=None, random_state=0)
    with pytest.warns(UserWarning, match="vanish from .*: 'ill'"):
        svg = embed(forest.fit(X, Y), *rows).to_svg()
    assert "“ill”" in svg and "1 class lost" in svg and "center=" in svg
    prior = embed(forest, *rows, center="prior")
    assert all(disk.confidence[0] == 0 for disk in prior.disks)
    assert "ill" in prior.model.predict(X)


def test_a_booster_is_judged_on_the_rows():
    booster = library("lightgbm").LGBMClassifier(n_estimators=30, min_child_samples=40, verbose=-1)
    with pytest.warns(UserWarning, match="predictions for X: 'ill'"):
        monotonic_tree(booster.fit(X, Y), X, Y)
    assert "ill" in monotonic_tree(booster, X, Y, center="prior").predict(X)


def test_a_class_that_the_source_never_predicts_is_not_missed():
    stump = CARTClassifier(max_depth=1, min_samples_leaf=1000).fit(X, Y)
    with warnings.catch_warnings(action="error"):
        assert set(monotonic_tree(stump).predict(X)) == set(stump.predict(X)) == {"well"}


def test_the_center_and_the_agreement_are_stored(tmp_path):
    model = monotonic_tree(
        RandomForestClassifier(2, random_state=0).fit(X, Y), X, Y, center="prior"
    )
    save(model, tmp_path / "model")
    for other in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert (other.predict_proba(X) == model.predict_proba(X)).all()
        assert embed(other).to_svg() == embed(model).to_svg()
    state = model._to_state()
    for change in ({"agreement": "high"}, {"lost": np.array([2])}):
        with pytest.raises(ValueError, match="A monotonic model"):
            model._from_state(state | {"fidelity": state["fidelity"] | change})


def test_means_are_measured_from_the_root_anyway():
    tree = CARTRegressor(max_depth=3).fit(X, X[:, 0])
    assert embed(tree, center="prior").to_svg() == embed(tree).to_svg()


def test_one_class_stays_at_the_center():
    model = monotonic_tree(CARTClassifier().fit(X, ["only"] * len(X)), center="prior")
    assert model.confidence.tolist() == [0] and model.predict_proba(X[:1]).tolist() == [[1]]


def test_bad_centers_are_named():
    with pytest.raises(ValueError, match=r"center must be.*'prior'"):
        embed(TREE, center="base")
    with pytest.raises(ValueError, match="already monotonic"):
        embed(monotonic_tree(TREE, center="prior"), center="prior")
