"""The wait for one row's answer: from a frame, from a model just imported, and for quantiles."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from benchmarks.datasets import held_by, ordinal, synthetic, table, wide_frame
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder
from sklearn.tree import DecisionTreeClassifier

from comparisons import THREADS, Budget, Row, best_times, time_once
from treecore import CARTClassifier, RandomForestRegressor, import_trees

# The library that holds the frame, the types of its columns, and the target.
WIDE_FRAMES = [
    ("pandas", ["int64"], 3),
    ("pandas", ["bool"], 3),
    ("pandas", ["int64", "bool", "float32"], 3),
    ("pandas", ["Int64", "boolean", "Float64"], 3),
    ("polars", ["int64", "bool", "float32"], 1),
    ("Arrow", ["int64", "bool", "float32"], 3),
]


def race_row(work: str, name: str, target: float, peer: Any, X: Any, y: np.ndarray) -> Row:
    row, models = X[:1], (CARTClassifier(max_depth=8).fit(X, y), peer.fit(X, y))
    times = best_times(*(partial(model.predict, row) for model in models), budget=0.2)
    return Row(f"CART predicts one row of {work}", name, *times, target)


def wide_rows() -> Iterator[Row]:
    for library, dtypes, target in WIDE_FRAMES:
        frame, y = wide_frame(dtypes)
        work = f"1000 columns in {library}: {', '.join(dtypes)}"
        peer = DecisionTreeClassifier(max_depth=8)
        yield race_row(work, "scikit-learn", target, peer, held_by(library, frame), y)


def rows_with_text() -> Iterator[Row]:
    frame, y = table("adult")
    text = list(frame.select_dtypes(exclude="number"))
    for library in ("pandas", "polars"):
        encoder = make_column_transformer((OrdinalEncoder(), text), remainder="passthrough")
        peer = make_pipeline(encoder, DecisionTreeClassifier(max_depth=8))
        name = "scikit-learn, with `OrdinalEncoder`"
        yield race_row(f"adult in {library}", name, 3, peer, held_by(library, frame), y)


def first_answers() -> Iterator[Row]:
    from catboost import CatBoostClassifier
    from daal4py.mb import convert_model
    from lightgbm import LGBMClassifier
    from xgboost import XGBClassifier

    X, y, X_test, _ = synthetic()
    sources = {
        "XGBoost's 300 trees of depth 6": XGBClassifier(n_estimators=300, n_jobs=THREADS),
        "LightGBM's 300 trees of 31 leaves": LGBMClassifier(
            n_estimators=300, n_jobs=THREADS, verbose=-1
        ),
        "CatBoost's 300 trees of depth 6": CatBoostClassifier(
            300, thread_count=THREADS, verbose=False, allow_writing_files=False
        ),
    }

    def answer(source: Any) -> np.ndarray:
        return import_trees(source).predict(X_test[:1])

    for name, source in sources.items():
        source.fit(X[:20_000], y[:20_000])
        times = best_times(partial(answer, source), partial(convert_model, source), budget=0.5)
        yield Row(f"importing {name}, and one row", "oneDAL's `convert_model` alone", *times, 1)


def quantiles() -> Iterator[Budget]:
    frame, y = table("casp")
    X = ordinal(frame)
    for leaf in (1, 20):
        forest = RandomForestRegressor(min_samples_leaf=leaf, random_state=0).fit(X[1:], y[1:])
        three = partial(forest.predict_quantiles, X[:1], [0.05, 0.5, 0.95])
        first = time_once(three)  # builds an index
        ours, mean = best_times(three, partial(forest.predict, X[:1]), budget=0.2)
        work = f"3 quantiles of one row, 100 trees on casp, `min_samples_leaf={leaf}`"
        yield Budget(work, "10 times its `predict`", ours, 10 * mean, f"first call {first:.2g} s")


COMPARISONS = [wide_rows, rows_with_text, first_answers, quantiles]
