"""``feature_probabilities``: from what a caller gives, to a number for each feature of a kernel."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from treecore._core.options import bad_option, check_real
from treecore._core.tables import IS_MISSING, Encoder

# Not scaled to a sum of 1: doing that again to a stored kernel could change its last bits.
Probabilities = tuple[float, ...]

_NAME = "feature_probabilities"


def check_probabilities(given: Any) -> Probabilities:
    """The numbers of a sequence or a mapping, in their own order."""
    numbers = [number for _, number in given.items()] if hasattr(given, "items") else given
    if np.ndim(np.asarray(numbers, dtype=object)) != 1:
        raise bad_option(_NAME, given, "None, or a sequence of numbers")
    checked = tuple(check_real(f"Each of {_NAME}", number, 0, 1e300) for number in numbers)
    if not any(checked):
        raise bad_option(_NAME, given, "positive for some feature")
    return checked


def check_count(probabilities: Probabilities, n_columns: int) -> Probabilities:
    if len(probabilities) != n_columns:
        raise ValueError(
            f"{_NAME} must be a sequence of {n_columns} numbers, one for each column of X, got "
            f"{len(probabilities)}."
        )
    return probabilities


def by_column(given: Any, n_columns: int, labels: Sequence[Any] | None = None) -> Probabilities:
    """A mapping or a Series goes by its keys. Columns without labels are called 0, 1, 2, ..."""
    numbers = check_probabilities(given)
    if not hasattr(given, "items"):
        return check_count(numbers, n_columns)
    places = {label: place for place, label in enumerate(labels or range(n_columns))}
    if len(places) < n_columns:
        raise ValueError(f"X has columns of one name, so {_NAME} must be a sequence, in order.")
    found: dict[int, float] = {}
    for (key, _), number in zip(given.items(), numbers, strict=True):
        if key not in places:
            known = "its columns' names" if labels else f"0 to {n_columns - 1}, as X has no names"
            raise ValueError(
                f"{_NAME} names {key!r}, which is not a column of X. Its keys must be {known}. "
                "To go by position, pass a list or an array."
            )
        if places[key] in found:
            raise ValueError(f"{_NAME} names {key!r} twice.")
        found[places[key]] = number
    return tuple(found.get(place, 0.0) for place in range(n_columns))


def by_feature(given: Any, encoder: Encoder) -> Probabilities:
    """Each column's number, shared among its features as the training rows' weight is.

    So a column counts the same however many levels it has, and rare ones take little of it.
    """
    source, n_columns = encoder.source, encoder.schema.n_columns
    columns = np.array(by_column(given, n_columns, encoder.schema.labels))
    # An indicator's fill is its mean, and that of a level is over the rows that have one.
    marks_missing = encoder.code == IS_MISSING
    present = np.where(marks_missing, 0, np.where(encoder.is_indicator, encoder.fill, 1))
    present /= np.bincount(source, present)[source]
    missing = np.bincount(source, np.where(marks_missing, encoder.fill, 0))
    # If all its values are equal, a column tells only whether a cell is missing.
    missing[np.isinf(encoder.divisor[:n_columns]) & (missing > 0)] = 1
    shares = np.where(marks_missing, missing[source], present * (1 - missing[source]))
    return tuple((columns[source] / columns.max() * shares).tolist())
