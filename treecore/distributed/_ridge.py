"""Kernel ridge: the client steers, with a few numbers for each row, and workers meet the kernel."""

import functools
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from distributed import as_completed
from scipy import sparse

from treecore._core.jobs import Bar
from treecore._core.memory import check_memory
from treecore._core.tables import (
    Bulk,
    Column,
    Encoder,
    Schema,
    ValueCounts,
    apply_fences,
    holds_quantities,
    measure_columns,
    read_table,
    weighted_moments,
)
from treecore._core.targets import read_y
from treecore.distributed._blocks import RowBlocks
from treecore.distributed._cluster import Cluster, add, call, constant, merge_all
from treecore.distributed._operator import BlockOperator
from treecore.distributed._partitions import (
    Partition,
    check_partition_order,
    index_gaps,
    on_partition,
    partition_weights,
    split_training,
)
from treecore.distributed._schemas import learn_schema
from treecore.ntk import Kernel, RemoteTable, Sums, check_ridge_options, group_rows, row_keys


def ridge_arguments(
    model: Any, X: Any, y: Any, sample_weight: Any, cluster: Cluster
) -> tuple[RemoteTable, np.ndarray, np.ndarray | None]:
    """What the model's ``fit`` takes: a table that stays on the workers, and local vectors."""
    if isinstance(model.solver, str) and model.solver == "cholesky":
        raise ValueError(
            f"{type(model).__name__} has no distributed fit with solver='cholesky'. Use "
            "solver='cg', which is exact too, or solver='nystrom'."
        )
    check_ridge_options(model)
    schema, partitions, vectors = learn_schema(
        split_training(X, y, sample_weight, cluster),
        model.categorical_features,
        cluster,
        _read_vectors,
    )
    targets, weights, gaps = zip(*vectors, strict=True)
    check_partition_order(gaps)
    ends = np.cumsum([len(part) for part in targets])
    table = _Table(cluster, schema, partitions, ends[:-1], int(ends[-1]))
    return (
        table,
        np.concatenate(targets),
        None if sample_weight is None else np.concatenate(weights),
    )


class ClusterRows(RowBlocks):
    """The solvers' `Rows` on a cluster."""

    def distinct(self) -> tuple[Self, np.ndarray, np.ndarray]:
        first, groups = group_rows(self.map(_fingerprints))
        return self.select(first), first, groups

    def diagonal(self, kernel: Kernel, n_jobs: int | None) -> np.ndarray:
        return self.map(kernel.diagonal, 1)

    def operator(self, kernel: Kernel, n_jobs: int | None) -> BlockOperator:
        # The blocks and their concatenation, once the solve is done.
        check_memory(
            2 * 8 * len(self) * self.n_columns,
            f"An exact model, which keeps its {len(self)} rows,",
            "Use solver='nystrom'.",
        )
        return BlockOperator(kernel, self)

    def add_up(
        self, sums: Sums, weights: np.ndarray, targets: np.ndarray, n_jobs: int | None, bar: Bar
    ) -> list[np.ndarray]:
        cluster, held, sizes = self.cluster, self.cluster.hold(sums), {}
        totals: dict[int, Any] = {}
        # Each slot adds up its own blocks, so only one Gram matrix a slot ever travels.
        for i, span in self.spans():
            slot = i % len(cluster.slots)
            block = self.blocks[i], weights[span], targets[span]
            totals[slot] = cluster.submit(_add_block, held, *block, totals.get(slot), slot=slot)
            sizes[totals[slot]] = int(span.stop - span.start)
        for future in as_completed(list(sizes), loop=cluster.client.loop):
            bar.advance(sizes.pop(future))
        return list(merge_all(_add_pairs, list(totals.values()), cluster.submit).result())


@dataclass
class _Table(RemoteTable):
    """``cuts`` are the rows at which one partition ends and the next starts."""

    cluster: Cluster
    schema: Schema
    partitions: list[Partition]
    cuts: np.ndarray
    n_rows: int

    def encode(
        self, weights: np.ndarray, scaling: str | None, most_levels: int, trusted: np.ndarray
    ) -> tuple[ClusterRows, Encoder]:
        cluster, shared = self.cluster, constant(self.schema)
        matrices, sent_weights, counts = [], [], []
        for partition, own in zip(self.partitions, np.split(weights, self.cuts), strict=True):
            if n_rows := np.count_nonzero(own):
                # Equal weights need not travel.
                sent = None if (own == 1).all() else constant(own)
                matrices.append(on_partition(_read_matrix, partition, shared, sent))
                sent_weights.append(sent)
                counts.append(n_rows)
        parts, fences = list(zip(matrices, sent_weights, strict=True)), constant(None)
        if scaling is not None:
            values = [call(_list_values, matrix, shared, sent) for matrix, sent in parts]
            starts = np.cumsum([0, *counts])
            owners = starts.searchsorted(trusted, "right") - 1
            real = [matrices[i][trusted[owners == i] - starts[i]] for i in np.unique(owners)]
            fences = call(_find_fences, merge_all(ValueCounts.merge, values), shared, *real)
        measures = [call(_measure_matrix, matrix, shared, sent, fences) for matrix, sent in parts]
        started = cluster.start([*matrices, *measures, fences])
        *measured, fences = cluster.gather(started[len(counts) :])
        columns = [_merge_column(parts) for parts in zip(*measured, strict=True)]
        encoder = Encoder.of_columns(columns, self.schema, scaling, most_levels, fences)
        held = cluster.hold(encoder)
        blocks = [
            cluster.submit(Encoder.transform, held, matrix, slot=i)
            for i, matrix in enumerate(started[: len(counts)])
        ]
        return ClusterRows(cluster, blocks, np.cumsum([0, *counts]), encoder.n_features), encoder


def _read_vectors(partition: Partition, matrix: Any) -> tuple[np.ndarray, np.ndarray | None, Any]:
    y = read_y(partition.y, matrix.shape[0], several_outputs=True)
    weights = None if partition.sample_weight is None else partition_weights(partition)
    return y, weights, index_gaps(partition)


def _fingerprints(X: np.ndarray) -> np.ndarray:
    """106 bits of hash for each row, as two exact floats. Equal ones are taken for equal rows."""
    return np.column_stack([row_keys(X, seed) >> 11 for seed in (0, 1)]).astype(np.float64)


def _add_block(
    sums: Sums, X: np.ndarray, weights: np.ndarray, targets: np.ndarray, before: Any
) -> list[np.ndarray]:
    own = sums(X, weights, targets, 1, Bar(False))
    return own if before is None else _add_pairs(before, own)


def _add_pairs(*pairs: list[np.ndarray]) -> list[np.ndarray]:
    return [add(*terms) for terms in zip(*pairs, strict=True)]


def _read_matrix(partition: Partition, schema: Schema, weights: np.ndarray | None) -> np.ndarray:
    matrix = read_table(partition.X, schema, "The kernel")
    matrix = matrix.toarray() if sparse.issparse(matrix) else matrix
    return matrix if weights is None or weights.all() else matrix[weights > 0]


def _list_values(matrix: np.ndarray, schema: Schema, weights: np.ndarray | None) -> ValueCounts:
    positive = None if weights is None else weights[weights > 0]
    return ValueCounts.of(matrix, positive, np.flatnonzero(holds_quantities(schema))).thinned()


def _find_fences(values: ValueCounts, schema: Schema, *trusted: np.ndarray) -> np.ndarray:
    return functools.reduce(Bulk.taking_in, trusted, values.bulk(schema.n_columns)).fences()


def _measure_matrix(
    matrix: np.ndarray, schema: Schema, weights: np.ndarray | None, fences: np.ndarray | None
) -> list[Column]:
    positive = np.ones(len(matrix)) if weights is None else weights[weights > 0]
    return measure_columns(apply_fences(matrix, fences), schema, positive)


def _merge_column(parts: tuple[Column, ...]) -> Column:
    mean = deviation = 0.0
    if filled := [part for part in parts if part.present]:
        # A part has the moments of two points, one deviation to either side of its mean.
        points = np.array([[one.mean - one.deviation, one.mean + one.deviation] for one in filled])
        weights = np.repeat([one.present for one in filled], 2)
        (mean,), (deviation,) = weighted_moments(points.reshape(-1, 1), weights)
    totals: list[Any] = [sum(getattr(one, name) for one in parts) for name in Column._fields[2:]]
    return Column(mean, deviation, *totals)
