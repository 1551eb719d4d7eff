"""What a user asks of a fitted table: scores, conditionals, filled gaps, samples and stacks."""

import copy
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import treecore
from treecore import DeepWoods, DeepWoodsClassifier, RestrictedBoltzmannForest, TableBoltzmannForest

QUICK = {"depth": 1, "n_epochs": 40, "random_state": 0}


@pytest.fixture(scope="module")
def table():
    rng, n = np.random.default_rng(0), 600
    job = rng.integers(3, size=n)
    age = 25 + 15 * job + rng.integers(8, size=n)
    return pd.DataFrame(
        {
            "job": np.array(["cook", "nurse", "pilot"])[job],
            "age": age,
            "pay": (age * 10 + rng.normal(0, 5, n)).round(2),
            "size": pd.cut(age, 3, labels=["S", "M", "L"]),
            "born": np.datetime64("2020-01-01") - (365 * age + job).astype("m8[D]"),
            "flies": job == 2,
            "notes": np.nan,
        }
    )


@pytest.fixture(scope="module")
def model(table):
    return TableBoltzmannForest(**QUICK).fit(table)


def test_a_missing_cell_is_summed_out_and_a_conditional_is_a_ratio_of_scores(model, table):
    X = table[:20].assign(pay=table["pay"].mask(table.index % 2 == 0))
    scores = [model.score_samples(X.assign(job=level)) for level in model.levels_["job"]]
    joint = np.exp(np.transpose(scores))
    assert_allclose(np.exp(model.score_samples(X.assign(job=None))), joint.sum(axis=1), 1e-7)
    assert_allclose(model.conditional(X, "job"), joint / joint.sum(axis=1)[:, None], atol=1e-9)
    assert_array_equal(model.conditional(X, 0), model.conditional(X.assign(job=None), "job"))


def test_a_conditional_of_bins_is_the_integral_of_the_density(model, table):
    row, edges = table.iloc[[0]].assign(age=None), model.bin_edges_["pay"]
    grid = np.arange(round(100 * edges[0] + 0.5), 100 * edges[-1]) / 100
    densities = np.exp(model.score_samples(row.iloc[np.zeros(len(grid))].assign(pay=grid, age=30)))
    masses = np.bincount(edges.searchsorted(grid) - 1, 0.01 * densities)
    total = np.exp(model.score_samples(row.assign(pay=np.nan, age=30)))
    assert_allclose(masses / total, model.conditional(row.assign(age=30), "pay")[0], atol=0.02)


def test_levels_are_found_by_label_or_index(model):
    assert model.levels_["size"].tolist() == model.levels_[3].tolist() == ["S", "M", "L"]
    assert model.levels_["flies"].tolist() == [0, 1]
    assert model.levels_["born"].dtype.kind == "M"
    assert list(model.bin_edges_) == ["age", "pay", "born", "flies"]
    assert len(model.bin_edges_["pay"]) == len(model.levels_["pay"]) + 1
    with pytest.raises(KeyError):
        model.bin_edges_[0]


@pytest.mark.parametrize(
    ("column", "message"), [("wage", "'wage'"), (7, "from 0 to 6"), ("notes", "had no values")]
)
def test_a_conditional_needs_a_column_with_values(model, table, column, message):
    with pytest.raises(ValueError, match=message):
        model.conditional(table, column)


@pytest.mark.parametrize(
    "change",
    [
        {"job": "clown"},
        {"pay": 1e300},
        {"age": -4},
        {"born": pd.Timestamp("2200-01-01")},
        {"flies": False, "job": "pilot", "age": 25},
    ],
)
def test_odd_rows_score_low_but_finite(model, table, change):
    score = model.score_samples(table[table["job"] == "nurse"][:1].assign(**change))
    assert -1e4 < score[0] < np.quantile(model.score_samples(table), 0.01)


@pytest.mark.parametrize("n_rows", [1, 3])
def test_a_level_beyond_a_declared_order_is_unseen_and_not_missing(model, table, n_rows):
    X = table[:n_rows].assign(size="XL", pay=np.nan)
    with pytest.warns(UserWarning, match="no place for 'XL'.*unseen"):
        scores, filled = model.score_samples(X), model.impute(X)
    assert_allclose(scores, model.score_samples(X.assign(size=None)) + np.log(1e-9))
    assert filled["size"].tolist() == ["XL"] * n_rows


def test_dates_are_scored_by_the_second(table):
    seconds = table[["age"]].assign(born=(table["born"] - table["born"].min()).dt.total_seconds())
    scores = [
        TableBoltzmannForest(**QUICK).fit(X).score(X) for X in (table[["age", "born"]], seconds)
    ]
    assert scores[0] == pytest.approx(scores[1], abs=0.05)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_samples_and_filled_tables_are_like_the_given_one(table, library):
    def types(X):
        return type(X), list(X.dtypes) if isinstance(X, pd.DataFrame) else list(X.schema)

    hidden = np.random.default_rng(1).random(table.shape) < 0.2
    gapped = table.astype({"age": "Int64", "flies": "boolean"}).mask(hidden)
    X = library(gapped)
    model = TableBoltzmannForest(**QUICK).fit(X)
    drawn, filled = model.sample(500), model.impute(X)
    assert types(drawn) == types(filled) == types(X)
    drawn, filled = (one if library is pd.DataFrame else one.to_pandas() for one in (drawn, filled))
    for name in table.columns[:-1]:
        assert drawn[name].notna().all()
        known = gapped[name].notna()
        assert filled[name][known].tolist() == table[name][known].tolist()
    assert (filled["job"] == table["job"]).mean() > 0.99
    assert abs(filled["pay"] - table["pay"])[gapped["pay"].isna()].median() < 10
    assert ((drawn["job"] == "pilot") == drawn["flies"]).mean() > 0.95
    assert (drawn["born"] == drawn["born"].dt.normalize()).all()
    assert drawn["notes"].isna().all()


@pytest.mark.parametrize(
    "dates",
    [
        pd.period_range("2000-01", periods=120, freq="M"),
        pd.date_range("2000-01-01", periods=120, freq="MS"),
        pd.date_range("2000-02-01", periods=120, freq="D", tz="Europe/Berlin"),
    ],
)
def test_dates_of_a_calendar_stay_on_it(dates):
    X = pd.DataFrame({"when": dates, "step": np.arange(120)})
    model = TableBoltzmannForest(**QUICK).fit(X)
    gapped = X.assign(when=X["when"].mask(X["step"] % 9 == 0))
    for made in (model.sample(100), model.impute(gapped)):
        assert made["when"].isin(dates).all()
    assert model.impute(gapped, strategy="mean").dtypes.equals(X.dtypes)


def test_its_learning_curve_marks_the_check_that_was_kept(table, no_windows):
    model = TableBoltzmannForest(validation_fraction=0.3, **QUICK).fit(table)
    *_, validation, kept = treecore.woods.plot_learning_curve(model).lines
    assert kept.get_xdata()[0] == validation.get_xdata()[validation.get_ydata().argmax()]


def test_means_are_fractions_but_for_levels_and_dates(model, table):
    X = table[:50].assign(age=np.nan, size=None, born=pd.NaT)
    filled = model.impute(X, strategy="mean")
    levels = model.conditional(X, "age") @ model.levels_["age"]
    assert_allclose(filled["age"], levels, atol=0.6)
    assert (filled["age"] % 1 > 0).any()
    assert filled["size"].tolist() == table["size"][:50].tolist()
    with pytest.raises(ValueError, match="strategy"):
        model.impute(X, strategy="mode")


def test_imputing_keeps_unseen_levels_and_the_index(model, table):
    X = table[5:8].assign(job=["clown", None, "cook"], pay=np.nan)
    filled = model.impute(X)
    assert filled["job"].tolist() == ["clown", table["job"][6], "cook"]
    assert filled.index.equals(X.index)
    assert X["pay"].isna().all()


@pytest.mark.parametrize("form", [np.uint8, np.float32, sparse.csr_array])
def test_arrays_come_back_as_arrays(form):
    X = form(np.random.default_rng(0).integers(3, size=(50, 3)))
    drawn = TableBoltzmannForest(**QUICK).fit(X).sample(9)
    assert (type(drawn), drawn.dtype, drawn.shape) == (type(X), X.dtype, (9, 3))


def test_samples_go_on_after_saving_and_repeat_under_a_seed(model, tmp_path):
    model = copy.deepcopy(model)
    first = model.sample(5)
    treecore.save(model, tmp_path / "model")
    second = model.sample(5)
    assert not first.equals(second)
    assert treecore.load(tmp_path / "model").sample(5).equals(second)
    assert model.sample(5, random_state=1).equals(model.sample(5, random_state=1))


def test_too_many_hidden_states_are_refused(table):
    with pytest.raises(ValueError, match=r"2\^24 hidden states"):
        TableBoltzmannForest(n_trees=4, depth=5).fit(table)


DAMAGE = {
    "_density": [
        lambda one: {"tables": one.tables + 1},
        lambda one: {"weights": one.weights[:, 1:]},
        lambda one: {"hidden_bias": one.hidden_bias * np.nan},
        lambda one: {"depth": 40},
    ],
    "structure": [
        lambda one: {"parent": one.parent + 1},
        lambda one: {"sizes": one.sizes * 99},
        lambda one: {"column_at": one.column_at + 1},
        lambda one: {"columns": one.columns[::-1].copy()},
    ],
    "histogram": [
        lambda one: {"level": one.level + 1},
        lambda one: {"edges": -one.edges},
        lambda one: {"extents": one.extents * np.nan},
        lambda one: {"share": one.share / 2},
    ],
    "levels": [lambda one: {"level": one.level * 2}, lambda one: {"unseen": 0.0}],
}


@pytest.mark.parametrize(("part", "change"), [(p, one) for p in DAMAGE for one in DAMAGE[p]])
def test_a_damaged_state_is_refused_as_it_is_read(model, part, change):
    model = pickle.loads(pickle.dumps(model))  # A deep copy would share the immutable parts.
    target = {
        "_density": model._density,
        "structure": model._density.structure,
        "histogram": model._coding.columns[2],
        "levels": model._coding.columns[0],
    }[part]
    vars(target).update(change(target))
    with pytest.raises(ValueError, match="must"):
        type(model)().__setstate__(model.__getstate__())


def test_it_is_the_first_layer_of_a_stack(table, tmp_path):
    X, y = table.drop(columns=["job", "flies"]).mask(np.eye(600, 5, dtype=bool)), table["job"]
    first = TableBoltzmannForest(**QUICK)
    weights = (np.arange(600) % 3 + 1) / 4
    stack = DeepWoods([first]).fit(X, sample_weight=weights)
    assert_array_equal(stack.transform(X), first.fit(X, sample_weight=weights).transform(X))
    layers = [first, RestrictedBoltzmannForest(n_trees=4, depth=1, n_epochs=1)]
    stack = DeepWoodsClassifier(layers, fine_tune_epochs=10, random_state=0).fit(X, y)
    treecore.save(stack, tmp_path / "stack")
    assert treecore.load(tmp_path / "stack").score(X, y) > 0.9
