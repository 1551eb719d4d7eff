from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import disjoint_base

from treecore._ext._runtime import Monitor

@disjoint_base
class Bundles:
    def __init__(
        self,
        nodes: NDArray[np.integer],
        n_leaves: int,
        n_trees: int,
        n_features: int,
        n_outputs: int,
        hardness: float,
        dtype: Any,
    ) -> None: ...
    @property
    def parameters(self) -> NDArray[np.floating]: ...
    @property
    def lanes(self) -> int: ...
    def predict(
        self, X: NDArray[np.floating], n_threads: int, monitor: Monitor
    ) -> NDArray[np.float64]: ...
    def factors(
        self, X: NDArray[np.floating], bundle: int, output: int
    ) -> tuple[NDArray[np.floating], NDArray[np.floating]]: ...

@disjoint_base
class Trainer:
    def __init__(
        self,
        bundles: Bundles,
        mask: NDArray[Any],
        loss: str,
        adam: bool,
        rate: float,
        weight_decay: float,
    ) -> None: ...
    def run_epoch(
        self,
        X: NDArray[np.floating],
        targets: NDArray[np.float64],
        weights: NDArray[np.float64],
        intercept: NDArray[np.float64],
        order: NDArray[np.int64],
        batch_size: int,
        n_threads: int,
        monitor: Monitor,
    ) -> float: ...
