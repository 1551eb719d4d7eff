"""The options that limit a tree's size, with scikit-learn's meaning."""

import math
from dataclasses import dataclass
from typing import Any

from treecore._core.options import check_int, check_real, is_int

UNLIMITED = 2**31 - 1


@dataclass(frozen=True)
class Limits:
    max_depth: int
    max_leaf_nodes: int
    min_samples_split: int
    min_samples_leaf: int
    min_weight_fraction_leaf: float
    min_impurity_decrease: float


def read_limits(model: Any, n_rows: int) -> Limits:
    """Fractions become counts of rows, and None becomes `UNLIMITED`."""
    leaf = _row_count("min_samples_leaf", model.min_samples_leaf, 1, n_rows)
    split = _row_count("min_samples_split", model.min_samples_split, 2, n_rows)
    return Limits(
        max_depth=check_limit("max_depth", model.max_depth, 1),
        max_leaf_nodes=check_limit("max_leaf_nodes", model.max_leaf_nodes, 2),
        min_samples_split=max(split, 2 * leaf),
        min_samples_leaf=leaf,
        min_weight_fraction_leaf=check_real(
            "min_weight_fraction_leaf", model.min_weight_fraction_leaf, 0, 0.5
        ),
        min_impurity_decrease=check_real("min_impurity_decrease", model.min_impurity_decrease, 0),
    )


def check_limit(name: str, value: Any, low: int) -> int:
    if value is None:
        return UNLIMITED
    return min(check_int(name, value, low, alternatives="None"), UNLIMITED)


def _row_count(name: str, value: Any, low: int, n_rows: int) -> int:
    if is_int(value):
        return min(check_int(name, value, low, alternatives="a fraction in (0, 1]"), n_rows + 1)
    fraction = check_real(name, value, 0, 1, above=True, alternatives=f"an integer from {low} up")
    return max(low, math.ceil(fraction * n_rows))
