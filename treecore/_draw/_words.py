"""Short texts for pictures. Unlike the rules' Python literals, these are for the eye alone."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from treecore._core.options import is_real


def plain(label: Any) -> str:
    """A name, level or label as it is, but for escapes in place of what cannot be printed."""
    text = str(label.item() if isinstance(label, np.number | np.bool_) else label)
    if not text.strip():
        return repr(text)
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def class_name(label: Any) -> str:
    """A bare number could be taken for a count or a prediction."""
    return f"class {plain(label)}" if is_real(label) else plain(label)


def number(value: float, digits: int = 3) -> str:
    """With this many significant digits, but all of those before the point."""
    if not math.isfinite(value):
        return "∞" if value > 0 else "−∞"
    if 1 <= abs(value) < 1e15:
        digits = max(digits, int(math.log10(abs(value))) + 1)
    return f"{value + 0.0:.{digits}g}".replace("-", "−")


def signed(value: float) -> str:
    return "+" * bool(value > 0) + number(value)


def distinct(values: Iterable[float], digits: int = 4) -> Callable[[float], str]:
    """A format with the fewest digits, from ``digits`` on, that tells the values apart."""
    unique = set(values)
    while digits < 17 and len({number(value, digits) for value in unique}) < len(unique):
        digits += 1
    return lambda value: number(value, digits)


def percent(share: float) -> str:
    """Only certainty is 100%."""
    if share >= 1:
        return "100%"
    decimals = max(math.ceil(-math.log10(1 - share)) - 2, 1)
    return f"{100 * share:.{decimals}f}%"


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"
