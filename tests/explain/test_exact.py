"""Every explanation against its definition, on trees with every kind of test."""

import itertools
from fractions import Fraction

import explained
import numpy as np
import pytest
from explained import ensemble, random_model
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from random_trees import random_tree, with_random_values

from treecore import CARTRegressor, RandomForestRegressor, Tree, explain
from treecore.explain import _costs, _model, _shapley, _sums
from treecore.tree import with_values

seeds, widths = st.integers(0, 2**32), st.sampled_from([1, 1, 3])
indices = st.sampled_from(["shapley", "banzhaf"])
on_each_level = settings(
    max_examples=20, suppress_health_check=[HealthCheck.function_scoped_fixture]
)


@pytest.fixture(params=["tables", "no tables", "both"])
def method(request, monkeypatch):
    """Whatever they cost, give tables to all trees that can have them, to none, or to half."""
    of_tables = _costs.Costs.of_tables

    def forced(costs, n_others):
        possible = np.isfinite(of_tables(costs, n_others))
        pattern = {"tables": [True], "no tables": [False], "both": [True, False]}[request.param]
        return np.where(possible & np.resize(pattern, len(possible)), -1, np.inf)

    monkeypatch.setattr(_costs.Costs, "of_tables", forced)


def check_attributions(model, X, **options):
    base, values, pairs = explained.attributions(model, X, **options)
    result = explain.shapley_values(model, X, **options)
    assert_allclose(result.base_values, base, 0, 1e-13)
    assert_allclose(result.values, values, 0, 1e-13)
    assert_allclose(explain.shapley_interactions(model, X, **options), pairs, 0, 1e-13)


@on_each_level
@given(seeds, st.integers(1, 5), st.sampled_from([1, 9, 70]), widths, indices)
def test_attributions_by_weights(simd, method, seed, n_features, n_rows, width, index):
    check_attributions(*random_model(seed, n_features, 20, n_rows, width), index=index)


@on_each_level
@given(seeds, st.integers(1, 5), st.sampled_from([1, 9, 70]), widths, indices)
def test_attributions_against_a_background(simd, method, seed, n_features, n_rows, width, index):
    model, rows = random_model(seed, n_features, 60, n_rows + 1 + seed % 80, width)
    check_attributions(model, rows[:n_rows], background=rows[n_rows:], index=index)


@pytest.mark.parametrize("has_background", [False, True])
def test_attributions_on_paths_that_need_several_passes(method, has_background):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 9))
    model = ensemble([chain(rng, rng.permutation(18) % 9)])
    check_attributions(model, X[:3], background=X[3:30] if has_background else None)


def test_more_outputs_than_one_pass_takes():
    model, X = random_model(1, 3, 12, 5, width=300, n_trees=6)
    assert max(tree.n_outputs for tree in model.trees) > 128
    check_attributions(model, X)


@on_each_level
@given(seeds, st.integers(1, 5), st.sampled_from([1, 9, 150]), widths)
def test_partial_dependence(simd, seed, n_features, n_rows, width):
    model, rows = random_model(seed, n_features, 30, n_rows + 12, width)
    X, others = rows[12:], rows[:12]
    for features in np.random.default_rng(seed).permutation(n_features)[:2], [seed % n_features]:
        grid = [others[: 12 - j, j] for j in features]
        result = explain.partial_dependence(model, X, features, grid=grid)
        points = np.zeros((result.values[..., 0].size, n_features))
        points[:, features] = list(itertools.product(*grid))
        expected = explained.worth_against(model, points, set(features), X)
        assert result.values.shape == (*map(len, grid), width)
        assert_allclose(result.values.reshape(-1, width), expected, 0, 1e-13)
        assert_array_equal(result.grid[-1], grid[-1])


def check_interactions(model, X, **options):
    result = explain.interactions(model, X, **options)
    features = sorted(options.get("features", range(X.shape[1])))
    assert sorted(result.pairs) == [
        (f"x{i}", f"x{k}") for i, k in itertools.combinations(features, 2)
    ]
    assert (np.diff((result.strength**2).sum(axis=1)) <= 1e-15).all()
    for pair, strength, h_squared in zip(
        result.pairs, result.strength, result.h_squared, strict=True
    ):
        i, k = (int(name[1:]) for name in pair)
        both, first, second = (explained.worth_against(model, X, S, X) for S in ({i, k}, {i}, {k}))
        assert_allclose(strength, (both - first - second).std(axis=0), 0, 1e-13)
        assert_allclose(h_squared * both.var(axis=0), strength**2, 0, 1e-12)
        assert not h_squared[strength == 0].any()


@on_each_level
@given(seeds, st.integers(2, 5), st.sampled_from([1, 9, 70]), widths)
def test_interactions(simd, seed, n_features, n_rows, width):
    check_interactions(*random_model(seed, n_features, 30, n_rows, width))


@pytest.mark.parametrize("width", [1, 2])
def test_interactions_on_planes_too_large_for_a_grid(width):
    rng = np.random.default_rng(0)
    X = np.where(rng.random((150, 3)) < 0.05, np.nan, rng.normal(size=(150, 3)))
    X[:, 2] = (20 * X[:, 2]).round()
    # Stumps part every value, and add no products that would pay for a grid.
    trees = [random_tree(rng, 1, 3, [x], [0], 0) for x in X[~np.isnan(X)].repeat(6)]
    trees += [random_tree(rng, 30, 3, X[~np.isnan(X)], [0, 1, 7], 0.1) for _ in range(2)]
    trees = [with_random_values(rng, tree, width, False) for tree in trees]
    check_interactions(ensemble(trees, divisor=50), X)


@given(seeds, st.sets(st.integers(0, 5), min_size=2))
def test_interactions_of_some_features(seed, features):
    check_interactions(*random_model(seed, 6, 40, 30, 2), features=list(features))


def test_sets_of_many_levels():
    rng = np.random.default_rng(0)
    codes = np.sort(rng.choice(200, 30, replace=False))
    model = ensemble([random_tree(rng, 25, 2, [99.5], codes, 0.9) for _ in range(3)])
    X = rng.choice([*codes, *(codes - 0.5), *(codes + 0.5), *range(-2, 202), np.nan], (130, 2))
    check_interactions(model, X)
    assert_allclose(explain.influences(model, X), explained.influences(model, X), 0, 1e-13)


@on_each_level
@given(seeds, st.integers(1, 5), st.sampled_from([1, 9, 70]), widths)
def test_influences(simd, seed, n_features, n_rows, width):
    model, X = random_model(seed, n_features, 40, n_rows, width)
    assert_allclose(explain.influences(model, X), explained.influences(model, X), 0, 1e-13)


def test_influences_of_a_model_with_more_jumps_than_a_tile_may_hold():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(70, 3))
    tree = with_random_values(rng, CARTRegressor().fit(X, rng.normal(size=70)).tree_, 40, False)
    expected = explained.influences(ensemble([tree]), X)
    assert_allclose(explain.influences(ensemble([tree] * 300, divisor=300), X), expected, 1e-10)


def test_small_chunks_and_batches_change_nothing(monkeypatch, method):
    monkeypatch.setattr(_model.Model, "chunk_size", lambda *_, **__: 24)
    monkeypatch.setattr(_sums, "BATCH_BYTES", 3000)
    model, X = random_model(5, 4, 30, 70, 2, n_trees=5)
    check_attributions(model, X)
    check_attributions(model, X, background=X[10:])
    check_interactions(model, X)
    assert_allclose(explain.influences(model, X), explained.influences(model, X), 0, 1e-13)
    result = explain.partial_dependence(model, X, 1, grid=X[:, 1])
    assert_allclose(result.values, explained.worth_against(model, X, {1}, X), 0, 1e-13)


def test_long_lists_are_taken_in_parts():
    """More rows of both kinds than a list holds, and more answers than are held at once."""
    rng = np.random.default_rng(0)
    model, X = ensemble([chain(rng, np.arange(16))]), rng.normal(0.5, 1.5, size=(20_000, 16))
    background = np.vstack([X[:3], np.full(16, 5)])
    result = explain.shapley_values(model, X, background=np.tile(background, (17_000, 1)), n_jobs=1)
    for rows in slice(0, 5), slice(-5, None):
        alone = explain.shapley_values(model, X[rows], background=background)
        assert_allclose(result.values[rows], alone.values, 0, 1e-13)
    assert_allclose(result.base_values + result.values.sum(1), model.predict_raw(X), 0, 1e-12)


def chain(rng, features, shares=None, values=None):
    """At each test, x <= 0 ends in a leaf and the rest go on."""
    n = len(features)
    inner, (left, right) = 2 * np.arange(n), np.full((2, 2 * n + 1), -1)
    left[inner], right[inner] = inner + 1, inner + 2
    weights = np.ones(2 * n + 1)
    weights[inner + 2] = rng.uniform(0.5, 1, n) if shares is None else shares
    weights[inner + 1] = 1 - weights[inner + 2]
    return Tree(
        children_left=left,
        children_right=right,
        feature=np.append(np.repeat(features, 2), 0),
        threshold=np.zeros(2 * n + 1),
        value=rng.normal(size=2 * n + 1) if values is None else values,
        weighted_n_node_samples=weights,
    )


def exact_values_of_a_product(passes, shares):
    """The Shapley values of the last leaf of a chain, in fractions."""
    factors = [(b, a - b) for a, b in zip(map(int, passes), map(Fraction, shares), strict=True)]
    found = {}
    for own in set(factors):
        others, polynomial = list(factors), [Fraction(1)]
        others.remove(own)
        for constant, slope in others:
            pairs = zip([*polynomial, 0], [0, *polynomial], strict=True)
            polynomial = [constant * same + slope * lower for same, lower in pairs]
        found[own] = float(own[1] * sum(c / (power + 1) for power, c in enumerate(polynomial)))
    return np.array([found[factor] for factor in factors])


@pytest.mark.parametrize(("depth", "shares"), [(40, [0.5, 0.875]), (300, [0, 1 / 64, 63 / 64])])
def test_values_are_exact_on_a_path_of_hundreds_of_features(depth, shares):
    rng = np.random.default_rng(0)
    shares = np.resize(shares, depth)
    tree = chain(rng, np.arange(depth), shares, values=np.arange(2 * depth + 1) == 2 * depth)
    X = np.ones((2, depth))
    X[1, 4] = -1
    for row, values in zip(X, explain.shapley_values(tree, X).values, strict=True):
        expected = exact_values_of_a_product(row > 0, shares)
        assert_allclose(values[:, 0], expected, 0, 1e-11 * abs(expected).max())


@pytest.mark.parametrize("index", ["shapley", "banzhaf"])
def test_one_background_row_is_weights_of_0_and_1_on_a_path_of_many_words(index):
    rng = np.random.default_rng(0)
    X = np.where(rng.random((12, 140)) < 0.03, -1.0, 1.0)
    background = np.where(np.isin(np.arange(140), [3, 63, 64, 130]), -1.0, 1.0)
    tree = chain(rng, np.arange(140), shares=background > 0)
    for function in explain.shapley_values, explain.shapley_interactions:
        results = [function(tree, X, background=rows, index=index) for rows in (None, [background])]
        by_weights, against = (getattr(result, "values", result) for result in results)
        assert abs(against[:, 128:]).max() > 1e-4
        assert_allclose(against, by_weights, 0, 1e-12)


@pytest.mark.parametrize(("depth", "n_features"), [(400, 400), (5000, 6)])
def test_values_add_up_at_any_depth(depth, n_features):
    rng = np.random.default_rng(0)
    tree = chain(rng, np.arange(depth) % n_features, rng.choice([1e-30, 0.5, 0.999], depth))
    X = np.where(rng.random((10, n_features)) < 1 / n_features, -1.0, 1.0)
    for background in None, X[::-2]:
        result = explain.shapley_values(tree, X, background=background)
        total = result.base_values + result.values.sum(axis=1)
        assert_allclose(total, ensemble([tree]).predict_raw(X), 0, 1e-10)


def test_the_shorter_rule_of_long_paths_is_as_good_as_the_exact_one():
    points, weights = _shapley._quadrature(2000, "shapley")
    assert len(points) < 250
    for power in 0, 1, 500, 1999:
        assert weights @ points**power == pytest.approx(1 / (power + 1), abs=1e-13)


def test_an_unused_feature_gets_exactly_nothing():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 4))
    model = RandomForestRegressor(5, random_state=0).fit(X * [1, 0, 1, 1], X.prod(axis=1))
    for background in None, X[:20]:
        assert not explain.shapley_values(model, X, background=background).values[:, 1].any()
        pairs = explain.shapley_interactions(model, X, background=background)
        assert not pairs[:, 1].any()
        assert_array_equal(pairs, pairs.swapaxes(1, 2))
    assert (explain.influences(model, X)[:, 0] > 0).tolist() == [True, False, True, True]
    assert np.ptp(explain.partial_dependence(model, X, 1).values) == 0
    ranked = explain.interactions(model, X)
    assert ["x1" in pair for pair in ranked.pairs] == (ranked.strength[:, 0] == 0).tolist()


def test_stumps_have_no_interactions():
    rng = np.random.default_rng(0)
    stumps = [random_tree(rng, 1, 3, [0, 1], [0, 1], 0.3, weights=[3, 1, 2]) for _ in range(9)]
    model, X = ensemble(stumps), rng.normal(size=(30, 3))
    pairs = explain.shapley_interactions(model, X)[..., 0]
    assert (pairs.any(axis=0) == np.eye(3)).all()
    ranked = explain.interactions(model, X)
    assert len(ranked.pairs) == 3 and not ranked.strength.any() and not ranked.h_squared.any()


def test_rounding_is_no_interaction():
    X = np.indices((12, 12, 12)).reshape(3, -1).T
    model = CARTRegressor().fit(X, np.sin(X).sum(axis=1))
    assert not explain.interactions(model, X).strength.any()


def test_xor_has_equal_influences_flat_curves_and_one_pair():
    X = np.indices((2, 2, 2)).reshape(3, -1).T
    model = CARTRegressor().fit(X, X[:, 0] ^ X[:, 2])
    assert_allclose(explain.influences(model, X)[:, 0], [0.25, 0, 0.25], 0, 1e-15)
    for feature in range(3):
        assert_allclose(explain.partial_dependence(model, X, feature).values, 0.5)
    assert_allclose(explain.partial_dependence(model, X, [0, 2]).values[..., 0], [[0, 1], [1, 0]])
    ranked = explain.interactions(model, X)
    assert ranked.pairs[0] == ("x0", "x2")
    assert_allclose([ranked.strength[:, 0], ranked.h_squared[:, 0]], [[0.5, 0, 0], [1, 0, 0]])


def test_a_large_offset_in_the_targets_costs_no_more_than_its_own_rounding():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 3))
    trees = RandomForestRegressor(5, random_state=0).fit(X, X.prod(axis=1)).estimators_
    plain = ensemble([one.tree_ for one in trees])
    raised = ensemble([with_values(one.tree_, one.tree_.value + 1e8) for one in trees])
    assert_allclose(explain.influences(raised, X), explain.influences(plain, X), 1e-6)
    strengths = [explain.interactions(model, X).strength for model in (raised, plain)]
    assert_allclose(*strengths, 1e-5)
