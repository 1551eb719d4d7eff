"""About the nanoseconds that each tree's attributions take by each method, to choose among them.

Tables cost 2^m answers for a leaf with m features on its path, and then very little for a row.
"""

import numpy as np

from treecore._ext.explain import _explain
from treecore.explain._model import Model
from treecore.explain._sums import BATCH_BYTES


class Costs:
    def __init__(self, model: Model, with_pairs: bool) -> None:
        self._model, self._with_pairs = model, with_pairs
        self._widths = np.array([tree.width for tree in model.trees])
        self.most_slots = model.by_tree(model.leaf_slots, np.maximum)
        # Costs are worked out for each m, and longer paths are counted as the longest of these.
        self._m = m = np.arange(min(model.paths.most_slots, 40) + 1.0)
        trees = np.arange(len(model.trees)).repeat(model.n_leaves)
        places = trees * len(m) + model.leaf_slots.clip(max=len(m) - 1)
        self._leaves = np.bincount(places, minlength=len(model.trees) * len(m)).reshape(-1, len(m))
        self._terms = m * (m + 1) / 2 if with_pairs else m
        self.table_bytes = 12 * (self._widths * self._sum(2**m * self._terms) + self._sum(4 * 2**m))

    def of_quadrature(self, n_points: np.ndarray) -> np.ndarray:
        model = self._model
        a_point = 0.2 + 0.2 * model.leaf_widths * (1 + self._with_pairs * self.most_slots / 3)
        return model.n_leaves * (model.n_rows + 16) * (0.5 + n_points * a_point)

    def of_tables(self, n_others: int | None) -> np.ndarray:
        """Against so many background rows, or by the weights. Infinite if they cannot be had."""
        n_rows, m = self._model.n_rows, self._m
        learning = self._sum(2**m * self._answering(n_others or np.inf) + (n_others or 0) / 3)
        adding = n_rows * (0.3 * self._model.n_leaves + self._widths * self._sum(self._terms / 12))
        fit = (self.most_slots <= _explain.MOST_TABLE_SLOTS) & (self.table_bytes <= BATCH_BYTES)
        return np.where(fit, learning + self.table_bytes / 3 + adding, np.inf)

    def of_lists(self, n_others: int) -> np.ndarray:
        n_rows, m = self._model.n_rows, self._m
        answering = np.minimum(2**m, n_rows / 4 + 1) * self._answering(n_others)
        adding = n_rows * self._model.leaf_widths * self._sum(self._terms / 4)
        return self._sum(answering + 3 * (n_rows + n_others)) + adding

    def _answering(self, n_others: float) -> np.ndarray:
        """One pattern scans the background's, and about (3/4)^m of them are disjoint from it."""
        m = self._m
        scanning = np.minimum(2**m, n_others) * (0.05 + 0.75**m * (2 + self._with_pairs * 2 * m))
        return 15 + self._with_pairs * 2 * m**2 + scanning

    def _sum(self, by_slots: np.ndarray) -> np.ndarray:
        """Over each tree's leaves. Not by BLAS, whose threads could tip a choice."""
        return (self._leaves * by_slots).sum(axis=1)
