"""The start from clusters, and the warning that most clusters are dead."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from scipy.special import logit, logsumexp
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from support import data_file
from woods.reference import MIXED, all_rows, forests, parameters, random_rows

from treecore._core import threads
from treecore._ext.woods._boltzmann import Rows
from treecore.woods import RestrictedBoltzmannForest
from treecore.woods.boltzmann import _splits
from treecore.woods.boltzmann._inference import Inference
from treecore.woods.boltzmann._skeleton import Skeleton
from treecore.woods.boltzmann._topology import read_topology


def forest(**options):
    return RestrictedBoltzmannForest(**{"random_state": 0, "n_jobs": 1} | options)


def noisy_copies(n_rows, n_patterns, n_features=40, noise=0.03, seed=0):
    """Rows near random patterns, and the pattern of each."""
    patterns = random_rows(n_patterns, n_features, 0.5, seed=100)
    labels = np.random.default_rng(seed).integers(n_patterns, size=n_rows)
    flips = random_rows(n_rows, n_features, noise, seed=seed + 1)
    return np.abs(patterns[labels] - flips).astype(np.float32), labels


def count_live(model, X):
    return sum(len(np.unique(clusters)) for clusters in model.apply(X).T)


@settings(max_examples=25)
@given(shapes=forests, units=st.sampled_from(["binary", "signed"]))
def test_the_scores_of_a_skeleton_become_weights_with_the_same_density(shapes, units):
    skeleton = Skeleton(read_topology(forest(topology=shapes, units=units)))
    n_units, X = skeleton.forest.n_units, all_rows(4)
    scores = np.random.default_rng(0).normal(size=(2 * n_units + 1, 5))
    totals = scores[:, :-1] @ X.T + scores[:, -1:]
    for unit in reversed(range(n_units)):
        totals[skeleton.forest.owner[unit]] += np.logaddexp(totals[unit], totals[n_units + unit])
    found = -Inference(skeleton.parameters(scores, float), 1, False).free_energy(Rows(X))
    assert_allclose(found - logsumexp(found), totals[-1] - logsumexp(totals[-1]), atol=1e-12)
    assert_array_equal(skeleton.forest.tree_states, skeleton.topology.tree_states)


def test_a_node_of_many_outcomes_has_a_balanced_skeleton():
    assert Skeleton(read_topology(forest(topology=[100]))).forest.depths.max() == 6


def test_a_split_is_a_mixture_of_two_bernoullis_in_each_cluster():
    X, labels = noisy_copies(2000, 4, noise=0.1)
    shares = np.eye(2, dtype=np.float32)[labels // 2]
    means = shares.T @ X / shares.sum(axis=0)[:, None]
    splits = _splits.split_clusters(X, X - shares @ means, shares, np.random.default_rng(0))
    for label in range(4):
        rows, cluster = labels == label, label // 2
        side = splits.shares[:, rows, cluster].sum(axis=1).argmax()
        assert splits.shares[side, rows, cluster].mean() > 0.99
        # The prior moves a mean of 0.1 by at most 8 rows in 500, which is 0.07 in the logit.
        expected = logit(X[rows].mean(axis=0)) - logit(means[cluster])
        assert_allclose(splits.weights[side, cluster], expected, atol=0.1)
    factors = 1 - means + means * np.exp(splits.weights)
    assert_allclose((np.exp(splits.bias) * factors.prod(axis=2)).sum(axis=0), 1, rtol=1e-4)


def test_noise_is_hardly_split():
    X = random_rows(200, 300, dtype=np.float32)
    everything, generator = np.ones((200, 1), np.float32), np.random.default_rng(0)
    splits = _splits.split_clusters(X, X - np.float32(0.4), everything, generator)
    assert splits.gain < 3 * splits.error
    assert np.abs(splits.weights).mean() < 0.05


@pytest.mark.parametrize(
    "options",
    [
        {"n_trees": 1, "depth": 4},
        {"n_trees": 1, "depth": 4, "units": "signed"},
        {"n_trees": 1, "depth": 4, "method": "pcd"},
        {"n_trees": 1, "depth": 4, "method": "cd"},
        {"n_trees": 2, "depth": 3},
        {"topology": [32]},
        {"topology": [32], "units": "signed"},
        {"topology": [(20, (None, 4, 7))]},
    ],
    ids=str,
)
def test_training_uses_the_clusters(options):
    (X, _), (test, _) = noisy_copies(1000, 32), noisy_copies(500, 32, seed=5)
    model = forest(n_epochs=20, **options).fit(X)
    assert count_live(model, test) >= 26
    # The source scores about -9, and independent bits about -27.
    assert model.score(test) > -17


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_one_tree_models_mushrooms_with_most_of_its_clusters(seed):
    with np.load(data_file("binary/mushrooms.npz")) as data:
        train, test = data["train"], data["test"]
    model = forest(n_trees=1, depth=6, output="clusters", random_state=seed).fit(train)
    assert model.score(test) > -14.5
    assert count_live(model, test) >= 100
    assert (model.transform(test).mean(axis=0) > 1e-3).sum() >= 100


def test_few_rows_are_not_overfitted_more_than_from_random_weights():
    X = np.random.default_rng(0).permutation(load_digits().data > 7)
    clustered, plain = (
        forest(n_trees=1, depth=5, init=init).fit(X[:100]).score(X[100:])
        for init in ("clusters", "random")
    )
    assert clustered > plain


@pytest.mark.parametrize("method", ["exact", "pcd"])
def test_the_start_has_the_same_bytes_for_any_threads_and_any_form_of_x(monkeypatch, method):
    monkeypatch.setattr(threads, "_WORK_PER_THREAD", 1e-3)
    X = noisy_copies(300, 8)[0]

    def fit(X, **options):
        model = forest(topology=MIXED, method=method, n_epochs=6, **options).fit(X)
        return [array.tobytes() for array in parameters(model)]

    assert fit(X) == fit(X, n_jobs=2) == fit(csr_array(X)) == fit(5 * X, binarize=2)
    assert fit(X) != fit(X, random_state=1)


@pytest.mark.parametrize(
    ("options", "init"),
    [
        ({"n_trees": 2}, "clusters"),
        ({"n_epochs": 4}, "clusters"),
        ({"topology": [3, 2]}, "clusters"),
        ({"n_epochs": 3}, "random"),
        ({"n_trees": 8, "n_epochs": 10}, "random"),
        ({"n_trees": 1, "n_epochs": 1}, "random"),
        ({"depth": 0}, "random"),
    ],
)
def test_auto_clusters_unless_the_run_is_short_or_the_trees_have_no_depth(options, init):
    X = random_rows(20, 9)
    auto, named = (forest(**{"depth": 1} | options, init=name).fit(X) for name in ("auto", init))
    assert_array_equal(auto.components_, named.components_)


@pytest.mark.parametrize("X", [np.ones((1, 3)), np.eye(2), np.zeros((50, 1)), np.full((9, 4), 0.5)])
def test_rows_that_cannot_be_split_still_give_a_model(X):
    assert np.isfinite(forest(n_trees=2, depth=4, n_epochs=4).fit(X).score(X))


def test_the_large_weights_of_clusters_without_noise_are_not_called_saturated():
    X = noisy_copies(3000, 4, noise=0)[0]
    model = forest(n_trees=1, depth=5, n_epochs=2).fit(X)
    assert np.abs(model.components_[0]).mean() > 5
    assert model.score(X) > -np.log(4) - 0.1


def test_a_stream_can_start_from_the_clusters_of_its_first_rows():
    X = noisy_copies(500, 16)[0]
    assert count_live(forest(n_trees=1, init="clusters").partial_fit(X), X) >= 12


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"init": "random"}, "Set init='clusters'"),
        ({"l1_penalty": 0.1}, "Lower l1_penalty"),
    ],
)
def test_dead_clusters_are_reported_with_a_remedy(options, advice):
    model = forest(n_trees=1, depth=5, n_epochs=20, **options)
    with pytest.warns(ConvergenceWarning, match=rf"dead: \d+ of 64 clusters.*{advice}"):
        model.fit(noisy_copies(2000, 64)[0])


def test_steps_that_empty_the_clusters_are_reported():
    # Chance decides whether one cluster is left, which is saturation, or a few.
    with pytest.warns(ConvergenceWarning, match="(dead|saturated).*Lower learning_rate"):
        forest(n_trees=1, depth=5, n_epochs=20, learning_rate=3).fit(noisy_copies(2000, 64)[0])


@pytest.mark.slow
@pytest.mark.parametrize(
    "X",
    [
        noisy_copies(100, 64)[0],
        noisy_copies(2000, 10, noise=0)[0],
        noisy_copies(2000, 2)[0],
        random_rows(2000, 40),
    ],
    ids=["few rows", "few distinct rows", "two groups", "no structure"],
)
def test_clusters_that_the_rows_have_no_use_for_are_not_reported(X):
    model = forest(n_trees=1, depth=6, init="random", n_epochs=20, l2_penalty=0.001).fit(X)
    assert count_live(model, X) < 64
