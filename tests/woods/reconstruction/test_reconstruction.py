import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit
from sklearn.datasets import load_digits
from sklearn.linear_model import RidgeClassifier
from support import assert_interruptible

import treecore
from treecore.tree import arrays_of
from treecore.woods import ReconstructionTrees

DIGITS = load_digits().data / 16
RULES = pytest.mark.parametrize("rule", ["newton", "steepest"])
EXACT_FIT = {"learning_rate": 1, "l1_penalty": 0, "l2_penalty": 0, "min_samples_leaf": 1}
STEP = np.repeat([0.0, 1.0], 20)


def fit(X, targets=None, **options):
    quick = {"max_depth": 3, "learning_rate": 0.5, "random_state": 0}
    return ReconstructionTrees(**quick | options).fit(X, targets=targets)


def plain_boosting(model, X, Y, n_trees):
    """Every cut of every node, tried directly. Yields each tree's summed gain and raw scores."""
    l1, l2, known = model.l1_penalty, model.l2_penalty, ~np.isnan(Y)
    is_log = model.loss_ == "log_loss"
    scale = 1 if is_log else np.sqrt(np.nanmean((Y - np.nanmean(Y, axis=0)) ** 2))
    F = np.tile(model.intercept_, (len(X), 1))

    def score(rows):
        excess = np.maximum(np.abs(g[rows].sum(axis=0)) - l1, 0)
        return (
            excess**2 / (h[rows].sum(axis=0) + l2) / 2 if model.rule == "newton" else excess
        ).sum()

    for tree in model.trees_[:n_trees]:
        g = np.where(known, expit(F) - Y if is_log else (F - Y) / scale, 0)
        h = known * (expit(F) * expit(-F) if is_log else 1)
        paths, depths = tree.decision_path(X).toarray().T > 0, arrays_of(tree).depths()
        for node, rows in enumerate(paths):
            sides = [
                rows & ((column <= value) | (np.isnan(column) & missing_left))
                for column in X.T
                for value in np.unique(column[rows & ~np.isnan(column)])
                for missing_left in (False, True)
            ]
            gains = [
                score(left) + score(rows & ~left) - score(rows)
                for left in sides
                if min(left.sum(), (rows & ~left).sum()) >= model.min_samples_leaf
            ]
            best = max([0, *gains]) if depths[node] < model.max_depth else 0
            if tree.children_left[node] >= 0:
                taken = (
                    score(paths[node + 1]) + score(paths[tree.children_right[node]]) - score(rows)
                )
                yield taken, best
                continue
            yield 0, best
            G, H = g[rows].sum(axis=0), h[rows].sum(axis=0)
            step = -model.learning_rate * np.sign(G) * np.maximum(np.abs(G) - l1, 0) / (H + l2)
            step = (step.clip(-2, 2) if is_log else step * scale) * (node > 0)
            assert_allclose(tree.value[node, :, 0], step, atol=1e-10)
            F[rows] += step
    assert_allclose(model.reconstruct(X), expit(F) if is_log else F, atol=1e-10)


@settings(max_examples=15, suppress_health_check=list(HealthCheck))
@given(
    seed=st.integers(0, 1000),
    n_rows=st.sampled_from([7, 64, 65, 150]),
    n_outputs=st.sampled_from([1, 16, 37]),
    rule=st.sampled_from(["newton", "steepest"]),
    loss=st.sampled_from(["log_loss", "squared_error"]),
    gaps=st.sampled_from([0, 0.2]),
    search=st.sampled_from([{"sketch_size": None}, {"sketch_size": 3, "n_candidates": 10**6}]),
)
def test_splits_and_values_match_a_direct_search(
    simd, seed, n_rows, n_outputs, rule, loss, gaps, search
):
    rng = np.random.default_rng(seed)
    X = rng.integers(5, size=(n_rows, 4)) * (rng.random((n_rows, 4)) < [1, 1, 0.5, 0.2])
    Y = expit((X - 1) @ rng.normal(size=(4, n_outputs)) + rng.normal(size=(n_rows, n_outputs)))
    X, Y = (np.where(rng.random(a.shape) < gaps, np.nan, a) for a in (X, Y))
    Y[0] = 0.5
    options = {"l1_penalty": 0.2, "learning_rate": 0.2, "min_samples_leaf": 3}
    model = fit(X, Y, n_trees=3, rule=rule, loss=loss, **options, **search)
    assert_allclose(*zip(*plain_boosting(model, X, Y, 3), strict=True), atol=1e-9)


@pytest.mark.slow
@RULES
def test_the_sketch_loses_little_beside_the_full_search(simd, rule):
    full, sketched, wide = (
        fit(DIGITS[:600], n_trees=8, rule=rule, sketch_size=size).score(DIGITS[:600])
        for size in (None, 8, 20)
    )
    bias_only = fit(DIGITS[:600], l1_penalty=1e9).score(DIGITS[:600])
    assert min(sketched, wide) - bias_only > 0.96 * (full - bias_only)


@RULES
@pytest.mark.parametrize("loss", ["log_loss", "squared_error"])
def test_the_objective_never_rises_even_with_reckless_steps(rule, loss):
    X = (DIGITS[:200] > 0.5) * 1.0
    options = {"learning_rate": 2, "l2_penalty": 0, "l1_penalty": 0.1, "min_samples_leaf": 1}
    model = fit(X, n_trees=30, rule=rule, loss=loss, **options)
    assert (np.diff(model.history_["objective"]) <= 0).all()
    assert_allclose(model.history_["train"][-1], -model.score(X), rtol=1e-10)
    unit = 1 if loss == "log_loss" else (X - X.mean(axis=0)).std()
    penalty = 0.1 * unit * abs(model.components_).sum() / len(X)
    assert_allclose(model.history_["objective"][-1], penalty - model.score(X), rtol=1e-10)


def test_a_large_penalty_leaves_only_the_bias():
    model = fit(DIGITS, l1_penalty=1e6)
    assert model.transform(DIGITS).shape == (len(DIGITS), 1)
    assert model.components_.nnz == len(model.split_features_) == 0
    assert_allclose(model.reconstruct(DIGITS[:1])[0], (DIGITS.sum(0) + 1) / (len(DIGITS) + 2))


def test_the_penalty_falls_only_when_trees_stop_helping():
    model = fit(DIGITS[:300], n_trees=80, l1_penalty=1e3, min_l1_penalty=15)
    penalties = model.history_["l1_penalty"]
    assert 1e3 > penalties[0] > penalties[-1] == 15
    assert (np.diff(penalties) <= 0).all()
    assert len(set(penalties)) < len(model.trees_)
    assert len(fit(DIGITS[:300], l1_penalty=50).trees_) < 100


def test_codes_are_the_paths_and_decode_to_the_reconstruction():
    model, X = fit(DIGITS[:500], n_trees=7, max_depth=7), DIGITS[500:700]
    codes = model.transform(X)
    assert codes.has_canonical_format
    assert (codes != sparse.hstack([tree.decision_path(X) for tree in model.trees_])).nnz == 0
    is_leaf = np.concatenate([tree.children_left < 0 for tree in model.trees_])
    assert_array_equal(codes[:, is_leaf].sum(axis=1), 7)
    assert_array_equal(model.apply(X).T, [tree.apply(X) for tree in model.trees_])
    for form in (codes, codes.toarray()):
        assert_allclose(model.inverse_transform(form), model.reconstruct(X), rtol=1e-13)
    frame = model.set_params(sparse_output=False).set_output(transform="pandas").transform(X)
    assert_allclose(model.inverse_transform(frame), model.reconstruct(X), rtol=1e-13)
    with pytest.raises(ValueError, match="3 features"):
        model.inverse_transform(codes[:, :3])


def test_the_features_used_are_reported():
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(200), rng.random((200, 3)) < 0.5])
    model = fit(X, np.column_stack([3 * X[:, 1], X[:, 3]]), **EXACT_FIT, n_trees=1)
    assert model.split_features_.tolist() == [1, 3]
    assert_allclose(model.feature_importances_, [0, 0.9, 0, 0.1], atol=0.01)


def test_missing_cells_are_filled_in():
    gaps = np.random.default_rng(0).random(DIGITS.shape) < 0.2
    X = np.where(gaps, np.nan, DIGITS)
    error = (fit(X, n_trees=30).reconstruct(X) - DIGITS)[gaps]
    assert np.mean(error**2) < 0.6 * np.mean((DIGITS.mean(axis=0) - DIGITS)[gaps] ** 2)


@pytest.mark.parametrize(
    "x",
    [
        1_700_000_000 + np.arange(40),
        np.arange(40) * 1e-9,
        np.arange(40) * 1e40,
        np.append(np.arange(39), np.inf),
        np.repeat([5, np.nan], 20),
    ],
)
@pytest.mark.parametrize("y", [STEP + 1e9, STEP * 1e-9, STEP * 1e100])
def test_no_number_is_too_large_or_too_small(x, y):
    model = fit(x[:, None], y, n_trees=1, loss="squared_error", **EXACT_FIT)
    assert model.trees_[0].node_count == 3
    assert_allclose(model.reconstruct(x[:, None])[:, 0], y, rtol=0, atol=1e-14 * np.ptp(y))


def test_a_gap_that_training_never_saw_goes_to_the_heavier_child():
    for n_left in (10, 30):
        x = (np.arange(40) >= n_left)[:, None] * 1.0
        assert fit(x, n_trees=1).apply([[np.nan]]) == (1 if n_left > 20 else 2)


def test_many_values_are_cut_at_quantiles_that_a_frequent_one_does_not_use_up():
    x = np.append(np.zeros(9000), np.arange(1000))[:, None]
    model = fit(x, n_trees=1, max_depth=9, max_bins=16, **EXACT_FIT)
    assert 10 <= model.trees_[0].n_leaves <= 16


def test_sparse_input_gives_the_same_model():
    dense, other = (fit(X, n_trees=3) for X in (DIGITS, sparse.csr_array(DIGITS)))
    assert (dense.transform(DIGITS) != other.transform(sparse.coo_array(DIGITS))).nnz == 0
    assert dense.score(DIGITS) == other.score(sparse.csc_array(DIGITS))


@pytest.mark.parametrize("sketch_size", [None, 16])
def test_the_seed_alone_fixes_the_model(simd, sketch_size):
    def values(n_jobs):
        model = fit(DIGITS, n_trees=2, max_depth=9, sketch_size=sketch_size, n_jobs=n_jobs)
        return model.components_.data.tobytes()

    assert values(1) == values(2) == values(3)


def test_validation_keeps_the_trees_up_to_the_lowest_loss():
    X, held = DIGITS[:150], DIGITS[150:400]
    model = ReconstructionTrees(n_trees=500, n_iter_no_change=4, l1_penalty=0, random_state=0)
    model.fit(X[:, :32], targets=X[:, 32:], X_val=held[:, :32], targets_val=held[:, 32:])
    losses = model.history_["validation"]
    assert len(model.trees_) == losses.argmin() + 1 == len(losses) - 4
    assert_allclose(-model.score(held[:, :32], targets=held[:, 32:]), losses.min(), rtol=1e-12)
    assert fit(X, n_trees=2, validation_fraction=0.2).trees_[0].n_node_samples[0] == 120


@pytest.mark.slow
def test_codes_serve_a_linear_classifier_better_than_pixels():
    y, codes = load_digits().target, fit(DIGITS[::2], n_trees=60).transform(DIGITS).toarray()
    on_codes, on_pixels = (
        RidgeClassifier(alpha).fit(X[::2], y[::2]).score(X[1::2], y[1::2])
        for X, alpha in ((codes, 30), (DIGITS, 1))
    )
    assert on_codes > on_pixels


@pytest.mark.parametrize(
    ("X", "arguments", "message"),
    [
        (pd.DataFrame({"a": ["x", "y"], "b": [0, np.inf]}), {}, "inf in column 'b'"),
        (np.ones((2, 2)), {"X_val": np.ones((2, 3))}, "X_val.*3 features"),
        (pd.DataFrame({"a": [0, np.inf]}), {}, "inf in column 'a'"),
        (np.ones((3, 2)), {"targets": np.ones((4, 2))}, "3 rows"),
        (np.ones((3, 2)), {"targets": np.ones(3), "X_val": np.ones((3, 2))}, "targets_val"),
        (np.ones((3, 2)), {"X_val": np.full((3, 2), 2)}, "squared_error"),
    ],
)
def test_bad_input_is_explained(X, arguments, message):
    with pytest.raises(ValueError, match=message):
        ReconstructionTrees().fit(X, **arguments)


def test_a_job_too_large_for_memory_is_refused():
    with pytest.raises(MemoryError, match="fewer rows"):
        fit(sparse.csr_array((10**6, 10**6)))


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("trees_", lambda _: []),
        ("trees_", lambda _: fit(DIGITS[:, :9], n_trees=1).trees_),
        ("intercept_", lambda a: a[1:]),
        ("intercept_", lambda a: a * np.nan),
        ("loss_", lambda _: "auto"),
    ],
)
def test_damaged_state_never_reaches_compiled_code(name, damage):
    model = fit(DIGITS[:99], n_trees=2)
    setattr(model, name, damage(getattr(model, name)))
    for call in (lambda _: model._check_state(), model.transform, model.reconstruct):
        with pytest.raises(ValueError, match=name):
            call(DIGITS)


def test_a_saved_model_reconstructs_the_same(tmp_path):
    model = fit(DIGITS[:200], n_trees=3, validation_fraction=0.1)
    treecore.save(model, tmp_path / "model")
    for other in (treecore.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(other.reconstruct(DIGITS), model.reconstruct(DIGITS))


def test_ctrl_c_stops_a_full_search():
    X = np.random.default_rng(0).random((3000, 1500))
    assert_interruptible(lambda: fit(X, sketch_size=None))
