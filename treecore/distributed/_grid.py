"""GridCART: one pass finds the grid, another counts its cells, and the client grows the tree."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from dask.sizeof import sizeof
from scipy import sparse

from treecore._core.labels import encode_labels, find_labels, merge_classes
from treecore._core.memory import check_memory
from treecore._core.tables import Matrix, ValueCounts, read_table
from treecore._core.targets import read_numbers, read_weights, read_y, scale_weights
from treecore.distributed._cluster import Cluster, constant, merge_all
from treecore.distributed._partitions import (
    Partition,
    check_partition_order,
    index_gaps,
    on_partition,
    partition_weights,
    split_training,
)
from treecore.distributed._schemas import learn_schema
from treecore.influence import (
    Cells,
    Grid,
    GridRows,
    LocalRows,
    RowSource,
    Survey,
    measure_spans,
    merge_spans,
)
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
    index_gaps: tuple[int | None, int | None]


@dataclass(frozen=True)
class GridSource(RowSource):
    """What GridCART's ``fit`` gets in place of X."""

    X: Any
    cluster: Cluster

    @property
    def shape(self) -> tuple[Any, ...]:
        """That of the table, for the ``fit`` of a user's subclass."""
        return np.shape(self.X)

    def survey(
        self, y: Any, sample_weight: Any, categorical_features: Any, criterion: str
    ) -> GridRows:
        has_classes, classes = criterion != "squared_error", None
        schema, partitions, extents = learn_schema(
            split_training(self.X, y, sample_weight, self.cluster),
            categorical_features,
            self.cluster,
            lambda partition, matrix: _measure(partition, matrix, has_classes),
        )
        check_partition_order(one.index_gaps for one in extents)
        if has_classes:
            classes = merge_classes([one.classes for one in extents])
        ranges = np.ravel([one.weight_range for one in extents])
        weights, unit = scale_weights(read_weights(ranges, len(ranges)))
        if len({one.is_sparse for one in extents}) > 1:
            raise ValueError("The partitions of X must be all dense or all sparse.")

        partitions = [part for part, one in zip(partitions, extents, strict=True) if one.n_rows]
        extents = [one for one in extents if one.n_rows]
        lengths = [one.n_rows for one in extents]
        survey = Survey(
            schema,
            criterion,
            classes,
            largest_target=max(one.largest for one in extents),
            spans=merge_spans(np.stack([one.spans for one in extents])),
            is_sparse=extents[0].is_sparse,
            n_rows=sum(lengths),
            weight=sum(one.weight for one in extents),
            weight_unit=unit,
        )
        everyone: list[Any] = [None] * len(lengths)
        return _RemoteRows(survey, self.cluster, partitions, lengths, weights is not None, everyone)


@dataclass(frozen=True)
class _RemoteRows(GridRows):
    survey: Survey
    cluster: Cluster
    partitions: list[Partition]
    lengths: list[int]
    is_weighted: bool
    chosen: list[np.ndarray | None]  # a partition's rows as packed bits, or None for all

    def count_cells(self, grid: Grid) -> Cells:
        parts = self._each(_count_cells, grid)
        return self.cluster.compute([merge_all(_merge_cells, parts)])[0].in_order(grid)

    def take(self, chosen: np.ndarray) -> Self:
        parts = np.split(chosen, np.cumsum(self.lengths)[:-1])
        return replace(self, chosen=[np.packbits(part) for part in parts])

    def error(self, tree: Tree) -> float:
        return float(sum(self.cluster.compute(self._each(_find_error, tree))))

    def list_values(self, columns: np.ndarray) -> ValueCounts:
        parts = self._each(_list_values, columns)
        return self.cluster.compute([merge_all(ValueCounts.merge, parts)])[0]

    def _each(self, task: Any, argument: Any) -> list[Any]:
        survey, argument = constant(self.survey), constant(argument)
        return [
            on_partition(task, partition, argument, survey, self.is_weighted, chosen)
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
        measure_spans(matrix, 1) if len(y) else None,
        sparse.issparse(matrix),
        index_gaps(partition),
    )


def _read(
    partition: Partition, survey: Survey, is_weighted: bool, chosen: np.ndarray | None
) -> LocalRows:
    matrix = read_table(partition.X, survey.schema, "GridCART")
    matrix = matrix.tocsc() if sparse.issparse(matrix) else matrix
    if survey.classes is None:
        y = read_numbers(partition.y, matrix.shape[0])
    else:
        own, codes = encode_labels(read_y(partition.y, matrix.shape[0]))
        if ((places := find_labels(own, survey.classes)) < 0).any():
            raise ValueError(f"y {_CHANGED}")
        y = places[codes]
    with np.errstate(under="ignore"):
        weights = partition_weights(partition) / survey.weight_unit if is_weighted else None
    rows = LocalRows(survey, matrix, y, weights)
    if weights is not None and not weights.all():
        rows = rows.take(weights > 0)
    return rows if chosen is None else rows.take(np.unpackbits(chosen, count=len(rows.y)) > 0)


def _count_cells(partition: Partition, grid: Grid, *reading: Any) -> Cells | None:
    rows = _read(partition, *reading)
    if not len(rows.y):
        return None
    # Compiled code trusts that a missing value has a bin.
    if (measure_spans(rows.X, 1)[:, -1] > rows.survey.spans[:, -1]).any():
        raise ValueError(f"X {_CHANGED}")
    return rows.count_cells(grid).trimmed()


def _merge_cells(*given: Cells | None) -> Cells | None:
    parts = [part for part in given if part is not None]
    check_memory(
        4 * sum(map(sizeof, parts)), "Merging the occupied cells", "Use fewer bins or features."
    )
    return Cells.merge(parts) if parts else None


def _list_values(partition: Partition, columns: np.ndarray, *reading: Any) -> ValueCounts:
    rows = _read(partition, *reading)
    return ValueCounts.of(rows.X, rows.weights, columns).thinned()


def _find_error(partition: Partition, tree: Tree, *reading: Any) -> float:
    rows = _read(partition, *reading)
    return rows.error(tree) if len(rows.y) else 0.0


@sizeof.register(Cells)
def _count_bytes(cells: Cells) -> int:
    return int(sizeof([cells.starts, cells.bins, *vars(cells.tally).values()]))
