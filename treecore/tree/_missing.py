"""The cells that an imported model takes for missing, beside NaN."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from treecore._core.options import check_int
from treecore._core.tables import Matrix

_BLOCK_CELLS = 2**22


@dataclass(frozen=True)
class MissingCells:
    """Cells that another library reads as missing although they are not NaN.

    They are numbers from ``low`` to ``high`` in ``columns``; if ``absent``, what a sparse X omits.
    """

    columns: tuple[int, ...] = ()
    low: float = 0.0
    high: float = 0.0
    absent: bool = False

    def check(self, n_columns: int) -> None:
        kinds = tuple(map(type, (self.columns, self.low, self.high, self.absent)))
        if kinds != (tuple, float, float, bool) or not self.low <= self.high:
            raise ValueError("An ensemble's missing cells must be columns, a range and a flag.")
        for column in self.columns:
            check_int("A column with a mark for missing values", column, 0, n_columns - 1)

    def blocks(self, X: Matrix) -> Iterator[Matrix]:
        """The rows of X, with NaN in every missing cell. Copies are made a block at a time."""
        if not self.columns and not (self.absent and sparse.issparse(X)):
            yield X
            return
        step = max(1, _BLOCK_CELLS // X.shape[1])
        for start in range(0, X.shape[0], step):
            yield self.mark(self._dense_copy(X[start : start + step]))

    def mark(self, cells: np.ndarray) -> np.ndarray:
        """Write NaN into the missing cells of a float64 matrix, and return it."""
        if self.columns:
            marked = np.zeros(cells.shape[1], dtype=bool)
            marked[list(self.columns)] = True
            cells[marked & (self.low <= cells) & (cells <= self.high)] = np.nan
        return cells

    def among(self, columns: ArrayLike) -> Self:
        """The same, for a matrix of just these columns."""
        if not self.columns:
            return self
        return replace(self, columns=tuple(np.flatnonzero(np.isin(columns, self.columns)).tolist()))

    def _dense_copy(self, rows: Matrix) -> np.ndarray:
        if not sparse.issparse(rows):
            return np.array(rows, dtype=np.float64)
        block = np.full(rows.shape, np.nan if self.absent else 0.0)
        block[np.repeat(np.arange(len(block)), np.diff(rows.indptr)), rows.indices] = rows.data
        return block
