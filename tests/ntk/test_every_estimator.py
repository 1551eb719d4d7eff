"""What all estimators of the family must do: scikit-learn's checks, raw tables, saved state."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.datasets import load_iris
from sklearn.utils.estimator_checks import parametrize_with_checks

from treecore import CARTClassifier, load, ntk, save

GRID = {"depths": (1, 3), "hardnesses": (2.0,)}
SOFT = {"n_trees": 16, "random_state": 0}
CLASSIFIERS = [
    ntk.TreeNTKClassifier(),
    ntk.TreeMKLClassifier(max_order=2),
    ntk.InfiniteForestClassifier(),
    ntk.SoftTreeEnsembleClassifier(**SOFT),
]
VARIANTS = [
    ntk.TreeNTKRegressor(solver="cg", ridge=0.1, tol=1e-12),
    ntk.TreeNTKRegressor(solver="nystrom", ridge=0.1),
    ntk.TreeNTKClassifier(ridge=0.1),
    ntk.SoftTreeEnsembleRegressor(optimizer="gd", splits="axis", **SOFT),
]
OTHERS = [
    *VARIANTS,
    ntk.TreeNTKRegressor(),
    ntk.InfiniteForestRegressor(),
    ntk.TreeNTKClassifierCV(**GRID),
    ntk.TreeNTKRegressorCV(**GRID),
    ntk.SoftTreeEnsembleRegressor(dtype="float32", **SOFT),
    ntk.KernelGradientDescent(ridge=1e-3),
]
HALVES = np.repeat([0, 1], 20)
# Where else the damage to an attribute may show first.
SEEN_THROUGH = {
    "X_fit_": ["dual_coef_", "Y contains NaN"],
    "eigenvalues_": ["eigenvectors_"],
    "kernel_": ["^kernel must"],
}


def waivers(estimator):
    options = estimator.get_params()
    if options.get("ridge") == "auto":
        reason = "leaving out a row of weight 2 is not leaving out one of two copies"
    elif options.get("optimizer") == "adam":
        reason = "copies of a row fall into different batches"
    else:
        return {}
    return {f"check_sample_weight_equivalence_on_{x}_data": reason for x in ("dense", "sparse")}


# tests/contract checks every estimator with its default options.
@parametrize_with_checks(VARIANTS, expected_failed_checks=waivers)
@pytest.mark.slow
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.fixture(params=CLASSIFIERS, ids=lambda model: type(model).__name__)
def classifier(request):
    return clone(request.param)


@pytest.mark.parametrize(
    "x",
    [
        1_700_000_000 + np.arange(40),
        np.arange(40) * 1e-9,
        np.arange(40) * 1e40,
        np.where(HALVES, np.nan, 5),
        pd.array([None if half else True for half in HALVES], dtype="boolean"),
        np.datetime64("2020-01-01") + np.arange(40).astype("m8[D]"),
        (np.datetime64("2020-01-01") + np.arange(40).astype("m8[D]")).astype(str),
        np.where(HALVES, None, "a"),
        np.where(HALVES, "b", "a"),
    ],
    ids=range(9),
)
def test_columns_of_any_kind(classifier, x):
    X, y = pd.DataFrame({"x": x, "empty": np.nan}), np.array(["no", "yes"])[HALVES]
    assert classifier.fit(X, y).score(X, y) == 1


def test_text_gives_one_model_from_any_library(classifier):
    text, y = list("abcd") * 10, [0, 1] * 20
    frames = [
        pd.DataFrame({"t": text}),
        pd.DataFrame({"t": pd.Categorical(text, list("dbca"))}),
        pl.DataFrame({"t": text}),
    ]
    first, *others = (clone(classifier).fit(X, y).decision_function(X) for X in frames)
    assert_array_equal(first > 0, y)
    for other in others:
        assert_array_equal(other, first)


def test_many_levels():
    levels = np.repeat(np.arange(300), 20)
    X = pd.DataFrame({"level": [f"level {level}" for level in levels]})
    assert ntk.TreeNTKClassifier().fit(X, levels % 2).score(X, levels % 2) == 1


def test_a_column_of_unique_text_does_not_widen_the_table():
    X = pd.DataFrame({"id": [f"row {i}" for i in range(1100)], "x": np.arange(1100) % 2})
    with pytest.warns(UserWarning, match="'id'"):
        model = ntk.TreeNTKClassifier().fit(X, X["x"])
    assert model.X_fit_.shape[1] == 3 and model.score(X, X["x"]) == 1


def test_unseen_levels_and_new_gaps_are_the_mean():
    X = pd.DataFrame({"x": np.arange(39.0), "three": list("abc") * 13, "two": list("pqq") * 13})
    model = ntk.TreeNTKRegressor().fit(X, np.sin(X["x"]))
    unknown = pd.DataFrame({"x": [np.nan, 19], "three": ["new", None], "two": [None, "new"]})
    centre = ntk.tree_ntk(0 * model.X_fit_[:1], model.X_fit_, bias_scale=1, normalize=True)
    assert_allclose(model.predict(unknown), (centre @ model.dual_coef_ + model.intercept_)[0, 0])
    assert_allclose((model.X_fit_**2).sum(axis=1).mean(), 1)


def test_layouts_and_one_class(classifier):
    X, y = load_iris(return_X_y=True)
    X, y = X[::3].copy(), y[::3]
    X.flags.writeable = False
    expected = clone(classifier).fit(X, y).decision_function(X)
    for layout in (np.asfortranarray(X), np.repeat(X, 2, axis=1)[:, ::2], sparse.csr_array(X)):
        assert_allclose(classifier.fit(layout, y).decision_function(layout), expected, atol=1e-3)
    assert_array_equal(classifier.fit(X, ["only"] * 50).predict(X), "only")
    with pytest.raises(ValueError, match="infinity in column 2"):
        classifier.predict([[0, 0, np.inf, 0]])


def test_a_fitted_tree_names_the_callers_columns():
    X = pd.DataFrame({"kind": list("abcd") * 10, "x": np.arange(40.0)})
    options = {"splits": "axis", "shape": CARTClassifier().fit(X, HALVES).tree_}
    assert ntk.TreeNTKClassifier(**options).fit(X, HALVES).score(X, HALVES) == 1
    options["shape"] = CARTClassifier().fit(X, [0, 1] * 20).tree_
    with pytest.raises(ValueError, match="column 'kind'"):
        ntk.TreeNTKClassifier(**options).fit(X, HALVES)


@pytest.mark.parametrize("model", CLASSIFIERS + OTHERS, ids=lambda model: type(model).__name__)
class TestFittedState:
    def test_files_and_pickles_predict_the_same(self, model, tmp_path):
        X, y = load_iris(return_X_y=True, as_frame=True)
        if hasattr(model, "categorical_features"):
            X = X.assign(kind=["a", "b", None, "c", "a"] * 30)
        model = clone(model).fit(X[::3], y[::3])
        save(model, tmp_path / "model")
        method = "decision_function" if is_classifier(model) else "predict"
        for copy in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
            assert_array_equal(getattr(copy, method)(X), getattr(model, method)(X))

    def test_replaced_attributes_get_an_error(self, model):
        X, y = load_iris(return_X_y=True)
        model = clone(model).fit(X[::3], y[::3])
        expected = model.predict(X)
        only_reports = {"cv_results_", "depth_", "hardness_", "validation_curve_"}
        for name in vars(model).keys() - model.get_params().keys() - only_reports:
            if (value := getattr(model, name)) is None:
                continue
            spoilt = [None, "text"]
            if isinstance(value, np.ndarray):
                spoilt += [value[:0], value[None], np.concatenate([value, value[:1]])]
                if name not in ("classes_", "loss_curve_", "_variance_factors"):
                    spoilt += [value * np.nan, value.astype(np.float16)]
            named = "|".join([name, *SEEN_THROUGH.get(name, ())])
            for replacement in spoilt:
                setattr(model, name, replacement)
                with pytest.raises(ValueError, match=named):
                    model.predict(X)
            setattr(model, name, np.asfortranarray(value) if np.ndim(spoilt[-1]) > 1 else value)
        assert_allclose(model.predict(X), expected, atol=1e-9)
