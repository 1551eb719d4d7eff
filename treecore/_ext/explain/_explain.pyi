from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from typing_extensions import disjoint_base

from treecore._ext._nodes import CheckedTree
from treecore._ext._runtime import Monitor

_Floats = NDArray[np.float64]

ROW_PADDING: int
TILE_ROWS: int
MOST_TABLE_SLOTS: int

@disjoint_base
class Paths:
    def __new__(cls, trees: list[CheckedTree], offsets: NDArray[np.int32], width: int) -> Paths: ...
    @property
    def width(self) -> int: ...
    @property
    def most_slots(self) -> int: ...
    @property
    def most_depth(self) -> int: ...
    @property
    def features(self) -> NDArray[np.intp]: ...
    def leaf_slots(self) -> NDArray[np.int32]: ...

@disjoint_base
class Terms:
    def __new__(cls, paths: Paths, paired: NDArray[np.bool_] | None = None) -> Terms: ...
    @property
    def pairs(self) -> NDArray[np.intp]: ...
    @property
    def n_sums(self) -> int: ...

@disjoint_base
class Arenas: ...

@disjoint_base
class Weighted:
    def __new__(cls, terms: Terms, weights: _Floats, rules: list[_Floats]) -> Weighted: ...
    @property
    def scratch_bytes(self) -> int: ...
    @property
    def means(self) -> _Floats: ...
    def add(
        self, cells: _Floats, sums: _Floats, n_rows: int, n_threads: int, monitor: Monitor
    ) -> None: ...

@disjoint_base
class Background:
    def __new__(
        cls, terms: Terms, places: Sequence[int], integrals: _Floats | None = None
    ) -> Background: ...
    def learn(self, cells: _Floats, n_rows: int, n_threads: int, monitor: Monitor) -> None: ...
    def add(
        self, cells: _Floats, sums: _Floats, n_rows: int, n_threads: int, monitor: Monitor
    ) -> None: ...

@disjoint_base
class Tables(Background): ...

@disjoint_base
class Lists(Background): ...

@disjoint_base
class Products(Background): ...

@disjoint_base
class Lines:
    def __new__(cls, paths: Paths, points: list[_Floats], monitor: Monitor) -> Lines: ...
    def count_leaves(
        self,
        cells: _Floats,
        n_rows: int,
        counts: NDArray[np.int64],
        n_threads: int,
        monitor: Monitor,
    ) -> None: ...
    def sum_jumps(self, counts: NDArray[np.int64], monitor: Monitor) -> _Floats: ...

@disjoint_base
class Influences:
    def __new__(cls, lines: Lines, shares: list[_Floats]) -> Influences: ...
    def sum_variances(
        self, cells: _Floats, n_rows: int, n_threads: int, monitor: Monitor
    ) -> _Floats: ...
