"""Probabilities of columns in the estimators, and the search over kinds of splits."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from treecore import load, save
from treecore.ntk import (
    KernelGradientDescent,
    SoftTreeEnsembleRegressor,
    TreeNTK,
    TreeNTKClassifier,
    TreeNTKClassifierCV,
    TreeNTKRegressor,
    TreeNTKRegressorCV,
    tree_ntk,
)

X = np.random.default_rng(0).normal(size=(60, 3))
Y = np.sign(X[:, 0]) + X[:, 2] / 4
FRAME = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "c": np.resize(list("ppqr"), 60)})
SHARES = [3, 0, 1]
GRID = {"depths": [1, 3], "hardnesses": [0.5, 4]}
MODELS = [
    TreeNTKRegressor(splits="axis"),
    TreeNTKClassifier(splits="axis-init"),
    TreeNTKRegressorCV(splits=("oblique", "axis"), **GRID),
    SoftTreeEnsembleRegressor(n_trees=8, splits="axis", n_epochs=2, random_state=0),
]


def fitted(model, probabilities, table=FRAME):
    return clone(model).set_params(feature_probabilities=probabilities).fit(table, Y > 0)


def scores(model):
    return getattr(model, "decision_function", model.predict)(FRAME)


@pytest.mark.parametrize("solver", ["cholesky", "cg", "nystrom"])
@pytest.mark.parametrize("splits", ["axis", "axis-init"])
def test_every_solver_matches_dense_algebra(solver, splits):
    options = {"splits": splits, "feature_probabilities": SHARES, "bias_scale": 1}
    model = TreeNTKRegressor(ridge=0.1, scaling=None, solver=solver, tol=1e-11, **options)
    mean, deviation = model.fit(X[:40], Y[:40]).predict(X, return_std=True)
    K = tree_ntk(X, X[:40], normalize=True, **options)
    solved = np.linalg.solve(K[:40] + 0.1 * np.eye(40), K.T).T
    assert_allclose(mean, solved @ (Y[:40] - Y[:40].mean()) + Y[:40].mean(), atol=1e-6)
    assert_allclose((deviation / model.amplitude_) ** 2, 1 - (solved * K).sum(1), atol=1e-6)


@given(st.lists(st.sampled_from([0, 0.5, 2]), min_size=3, max_size=3).filter(any))
def test_features_that_are_never_drawn_are_not_read(shares):
    drawn = np.flatnonzero(shares)
    kernel = TreeNTK(splits="axis", bias_scale=1, feature_probabilities=np.take(shares, drawn))
    expected = kernel(X[:, drawn], eval_gradient=True)
    kernel.set_params(feature_probabilities=shares)
    wild = np.where(shares, X, 1e300)
    for got, wanted in zip(kernel(wild, eval_gradient=True), expected, strict=True):
        assert_array_equal(got, wanted)
    assert_allclose(kernel.diag(wild), expected[0].diagonal())


@pytest.mark.parametrize("scaling", ["auto", None])
def test_features_share_a_column_as_they_share_the_rows(scaling):
    table = pd.DataFrame(
        {
            "number": [1, 2, 3, 4, None],
            "text": ["p", "p", "q", "r", None],
            "pair": ["u", "v", "v", "v", "v"],
            "flag": [7, 7, None, None, None],
        }
    )
    model = TreeNTKRegressor(splits="axis", feature_probabilities=[1, 2, 3, 4], scaling=scaling)
    model.fit(table, np.arange(5), sample_weight=[1, 1, 1, 3, 2])
    shares = 10 * np.array(model._kernel.feature_shares(model._encoder.n_features))
    expected = {"number": 6 / 8, "number is missing": 2 / 8, "pair=v": 3}
    expected |= {"text=p": 4 / 8, "text=q": 2 / 8, "text=r": 6 / 8, "text is missing": 4 / 8}
    expected |= {"flag": 0 if scaling else 1, "flag is missing": 4 if scaling else 3}
    assert dict(zip(model._encoder.feature_names(), shares, strict=True)) == pytest.approx(expected)


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_names_are_matched_and_survive_a_file(model, tmp_path):
    expected = scores(fitted(model, np.array(SHARES)))
    assert not np.allclose(expected, scores(fitted(model, None)))
    assert_array_equal(scores(fitted(model, {"c": 1, "a": 3})), expected)
    named = fitted(model, pd.Series([1, 3, 0], ["c", "a", "b"]))
    save(named, tmp_path / "model")
    for again in (named, load(tmp_path / "model"), pickle.loads(pickle.dumps(named))):
        assert_array_equal(scores(again), expected)
        assert_array_equal(scores(again.fit(FRAME, Y > 0)), expected)


def test_integer_keys_are_labels_if_the_table_has_some():
    expected = fitted(MODELS[0], SHARES, X).predict(X)
    assert_array_equal(fitted(MODELS[0], {2: 1, 0: 3}, X).predict(X), expected)
    table = pd.DataFrame(X, columns=[2, 0, 1])
    assert_allclose(fitted(MODELS[0], {2: 3, 1: 1}, table).predict(table), expected)


@pytest.mark.parametrize(
    ("probabilities", "table", "message"),
    [
        ([1, 1, 1, 1, 1], FRAME, "3 numbers, one for each column"),
        ([0, 0, 0], FRAME, "positive"),
        ([1, -1, 1], FRAME, "Each of"),
        ({"a": np.nan}, FRAME, "Each of"),
        ("auto", FRAME, "a sequence"),
        ({"a": 1, "d": 1}, FRAME, "names 'd'"),
        (pd.Series(SHARES), FRAME, "names 0"),
        (pd.Series(SHARES, list("aba")), FRAME, "'a' twice"),
        (pd.Series(SHARES, list("abc")), X, "X has no names"),
    ],
)
def test_bad_probabilities_are_named(probabilities, table, message):
    for model in MODELS:
        with pytest.raises(ValueError, match=message):
            fitted(model, probabilities, table)


def test_splits_that_draw_nothing_refuse_probabilities():
    for model in (
        TreeNTKRegressor(),
        TreeNTKRegressor(splits="axis", shape="subsets"),
        TreeNTKRegressorCV(splits=["oblique"]),
        SoftTreeEnsembleRegressor(),
    ):
        with pytest.raises(ValueError, match="needs axis splits"):
            fitted(model, SHARES)
    with pytest.raises(ValueError, match="needs axis splits"):
        TreeNTK(feature_probabilities=SHARES)(X)
    with pytest.raises(ValueError, match="names 'a'"):
        TreeNTK(splits="axis", feature_probabilities=pd.Series(SHARES, list("abc")))(X)


def test_finite_ensembles_and_their_limit_draw_alike():
    options = {"splits": "axis", "bias_scale": 1, "feature_probabilities": SHARES}
    model = SoftTreeEnsembleRegressor(n_trees=1000, n_epochs=0, scaling=None, **options)
    model.set_params(random_state=0, warm_start=True).fit(X, Y)
    assert_allclose(np.bincount(model.split_features_.ravel()) / 7000, [0.75, 0, 0.25], atol=0.02)
    assert_array_equal(model.empirical_ntk(X[:4], initial=True), model.empirical_ntk(X[:4]))
    model.fit(X, Y)
    with pytest.raises(ValueError, match="warm_start needs the feature_probabilities"):
        model.set_params(feature_probabilities=None).fit(X, Y)

    limit = KernelGradientDescent(TreeNTK(**options)).fit(X, Y)
    assert_allclose(limit.eigenvalues_[0], np.linalg.eigvalsh(tree_ntk(X, **options))[-1])
    assert_array_equal(*(limit.predict(rows, 10, return_std=True) for rows in (X, X * [1, 5, 1])))


@pytest.mark.parametrize(
    ("tuned", "plain"),
    [(TreeNTKRegressorCV, TreeNTKRegressor), (TreeNTKClassifierCV, TreeNTKClassifier)],
)
@pytest.mark.parametrize(("best", "y"), [("axis", X[:, 0] > 0), ("oblique", X[:, 0] > X[:, 1])])
def test_the_search_over_splits_is_that_of_each_kind(tuned, plain, best, y):
    options = {"axis": {"feature_probabilities": SHARES}, "oblique": {}}
    model = tuned(splits=list(options), feature_probabilities=SHARES, **GRID).fit(FRAME, y)
    assert model.splits_ == best
    for kind, own in options.items():
        alone = tuned(splits=kind, **own, **GRID).fit(FRAME, y)
        assert alone.splits_ == kind
        for name, column in alone.cv_results_.items():
            assert_array_equal(model.cv_results_[name][model.cv_results_["splits"] == kind], column)
    chosen = {"depth": model.depth_, "hardness": model.hardness_, "ridge": model.ridge_}
    assert_array_equal(
        scores(plain(splits=best, **chosen, **options[best]).fit(FRAME, y)), scores(model)
    )


@pytest.mark.parametrize("splits", [[], None, ["axis", "round"], [["axis"]]])
def test_bad_splits_are_named(splits):
    with pytest.raises(ValueError, match=r"^splits must be"):
        TreeNTKRegressorCV(splits=splits).fit(X, Y)
