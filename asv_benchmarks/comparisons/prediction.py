"""Prediction of many rows, beside oneDAL and the libraries that grew the trees."""

import pickle
from collections.abc import Iterator
from typing import Any

import numpy as np
from benchmarks.cart import classes
from benchmarks.datasets import ordinal, synthetic, table
from benchmarks.prediction import many_classes
from sklearn import ensemble

from comparisons import THREADS, Budget, Row, best_times, extra_bytes, time_once
from treecore import RandomForestClassifier, import_trees


def boosters(X: Any, y: np.ndarray) -> dict[str, Any]:
    from lightgbm import LGBMClassifier
    from xgboost import XGBClassifier

    shared = {"n_estimators": 300, "n_jobs": THREADS}
    return {
        "XGBoost": XGBClassifier(max_depth=6, enable_categorical=True, **shared).fit(X, y),
        "LightGBM": LGBMClassifier(num_leaves=31, verbose=-1, **shared).fit(X, y),
    }


def race(work: str, name: str, target: float, source: Any, peer: Any, X: Any) -> Row:
    """Both predict the probabilities of the source's trees."""
    ours = import_trees(source)
    times = best_times(lambda: ours.predict_proba(X), lambda: peer.predict_proba(X), budget=1.5)
    gaps = [abs(one.predict_proba(X) - source.predict_proba(X)).max() for one in (ours, peer)]
    return Row(work, name, *times, target, "off the source by {:.0e}, {:.0e}".format(*gaps))


def boosters_on_s() -> Iterator[Row]:
    from daal4py.mb import convert_model

    X, y, _, _ = synthetic()
    for (name, model), target in zip(
        boosters(X[:20_000], y[:20_000]).items(), (2.5, 3), strict=True
    ):
        work = f"{name}'s 300 trees, 51200 rows of S"
        yield race(work, "oneDAL", target, model, convert_model(model), X[-51_200:])


def boosters_on_adult() -> Iterator[Row]:
    """oneDAL takes no categories. The peers need a `category` dtype, so both sides get it."""
    X, y = table("adult")
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
    for name, model in boosters(X, np.unique(y, return_inverse=True)[1]).items():
        work = f"{name}'s 300 trees, adult with categories and missing cells"
        yield race(work, name, 4, model, model, X)


def deep_forests() -> Iterator[Row]:
    X, y = classes(80_000, 3)
    X = X.astype(np.float32)
    yield from deep_forest("3 classes, 40000 rows", X[:40_000], y[:40_000], X[40_000:])
    frame, y = table("letter")
    X = ordinal(frame)
    yield from deep_forest("letter, 10000 rows", X[:10_000], y[:10_000], X[10_000:])


def deep_forest(work: str, X: np.ndarray, y: np.ndarray, rows: np.ndarray) -> Iterator[Row]:
    from sklearnex.ensemble import RandomForestClassifier as OneDAL

    ours = RandomForestClassifier(100, random_state=0).fit(X, y)
    work = f"a full-depth forest of 100 trees, {work}"
    peers = [
        kind(100, random_state=0, n_jobs=THREADS).fit(X, y)
        for kind in (ensemble.RandomForestClassifier, OneDAL)
    ]
    own, sklearn, onedal = best_times(
        *(lambda model=model: model.predict(rows) for model in (ours, *peers)), budget=2
    )
    agree = [f"{np.mean(ours.predict(rows) == peer.predict(rows)):.1%} alike" for peer in peers]
    yield Row(work, "scikit-learn", own, sklearn, 5, agree[0])
    yield Row(work, "oneDAL", own, onedal, 1, agree[1])
    copies = (pickle.loads(pickle.dumps(ours)) for _ in range(5))
    first = min(time_once(lambda model=model: model.predict(rows)) for model in copies)
    yield Row("the same, in a new model's first call", "scikit-learn", first, sklearn, 1)


def labels_of_many_classes() -> Iterator[Budget]:
    work = "labels among 1000 classes, 20 trees, 200000 rows"
    ours, X = many_classes(RandomForestClassifier(20, random_state=0))
    peak = extra_bytes(lambda: ours.predict(X)) / 1e6
    yield Budget(
        f"{work}: memory", "a twentieth of rows x classes", peak, 0.4e-3 * len(X), unit="MB"
    )


COMPARISONS = [boosters_on_s, boosters_on_adult, deep_forests, labels_of_many_classes]
