"""Stacks with a linear head, fine-tuned on labels."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.special import softmax
from sklearn.base import MultiOutputMixin

from treecore._core.docs import documented
from treecore._core.estimator import atomic, count_classes, expect_array, finite_array, with_options
from treecore._core.labels import encode_labels, known_codes
from treecore._core.memory import by_row_blocks
from treecore._core.options import check_flag, check_int, check_real, draw_seed, is_auto
from treecore._core.row_order import check_order
from treecore._core.scoring import Classifier, Regressor
from treecore._core.state import Record, migration, stored_as
from treecore._core.tables import as_table
from treecore._core.targets import read_numbers, read_y
from treecore._core.threads import one_blas_thread
from treecore._core.training import (
    check_history,
    hold_out,
    is_validated,
    read_fraction,
    read_patience,
    reading_validation,
)
from treecore._ext.woods._boltzmann import Rows
from treecore.woods._seeds import HOLDOUT, LAYERS, derive_seed, generator_for
from treecore.woods._stack import Stack, drop_weightless, layer_outputs, layer_rows
from treecore.woods._tuning import HISTORY, Labelled, Layer, Tuning, linear_head, wake
from treecore.woods.boltzmann._estimator import RestrictedBoltzmannForest
from treecore.woods.boltzmann._parameters import FLOATS, Parameters
from treecore.woods.boltzmann._settings import MOST_STEPS, Schedule

_HEAD_RATE, _HEAD_UPDATES, _FEWEST_HEAD_EPOCHS = 0.01, 1000, 5
_AUTO_EPOCHS, _AUTO_UPDATES, _MOST_AUTO_EPOCHS = 30, 2000, 200
# Dropping one of a few columns destroys what no other column can tell.
_AUTO_DROPOUT, _REDUNDANT_FEATURES = 0.35, 200

_OPTIONS = """
    The layers are trained as in `DeepWoods`, then a linear head on their frozen output, and then
    all together by back-propagation through the trees' exact posteriors. Reconstruction Trees, a
    table's forest and ``binarize`` stay frozen, with all that lies below them. A tuned forest is
    no longer a trained density. Fine-tuning is not part of the original Deep Woods.

    X is any table, read as in `DeepWoods`. A row of weight 0 is left out. Other weights multiply
    the rows' losses, both in training and among held-out rows. The layers' own training sees the
    rows repeated in proportion to their weights, as in `DeepWoods`.

    Parameters
    ----------
    layers : list of estimators, or None, default=None
        As in `DeepWoods`.
    {categorical}
    fine_tune_epochs : int or "auto", default="auto"
        The passes that train all layers; 0 trains the head alone. "auto" is 30, and up to 200 on
        few rows.
    learning_rate : float, default=0.003
        Adam's rate in fine-tuning. It falls to zero over the second half of the run.
    batch_size : int, default=64
        The rows of each update.
    dropout : float or "auto", default="auto" for a classifier, 0.0 for a regressor
        The share of each tuned layer's inputs, and of the head's, that is dropped in training.
        "auto" is 0.35 with 200 features or more, and less in proportion with fewer.
    validation_fraction : float or None, default=None for a classifier, 0.15 for a regressor
        The share of labels that is held out, if `fit` gets no ``X_val``, to choose the epoch whose
        parameters are kept.
    n_iter_no_change : int or None, default=None
        With validation, the head's training and fine-tuning each end after this many epochs
        without a new lowest loss. None runs every epoch.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the layers and the training.
    {running}

    Attributes
    ----------
    layers_ : list
        The fitted layers.
    head_weights_ : ndarray of shape (n_outputs, n_last_features)
        With ``head_intercept_``, the linear map from the last layer's output.
    head_intercept_ : ndarray of shape (n_outputs,)
    history_ : dict of ndarray
        For each ``epoch`` of fine-tuning, or of the head's training if no layer is tuned: the mean
        loss ``train`` and, with validation, ``validation``.
    loss_curve_ : ndarray
        The mean training loss in each epoch of fine-tuning.
    {features_in}
"""


@with_options
class SupervisedStack(Stack):
    fine_tune_epochs: int | str = "auto"
    learning_rate: float = 0.003
    batch_size: int = 64
    dropout: float | str = "auto"
    validation_fraction: float | None = None

    def _fit(
        self,
        X: Any,
        targets: Any,
        weights: np.ndarray | None,
        X_val: Any,
        targets_val: Any,
        *,
        is_softmax: bool,
    ) -> None:
        """The targets have a column for each output."""
        n_rows, n_outputs = targets.shape
        seed, verbose = draw_seed(self.random_state), check_flag("verbose", self.verbose)
        fraction, patience = read_fraction(self), read_patience(self)
        kept, held = Labelled.of(targets, weights, np.arange(n_rows)), None
        if X_val is not None:
            held = Labelled.of(targets_val, None, np.arange(targets_val.shape[0]))
        elif fraction is not None and fraction * n_rows >= 1:
            parts = hold_out(n_rows, fraction, generator_for(seed, HOLDOUT))
            kept, held = (Labelled.of(targets, weights, part) for part in parts)
        batch_size = min(len(kept.rows), check_int("batch_size", self.batch_size, 1))
        dropout = 0.0
        if not is_auto(self.dropout):
            dropout = check_real("dropout", self.dropout, 0, 0.99, alternatives="'auto'")
        tuning = Tuning(kept, held, patience, is_softmax, batch_size, dropout, self.n_jobs, verbose)
        rate = check_real("learning_rate", self.learning_rate, 0, above=True)
        n_epochs = self._count_epochs(tuning.n_batches)

        inputs = self._fit_layers(X, weights, X_val, seed, None, None if is_softmax else targets)
        first = self._first_tuned() if n_epochs else len(inputs)
        tuned, bottom = self.layers_[first:], inputs[min(first, len(inputs) - 1)]
        features = bottom if tuned else layer_outputs(self.layers_[-1], bottom)
        del inputs
        if is_auto(self.dropout):
            dropout = _AUTO_DROPOUT * min(1, self.layers_[0].n_features_in_ / _REDUNDANT_FEATURES)
            tuning = replace(tuning, dropout=dropout)
        for layer in tuned:
            woken = wake(Parameters.of(layer), layer_rows(layer, features[0]))
            vars(layer).update(woken.attributes())
            features = layer_outputs(layer, features)

        n_head = _enough_epochs(_HEAD_UPDATES, _FEWEST_HEAD_EPOCHS, tuning.n_batches)
        zeros = np.zeros((n_outputs, features[0].shape[1]), features[0].dtype)
        head = linear_head(zeros, zeros[:, 0].copy())
        schedule, stream = Schedule(_HEAD_RATE, n_head / 2, n_head), derive_seed(seed, LAYERS)
        (head,), self.history_ = tuning.run(list(map(Rows, features)), [], head, schedule, stream)
        del features

        self.loss_curve_ = np.empty(0)
        if tuned:
            rows = [layer_rows(tuned[0], matrix) for matrix in bottom]
            layers = [Layer(Parameters.of(layer), layer.output) for layer in tuned]
            schedule = Schedule(rate, n_epochs / 2, n_epochs)
            (*trained, head), self.history_ = tuning.run(rows, layers, head, schedule, stream)
            self.loss_curve_ = self.history_["train"].copy()
            for layer, parameters in zip(tuned, trained, strict=True):
                vars(layer).update(parameters.attributes())
        self.head_weights_, self.head_intercept_ = head.weights, head.hidden_bias

    def _count_epochs(self, n_batches: int) -> int:
        if is_auto(self.fine_tune_epochs):
            return _enough_epochs(_AUTO_UPDATES, _AUTO_EPOCHS, n_batches)
        given = self.fine_tune_epochs
        return check_int("fine_tune_epochs", given, 0, MOST_STEPS, alternatives="'auto'")

    def _first_tuned(self) -> int:
        """The lowest layer that the gradient reaches."""
        for index, layer in reversed(list(enumerate(self.layers_))):
            if not isinstance(layer, RestrictedBoltzmannForest):
                return index + 1
            if layer.binarize is not None:
                return index
        return 0

    def _head(self, n_outputs: int) -> tuple[np.ndarray, np.ndarray]:
        weights = finite_array(self, "head_weights_", (n_outputs, self._check_layers()), FLOATS)
        return weights, finite_array(self, "head_intercept_", (n_outputs,), FLOATS)

    def _scores(self, X: Any, then: Callable[[np.ndarray], np.ndarray] = np.asarray) -> np.ndarray:
        """The head's outputs; or ``then`` of them, a block of rows at a time."""
        features = self._features(X)
        weights, bias = (array.astype(np.float64) for array in self._head(self._count_outputs()))
        with one_blas_thread():
            return by_row_blocks(
                lambda rows: then(rows @ weights.T + bias), features, sum(weights.shape)
            )

    def _count_outputs(self) -> int:
        return check_int("n_outputs_", vars(self).get("n_outputs_"), 1)

    def _check_state(self) -> None:
        super()._check_state()
        self._head(self._count_outputs())
        expect_array("loss_curve_", vars(self).get("loss_curve_"), np.float64, (None,))
        check_history(vars(self).get("history_"), HISTORY, HISTORY[:-1])


@migration("DeepWoodsClassifier", "DeepWoodsRegressor", to=2)
def _add_history(record: Record) -> None:
    state = record["attributes"]
    if (losses := state.get("loss_curve_")) is not None:
        state["history_"] = {"epoch": np.arange(1, len(losses) + 1), "train": losses.copy()}


def _enough_epochs(n_updates: int, fewest: int, n_batches: int) -> int:
    return min(max(fewest, math.ceil(n_updates / n_batches)), _MOST_AUTO_EPOCHS)


def _one_hot(codes: np.ndarray, n_classes: int) -> Any:
    arrays = np.ones(len(codes), np.uint8), codes, np.arange(len(codes) + 1)
    return sparse.csr_array(arrays, shape=(len(codes), n_classes))


def _read_outputs(X: Any, y: Any) -> np.ndarray:
    numbers = read_numbers(y, as_table(X).shape[0], several_outputs=True)
    return numbers.reshape(len(numbers), -1)


@stored_as("treecore.DeepWoodsClassifier")
@documented({"shared": _OPTIONS})
class DeepWoodsClassifier(Classifier, SupervisedStack):
    """A stack of woods under a softmax head.

    {shared}
    classes_ : ndarray of shape (n_classes,)
        The labels.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from treecore.woods import DeepWoodsClassifier
    >>> X, y = load_digits(return_X_y=True)
    >>> model = DeepWoodsClassifier(fine_tune_epochs=10, random_state=0).fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.9
    True
    """

    @atomic
    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, X_val: Any = None, y_val: Any = None
    ) -> Self:
        """Train the layers on X, and then the head and the layers on the labels.

        ``X_val`` and ``y_val`` take the place of ``validation_fraction``, and have equal weights.
        """
        labels = read_y(y, as_table(X).shape[0])
        check_order(X, y=y, sample_weight=sample_weight)
        check_order(X_val, y_val=y_val)
        X, rows, weights = drop_weightless(X, sample_weight)
        self.classes_, codes = encode_labels(labels[rows])
        n_classes, held = len(self.classes_), None
        if is_validated(X_val, y_val):
            with reading_validation():
                labels_val = read_y(y_val, as_table(X_val).shape[0])
            held = _one_hot(known_codes("y_val", labels_val, self.classes_), n_classes)
        self._fit(X, _one_hot(codes, n_classes), weights, X_val, held, is_softmax=True)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class of each row."""
        best = self._scores(X, lambda scores: scores.argmax(axis=1))
        return self.classes_[best]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Class probabilities, of shape (n_samples, n_classes)."""
        with np.errstate(under="ignore"):
            return np.asarray(softmax(self._scores(X), axis=1))

    def _count_outputs(self) -> int:
        return count_classes(self)


@stored_as("treecore.DeepWoodsRegressor")
@documented({"shared": _OPTIONS})
@with_options
class DeepWoodsRegressor(MultiOutputMixin, Regressor, SupervisedStack):
    """A stack of woods under a linear head, for one or several targets.

    {shared}
    n_outputs_ : int
        The number of targets. Each is standardised in training, which the losses reflect.
    """

    dropout: float | str = 0.0
    validation_fraction: float | None = 0.15

    @atomic
    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, X_val: Any = None, y_val: Any = None
    ) -> Self:
        """Train the layers on X, and then the head and the layers on the targets.

        ``X_val`` and ``y_val`` take the place of ``validation_fraction``, and have equal weights.
        """
        numbers = _read_outputs(X, y)
        check_order(X, y=y, sample_weight=sample_weight)
        check_order(X_val, y_val=y_val)
        X, rows, weights = drop_weightless(X, sample_weight)
        numbers = numbers[rows]
        # In units of a power of two near the largest size, squares neither overflow nor vanish.
        unit = np.ldexp(0.5, np.frexp(np.abs(numbers).max(axis=0))[1])
        shifted = numbers / unit - numbers[0] / unit
        mean = np.average(shifted, axis=0, weights=weights)
        spread = np.sqrt(np.average((shifted - mean) ** 2, axis=0, weights=weights))
        divisor, held = np.where(spread > 0, spread, 1), None
        if is_validated(X_val, y_val):
            with reading_validation():
                held = _read_outputs(X_val, y_val)
            if held.shape[1] != len(mean):
                raise ValueError(
                    f"y_val must have the {len(mean)} outputs of y, got {held.shape[1]}."
                )
            held = (held / unit - numbers[0] / unit - mean) / divisor
        self._fit(X, (shifted - mean) / divisor, weights, X_val, held, is_softmax=False)
        self.n_outputs_ = numbers.shape[1]
        self.head_weights_ = self.head_weights_ * (spread * unit)[:, None]
        self.head_intercept_ = numbers[0] + (mean + self.head_intercept_ * spread) * unit
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Predictions of shape (n_samples,), or (n_samples, n_outputs) if there are several."""
        scores = self._scores(X)
        return scores if scores.shape[1] > 1 else scores[:, 0]
