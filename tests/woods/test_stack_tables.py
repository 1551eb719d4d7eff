"""Text, dates and missing cells under a stack."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from woods.reference import mixed_table, random_rows

import treecore
from treecore.woods import (
    DeepWoods,
    DeepWoodsClassifier,
    ReconstructionTrees,
    RestrictedBoltzmannForest,
)

TABLE, GROUPS = mixed_table(90)


def forest(**options):
    return RestrictedBoltzmannForest(n_trees=4, depth=1, n_epochs=3, **options)


def fit(X, *layers, **options):
    return DeepWoods(list(layers) or None, random_state=0, **options).fit(X)


def by_hand(X):
    """The features that TABLE stands for, before they are scaled."""
    known = X["job"].isin(TABLE["job"].dropna())
    jobs = TABLE["job"].value_counts(normalize=True)
    job = {name: (1.0 * (X["job"] == name)).where(known, jobs[name]) for name in jobs.index}
    columns = {
        "pay": X["pay"].fillna(TABLE["pay"].mean()),
        "job=cook": job["cook"],
        "since": (X["since"] - pd.Timestamp("2020")).dt.days,
        "flies=yes": X["flies"] == "yes",
        "pay is missing": X["pay"].isna(),
        "job is missing": X["job"].isna(),
        "job=nurse": job["nurse"],
        "job=pilot": job["pilot"],
    }
    return pd.DataFrame(columns).astype(float)


@pytest.mark.parametrize("layers", [[], [forest()]])
def test_a_forest_sees_indicators_means_and_scaled_columns(layers):
    new = mixed_table(20, seed=1)[0]
    new.loc[0, "job"], new.loc[1, "pay"] = "spy", 1e9
    low, high = by_hand(TABLE).min(), by_hand(TABLE).max()
    train, test = (((by_hand(X) - low) / (high - low)).clip(0, 1) for X in (TABLE, new))
    model = fit(TABLE, *layers)
    assert_allclose(model.transform(new), fit(train, *layers).transform(test), atol=1e-8)
    assert model.feature_names_in_.tolist() == list(TABLE)
    assert model.layers_[0].feature_names_in_.tolist() == list(train)


def test_a_threshold_cuts_the_numbers_and_spares_the_indicators():
    X, bits = TABLE[["pay", "flies"]], by_hand(TABLE)[["pay", "flies=yes", "pay is missing"]]
    bits = bits > [2.5e4, 0.5, 0.5]
    expected = fit(bits, forest()).transform(bits)
    assert_array_equal(fit(X, forest(binarize=2.5e4)).transform(X), expected)


@pytest.mark.parametrize("convert", [np.asarray, np.float32, sparse.csr_array])
@pytest.mark.parametrize(("layers", "scale"), [([], 50), ([forest()], 1)])
def test_a_new_gap_becomes_the_training_mean(convert, layers, scale):
    X = scale * random_rows(30, 5, grey=True)
    model, gaps = fit(convert(X), *layers), np.eye(5, dtype=bool)
    got, expected = (
        model.transform(convert(np.where(gaps, fill, X[:5]))) for fill in (np.nan, X.mean(axis=0))
    )
    assert got.dtype == expected.dtype
    assert_allclose(got, expected, atol=1e-5)


def test_a_stack_of_the_last_release_fills_gaps_too():
    X = 50 * random_rows(30, 5, grey=True) - 7
    model = fit(X)
    old = {
        name: one
        for name, one in vars(model).items()
        if name not in ("_encoder", "categorical_features", "n_iter_no_change")
    }
    migrated, gaps = DeepWoods.__new__(DeepWoods), np.where(np.eye(5), np.nan, X[:5])
    migrated.__setstate__(old)
    assert_array_equal(migrated.transform(X), model.transform(X))
    assert_allclose(migrated.transform(gaps), model.transform(gaps), atol=1e-9)


@pytest.mark.parametrize("first", [forest(), ReconstructionTrees(n_trees=3)])
def test_listed_codes_and_other_libraries_give_the_same_model(first):
    X, weights = TABLE[["job", "pay"]].dropna(), 1 + np.arange(90) % 2
    coded = np.column_stack([X["job"].factorize(sort=True)[0] * 10, X["pay"]])
    results = [
        DeepWoods([first, forest()], categorical_features=listed, random_state=0).fit_transform(
            table, sample_weight=weights[: len(X)]
        )
        for table, listed in ((X, "auto"), (coded, [0]), (pl.DataFrame(X.to_dict("list")), "auto"))
    ]
    assert_array_equal(results[0], results[1])
    assert_array_equal(results[0], results[2])


@pytest.mark.parametrize("layers", [None, [ReconstructionTrees(n_trees=5), forest()]])
def test_a_classifier_learns_validates_and_is_saved_on_a_raw_table(layers, tmp_path):
    new, groups = mixed_table(40, seed=1)
    new.loc[0, "job"], new.loc[1, "since"] = "spy", pd.NaT
    model = DeepWoodsClassifier(layers, fine_tune_epochs=10, random_state=0)
    assert model.fit(TABLE, GROUPS, X_val=new, y_val=groups).score(new, groups) > 0.9
    treecore.save(model, tmp_path / "model")
    for other in (treecore.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(other.predict_proba(new), model.predict_proba(new))


def test_what_a_forest_cannot_take_is_named():
    with pytest.raises(ValueError, match="infinity in column 'pay'"):
        fit(TABLE.fillna({"pay": np.inf}))
    with pytest.raises(ValueError, match=r"in column 'pay' \(row 0\). Scale X"):
        fit(TABLE[["pay"]], forest())
    with pytest.raises(ValueError, match="column 'pay' held numbers"):
        fit(TABLE, forest()).transform(TABLE.assign(pay="much"))


class Inverted(RestrictedBoltzmannForest):
    def fit(self, X, y=None):
        self.given_ = type(X)
        return super().fit(X)

    def transform(self, X):
        return 1 - super().transform(X)


def test_a_subclass_of_the_forest_is_used_through_its_own_methods():
    X = pd.DataFrame(np.random.default_rng(0).random((40, 3)), columns=["a", "b", "c"])
    layers = [Inverted(n_trees=2, depth=1, n_epochs=1)] * 2
    model = pickle.loads(pickle.dumps(DeepWoods(layers, random_state=0).fit(X)))
    lower, upper = model.layers_
    assert (lower.given_, upper.given_) == (pd.DataFrame, np.ndarray)
    assert_array_equal(model.transform(X), upper.transform(lower.transform(X)))
    tuned = DeepWoodsClassifier(layers, fine_tune_epochs=1, random_state=0).fit(X, X["a"] > 0.5)
    assert tuned.predict_proba(X).shape == (40, 2)
