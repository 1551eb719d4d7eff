"""The schema of a whole table, from one pass over its partitions."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from treecore._core.tables import (
    EMPTY,
    ColumnType,
    Level,
    Matrix,
    Schema,
    distinct_cells,
    join_types,
    learn_table,
    listed_columns,
    read_table,
    type_of_cells,
    warn_if_misread,
)
from treecore.distributed._cluster import Cluster, constant
from treecore.distributed._partitions import Partition, on_partition


@dataclass
class _Survey:
    """``counts`` has the rows of each level, in the columns that were not listed."""

    schema: Schema
    counts: dict[int, dict[Level, int]]
    declared: set[int]
    summary: Any


def learn_schema(
    partitions: list[Partition],
    categorical_features: Any,
    cluster: Cluster,
    summarise: Callable[[Partition, Matrix], Any],
) -> tuple[Schema, list[Partition], list[Any]]:
    """What `learn_table` would find, the partitions that have rows, and a summary of each.

    The matrix that ``summarise`` gets has the partition's own codes for unordered levels.
    """

    tasks = [on_partition(_survey, one, categorical_features, summarise) for one in partitions]
    surveys = cluster.compute(tasks)
    partitions = [one for one, survey in zip(partitions, surveys, strict=True) if survey]
    surveys = [survey for survey in surveys if survey]
    if not surveys:
        raise ValueError("X is empty: found 0 sample(s) while a minimum of 1 is required.")
    first = surveys[0].schema
    for one, survey in zip(partitions, surveys, strict=True):
        if (survey.schema.n_columns, survey.schema.labels) != (first.n_columns, first.labels):
            raise ValueError(f"Partition {one.number} of X has other columns than the first.")

    counts: dict[int, Counter[Level]] = {}
    for survey in surveys:
        for column, rows in survey.counts.items():
            counts.setdefault(column, Counter()).update(rows)
    declared = set().union(*(survey.declared for survey in surveys))
    parts = {column: _types(surveys, column) for column in range(first.n_columns)}
    mixed = {column for column, own in parts.items() if _disagree(own)}
    types = {c: join_types(own, first.describe(c)) for c, own in parts.items() if c not in mixed}
    if mixed:
        listed = listed_columns(categorical_features, first.labels, first.n_columns)
        found = cluster.compute([on_partition(_cells, one, mixed) for one in partitions])
        for column in mixed:
            cells = list(dict.fromkeys(cell for part in found for cell in part[column]))
            types[column] = type_of_cells(cells, first.describe(column), is_listed=column in listed)
    for column, total in sorted(counts.items()):
        rows_of_levels = np.array([total.get(level, 1) for level in types[column].levels or ()])
        types[column] = types[column].counted(rows_of_levels)
        warn_if_misread(types[column], rows_of_levels, column in declared, first.describe(column))
    schema = Schema.of_types(first.n_columns, first.labels, types)
    if not mixed:
        return schema, partitions, [survey.summary for survey in surveys]
    tasks = [on_partition(_summarise, one, constant(schema), summarise) for one in partitions]
    return schema, partitions, cluster.compute(tasks)


def _disagree(types: list[ColumnType]) -> bool:
    """Text can pass for dates or booleans in one partition, and show what it is in another."""
    return len({(one.kind, one.levels is None) for one in types}) > 1


def _cells(partition: Partition, columns: set[int]) -> dict[int, list[Any]]:
    return distinct_cells(partition.X, columns)


def _summarise(partition: Partition, schema: Schema, summarise: Callable[..., Any]) -> Any:
    return summarise(partition, read_table(partition.X, schema, "The model"))


def _types(surveys: list[_Survey], column: int) -> list[ColumnType]:
    """The column's type in each partition where it has values."""
    return [one for survey in surveys if (one := survey.schema.types[column]).kind != EMPTY]


def _survey(partition: Partition, option: Any, summarise: Callable[..., Any]) -> _Survey:
    counts, declared = {}, set()

    # Text is judged as a whole column, and not in each partition.
    def note(column: int, found: ColumnType, rows: np.ndarray, is_declared: bool, _: str) -> None:
        counts[column] = dict(zip(found.index.levels, rows.tolist(), strict=True))
        declared.update([column] * is_declared)

    matrix, schema = learn_table(partition.X, option, judge=note)
    return _Survey(schema, counts, declared, summarise(partition, matrix))
