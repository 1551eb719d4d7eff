"""XGBoost, from its JSON model. A row goes left when ``float32(x) < threshold``."""

import itertools
import json
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from treecore._core.tables import Level, Schema, describe_column
from treecore.tree._ensemble import Link, MissingCells, TreeEnsemble, make_ensemble
from treecore.tree._tree import Tree
from treecore.tree.importers._source import (
    boosted_tree,
    fold_float32,
    fold_strict_float32,
    given_names,
    pandas_categories,
    read_levels,
    refusal,
    unknown_model,
)

_LINKS = {
    "reg:squarederror": "identity",
    "reg:squaredlogerror": "identity",
    "reg:pseudohubererror": "identity",
    "reg:absoluteerror": "identity",
    "reg:quantileerror": "identity",
    "binary:logitraw": "identity",
    "rank:pairwise": "identity",
    "rank:ndcg": "identity",
    "rank:map": "identity",
    "count:poisson": "exp",
    "reg:gamma": "exp",
    "reg:tweedie": "exp",
    "survival:cox": "exp",
    "survival:aft": "exp",
    "reg:logistic": "logistic",
    "binary:logistic": "logistic",
    "binary:hinge": "step",
    "multi:softprob": "softmax",
    "multi:softmax": "softmax",
}
_CLASSIFYING = ("binary:logistic", "binary:hinge", "multi:softprob", "multi:softmax")
_LEAST_PRIOR = 1e-6


def read(model: Any, X: Any) -> TreeEnsemble:
    is_wrapper = hasattr(model, "get_booster")
    booster = model.get_booster() if is_wrapper else model
    if not hasattr(booster, "save_raw"):
        raise unknown_model(model)
    learner = json.loads(booster.save_raw("json"))["learner"]
    boosting = learner["gradient_booster"]
    if boosting["name"] not in ("gbtree", "dart"):
        raise refusal(model, f"its booster, {boosting['name']}, has no trees")
    forest = boosting.get("gbtree", boosting)["model"]

    sizes = learner["learner_model_param"]
    n_columns = int(sizes["num_feature"])
    width = max(int(sizes["num_class"]), int(sizes["num_target"]))
    link = _link(model, is_wrapper, learner["objective"]["name"], width)
    names = given_names(learner["feature_names"])
    schema = Schema(n_columns, names, _levels(model, learner, forest, X))

    # After early stopping a wrapper predicts with its best round, and a Booster with all rounds.
    n_trees = len(forest["trees"])
    if is_wrapper and "best_iteration" in learner["attributes"]:
        n_trees = forest["iteration_indptr"][int(learner["attributes"]["best_iteration"]) + 1]
    # Older releases keep dropout's weights in a dart booster, and newer ones in any forest.
    weights = _float32(boosting.get("weight_drop", forest.get("weight_drop", [1] * n_trees)))
    return make_ensemble(
        [_tree(model, forest["trees"][t], weights[t], n_columns) for t in range(n_trees)],
        schema,
        link,
        base=np.broadcast_to(_base_margin(model, sizes["base_score"], link), width),
        offsets=forest["tree_info"][:n_trees],
        missing=_missing_cells(model.missing if is_wrapper else None, schema),
    )


def _link(model: Any, is_wrapper: bool, objective: str, width: int) -> Link:
    if objective not in _LINKS:
        raise refusal(model, f"the link of its objective, {objective}, is not known")
    name = _LINKS[objective]
    if not (is_classifier(model) if is_wrapper else objective in _CLASSIFYING):
        return Link(name)
    if name == "softmax":
        return Link(name, classes=(np.arange(width),))
    if name not in ("logistic", "step"):
        raise refusal(
            model, f"its objective, {objective}, gives no probabilities. Import get_booster()"
        )
    return Link(name, classes=(np.arange(2),) * width)


def _base_margin(model: Any, base_score: str, link: Link) -> np.ndarray:
    """XGBoost keeps the base score on the scale of its predictions, except for many classes."""
    score = _float32(base_score.strip("[]").split(","))
    if link.name == "logistic":
        # As XGBoost does it: near 1, the rounding to float32 shows.
        odds_against = 1 / score.clip(_LEAST_PRIOR, 1 - _LEAST_PRIOR).astype(np.float32) - 1
        return -np.log(odds_against, dtype=np.float64)
    if link.name == "exp" and not (score > 0).all():
        raise refusal(model, f"its base_score, {base_score}, has no logarithm")
    return np.log(score) if link.name == "exp" else score


def _missing_cells(mark: float | None, schema: Schema) -> MissingCells:
    if mark is None or np.isnan(mark):
        return MissingCells(absent=True)
    rounded = _float32(mark)
    low = np.nextafter(fold_strict_float32(rounded), np.inf) if mark > -np.inf else mark
    columns = tuple(range(schema.n_columns))
    return MissingCells(columns, float(low), float(fold_float32(rounded)), absent=True)


def _levels(model: Any, learner: Any, forest: Any, X: Any) -> dict[int, list[Level]]:
    """The levels of the columns that a frame gave as categories. Other columns hold codes."""
    in_frame = pandas_categories(X)
    if "cats" not in forest:  # Before 3.1 XGBoost kept only the codes.
        return {column: read_levels(categories) for column, categories in in_frame.items()}
    levels: dict[int, list[Level]] = {}
    for column, stored in enumerate(forest["cats"]["enc"]):
        if "offsets" not in stored:
            levels[column] = stored["values"]
        elif stored["offsets"]:
            text = _text_levels(stored, in_frame.get(column))
            if text is None:
                raise refusal(
                    model,
                    f"{describe_column(learner['feature_names'] or None, column)} has levels "
                    "outside ASCII, which XGBoost may store cut short. Pass a pandas frame with "
                    "the training categories, in their order, as X",
                )
            levels[column] = text
    return levels


def _text_levels(stored: Any, in_frame: list[Any] | None) -> list[Level] | None:
    """The levels, or None if they cannot be told.

    From pandas, XGBoost cuts UTF-8 bytes at offsets counted in characters, and drops the rest.
    Only ASCII survives that, so other text must be confirmed by the caller's frame.
    """
    data = np.array(stored["values"], dtype=np.int64).astype(np.uint8).tobytes()
    spans = list(itertools.pairwise(stored["offsets"]))
    if data.isascii():
        return [data[start:stop].decode() for start, stop in spans]
    texts = list(map(str, in_frame or ()))
    encoded = [text.encode() for text in texts]
    lengths = [stop - start for start, stop in spans]
    agree = lengths in (list(map(len, texts)), list(map(len, encoded)))
    return list(texts) if agree and b"".join(encoded).startswith(data) else None


def _tree(model: Any, tree: Any, weight: float, n_columns: int) -> Tree:
    left, right = np.array(tree["left_children"]), np.array(tree["right_children"])
    is_leaf = left < 0
    conditions = _float32(tree["split_conditions"])
    width = int(tree["tree_param"]["size_leaf_vector"])
    if width <= 1:
        values = np.where(is_leaf, conditions, 0)
    elif "leaf_weights" in tree:
        # Here a leaf's right child is its row among the leaves.
        values = _float32(tree["leaf_weights"]).reshape(-1, width)[np.where(is_leaf, right, 0)]
    else:
        raise refusal(model, "its vector leaves (multi_output_tree) are in a form not known here")
    sets = zip(
        tree["categories_nodes"], tree["categories_segments"], tree["categories_sizes"], strict=True
    )
    return boosted_tree(
        children_left=left,
        children_right=np.where(is_leaf, -1, right),
        feature=tree["split_indices"],
        threshold=fold_strict_float32(conditions),
        value=weight * values,
        n_features=n_columns,
        missing_go_to_left=tree["default_left"],
        weighted_n_node_samples=_float32(tree["sum_hessian"]).clip(min=0),
        categories={
            node: tree["categories"][start : start + size]
            for node, start, size in sets
            if not is_leaf[node]
        },
        categories_go_left=np.zeros(len(left)),
    )


def _float32(numbers: Any) -> np.ndarray:
    """The float32 values that the model's short decimals stand for."""
    return np.array(numbers, dtype=np.float32).astype(np.float64)
