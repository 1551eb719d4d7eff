"""XGBoost, from its saved model. A row goes left when ``float32(x) < threshold``."""

import itertools
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from treecore._core.tables import Level, Schema, describe_column, find_text
from treecore._ext._ubjson import decode
from treecore.tree._ensemble import (
    LEAST_GAP,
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
    fold_float32,
    fold_strict_float32,
    form_of,
    given_names,
    in_batches,
    read_levels,
    refusal,
    unknown_model,
)

_LINKS = {
    "reg:squarederror": "identity",
    "reg:squaredlogerror": "identity",
    "reg:pseudohubererror": "identity",
    "reg:absoluteerror": "identity",
    "reg:quantileerror": "sorted",
    "reg:expectileerror": "cumulative_softplus",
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
# The first releases to do these in prediction, whichever release fitted the model.
_CLIPS_PRIOR, _SORTS_QUANTILES = [3, 2], [3, 4]
_SPLIT_TYPES = (0, 1)  # by a threshold, and by a set
_INTEGER_LEVELS = range(9, 17)  # from int8 to uint64
_UNSIGNED_LEVELS = _INTEGER_LEVELS[1::2]

# The options of training are kept apart from this, in the booster's configuration.
_FOREST = form_of(
    "iteration_indptr tree_info weight_drop",
    cats=form_of("feature_segments sorted_idx", enc=form_of("offsets type values")),
    gbtree_model_param=form_of("num_parallel_tree num_trees size_leaf_vector"),
    trees=form_of(
        "base_weights categories categories_nodes categories_segments categories_sizes "
        "default_left id leaf_weights left_children loss_changes parents right_children "
        "split_conditions split_indices split_type sum_hessian",
        tree_param=form_of("num_deleted num_feature num_nodes size_leaf_vector"),
    ),
)
_OBJECTIVE = form_of(
    # A ranking score has no link, so all that a ranking objective keeps is for training.
    "name lambda_rank_param lambdarank_param ti+ tj-",
    aft_loss_param=form_of("aft_loss_distribution aft_loss_distribution_scale"),
    expectile_loss_param=form_of("expectile_alpha"),
    poisson_regression_param=form_of("max_delta_step"),
    pseudo_huber_param=form_of("huber_slope"),
    quantile_loss_param=form_of("quantile_alpha"),
    reg_loss_param=form_of("scale_pos_weight"),
    softmax_multiclass_param=form_of("num_class"),
    tweedie_regression_param=form_of("tweedie_variance_power"),
)
_DOCUMENT = form_of(
    "version",
    learner=form_of(
        "attributes feature_names feature_types",
        gradient_booster=form_of(
            "name weight_drop", model=_FOREST, gbtree=form_of("name", model=_FOREST)
        ),
        learner_model_param=form_of(
            "base_score boost_from_average num_class num_feature num_target"
        ),
        objective=_OBJECTIVE,
    ),
)


def read(model: Any, X: Any) -> TreeEnsemble:
    is_wrapper = hasattr(model, "get_booster")
    booster = model.get_booster() if is_wrapper else model
    if not hasattr(booster, "save_raw"):
        raise unknown_model(model)
    document = _export(model, booster)
    learner, release = document["learner"], document["version"]
    boosting, objective = learner["gradient_booster"], learner["objective"]["name"]
    if boosting["name"] == "gblinear":
        raise refusal(model, "its booster, gblinear, has no trees")
    check_known(model, "booster", [boosting["name"]], ("gbtree", "dart"))
    check_known(model, "objective", [objective], _LINKS)
    check_form(model, document, _DOCUMENT)
    forest = boosting.get("gbtree", boosting)["model"]

    sizes = learner["learner_model_param"]
    n_columns = int(sizes["num_feature"])
    width = max(int(sizes["num_class"]), int(sizes["num_target"]))
    link = _link(model, is_wrapper, objective, width, release)
    names = given_names(learner["feature_names"])
    # XGBoost makes up no names, so numbered ones are a frame's labels.
    labels = range(n_columns) if learner["feature_names"] else None
    schema = Schema(n_columns, names, _levels(model, learner, forest, X), labels=labels)

    # After early stopping a wrapper predicts with its best round, and a Booster with all rounds.
    n_trees = len(forest["trees"])
    if is_wrapper and "best_iteration" in learner["attributes"]:
        n_trees = forest["iteration_indptr"][int(learner["attributes"]["best_iteration"]) + 1]
    # Older releases keep dropout's weights in a dart booster, and newer ones in any forest.
    weights = _float32(boosting.get("weight_drop", forest.get("weight_drop", [1] * n_trees)))
    members = [(forest["trees"][t], weights[t]) for t in range(n_trees)]
    n_values = (len(tree["left_children"]) * _width(tree) for tree, _ in members)
    return make_ensemble(
        in_batches(partial(_trees, model, n_columns), members, n_values),
        schema,
        link,
        base=np.broadcast_to(_base_margin(model, sizes["base_score"], link, release), width),
        offsets=forest["tree_info"][:n_trees],
        missing=_missing_cells(model.missing if is_wrapper else None, schema),
        gains=_gains([tree for tree, _ in members]),
    )


def _export(model: Any, booster: Any) -> Any:
    saved = booster.save_raw("ubj")
    try:
        return decode(saved)
    except ValueError as error:
        raise refusal(model, f"its saved form is not one known here ({error})") from error


def _link(model: Any, is_wrapper: bool, objective: str, width: int, release: list[int]) -> Link:
    name = _LINKS[objective]
    if name == "sorted" and release < _SORTS_QUANTILES:
        name = "identity"
    if name in ("sorted", "cumulative_softplus") and width == 1:
        name = "identity"
    classifies = is_classifier(model) if is_wrapper else objective in _CLASSIFYING
    # Under multi:softmax even a regressor answers with classes.
    if not classifies and objective != "multi:softmax":
        return Link(name)
    if name == "softmax":
        return Link(name, classes=(np.arange(width),))
    if name not in ("logistic", "step"):
        raise refusal(
            model, f"its objective, {objective}, gives no probabilities. Import get_booster()"
        )
    return Link(name, classes=(np.arange(2),) * width)


def _base_margin(model: Any, base_score: str, link: Link, release: list[int]) -> np.ndarray:
    """XGBoost keeps the base score on the scale of its predictions, except for many classes."""
    score = _float32(base_score.strip("[]").split(","))
    if link.name == "logistic":
        if release >= _CLIPS_PRIOR:
            score = score.clip(_LEAST_PRIOR, 1 - _LEAST_PRIOR)
        # As XGBoost does it: near 1, the rounding to float32 shows.
        odds_against = 1 / score.astype(np.float32) - 1
        return -np.log(odds_against, dtype=np.float64)
    if link.name == "cumulative_softplus":
        gaps = (np.diff(score) - LEAST_GAP).clip(min=LEAST_GAP)
        return np.append(score[0], gaps + np.log(-np.expm1(-gaps)))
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
    if "cats" not in forest or not forest["cats"]["enc"]:
        return _forgotten_levels(model, learner, forest, X)
    in_frame = pandas_categories(X)
    levels: dict[int, list[Level]] = {}
    for column, stored in enumerate(forest["cats"]["enc"]):
        if "offsets" not in stored:
            check_known(model, "type of levels", [stored["type"]], _INTEGER_LEVELS)
            values = np.asarray(stored["values"])
            if stored["type"] in _UNSIGNED_LEVELS:  # XGBoost saves them as signed.
                values = values.astype(f"u{values.itemsize}")
            levels[column] = values.tolist()
        elif len(stored["offsets"]):
            text = _text_levels(stored, list(in_frame.get(column, ())))
            if text is None:
                raise refusal(
                    model,
                    f"{describe_column(learner['feature_names'] or None, column)} has levels "
                    "outside ASCII, which XGBoost may store cut short. Pass a pandas frame with "
                    "the training categories, in their order, as X",
                )
            levels[column] = text
    return levels


def _forgotten_levels(model: Any, learner: Any, forest: Any, X: Any) -> dict[int, list[Level]]:
    """X's levels, for a model that has only their codes, as has any from before XGBoost 3.1."""
    names, kinds = learner["feature_names"] or None, learner["feature_types"]
    n_codes: dict[int, int] = {}
    for tree in forest["trees"]:
        for node, codes in _sets(tree).items():
            column = int(tree["split_indices"][node])
            n_codes[column] = max(n_codes.get(column, 0), max(codes, default=-1) + 1)
    levels = {
        column: read_levels(categories)
        for column, categories in pandas_categories(X).items()
        if column in n_codes or kinds[column : column + 1] == ["c"]
    }
    if X is None:
        # A frame always gives names, and never the type "q". Without one, codes are the input.
        lacking = set(n_codes) if names and "q" not in kinds else set()
    else:
        lacking = find_text(X) & n_codes.keys()
        lacking.update(c for c in levels if len(levels[c]) < n_codes.get(c, 0))
    if lacking:
        raise refusal(
            model,
            f"it keeps only the codes of the categories of {describe_column(names, min(lacking))}, "
            "as XGBoost did before 3.1. Pass the training frame, with its categories in their "
            "order, as X; or, if it was fitted on codes, some rows of those",
        )
    return levels


def _text_levels(stored: Any, in_frame: list[Any]) -> list[Level] | None:
    """The levels, or None if they cannot be told.

    From pandas, some releases cut UTF-8 bytes at offsets counted in characters, and drop the rest.
    A model does not say which one fitted it, so the caller's frame must confirm all but ASCII.
    """
    data = np.array(stored["values"], dtype=np.int64).astype(np.uint8).tobytes()
    spans = list(itertools.pairwise(map(int, stored["offsets"])))
    if data.isascii():
        return [data[start:stop].decode() for start, stop in spans]
    texts = list(map(str, in_frame))
    encoded = [text.encode() for text in texts]
    lengths = [stop - start for start, stop in spans]
    agree = lengths in (list(map(len, texts)), list(map(len, encoded)))
    return list(texts) if agree and b"".join(encoded).startswith(data) else None


def _trees(model: Any, n_columns: int, members: list[tuple[Any, float]]) -> list[Tree]:
    """Of each tree's record and weight."""
    records, weights = zip(*members, strict=True)
    sizes = [len(tree["left_children"]) for tree in records]
    # A forest may mix trees with one value a leaf and trees with several.
    if len(set(map(_width, records))) > 1:
        return [tree for member in members for tree in _trees(model, n_columns, [member])]

    def joined(name: str) -> np.ndarray:
        return np.concatenate([tree[name] for tree in records])

    check_known(model, "split_type", np.unique(joined("split_type")).tolist(), _SPLIT_TYPES)
    left, conditions = joined("left_children"), _float32(joined("split_conditions"))
    if _width(records[0]) == 1:
        values = np.where(left < 0, conditions, 0)[:, None]
    else:
        values = np.concatenate(list(map(_leaf_vectors, records)))
    # Before 3.2, a tree with vector leaves kept none.
    hessians = [tree.get("sum_hessian", np.zeros(len(tree["left_children"]))) for tree in records]
    roots = zip(itertools.accumulate(sizes, initial=0), records, strict=False)
    return boosted_trees(
        sizes,
        children_left=left,
        children_right=np.where(left < 0, -1, joined("right_children")),
        feature=joined("split_indices"),
        threshold=fold_strict_float32(conditions),
        value=np.repeat(weights, sizes)[:, None] * values,
        n_features=n_columns,
        missing_go_to_left=joined("default_left"),
        weighted_n_node_samples=_float32(np.concatenate(hessians)).clip(min=0),
        categories={root + at: codes for root, tree in roots for at, codes in _sets(tree).items()},
        categories_go_left=np.zeros(len(left)),
    )


def _gains(trees: list[Any]) -> Gains | None:
    """None if any tree lacks them, as one with vector leaves did before 3.2."""
    if not trees or not all("loss_changes" in tree for tree in trees):
        return None
    left, columns, gains = (
        np.concatenate([tree[name] for tree in trees])
        for name in ("left_children", "split_indices", "loss_changes")
    )
    return sum_gains(columns[left >= 0], _float32(gains[left >= 0]))


def _width(tree: Any) -> int:
    return max(int(tree["tree_param"]["size_leaf_vector"]), 1)


def _leaf_vectors(tree: Any) -> np.ndarray:
    if "leaf_weights" not in tree:
        return _float32(tree["base_weights"]).reshape(-1, _width(tree))
    # Here a leaf's right child is its row among the leaves.
    rows = np.where(np.less(tree["left_children"], 0), tree["right_children"], 0)
    return _float32(tree["leaf_weights"]).reshape(-1, _width(tree))[rows]


def _sets(tree: Any) -> dict[int, list[int]]:
    """The codes that go right, at each node that is split by a set."""
    if not len(tree["categories_nodes"]):
        return {}
    codes, *spans = (
        np.asarray(tree[f"categories{part}"]).tolist()
        for part in ("", "_nodes", "_segments", "_sizes")
    )
    return {
        node: codes[start : start + size]
        for node, start, size in zip(*spans, strict=True)
        if tree["left_children"][node] >= 0
    }


def _float32(numbers: Any) -> np.ndarray:
    """Rounded as XGBoost holds them."""
    return np.array(numbers, dtype=np.float32).astype(np.float64)
