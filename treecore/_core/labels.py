"""Class labels of any type: their codes, and when two of them are the same."""

import datetime as dt
from collections.abc import Iterable, Sequence
from enum import Enum
from typing import Any

import numpy as np

from treecore._core.tables import EXACT_INTEGERS, as_objects, is_missing, listing

# Integer labels that span no more than this are counted, which is far quicker than sorting.
_COUNTABLE_SPAN = 1 << 16
_PLAIN_NUMBERS = (int, float, np.number, np.bool_)


def encode_labels(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes of one column of labels, and each row's index among them, as int32."""
    if y.dtype.kind == "O" or hasattr(y.dtype, "na_object"):
        return _encode_objects(y.tolist())
    if y.dtype.kind in "fMm" and (missing := np.isnan(y)).any():
        raise _missing_label("NaN" if y.dtype.kind == "f" else "NaT", int(missing.argmax()))
    if y.dtype.kind == "c":
        raise ValueError("Complex data not supported: y must hold labels or real numbers.")
    if y.dtype.kind == "f":
        if (infinite := np.isinf(y)).any():
            raise ValueError(
                f"Input y contains infinity in row {infinite.argmax()}. Drop or mend that row."
            )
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


def encode_outputs(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One array of classes for all the columns of y, and the codes in the shape of y.

    Labels of outputs that cannot be compared, such as text and numbers, go output after output.
    """
    own, codes = zip(*map(encode_labels, y.reshape(len(y), -1).T), strict=True)
    if len(own) == 1:
        return own[0], codes[0].reshape(y.shape)
    together = np.concatenate(_of_one_type(own))
    try:
        classes = encode_labels(together)[0]
    except ValueError:
        classes = as_objects(dict(zip(label_keys(together), together, strict=True)).values())
    places = [find_labels(labels, classes)[one] for labels, one in zip(own, codes, strict=True)]
    return classes, np.column_stack(places)


def merge_classes(parts: Sequence[np.ndarray]) -> np.ndarray:
    """The sorted classes of several parts of one column."""
    return encode_labels(np.concatenate(_of_one_type(parts)))[0]


def known_codes(name: str, labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """The index of each label among the classes that training found."""
    own, codes = encode_labels(labels)
    places = find_labels(own, classes)
    if (places < 0).any():
        raise ValueError(
            f"{name} holds {listing(label_keys(own[places < 0]))}, but the model's classes are "
            f"{listing(label_keys(classes))}. Drop those rows, or train on some of them."
        )
    return places[codes]


def find_labels(distinct: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """The index of each of a few labels among the classes, or -1."""
    index = {key: code for code, key in enumerate(label_keys(classes))}
    return np.array([index.get(key, -1) for key in label_keys(distinct)], np.int32)


def label_keys(labels: Iterable[Any]) -> list[Any]:
    """Values that are equal, and hash alike, if the labels are the same in any type or unit."""
    return list(map(_key, labels))


def stack_outputs(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Labels of shape (rows, outputs), as objects where a common dtype would change them."""
    return np.column_stack(_of_one_type(columns))


def _of_one_type(arrays: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
    kinds = {array.dtype.kind for array in arrays}
    is_exact = kinds <= set("biuf") and all(
        max(-int(array.min()), int(array.max())) <= EXACT_INTEGERS
        for array in arrays
        if len(kinds) > 1 and array.dtype.kind in "iu"
    )
    return arrays if len(kinds) == 1 or is_exact else list(map(as_objects, arrays))


def _key(label: Any) -> Any:
    if hasattr(label, "to_numpy") and getattr(label, "tzinfo", None) is None:
        label = label.to_numpy()  # pandas' Timestamp and Timedelta
    if isinstance(label, np.datetime64 | np.timedelta64):
        if label.dtype in ("m8[M]", "m8[Y]"):  # These have no length in seconds.
            return label
        coarse = label.astype(f"{label.dtype.kind}8[us]")
        return coarse.item() if coarse == label else label
    if type(label) is dt.date:
        return dt.datetime(label.year, label.month, label.day)
    return label.item() if isinstance(label, np.generic) else label


def _missing_label(found: str, row: int) -> ValueError:
    return ValueError(
        f"Input y contains {found} in row {row}. That is a missing label: drop or mend that row."
    )


def _encode_objects(labels: list[Any]) -> tuple[np.ndarray, np.ndarray]:
    try:
        distinct = dict.fromkeys(labels)
    except TypeError as error:
        raise ValueError(
            f"Unknown label type: y holds a value that cannot be a class ({error}). Give each "
            "row one label, with none missing."
        ) from None
    if any(map(is_missing, distinct)):
        row = next(row for row, label in enumerate(labels) if is_missing(label))
        found = "a null or a masked cell" if labels[row] is None else str(labels[row])
        raise _missing_label("NaN" if found == "nan" else found, row)
    for kind in (np.datetime64, np.timedelta64, _PLAIN_NUMBERS):
        if all(isinstance(label, kind) for label in distinct):
            # Integers that no dtype holds exactly stay objects.
            plain = np.array(list(distinct))
            if plain.dtype.kind != "O" and label_keys(plain) == label_keys(distinct):
                return encode_labels(np.array(labels))
    classes = _in_order(list(distinct))
    index = {label: code for code, label in enumerate(classes)}
    codes = np.fromiter(map(index.__getitem__, labels), np.int32, len(labels))
    return as_objects(classes), codes


def _in_order(labels: list[Any]) -> list[Any]:
    try:
        return sorted(labels)
    except TypeError:
        examples = list({type(label): label for label in labels}.values())
        if len(examples) == 1 and isinstance(labels[0], Enum):
            return sorted(labels, key=lambda member: member.name)
        raise ValueError(
            f"Unknown label type: y holds {listing(examples)}, and its labels cannot be sorted. "
            "They must be of one kind, such as all text or all numbers."
        ) from None
