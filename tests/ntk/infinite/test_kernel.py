"""The mixed kernel against its formula and real random trees, and its gradient by differences."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from other_kernels import SOLVERS, assert_solves

from treecore._core.tables import Encoder, learn_table
from treecore._ext._runtime import Monitor
from treecore.ntk import tree_ntk
from treecore.ntk.infinite._kernel import MixedKernel
from treecore.ntk.infinite._parameters import Parameters
from treecore.ntk.infinite._search import Batch, Objective


def encoded(n_rows, n_numbers, n_texts, seed=0):
    """Rows with ties, gaps and a constant column, their parameters, and a random vector."""
    random = np.random.default_rng(seed)
    numbers = random.lognormal(size=(n_rows, n_numbers))
    numbers[:, 1::2] = numbers[:, 1::2].round()
    numbers[:, 2::3][random.random(n_rows) < 0.2] = np.nan
    texts = {f"t{j}": random.choice([*"abcde"[: 5 - j], None], n_rows) for j in range(n_texts)}
    frame = pd.DataFrame(numbers).add_prefix("x").assign(constant=1.0, **texts)
    table, schema = learn_table(frame, "auto")
    encoder = Encoder.learn(table, schema, np.ones(n_rows), "columns", 0)
    X = encoder.transform(table)
    parameters = Parameters(X, np.ones(n_rows), encoder)
    return X, parameters, random.normal(0, 0.4, len(parameters))


def places_of(kernel, X):
    numbers = zip(kernel.features, kernel.knots, kernel.tables.places, strict=False)
    return np.reshape([np.interp(X[:, j], knots, at) for j, knots, at in numbers], (-1, len(X)))


def formula(kernel, X, Y):
    """Oblique trees are `tree_ntk` on an indicator of each level."""
    tables, n = kernel.tables, len(kernel.knots)
    both = np.vstack([X, Y])
    places, texts = places_of(kernel, both), both[:, kernel.features[n:]].T
    distance = np.abs(places[:, :, None] - places[:, None]).sum(axis=0)
    distance += np.tensordot(tables.cuts, texts[:, :, None] != texts[:, None], 1)
    levels = [
        (codes[:, None] == np.unique(codes)) * length**0.5
        for codes, length in zip(texts, tables.lengths, strict=True)
    ]
    z = np.hstack([both[:, kernel.features[:n]] * tables.scales, *levels, 0 * both[:, :1]])
    options = {"hardness": 0.5**0.5, "bias_scale": tables.bias[0] ** 0.5, "normalize": True}
    K = sum(weight * np.exp(-depth * distance) for depth, weight in tables.trees[: kernel.n_axis])
    for depth, weight in tables.trees[kernel.n_axis :]:
        K = K + weight * tree_ntk(z, depth=int(depth), **options)
    return K[: len(X), len(X) :]


@pytest.mark.parametrize("kept", ["1111", "0100", "0011"])
def test_the_kernel_is_its_formula(simd, kept):
    X, parameters, vector = encoded(130, 5, 4)
    kernel = parameters.kernel(vector).keeping(np.array(list(kept)) == "1")
    Y = X[:101].copy()
    Y[:, :5] *= 1.5  # between the knots, and beyond them
    # Axis-aligned trees stop at exp(-172), and gaps of 0.01 leave 14 digits.
    assert_allclose(kernel.matrix(Y, X), formula(kernel, Y, X), atol=1e-11)
    rows = kernel.prepare(X, None)
    K = rows.matrix(rows)
    assert_allclose(K, formula(kernel, X, X), atol=1e-11)
    assert_array_equal(K, K.T)
    assert_array_equal(K.diagonal(), rows.diagonal)


@settings(max_examples=20)
@given(st.integers(1, 60), st.integers(0, 4), st.integers(0, 2), st.integers(0, 99))
def test_any_table_has_a_positive_semidefinite_kernel(n_rows, n_numbers, n_texts, seed):
    X, parameters, vector = encoded(n_rows, n_numbers, n_texts, seed)
    kernel = parameters.kernel(vector)
    K = kernel.matrix(X, X)
    assert_allclose(K, formula(kernel, X, X), atol=1e-11)
    assert np.linalg.eigvalsh(K).min() > -1e-10


def test_axis_trees_are_the_limit_of_random_trees():
    X, parameters, vector = encoded(12, 2, 1)
    kernel = parameters.kernel(vector).keeping(np.array([True, False, False, False]))
    random, n_trees, rates = np.random.default_rng(0), 4000, kernel.rates()
    places, codes = places_of(kernel, X), X[:, kernel.features[-1]].astype(int)
    together = np.zeros((12, 12))
    for n_splits in random.poisson(kernel.tables.trees[0, 0] * rates.sum(), n_trees):
        leaves = np.zeros(12, int)
        for j in random.choice(len(rates), n_splits, p=rates / rates.sum()):
            left = (
                places[j] < random.uniform(0, rates[j]) if j < 2 else random.random(9)[codes] < 0.5
            )
            leaves = 2 * leaves + left
        together += leaves[:, None] == leaves
    # Four deviations of a mean of so many coins.
    assert_allclose(kernel.matrix(X, X), together / n_trees, atol=4 * 0.5 / n_trees**0.5)
    assert together.min() < 0.5 * n_trees


@pytest.mark.parametrize("solver", SOLVERS)
def test_every_solver_takes_it(solver):
    X, parameters, vector = encoded(300, 2, 0)
    X[-10:] = X[:10]
    assert_solves(SOLVERS[solver], parameters.kernel(vector), X, X)


@pytest.mark.parametrize("robust", [False, True])
def test_the_gradient_of_the_leave_one_out_error(simd, robust):
    X, parameters, vector = encoded(110, 3, 2)
    random = np.random.default_rng(1)
    targets = np.tanh(X[:, :2]) + 0.3 * random.standard_t(3, (110, 2))
    weights = random.uniform(0.5, 1.5, 110)

    def squares(vector):
        kernel = parameters.kernel(vector)
        noise = parameters.noise(vector) / weights + 3e-5
        inverse = np.linalg.inv(kernel.matrix(X, X) + np.diag(noise))
        return ((inverse @ targets / inverse.diagonal()[:, None]) ** 2).sum(axis=1)

    bend = 4 * np.mean(weights * squares(vector))

    def loss(vector):
        each = 2 * bend * (np.sqrt(1 + squares(vector) / bend) - 1) if robust else squares(vector)
        return 7 * np.log(weights @ each)

    kernel, batch = parameters.kernel(vector), Batch(X, np.float32(targets), np.float32(weights))
    found = Objective(120, robust=robust).derivatives(
        kernel, parameters.noise(vector), batch, 7, Monitor()
    )
    gradient = parameters.pull_back(vector, kernel.tables, *found)
    for name, part in parameters._parts.items():
        step = np.zeros(len(vector))
        step[part] = random.normal(0, 1e-5, len(step[part]))
        expected = (loss(vector + step) - loss(vector - step)) / 2
        # The gradient is float32's, with a condition number of a few hundred.
        assert gradient @ step == pytest.approx(expected, rel=2e-3, abs=1e-10), name
        assert abs(expected) > 1e-9, name


def test_the_slope_of_the_prior():
    _, parameters, vector = encoded(20, 2, 1)
    slopes, relevance = parameters.prior_slope(100 * vector), parameters._parts["relevance"]
    assert_array_equal(np.sign(slopes), np.sign(vector))
    # A feature that stands far out is hardly pulled back.
    assert np.abs(slopes[relevance]).max() < 4 < np.abs(slopes).max()


@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("features", lambda features: features + 50),
        ("features", lambda features: -features - 1),
        ("features", lambda features: features[1:]),
        ("knots", lambda knots: knots[:, ::-1]),
        ("knots", lambda knots: knots[:, :1]),
        ("places", lambda places: places * np.nan),
        ("scales", lambda scales: scales[1:]),
        ("cuts", lambda cuts: -cuts),
        ("lengths", np.float32),
        ("trees", lambda trees: trees * [0.5, 1]),
        ("trees", lambda trees: trees[1:]),
        ("n_axis", lambda _: 5),
        ("n_features", lambda _: 1),
    ],
)
def test_damaged_tables_are_refused(name, spoil):
    X, parameters, vector = encoded(20, 2, 1)
    kernel = parameters.kernel(vector)
    state = kernel._to_state()
    assert_array_equal(MixedKernel._from_state(state).matrix(X, X), kernel.matrix(X, X))
    with pytest.raises(ValueError, match="The mix's"):
        MixedKernel._from_state(state | {name: spoil(state[name])})
