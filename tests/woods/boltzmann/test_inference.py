import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.neural_network import BernoulliRBM
from woods import reference
from woods.reference import random_model, random_rows

OUTPUTS = ("marginals", "reach", "clusters")


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    n_trees=st.integers(1, 11),
    depth=st.integers(0, 4),
    n_features=st.integers(1, 300),
    n_rows=st.integers(1, 40),
    density=st.sampled_from([0.02, 0.15, 0.6, 1.0]),
    grey=st.booleans(),
    scale=st.sampled_from([0.1, 1.0, 500.0]),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_passes_match_enumeration(
    simd, n_trees, depth, n_features, n_rows, density, grey, scale, dtype
):
    model = random_model(n_trees, depth, n_features, scale, dtype=dtype)
    X = random_rows(n_rows, n_features, density, grey=grey, dtype=dtype)
    scores = reference.path_scores(model, X)
    # A probability inherits the rounding of the scores, which grows with their size.
    size = 1 + np.abs(scores).max() + scale * n_features**0.5
    for output in OUTPUTS:
        got = model.set_params(output=output).transform(X)
        assert got.dtype == dtype
        expected = reference.posterior(model, X, output)
        assert_allclose(got, expected, rtol=0, atol=8 * np.finfo(dtype).eps * size)
    assert_allclose(model.free_energy(X), reference.free_energy(model, X), 0, 1e-13 * size)
    assert_array_equal(model.apply(X), scores.argmax(axis=2))


@pytest.mark.parametrize(("dtype", "largest"), [(np.float32, 41), (np.float64, 345)])
def test_small_probabilities_keep_their_relative_precision(simd, dtype, largest):
    model = random_model(4001, 0, 1, 0.0, dtype=dtype, output="clusters")
    model.intercept_hidden_[:] = np.linspace(-largest, largest, 4001)
    logits = model.intercept_hidden_.astype(np.float64)
    got = model.transform(np.zeros((1, 1), dtype)).reshape(-1, 2)
    assert_allclose(got, expit(logits[:, None] * [1, -1]), rtol=4 * np.finfo(dtype).eps)


def test_a_deep_tree_matches_enumeration(simd):
    model, X = random_model(1, 9, 20, 0.5), random_rows(19, 20)
    assert_allclose(model.transform(X), reference.posterior(model, X), rtol=1e-11)


def test_depth_zero_is_scikit_learns_rbm(simd):
    model, X = random_model(37, 0, 50), random_rows(33, 50, grey=True)
    rbm = BernoulliRBM(37, n_iter=1).fit(X)
    rbm.components_, rbm.intercept_hidden_, rbm.intercept_visible_ = reference.parameters(model)
    assert_allclose(model.transform(X), rbm.transform(X), rtol=1e-12)
    softplus = np.logaddexp(0, X @ rbm.components_.T + rbm.intercept_hidden_).sum(axis=1)
    assert_allclose(model.free_energy(X), -X @ rbm.intercept_visible_ - softplus, rtol=1e-13)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_row_gives_the_same_alone_and_among_dense_rows(simd, dtype):
    model, X = random_model(3, 3, 150, dtype=dtype), random_rows(20, 150, 0.9, grey=True)
    X = X.astype(dtype)
    for method in (model.transform, model.score_samples, model.apply):
        assert_array_equal(np.concatenate([method(row[None]) for row in X]), method(X))


def test_threads_do_not_change_a_byte():
    model, X = random_model(4, 3, 100, 0.3), random_rows(3001, 100)

    def results(n_jobs):
        model.set_params(n_jobs=n_jobs)
        arrays = [model.transform(X), model.apply(X), model.free_energy(X)]
        arrays += model.gibbs(X, n_steps=2, return_hidden=True, random_state=1)
        return [array.tobytes() for array in (*arrays, model.sample(99, random_state=1))]

    assert results(1) == results(2) == results(3)


def test_tied_clusters_go_to_the_left():
    assert_array_equal(random_model(2, 3, 4, 0.0).apply(random_rows(3, 4)), 0)


def test_units_are_listed_tree_by_tree_with_parents_first():
    model = random_model(2, 2, 3)
    assert model.unit_tree_.tolist() == [0] * 7 + [1] * 7
    assert model.unit_parent_.tolist() == [-1, 0, 0, 1, 1, 2, 2, -1, 7, 7, 8, 8, 9, 9]
