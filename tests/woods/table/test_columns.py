"""The density of a single column within its bins, and the values that are drawn from it."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from treecore._core.tables import UNSEEN
from treecore._ext.woods._boltzmann import GAP
from treecore.woods.table._histogram import Histogram
from treecore.woods.table._levels import Levels

COLUMNS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "skewed": lambda rng, n: rng.lognormal(0, 3, n),
    "prices": lambda rng, n: rng.lognormal(2, 1, n).round(2),
    "counts": lambda rng, n: rng.geometric(0.02, n) * 1.0,
    "mostly zero": lambda rng, n: rng.normal(size=n) * (rng.random(n) < 0.2),
    "sentinel": lambda rng, n: np.append(rng.integers(18, 90, n - 1), 999999.0),
    "few": lambda rng, n: rng.choice([1.0, 2, 3, 7, 50], n),
    "grey": lambda rng, n: rng.integers(256, size=n) / 255,
    "single": lambda rng, n: rng.normal(size=n).round(1).astype(np.float32),
    "derived": lambda rng, n: rng.random(n).round(2) - rng.random(n).round(2),
    "ratios": lambda rng, n: rng.integers(1, 9, n) * 0.1 / (rng.integers(1, 9, n) * 0.7),
}
columns = given(
    seed=st.integers(0, 2**32),
    kind=st.sampled_from(list(COLUMNS)),
    n_rows=st.sampled_from([1, 2, 5, 40, 700]),
    n_bins=st.sampled_from([2, 5, 32]),
)


def learn(cells, n_bins=32):
    return Histogram.learn(cells, np.ones(len(cells)), n_bins)


@columns
def test_the_density_within_each_bin_integrates_to_one(seed, kind, n_rows, n_bins):
    column = learn(COLUMNS[kind](np.random.default_rng(seed), n_rows), n_bins)
    Histogram._from_state(column._to_state())
    assert column.n_levels <= n_bins
    assume(not column.is_constant)
    # The tails by the midpoint rule, on steps that grow geometrically.
    steps = np.geomspace(1e-5, 1e7, 6000)
    low, high = np.diff(column.edges)[[0, -1]]
    edges = np.r_[
        column.edges[0] - low * steps[::-1], column.edges, column.edges[-1] + high * steps
    ]
    middles = (edges[1:] + edges[:-1]) / 2
    masses = np.exp(column.log_density(middles)) * np.diff(edges)
    assert_allclose(np.bincount(column.encode(middles), masses), 1, atol=1e-4)


@columns
def test_drawn_values_lie_in_their_bin_and_in_the_range(seed, kind, n_rows, n_bins):
    rng = np.random.default_rng(seed)
    cells = COLUMNS[kind](rng, n_rows)
    column = learn(cells, n_bins)
    bins = rng.integers(column.n_levels, size=300).astype(np.uint8)
    drawn = column.quantile(bins, np.r_[0, 1, rng.random(298)])
    assert_array_equal(column.encode(drawn), bins)
    drawn = drawn.astype(cells.dtype)
    assert cells.min() - 1e-12 <= drawn.min() <= drawn.max() <= cells.max() + 1e-12
    if kind in ("prices", "counts", "sentinel", "few"):
        assert_array_equal(drawn.round(2 * (kind == "prices")), drawn)


@pytest.mark.parametrize("kind", ["counts", "few"])
def test_the_density_of_whole_numbers_is_their_probability(kind):
    column = learn(COLUMNS[kind](np.random.default_rng(0), 700), 16)
    every = np.arange(-20_000, 20_000.0)
    assert_allclose(np.bincount(column.encode(every), np.exp(column.log_density(every))), 1, 0.01)


@pytest.mark.parametrize("kind", ["normal", "prices", "counts", "grey", "mostly zero"])
@pytest.mark.parametrize("unit", [1000, 2.54, 1e-3])
def test_another_unit_moves_the_density_by_its_logarithm(kind, unit):
    cells = COLUMNS[kind](np.random.default_rng(0), 700)
    moved = learn(cells * unit).log_density(cells * unit) - learn(cells).log_density(cells)
    assert np.median(abs(moved + np.log(unit))) < 1e-9


@pytest.mark.parametrize("kind", ["derived", "ratios"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_the_noise_of_arithmetic_makes_no_spikes(kind, dtype):
    cells = COLUMNS[kind](np.random.default_rng(0), 2000).astype(dtype)
    clean = cells.astype(float).round(5)
    assert_allclose(learn(cells).log_density(cells), learn(clean).log_density(clean), atol=8)
    assert np.ptp(learn(cells).log_density(cells)) < 8


@pytest.mark.parametrize("value", [0, 1e-6, 0.3, 1.6e15, -1.7e308])
def test_a_constant_has_all_the_probability(value):
    densities = learn(np.full(50, value, float)).log_density(
        np.array([value, 0.999 * value + 1e-12])
    )
    assert densities[0] == pytest.approx(0, abs=1e-8)
    assert -2000 < densities[1] < -20


def test_a_frequent_value_has_a_bin_to_itself():
    cells = COLUMNS["mostly zero"](np.random.default_rng(0), 2000)
    column = learn(cells)
    codes = column.encode(cells)
    assert_array_equal(codes == column.encode(np.zeros(1)), cells == 0)
    assert column.n_levels > 24


def test_a_far_cell_is_unlikely_and_nothing_is_drawn_on_the_way_to_it():
    cells = COLUMNS["sentinel"](np.random.default_rng(0), 700)
    column = learn(cells)
    densities = column.log_density(cells)
    assert densities[-1] < densities[:-1].min() - 8
    drawn = column.quantile(np.full(5000, column.n_levels - 1), np.linspace(0, 1, 5000))
    assert set(drawn[drawn > 89]) == {999999}


def test_the_density_falls_beyond_the_range_and_stays_finite():
    cells = np.random.default_rng(0).random(500)
    column = learn(cells)
    densities = column.log_density(np.array([1.01, 2, 1e6, 1.7e308]))
    assert np.isfinite(densities).all()
    assert (np.diff(densities) < 0).all()
    assert densities[0] < column.log_density(cells).min()


def test_medians_and_means_are_those_of_the_drawn_values():
    rng = np.random.default_rng(0)
    column = learn(rng.gamma(2, size=3000), 8)
    probabilities = rng.dirichlet(np.ones(column.n_levels))
    bins = rng.choice(column.n_levels, 100_000, p=probabilities)
    drawn = column.quantile(bins, rng.random(len(bins)))
    assert_allclose(column.median(probabilities[None]), np.median(drawn), rtol=0.01)
    assert_allclose(column.mean(probabilities[None]), drawn.mean(), rtol=0.01)


def test_rare_levels_share_one_and_keep_their_proportions():
    cells = np.r_[np.arange(600), np.arange(300).repeat(np.arange(300) % 3 + 1)] * 1.0
    column = Levels.learn(cells, np.ones(len(cells)), 601)
    assert column.n_levels == GAP
    frequencies = np.bincount(column.encode(cells)) / len(cells)
    expected = np.bincount(cells.astype(int), minlength=601) / len(cells)
    assert_allclose(column.spread(frequencies[None])[0], expected)
    assert expected[column.likeliest(frequencies[None])] == expected.max()
    drawn = column.quantile(column.encode(cells).repeat(200), np.tile(np.arange(200) / 200, 1200))
    assert_array_equal(column.encode(drawn * 1.0), column.encode(cells).repeat(200))

    seen = np.arange(600.0)
    total = np.exp(column.log_density(seen)) @ frequencies[column.encode(seen)]
    others = np.array([600, UNSEEN, np.nan])
    assert_array_equal(column.encode(others), GAP)
    assert_allclose(np.exp(column.log_density(others)), [1 - total, 1 - total, 1])
