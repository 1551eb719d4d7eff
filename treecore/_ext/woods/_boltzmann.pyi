from typing import Any, Self, final

import numpy as np
from numpy.typing import DTypeLike, NDArray
from typing_extensions import disjoint_base

from treecore._ext._runtime import Monitor

LANES: int

@final
class Rows:
    def __new__(cls, array: Any, threshold: float | None = None) -> Self: ...
    @property
    def n_rows(self) -> int: ...
    @property
    def array(self) -> Any: ...
    @property
    def threshold(self) -> float | None: ...

@final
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

def count_states(owner: NDArray[np.int32]) -> NDArray[np.float64]: ...
def list_ends(owner: NDArray[np.int32]) -> NDArray[np.int32]: ...

@final
class Numbering:
    def __new__(cls, owner: NDArray[np.int32], group: NDArray[np.int32], n_groups: int) -> Self: ...

def gibbs(
    forest: Forest,
    visible_start: Rows | None,
    hidden_start: Rows | None,
    n_steps: int,
    seed: int,
    visible_out: np.ndarray,
    hidden_out: np.ndarray | None,
    n_threads: int,
    monitor: Monitor,
) -> None: ...
def sum_missing(
    forest: Forest,
    X: Rows,
    base_logits: np.ndarray,
    n_steps: int,
    n_skipped: int,
    seed: int,
    out: np.ndarray,
    n_threads: int,
    monitor: Monitor,
) -> None: ...
def anneal(
    forest: Forest,
    base_logits: np.ndarray,
    n_steps: int,
    seed: int,
    log_weights: NDArray[np.float64],
    n_threads: int,
    monitor: Monitor,
) -> None: ...

PANEL: int

@disjoint_base
class States:
    def __new__(cls, forest: Forest, numbering: Numbering, n_threads: int) -> Self: ...
    @property
    def n_outer(self) -> int: ...
    def log_total(self, monitor: Monitor) -> float: ...
    def draw(self, points: NDArray[np.float64], out: np.ndarray, monitor: Monitor) -> None: ...
    def impute(self, X: NDArray[np.float64], monitor: Monitor) -> None: ...

@final
class Stepper:
    def __new__(
        cls,
        forest: Forest,
        *,
        adam: bool,
        n_updates: int = 0,
        n_rows_seen: int = 0,
        l1_penalty: float = 0,
        l2_penalty: float = 0,
        mean_decay: float = 0.9,
        square_decay: float = 0.999,
    ) -> Self: ...
    @property
    def n_updates(self) -> int: ...
    @property
    def n_rows_seen(self) -> int: ...
    @property
    def feature_means(self) -> np.ndarray: ...
    @property
    def moments(self) -> list[np.ndarray]: ...

@disjoint_base
class Trainer:
    def __new__(
        cls,
        stepper: Stepper,
        *,
        chains: np.ndarray | None,
        states: States | None,
        batch_size: int,
        gibbs_steps: int,
        seed: int,
        n_shards: int,
        n_threads: int,
    ) -> Self: ...
    def run(
        self, X: Rows, order: NDArray[np.intp], rates: NDArray[np.float64], monitor: Monitor
    ) -> None: ...

@final
class Tuner:
    def __new__(
        cls,
        steppers: list[Stepper],
        outcomes: list[NDArray[np.int32] | None],
        *,
        is_softmax: bool,
        dropout: float,
        batch_size: int,
        seed: int,
        n_threads: int,
    ) -> Self: ...
    def run(
        self,
        X: Rows,
        targets: Rows,
        weights: NDArray[np.float64] | None,
        order: NDArray[np.intp],
        rates: NDArray[np.float64] | None,
        monitor: Monitor,
    ) -> float: ...

GAP: int

@final
class Groups:
    def __new__(
        cls,
        parent: NDArray[np.int32],
        sizes: NDArray[np.int32],
        column_at: NDArray[np.int32],
        tables: np.ndarray,
    ) -> Self: ...

@final
class GroupStates(States):
    def __new__(
        cls, forest: Forest, numbering: Numbering, n_threads: int, groups: Groups
    ) -> Self: ...
    def draw_levels(
        self, hidden: np.ndarray, seed: int, out: NDArray[np.uint8], monitor: Monitor
    ) -> None: ...

@final
class Gaps:
    def __new__(cls, states: GroupStates) -> Self: ...
    def infer(
        self,
        X: NDArray[np.uint8],
        monitor: Monitor,
        *,
        log_totals: NDArray[np.float64],
        marginals: NDArray[np.float64] | None = None,
        outcomes: NDArray[np.float64] | None = None,
    ) -> None: ...

@final
class Bases:
    def __new__(cls, matrix: Any, feature_at: np.ndarray, shares: np.ndarray) -> Self: ...

@final
class GroupTrainer(Trainer):
    def __new__(
        cls,
        stepper: Stepper,
        *,
        chains: np.ndarray,
        states: GroupStates,
        batch_size: int,
        gibbs_steps: int,
        seed: int,
        n_shards: int,
        n_threads: int,
        bases: Bases,
        levels: NDArray[np.uint8],
        biases: np.ndarray,
        pair_penalty: float,
        n_balanced: int,
    ) -> Self: ...

def measure_pairs(
    columns: NDArray[np.uint8],
    sizes: NDArray[np.int32],
    out: NDArray[np.float64],
    n_threads: int,
    monitor: Monitor,
) -> None: ...
