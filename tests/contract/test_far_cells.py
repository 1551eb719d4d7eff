"""A few sentinel cells, such as 999999 or 9999-12-31, in every estimator that measures a scale."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from public import ESTIMATORS, assert_close, outputs, small
from scipy import sparse
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import data_file

import treecore
from treecore.influence import (
    ContextCARTClassifier,
    GridCARTClassifier,
    GridCARTRegressor,
    InfCARTClassifier,
    InfCARTRegressor,
    feature_influences,
    split_gains,
)
from treecore.ntk import SoftTreeEnsembleRegressor, TreeNTKRegressor
from treecore.woods import DeepWoods, DeepWoodsClassifier, DeepWoodsRegressor, ReconstructionTrees

RANDOM = np.random.default_rng(0)
X = np.column_stack(
    [RANDOM.uniform(20, 80, 600), RANDOM.normal(size=600), RANDOM.random(600) < 0.5]
)
Y = (X[:, 0] - 50) / 15 + X[:, 2] - 0.5
TRAIN, TEST = slice(400), slice(400, None)
SCALED = [kind for kind in ESTIMATORS if {"scaling", "solver"} & kind().get_params().keys()]
STACKS = [DeepWoods, DeepWoodsClassifier, DeepWoodsRegressor]


def each(kinds):
    return pytest.mark.parametrize("kind", kinds, ids=lambda kind: kind.__name__)


def target(model):
    return Y if is_regressor(model) else Y > 0


def with_cells(rows, column, value, table=X):
    table = table.copy()
    table[rows, column] = value
    return table


def as_frame(numbers):
    """The first column as days, where 999999 is the last day of the calendar."""
    days = np.datetime64("2020-01-01") + (10 * numbers[:, 0]).astype("timedelta64[D]")
    days[numbers[:, 0] == 999999] = np.datetime64("9999-12-31")
    return pd.DataFrame(
        {"day": days.astype("M8[us]"), "noise": numbers[:, 1], "bit": numbers[:, 2]}
    )


ONE = with_cells(7, 0, 999999)
MANY = X.copy()
for _column in range(3):
    MANY[RANDOM.choice(400, 12, replace=False), _column] = np.resize([-999, 9999, 999999], 12)
FORMS = {
    "number": (ONE, np.asarray),
    "date": (ONE, as_frame),
    "many, sparse": (MANY, sparse.csr_array),
}


def accuracy(kind, table, form):
    model = small(kind, n_trees=20, n_epochs=30, fine_tune_epochs=20, depths=(3,), hardnesses=(2,))
    if kind in STACKS:
        model.set_params(layers=None)
    if kind is DeepWoods:
        model = make_pipeline(model, StandardScaler(), LogisticRegression())
    y = target(model)
    return model.fit(form(table[TRAIN]), y[TRAIN]).score(form(X[TEST]), y[TEST])


@each(SCALED + STACKS)
@pytest.mark.parametrize("name", FORMS)
def test_sentinels_leave_the_accuracy_of_the_clean_table(kind, name):
    table, form = FORMS[name]
    clean = accuracy(kind, X, form)
    # Six of the 200 test rows, and more where 9% of the training rows have lost a cell.
    assert clean > 0.9 and accuracy(kind, table, form) > clean - (0.06 if table is MANY else 0.03)


@each(SCALED)
def test_far_cells_in_training_are_missing_cells(kind):
    model = small(kind, depths=(3,), hardnesses=(2,))
    gaps, y = np.where(MANY == X, X, np.nan)[:200], target(model)[:200]
    expected = outputs(clone(model).fit(gaps, y), gaps)
    assert_close(outputs(model.fit(MANY[:200], y), MANY[:200]), expected)


@each(SCALED + STACKS)
def test_far_cells_in_later_rows_are_the_ends_of_the_range(kind, tmp_path):
    model = small(kind, depths=(3,), hardnesses=(2,), layers=None)
    treecore.save(model.fit(X[:100], target(model)[:100]), tmp_path / "model")
    later = with_cells([0, 1], 0, [-999, 1e300], X[TEST])
    ends = with_cells([0, 1], 0, [X[:100, 0].min(), X[:100, 0].max()], X[TEST])
    assert_close(outputs(treecore.load(tmp_path / "model"), later), outputs(model, ends))
    assert_close(outputs(model, later[:1]), outputs(model, ends[:1]))


def test_a_far_row_keeps_its_doubt_and_a_near_one_is_extrapolated():
    model = TreeNTKRegressor().fit(X[TRAIN], Y[TRAIN])
    rows = with_cells(slice(None), 0, [X[TRAIN, 0].max(), 90, 999999], X[[0, 0, 0]])
    mean, deviation = model.predict(rows, return_std=True)
    assert mean[1] > mean[0] + 0.3 and mean[2] == pytest.approx(mean[0])
    assert deviation[2] > 10 * deviation[0]


def test_a_sentinel_that_means_something_is_learned():
    is_open = np.arange(600) % 20 == 0
    table, y = with_cells(is_open, 0, 999999), np.where(is_open, -5, Y)
    assert TreeNTKRegressor().fit(table[TRAIN], y[TRAIN]).score(table[TEST], y[TEST]) > 0.95


@each([TreeNTKRegressor, SoftTreeEnsembleRegressor, DeepWoodsRegressor])
def test_a_far_cell_with_a_far_target_is_real(kind):
    """So the fit goes by its size, and still leaves out the sentinel in another column."""
    model, real = small(kind, layers=None), with_cells([1, 2, 3], 0, [3000, 6000, 9000])
    fits = [clone(model).fit(with_cells(7, 1, cell, real), real[:, 0]) for cell in (-999, -9999)]
    assert len(np.unique(fits[0].predict(with_cells(slice(None), 0, [3e3, 9e3], X[[0, 0]])))) == 2
    assert_array_equal(fits[0].predict(X), fits[1].predict(X))


def test_weights_are_repeated_rows():
    weights = RANDOM.integers(0, 4, 400)
    model = TreeNTKRegressor(ridge=0.01)
    repeated = clone(model).fit(MANY[TRAIN].repeat(weights, 0), Y[TRAIN].repeat(weights))
    assert_allclose(model.fit(MANY[TRAIN], Y[TRAIN], weights).predict(MANY), repeated.predict(MANY))


def test_the_rank_of_a_declared_level_is_never_far():
    sizes = pd.Categorical([0] * 50 + [1] * 47 + [20] * 3, range(21), ordered=True)
    model = TreeNTKRegressor().fit(pd.DataFrame({"size": sizes}), sizes.codes)
    later = pd.DataFrame({"size": pd.Categorical([1, 8, 14, 20], dtype=sizes.dtype)})
    assert (np.diff(model.predict(later)) > 0).all()


def test_no_scaling_means_none():
    model = TreeNTKRegressor(scaling=None, ridge=0.1).fit(ONE[:50], Y[:50])
    assert model.X_fit_.max() == 999999


@each([TreeNTKRegressor, DeepWoods, ReconstructionTrees])
def test_infinity_is_no_sentinel(kind):
    with pytest.raises(ValueError, match=r"inf.* in column 0"):
        small(kind, layers=None).fit(with_cells(9, 0, np.inf, ONE), Y)


def test_a_far_validation_row_is_bounded():
    model = SoftTreeEnsembleRegressor(n_trees=5, n_epochs=5, random_state=0)
    losses = [
        model.fit(X[TRAIN], Y[TRAIN], X_val=rows, y_val=Y[TEST]).history_["validation"]
        for rows in (with_cells(0, 0, cell, X[TEST]) for cell in (1e200, X[TRAIN, 0].max()))
    ]
    assert_array_equal(*losses)


UNIT = np.column_stack([X[:, 0] / 100, X[:, 2], np.zeros(600)])


@pytest.mark.parametrize(
    ("clean", "column", "form"),
    [
        (X, 0, np.asarray),
        (X, 0, as_frame),
        (X * [1, 1, 0], 2, np.asarray),
        (UNIT, 1, sparse.csr_array),
        (UNIT, 2, np.asarray),
    ],
    ids=["number", "date", "constant", "bit", "constant bit"],
)
@pytest.mark.parametrize("row", [7, 407], ids=["training", "validation"])
def test_reconstruction_withstands_a_sentinel(clean, column, form, row):
    def fit(table):
        model = ReconstructionTrees(n_trees=20, random_state=0)
        return model.fit(form(table[TRAIN]), X_val=form(table[TEST]))

    table = with_cells(row, column, 999999, clean)
    model, control = fit(table), fit(clean)
    assert (model.loss_, len(model.trees_)) == (control.loss_, len(control.trees_))
    others = form(np.delete(clean, row, axis=0))
    assert model.score(others) == pytest.approx(control.score(others), rel=0.2)
    # Under squared error, one row that counts as an end of the range may outweigh all the others.
    assert model.score(form(table)) > 100 * control.score(others)


def test_a_chosen_log_loss_still_refuses_a_sentinel():
    with pytest.raises(ValueError, match=r"999999\.0 in column 1"):
        ReconstructionTrees(loss="log_loss").fit(with_cells(7, 1, 999999, UNIT))


def fit_grid(kind):
    return lambda table, y, **options: kind(**options).fit(table, y)


every_grid = pytest.mark.parametrize(
    "run",
    [fit_grid(GridCARTClassifier), fit_grid(GridCARTRegressor), split_gains, feature_influences],
    ids=["classifier", "regressor", "split_gains", "feature_influences"],
)


@every_grid
@pytest.mark.filterwarnings("ignore:Chance can explain")
@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (ONE, {}, "column 0, 999999 leaves 1 of the 4 bins"),
        (as_frame(ONE), {}, "'day', 9999-12-31 leaves 1 of the 4 bins for the values from 2020-"),
        (sparse.csc_array(MANY), {"n_bins": 2}, "column 0.*column 1.*column 2"),
        (with_cells([1, 2], 1, [-999, 999]), {}, "column 1, 999 leaves 2 of the 4"),
        (with_cells(1, 0, -999), {"n_bins": 32}, "column 0, -999 leaves 2 of the 32"),
        (ONE, {"bounds": (-5, None)}, "column 0, 999999"),
    ],
    ids=["number", "date", "many, sparse", "both signs", "fine grid", "one bound"],
)
def test_a_squeezed_grid_is_told(run, table, options, message):
    with pytest.warns(UserWarning, match=f"{message}.*Set bounds"):
        run(table, Y > 0, **options)


@every_grid
@pytest.mark.filterwarnings("ignore:Chance can explain")
def test_a_grid_that_is_not_squeezed_is_not_told(run):
    """Any warning fails a test."""
    tails = np.column_stack([np.exp(2 * X[:, 1]), np.exp(X[:, 1]) * (X[:, 0] > 77), X[:, 0] > 79])
    run(tails, Y > 0)
    run(ONE, Y > 0, bounds=[(None, 80), (None, None), (None, None)])
    run(with_cells(7, 0, np.inf), Y > 0)
    run(with_cells(7, 0, 400)[:, :1], Y > 0, n_bins=100)
    run(with_cells(7, 2, 999999), Y > 0, categorical_features=[2])


def test_the_remedy_works_and_a_row_without_weight_needs_none():
    bounds = [(20, 80), (None, None), (None, None)]
    for model in (
        GridCARTClassifier(bounds=bounds).fit(ONE[TRAIN], Y[TRAIN] > 0),
        GridCARTClassifier().fit(ONE[TRAIN], Y[TRAIN] > 0, np.arange(400) != 7),
    ):
        assert model.score(X[TEST], Y[TEST] > 0) > 0.8


@each([InfCARTClassifier, ContextCARTClassifier])
def test_bins_of_equal_mass_withstand_sentinels(kind):
    model = small(kind, n_lines=64)
    assert model.fit(MANY[TRAIN], Y[TRAIN] > 0).score(X[TEST], Y[TEST] > 0) > 0.88


@each([InfCARTClassifier, InfCARTRegressor])
def test_infcart_is_told_if_a_sentinel_ends_its_equal_bins(kind):
    model = small(kind, bounds=(-5, None))
    with pytest.warns(UserWarning, match="column 0, 999999 leaves 1 of the 8 bins"):
        model.fit(ONE, Y > 0 if is_classifier(model) else Y)


@pytest.mark.filterwarnings("ignore:Few rows share a line")
def test_a_real_slip_is_told_and_real_long_tails_are_not():
    patients = pd.read_csv(data_file("tables/hypothyroid.csv.gz"))
    with pytest.warns(UserWarning, match=r"grid: in column 'age', 455 [^;]*$"):
        GridCARTClassifier(max_depth=1).fit(patients.drop(columns="target"), patients["target"])
    adults = pd.read_csv(data_file("tables/adult.csv.gz"))
    GridCARTClassifier(max_depth=1).fit(adults.drop(columns="target"), adults["target"])
