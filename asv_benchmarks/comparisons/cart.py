"""CART and forests beside scikit-learn, XGBoost and oneDAL."""

import pickle
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from benchmarks.datasets import ordinal, sparse_table, synthetic, table, with_gaps
from sklearn import ensemble
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import treecore
from comparisons import THREADS, Row, best_times, extra_bytes
from treecore import CARTClassifier, CARTRegressor, RandomForestClassifier

SKLEARN = "scikit-learn"


def race(work: str, name: str, target: float, ours: Any, peer: Any, data: Any, **fit: Any) -> Row:
    """``data`` is (X, y, X_test, y_test). The peer gets a frame's text as ordinal codes."""
    X, y, X_test, y_test = data
    coded, coded_test = (ordinal(X), ordinal(X_test, X)) if hasattr(X, "columns") else (X, X_test)
    times = best_times(lambda: ours.fit(X, y, **fit), lambda: peer.fit(coded, y, **fit), budget=2)
    scores = f"score {ours.score(X_test, y_test):.3f}, {peer.score(coded_test, y_test):.3f}"
    return Row(work, name, *times, target, scores)


def race_trees(work: str, target: float, data: Any, weights: Any = None, **options: Any) -> Row:
    regression = data[1].dtype.kind == "f"
    ours = (CARTRegressor if regression else CARTClassifier)(**options)
    peer = (DecisionTreeRegressor if regression else DecisionTreeClassifier)(random_state=0)
    peer.set_params(**options)
    return race(f"CART, {work}", SKLEARN, target, ours, peer, data, sample_weight=weights)


def split(X: Any, y: np.ndarray) -> tuple[Any, ...]:
    n = len(y) * 4 // 5
    return X[:n], y[:n], X[n:], y[n:]


def quarter_of_s() -> tuple[np.ndarray, ...]:
    X, y, *test = synthetic()
    return X[:50_000], y[:50_000], *test


def trees_on_s() -> Iterator[Row]:
    yield race_trees("S, full depth", 20, synthetic())
    yield race_trees("S, depth 8", 20, synthetic(), max_depth=8)


def tree_beside_xgboost() -> Iterator[Row]:
    from xgboost import XGBClassifier

    peer = XGBClassifier(n_estimators=1, max_depth=8, tree_method="exact", n_jobs=THREADS)
    ours = CARTClassifier(max_depth=8)
    yield race("CART, S, depth 8", "XGBoost `exact`", 3, ours, peer, synthetic())


def trees_on_tables() -> Iterator[Row]:
    for name, target in (("magic", 10), ("casp", 10), ("letter", 4)):
        frame, y = table(name)
        yield race_trees(f"{name}, float64", target, split(ordinal(frame), y))
    yield race_trees("adult, a frame with text", 4, split(*table("adult")))
    frame, y = table("casp")
    yield race_trees(
        "casp, absolute error", 4, split(ordinal(frame), y), criterion="absolute_error"
    )


def trees_with_options() -> Iterator[Row]:
    X, y, X_test, y_test = data = quarter_of_s()
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    yield race_trees("50000 rows of S, weights", 4, data, weights)
    yield race_trees("50000 rows of S, 20% NaN", 4, (with_gaps(X), y, with_gaps(X_test), y_test))
    X, y = sparse_table()
    work = "sparse 100000 x 50000 at 0.1%, depth 20"
    yield race_trees(work, 1, (X, y, X, y), max_depth=20)
    peak = extra_bytes(lambda: CARTClassifier(max_depth=20).fit(X, y))
    yield Row(f"CART, {work}: memory", "the limit", peak / 1e6, 1000, 1, unit="MB")


def tree_memory() -> Iterator[Row]:
    X, y, _, _ = synthetic()
    peak = extra_bytes(lambda: CARTClassifier().fit(X, y))
    yield Row("CART, S: memory", "3 float64 copies of X", peak / 1e6, 24e-6 * X.size, 1, unit="MB")


def forests() -> Iterator[Row]:
    data = quarter_of_s()
    X_test = data[2]
    ours = RandomForestClassifier(50, random_state=0)
    peer = ensemble.RandomForestClassifier(50, random_state=0, n_jobs=THREADS)
    yield race("forest, 50 trees, 50000 rows of S", SKLEARN, 4, ours, peer, data)
    times = best_times(lambda: ours.predict(X_test), lambda: peer.predict(X_test))
    yield Row("it predicts 50000 rows", SKLEARN, *times, 3)
    peer.set_params(n_jobs=1)
    times = best_times(
        lambda: ours.predict(X_test[:1]), lambda: peer.predict(X_test[:1]), budget=0.5
    )
    yield Row("it predicts one row", f"{SKLEARN}, `n_jobs=1`", *times, 10)
    yield from sizes("its size", ours, peer, 2)
    alone = clone(ours).set_params(n_jobs=1)
    times = best_times(lambda: ours.fit(*data[:2]), lambda: alone.fit(*data[:2]), budget=5)
    yield Row("its fit on 2 threads", "treecore on 1", *times, 1.6)


def forest_of_many_classes() -> Iterator[Row]:
    X, y = make_classification(20_000, 28, n_informative=14, n_classes=100, random_state=0)
    ours = RandomForestClassifier(10, random_state=0).fit(X, y)
    peer = ensemble.RandomForestClassifier(10, random_state=0, n_jobs=THREADS).fit(X, y)
    yield from sizes("size of a forest of 100 classes", ours, peer, 10)


def sizes(work: str, ours: Any, peer: Any, target: float) -> Iterator[Row]:
    """A pickle holds either forest's arrays as they lie in memory."""
    our_size, peer_size = (len(pickle.dumps(model)) / 1e6 for model in (ours, peer))
    yield Row(f"{work} in memory", SKLEARN, our_size, peer_size, target, unit="MB")
    with tempfile.TemporaryDirectory() as folder:
        treecore.save(ours, path := Path(folder) / "forest")
        on_disk = path.stat().st_size / 1e6
    yield Row(f"{work} on disk", f"{SKLEARN}, pickled", on_disk, peer_size, target, unit="MB")


def binned_forest() -> Iterator[Row]:
    from sklearnex.ensemble import RandomForestClassifier as OneDAL

    ours = RandomForestClassifier(50, max_bins=255, random_state=0)
    peer = OneDAL(50, max_bins=255, random_state=0, n_jobs=THREADS)
    yield race(
        "forest, 50 trees, 50000 rows of S, 255 bins", "oneDAL", 1, ours, peer, quarter_of_s()
    )


COMPARISONS = [
    trees_on_s,
    tree_beside_xgboost,
    trees_on_tables,
    trees_with_options,
    tree_memory,
    forests,
    forest_of_many_classes,
    binned_forest,
]
