"""A table that stays on the workers, as blocks of rows encoded for a kernel."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from distributed import Future
from scipy import sparse

from treecore._core.tables import (
    Column,
    Encoder,
    Schema,
    measure_columns,
    read_table,
    weighted_moments,
)
from treecore.distributed._cluster import Cluster, call, constant
from treecore.distributed._partitions import Partition, on_partition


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


def encode_rows(
    cluster: Cluster,
    partitions: list[Partition],
    schema: Schema,
    weights: list[np.ndarray],
    learn: Callable[[list[Column]], Encoder],
) -> tuple[RowBlocks, Encoder]:
    """Read each partition's rows of positive weight, learn an encoder from all, and apply it."""
    shared, matrices, measures, counts = constant(schema), [], [], []
    for partition, own in zip(partitions, weights, strict=True):
        if n_rows := np.count_nonzero(own):
            # Equal weights need not travel.
            sent = None if (own == 1).all() else constant(own)
            matrices.append(on_partition(_read_matrix, partition, shared, sent))
            measures.append(call(_measure_matrix, matrices[-1], shared, sent))
            counts.append(n_rows)
    started = cluster.start(matrices + measures)
    measured = cluster.gather(started[len(counts) :])
    encoder = learn([_merge_column(parts) for parts in zip(*measured, strict=True)])
    held = cluster.hold(encoder)
    blocks = [
        cluster.submit(Encoder.transform, held, matrix, slot=i)
        for i, matrix in enumerate(started[: len(counts)])
    ]
    return RowBlocks(cluster, blocks, np.cumsum([0, *counts]), encoder.n_features), encoder


def _cut(block: np.ndarray, start: int, stop: int, offset: int) -> np.ndarray:
    return block[max(start - offset, 0) : stop - offset]


def _read_matrix(partition: Partition, schema: Schema, weights: np.ndarray | None) -> np.ndarray:
    matrix = read_table(partition.X, schema, "The kernel")
    matrix = matrix.toarray() if sparse.issparse(matrix) else matrix
    return matrix if weights is None or weights.all() else matrix[weights > 0]


def _measure_matrix(matrix: np.ndarray, schema: Schema, weights: np.ndarray | None) -> list[Column]:
    positive = np.ones(len(matrix)) if weights is None else weights[weights > 0]
    return measure_columns(matrix, schema, positive)


def _merge_column(parts: tuple[Column, ...]) -> Column:
    mean = deviation = 0.0
    if filled := [part for part in parts if part.present]:
        # A part has the moments of two points, one deviation to either side of its mean.
        points = np.array([[one.mean - one.deviation, one.mean + one.deviation] for one in filled])
        weights = np.repeat([one.present for one in filled], 2)
        (mean,), (deviation,) = weighted_moments(points.reshape(-1, 1), weights)
    total = functools.partial(_total, parts)
    return Column(mean, deviation, *map(total, Column._fields[2:]))


def _total(parts: tuple[Column, ...], field: str) -> Any:
    return sum(getattr(part, field) for part in parts)
