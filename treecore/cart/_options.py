"""Checks of the options that CART and forests share, beyond the size limits."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from treecore._core.options import bad_option, check_choice, check_int, check_real, is_int
from treecore._core.tables import Schema, find_column, listing

_CLASS_CRITERIA = {"gini": "gini", "entropy": "entropy", "log_loss": "entropy"}
_REGRESSION_CRITERIA = {
    "squared_error": "squared_error",
    "friedman_mse": "squared_error",
    "absolute_error": "absolute_error",
    "poisson": "poisson",
}


def read_criterion(criterion: Any, *, classifier: bool) -> str:
    names = _CLASS_CRITERIA if classifier else _REGRESSION_CRITERIA
    return names[check_choice("criterion", criterion, names)]


def read_max_features(value: Any, n_features: int) -> int:
    others = "'sqrt', 'log2' or None"
    if value is None:
        return n_features
    if isinstance(value, str) and value in ("sqrt", "log2"):
        return max(1, math.isqrt(n_features) if value == "sqrt" else n_features.bit_length() - 1)
    if is_int(value):
        count = check_int("max_features", value, 1, alternatives=f"a fraction, {others}")
        return min(count, n_features)
    share = check_real("max_features", value, 0, 1, above=True, alternatives=f"a count, {others}")
    return max(1, int(share * n_features))


def read_directions(value: Any, schema: Schema, n_outputs: int, n_classes: int) -> Any:
    """``monotonic_cst`` as int8 for each column, or None if nothing is constrained."""
    if value is None:
        return None
    if isinstance(value, Mapping):
        directions = np.zeros(schema.n_columns, dtype=object)
        for column, direction in value.items():
            index = find_column("monotonic_cst", column, schema.names, schema.n_columns)
            directions[index] = direction
    else:
        directions = np.asarray(value, dtype=object)
    if directions.shape != (schema.n_columns,) or any(d not in (-1, 0, 1) for d in directions):
        expected = f"-1, 0 or 1 for each of the {schema.n_columns} features, or a dict of those"
        raise bad_option("monotonic_cst", value, expected)
    if n_outputs > 1 or n_classes > 2:
        kind = "multiple outputs" if n_outputs > 1 else "multiclass classification"
        raise ValueError(f"monotonic_cst is not supported with {kind}. Leave it None.")
    for column, levels in schema.levels.items():
        if levels and directions[column]:
            raise ValueError(
                f"monotonic_cst constrains {schema.describe(column)}, whose categories have no "
                "order. Give it 0, or code it as numbers."
            )
    return directions.astype(np.int8) if directions.any() and n_classes != 1 else None


def balanced_weights(labels: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """For each row, the factor that gives every class of every output the same total weight."""
    factors = np.ones(labels.shape[1])
    for codes in labels:
        totals = np.bincount(codes, weights)
        present = totals > 0
        mean = totals.sum() / present.sum()
        factors *= np.divide(mean, totals, out=np.zeros(len(totals)), where=present)[codes]
    return factors


def given_class_weights(option: Any, classes: list[np.ndarray], labels: np.ndarray) -> np.ndarray:
    """For each row, its weight under a dict from label to weight, or a list of one an output."""
    tables = [option] if isinstance(option, Mapping) else option
    if not (
        isinstance(tables, list | tuple)
        and len(tables) == len(classes)
        and all(isinstance(table, Mapping) for table in tables)
    ):
        expected = f"None, 'balanced', or a dict from label to weight for each of {len(classes)}"
        raise bad_option("class_weight", option, f"{expected} output(s)")
    factors = np.ones(labels.shape[1])
    for table, known, codes in zip(tables, classes, labels, strict=True):
        names = known.tolist()
        # A fold may lack a class; but an unknown key beside a class without one is a misspelling.
        unknown = list(set(table).difference(names))
        if unknown and not set(table).issuperset(names):
            raise ValueError(
                f"class_weight has {listing(unknown)}, and the classes are {listing(names)}."
            )
        weights = [check_real(f"class_weight[{name!r}]", table.get(name, 1), 0) for name in names]
        factors *= np.array(weights)[codes]
    return factors
