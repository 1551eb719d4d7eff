"""Classification by least squares: each class is fitted as 1 against -1 for the rest."""

from abc import abstractmethod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_softmax, softmax

from treecore._core.estimator import count_classes
from treecore._core.labels import encode_outputs
from treecore._core.options import check_int
from treecore._core.scoring import Classifier
from treecore.ntk._model import KernelModel, best_classes, class_members, count_scores


class ScoreClassifier(Classifier, KernelModel):
    """The highest score wins, and a subclass turns scores into logits."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Scores of shape (rows, outputs, classes).

        One output has no axis. Nor have two classes: the score is then that of the second.
        """
        scores = self._class_scores(X)
        return scores.squeeze(tuple(axis for axis in (1, 2) if scores.shape[axis] == 1))

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Labels of shape (rows,), or (rows, outputs) for several outputs."""
        labels = self._scores(
            self._read_rows(X), lambda scores: best_classes(self._by_output(scores), self.classes_)
        )
        return labels[:, 0] if labels.shape[1] == 1 else labels

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Probabilities of shape (rows, classes), or (rows, outputs, classes) for several outputs.

        Several outputs of two classes are labels that are on or off: (rows, outputs) of "on".
        """
        return self._per_class(softmax(self._logits(X), axis=2))

    def predict_log_proba(self, X: ArrayLike) -> np.ndarray:
        """The logarithm of `predict_proba`."""
        return self._per_class(log_softmax(self._logits(X), axis=2))

    def _logits(self, X: ArrayLike) -> np.ndarray:
        return self._link(self._class_scores(X))[..., : len(self.classes_)]

    def _per_class(self, values: np.ndarray) -> np.ndarray:
        if values.shape[1] == 1:
            return values[:, 0]
        return values[:, :, 1] if values.shape[2] == 2 else values

    def _class_scores(self, X: ArrayLike) -> np.ndarray:
        return self._by_output(self._scores(self._read_rows(X)))

    def _by_output(self, scores: np.ndarray) -> np.ndarray:
        return scores.reshape(len(scores), -1, count_scores(len(self.classes_)))

    @abstractmethod
    def _link(self, scores: np.ndarray) -> np.ndarray:
        """Logits in the order of the scores, on the last axis. One score gives two."""

    def _learn_classes(self, labels: np.ndarray) -> np.ndarray:
        """The targets, with a column for each score of each output."""
        self.classes_, codes = encode_outputs(labels)
        self.n_outputs_ = labels.size // len(labels)
        members = class_members(codes.ravel(), len(self.classes_))
        return np.where(members, 1.0, -1.0).reshape(len(labels), -1)

    def _check_state(self) -> None:
        super()._check_state()
        n_outputs = check_int("n_outputs_", getattr(self, "n_outputs_", None), 1)
        if self.dual_coef_.shape[1] != n_outputs * count_scores(count_classes(self)):
            raise ValueError(
                f"The {len(self.classes_)} labels of classes_ do not match the "
                f"{self.dual_coef_.shape[1]} columns of dual_coef_."
            )


def class_shares(scores: np.ndarray) -> np.ndarray:
    """From the targets' range to that of probabilities, with a column for each class."""
    shares = (scores + 1) / 2
    return shares if shares.shape[-1] > 1 else np.concatenate([1 - shares, shares], axis=-1)


def softened_shares(targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """What each log-probability counts in the mean log-loss, for targets (rows, outputs, scores).

    As in Platt's scaling, labels are softened by a row's worth, or separable classes would have no
    best calibration.
    """
    shares, softening = class_shares(targets), 1 / (len(targets) + 1)
    shares = (1 - softening) * shares + softening / shares.shape[-1]
    shares *= (weights / weights.sum())[:, None, None]
    return shares
