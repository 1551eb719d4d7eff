"""Small tables whose one column decides the target, and every estimator fitted on them."""

import numpy as np
import pandas as pd
import pytest
from public import ESTIMATORS, assert_close, outputs, small
from sklearn.base import is_classifier, is_regressor

from treecore import CARTClassifier, ReconstructionTrees, RestrictedBoltzmannForest

STEPS = np.arange(40)
Y = STEPS // 20


def _for_each(kinds):
    """All share one reader, so a quick run tries one of them."""
    marks = {kind: () if kind is CARTClassifier else pytest.mark.slow for kind in kinds}
    params = [pytest.param(kind, id=kind.__name__, marks=marks[kind]) for kind in kinds]
    return pytest.mark.parametrize("kind", params)


on_numbers = _for_each(ESTIMATORS)
on_tables = _for_each([kind for kind in ESTIMATORS if hasattr(kind(), "categorical_features")])


def halves(first, second):
    return [first] * 20 + [second] * 20


def frame(cells, dtype=None):
    return pd.DataFrame({"c": pd.Series(cells, dtype=dtype)})


def fit(kind, X, y=Y, **options):
    quick = {"depths": (2,), "hardnesses": (2,), "min_samples_leaf": 1, "n_jobs": 1}
    model = small(kind, **quick, **options)
    if kind in (ReconstructionTrees, RestrictedBoltzmannForest):
        return model.fit(X)
    return model.fit(X, y if is_classifier(model) or not is_regressor(model) else y * 1.0)


def assert_same_answers(model, X, clean, other=None):
    """``other`` is a model of its own for the clean table."""
    assert_close(outputs(model, X), outputs(other or model, clean))


def assert_answers_differ(model, X, other):
    with pytest.raises(AssertionError):
        assert_same_answers(model, X, other)
