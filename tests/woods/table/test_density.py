"""Belief propagation and the sums over hidden states, against a list of every joint state."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from scipy.stats import chisquare
from woods.reference import tree_paths

from treecore._core import threads
from treecore._ext.woods._boltzmann import GAP
from treecore.woods.table._density import Density, TableInference
from treecore.woods.table._structure import Structure


def random_density(rng, groups, n_trees, depth, scale=1.0):
    """``groups`` has the sizes of each group's columns."""
    ends = np.cumsum([len(group) for group in groups])
    members = [list(range(end - len(group), end)) for end, group in zip(ends, groups, strict=True)]
    parent = [rng.integers(-1, index) if index else -1 for index in range(len(groups))]
    structure = Structure.of(members, np.concatenate(groups), parent)
    n_units, n_levels = n_trees * (2 ** (depth + 1) - 1), structure.n_levels
    shapes = (n_units, n_levels), n_units, n_levels, structure.table_at[-1]
    *arrays, tables = ((scale * rng.normal(size=shape)).astype(np.float32) for shape in shapes)
    return Density(structure, n_trees, depth, *arrays, -abs(tables))


def enumerate_states(density):
    """Every row, every hidden state, and the log-probability of each pair of them."""
    structure = density.structure
    rows = np.array(list(itertools.product(*map(range, structure.sizes))), np.uint8)
    states = itertools.product(tree_paths(density.depth)[0], repeat=density.n_trees)
    hidden = np.array([np.concatenate(state) for state in states])
    logs, levels, first, at = np.tile(hidden @ density.hidden_bias, (len(rows), 1)), [], 0, 0
    for group, parent in enumerate(structure.parent):
        level, count = np.zeros(len(rows), int), 1
        for column in range(*structure.column_at[group : group + 2]):
            size = int(structure.sizes[column])
            level, count = level * size + rows[:, column], count * size
        logs += (hidden @ density.weights + density.visible_bias).T[first + level]
        if parent >= 0:
            logs += density.tables[at + levels[parent] * count + level][:, None]
            at += (levels[parent].max() + 1) * count
        levels.append(level)
        first += count
    return rows, hidden, logs - logsumexp(logs)


def assert_exact(density, rng):
    rows, hidden, logs = enumerate_states(density)
    X = rows[rng.integers(len(rows), size=24)]
    X[rng.random(X.shape) < np.linspace(0, 1, len(X))[:, None]] = GAP
    fits = ((X[:, None] == rows) | (X[:, None] == GAP)).all(axis=2)
    joint = np.where(fits[:, :, None], logs, -np.inf)
    totals = logsumexp(joint, axis=(1, 2))
    posterior = np.exp(joint - totals[:, None, None])
    inference = TableInference(density, None, False)

    assert_allclose(inference.log_probabilities(X), totals, atol=1e-9, rtol=1e-11)
    states = posterior.sum(axis=1)
    assert_allclose(inference.probabilities(X, "marginals"), states @ hidden, atol=1e-9)
    by_tree = states.reshape(len(X), *[2 ** (density.depth + 1)] * density.n_trees)
    axes = set(range(1, by_tree.ndim))
    clusters = np.stack([by_tree.sum(tuple(axes - {axis})) for axis in sorted(axes)], axis=1)
    assert_allclose(inference.probabilities(X, "clusters"), clusters.reshape(len(X), -1), atol=1e-9)
    assert_array_equal(inference.best_clusters(X), clusters.argmax(axis=2))

    found = np.zeros((len(X), density.structure.n_levels))
    inference.marginals(X, found.__setitem__)
    for column, size in enumerate(density.structure.sizes):
        gaps = np.flatnonzero(X[:, column] == GAP)
        expected = posterior[gaps].sum(axis=2) @ np.eye(size)[rows[:, column]]
        assert_allclose(density.structure.marginal(found, gaps, column), expected, atol=1e-9)


@settings(max_examples=30)
@given(
    seed=st.integers(0, 2**32),
    groups=st.lists(
        st.sampled_from([(1,), (2,), (3,), (5,), (2, 2), (2, 3)]), min_size=1, max_size=3
    ),
    shape=st.sampled_from([(1, 0), (1, 2), (2, 1), (3, 1), (7, 0)]),
    scale=st.sampled_from([0.1, 1, 8]),
)
def test_inference_matches_enumeration(seed, groups, shape, scale):
    rng = np.random.default_rng(seed)
    assert_exact(random_density(rng, groups, *shape, scale), rng)


@pytest.mark.parametrize("scale", [1, 15])
def test_every_simd_level_matches_enumeration(simd, scale):
    rng = np.random.default_rng(1)
    assert_exact(random_density(rng, [(9,), (2, 2), (6,), (2,)], 3, 2, scale), rng)


def test_hundreds_of_strong_couplings_do_not_underflow():
    n, leak = 900, -30.0
    structure = Structure.of([[i] for i in range(n)], np.full(n, 2), [-1] + [0] * (n - 1))
    tables = np.tile(np.float32([leak, 2 * leak, 2 * leak, leak]), n - 1)
    zeros = np.zeros(2 * n, np.float32)
    inference = TableInference(
        Density(structure, 1, 0, zeros[None], zeros[:1], zeros, tables), 1, 0
    )
    X = np.zeros((3, n), np.uint8)
    X[1, :-1], X[2, 0], X[2, 1::2] = GAP, GAP, 1
    expected = np.log(0.5) + np.array([0, 0, (n // 2 - 1) * leak])
    assert_allclose(inference.log_probabilities(X), expected, atol=1e-8)


def test_samples_have_the_models_frequencies(simd):
    density = random_density(np.random.default_rng(3), [(5,), (2, 2), (3,)], 3, 2, 0.4)
    rows, _, logs = enumerate_states(density)
    drawn = TableInference(density, None, False).sample(30_000, 0)
    index = np.ravel_multi_index(tuple(drawn.T), density.structure.sizes)
    for part in (index, index[:3000]):
        expected = len(part) * np.exp(logs).sum(axis=1)
        assert chisquare(np.bincount(part, minlength=len(rows)), expected).pvalue > 0.001


def test_the_bar_of_a_sample_ends_at_its_total(monkeypatch, capsys):
    monkeypatch.setattr("treecore.woods.table._density.WORTH_A_BAR", 0)
    density = random_density(np.random.default_rng(3), [(5,), (3,)], 3, 3)
    TableInference(density, None, True).sample(10, 0)
    assert "100%" in capsys.readouterr().err.split("\r")[-1]


def test_threads_and_neighbours_change_no_bit(monkeypatch):
    monkeypatch.setattr(threads, "_WORK_PER_THREAD", 1e-3)
    rng = np.random.default_rng(4)
    density = random_density(rng, [(7,), (2, 2), (4,)], 2, 3, 3)
    one, three = (TableInference(density, n_jobs, False) for n_jobs in (1, 3))
    X = np.ascontiguousarray(one.sample(200, 0))
    assert_array_equal(three.sample(200, 0), X)
    X[rng.random(X.shape) < 0.4] = GAP
    assert_array_equal(one.log_probabilities(X), three.log_probabilities(X))
    assert_array_equal(one.log_probabilities(X)[150:153], one.log_probabilities(X[150:153]))
