import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy import sparse, special
from sklearn.datasets import load_wine, make_classification
from support import assert_interruptible

from treecore import CARTClassifier, export_text, import_trees, load, save
from treecore._ext.cart._cart import log_add, weigh_rows
from treecore.cart import LogisticBoostClassifier
from treecore.cart._boost_rounds import leverage, log_odds


def noisy(n_rows=400, n_classes=2, seed=0):
    return make_classification(
        n_rows, 6, n_informative=4, n_classes=n_classes, flip_y=0.2, random_state=seed
    )


def test_the_worked_example():
    leaves = np.array([[3, 27], [7, 13], [18, 2], [1, 9], [11, 9]], dtype=float)
    edge, confidence, alpha = leverage(leaves, log_odds(leaves, 0))
    assert (edge, confidence, alpha) == pytest.approx((0.498731, 2.197225, 0.498461), abs=1e-6)
    assert alpha * confidence == pytest.approx(1.095231, abs=1e-6)


def test_every_round_is_the_published_update(simd):
    X, y = noisy()
    model = LogisticBoostClassifier(8, max_leaf_nodes=5).fit(X, y)
    signs, weights, scores = 2 * y - 1, np.full(len(y), 0.5), np.zeros(len(y))
    for j, staged in enumerate(model.staged_decision_function(X)):
        scaled = weights / weights.mean()
        tree = CARTClassifier(criterion="entropy", max_leaf_nodes=5).fit(X, y, scaled)
        leaves = tree.apply(X)
        assert (model.estimators_[j].apply(X) == leaves).all()
        h = np.log(np.bincount(leaves, scaled * y) + 0.5)[leaves]
        h -= np.log(np.bincount(leaves, scaled * (1 - y)) + 0.5)[leaves]
        edge = (weights * signs * h).sum() / (abs(h).max() * weights.sum())
        alpha = np.log((1 + edge) / (1 - edge)) / abs(h).max()
        weights = weights / (weights + (1 - weights) * np.exp(alpha * signs * h))
        scores += alpha * h
        assert model.estimator_edges_[j] == pytest.approx(edge, rel=1e-10)
        assert model.estimator_weights_[j] == pytest.approx(alpha, rel=1e-10)
        np.testing.assert_allclose(staged, scores, rtol=1e-9, atol=1e-12)
        np.testing.assert_allclose(weights, special.expit(-signs * staged), rtol=1e-9)
    assert j == 7


def test_many_classes_weigh_rows_by_their_softmax_residual():
    X, y = noisy(n_classes=4)
    model = LogisticBoostClassifier(3, max_leaf_nodes=4).fit(X, y)
    raw = np.zeros((len(y), 4))
    for j, (member, tree) in enumerate(
        zip(model.estimators_, import_trees(model).trees, strict=True)
    ):
        residuals = abs((y == j % 4) - special.softmax(raw, axis=1)[:, j % 4])
        leaves = tree.apply(X)
        expected = np.bincount(leaves, residuals / residuals.mean())[leaves]
        np.testing.assert_allclose(member.tree_.weighted_n_node_samples[leaves], expected)
        raw[:, j % 4] += tree.value[leaves, 0, 0]
    np.testing.assert_allclose(model.decision_function(X), raw)


@given(
    seed=st.integers(0, 1000),
    n_classes=st.integers(2, 4),
    leaves=st.sampled_from([2, 5, None]),
    smoothing=st.sampled_from([0, 0.5, 10]),
)
def test_the_training_loss_never_rises(seed, n_classes, leaves, smoothing):
    X, y = noisy(60, n_classes, seed)
    weights = np.random.default_rng(seed).exponential(size=60)
    model = LogisticBoostClassifier(6, max_leaf_nodes=leaves, smoothing=smoothing)
    stages = model.fit(X, y, weights).staged_predict_proba(X)
    own = np.array(list(stages))[:, np.arange(60), y]
    losses = [np.log(n_classes), *np.average(-np.log(own), axis=1, weights=weights)]
    assert (np.diff(losses) <= 1e-12).all()


@pytest.mark.parametrize("n_classes", [2, 3])
def test_stages_end_at_the_model_and_match_shorter_fits(n_classes):
    X, y = noisy(n_classes=n_classes)
    model, shorter = (LogisticBoostClassifier(n, max_leaf_nodes=4).fit(X, y) for n in (6, 3))
    for method in ("predict", "predict_proba", "decision_function"):
        stages = list(getattr(model, f"staged_{method}")(X))
        assert len(stages) == 6
        np.testing.assert_allclose(stages[-1], getattr(model, method)(X), atol=1e-14)
        np.testing.assert_allclose(stages[2], getattr(shorter, method)(X), atol=1e-14)


@pytest.mark.parametrize("fraction", [0.02, 0.1])
def test_a_leaf_holds_its_share_of_the_weight_that_is_not_yet_fitted(fraction):
    X, y = noisy()
    given = np.random.default_rng(0).exponential(size=len(y))
    model = LogisticBoostClassifier(5, min_weight_fraction_leaf=fraction).fit(X, y, given)
    scores = [np.zeros(len(y)), *model.staged_decision_function(X)]
    assert len(scores) == 6
    for member, before in zip(model.estimators_, scores, strict=False):
        weights = given * special.expit((1 - 2 * y) * before)
        least = fraction * given.sum() / weights.sum()
        tree = CARTClassifier(
            criterion="entropy", max_leaf_nodes=32, min_weight_fraction_leaf=least
        )
        assert (member.apply(X) == tree.fit(X, y, weights).apply(X)).all()


def test_it_beats_one_tree():
    X, y = noisy(4000)
    tree, boosted = CARTClassifier(max_leaf_nodes=8), LogisticBoostClassifier(max_leaf_nodes=8)
    scores = [one.fit(X[:2000], y[:2000]).score(X[2000:], y[2000:]) for one in (tree, boosted)]
    assert scores[1] > scores[0] + 0.02


def test_a_perfect_tree_or_a_useless_one_ends_boosting():
    X, y = np.arange(40.0)[:, None], np.arange(40) // 20
    perfect = LogisticBoostClassifier().fit(X, y)
    assert len(perfect.estimators_) == 1
    assert perfect.score(X, y) == 1
    useless = LogisticBoostClassifier().fit(X * 0, y)
    assert useless.estimator_weights_.tolist() == [0]
    assert (useless.predict_proba(X) == 0.5).all()


def test_a_long_run_on_separable_rows_stays_finite():
    X, y = np.arange(30.0)[:, None], np.arange(30) % 7 < 2
    model = LogisticBoostClassifier(400, max_leaf_nodes=8, learning_rate=3).fit(X, y)
    assert np.isfinite(model.predict_log_proba(X)).all()
    assert model.score(X, y) == 1


def test_boosting_ends_once_the_training_rows_are_certain():
    X, y = noisy(100)
    model = LogisticBoostClassifier(1000, max_leaf_nodes=12).fit(X, y)
    wrong = [proba[np.arange(100), 1 - y].mean() for proba in model.staged_predict_proba(X)]
    assert wrong[-1] <= wrong[-2] < 1e-8 <= wrong[-3]


def test_one_class():
    X, _ = noisy(20)
    model = LogisticBoostClassifier().fit(X, ["only"] * 20)
    assert model.predict(X).tolist() == ["only"] * 20
    assert (model.predict_proba(X) == 1).all()
    assert import_trees(model).predict(X).tolist() == ["only"] * 20


@pytest.mark.parametrize("weight", [0.1, 1e-170])
def test_equal_small_weights_change_nothing(weight):
    X, y = noisy()
    plain, weighted = (
        LogisticBoostClassifier(5).fit(X, y, one).decision_function(X) for one in (None, weight)
    )
    assert (plain == weighted).all()


def test_tables_as_they_are():
    i = np.arange(120)
    X = pd.DataFrame(
        {
            "text": np.array(list("abcd"))[i % 4],
            "day": pd.date_range("2020-01-01", periods=120),
            "gaps": np.where(i % 3, 1.0, np.nan),
        }
    )
    y = np.where((i % 2 == 0) & (i > 50) | (i % 3 == 0), "yes", "no")
    model = LogisticBoostClassifier(10).fit(X, y)
    assert (model.predict(X) == y).all()
    assert (model.estimators_[0].predict(X) == y).all()
    assert (model.feature_importances_ > 0).all()
    assert "text in {" in export_text(model)


def test_sparse_and_dense_agree_and_ties_go_to_the_lowest_feature():
    X, y = noisy()
    X = np.tile(X.clip(min=0), 2)
    dense, packed = (LogisticBoostClassifier(5).fit(one, y) for one in (X, sparse.csr_array(X)))
    np.testing.assert_allclose(dense.decision_function(X), packed.decision_function(X))
    assert not dense.feature_importances_[6:].any()


@pytest.mark.parametrize("options", [{}, {"max_bins": 32}, {"max_features": 3}])
def test_any_number_of_threads_gives_the_same_bytes(options):
    X, y = noisy(20_000, 3)
    one, two = (
        LogisticBoostClassifier(2, n_jobs=n, random_state=0, **options).fit(X, y).predict_proba(X)
        for n in (1, 2)
    )
    assert one.tobytes() == two.tobytes()


@pytest.mark.parametrize("n_classes", [2, 3])
def test_files_pickles_and_imports_predict_alike(tmp_path, n_classes):
    X, y = noisy(n_classes=n_classes)
    model = LogisticBoostClassifier(4).fit(X, y)
    save(model, tmp_path / "model")
    for other in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model)), import_trees(model)):
        np.testing.assert_allclose(other.predict_proba(X), model.predict_proba(X), atol=1e-15)
        assert (other.apply(X) == model.apply(X)).all()


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("estimators_", lambda members: members[:3], "estimators_ and estimator_weights_"),
        ("estimators_", lambda members: members[::-1], "estimators_ must be the fitted"),
        ("estimator_weights_", lambda weights: -weights, "estimator_weights_ must be finite"),
        ("estimator_confidences_", list, "estimator_confidences_ must be an array"),
        ("classes_", lambda classes: np.arange(4), "classes_ must hold 3"),
        ("_score_trees", lambda trees: [None] * len(trees), "must be a treecore Tree"),
        ("history_", lambda history: {"train": history["train"]}, "history_ must be a dict"),
    ],
)
def test_changed_state_is_refused(name, change, message):
    model = LogisticBoostClassifier(2).fit(*load_wine(return_X_y=True))
    setattr(model, name, change(getattr(model, name)))
    with pytest.raises(ValueError, match=message):
        pickle.loads(pickle.dumps(model))


@pytest.mark.parametrize(
    "option",
    [
        {"n_estimators": 0},
        {"learning_rate": 0},
        {"smoothing": -1},
        {"max_leaf_nodes": 1},
        {"verbose": "yes"},
        {"validation_fraction": 0},
        {"validation_fraction": 1.0},
        {"n_iter_no_change": 0},
        {"min_weight_fraction_leaf": 0.6},
        {"class_weight": "balanced_subsample"},
        {"class_weight": {0: -1}},
        {"class_weight": {0: 0, 1: 0}},
        {"class_weight": {"0": 2}},
    ],
)
def test_bad_options_are_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        LogisticBoostClassifier(**option).fit(*noisy())


def test_too_many_trees_are_refused_up_front():
    with pytest.raises(MemoryError, match="GB"):
        LogisticBoostClassifier(10**12).fit(*noisy())


def test_ctrl_c_leaves_no_state():
    model = LogisticBoostClassifier(100_000)
    X, y = noisy(20_000)
    assert_interruptible(lambda: model.fit(X, y))
    assert not hasattr(model, "classes_")


def test_verbose_counts_rounds(capsys):
    LogisticBoostClassifier(3, verbose=True).fit(*noisy())
    assert "3/3" in capsys.readouterr().err


@settings(max_examples=20, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(seed=st.integers(0, 2**32), n_rows=st.integers(1, 40), scale=st.sampled_from([1, 30, 1e4]))
def test_the_passes_over_rows_match_scipy(simd, seed, n_rows, scale):
    rng = np.random.default_rng(seed)
    scores, others = scale * rng.normal(size=(2, n_rows))
    labels = rng.integers(2, size=n_rows, dtype=np.int32)
    margins = np.minimum((2 * labels - 1) * scores, 300)
    expected = special.expit(-margins), -special.log_expit(margins)
    np.testing.assert_allclose(weigh_rows(scores, labels, 300), expected, rtol=1e-14)
    np.testing.assert_allclose(log_add(scores, others), np.logaddexp(scores, others), 1e-14, 1e-15)
