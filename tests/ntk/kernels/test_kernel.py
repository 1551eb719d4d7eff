from itertools import product

import mpmath
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support import assert_interruptible

from treecore.ntk import tree_ntk

DTYPES = pytest.mark.parametrize("dtype", [np.float64, np.float32])
# A gap just too wide to be repaired is known to about 1000 roundings in float64, 20 in float32.
TOLERANCE = {np.float64: 1e-12, np.float32: 1e-5}
D = ([0.5, -1.25, 2], [1.5, 0.25, 0.75])


def formula(X, Y, depth=3, hardness=2.0, bias_scale=0.0):
    X, Y = X.astype(float), Y.astype(float)
    s = X @ Y.T + bias_scale**2
    a, b = (1 + 2 * hardness**2 * ((Z * Z).sum(1) + bias_scale**2) for Z in (X, Y))
    T = 0.25 + np.arcsin(2 * hardness**2 * s / np.sqrt(np.outer(a, b))) / (2 * np.pi)
    U = s * hardness**2 / np.pi / np.sqrt(np.outer(a, b) - 4 * hardness**4 * s**2)
    return (2 * T) ** (depth - 1) * (2 * T + 2 * depth * U)


def exact(X, depth=3, hardness=2.0, bias_scale=0.0, normalize=False):
    with mpmath.workdps(200):
        rows = [[mpmath.mpf(float(cell)) * hardness for cell in (*x, bias_scale)] for x in X]

        def entry(x, y):
            a, b = 0.5 + mpmath.fdot(x, x), 0.5 + mpmath.fdot(y, y)
            cosine = mpmath.fdot(x, y) / mpmath.sqrt(a * b)
            base = 0.5 + mpmath.asin(cosine) / mpmath.pi
            slope = cosine / mpmath.sqrt(1 - cosine**2) / mpmath.pi
            return base ** (depth - 1) * (base + depth * slope)

        scales = [mpmath.sqrt(entry(x, x)) if normalize else 1 for x in rows]
        pairs = list(zip(rows, scales, strict=True))
        return np.array([[float(entry(x, y) / (s * t)) for y, t in pairs] for x, s in pairs])


def assert_close(K, expected, tolerance):
    """Entries change sign, so errors are measured against the diagonal."""
    scale = np.sqrt(expected.diagonal())
    assert np.max(np.abs(K - expected) / np.outer(scale, scale)) < tolerance


def normal(*shape, dtype=np.float64, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


@pytest.mark.parametrize(
    ("x", "y", "hardness", "bias_scale", "depth", "golden"),
    [
        ([1, 0], [1, 0], 2, 0, 3, 1.9449492716400821),
        ([1, 0], [0, 1], 2, 0, 3, 0.125),
        ([1, 0], [-1, 0], 2, 0, 3, -0.039038658855578892),
        (*D, 2, 0.5, 3, 0.52438338404566883),
        ([3, 4], [3, 4], 2**20, 1, 3, 5105731.8554203532),
        ([3, 4], [3, 4 + 2**-20], 2**20, 1, 3, 4339038.1925976601),
        ([3, 4], [-3, -4], 2**20, 0, 3, -1.8454476032179906e-8),
        (*D, 2**-10, 0.5, 3, 0.12500199212899031),
        (*D, 2, 0.5, 1, 0.84007591183494247),
        (*D, 2, 0.5, 29, 5.6587295438783589e-5),
        ([3, 4], [3, 4], 2**20, 1, 2000, 3403415918.5637578),
        ([0, 0], [0, 0], 2, 0, 3, 0.125),
    ],
)
@DTYPES
def test_golden_values(simd, dtype, x, y, hardness, bias_scale, depth, golden):
    X, Y = np.array([x], dtype), np.array([y], dtype)
    K = tree_ntk(X, Y, depth=depth, hardness=hardness, bias_scale=bias_scale)
    assert K.dtype == dtype
    # The power multiplies a few roundings by the depth.
    assert_allclose(K[0, 0], golden, rtol=4 * (depth + 1) * np.finfo(dtype).eps)


@DTYPES
@pytest.mark.parametrize("shape", [(1, 1), (7, 3), (96, 8), (97, 127), (215, 300), (500, 2)])
def test_matches_the_formula_across_tile_edges(simd, dtype, shape):
    X = normal(*shape, dtype=dtype) / dtype(np.sqrt(shape[1]))
    K = tree_ntk(X, depth=5, bias_scale=0.5)
    assert_close(K, formula(X, X, depth=5, bias_scale=0.5), TOLERANCE[dtype])


@pytest.mark.parametrize(
    ("dtype", "hardness"),
    [*product(TOLERANCE, [1e-3, 1, 8, 64, 1e3, 1e4, 1e6, 1e8]), (np.float64, 1e10)],
)
def test_nearly_parallel_and_opposite_rows_keep_their_digits(simd, dtype, hardness):
    x = normal(5) / 2
    near = x + normal(6, 5, seed=1) * np.logspace(-8, -0.5, 6)[:, None]
    X = np.vstack([x, x, 3 * x, near, -near[::2]]).astype(dtype)
    assert_close(tree_ntk(X, hardness=hardness), exact(X, hardness=hardness), TOLERANCE[dtype])


@pytest.mark.parametrize("X", [1.7e9 + np.arange(8), 1e-9 * np.arange(8), 1e40 * np.arange(8)])
def test_columns_of_any_size_are_not_narrowed(simd, X):
    X = X[:, None]
    assert_close(tree_ntk(X, bias_scale=1), exact(X, bias_scale=1), 1e-11)


@pytest.mark.parametrize("depth", [1, 4, 2000])
def test_normalize_holds_where_the_kernel_underflows(simd, depth):
    X = np.vstack([normal(3) + 0.02 * normal(8, 3, seed=1), np.zeros(3)]) / 4
    K = tree_ntk(X, depth=depth, normalize=True)
    assert_array_equal(K.diagonal(), 1)
    assert_close(K, exact(X, depth=depth, normalize=True), 1e-13 + depth * 1e-15)
    assert_close(tree_ntk(X, X.copy(), depth=depth, normalize=True), K, 1e-13 + depth * 1e-15)


@DTYPES
@pytest.mark.parametrize("hardness", [2, 1e5])
def test_bytes_depend_on_neither_threads_nor_place(simd, dtype, hardness):
    X = normal(700, 3, dtype=dtype)
    X[600:] = X[:100]
    K = tree_ntk(X, hardness=hardness, n_jobs=1)
    assert_array_equal(K, K.T)
    assert_array_equal(K, tree_ntk(X, hardness=hardness, n_jobs=3))
    assert_array_equal(K, tree_ntk(X, X.copy(), hardness=hardness, n_jobs=2))
    assert_array_equal(K[5:6, 13:], tree_ntk(X[5:6], X[13:], hardness=hardness))
    assert_array_equal(K[101:, 7:8], tree_ntk(X[101:], X[7:8], hardness=hardness))


@DTYPES
def test_a_matrix_larger_than_the_caches_is_mirrored(simd, dtype):
    X = normal(2901, 3, dtype=dtype)
    assert np.array_equal(tree_ntk(X), tree_ntk(X, X.copy()))


def test_a_few_long_rows_are_shared_among_threads():
    X, Y = normal(100, 4), normal(9001, 4, seed=1)
    assert_allclose(tree_ntk(X, Y, n_jobs=3), formula(X, Y), rtol=0, atol=1e-11)


@given(
    st.integers(1, 130), st.integers(1, 9), st.integers(1, 40), st.floats(0.1, 30), st.floats(0, 2)
)
def test_properties(n_rows, n_features, depth, hardness, bias_scale):
    X = normal(n_rows, n_features, seed=n_rows)
    options = {"depth": depth, "hardness": hardness, "bias_scale": bias_scale}
    K = tree_ntk(X, **options)
    assert np.linalg.eigvalsh(tree_ntk(X, normalize=True, **options))[0] > -1e-11
    assert_array_equal(tree_ntk(X, shape="oblivious", **options), K)
    rotation = np.linalg.qr(normal(n_features, n_features))[0]
    assert_close(tree_ntk(X @ rotation, **options), K, 1e-11)
    with_column = np.column_stack([X, np.full(n_rows, bias_scale)])
    assert_close(tree_ntk(with_column, depth=depth, hardness=hardness), K, 1e-11)
    huge = tree_ntk(
        X * 1e200, depth=depth, hardness=hardness / 1e200, bias_scale=bias_scale * 1e200
    )
    assert_close(huge, K, 1e-11)


def test_any_layout_gives_the_same_bytes(tmp_path):
    X = normal(30, 4)
    np.save(tmp_path / "X.npy", X)
    layouts = [
        np.asfortranarray(X),
        np.repeat(X, 2, axis=1)[:, ::2],
        np.load(tmp_path / "X.npy", mmap_mode="r"),
        X.astype(X.dtype.newbyteorder()),
        X.tolist(),
        pd.DataFrame(X),
    ]
    for layout in layouts:
        assert_array_equal(tree_ntk(layout), tree_ntk(X))


def test_mixed_types_are_computed_in_float64():
    X, Y = normal(5, 2, dtype=np.float32), np.arange(6).reshape(3, 2)
    assert_array_equal(tree_ntk(X, Y), tree_ntk(X.astype(float), Y.astype(float)), strict=True)


def test_rounded_integers_are_reported():
    with pytest.warns(UserWarning, match="Y has integers in column 1"):
        tree_ntk([[0, 1]], [[2**60, 2**60 + 1]])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": [[0, np.nan]]}, "X contains NaN in column 1"),
        ({"Y": pd.DataFrame({"a": [0], "b": [np.inf]})}, "Y contains infinity in column 'b'"),
        ({"X": np.empty((0, 2))}, "0 sample"),
        ({"X": [1.0, 2.0]}, "2D array"),
        ({"Y": [[1.0]]}, "same number of features"),
        ({"Y": [[1e200, 0]]}, "Y is too large"),
        ({"X": np.float32([[1e30, 0]])}, "X is too large"),
        ({"depth": 0}, "depth"),
        ({"depth": 2.5}, "depth"),
        ({"depth": 2**40}, "depth"),
        ({"hardness": 0}, "hardness"),
        ({"bias_scale": -1}, "bias_scale"),
        ({"shape": "bush"}, "shape"),
        ({"splits": "aligned"}, "splits"),
        ({"normalize": "yes"}, "normalize"),
        ({"n_jobs": 0}, "n_jobs"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        tree_ntk(**({"X": [[1.0, 2.0]]} | arguments))


def test_a_matrix_beyond_memory_is_refused():
    with pytest.raises(MemoryError, match=r"32,000\.\d GB.*block of rows"):
        tree_ntk(np.zeros((2_000_000, 1)))


def test_ctrl_c_stops_it():
    X = 1e6 + normal(6000, 1500)
    assert_interruptible(lambda: tree_ntk(X, n_jobs=1))
