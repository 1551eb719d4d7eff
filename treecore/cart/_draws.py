"""How a forest's trees drew their rows, kept so that any bag can be drawn again."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np

from treecore._core.estimator import expect_array
from treecore._core.jobs import Job
from treecore._core.memory import check_memory
from treecore._core.options import check_int
from treecore._core.state import Stored, stored_as
from treecore._core.targets import scale_weights
from treecore._ext._runtime import Monitor
from treecore._ext.cart._cart import Bootstrap, derive_seed
from treecore.cart._training import Training
from treecore.tree import COUNT_TYPES, narrow

MOST_DRAWS = 2**40
# The key of a tree's stream for drawing rows. The builder uses other keys.
_BAG_STREAM = 2**40
_DRAW_WORK = 20


@stored_as("Draws")
@dataclass(frozen=True, eq=False)
class Draws(Stored):
    """Each tree of one fit made ``n_draws`` from ``n_rows``, or took them all if that is None.

    ``weights`` are those of all rows, zeros included, or None if every row was as likely.
    """

    n_rows: int
    n_draws: int | None
    weights: np.ndarray | None

    def __post_init__(self) -> None:
        check_int("A forest's number of rows", self.n_rows, 1, 2**31 - 1)
        if self.n_draws is not None:
            check_int("A forest's number of draws", self.n_draws, 1, MOST_DRAWS)
        if self.weights is not None:
            weights = expect_array("A forest's weights", self.weights, COUNT_TYPES, (self.n_rows,))
            if not (weights.min() >= 0 and 0 < weights.max() < np.inf):
                raise ValueError("A forest's weights must be finite, not negative and not all 0.")
            weights.flags.writeable = False

    @classmethod
    def of(cls, training: Training, n_draws: int | None) -> Self:
        kept, weights = training.kept, training.weights
        if n_draws is None or weights is None or (kept.all() and np.ptp(weights) == 0):
            return cls(len(kept), n_draws, None)
        of_all = np.zeros(len(kept))
        of_all[kept] = weights
        return cls(len(kept), n_draws, narrow(of_all))

    def sampler(self) -> tuple[np.ndarray, Bootstrap]:
        """The rows of positive weight, and what draws places among them."""
        if self.weights is None:
            return np.arange(self.n_rows, dtype=np.int32), Bootstrap(self.n_rows, None)
        rows = np.flatnonzero(self.weights).astype(np.int32)
        return rows, make_bootstrap(len(rows), self.weights[rows].astype(np.float64))


def make_bootstrap(n_rows: int, weights: np.ndarray | None) -> Bootstrap:
    return Bootstrap(n_rows, scale_weights(weights)[0])


def draw_counts(bootstrap: Bootstrap, n_draws: int, tree_seed: int, monitor: Monitor) -> np.ndarray:
    """How often the tree with this seed draws each row."""
    return bootstrap.counts(n_draws, derive_seed(tree_seed, _BAG_STREAM), monitor)


def draw_again(trees: Sequence[tuple[Draws, int, int]]) -> list[np.ndarray]:
    """The rows that each tree drew, from its `Draws`, its seed and its number of distinct rows."""
    n_entries = sum(draws.n_draws or draws.n_rows for draws, _, _ in trees)
    widest = max((draws.n_rows for draws, _, _ in trees), default=0)
    check_memory(4 * n_entries + 48 * widest, "estimators_samples_", "Fit fewer trees or rows.")
    sampler_of = lru_cache(maxsize=1)(Draws.sampler)

    def draw_all(_: int, monitor: Monitor) -> list[np.ndarray]:
        samples = []
        for index, (draws, seed, n_distinct) in enumerate(trees):
            sample, bootstrap = sampler_of(draws)
            if draws.n_draws is None:
                samples.append(sample.copy())
                continue
            counts = draw_counts(bootstrap, draws.n_draws, seed, monitor)
            monitor.check()
            if np.count_nonzero(counts) != n_distinct:
                raise ValueError(
                    f"The rows of tree {index} cannot be drawn again: its tree_, random_state or "
                    "forest_key has changed since fit."
                )
            samples.append(sample.repeat(counts.astype(np.intp)))
        return samples

    return Job(_DRAW_WORK * (n_entries + widest * len(trees))).run(draw_all)
