"""The rows that each tree of a forest gets, and threads that work tree by tree."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np

from treecore._core.alerts import warn
from treecore._core.jobs import Workers
from treecore._core.options import check_flag, check_int, check_real, is_int
from treecore._core.targets import scale_weights
from treecore._ext._runtime import Monitor
from treecore._ext.cart._bagging import Bootstrap, derive_seed
from treecore._ext.cart._cart import Grower
from treecore.cart._options import balanced_weights
from treecore.cart._training import Training
from treecore.tree._packed import narrow
from treecore.tree._tree import Tree

S = TypeVar("S")
T = TypeVar("T")
# A tree's rows, leaf after leaf, and their weights.
Bag = tuple[np.ndarray, np.ndarray]

# The key of a tree's stream for drawing rows. The builder derives its own with other keys.
_BAG_STREAM = 2**40
_MOST_DRAWS = 2**40


class Bags:
    def __init__(self, forest: Any, training: Training, *, balance_each: bool) -> None:
        self._training = training
        self._balance_each = balance_each
        self._bootstrap: Bootstrap | None = None
        if check_flag("bootstrap", forest.bootstrap):
            self._bootstrap = _new_bootstrap(training)
            self._n_draws = _count_draws(forest.max_samples, training)
        elif forest.max_samples is not None or forest.oob_score:
            option = "oob_score" if forest.oob_score else "max_samples"
            raise ValueError(f"{option} needs bootstrap=True, got bootstrap=False.")

    def weights(self, tree_seed: int, monitor: Monitor) -> np.ndarray | None:
        """Each row's weight in the tree with this seed: 0 if it is out of the bag."""
        if self._bootstrap is None:
            return self._training.weights
        counts = self._bootstrap.counts(self._n_draws, derive_seed(tree_seed, _BAG_STREAM), monitor)
        if self._balance_each:
            counts *= balanced_weights(self._training.targets, counts)
        return counts

    def grow(
        self, grower: Grower, seed: int, monitor: Monitor, *, keep: bool
    ) -> tuple[Tree, list[Bag]]:
        """The tree with this seed, and its bag if that is to be kept."""
        weights = self.weights(seed, monitor)
        tree = self._training.grow(grower, weights, seed, monitor)
        if not keep:
            return tree, []
        rows = grower.rows_by_leaf(int(tree._leaf_sizes().sum(dtype=np.int64)))
        if self._bootstrap is None:
            weights = scale_weights(weights)[0]
        weights = np.ones(len(rows)) if weights is None else weights[rows]
        return tree, [(narrow(rows), narrow(weights))]

    def __getstate__(self) -> dict[str, Any]:
        """Dask sends bags to its workers, and each builds the compiled sampler again."""
        return vars(self) | {"_bootstrap": self._bootstrap is not None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._bootstrap = _new_bootstrap(self._training) if state["_bootstrap"] else None


def _new_bootstrap(training: Training) -> Bootstrap:
    return Bootstrap(training.n_rows, scale_weights(training.weights)[0])


def _count_draws(max_samples: Any, training: Training) -> int:
    if max_samples is None:
        return training.n_rows
    if is_int(max_samples):
        return check_int("max_samples", max_samples, 1, _MOST_DRAWS)
    share = check_real("max_samples", max_samples, 0, above=True, alternatives="an integer or None")
    total = training.n_rows if training.weights is None else float(training.weights.sum())
    n_draws = max(int(min(share * total, _MOST_DRAWS + 1)), 1)
    origin = f"max_samples={max_samples} of a total weight of {total:g}"
    if n_draws > _MOST_DRAWS:
        raise ValueError(f"{origin} is too many draws. Give max_samples as an integer.")
    if n_draws < min(10, share * training.n_rows / 2):
        warn(f"{origin} is only {n_draws} row(s). Give it as an integer.")
    return n_draws


def map_trees(task: Callable[[S], T], items: Iterable[S], n_threads: int) -> Iterator[T]:
    """``map`` on threads, in order, and only a little ahead of the consumer."""
    if n_threads == 1:
        yield from map(task, items)
        return
    with Workers(n_threads) as pool:
        submitted = (pool.submit(task, item) for item in items)
        running = deque(itertools.islice(submitted, 4 * n_threads))
        while running:
            yield running.popleft().result()
            running.extend(itertools.islice(submitted, 1))
