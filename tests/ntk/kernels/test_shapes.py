"""Every shape and kind of split, against the sum over leaves and 60-digit golden values."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import WhiteKernel
from sklearn.kernel_ridge import KernelRidge
from sklearn.svm import SVC

from treecore import CARTClassifier, Tree
from treecore.ntk import TreeNTK, tree_nngp, tree_ntk, tree_ntk_diagonal

D = ([[0.5, -1.25, 2]], [[1.5, 0.25, 0.75]])
OPTIONS = {"hardness": 2.0, "bias_scale": 0.5}
AXES = ["axis", "axis-init"]


def tree_of(nested):
    """A Tree from (feature, left, right), with None for a leaf, and the features on its paths."""
    rows, paths = [], []

    def add(node, path):
        rows.append(row := [-1, -1, 0])
        index = len(rows) - 1
        if node is None:
            paths.append(path)
        else:
            row[:] = add(node[1], (*path, node[0])), add(node[2], (*path, node[0])), node[0]
        return index

    add(nested, ())
    left, right, feature = np.array(rows).T
    zeros = np.zeros(len(rows))
    tree = Tree(
        children_left=left, children_right=right, feature=feature, threshold=zeros, value=zeros
    )
    return tree, paths


def stump(feature):
    return feature, None, None


def one_split(X, Y, hardness, bias_scale):
    s = X @ Y.T + bias_scale**2
    a, b = (1 + 2 * hardness**2 * ((Z * Z).sum(1) + bias_scale**2) for Z in (X, Y))
    T = 0.25 + np.arcsin(2 * hardness**2 * s / np.sqrt(np.outer(a, b))) / (2 * np.pi)
    return s, T, hardness**2 / np.pi / np.sqrt(np.outer(a, b) - 4 * hardness**4 * s**2)


def over_leaves(X, weighted_paths, splits, hardness=2.0, bias_scale=0.5):
    """The leaves' share and the nodes' share."""
    X = X.astype(float)
    dots, T, slope = one_split(X, X, hardness, bias_scale)
    blocks = []
    for column in X.T[:, :, None]:
        s, T_j, slope_j = one_split(column, column, hardness, bias_scale)
        U_j = (s if splits == "axis" else dots) * slope_j
        blocks.append((T, dots * slope) if splits == "oblique" else (T_j, U_j))
    leaves = nodes = 0
    for path, weight in weighted_paths:
        Ts = [blocks[j][0] for j in path]
        leaves += weight * np.prod(Ts, axis=0)
        for i, j in enumerate(path):
            nodes += weight * blocks[j][1] * np.prod(Ts[:i] + Ts[i + 1 :], axis=0)
    return leaves, nodes


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def assert_close(K, expected, tolerance=1e-12, like=None):
    scale = np.sqrt((expected if like is None else like).diagonal())
    assert np.max(np.abs(K - expected) / np.outer(scale, scale)) < tolerance


FORKED = tree_of((0, stump(1), stump(2)))[0]
UNEVEN, UNEVEN_PATHS = tree_of((2, None, (0, (2, stump(2), None), stump(1))))
SHAPES = [
    {"shape": "rule", "depth": 2},
    {"shape": "list", "depth": 4},
    {"shape": "list", "depth": None},
    {"shape": {1: 0.5, 4: 7, 9: 100}},
    {"shape": UNEVEN},
]
KERNELS = [
    *({"splits": splits} | shape for shape in [{}, *SHAPES] for splits in ["oblique", *AXES]),
    *({"splits": splits, "shape": "subsets", "depth": 2} for splits in AXES),
    *({"splits": splits, "shape": {(2, 0): 2, (1,): 1, (0, 0, 2): 3}} for splits in AXES),
]
EVERY_KERNEL = pytest.mark.parametrize("kernel", KERNELS, ids=range(len(KERNELS)))


@pytest.mark.parametrize(
    ("x", "y", "hardness", "bias_scale", "T", "slope", "endless"),
    [
        ([1, 0], [1, 0], 2, 0, 0.42426098763685328, 0.30880594880331872, 1.6685085334507833),
        ([1, 0], [0, 1], 2, 0, 0.25, 0.14147106052612919, 0.33333333333333333),
        ([1, 0], [-1, 0], 2, 0, 0.075739012363146722, 0.30880594880331872, -0.27954462245481822),
        (*D[0], *D[1], 2, 0.5, 0.33110166322629104, 0.04065659094453952, 0.69376913443675638),
        ([3, 4], [3, 4], 2**20, 1, 0.49999997023310439, 32729.047841971895, 3403821.5702802596),
        (
            *([3, 4], [3, 4 + 2**-20], 2**20, 1),
            *(0.49999996497339216, 27814.34079426418, 2892692.4617318018),
        ),
        ([3, 4], [-3, -4], 2**20, 0, 3.0356396311167551e-8, 33377.210721505297, -834430.3186981962),
        (
            *(*D[0], *D[1], 2**-10, 0.5),
            *(0.25000066404035107, 3.0356130334695411e-7, 0.33333569436882834),
        ),
    ],
)
def test_golden_building_blocks(simd, x, y, hardness, bias_scale, T, slope, endless):
    options = {"hardness": hardness, "bias_scale": bias_scale}
    U = tree_ntk([x], [y], depth=1, shape="rule", part="nodes", **options)
    assert_allclose(tree_nngp([x], [y], depth=1, shape="rule", **options), T, rtol=1e-14)
    assert_allclose(U, (np.dot(x, y) + bias_scale**2) * slope, rtol=1e-14)
    assert_allclose(tree_ntk([x], [y], depth=None, shape="list", **options), endless, rtol=1e-14)


@pytest.mark.parametrize(
    ("options", "golden"),
    [
        ({"part": "leaves"}, 0.29038492990657157),
        ({"shape": "rule"}, 0.065547923005708604),
        ({"shape": "list", "depth": 4}, 0.70397059161311372),
        ({"shape": {2: 2, 3: 4}}, 0.59923613253018689),
        ({"shape": {(0, 2): 1}, "splits": "axis"}, 1.413315165965511),
        ({"shape": {(0, 2): 1}, "splits": "axis-init"}, 1.9135535593264635),
        ({"shape": FORKED, "splits": "axis"}, 0.98107589097166992),
        ({"shape": FORKED, "splits": "axis-init"}, 1.6502424620721126),
        ({"splits": "axis"}, 0.79101503819115954),
        ({"splits": "axis-init"}, 1.4685903510725446),
    ],
)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_golden_kernels(simd, dtype, options, golden):
    K = tree_ntk(*np.array(D, dtype), **OPTIONS, **options)
    assert K.dtype == dtype
    assert_allclose(K, golden, rtol=16 * np.finfo(dtype).eps)


def test_golden_logarithm_at_depth_2000(simd):
    options = OPTIONS | {"depth": 2000}
    diagonals = tree_ntk_diagonal(np.vstack(D), **options)
    similarity = tree_ntk(*D, normalize=True, **options)
    assert tree_ntk(*D, **options) == 0
    assert_allclose(np.log(similarity) + np.log(diagonals).mean(), -818.07700407635746, rtol=1e-14)


def test_golden_derivatives(simd):
    by_log_bias, by_log_hardness = TreeNTK(**OPTIONS)(np.vstack(D), eval_gradient=True)[1][0, 1]
    assert_allclose(by_log_hardness, 0.039115268045411054, rtol=1e-13)
    assert_allclose(by_log_bias / 0.5, 0.1483493723183007, rtol=1e-13)
    above, below = tree_ntk(D[0] + np.outer([1e-5, -1e-5], [1, 0, 0]), D[1], **OPTIONS)
    assert_allclose((above - below) / 2e-5, 0.40333503262113923, rtol=1e-8)


def test_depth_makes_perfect_trees_degenerate_and_lists_converge():
    x, y = [[1, 0]], [[0.6, 0.8]]
    ratios = tree_ntk(x, y, depth=[1, 3, 10, 29], normalize=True).ravel()
    assert_allclose(ratios, [0.600049, 0.303741, 0.0514857, 0.000676883], rtol=2e-6)
    *finite, endless = tree_ntk(x, y, depth=[10, 60, 2000, None], shape="list").ravel()
    assert_allclose(finite, endless, rtol=1e-3)
    assert_allclose(finite[1:], endless, rtol=1e-15)


def test_limits_of_hardness():
    X = normal(5, 3)
    linear = 2**-3 * (1 + 8 * 3 * 1e-8 * X @ X.T / np.pi)
    assert_allclose(tree_ntk(X, hardness=1e-4), linear, rtol=1e-12)
    lengths = np.linalg.norm(X, axis=1)
    angle = np.arccos(X[0] @ X[1:].T / lengths[0] / lengths[1:])
    T, U = (
        tree_ntk(X, depth=1, shape="rule", hardness=1e8, part=part) for part in ("leaves", "nodes")
    )
    assert_allclose(T[0, 1:], 0.5 - angle / (2 * np.pi), rtol=1e-10)
    assert_allclose(U[0, 1:], 1 / np.tan(angle) / (2 * np.pi), rtol=1e-10)
    assert_allclose(U.diagonal(), 1e8 * lengths / (2 * np.pi), rtol=1e-10)


def test_only_stumps_without_bias_are_singular():
    cross = [[1, 0], [-1, 0], [0, 1], [0, -1]]
    least = [
        np.linalg.eigvalsh(tree_ntk(cross, depth=depth, bias_scale=bias_scale))[0]
        for depth, bias_scale in [(1, 0), (2, 0), (1, 0.5)]
    ]
    assert abs(least[0]) < 1e-14
    assert min(least[1:]) > 1e-3


def test_a_logistic_gate_is_near_an_erf_gate():
    # Quadrature over the two pre-activations, for the gate 1 / (1 + exp(-2 p)).
    x, y = np.array([[1.0, 0], [0.6, 0.8]])
    points, weights = np.polynomial.hermite_e.hermegauss(80)
    weights = np.outer(weights, weights) / (2 * np.pi)
    g, h = (1 / (1 + np.exp(-2 * (z[0] * points[:, None] + z[1] * points))) for z in (x, y))
    T, U = (weights * g * h).sum(), x @ y * (weights * 4 * g * (1 - g) * h * (1 - h)).sum()
    K = tree_ntk([x], [y], hardness=2 / (1.702 * 2**0.5))
    assert_allclose(K, (2 * T) ** 2 * (2 * T + 6 * U), rtol=0.015)


NESTED = st.recursive(
    st.none(), lambda below: st.tuples(st.integers(0, 3), below, below), max_leaves=12
).filter(bool)


@given(NESTED, st.sampled_from(["oblique", *AXES]), st.integers(1, 110))
def test_any_tree_is_the_sum_over_its_leaves(nested, splits, n_rows):
    tree, paths = tree_of(nested)
    X = normal(n_rows, 4, seed=n_rows)
    leaves, nodes = over_leaves(X, [(path, 1) for path in paths], splits)
    options = OPTIONS | {"shape": tree, "splits": splits}
    assert_close(tree_ntk(X, **options), leaves + nodes)
    assert_close(tree_ntk(X, part="nodes", **options), nodes, like=leaves + nodes)
    assert_close(tree_nngp(X, **options), leaves)


@pytest.mark.parametrize("splits", AXES)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-12), (np.float32, 1e-5)])
def test_fast_axis_forms_equal_their_long_sums(simd, splits, dtype, tolerance):
    X, shares = normal(130, 4).astype(dtype), np.array([0.1, 0, 0.6, 0.3])
    options = OPTIONS | {"splits": splits}
    drawn = [(p, 8 * shares[list(p)].prod()) for p in itertools.product(range(4), repeat=3)]
    subsets = [(s, 2**k) for k in (1, 2, 3) for s in itertools.combinations(range(4), k)]
    for chosen, paths in [
        ({"feature_probabilities": 5 * shares}, drawn),
        ({"shape": "subsets"}, subsets),
        ({"shape": {s: weight / 2 ** len(s) for s, weight in drawn}}, drawn),
        ({"shape": UNEVEN}, [(path, 1) for path in UNEVEN_PATHS]),
    ]:
        assert_close(
            tree_ntk(X, **options, **chosen), sum(over_leaves(X, paths, splits)), tolerance
        )


@pytest.mark.parametrize("splits", AXES)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-12), (np.float32, 1e-5)])
def test_repeated_values_share_splits_and_change_no_bit(simd, splits, dtype, tolerance):
    # The pairs alone are more values than a tile's table has room for.
    X = normal(100, 36).astype(dtype)
    X[48:96, :26] = X[:48, :26]
    X[:, 26::2], X[:, -1] = X[:, 26::2] > 1, np.copysign(0, X[:, -1])
    options = OPTIONS | {"splits": splits, "depth": 1}
    K = tree_ntk(X, **options)
    assert_close(K, sum(over_leaves(X, [((j,), 2 / 36) for j in range(36)], splits)), tolerance)
    assert_array_equal(K, K.T)
    for row in (0, 50, 95, 99):
        assert_array_equal(K[[row]], tree_ntk(X[[row]], X, **options))
    assert_allclose(tree_ntk_diagonal(X, **options), K.diagonal(), rtol=tolerance)


def test_values_that_halve_alike_are_not_repeats():
    X = np.array([[3], [4], [5]]) * 5e-324
    options = {"splits": "axis", "hardness": 1e300, "bias_scale": 1e-320, "part": "nodes"}
    assert_array_equal(tree_ntk(X, **options), [tree_ntk([x], X, **options)[0] for x in X])


@EVERY_KERNEL
def test_properties_of_every_kernel(simd, kernel):
    X, options = normal(150, 3), OPTIONS | kernel
    X[140:] = X[:10]
    K, G = tree_ntk(X, n_jobs=1, **options), tree_nngp(X, **options)
    assert_array_equal(K, K.T)
    assert_array_equal(K, tree_ntk(X, X.copy(), n_jobs=3, **options))
    assert_array_equal(K[7:9, 101:], tree_ntk(X[7:9], X[101:], **options))
    assert_allclose(tree_ntk_diagonal(X, **options), K.diagonal(), rtol=1e-12)
    assert_close(G + tree_ntk(X, part="nodes", **options), K)
    assert min(np.linalg.eigvalsh(A)[0] for A in (G, K - G)) > -1e-11 * K.max()
    assert_close(tree_ntk(X * 1e150, **options | {"hardness": 2e-150, "bias_scale": 5e149}), K)

    scale = np.sqrt(np.outer(K.diagonal(), K.diagonal()))
    assert_allclose(tree_ntk(X, normalize=True, **options), K / scale, atol=1e-12)
    assert_allclose(tree_ntk(X, normalize=True, part="leaves", **options), G / scale, atol=1e-12)
    scale = np.sqrt(np.outer(G.diagonal(), G.diagonal()))
    assert_allclose(tree_nngp(X, X.copy(), normalize=True, **options), G / scale, atol=1e-12)


@pytest.mark.parametrize("splits", ["oblique", *AXES])
@pytest.mark.parametrize("shape", ["perfect", "rule", "list"])
def test_a_grid_of_depths_equals_single_calls(simd, shape, splits):
    X, depths = normal(200, 2), [3, 1, 2000, 8]
    for normalize in (False, True):
        options = OPTIONS | {"shape": shape, "splits": splits, "normalize": normalize}
        singles = np.array([tree_ntk(X, depth=depth, **options) for depth in depths])
        assert_allclose(tree_ntk(X, depth=depths, **options), singles, rtol=1e-13, atol=1e-14)
        assert_allclose(
            tree_ntk_diagonal(X, depth=depths, **options),
            singles.diagonal(axis1=1, axis2=2),
            rtol=1e-10,
            atol=1e-300,
        )


def test_equivalent_shapes_agree():
    X = normal(20, 3)
    assert_array_equal(tree_ntk(X), 8 * tree_ntk(X, shape="rule"))
    deep = stump(0), stump(0)
    one = tree_of((0, stump(0), (0, *deep)))[0]
    other = tree_of((0, (0, None, stump(0)), (0, stump(0), None)))[0]
    assert_array_equal(tree_ntk(X, shape=one), tree_ntk(X, shape=other))
    assert_array_equal(tree_ntk(X, shape=one), tree_ntk(X, shape={2: 2, 3: 4}))
    mixed = 0.25 * tree_ntk(X, depth=1) + 0.75 * tree_ntk(X, depth=40)
    assert_close(tree_ntk(X, shape={1: 0.5, 40: 0.75 * 2**40}), mixed)


@pytest.mark.parametrize("hardness", [2, 1e4, 1e9])
@pytest.mark.parametrize("splits", AXES)
def test_with_one_feature_all_splits_agree(simd, splits, hardness):
    X = np.array([1, 1, 1 + 1e-9, 1 + 1e-5, -1, 0, 7, 7.5])[:, None]
    options = {"hardness": hardness, "bias_scale": 1}
    assert_close(tree_ntk(X, splits=splits, **options), tree_ntk(X, **options))


@pytest.mark.parametrize(
    "options",
    [{"shape": "rule"}, {"shape": {2000: 2**2000}}, {"splits": "axis"}, {"splits": "axis-init"}],
)
def test_normalised_forms_hold_at_depth_2000(simd, options):
    X, common = 0.1 + 0.003 * normal(9, 1), OPTIONS | {"depth": 2000, "normalize": True}
    expected = tree_ntk(X, **common)
    assert expected.min() > 0.01
    assert_close(tree_ntk(X, **common, **options), expected, 1e-11)


def test_only_aai_sees_unused_features():
    X, options = normal(9, 4), OPTIONS | {"shape": FORKED}
    always, initially = (
        np.abs(tree_ntk(X, splits=s, **options) - tree_ntk(X[:, :3], splits=s, **options)).max()
        for s in AXES
    )
    assert always == 0 and initially > 0.1


def test_a_fitted_tree_of_depth_2999_is_a_decision_list():
    x = np.arange(3000.0)[:, None]
    tree, X = CARTClassifier().fit(x, x[:, 0] % 2).tree_, normal(30, 1)
    assert tree.max_depth == 2999
    expected = tree_ntk(X, shape="list", depth=None, **OPTIONS)
    for splits in ("oblique", "axis"):
        assert_close(tree_ntk(X, shape=tree, splits=splits, **OPTIONS), expected)


def test_axis_splits_without_bias_warn():
    with pytest.warns(UserWarning, match="origin") as caught:
        tree_ntk([[1.0]], splits="axis")
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"depth": None}, "depth"),
        ({"depth": []}, "depth"),
        ({"depth": [1, 0]}, "depth"),
        ({"depth": [1, 2], "shape": {1: 2}}, "Several depths"),
        ({"shape": {}}, "shape"),
        ({"shape": {0: 1}}, "depth in shape"),
        ({"shape": {1: -1}}, "leaf count"),
        ({"shape": {1: 0, 2: 0}}, "not zero"),
        ({"shape": {1: 10**400}}, "leaves at depth 1"),
        ({"shape": {(0,): 1}}, "splits='axis'"),
        ({"shape": {(0,): 1, 2: 1}, "splits": "axis"}, "shape"),
        ({"shape": FORKED, "splits": "axis"}, "feature 2"),
        ({"shape": tree_of(None)[0]}, "without a split"),
        ({"shape": CARTClassifier()}, "tree_"),
        ({"part": None}, "part"),
        ({"feature_probabilities": [1, 1]}, "axis splits"),
        ({"feature_probabilities": [1], "splits": "axis"}, "2 numbers"),
        ({"feature_probabilities": {1: 1, 0: 2}, "splits": "axis"}, "a sequence"),
        ({"feature_probabilities": [0, 0], "splits": "axis"}, "positive"),
        ({"hardness": 1e200, "splits": "axis"}, "too large"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        tree_ntk([[1.0, 2.0]], **OPTIONS | options)


@EVERY_KERNEL
@pytest.mark.parametrize(("normalize", "part"), [(False, "all"), (True, "all"), (True, "leaves")])
def test_gradients_match_finite_differences(simd, kernel, normalize, part):
    X = normal(30, 3)
    X[-1] = X[0]
    function = TreeNTK(normalize=normalize, part=part, **OPTIONS, **kernel)
    K, gradient = function(X, eval_gradient=True)
    for index, step in enumerate(1e-5 * np.eye(2)):
        above, below = (function.clone_with_theta(function.theta + d)(X) for d in (step, -step))
        assert_allclose(gradient[:, :, index], (above - below) / 2e-5, atol=1e-7 * K.max())


def test_a_gaussian_process_tunes_the_kernel():
    X = normal(60, 2)
    y = np.sin(2 * X[:, 0]) + 0.1 * normal(60, seed=1)
    start = 1.0 * TreeNTK(bias_scale=1.0, hardness=20.0) + WhiteKernel(0.1)
    process = GaussianProcessRegressor(start).fit(X, y)
    assert (
        process.log_marginal_likelihood_value_ > process.log_marginal_likelihood(start.theta) + 20
    )
    assert_allclose(process.predict([[0.5, 0]], return_std=True), [[np.sin(1)], [0]], atol=0.15)
    assert "TreeNTK(hardness=" in repr(process.kernel_)
    assert TreeNTK()(X, eval_gradient=True)[1].shape == (60, 60, 1)


def test_svc_and_kernel_ridge_take_the_kernel():
    X, y = load_iris(return_X_y=True)
    X, kernel = X - X.mean(axis=0), TreeNTK(**OPTIONS)
    expected = SVC(kernel="precomputed").fit(kernel(X), y).decision_function(kernel(X))
    assert_allclose(SVC(kernel=kernel).fit(X, y).decision_function(X), expected)
    X, y = X[::15], y[::15]
    expected = KernelRidge(kernel="precomputed").fit(kernel(X), y).dual_coef_
    assert_allclose(KernelRidge(kernel=kernel).fit(X, y).dual_coef_, expected)
