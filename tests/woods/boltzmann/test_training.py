import copy
import pickle

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from scipy.special import softmax
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from support import data_file
from woods import reference
from woods.reference import parameters, random_model, random_rows

from treecore._core import threads
from treecore.woods import RestrictedBoltzmannForest, _seeds
from treecore.woods.boltzmann import _training

METHODS = pytest.mark.parametrize("method", ["exact", "cd", "pcd"])
OPTIMIZERS = pytest.mark.parametrize("optimizer", ["sgd", "adam"])


def next_update_seed(model):
    """The seed with which gibbs and sample draw what the chains of the next update will."""

    def scramble(z):
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        return z ^ z >> 31

    seed = _seeds.derive_seed(model._seed, _seeds.CHAINS)
    return scramble(seed ^ scramble(model._n_updates + 0x9E3779B97F4A7C15))


def centred_gradient(model, X, samples, means):
    data, drawn = reference.posterior(model, X), reference.posterior(model, samples)
    weights = data.T @ (X - means) - drawn.T @ (samples - means)
    return [part / len(X) for part in (weights, (data - drawn).sum(0), (X - samples).sum(0))]


def assert_moved_by(before, after, steps, means, tolerance):
    steps = steps[0], steps[1] - steps[0] @ means, steps[2]
    for old, new, step in zip(parameters(before), parameters(after), steps, strict=True):
        assert_allclose(new, old + step, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("method", ["cd", "pcd"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-5), (np.float64, 1e-13)])
@pytest.mark.parametrize(
    ("shape", "n_features", "n_rows", "density", "grey"),
    [
        ((1, 0), 1, 1, 0.9, False),
        ((3, 2), 21, 10, 0.5, True),
        ((150, 0), 70, 37, 0.05, False),
        ((2, 5), 100, 300, 0.05, True),
        ((9, 3), 33, 300, 0.9, False),
    ],
)
def test_an_update_is_the_plain_gradient(
    simd, method, dtype, tolerance, shape, n_features, n_rows, density, grey
):
    model = random_model(*shape, n_features, 0.1, dtype=dtype, method="cd")
    model.set_params(
        method=method, gibbs_steps=3, optimizer="sgd", learning_rate=0.5, batch_size=n_rows
    )
    model.intercept_visible_ += np.log(density / (1 - density))
    X = random_rows(n_rows, n_features, density, grey=grey, dtype=dtype, seed=1)
    if method == "cd":
        samples = model.gibbs(X, n_steps=3, random_state=next_update_seed(model))
    else:
        samples = model.sample(
            n_rows, method="gibbs", n_steps=2, random_state=next_update_seed(model)
        )
    means = np.vstack([random_rows(1, n_features), X]).mean(axis=0)
    steps = [0.5 * part for part in centred_gradient(model, X, samples, means)]
    assert_moved_by(model, copy.deepcopy(model).partial_fit(X), steps, means, tolerance)


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    shape=st.sampled_from([(40, 0), (113, 0), (250, 0), (9, 3), (1, 7)]),
    n_features=st.integers(49, 200),
    n_rows=st.integers(1, 16) | st.integers(17, 150),
    density=st.sampled_from([0.02, 0.1, 0.6]),
    dtype=st.sampled_from([np.float32, np.float64]),
    n_shards=st.sampled_from([1, 2, 4]),
    table=st.sampled_from([np.asarray, csr_array]),
)
def test_any_batch_follows_the_gradient_on_any_team(
    simd, monkeypatch, force_team_sizes, shape, n_features, n_rows, density, dtype, n_shards, table
):
    monkeypatch.setattr(_training, "_count_shards", lambda *_: n_shards)
    model = random_model(*shape, n_features, 0.1, dtype=dtype, method="cd", optimizer="sgd")
    model.set_params(gibbs_steps=1, learning_rate=0.5, batch_size=n_rows)
    model.intercept_visible_ += np.log(density / (1 - density))
    X = random_rows(n_rows, n_features, density, grey=True, dtype=dtype, seed=1)
    samples = model.gibbs(X, random_state=next_update_seed(model))
    means = np.vstack([random_rows(1, n_features), X]).mean(axis=0)
    steps = [0.5 * part for part in centred_gradient(model, X, samples, means)]
    alone = copy.deepcopy(model).set_params(n_jobs=1).partial_fit(table(X))
    assert_moved_by(model, alone, steps, means, 2e-5 if dtype == np.float32 else 1e-13)

    monkeypatch.setattr(threads, "_WORK_PER_THREAD", 1e-3)
    force_team_sizes([2, 3, 1, 2])
    np.testing.assert_equal(
        parameters(model.set_params(n_jobs=3).partial_fit(table(X))), parameters(alone)
    )


@METHODS
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-5), (np.float64, 1e-13)])
@pytest.mark.parametrize(
    ("shape", "n_features", "n_rows", "n_shards", "n_jobs", "density"),
    [
        ((1, 0), 17, 1, 2, 1, 0.9),
        ((3, 2), 100, 10, 4, 3, 0.5),
        ((2, 5), 130, 16, 8, 2, 0.05),
        ((2, 1), 64, 23, 2, 4, 0.3),
    ],
)
def test_shards_of_features_make_the_same_updates(
    simd,
    monkeypatch,
    method,
    dtype,
    tolerance,
    shape,
    n_features,
    n_rows,
    n_shards,
    n_jobs,
    density,
):
    """Against whole tiles, which the test above holds to the gradient."""
    model = random_model(*shape, n_features, 0.1, dtype=dtype, method=method, optimizer="sgd")
    model.set_params(gibbs_steps=3, learning_rate=0.5, batch_size=n_rows, n_jobs=n_jobs)
    X = random_rows(2 * n_rows + 1, n_features, density, grey=True, dtype=dtype, seed=1)
    whole = copy.deepcopy(model).partial_fit(X)
    monkeypatch.setattr(_training, "_count_shards", lambda *_: n_shards)
    monkeypatch.setattr(_training, "count_threads", lambda *_: n_jobs)
    for ours, theirs in zip(parameters(model.partial_fit(X)), parameters(whole), strict=True):
        assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)
    assert_array_equal(model._chains, whole._chains)


@pytest.mark.parametrize("method", ["cd", "pcd"])
@pytest.mark.parametrize("batch_size", [10, 20])
def test_shards_keep_their_bytes_across_threads_and_calls(simd, monkeypatch, method, batch_size):
    X = random_rows(47, 600, 0.1, dtype=np.float32)
    model = RestrictedBoltzmannForest(n_trees=20, method=method, batch_size=batch_size, n_epochs=1)
    model.set_params(gibbs_steps=5, learning_rate=0.02, random_state=0)

    def weights(n_jobs, *parts):
        fitted = clone(model).set_params(n_jobs=n_jobs)
        for part in parts:
            fitted.partial_fit(part)
        return fitted.components_.tobytes()

    sliced = weights(1, X)
    assert sliced == weights(2, X) == weights(3, X) == weights(2, X[:40], X[40:])
    monkeypatch.setattr(_training, "_count_shards", lambda *_: 1)
    assert sliced != weights(1, X), "this forest is too small for shards"


def test_adam_follows_its_formula(simd):
    options = {"method": "cd", "gibbs_steps": 1, "optimizer": "adam", "learning_rate": 0.01}
    model = random_model(3, 2, 19, 0.3, batch_size=20, **options)
    model._moments, model._n_updates, model._n_rows_seen = None, 0, 0
    X, mean, square = random_rows(80, 19), [0] * 3, [0] * 3
    for age, batch in enumerate(np.split(X, 4), start=1):
        samples = model.gibbs(batch, random_state=next_update_seed(model))
        means, steps = X[: 20 * age].mean(axis=0), []
        for i, gradient in enumerate(centred_gradient(model, batch, samples, means)):
            mean[i] = 0.9 * mean[i] + 0.1 * gradient
            square[i] = 0.999 * square[i] + 0.001 * gradient**2
            spread = np.sqrt(square[i] / (1 - 0.999**age)) + 1e-8
            steps.append(0.01 * mean[i] / (1 - 0.9**age) / spread)
        # Adam divides by as little as 1e-8, which magnifies the rounding of a zero gradient.
        assert_moved_by(copy.deepcopy(model), model.partial_fit(batch), steps, means, 1e-9)


@OPTIMIZERS
def test_penalties_pull_on_the_weights_alone(simd, optimizer):
    options = {"method": "cd", "optimizer": optimizer, "learning_rate": 0.1}
    model, X = random_model(2, 2, 19, 0.3, **options), random_rows(20, 19)
    model._moments, model._n_updates = None, 0
    plain = copy.deepcopy(model).partial_fit(X)
    crushed = copy.deepcopy(model).set_params(l1_penalty=100).partial_fit(X)
    assert not crushed.components_.any()
    assert_array_equal(crushed.intercept_visible_, plain.intercept_visible_)
    decayed = copy.deepcopy(model).set_params(l1_penalty=0.5, l2_penalty=2).partial_fit(X)
    if optimizer == "sgd":
        moved = plain.components_ - 0.2 * model.components_
        assert_allclose(decayed.components_, moved - moved.clip(-0.05, 0.05), atol=1e-15)
    assert np.abs(decayed.components_).sum() < np.abs(plain.components_).sum()


@pytest.mark.parametrize(
    ("options", "method"),
    [({}, "exact"), ({"n_trees": 7}, "pcd"), ({"gibbs_steps": 1}, "pcd")],
)
def test_auto_is_exact_where_that_is_affordable(options, method):
    auto, named = (
        RestrictedBoltzmannForest(method=name, random_state=0, **options).partial_fit(np.eye(9))
        for name in ("auto", method)
    )
    assert_array_equal(auto.components_, named.components_)


def test_persistent_chains_reach_the_models_distribution(simd):
    options = {"method": "pcd", "gibbs_steps": 1, "learning_rate": 1e-12, "batch_size": 10_000}
    model = random_model(2, 1, 6, **options).partial_fit(np.zeros((400_000, 6), np.uint8))
    probabilities = softmax(reference.hidden_log_weights(model))
    reference.assert_frequencies(model._chains, reference.hidden_states(model), probabilities)


@METHODS
@OPTIMIZERS
@pytest.mark.parametrize("rows_per_call", [20, 60])
def test_one_epoch_equals_partial_fit_on_the_same_batches(method, optimizer, rows_per_call):
    X = random_rows(127, 30, dtype=np.float32)
    options = {"method": method, "optimizer": optimizer, "learning_rate": 0.02, "batch_size": 20}
    whole = RestrictedBoltzmannForest(n_epochs=1, random_state=0, **options).fit(X)
    streamed = RestrictedBoltzmannForest(random_state=0, **options)
    for first in range(0, len(X), rows_per_call):
        streamed = pickle.loads(
            pickle.dumps(streamed.partial_fit(X[first : first + rows_per_call]))
        )
    for ours, theirs in zip(parameters(whole), parameters(streamed), strict=True):
        assert_array_equal(ours, theirs)


@METHODS
@OPTIMIZERS
def test_the_seed_alone_fixes_the_model(simd, method, optimizer):
    X = random_rows(330, 200, 0.1, dtype=np.float32)

    def fit(n_jobs, seed=0):
        model = RestrictedBoltzmannForest(
            n_trees=3 if method == "exact" else 9,
            method=method,
            optimizer=optimizer,
            gibbs_steps=3,
            batch_size=150,
            n_epochs=2,
        )
        model.set_params(n_jobs=n_jobs, random_state=seed).fit(X)
        return [array.tobytes() for array in parameters(model)]

    assert fit(1) == fit(2) == fit(3) != fit(1, seed=1)


@METHODS
@OPTIMIZERS
@pytest.mark.slow
def test_training_beats_independent_bits_by_far(method, optimizer):
    X = np.random.default_rng(0).permutation(load_digits().data > 7)
    train, test = X[:1400], X[1400:]
    means = (train.sum(axis=0) + 1) / (len(train) + 2)
    independent = np.where(test, np.log(means), np.log1p(-means)).sum(axis=1).mean()
    model = RestrictedBoltzmannForest(method=method, optimizer=optimizer, n_epochs=40, n_jobs=1)
    assert model.set_params(random_state=0).fit(train).score(test) > independent + 4


@pytest.mark.slow
def test_defaults_model_mushrooms():
    with np.load(data_file("binary/mushrooms.npz")) as data:
        model = RestrictedBoltzmannForest(random_state=0, n_jobs=1).fit(data["train"])
        assert model.score(data["test"]) > -16.5


@pytest.mark.parametrize("value", [0, 1])
def test_constant_data_gets_nearly_all_the_probability(value):
    X = np.full((200, 5), value)
    assert -0.1 < RestrictedBoltzmannForest(n_epochs=20, random_state=0).fit(X).score(X) < 0


@pytest.mark.slow
@OPTIMIZERS
def test_saturated_units_are_reported(optimizer):
    model = RestrictedBoltzmannForest(optimizer=optimizer, learning_rate=100, n_epochs=2)
    with pytest.warns(ConvergenceWarning, match=r"saturated.*Lower learning_rate"):
        model.set_params(random_state=0).fit(load_digits().data / 16)


def test_overflow_is_an_error_and_leaves_no_model():
    model = RestrictedBoltzmannForest(learning_rate=1e300, n_epochs=2)
    with pytest.raises(ValueError, match="overflowed"):
        model.fit(random_rows(50, 9, dtype=np.float32))
    assert not hasattr(model, "n_features_in_")


def test_partial_fit_takes_new_options_but_not_a_new_shape():
    X = random_rows(50, 9)
    model = RestrictedBoltzmannForest(method="pcd", optimizer="sgd", batch_size=5).partial_fit(X)
    model.set_params(batch_size=40, optimizer="adam").partial_fit(X)._check_state()
    assert len(model._chains) == 40
    with pytest.raises(ValueError, match=r"4 trees and 60 units.*Call fit"):
        model.set_params(depth=2).partial_fit(X)
