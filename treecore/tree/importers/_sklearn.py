"""scikit-learn's trees, forests and both kinds of gradient boosting.

All but histogram boosting cast X to float32. Its trees, and the categories and losses of all, are
shown only in private attributes.
"""

import inspect
from dataclasses import dataclass
from functools import cache, partial
from types import CodeType
from typing import Any

import numpy as np
import sklearn
from scipy import special
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from treecore._core.memory import check_memory
from treecore._core.tables import Schema
from treecore.tree._building import pack_trees
from treecore.tree._ensemble import Link, TreeEnsemble, make_ensemble
from treecore.tree._gains import Gains, sum_gains
from treecore.tree._tree import Tree, tree_of, with_classes
from treecore.tree.importers._source import (
    Form,
    boosted_trees,
    check_known,
    fold_float32,
    form_of,
    in_batches,
    read_levels,
    refusal,
    set_bits,
    unknown_model,
)

# By the class of the fitted loss, which decides even if the option has been set anew.
_LINKS = {
    "HalfSquaredError": "identity",
    "AbsoluteError": "identity",
    "PinballLoss": "identity",
    "HuberLoss": "identity",
    "HalfPoissonLoss": "exp",
    "HalfGammaLoss": "exp",
    "HalfBinomialLoss": "logistic",
    "ExponentialLoss": "logistic",
    "HalfMultinomialLoss": "softmax",
}
_LOSSES = form_of("squared_error absolute_error quantile huber poisson gamma log_loss exponential")
_CONSTANT_STRATEGIES = ("prior", "most_frequent", "uniform", "constant")

# The attributes that prediction may read. Those that only fitting reads need no entry.
_ATTRIBUTES = form_of(
    "_baseline_prediction _bin_mapper _categorical_counts _categorical_encoder "
    "_is_categorical_remapped _loss _predictors _preprocessor categorical_features classes_ "
    "criterion estimators_ feature_names_in_ init_ is_categorical_ learning_rate max_bins "
    "monotonic_cst n_classes_ n_estimators n_features_in_ n_jobs n_outputs_ "
    "n_trees_per_iteration_ splitter tree_ verbose"
)
_TREE_STATE = form_of("max_depth node_count nodes values")
_NODE = form_of(
    "left_child right_child feature threshold impurity n_node_samples weighted_n_node_samples "
    "missing_go_to_left split_kind left_cat_bitset"
)
_LEAF, _BY_THRESHOLD, _BY_BITSET, _BY_HASH = _SPLIT_KINDS = range(-1, 3)
_PREDICTOR = form_of("nodes binned_left_cat_bitsets raw_left_cat_bitsets")
_HISTOGRAM_NODE = form_of(
    "value count feature_idx num_threshold missing_go_to_left left right gain depth is_leaf "
    "bin_threshold is_categorical bitset_idx"
)


@dataclass
class _Coding:
    """The source's code for each level of a column, and for None if it took that for a level."""

    levels: list[Any] | None  # None if the model takes the codes themselves
    codes: np.ndarray
    none_code: int | None = None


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
            _check_attributes(model)
            try:
                return reader(model)
            except (AttributeError, KeyError, IndexError, TypeError) as error:
                raise refusal(
                    model,
                    f"scikit-learn {sklearn.__version__} keeps its trees in a private form that "
                    f"this treecore does not know ({error!r}). Upgrade treecore",
                ) from error
    raise unknown_model(model)


def _check_attributes(model: Any) -> None:
    cls: type = type(model)
    check_known(model, "attribute", vars(model).keys() & _names_in_prediction(cls), _ATTRIBUTES)


@cache
def _names_in_prediction(cls: type) -> frozenset[str]:
    """The options and fitted attributes named by a class's predicting methods, or by their callees.

    An estimator keeps what it predicts by among its options of training and its user's own notes.
    Only its code tells them apart.
    """
    bases: list[Any] = [base for base in cls.__mro__ if base.__module__.startswith("sklearn.")]
    names: set[str] = set()
    pending: list[Any] = ["predict", "predict_proba", "decision_function"]
    while pending:
        item = pending.pop()
        if isinstance(item, CodeType):
            pending += [*item.co_names, *item.co_consts]
        elif isinstance(item, str) and item not in names:
            names.add(item)
            for member in (vars(base)[item] for base in bases if item in vars(base)):
                function = inspect.unwrap(getattr(member, "fget", member))
                pending.append(getattr(function, "__code__", None))
    options = {name for base in bases for name in inspect.signature(base.__init__).parameters}
    return frozenset(name for name in names if name in options or name != name.strip("_"))


def _read_forest(model: Any) -> TreeEnsemble:
    members = getattr(model, "estimators_", [model])
    codings = _forest_codings(model)
    trees = in_batches(
        lambda batch: list(map(tree_of, pack_trees(**_arrays(model, batch, codings)))),
        members,
        (member.tree_.value.size for member in members),
    )
    classes = ()
    if is_classifier(model):
        classes = tuple(model.classes_) if model.n_outputs_ > 1 else (model.classes_,)
        trees = [with_classes(tree, list(map(len, classes))) for tree in trees]
    return make_ensemble(trees, _schema(model, codings), Link(classes=classes), divisor=len(trees))


def _forest_codings(model: Any) -> dict[int, _Coding]:
    if getattr(model, "is_categorical_", None) is None:
        return {}
    counts = model._categorical_counts
    n_nodes = sum(member.tree_.node_count for member in getattr(model, "estimators_", [model]))
    # A split by hash lists about half of its column's levels, and half of the nodes are splits.
    check_memory(n_nodes * int(counts.max()), "The model's sets of levels", "Use smaller trees.")
    if model._categorical_encoder is not None:
        return _codings(model, model._categorical_encoder)
    # A forest hands its members codes.
    columns = np.flatnonzero(model.is_categorical_).tolist()
    return {column: _Coding(None, np.arange(counts[column])) for column in columns}


def _read_boosting(model: Any) -> TreeEnsemble:
    n_rounds, width = model.estimators_.shape
    link = _link(model, second_on_tie=True)
    trees = in_batches(
        lambda batch: boosted_trees(**_arrays(model, batch, {}, model.learning_rate)),
        model.estimators_.flat,
        (member.tree_.node_count for member in model.estimators_.flat),
    )
    base = _initial_score(model, width) / link.scale
    offsets = np.tile(np.arange(width), n_rounds)
    return make_ensemble(trees, _schema(model, {}), link, base=base, offsets=offsets)


def _link(model: Any, *, second_on_tie: bool = False) -> Link:
    if isinstance(model.loss, str):
        check_known(model, "loss", [model.loss], _LOSSES)
    kind = type(model._loss)
    loss = kind.__name__ if kind.__module__.startswith("sklearn.") else repr(kind)
    check_known(model, "loss", [loss], _LINKS)
    if not is_classifier(model):
        return Link(_LINKS[loss])
    scale = 2.0 if loss == "ExponentialLoss" else 1.0
    return Link(_LINKS[loss], scale, (model.classes_,), second_on_tie)


def _initial_score(model: Any, width: int) -> np.ndarray:
    from sklearn.dummy import DummyClassifier, DummyRegressor

    first = model.init_
    if isinstance(first, str):
        check_known(model, "init", [first], ["zero"])
        return np.zeros(width)
    # By its method, since a subclass may answer in its own way.
    if getattr(type(first), "predict", None) is DummyRegressor.predict:
        return np.ravel(first.constant_)
    is_dummy = getattr(type(first), "predict_proba", None) is DummyClassifier.predict_proba
    if not is_dummy or first.strategy not in _CONSTANT_STRATEGIES:
        raise refusal(model, f"it starts from init={first!r}, which is not a constant")
    eps = np.finfo(np.float64).eps
    prior = first.predict_proba(np.zeros((1, model.n_features_in_)))[0].clip(eps, 1 - eps)
    return special.logit(prior[1:]) if width == 1 else np.log(prior) - np.log(prior).mean()


def _schema(model: Any, codings: dict[int, _Coding]) -> Schema:
    levels = {column: one.levels for column, one in codings.items() if one.levels is not None}
    return Schema(model.n_features_in_, getattr(model, "feature_names_in_", None), levels)


def _arrays(
    model: Any, members: list[Any], codings: dict[int, _Coding], shrinkage: float = 1.0
) -> dict[str, Any]:
    """What `pack_trees` takes."""
    states = [member.tree_.__getstate__() for member in members]
    for member, state in zip(members, states, strict=True):
        _check_attributes(member)
        check_known(model, "tree field", state, _TREE_STATE)
    nodes = _join_nodes(model, [state["nodes"] for state in states], _NODE)
    unseen_left = nodes["missing_go_to_left"] != 0
    missing_left, categories = unseen_left.copy(), {}
    if "split_kind" in nodes:
        kinds, words = nodes["split_kind"], nodes["left_cat_bitset"]
        check_known(model, "split_kind", np.unique(kinds).tolist(), _SPLIT_KINDS)
        for node in np.flatnonzero((kinds >= _BY_BITSET) & (nodes["left_child"] >= 0)).tolist():
            coding = codings[nodes["feature"][node]]
            if kinds[node] == _BY_BITSET:
                left = set_bits(words[node])
            else:
                left = _hashed_left(words[node, 0], len(coding.codes) + 1)
            categories[node], missing_left[node] = _set_split(coding, left, unseen_left[node])
    return {
        "sizes": [len(state["nodes"]) for state in states],
        "children_left": nodes["left_child"],
        "children_right": nodes["right_child"],
        "feature": nodes["feature"],
        "threshold": fold_float32(nodes["threshold"]),
        "value": shrinkage * np.concatenate([member.tree_.value for member in members]),
        "n_features": members[0].tree_.n_features,
        "missing_go_to_left": missing_left,
        "impurity": nodes["impurity"],
        "n_node_samples": nodes["n_node_samples"],
        "weighted_n_node_samples": nodes["weighted_n_node_samples"],
        "categories": categories,
        "categories_go_left": ~unseen_left,
    }


def _join_nodes(model: Any, tables: list[np.ndarray], form: Form) -> dict[str, np.ndarray]:
    """Each field of these arrays of nodes, end to end."""
    names = {name for dtype in {table.dtype for table in tables} for name in dtype.names or ()}
    check_known(model, "node field", names, form)
    return {name: np.concatenate([table[name] for table in tables]) for name in names}


def _hashed_left(seed: np.uint32, n_codes: int) -> np.ndarray:
    """The codes that a random split sends left: those whose lowbias32 hash with the seed is odd."""
    hashes = np.arange(n_codes, dtype=np.uint32) ^ seed
    for shift, factor in ((16, 0x7FEB352D), (15, 0x846CA68B), (16, 1)):
        hashes = (hashes ^ (hashes >> shift)) * np.uint32(factor)
    return np.flatnonzero(hashes & 1)


def _set_split(coding: _Coding, left: np.ndarray, unseen_left: bool) -> tuple[np.ndarray, bool]:
    """Our codes to list, and whether a missing cell goes left, given the source's that go left."""
    # Unlisted codes go the way of unseen levels, so the other side is the one to list.
    listed = np.flatnonzero(np.isin(coding.codes, left) != unseen_left)
    return listed, unseen_left if coding.none_code is None else coding.none_code in left


def _read_histogram(model: Any) -> TreeEnsemble:
    columns = np.arange(model.n_features_in_)
    codings = {}
    if model.is_categorical_ is not None:
        # The trees see the categorical columns first.
        columns = np.argsort(~model.is_categorical_, kind="stable")
        codings = _codings(model, model._preprocessor.named_transformers_["encoder"])
    rounds = model._predictors
    members = [predictor for predictors in rounds for predictor in predictors]
    build = partial(_histogram_trees, model, columns, codings)
    trees = in_batches(build, members, (len(member.nodes) for member in members))
    offsets = np.tile(np.arange(model.n_trees_per_iteration_), len(rounds))
    schema, base = _schema(model, codings), model._baseline_prediction
    gains = _histogram_gains(columns, members)
    return make_ensemble(trees, schema, _link(model), base=base, offsets=offsets, gains=gains)


def _histogram_gains(columns: np.ndarray, predictors: list[Any]) -> Gains | None:
    features, gains, is_leaf = (
        np.concatenate([one.nodes[name] for one in predictors])
        for name in ("feature_idx", "gain", "is_leaf")
    )
    return sum_gains(columns[features[is_leaf == 0]], gains[is_leaf == 0])


def _codings(model: Any, encoder: Any) -> dict[int, _Coding]:
    known = zip(np.flatnonzero(model.is_categorical_).tolist(), encoder.categories_, strict=True)
    return {column: _coding(model, column, list(categories)) for column, categories in known}


def _coding(model: Any, column: int, categories: list[Any]) -> _Coding:
    codes = [code for code, cell in enumerate(categories) if cell is not None and cell == cell]
    if len(categories) - len(codes) > 1:
        raise refusal(model, f"it tells None from NaN in column {column}, and both are missing")
    none_code = next((code for code, cell in enumerate(categories) if cell is None), None)
    return _Coding(read_levels([categories[code] for code in codes]), np.array(codes), none_code)


def _histogram_trees(
    model: Any, columns: np.ndarray, codings: dict[int, _Coding], predictors: list[Any]
) -> list[Tree]:
    check_known(model, "tree field", set().union(*map(vars, predictors)), _PREDICTOR)
    nodes = _join_nodes(model, [one.nodes for one in predictors], _HISTOGRAM_NODE)
    check_known(model, "is_categorical", np.unique(nodes["is_categorical"]).tolist(), (0, 1))
    sizes = [len(one.nodes) for one in predictors]
    owners = np.repeat(np.arange(len(sizes)), sizes)
    is_leaf = nodes["is_leaf"] != 0
    feature = columns[nodes["feature_idx"]]
    unseen_left = nodes["missing_go_to_left"] != 0
    missing_left = unseen_left.copy()
    categories = {}
    for node in np.flatnonzero((nodes["is_categorical"] != 0) & ~is_leaf).tolist():
        coding = codings[feature[node]]
        left = set_bits(predictors[owners[node]].raw_left_cat_bitsets[nodes["bitset_idx"][node]])
        categories[node], missing_left[node] = _set_split(coding, left, unseen_left[node])
    return boosted_trees(
        sizes,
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
