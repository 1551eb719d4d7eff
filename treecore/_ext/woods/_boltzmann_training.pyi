import numpy as np
from numpy.typing import NDArray
from typing_extensions import disjoint_base

from treecore._ext._runtime import Monitor
from treecore._ext.woods._boltzmann import Forest, Rows

@disjoint_base
class Trainer:
    def __init__(
        self,
        forest: Forest,
        *,
        feature_means: np.ndarray,
        chains: np.ndarray | None,
        moments: list[np.ndarray] | None,
        batch_size: int,
        gibbs_steps: int,
        seed: int,
        n_updates: int,
        n_rows_seen: int,
        n_threads: int,
    ) -> None: ...
    @property
    def n_updates(self) -> int: ...
    @property
    def n_rows_seen(self) -> int: ...
    def run(
        self, X: Rows, order: NDArray[np.intp], rates: NDArray[np.float64], monitor: Monitor
    ) -> None: ...
