"""GridCART and context CART beside scikit-learn's tree."""

import time
from collections.abc import Iterator

from benchmarks.influence import parity
from sklearn.tree import DecisionTreeClassifier

from comparisons import Row, best_time, best_times
from treecore.influence import ContextCARTClassifier, GridCARTClassifier


def grid_cart() -> Iterator[Row]:
    X, y = parity(1_000_000, 4)
    test = parity(50_000, 4, seed=1)
    ours = GridCARTClassifier(n_bins=10, max_leaf_nodes=64)
    peer = DecisionTreeClassifier(max_leaf_nodes=64, random_state=0)
    our_time = best_time(lambda: ours.fit(X, y))
    # One run: it takes many seconds, so noise is a small part of it.
    start = time.perf_counter()
    peer.fit(X, y)
    peer_time = time.perf_counter() - start
    yield Row(
        "GridCART, 4-parity, 1e6 x 4, 10 bins, 64 leaves",
        "scikit-learn tree",
        our_time,
        peer_time,
        target=100,
        quality=f"accuracy {ours.score(*test):.3f}, {peer.score(*test):.3f}",
    )


def context_cart() -> Iterator[Row]:
    X, y = parity(4000, 50, order=2, noise=0.1)
    test = parity(10_000, 50, seed=1, order=2, noise=0)
    ours = ContextCARTClassifier(max_leaf_nodes=4)
    peer = DecisionTreeClassifier(max_leaf_nodes=4, random_state=0)
    yield Row(
        "context CART order 1, XOR, 4000 x 50, 4 leaves",
        "scikit-learn tree",
        *best_times(lambda: ours.fit(X, y), lambda: peer.fit(X, y)),
        target=1,
        quality=f"accuracy {ours.score(*test):.3f}, {peer.score(*test):.3f}",
    )


COMPARISONS = [grid_cart, context_cart]
