"""Checks of single options. Each returns the value as a plain Python object."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")


def is_int(value: object) -> bool:
    return type(value) is int or (isinstance(value, Integral) and not isinstance(value, bool))


def is_real(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


def bad_option(name: str, value: object, expected: str) -> ValueError:
    return ValueError(f"{name} must be {expected}, got {value!r}.")


def check_int(
    name: str, value: Any, low: int, high: int | None = None, *, alternatives: str = ""
) -> int:
    """An integer in [low, high]. ``alternatives`` names what else the caller accepts."""
    if not (is_int(value) and low <= value and (high is None or value <= high)):
        span = f"of at least {low}" if high is None else f"from {low} to {high}"
        raise bad_option(name, value, _either(f"an integer {span}", alternatives))
    return int(value)


def check_real(
    name: str,
    value: Any,
    low: float = -math.inf,
    high: float = math.inf,
    *,
    above: bool = False,
    alternatives: str = "",
) -> float:
    """A finite number in [low, high], or in (low, high] if ``above``."""
    finite = is_real(value) and math.isfinite(value)
    if not (finite and (low < value if above else low <= value) and value <= high):
        opening = "(" if above or low == -math.inf else "["
        closing = ")" if high == math.inf else "]"
        expected = f"a finite number in {opening}{low:g}, {high:g}{closing}"
        raise bad_option(name, value, _either(expected, alternatives))
    return float(value)


def check_choice(name: str, value: T, choices: Collection[str]) -> T:
    if not (isinstance(value, str) and value in choices):
        raise bad_option(name, value, "one of " + ", ".join(map(repr, choices)))
    return value


def check_flag(name: str, value: Any) -> bool:
    """A boolean. Counts pass too, since scikit-learn users write ``verbose=1``."""
    if not (isinstance(value, bool | np.bool_) or (is_int(value) and value >= 0)):
        raise bad_option(name, value, "True or False")
    return bool(value)


def check_quantiles(quantiles: Any) -> np.ndarray:
    levels = np.asarray(quantiles)
    numeric = levels.dtype.kind in "iuf" and levels.ndim <= 1 and levels.size
    if not (numeric and ((levels >= 0) & (levels <= 1)).all()):
        raise bad_option("quantiles", quantiles, "a number from 0 to 1, or a list of them")
    return levels.astype(np.float64)


def draw_seed(random_state: Any) -> int:
    """The 64-bit seed of one call. A generator is advanced; None draws from NumPy's global one."""
    if random_state is None:
        return int.from_bytes(np.random.bytes(8), "little")  # noqa: NPY002 (as scikit-learn does)
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int.from_bytes(random_state.bytes(8), "little")
    others = "None, a RandomState or a Generator"
    return check_int("random_state", random_state, 0, 2**64 - 1, alternatives=others)


def _either(expected: str, alternatives: str) -> str:
    return f"{expected}, or {alternatives}" if alternatives else expected
