"""Boltzmann forests by enumeration, straight from the definition."""

import itertools

import numpy as np
from scipy.special import logsumexp, softmax

from treecore.woods import RestrictedBoltzmannForest


def random_rows(n_rows, n_features, density=0.4, *, grey=False, dtype=np.float64, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.random((n_rows, n_features)) < density
    return (X * rng.random(X.shape) if grey else X).astype(dtype)


def random_model(n_trees, depth, n_features, scale=1.0, *, dtype=np.float64, seed=0, **options):
    model = RestrictedBoltzmannForest(n_trees=n_trees, depth=depth, random_state=seed, **options)
    model.partial_fit(random_rows(1, n_features, dtype=dtype))
    rng = np.random.default_rng(seed)
    for array in parameters(model):
        array[:] = rng.normal(0, scale, array.shape)
    return model


def parameters(model):
    return model.components_, model.intercept_hidden_, model.intercept_visible_


def tree_paths(depth):
    """For each path from left to right, which units are on and which are reached."""
    on, reached = np.zeros((2, 2 ** (depth + 1), 2 ** (depth + 1) - 1))
    for path, bits in enumerate(itertools.product([1, 0], repeat=depth + 1)):
        node = 0
        for bit in bits:
            on[path, node], reached[path, node] = bit, 1
            node = 2 * node + (1 if bit else 2)
    return on, reached


def hidden_states(model):
    paths = tree_paths(model.depth)[0]
    return np.array([np.concatenate(h) for h in itertools.product(paths, repeat=model.n_trees)])


def all_rows(n_features):
    return np.array(list(itertools.product([0.0, 1.0], repeat=n_features)))


def path_scores(model, X):
    """Of shape (rows, trees, paths)."""
    activations = X.astype(np.float64) @ model.components_.T + model.intercept_hidden_
    return activations.reshape(len(X), model.n_trees, -1) @ tree_paths(model.depth)[0].T


def posterior(model, X, output="marginals"):
    clusters = softmax(path_scores(model, X), axis=2)
    on, reached = tree_paths(model.depth)
    by_tree = {"marginals": clusters @ on, "reach": clusters @ reached, "clusters": clusters}
    return by_tree[output].reshape(len(X), -1)


def free_energy(model, X):
    visible = X.astype(np.float64) @ model.intercept_visible_
    return -visible - logsumexp(path_scores(model, X), axis=2).sum(axis=1)


def hidden_log_weights(model):
    states = hidden_states(model)
    logits = states @ model.components_ + model.intercept_visible_
    return states @ model.intercept_hidden_ + np.logaddexp(0, logits).sum(axis=1)


def log_partition(model):
    return logsumexp(hidden_log_weights(model))


def assert_frequencies(samples, states, probabilities):
    """Every sample is one of the states, and each count is within 5 standard deviations."""
    powers = 2.0 ** np.arange(states.shape[1])
    assert np.isin(samples, [0, 1]).all()
    counts = ((samples @ powers)[:, None] == states @ powers).sum(axis=0)
    assert counts.sum() == len(samples)
    expected = len(samples) * probabilities
    assert (np.abs(counts - expected) <= 5 * np.sqrt(expected) + 2).all()
