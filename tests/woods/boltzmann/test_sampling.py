import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.special import expit, softmax
from woods import reference
from woods.reference import all_rows, assert_frequencies, random_model, random_rows

DTYPES = pytest.mark.parametrize("dtype", [np.float32, np.float64])


@DTYPES
def test_hidden_samples_are_legal_paths_with_the_posterior_frequencies(simd, dtype):
    model, x = random_model(2, 2, 5, 0.6, dtype=dtype), random_rows(1, 5, dtype=dtype)
    hidden = model.gibbs(x.repeat(40_000, axis=0), return_hidden=True)[1]
    states = reference.hidden_states(model)
    activations = model.components_ @ x[0] + model.intercept_hidden_
    assert_frequencies(hidden, states, softmax(states @ activations))


@DTYPES
@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(n_units=st.integers(70, 300), n_features=st.integers(1, 150), n_rows=st.integers(1, 4))
def test_listed_hidden_cells_draw_what_a_dense_tile_does(simd, dtype, n_units, n_features, n_rows):
    """Most units are on, so a full tile is multiplied as a matrix, and a few rows cell by cell."""
    model = random_model(n_units, 0, n_features, 0.1, dtype=dtype)
    model.intercept_hidden_ += 3
    X = random_rows(16, n_features, dtype=dtype)
    few, full = (model.gibbs(rows, n_steps=3, random_state=0) for rows in (X[:n_rows], X))
    assert_array_equal(few, full[:n_rows])


@DTYPES
@pytest.mark.parametrize("scale", [0.0, 1.0, 500.0])
def test_paths_of_deep_trees_are_legal(simd, dtype, scale):
    model = random_model(3, 6, 21, scale, dtype=dtype)
    hidden = model.gibbs(random_rows(203, 21, dtype=dtype), n_steps=3, return_hidden=True)[1]
    legal = {path.tobytes() for path in reference.tree_paths(6)[0].astype(dtype)}
    assert {path.tobytes() for path in hidden.reshape(-1, 127)} <= legal


@DTYPES
def test_visible_samples_follow_the_hidden_ones(simd, dtype):
    model = random_model(5, 3, 37, dtype=dtype)
    visible, hidden = model.gibbs(random_rows(20_000, 37, dtype=dtype), return_hidden=True)
    means = expit(hidden.astype(np.float64) @ model.components_ + model.intercept_visible_)
    # Within 5 standard deviations for each pair of a unit and a feature.
    deviation = np.sqrt(hidden.T @ (means * (1 - means)))
    assert (np.abs(hidden.T @ (visible - means)) <= 5 * deviation + 2).all()


@DTYPES
@pytest.mark.parametrize("method", ["exact", "gibbs"])
def test_samples_follow_the_model(simd, dtype, method):
    model, rows = random_model(2, 1, 5, 0.8, dtype=dtype), all_rows(5)
    samples = model.sample(30_000, method=method, n_steps=30)
    assert samples.dtype == dtype
    assert_frequencies(samples, rows, softmax(-reference.free_energy(model, rows)))


def test_exact_samples_cross_between_modes_that_chains_cannot_leave(simd):
    model = random_model(12, 0, 40, 0.0)
    model.components_[-1], model.intercept_visible_[:] = 40, -20
    model.intercept_hidden_[-1] = np.log(3) - 800
    ones = model.sample(20_000).mean(axis=1)
    assert_frequencies(ones[:, None], np.array([[0], [1]]), np.array([0.25, 0.75]))
    assert abs(np.corrcoef(ones[1:], ones[:-1])[0, 1]) < 5 / len(ones) ** 0.5


def test_each_call_draws_afresh_and_the_seed_fixes_the_sequence():
    X = random_rows(20, 30)
    first, second = (
        [model.gibbs(X), model.gibbs(X), model.sample(20, n_steps=2), model.sample(20, n_steps=2)]
        for model in (random_model(2, 2, 30), random_model(2, 2, 30))
    )
    assert_array_equal(first, second)
    assert len({draw.tobytes() for draw in first}) == 4


def test_a_given_seed_repeats_and_a_chain_ignores_the_rows_after_it():
    model, X = random_model(2, 2, 30), random_rows(40, 30)
    assert_array_equal(model.gibbs(X, random_state=3)[:19], model.gibbs(X[:19], random_state=3))
