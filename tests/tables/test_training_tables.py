"""Any form of a table gives the model of its plain form, or a message that names the column."""

import datetime as dt
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from public import dense, outputs
from support import data_file
from tabular import (
    STEPS,
    Y,
    assert_same_answers,
    fit,
    frame,
    halves,
    on_numbers,
    on_tables,
)

from treecore import (
    CARTClassifier,
    CARTRegressor,
    RandomForestClassifier,
    ReconstructionTrees,
    export_text,
)
from treecore._core.tables import _reading, learn_table, read_table
from treecore.hyperbolic import monotonic_tree
from treecore.ntk import TreeNTK, tree_nngp, tree_ntk, tree_ntk_diagonal

WORDS = halves("Bern", "Zürich")
MONTHS = pd.period_range("2020-01", periods=40, freq="M")
GAPPY = [None if i % 7 == 3 else int(i) for i in STEPS]
GAPPY_WORDS = [None if gap is None else word for gap, word in zip(GAPPY, WORDS, strict=True)]
DICTIONARIES = [pa.array(part).dictionary_encode() for part in (GAPPY_WORDS[:25], GAPPY_WORDS[25:])]

# A table, and the cells of its plain form.
FORMS = {
    "views": (pa.table(pl.DataFrame({"c": GAPPY_WORDS})), GAPPY_WORDS),
    "a dictionary of views": (
        pa.table(pl.DataFrame({"c": WORDS}, {"c": pl.Categorical})),
        WORDS,
    ),
    "several dictionaries": (pa.table({"c": pa.chunked_array(DICTIONARIES)}), GAPPY_WORDS),
    "dictionaries with nulls": (
        pa.table(
            {
                "c": pa.chunked_array(
                    [
                        pa.array(part).dictionary_encode("encode")
                        for part in (GAPPY_WORDS[:25], GAPPY_WORDS[25:])
                    ]
                )
            }
        ),
        GAPPY_WORDS,
    ),
    "dates among NA": (
        frame(["NA", *MONTHS[1:].to_timestamp().strftime("%Y-%m-%d")]),
        [None, *MONTHS[1:].to_timestamp()],
    ),
    "a record batch": (pa.record_batch({"c": WORDS}), WORDS),
    "Int128": (pl.DataFrame({"c": GAPPY}, {"c": pl.Int128}), GAPPY),
    "periods": (frame(MONTHS), MONTHS.to_timestamp()),
    "periods as objects": (frame(MONTHS, object), MONTHS.to_timestamp()),
    "bytes": (frame([word.encode() for word in WORDS]), WORDS),
    "bytes of one width": (frame(np.char.encode(WORDS), "S8"), WORDS),
    "polars' bytes": (pl.DataFrame({"c": [word.encode() for word in WORDS]}), WORDS),
    "decimals": (pl.DataFrame({"c": [Decimal(int(i)) / 10 for i in STEPS]}), STEPS / 10),
    "blanks": (frame([word or "" for word in GAPPY_WORDS]), GAPPY_WORDS),
    "booleans as text": (frame(halves("False", "True")), Y == 1),
    "codes typed in pieces": (
        frame(["007", 7] * 10 + ["x"] * 20, object),
        halves("007", "x"),
    ),
    "intervals": (frame(pd.cut(STEPS, [-1, 19, 39]), "interval"), halves("(-1, 19]", "(19, 39]")),
    "UUIDs": (
        frame([uuid.UUID(int=int(i)) for i in Y]),
        [str(uuid.UUID(int=int(i))) for i in Y],
    ),
}


@on_tables
@pytest.mark.parametrize("form", FORMS)
def test_a_table_gives_the_model_of_its_plain_form(kind, form):
    X, plain = FORMS[form][0], frame(FORMS[form][1])
    model, expected = fit(kind, X), fit(kind, plain)
    assert_same_answers(model, X, plain, expected)
    assert_same_answers(model, plain, plain, expected)


def test_dictionaries_that_outgrow_their_indices():
    parts = [pa.table(frame([f"{key}{i}" for i in range(100)], "category")) for key in "ab"]
    matrix, schema = learn_table(pa.concat_tables(parts))
    assert [schema.levels[0][int(code)] for code in matrix[[1, 101], 0]] == ["a1", "b1"]


def test_dates_of_any_year():
    for X in (
        pa.table({"c": pa.array([0, 2**63 - 1], pa.timestamp("ms"))}),
        pl.DataFrame({"c": pl.Series([0, 2**31 - 1]).cast(pl.Date)}),
        frame(np.array(["1970", "12000"], "M8[s]"), "category"),
    ):
        assert np.ptp(learn_table(X)[0]) > 0


def test_the_cells_of_a_list_keep_their_own_types():
    rows = [[np.datetime64("2020-01-01"), np.timedelta64(1, "D")]]
    assert learn_table(rows)[1].kinds == {0: "date", 1: "duration"}
    assert len(learn_table([[2**60, 0.5], [2**60 + 1, 0.5]], [0])[1].levels[0]) == 2


@pytest.mark.parametrize(
    ("X", "listed"),
    [
        ([[2**60, 0.5], [2**60 + 1, 0.5]], []),
        (np.array([[str(10**25)], [str(10**25 + 1)]]), []),
        (np.array([[10**18], [10**18 + 1]], "m8[ns]"), []),
        (np.array([[1], [2]], "M8[ns]"), [0]),
        ([[Decimal("0.1")], [Decimal("0.1") + Decimal("1e-20")]], [0]),
    ],
)
def test_other_merged_values_are_told(X, listed):
    with pytest.warns(UserWarning, match="column 0 of X become equal"):
        learn_table(X, listed)


def test_bytes_that_are_no_utf8_stay_apart():
    X = np.array(halves(b"\xe9", b"\xe8"))[:, None]
    assert CARTClassifier().fit(X, Y).score(X, Y) == 1


def sparse_frame(fill=0.0):
    dummies = pd.get_dummies(pd.Series(list("abc"))[STEPS % 3].reset_index(drop=True), sparse=True)
    return dummies.assign(x=pd.arrays.SparseArray(Y * STEPS / 40, fill_value=fill))


@on_numbers
@pytest.mark.parametrize(
    "X",
    [sparse_frame(), sparse_frame(np.nan), sparse_frame()[["x"]], sparse_frame().assign(d=Y)],
    ids=["zeros", "another fill", "one type", "partly dense"],
)
def test_a_sparse_frame_gives_the_model_of_the_dense_one(kind, X):
    full = pd.DataFrame({name: np.asarray(column, float) for name, column in X.items()})
    assert_same_answers(fit(kind, X), X, full, fit(kind, full))


@on_tables
def test_a_sparse_frame_with_categorical_features(kind):
    X = sparse_frame().assign(a=pd.arrays.SparseArray(STEPS % 4, fill_value=0))
    full, options = X.sparse.to_dense(), {"categorical_features": ["a"]}
    assert_same_answers(fit(kind, X, **options), X, full, fit(kind, full, **options))


def test_an_empty_column_of_a_sparse_frame_is_ignored():
    X = sparse_frame().assign(x=pd.arrays.SparseArray([np.nan] * 40, fill_value=0.0))
    matrix, schema = learn_table(X)
    for later in (sparse_frame(), sparse_frame().assign(x="text")):
        np.testing.assert_array_equal(dense(read_table(later, schema, "The model")), dense(matrix))


def test_a_sparse_frame_stays_sparse_for_trees_and_suits_a_kernel():
    X = sparse_frame()
    assert learn_table(X)[0].nnz == 40 + 20
    np.testing.assert_array_equal(tree_ntk(X), tree_ntk(X.sparse.to_dense()))


@on_numbers
@pytest.mark.parametrize("dtype", [float, np.float32, np.uint8, bool, object])
def test_masked_cells_are_missing(kind, dtype):
    values = np.column_stack([Y, STEPS % 2]).astype(dtype)
    X = np.ma.masked_array(values, np.column_stack([STEPS % 7 == 3, STEPS < 0]))
    if not hasattr(kind(), "categorical_features"):
        with pytest.raises(ValueError, match="NaN in column 0"):
            fit(kind, X)
        return
    plain = np.where(X.mask, np.nan, values).astype(np.float32 if dtype is np.float32 else float)
    assert_same_answers(fit(kind, X), X, plain, fit(kind, plain))


@pytest.mark.parametrize(
    "values",
    [STEPS / 2, 2**60 + 2**20 * STEPS, STEPS.astype("M8[D]").astype("M8[ns]"), np.array(WORDS)],
)
def test_masked_cells_of_any_type_and_in_lists(values):
    X = np.ma.masked_array(values, STEPS % 7 == 3)[:, None]
    expected = np.where(X.mask, np.nan, learn_table(X.data)[0])
    for same in (X, list(X)):
        np.testing.assert_array_equal(learn_table(same)[0], expected)


@on_numbers
def test_a_lazy_frame_is_to_be_collected(kind):
    X = pl.DataFrame({"c": STEPS / 40})
    with pytest.raises(TypeError, match="Collect it"):
        fit(kind, X.lazy())
    with pytest.raises(TypeError, match="Collect it"):
        outputs(fit(kind, X), X.lazy())


@pytest.mark.parametrize("function", [tree_ntk, tree_nngp, tree_ntk_diagonal, TreeNTK()])
def test_a_kernel_says_to_collect_a_lazy_frame(function):
    with pytest.raises(TypeError, match="Collect it"):
        function(pl.LazyFrame({"c": [0.5]}))


LONG = {
    "Decimal": frame([Decimal(10**25 + int(i)) for i in STEPS]),
    "fractions": frame([1 + Decimal(int(i)) / 10**20 for i in STEPS]),
    "int": frame([10**25 + int(i) for i in STEPS]),
    "int64": frame(2**60 + STEPS).assign(other=0.5),
    "Int64": frame(2**60 + STEPS, "Int64"),
    "Int128": pl.DataFrame({"c": [10**25 + int(i) for i in STEPS]}, {"c": pl.Int128}),
    "Arrow": pa.table({"c": 2**60 + STEPS}),
}


@on_numbers
@pytest.mark.parametrize("case", LONG)
def test_numbers_that_float64_merges_are_told(kind, case):
    with pytest.warns(UserWarning, match="column 'c' of X become equal in float64"):
        fit(kind, LONG[case], binarize=0.5)


@pytest.mark.parametrize("make", [pl.DataFrame, pa.table, lambda cells: frame(cells["c"], "Int64")])
def test_long_integers_beside_a_gap_are_told(make):
    with pytest.warns(UserWarning, match="column 'c' of X become equal in float64"):
        learn_table(make({"c": [None, 2**60, 2**60 + 1]}))


def test_long_numbers_stay_apart_as_levels_and_are_told_by_a_kernel():
    for case in ("Decimal", "int", "Int128", "Arrow"):
        model = CARTClassifier(categorical_features=["c"]).fit(LONG[case], STEPS % 2)
        assert model.score(LONG[case], STEPS % 2) == 1
        with pytest.warns(UserWarning, match="column 'c' that float64 cannot hold"):
            tree_ntk(LONG[case])


MANY = np.arange(600)
DAYS = [dt.date(2024, 1, 1) + dt.timedelta(int(i) % 200) for i in MANY]
MISREAD = {
    "a quarter unknown": (["?" if i % 4 == 0 else str(i / 2) for i in MANY], r"'\?'"),
    "most unknown": (["not asked" if i % 4 else str(i) for i in MANY], "'not asked'"),
    "few numbers": (["?" if i % 4 == 0 else str(i % 3) for i in MANY], r"'\?'"),
    "n/a": ([*map(str, STEPS[:-1] / 2), "n/a"], "'n/a'"),
    "decimal comma": ([f"{i},5" for i in STEPS], "decimal comma"),
    "unit": ([f"{i % 9} kg" for i in STEPS], "unit"),
    "identifier": ([f"id-{i}" for i in STEPS], "identifier"),
    "times": ([f"{i % 20}:{i % 50:02}" for i in MANY], "times"),
    "clock": ([f"{i % 12 + 1}:{i % 50:02} PM" for i in MANY], "times"),
    "spans": ([f"{i % 20}h {i % 50}m" for i in MANY], "durations"),
    "ISO spans": ([f"PT{i % 20}H{i % 50}M" for i in MANY], "durations"),
    **{
        form: ([form.format(i % 200) for i in MANY], "numbers")
        for form in ("{} m2", "{} kilometres", "USD{}", "CHF {}.-")
    },
    "durations": (pd.to_timedelta(MANY % 200, unit="h").astype(str), "durations"),
    **{
        form: ([form.format(i % 200 * 12.5) for i in MANY], "numbers")
        for form in ("CHF {}", "{:,.2f} EUR", "₹{:.0f}", "R$ {}", "({})", "about {} per month")
    },
    **{
        form: ([day.strftime(form) for day in DAYS], "dates")
        for form in (
            *("%d %b %Y", "%d/%m/%Y", "%B %d, %Y", "%d-%b-%y", "%a, %d %b %Y 10:00", "%d%b%Y"),
            *("%d. Mai %Y", "%b %Y", "%Y-%m", "%Y年%m月%d日", "%m/%d/%y 1:05 PM"),
        )
    },
}


@pytest.mark.parametrize("case", MISREAD)
def test_text_that_is_hardly_categories_fits_with_a_warning(case):
    cells, cause = MISREAD[case]
    X, y = frame(cells), np.arange(len(cells)) % 2
    with pytest.warns(UserWarning, match=f"column 'c'.*{cause}"):
        CARTClassifier().fit(X, y)
    assert CARTClassifier(categorical_features=["c"]).fit(X, y).get_n_leaves() > 1


@on_tables
@pytest.mark.parametrize("case", ["a quarter unknown", "%d %b %Y", "CHF {}"])
def test_every_estimator_tells_of_such_text(kind, case):
    cells, cause = MISREAD[case]
    with pytest.warns(UserWarning, match=f"column 'c'.*{cause}"):
        fit(kind, frame(cells[:40]))


@pytest.mark.parametrize(
    "levels",
    [
        [f"zone {i}" for i in range(200)],
        [f"{letter}{i}.{i % 3}" for letter in "ABEK" for i in range(10, 40)],
        ["00120", "00870", "00990", "01000", "02000", "K1A0B1"],
        ["MAT 101", "PHY 201", "BIO 110"],
        ["(0, 18]", "(18, 35]", "(35, 65]"],
        [f"{i} {street} Road" for i in range(20) for street in ("Mill", "Abbey", "High")],
        ["1st", "2nd", "3rd", "4th"],
        ["May", "June", "July"],
        ["0-4", "5-9", "10-14", "65+"],
        ["1", "2", "3"],
    ],
)
def test_true_categories_are_not_told(levels):
    assert set(learn_table(frame(levels * 3))[1].levels[0]) == set(levels)


def test_times_with_and_without_a_zone_are_told():
    with pytest.warns(UserWarning, match="column 'c'.*some here have no zone"):
        learn_table(frame(["2024-01-01T10:00", "2024-01-01T11:00+09:00"]))


SIZES = ["XS", "S", "M", "L", "XL"]
WORN = ["XS", "S"] * 10 + ["L"] * 20
ORDERED = {
    "pandas": lambda cells: frame(pd.Categorical(cells, SIZES, ordered=True)),
    "polars": lambda cells: pl.DataFrame({"c": cells}, {"c": pl.Enum(SIZES)}),
    "Arrow": lambda cells: pa.table(frame(pd.Categorical(cells, SIZES, ordered=True))),
}


@on_tables
@pytest.mark.parametrize("library", ORDERED)
def test_a_declared_order_is_kept_unless_the_column_is_listed(kind, library):
    X, ranks = ORDERED[library](WORN), frame([SIZES.index(size) for size in WORN])
    model = fit(kind, X)
    if hasattr(model, "predict"):
        expected = fit(kind, ranks)
        if not hasattr(model, "oracle"):
            assert_same_answers(model, frame(SIZES), frame(range(5)), expected)
        assert model.predict(frame(["XL"])) == pytest.approx(expected.predict(frame([4])))
    listed = fit(kind, X, categorical_features=["c"])
    assert_same_answers(listed, X, frame(WORN), fit(kind, frame(WORN)))


def test_chunks_must_agree_on_one_order():
    def table(*orders):
        parts = [frame(pd.Categorical(order, order, ordered=True)) for order in map(list, orders)]
        return pa.concat_tables(map(pa.table, parts))

    assert learn_table(table("SL", "SML"))[1].orders == {0: ("S", "M", "L")}
    with pytest.raises(ValueError, match="one order for column 'c'"):
        learn_table(table("SL", "ML"))
    assert learn_table(table("SL", "ML"), ["c"])[1].levels == {0: ("L", "M", "S")}


@pytest.mark.parametrize("model", [CARTClassifier, CARTRegressor, RandomForestClassifier])
def test_an_ordered_column_takes_a_monotonic_constraint(model):
    X = ORDERED["pandas"](WORN)
    rising = model(monotonic_cst={"c": 1}, random_state=0).fit(X, Y)
    assert rising.predict(frame(["XS", "XL"])).tolist() == [0, 1]
    assert rising.categories_ == {0: tuple(SIZES)}
    falling = model(monotonic_cst={"c": -1}, random_state=0).fit(X, Y)
    assert len(set(falling.predict(frame(SIZES)))) == 1


def test_an_order_comes_back_in_the_callers_words():
    X = frame(pd.Categorical(halves("very small", "large"), ["very small", "large"], ordered=True))
    model = CARTClassifier().fit(X, Y)
    assert "c <= 'very small'" in export_text(model)
    assert "c <= 'very small'" in monotonic_tree(model).rules()[1]
    assert ReconstructionTrees(n_trees=3).fit(X).reconstruct(X)[:, 0].tolist() == X["c"].tolist()


PLAIN = {"f": STEPS / 8, "i": STEPS, "b": Y == 1, "u": STEPS.astype(np.uint8)}


@pytest.mark.parametrize(
    "X",
    [
        pd.DataFrame(PLAIN),
        pd.DataFrame(PLAIN)[["b"]],
        pd.DataFrame(PLAIN).convert_dtypes().mask(STEPS[:, None].repeat(4, 1) == 5),
        pl.DataFrame(PLAIN | {"gaps": GAPPY, "flags": halves(None, True)}),
        pa.table(PLAIN | {"gaps": GAPPY, "flags": halves(None, True)}),
    ],
)
def test_a_frame_of_numbers_converts_in_bulk_as_it_would_by_columns(X, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(_reading, "plain_numbers", lambda *_, **__: None)
        by_columns, schema = learn_table(X)
    monkeypatch.setattr(_reading, "each_column", None)
    np.testing.assert_array_equal(learn_table(X)[0], by_columns)
    np.testing.assert_array_equal(read_table(X, schema, "The model"), by_columns)


TABLES = """abalone adult banknote casp credit_g diamonds glass hypothyroid ionosphere letter magic
pendigits penguins phoneme sonar taxis titanic"""


@pytest.mark.slow
@pytest.mark.parametrize("name", TABLES.split())
def test_public_tables_are_read_alike_by_every_library_and_with_no_warning(name):
    from pyarrow import csv

    path = data_file(f"tables/{name}.csv.gz")
    expected, schema = learn_table(pd.read_csv(path))
    for X in (pl.read_csv(path, infer_schema_length=None), csv.read_csv(path)):
        matrix, own = learn_table(X)
        np.testing.assert_allclose(matrix, expected, rtol=1e-14)  # pandas may parse a bit off
        assert own.levels == schema.levels
        np.testing.assert_array_equal(read_table(X[-50:], schema, "The model"), matrix[-50:])
