"""Each type of column, name and label."""

import datetime as dt
import enum

import numpy as np
import pandas as pd
import pytest
from exported import assert_same_answers, feed, open_session

from treecore import CARTClassifier, CARTRegressor, RandomForestRegressor, Tree, export_onnx
from treecore._core.tables import Schema
from treecore.tree import Link, make_ensemble

DAYS = pd.date_range("1969-12-29", periods=6)
# The cells of fit, others that come later, whether the column is listed, and its input's type.
COLUMNS = {
    "text": (pd.Series(["a", "Zürich", "東京", "<b>", "x\0y", "x"]), ["new"], False, "string"),
    "many levels": (pd.Series([f"n{i}" for i in range(90)] * 2), ["new"], False, "string"),
    "digits": (pd.Series(["1", "02", "3"]), ["4"], True, "string"),
    "numeric levels": (pd.Series([0, 0.1, -1, 2**40]), [-0.0, 0.5, np.inf], True, "double"),
    "flags": (pd.Series([True, False], dtype="boolean"), [], False, "double"),
    "integers": (pd.Series([1, 2**53, -4], dtype="Int64"), [7], False, "double"),
    "dates": (pd.Series(DAYS), [DAYS[0] + pd.Timedelta(hours=12, microseconds=1)], False, "int64"),
    "zoned": (
        pd.Series(DAYS + pd.Timedelta("1h")).dt.tz_localize("Asia/Tokyo"),
        [],
        False,
        "int64",
    ),
    "listed dates": (pd.Series(DAYS), [pd.Timestamp("2001-01-01")], True, "int64"),
    "durations": (pd.Series(DAYS - DAYS[2]), [pd.Timedelta("3h")], False, "double"),
    "listed durations": (pd.Series(DAYS - DAYS[2]), [pd.Timedelta("3h")], True, "double"),
    "category of dates": (pd.Series(DAYS).astype("category"), [], False, "string"),
    "intervals": (pd.Series(pd.cut([1, 2, 3], 3)), [], False, "string"),
}


def with_missing(column):
    return column.reset_index(drop=True).reindex(range(len(column) + 1))


def memorise(X, **options):
    """Each distinct row has an answer of its own."""
    X = pd.concat([X] * 3)
    return CARTRegressor(**options).fit(X, np.sin(X.index))


@pytest.mark.parametrize("name", COLUMNS)
def test_each_type_of_column_with_missing_and_unseen_cells(name):
    seen, later, is_listed, kind = COLUMNS[name]
    X = with_missing(seen).to_frame("c")
    model = memorise(X, categorical_features=["c"] if is_listed else "auto")
    if later:
        X = pd.concat([X, pd.DataFrame({"c": pd.Series(later, dtype=X["c"].dtype)})])
    (declared,) = assert_same_answers(model, X).get_inputs()
    assert (declared.name, declared.type, declared.shape) == ("c", f"tensor({kind})", ["rows", 1])


@pytest.mark.parametrize(("order", "unseen"), [(["low", "mid", "high"], "top"), ([30, 10, 20], 15)])
def test_a_level_outside_an_order_is_missing(order, unseen):
    model = memorise(pd.DataFrame({"c": pd.Categorical([*order, None], order, ordered=True)}))
    with pytest.warns(UserWarning, match="read as missing"):
        assert_same_answers(model, pd.DataFrame({"c": [*order, None, unseen]}))


def test_pythons_missing_cells_are_missing_text():
    X = pd.DataFrame({"c": ["a", "b", "c", None]})
    model = memorise(X)
    missing, unseen = model.predict(pd.DataFrame({"c": [None, "new"]}))
    cells = np.array([["", None, np.nan, pd.NA, pd.NaT, "new"]], dtype=object).T
    assert missing != unseen
    assert open_session(model).run(None, {"c": cells})[0].tolist() == [missing] * 5 + [unseen]


def test_so_are_the_marks_of_csv_files_unless_they_are_levels():
    model = memorise(pd.DataFrame({"c": ["a", "b", "N/A", None]}))
    assert_same_answers(model, pd.DataFrame({"c": ["NA", "null", "#N/A", "N/A", "a", "new"]}))


def test_a_level_spelt_like_a_missing_cell_is_that_level():
    X = pd.DataFrame({"c": ["None", "nan", "a", None]})
    assert_same_answers(memorise(X), X)


def test_flags_that_came_as_text_are_passed_as_numbers():
    X = pd.DataFrame({"c": ["true", "false", None]})
    assert_same_answers(memorise(X), X, given=pd.DataFrame({"c": [1, 0, np.nan]}))


def test_times_of_day_are_passed_as_seconds():
    X = pd.DataFrame({"c": [dt.time(0, 1), dt.time(2), None]})
    assert_same_answers(memorise(X), X, given=pd.DataFrame({"c": [60, 7200, np.nan]}))


@pytest.mark.parametrize("names", [None, ["c"]])
def test_an_empty_column_is_missing_whatever_it_holds(names):
    stump = Tree(
        children_left=[1, -1, -1],
        children_right=[2, -1, -1],
        feature=[0] * 3,
        threshold=[0] * 3,
        value=[0, 1, 2],
    )
    ensemble = make_ensemble([stump], Schema(1, names, kinds={0: "empty"}), Link())
    X = np.array([[-1], [1], [np.nan]])
    assert_same_answers(ensemble, pd.DataFrame(X, columns=names) if names else X)


def test_unused_columns_are_inputs_too():
    X = pd.DataFrame({"same": "a", "none": np.nan, "x": [0.0, 1, 2]})
    assert len(assert_same_answers(memorise(X), X).get_inputs()) == 3
    assert_same_answers(CARTRegressor().fit(X, [5, 5, 5]), X)


def test_an_array_with_numeric_levels_has_one_input():
    rng = np.random.default_rng(0)
    X = rng.choice([-2, 0.5, 7, 100, np.nan], (200, 4))
    X[:, 1] = 0
    forest = RandomForestRegressor(3, categorical_features=[0, 2], random_state=0)
    forest.fit(X, rng.random(200))
    X[::9] = 3
    assert_same_answers(forest, X)


def test_an_array_with_text_has_an_input_for_each_column():
    X = np.array([[0.5, "a"], [0.5, "b"], [2, "a"]], dtype=object)
    session = assert_same_answers(CARTRegressor().fit(X, [1, 2, 3]), X, given=pd.DataFrame(X))
    assert [one.name for one in session.get_inputs()] == ["x0", "x1"]


def fit_on_names(labels):
    X = pd.DataFrame(np.eye(len(labels)), columns=labels)
    return CARTClassifier().fit(X, np.arange(len(labels))), X


@pytest.mark.parametrize(
    ("labels", "inputs", "outputs"),
    [
        (["<b>&", "größe [m]", "X", " "], None, ["label", "probabilities"]),
        (["label", "label_", "probabilities"], None, ["label__", "probabilities_"]),
        (["a", ""], ["a", "x1"], ["label", "probabilities"]),
        ([7, 0], ["7", "0"], ["label", "probabilities"]),
        ([7, "a", 0.5], ["7", "a", "0.5"], ["label", "probabilities"]),
    ],
)
def test_inputs_have_the_columns_names_and_outputs_give_way(labels, inputs, outputs):
    session = assert_same_answers(*fit_on_names(labels))
    assert [one.name for one in session.get_inputs()] == (inputs or labels)
    assert [one.name for one in session.get_outputs()] == outputs


def test_columns_may_have_the_names_of_inner_values():
    graph = export_onnx(fit_on_names(["a", "b"])[0]).graph
    names = [node.output[0] for node in graph.node] + [one.name for one in graph.initializer]
    assert_same_answers(*fit_on_names(names))


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([1, "1"], "2 columns would be the input '1'"),
        (["", "x0"], "2 columns would be the input 'x0'"),
        (pd.Index(["a", "\ud800"], dtype=object), "column name .* no form in UTF-8"),
    ],
)
def test_names_that_onnx_cannot_hold_are_refused(labels, message):
    with pytest.raises(ValueError, match=message):
        export_onnx(fit_on_names(labels)[0])


@pytest.mark.parametrize(
    ("levels", "message"),
    [([1, 2**53 + 1], "'c' has levels that are too long"), (["a", "\ud800"], "'c', the level")],
)
def test_levels_that_onnx_cannot_hold_are_refused(levels, message):
    model = memorise(pd.DataFrame({"c": levels}, dtype=object), categorical_features=["c"])
    with pytest.raises(ValueError, match=message):
        export_onnx(model)


@pytest.mark.parametrize(
    ("y", "kind"),
    [
        (np.array(["", "é<"]), "string"),
        (np.array(["a", "b"], dtype=object), "string"),
        (np.array([True, False]), "bool"),
        (np.array([3, 200], dtype=np.uint8), "int64"),
        (np.array([-(2**63), 2**63 - 1]), "int64"),
        (np.array([-1, 4], dtype=np.float32), "double"),
        (np.array([["a", "x"], ["b", "x"]]), "string"),
    ],
)
def test_labels_keep_their_kind(y, kind):
    session = assert_same_answers(CARTClassifier().fit([[0], [1]], y), [[0], [1]])
    assert session.get_outputs()[0].type == f"tensor({kind})"


@pytest.mark.parametrize(
    "y",
    [
        DAYS[:2].to_numpy(),
        (DAYS[:2] - DAYS[0]).to_numpy("m8[ns]"),
        list(enum.Enum("Colour", "RED BLUE")),
        np.array([0, 2**63], dtype=np.uint64),
        pd.DataFrame({"a": ["x", "y"], "b": [1, 2]}),
    ],
)
def test_other_labels_are_refused(y):
    with pytest.raises(ValueError, match=r"its labels .* Fit it on labels of one such type"):
        export_onnx(CARTClassifier().fit([[0], [1]], y))


def test_no_rows_give_no_answers():
    X = pd.DataFrame({"c": ["a", "a", "b"], "x": 0.0})
    session = open_session(CARTClassifier().fit(X, [0, 1, 1]))
    assert [one.shape for one in session.run(None, feed(session, X[:0]))] == [(0,), (0, 2)]
