"""scikit-learn's histogram gradient boosting, which shows its trees only in private attributes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import sklearn
from sklearn.base import is_classifier

from treecore._core.tables import Schema
from treecore.tree._ensemble import TreeEnsemble, make_ensemble
from treecore.tree._link import Link
from treecore.tree._tree import Tree
from treecore.tree.importers._source import boosted_tree, read_levels, refusal, set_bits

_REGRESSION_LINKS = {
    "squared_error": "identity",
    "absolute_error": "identity",
    "quantile": "identity",
    "poisson": "exp",
    "gamma": "exp",
}


@dataclass
class _Coding:
    """The source's code for each level of a column, and for None if it took that for a level."""

    levels: list[Any]
    codes: np.ndarray
    none_code: int | None


def read(model: Any) -> TreeEnsemble:
    link = _link(model)
    try:
        return _read_private(model, link)
    except (AttributeError, KeyError, IndexError, TypeError) as error:
        raise refusal(
            model,
            f"scikit-learn {sklearn.__version__} keeps its trees in a private form that this "
            f"treecore does not know ({error!r}). Upgrade treecore",
        ) from error


def _link(model: Any) -> Link:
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
    trees = [_tree(predictor, columns, codings) for members in rounds for predictor in members]
    offsets = np.tile(np.arange(model.n_trees_per_iteration_), len(rounds))
    return make_ensemble(trees, schema, link, base=model._baseline_prediction, offsets=offsets)


def _coding(model: Any, column: int, categories: list[Any]) -> _Coding:
    codes = [code for code, cell in enumerate(categories) if cell is not None and cell == cell]
    if len(categories) - len(codes) > 1:
        raise refusal(model, f"it tells None from NaN in column {column}, and both are missing")
    none_code = next((code for code, cell in enumerate(categories) if cell is None), None)
    return _Coding(read_levels([categories[code] for code in codes]), np.array(codes), none_code)


def _tree(predictor: Any, columns: np.ndarray, codings: dict[int, _Coding]) -> Tree:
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
