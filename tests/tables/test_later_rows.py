"""A later table gets the answers of the clean one, or a message that names the column."""

import datetime as dt
import io
import pickle
import unicodedata
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from public import outputs
from sklearn.tree import DecisionTreeClassifier
from tabular import (
    STEPS,
    Y,
    assert_answers_differ,
    assert_same_answers,
    fit,
    frame,
    halves,
    on_numbers,
    on_tables,
)

from treecore import CARTClassifier, RandomForestClassifier, import_trees
from treecore._core.tables import Schema, read_table
from treecore.io import load, save
from treecore.ntk import TreeNTK, tree_nngp, tree_ntk

HOURS = pd.to_timedelta(STEPS, unit="h")
TIMES = pd.Timestamp("2024-01-01") + HOURS
TOKYO = TIMES.tz_localize("Asia/Tokyo")
ZURICH = "Zürich"
BINS = pd.cut(STEPS, [-1, 19, 39])

# The column in fit, and its first and last cells as they may come later.
RETYPED = {
    "postcodes": (["00120"] * 19 + ["K1A0B1"] + ["00870"] * 20, [120, 870]),
    "postcodes as floats": (halves("00120", "00870"), [120.0, 870.0]),
    "postcodes without zeros": (halves("00120", "00870"), ["120", "870"]),
    "decimals": (halves("1.50", "2.10"), [1.5, 2.1]),
    "float32": (halves("0.1", "0.7"), np.float32([0.1, 0.7])),
    "booleans": (["TRUE"] * 19 + ["maybe"] + ["FALSE"] * 20, [True, False]),
    "dates": (["2024-01-05"] * 10 + ["never"] * 10 + ["2024-03-01"] * 20, [
        dt.date(2024, 1, 5), dt.date(2024, 3, 1)
    ]),
    "timestamps": (pd.Categorical(halves(*TIMES[[0, 24]])), ["2024-01-01", "2024-01-02T00:00"]),
    "clock levels": (halves("08:00", "17:30"), [dt.time(8), dt.time(17, 30)]),
    "intervals": (BINS, ["(-1.0, 19.0]", "(19,39]"]),
    "intervals as objects": (BINS.astype(str), [pd.Interval(-1.0, 19.0), pd.Interval(19.0, 39.0)]),
    "case and spaces": (halves("Bern", "Oslo"), ["BERN", " Oslo"]),
    "Unicode": (halves(ZURICH, "Oslo"), [unicodedata.normalize("NFD", ZURICH), "Oslo\xa0"]),
    "numeric levels": (pd.Categorical(halves(7, 9)), ["007", "9.0"]),
    "boolean levels": (pd.Categorical(halves(False, True)), ["false", "TRUE"]),
    "numbers": (STEPS, ["0", " 39.0"]),
    "flags": (Y == 1, ["False", "true"]),
    "flags from text": (halves("false", "true"), [False, True]),
    "durations": (HOURS, ["0 days", "1 days 15:00:00"]),
    "times of day": ([dt.time(i // 2, i % 2) for i in STEPS], ["00:00:00", "19:01"]),
    "months": (pd.period_range("2020-01", periods=40, freq="M"), ["2020-01", "2023-04"]),
    "text months": (halves("2020-01", "2020-02"), pd.period_range("2020-01", periods=2, freq="M")),
    "another zone": (TOKYO, TOKYO[[0, -1]].tz_convert("Europe/Paris")),
    "offsets": (TOKYO, TOKYO[[0, -1]].astype(str)),
}  # fmt: skip


@on_tables
@pytest.mark.parametrize("case", RETYPED)
def test_retyped_cells_are_what_they_were(kind, case):
    cells, later = RETYPED[case]
    X = frame(cells)
    model = fit(kind, X)
    assert_same_answers(model, frame(later), X.iloc[[0, -1]])
    assert_answers_differ(model, frame(later), X.iloc[[-1, 0]])


@pytest.mark.parametrize("case", RETYPED)
def test_retyped_cells_in_other_libraries_and_a_stored_model(case, tmp_path):
    cells, later = RETYPED[case]
    save(CARTClassifier().fit(frame(cells), Y), tmp_path / "model")
    model = pickle.loads(pickle.dumps(load(tmp_path / "model")))
    tables = [frame(later), frame(later).astype(object), frame(later).astype("category")]
    if case not in ("intervals as objects", "text months"):  # Arrow has no such types
        tables += [pa.table(frame(later)), pl.from_pandas(frame(later))]
    for table in tables:
        assert model.predict(table).tolist() == [0, 1]


def test_an_array_of_text_keeps_the_spelling_of_codes():
    model = CARTClassifier().fit([[code] for code in halves("0120", "120")], Y)
    assert model.predict(np.array([["0120"], ["120"]])).tolist() == [0, 1]


def test_listed_dates_are_found_as_text():
    model = CARTClassifier(categorical_features=["c"]).fit(frame(halves(*TIMES[[0, 24]])), Y)
    assert model.predict(frame(["2024-01-01", "2024-01-02"])).tolist() == [0, 1]


GAPS = {
    "Int64": frame([pd.NA], "Int64"),
    "boolean": frame([pd.NA], "boolean"),
    "Arrow's integers": frame([pd.NA], "int64[pyarrow]"),
    "text": frame([None], "string"),
    "NaT": frame([pd.NaT]),
    "blank": frame([" "]),
    "NA": frame(["NA"]),
    "polars": pl.DataFrame({"c": [None]}, schema={"c": pl.Int64}),
    "Arrow": pa.table({"c": [None]}),
}


@on_tables
@pytest.mark.parametrize("cells", [STEPS, halves("a", "b"), TIMES], ids=["int", "text", "date"])
def test_a_lone_missing_cell_of_any_type(kind, cells):
    X = frame(cells).mask(STEPS[:, None] % 5 == 1).assign(other=Y)
    model = fit(kind, X)
    for gap in GAPS.values():
        if isinstance(gap, pa.Table):
            row = gap.append_column("other", [[0]])
        else:
            row = gap.assign(other=0) if hasattr(gap, "assign") else gap.with_columns(other=0)
        assert_same_answers(model, row, X.iloc[[1]])


# The column in fit, a later one, and what the warning says of it.
TOLD = {
    "two codes of one value": (halves("0120", "120"), [120], "any of '0120', '120'"),
    "rounded codes": (halves(str(2**60), str(2**60 + 1)), [2.0**60], "any of"),
    "a code rounded wrongly": (halves(str(2**60 + 1), "b"), [2.0**60 + 256], "rounds"),
    "a code that may be another": (halves(str(2**60 + 1), "b"), [2.0**60], "rounds"),
    "codes for labels": (halves("Bern", "Oslo"), [0], "unseen in fit: 0"),
    "labels for codes": (pd.Categorical(halves(1, 2)), ["Bern"], "unseen in fit: 'Bern'"),
    "mostly unseen": (halves("Bern", "Oslo"), ["BE", "OS"] * 3 + ["Bern"], "6 of 7 cells"),
    "Namibia": (halves("NA", "CH"), [None, "CH"], "keep_default_na"),
    "no zone later": (TOKYO, TIMES, "Asia/Tokyo.*no zone"),
    "a zone later": (TIMES, TOKYO, "no zone, and some here have one"),
    "no zone in text": (TOKYO, TIMES.astype(str), "no zone"),
    "a zone in text": (TIMES.astype(str), TOKYO.astype(str), "no zone"),
    "beyond true and false": (halves("false", "true"), ["maybe"], "'maybe'"),
    "beyond the order": (BINS, ["(39, 59]"], "no place for '\\(39, 59\\]'"),
    "numbers for times": ([dt.time(i // 2) for i in STEPS], [5], "times of day.*plain numbers"),
}


@on_tables
@pytest.mark.parametrize("case", TOLD)
def test_what_is_not_plain_is_told(kind, case):
    cells, later, cause = TOLD[case]
    model = fit(kind, frame(cells))
    with pytest.warns(UserWarning, match=f"(?=.*column 'c').*{cause}"):
        outputs(model, frame(later))


@on_tables
def test_near_twins_are_told_in_fit_and_kept_apart(kind):
    X = frame(halves("Bern", "bern "))
    with pytest.warns(UserWarning, match="column 'c'.*'Bern', 'bern ' differ only in case"):
        model = fit(kind, X)
    assert_answers_differ(model, X[:1], X[-1:])
    with pytest.warns(UserWarning, match="column 'c'") as caught:
        outputs(model, frame(["BERN"]))
    assert "any of 'Bern', 'bern '" in str(caught[0].message)
    assert_same_answers(fit(kind, X, categorical_features=["c"]), X, X, model)


def test_a_few_new_levels_are_not_told():
    model = CARTClassifier().fit(frame(halves("Bern", "Oslo")), Y)
    assert len(model.predict(frame(["Rome", "Riga"]))) == 2
    assert model.predict(frame(["Oslo"] * 9 + ["Rome"] * 8))[0] == 1


def test_new_levels_are_expected_where_most_were_rare():
    X = frame([f"ticket {i}" for i in range(30)] + ["none"] * 10)
    model = pickle.loads(pickle.dumps(CARTClassifier().fit(X, Y)))
    assert len(model.predict(frame([f"ticket {i}" for i in range(30, 60)]))) == 30
    with pytest.warns(UserWarning, match="column 'c'.*unseen"):
        model.predict(frame(STEPS))


@on_numbers
def test_durations_on_one_side_only_are_told(kind):
    durations, numbers = frame(pd.to_timedelta(STEPS * 25, unit="ms")), frame(STEPS / 40)
    with pytest.warns(UserWarning, match="column 'c' as durations.*plain numbers"):
        outputs(fit(kind, durations), numbers)
    with pytest.warns(UserWarning, match="column 'c' as plain numbers.*durations"):
        outputs(fit(kind, numbers), durations)


def test_durations_are_told_to_an_imported_model_and_a_kernel():
    ensemble = import_trees(DecisionTreeClassifier().fit(frame(HOURS.astype("int64")), Y))
    with pytest.warns(UserWarning, match="column 'c' as plain numbers.*durations"):
        ensemble.predict(frame(HOURS))
    with pytest.warns(UserWarning, match="plain numbers in column 'c'.*durations"):
        tree_ntk(frame(HOURS), frame(STEPS))


def test_an_imported_model_finds_retyped_levels():
    from sklearn.ensemble import HistGradientBoostingClassifier

    X = frame(halves("00120", "00870"), "category")
    ensemble = import_trees(HistGradientBoostingClassifier(max_iter=5).fit(X, Y))
    assert ensemble.predict(pd.read_csv(io.StringIO("c\n00120\n00870"))).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("cells", "later", "found"),
    [
        (STEPS, ["?"], r"numbers, and now it holds text \(such as '\?'\)"),
        (STEPS, ["12:30"], "numbers, and now it holds text"),
        (STEPS, TIMES, "numbers, and now it holds dates"),
        (STEPS, [1, dt.date(2024, 1, 1)], "numbers, and now it holds dates"),
        (TIMES, [20240101], "dates, and now it holds numbers"),
        (TIMES, HOURS, "dates, and now it holds durations"),
        (TIMES, ["01/02/2024"], "dates, and now it holds text"),
        (HOURS, ["an hour"], "durations, and now it holds text"),
    ],
)
def test_cells_of_another_kind_are_refused(cells, later, found):
    with pytest.raises(ValueError, match=f"column 'c' held {found}"):
        CARTClassifier().fit(frame(cells), Y).predict(frame(later))


@on_tables
@pytest.mark.parametrize("dtype", [float, object, "string", "category", "M8[s]", "Int64"])
def test_a_column_that_was_empty_is_ignored(kind, dtype):
    X = frame([None] * 40, dtype).assign(x=STEPS / 40)
    model = fit(kind, X)
    for cells in ("text", 3.5, np.inf, TIMES):
        assert_same_answers(model, X.assign(c=cells), X)


def test_more_trees_learn_new_levels_and_a_column_that_was_empty():
    first = frame(["Bern", "Oslo"] * 20).assign(late=np.nan)
    forest = RandomForestClassifier(2, warm_start=True, random_state=0).fit(first, Y)
    second = frame(["Bern", "Rome", "Riga", "Aarau"] * 10).assign(late=halves("x", "y"))
    forest.set_params(n_estimators=30).fit(second, Y)
    assert forest.categories_ == {0: ("Bern", "Oslo", "Aarau", "Riga", "Rome"), 1: ("x", "y")}
    assert forest.score(second, Y) == 1


def test_more_trees_keep_alike_levels_apart():
    forest = RandomForestClassifier(1, warm_start=True, random_state=0)
    forest.fit(frame(halves("1.1", "a")), Y)
    with pytest.warns(UserWarning, match="'a', 'A' differ only in case"):
        forest.set_params(n_estimators=2).fit(frame(["1.1", "1.10", "NA", "A"] * 10), Y)
    assert forest.categories_ == {0: ("1.1", "a", "1.10", "A", "NA")}


def test_times_among_text_are_found_under_their_names_of_format_2():
    schema = Schema(1, ["c"], {0: ["28800.0", "90.0", "closed"]}, is_known=False)
    X = frame([dt.time(8), dt.timedelta(seconds=90), "closed"])
    assert read_table(X, schema, "The model").ravel().tolist() == [0, 1, 2]


LABELS = {
    "mixed": ["age", "income", 0],
    "made up": [0, 1, 2],
    "years": [2021, 2022, 2023],
    "alike as text": ["0", 0, 1],
    "dates": TIMES[:3],
    "tuples": pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)]),
}
NUMBERS = np.random.default_rng(0).random((40, 3))


@on_numbers
@pytest.mark.parametrize("labels", LABELS)
def test_reordered_columns_are_refused_whatever_their_labels(kind, labels):
    X = pd.DataFrame(NUMBERS, columns=LABELS[labels])
    model = pickle.loads(pickle.dumps(fit(kind, X)))
    assert_same_answers(model, NUMBERS, X)
    with pytest.raises(ValueError, match=r"same order.*Out of place"):
        outputs(model, X.iloc[:, [1, 0, 2]])


@pytest.mark.parametrize("function", [tree_ntk, tree_nngp, TreeNTK()])
@pytest.mark.parametrize("labels", [list("abc"), *LABELS.values()])
def test_a_kernel_refuses_reordered_columns(function, labels):
    X = pd.DataFrame(NUMBERS, columns=labels)
    np.testing.assert_array_equal(function(X, X.copy()), function(NUMBERS, NUMBERS.copy()))
    with pytest.raises(ValueError, match="same order"):
        function(X, X.iloc[:, [1, 0, 2]])


def test_reordered_positions_are_told_to_a_model_that_knows_no_labels():
    X = pd.DataFrame(NUMBERS)
    source = DecisionTreeClassifier().fit(X, Y)
    with pytest.warns(UserWarning, match="1, 0, 2, which look reordered"):
        import_trees(source).predict(X[[1, 0, 2]])
    with pytest.raises(ValueError, match="same order"):
        import_trees(source, X).predict(X[[1, 0, 2]])


def test_labels_through_a_csv_file_and_other_labels():
    X = pd.DataFrame(NUMBERS, columns=LABELS["mixed"])
    model, read = CARTClassifier().fit(X, Y), pd.read_csv(io.StringIO(X.to_csv(index=False)))
    assert model.score(read, Y) == 1
    with pytest.raises(ValueError, match="Out of place: '0', 'age'"):
        model.predict(read.iloc[:, ::-1])
    floats = CARTClassifier().fit(X.set_axis([1.0, 2.0, 3.0], axis=1), Y)
    with pytest.raises(ValueError, match="Out of place: 2, 1"):
        floats.predict(X.set_axis([2, 1, 3], axis=1))
    with pytest.warns(UserWarning, match="'age', 'income', 5.*by position"):
        model.predict(X.rename(columns={0: 5}))
    with pytest.raises(ValueError, match="column 'income' held numbers"):
        model.predict(X.assign(income=Decimal(1)).assign(income="high"))
