import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score
from woods.reference import all_rows, random_rows, shaped_model

from treecore.woods import RestrictedBoltzmannForest
from treecore.woods.boltzmann import _growth
from treecore.woods.boltzmann._parameters import Parameters

SHAPES = [((2, None), 2), (None, 2)]
ROWS = all_rows(6)


def holding(parameters, **options):
    model = shaped_model([2], "signed", parameters.n_features, **options)
    vars(model).update(parameters.attributes(), _moments=None)
    return model


def start():
    return Parameters.of(shaped_model(SHAPES, "signed", 6, 0.5))


def test_a_neutral_node_and_its_removal_leave_the_density_alone():
    before = start()
    expected = holding(before).score_samples(ROWS)
    for outcome in [*before.topology.clusters, 2 * before.topology.n_units]:
        grown = _growth.insert(before, outcome, np.zeros(6), 0, 0)
        assert_allclose(holding(grown).score_samples(ROWS), expected, rtol=1e-13)
        unit = np.flatnonzero(~grown.weights.any(axis=1))[0]
        grown.hidden_bias[unit] = 1.7
        pruned = _growth.prune(grown, unit)
        assert pruned.topology.key == before.topology.key
        scores = [holding(one).score_samples(ROWS) for one in (pruned, grown)]
        assert_allclose(*scores, rtol=1e-13)


def test_binary_units_give_the_same_density_and_clusters():
    signed, binary = (holding(p, output="clusters") for p in (start(), _growth.to_binary(start())))
    assert_allclose(binary.score_samples(ROWS), signed.score_samples(ROWS), rtol=1e-13)
    assert_allclose(binary.transform(ROWS), signed.transform(ROWS), rtol=1e-12)


def test_the_gain_of_a_node_is_the_change_in_likelihood():
    before, X = start(), random_rows(50, 6)
    model, weights = holding(before, output="clusters"), np.linspace(-1, 2, 6)
    # Every row, weighted by its probability, stands for endless samples.
    model_shares = 1e9 * np.exp(model.score_samples(ROWS))[:, None] * model.transform(ROWS)
    on_data, on_model = ((rows @ weights - 0.3)[:, None] for rows in (X, ROWS))
    gains, _, offsets = _growth.gains(model.transform(X), on_data, model_shares, on_model)
    for outcome, gain, offset in zip(before.topology.clusters, gains, offsets, strict=True):
        grown = holding(_growth.insert(before, outcome, weights, -0.3, offset))
        assert_allclose(grown.score(X) - model.score(X), gain, atol=1e-11)


def test_proposals_point_along_the_top_eigenvector():
    rng = np.random.default_rng(0)
    X, samples = rng.standard_normal((2, 500, 10), np.float32)
    X[:, :3] += X[:, :1]
    shares = rng.random((500, 2), np.float32)
    means = X.T @ shares / shares.sum(axis=0)
    groups = [_growth.Population(rows, shares) for rows in (X, samples)]
    directions = _growth._top_directions(*groups, means, rng)
    for share, mean, direction in zip(shares.T, means.T, directions.T, strict=True):
        first, second = ((share * (rows - mean).T) @ (rows - mean) for rows in (X, samples))
        assert abs(np.linalg.eigh(first - second)[1][:, -1] @ direction) > 0.9999


def planted(seed):
    """One tree of three clusters, in which a bit matters under one outcome only, and one of two."""
    rng = np.random.default_rng(seed)
    root, child, other = rng.random((3, 3000, 1)) < 0.5
    means = np.full((3000, 36), 0.5)
    means[:, :14] = np.where(root, 0.9, 0.1)
    means[:, 14:24] = np.where(root, np.where(child, 0.9, 0.1), 0.5)
    means[:, 24:32] = np.where(other, 0.85, 0.15)
    return rng.random(means.shape) < means, [np.where(root, 1 + child, 0).ravel(), other.ravel()]


def learn(X, **options):
    return RestrictedBoltzmannForest(topology="learn", **{"random_state": 0} | options).fit(X)


@pytest.mark.parametrize(("seed", "units"), [(0, "binary"), (1, "signed"), (2, "binary")])
@pytest.mark.slow
def test_a_planted_forest_is_recovered(seed, units):
    X, truth = planted(seed)
    model = learn(X, units=units, random_state=seed, n_jobs=1)
    assert np.bincount(model.unit_tree_).tolist() == [2, 1]
    for found, labels in zip(model.apply(X).T, truth, strict=True):
        assert adjusted_rand_score(found, labels) > 0.9
    assert (model.transform(X).min() < 0) == (units == "signed")
    assert model.partial_fit(X[:50]).components_.shape == (3, 36)


def test_independent_bits_grow_nothing():
    model = learn(random_rows(1000, 20))
    assert model.components_.shape == (1, 20)
    assert not model.components_.any()


@pytest.mark.parametrize(("n_trees", "depth", "sizes"), [(1, 0, [1]), (2, 0, [1, 1]), (1, 1, [3])])
@pytest.mark.slow
def test_growth_keeps_to_the_budgets(n_trees, depth, sizes):
    model = learn(planted(0)[0], n_trees=n_trees, depth=depth, method="pcd", n_jobs=1)
    assert np.bincount(model.unit_tree_).tolist() == sizes


@pytest.mark.slow
def test_threads_do_not_change_the_learned_forest():
    X = planted(0)[0][:600]
    assert_array_equal(
        *(learn(X, n_jobs=n_jobs, n_epochs=10, n_trees=2, depth=1).components_ for n_jobs in (1, 2))
    )


def test_a_stream_cannot_learn_a_topology():
    with pytest.raises(ValueError, match="needs fit"):
        RestrictedBoltzmannForest(topology="learn").partial_fit(ROWS)
