"""Cells and columns of numbers as text, for tables and pictures alike."""

import datetime as dt
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from treecore._draw import count, distinct, number, plain
from treecore.explain._features import Feature

MISSING = "missing"


def cell_texts(feature: Feature, numbers: np.ndarray) -> list[str]:
    """These of the feature's numbers, as the user knows them."""
    digits = distinct(numbers[np.isfinite(numbers)].tolist(), 6)
    texts = []
    for value, cell in zip(numbers.tolist(), feature.type.restore(numbers), strict=True):
        if math.isnan(value):
            texts.append(MISSING)
        elif feature.type.levels is not None:
            texts.append("unseen level" if cell is None else _text(cell))
        elif isinstance(cell, float) or cell is None or cell != cell:
            texts.append(digits(value))
        else:
            texts.append(_text(cell))
    return texts


def _text(cell: Any) -> str:
    if isinstance(cell, np.datetime64):
        return str(np.datetime_as_string(cell, unit="auto")).replace("T", " ")
    if isinstance(cell, np.timedelta64):
        span = cell.item()
        sign = "−" if span < dt.timedelta(0) else ""
        return sign + str(abs(span)).removesuffix(", 0:00:00")
    # A level of that name is not a missing cell.
    return repr(MISSING) if cell == MISSING else plain(cell)


def fixed(largest: float) -> Callable[[float], str]:
    """A format whose points line up in a column, with three digits for a value of this size."""
    if not 1e-4 <= largest < 1e12:
        return lambda value: "nan" if math.isnan(value) else number(value, _digits(value, largest))
    decimals = max(2 - math.floor(math.log10(largest)), 0)
    return lambda value: f"{value:z,.{decimals}f}".replace("-", "−")


def _digits(value: float, largest: float) -> int:
    """A value far above the differences that matter needs more digits to show them."""
    if not 0 < largest < abs(value) < math.inf:
        return 3
    return min(3 + int(math.log10(abs(value)) - math.log10(largest)), 12)


def others(amount: int, noun: str) -> str:
    return count(amount, f"other {noun}")
