"""LogisticBoost's history, held-out rows and class weights."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import make_classification
from sklearn.metrics import log_loss
from sklearn.utils.class_weight import compute_sample_weight

from treecore import LogisticBoostClassifier, import_trees, load, save
from treecore._core.options import draw_seed
from treecore._core.training import hold_out_by_class
from treecore.hyperbolic import embed, monotonic_tree

WEIGHTS = np.random.default_rng(0).exponential(size=300)
two_and_three_classes = pytest.mark.parametrize("n_classes", [2, 3])


def parts(n_classes=2):
    """300 rows to train on and 200 to validate on. They are noisy, and the first class is rare."""
    shares = [0.15, 0.35][: n_classes - 1]
    X, y = make_classification(
        500, 6, n_informative=4, n_classes=n_classes, weights=shares, flip_y=0.2, random_state=0
    )
    return X[:300], y[:300], {"X_val": X[300:], "y_val": y[300:]}


def booster(n_estimators=6, **options):
    return LogisticBoostClassifier(n_estimators, max_leaf_nodes=6, **options)


def staged_losses(model, X, y, weights=None):
    return [log_loss(y, proba, sample_weight=weights) for proba in model.staged_predict_proba(X)]


def assert_same(model, other, X):
    np.testing.assert_allclose(model.decision_function(X), other.decision_function(X), atol=1e-10)
    assert list(model.history_) == list(other.history_)
    for name, column in model.history_.items():
        np.testing.assert_allclose(column, other.history_[name], rtol=1e-10)


@two_and_three_classes
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["even", "weighted"])
def test_the_history_is_the_log_loss_of_each_stage(n_classes, weights):
    X, y, held = parts(n_classes)
    plain = booster().fit(X, y, weights)
    assert list(plain.history_) == ["n_trees", "train"]
    history = booster(n_iter_no_change=None).fit(X, y, weights, **held).history_
    assert history["n_trees"].tolist() == [k * (1 if n_classes == 2 else 3) for k in range(1, 7)]
    assert (history["train"] == plain.history_["train"]).all()
    np.testing.assert_allclose(history["train"], staged_losses(plain, X, y, weights), rtol=1e-12)
    np.testing.assert_allclose(history["validation"], staged_losses(plain, *held.values()), 1e-12)


@two_and_three_classes
@pytest.mark.parametrize("patience", [1, 4, None])
def test_the_rounds_up_to_the_lowest_loss_are_kept(n_classes, patience):
    X, y, held = parts(n_classes)
    losses = staged_losses(booster(20).fit(X, y), *held.values())
    stalls = (n for n in range(1, 21) if n - 1 - np.argmin(losses[:n]) == patience)
    n_grown = next(stalls, 20)
    n_kept = int(np.argmin(losses[:n_grown])) + 1
    assert n_kept < n_grown and (n_grown < 20) == (patience is not None)

    model = booster(20, n_iter_no_change=patience).fit(X, y, **held)
    short = booster(n_kept).fit(X, y)
    assert len(model.history_["validation"]) == n_grown
    assert len(list(model.staged_predict(X))) == n_kept
    assert (model.predict_proba(X) == short.predict_proba(X)).all()
    for name in ("weights", "edges", "confidences"):
        assert (vars(model)[f"estimator_{name}_"] == vars(short)[f"estimator_{name}_"]).all()
    assert (model.feature_importances_ == short.feature_importances_).all()


def test_a_model_that_was_cut_back_imports_embeds_and_saves(tmp_path):
    X, y, held = parts()
    model = booster(40).fit(X, y, **held)
    short = booster(len(model.estimators_)).fit(X, y)
    assert len(model.estimators_) < model.history_["n_trees"][-1]
    assert (import_trees(model).predict_raw(X) == import_trees(short).predict_raw(X)).all()
    assert (monotonic_tree(model).predict(X) == monotonic_tree(short).predict(X)).all()
    assert len(embed(model).disks) == len(model.estimators_)
    save(model, tmp_path / "model")
    for other in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_same(other, model, X)


@two_and_three_classes
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_fraction_holds_out_rows_with_their_weights(n_classes, form):
    X, y, _ = parts(n_classes)
    options = {"min_samples_leaf": 0.05, "max_features": 4, "random_state": 3}
    model = booster(validation_fraction=0.3, **options).fit(form(X), y, WEIGHTS)
    kept, held = hold_out_by_class(y, 0.3, np.random.default_rng(draw_seed(3)))
    plain = booster(**options).fit(form(X[kept]), y[kept], WEIGHTS[kept])
    for name, rows in (("train", kept), ("validation", held)):
        expected = staged_losses(plain, X[rows], y[rows], WEIGHTS[rows])
        np.testing.assert_allclose(model.history_[name], expected, rtol=1e-12)


def test_the_held_out_rows_follow_the_seed_and_ignore_rows_of_no_weight():
    X, y, _ = parts()
    present = WEIGHTS > 0.3
    model = booster(validation_fraction=0.2, random_state=0).fit(X, y, present)
    same, other = (
        booster(validation_fraction=0.2, random_state=seed).fit(X[present], y[present])
        for seed in (0, 1)
    )
    assert_same(model, same, X)
    assert model.history_["validation"][0] != other.history_["validation"][0]


def test_given_rows_replace_the_fraction_and_a_refit_forgets_them():
    X, y, held = parts()
    model = booster(validation_fraction=0.5).fit(X, y, **held)
    assert_same(model, booster().fit(X, y, **held), X)
    assert_same(model.set_params(validation_fraction=None).fit(X, y), booster().fit(X, y), X)


def test_a_class_of_one_row_is_trained_on():
    X, y, _ = parts()
    X[0], y[0] = 50, 2
    for seed in range(5):
        model = booster(validation_fraction=0.9, random_state=seed).fit(X, y)
        assert model.estimators_[2].predict(X[:1]).tolist() == [True]


def test_one_class_has_no_loss():
    X, *_ = parts()
    history = booster(validation_fraction=0.2).fit(X, ["only"] * 300).history_
    assert history["train"].tolist() == history["validation"].tolist() == [0]


def test_validation_rows_are_any_table_and_need_not_hold_every_class():
    X, y, _ = parts(3)
    frame = pd.DataFrame(
        {"number": X[:, 0], "text": np.array(list("abc"))[(y + (X[:, 1] > 1)) % 3]}
    )
    labels = np.array(["x", "y", "z"])[y]
    X_val = pd.DataFrame({"number": [np.nan, 1, 2], "text": ["b", "new", None]})
    model = booster().fit(frame, labels, X_val=X_val, y_val=pd.Series(["z", "y", "z"]))
    stages = booster().fit(frame, labels).staged_predict_proba(X_val)
    expected = [-np.log(proba[[0, 1, 2], [2, 1, 2]]).mean() for proba in stages]
    np.testing.assert_allclose(model.history_["validation"], expected, rtol=1e-12)

    dense, packed = (
        booster().fit(X, y, X_val=form(X[:50]), y_val=y[:50] * 1.0)
        for form in (np.asarray, sparse.coo_array)
    )
    assert_same(dense, packed, X)


@pytest.mark.parametrize(
    ("held", "message"),
    [
        ({"X_val": np.ones((2, 6))}, "X_val was given without y_val"),
        ({"y_val": [0, 1]}, "y_val was given without X_val"),
        ({"X_val": np.ones((2, 5)), "y_val": [0, 1]}, "X_val.* 5 features"),
        ({"X_val": np.ones((0, 6)), "y_val": []}, "X_val.* is empty"),
        ({"X_val": np.ones((2, 6)), "y_val": [0, 1, 1]}, "y_val.* 2 rows and 3"),
        ({"X_val": np.ones((2, 6)), "y_val": [0, 7]}, "y_val holds 7, but"),
        ({"X_val": np.ones((2, 6)), "y_val": [0, np.nan]}, "y_val.* NaN"),
        ({"X_val": np.ones((2, 6)), "y_val": [0, 0]}, "class_weight is 0 for every label of y_val"),
    ],
)
def test_bad_validation_rows_are_named_and_leave_no_state(held, message):
    model = booster(class_weight={0: 0})
    with pytest.raises(ValueError, match=message):
        model.fit(*parts()[:2], **held)
    assert not hasattr(model, "classes_")


@two_and_three_classes
@pytest.mark.parametrize("fraction", [None, 0.25])
@pytest.mark.parametrize("option", [{0: 5, 1: 0.5}, {0: 0}, "balanced"], ids=str)
def test_class_weights_are_sample_weights(n_classes, fraction, option):
    X, y, _ = parts(n_classes)
    if option == "balanced":
        factors = WEIGHTS.sum() / n_classes / np.bincount(y, WEIGHTS)[y]
    else:
        factors = np.array([option.get(label, 1) for label in y])
    options = {"validation_fraction": fraction, "random_state": 0}
    model = booster(class_weight=option, **options).fit(X, y, WEIGHTS)
    assert_same(model, booster(**options).fit(X, y, WEIGHTS * factors), X)


@pytest.mark.parametrize("option", [{0: 5, 1: 0.5}, "balanced"], ids=str)
def test_class_weights_weigh_the_given_validation_rows(option):
    X, y, held = parts()
    plain = booster(class_weight=option).fit(X, y, WEIGHTS)
    expected = staged_losses(plain, *held.values(), compute_sample_weight(option, held["y_val"]))
    model = booster(class_weight=option).fit(X, y, WEIGHTS, **held)
    np.testing.assert_allclose(model.history_["validation"], expected, rtol=1e-12)


def test_a_model_from_before_the_history_has_an_empty_one():
    model = load(Path(__file__).parents[1] / "io/saved/v1/LogisticBoostClassifier.treecore")
    assert {name: len(one) for name, one in model.history_.items()} == {"n_trees": 0, "train": 0}
