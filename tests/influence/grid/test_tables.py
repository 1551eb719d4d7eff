"""Categories, missing values, dates, sparse input and memory layouts."""

import datetime as dt
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

from treecore.influence import GridCARTClassifier

Y = np.repeat([0, 1], 20)

weightings = pytest.mark.parametrize("weighting", ["joint", "product"])


def as_text(codes):
    return pd.DataFrame({f"x{j}": [f"L{c:04}" for c in column] for j, column in enumerate(codes.T)})


@weightings
def test_every_frame_library_gives_one_subset_split(weighting):
    column, y = list("abcd") * 10, [0, 1] * 20
    reordered = pd.CategoricalDtype(list("dbac"))
    frames = [pd.DataFrame({"x": column}, dtype=kind) for kind in (object, "string", reordered)]
    for frame in (*frames, pl.DataFrame({"x": column}), pa.table({"x": column})):
        model = GridCARTClassifier(weighting=weighting).fit(frame, y)
        assert {node: list(codes) for node, codes in model.tree_.categories.items()} == {0: [0, 2]}
        assert model.score(frame, y) == 1


@weightings
def test_parity_of_300_levels_takes_one_split(weighting):
    codes = np.repeat(np.arange(300), 20)
    X = as_text(codes[:, None])
    model = GridCARTClassifier(weighting=weighting).fit(X, codes % 2)
    assert (model.get_n_leaves(), model.score(X, codes % 2)) == (2, 1)


@weightings
@pytest.mark.parametrize("n_levels", [2, 10, 12, 60])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_xor_of_two_text_columns_is_found(n_levels, n_classes, weighting):
    rng = np.random.default_rng(0)
    codes = np.indices((3, n_levels, n_levels)).reshape(3, -1).T
    first, second = (rng.permutation(n_levels)[codes[:, j]] % 2 for j in (1, 2))
    y = (first ^ second) * (1 + first * (n_classes - 2))
    model = GridCARTClassifier(weighting=weighting).fit(as_text(codes), y)
    assert (model.get_n_leaves(), model.score(as_text(codes), y)) == (4, 1)


def test_xor_of_many_levels_is_found_when_most_pairs_are_unseen():
    codes = np.random.default_rng(0).integers(200, size=(8000, 2))
    X, y = as_text(codes), codes.sum(axis=1) % 2
    model = GridCARTClassifier(max_leaf_nodes=4).fit(X[:4000], y[:4000])
    assert model.score(X[4000:], y[4000:]) == 1


@weightings
@pytest.mark.parametrize("heavier", [0, 1])
def test_what_training_did_not_see_goes_to_the_heavier_child(heavier, weighting):
    model, weights = GridCARTClassifier(weighting=weighting), 1 + (heavier == Y)
    model.fit(pd.DataFrame({"x": np.where(Y, "b", "a")}), Y, weights)
    assert model.predict(pd.DataFrame({"x": ["new", None]})).tolist() == [heavier] * 2
    assert model.fit(Y[:, None], Y, weights).predict([[np.nan]]) == heavier


@weightings
@pytest.mark.parametrize("heavier", ["a", "b"])
def test_what_only_another_node_saw_goes_to_the_heavier_child(heavier, weighting):
    X = pd.DataFrame({"side": [0, 0, 1, 1, 1, 1], "x": ["a", "b", "a", "b", "c", None]})
    y = ["a", "b", "z", "z", "z", "z"]
    weights = [10 + (heavier == "a"), 10 + (heavier == "b"), 9, 9, 1, 1]
    model = GridCARTClassifier(n_bins=2, weighting=weighting).fit(X, y, weights)
    assert model.tree_.feature[0] == 0
    assert model.predict(pd.DataFrame({"side": 0, "x": ["c", None]})).tolist() == [heavier] * 2


@weightings
def test_missing_values_learn_their_side(weighting):
    model = GridCARTClassifier(weighting=weighting)
    model.fit(np.where(Y, np.nan, 5)[:, None], Y)
    assert model.predict([[5], [np.inf], [np.nan]]).tolist() == [0, 0, 1]
    for side in (0, 1):
        X = np.r_[np.arange(40), np.nan][:, None]
        # The other side is the heavier, so that only learning can send them here.
        model.fit(X, np.r_[Y, side], np.r_[1 + (side != Y), 1])
        assert (model.get_n_leaves(), model.predict([[np.nan]])[0]) == (2, side)


def test_nullable_boolean_and_empty_columns_are_numbers():
    X = pd.DataFrame(
        {
            "empty": [None] * 40,
            "flag": pd.array([True, False] * 20, dtype="boolean"),
            "count": pd.array([3] * 20 + [pd.NA] * 20, dtype="Int64"),
        }
    )
    y = Y ^ np.arange(40) % 2
    assert GridCARTClassifier().fit(X, y).score(X, y) == 1


def test_dates_are_cut_in_any_unit():
    days = pd.date_range("2024-01-01", periods=40).as_unit("ns")
    X = pd.DataFrame({"noise": np.arange(40) % 2, "day": days})
    for fitted in (X, X.assign(day=days.strftime("%Y-%m-%d"))):
        model = GridCARTClassifier(n_bins=4).fit(fitted, Y)
        assert model.score(X.assign(day=days.as_unit("s")), Y) == 1
    y = days >= "2024-01-11"
    bounds = [(None, None), (dt.date(2024, 1, 1), np.datetime64("2024-01-21", "ns"))]
    assert GridCARTClassifier(n_bins=2, bounds=bounds).fit(X, y).score(X, y) == 1
    assert GridCARTClassifier(n_bins=2, bounds=(0, 1)).fit(X, Y).score(X, Y) == 1


@pytest.mark.parametrize("labels", [["no", "yes"], [1, 3], ["only", "only"]])
def test_the_callers_labels_come_back(labels):
    y = np.array(labels)[Y]
    assert np.array_equal(GridCARTClassifier().fit(Y[:, None], y).predict(Y[:, None]), y)


@pytest.mark.parametrize("n_bins", [3, 50])
def test_layout_and_dtype_do_not_change_the_tree(n_bins, simd):
    rng = np.random.default_rng(0)
    X, y = rng.random((700, 3), dtype=np.float32), rng.integers(3, size=700)
    X[::9, 1] = np.nan
    model = GridCARTClassifier(n_bins=n_bins)
    expected = pickle.dumps(model.fit(X, y).tree_)
    for typed in (X, X.astype(np.float64)):
        spaced = np.repeat(np.repeat(typed, 2, 0), 3, 1)[::2, ::3]
        for view in (typed, np.asfortranarray(typed), spaced, typed[::-1].copy()[::-1]):
            view.flags.writeable = False
            assert pickle.dumps(model.fit(view, y).tree_) == expected
    wide = sparse.csc_array(X)
    wide.indices, wide.indptr = wide.indices.astype(np.int64), wide.indptr.astype(np.int64)
    wide.data.flags.writeable = False
    assert pickle.dumps(model.fit(wide, y).tree_) == expected


@weightings
@pytest.mark.filterwarnings("ignore:Few rows share a line")
def test_sparse_input_is_never_made_dense(weighting):
    rng = np.random.default_rng(0)
    n = 30_000
    y = rng.random(n) < 0.3
    columns = np.where(y, 7, rng.integers(8, n, n))
    X = sparse.csr_array((np.ones(n), columns, np.arange(n + 1)), shape=(n, n))
    tracemalloc.start()
    try:
        model = GridCARTClassifier(weighting=weighting, max_depth=2).fit(X, y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert model.score(X, y) == 1
    assert peak < n * n / 8


@weightings
def test_lines_are_found_among_more_cells_than_a_float_can_count(weighting):
    rng = np.random.default_rng(0)
    X = np.repeat(rng.integers(2, size=(1, 1500)), 4, axis=0)
    X[:, [700, 1400]] = [[0, 0], [0, 1], [1, 0], [1, 1]]
    y = X[:, 700] ^ X[:, 1400]
    # Each row's opposite makes every bin's frequency 1/2, and so each cell's mass 2^-1500.
    X, y = np.vstack([X, 1 - X]), np.tile(y, 2)
    model = GridCARTClassifier(weighting=weighting).fit(X, y)
    assert model.score(X, y) == 1
    assert model.n_fallback_splits_ == 0
    assert weighting == "product" or model.get_n_leaves() == 4
