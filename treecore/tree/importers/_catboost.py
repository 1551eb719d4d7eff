"""CatBoost, from its JSON model. A row goes right when ``float32(x) > border``."""

import json
import tempfile
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.exceptions import NotFittedError

from treecore._core.memory import check_memory
from treecore._core.tables import Schema, describe_column, learn_table, listing
from treecore.tree._building import places_within
from treecore.tree._ensemble import Link, TreeEnsemble, make_ensemble
from treecore.tree._tree import Tree
from treecore.tree.importers._source import (
    boosted_trees,
    check_form,
    check_known,
    fold_float32,
    form_of,
    given_names,
    in_batches,
    refusal,
    unknown_model,
)

_CLASSIFYING = {
    "Logloss": "logistic",
    "CrossEntropy": "logistic",
    "Focal": "logistic",
    "MultiClass": "softmax",
    "MultiClassOneVsAll": "logistic",
}
_MULTI_LABEL = ("MultiLogloss", "MultiCrossEntropy")
_EXPONENTIAL = ("Poisson", "Tweedie")
# CatBoost answers with the raw score under each of these.
_PLAIN = form_of(
    "RMSE RMSPE LogCosh Lq MAE MAPE Quantile MultiQuantile Expectile LogLinQuantile Huber Cox "
    "SurvivalAft MultiRMSE MultiRMSEWithMissingValues PairLogit PairLogitPairwise YetiRank "
    "YetiRankPairwise QueryRMSE GroupQuantile QuerySoftMax QueryCrossEntropy StochasticFilter "
    "StochasticRank LambdaMart Combination PythonUserDefinedPerObject PythonUserDefinedMultiTarget "
    "UserPerObjMetric UserQuerywiseMetric"
)
_BYTES_A_NODE = 48

_NAMING = "feature_id feature_index feature_name flat_feature_index"
_DOCUMENT = form_of(
    "scale_and_bias trees",
    # Apart from what `_link` reads, this has the options of training, and the user's own notes.
    model_info=None,
    features_info=form_of(
        cat_features_hash=form_of("hash value"),
        categorical_features=form_of(f"{_NAMING} values string_values"),
        float_features=form_of(f"{_NAMING} borders has_nans nan_value_treatment"),
    ),
    oblivious_trees=form_of("leaf_values leaf_weights splits"),
)
_CLASS_PARAMS = form_of("class_label_type class_names class_to_label classes_count")
_INNER_NODE, _LEAF = form_of("left right split"), form_of("value weight")
_SPLITS = {
    "FloatFeature": form_of("split_type split_index float_feature_index border"),
    "OneHotFeature": form_of("split_type split_index cat_feature_index value"),
}


def read(model: Any, X: Any) -> TreeEnsemble:
    if not hasattr(model, "calc_leaf_indexes"):
        raise unknown_model(model)
    if not model.is_fitted():
        raise NotFittedError(f"This {type(model).__name__} is not fitted yet.")
    if model.get_text_feature_indices() or model.get_embedding_feature_indices():
        raise refusal(model, "it has text or embedding features")
    n_nodes = 2 * int(model.get_tree_leaf_counts().sum())
    check_memory(_BYTES_A_NODE * n_nodes, "The model's trees", "Use a smaller depth.")
    document = _export(model, X)
    if document["features_info"].get("ctrs"):
        raise refusal(
            model,
            "it splits on target statistics of categories (OnlineCtr). Fit it with "
            "one_hot_max_size at least the largest number of levels",
        )
    check_form(model, document, _DOCUMENT)
    classes = document.get("model_info", {}).get("class_params")
    check_form(model, classes, _CLASS_PARAMS, "model_info.class_params.")
    splits = _Splits(model, document["features_info"], X)
    scale, bias = document["scale_and_bias"]
    if "oblivious_trees" in document:
        layouts = [_symmetric(tree, splits) for tree in document["oblivious_trees"]]
    else:
        layouts = [_nested(model, tree, splits) for tree in document["trees"]]
    n_values = (2 * len(leaf_values) for _, _, leaf_values, _ in layouts)
    trees = in_batches(partial(_trees, scale, splits.schema.n_columns), layouts, n_values)
    width = trees[0].n_outputs
    link = _link(model, width)
    return make_ensemble(trees, splits.schema, link, base=np.broadcast_to(bias, width))


def _export(model: Any, X: Any) -> Any:
    """The JSON model. It names levels by their hashes, and decodes those that a pool holds."""
    pool = None
    if X is not None and model.get_cat_feature_indices():
        is_frame = nw.dependencies.is_into_dataframe(X)
        if is_frame and not nw.dependencies.is_pandas_dataframe(X):
            X = nw.from_native(X, eager_only=True).rows()
        pool = X
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.json")
        try:
            model.save_model(str(path), format="json", pool=pool)
        except Exception as error:
            if pool is None or type(error).__name__ != "CatBoostError":
                raise
            raise ValueError(
                f"X must have the columns {listing(model.feature_names_)}, in that order and of "
                f"the types of fit. CatBoost says: {error}"
            ) from error
        return json.loads(path.read_bytes())


def _link(model: Any, width: int) -> Link:
    notes = dict(model.get_metadata())
    if float(notes.get("binclass_probability_threshold", 0.5)) != 0.5:
        raise refusal(model, "its probability threshold is not 0.5. Set it back first")
    # A sum of models has no parameters, and predicts its raw scores.
    params = model.get_all_params() if "params" in notes else {}
    loss = str(params.get("loss_function", "")).partition(":")[0]
    if loss == "RMSEWithUncertainty":
        raise refusal(model, "RMSEWithUncertainty gives each of its outputs a link of its own")
    check_known(model, "loss", [loss], {"", *_CLASSIFYING, *_MULTI_LABEL, *_EXPONENTIAL, *_PLAIN})
    kinds = {cls.__name__ for cls in type(model).__mro__}
    if "CatBoostRanker" in kinds:
        return Link()
    if "CatBoostRegressor" in kinds:
        # Its predict goes by the loss among its own options, and not by the fitted one.
        options = model.get_params()
        asked = options.get("objective", options.get("loss_function"))
        return Link("exp" if str(asked).startswith(_EXPONENTIAL) else "identity")
    if loss in _MULTI_LABEL:
        return Link("logistic", classes=(np.arange(2),) * width)
    if loss in _CLASSIFYING:
        classes = np.asarray(model.classes_) if len(model.classes_) else np.arange(2)
        if len(classes) != max(width, 2):
            raise refusal(model, "its classes_count includes classes that it has no scores for")
        return Link(_CLASSIFYING[loss], classes=(classes,))
    if "CatBoostClassifier" in kinds:
        raise refusal(model, f"the link of its loss, {loss or None}, is not known")
    return Link("exp" if loss in _EXPONENTIAL else "identity")


class _Splits:
    """Reads a split as (column, border, whether NaN goes left, the code that goes right or -1)."""

    def __init__(self, model: Any, features: Any, X: Any) -> None:
        self._model = model
        self._floats = {one["feature_index"]: one for one in features.get("float_features", ())}
        self._levelled = {
            one["feature_index"]: one for one in features.get("categorical_features", ())
        }
        texts = {one["hash"]: one["value"] for one in features.get("cat_features_hash", ())}
        names = given_names(model.feature_names_)
        treatments = (one["nan_value_treatment"] for one in self._floats.values())
        check_known(model, "nan_value_treatment", treatments, ("AsIs", "AsFalse", "AsTrue"))
        levels = {}
        for feature in self._levelled.values():
            column = feature["flat_feature_index"]
            hashes = [signed % 2**32 for signed in feature.get("values", ())]
            if not texts.keys() >= set(hashes):
                raise refusal(
                    model,
                    f"it keeps only hashes of the levels of {describe_column(names, column)}. "
                    "Pass rows that hold every level as X",
                )
            levels[column] = [texts[one] for one in hashes]
        if levels and X is not None:
            # No split tests X's other levels, but they must not pass for near twins of these.
            own = learn_table(X, list(levels))[1].types
            for column, tested in levels.items():
                others = sorted(set(texts.values()).difference(tested))
                tested.extend(filter(own[column].index.holds, others))
        self.schema = Schema(len(model.feature_names_), names, levels)

    def read(self, split: Any) -> tuple[int, float, bool, int]:
        kind = split["split_type"]
        if kind not in _SPLITS or split.keys() != _SPLITS[kind].keys():
            check_known(self._model, "split_type", [kind], _SPLITS)
            check_form(self._model, split, _SPLITS[kind], "split.")
        if kind == "FloatFeature":
            feature = self._floats[split["float_feature_index"]]
            nan_left = feature["nan_value_treatment"] != "AsTrue"
            return feature["flat_feature_index"], split["border"], nan_left, -1
        feature = self._levelled[split["cat_feature_index"]]
        return feature["flat_feature_index"], 0.0, True, feature["values"].index(split["value"])


# Children (nodes x 2), what `_Splits.read` gives (nodes x 4), and the leaves' values and weights.
# The leaves come in the order of CatBoost's own leaf indices.
Layout = tuple[np.ndarray, np.ndarray, Any, Any]
_NO_SPLIT = (0, 0.0, False, -1)


def _symmetric(tree: Any, splits: _Splits) -> Layout:
    """Split d gives bit d of the leaf index, so the last split is the root of a heap."""
    levels = [splits.read(split) for split in reversed(tree["splits"] or ())]
    children, depths = _heap(len(levels))
    tests = np.array([*levels, _NO_SPLIT])[depths]
    return children, tests, tree["leaf_values"], tree["leaf_weights"]


@lru_cache(maxsize=1)
def _heap(depth: int) -> tuple[np.ndarray, np.ndarray]:
    """The children and the depth of each node."""
    depths = np.repeat(np.arange(depth + 1), 2 ** np.arange(depth + 1))
    children = 2 * np.arange(len(depths))[:, None] + [1, 2]
    children[len(depths) // 2 :] = -1
    return children, depths


def _nested(model: Any, root: Any, splits: _Splits) -> Layout:
    children: list[list[int]] = []
    tests, values, weights = [], [], []
    pending = [(root, -1, 0)]
    while pending:
        node, parent, side = pending.pop()
        check_form(model, node, _INNER_NODE if "split" in node else _LEAF, "trees.")
        if parent >= 0:
            children[parent][side] = len(children)
        if "split" in node:
            below = [(node["right"], len(children), 1), (node["left"], len(children), 0)]
            # CatBoost numbers a leaf before a sibling that is split, on either side.
            pending += sorted(below, key=lambda entry: "split" not in entry[0])
            tests.append(splits.read(node["split"]))
        else:
            tests.append(_NO_SPLIT)
            values.append(node["value"])
            weights.append(node["weight"])
        children.append([-1, -1])
    return np.array(children), np.array(tests), values, weights


def _trees(scale: float, n_columns: int, layouts: list[Layout]) -> list[Tree]:
    sizes = np.array([len(layout[0]) for layout in layouts])
    children, tests, leaf_values, leaf_weights = map(np.concatenate, zip(*layouts, strict=True))
    feature, border, nan_left, code = tests.T
    is_leaf, n_leaves = children[:, 0] < 0, (sizes + 1) // 2
    leaf_values = leaf_values.reshape(n_leaves.sum(), -1)
    values = np.zeros((len(children), leaf_values.shape[1]))
    values[is_leaf] = scale * leaf_values
    weights, ids = np.zeros(len(children)), np.empty(len(children), dtype=np.int64)
    weights[is_leaf], ids[is_leaf] = leaf_weights, places_within(n_leaves)
    ids[~is_leaf] = places_within(n_leaves - 1) + np.repeat(n_leaves, n_leaves - 1)
    return boosted_trees(
        sizes,
        children_left=children[:, 0],
        children_right=children[:, 1],
        feature=feature.astype(np.int64),
        threshold=fold_float32(border.astype(np.float32)),
        value=values,
        n_features=n_columns,
        missing_go_to_left=nan_left,
        weighted_n_node_samples=weights,
        categories={node: [int(code[node])] for node in np.flatnonzero(code >= 0).tolist()},
        categories_go_left=np.zeros(len(children)),
        source_ids=ids,
    )
