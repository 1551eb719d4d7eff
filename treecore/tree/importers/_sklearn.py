"""scikit-learn's trees, forests and classic gradient boosting, all of which cast X to float32."""

from typing import Any

import numpy as np
from scipy import special
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from treecore._core.tables import Schema
from treecore.tree._ensemble import TreeEnsemble, make_ensemble
from treecore.tree._link import Link
from treecore.tree._tree import Tree
from treecore.tree.importers import _sklearn_hist
from treecore.tree.importers._source import boosted_tree, fold_float32, refusal, unknown_model


def read(model: Any, X: Any) -> TreeEnsemble:
    # Imported here, so that "import treecore" does not pay for them.
    from sklearn import ensemble, tree

    readers = {
        tree.DecisionTreeClassifier: _read_forest,
        tree.DecisionTreeRegressor: _read_forest,
        ensemble.RandomForestClassifier: _read_forest,
        ensemble.RandomForestRegressor: _read_forest,
        ensemble.ExtraTreesClassifier: _read_forest,
        ensemble.ExtraTreesRegressor: _read_forest,
        ensemble.GradientBoostingClassifier: _read_boosting,
        ensemble.GradientBoostingRegressor: _read_boosting,
        ensemble.HistGradientBoostingClassifier: _sklearn_hist.read,
        ensemble.HistGradientBoostingRegressor: _sklearn_hist.read,
    }
    for cls, reader in readers.items():
        if isinstance(model, cls):
            check_is_fitted(model)
            return reader(model)
    raise unknown_model(model)


def _read_forest(model: Any) -> TreeEnsemble:
    trees = [Tree(**_arrays(member.tree_)) for member in getattr(model, "estimators_", [model])]
    classes = ()
    if is_classifier(model):
        classes = tuple(model.classes_) if model.n_outputs_ > 1 else (model.classes_,)
    return make_ensemble(trees, _schema(model), Link(classes=classes), divisor=len(trees))


def _read_boosting(model: Any) -> TreeEnsemble:
    n_rounds, width = model.estimators_.shape
    link = Link()
    if is_classifier(model):
        scale = 2.0 if model.loss == "exponential" else 1.0
        link = Link("logistic" if width == 1 else "softmax", scale, (model.classes_,))
    trees = [
        boosted_tree(**_arrays(member.tree_, model.learning_rate))
        for member in model.estimators_.flat
    ]
    base = _initial_score(model, width) / link.scale
    offsets = np.tile(np.arange(width), n_rounds)
    return make_ensemble(trees, _schema(model), link, base=base, offsets=offsets)


def _initial_score(model: Any, width: int) -> np.ndarray:
    from sklearn.dummy import DummyClassifier, DummyRegressor

    first = model.init_
    if isinstance(first, str):
        return np.zeros(width)
    if isinstance(first, DummyRegressor):
        return np.ravel(first.constant_)
    if not isinstance(first, DummyClassifier) or first.strategy == "stratified":
        raise refusal(model, f"it starts from init={first!r}, which is not a constant")
    eps = np.finfo(np.float64).eps
    prior = first.predict_proba(np.zeros((1, model.n_features_in_)))[0].clip(eps, 1 - eps)
    return special.logit(prior[1:]) if width == 1 else np.log(prior) - np.log(prior).mean()


def _schema(model: Any) -> Schema:
    return Schema(model.n_features_in_, getattr(model, "feature_names_in_", None))


def _arrays(tree: Any, shrinkage: float = 1.0) -> dict[str, Any]:
    return {
        "children_left": tree.children_left,
        "children_right": tree.children_right,
        "feature": tree.feature,
        "threshold": fold_float32(tree.threshold),
        "value": shrinkage * tree.value,
        "n_features": tree.n_features,
        "missing_go_to_left": tree.missing_go_to_left,
        "impurity": tree.impurity,
        "n_node_samples": tree.n_node_samples,
        "weighted_n_node_samples": tree.weighted_n_node_samples,
    }
