from typing import Self, final

import numpy as np
from numpy.typing import NDArray

from treecore._ext._runtime import Monitor
from treecore._ext.woods._boltzmann import Forest
from treecore._ext.woods._boltzmann_shapes import Numbering

PANEL: int

@final
class States:
    def __new__(cls, forest: Forest, numbering: Numbering, n_threads: int) -> Self: ...
    @property
    def n_outer(self) -> int: ...
    def log_total(self, monitor: Monitor) -> float: ...
    def draw(self, points: NDArray[np.float64], out: np.ndarray, monitor: Monitor) -> None: ...
    def impute(self, X: NDArray[np.float64], monitor: Monitor) -> None: ...
