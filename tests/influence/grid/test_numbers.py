"""Extreme values, weights and grids."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse
from sklearn.datasets import load_iris

from treecore.influence import GridCARTClassifier, GridCARTRegressor

STEPS = np.arange(40)
Y = np.repeat([0, 1], 20)
LARGEST = np.finfo(np.float64).max

weightings = pytest.mark.parametrize("weighting", ["joint", "product"])


def splits(model):
    return model.tree_.feature.tolist(), model.tree_.threshold.tolist()


@weightings
@pytest.mark.parametrize(
    "x",
    [
        1_700_000_000 + STEPS,
        1_700_000_000.0 + STEPS,
        STEPS * 1e-9,
        STEPS * 1e40,
        STEPS * 5e-324,
        (STEPS - 19.5) / 19.5 * LARGEST,
        np.r_[-np.inf, STEPS[1:-1], np.inf],
        np.where(Y, np.inf, 5),
        np.where(Y, 5, -np.inf),
        np.where(Y, np.inf, -np.inf),
        np.where(Y, np.nextafter(1, 2), 1),
    ],
)
def test_no_scale_or_offset_hides_a_step(x, weighting, simd):
    model = GridCARTClassifier(weighting=weighting).fit(x[:, None], Y)
    assert model.score(x[:, None], Y) == 1
    assert model.get_n_leaves() == 2


def test_integers_that_float64_merges_are_reported():
    with pytest.warns(UserWarning, match="column 0"):
        GridCARTClassifier().fit(2**60 + STEPS[:, None], Y)


@weightings
@pytest.mark.parametrize(("scale", "offset"), [(1, 1e9), (1e-9, 0), (1e-300, 0), (1e150, 0.1)])
def test_regression_is_exact_at_any_scale(scale, offset, weighting):
    y = Y * scale + offset
    model = GridCARTRegressor(weighting=weighting).fit(STEPS[:, None], y)
    assert np.array_equal(model.predict(STEPS[:, None]), y)
    assert model.tree_.impurity == pytest.approx([0.25 * scale**2, 0, 0], rel=1e-12, abs=0)


@weightings
def test_small_steps_beside_a_huge_one_are_found(weighting):
    X = np.indices((8, 8)).reshape(2, -1).T
    y = 1e12 * (X[:, 0] >= 4) + (X[:, 1] >= 3)
    model = GridCARTRegressor(n_bins=8, weighting=weighting).fit(X, y)
    assert model.get_n_leaves() == 4
    assert np.array_equal(model.predict(X), y)


@weightings
@pytest.mark.parametrize("unit", [0.1, 1e-170, 1e170])
def test_the_unit_of_the_weights_does_not_matter(unit, weighting):
    X, y = load_iris(return_X_y=True)
    model = GridCARTClassifier(n_bins="auto" if unit < 1 else 3, weighting=weighting)
    plain = splits(model.fit(X, y))
    assert splits(model.fit(X, y, np.full(150, unit))) == plain
    assert model.tree_.weighted_n_node_samples[0] == pytest.approx(150 * unit, abs=0)
    weights = np.arange(150) % 3 + 1
    model.set_params(n_bins=5)
    assert splits(model.fit(X, y, weights)) == splits(model.fit(X, y, weights * unit))


@pytest.mark.parametrize(
    ("n_rows", "n_features", "weight", "n_bins"),
    [(1, 1, 1, 2), (125, 1, 1, 5), (126, 1, 1, 6), (100, 4, 1e4, 10), (9, 3000, 1, 2)],
)
def test_default_bins_count_the_total_weight(n_rows, n_features, weight, n_bins):
    model = GridCARTRegressor().fit(np.ones((n_rows, n_features)), np.ones(n_rows), weight)
    assert model.n_bins_ == n_bins


def test_weights_whose_total_overflows_still_fit():
    model = GridCARTClassifier().fit(STEPS[:, None], Y, np.linspace(1e307, 1e308, 40))
    assert model.n_bins_ == 2**16
    assert model.score(STEPS[:, None], Y) == 1


def test_values_on_a_grid_line_go_right_and_outliers_are_clipped(simd):
    x = np.r_[-5, np.arange(49), 100][:, None]
    y = np.clip(x[:, 0], 0, 48) % 2
    model = GridCARTClassifier(n_bins=49, bounds=(0, 49)).fit(x, y)
    assert model.score(x, y) == 1
    assert np.sort(model.tree_.threshold)[-48:] == pytest.approx(np.arange(1, 49), rel=1e-15)


@st.composite
def problems(draw, values, weights):
    shape = draw(st.tuples(st.integers(1, 30), st.integers(1, 4)))
    X = draw(arrays(np.float64, shape, elements=values, fill=st.nothing()))
    y = draw(arrays(np.int64, shape[0], elements=st.integers(0, 2), fill=st.nothing()))
    weights = draw(arrays(np.float64, shape[0], elements=weights, fill=st.nothing()))
    weights[0] = weights[0] or 1
    model = draw(st.sampled_from([GridCARTClassifier, GridCARTRegressor]))(
        n_bins=draw(st.integers(2, 9)), weighting=draw(st.sampled_from(["joint", "product"]))
    )
    return model, X, y, weights


FEW_VALUES = st.sampled_from([-2, -1, 0, 0, 0.5, 1, 3, np.nan])


@pytest.mark.filterwarnings("ignore:Far cells stretch the grid")
@given(problems(st.floats(), st.floats(1e-150, 1e150)), st.booleans(), st.booleans())
def test_thresholds_route_every_row_as_its_bin_did(problem, is_sparse, is_narrow):
    model, X, y, weights = problem
    with np.errstate(over="ignore"):
        X = X.astype(np.float32) if is_narrow else X
    model.fit(sparse.csc_array(X) if is_sparse else X, y, weights)
    assert np.array_equal(model.decision_path(X).sum(axis=0).A1, model.tree_.n_node_samples)
    assert model.get_depth() <= X.shape[1] * model.n_bins


@given(problems(FEW_VALUES, st.integers(0, 3)), st.randoms(use_true_random=False))
def test_a_whole_weight_is_that_many_rows_in_any_order(problem, random):
    model, X, y, weights = problem
    rows = np.repeat(np.arange(len(y)), weights.astype(int)).tolist()
    random.shuffle(rows)
    assert splits(model.fit(X, y, weights)) == splits(model.fit(X[rows], y[rows]))


@given(problems(FEW_VALUES, st.integers(1, 3)))
def test_sparse_input_gives_the_same_tree(problem):
    model, X, y, weights = problem
    assert splits(model.fit(X, y, weights)) == splits(model.fit(sparse.csr_array(X), y, weights))


@given(problems(st.integers(0, 1), st.sampled_from([1, 1e-20, 1e-170])))
def test_a_full_tree_predicts_each_cell_however_light(problem):
    model, X, _, weights = problem
    y = (X @ [1, 2, 1, 1][: X.shape[1]]) % 3
    assert model.fit(X, y, weights).predict(X) == pytest.approx(y)
