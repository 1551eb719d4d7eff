"""The preconditioner's low-rank factor, in blocks of rows that never leave their workers.

A task changes none of its inputs, so a block grows as a list of panels, one for each round of
pivots. Only the pivots' own rows, and one Gram matrix a block, ever travel.
"""

import math
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
from distributed import Future

from treecore._core.memory import check_memory
from treecore.distributed._blocks import RowBlocks
from treecore.distributed._cluster import FAN_IN, add, merge_all
from treecore.ntk import (
    LEAST_RANK,
    Kernel,
    Pivots,
    default_rank,
    matmul,
    row_squares,
    scaled_gram,
    split_like,
)

# Dask starts to move results to disk at 60% of a worker's limit.
_USUAL_SHARE = 0.5


class BlockFactor:
    """A `Factor` on a cluster, where a worker already holds up to ``used_bytes``."""

    def __init__(self, kernel: Kernel, X: RowBlocks, rank: int | None, used_bytes: float) -> None:
        cluster, n_rows = X.cluster, len(X)
        if rank is None:
            rank = default_rank(n_rows, len(set(cluster.slots)))
            room = _USUAL_SHARE * cluster.memory_limit() - used_bytes
            while rank > LEAST_RANK and _worker_bytes(X, rank) > room:
                rank = max(int(0.9 * rank), LEAST_RANK)
        self.kernel, self.rank = kernel, min(rank, n_rows)
        what = f"A factor of rank {self.rank} for {n_rows} rows"
        cluster.check_memory(
            used_bytes + _worker_bytes(X, self.rank), what, "Lower n_components, or add workers."
        )
        check_memory(8 * 6 * self.rank**2, what, "Lower n_components.")
        self._cluster = cluster
        self._X = X.recut(_count_blocks(X, self.rank))
        self._panels: list[list[Future]] = [[] for _ in self._X.blocks]

    def take(self, rows: np.ndarray) -> Pivots:
        rising, places = np.unique(rows, return_inverse=True)
        starts, submit = self._X.starts, self._cluster.submit
        owns = np.split(rising, np.searchsorted(rising, starts[1:-1]))
        futures = [
            submit(_take_rows, self._X.blocks[i], self._panels[i], own - starts[i], slot=i)
            for i, own in enumerate(owns)
            if len(own)
        ]
        joined = np.concatenate(self._cluster.gather(futures))[places]
        return Pivots(*map(np.ascontiguousarray, np.hsplit(joined, [self._X.n_columns])))

    def extend(self, pivots: Pivots, solver: np.ndarray) -> np.ndarray:
        submit, squares = self._cluster.submit, []
        step = self._cluster.hold((self.kernel, pivots, solver))
        for i, (X, panels) in enumerate(zip(self._X.blocks, self._panels, strict=True)):
            panels.append(submit(_new_panel, step, X, list(panels), slot=i))
            squares.append(submit(row_squares, panels[-1], slot=i))
        return np.concatenate(self._cluster.gather(squares))

    def gram(self, scale: np.ndarray) -> np.ndarray:
        grams = self._on_blocks(scaled_gram, lambda span: (scale[span], 1))
        # What Dask returns may be read-only.
        return np.array(merge_all(add, grams, self._cluster.submit).result())

    def project(self, vectors: np.ndarray) -> np.ndarray:
        return add(*self._cluster.gather(self._on_blocks(_project, lambda span: (vectors[span],))))

    def expand(self, vectors: np.ndarray) -> np.ndarray:
        return np.concatenate(self._cluster.gather(self._on_blocks(_expand, lambda _: (vectors,))))

    def _on_blocks(
        self, task: Callable[..., np.ndarray], arguments: Callable[[slice], tuple[Any, ...]]
    ) -> list[Future]:
        return [
            self._cluster.submit(task, self._panels[i], *arguments(span), slot=i)
            for i, span in self._X.spans()
        ]


def _count_blocks(X: RowBlocks, rank: int) -> int:
    """One a slot, unless the blocks' Gram matrices would then outweigh the factor."""
    return min(len(X.cluster.slots), len(X) // rank)


def _worker_bytes(X: RowBlocks, rank: int) -> float:
    """The busiest worker's blocks, their Gram matrices, and those that it gets to merge."""
    n_blocks = _count_blocks(X, min(rank, len(X)))
    n_own = max(Counter(X.cluster.slots[:n_blocks]).values())
    n_grams = min(n_own + FAN_IN, n_blocks + 1)
    return 8 * rank * (n_own * math.ceil(len(X) / n_blocks) + n_grams * rank)


def _take_rows(X: np.ndarray, panels: list[np.ndarray], rows: np.ndarray) -> np.ndarray:
    return np.hstack([part[rows] for part in (X, *panels)])


def _new_panel(
    step: tuple[Kernel, Pivots, np.ndarray], X: np.ndarray, panels: list[np.ndarray]
) -> np.ndarray:
    kernel, pivots, solver = step
    return matmul(pivots.missed_columns(kernel.prepare(X, 1), panels), solver, 1)


def _project(panels: list[np.ndarray], vectors: np.ndarray) -> np.ndarray:
    return np.concatenate([matmul(panel.T, vectors, 1) for panel in panels])


def _expand(panels: list[np.ndarray], vectors: np.ndarray) -> np.ndarray:
    product = np.zeros((len(panels[0]), vectors.shape[1]))
    for panel, own in zip(panels, split_like(panels, vectors), strict=True):
        matmul(panel, own, 1, add_to=product)
    return product
