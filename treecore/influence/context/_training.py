"""CART's training, with context CART's search joined to its builder."""

import math
from typing import Any

import numpy as np
from scipy import sparse

from treecore._core.memory import check_memory
from treecore._core.options import check_int
from treecore._core.tables import Matrix
from treecore._ext.influence._context import ContextSearch
from treecore.cart import Training

# For each row and output: the sweep's items and steps, and the node's own arrays.
_BYTES_PER_ROW = 200
# For each class: the tables of eight pairs, if the context is a category of very many levels.
_BYTES_PER_CHANNEL = 256 * 72 * 8


class ContextTraining(Training):
    def __init__(self, model: Any, X: Matrix, *args: Any, **kwargs: Any) -> None:
        self.order = check_int("order", model.order, 0, 2)
        if sparse.issparse(X) and self.order:
            # Pairs of features cost more than their zeros would.
            check_memory(
                20 * math.prod(X.shape),
                "Context CART, which makes X dense,",
                "Select features first, or use order=0.",
            )
            X = X.toarray()
        super().__init__(model, X, *args, **kwargs)

    def work(self, *, worst: bool = False) -> float:
        n_channels = self.n_outputs * max(self.n_classes - 1, 1)
        # In scans of one feature by CART, for each feature that is drawn.
        scans = 1.0
        if self.order:
            scans += self.n_features * (2 / self.max_features + n_channels / 16)
        if self.order == 2:
            scans += self.n_features**2 * n_channels / 200
        return super().work(worst=worst) * scans

    def check_memory(self, n_threads: int, n_trees: int = 1) -> None:
        super().check_memory(n_threads, n_trees)
        if not self.order:
            return
        has_many_levels = np.max(self.n_levels) > 8
        per_channel = _BYTES_PER_CHANNEL if has_many_levels else _BYTES_PER_CHANNEL / 20
        each = (
            self.n_rows * (_BYTES_PER_ROW * self.n_outputs + 2 * self.n_features)
            + per_channel * self.n_outputs * (self.n_classes + 1)
            + 16 * self.n_features**2 * (self.order == 2)
        )
        check_memory(
            12 * self.n_cells + n_threads * each,
            f"Context CART of order {self.order} on {self.n_rows:,} rows of {self.n_features:,} "
            "features",
            "Use fewer rows or features, a lower order, or a smaller n_jobs.",
        )

    def extra_search(self) -> ContextSearch | None:
        return ContextSearch(self.order) if self.order else None
