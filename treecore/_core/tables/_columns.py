"""The number and names of an estimator's input columns."""

from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from treecore._core.alerts import warn
from treecore._core.estimator import expect_array
from treecore._core.options import check_int

_MOST_LISTED = 8


def column_names(X: Any) -> list[str] | None:
    """The names of a data frame's columns, if they are all text."""
    if isinstance(X, np.ndarray):
        return None
    if nw.dependencies.is_pandas_like_dataframe(X):
        names = list(X.columns)
    elif nw.dependencies.is_into_dataframe(X):
        names = nw.from_native(X, eager_only=True).columns
    else:
        return None
    if not names or not all(isinstance(name, str) for name in names):
        return None
    if len(set(names)) < len(names):
        repeated = sorted({name for name in names if names.count(name) > 1})
        raise ValueError(f"X has several columns named {listing(repeated)}. Rename them.")
    return names


def describe_column(names: Sequence[str] | None, index: int) -> str:
    return f"column {index}" if names is None else f"column {names[index]!r}"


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
    owner: str, fitted: Any, n_fitted: int, names: list[str] | None, n_columns: int
) -> None:
    """Check new rows against the columns of ``fit``. Tools match on scikit-learn's phrases."""
    if names is not None and fitted is not None:
        _match_names(names, list(fitted))
    if n_columns != n_fitted:
        raise ValueError(
            f"X has {n_columns} features, but {owner} is expecting {n_fitted} features as input."
        )
    if names is None and fitted is not None:
        message = f"X does not have valid feature names, but {owner} was fitted with feature names"
        warn(f"{message}: columns are matched by position.")
    elif names is not None and fitted is None:
        message = f"X has feature names, but {owner} was fitted without feature names"
        warn(f"{message}: columns are matched by position.")


def _match_names(names: list[str], fitted: list[str]) -> None:
    if names == fitted:
        return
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


def match_fitted(estimator: Any, names: list[str] | None, n_columns: int) -> None:
    fitted = getattr(estimator, "feature_names_in_", None)
    match_columns(type(estimator).__name__, fitted, estimator.n_features_in_, names, n_columns)
