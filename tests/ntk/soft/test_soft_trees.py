"""Finite ensembles, against a plain walk whose gradient comes from complex steps."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import erfc, expit, softmax
from sklearn.datasets import load_digits, make_friedman1
from support import assert_interruptible

from treecore import Tree, load
from treecore.ntk import (
    KernelGradientDescent,
    SoftTreeEnsembleClassifier,
    SoftTreeEnsembleRegressor,
    TreeNTK,
    tree_ntk,
)

KERNEL = {"hardness": 2.0, "bias_scale": 0.5}
THEORY = KERNEL | {"optimizer": "gd", "scaling": None, "random_state": 0}
TREE = Tree(
    children_left=[1, 2, -1, -1, -1],
    children_right=[4, 3, -1, -1, -1],
    feature=[2, 0, 0, 0, 0],
    threshold=np.zeros(5),
    value=np.zeros(5),
)
# For each leaf, the splits on its path, with a for the first child and b for the second.
SHAPES = [
    ({"depth": 2}, "0a1a 0a1b 0b2a 0b2b"),
    ({"depth": 2, "shape": "oblivious"}, "0a1a 0a1b 0b1a 0b1b"),
    ({"depth": 3, "shape": "rule"}, "0a1a2a"),
    ({"depth": 4, "shape": "list"}, "0a 0b1a 0b1b2a 0b1b2b3a 0b1b2b3b"),
    ({"shape": {1: 1, 3: 3}}, "0a 0b1a2a 0b1a2b 0b1b3a"),
    ({"shape": TREE}, "0a1a 0a1b 0b"),
]
SPLITS = ["oblique", "axis", "axis-init"]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def parameters(model):
    return [part.astype(float) for part in (model.weights_, model.biases_, model.leaves_)]


def walk(X, paths, weights, biases, leaves):
    inputs = 2 * (np.einsum("if,tsf->sit", X, weights) + 0.5 * biases.T[:, None])
    sides = {"a": erfc(-inputs) / 2, "b": erfc(inputs) / 2}
    reach = [
        np.prod([sides[side][int(split)] for split, side in zip(p[::2], p[1::2], strict=True)], 0)
        for p in paths.split()
    ]
    return np.einsum("lit,tlc->ic", reach, leaves) / np.sqrt(len(leaves))


def jacobian(X, paths, model, values):
    """Of shape (rows, outputs, parameters), with zeros for those that are not trained."""
    columns = []
    for which, part in enumerate(values):
        for index in np.ndindex(part.shape):
            moved = [one.astype(complex) for one in values]
            fixed = (
                which == 0
                and model.splits == "axis"
                and model.split_features_[index[:2]] != index[2]
            )
            moved[which][index] += 0 if fixed else 1e-30j
            columns.append(walk(X, paths, *moved).imag * 1e30)
    return np.stack(columns, axis=-1)


def flat(parts):
    return np.concatenate([part.ravel() for part in parts])


def test_golden_tree(simd):
    X = [[0.5, 0.25], [-0.25, 0.5]]
    model = SoftTreeEnsembleRegressor(n_trees=1, depth=2, n_epochs=0, **THEORY).fit(X, [0, 0])
    model.weights_ = np.array([[[1, -0.5], [-0.75, 0.5], [0.5, 0.25]]])
    model.biases_, model.leaves_ = np.array([[0.25, 1, -1]]), np.array([[[1], [-2], [0.5], [3]]])
    assert_allclose(model.predict(X), [0.43603530449488709, 2.5411932734201267], rtol=1e-14)
    assert_allclose(model.empirical_ntk(X)[0, 1], 0.43675061465207941, rtol=1e-14)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-13), ("float32", 2e-5)])
def test_gates_keep_their_digits_in_the_tails(simd, dtype, tolerance):
    x = np.linspace(-3, 3, 385)[:, None] * (1 if dtype == "float32" else 3)
    model = SoftTreeEnsembleRegressor(n_trees=1, depth=1, n_epochs=0, dtype=dtype, **THEORY)
    model.fit(x, x[:, 0])
    model.weights_[:], model.biases_[:], model.leaves_[0, :, 0] = 1, 0, [0, 1]
    assert_allclose(model.predict(x), erfc(2 * x[:, 0]) / 2, rtol=tolerance)
    assert_array_equal(model.predict([[-1e6], [1e6]]), [1, 0])


@pytest.mark.parametrize("splits", SPLITS)
@pytest.mark.parametrize(("shape", "paths"), SHAPES, ids=range(len(SHAPES)))
def test_outputs_kernel_and_step_follow_the_jacobian(simd, shape, paths, splits):
    X, Y, weights = normal(37, 3) / 2, normal(37, 2, seed=1), np.linspace(0.5, 2, 37)
    options = THEORY | shape | {"n_trees": 3, "splits": splits}
    start = SoftTreeEnsembleRegressor(n_epochs=0, **options).fit(X, Y)
    f, J = walk(X, paths, *parameters(start)), jacobian(X, paths, start, parameters(start))
    K = np.einsum("icp,jcp->ij", J, J) / 2
    step = 0.1 * np.einsum("i,ic,icp->p", weights / weights.sum(), f - Y, J)
    for dtype, tolerance in (("float64", 1e-12), ("float32", 2e-5)):
        model = SoftTreeEnsembleRegressor(n_epochs=0, dtype=dtype, **options).fit(X, Y)
        assert_allclose(model.predict(X), f, atol=tolerance)
        assert_allclose(model.empirical_ntk(X[:5], X), K[:5], atol=tolerance)
        model.set_params(n_epochs=1).fit(X, Y, weights)
        assert_allclose(flat(parameters(model)), flat(parameters(start)) - step, atol=tolerance)
        assert_allclose(model.empirical_ntk(X, initial=True), K, atol=tolerance)


@settings(max_examples=20)
@given(st.integers(1, 40), st.integers(1, 300), st.integers(1, 14), st.integers(2, 3))
def test_a_step_on_log_loss_at_any_size(n_trees, n_rows, n_features, n_classes):
    X, y = normal(n_rows + 2, n_features) / 3, np.arange(n_rows + 2) % n_classes
    options, paths = THEORY | {"n_trees": n_trees, "depth": 2}, SHAPES[0][1]
    start, moved = (SoftTreeEnsembleClassifier(n_epochs=n, **options).fit(X, y) for n in (0, 1))
    f = walk(X, paths, *parameters(start))
    proba = softmax(f, axis=1) if n_classes > 2 else expit(np.c_[-f, f])
    assert_allclose(start.predict_proba(X), proba, atol=1e-13)
    assert_allclose(moved.loss_curve_, -np.log(proba[np.arange(len(y)), y]).mean())
    # The derivative along one random direction stands for the whole gradient.
    direction = [normal(*part.shape, seed=3) for part in parameters(start)]
    stepped = [p + 1e-30j * d for p, d in zip(parameters(start), direction, strict=True)]
    errors = (proba - np.eye(n_classes)[y])[:, -f.shape[1] :]
    slope = (errors * walk(X, paths, *stepped).imag * 1e30).sum() / len(y)
    change = flat(parameters(start)) - flat(parameters(moved))
    assert_allclose(change @ flat(direction), 0.1 * slope, atol=1e-12)


def test_adam_with_weight_decay(simd):
    X, y, paths = normal(20, 3) / 2, normal(20, seed=1), SHAPES[0][1]
    options = THEORY | {"n_trees": 2, "depth": 2, "optimizer": "adam", "dtype": "float64"}
    model = SoftTreeEnsembleRegressor(n_epochs=0, weight_decay=0.1, **options).fit(X, y)
    values, mean, square = parameters(model), 0, 0
    for t in (1, 2, 3):
        gradient = (
            (walk(X, paths, *values)[:, 0] - y) @ jacobian(X, paths, model, values)[:, 0] / 20
        )
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        step = mean / (1 - 0.9**t) / (np.sqrt(square / (1 - 0.999**t)) + 1e-8)
        parts = np.split(flat(values) * (1 - 0.005) - 0.05 * step, [18, 24])
        values = [part.reshape(old.shape) for part, old in zip(parts, values, strict=True)]
    model.set_params(n_epochs=3).fit(X, y)
    assert_allclose(flat(parameters(model)), flat(values), atol=1e-11)


def test_the_shares_of_the_leaves_sum_to_one():
    X = normal(50, 3)
    model = SoftTreeEnsembleRegressor(n_trees=9, depth=6, n_epochs=0, **THEORY).fit(X, X[:, 0])
    model.leaves_[:] = 1
    assert_allclose(model.predict(X), 3, rtol=1e-14)


@pytest.mark.parametrize("splits", SPLITS)
@pytest.mark.parametrize("shape", [shape for shape, _ in SHAPES], ids=range(len(SHAPES)))
@pytest.mark.slow
def test_the_empirical_kernel_is_unbiased(shape, splits):
    X, options = normal(4, 3) / 2, shape | {"splits": splits}
    kernels = [
        SoftTreeEnsembleRegressor(
            n_trees=64, **THEORY | {"random_state": seed}, **options
        ).empirical_ntk(X)
        for seed in range(40)
    ]
    error = np.abs(np.mean(kernels, axis=0) - tree_ntk(X, **KERNEL, **options))
    assert (error < 4 * np.std(kernels, axis=0, ddof=1) / np.sqrt(40)).all()


def test_more_trees_come_closer_to_the_kernel_and_its_dynamics():
    X, y = normal(8, 2) / 2, normal(5, seed=1)
    K = tree_ntk(X, **KERNEL)
    limit = KernelGradientDescent(TreeNTK(**KERNEL), learning_rate=0.1, discrete=True)
    expected, errors = limit.fit(X[:5], y).predict(X, 100), []
    for n_trees in (16, 4096):
        model = SoftTreeEnsembleRegressor(n_trees=n_trees, n_epochs=100, init="paired", **THEORY)
        before, after = (model.fit(X[:5], y).empirical_ntk(X, initial=i) for i in (True, False))
        errors.append(
            [
                np.linalg.norm(before - K) / np.linalg.norm(K),
                np.linalg.norm(after - before) / np.linalg.norm(K),
                np.abs(model.predict(X) - expected).max(),
            ]
        )
    assert (np.array(errors[1]) < np.minimum(np.array(errors[0]) / 4, 0.05)).all()


def test_a_warm_start_goes_on():
    X, y = normal(30, 2), normal(30, seed=1)
    whole = SoftTreeEnsembleRegressor(n_epochs=10, **THEORY).fit(X, y)
    halves = SoftTreeEnsembleRegressor(n_epochs=5, warm_start=True, **THEORY).fit(X, y).fit(X, y)
    assert_array_equal(halves.predict(X), whole.predict(X))
    assert_array_equal(halves.loss_curve_, whole.loss_curve_)
    with pytest.raises(ValueError, match="warm_start"):
        halves.set_params(depth=2).fit(X, y)


def test_early_stopping_keeps_the_best_epoch():
    X, y = make_friedman1(300, noise=5, random_state=0)
    model = SoftTreeEnsembleRegressor(random_state=0, n_iter_no_change=5).fit(X, y)
    best = model.validation_curve_.argmin()
    assert model.n_iter_ == best + 6 < 200
    shorter = SoftTreeEnsembleRegressor(random_state=0, n_epochs=best + 1).fit(X, y)
    assert_array_equal(shorter.predict(X), model.predict(X))


def noisy_frame(n_rows, seed):
    X, y = make_friedman1(n_rows, 5, noise=5, random_state=seed)
    frame = pd.DataFrame(X, columns=list("abcde")).assign(c=np.where(X[:, 2] > 0.5, "hi", "lo"))
    return frame.assign(a=frame.a.mask(X[:, 4] > 0.9)), y


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_validation_rows_choose_the_epoch_and_all_others_train(n_classes):
    (X, y), (X_val, y_val) = noisy_frame(120, 0), noisy_frame(60, 1)
    kind, options = SoftTreeEnsembleRegressor, {"n_trees": 16, "random_state": 0}
    if n_classes:
        kind, names = SoftTreeEnsembleClassifier, np.array(["c", "a", "b"])
        y, y_val = (names[np.digitize(one, [12, 17][: n_classes - 1])] for one in (y, y_val))
        # The first class is absent, so the others must keep their codes.
        X_val, y_val = X_val[y_val != "a"], y_val[y_val != "a"]
    model = kind(n_iter_no_change=4, **options).fit(X, y, X_val=X_val, y_val=y_val)
    history, best = model.history_, model.validation_curve_.argmin()
    assert list(history) == ["epoch", "train", "validation"] and model.n_iter_ == best + 5 < 200
    assert_array_equal(history["epoch"], np.arange(1, best + 6))
    assert_array_equal(history["train"], model.loss_curve_)
    assert_array_equal(history["validation"], model.validation_curve_)

    plain = kind(n_epochs=best + 1, early_stopping=False, **options).fit(X, y)
    assert_array_equal(plain.leaves_, model.leaves_)
    assert list(plain.history_) == ["epoch", "train"]
    if n_classes:
        losses = -plain.predict_log_proba(X_val)[y_val[:, None] == plain.classes_]
    else:
        losses = ((plain.predict(X_val) - y_val) / y.std()) ** 2 / 2
    assert_allclose(history["validation"][best], losses.mean(), rtol=1e-12)


def test_validation_rows_without_patience_or_without_stopping():
    (X, y), (X_val, y_val) = noisy_frame(120, 0), noisy_frame(60, 1)

    def fitted(n_epochs=60, **options):
        model = SoftTreeEnsembleRegressor(n_trees=16, n_epochs=n_epochs, random_state=0, **options)
        return model.fit(X, y, X_val=X_val, y_val=y_val)

    patient, watched = fitted(n_iter_no_change=None), fitted(early_stopping=False)
    best = patient.validation_curve_.argmin()
    assert patient.n_iter_ == watched.n_iter_ == 60 > best + 21
    assert_array_equal(patient.history_["validation"], watched.history_["validation"])
    assert_array_equal(patient.leaves_, fitted(best + 1, early_stopping=False).leaves_)
    last = SoftTreeEnsembleRegressor(n_trees=16, n_epochs=60, random_state=0).fit(X, y)
    assert_array_equal(watched.leaves_, last.leaves_)


def test_the_history_of_a_warm_start_counts_on():
    X, y = normal(30, 2), normal(30, seed=1)
    model = SoftTreeEnsembleRegressor(n_epochs=3, warm_start=True, **THEORY).fit(X, y)
    model.fit(X, y, X_val=X[:5], y_val=y[:5])
    assert_array_equal(model.history_["epoch"], [4, 5, 6])
    assert_array_equal(model.history_["train"], model.loss_curve_[3:])
    assert not len(model.set_params(n_epochs=0).fit(X, y).history_["epoch"])


@pytest.mark.parametrize("variant", ["", "-held-out"])
def test_a_file_of_the_first_format_gets_a_history(variant):
    folder = Path(__file__).parents[2] / "io" / "saved" / "v1-547ebd3"
    model = load(folder / f"SoftTreeEnsembleRegressor{variant}.treecore")
    assert_array_equal(model.history_["epoch"], np.arange(model.n_iter_) + 1)
    assert_array_equal(model.history_["train"], model.loss_curve_)
    assert_array_equal(model.history_.get("validation", []), model.validation_curve_)
    assert ("validation" in model.history_) == bool(variant)


@pytest.mark.parametrize(
    ("kind", "X_val", "y_val", "message"),
    [
        (SoftTreeEnsembleClassifier, [[0], [1]], [1, 7], "y_val holds 7, but"),
        (SoftTreeEnsembleClassifier, [[0]], ["1"], "y_val holds '1', but"),
        (SoftTreeEnsembleClassifier, [[0]], None, "X_val was given without y_val"),
        (SoftTreeEnsembleRegressor, None, [0], "y_val was given without X_val"),
        (SoftTreeEnsembleRegressor, [[0]], [[0, 1]], "y_val has 2 output"),
        (SoftTreeEnsembleRegressor, [[0]], [0, 1], "y_val: .* 1 rows and 2"),
        (SoftTreeEnsembleRegressor, [[0]], [np.nan], "y_val: .* NaN in row 0"),
        (SoftTreeEnsembleRegressor, [[0, 1]], [0], "X_val .* has 2 features"),
        (SoftTreeEnsembleRegressor, [[np.inf]], [0], "X_val .* infinity in column 0"),
    ],
)
def test_bad_validation_rows_are_named(kind, X_val, y_val, message):
    with pytest.raises(ValueError, match=message):
        kind().fit([[0], [1]], [0, 1], X_val=X_val, y_val=y_val)


def test_an_unscaled_validation_row_that_would_overflow_is_named():
    with pytest.raises(ValueError, match=r"X_val .* too large"):
        SoftTreeEnsembleRegressor(scaling=None).fit([[0], [1]], [0, 1], X_val=[[1e200]], y_val=[0])


def test_bytes_depend_on_neither_threads_nor_batch(capsys):
    X, y = load_digits(return_X_y=True)
    one, two = (
        SoftTreeEnsembleClassifier(n_epochs=5, random_state=0, n_jobs=n, verbose=True).fit(X, y)
        for n in (1, 2)
    )
    assert one.score(X, y) > 0.95 and "Training: 100%" in capsys.readouterr().err
    assert_array_equal(one.predict_proba(X), two.predict_proba(X))
    assert_array_equal(one.predict_proba(X[77:78]), one.predict_proba(X)[77:78])
    assert_array_equal(one.empirical_ntk(X[:9]), two.empirical_ntk(X[:9]))


def test_ctrl_c_stops_training_and_prediction():
    X = normal(100_000, 2)
    model = SoftTreeEnsembleRegressor(n_trees=500, depth=8, n_epochs=0).fit(X[:9], X[:9, 0])
    assert_interruptible(lambda: model.predict(X))
    assert_interruptible(lambda: model.set_params(n_epochs=1).fit(X, X[:, 0]))
    assert model.n_iter_ == 0


def test_an_ensemble_beyond_memory_is_refused():
    with pytest.raises(MemoryError, match="n_trees or depth"):
        SoftTreeEnsembleRegressor(n_trees=10**7, depth=12).fit([[0], [1]], [0, 1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"depth": 40}, "Lower depth"),
        ({"shape": "list", "depth": None}, "finite shape"),
        ({"shape": {1: 3}}, "do not fit"),
        ({"shape": {1: 0.5}}, "whole"),
        ({"init": "paired", "n_trees": 3}, "even"),
        ({"optimizer": "lbfgs"}, "optimizer"),
        ({"batch_size": 0}, "batch_size"),
        ({"early_stopping": True, "validation_fraction": 0.9}, "leaves no row"),
        ({"early_stopping": True, "validation_fraction": None}, "needs X_val"),
        ({"n_iter_no_change": 0}, "^n_iter_no_change must"),
        ({"optimizer": "gd", "learning_rate": 1e6}, "diverged"),
        ({"hardness": 1e30, "dtype": "float32"}, "float64"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        SoftTreeEnsembleRegressor(random_state=0, **options).fit([[0], [1]], [0, 1])
