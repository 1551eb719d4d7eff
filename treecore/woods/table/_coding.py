"""All columns of a table, between the matrix that was read and the model's codes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from treecore._core.options import is_int
from treecore._core.state import Stored, stored_as
from treecore._core.tables import FLAG, NUMBER, Schema, find_column
from treecore.woods.table._histogram import Histogram
from treecore.woods.table._levels import Levels


class ByColumn(dict[Any, np.ndarray]):
    """It is keyed by the columns' labels, and takes their indices too."""

    def __init__(self, schema: Schema, values: dict[int, np.ndarray]) -> None:
        self._labels = schema.labels or range(schema.n_columns)
        super().__init__({self._labels[column]: value for column, value in values.items()})

    def __missing__(self, key: Any) -> np.ndarray:
        if key in range(len(self._labels)) and self._labels[key] in self:
            return self[self._labels[key]]
        raise KeyError(key)


@stored_as("TableCoding")
@dataclass(frozen=True, eq=False)
class Coding(Stored):
    """A column that had no values is None. The model always sees it as its one level."""

    schema: Schema
    columns: tuple[Histogram | Levels | None, ...]

    @classmethod
    def learn(cls, X: np.ndarray, schema: Schema, weights: np.ndarray | None, n_bins: int) -> Self:
        columns: list[Histogram | Levels | None] = []
        for column, cells in enumerate(X.T):
            known = np.flatnonzero(~np.isnan(cells))
            own = cells[known], np.ones(len(known)) if weights is None else weights[known]
            if not len(known):
                columns.append(None)
            elif levels := schema.types[column].levels:
                columns.append(Levels.learn(*own, len(levels)))
            else:
                columns.append(Histogram.learn(*own, n_bins))
        return cls(schema, tuple(columns))

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.array([one.n_levels if one else 1 for one in self.columns])

    @property
    def is_ordered(self) -> np.ndarray:
        return ~np.isin(np.arange(len(self.columns)), list(self.schema.levels))

    @cached_property
    def reader(self) -> Schema:
        return self.schema.keeping_unseen()

    def find(self, column: Any) -> int:
        """The index of a column that had values. A label comes before an index."""
        labels = self.schema.labels
        if labels and is_int(column) and labels.count(column) == 1:
            index = labels.index(column)
        else:
            index = find_column("column", column, labels, len(self.columns))
        if self.columns[index] is None:
            raise ValueError(f"In fit, {self.schema.describe(index)} had no values.")
        return index

    def encode(self, X: np.ndarray, order: np.ndarray) -> np.ndarray:
        """The codes of these columns, as C-ordered rows."""
        codes = np.zeros((len(order), len(X)), np.uint8)
        for place, column in enumerate(order.tolist()):
            if one := self.columns[column]:
                codes[place] = one.encode(X[:, column])
        return np.ascontiguousarray(codes.T)

    def log_density(self, X: np.ndarray) -> np.ndarray:
        """That of each row's cells, given their codes."""
        total = np.zeros(len(X))
        for one, cells in zip(self.columns, X.T, strict=True):
            total += one.log_density(cells) if one else 0
        # Dates are read as microseconds, and scored as durations are.
        dates = X[:, [column for column in self.schema.dates if self.sizes[column] > 1]]
        return total + np.log(1e6) * np.count_nonzero(~np.isnan(dates), axis=1)

    def draw(self, codes: np.ndarray, order: np.ndarray, generator: Any) -> np.ndarray:
        """A matrix of cells that have these codes."""
        X = np.full((len(codes), len(self.columns)), np.nan, order="F")
        for levels, column in zip(codes.T, order.tolist(), strict=True):
            if one := self.columns[column]:
                X[:, column] = one.quantile(levels, generator.random(len(X)))
        return X

    def guess(self, column: int, probabilities: np.ndarray, strategy: str) -> np.ndarray:
        """A cell for each row of probabilities of a column's levels."""
        one, kind = self.columns[column], self.schema.types[column].kind
        if one is None:
            return np.full(len(probabilities), np.nan)
        if isinstance(one, Levels):
            return (one.median if column in self.schema.orders else one.likeliest)(probabilities)
        if strategy == "median" or kind == FLAG:
            return one.median(probabilities)
        means = one.mean(probabilities)
        return means if kind == NUMBER else one.snap(means)

    def levels(self) -> ByColumn:
        found = {}
        for column, (one, own) in enumerate(zip(self.columns, self.schema.types, strict=True)):
            if isinstance(one, Histogram):
                cells = own.restore(one.quantile(np.arange(one.n_levels), np.array(0.5)))
            else:
                cells = own.restore(np.arange(len(one.level) if one else 0))
            found[column] = cells
        return ByColumn(self.schema, found)

    def bin_edges(self) -> ByColumn:
        found = {
            column: self.schema.types[column].restore(one.bin_edges)
            for column, one in enumerate(self.columns)
            if isinstance(one, Histogram) and self.schema.types[column].kind != FLAG
        }
        return ByColumn(self.schema, found)

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        schema, columns = state["schema"], state["columns"]
        if not (isinstance(schema, Schema) and isinstance(columns, tuple)):
            raise ValueError("A table's coding must have a schema and a tuple of columns.")
        found = [len(one.level) if isinstance(one, Levels) else 0 for one in columns]
        if not (
            all(isinstance(one, Histogram | Levels | None) for one in columns)
            and found == [len(one.levels or ()) for one in schema.types]
        ):
            raise ValueError("A table's coding must have the columns and levels of its schema.")
        return cls(schema, columns)
