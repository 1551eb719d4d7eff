"""The record of columns with missing cells, on which a picture's "or missing" rests."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.tree import DecisionTreeRegressor

import treecore
from treecore import import_trees
from treecore._core.tables._sources import reduce_columns
from treecore.tree import parts_of


def gaps_of(model):
    return parts_of(import_trees(model)).schema.gaps


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    X = rng.integers(1, 4, (200, 3)).astype(float)
    y = (X[:, 0] > 1).astype(int)
    X[77, 1] = np.nan
    return X, y


@pytest.mark.parametrize(
    "name", ["CART", "RandomForest", "GridCART", "InfCART", "ContextCART", "LogisticBoost"]
)
def test_a_model_records_its_columns_with_missing_cells(name, table):
    model = getattr(treecore, f"{name}Classifier")().fit(*table)
    assert gaps_of(model) == gaps_of(pickle.loads(pickle.dumps(model))) == {1}


@pytest.mark.parametrize(
    "form", [sparse.csr_array, np.asfortranarray, lambda X: pd.DataFrame(X).astype("category")]
)
def test_in_any_kind_of_table(form, table):
    X, y = table
    assert gaps_of(treecore.CARTClassifier().fit(form(X), y)) == {1}
    assert gaps_of(treecore.CARTClassifier().fit(form(X[:77]), y[:77])) == set()


def test_a_warm_start_adds_to_the_record(table):
    X, y = table
    forest = treecore.RandomForestClassifier(1, warm_start=True).fit(X, y)
    assert gaps_of(forest.set_params(n_estimators=2).fit(X[:, [0, 2, 1]], y)) == {1, 2}


def test_an_import_knows_only_of_the_rows_that_it_counts(table):
    X, y = table
    source = DecisionTreeRegressor().fit(X, y)
    assert gaps_of(source) is None
    assert gaps_of(import_trees(source, X)) == {1}
    assert gaps_of(import_trees(treecore.CARTRegressor().fit(X, y), X[:, [1, 0, 2]])) == {0}


def test_a_mark_for_missing_cells_counts(table):
    xgboost = pytest.importorskip("xgboost")
    X, y = np.nan_to_num(table[0], nan=-9), table[1]
    assert gaps_of(import_trees(xgboost.XGBRegressor(missing=-9).fit(X, y), X)) == {1}


@pytest.mark.parametrize("shape", [(1, 3), (682, 3), (683, 3), (5000, 1), (2000, 7), (5, 3000)])
@pytest.mark.parametrize("function", [np.minimum, np.fmin, np.fmax])
def test_folded_rows_reduce_as_numpy_reduces_them(shape, function):
    X = np.random.default_rng(0).normal(size=shape)
    X[-1, 0] = X[0, -1] = np.nan
    for layout in (X, np.asfortranarray(X), X[::2]):
        expected = function.reduce(layout, axis=0)
        np.testing.assert_array_equal(reduce_columns(function, layout), expected)
