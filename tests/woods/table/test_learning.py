"""The couplings that are chosen, and whether training finds the most likely model."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from support import data_file

from treecore import TableBoltzmannForest
from treecore._core import threads
from treecore._ext.woods._boltzmann import GAP
from treecore.woods.table._structure import _measure, learn_structure


def chain(rng, n_rows, n_columns, size, noise=0.3):
    X = rng.integers(size, size=(n_rows, n_columns))
    for column in range(1, n_columns):
        X[:, column] = np.where(rng.random(n_rows) < noise, X[:, column], X[:, column - 1])
    return X


def structure_of(X, couplings):
    sizes = X.max(axis=0) + 1
    return learn_structure(X.astype(np.uint8), sizes, np.zeros(len(sizes), bool), couplings, 1)


def edges(structure):
    pairs = zip(structure.columns, structure.parent, strict=True)
    return {frozenset([one, structure.columns[parent]]) for one, parent in pairs if parent >= 0}


def test_information_is_the_gain_of_each_row_under_the_others():
    rng = np.random.default_rng(0)
    X = chain(rng, 80, 2, 4, 0.6).astype(np.uint8)
    X[rng.random(X.shape) < 0.2] = GAP
    whole, ratios = X[(X != GAP).all(axis=1)], []
    for index, row in enumerate(whole):
        same = np.delete(whole, index, axis=0) == row
        ratios.append(same.all(axis=1).mean() / same.mean(axis=0).prod())
    gains = [np.log(1 - w + w * np.array(ratios)).mean() for w in (0.999, 0.95, 0.6, 0.2)]
    assert_allclose(_measure(X, np.array([4, 4]), 1), max(gains) * (1 - np.eye(2)))


def test_a_chain_is_found_and_noise_of_many_levels_is_left_out():
    rng = np.random.default_rng(0)
    X = np.column_stack([chain(rng, 600, 4, 6)[:, [2, 0, 3, 1]], rng.integers(200, size=600)])
    links = set(map(frozenset, [(1, 3), (3, 0), (0, 2)]))
    assert edges(structure_of(X, "auto")) == links
    assert edges(structure_of(X, "tree")) > links
    assert not edges(structure_of(X, None))


def test_the_indicators_of_one_column_join_and_are_drawn_together():
    X = np.eye(3, dtype=int)[chain(np.random.default_rng(0), 900, 3, 3, 0.8)].reshape(900, -1)
    structure = structure_of(X, "auto")
    groups = np.split(structure.columns, structure.column_at[1:-1])
    assert sorted(map(sorted, groups)) == np.arange(9).reshape(3, 3).tolist()
    drawn = TableBoltzmannForest(depth=1, random_state=0).fit(X).sample(1000)
    assert (drawn.reshape(-1, 3, 3).sum(axis=2) == 1).all(axis=1).mean() > 0.98


@pytest.mark.parametrize("couplings", ["auto", "tree", None])
def test_training_with_gaps_reaches_the_likelihood_of_exact_em(simd, couplings):
    rng = np.random.default_rng(0)
    sizes = (5, 2, 2)
    truth = rng.dirichlet(np.full(20, 0.7))
    every = np.array(list(itertools.product(*map(range, sizes))), float)
    X = every[rng.choice(20, 3000, p=truth)]
    # Whether a cell is missing depends on another, so the whole rows alone would mislead.
    X[rng.random(len(X)) < 0.1 + 0.6 * X[:, 1], 0] = np.nan
    X[rng.random(len(X)) < 0.3, 2] = np.nan
    model = TableBoltzmannForest(depth=1, couplings=couplings, random_state=0).fit(X)
    assert_allclose(np.exp(model.score_samples(every)).sum(), 1, atol=1e-7)

    fits, best = ((X[:, None] == every) | np.isnan(X)[:, None]).all(axis=2), np.full(20, 0.05)
    for _ in range(200):
        best *= (1 / (fits @ best)) @ fits / len(X)
    assert -1e-6 < np.log(fits @ best).mean() - model.score(X) < 0.01


@pytest.mark.slow
def test_couplings_of_smooth_bins_reach_the_density_of_a_gaussian():
    rng, correlation = np.random.default_rng(0), 0.9
    X = rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], 8000)
    model = TableBoltzmannForest(n_trees=1, depth=0, random_state=0).fit(X[:3000])
    entropy = 1 + np.log(2 * np.pi) + np.log(1 - correlation**2) / 2
    assert -entropy - 0.1 < model.score(X[3000:]) < -entropy + 0.03


def test_weights_count_as_rows():
    every = np.array(list(itertools.product(range(3), range(2), range(2))))
    counts = np.random.default_rng(0).geometric(0.003, len(every))
    model = TableBoltzmannForest(depth=1, random_state=0)
    shares = counts / counts.sum()
    found = model.fit(every, sample_weight=counts).score_samples(every)
    # The repeated rows leave about 0.0003 nats, and twelve rows with these shares over 0.1.
    assert shares @ (np.log(shares) - found) < 0.002


def test_rows_without_weight_and_the_scale_of_light_weights_change_nothing():
    rng = np.random.default_rng(0)
    X, weights = rng.random((60, 2)), rng.random(60)
    model = TableBoltzmannForest(n_epochs=5, random_state=0)
    expected = model.fit(X, sample_weight=weights).score_samples(X)
    model.fit(np.vstack([X, [[50, 50]]]), sample_weight=np.append(weights, 0) / 1024)
    assert_array_equal(model.score_samples(X), expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    "draw", [lambda rng: rng.random((1200, 5)), lambda rng: chain(rng, 1200, 8, 5)]
)
def test_the_weights_of_a_survey_do_not_make_a_small_table_overfit(draw):
    rng = np.random.default_rng(0)
    X, model = draw(rng), TableBoltzmannForest(random_state=0)
    weighted = model.fit(X[:200], sample_weight=rng.uniform(1e4, 2e4, 200)).score(X[200:])
    assert weighted > model.fit(X[:200]).score(X[200:]) - 0.5


@pytest.mark.slow
def test_most_clusters_stay_in_use():
    X = np.random.default_rng(0).normal(size=(1000, 4)).cumsum(axis=1)
    model = TableBoltzmannForest(n_trees=1, depth=4, n_epochs=60, random_state=0).fit(X)
    assert (model.set_params(output="clusters").transform(X).sum(axis=0) > 1).sum() >= 28


def test_gaps_and_weights_give_the_same_bytes_on_any_threads(monkeypatch):
    monkeypatch.setattr(threads, "_WORK_PER_THREAD", 1e-3)
    rng = np.random.default_rng(0)
    X = np.where(rng.random((300, 4)) < 0.3, np.nan, chain(rng, 300, 4, 9))
    weights, options = rng.exponential(size=300), {"n_epochs": 4, "random_state": 0}
    one, three = (
        TableBoltzmannForest(n_jobs=n, **options).fit(X, sample_weight=weights) for n in (1, 3)
    )
    assert_array_equal(one.score_samples(X), three.score_samples(X))


def test_validation_keeps_the_best_check():
    rng = np.random.default_rng(0)
    X = np.where(rng.random((200, 6)) < 0.1, np.nan, rng.random((200, 6)))
    model = TableBoltzmannForest(l2_penalty=0, n_epochs=100, random_state=0)
    history = model.fit(X[:80], X_val=X[80:]).history_
    assert model.best_epoch_ == history["epoch"][history["validation"].argmax()] < 50
    assert_allclose(model.score(X[80:]), history["validation"].max())
    assert_allclose(model.score(X[:80]), history["train"][history["validation"].argmax()])


def test_a_rate_that_ruins_the_model_is_told():
    X = np.random.default_rng(0).random((200, 6))
    with pytest.warns(ConvergenceWarning, match="learning_rate under 30"):
        TableBoltzmannForest(learning_rate=30, n_epochs=10, random_state=0).fit(X)


@pytest.mark.slow
def test_dna_is_likelier_than_under_the_published_nade():
    with np.load(data_file("binary/dna.npz")) as data:
        model = TableBoltzmannForest(depth=1, n_epochs=40, random_state=0).fit(data["train"])
        assert model.score(data["test"]) > -81
