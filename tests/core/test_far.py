"""Which cells are far: against a plain version of the rule, and for every form of the rows."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal
from scipy import sparse

from treecore._core.tables import (
    Encoder,
    Schema,
    ValueCounts,
    apply_fences,
    check_fences,
    find_bulk,
    measure_columns,
)

VALUES = [-1e6, -999, -2, 0, 0, 0, 0, 0.5, 1, 1, 3, 20, 130, 999, 5000, 1e6, 1e9, np.nan]


def bulk_of(X, weights=None):
    return find_bulk(X, Schema(X.shape[1]), weights)


def plain_bulk(cells):
    cells = np.sort(cells[np.isfinite(cells)]).tolist()
    low, high = cells[len(cells) // 8], cells[-1 - len(cells) // 8]
    first, last = low, high

    def reach(excess):
        width = min(last - first + 2 * excess, high - low)
        tail = (width / (last - first)) ** 2 / 2 if last > first else 100 * (width > 0)
        return (high - low) * np.clip(tail, 3, 100)

    while outside := {cell for cell in cells if not low <= cell <= high}:
        gaps = {cell: max(low - cell, cell - high) for cell in outside}
        limits = low - reach(first - low), high + reach(high - last)
        taken = [cell for cell in outside if limits[0] <= cell <= limits[1]]
        if not taken and high > low and len(outside) <= max(5, len(set(cells)) / 20):
            break
        taken = taken or [cell for cell in outside if gaps[cell] == min(gaps.values())]
        low, high = min(low, *taken), max(high, *taken)
    return low, high


@given(st.integers(0, 2**32 - 1))
def test_weighted_sparse_and_split_rows_follow_the_plain_rule(seed):
    rng = np.random.default_rng(seed)
    shares = rng.dirichlet(np.full(len(VALUES), 0.15), 6)
    X = np.column_stack([rng.choice(VALUES, 60, p=own) for own in shares])
    X[0] = 0
    X[:, 0] += rng.normal(size=60)
    weights, columns = rng.integers(1, 4, 60), np.arange(6)
    expected = np.transpose([plain_bulk(cells.repeat(weights)) for cells in X.T])
    shares = weights / 3
    parts = (ValueCounts.of(X[rows], shares[rows], columns) for rows in np.split(np.arange(60), 3))
    for bulk in (
        bulk_of(X, shares),
        bulk_of(X.repeat(weights, axis=0)),
        ValueCounts.of(sparse.csc_array(X), shares, columns).bulk(6),
        ValueCounts.merge(*parts).bulk(6),
    ):
        assert_array_equal(bulk[:2], expected)


@given(arrays(st.sampled_from([np.float32, np.float64]), (12, 3)))
def test_any_floats_give_fences_that_part_the_bulk_from_the_rest(X):
    bulk = bulk_of(X)
    kept = apply_fences(X, check_fences("fences", bulk.fences(), Schema(3)))
    is_far = np.isfinite(X) & ((bulk.low > X) | (bulk.high < X))
    assert_array_equal(kept, np.where(is_far, np.nan, X))


def test_thinning_keeps_the_fences():
    X = np.random.default_rng(0).normal(size=(40_000, 2))
    X[:150, 0], X[150:900, 1] = 1e6 + np.arange(150), -999
    parts = [ValueCounts.of(part, None, np.arange(2)).thinned() for part in np.split(X, 2)]
    merged = ValueCounts.merge(*parts)
    assert len(merged.value) < 15_000 and merged.weight.sum() == X.size
    assert bulk_of(X).has_far.all()
    assert_array_equal(merged.bulk(2).fences(), bulk_of(X).fences())


def honest_columns():
    rng = np.random.default_rng(0)
    is_rare = rng.random(2000) < 0.04
    return np.column_stack(
        [
            rng.normal(size=2000),
            rng.lognormal(0, 2, 2000),
            rng.negative_binomial(0.2, 0.05, 2000),
            is_rare * 5000.0,
            is_rare * rng.lognormal(5, 2, 2000),
            np.where(is_rare, 0.7, rng.choice([0.3, 0.1 + 0.2], 2000)),
            np.where(rng.random(2000) < 0.1, rng.uniform(100, 900, 2000), rng.random(2000)),
            np.full(2000, 3.0),
        ]
    )


@pytest.mark.parametrize("scaling", ["rows", "columns"])
def test_honest_columns_are_plainly_standardised(scaling):
    X, schema, weights = honest_columns(), Schema(8), np.ones(2000)
    plain = Encoder.of_columns(measure_columns(X, schema, weights), schema, scaling, 10)
    learned = Encoder.learn(X, schema, weights, scaling, 10)
    assert_array_equal(learned.transform(X), plain.transform(X))


def test_a_sentinel_stands_out_from_honest_columns():
    X = honest_columns()[:, :7]
    X[:20] = 999_999_999
    assert_array_equal(bulk_of(X).above, 999_999_999)


def test_a_long_tail_earns_no_reach_on_the_other_side():
    X = honest_columns()[:, [1, 4]]
    X[:20] = -5 * X.max(axis=0)
    assert_array_equal(bulk_of(X).below, X[0])


def test_ordinary_columns_are_not_sorted(monkeypatch):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=9999), rng.lognormal(size=9999), rng.random(9999) < 0.3])
    X[::3, 0] = np.nan
    monkeypatch.delattr(ValueCounts, "of")
    assert not bulk_of(X).has_far.any()


@pytest.mark.parametrize(
    "fences", [np.zeros((2, 2, 3)), [[[1.0], [0.0]], [[0.0], [0.0]]], np.full((2, 2, 1), np.inf)]
)
def test_damaged_fences_are_refused(fences):
    with pytest.raises(ValueError, match="fences"):
        check_fences("fences", np.array(fences), Schema(1))
