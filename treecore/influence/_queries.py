"""Points of the product distribution, as a table of the kind that the user gave."""

from functools import cached_property
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from treecore._core.tables import Schema


class QueryTable:
    """Columns of floats take any value. Other cells are copied from X, so their types survive."""

    def __init__(self, X: Any, matrix: np.ndarray, schema: Schema) -> None:
        self._matrix = matrix
        self._is_pandas = nw.dependencies.is_pandas_dataframe(X)
        self._is_frame = nw.dependencies.is_into_dataframe(X)
        self._is_plain = schema.is_numeric and not self._is_frame
        if self._is_pandas:
            floats = [dtype.kind == "f" for dtype in X.dtypes]
        elif self._is_frame:
            X = nw.from_native(X, eager_only=True)
            floats = [dtype.is_float() for dtype in X.schema.dtypes()]
        else:
            if not (sparse.issparse(X) or isinstance(X, np.ndarray)):
                array = np.asarray(X)
                X = array if array.dtype.kind in "biuf" else np.asarray(X, dtype=object)
            if self._is_plain and (X.dtype.kind not in "biuf" or np.ma.isMaskedArray(X)):
                X = matrix
            floats = [X.dtype.kind in "fO"] * schema.n_columns
        self._X = X
        self.holds_floats = np.array(floats)
        self.holds_floats[[*schema.levels, *schema.dates]] = False

    def build(self, points: np.ndarray) -> Any:
        X = self._X
        if self._is_plain:
            return points.astype(X.dtype, copy=False)
        rows = {
            column: first_rows[np.searchsorted(distinct, points[:, column])]
            for column, (distinct, first_rows) in self._sources.items()
        }
        if self._is_pandas:
            return self._pandas_frame(points, rows)
        if self._is_frame:
            return self._other_frame(points, rows)
        table = np.empty(points.shape, X.dtype)
        for column, values in enumerate(points.T):
            table[:, column] = X[rows[column], column] if column in rows else values
        return table

    @cached_property
    def _sources(self) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        """For each copied column, its distinct codes with NaN last, and a row that has each."""
        copied = np.flatnonzero(~self.holds_floats).tolist()
        return {column: np.unique(self._matrix[:, column], return_index=True) for column in copied}

    def _pandas_frame(self, points: np.ndarray, rows: dict[int, np.ndarray]) -> Any:
        pandas, X = nw.dependencies.get_pandas(), self._X
        if not rows and set(X.dtypes) == {np.dtype(np.float64)}:
            return pandas.DataFrame(points, columns=X.columns, copy=False)
        columns = {
            column: source.take(rows[column]).reset_index(drop=True)
            if column in rows
            else pandas.Series(points[:, column]).astype(source.dtype)
            for column, (_, source) in enumerate(X.items())
        }
        return pandas.DataFrame(columns, copy=False).set_axis(X.columns, axis=1)

    def _other_frame(self, points: np.ndarray, rows: dict[int, np.ndarray]) -> Any:
        backend, columns = self._X.implementation, []
        for column, source in enumerate(self._X.iter_columns()):
            if column in rows:
                columns.append(source[rows[column]])
                continue
            cells: Any = np.ascontiguousarray(points[:, column])
            if source.null_count():
                cells = [None if cell != cell else cell for cell in cells.tolist()]
            series = nw.new_series(source.name, cells, nw.Float64, backend=backend)
            columns.append(series.cast(source.dtype))
        # In older narwhals, from_dict changes the types of Arrow's text columns.
        return columns[0].to_frame().with_columns(columns[1:]).to_native()
