from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray
from typing_extensions import disjoint_base

from treecore._ext._runtime import Monitor
from treecore._ext.woods._boltzmann_shapes import Numbering

LANES: int

@disjoint_base
class Rows:
    def __new__(cls, array: Any, threshold: float | None = None) -> Self: ...
    @property
    def n_rows(self) -> int: ...
    @property
    def array(self) -> Any: ...
    @property
    def threshold(self) -> float | None: ...

@disjoint_base
class Forest:
    def __new__(
        cls,
        owner: NDArray[np.int32],
        opposite: NDArray[np.int32] | None,
        n_features: int,
        dtype: DTypeLike,
    ) -> Self: ...
    @property
    def parameters(self) -> np.ndarray: ...
    def split(self, flat: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]: ...
    def probabilities(
        self,
        X: Rows,
        outcomes: NDArray[np.int32] | None,
        out: np.ndarray,
        n_threads: int,
        monitor: Monitor,
    ) -> None: ...
    def best_states(
        self,
        X: Rows,
        numbering: Numbering,
        out: NDArray[np.int64],
        n_threads: int,
        monitor: Monitor,
    ) -> None: ...
    def free_energy(self, X: Rows, out: np.ndarray, n_threads: int, monitor: Monitor) -> None: ...
