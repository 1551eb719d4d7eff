"""scikit-learn's trees, forests and both kinds of gradient boosting.

All but histogram boosting cast X to float32. That one shows its trees only in private attributes.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import sklearn
from scipy import special
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from treecore._core.tables import Schema
from treecore.tree._ensemble import Link, TreeEnsemble, make_ensemble
from treecore.tree._tree import Tree
from treecore.tree.importers._source import (
    boosted_tree,
    fold_float32,
    read_levels,
    refusal,
    set_bits,
    unknown_model,
)

_REGRESSION_LINKS = {
    "squared_error": "identity",
    "absolute_error": "identity",
    "quantile": "identity",
    "poisson": "exp",
    "gamma": "exp",
}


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
        ensemble.HistGradientBoostingClassifier: _read_histogram,
        ensemble.HistGradientBoostingRegressor: _read_histogram,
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


@dataclass
class _Coding:
    """The source's code for each level of a column, and for None if it took that for a level."""

    levels: list[Any]
    codes: np.ndarray
    none_code: int | None


def _read_histogram(model: Any) -> TreeEnsemble:
    link = _histogram_link(model)
    try:
        return _read_private(model, link)
    except (AttributeError, KeyError, IndexError, TypeError) as error:
        raise refusal(
            model,
            f"scikit-learn {sklearn.__version__} keeps its trees in a private form that this "
            f"treecore does not know ({error!r}). Upgrade treecore",
        ) from error


def _histogram_link(model: Any) -> Link:
    loss = model.loss if isinstance(model.loss, str) else type(model.loss).__name__
    if is_classifier(model) and loss == "log_loss":
        name = "logistic" if model.n_trees_per_iteration_ == 1 else "softmax"
        return Link(name, classes=(model.classes_,))
    if loss not in _REGRESSION_LINKS:
        raise refusal(model, f"the link of its loss, {loss}, is not known")
    return Link(_REGRESSION_LINKS[loss])


def _read_private(model: Any, link: Link) -> TreeEnsemble:
    n_columns = model.n_features_in_
    columns = np.arange(n_columns)
    codings = {}
    if model.is_categorical_ is not None:
        # The trees see the categorical columns first.
        columns = np.argsort(~model.is_categorical_, kind="stable")
        known = model._preprocessor.named_transformers_["encoder"].categories_
        for column, categories in zip(columns.tolist(), known, strict=False):
            codings[column] = _coding(model, column, list(categories))
    levels = {column: coding.levels for column, coding in codings.items()}
    schema = Schema(n_columns, getattr(model, "feature_names_in_", None), levels)
    rounds = model._predictors
    trees = [
        _histogram_tree(predictor, columns, codings) for members in rounds for predictor in members
    ]
    offsets = np.tile(np.arange(model.n_trees_per_iteration_), len(rounds))
    return make_ensemble(trees, schema, link, base=model._baseline_prediction, offsets=offsets)


def _coding(model: Any, column: int, categories: list[Any]) -> _Coding:
    codes = [code for code, cell in enumerate(categories) if cell is not None and cell == cell]
    if len(categories) - len(codes) > 1:
        raise refusal(model, f"it tells None from NaN in column {column}, and both are missing")
    none_code = next((code for code, cell in enumerate(categories) if cell is None), None)
    return _Coding(read_levels([categories[code] for code in codes]), np.array(codes), none_code)


def _histogram_tree(predictor: Any, columns: np.ndarray, codings: dict[int, _Coding]) -> Tree:
    nodes = {name: predictor.nodes[name] for name in predictor.nodes.dtype.names}
    is_leaf = nodes["is_leaf"] != 0
    feature = columns[nodes["feature_idx"]]
    unseen_left = nodes["missing_go_to_left"] != 0
    missing_left = unseen_left.copy()
    categories = {}
    for node in np.flatnonzero((nodes["is_categorical"] != 0) & ~is_leaf).tolist():
        coding = codings[feature[node]]
        left = set_bits(predictor.raw_left_cat_bitsets[nodes["bitset_idx"][node]])
        # Unlisted codes go the way of unseen levels, so the other side is the one to list.
        categories[node] = np.flatnonzero(np.isin(coding.codes, left) != unseen_left[node])
        if coding.none_code is not None:
            missing_left[node] = coding.none_code in left
    return boosted_tree(
        children_left=np.where(is_leaf, -1, nodes["left"].astype(np.int64)),
        children_right=np.where(is_leaf, -1, nodes["right"].astype(np.int64)),
        feature=feature,
        threshold=nodes["num_threshold"],
        value=nodes["value"],
        n_features=len(columns),
        missing_go_to_left=missing_left,
        n_node_samples=nodes["count"],
        categories=categories,
        categories_go_left=~unseen_left,
    )
