"""Data and comparisons for the tests of the importers."""

import importlib

import numpy as np
import pandas as pd
import pytest

from treecore.tree import import_trees

N_ROWS = 300


def release(module):
    return tuple(map(int, module.__version__.split(".")[:2]))


def library(name):
    """A source library, or a skip: these fail to load in many ways, as without libgomp."""
    try:
        return importlib.import_module(name)
    except Exception as error:
        pytest.skip(f"{name} cannot be loaded: {error}", allow_module_level=True)


def numbers(target="regression", *, nan=True):
    """Columns of very different scales, one with zeros; the last two never miss a value."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N_ROWS, 4))
    X[:, 2] = X[:, 2].round()
    score = X[:, 0] + X[:, 1] * X[:, 2] + np.sin(2 * X[:, 3]) + (X[:, 2] == 0)
    if nan:
        gaps = rng.random((N_ROWS, 2)) < 0.15
        X[:, :2][gaps] = np.nan
        score += 2 * gaps[:, 0] - gaps[:, 1]
    return X * [1, 1e-3, 1, 1e6], _target(score, target)


def frame(target="regression", *, nan=True):
    """Text and integer categories, neither in sorted order, after a column of numbers."""
    rng = np.random.default_rng(1)
    towns = [f"town {i}" for i in rng.permutation(70)]
    X = pd.DataFrame(
        {
            "dose mg": rng.normal(size=4 * N_ROWS),
            "town": pd.Categorical(rng.choice(towns, 4 * N_ROWS), categories=towns),
            "size": pd.Categorical(rng.choice([30, 10, 20], 4 * N_ROWS), categories=[30, 10, 20]),
        }
    )
    score = X["dose mg"] + 2 * (X["town"].cat.codes % 3) + 2 * (X["size"] == 10)
    if nan:
        X.loc[::9, "town"] = np.nan
        score[::9] += 3 * np.sign(X["dose mg"][::9])
    return X, _target(score.to_numpy(), target)


def with_unseen(X):
    """The frame with new levels, missing cells, and every category coded in another order."""
    X = X.copy()
    for name, level in (("town", "elsewhere"), ("size", 40)):
        levels = [level, *X[name].cat.categories[::-1]]
        X[name] = X[name].cat.set_categories(levels)
    X.loc[::4, "town"], X.loc[::5, "size"], X.loc[::7, "size"] = "elsewhere", 40, np.nan
    return X


def retyped(X):
    """The numbers of X in frames of other types, by name. Each has zeros and missing cells."""
    plain = pd.DataFrame(X, columns=list("abcd"))
    return {
        "sparse": plain.astype(pd.SparseDtype(float, 0.0)),
        "sparse NaN": plain.astype(pd.SparseDtype(float, np.nan)),
        "partly sparse": plain.astype({"c": pd.SparseDtype(int, 0)}),
        "nullable": plain.astype({"a": "Float64", "b": "Float32", "c": "Int64"}),
    }


def _target(score, kind):
    return {
        "regression": score,
        "positive": np.exp(score / 3),
        "fraction": 1 / (1 + np.exp(-score)),
        "binary": (score > np.quantile(score, 0.6)).astype(int),
        "classes": np.digitize(score, np.quantile(score, [0.2, 0.6])),
        "words": np.array(["low", "mid", "high"])[np.digitize(score, [0, 1.5])],
        "outputs": np.column_stack([score, np.cos(score)]),
        "labels": np.column_stack([score > 0, score > 1, np.cos(score) > 0]).astype(int),
    }[kind]


def probes(ensemble, X, *, nan=True):
    """X, and for every split a row that reaches it, moved onto and around the threshold."""
    rows = [X]
    for tree in ensemble.trees:
        reached = tree.decision_path(X).toarray().argmax(axis=0)
        for node in np.flatnonzero(tree.children_left >= 0):
            cut = np.clip(tree.threshold[node], -1e30, 1e30)
            values = [0.0, *_around(cut), *_around(np.float32(cut))] + [np.nan] * nan
            moved = np.tile(X[reached[node]], (len(values), 1))
            moved[:, tree.feature[node]] = values
            rows.append(moved)
    return np.vstack(rows)


def _around(number):
    far = type(number)(np.inf)
    return [float(x) for x in (np.nextafter(number, -far), number, np.nextafter(number, far))]


def source_leaves(ensemble, X):
    leaves = ensemble.apply(X).T
    return np.column_stack([t.source_ids[at] for t, at in zip(ensemble.trees, leaves, strict=True)])


def assert_close(ours, theirs, tolerance=1e-12):
    """Sums in another order differ by rounding; pass a tolerance if the source uses float32."""
    assert np.shape(ours) == np.shape(theirs)
    np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


def assert_same_predictions(model, X, tolerance=1e-12, ensemble=None):
    ensemble = ensemble or import_trees(model)
    assert hasattr(ensemble, "predict_proba") == hasattr(model, "predict_proba")
    if not hasattr(model, "predict_proba"):
        assert_close(ensemble.predict(X), model.predict(X), tolerance)
        return
    assert_close(ensemble.predict_proba(X), model.predict_proba(X), tolerance)
    labels = ensemble.predict(X)
    np.testing.assert_array_equal(labels, model.predict(X).reshape(labels.shape))
