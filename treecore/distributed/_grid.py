"""GridCART: one pass finds the grid, another counts its cells, and the client grows the tree."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier

from treecore._core.tables import Matrix, Schema, read_table, record_columns
from treecore._core.targets import encode_labels, read_numbers, read_weights, read_y, scale_weights
from treecore.distributed._cells import PartTargets, finished, merge_cells, trimmed
from treecore.distributed._cluster import Cluster, constant, merge_all
from treecore.distributed._partitions import (
    Partition,
    on_partition,
    partition_weights,
    split_training,
)
from treecore.distributed._schemas import learn_schema
from treecore.influence._cells import Cells
from treecore.influence._grid import (
    Grid,
    default_bins,
    lay_grid,
    measure_columns,
    merge_spans,
    read_bounds,
)
from treecore.influence._grid_rows import GridRows
from treecore.influence._tallies import target_exponent
from treecore.tree import Tree

_CHANGED = "changed between two passes. Persist it, or seed what makes it."


class _Extent(NamedTuple):
    """Of a partition's rows of positive weight, but for ``weight_range`` and ``classes``."""

    n_rows: int
    weight: float
    weight_range: tuple[float, float]
    classes: np.ndarray | None
    largest: float
    spans: np.ndarray | None
    is_sparse: bool


@dataclass(frozen=True)
class _Reading:
    """What a worker must know of the whole table to read a partition."""

    schema: Schema
    spans: np.ndarray
    bounds: np.ndarray
    classes: np.ndarray | None
    entropy: bool
    exponent: int
    weight_unit: float
    is_weighted: bool


class GridSteps:
    """Overrides of GridCART."""

    def _learn_rows(self: Any, X: Any, y: Any, sample_weight: Any) -> "_RemoteRows":
        cluster, has_classes = self._cluster, is_classifier(self)
        self._schema, partitions, extents = learn_schema(
            split_training(X, y, sample_weight, cluster),
            self.categorical_features,
            cluster,
            lambda partition, matrix: _measure(partition, matrix, has_classes),
        )
        record_columns(self, self._schema.names, self._schema.n_columns)
        bounds = read_bounds(self.bounds, self._schema)
        targets = np.concatenate([one.classes if has_classes else [0.0] for one in extents])
        self._learn_targets(targets, len(targets))
        ranges = np.ravel([one.weight_range for one in extents])
        weights, unit = scale_weights(read_weights(ranges, len(ranges)))
        if len({one.is_sparse for one in extents}) > 1:
            raise ValueError("The partitions of X must be all dense or all sparse.")

        partitions = [part for part, one in zip(partitions, extents, strict=True) if one.n_rows]
        extents = [one for one in extents if one.n_rows]
        largest = max(one.largest for one in extents)
        reading = _Reading(
            self._schema,
            merge_spans(np.stack([one.spans.T for one in extents])),
            bounds,
            self.classes_ if has_classes else None,
            self._uses_entropy(),
            target_exponent(largest),
            unit,
            weights is not None,
        )
        return _RemoteRows(cluster, reading, partitions, extents, [None] * len(extents), largest)


@dataclass(frozen=True)
class _RemoteRows:
    """Stands for `GridRows`. ``chosen`` has a partition's rows as packed bits, or None for all."""

    cluster: Cluster
    reading: _Reading
    partitions: list[Partition]
    extents: list[_Extent]
    chosen: list[np.ndarray | None]
    largest_target: float

    @property
    def n_rows(self) -> int:
        return sum(one.n_rows for one in self.extents)

    @property
    def weight_unit(self) -> float:
        return self.reading.weight_unit

    def default_bins(self) -> int:
        weight = sum(one.weight for one in self.extents)
        return default_bins(max(weight, self.n_rows), self.reading.schema.n_columns)

    def on_grid(self, n_bins: int, n_jobs: Any) -> tuple[Grid, Cells]:
        reading, is_sparse = self.reading, self.extents[0].is_sparse
        grid = lay_grid(reading.spans, reading.bounds, n_bins, reading.schema, is_sparse=is_sparse)
        (cells,) = self.cluster.compute([merge_all(merge_cells, self._each(_count_cells, n_bins))])
        return grid, finished(cells, grid, reading.exponent)

    def take(self, chosen: np.ndarray) -> Self:
        ends = np.cumsum([one.n_rows for one in self.extents])
        return replace(self, chosen=[np.packbits(part) for part in np.split(chosen, ends[:-1])])

    def error(self, tree: Tree, exponent: int, n_jobs: Any) -> float:
        errors = self.cluster.compute(self._each(_find_error, constant(tree), exponent))
        return float(sum(errors))

    def _each(self, task: Any, *args: Any) -> list[Any]:
        reading = constant(self.reading)
        return [
            on_partition(task, partition, reading, chosen, *args)
            for partition, chosen in zip(self.partitions, self.chosen, strict=True)
        ]


def _measure(partition: Partition, matrix: Matrix, has_classes: bool) -> _Extent:
    weights, classes = partition_weights(partition), None
    if has_classes:
        classes, y = encode_labels(read_y(partition.y, len(weights)))
    else:
        y = read_numbers(partition.y, len(weights))
    if not (kept := weights > 0).all():
        matrix, y = matrix[kept], y[kept]
    with np.errstate(over="ignore"):
        weight = float(weights.sum())
    return _Extent(
        len(y),
        weight,
        (weights.min(), weights.max()),
        classes,
        float(abs(y).max(initial=0)),
        measure_columns(matrix, 1) if len(y) else None,
        sparse.issparse(matrix),
    )


def _read(partition: Partition, reading: _Reading, chosen: np.ndarray | None) -> GridRows:
    matrix = read_table(partition.X, reading.schema, "GridCART")
    matrix = matrix.tocsc() if sparse.issparse(matrix) else matrix
    if reading.classes is None:
        y, n_classes = read_numbers(partition.y, matrix.shape[0]), 0
    else:
        own, codes = encode_labels(read_y(partition.y, matrix.shape[0]))
        if not np.isin(own, reading.classes).all():
            raise ValueError(f"y {_CHANGED}")
        y = np.searchsorted(reading.classes, own).astype(np.int32)[codes]
        n_classes = len(reading.classes)
    weights = None
    if reading.is_weighted:
        with np.errstate(under="ignore"):
            weights = partition_weights(partition) / reading.weight_unit
    targets = PartTargets(y, n_classes, weights, reading.entropy, reading.exponent)
    rows = GridRows(
        matrix, targets, reading.weight_unit, reading.schema, reading.spans, reading.bounds
    )
    if weights is not None and not weights.all():
        rows = rows.take(weights > 0)
    return rows if chosen is None else rows.take(np.unpackbits(chosen, count=rows.n_rows) > 0)


def _count_cells(partition: Partition, reading: _Reading, chosen: Any, n_bins: int) -> Cells | None:
    rows = _read(partition, reading, chosen)
    if not rows.n_rows:
        return None
    # Compiled code trusts that a missing value has a bin.
    spans = merge_spans(np.stack([reading.spans.T, measure_columns(rows.X, 1).T]))
    if not np.array_equal(spans[-1], reading.spans[-1]):
        raise ValueError(f"X {_CHANGED}")
    return trimmed(rows.on_grid(n_bins, 1)[1])


def _find_error(
    partition: Partition, reading: _Reading, chosen: Any, tree: Tree, exponent: int
) -> float:
    rows = _read(partition, reading, chosen)
    return rows.error(tree, exponent, 1) if rows.n_rows else 0.0
