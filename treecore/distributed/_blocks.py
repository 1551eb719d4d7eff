"""A table that stays on the workers, as blocks of rows encoded for a kernel."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from distributed import Future

from treecore.distributed._cluster import Cluster


@dataclass(frozen=True)
class RowBlocks:
    """Block i has the rows from ``starts[i]`` to ``starts[i + 1]``, and belongs to slot i."""

    cluster: Cluster
    blocks: list[Future]
    starts: np.ndarray
    n_columns: int

    def __len__(self) -> int:
        return int(self.starts[-1])

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        """Fetch the rows of a mask, or of indices in any order."""
        if rows.dtype == bool:
            rows = np.flatnonzero(rows)
        rising, places = np.unique(rows, return_inverse=True)
        return self.select(rising).collect()[places]

    def select(self, rising: np.ndarray) -> Self:
        """Some of the rows, still on the workers."""
        starts = np.searchsorted(rising, self.starts)
        blocks = []
        for i, rows in enumerate(np.split(rising, starts[1:-1])):
            block = self.blocks[i]
            if len(rows) < self.starts[i + 1] - self.starts[i]:
                block = self.cluster.submit(np.take, block, rows - self.starts[i], 0)
            blocks.append(block)
        return replace(self, blocks=blocks, starts=starts)

    def recut(self, n_blocks: int) -> Self:
        """The same rows in equal blocks. They pass straight from worker to worker."""
        starts, blocks = np.arange(n_blocks + 1) * len(self) // n_blocks, []
        for slot, (start, stop) in enumerate(itertools.pairwise(starts)):
            first = int(np.searchsorted(self.starts, start, "right")) - 1
            pieces = [
                self.cluster.submit(_cut, self.blocks[i], start, stop, self.starts[i], slot=i)
                for i in range(first, int(np.searchsorted(self.starts, stop)))
            ]
            blocks.append(self.cluster.submit(np.concatenate, pieces, slot=slot))
        self.cluster.wait(blocks)
        return replace(self, blocks=blocks, starts=starts)

    def collect(self) -> np.ndarray:
        return np.concatenate(self.cluster.gather(self.blocks))

    def map(self, task: Callable[..., np.ndarray], *args: Any) -> np.ndarray:
        """``task(rows, *args)`` of all blocks that have rows, joined on the client."""
        submit = self.cluster.submit
        futures = [submit(task, self.blocks[i], *args, slot=i) for i, _ in self.spans()]
        return np.concatenate(self.cluster.gather(futures))

    def spans(self) -> list[tuple[int, slice]]:
        """The number and the rows of each block that has any."""
        bounds = enumerate(zip(self.starts[:-1], self.starts[1:], strict=True))
        return [(i, slice(start, stop)) for i, (start, stop) in bounds if start < stop]


def _cut(block: np.ndarray, start: int, stop: int, offset: int) -> np.ndarray:
    return block[max(start - offset, 0) : stop - offset]
