"""A model's features and outputs, in the user's names, levels and units."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from treecore._core.tables import FLAG, NUMBER, UNSEEN, ColumnType, Schema, as_table, each_column


@dataclass(frozen=True)
class Feature:
    """Results keep a feature's cells as the trees' numbers. ``type.restore`` gives the user's."""

    name: str
    type: ColumnType

    @property
    def is_nominal(self) -> bool:
        """Whether its values have no order."""
        return self.type.levels is not None and not self.type.is_ordered


def features_of(schema: Schema, labels: Any) -> tuple[Feature, ...]:
    """Named as in fit, or else by the ``labels`` of the frame in hand, or else x0, x1 and so on."""
    labels = schema.labels or labels or [f"x{column}" for column in range(schema.n_columns)]
    return tuple(map(Feature, map(str, labels), schema.types))


def as_written(features: Mapping[int, Feature], cells: np.ndarray, X: Any) -> tuple[Feature, ...]:
    """The features with what X shows and the model does not know: unseen levels, and booleans.

    ``cells`` has a column for each of these features of X, in which unseen levels get new codes.
    """
    named, numbers = dict(features), dict(zip(features, cells.T, strict=True))
    table = as_table(X)
    is_plain = table.dtype.kind in "iuf" if type(table) is np.ndarray else sparse.issparse(table)
    unseen = {c for c, one in features.items() if one.is_nominal and UNSEEN in numbers[c]}
    bits = {c for c, one in features.items() if not is_plain and holds_bits(one, numbers[c])}
    for column, given, _ in each_column(table, None) if unseen or bits else ():
        if column in unseen:
            named[column] = with_levels(features[column], numbers[column], given.distinct())
        elif column in bits and set(map(type, given.distinct().cells)) == {bool}:
            named[column] = replace(features[column], type=ColumnType(FLAG))
    return tuple(named.values())


def holds_bits(feature: Feature, numbers: np.ndarray) -> bool:
    is_number = feature.type.kind == NUMBER and feature.type.levels is None
    return is_number and bool(((numbers == 0) | (numbers == 1) | np.isnan(numbers)).all())


def with_levels(feature: Feature, numbers: np.ndarray, given: Any) -> Feature:
    """Give new codes to the unseen levels in ``numbers``, whose `Distinct` cells are ``given``."""
    rows, known = np.flatnonzero(numbers == UNSEEN), feature.type
    new, places = np.unique(given.codes[rows], return_inverse=True)
    numbers[rows] = len(known.index.levels) + places
    old = known.restore(np.arange(len(known.index.levels)))
    return replace(feature, type=ColumnType(levels=(*old, *(given.cells[at] for at in new))))
