"""Options act only at ``fit``: a fitted model keeps its answers whatever they become."""

import copy
import pickle

import numpy as np
import pytest
from public import ESTIMATORS, assert_close, dense, outputs, problem, small

import treecore
from treecore import load, save
from treecore.ntk import TreeNTK

AT_EVERY_CALL = {"n_jobs", "verbose"}
# These say how a layer's input is coded, and what form its output takes.
OF_A_LAYERS_CALL = {"binarize", "output", "sparse_output"}
LAYERS = [small(treecore.RestrictedBoltzmannForest)]
MODELS = [small(kind) for kind in ESTIMATORS] + [
    small(treecore.DeepWoods, layers=LAYERS),
    small(treecore.InfCARTRegressor, oracle=treecore.CARTRegressor()),
    small(treecore.KernelGradientDescent, kernel=TreeNTK(), output_kernel=TreeNTK(depth=1)),
    small(treecore.RandomForestRegressor, monotonic_cst=[0, 0, 0], max_samples=0.5),
    small(treecore.TreeNTKRegressor, solver="cg"),
    small(treecore.TreeNTKRegressor, solver="nystrom", n_components=10),
]
OTHER_VALUES = {"layers": [LAYERS], "monotonic_cst": [[1, 0, 0]], "kernel": ["precomputed"]}


def answers(model, X):
    """Those of every method and property that reads a fitted model."""
    results = outputs(model, X)
    calls = {
        "predict_log_proba": (X,),
        "predict_quantiles": (X, 0.3),
        "reconstruct": (X,),
        "empirical_ntk": (X,),
        "impute": (np.where(X < 0.2, np.nan, X),),
        "get_feature_names_out": (),
    }
    for name in calls.keys() & dir(model):
        results[name] = dense(getattr(model, name)(*calls[name]))
    if hasattr(model, "feature_importances_"):
        results["importances"] = model.feature_importances_
    if isinstance(model, treecore.TreeNTKRegressor | treecore.KernelGradientDescent):
        results["deviations"] = model.predict(X, return_std=True)[1]
    return results


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_options_act_only_at_fit(model, tmp_path):
    X, y = problem(model)
    model = copy.deepcopy(model).fit(X, y)
    # Default layers clip rows beyond [0, 1], which given ones refuse.
    X = X[:8] * (1.5 if getattr(model, "layers", ()) is None else 1)
    expected = answers(model, X)
    names = [name for name in model.get_params() if name.split("__")[-1] not in AT_EVERY_CALL]
    names = [name for name in names if name not in OF_A_LAYERS_CALL]
    for name in names:
        for value in (None, 1, "other", *OTHER_VALUES.get(name, ())):
            assert_close(answers(copy.deepcopy(model).set_params(**{name: value}), X), expected)
    for name in sorted(names, reverse=True):  # Nested ones come before their owners.
        model.set_params(**{name: OTHER_VALUES.get(name, ["other"])[0]})
    save(model, tmp_path / "model")
    for again in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_close(answers(again, X), expected)


def test_the_given_layers_are_not_the_fitted_ones():
    X = problem(treecore.DeepWoods())[0]
    model = small(treecore.DeepWoods, layers=copy.deepcopy(LAYERS)).fit(X)
    expected = outputs(model, X)
    model.layers[0].set_params(binarize=0.5, output="clusters")
    assert_close(outputs(model, X), expected)
    with pytest.raises(ValueError, match=r"values in \[0, 1\]"):
        model.set_params(layers=None).transform(2 * X)
