"""The number and labels of an estimator's input columns."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NoReturn

import narwhals.stable.v2 as nw
import numpy as np

from treecore._core.alerts import warn
from treecore._core.estimator import expect_array
from treecore._core.options import check_int, is_real

# A frame's label for a column. One of any other type is kept as its text.
Label = str | int

_MOST_LISTED = 8


def column_labels(X: Any) -> tuple[Label, ...] | None:
    """The labels of a data frame's columns."""
    if isinstance(X, np.ndarray):
        return None
    if nw.dependencies.is_pandas_like_dataframe(X):
        given = X.columns.tolist()
    elif nw.dependencies.is_polars_dataframe(X):
        given = X.columns
    elif nw.dependencies.is_pyarrow_table(X):
        given = X.schema.names
    elif nw.dependencies.is_into_dataframe(X):
        given = nw.from_native(X, eager_only=True).columns
    else:
        return None
    kinds = set(map(type, given))
    if not all(issubclass(kind, str) for kind in kinds):
        return tuple(given if kinds <= {int} else map(_as_label, given))
    if len(set(given)) < len(given):
        repeated = sorted(name for name, count in Counter(given).items() if count > 1)
        raise ValueError(f"X has several columns named {listing(repeated)}. Rename them.")
    return Names(given if kinds <= {str} else map(str, given)) or None


class Names(tuple[str, ...]):
    """Labels that the frame had as text, all of them: scikit-learn's feature names."""


def names_of(labels: Sequence[Label] | None) -> tuple[str, ...] | None:
    return labels if isinstance(labels, Names) else None


def describe_column(labels: Sequence[Label] | None, index: int) -> str:
    return f"column {index}" if labels is None else f"column {labels[index]!r}"


def listing(items: Sequence[Any]) -> str:
    shown = ", ".join(map(repr, items[:_MOST_LISTED]))
    return shown if len(items) <= _MOST_LISTED else f"{shown} and {len(items) - _MOST_LISTED} more"


def record_columns(estimator: Any, names: Sequence[str] | None, n_columns: int) -> None:
    estimator.n_features_in_ = n_columns
    if names is None:
        vars(estimator).pop("feature_names_in_", None)
    else:
        estimator.feature_names_in_ = np.array(names, dtype=object)


def check_columns(model: Any) -> int:
    """Raise ValueError unless the record is whole, and return the number of columns."""
    n_features = check_int("n_features_in_", vars(model).get("n_features_in_"), 1)
    if (names := vars(model).get("feature_names_in_")) is not None:
        expect_array("feature_names_in_", names, object, (n_features,))
        if not all(isinstance(name, str) for name in names):
            raise ValueError("feature_names_in_ must hold only text.")
    return n_features


def match_columns(
    owner: str,
    fitted: Sequence[Label] | None,
    n_fitted: int,
    labels: Sequence[Label] | None,
    n_columns: int,
) -> None:
    """Check new rows against the columns of ``fit``. Tools match on scikit-learn's phrases."""
    names, fitted_names = names_of(labels), names_of(fitted)
    if names and fitted_names:
        if names == fitted_names:
            return
        _refuse_names(names, fitted_names)
    if n_columns != n_fitted:
        raise ValueError(
            f"X has {n_columns} features, but {owner} is expecting {n_fitted} features as input."
        )
    if labels and fitted and _match_labels(labels, fitted):
        return
    if fitted_names:
        message = f"X does not have valid feature names, but {owner} was fitted with feature names"
    elif names:
        message = f"X has feature names, but {owner} was fitted without feature names"
    elif labels and fitted and not _are_positions(labels):
        message = f"X has the columns {listing(labels)}, but {owner} had {listing(fitted)} in fit"
    elif labels and not _are_positions(labels) and set(labels) == set(range(n_columns)):
        message = f"X has the columns {listing(labels)}, which look reordered"
    else:
        return
    warn(f"{message}: columns are matched by position.")


def misplaced(labels: Sequence[Label], fitted: Sequence[Label]) -> list[Label]:
    """The labels that the other table has too, but elsewhere. A CSV file turns 0 into "0"."""
    known, spelt = set(fitted), set(map(str, fitted))
    return [
        label
        for label, due in zip(labels, fitted, strict=True)
        if (label != due if label in known else str(label) in spelt and str(label) != str(due))
    ]


def _match_labels(labels: Sequence[Label], fitted: Sequence[Label]) -> bool:
    """Whether they are the same. Raise ValueError if columns have changed places."""
    if labels == fitted:
        return True
    texts, fitted_texts = list(map(str, labels)), list(map(str, fitted))
    # The labels that pandas makes up say nothing, unless they are all that the other table has.
    is_made_up = _are_positions(labels) or _are_positions(fitted)
    if (moved := misplaced(labels, fitted)) and (not is_made_up or set(texts) == set(fitted_texts)):
        raise ValueError(
            "The columns of X must be in the same order as they were in fit: "
            f"{listing(fitted)}. Out of place: {listing(moved)}."
        )
    return texts == fitted_texts


def _are_positions(labels: Sequence[Label]) -> bool:
    return tuple(labels) == tuple(range(len(labels)))


def _as_label(label: Any) -> Label:
    return int(label) if is_real(label) and float(label).is_integer() else str(label)


def _refuse_names(names: Sequence[str], fitted: Sequence[str]) -> NoReturn:
    lines = ["The feature names should match those that were passed during fit."]
    for heading, odd in (
        ("Feature names unseen at fit time:", sorted(set(names) - set(fitted))),
        ("Feature names seen at fit time, yet now missing:", sorted(set(fitted) - set(names))),
    ):
        if odd:
            lines += [heading, *(f"- {name}" for name in odd[:_MOST_LISTED])]
            lines += ["- ..."] * (len(odd) > _MOST_LISTED)
    if len(lines) == 1:
        moved = [name for name, due in zip(names, fitted, strict=True) if name != due]
        lines += [
            "Feature names must be in the same order as they were in fit.",
            f"Out of place: {listing(moved)}. Select the columns by feature_names_in_.",
        ]
    raise ValueError("\n".join(lines) + "\n")
