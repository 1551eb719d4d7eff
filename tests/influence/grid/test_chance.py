"""The warning that chance can explain an influence. Any warning not asked for fails a test."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from support import data_file

from treecore.influence import feature_influences, plot_split_gains, split_gains
from treecore.influence.grid._chance import Lines, Scatter
from treecore.influence.grid._gains import Root

every_criterion = pytest.mark.parametrize("criterion", ["gini", "entropy", "squared_error"])
every_weighting = pytest.mark.parametrize("weighting", ["joint", "product"])


def noisy_xor(n_rows, n_features, flipped, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.integers(2, size=(n_rows, n_features))
    return X, X[:, 0] ^ X[:, 1] ^ (rng.random(n_rows) < flipped)


def factorial(*shape):
    return np.indices(shape).reshape(len(shape), -1).T


def only_warning(X, y, function=feature_influences, **options):
    with pytest.warns(UserWarning, match=r"explain\.influences\(forest, X\)") as caught:
        function(X, y, **options)
    assert [one.filename for one in caught] == [__file__]
    return str(caught[0].message)


@pytest.mark.parametrize("n_classes", [0, 2, 6])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_chance_is_the_mean_of_what_a_target_of_noise_gives(n_classes, is_weighted):
    rng = np.random.default_rng(0)
    X = rng.integers(3, size=(300, 4))
    weights = rng.uniform(0.1, 1.9, 300) if is_weighted else np.ones(300)
    lines, cells = (np.unique(X[:, j:], axis=0, return_inverse=True)[1].ravel() for j in (1, 0))

    def explained(z, groups):
        sums = np.array([np.bincount(groups, weights * column) for column in z.T])
        return np.sum(sums**2 / np.bincount(groups, weights))

    ratios = []
    for _ in range(60):
        y = rng.integers(n_classes, size=300) if n_classes else rng.normal(size=300)
        root = Root.of(X, y, n_bins=3, weighting="product", sample_weight=weights)
        scatter = Scatter.of(root.rows, root.grid, root.cells)
        between, chance, _ = scatter.ratios(Lines.of(root._lines[0], root.grid))
        if n_classes:
            z = np.eye(n_classes)[y]
            assert between[0] == pytest.approx(explained(z, cells) - explained(z, lines))
        ratios.append([between.sum(), chance.sum()])
    between, chance = np.mean(ratios, axis=0)
    assert between == pytest.approx(chance, rel=0.08)


@every_criterion
@every_weighting
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, lambda X: X.astype(str)])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_noise_is_told_and_a_noisy_xor_is_not(criterion, weighting, form, is_weighted):
    X, y = noisy_xor(3000, 6, 0.1)
    rng = np.random.default_rng(1)
    weights = rng.integers(1, 9, len(y)) if is_weighted else None
    options = {"criterion": criterion, "weighting": weighting, "sample_weight": weights}
    feature_influences(form(X), y, **options)
    assert only_warning(form(X), rng.permutation(y), **options).startswith("Chance can explain")


@pytest.mark.parametrize("form", [pd.DataFrame, sparse.csr_array])
def test_noise_above_a_real_column_is_named_however_small(form):
    """The two copies never vary alone, so they have no influence."""
    rng = np.random.default_rng(0)
    strong, weak, *idle = rng.integers(2, size=(8, 1000))
    y = 2 * strong + weak + rng.normal(size=1000)
    feature_influences(form(np.column_stack([strong, weak, *idle])), y)
    message = only_warning(form(np.column_stack([strong, weak, weak, *idle])), y)
    assert "above columns 1, 2," in message
    assert "0" not in message.split(":")[0]


@every_weighting
@pytest.mark.parametrize("shape", [(2,) * 8, (12, 12), (5, 5, 5)], ids=str)
def test_with_one_row_in_each_cell_only_a_target_without_pattern_is_told(weighting, shape):
    X, N = factorial(*shape), shape[0]
    options = {"n_bins": N, "weighting": weighting}
    high, centred = X >= N / 2, X - (N - 1) / 2
    for y in (
        high[:, 0] ^ high[:, 1],
        high[:, :3].all(axis=1),
        X.sum(axis=1) % 2,
        X.sum(axis=1) + 0.5,
        centred[:, 0] * centred[:, 1] + 0.1,
    ):
        feature_influences(X, y, **options)
    noise = np.random.default_rng(0).normal(size=len(X))
    for y in (noise, noise > 0):
        assert "one row each" in only_warning(X, y, **options)


def test_a_table_of_counts_is_judged_as_its_rows():
    X, y = noisy_xor(10_000, 7, 0.1)
    rows, counts = np.unique(np.column_stack([X, y]), axis=0, return_counts=True)
    feature_influences(rows[:, :-1], rows[:, -1], sample_weight=counts)


@pytest.mark.parametrize("scale", [1e-150, 1, 1e150])
def test_the_scales_of_target_and_weights_do_not_matter(scale):
    X, y = noisy_xor(1000, 4, 0)
    rng = np.random.default_rng(1)
    noise, weights = rng.normal(size=1000), rng.random(1000) * scale
    weights[:20] *= 1e-170
    feature_influences(X, (y + noise / 4 + 1e6) * scale, n_bins=2, sample_weight=weights)
    only_warning(X, (noise + 1e6) * scale, n_bins=2, sample_weight=weights)


def test_empty_cells_are_named_as_a_cause():
    assert "empty cells" in only_warning(*noisy_xor(1000, 12, 0), weighting="product")


def test_a_grid_without_lines_gets_one_warning():
    assert only_warning(*noisy_xor(300, 14, 0.5)).startswith("Few rows share a line")


def test_the_plot_warns_and_gains_and_toy_tables_do_not():
    X, y = noisy_xor(400, 4, 0.5)
    only_warning(X, y, plot_split_gains)
    plt.close()
    split_gains(X, y)
    feature_influences(X[:99], y[:99])


@pytest.mark.parametrize("name", ["adult", "abalone", "casp", "magic"])
def test_a_column_of_noise_in_a_real_table_is_named(name):
    table = pd.read_csv(data_file(f"tables/{name}.csv.gz"))
    y = table.pop("target")
    table["noise"] = np.random.default_rng(0).normal(size=len(y))
    assert "'noise'" in only_warning(table, y).split(":")[0]
