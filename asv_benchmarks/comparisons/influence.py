"""GridCART and context CART beside our own CART, which is what a user would fit in their place.

A ratio below 1 is the price of the gain in accuracy.
"""

from collections.abc import Iterator
from typing import Any

from benchmarks.influence import parity

from comparisons import Row, best_times
from treecore import CARTClassifier
from treecore.influence import ContextCARTClassifier, GridCARTClassifier


def race(work: str, name: str, target: float, models: list[Any], train: Any, test: Any) -> Row:
    ours, cart = models
    times = best_times(lambda: ours.fit(*train), lambda: cart.fit(*train), budget=1)
    return Row(
        work, name, *times, target, f"accuracy {ours.score(*test):.3f}, {cart.score(*test):.3f}"
    )


def grid_cart() -> Iterator[Row]:
    models = [
        GridCARTClassifier(n_bins=10, max_leaf_nodes=64),
        CARTClassifier(max_bins=10, max_leaf_nodes=64),
    ]
    work = "GridCART, 4-parity, 1e6 x 4, 10 bins, 64 leaves"
    yield race(
        work, "our CART, 10 bins", 1, models, parity(1_000_000, 4), parity(50_000, 4, seed=1)
    )


def context_cart() -> Iterator[Row]:
    train = parity(4000, 50, order=2, noise=0.1)
    test = parity(10_000, 50, seed=1, order=2, noise=0)
    models = [ContextCARTClassifier(max_leaf_nodes=4), CARTClassifier(max_leaf_nodes=4)]
    yield race(
        "context CART order 1, XOR, 4000 x 50, 4 leaves", "our CART", 0.1, models, train, test
    )


COMPARISONS = [grid_cart, context_cart]
