"""How well a monotonic model stands for its source."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from treecore._core.estimator import expect_array
from treecore.hyperbolic._scale import row_argmax
from treecore.tree import TreeArrays

_NO_CLASSES = np.zeros(0, dtype=np.int64)


@dataclass(frozen=True)
class Fidelity:
    """``agreement`` is a share of equal labels, or R². Classes are given by their codes.

    The source predicts each of ``predicted`` somewhere, and the monotonic model no one of ``lost``.
    """

    agreement: float
    predicted: np.ndarray
    lost: np.ndarray

    @classmethod
    def of_codes(cls, theirs: np.ndarray, ours: np.ndarray, weights: np.ndarray | None) -> Self:
        predicted, kept = (np.flatnonzero(np.bincount(one, weights)) for one in (theirs, ours))
        agreement = float(np.average(theirs == ours, weights=weights))
        return cls(agreement, predicted, np.setdiff1d(predicted, kept))

    @classmethod
    def of_values(cls, theirs: np.ndarray, ours: np.ndarray, weights: np.ndarray | None) -> Self:
        """R², averaged over the outputs. It is 0 where a constant is missed."""
        columns = (one.reshape(len(one), -1).T for one in (theirs, ours))
        scores = [_r_squared(one, other, weights) for one, other in zip(*columns, strict=True)]
        return cls(float(np.mean(scores)), _NO_CLASSES, _NO_CLASSES)

    def check(self, n_classes: int) -> None:
        if not isinstance(self.agreement, float) or self.agreement > 1:
            raise ValueError("A monotonic model's agreement must be a float, and at most 1.")
        for codes in (self.predicted, self.lost):
            expect_array("The codes of a monotonic model's classes", codes, np.int64, (None,))
            if ((codes < 0) | (codes >= n_classes)).any():
                raise ValueError("A monotonic model names a class that its source lacks.")


def leaf_classes(tree: TreeArrays, leaves: np.ndarray) -> np.ndarray:
    """The class that each of these leaves predicts."""
    if tree.value_starts is None:
        return row_argmax(tree.node_values().take(leaves, axis=0))
    return tree.leaders(tree.values, np.zeros(tree.width)).best[leaves]


def outvoted(trees: Sequence[Fidelity], n_classes: int) -> np.ndarray:
    """The classes that most trees of a forest predict, and most of those trees lose."""
    predicting = np.bincount(np.concatenate([one.predicted for one in trees]), minlength=n_classes)
    losing = np.bincount(np.concatenate([one.lost for one in trees]), minlength=n_classes)
    return np.flatnonzero((2 * predicting > len(trees)) & (2 * losing > predicting))


def root_mean_square(values: np.ndarray, weights: np.ndarray | None) -> float:
    """No square overflows."""
    peak = float(abs(values).max()) or 1.0
    return peak * float(np.sqrt(np.average((values / peak) ** 2, weights=weights)))


def _r_squared(theirs: np.ndarray, ours: np.ndarray, weights: Any) -> float:
    if (theirs == ours).all():
        return 1.0
    with np.errstate(all="ignore"):
        offsets = theirs / 2 - theirs[0] / 2
        scaled = offsets / (peak := abs(offsets).max() or 1.0)
        spread = peak * root_mean_square(scaled - np.average(scaled, weights=weights), weights)
        error = root_mean_square(theirs / 2 - ours / 2, weights)
        return float(1 - np.square(error / spread)) if spread else float(not error)
