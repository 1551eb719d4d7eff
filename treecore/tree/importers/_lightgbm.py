"""LightGBM, from its text model, which is flat and has every digit (its JSON dump is neither)."""

import itertools
import re
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from treecore._core.tables import Level, Schema
from treecore.tree._building import places_within
from treecore.tree._ensemble import (
    Link,
    TreeEnsemble,
    make_ensemble,
    pandas_categories,
)
from treecore.tree._gains import Gains, sum_gains
from treecore.tree._missing import MissingCells
from treecore.tree._tree import Tree
from treecore.tree.importers._source import (
    boosted_trees,
    check_form,
    check_known,
    form_of,
    given_names,
    in_batches,
    read_levels,
    refusal,
    set_bits,
    unknown_model,
)

_LINKS = {
    "regression": "identity",
    "regression_l1": "identity",
    "huber": "identity",
    "fair": "identity",
    "quantile": "identity",
    "mape": "identity",
    "lambdarank": "identity",
    "rank_xendcg": "identity",
    "custom": "identity",
    "poisson": "exp",
    "gamma": "exp",
    "tweedie": "exp",
    "binary": "logistic",
    "cross_entropy": "logistic",
    "multiclassova": "logistic",
    "multiclass": "softmax",
    "cross_entropy_lambda": "softplus",
}
_CLASSIFYING = ("binary", "multiclass", "multiclassova")

# LightGBM reads every number within this of 0 as 0.
_ZERO = float(np.float32(1e-35))
# The fields of a split's decision_type.
_IS_CATEGORICAL, _DEFAULT_LEFT, _MISSING_TYPE = 1, 2, 12
_NOTHING_MISSING, _ZERO_MISSING = 0, 4
_DECISION_TYPES = range(12)

# The options of training follow the trees, and LightGBM does not read them to predict.
_HEADER = form_of(
    "tree version num_class num_tree_per_iteration label_index max_feature_idx objective "
    "average_output feature_names monotone_constraints feature_infos tree_sizes"
)
_TREE = form_of(
    "Tree num_leaves num_cat split_feature split_gain threshold decision_type left_child "
    "right_child leaf_value leaf_weight leaf_count internal_value internal_weight internal_count "
    "cat_boundaries cat_threshold is_linear shrinkage"
)
# A wrapper hands its options to each prediction. LightGBM has "pred" in the name of those that
# belong there, and of these only pred_early_stop acts outside its command line.
_PREDICTION_OPTIONS = form_of(
    "pred_early_stop pred_early_stop_freq pred_early_stop_margin predict_disable_shape_check "
    "start_iteration_predict num_iteration_predict predict_raw_score is_predict_raw_score "
    "predict_rawscore predict_leaf_index is_predict_leaf_index predict_contrib is_predict_contrib "
    "pred_leaf pred_contrib predict_result prediction_result predict_name prediction_name "
    "pred_name name_pred"
)
_MAY_STOP_EARLY = (*_CLASSIFYING, "lambdarank", "rank_xendcg")

Fields = dict[str, str]


def read(model: Any, X: Any) -> TreeEnsemble:
    is_wrapper = hasattr(type(model), "booster_")
    booster = model.booster_ if is_wrapper else model
    if not hasattr(type(booster), "dump_model"):
        raise unknown_model(model)
    # Like predict, this stops at the best round.
    text, _, footer = booster.model_to_string().partition("\nend of trees\n")
    header, *members = map(_fields, re.split(r"\n(?=Tree=)", text))
    if any(member.get("is_linear", "0") != "0" for member in members):
        raise refusal(model, "its leaves are linear models (linear_tree)")
    check_form(model, header, _HEADER)
    check_form(model, members, _TREE, "Tree.")
    check_known(model, "version", [header["version"]], ("v3", "v4"))

    width = int(header["num_tree_per_iteration"])
    link = _link(model, is_wrapper, header.get("objective", "custom"), width)
    if is_wrapper:
        _check_options(model, header, members, width)
    names = header["feature_names"].split(" ")
    levels, guessed = _levels(model, booster.pandas_categorical or [], header, footer, X)
    schema = Schema(len(names), given_names(given_names(names, "Column_")), levels)
    n_nodes = (2 * int(member["num_leaves"]) for member in members)
    return make_ensemble(
        in_batches(partial(_trees, model, schema), members, n_nodes),
        schema,
        link,
        base=np.zeros(width),
        offsets=np.arange(len(members)) % width,
        divisor=len(members) // width if "average_output" in header else 1,
        missing=_missing_cells(model, members),
        guessed_columns=guessed,
        gains=_gains(members),
    )


def _fields(block: str) -> Fields:
    return dict(line.partition("=")[::2] for line in block.split("\n") if line)


def _numbers(members: list[Fields], name: str, dtype: type = np.int64) -> np.ndarray:
    """A field of all these trees, end to end."""
    return np.array(" ".join([member.get(name, "") for member in members]).split(), dtype=dtype)


def _gains(members: list[Fields]) -> Gains | None:
    # LightGBM leaves out a split that lost, as a forced one may.
    gains = _numbers(members, "split_gain", float).clip(min=0)
    return sum_gains(_numbers(members, "split_feature"), gains)


def _check_options(model: Any, header: Fields, members: list[Fields], width: int) -> None:
    options = {name: value for name, value in model.get_params().items() if value is not None}
    found = (name for name in options if re.search(r"(^|_)pred(ict|iction)?(_|$)", name))
    check_known(model, "option", found, _PREDICTION_OPTIONS)
    if (
        str(options.get("pred_early_stop")).lower() in ("true", "+")
        and header.get("objective", "custom").split()[0] in _MAY_STOP_EARLY
        and len(members) // width > int(options.get("pred_early_stop_freq", 10))
        # No row's margin can exceed twice the sum of the largest leaves.
        and 2 * sum(abs(_numbers([member], "leaf_value", float)).max() for member in members)
        >= float(options.get("pred_early_stop_margin", 10))
    ):
        raise refusal(
            model,
            "with pred_early_stop, each row sums its own number of trees. Turn it off by "
            "set_params, or import booster_",
        )


def _link(model: Any, is_wrapper: bool, description: str, width: int) -> Link:
    objective, *words = description.split()
    options = dict(word.partition(":")[::2] for word in words)
    check_known(model, "objective", [objective], _LINKS)
    check_known(model, "objective's option", options, ("num_class", "sigmoid", "sqrt"))
    name = _LINKS[objective]
    if "sqrt" in options and name == "identity":
        name = "signed_square"
    scale = float(options.get("sigmoid", 1))
    if not (is_classifier(model) if is_wrapper else objective in _CLASSIFYING):
        return Link(name, scale)
    if name not in ("logistic", "softmax"):
        raise refusal(model, f"its objective, {objective}, gives no probabilities. Import booster_")
    return Link(name, scale, (model.classes_ if is_wrapper else np.arange(max(width, 2)),))


def _levels(
    model: Any, categories: list[list[Any]], header: Fields, footer: str, X: Any
) -> tuple[dict[int, list[Level]], bool]:
    """LightGBM keeps the levels of a frame's category columns, but not which columns those are.

    Without a frame to tell, they are taken to be the columns that it split as categories. The flag
    says that another column's values could be their codes too, as an ordered category's would.
    """
    if not categories:
        return {}, False
    columns = list(pandas_categories(X))
    is_told = len(columns) == len(categories)
    if not is_told:
        listed = re.search(r"^\[categorical_feature: ([\d,]+)\]$", footer, re.MULTILINE)
        columns = sorted(map(int, listed[1].split(","))) if listed else []
    seen = header["feature_infos"].split(" ")
    if len(columns) != len(categories) or any(
        _largest_code(seen[column]) >= len(levels)
        for column, levels in zip(columns, categories, strict=True)
    ):
        raise refusal(
            model,
            "it does not record which columns held pandas categories. Pass the training frame as X",
        )
    most = max(map(len, categories))
    others = (values for column, values in enumerate(seen) if column not in columns)
    guessed = not is_told and any(_may_be_codes(values, most) for values in others)
    return dict(zip(columns, map(read_levels, categories), strict=True)), guessed


def _may_be_codes(seen: str, n_levels: int) -> bool:
    ends = () if seen == "none" else map(float, seen.strip("[]").split(":"))
    return all(end.is_integer() and 0 <= end < n_levels for end in ends)


def _largest_code(seen: str) -> float:
    """``seen`` is "[low:high]" for numbers, "a:b:c" for codes, or "none" for a constant."""
    return -1 if seen == "none" else max(map(float, seen.strip("[]").split(":")))


def _missing_cells(model: Any, members: list[Fields]) -> MissingCells:
    feature, decision = _numbers(members, "split_feature"), _numbers(members, "decision_type")
    marked = decision & (_MISSING_TYPE | _IS_CATEGORICAL) == _ZERO_MISSING
    zero_missing, zero_present = set(feature[marked].tolist()), set(feature[~marked].tolist())
    if zero_missing & zero_present:
        raise refusal(model, "only some of its trees were grown with zero_as_missing")
    return MissingCells(tuple(sorted(zero_missing)), -_ZERO, _ZERO)


def _trees(model: Any, schema: Schema, members: list[Fields]) -> list[Tree]:
    """A tree's splits and leaves are numbered apart. Here its splits come first."""
    n_leaves = _numbers(members, "num_leaves")
    sizes = 2 * n_leaves - 1
    # For each node: its number, and how many splits its tree has.
    ids, n_splits = places_within(sizes), np.repeat(n_leaves - 1, sizes)
    is_split = ids < n_splits
    split_nodes = np.flatnonzero(is_split)

    feature, decision = _numbers(members, "split_feature"), _numbers(members, "decision_type")
    check_known(model, "decision_type", set(decision.tolist()), _DECISION_TYPES)
    given = _numbers(members, "threshold", float)
    near_zero = (given >= -_ZERO) & (given < _ZERO)
    threshold = np.where(near_zero, np.where(given < 0, np.nextafter(-_ZERO, -1), _ZERO), given)
    by_set = decision & _IS_CATEGORICAL != 0
    nan_is_zero = decision & _MISSING_TYPE == _NOTHING_MISSING
    missing_left = np.where(nan_is_zero, given >= 0, decision & _DEFAULT_LEFT != 0) & ~by_set

    categories = {}
    sets = [_sets(member) for member in members]
    owners = np.repeat(np.arange(len(members)), n_leaves - 1)
    for split in np.flatnonzero(by_set).tolist():
        categories[split_nodes[split]] = sets[owners[split]][int(given[split])]
    # An ordered category is cut by its codes, and an unseen level of it is missing.
    by_order = np.isin(feature, list(schema.levels)) & ~by_set
    for split in np.flatnonzero(by_order).tolist():
        left = np.arange(len(schema.levels[feature[split]])) <= threshold[split]
        if decision[split] & _MISSING_TYPE == _ZERO_MISSING:
            left[0] = missing_left[split]
        categories[split_nodes[split]] = np.flatnonzero(left != missing_left[split])

    def per_node(at_splits: np.ndarray, at_leaves: Any = 0) -> np.ndarray:
        array = np.empty(len(ids), at_splits.dtype)
        array[is_split], array[~is_split] = at_splits, at_leaves
        return array

    def children(name: str) -> np.ndarray:
        child = _numbers(members, name)
        return per_node(np.where(child < 0, n_splits[is_split] + ~child, child), -1)

    # A tree of one leaf may have no count.
    counted = [{"count": member.get("leaf_count") or "0"} for member in members]
    return boosted_trees(
        sizes,
        children_left=children("left_child"),
        children_right=children("right_child"),
        feature=per_node(feature),
        threshold=per_node(threshold),
        value=per_node(np.zeros(len(feature)), _numbers(members, "leaf_value", float)),
        n_features=schema.n_columns,
        missing_go_to_left=per_node(missing_left),
        n_node_samples=per_node(_numbers(members, "internal_count"), _numbers(counted, "count")),
        categories=categories,
        categories_go_left=per_node(~(by_order & missing_left)),
        source_ids=np.where(is_split, n_splits + 1 + ids, ids - n_splits),
    )


def _sets(member: Fields) -> list[np.ndarray]:
    if "cat_boundaries" not in member:
        return []
    bounds, words = _numbers([member], "cat_boundaries"), _numbers([member], "cat_threshold")
    return [set_bits(words[start:stop]) for start, stop in itertools.pairwise(bounds.tolist())]
