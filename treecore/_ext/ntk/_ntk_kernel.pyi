from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import disjoint_base

from treecore._ext._runtime import Monitor

UNITS: tuple[str, ...]
COMBINATIONS: tuple[str, ...]
DERIVATIVES: tuple[str | None, ...]
SHAPE: np.dtype[Any]
TERM: np.dtype[Any]
NODE: np.dtype[Any]
AXIS: np.dtype[Any]

@disjoint_base
class Plan:
    def __init__(
        self,
        *,
        n_features: int,
        unit: str,
        hardness: float,
        bias_scale: float,
        normalize: bool,
        depth: int = ...,
        combine: str = ...,
        derivative: str | None = ...,
        share_weights: tuple[float, float, float] = ...,
        shapes: Any = ...,
        terms: Any = ...,
        nodes: Any = ...,
        axes: Any = ...,
    ) -> None: ...
    def row_bytes(self, itemsize: int) -> int: ...
    @property
    def n_features(self) -> int: ...
    @property
    def scratch_bytes(self) -> int: ...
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
    def diagonal(self) -> NDArray[np.float64]: ...
    @property
    def diagonals(self) -> NDArray[np.float64]: ...
    @property
    def in_range(self) -> bool: ...

def fill(
    left: MappedRows, right: MappedRows, out: NDArray[np.floating], n_threads: int, monitor: Monitor
) -> None: ...
