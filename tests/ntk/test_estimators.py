import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import LinAlgWarning
from scipy.special import softmax
from sklearn.datasets import load_breast_cancer, load_iris, make_friedman1
from support import assert_interruptible

from treecore.ntk import TreeNTKClassifier, TreeNTKRegressor, TreeNTKRegressorCV, tree_ntk

STEPS = np.arange(40)
HALVES = np.repeat([0, 1], 20)
OPTIONS = {"depth": 4, "hardness": 1.5, "bias_scale": 0.5}


def table(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 3))
    Y = np.column_stack([np.sin(X[:, 0]), 50 * X[:, 1] * X[:, 2]])
    return X, Y + rng.normal(size=Y.shape) * [0.2, 10], rng.uniform(0.5, 2, n_rows)


def assert_matches_dense_algebra(n_rows, normalize, ridge_scale):
    X, Y, weights = table(n_rows)
    queries = np.vstack([table(100, seed=1)[0], X[:1]])
    options = OPTIONS | {"normalize": normalize}
    model = TreeNTKRegressor(ridge=0.05, ridge_scale=ridge_scale, scaling=None, **options)
    mean, deviation = model.fit(X, Y, weights).predict(queries, return_std=True)

    K, k = tree_ntk(X, **options), tree_ntk(queries, X, **options)
    unit = np.average(K.diagonal(), weights=weights) if ridge_scale == "relative" else 1
    intercept = np.average(Y, axis=0, weights=weights)
    solved = np.linalg.solve(K + np.diag(0.05 * unit / weights), np.hstack([Y - intercept, k.T]))
    variance = tree_ntk(queries, **options).diagonal() - (k * solved[:, 2:].T).sum(1)
    amplitude = ((Y - intercept) * solved[:, :2]).mean(0)
    # The condition number is below 1e5, and targets are below 1e3.
    assert_allclose(mean, k @ solved[:, :2] + intercept, atol=1e-8)
    assert_allclose(deviation, np.sqrt(np.outer(variance, amplitude)), atol=1e-8)


@given(st.integers(1, 300), st.booleans(), st.sampled_from(["relative", "absolute"]))
def test_mean_and_deviation_match_dense_algebra(n_rows, normalize, ridge_scale):
    assert_matches_dense_algebra(n_rows, normalize, ridge_scale)


@pytest.mark.parametrize("n_rows", [192, 1555])
def test_blocks_of_one_and_of_several_tiles(simd, n_rows):
    assert_matches_dense_algebra(n_rows, True, "relative")


@pytest.mark.slow
def test_auto_ridge_follows_the_noise_and_can_be_reused():
    X, y = make_friedman1(3000, 5, random_state=0)
    noisy = y + np.random.default_rng(0).normal(0, 5, len(y))
    X[2900:] = X[:100]
    model = TreeNTKRegressor().fit(X, noisy)
    assert model.ridge_ > 100 * TreeNTKRegressor().fit(X[:500], y[:500]).ridge_
    again = TreeNTKRegressor(ridge=model.ridge_).fit(X, noisy)
    assert_allclose(again.predict(X[:50]), model.predict(X[:50]), rtol=1e-9)


def test_bytes_do_not_depend_on_threads():
    X, Y, weights = table(900)
    results = [
        TreeNTKRegressor(n_jobs=n_jobs).fit(X, Y, weights).predict(X + 1, return_std=True)
        for n_jobs in (1, 2, 3)
    ]
    assert_array_equal(results[0], results[1])
    assert_array_equal(results[0], results[2])


def test_a_raw_table_works_untuned():
    X, y = load_breast_cancer(return_X_y=True)
    assert TreeNTKClassifier().fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.94


@pytest.mark.parametrize(
    "x", [1_700_000_000 + STEPS, 1.7e9 + STEPS, STEPS * 1e-9, STEPS * 1e40, STEPS * 1e300]
)
def test_columns_of_any_size(x):
    assert TreeNTKClassifier().fit(x[:, None], HALVES).score(x[:, None], HALVES) == 1


def test_rounded_integers_and_infinity_are_named():
    with pytest.warns(UserWarning, match="column 'id'"):
        TreeNTKClassifier().fit(pd.DataFrame({"x": STEPS / 2, "id": 2**60 + STEPS}), HALVES)
    with pytest.raises(ValueError, match="infinity in column 'x'"):
        TreeNTKClassifier().fit(pd.DataFrame({"x": [0, np.inf]}), [0, 1])


@pytest.mark.parametrize(("shift", "unit"), [(1e9, 1), (0, 1e-9), (0, 1e200), (0, 1e-200)])
def test_targets_of_any_size(shift, unit):
    X, y = STEPS[:, None], HALVES * unit + shift
    assert_allclose(TreeNTKRegressor(ridge=0).fit(X, y).predict(X), y, rtol=0, atol=1e-6 * unit)
    plain = TreeNTKRegressor().fit(X, HALVES).predict(X, return_std=True)
    mean, deviation = TreeNTKRegressor().fit(X, y).predict(X, return_std=True)
    assert_allclose([(mean - shift) / unit, deviation / unit], plain, atol=1e-6)


@pytest.mark.parametrize("weight", [0.1, 1e-170, 1e308])
def test_equal_weights_change_nothing(weight):
    X, Y, _ = table(60)
    weighted = TreeNTKRegressor().fit(X, Y, np.full(60, weight))
    assert_array_equal(weighted.predict(X), TreeNTKRegressor().fit(X, Y).predict(X))


def test_rows_of_weight_zero_are_dropped():
    X, y = load_iris(return_X_y=True)
    model = TreeNTKClassifier().fit(X, y, y < 2)
    dropped = TreeNTKClassifier().fit(X[:100], y[:100])
    assert_array_equal(model.decision_function(X), dropped.decision_function(X))


def test_a_constant_target_holds_far_from_the_data():
    model = TreeNTKRegressor().fit(STEPS[:, None], np.full(40, 1000))
    assert_array_equal(model.predict([[3], [1e9]]), 1000)


def test_a_constant_column_is_ignored():
    X, Y, _ = table(50)
    model = TreeNTKRegressor().fit(np.c_[X, np.full(50, 0.1)], Y)
    expected = TreeNTKRegressor().fit(X, Y).predict(X)
    assert_allclose(model.predict(np.c_[X, np.full(50, 7)]), expected, atol=1e-8)


@pytest.mark.parametrize(("twin", "message"), [(0, "equal rows"), (1e-13, "singular")])
def test_conflicting_rows_without_ridge(twin, message):
    with pytest.warns(LinAlgWarning, match=message) as caught:
        model = TreeNTKRegressor(ridge=0).fit([[0], [twin], [1]], [0, 1, 2])
    assert caught[0].filename == __file__
    mean, deviation = model.predict([[0], [1]], return_std=True)
    # A jitter of 1e-10 multiplies rounding by 1e10.
    assert_allclose(mean, [0.5, 2], atol=1e-4 if twin else 1e-12)
    assert (deviation >= 0).all()


@pytest.mark.parametrize("labels", [["no", "yes"], [1, 3], ["only", "only"]])
def test_the_callers_labels_come_back(labels):
    X, y = STEPS[:, None], np.array(labels)[HALVES]
    assert_array_equal(TreeNTKClassifier().fit(X, y).predict(X), y)


def test_several_label_columns_equal_separate_fits():
    X, y = load_iris(return_X_y=True)
    Y = np.column_stack([y, X[:, 1] > 3])
    together = TreeNTKClassifier(ridge=0.1).fit(X, Y).predict(X)
    for labels, predicted in zip(Y.T, together.T, strict=True):
        assert_array_equal(TreeNTKClassifier(ridge=0.1).fit(X, labels).predict(X), predicted)


@pytest.mark.slow
def test_prediction_goes_by_blocks(capsys):
    X, Y, _ = table(2000)
    model = TreeNTKRegressor(ridge=0.1, verbose=True).fit(X, Y[:, 0])
    queries = np.tile(X, (200, 1))
    tracemalloc.start()
    predicted = model.predict(queries)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40e6, "the kernel matrix would take 6400 MB"
    assert_allclose(predicted, np.tile(model.predict(X), 200), atol=1e-11)
    assert "Predicting: 100%" in capsys.readouterr().err


def test_a_factor_beyond_memory_is_refused():
    X = np.arange(1e6)[:, None]
    with pytest.raises(MemoryError, match=r"1000000 distinct rows needs 4,00\d"):
        TreeNTKRegressor(solver="cholesky").fit(X, X[:, 0])


def test_ctrl_c_leaves_the_model_as_it_was():
    X, Y, _ = table(12_000)
    model = TreeNTKRegressor(ridge=0.1, n_jobs=1).fit(X[:2000], Y[:2000])
    before = model.predict(X[:9])
    assert_interruptible(lambda: model.fit(X, Y))
    assert_array_equal(model.predict(X[:9]), before)
    queries = np.tile(X, (20, 1))
    assert_interruptible(lambda: model.predict(queries, return_std=True))


@pytest.mark.parametrize(
    "option",
    [
        {"ridge": -1},
        {"ridge": "cv"},
        {"ridge_scale": 1},
        {"scaling": "unit"},
        {"solver": "lu"},
        {"tol": 0},
        {"max_iter": 0},
        {"n_components": 0},
        {"tuning_rows": 1},
    ],
)
def test_bad_options_are_named(option):
    with pytest.raises(ValueError, match=f"^{next(iter(option))} must be"):
        TreeNTKRegressor(**option).fit(STEPS[:, None], HALVES)


def test_an_underflowing_kernel_is_refused():
    with pytest.raises(ValueError, match="normalize=True"):
        TreeNTKRegressor(depth=50_000, normalize=False).fit(STEPS[:, None], HALVES)


def test_options_set_after_fit_wait_for_the_next_fit():
    X, Y, _ = table(30)
    model = TreeNTKRegressor().fit(X, Y)
    before = model.predict(X)
    assert_array_equal(model.set_params(depth=1, scaling=None).predict(X), before)


@pytest.mark.slow
def test_probabilities_are_calibrated_and_agree_with_the_labels():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 2))
    truth = softmax(2 * np.c_[X, -X.sum(axis=1)], axis=1)
    y = (rng.random(3000)[:, None] > truth.cumsum(axis=1)).sum(axis=1)
    for labels, expected in ((y, truth), (y == 0, np.c_[1 - truth[:, 0], truth[:, 0]])):
        model = TreeNTKClassifier().fit(X[:1500], labels[:1500])
        proba = model.predict_proba(X[1500:])
        # No other factor on the scores does much better against the true probabilities.
        losses = [
            -(expected[1500:] * np.log(softmax(factor * np.log(proba), axis=1))).sum(axis=1).mean()
            for factor in (1, 0.5, 0.7, 0.85, 1.2, 1.4, 2)
        ]
        assert losses[0] < min(losses) + 0.005
        assert_array_equal(model.classes_[proba.argmax(axis=1)], model.predict(X[1500:]))
        assert_allclose(np.exp(model.predict_log_proba(X[1500:])), proba)


def test_cv_picks_the_least_error_and_equals_the_plain_model():
    X, Y, weights = table(200)
    tuned = TreeNTKRegressorCV(depths=[1, 4], hardnesses=[0.5, 2, 64]).fit(X, Y, weights)
    results = tuned.cv_results_
    best = results["error"].argmin()
    assert (tuned.depth_, tuned.hardness_) == (results["depth"][best], results["hardness"][best])
    assert tuned.depth_ == 4, "stumps cannot fit the product of two features well"
    assert tuned.hardness_ < 64
    plain = TreeNTKRegressor(depth=4, hardness=tuned.hardness_, ridge=tuned.ridge_)
    assert_allclose(plain.fit(X, Y, weights).predict(X), tuned.predict(X), atol=1e-7)


@pytest.mark.parametrize("grid", [{"depths": []}, {"depths": 3}, {"hardnesses": "all"}])
def test_bad_grids_are_named(grid):
    with pytest.raises(ValueError, match=f"^{next(iter(grid))} must be"):
        TreeNTKRegressorCV(**grid).fit(STEPS[:, None], HALVES)


@pytest.mark.parametrize(
    "options",
    [
        {"shape": "list", "depth": None},
        {"shape": {2: 2, 3: 4}, "splits": "axis-init"},
        {"shape": {(0,): 1, (1, 2): 2}, "splits": "axis"},
    ],
)
def test_any_kernel_can_be_fitted(options):
    X, Y, _ = table(150)
    model = TreeNTKRegressor(ridge=0.1, scaling=None, **options).fit(X, Y)
    K = tree_ntk(X, bias_scale=1, normalize=True, **options)
    expected = K @ np.linalg.solve(K + 0.1 * np.eye(150), Y - Y.mean(0)) + Y.mean(0)
    assert_allclose(model.predict(X), expected, atol=1e-9)
