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
    def __new__(
        cls,
        trees: list[CheckedTree],
        offsets: NDArray[np.int32],
        width: int,
        chosen: Sequence[int] | None = None,
    ) -> Paths: ...
    @property
    def most_slots(self) -> int: ...
    @property
    def is_chosen(self) -> NDArray[np.bool_]: ...
    @property
    def features(self) -> NDArray[np.intp]: ...
    def leaf_slots(self) -> NDArray[np.int32]: ...
    def measure_values(self) -> tuple[_Floats, _Floats]: ...
    def thresholds(self) -> list[_Floats]: ...
    def weigh(self, weights: _Floats) -> _Floats: ...

@disjoint_base
class Terms:
    def __new__(cls, paths: Paths, with_pairs: bool) -> Terms: ...
    @property
    def pairs(self) -> NDArray[np.intp]: ...
    @property
    def n_sums(self) -> int: ...

@disjoint_base
class Weighted:
    def __new__(cls, terms: Terms, places: Sequence[int], rules: list[_Floats]) -> Weighted: ...
    @property
    def scratch_bytes(self) -> int: ...
    def add(
        self, cells: _Floats, sums: _Floats, n_rows: int, n_threads: int, monitor: Monitor
    ) -> None: ...

@disjoint_base
class Background:
    def learn(self, cells: _Floats, n_rows: int, n_threads: int, monitor: Monitor) -> None: ...

@disjoint_base
class Tables(Background):
    def __new__(cls, terms: Terms, places: Sequence[int], integrals: _Floats, /) -> Tables: ...
    def learn_weights(self, n_threads: int, monitor: Monitor) -> None: ...
    def add(
        self, cells: _Floats, sums: _Floats, n_rows: int, n_threads: int, monitor: Monitor
    ) -> None: ...

@disjoint_base
class Lists(Background):
    def __new__(cls, terms: Terms, places: Sequence[int], integrals: _Floats, /) -> Lists: ...
    def add(
        self, cells: _Floats, sums: _Floats, n_rows: int, n_threads: int, monitor: Monitor
    ) -> None: ...

@disjoint_base
class Products(Background):
    def __new__(cls, terms: Terms, places: Sequence[int], lines: Lines, /) -> Products: ...
    def add(
        self, cells: _Floats, sums: _Floats, n_rows: int, n_threads: int, monitor: Monitor
    ) -> None: ...

@disjoint_base
class Lines:
    def __new__(cls, paths: Paths, points: list[_Floats], monitor: Monitor) -> Lines: ...
    def merge_points(self, monitor: Monitor) -> NDArray[np.intp]: ...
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
    def __new__(cls, lines: Lines, shares: _Floats) -> Influences: ...
    def sum_variances(
        self, cells: _Floats, n_rows: int, n_threads: int, monitor: Monitor
    ) -> _Floats: ...
