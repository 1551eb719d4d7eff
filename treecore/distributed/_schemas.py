"""The schema of a whole table, from one pass over its partitions."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from treecore._core.tables import (
    Level,
    Levels,
    Matrix,
    Schema,
    find_text,
    learn_table,
    read_table,
    warn_if_misread,
)
from treecore.distributed._cluster import Cluster, constant
from treecore.distributed._partitions import Partition, on_partition

# Beyond two for each level, the rows that stand for a text column when it is judged.
_ROWS_TO_JUDGE = 100_000


@dataclass
class _Survey:
    """``counts`` has the rows of each level. ``text`` are the levels that nobody asked for."""

    schema: Schema
    counts: dict[int, dict[Level, int]]
    text: set[int]
    summary: Any


def learn_schema(
    partitions: list[Partition],
    categorical_features: Any,
    cluster: Cluster,
    summarise: Callable[[Partition, Matrix], Any],
) -> tuple[Schema, list[Partition], list[Any]]:
    """What `learn_table` would find, the partitions that have rows, and a summary of each.

    The matrix that ``summarise`` gets has the partition's own codes for levels.
    """

    def survey_all(as_text: set[int]) -> list[Any]:
        arguments = (categorical_features, as_text, summarise)
        return cluster.compute([on_partition(_survey, one, *arguments) for one in partitions])

    surveys = survey_all(set())
    partitions = [one for one, survey in zip(partitions, surveys, strict=True) if survey]
    surveys = [survey for survey in surveys if survey]
    if not surveys:
        raise ValueError("X is empty: found 0 sample(s) while a minimum of 1 is required.")
    first = surveys[0].schema
    for one, survey in zip(partitions, surveys, strict=True):
        if (survey.schema.n_columns, survey.schema.names) != (first.n_columns, first.names):
            raise ValueError(f"Partition {one.number} of X has other columns than the first.")

    dates = set().union(*(survey.schema.dates for survey in surveys))
    counts = _count_levels(surveys)
    # Blank text among dates is a missing date.
    dates -= {column for column in counts if any(str(level).strip() for level in counts[column])}
    # Text can pass for dates or numbers in one partition, and show what it is in another.
    mixed = {
        column
        for column in counts.keys() - dates
        if counts[column] and any(column not in survey.counts for survey in surveys)
    }
    if mixed:
        surveys = survey_all(mixed)
        counts = _count_levels(surveys)
    levels = {column: sorted(counts[column]) for column in sorted(counts.keys() - dates)}
    schema = Schema(first.n_columns, first.names, levels, dates)
    for column in sorted(set().union(*(survey.text for survey in surveys)) - dates):
        _judge_text(counts[column], schema.describe(column))
    summaries = [survey.summary for survey in surveys]
    if any(counts.get(column) for column in dates):
        # Some partition took its blank dates for a level.
        again = [on_partition(_summarise, one, constant(schema), summarise) for one in partitions]
        summaries = cluster.compute(again)
    return schema, partitions, summaries


def _summarise(partition: Partition, schema: Schema, summarise: Callable[..., Any]) -> Any:
    return summarise(partition, read_table(partition.X, schema, "The model"))


def _survey(
    partition: Partition, option: Any, as_text: set[int], summarise: Callable[..., Any]
) -> _Survey:
    listed, text = find_text(partition.X, option)
    # Text is listed too, since it is judged as a whole column and not in each partition.
    text |= as_text
    matrix, schema = learn_table(partition.X, sorted(listed | text))
    counts = {}
    for column, levels in schema.levels.items():
        codes = matrix[:, column]
        rows = np.bincount(codes[codes >= 0].astype(np.intp), minlength=len(levels))
        counts[column] = dict(zip(levels, rows.tolist(), strict=True))
    return _Survey(schema, counts, text - listed, summarise(partition, matrix))


def _count_levels(surveys: list[_Survey]) -> dict[int, Counter[Level]]:
    totals: dict[int, Counter[Level]] = {}
    for survey in surveys:
        for column, counts in survey.counts.items():
            totals.setdefault(column, Counter()).update(counts)
    for column, total in totals.items():
        if any(isinstance(level, str) for level in total):
            for number in [level for level in total if not isinstance(level, str)]:
                totals[column][str(number)] += total.pop(number)
    return totals


def _judge_text(counts: Counter[Level], label: str) -> None:
    rows = np.array(list(counts.values()), dtype=np.int64)
    share = min((2 * len(rows) + _ROWS_TO_JUDGE) / max(int(rows.sum()), 1), 1)
    codes = np.repeat(np.arange(len(rows)), np.ceil(share * rows).astype(np.intp))
    warn_if_misread(Levels(codes, list(counts)), label)
