"""Every public estimator, found by its export, in a form that fits quickly."""

import importlib

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import BaseEstimator, is_classifier, is_regressor
from sklearn.utils import get_tags
from support import SANITIZED

from treecore import (
    RandomForestClassifier,
    RandomForestRegressor,
    ReconstructionTrees,
    RestrictedBoltzmannForest,
)

_MODULES = ["", ".cart", ".hyperbolic", ".influence", ".ntk", ".woods"]
_SMALL = {
    "n_estimators": 3,
    "n_trees": 3,
    "n_epochs": 2,
    "fine_tune_epochs": 2,
    "n_lines": 8,
    "random_state": 0,
}
METHODS = (
    "apply",
    "decision_function",
    "predict",
    "predict_proba",
    "score_samples",
    "transform",
)


def _exported():
    for suffix in _MODULES:
        module = importlib.import_module(f"treecore{suffix}")
        yield from (getattr(module, name) for name in module.__all__)


ESTIMATORS = sorted(
    {one for one in _exported() if isinstance(one, type) and issubclass(one, BaseEstimator)},
    key=lambda kind: kind.__name__,
)
every_estimator = pytest.mark.parametrize("kind", ESTIMATORS, ids=lambda kind: kind.__name__)


def _small_parts(model):
    """The default oracle, layers and grid would take most of a run under the sanitizers."""
    forest = RandomForestClassifier if is_classifier(model) else RandomForestRegressor
    return {
        "oracle": forest(3, random_state=0),
        "layers": [
            ReconstructionTrees(n_trees=3),
            RestrictedBoltzmannForest(n_trees=3, n_epochs=2),
        ],
        "depths": (1, 3),
        "hardnesses": (1, 2),
    }


def small(kind, **options):
    """The estimator, with those of the options that it has."""
    model = kind()
    if SANITIZED:
        options = _small_parts(model) | options
    options = _SMALL | ({"max_leaf_nodes": 12} if hasattr(model, "oracle") else {}) | options
    return model.set_params(**{name: options[name] for name in options.keys() & model.get_params()})


def problem(model, n_rows=60, n_features=3):
    """Rows in [0, 1], which every estimator takes, and a target of the model's kind."""
    X = np.random.default_rng(0).random((n_rows, n_features)).round(3)
    values = X[:, 0] + X[:, 1] * X[:, 2]
    if not is_classifier(model):
        return X, values if is_regressor(model) or get_tags(model).target_tags.required else None
    cuts = [0.5, 0.9] if get_tags(model).classifier_tags.multi_class else [0.7]
    return X, np.array(["low", "mid", "high"])[np.digitize(values, cuts)]


def fitted(kind, n_rows=60, **options):
    model = small(kind, **options)
    X, y = problem(model, n_rows)
    return model.fit(X, y), X, y


def outputs(model, X):
    """The result of each method that the model has."""
    results = {name: dense(getattr(model, name)(X)) for name in METHODS if hasattr(model, name)}
    assert results
    return results


def dense(result):
    return result.toarray() if sparse.issparse(result) else np.asarray(result)


def assert_close(results, expected, dtype=None):
    assert results.keys() == expected.keys()
    for name, result in results.items():
        if result.dtype.kind == "f":
            rounding = np.finfo(dtype or result.dtype).eps ** 0.6
            np.testing.assert_allclose(result, expected[name], rtol=rounding, atol=rounding)
        else:
            np.testing.assert_array_equal(result, expected[name])
