"""Boltzmann forests by enumeration, straight from the definition."""

import itertools

import numpy as np
import pandas as pd
from hypothesis import strategies as st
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


# Any shape: a state picks one outcome of each node that it reaches.

shapes = st.recursive(
    st.integers(2, 4),
    lambda nodes: st.lists(
        st.none() | nodes | st.lists(nodes, min_size=2, max_size=2).map(lambda n: {"all": n}),
        min_size=2,
        max_size=4,
    ).map(tuple),
    max_leaves=4,
)
forests = st.lists(shapes, min_size=1, max_size=3).filter(
    lambda trees: np.prod([len(Enumerated([tree]).states) for tree in trees]) <= 3000
)
MIXED = [(3, None, {"all": [2, (2, None)]}), (None, 4), 2]


def shaped_model(topology, units, n_features, scale=1.0, **options):
    return random_model(1, 0, n_features, scale, topology=topology, units=units, **options)


class Enumerated:
    """Every legal state of the given shapes, with units numbered breadth first.

    ``states`` has the units' values, ``reached`` whether their node is reached, and ``ends``
    which of the childless outcomes are picked. ``by_tree`` holds each state's number in each tree.
    """

    def __init__(self, topology, units="binary"):
        self.signed, self.first_unit, self.n_units, self.end_ids = units == "signed", {}, 0, {}
        for tree, shape in enumerate(topology):
            waiting = [((tree,), shape)]
            for address, node in waiting:
                self.first_unit[address] = self.n_units
                self.n_units += len(self.outcomes(node)) - 1
                for i, children in enumerate(self.outcomes(node)):
                    waiting += [((*address, i, k), child) for k, child in enumerate(children)]
        trees = [self.expand((tree,), shape) for tree, shape in enumerate(topology)]
        joint = list(itertools.product(*trees))
        self.by_tree = np.array(list(itertools.product(*(range(len(t)) for t in trees))))
        self.states, self.reached = np.zeros((2, len(joint), self.n_units))
        self.ends = np.zeros((len(joint), len(self.end_ids)))
        for row, parts in enumerate(joint):
            for address, picked, n_outcomes in itertools.chain(*parts):
                own = self.first_unit[address] + np.arange(n_outcomes - 1)
                self.reached[row, own] = 1
                is_last = picked == n_outcomes - 1
                self.states[row, own] = -1 * self.signed if is_last else own == own[picked]
                if (address, picked) in self.end_ids:
                    self.ends[row, self.end_ids[address, picked]] = 1

    @staticmethod
    def outcomes(node):
        listed = [None] * node if isinstance(node, int) else node
        return [[] if o is None else o["all"] if isinstance(o, dict) else [o] for o in listed]

    def expand(self, address, node):
        states, outcomes = [], self.outcomes(node)
        for i, children in enumerate(outcomes):
            if not children:
                self.end_ids[address, i] = len(self.end_ids)
            below = [self.expand((*address, i, k), child) for k, child in enumerate(children)]
            for parts in itertools.product(*below):
                states.append([(address, i, len(outcomes)), *itertools.chain(*parts)])
        return states

    def scores(self, model, X):
        activations = X.astype(np.float64) @ model.components_.T + model.intercept_hidden_
        return activations @ self.states.T

    def posterior(self, model, X, output):
        table = {"marginals": self.states, "reach": self.reached, "clusters": self.ends}[output]
        return softmax(self.scores(model, X), axis=1) @ table

    def free_energy(self, model, X):
        return -X.astype(float) @ model.intercept_visible_ - logsumexp(
            self.scores(model, X), axis=1
        )

    def log_weights(self, model):
        logits = self.states @ model.components_ + model.intercept_visible_
        return self.states @ model.intercept_hidden_ + np.logaddexp(0, logits).sum(axis=1)


def mixed_table(n_rows, seed=0):
    """Columns of every kind, some with gaps, that all follow a hidden group. And the groups."""
    rng = np.random.default_rng(seed)
    group = rng.integers(3, size=n_rows)
    X = pd.DataFrame(
        {
            "pay": 1e4 * (2 + group + 0.1 * rng.normal(size=n_rows)),
            "job": np.array(["cook", "nurse", "pilot"])[group],
            "since": pd.Timestamp("2020") + pd.to_timedelta(100 * group, "D"),
            "flies": np.where(group == 2, "yes", "no"),
        }
    )
    return X.mask((rng.random(X.shape) < 0.1) & [True, True, False, False]), group
