"""Labels, regression targets and sample weights."""

import math
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.exceptions import DataConversionWarning

from treecore._core.alerts import warn
from treecore._core.tables import listing

# Integer labels that span no more than this are counted, which is far quicker than sorting.
_COUNTABLE_SPAN = 1 << 16


def read_y(y: Any, n_rows: int, *, several_outputs: bool = False) -> np.ndarray:
    """``y`` as an array of one dimension, or of one or two if ``several_outputs``."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if sparse.issparse(y):
        raise TypeError("y is sparse, and dense data is required. Pass y.toarray().")
    y = np.asarray(y)
    if y.dtype.kind == "c":
        raise ValueError("Complex data not supported: y must hold labels or real numbers.")
    if y.ndim == 2 and y.shape[1] == 1 and not several_outputs:
        warn(
            "A column-vector y was passed when a 1d array was expected. Pass y.ravel().",
            DataConversionWarning,
        )
        y = y[:, 0]
    if y.ndim != 1 and not (several_outputs and y.ndim == 2 and y.shape[1]):
        shapes = "(rows,) or (rows, outputs)" if several_outputs else "(rows,), a 1d array"
        raise ValueError(f"y must have shape {shapes}, got shape {y.shape}.")
    if len(y) != n_rows:
        raise ValueError(
            f"X and y have inconsistent numbers of samples: {n_rows} rows and {len(y)}."
        )
    return y


def read_numbers(y: Any, n_rows: int, *, several_outputs: bool = False) -> np.ndarray:
    """Finite float64 regression targets, C-ordered."""
    return _finite_floats("y", read_y(y, n_rows, several_outputs=several_outputs))


def encode_labels(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes of one column of labels, and each row's index among them, as int32."""
    if y.dtype.kind == "O":
        return _encode_objects(y)
    if y.dtype.kind == "f":
        _finite_floats("y", y)
        if (fractional := y != np.floor(y)).any():
            raise ValueError(
                f"Unknown label type: continuous. y holds {y[fractional][0]}, which is not a "
                "class label. Use a regressor, or give the classes as integers or text."
            )
    if y.dtype.kind in "biuf":
        low, high = int(y.min()), int(y.max())
        if high - low < _COUNTABLE_SPAN and max(-low, high) < 2**30:
            codes = y.astype(np.int32)
            codes -= low
            present = np.ones(high - low + 1, dtype=bool)
            if high - low > 1:
                present = np.bincount(codes) > 0
            if not present.all():
                codes = (np.cumsum(present, dtype=np.int32) - 1)[codes]
            return (np.flatnonzero(present) + low).astype(y.dtype), codes
    classes, inverse = np.unique(y, return_inverse=True)
    return classes, inverse.astype(np.int32)


def known_codes(name: str, labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """The index of each label among the classes that training found."""
    own, codes = encode_labels(labels)
    index = {label: code for code, label in enumerate(classes.tolist())}
    if unseen := [label for label in own.tolist() if label not in index]:
        raise ValueError(
            f"{name} holds {listing(unseen)}, but the model's classes are {listing(list(index))}. "
            "Drop those rows, or train on some of them."
        )
    return np.array([index[label] for label in own.tolist()], np.int32)[codes]


def read_weights(sample_weight: Any, n_rows: int) -> np.ndarray | None:
    """Finite float64 weights, none negative and not all zero; None stays None."""
    if sample_weight is None:
        return None
    weights = np.asarray(sample_weight)
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise ValueError(
            f"sample_weight must have one entry a row, shape ({n_rows},), got {weights.shape}."
        )
    weights = _finite_floats("sample_weight", weights)
    if weights.min() < 0:
        row = int(weights.argmin())
        raise ValueError(f"sample_weight must not be negative, got {weights[row]} in row {row}.")
    if not weights.any():
        raise ValueError("sample_weight is zero in every row. At least one must be non-zero.")
    return weights


def scale_weights(weights: np.ndarray | None) -> tuple[np.ndarray | None, float]:
    """Weights below 2, or None if all are equal, and the unit that restores them exactly."""
    if weights is None:
        return None, 1.0
    heaviest = float(weights.max())
    if weights.min() == heaviest:
        return None, heaviest
    unit = math.ldexp(1, math.frexp(heaviest)[1] - 1)
    with np.errstate(under="ignore"):
        return weights / unit, unit


def _finite_floats(name: str, values: np.ndarray) -> np.ndarray:
    if values.dtype.kind in "cMm":
        raise ValueError(f"{name} must hold real numbers, got {values.dtype}.")
    try:
        floats = np.require(values, np.float64, ["C", "A", "E"])
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers, with none missing: {error}") from None
    if not (finite := np.isfinite(floats)).all():
        place = tuple(np.argwhere(~finite)[0])
        found = "NaN" if np.isnan(floats[place]) else "infinity"
        raise ValueError(f"Input {name} contains {found} in row {place[0]}. Drop or mend that row.")
    return floats


def _encode_objects(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    labels = y.tolist()
    distinct = dict.fromkeys(labels)
    odd = [label for label in distinct if not isinstance(label, str)]
    if odd:
        numbers = np.array(odd)
        if len(odd) < len(distinct) or numbers.dtype.kind not in "biuf":
            raise ValueError(
                f"Unknown label type: y holds {odd[0]!r}. Labels must be all text or all "
                "numbers, with none missing."
            )
        return encode_labels(np.array(labels))
    classes = sorted(distinct)
    index = {label: code for code, label in enumerate(classes)}
    codes = np.fromiter(map(index.__getitem__, labels), np.int32, len(labels))
    return np.array(classes, dtype=object), codes
