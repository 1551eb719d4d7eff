"""GridCART's training rows, wherever they are: what a fit may ask of them."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from treecore._core.labels import encode_labels
from treecore._core.row_order import check_order
from treecore._core.tables import (
    TAIL,
    Matrix,
    Schema,
    ValueCounts,
    learn_table,
    sample_rows,
    screen,
)
from treecore._core.targets import read_numbers, read_weights, read_y, scale_weights
from treecore.influence._bounds import MOST_BINS
from treecore.influence._squeeze import FEWEST_ROWS, count_few_bins, warn_if_squeezed
from treecore.influence._tallies import Targets, largest_size
from treecore.influence.grid._cells import Cells, Grid, find_cells, lay_grid, measure_spans
from treecore.tree import Tree, find_leaves


@dataclass(frozen=True)
class Survey:
    """What one pass learns of a whole table. Rows without weight add only levels and classes."""

    schema: Schema
    criterion: str  # "gini", "entropy" or "squared_error"
    classes: np.ndarray | None
    largest_target: float  # in size; unused for classes
    spans: np.ndarray  # see `measure_spans`
    is_sparse: bool
    n_rows: int
    weight: float
    weight_unit: float  # see `scale_weights`

    @property
    def default_bins(self) -> int:
        """The least N >= 2 with N^(d + 2) >= n, up to `MOST_BINS`."""
        n, d = max(self.weight, self.n_rows), self.schema.n_columns
        N = max(2, math.floor(min(n ** (1 / (d + 2)) - 1, MOST_BINS)))
        # The root is only a start: integers decide. 2^1024 already exceeds every finite n.
        while N < MOST_BINS and N ** min(d + 2, 1024) < n:
            N += 1
        return N


class GridRows(ABC):
    """All or some of the surveyed rows. Their grids are always those of the whole table."""

    survey: Survey

    @abstractmethod
    def count_cells(self, grid: Grid) -> Cells: ...

    @abstractmethod
    def take(self, chosen: np.ndarray) -> Self:
        """Those of all the surveyed rows that a mask marks."""

    @abstractmethod
    def error(self, tree: Tree) -> float:
        """The weight of the mistakes, or the squared error in a unit that the survey fixes."""

    @abstractmethod
    def list_values(self, columns: np.ndarray) -> ValueCounts:
        """Of these columns, or at least those of them that have far cells."""

    def warn_if_squeezed(self, grid: Grid, cells: Cells, n_bins: int, bounds: np.ndarray) -> None:
        """The rows are read again only for a column whose core lies in few bins."""
        is_open = ~grid.is_category & (grid.n_bins > 1) & np.isnan(bounds).any(axis=1)
        if self.survey.n_rows < FEWEST_ROWS or not is_open.any():
            return
        columns, few = np.flatnonzero(is_open), count_few_bins(n_bins)
        upto = np.append(0, cells.marginals(grid).cumsum())
        upto = upto[grid.offsets[columns, None] + np.arange(n_bins + 1)]
        fullest = (upto[:, few:] - upto[:, :-few]).max(axis=1)
        if len(columns := columns[fullest >= (1 - 2 * TAIL) * (upto[:, -1] - upto[:, 0])]):
            warn_if_squeezed(self.list_values(columns), self.survey.schema, bounds, n_bins)

    def on_grid(self, n_bins: int, bounds: np.ndarray) -> tuple[Grid, Cells]:
        survey = self.survey
        grid = lay_grid(survey.spans, bounds, n_bins, survey.schema, is_sparse=survey.is_sparse)
        return grid, self.count_cells(grid)


class RowSource(ABC):
    """Stands for X in GridCART's ``fit``, when the rows are not in this process."""

    @abstractmethod
    def survey(
        self, y: Any, sample_weight: Any, categorical_features: Any, criterion: str
    ) -> GridRows:
        """Do what `LocalRows.read` does for a table."""


@dataclass(frozen=True)
class LocalRows(GridRows):
    """``y`` has numbers or the indices of classes. Weights are positive, in the survey's unit."""

    survey: Survey
    X: Matrix
    y: np.ndarray
    weights: np.ndarray | None
    n_jobs: Any = 1

    @classmethod
    def read(
        cls,
        X: Any,
        y: Any,
        sample_weight: Any,
        categorical_features: Any,
        criterion: str,
        n_jobs: Any,
    ) -> Self:
        check_order(X, y=y, sample_weight=sample_weight)
        X, schema = learn_table(X, categorical_features)
        if criterion == "squared_error":
            classes, y = None, read_numbers(y, X.shape[0])
        else:
            classes, y = encode_labels(read_y(y, X.shape[0]))
        weights, unit = scale_weights(read_weights(sample_weight, len(y)))
        if weights is not None and not weights.all():
            kept = weights > 0
            X, y, weights = X[kept], y[kept], weights[kept]
        survey = Survey(
            schema,
            criterion,
            classes,
            largest_target=largest_size(y) if classes is None else 0,
            spans=measure_spans(X, n_jobs),
            is_sparse=sparse.issparse(X),
            n_rows=len(y),
            weight=unit * (len(y) if weights is None else float(weights.sum())),
            weight_unit=unit,
        )
        return cls(survey, X, y, weights, n_jobs)

    def count_cells(self, grid: Grid) -> Cells:
        survey = self.survey
        n_classes = 0 if survey.classes is None else len(survey.classes)
        entropy = survey.criterion == "entropy"
        targets = Targets(self.y, n_classes, self.weights, entropy, survey.largest_target)
        return find_cells(self.X, grid, targets, self.n_jobs)

    def take(self, chosen: np.ndarray) -> Self:
        weights = None if self.weights is None else self.weights[chosen]
        return replace(self, X=self.X[chosen], y=self.y[chosen], weights=weights)

    def list_values(self, columns: np.ndarray) -> ValueCounts:
        if isinstance(self.X, np.ndarray):
            # For a warning, the sample's word is enough.
            sample = self.X[np.ix_(sample_rows(len(self.y), self.weights), columns)]
            ends = self.survey.spans[columns, :2].T
            doubtful = np.flatnonzero(screen(sample, ends)[1])
            if len(doubtful) and len(sample) < len(self.y):
                # The screen alone doubts every long tail, and every column of rare bits.
                values = ValueCounts.of(np.concatenate([sample, ends]), None, doubtful)
                doubtful = np.flatnonzero(values.bulk(len(columns)).has_far)
            columns = columns[doubtful]
        return ValueCounts.of(self.X, self.weights, columns)

    def error(self, tree: Tree) -> float:
        X = self.X if isinstance(self.X, np.ndarray) else self.X.tocsr()
        values, leaves = tree.value[:, 0], find_leaves([tree], X, self.n_jobs)[:, 0]
        if self.survey.classes is not None:
            errors = values.argmax(axis=1)[leaves] != self.y
        else:
            exponent = -math.frexp(self.survey.largest_target)[1]
            with np.errstate(under="ignore"):
                errors = (
                    np.ldexp(values[:, 0], exponent)[leaves] - np.ldexp(self.y, exponent)
                ) ** 2
        return float(np.sum(errors if self.weights is None else errors * self.weights))
