from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import disjoint_base

from treecore._ext._runtime import Monitor

@disjoint_base
class Plan:
    def __init__(
        self,
        n_features: int,
        modes: tuple[int, int, int, bool, int],
        numbers: tuple[float, float, tuple[float, float, float]],
        tables: list[NDArray[Any]],
        n_levels: int,
    ) -> None: ...
    def row_bytes(self, itemsize: int) -> int: ...
    @property
    def entry_work(self) -> float: ...

@disjoint_base
class MappedRows:
    def __init__(
        self, X: NDArray[np.floating], plan: Plan, n_threads: int, monitor: Monitor
    ) -> None: ...
    def __len__(self) -> int: ...
    @property
    def plan(self) -> Plan: ...
    @property
    def diagonals(self) -> NDArray[np.float64]: ...
    @property
    def in_range(self) -> bool: ...

def fill(
    left: MappedRows, right: MappedRows, out: NDArray[np.floating], n_threads: int, monitor: Monitor
) -> None: ...
def multiply(
    left: MappedRows,
    right: MappedRows,
    vectors: NDArray[np.float64],
    n_threads: int,
    monitor: Monitor,
) -> NDArray[np.float64]: ...
def multiply_both_ways(
    left: MappedRows,
    right: MappedRows,
    left_vectors: NDArray[np.float64],
    right_vectors: NDArray[np.float64],
    monitor: Monitor,
) -> tuple[NDArray[np.float64], NDArray[np.float64]]: ...
def quadratic_forms(
    rows: MappedRows, vector: NDArray[np.float64], n_threads: int, monitor: Monitor
) -> NDArray[np.float64]: ...
def triangle_bytes(order: int) -> int: ...

@disjoint_base
class Triangle:
    def __init__(self, order: int) -> None: ...
    @property
    def side(self) -> int: ...
    def fill(self, rows: MappedRows, n_threads: int, monitor: Monitor) -> None: ...
    def write(self, i: int, j: int, values: NDArray[np.float64]) -> None: ...
    def copy_from(self, other: Triangle, n_threads: int, monitor: Monitor) -> None: ...
    def factorize(
        self,
        noise: NDArray[np.float64],
        diagonal: NDArray[np.float64],
        tolerance: float,
        n_threads: int,
        monitor: Monitor,
    ) -> bool: ...
    def solve(self, targets: NDArray[np.float64], monitor: Monitor) -> NDArray[np.float64]: ...
    def inverse_diagonal(
        self, start: int, n_threads: int, monitor: Monitor
    ) -> NDArray[np.float64]: ...
    def solved_squares(
        self, columns: NDArray[np.float64], monitor: Monitor
    ) -> NDArray[np.float64]: ...
    def explained_variance(
        self, rows: MappedRows, queries: MappedRows, n_threads: int, monitor: Monitor
    ) -> NDArray[np.float64]: ...

@disjoint_base
class MixPlan(Plan):
    def __init__(
        self,
        n_features: int,
        features: NDArray[np.int64],
        knots: NDArray[np.float64],
        tables: Sequence[NDArray[np.float64]],
        n_axis: int,
        single: bool,
    ) -> None: ...

def invert(
    rows: MappedRows, noise: NDArray[np.float32], out: NDArray[np.float32], monitor: Monitor
) -> bool: ...
def pull_back(
    rows: MappedRows,
    X: NDArray[np.float64],
    M: NDArray[np.float32],
    gradient: MixPlan,
    monitor: Monitor,
) -> None: ...
def solve_margin(
    K: NDArray[np.float64],
    noise: NDArray[np.float64],
    signs: NDArray[np.float64],
    bounds: NDArray[np.float64],
    tolerance: float,
    max_steps: int,
    monitor: Monitor,
) -> tuple[NDArray[np.float64], float, bool]: ...
