"""What trees and forests promise as estimators."""

import pickle

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import assert_interruptible

from treecore import (
    CARTClassifier,
    CARTRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
    export_text,
    load,
    save,
)
from treecore.cart._training import Training

X = np.random.default_rng(0).random((30, 3))
Y = np.arange(30) % 3


# tests/contract checks the defaults.
@parametrize_with_checks(
    [
        CARTRegressor(criterion="absolute_error", max_bins=64),
        RandomForestRegressor(5, bootstrap=False),
    ]
)
@pytest.mark.slow
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("criterion", "squared_error"),
        ("splitter", "worst"),
        ("max_depth", 0),
        ("max_depth", 2.5),
        ("min_samples_split", 1),
        ("min_samples_leaf", 1.5),
        ("min_weight_fraction_leaf", 0.6),
        ("max_leaf_nodes", 1),
        ("min_impurity_decrease", np.nan),
        ("ccp_alpha", -1),
        ("max_features", "auto"),
        ("max_features", 0),
        ("class_weight", "even"),
        ("class_weight", {"typo": 2}),
        ("monotonic_cst", [1, 0]),
        ("monotonic_cst", [1, 0, 0]),
        ("categorical_features", [3]),
        ("max_bins", 1),
        ("random_state", -1),
        ("n_jobs", 0),
        ("verbose", "yes"),
    ],
)
@pytest.mark.parametrize("kind", [CARTClassifier, RandomForestClassifier])
def test_a_bad_option_is_named(kind, name, value):
    with pytest.raises(ValueError, match=name):
        kind(**{name: value}).fit(X, Y)


@pytest.mark.parametrize(
    ("rows", "y", "cause"),
    [
        (X[:0], Y[:0], "empty"),
        (X[:, :0], Y, "empty"),
        (X[:, 0], Y, "2D"),
        (X[:, :, None], Y, "2D"),
        ([[1, 2], [3]], Y[:2], "same length"),
        (X, Y[1:], "30 rows and 29"),
        (X, np.where(Y, Y, np.nan), "y contains NaN in row 0"),
        (X, None, "y is None"),
        (X * 1j, Y, "Complex"),
    ],
)
@pytest.mark.parametrize("kind", [CARTClassifier, RandomForestRegressor])
def test_bad_data_is_named(kind, rows, y, cause):
    with pytest.raises(ValueError, match=cause):
        kind().fit(rows, y)


def test_a_sparse_matrix_with_wild_indices_is_refused():
    rows = sparse.csr_array(X)
    model = CARTClassifier().fit(rows, Y)
    rows.indices[3] = 10**6
    for call in (model.predict, lambda rows: model.fit(rows, Y)):
        with pytest.raises(ValueError, match="not a valid sparse matrix"):
            call(rows)


def test_poisson_refuses_negative_targets():
    with pytest.raises(ValueError, match="no negative value"):
        CARTRegressor(criterion="poisson").fit(X, Y - 1)


def test_a_tree_of_another_model_is_refused():
    model = CARTClassifier().fit(X[:, :2], Y)
    model.tree_ = CARTClassifier().fit(X, Y).tree_
    with pytest.raises(ValueError, match="tree_"):
        model.predict(X[:, :2])


@pytest.mark.parametrize(
    "model", [CARTRegressor(criterion="absolute_error"), RandomForestRegressor(500)], ids=repr
)
def test_ctrl_c_leaves_no_half_fitted_model(model):
    rows = np.random.default_rng(0).random((400_000, 20), dtype=np.float32)
    model = clone(model)
    assert_interruptible(lambda: model.fit(rows, rows[::-1, 0]))
    with pytest.raises(NotFittedError):
        model.predict(rows)


@pytest.mark.parametrize("form", [np.asarray, sparse.csc_matrix])
def test_a_table_whose_ranking_was_stopped_is_not_grown_on(form, monkeypatch):
    rank = Training.rank

    def stop_and_rank(training, n_threads, monitor):
        monitor.stop()
        return rank(training, n_threads, monitor)

    monkeypatch.setattr(Training, "rank", stop_and_rank)
    monkeypatch.setattr(Training, "grower", lambda *_: pytest.fail("The table is unfinished."))
    with pytest.raises(InterruptedError):
        CARTRegressor().fit(form(X), Y)


@pytest.mark.parametrize("kind", [CARTClassifier, RandomForestClassifier])
def test_progress_reaches_the_end(kind, capsys):
    kind(verbose=True).fit(X, Y)
    assert "100%" in capsys.readouterr().err


def test_a_tree_thousands_deep(tmp_path):
    x, y = np.arange(3000)[:, None], np.arange(3000) % 2
    model = CARTClassifier().fit(x, y)
    assert model.get_depth() == 2999
    save(model, tmp_path / "deep")
    for same in (model, load(tmp_path / "deep"), pickle.loads(pickle.dumps(model))):
        assert same.score(x, y) == 1
    assert model.decision_path(x).sum(axis=1).max() == 3000
    assert "2998.5" in export_text(model)
    assert CARTClassifier(ccp_alpha=1).fit(x, y).get_n_leaves() == 1
