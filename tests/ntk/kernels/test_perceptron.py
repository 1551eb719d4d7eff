import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import erf

from treecore.ntk import mlp_ntk

ACTIVATIONS = pytest.mark.parametrize("activation", ["erf", "relu"])


def recursion(X, depth, activation, weight_scale, bias_scale):
    with mpmath.workdps(80):
        w, b = mpmath.mpf(weight_scale) ** 2, mpmath.mpf(bias_scale) ** 2

        def moments(s, p, q):
            if activation == "erf":
                size = (1 + 2 * p) * (1 + 2 * q)
                return 2 * mpmath.asin(2 * s / size**0.5), 4 / (size - 4 * s * s) ** 0.5
            rest = mpmath.acos(max(min(-s / (p * q) ** 0.5, 1), -1))
            return ((p * q) ** 0.5 * mpmath.sin(rest) + rest * s) / 2, rest / 2

        def entry(x, y):
            s, p, q = (w * mpmath.fdot(u, v) + b for u, v in [(x, y), (x, x), (y, y)])
            kernel = s
            for _ in range(depth):
                slope = moments(s, p, q)[1]
                s, p, q = (
                    w * moments(*m)[0] / mpmath.pi + b for m in [(s, p, q), [p] * 3, [q] * 3]
                )
                kernel = s + w * slope / mpmath.pi * kernel
            return float(kernel)

        return np.array([[entry(x, y) for y in X.tolist()] for x in X.tolist()])


@ACTIVATIONS
@pytest.mark.parametrize(("size", "bias_scale"), [(1, 0.5), (1, 0), (1e-6, 0), (1e5, 0.1)])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-12), (np.float32, 2e-5)])
def test_matches_the_recursion(simd, activation, size, bias_scale, dtype, tolerance):
    X = np.random.default_rng(0).normal(size=(3, 4))
    X = (size * np.vstack([X, X[0], -X[0], X[0] + 1e-7 * X[1]])).astype(dtype)
    options = {"depth": 3, "activation": activation, "weight_scale": 1.5, "bias_scale": bias_scale}
    expected = recursion(X, **options)
    scale = np.sqrt(np.outer(expected.diagonal(), expected.diagonal()))
    assert_allclose(mlp_ntk(X, **options) / scale, expected / scale, atol=tolerance)
    assert_allclose(
        mlp_ntk(X, X.copy(), normalize=True, **options), expected / scale, atol=tolerance
    )


@ACTIVATIONS
def test_a_wide_network_has_this_kernel(activation):
    rng, width = np.random.default_rng(0), 400_000
    X = np.array([[1, 0.0], [0.3, -0.8]])
    inputs = 1.5 * X @ rng.normal(size=(2, width)) + 0.5 * rng.normal(size=width)
    units, slopes = np.maximum(inputs, 0), 1.0 * (inputs > 0)
    if activation == "erf":
        units, slopes = erf(inputs), 2 / np.pi**0.5 * np.exp(-(inputs**2))
    slopes *= rng.normal(size=width)
    K = 2.25 / width * (units @ units.T + slopes @ slopes.T * (2.25 * X @ X.T + 0.25)) + 0.25
    options = {"depth": 1, "activation": activation, "weight_scale": 1.5, "bias_scale": 0.5}
    assert_allclose(mlp_ntk(X, **options), K, rtol=0.015)


@ACTIVATIONS
def test_bytes_depend_on_neither_threads_nor_place(simd, activation):
    X = np.random.default_rng(0).normal(size=(400, 3))
    X[0] = 0
    K = mlp_ntk(X, activation=activation, n_jobs=1)
    assert_array_equal(K[0], 0)
    assert_array_equal(K, mlp_ntk(X, X.copy(), activation=activation, n_jobs=2))
    assert_array_equal(K[5:7, 111:], mlp_ntk(X[5:7], X[111:], activation=activation))


def test_a_deep_relu_kernel_can_be_normalised():
    K = mlp_ntk([[1, 0], [0, 1]], depth=2000, activation="relu", weight_scale=3, normalize=True)
    assert_allclose(K, [[1, 0.25], [0.25, 1]], atol=0.01)
    with pytest.raises(ValueError, match="lower hardness or depth"):
        mlp_ntk([[1, 0]], depth=2000, activation="relu", weight_scale=3)


@pytest.mark.parametrize(
    "option", [{"depth": 0}, {"activation": "tanh"}, {"weight_scale": 0}, {"bias_scale": -1}]
)
def test_bad_options_are_named(option):
    with pytest.raises(ValueError, match=f"^{next(iter(option))} must be"):
        mlp_ntk([[1.0]], **option)
