"""A graph's inputs, and the operators that read them as `read_table` does exact cells."""

from collections import Counter

import numpy as np

from treecore._core.tables import (
    DATE,
    DURATION,
    EMPTY,
    FLAG,
    MISSING_MARKS,
    TIME,
    UNSEEN,
    ColumnType,
    Schema,
)
from treecore.tree._ensemble import EnsembleParts
from treecore.tree._missing import MissingCells
from treecore.tree._onnx._graph import Graph, check_text, refusal
from treecore.tree._onnx._nodes import CODE_ZERO, Columns

# A tensor has no null. After the first come those that `str` gives for Python's missing cells,
# which is how ONNX Runtime reads an array of objects.
_NO_TEXT = ("", "None", "nan", "<NA>", "NaT")
# NumPy's NaT.
_NO_DATE = np.iinfo(np.int64).min
_UNITS = {FLAG: "0 or 1", DURATION: "Seconds", TIME: "Seconds since midnight"}


def input_names(schema: Schema) -> list[str] | None:
    """A name for each column, or None if one matrix of numbers holds them all."""
    if schema.labels is None and all(_dtype(one) is np.float64 for one in schema.types):
        return None
    labels = schema.labels or [""] * schema.n_columns
    # To ONNX, an empty name means that there is no input.
    names = [str(label) or f"x{column}" for column, label in enumerate(labels)]
    check_text(names, "the column name")
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise refusal(f"{count} columns would be the input {name!r}. Rename them")
    return names


def add_inputs(
    graph: Graph, parts: EnsembleParts, names: list[str] | None, columns: Columns
) -> str:
    """The matrix that the trees read. Every column is an input, but only theirs are read."""
    schema, used = parts.schema, np.union1d(columns.plain, columns.coded)
    if names is None:
        X = graph.input("X", np.float64, schema.n_columns, "Numbers. NaN is missing.")
        is_read = np.isin(used, [*schema.levels, *schema.orders, *schema.empty])
        bare, read = used[~is_read], used[is_read].tolist()
        blocks = [_select(graph, X, np.arange(schema.n_columns), bare)] if bare.size else []
        blocks += [_numbers(graph, graph.columns(X, [column]), schema, column) for column in read]
        used = np.array([*bare, *read])
    else:
        for name, held in zip(names, schema.types, strict=True):
            graph.input(name, _dtype(held), 1, _meaning(held))
        blocks = [_numbers(graph, names[column], schema, column) for column in used.tolist()]
    matrix = _mark(graph, _join(graph, blocks), parts.missing.among(used), len(used))
    blocks = [_select(graph, matrix, used, columns.plain)] if columns.plain.size else []
    if columns.coded.size:
        codes = graph.op("Floor", _select(graph, matrix, used, columns.coded))
        blocks.append(graph.op("Sub", CODE_ZERO, codes))
    return _join(graph, blocks)


def _dtype(held: ColumnType) -> type:
    if held.levels is not None and held.kind != EMPTY and held.index.is_text:
        return object
    return np.int64 if held.kind == DATE else np.float64


def _meaning(held: ColumnType) -> str:
    if held.kind == EMPTY:
        return "Ignored."
    if _dtype(held) is object:
        return " ".join(["Text.", *(f"{mark!r} is missing." for mark in _marks(held)[:1])])
    if held.kind == DATE:
        return f"Microseconds since 1970{' in UTC' * bool(held.zone)}. {_NO_DATE} is missing."
    return f"{_UNITS.get(held.kind, 'Numbers')}. NaN is missing."


def _marks(held: ColumnType) -> list[str]:
    """What `predict` takes for a missing cell, unless it could be a level, is one here too."""
    others = sorted(MISSING_MARKS.difference(_NO_TEXT))
    marks = [mark for mark in _NO_TEXT if mark not in held.index.codes]
    return marks + [mark for mark in others if not held.index.candidates(mark)]


def _numbers(graph: Graph, cells: str, schema: Schema, column: int) -> str:
    held = schema.types[column]
    if held.kind == EMPTY:
        return graph.op("Mul", cells, np.nan)
    if _dtype(held) is np.int64:
        is_missing = graph.op("Equal", cells, _NO_DATE)
        cells = graph.op("Where", is_missing, np.nan, graph.cast(cells, np.float64))
    return cells if held.levels is None else _codes(graph, cells, held, schema.describe(column))


def _codes(graph: Graph, cells: str, held: ColumnType, place: str) -> str:
    levels = held.index.levels
    if held.index.is_text:
        check_text(map(str, levels), f"in {place}, the level")
        keys = np.array([*levels, *_marks(held)], dtype=object)
    elif held.index.has_long_numbers:
        raise refusal(
            f"{place} has levels that are too long for float64. Fit it on that column as text"
        )
    else:
        keys = np.array(levels, dtype=np.float64)
    codes = np.arange(len(keys), dtype=np.float64)
    codes[len(levels) :] = np.nan
    unseen = np.array([np.nan if held.is_ordered else UNSEEN], dtype=np.float64)
    found = graph.ml(
        "LabelEncoder", cells, {}, keys_tensor=keys, values_tensor=codes, default_tensor=unseen
    )
    if held.index.is_text:
        return found
    # ONNX's reference evaluator would not match NaN as a key.
    return graph.op("Where", graph.op("IsNaN", cells), cells, found)


def _mark(graph: Graph, matrix: str, missing: MissingCells, width: int) -> str:
    if not missing.columns:
        return matrix
    # No number is at least NaN.
    lows = np.where(np.isin(np.arange(width), missing.columns), missing.low, np.nan)
    above = graph.op("GreaterOrEqual", matrix, lows)
    below = graph.op("LessOrEqual", matrix, missing.high)
    return graph.op("Where", graph.op("And", above, below), np.nan, matrix)


def _select(graph: Graph, matrix: str, held: np.ndarray, wanted: np.ndarray) -> str:
    """The ``wanted`` columns of a matrix of the ``held`` ones."""
    if np.array_equal(held, wanted):
        return matrix
    order = np.argsort(held)
    return graph.columns(matrix, order[np.searchsorted(held[order], wanted)])


def _join(graph: Graph, blocks: list[str]) -> str:
    return graph.op("Concat", *blocks, axis=1) if len(blocks) > 1 else blocks[0]
