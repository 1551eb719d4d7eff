"""The ``criterion`` option: a built-in one by name, or a user's impurity."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import LowLevelCallable

from treecore._core.alerts import warn
from treecore._core.options import bad_option, check_choice
from treecore._core.state import NotSaved
from treecore._ext.cart._cart import UserImpurity

_CLASS_CRITERIA = {"gini": "gini", "entropy": "entropy", "log_loss": "entropy"}
_REGRESSION_CRITERIA = {
    "squared_error": "squared_error",
    "friedman_mse": "squared_error",
    "absolute_error": "absolute_error",
    "poisson": "poisson",
}
# Of an output, relative to its size. The square of less leaves a gain few digits.
_LEAST_RANGE = 1e-4
_COUNTS = ["intptr_t", "npy_intp", "Py_ssize_t", "ssize_t", "size_t", "ptrdiff_t"]
# ctypes, and so numba, name an integer by the C type that it is.
_COUNTS += [
    f"u?{name}"
    for name, code in [("int", "i"), ("long", "l"), ("longlong", "q"), ("int64_t", "q")]
    if np.dtype(code).itemsize == np.dtype(np.intp).itemsize
]
# Without spaces or const.
_SIGNATURE = re.compile(
    r"void\(double\*,({0}),({0}),double\*(?P<data>,void\*)?\)".format("|".join(_COUNTS))
)


def read_class_criterion(criterion: Any) -> str:
    """The builder's name of a built-in criterion, for a classifier that takes no function."""
    return _CLASS_CRITERIA[check_choice("criterion", criterion, _CLASS_CRITERIA)]


def read_criterion(criterion: Any, *, classifier: bool) -> Any:
    """The builder's name of a built-in one; or the user's function, checked without a call."""
    names = _CLASS_CRITERIA if classifier else _REGRESSION_CRITERIA
    if isinstance(criterion, str) and criterion in names:
        return names[criterion]
    if isinstance(criterion, NotSaved):
        criterion()
    if isinstance(criterion, LowLevelCallable):
        _takes_data(criterion)
    elif isinstance(criterion, type) or not callable(criterion):
        expected = f"one of {', '.join(map(repr, names))}, a function or a scipy.LowLevelCallable"
        raise bad_option("criterion", criterion, expected)
    return criterion


def for_builder(criterion: Any) -> str | UserImpurity:
    """A result of `read_criterion`, as a grower takes it."""
    if isinstance(criterion, str):
        return criterion
    if isinstance(criterion, LowLevelCallable):
        # Its first item is the capsule, which is how SciPy's own compiled code reads one.
        return UserImpurity(next(iter(criterion)), _takes_data(criterion))
    return UserImpurity(partial(_impurities, criterion))


def warn_if_offset(y: np.ndarray) -> None:
    """A user's impurity gets means as they are, and a gain is a difference of such impurities."""
    least, greatest = y.min(axis=1), y.max(axis=1)
    with np.errstate(over="ignore"):
        is_offset = (least < greatest) & (greatest - least < _LEAST_RANGE * np.abs(greatest))
    if is_offset.any():
        output = int(is_offset.argmax())
        warn(
            f"Output {output} of y varies only from {least[output]} to {greatest[output]}, so a "
            "criterion function may lose its gains to rounding. Subtract the mean from it."
        )


def _takes_data(compiled: Any) -> bool:
    match = _SIGNATURE.fullmatch(re.sub(r"\bconst\b|\s", "", compiled.signature))
    if not match:
        raise ValueError(
            "A LowLevelCallable as criterion must have the signature void (double *means, intptr_t "
            "n, intptr_t width, double *impurities), with void *user_data as a fifth argument if "
            f"it needs that. Got {compiled.signature!r}."
        )
    return match["data"] is not None


# np.where(p > 0, p * np.log(p), 0) is right, though NumPy would warn. The builder reports any NaN.
@np.errstate(all="ignore")
def _impurities(criterion: Callable[[np.ndarray], Any], means: np.ndarray) -> np.ndarray:
    shape = means.shape
    try:
        result = np.asarray(answer := criterion(means))
    except Exception as error:
        error.add_note(
            f"This came from criterion, called on means of shape {shape}. It must take that one "
            "array, and return an impurity for each row. A compiled function must be wrapped, as "
            "in scipy.LowLevelCallable(numba_cfunc.ctypes)."
        )
        raise
    if result.dtype.kind not in "fiub" or np.ma.is_masked(answer):
        got = "masked values" if np.ma.is_masked(answer) else f"{answer!r:.80}"
        raise TypeError(f"criterion must return an array of real numbers, got {got}.")
    if result.shape != shape[:1]:
        raise ValueError(
            f"criterion must return one impurity for each row of means: shape {shape[:1]} for "
            f"means of shape {shape}. Got shape {result.shape}."
        )
    return np.ascontiguousarray(result, np.float64)
