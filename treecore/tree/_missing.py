"""Cells that another library reads as missing although they are not NaN."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from treecore._core.options import check_int
from treecore._core.tables import Matrix

_BLOCK_CELLS = 2**22


@dataclass(frozen=True)
class MissingCells:
    """Numbers from ``low`` to ``high`` in ``columns``; if ``absent``, what a sparse X omits."""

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
        marked = np.zeros(X.shape[1], dtype=bool)
        marked[list(self.columns)] = True
        step = max(1, _BLOCK_CELLS // X.shape[1])
        for start in range(0, X.shape[0], step):
            block = self._dense_copy(X[start : start + step])
            if self.columns:
                block[marked & (self.low <= block) & (block <= self.high)] = np.nan
            yield block

    def _dense_copy(self, rows: Matrix) -> np.ndarray:
        if not sparse.issparse(rows):
            return np.array(rows, dtype=np.float64)
        block = np.full(rows.shape, np.nan if self.absent else 0.0)
        block[np.repeat(np.arange(len(block)), np.diff(rows.indptr)), rows.indices] = rows.data
        return block
