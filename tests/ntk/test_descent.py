import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import LinAlgWarning
from scipy.special import expit, softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process.kernels import RBF
from support import assert_interruptible

from treecore.ntk import KernelGradientDescent, TreeNTK

KERNEL = TreeNTK(bias_scale=0.5)
ROWS, TARGETS = [[1, 0], [0, 1], [-1, 0.5]], [1, -1, 0.5]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def squared(f, y):
    return (f - y) ** 2 / 2, f - y


@pytest.mark.parametrize(
    ("discrete", "t", "mean", "variance"),
    [
        (False, 10, 0.0082046462169734318, 0.30379746522282182),
        (True, 10, 0.0088111741113824669, 0.29852959622166789),
        (False, None, -0.022982833060905001, 0.19181926925493649),
        (True, np.inf, -0.022982833060905001, 0.19181926925493649),
    ],
)
def test_golden_values(discrete, t, mean, variance):
    model = KernelGradientDescent(KERNEL, learning_rate=0.1, discrete=discrete).fit(ROWS, TARGETS)
    got, deviation = model.predict([[0.5, 0.5]], t, return_std=True)
    covariance = model.predict([[0.5, 0.5]], t, return_cov=True)[1]
    assert_allclose(
        [got[0], deviation[0] ** 2, covariance[0, 0]], [mean, variance, variance], 1e-12
    )


@settings(max_examples=30)
@given(st.sampled_from([0, 0.5, 0.9]), st.sampled_from([0, 0.3]), st.floats(0.01, 0.99))
def test_closed_form_equals_taking_the_steps(momentum, ridge, share):
    X, Y, start = normal(12, 3), normal(9, 2, seed=1), normal(12, 2, seed=2)
    X[8] = X[0]
    options = {"discrete": True, "momentum": momentum, "ridge": ridge}
    rate = share * KernelGradientDescent(KERNEL, **options).fit(X[:9], Y).max_learning_rate_
    K, f, move, expected = KERNEL(X, X[:9]), start.copy(), 0, [start]
    for _ in range(30):
        move = momentum * move - rate / 9 * (K @ (f[:9] - Y) + ridge * (f - start))
        expected.append(f := f + move)
    times = [30, 0, 7, 7]
    for loss in ("squared", squared):
        model = KernelGradientDescent(KERNEL, loss=loss, learning_rate=rate, **options).fit(
            X[:9], Y
        )
        got = model.predict(X, times, initial=(start[:9], start))
        assert_allclose(got, np.array(expected)[times], atol=1e-9)


@pytest.mark.parametrize("shape", [(20,), (20, 51)])
def test_integrating_squared_loss_gives_the_closed_form(shape):
    X, y, times = normal(20, 3), normal(*shape, seed=1), [[0.0, 0.5], [40, np.inf]]
    closed, integrated = (
        KernelGradientDescent(KERNEL, loss=loss).fit(X, y).predict(X + 0.1, times)
        for loss in ("squared", squared)
    )
    assert closed.shape == (2, 2, *shape)
    assert_allclose(integrated, closed, atol=1e-7)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_logistic_loss(n_classes):
    X, codes = normal(15, 2), np.arange(15) % n_classes
    labels, K = np.array(["a", "b", "c"])[codes], KERNEL(X)

    def slope(f):
        return expit(f) - codes if n_classes == 2 else softmax(f, axis=1) - np.eye(3)[codes]

    f = np.zeros(15 if n_classes == 2 else (15, 3))
    for _ in range(2000):
        f = f - 0.005 / 15 * K @ slope(f)
    model = KernelGradientDescent(KERNEL, loss="logistic", learning_rate=0.005)
    assert_allclose(model.fit(X, labels).predict(X, 2000), f, atol=1e-3)
    assert_allclose(model.set_params(discrete=True).fit(X, labels).predict(X, 2000), f, atol=1e-12)
    with pytest.raises(ValueError, match="finite t"):
        model.predict(X)
    end = model.set_params(ridge=0.1).fit(X, labels).predict(X)
    assert_allclose(K @ slope(end), -0.1 * end, atol=1e-6)


def test_covariance_is_that_of_the_starts():
    X, y = normal(10, 2), normal(6, seed=1)
    model = KernelGradientDescent(KERNEL).fit(X[:6], y)
    mean, covariance = model.predict(X[6:], [0, 5], return_cov=True)
    # The map from a start is affine, so the columns of a root of its covariance suffice.
    root = np.linalg.cholesky(TreeNTK(bias_scale=0.5, part="leaves")(X))
    moves = [model.predict(X[6:], [0, 5], initial=(f[:6], f[6:])) - mean for f in root.T]
    assert_allclose(covariance, np.einsum("kti,ktj->tij", moves, moves), atol=1e-12)
    assert_allclose(model.predict(X[:6], return_std=True)[1], 0, atol=1e-7)


@pytest.mark.parametrize("momentum", [0, 0.5])
def test_the_largest_stable_rate_is_sharp(momentum):
    model = KernelGradientDescent(KERNEL, discrete=True, momentum=momentum).fit(ROWS, TARGETS)
    limit = model.max_learning_rate_
    model.set_params(learning_rate=0.99 * limit).fit(ROWS, TARGETS)
    assert_allclose(model.predict(ROWS, 5000), TARGETS)
    with pytest.warns(ConvergenceWarning, match="largest stable"):
        model.set_params(learning_rate=1.01 * limit).fit(ROWS, TARGETS)
    assert np.abs(model.predict(ROWS, 1000)).max() > 1e3
    for t in (10**6, None):
        with pytest.raises(ValueError, match="diverges"):
            model.predict(ROWS, t)


def test_equal_rows_end_at_their_mean():
    model = KernelGradientDescent(KERNEL).fit([[0], [0], [1]], [0, 1, 2])
    with pytest.warns(LinAlgWarning, match="equal rows") as caught:
        mean, deviation = model.predict([[0], [1]], [1e3, 1e30, np.inf], return_std=True)
    assert caught[0].filename == __file__
    assert_allclose(mean, [[0.5, 2]] * 3)
    assert (deviation >= 0).all()


def test_any_kernel_will_do():
    X, y = normal(8, 2), normal(8, seed=1)
    given = KernelGradientDescent(RBF(), output_kernel=RBF()).fit(X, y)
    precomputed = KernelGradientDescent("precomputed").fit(RBF()(X), y)
    assert_allclose(precomputed.predict(RBF()(X + 1, X), 3), given.predict(X + 1, 3))
    assert_allclose(given.predict(X, 0, return_std=True)[1], 1)
    with pytest.raises(ValueError, match="output_kernel"):
        precomputed.predict(RBF()(X), return_std=True)


def test_bytes_do_not_depend_on_threads():
    X, y = normal(600, 4), normal(600, seed=1)
    one, two = (
        KernelGradientDescent(n_jobs=n_jobs).fit(X, y).predict(X, 9, return_cov=True)[1]
        for n_jobs in (1, 2)
    )
    assert_array_equal(one, two)


def test_ctrl_c_stops_the_steps():
    model = KernelGradientDescent(loss="logistic", discrete=True).fit(ROWS, [0, 1, 1])
    assert_interruptible(lambda: model.predict(ROWS, 10**9))


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"kernel": "rbf"}, {}, "kernel must"),
        ({"kernel": "precomputed"}, {}, "square"),
        ({"kernel": lambda X, Y: X}, {}, "shape"),
        ({"kernel": lambda X, Y: -X @ Y.T}, {}, "semidefinite"),
        ({"kernel": lambda X, Y: np.tri(3)}, {}, "symmetric"),
        ({"loss": "hinge"}, {}, "loss must"),
        ({"loss": lambda f, y: f - y}, {"t": 1}, "two arrays"),
        ({"loss": squared}, {"return_std": True}, "squared loss"),
        ({"momentum": 0.5}, {}, "discrete=True"),
        ({"learning_rate": 0}, {}, "learning_rate"),
        ({"discrete": True}, {"t": 0.5}, "whole"),
        ({}, {"t": [1, np.nan]}, "t must"),
        ({}, {"initial": ([0], [0])}, "initial"),
    ],
)
def test_bad_input_is_named(options, arguments, message):
    with pytest.raises(ValueError, match=message):
        KernelGradientDescent(**options).fit(ROWS, TARGETS).predict(ROWS, **arguments)
