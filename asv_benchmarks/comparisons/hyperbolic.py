"""Monotonic trees and their layouts beside linear growth, and boosting beside scikit-learn's."""

import functools
import time
from collections.abc import Iterator

from benchmarks.datasets import synthetic
from benchmarks.hyperbolic import random_tree
from sklearn.ensemble import GradientBoostingClassifier

from comparisons import THREADS, Row, best_time, best_times
from treecore.cart import LogisticBoostClassifier
from treecore.hyperbolic import embed


def linear_layout() -> Iterator[Row]:
    for shape, layout in (("balanced", "cones"), ("chain", "cones"), ("balanced", "sarkar")):
        calls = [
            functools.partial(embed, random_tree(n_nodes, shape), layout=layout)
            for n_nodes in (100_000, 1_000_000)
        ]
        small, large = best_times(*calls, budget=1)
        yield Row(
            f"monotonic tree and {layout} layout, {shape} tree of 1e6 nodes",
            "15 times that of 1e5 nodes",
            large,
            15 * small,
            target=1,
            quality=f"{calls[1]().model.node_count} nodes kept",
        )


def logistic_boost() -> Iterator[Row]:
    X, y, *test = synthetic()
    X, y = X[:10_000], y[:10_000]
    ours = LogisticBoostClassifier(50, max_leaf_nodes=32, n_jobs=THREADS)
    peer = GradientBoostingClassifier(n_estimators=50, max_leaf_nodes=32, max_depth=None)
    our_time = best_time(lambda: ours.fit(X, y), budget=1)
    start = time.perf_counter()
    peer.fit(X, y)
    yield Row(
        "LogisticBoost, 50 exact trees of 32 leaves, 10000 rows of S",
        "scikit-learn gradient boosting",
        our_time,
        time.perf_counter() - start,
        target=1,
        quality=f"accuracy {ours.score(*test):.3f}, {peer.score(*test):.3f}",
    )


COMPARISONS = [linear_layout, logistic_boost]
