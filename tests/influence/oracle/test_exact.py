"""InfCART against its definition, and against GridCART."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from treecore import CARTRegressor
from treecore.influence import GridCARTClassifier, InfCARTClassifier, InfCARTRegressor


def parity(X, order=3):
    return (X[:, :order] >= 0.5).sum(axis=1) % 2


def checkerboard(X):
    return (np.floor(4 * X[:, 0]) + np.floor(4 * X[:, 1])) % 2


def influence(z, masses, feature):
    """The box's mass times the mean variance along lines. z has an axis a feature, and one more."""
    z, own = np.moveaxis(z, feature, -2), masses[feature]
    means = np.einsum("...bk,b->...k", z, own / own.sum())
    total = np.einsum("...bk,b->...", (z - means[..., None, :]) ** 2, own)
    for other in reversed(masses[:feature] + masses[feature + 1 :]):
        total = total @ other
    return float(total)


def gain(z, masses, feature, left):
    parts = [
        influence(
            z.compress(side, feature),
            [*masses[:feature], masses[feature][side], *masses[feature + 1 :]],
            feature,
        )
        for side in (left, ~left)
    ]
    return influence(z, masses, feature) - sum(parts)


def cuts(values, is_category):
    if is_category:
        sides = itertools.product([False, True], repeat=len(values))
    else:
        sides = [
            (values <= v) | (np.isnan(values) & left) for v in values for left in (False, True)
        ]
    return [np.array(side) for side in sides if 0 < sum(side) < len(values)]


@given(st.integers(0, 2**32), st.sampled_from(["labels", "probabilities", "numbers"]))
def test_every_exact_split_is_the_best_by_the_definition(seed, kind):
    rng = np.random.default_rng(seed)
    X = rng.integers(4, size=(40, 3)).astype(float)
    X[(X == 3) & (rng.random(3) < 0.5)] = np.nan
    table = {
        "labels": rng.integers(3, size=(4, 4, 4)),
        "probabilities": rng.dirichlet(np.ones(3), size=(4, 4, 4)),
        "numbers": rng.normal(size=(4, 4, 4)),
    }[kind]

    def oracle(X):
        return table[tuple(np.nan_to_num(X, nan=3).astype(int).T)]

    estimator = InfCARTRegressor if kind == "numbers" else InfCARTClassifier
    model = estimator(oracle, categorical_features=[1], max_depth=3).fit(X)
    values, counts = zip(*(np.unique(column, return_counts=True) for column in X.T), strict=True)
    cells = np.array(list(itertools.product(*values)))
    z = oracle(cells) if kind != "labels" else oracle(cells)[:, None] == model.classes_
    z, masses = z.reshape(*map(len, values), -1).astype(float), [c / len(X) for c in counts]
    assert model.influences_ == pytest.approx([influence(z, masses, j) for j in range(3)])

    tree = model.tree_
    reached = model.decision_path(cells).toarray().T.reshape(-1, *z.shape[:3]).astype(bool)
    boxes = [[np.moveaxis(r, j, 0).any(axis=(1, 2)) for j in range(3)] for r in reached]
    for node, box in enumerate(boxes):
        inside, own = z[np.ix_(*box)], [m[side] for m, side in zip(masses, box, strict=True)]
        weights = np.einsum("a,b,c->abc", *own)
        assert tree.weighted_n_node_samples[node] == pytest.approx(len(X) * weights.sum())
        mean = np.einsum("abc,abck->k", weights, inside) / weights.sum()
        assert tree.value[node, 0] == pytest.approx(mean)
        if (feature := tree.feature[node]) >= 0:
            best = max(
                gain(inside, own, j, left)
                for j in range(3)
                for left in cuts(values[j][box[j]], j == 1)
            )
            left = boxes[node + 1][feature][box[feature]]
            assert gain(inside, own, feature, left) == pytest.approx(best)
    assert tree.n_node_samples.tolist() == model.decision_path(X).sum(axis=0).tolist()[0]


@pytest.mark.parametrize("max_leaf_nodes", [None, 12])
def test_exact_mode_is_product_gridcart_on_the_answers(max_leaf_nodes):
    rng = np.random.default_rng(0)
    X = (np.indices((4, 4, 4)).reshape(3, -1).T + 0.5) / 4
    X, table = np.vstack([X, X[rng.integers(64, size=99)]]), rng.integers(3, size=(4, 4, 4))

    def oracle(X):
        return table[tuple((4 * X).astype(int).T)]

    options = {"n_bins": 4, "bounds": (0, 1), "max_leaf_nodes": max_leaf_nodes}
    ours = InfCARTClassifier(oracle, refine=False, **options).fit(X)
    grid = GridCARTClassifier(weighting="product", **options).fit(X, oracle(X))
    assert (ours.mode_, ours.n_queries_) == ("exact", 64)
    assert np.array_equal(ours.tree_.feature, grid.tree_.feature)
    assert np.array_equal(ours.tree_.threshold, grid.tree_.threshold)


@pytest.mark.parametrize("bounds", [None, (0, 1)])
@pytest.mark.parametrize(
    ("oracle", "n_features", "n_leaves"),
    [(parity, 50, 8), (checkerboard, 20, 16), (lambda X: parity(X, 6), 20, 64)],
)
def test_sampling_finds_the_smallest_exact_tree_among_many_features(
    oracle, n_features, n_leaves, bounds
):
    rng = np.random.default_rng(0)
    X, T = rng.random((4000, n_features)), rng.random((10_000, n_features))
    model = InfCARTClassifier(oracle, bounds=bounds, max_leaf_nodes=None, random_state=0).fit(X)
    assert (model.mode_, model.get_n_leaves(), model.score(T, oracle(T))) == (
        "sampled",
        n_leaves,
        1,
    )
    assert not model.influences_[6:].any()


def test_sampled_gains_and_values_approach_the_exact_ones():
    X = np.random.default_rng(0).integers(5, size=(60, 4))

    def oracle(X):
        return X[:, 0] * X[:, 1] + 3.0 * (X[:, 2] > X[:, 3])

    exact = InfCARTRegressor(oracle, max_leaf_nodes=4).fit(X)
    sampled = InfCARTRegressor(
        oracle, max_leaf_nodes=4, mode="sampled", n_lines=4096, random_state=0
    ).fit(X)
    assert np.array_equal(sampled.tree_.threshold, exact.tree_.threshold)
    assert sampled.influences_ == pytest.approx(exact.influences_, rel=0.03)
    assert sampled.tree_.value == pytest.approx(exact.tree_.value, rel=0.02)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("step", [0.0, 0.3, -1e-300, -0.77])
def test_a_threshold_is_refined_to_the_last_bit(dtype, step):
    X = np.random.default_rng(0).uniform(-1, 1, (500, 2)).astype(dtype)
    model = InfCARTClassifier(lambda X: X[:, 1] > step).fit(X)
    near = np.nextafter(dtype(step), np.array([-9, step, 9], dtype))
    assert model.get_n_leaves() == 2
    assert np.array_equal(model.predict(np.column_stack([near, near])), near > step)


def test_whole_numbers_are_asked_only_at_values_that_occur():
    X = 3 * np.random.default_rng(0).integers(100, size=(2000, 2))

    def oracle(points):
        assert points.dtype == X.dtype and not (points % 3).any()
        return points[:, 0] > 100

    assert InfCARTClassifier(oracle).fit(X).tree_.threshold[0] == 100.5


def test_a_frequent_value_takes_one_bin():
    X = np.append(np.zeros(900), np.arange(100) + 0.5)[:, None]
    model = InfCARTRegressor(lambda X: X[:, 0], n_bins=5, refine=False).fit(X)
    assert np.bincount(model.apply(X))[model.tree_.feature < 0].tolist() == [900, 25, 25, 25, 25]


@pytest.mark.parametrize("mode", ["exact", "sampled"])
def test_leaf_values_can_come_from_the_rows(mode):
    X = np.repeat([[0, 0], [1, 1]], 9, axis=0)
    model = InfCARTRegressor(lambda X: X @ [10, 1], mode=mode, max_depth=1, random_state=0)
    assert model.fit(X).predict([[0, 0], [1, 1]]) == pytest.approx([0.5, 10.5])
    model.set_params(leaf_values="rows")
    assert model.fit(X).predict([[0, 0], [1, 1]]) == pytest.approx([0.05, 10.95])
    assert model.set_params(max_depth=2).fit(X).predict([[1, 0]]) == pytest.approx([10])


def test_a_small_tree_is_distilled_into_itself():
    rng = np.random.default_rng(0)
    X, T = rng.random((2000, 12)), rng.random((5000, 12))
    teacher = CARTRegressor(max_depth=2).fit(X, 4 * X[:, 3] + 2 * np.sin(3 * X[:, 7]))
    model = InfCARTRegressor(teacher.predict, n_bins=32, random_state=0).fit(X)
    assert model.score(T, teacher.predict(T)) > 0.995


@pytest.mark.parametrize("mode", ["exact", "sampled"])
@pytest.mark.parametrize(("scale", "shift"), [(1e-200, 0), (1e200, 0), (1, 1e9), (1e-9, 0)])
def test_the_scale_of_the_answers_does_not_matter(mode, scale, shift):
    X = np.random.default_rng(0).random((300, 3))
    model = InfCARTRegressor(lambda X: scale * parity(X, 2) + shift, mode=mode, random_state=0).fit(
        X
    )
    assert model.get_n_leaves() == 4
    assert np.array_equal(model.predict(X), scale * parity(X, 2) + shift)


@pytest.mark.parametrize(
    "x",
    [
        1700000000 + np.arange(40),
        np.arange(40) * 1e-9,
        np.arange(40) * 1e40,
        [*range(39), np.inf],
        [5] * 20 + [np.nan] * 20,
        [-np.inf] * 20 + [np.inf] * 20,
    ],
)
def test_odd_numbers_keep_their_order(x):
    X = np.array(x)[:, None]
    model = InfCARTClassifier(lambda points: ~(points[:, 0] <= X[19, 0])).fit(X)
    assert model.score(X, np.arange(40) >= 20) == 1


def test_limits_stop_the_growth():
    X = (np.indices((8, 8)).reshape(2, -1).T + 0.5) / 8
    model = InfCARTRegressor(lambda X: X[:, 0], max_leaf_nodes=None)
    assert model.fit(X).get_n_leaves() == 8
    # The root gains 1/16, and each child half of 1/64.
    assert [
        model.set_params(min_gain=g).fit(X).get_n_leaves() for g in (0.07, 1 / 16, 1 / 128)
    ] == [1, 2, 4]
    assert model.set_params(min_gain=0, max_depth=2).fit(X).get_n_leaves() == 4
