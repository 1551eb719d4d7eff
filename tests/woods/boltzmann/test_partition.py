import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import logsumexp
from woods import reference
from woods.reference import all_rows, random_model, random_rows

from treecore.woods.boltzmann import _partition
from treecore.woods.boltzmann._parameters import Parameters


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    shape=st.sampled_from(
        [(1, 0), (3, 0), (11, 0), (5, 1), (1, 2), (3, 2), (3, 3), (1, 6), (2, 4)]
    ),
    n_features=st.integers(1, 150),
    scale=st.sampled_from([0.0, 0.1, 3.0, 20.0, 60.0, 500.0]),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_sum_over_hidden_states_matches_enumeration(simd, shape, n_features, scale, dtype):
    model = random_model(*shape, n_features, scale, dtype=dtype)
    got = _partition.sum_hidden_states(Parameters.of(model), None, False)
    assert_allclose(got, reference.log_partition(model), rtol=1e-13, atol=1e-13 * (1 + scale))


@pytest.mark.parametrize("logit", [-700, -339, 1e-3, 233, 339, 341, 700])
def test_long_products_neither_overflow_nor_underflow(simd, logit):
    model = random_model(2, 0, 1500, 0.01)
    model.intercept_visible_ += logit
    model.components_[0] += logit
    assert_allclose(model.log_partition(), reference.log_partition(model), rtol=1e-13)


@pytest.mark.parametrize("n_features", [1, 7, 18])
def test_sum_over_visible_rows_matches_enumeration(simd, n_features):
    model = random_model(2, 2, n_features)
    got = _partition.sum_visible_rows(Parameters.of(model), None, False)
    assert_allclose(got, reference.log_partition(model), rtol=1e-13)


@pytest.mark.parametrize("shape", [(2, 1), (3, 3), (40, 2)])
def test_probabilities_sum_to_one(simd, shape):
    model = random_model(*shape, 10)
    assert abs(logsumexp(model.score_samples(all_rows(10)))) < 1e-12


def test_one_tree_is_a_mixture_of_bernoullis():
    model, X = random_model(1, 3, 40), random_rows(9, 40)
    logits = reference.hidden_states(model) @ model.components_ + model.intercept_visible_
    weights = reference.hidden_log_weights(model)
    given_cluster = X @ logits.T - np.logaddexp(0, logits).sum(axis=1)
    expected = logsumexp(given_cluster + weights - logsumexp(weights), axis=1)
    assert_allclose(model.score_samples(X), expected, rtol=1e-13)
    assert_allclose(model.score(X), expected.mean(), rtol=1e-13)


@pytest.mark.parametrize("total", [_partition.sum_hidden_states, _partition.sum_visible_rows])
def test_threads_do_not_change_log_z(total):
    parameters = Parameters.of(random_model(6, 2, 17))
    assert total(parameters, 1, False) == total(parameters, 2, False) == total(parameters, 3, False)


@pytest.mark.parametrize("name", ["components_", "intercept_hidden_", "intercept_visible_"])
def test_log_z_follows_assigned_and_edited_parameters(name):
    model = random_model(2, 2, 12)
    model.log_partition()
    setattr(model, name, 2 * getattr(model, name))
    assert_allclose(model.log_partition(), reference.log_partition(model), rtol=1e-13)
    getattr(model, name)[0] += 1
    assert_allclose(model.log_partition(), reference.log_partition(model), rtol=1e-13)


def test_an_unchanged_model_is_not_summed_again(monkeypatch):
    model = random_model(2, 2, 30)
    first = model.log_partition()
    monkeypatch.setattr(_partition, "sum_hidden_states", None)
    assert model.log_partition() == first
