"""What a branch of a tree asks of a row, in the user's names and units.

This knows nothing of layout or markup. Text from the user comes out as a Python literal, so it
holds no line break and cannot be mistaken for part of a rule.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from treecore._core.tables import Schema
from treecore.tree._tree import Tree

_LAST_DATE = 2.0**62


@dataclass(frozen=True)
class Cut:
    """``x <= threshold`` if ``below``, else ``x > threshold``; missing cells if ``missing``."""

    column: int
    threshold: float
    below: bool
    missing: bool


@dataclass(frozen=True)
class Subset:
    """x is one of ``codes`` if ``inside``, else any other level; missing cells if ``missing``."""

    column: int
    codes: tuple[int, ...]
    inside: bool
    missing: bool


Condition = Cut | Subset


def branch(tree: Tree, node: int, *, left: bool) -> Condition:
    """The condition on which a row goes from an inner node to one of its children."""
    column = int(tree.feature[node])
    missing = bool(tree.missing_go_to_left[node]) == left
    if node in tree.categories:
        inside = bool(tree.categories_go_left[node]) == left
        return Subset(column, tuple(tree.categories[node].tolist()), inside, missing)
    return Cut(column, float(tree.threshold[node]), left, missing)


def describe(condition: Condition, schema: Schema, decimals: int | None = None) -> str:
    """The condition in words. A missing cell meets it only if it says "is missing"."""
    name = column_text(condition.column, schema)
    if isinstance(condition, Cut):
        trivial, takes_all = condition.threshold == math.inf, condition.below
    else:
        trivial, takes_all = not condition.codes, not condition.inside
    if trivial and takes_all != condition.missing:
        return f"{name} is missing" if condition.missing else f"{name} is not missing"
    if isinstance(condition, Cut):
        test = _describe_cut(condition, name, schema, decimals)
    else:
        test = _describe_subset(condition, name, schema)
    return f"{test} or is missing" if condition.missing else test


def column_text(column: int, schema: Schema) -> str:
    if schema.names is None:
        return f"x[{column}]"
    name = schema.names[column]
    return name if name.isidentifier() and name.isprintable() else repr(name)


def number_text(number: float) -> str:
    """The shortest decimal that reads back as this float64."""
    return repr(float(number) + 0.0).removesuffix(".0")


def label_text(label: Any) -> str:
    if isinstance(label, np.datetime64 | np.timedelta64):
        return repr(str(label))
    return repr(label.item() if isinstance(label, np.generic) else label)


def bound_text(column: int, threshold: float, schema: Schema) -> str:
    """The last value of the column that is at most the threshold."""
    if column in schema.orders and 0 <= threshold < math.inf:
        return repr(schema.orders[column][: int(threshold) + 1][-1])
    is_date = column in schema.dates and abs(threshold) < _LAST_DATE
    return _date_text(threshold) if is_date else number_text(threshold)


def _describe_cut(cut: Cut, name: str, schema: Schema, decimals: int | None) -> str:
    bound = cut.threshold
    if decimals is not None and cut.column not in schema.dates and cut.column not in schema.orders:
        bound = round(bound, decimals)
    # Rounding up must not bring the cells at that number to the other side.
    below, above = ("<", ">=") if bound > cut.threshold else ("<=", ">")
    return f"{name} {below if cut.below else above} {bound_text(cut.column, bound, schema)}"


def _describe_subset(subset: Subset, name: str, schema: Schema) -> str:
    operator = "in" if subset.inside else "not in"
    if subset.column not in schema.levels:
        return f"floor({name}) {operator} {{{', '.join(map(str, subset.codes))}}}"
    levels = schema.levels[subset.column]
    members = ", ".join(repr(levels[code]) for code in subset.codes if code < len(levels))
    return f"{name} {operator} {{{members}}}" + ("" if subset.inside else " or is unseen")


def _date_text(threshold: float) -> str:
    """The last microsecond that is at most the threshold, once it is rounded to float64."""
    last = math.floor(threshold)
    if abs(threshold) >= 2**53:
        last = (last + int(math.nextafter(threshold, math.inf))) // 2
        last -= float(last) > threshold
    return str(np.datetime_as_string(np.datetime64(last, "us"), unit="auto"))
