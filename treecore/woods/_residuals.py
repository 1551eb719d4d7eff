"""What Reconstruction Trees have yet to explain: losses and their derivatives, in blocks."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from treecore._ext._runtime import Monitor, aligned_zeros
from treecore._ext.woods._reconstruction import BLOCK, take_step


@dataclass(frozen=True)
class Loss:
    """A prediction is ``intercept + scale * (sum of steps)``, through the logistic for log-loss.

    One scale serves all columns: the objective stays the plain squared loss, and the penalties
    mean the same in any unit.
    """

    is_log: bool
    intercept: np.ndarray
    scale: float = 1.0

    @classmethod
    def suited_to(cls, targets: np.ndarray, is_log: bool) -> "Loss":
        known = ~np.isnan(targets)
        counts = known.sum(axis=0)
        if is_log:
            ones = targets.sum(axis=0, dtype=np.float64, where=known)
            return cls(True, logit((ones + 1) / (counts + 2)))
        with np.errstate(under="ignore"):
            # Measured from a value of its own, a constant column has no spread at all.
            origin = np.nan_to_num(targets[known.argmax(axis=0), np.arange(len(counts))]).astype(
                float
            )
            spread = np.where(known, targets - origin, 0)
            mean = spread.sum(axis=0) / np.maximum(counts, 1)
            np.subtract(spread, mean, out=spread, where=known)
            largest = max(spread.max(), -spread.min())
            if largest == 0:
                return cls(False, origin + mean)
            spread /= largest
            scale = largest * np.sqrt(np.square(spread, out=spread).sum() / counts.sum())
        return cls(False, origin + mean, float(scale or largest))

    def predictions(self, scores: np.ndarray) -> np.ndarray:
        """From the summed values of the trees, in place."""
        scores += self.intercept
        return expit(scores, out=scores) if self.is_log else scores

    def total(self, scores: np.ndarray, targets: np.ndarray) -> float:
        """From the summed values of the trees. Missing targets have no loss."""
        scores = scores + self.intercept
        with np.errstate(under="ignore"):
            if self.is_log:
                return float(np.nansum(np.logaddexp(0, scores) - targets * scores))
            return float(np.nansum((scores - targets) ** 2) / 2)


def to_blocks(matrix: np.ndarray, filler: float) -> np.ndarray:
    """(rows, columns) as (blocks, rows, BLOCK), in float64."""
    n_rows, n_columns = matrix.shape
    blocks = new_blocks(-(-n_columns // BLOCK), n_rows)
    blocks[-1] = filler
    for index, block in enumerate(blocks):
        part = matrix[:, index * BLOCK : (index + 1) * BLOCK]
        block[:, : part.shape[1]] = part
    return blocks


def from_blocks(blocks: np.ndarray) -> np.ndarray:
    return blocks.transpose(1, 0, 2).reshape(blocks.shape[1], -1)


def new_blocks(n_blocks: int, n_rows: int) -> np.ndarray:
    return aligned_zeros((n_blocks, n_rows, BLOCK), np.float64)


class Residuals:
    """Columns that only fill up a block are missing in every row, so they never count."""

    def __init__(self, targets: np.ndarray, loss: Loss, n_threads: int, monitor: Monitor) -> None:
        self.n_rows, self.n_outputs = targets.shape
        self.loss, self._n_threads, self._monitor = loss, n_threads, monitor
        self._targets = to_blocks(targets, np.nan)
        n_blocks = len(self._targets)
        self._scores, self.gradients, self.curvatures = (
            new_blocks(n_blocks, self.n_rows) for _ in range(3)
        )
        self._losses = np.zeros((n_blocks, BLOCK))
        start = to_blocks(loss.intercept[None], 0)
        if not loss.is_log:
            self._targets -= start
            self._targets /= loss.scale
            start[:] = 0
        self.add(np.zeros(self.n_rows, np.int32), start)

    def add(self, node: np.ndarray, steps: np.ndarray, l1_penalty: float | None = None) -> None:
        """Add each row's node's steps. Given a penalty, they first shrink until they do no harm."""
        take_step(
            self._targets,
            self._scores,
            node,
            steps,
            self.loss.is_log,
            l1_penalty or 0,
            l1_penalty is not None,
            self.gradients,
            self.curvatures,
            self._losses,
            self._n_threads,
            self._monitor,
        )

    @property
    def total(self) -> float:
        """The summed loss, in units of the scale's square."""
        return float(self._losses.sum())
