"""Predictions and kernels, which need no cluster."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from public import METHODS, assert_close, every_estimator, fitted, outputs
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from support import run_python

import treecore
from treecore import CARTClassifier, RandomForestRegressor, TreeNTKRegressor, ntk
from treecore.distributed import fit, predict, tree_ntk

pytestmark = pytest.mark.slow

X = np.random.default_rng(0).normal(size=(90, 3))


@pytest.fixture(autouse=True, scope="module")
def in_this_thread():
    with dask.config.set(scheduler="sync"):
        yield


def unreadable(shape):
    def refuse():
        raise AssertionError("The array was read.")

    return da.from_delayed(dask.delayed(refuse)(), shape, float)


@every_estimator
def test_every_method_of_every_estimator_works_by_partition(kind):
    model, rows, _ = fitted(kind)
    lazy = da.from_array(rows, ((25, 0, 35), 2))
    results = {}
    for name in filter(lambda name: hasattr(model, name), METHODS):
        promised = predict(model, lazy, method=name)
        result = promised.compute()
        assert (promised.shape, promised.dtype) == (result.shape, result.dtype)
        assert promised.chunks[0] == (25, 0, 35)
        results[name] = result.toarray() if sparse.issparse(result) else result
    assert_close(results, outputs(model, rows))


def test_a_transformer_transforms_by_default():
    model = StandardScaler().set_output(transform="pandas").fit(X)
    np.testing.assert_array_equal(predict(model, da.from_array(X, 40)), model.transform(X))


def test_options_and_several_results():
    lazy = da.from_array(X, 40)
    forest = RandomForestRegressor(5, random_state=0).fit(X, X[:, 0])
    quantiles = predict(forest, lazy, method="predict_quantiles", quantiles=[0.1, 0.9])
    np.testing.assert_array_equal(quantiles, forest.predict_quantiles(X, [0.1, 0.9]))
    ridge = TreeNTKRegressor(ridge=0.1).fit(X, X[:, 0])
    pair = dask.compute(*predict(ridge, lazy, return_std=True))
    np.testing.assert_allclose(pair, ridge.predict(X, return_std=True), atol=1e-10)
    tree = CARTClassifier(max_depth=2).fit(X, np.digitize(X[:, :2], [0, 1]))
    each = dask.compute(*predict(tree, lazy, method="predict_proba"))
    np.testing.assert_array_equal(each, tree.predict_proba(X))


def test_frames_with_text_dates_and_empty_partitions():
    frame = pd.DataFrame({"x": X[:, 0], "kind": list("abc") * 30})
    frame["day"] = pd.date_range("2020-01-01", periods=90).strftime("%Y-%m-%d")
    labels = np.where(X[:, 0] > 0, "up", "down")
    lazy = dd.from_pandas(frame, npartitions=3)
    lazy, late = lazy[lazy.day > "2020-02-10"], frame[frame.day > "2020-02-10"]
    for model in CARTClassifier(), make_pipeline(OneHotEncoder(), CARTClassifier()):
        model.fit(frame, labels)
        np.testing.assert_array_equal(predict(model, lazy).compute(), model.predict(late))
        np.testing.assert_array_equal(predict(model, late).compute(), model.predict(late))


def test_imported_trees_predict():
    model = RandomForestRegressor(3).fit(X, X[:, 0])
    lazy = predict(treecore.import_trees(model), da.from_array(X, 40))
    np.testing.assert_array_equal(lazy, model.predict(X))


def test_nothing_is_read_until_it_is_computed():
    model = CARTClassifier().fit(X, X[:, 0] > 0)
    assert predict(model, unreadable((7, 3)), method="predict_proba").shape == (7, 2)
    kernel = tree_ntk(unreadable((10**6, 3)))
    assert (kernel.shape, kernel.chunksize) == ((10**6, 10**6), (4096, 4096))


def test_a_later_fit_does_not_reach_a_lazy_prediction():
    model = CARTClassifier(n_jobs=2).fit(X, X[:, 0] > 0)
    lazy = predict(model, da.from_array(X, 40))
    assert model.fit(X, X[:, 1] > 0).n_jobs == 2
    np.testing.assert_array_equal(lazy, X[:, 0] > 0)


def test_predict_refuses_at_once():
    model, lazy = CARTClassifier(), da.from_array(X, 40)
    with pytest.raises(NotFittedError):
        predict(model, lazy)
    model.fit(X, X[:, 0] > 0)
    with pytest.raises(ValueError, match="X has 2 features"):
        predict(model, lazy[:, :2])
    with pytest.raises(ValueError, match="2D Dask array"):
        predict(model, lazy[:, 0])
    with pytest.raises(ValueError, match=r"method must be one of .* got 'score'"):
        predict(model, lazy, method="score")
    with pytest.raises(TypeError, match="dict neither predicts nor transforms"):
        predict({}, lazy)


@settings(max_examples=25)
@given(
    st.integers(10, 100),
    st.integers(15, 100),
    st.booleans(),
    st.sampled_from([np.float32, np.float64, np.int64]),
    st.sampled_from(
        [{}, {"depth": [1, 4]}, {"splits": "axis", "bias_scale": 1, "normalize": True}]
    ),
)
def test_the_kernel_equals_the_local_one(partition, chunks, is_square, dtype, options):
    rows = (3 * X).astype(dtype)
    other = None if is_square else rows[:33]
    lazy = tree_ntk(da.from_array(rows, (partition, 2)), other, chunks=chunks, **options)
    expected, result = ntk.tree_ntk(rows, other, **options), lazy.compute()
    assert (lazy.shape, lazy.dtype, result.dtype) == (expected.shape, *[expected.dtype] * 2)
    assert max(lazy.chunksize) <= chunks
    np.testing.assert_allclose(result, expected, atol=1e3 * np.finfo(result.dtype).eps)


def test_the_kernel_of_rows_of_unknown_number():
    lazy = da.from_array(X, 20)
    kernel = tree_ntk(lazy[lazy[:, 0] > 1], dd.from_pandas(pd.DataFrame(X), npartitions=2))
    np.testing.assert_allclose(kernel, ntk.tree_ntk(X[X[:, 0] > 1], X), atol=1e-13)


def test_the_kernel_refuses_at_once():
    lazy = unreadable((5, 3))
    with pytest.raises(ValueError, match="hardness"):
        tree_ntk(lazy, hardness=-1)
    with pytest.raises(ValueError, match="same number of features"):
        tree_ntk(lazy, X[:, :2])
    with pytest.raises(ValueError, match="chunks"):
        tree_ntk(lazy, chunks=0)
    with pytest.raises(ValueError, match="text in column 'name'"):
        tree_ntk(dd.from_pandas(pd.DataFrame({"name": ["a", "b"]})))


def test_fit_refuses_by_name_and_without_a_client():
    with pytest.raises(TypeError, match="CARTClassifier has no distributed fit"):
        fit(CARTClassifier(), X, X[:, 0] > 0)
    with pytest.raises(ValueError, match="no Dask client"):
        fit(RandomForestRegressor(), X, X[:, 0])
    with pytest.raises(TypeError, match="client must be"):
        fit(RandomForestRegressor(), X, X[:, 0], client=2)


def test_a_missing_dask_names_the_extra():
    message = run_python("""
        import sys
        sys.modules["distributed"] = None
        try:
            import treecore.distributed
        except ImportError as error:
            print(error)
    """)
    assert "'distributed' extra" in message
