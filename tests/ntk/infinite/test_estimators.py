"""What the infinite forest learns and says. tests/contract has what all estimators share."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss
from support import data_file

from treecore import (
    InfiniteForestClassifier,
    InfiniteForestRegressor,
    RandomForestClassifier,
    TreeNTKRegressor,
    load,
    save,
)
from treecore.ntk.infinite import _forest, _importances, _rows, _search, _tuning

TRAIN, TEST = slice(200), slice(200, None)


def rows(n_rows=1500, n_features=4):
    random = np.random.default_rng(0)
    return random.normal(size=(n_rows, n_features)), random.normal(size=n_rows)


def covered(model, X, y, coverage=0.9):
    bounds = model.predict_interval(X, coverage)
    return (bounds[..., 0] <= y) & (y <= bounds[..., 1])


def weight_of(model, splits):
    return sum(one["weight"] for one in model.architectures_ if one["splits"] == splits)


def test_it_finds_the_few_columns_that_matter():
    X, noise = rows(600, 30)
    y = 2 * np.sin(2 * X[:, 3]) + X[:, 7] + 0.1 * noise
    model = InfiniteForestRegressor().fit(X[TRAIN], y[TRAIN])
    plain = TreeNTKRegressor().fit(X[TRAIN], y[TRAIN])
    assert model.score(X[TEST], y[TEST]) > 0.9 > 0.5 > plain.score(X[TEST], y[TEST])
    # The two terms have the variances 2 and 1.
    assert_allclose(model.feature_importances_[[3, 7]], [2 / 3, 1 / 3], atol=0.1)
    assert model.feature_importances_.sum() == pytest.approx(1)


def test_the_mix_follows_the_target():
    X, noise = rows(200)
    steps = InfiniteForestRegressor().fit(X, (X[:, 0] > 0) + (X[:, 1] > 0.5) * 1.0)
    plane = InfiniteForestRegressor().fit(X, X.sum(axis=1) + 0.1 * noise)
    assert weight_of(steps, "axis") > 0.8 and weight_of(plane, "oblique") > 0.95
    # What has no weight is dropped.
    assert len(plane.architectures_) < 4
    for model in (steps, plane):
        weights = [one["weight"] for one in model.architectures_]
        assert weights == sorted(weights, reverse=True) and sum(weights) == pytest.approx(1)


def test_columns_beyond_those_measured_share_their_importance(monkeypatch):
    X, _ = rows(120, 6)
    X[:, 5], y = 1, X[:, :3] @ [3, 2, 1]
    monkeypatch.setattr(_importances, "_MOST_MEASURED", 2)
    importances = InfiniteForestRegressor().fit(X, y).feature_importances_
    assert importances[0] == pytest.approx(9 / 14, abs=0.1)
    assert importances[1] > importances[2] > importances[3:5].max() > importances[5] == 0


def test_text_of_many_levels_is_one_feature():
    random = np.random.default_rng(0)
    codes = random.integers(40, size=600)
    X = pd.DataFrame({"town": [f"town {code}" for code in codes], "x": random.normal(size=600)})
    X.loc[codes == 0, "town"] = None
    y = np.r_[4, random.normal(size=39)][codes]
    model = InfiniteForestRegressor().fit(X[TRAIN], y[TRAIN])
    assert model.X_fit_.shape[1] == 2 and model.score(X[TEST], y[TEST]) > 0.9
    missing, *unseen = model.predict(pd.DataFrame({"town": [None, "new", "other"], "x": 0.0}))
    assert missing == pytest.approx(4, abs=0.2) and unseen == pytest.approx([unseen[0]] * 2)
    assert abs(unseen[0]) < 0.5


@pytest.mark.slow
def test_probabilities_are_calibrated():
    X, _ = rows(3000, 2)
    chances = 1 / (1 + np.exp(-2 * X[:, 0]))
    y = np.random.default_rng(1).random(len(X)) < chances
    model = InfiniteForestClassifier().fit(X[:500], y[:500])
    probabilities = model.predict_proba(X[500:])
    assert log_loss(y[500:], probabilities) < log_loss(y[500:], chances[500:]) + 0.03
    assert_array_equal(probabilities.argmax(axis=1), model.predict(X[500:]))
    assert_allclose(np.exp(model.predict_log_proba(X[500:])), probabilities)


@pytest.mark.slow
def test_the_search_does_not_flatter_the_residuals(monkeypatch):
    """With more columns than rows, it can fit the leave-one-out error of pure noise."""
    monkeypatch.setattr(_tuning, "_TRUSTS", [1.0])
    X, noise = rows(900, 100)
    ratios = []
    for part in np.arange(300).reshape(5, -1):
        model = InfiniteForestRegressor().fit(X[part], noise[part])
        # The control knows the mean, and has the same luck in its sample.
        control = np.mean(np.abs(noise[300:]) < np.quantile(np.abs(noise[part]), 0.9))
        ratios.append(covered(model, X[300:], noise[300:]).mean() / control)
    assert np.mean(ratios) > 0.96


@pytest.mark.slow
def test_what_does_not_hold_on_the_folds_is_not_trusted(monkeypatch):
    X, noise = rows(900, 100)

    def mean_score():
        models = (InfiniteForestRegressor().fit(X[k:300:5], noise[k:300:5]) for k in range(5))
        return np.mean([model.score(X[300:], noise[300:]) for model in models])

    wary = mean_score()
    monkeypatch.setattr(_tuning, "_TRUSTS", [1.0])
    assert wary > max(mean_score(), -0.1)


def test_a_rare_value_that_matters_is_not_missed():
    X, noise = rows(600, 2)
    X[:, 1] = np.arange(600) < 2
    y = X[:, 0] + 30 * X[:, 1] + 0.05 * noise
    importances = InfiniteForestRegressor().fit(X, y).feature_importances_
    assert_allclose(importances, [0.25, 0.75], atol=0.08)


class TestRepeatsAndExtremes:
    def test_copies_act_as_weights(self):
        X, noise = rows(150)
        y, counts = X[:, 0] + noise, np.where(noise > 0.5, 6, 1)
        weighted = InfiniteForestRegressor().fit(X, y, counts)
        copied = InfiniteForestRegressor().fit(X.repeat(counts, axis=0), y.repeat(counts))
        assert_allclose(
            copied.predict_interval(X + 0.1), weighted.predict_interval(X + 0.1), atol=0.01
        )

    def test_many_copies_of_every_row_are_told(self):
        X, noise = rows(40)
        with pytest.warns(UserWarning, match="200 rows are repeats of only 40"):
            InfiniteForestRegressor().fit(np.tile(X, (5, 1)), np.tile(noise, 5))

    def test_rows_that_recur_by_chance_are_no_copies(self):
        bits = np.random.default_rng(0).integers(2, size=(300, 5))
        parity = bits.sum(axis=1) % 2
        assert (
            log_loss(parity, InfiniteForestClassifier().fit(bits, parity).predict_proba(bits))
            < 0.05
        )

    def test_replicates_are_no_copies(self):
        X, noise = rows(300)
        X, y = np.tile(X[:50], (6, 1)), np.tile(noise[:50], 6) + 0.1 * noise[::-1]
        model = InfiniteForestRegressor().fit(X[:200], y[:200])
        assert np.diff(model.predict_interval(X[200:])).mean() < 0.5

    def test_one_heavy_row_does_not_decide_the_tuning(self):
        X, _ = rows(600)
        y, weights = X[:, 0] > 0, np.r_[1000, np.ones(199)]
        y[0] = ~y[0]
        model = InfiniteForestClassifier().fit(X[TRAIN], y[TRAIN], weights)
        assert model.predict(X[:1]) == y[0] and model.score(X[TEST], y[TEST]) > 0.85

    def test_a_far_target_is_told(self):
        X, noise = rows(60)
        noise[7] = 999999
        with pytest.warns(UserWarning, match="y has a few far values, such as 999999"):
            InfiniteForestRegressor().fit(X, noise)

    def test_a_sample_by_weight_stands_for_all_rows(self):
        random = np.random.default_rng(0)
        weights = np.r_[500, random.lognormal(size=999)]
        draws = [_rows.draw_last(weights, 100, random) for _ in range(200)]
        assert all(0 in order[-100:] for order, _ in draws)
        totals = [weights[order[-100:]] @ stands_for for order, stands_for in draws]
        assert np.mean(totals) == pytest.approx(weights.sum(), rel=0.02)


@pytest.mark.parametrize("options", [{"solver": "nystrom"}, {"solver": "cg", "tol": 0.2}], ids=str)
def test_intervals_hold_what_a_rough_solver_misses(options):
    X, _ = rows()
    y = np.sin(X[:, 0]) * X[:, 1]
    model = InfiniteForestRegressor(n_components=10, **options).fit(X[TRAIN], y[TRAIN])
    assert covered(model, X[TEST], y[TEST]).mean() > 0.8


def test_several_outputs_of_labels():
    X, _ = rows(400)
    y = np.column_stack([np.where(X[:, 0] > 0, "a", "b"), np.where(X[:, 1] > 0, "b", "c")])
    model = InfiniteForestClassifier().fit(X[TRAIN], y[TRAIN])
    assert model.predict_proba(X[TEST]).shape == (200, 2, 3) and model.score(X[TEST], y[TEST]) > 0.9


@pytest.fixture(scope="module")
def uneven():
    """Two outputs, the first of which is five times as noisy on one side."""
    X, noise = rows(2400, 2)
    y = np.column_stack([X[:, 0] + np.where(X[:, 0] > 0, 1, 0.2) * noise, 1e6 * noise[::-1]])
    return InfiniteForestRegressor().fit(X[:400], y[:400]), X[400:], y[400:]


class TestIntervals:
    @pytest.mark.parametrize("coverage", [0.5, 0.9])
    def test_they_cover_each_output(self, uneven, coverage):
        # Three deviations, for 400 residuals and 2000 new rows.
        slack = 3 * (coverage * (1 - coverage) * (1 / 400 + 1 / 2000)) ** 0.5
        assert_allclose(covered(*uneven, coverage).mean(axis=0), coverage, atol=slack)

    def test_they_are_wider_where_the_noise_is(self, uneven):
        model, X, _ = uneven
        widths = np.diff(model.predict_interval(X)[:, 0])
        assert widths[X[:, 0] > 0.5].mean() > 2.5 * widths[X[:, 0] < -0.5].mean()

    def test_shapes_and_order(self, uneven):
        model, X, y = uneven
        quantiles = model.predict_quantiles(X[:5], [0.05, 0.5, 0.95])
        assert quantiles.shape == (5, 2, 3) and (np.diff(quantiles) > 0).all()
        assert_allclose(model.predict_interval(X[:5]), quantiles[..., ::2])
        assert_array_equal(model.predict_quantiles(X[:5], 0.5), quantiles[..., 1])
        single = InfiniteForestRegressor().fit(X[:30], y[:30, 0])
        assert single.predict_interval(X[:5]).shape == (5, 2)
        assert single.predict_quantiles(X[:5], 0.5).shape == (5,)

    def test_bad_and_unknowable_levels(self, uneven):
        model, X, _ = uneven
        with pytest.raises(ValueError, match="coverage must be"):
            model.predict_interval(X, 90)
        with pytest.raises(ValueError, match="quantiles must be"):
            model.predict_quantiles(X, [-0.1])
        with pytest.warns(UserWarning, match="has 400 residuals"):
            model.predict_interval(X, 0.999)

    def test_files_keep_them(self, uneven, tmp_path):
        model, X, _ = uneven
        save(model, tmp_path / "model")
        copy = load(tmp_path / "model")
        assert_array_equal(copy.predict_interval(X[:9]), model.predict_interval(X[:9]))
        assert copy.architectures_ == model.architectures_

    def test_weights_say_which_rows_to_cover(self):
        X, noise = rows(1400, 2)
        is_rough = np.arange(400) % 2 == 1
        y = X[:, 0] + 0.2 * noise
        y[:400][is_rough] += 5 * noise[400:600]
        model = InfiniteForestRegressor().fit(X[:400], y[:400], np.where(is_rough, 1e-4, 1))
        assert covered(model, X[400:], y[400:]).mean() == pytest.approx(0.9, abs=0.07)
        assert model.score(X[400:], y[400:]) > 0.94


@pytest.mark.parametrize("solver", ["cholesky", "cg", "nystrom"])
def test_more_rows_than_the_samples_hold(solver, monkeypatch):
    monkeypatch.setattr(_forest, "_SAMPLE_ROWS", 300)
    monkeypatch.setattr(_search, "_BATCH_ROWS", 96)
    X, noise = rows(2000)
    X[:600] = X[np.argsort(X[:600, 0])]
    y = np.sin(X[:, 0]) * X[:, 1] + 0.2 * noise
    model = InfiniteForestRegressor(solver=solver, n_components=150).fit(X[:600], y[:600])
    assert model.solver_ == solver and len(model.X_fit_) == (150 if solver == "nystrom" else 600)
    assert model.score(X[600:], y[600:]) > 0.87
    assert covered(model, X[600:], y[600:]).mean() == pytest.approx(0.9, abs=0.055)


def test_units_do_not_matter():
    X, noise = rows(100)
    y, weights = X[:, 0] ** 2 + noise / 3, np.exp(noise[::-1])
    expected = InfiniteForestRegressor().fit(X, y, weights).predict_interval(X)
    model = InfiniteForestRegressor().fit(1e9 * X + 1e10, 1e-100 * y, 1e200 * weights)
    assert_allclose(1e100 * model.predict_interval(1e9 * X + 1e10), expected, atol=1e-3)


@pytest.mark.parametrize("n_rows", [1, 2, 9])
def test_tables_with_nothing_to_learn(n_rows):
    X, noise = rows(n_rows)
    constant = InfiniteForestRegressor().fit(X, np.full(n_rows, 3.0))
    assert_array_equal(constant.predict_quantiles(X + 1, 0.5), 3)
    assert_array_equal(constant.feature_importances_, 0)
    assert_allclose(InfiniteForestRegressor().fit(0 * X, noise).predict(X), noise.mean())
    assert_array_equal(InfiniteForestClassifier().fit(X, ["a"] * n_rows).predict_proba(X), 1)


def test_a_matrix_that_float32_cannot_invert_raises_the_noise(monkeypatch):
    X, _ = rows(300)
    monkeypatch.setattr(_search, "_LEAST_NOISE", -0.5)
    assert InfiniteForestRegressor().fit(X[:60], X[:60, 0]).score(X[60:], X[60:, 0]) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("name", ["glass", "hypothyroid", "penguins"])
def test_real_tables_beside_a_forest(name):
    X = pd.read_csv(data_file(f"tables/{name}.csv.gz")).sample(frac=1, random_state=0)[:1500]
    y, fold = X.pop("target"), np.arange(len(X)) % 3
    ours, forest = (
        np.mean(
            [
                model.fit(X[fold != k], y[fold != k]).score(X[fold == k], y[fold == k])
                for k in range(3)
            ]
        )
        for model in (InfiniteForestClassifier(), RandomForestClassifier(random_state=0))
    )
    assert ours > forest - 0.02
