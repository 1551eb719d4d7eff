"""From an ensemble's raw scores to its predictions."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from treecore._core.options import check_choice, check_real

# Model files hold these names.
_FUNCTIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "identity": lambda raw: raw,
    "exp": np.exp,
    "logistic": special.expit,
    "softmax": lambda raw: special.softmax(raw, axis=1),
    "softplus": lambda raw: np.logaddexp(0, raw),
    "signed_square": lambda raw: raw * abs(raw),
    "step": lambda raw: (raw > 0).astype(np.float64),
}
_YES_OR_NO = ("logistic", "step")


@dataclass(frozen=True)
class Link:
    """The function ``name`` of ``scale * raw``, and for a classifier the labels of each target.

    A classifier's raw scores are class fractions (``"identity"``, padded to one width for all
    targets), one score for each class, or one score for the second class of each target.
    """

    name: str = "identity"
    scale: float = 1.0
    classes: tuple[np.ndarray, ...] = ()

    @property
    def holds_fractions(self) -> bool:
        return bool(self.classes) and self.name == "identity"

    def check(self, width: int) -> None:
        """Raise ValueError unless the link suits ``width`` raw scores."""
        check_choice("An ensemble's link", self.name, _FUNCTIONS)
        check_real("An ensemble's link_scale", self.scale, 0, above=True)
        if not isinstance(self.classes, tuple) or not all(
            isinstance(labels, np.ndarray) and labels.ndim == 1 and labels.size
            for labels in self.classes
        ):
            raise ValueError("An ensemble's classes must be an array of labels for each target.")
        counts = list(map(len, self.classes))
        if self.holds_fractions:
            agree = width == len(counts) * max(counts)
        elif counts == [1]:
            raise ValueError("The model was fitted on one class only, so its scores mean nothing.")
        else:
            agree = not counts or counts == [width] or self._scores_second_class(width)
        if not agree:
            raise ValueError(f"{width} raw scores cannot stand for {counts} classes.")

    def predict(self, raw: np.ndarray) -> np.ndarray:
        if not self.classes:
            values = self._apply(raw)
            return values[:, 0] if values.shape[1] == 1 else values
        # Links keep order but saturate, so the raw scores decide.
        if self._scores_second_class(raw.shape[1]):
            best = list((raw > 0).T.astype(np.intp))
        else:
            best = [scores.argmax(axis=1) for scores in self.by_target(raw)]
        labels = [classes.take(codes) for classes, codes in zip(self.classes, best, strict=True)]
        return np.column_stack(labels) if len(labels) > 1 else labels[0]

    def predict_proba(self, raw: np.ndarray) -> np.ndarray | list[np.ndarray]:
        proba = self._apply(raw)
        if self._scores_second_class(raw.shape[1]):
            return proba if len(self.classes) > 1 else np.hstack([1 - proba, proba])
        return self.by_target(proba) if len(self.classes) > 1 else proba

    def by_target(self, scores: np.ndarray) -> list[np.ndarray]:
        blocks = scores.reshape(len(scores), len(self.classes), -1)
        return [blocks[:, target, : len(labels)] for target, labels in enumerate(self.classes)]

    def _scores_second_class(self, width: int) -> bool:
        return self.name in _YES_OR_NO and list(map(len, self.classes)) == [2] * width

    def _apply(self, raw: np.ndarray) -> np.ndarray:
        return _FUNCTIONS[self.name](raw if self.scale == 1 else self.scale * raw)
