from itertools import chain

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import log_softmax
from sklearn import config_context
from sklearn.datasets import load_digits, make_friedman1
from support import assert_interruptible
from woods.reference import MIXED, random_rows, shaped_model

from treecore._ext._runtime import Monitor
from treecore._ext.woods._boltzmann import Rows, Stepper, Tuner
from treecore.woods import (
    DeepWoods,
    DeepWoodsClassifier,
    DeepWoodsRegressor,
    ReconstructionTrees,
    RestrictedBoltzmannForest,
)
from treecore.woods._tuning import linear_head
from treecore.woods.boltzmann._parameters import Parameters

DIGITS, LABELS = load_digits().data / 16, load_digits().target


def forest(**options):
    defaults = {"n_trees": 8, "depth": 2, "method": "cd", "gibbs_steps": 1, "n_epochs": 3}
    return RestrictedBoltzmannForest(**defaults | options)


def compiled_gradients(stack, outputs, X, Y, is_softmax, dropout=0.0, weights=None):
    """The loss and its gradients, from one plain step of rate 1 with the means held at 0."""
    forests = [parameters.pack(np.float64) for parameters in stack]
    steppers = [Stepper(packed, adam=False, n_rows_seen=2**62) for packed in forests]
    outcomes = [one.topology.outcomes(output) for one, output in zip(stack, outputs, strict=False)]
    options = {"is_softmax": is_softmax, "dropout": dropout, "batch_size": len(X)}
    tuner = Tuner(steppers, outcomes, seed=0, n_threads=1, **options)
    loss = tuner.run(Rows(X), Rows(Y), weights, np.arange(len(X)), np.ones(1), Monitor())
    return loss, [
        [old - new for old, new in zip(one.arrays, one.unpack(packed, 1).arrays, strict=True)]
        for one, packed in zip(stack, forests, strict=True)
    ]


@pytest.mark.parametrize(("is_softmax", "dropout"), [(True, 0.0), (False, 0.0), (True, 0.3)])
@pytest.mark.parametrize(
    "kinds",
    [
        [("binary", "marginals"), ("signed", "marginals")],
        [("signed", "reach"), ("binary", "clusters")],
        [("signed", "clusters"), ("binary", "reach")],
    ],
)
def test_the_whole_stack_matches_finite_differences(simd, kinds, is_softmax, dropout):
    rng, X, layers = np.random.default_rng(0), random_rows(21, 18, grey=True), []
    features = X
    for units, output in kinds:
        layers.append(shaped_model(MIXED, units, features.shape[1], 0.7, output=output))
        features = layers[-1].transform(features)
    head = linear_head(rng.normal(size=(3, features.shape[1])), rng.normal(size=3))
    Y = np.eye(3)[rng.integers(3, size=len(X))] if is_softmax else rng.normal(size=(len(X), 3))
    stack = [*map(Parameters.of, layers), head]
    problem = stack, [output for _, output in kinds], X, Y, is_softmax, dropout
    loss, gradients = compiled_gradients(*problem)
    if not dropout:
        scores = features @ head.weights.T + head.hidden_bias
        terms = -Y * log_softmax(scores, axis=1) if is_softmax else (scores - Y) ** 2 / 2
        assert_allclose(loss, terms.sum() / len(X), rtol=1e-13)
    for parameters, (*parts, visible) in zip(stack, gradients, strict=True):
        assert not visible.any()
        for array, gradient in zip(parameters.arrays, parts, strict=False):
            direction, losses = 1e-5 * rng.normal(size=array.shape), []
            for move in (1, -2, 1):
                array += move * direction
                losses.append(compiled_gradients(*problem)[0])
            assert_allclose((losses[0] - losses[1]) / 2, np.vdot(gradient, direction), rtol=1e-6)


@pytest.mark.parametrize("is_softmax", [True, False])
def test_weighted_gradients_are_those_of_repeated_rows(simd, is_softmax):
    rng, X = np.random.default_rng(0), random_rows(21, 18, grey=True)
    layer, counts = shaped_model(MIXED, "binary", 18, 0.7), rng.integers(4, size=len(X))
    head = linear_head(rng.normal(size=(3, len(layer.components_))), rng.normal(size=3))
    Y = np.eye(3)[rng.integers(3, size=len(X))] if is_softmax else rng.normal(size=(len(X), 3))
    network = [Parameters.of(layer), head], ["marginals"]
    loss, gradients = compiled_gradients(*network, X, Y, is_softmax, 0, counts / counts.mean())
    due, repeated = compiled_gradients(
        *network, X.repeat(counts, 0), Y.repeat(counts, 0), is_softmax
    )
    assert_allclose(loss, due, rtol=1e-13)
    for ours, theirs in zip(chain(*gradients), chain(*repeated), strict=True):
        assert_allclose(ours, theirs, atol=1e-13)


@pytest.mark.parametrize(("dtype", "gap"), [(np.float32, 50.0), (np.float64, 400.0)])
def test_the_weighted_loss_is_right_where_a_probability_is_flushed_to_zero(simd, dtype, gap):
    head = linear_head(np.zeros((2, 1), dtype), np.array([0, gap], dtype)).pack(dtype)
    options = {"is_softmax": True, "dropout": 0, "batch_size": 1, "seed": 0, "n_threads": 1}
    tuner = Tuner([Stepper(head, adam=False)], [], **options)
    X, Y = Rows(np.zeros((1, 1))), Rows(np.array([[1.0, 0.0]]))
    assert tuner.run(X, Y, np.array([3.0]), np.arange(1), None, Monitor()) == 3 * gap


@pytest.mark.parametrize("units", ["binary", "signed"])
def test_the_jacobian_of_the_marginals_is_a_covariance(simd, units):
    model, x = shaped_model(MIXED, units, 4), random_rows(1, 4)
    means, n_units = model.transform(x), len(model.components_)
    stack = [Parameters.of(model), linear_head(np.eye(n_units), np.zeros(n_units))]
    jacobian = np.array(
        [
            compiled_gradients(stack, ["marginals"], x, means - e, False)[1][0][1]
            for e in np.eye(n_units)
        ]
    )
    assert_allclose(jacobian, jacobian.T, atol=1e-14)
    assert np.linalg.eigvalsh(jacobian).min() > -1e-14 < 0.1 < np.trace(jacobian)


def test_each_layer_is_trained_on_the_output_of_the_last():
    layers = [
        forest(random_state=1),
        ReconstructionTrees(n_trees=4, random_state=2),
        forest(random_state=3),
    ]
    with config_context(transform_output="pandas"):
        stacked = DeepWoods(layers).fit_transform(DIGITS[:300])
    assert not hasattr(layers[0], "components_")
    features = DIGITS[:300]
    for layer in layers:
        features = layer.fit_transform(features)
    assert_array_equal(stacked, features)


@pytest.mark.parametrize(
    ("layers", "is_tuned"),
    [
        ([forest(), forest()], [True, True]),
        ([forest(), ReconstructionTrees(n_trees=9), forest()], [False, False, True]),
        ([forest(optimizer="adam", learning_rate=0.1), forest(binarize=0.3)], [False, True]),
        ([forest(), ReconstructionTrees(n_trees=9)], [False, False]),
    ],
)
def test_only_layers_that_the_gradient_reaches_are_tuned(layers, is_tuned):
    X, y = DIGITS[:400], LABELS[:400]
    frozen, tuned = (
        DeepWoodsClassifier(layers, fine_tune_epochs=n, random_state=0).fit(X, y) for n in (0, 20)
    )
    pairs = zip(frozen.layers_, tuned.layers_, strict=True)
    assert [abs(a.components_ - b.components_).max() > 0 for a, b in pairs] == is_tuned
    assert len(tuned.loss_curve_) == 20 * any(is_tuned)
    assert (tuned.score(X, y) > frozen.score(X, y)) == any(is_tuned)


@pytest.mark.slow
def test_the_regressor_learns_several_targets_of_any_size():
    X, y = make_friedman1(1200, 5, random_state=0)
    Y = np.column_stack([y + 1e9, y * 1e-9, np.full(len(y), 1000.0)])
    model = DeepWoodsRegressor([forest(n_trees=20)], learning_rate=0.01, random_state=0)
    errors = model.fit(X[:900], Y[:900]).predict(X[900:]) - Y[900:]
    assert (np.sqrt((errors**2).mean(axis=0)) <= 0.3 * Y.std(axis=0)).all()


@pytest.mark.slow
def test_held_out_labels_keep_the_regressor_from_fitting_noise():
    X, y = random_rows(300, 20), np.random.default_rng(1).normal(size=300)
    watched, free = (
        DeepWoodsRegressor([forest(n_trees=20)], validation_fraction=share, random_state=0)
        .fit(X[:150], y[:150])
        .score(X[150:], y[150:])
        for share in (0.2, None)
    )
    assert free < -0.4 < -0.2 < watched


def test_the_default_layers_scale_their_input_and_clip_new_rows():
    X = 100 * DIGITS[:40, :20] - 7
    model = DeepWoods(random_state=0).fit(X)
    assert_array_equal(model.transform(X + 1e6), model.transform(X.max(axis=0) + 0 * X))
    spans = np.ptp(X, axis=0)
    scaled = (X - X.min(axis=0)) / np.where(spans > 0, spans, 1)
    assert_allclose(model.transform(X), DeepWoods(random_state=0).fit_transform(scaled), atol=1e-9)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.slow
def test_the_seed_alone_fixes_the_model(simd, dtype):
    X = DIGITS[:300].astype(dtype)

    def probabilities(rows, n_jobs):
        model = DeepWoodsClassifier(
            [forest(n_trees=60), forest()], fine_tune_epochs=2, batch_size=150
        )
        model.set_params(n_jobs=n_jobs, random_state=0).fit(rows, LABELS[:300])
        return model.predict_proba(rows).tobytes()

    assert probabilities(X, 1) == probabilities(X, 2) == probabilities(sparse.csr_array(X), 3)


def test_names_labels_and_gaps_pass_through_a_first_layer_of_trees():
    X = pd.DataFrame({"a": np.repeat([5, np.nan], 20), "b": 1e9})
    y = np.repeat(["no", "yes"], 20)
    model = DeepWoodsClassifier([ReconstructionTrees(n_trees=2)], random_state=0)
    X["b"] += np.repeat([0, 1], 20)
    assert_array_equal(model.fit(X, y).predict(X), y)
    with pytest.raises(ValueError, match="same order"):
        model.predict(X[["b", "a"]])


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        (forest(), "^layers must be"),
        ([DeepWoods()], "^layers must be"),
        ([forest(units="signed"), forest()], r"layers\[0\] has signed units"),
        ([forest()], "Scale X"),
    ],
)
def test_bad_layers_are_explained(layers, message):
    with pytest.raises(ValueError, match=message):
        DeepWoods(layers).fit(16 * DIGITS[:20])


def test_ctrl_c_stops_fine_tuning():
    model = DeepWoodsClassifier([forest(n_epochs=1)], fine_tune_epochs=10**9)
    assert_interruptible(lambda: model.fit(DIGITS[:50], LABELS[:50]))
    assert not hasattr(model, "layers_")
