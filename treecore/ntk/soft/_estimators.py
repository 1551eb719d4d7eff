"""Finite ensembles of soft trees, whose limit is the tangent kernel."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_softmax, softmax
from sklearn.base import MultiOutputMixin

from treecore._core.estimator import atomic, count_classes, finite_array
from treecore._core.labels import encode_labels, known_codes, label_keys
from treecore._core.options import check_int
from treecore._core.row_order import check_order
from treecore._core.scoring import Classifier, Regressor
from treecore._core.state import stored_as
from treecore._core.tables import apply_scaling, weighted_moments
from treecore._core.targets import read_numbers, read_y
from treecore.ntk._model import best_classes, class_logits, class_members, count_scores
from treecore.ntk.soft._ensemble import SoftTreeEnsemble


@stored_as("treecore.SoftTreeEnsembleRegressor")
class SoftTreeEnsembleRegressor(MultiOutputMixin, Regressor, SoftTreeEnsemble):
    """A finite ensemble of soft trees, trained on the mean of ``|f - y|**2 / 2``.

    A node sends the share ``1/2 + erf(hardness * (w·x + bias_scale * b)) / 2`` of a row to its
    first child, and f is the sum over trees and leaves of share times value, over
    ``sqrt(n_trees)``. For the model of the theory, pass ``optimizer="gd", scaling=None``.

    Parameters
    ----------
    n_trees : int, default=100
    depth, shape, splits, hardness, bias_scale : default=3, "perfect", "oblique", 2.0 and 1.0
        As in `tree_ntk`, for any shape that is one finite tree.
    feature_probabilities : array-like of shape (n_columns,) or mapping, default=None
        In proportion to which axis splits draw the columns of X, as in `TreeNTKRegressor`.
    init : {"normal", "paired"}, default="normal"
        All parameters start as standard normal draws. "paired" makes every second tree a copy of
        the one before with its leaves negated, so that f starts at 0.
    optimizer : {"adam", "gd"}, default="adam"
        Adam, or plain gradient descent.
    learning_rate : float or "auto", default="auto"
        "auto" is 0.05 for Adam and 0.1 for gradient descent.
    n_epochs : int, default=200
        The most passes over the rows. With 0 the model stays as it starts.
    batch_size : int or "auto", default="auto"
        "auto" is all rows for gradient descent, and from 32 to 256 for Adam.
    weight_decay : float, default=0.0
        Each step also shrinks the parameters by this share of the learning rate.
    early_stopping : bool or "auto", default="auto"
        Stop when the loss of the validation rows stops falling, and keep the best epoch. "auto"
        does so if ``fit`` is given ``X_val``, and for Adam on at least 200 rows.
    validation_fraction : float or None, default=0.1
        The share of rows held out to stop early, if there is no ``X_val``.
    n_iter_no_change : int or None, default=20
        The epochs to wait for a lower validation loss. None runs them all, and keeps the best.
    warm_start : bool, default=False
        Go on from the last fit, with its scaling. Adam's moments start afresh.
    scaling : "auto" or None, default="auto"
        "auto" scales X as `TreeNTKRegressor` does, and standardises y. None does neither.
    categorical_features, n_jobs, verbose
        As in `TreeNTKRegressor`.
    dtype : {"auto", "float32", "float64"}, default="auto"
        The arithmetic, after scaling in float64. "auto" follows X. float32 is twice as fast.
    random_state : int, generator or None, default=None
        Draws the start, the rows held out and the batches.

    Attributes
    ----------
    weights_ : ndarray of shape (n_trees, n_splits, n_encoded)
    biases_ : ndarray of shape (n_trees, n_splits)
    leaves_ : ndarray of shape (n_trees, n_leaves, n_outputs)
        Level by level, or in the order of a `Tree` given as ``shape``.
    split_features_ : ndarray of shape (n_trees, n_splits), or None if splits are oblique
    target_offset_, target_scale_ : ndarray of shape (n_outputs,)
        A prediction is ``target_offset_ + target_scale_ * (f + intercept_)``.
    intercept_ : ndarray of shape (n_outputs,)
        Not trained, and 0 for a regressor.
    history_ : dict of ndarray
        For each ``epoch`` of the last ``fit``: ``train``, the mean loss of its batches before their
        steps, and if there are such rows ``validation``, their mean loss after it.
    loss_curve_, validation_curve_ : ndarray
        The same two losses. The first also has the epochs from before a warm start.
    n_iter_ : int
        The epochs run.
    target_ndim_, n_features_in_, feature_names_in_
        As in `TreeNTKRegressor`.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from treecore.ntk import SoftTreeEnsembleRegressor
    >>> X, y = make_friedman1(1000, 5, random_state=0)
    >>> model = SoftTreeEnsembleRegressor(random_state=0).fit(X[:800], y[:800])
    >>> model.score(X[800:], y[800:]) > 0.95
    True
    """

    @atomic
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        X_val: ArrayLike | None = None,
        y_val: ArrayLike | None = None,
    ) -> Self:
        """Fit y of shape (rows,) or (rows, outputs). A weight multiplies a row's loss.

        ``X_val`` and ``y_val`` are rows to validate on, in place of those held out.
        """
        check_order(X, y=y, sample_weight=sample_weight)
        rows, y, weights = self._start(
            X, lambda n_rows: read_numbers(y, n_rows, several_outputs=True), sample_weight
        )
        targets = y.reshape(len(y), -1)
        if not self._is_warm():
            self.intercept_ = np.zeros(targets.shape[1])
            self.target_offset_, self.target_scale_ = self.intercept_.copy(), self.intercept_ + 1
            if self.scaling is not None:
                self.target_offset_, self.target_scale_ = weighted_moments(targets, weights)
        elif targets.shape[1] != len(self.intercept_):
            raise ValueError(f"warm_start needs y with {len(self.intercept_)} outputs, as before.")
        unit = np.where(self.target_scale_, self.target_scale_, 1)

        def scaled(values: np.ndarray) -> np.ndarray:
            if (n_outputs := values.size // len(values)) != len(unit):
                raise ValueError(f"y_val has {n_outputs} output(s), and y has {len(unit)}.")
            return apply_scaling(values.reshape(len(values), -1), self.target_offset_, unit)

        validation = self._read_validation(
            X_val, y_val, lambda n_rows: scaled(read_numbers(y_val, n_rows, several_outputs=True))
        )
        self._train((rows, scaled(targets)), weights, validation, "squared")
        self.target_ndim_ = y.ndim
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Predict, in float64 and in the shape of y."""
        outputs = self._outputs(X) * self.target_scale_ + self.target_offset_
        return outputs if self.target_ndim_ == 2 else outputs[:, 0]

    def _check_state(self) -> None:
        super()._check_state()
        n_outputs = len(self.intercept_)
        check_int("target_ndim_", getattr(self, "target_ndim_", None), min(n_outputs, 2), 2)
        for name in ("target_offset_", "target_scale_"):
            finite_array(self, name, (n_outputs,))


@stored_as("treecore.SoftTreeEnsembleClassifier")
class SoftTreeEnsembleClassifier(Classifier, SoftTreeEnsemble):
    """A finite ensemble of soft trees, trained on the mean log-loss.

    Two classes have one logit, and more have one each. The parameters are those of
    `SoftTreeEnsembleRegressor`.

    Attributes
    ----------
    classes_ : ndarray
        The sorted labels of the rows with a positive weight.
    intercept_ : ndarray of shape (n_logits,)
        The logits of the classes' shares, added to f and not trained. 0 with ``scaling=None``.
    weights_, biases_, leaves_, split_features_, history_, loss_curve_, validation_curve_, n_iter_
        As in `SoftTreeEnsembleRegressor`, as are ``n_features_in_`` and ``feature_names_in_``.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from treecore.ntk import SoftTreeEnsembleClassifier
    >>> X, y = load_wine(return_X_y=True)
    >>> model = SoftTreeEnsembleClassifier(random_state=0).fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.9
    True
    """

    @atomic
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        X_val: ArrayLike | None = None,
        y_val: ArrayLike | None = None,
    ) -> Self:
        """Fit one column of labels. A weight multiplies a row's loss.

        ``X_val`` and ``y_val`` are rows to validate on, in place of those held out.
        """
        check_order(X, y=y, sample_weight=sample_weight)
        rows, labels, weights = self._start(X, lambda n_rows: read_y(y, n_rows), sample_weight)
        classes, codes = encode_labels(labels)
        targets = class_members(codes, len(classes)).astype(np.float64)
        if not self._is_warm():
            self.classes_, self.intercept_ = classes, np.zeros(targets.shape[1])
            if self.scaling is not None:
                logs = np.log(np.bincount(codes, weights))
                self.intercept_ = logs - logs.mean() if len(logs) > 2 else logs[-1:] - logs[0]
        elif label_keys(classes) != label_keys(self.classes_):
            raise ValueError(f"warm_start needs the classes of the last fit, {self.classes_}.")

        def members(n_rows: int) -> np.ndarray:
            known = known_codes("y_val", read_y(y_val, n_rows), classes)
            return class_members(known, len(classes)).astype(np.float64)

        validation = self._read_validation(X_val, y_val, members)
        self._train(
            (rows, targets), weights, validation, "softmax" if len(classes) > 2 else "logistic"
        )
        return self

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Logits of shape (rows, classes). Two classes have one, that of the second."""
        outputs = self._outputs(X)
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The most probable class of each row."""
        return self._outputs(X, lambda outputs: best_classes(outputs, self.classes_))

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Probabilities of shape (rows, classes)."""
        return softmax(self._logits(X), axis=1)

    def predict_log_proba(self, X: ArrayLike) -> np.ndarray:
        """The logarithm of `predict_proba`."""
        return log_softmax(self._logits(X), axis=1)

    def _logits(self, X: ArrayLike) -> np.ndarray:
        return class_logits(self._outputs(X))[:, : len(self.classes_)]

    def _check_state(self) -> None:
        super()._check_state()
        if len(self.intercept_) != count_scores(count_classes(self)):
            raise ValueError("The labels of classes_ do not match the outputs of leaves_.")
