"""Monotonic trees and their layouts beside linear growth, and boosting beside other boosters.

Both sides grow as many trees, with the same limits on leaves, bins and a leaf's rows. Each keeps
its own default rate and penalties, as LogisticBoost's steps have another scale.
"""

import functools
from collections.abc import Iterator
from typing import Any

from benchmarks.datasets import synthetic, table
from benchmarks.hyperbolic import random_tree
from sklearn.ensemble import HistGradientBoostingClassifier

from comparisons import THREADS, Budget, Row, best_times
from comparisons.cart import quarter_of_s, split
from treecore.cart import LogisticBoostClassifier
from treecore.hyperbolic import embed

BINNED: dict[str, Any] = {"max_leaf_nodes": 31, "max_bins": 255, "min_samples_leaf": 20}


def linear_layout() -> Iterator[Budget]:
    for shape, layout in (("balanced", "cones"), ("chain", "cones"), ("balanced", "sarkar")):
        calls = [
            functools.partial(embed, random_tree(n_nodes, shape), layout=layout)
            for n_nodes in (100_000, 1_000_000)
        ]
        small, large = best_times(*calls, budget=1)
        yield Budget(
            f"monotonic tree and {layout} layout, {shape} tree of 1e6 nodes",
            "15 times that of 1e5 nodes",
            large,
            15 * small,
            quality=f"{calls[1]().model.node_count} nodes kept",
        )


def race(work: str, name: str, target: float, ours: Any, peer: Any, data: Any) -> Row:
    X, y, *test = data
    times = best_times(lambda: ours.fit(X, y), lambda: peer.fit(X, y), budget=2)
    quality = f"accuracy {ours.score(*test):.3f}, {peer.score(*test):.3f}"
    return Row(f"LogisticBoost, {work}", name, *times, target, quality)


def race_binned(name: str, peer: Any) -> Iterator[Row]:
    """Every library takes adult's text as pandas categories."""
    frame, y = table("adult")
    frame = frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), "category"))
    ours = LogisticBoostClassifier(300, n_jobs=THREADS, **BINNED)
    for rows, data in (("50000 rows of S", quarter_of_s()), ("adult", split(frame, y))):
        yield race(f"300 trees of 31 leaves, 255 bins, {rows}", name, 1 / 1.5, ours, peer, data)


def boost_lightgbm() -> Iterator[Row]:
    from lightgbm import LGBMClassifier

    options = {"num_leaves": 31, "max_bin": 255, "min_child_samples": 20}
    peer = LGBMClassifier(n_estimators=300, n_jobs=THREADS, verbose=-1, **options)
    return race_binned("LightGBM", peer)


def boost_scikit_learn() -> Iterator[Row]:
    peer = HistGradientBoostingClassifier(max_iter=300, early_stopping=False, **BINNED)
    return race_binned("scikit-learn's histogram boosting", peer)


def boost_xgboost() -> Iterator[Row]:
    """XGBoost's exact trees grow level by level, so the limit is on their depth."""
    from xgboost import XGBClassifier

    X, y, *test = synthetic()
    ours = LogisticBoostClassifier(100, max_leaf_nodes=None, max_depth=6, n_jobs=THREADS)
    peer = XGBClassifier(n_estimators=100, max_depth=6, tree_method="exact", n_jobs=THREADS)
    work, data = "100 exact trees of depth 6, 10000 rows of S", (X[:10_000], y[:10_000], *test)
    yield race(work, "XGBoost `exact`", 1, ours, peer, data)


COMPARISONS = [linear_layout, boost_lightgbm, boost_scikit_learn, boost_xgboost]
