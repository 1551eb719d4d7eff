"""A Dask frame is read as the whole table would be, however its partitions are typed."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from public import METHODS, assert_close, dense, outputs
from tabular import STEPS, Y, assert_same_answers, fit, frame, halves, on_tables

from treecore import GridCARTClassifier, TreeNTKRegressor, distributed

pytestmark = pytest.mark.slow

DAYS = (np.datetime64("2024-01-01") + STEPS.astype("m8[D]")).astype(str)
TABLES = {
    "Int64 with an empty partition": frame([None] * 10 + list(STEPS[10:]), "Int64"),
    "booleans and None": frame([None] * 10 + list(map(bool, Y[10:] ^ STEPS[10:] % 2)), object),
    "text dates with blanks": frame([""] * 10 + list(DAYS[10:])),
    "text that is dates at first": frame([*DAYS[:5], *DAYS[:5], *["soon", "never"] * 15]),
    "text that is booleans at first": frame(["true", "false"] * 10 + ["maybe"] * 20),
    "an order": frame(pd.Categorical(halves("S", "L"), ["S", "M", "L"], ordered=True)),
    "a zone": frame(pd.to_datetime(DAYS).tz_localize("Asia/Tokyo")),
    "durations": frame(pd.to_timedelta(STEPS, unit="h")),
    "nothing": frame([None] * 40, "string").assign(x=STEPS),
}


@pytest.fixture(scope="module")
def client():
    quiet = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with Client(processes=False, n_workers=1, set_as_default=False, **quiet) as client:
        yield client


def lazy_outputs(model, X):
    names = [name for name in METHODS if hasattr(model, name)]
    with dask.config.set(scheduler="sync"):
        return {name: dense(distributed.predict(model, X, method=name).compute()) for name in names}


@on_tables
@pytest.mark.parametrize("case", list(TABLES)[:3])
def test_partitions_get_the_local_answers(kind, case):
    X = TABLES[case]
    model, lazy = fit(kind, X), dd.from_pandas(X, 4)
    expected = outputs(model, X)
    assert_close(lazy_outputs(model, lazy), expected)
    none = {name: result[:0] for name, result in expected.items()}
    assert_close(lazy_outputs(model, dd.from_pandas(X[:0], 1)), none)


@pytest.mark.parametrize("model", [GridCARTClassifier, TreeNTKRegressor])
@pytest.mark.parametrize("case", TABLES)
def test_partitions_give_the_local_model(model, case, client):
    X, options = TABLES[case], {"solver": "cg", "tol": 1e-12} if model is TreeNTKRegressor else {}
    remote = distributed.fit(model(**options), dd.from_pandas(X, 4), Y, client=client)
    local = model(**options).fit(X, Y)
    assert_same_answers(remote, X, X, local)
    schemas = [getattr(one, "_schema", None) or one._encoder.schema for one in (remote, local)]
    # Dask makes text of boolean objects.
    assert schemas[0].types == schemas[1].types or case == "booleans and None"


def of_parts(*parts):
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_delayed(list(map(dask.delayed, parts)), parts[0][:0], verify_meta=False)


def test_codes_that_one_partition_retyped_are_one_level(client):
    lazy = of_parts(frame(["007", "x"] * 10), frame([7, 8] * 10))
    model = distributed.fit(GridCARTClassifier(), lazy, Y, client=client)
    assert model.categories_ == {0: ("007", "8", "x")}


@pytest.mark.parametrize(
    "parts",
    [
        (["true", "false"], [2, 5]),
        (["true", "false"], DAYS[:2]),
        (DAYS[:2].astype("M8[D]").tolist(), ["tbd", "soon"]),
        (DAYS[:2], ["NA", "NA"]),
    ],
)
def test_partitions_of_different_kinds_give_the_local_model(parts, client):
    parts = [frame(list(cells) * 10, object) for cells in parts]
    X, y = pd.concat(parts, ignore_index=True), 2 * Y + STEPS % 2
    remote = distributed.fit(GridCARTClassifier(), of_parts(*parts), y, client=client)
    local = GridCARTClassifier().fit(X, y)
    assert remote.categories_ == local.categories_
    assert_same_answers(remote, X, X, local)


def test_twins_in_different_partitions_are_told(client):
    with pytest.warns(UserWarning, match="column 'c'.*differ only in case"):
        distributed.fit(
            GridCARTClassifier(), dd.from_pandas(frame(halves("a", "A")), 2), Y, client=client
        )


def test_partitions_with_different_orders_are_refused(client):
    parts = [frame(pd.Categorical(["a", "b"] * 10, list(order), True)) for order in ("ab", "ba")]
    with pytest.raises(ValueError, match="one order for column 'c'"):
        distributed.fit(GridCARTClassifier(), of_parts(*parts), Y, client=client)
