"""Text, dates and missing cells in Reconstruction Trees."""

import datetime as dt

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from woods.reference import mixed_table

import treecore
from treecore.woods import ReconstructionTrees

TABLE, GROUPS = mixed_table(300)
JOBS = np.array(["cook", "nurse", "pilot"])


def fit(X, targets=None, **options):
    quick = {"n_trees": 12, "max_depth": 3, "learning_rate": 0.5, "random_state": 0}
    return ReconstructionTrees(**quick | options).fit(X, targets=targets)


@pytest.mark.parametrize("loss", ["log_loss", "squared_error"])
def test_categories_act_as_indicators_that_have_no_loss_where_missing(loss):
    rng = np.random.default_rng(0)
    codes = np.where(rng.random((200, 2)) < 0.2, np.nan, rng.integers(4, size=(200, 2)))
    columns = [
        np.where(column >= 0, column == code, np.nan) for column in codes.T for code in range(4)
    ]
    ours = fit(codes, loss=loss, categorical_features=[0, 1])
    plain = fit(indicators := np.column_stack(columns), loss=loss)
    assert_allclose(ours.history_["train"], plain.history_["train"], rtol=1e-10)
    assert_allclose(ours.score(codes), plain.score(indicators), rtol=1e-10)
    assert_allclose(ours.feature_importances_, plain.feature_importances_.reshape(2, 4).sum(axis=1))
    likeliest = plain.reconstruct(indicators).reshape(-1, 2, 4).argmax(axis=2)
    assert_array_equal(ours.reconstruct(codes), likeliest)


def test_the_table_comes_back_in_its_own_terms_with_its_gaps_filled():
    model = fit(TABLE)
    pay, job, since, flies = (made := model.reconstruct(TABLE)).T
    assert model.output_names_ == [
        "pay",
        "job=cook",
        "since",
        "flies=yes",
        "job=nurse",
        "job=pilot",
    ]
    assert_array_equal(job, JOBS[GROUPS])
    assert_array_equal(flies, TABLE["flies"])
    assert_allclose(pay.astype(float), 1e4 * (2 + GROUPS), atol=3000)
    assert {type(date) for date in since} == {dt.datetime}
    # The l1 penalty leaves a little of the 100 days between groups.
    assert abs(pd.to_datetime(since) - TABLE["since"]).max() < pd.Timedelta(days=10)
    assert_array_equal(model.inverse_transform(model.transform(TABLE))[:, 1], made[:, 1])


def test_a_date_does_not_drown_the_other_columns():
    rng = np.random.default_rng(0)
    days = rng.integers(1000, size=300).astype("datetime64[D]").astype("datetime64[us]")
    X = pd.DataFrame({"size": rng.normal(size=300), "day": days})
    made = fit(X, n_trees=30).reconstruct(X)
    for column, given in zip(made.T, (X["size"], days.astype(float)), strict=True):
        assert np.mean((column - given) ** 2) < 0.05 * np.var(given)


def test_the_trees_apply_to_the_codes_and_hold_their_training_rows():
    X = TABLE[["job", "flies"]].assign(many=[f"n{i * i % 101}" for i in range(300)])
    X["gappy"] = np.where(GROUPS == 1, None, "x")
    model = fit(X, np.column_stack([GROUPS, X["job"].isna(), X["many"] == "n1"]), max_bins=8)
    codes = np.column_stack(
        [
            X[name].map({one: i for i, one in enumerate(model.categories_[j])})
            for j, name in enumerate(X)
        ]
    )
    assert_array_equal(model.apply(X).T, [tree.apply(codes) for tree in model.trees_])
    for tree in model.trees_:
        assert_array_equal(tree.decision_path(codes).sum(axis=0).A1, tree.n_node_samples)
        assert set(tree.categories) == set(np.flatnonzero(tree.children_left >= 0))
    assert " in {" in treecore.export_text(model.trees_[0])


def test_an_unseen_level_goes_with_the_rest_and_has_no_loss():
    model, new = fit(pd.DataFrame({"job": JOBS[GROUPS]})), pd.DataFrame({"job": ["spy", "cook"]})
    assert model.loss_ == "log_loss"
    assert model.score(new[:1]) == 0
    assert model.score(new) == model.score(new[1:]) / 2 < 0
    leftmost = [np.argmin(tree.children_left) for tree in model.trees_]
    assert model.apply(new)[0].tolist() == leftmost


def test_columns_of_one_level_or_none_come_back_so():
    X = pd.DataFrame({"one": "x", "none": pd.Categorical([None] * 20), "n": np.arange(20.0)})
    model = fit(X)
    assert model.reconstruct(X)[0, :2].tolist() == ["x", None]
    with pytest.warns(UserWarning, match="column 'one'.*unseen"):
        assert model.score(X.assign(one="y", none="z")) == model.score(X)


def test_targets_and_validation_rows_may_be_tables_too():
    (held, groups), X = mixed_table(50, seed=1), TABLE[["since", "pay"]]
    model = ReconstructionTrees(n_trees=9, random_state=0)
    model.fit(X, targets=TABLE["job"], X_val=held[list(X)], targets_val=held["job"])
    assert_array_equal(model.reconstruct(held[list(X)])[:, 0], JOBS[groups])
    loss = -model.score(held[list(X)], targets=held["job"])
    assert_allclose(loss, model.history_["validation"].min(), rtol=1e-12)

    held.loc[0, "job"] = "spy"
    loss = -model.fit(TABLE, X_val=held).score(held)
    assert_allclose(loss, model.history_["validation"].min(), rtol=1e-12)
    with pytest.raises(ValueError, match=r"categories in column 'job'.*Pass targets"):
        fit(TABLE, GROUPS).score(TABLE)


def test_a_series_of_targets_keeps_its_type():
    grades = pd.Series(np.array([10, 20, 70])[GROUPS], dtype="category")
    assert_array_equal(fit(TABLE, grades).reconstruct(TABLE)[:, 0], grades)
