"""Weights, validation rows and patience."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from public import outputs
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics import log_loss
from woods.reference import mixed_table, random_rows

from treecore.woods import (
    DeepWoods,
    DeepWoodsClassifier,
    DeepWoodsRegressor,
    ReconstructionTrees,
    RestrictedBoltzmannForest,
    _seeds,
    _stack,
)

FOREST = RestrictedBoltzmannForest(n_trees=4, depth=1, n_epochs=3, random_state=1)
TREES = ReconstructionTrees(n_trees=3, random_state=1)
X, X_VAL = random_rows(80, 12), random_rows(40, 12, seed=1)
NOISE = np.random.default_rng(2).normal(size=120)
Y, Y_VAL = NOISE[:80], NOISE[80:]


def stack(kind, *layers, **options):
    quick = {} if kind is DeepWoods else {"fine_tune_epochs": 5}
    return kind(list(layers) or [FOREST], random_state=0, **quick | options)


@pytest.mark.parametrize("kind", [DeepWoods, DeepWoodsClassifier, DeepWoodsRegressor])
@pytest.mark.parametrize("layers", [[FOREST], [TREES, FOREST]])
@pytest.mark.parametrize("others", [np.full(60, 7.0), 1 + np.arange(60) % 3])
def test_a_row_of_weight_zero_is_absent(kind, layers, others):
    table, y = mixed_table(70)
    table.loc[:9, ["pay", "job"]], y[:10] = (1e9, "spy"), 99
    weighted = stack(kind, *layers).fit(table, y, np.append(np.zeros(10), others))
    without = stack(kind, *layers).fit(table[10:], y[10:], others if np.ptp(others) else None)
    np.testing.assert_equal(outputs(weighted, table), outputs(without, table))


@pytest.mark.parametrize("convert", [np.asarray, sparse.coo_array])
@pytest.mark.parametrize("layers", [[FOREST, TREES], [TREES, FOREST]])
def test_layers_learn_from_rows_repeated_by_weight(layers, convert):
    counts = np.arange(len(X)) % 3
    weighted = stack(DeepWoods, *layers).fit(convert(X), sample_weight=counts / 8)
    repeated = stack(DeepWoods, *layers).fit(X.repeat(counts, axis=0))
    np.testing.assert_equal(outputs(weighted, X), outputs(repeated, X))


def test_copies_follow_any_weights_without_bias():
    weights, generator = np.array([1e-3, 0.3, 1, 1.9]), np.random.default_rng(0)
    counts = np.array([_stack._count_copies(weights, generator) for _ in range(2000)])
    due = 2 * weights / weights.mean()
    assert np.abs(counts - due).max() < 1
    assert_allclose(counts.mean(axis=0), due, atol=0.04)


def test_a_layer_never_validates_on_copies_of_its_training_rows(monkeypatch):
    seen, numbers = [], np.arange(40.0)[:, None]
    fit = ReconstructionTrees.fit

    def spy(self, X, X_val):
        seen.extend([set(X.flat), set(X_val.flat)])
        return fit(self, X, X_val=X_val)

    monkeypatch.setattr(ReconstructionTrees, "fit", spy)
    layer = ReconstructionTrees(n_trees=1, validation_fraction=0.25)
    stack(DeepWoods, layer).fit(numbers, sample_weight=1 + np.arange(40) % 2)
    assert (len(seen[0]), len(seen[1]), seen[0] & seen[1]) == (30, 10, set())


@pytest.mark.parametrize("n_epochs", [0, 30])
def test_weights_settle_rows_that_disagree(n_epochs):
    rows, y = np.tile(X[:4], (40, 1)), np.repeat([0, 1], 80)
    options = {"fine_tune_epochs": n_epochs, "validation_fraction": None, "dropout": 0}
    classifier, regressor = (
        stack(kind, **options).fit(rows, y, 1 + 3 * y)
        for kind in (DeepWoodsClassifier, DeepWoodsRegressor)
    )
    assert_allclose(classifier.predict_proba(X[:4])[:, 1], 0.8, atol=0.02)
    assert_allclose(regressor.predict(X[:4]), 0.8, atol=0.02)


def test_the_held_out_loss_and_the_scale_of_the_targets_are_weighted():
    weights = np.exp(Y)
    model = stack(DeepWoodsRegressor, validation_fraction=0.25).fit(X, Y, weights)
    held = _seeds.generator_for(0, _seeds.HOLDOUT).permutation(len(X))[:20]
    error = np.average((model.predict(X) - Y)[held] ** 2, weights=weights[held])
    variance = np.cov(Y, aweights=weights, ddof=0)
    assert_allclose(model.history_["validation"].min(), error / variance / 2, rtol=1e-10)


@pytest.mark.parametrize("layers", [[FOREST], [TREES, FOREST], [TREES]])
def test_patience_ends_the_run_and_the_best_epoch_is_kept(layers):
    options = {"fine_tune_epochs": 300, "learning_rate": 0.05, "n_iter_no_change": 4}
    model = stack(DeepWoodsClassifier, *layers, **options)
    losses = model.fit(X, Y > 0, X_val=X_VAL, y_val=Y_VAL > 0).history_["validation"]
    assert_array_equal(model.history_["epoch"], 1 + np.arange(losses.argmin() + 5))
    assert_allclose(log_loss(Y_VAL > 0, model.predict_proba(X_VAL)), losses.min(), rtol=1e-10)


def test_validation_rows_replace_the_fraction_and_share_the_targets_scale():
    model = stack(DeepWoodsRegressor).fit(X, 50 + 9 * Y, X_val=X_VAL, y_val=50 + 9 * Y_VAL)
    error = np.mean((model.predict(X_VAL) - 50 - 9 * Y_VAL) ** 2)
    assert_allclose(model.history_["validation"].min(), error / np.var(9 * Y) / 2, rtol=1e-10)
    assert_array_equal(model.history_["train"], model.loss_curve_)
    assert len(model.loss_curve_) == 5


def test_a_stack_without_labels_hands_validation_rows_and_patience_to_its_layers():
    model = stack(DeepWoods, FOREST, TREES, n_iter_no_change=2).fit(X, X_val=X_VAL)
    rows, held = X, X_VAL
    for layer, history in zip((FOREST, TREES), model.history_, strict=True):
        alone = clone(layer).set_params(n_iter_no_change=2).fit(rows, X_val=held)
        assert_array_equal(history["validation"], alone.history_["validation"])
        rows, held = alone.transform(rows), alone.transform(held)
    assert [layer.n_iter_no_change for layer in model.layers_] == [2, 2]


@pytest.mark.parametrize(
    ("kind", "arguments", "message"),
    [
        (DeepWoodsClassifier, {"X_val": X_VAL}, "X_val was given without y_val"),
        (
            DeepWoodsClassifier,
            {"X_val": X[:1], "y_val": [7]},
            "y_val holds 7, but",
        ),
        (DeepWoodsRegressor, {"X_val": X[:2], "y_val": [7]}, "y_val.*2 rows and 1"),
        (DeepWoodsRegressor, {"X_val": X[:1], "y_val": [[7, 8]]}, "y_val must have the 1 outputs"),
        (DeepWoodsRegressor, {"X_val": X[:1, 1:], "y_val": [7]}, "X_val.*11 features"),
        (DeepWoods, {"X_val": 2 * X}, r"X_val must hold values in \[0, 1\]"),
        (DeepWoods, {"sample_weight": -np.ones(80)}, "sample_weight must not be negative"),
    ],
)
def test_bad_arguments_are_explained(kind, arguments, message):
    with pytest.raises(ValueError, match=message):
        stack(kind).fit(X, X[:, 0], **arguments)
