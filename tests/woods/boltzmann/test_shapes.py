import copy

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax
from woods.reference import (
    MIXED,
    Enumerated,
    all_rows,
    assert_frequencies,
    forests,
    random_model,
    random_rows,
    shaped_model,
)

from treecore import CARTRegressor
from treecore.woods import RestrictedBoltzmannForest
from treecore.woods.boltzmann import _partition
from treecore.woods.boltzmann._parameters import Parameters
from treecore.woods.boltzmann._topology import Topology

UNITS = pytest.mark.parametrize("units", ["binary", "signed"])


@settings(max_examples=30, suppress_health_check=list(HealthCheck))
@given(
    topology=forests,
    units=st.sampled_from(["binary", "signed"]),
    n_features=st.integers(1, 40),
    scale=st.sampled_from([0.1, 1.0, 500.0]),
)
def test_any_shape_matches_enumeration(simd, topology, units, n_features, scale):
    model, plain = shaped_model(topology, units, n_features, scale), Enumerated(topology, units)
    X, rounding = random_rows(19, n_features, grey=True), 1e-13 * (1 + scale * n_features)
    for output in ("marginals", "reach", "clusters"):
        got = model.set_params(output=output).transform(X)
        assert_allclose(got, plain.posterior(model, X, output), rtol=0, atol=rounding)
        assert len(model.get_feature_names_out()) == got.shape[1]
    assert_allclose(model.free_energy(X), plain.free_energy(model, X), rtol=0, atol=rounding)
    assert_array_equal(model.apply(X), plain.by_tree[plain.scores(model, X).argmax(axis=1)])
    assert Topology.of(model).tree_states.prod() == len(plain.states)
    log_z = _partition.sum_hidden_states(Parameters.of(model), None, False)
    assert_allclose(log_z, logsumexp(plain.log_weights(model)), rtol=0, atol=rounding)
    assert_array_equal(Enumerated(model.topology_, units).states, plain.states)


def test_clusters_sum_to_one_and_a_unit_is_on_only_if_reached():
    model, X = shaped_model([(3, None, (2, 4))], "binary", 9), random_rows(30, 9)
    means, reach, clusters = (
        model.set_params(output=output).transform(X)
        for output in ("marginals", "reach", "clusters")
    )
    assert_allclose(clusters.sum(axis=1), 1, rtol=1e-14)
    assert (means <= reach).all()


def as_digits(states):
    """Signed units as two bits each."""
    return np.hstack([states > 0, states < 0]).astype(float)


@UNITS
def test_hidden_samples_of_any_shape_are_legal_with_the_right_frequencies(simd, units):
    model, plain = shaped_model(MIXED, units, 5, 0.4), Enumerated(MIXED, units)
    x = random_rows(1, 5)
    hidden = model.gibbs(x.repeat(20_000, axis=0), return_hidden=True)[1]
    probabilities = softmax(plain.scores(model, x)[0])
    assert_frequencies(as_digits(hidden), as_digits(plain.states), probabilities)


@UNITS
@pytest.mark.parametrize("method", ["exact", "gibbs"])
def test_samples_of_any_shape_follow_the_model(simd, units, method):
    model, rows = shaped_model(MIXED, units, 5, 0.5), all_rows(5)
    probabilities = softmax(-Enumerated(MIXED, units).free_energy(model, rows))
    assert_frequencies(model.sample(20_000, method=method, n_steps=30), rows, probabilities)


@UNITS
@pytest.mark.parametrize("method", ["exact", "pcd"])
def test_an_update_of_any_shape_follows_the_exact_gradient(simd, units, method):
    n_rows, plain, rows = 60_000, Enumerated(MIXED, units), all_rows(5)
    model = shaped_model(MIXED, units, 5, 0.4, method=method, optimizer="sgd", gibbs_steps=20)
    model.set_params(learning_rate=1.0, batch_size=n_rows)
    X = random_rows(20, 5)
    after = copy.deepcopy(model).partial_fit(np.tile(X, (n_rows // 20, 1)))
    weights = softmax(-plain.free_energy(model, rows))[:, None]
    means = X.mean(axis=0)
    expected = plain.posterior(model, X, "marginals").T @ (X - means) / len(X)
    expected -= (weights * plain.posterior(model, rows, "marginals")).T @ (rows - means)
    # Each entry is a mean of terms of size at most 1.
    tolerance = 3 / n_rows**0.5
    assert_allclose(after.components_ - model.components_, expected, rtol=0, atol=tolerance)
    change = after.intercept_visible_ - model.intercept_visible_
    assert_allclose(change, means - (weights * rows).sum(axis=0), rtol=0, atol=tolerance)


def test_complete_trees_given_as_shapes_or_as_a_tree_are_the_same_model():
    X, full = random_rows(40, 6), (((None, None), 2), [2, 2])
    tree = CARTRegressor().fit(np.arange(8)[:, None], np.arange(8)).tree_
    first, second = (
        RestrictedBoltzmannForest(n_epochs=2, random_state=0, **options).fit(X)
        for options in ({"n_trees": 2, "depth": 2}, {"topology": [full, tree]})
    )
    assert_array_equal(first.components_, second.components_)
    assert first.topology_ == second.topology_


def test_a_very_deep_tree_needs_no_recursion():
    shape = 2
    for _ in range(2999):
        shape = (None, shape)
    model = shaped_model([shape], "binary", 3, 0.1, output="clusters")
    assert_allclose(model.transform(all_rows(3)).sum(axis=1), 1, rtol=1e-12)
    assert_allclose(logsumexp(model.score_samples(all_rows(3))), 0, atol=1e-12)
    assert len(model.topology_) == 1


def test_a_tree_too_large_for_the_inner_table_is_summed_all_the_same():
    model = random_model(1, 13, 4, 0.3)
    expected = logsumexp(-model.free_energy(all_rows(4)))
    assert_allclose(
        _partition.sum_hidden_states(Parameters.of(model), None, False), expected, 1e-13
    )


def test_states_too_many_to_number_are_refused():
    model = shaped_model([(None, {"all": [2] * 1100})], "binary", 3, 0.1)
    assert_allclose(logsumexp(model.score_samples(all_rows(3))), 0, atol=1e-11)
    with pytest.raises(ValueError, match="too many to number"):
        model.apply(all_rows(3))


def holding_itself():
    node = [None, None]
    node[1] = (None, node)
    return [node]


@pytest.mark.parametrize(
    "topology",
    ["full", [], [1], [None], [(None,)], [(None, "a")], [(None, {"any": [2]})], holding_itself()],
)
def test_bad_shapes_are_named(topology):
    with pytest.raises(ValueError, match=r"^topology must be"):
        RestrictedBoltzmannForest(topology=topology).fit(random_rows(5, 3))


def test_a_shape_that_reuses_its_parts_is_sized_before_it_is_expanded():
    shape = 2
    for _ in range(60):
        shape = (shape, shape)
    with pytest.raises(MemoryError, match="smaller trees"):
        RestrictedBoltzmannForest(topology=[shape]).fit(random_rows(5, 3))
