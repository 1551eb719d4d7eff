"""The bases of estimators that take any table."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from treecore._core.estimator import Estimator
from treecore._core.tables._columns import record_columns
from treecore._core.tables._reading import find_gaps, learn_table, read_table
from treecore._core.tables._schema import Schema
from treecore._core.tables._sources import Matrix


class TableEstimator(Estimator):
    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags


class SchemaEstimator(TableEstimator):
    """One that works on the table's own columns, and so needs no `Encoder` of them."""

    n_features_in_: int
    _schema: Schema

    @property
    def categories_(self) -> dict[int, tuple[Any, ...]]:
        """The levels of each categorical column, by column index. A level's place is its code."""
        check_is_fitted(self)
        return dict(sorted((self._schema.levels | self._schema.orders).items()))

    @property
    def is_categorical_(self) -> np.ndarray | None:
        """A mask of the columns in `categories_`, or None if there are none."""
        columns = list(self.categories_)
        return np.isin(np.arange(self._schema.n_columns), columns) if columns else None

    def _learn_table(self, X: Any) -> Matrix:
        matrix, schema = learn_table(X, self.categorical_features)
        self._schema = schema.replace(gaps=find_gaps(matrix))
        record_columns(self, self._schema.names, self._schema.n_columns)
        return matrix

    def _read_table(self, X: Any, *, needs_names: bool = True) -> Matrix:
        check_is_fitted(self)
        return read_table(X, self._schema, type(self).__name__, needs_names=needs_names)

    def _check_state(self) -> None:
        if not isinstance(self._schema, Schema) or self._schema.n_columns != self.n_features_in_:
            raise ValueError("The model's columns do not agree with n_features_in_.")
