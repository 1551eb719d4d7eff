import numpy as np
from numpy.typing import DTypeLike, NDArray
from typing_extensions import disjoint_base

from treecore._ext._runtime import Monitor

LANES: int

def aligned_zeros(n: int, dtype: DTypeLike) -> np.ndarray: ...

@disjoint_base
class Arena: ...

@disjoint_base
class Rows:
    def __init__(self, array: np.ndarray, threshold: float | None = None) -> None: ...
    @property
    def n_rows(self) -> int: ...
    @property
    def array(self) -> np.ndarray: ...

@disjoint_base
class Forest:
    def __init__(self, owner: NDArray[np.int32], n_features: int, dtype: DTypeLike) -> None: ...
    @property
    def parameters(self) -> np.ndarray: ...
    def split(self, flat: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]: ...
    def probabilities(
        self,
        X: Rows,
        outcomes: NDArray[np.int32],
        out: np.ndarray,
        n_threads: int,
        monitor: Monitor,
    ) -> None: ...
    def best_paths(
        self,
        X: Rows,
        roots: NDArray[np.int32],
        successor: NDArray[np.int32],
        out: NDArray[np.intp],
        n_threads: int,
        monitor: Monitor,
    ) -> None: ...
    def free_energy(self, X: Rows, out: np.ndarray, n_threads: int, monitor: Monitor) -> None: ...
    def gibbs(
        self,
        X: Rows | None,
        n_steps: int,
        seed: int,
        visible_out: np.ndarray,
        hidden_out: np.ndarray | None,
        n_threads: int,
        monitor: Monitor,
    ) -> None: ...
