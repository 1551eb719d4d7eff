"""``score``, with y and the weights read as ``fit`` reads them."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import r2_score

from treecore._core.labels import encode_labels, find_labels, label_keys
from treecore._core.row_order import check_order
from treecore._core.tables import as_objects, listing
from treecore._core.targets import read_numbers, read_weights, read_y, scale_weights


class Classifier(ClassifierMixin):
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The weighted share of rows whose every label is predicted."""
        return accuracy(self.predict(X), X, y, sample_weight)


class Regressor(RegressorMixin):
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The weighted R² of the predictions, averaged over the outputs."""
        return r_squared(self.predict(X), X, y, sample_weight)


def accuracy(predicted: np.ndarray, X: Any, y: Any, sample_weight: Any) -> float:
    n_rows = len(predicted)
    actual = read_y(y.toarray() if sparse.issparse(y) else y, n_rows, several_outputs=True)
    actual, predicted = actual.reshape(n_rows, -1), predicted.reshape(n_rows, -1)
    if actual.shape != predicted.shape:
        raise ValueError(f"y has {actual.shape[1]} output(s), and the model {predicted.shape[1]}.")
    is_right = np.all(list(map(_agree, actual.T, predicted.T)), axis=0)
    return float(np.average(is_right, weights=_weights(X, y, sample_weight, n_rows)))


def r_squared(predicted: np.ndarray, X: Any, y: Any, sample_weight: Any) -> float:
    actual = read_numbers(y, len(predicted), several_outputs=True)
    weights = _weights(X, y, sample_weight, len(predicted))
    return float(r2_score(actual, predicted, sample_weight=weights))


def _weights(X: Any, y: Any, sample_weight: Any, n_rows: int) -> np.ndarray | None:
    check_order(X, y=y, sample_weight=sample_weight)
    # As in scikit-learn's metrics, a weight may be negative.
    return scale_weights(read_weights(sample_weight, n_rows, signed=True))[0]


def _agree(actual: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    (labels, codes), (classes, answers) = encode_labels(actual), encode_labels(predicted)
    places = find_labels(labels, classes)
    if (places < 0).all():
        try:
            encode_labels(as_objects([*label_keys(labels), *label_keys(classes)]))
        except ValueError:
            raise ValueError(
                f"y holds {listing(label_keys(labels))}, and the model predicts labels of another "
                f"kind: {listing(label_keys(classes))}. Give y as fit had it."
            ) from None
    return np.asarray(places[codes] == answers)
