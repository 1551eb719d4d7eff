"""The arguments and attributes that code written for scikit-learn's trees relies on."""

import copyreg
import io
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from imported import assert_close, numbers
from public import ESTIMATORS, small
from sklearn import config_context
from sklearn.ensemble import BaggingRegressor
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor, export_graphviz

from treecore import (
    CARTClassifier,
    CARTRegressor,
    ContextCARTClassifier,
    RandomForestClassifier,
    RandomForestRegressor,
    Tree,
    import_trees,
    load,
    save,
)
from treecore._core.state import restore
from treecore.tree import SingleTree, TreeModel, arrays_of
from treecore.tree._tree import tree_of

rng = np.random.default_rng(0)
SIZES = ["S", "M", "L"]
FRAME = pd.DataFrame(
    {
        "dose": rng.random(200),
        "town": rng.choice(["Bern", "Oslo", "Rome"], 200),
        "code": pd.Categorical(rng.choice([30, 10, 20, np.nan], 200)),
        "size": pd.Categorical(rng.choice(SIZES, 200), SIZES, ordered=True),
    }
)
Y = ((FRAME["code"] == 20) | (FRAME["size"] == "M")).astype(int)


def kinds(base):
    return pytest.mark.parametrize("kind", [one for one in ESTIMATORS if issubclass(one, base)])


@kinds(SingleTree)
def test_check_input_changes_no_answer_and_lets_no_bad_input_through(kind):
    X = pd.DataFrame(rng.random((200, 2)), columns=["a", "b"])
    y = (X["a"] > 0.5).astype(int)
    model, plain = small(kind).fit(X, y, check_input=False), small(kind).fit(X, y)
    for name in {"predict", "predict_proba", "apply", "decision_path"}.intersection(dir(model)):
        method, expected = getattr(model, name), getattr(plain, name)(X)
        for rows in (X, X.to_numpy()):
            assert abs(method(rows, check_input=False) - expected).sum() == 0
        with pytest.warns(UserWarning, match="does not have valid feature names"):
            method(X.to_numpy(), check_input=True)
        with pytest.raises(ValueError, match="X has 1 features"):
            method(np.ones((3, 1)), check_input=False)
        with pytest.raises(ValueError, match="same order"):
            method(X[["b", "a"]], check_input=False)
        with pytest.raises(ValueError, match="check_input must be"):
            method(X, check_input="no")


@pytest.mark.parametrize("routing", [False, True])
def test_bagging_takes_a_tree_and_a_subclass_without_check_input(routing):
    class Older(CARTRegressor):
        def fit(self, X, y, sample_weight=None):
            return super().fit(X, y, sample_weight)

    X, y = numbers()
    with config_context(enable_metadata_routing=routing):
        bags = [BaggingRegressor(one, 3, random_state=0) for one in (CARTRegressor(), Older())]
        np.testing.assert_array_equal(*(bag.fit(X, y).predict(X) for bag in bags))


@kinds(TreeModel)
@pytest.mark.filterwarnings("ignore:.*share a line")
def test_is_categorical_marks_the_columns_with_levels(kind):
    for option, mask in (
        ("auto", [0, 1, 1, 1]),
        ("from_dtype", [0, 1, 1, 1]),
        (None, [0, 1, 0, 1]),
    ):
        model = small(kind, categorical_features=option).fit(FRAME, Y)
        for one in (model, *getattr(model, "estimators_", ())):
            np.testing.assert_array_equal(one.is_categorical_, np.array(mask, bool), strict=True)
    assert small(kind).fit(FRAME[["dose"]], Y).is_categorical_ is None


@pytest.mark.parametrize("kind", [CARTClassifier, RandomForestRegressor])
def test_scikit_learns_words_for_categories_have_its_meaning(kind):
    def answers(X, option):
        model = kind(max_depth=2, categorical_features=option, random_state=0)
        return model.fit(X, Y).apply(X)

    by_type = answers(FRAME, "from_dtype")
    np.testing.assert_array_equal(by_type, answers(FRAME, ["code", "size"]))
    assert (by_type != answers(FRAME, "auto")).any()
    as_numbers = FRAME.astype({"code": float})
    np.testing.assert_array_equal(answers(FRAME, None), answers(as_numbers, "auto"))
    assert (answers(FRAME, None) != answers(FRAME, "auto")).any()
    enum = pl.DataFrame({"size": pl.Series(FRAME["size"].tolist(), dtype=pl.Enum(SIZES))})
    np.testing.assert_array_equal(answers(enum, "from_dtype"), answers(enum, [0]))
    array = as_numbers[["dose", "code"]].to_numpy()
    np.testing.assert_array_equal(answers(array, "from_dtype"), answers(array, None))


@pytest.mark.parametrize("target", ["regression", "outputs", "classes", "ragged"])
def test_a_tree_answers_as_scikit_learns_own(target):
    X, y = numbers("classes" if target == "ragged" else target, nan=False)
    X, y = X.astype(np.float32), np.column_stack([y > 0, y]) if target == "ragged" else y
    kind = DecisionTreeRegressor if y.dtype.kind == "f" else DecisionTreeClassifier
    model = kind(max_depth=4, random_state=0).fit(X, y, rng.uniform(1, 2, len(X)))
    ours, theirs = import_trees(model).trees[0], model.tree_
    assert (ours.capacity, ours.max_n_classes) == (theirs.node_count, theirs.max_n_classes)
    np.testing.assert_array_equal(ours.n_classes, theirs.n_classes, strict=True)
    np.testing.assert_array_equal(ours.predict(X), theirs.predict(X), strict=True)
    depths = theirs.compute_node_depths()[ours.source_ids]
    np.testing.assert_array_equal(ours.compute_node_depths(), depths, strict=True)
    for normalize in (True, False):
        assert_close(*(tree.compute_feature_importances(normalize) for tree in (ours, theirs)))


def test_a_tree_without_weights_has_no_importances():
    arrays = {"children_left": [1, -1, -1], "children_right": [2, -1, -1], "value": [2, 1, 3]}
    stump = Tree(**arrays, feature=[1, 0, 0], threshold=[0.5, 0, 0])
    assert stump.compute_feature_importances(normalize=False).tolist() == [0, 0]


def test_split_kind_tells_leaves_thresholds_and_sets_apart():
    tree = CARTClassifier().fit(FRAME, Y).tree_
    expected = np.where(tree.children_left < 0, -1, np.isin(tree.feature, [1, 2]))
    assert tree.split_kind.tolist() == expected.tolist()
    assert set(expected) == {-1, 0, 1}


@pytest.mark.parametrize(
    "model",
    [CARTClassifier(ccp_alpha=0.01), ContextCARTClassifier(), RandomForestClassifier(2)],
    ids=str,
)
def test_outputs_keep_their_own_numbers_of_classes(model, tmp_path):
    X, y = numbers("classes")
    save(model.fit(X, np.column_stack([y > 0, y])), tmp_path / "model")
    for same in (model, load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        for tree in (*import_trees(same).trees, *import_trees(same, X).trees):
            assert tree.n_classes.tolist() == [2, 3]
    for counts in ((2,), (2, 4), (0, 3), "23"):
        with pytest.raises(ValueError, match="class"):
            Tree._from_state(tree._to_state() | {"class_counts": counts})


@pytest.mark.parametrize("kind", [CARTClassifier, ContextCARTClassifier])
def test_an_old_tree_learns_its_numbers_of_classes_as_it_loads(kind):
    X, y = numbers("classes")
    record = kind().fit(X, np.column_stack([y > 0, y]))._to_record()
    record["attributes"]["tree_"] = tree_of(arrays_of(record["attributes"]["tree_"]))
    assert restore(kind, record, 2).tree_.n_classes.tolist() == [2, 3]


def test_graphviz_text_is_that_of_scikit_learns_tree():
    X, y = [[0], [1], [2], [3], [4]], [0, 0, 1, 1, 2]
    texts = [
        export_graphviz(kind().fit(X, y), class_names=True, filled=True)
        for kind in (CARTClassifier, DecisionTreeClassifier)
    ]
    assert texts[0] == texts[1]


def test_a_pickle_of_the_other_byte_order_opens():
    X, y = numbers()
    forest, stream = RandomForestRegressor(2).fit(X, y, 1 + abs(y)), io.BytesIO()
    writer = pickle.Pickler(stream)
    writer.dispatch_table = copyreg.dispatch_table | {
        np.ndarray: lambda array: array.astype(array.dtype.newbyteorder()).__reduce__()
    }
    writer.dump(forest)
    np.testing.assert_array_equal(pickle.loads(stream.getvalue()).predict(X), forest.predict(X))
