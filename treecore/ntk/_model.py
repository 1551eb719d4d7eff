"""What the estimators on raw tables share: reading rows, and checking fitted arrays."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit, log_softmax
from sklearn.utils.validation import check_is_fitted

from treecore._core.estimator import finite_array
from treecore._core.jobs import Bar
from treecore._core.memory import blocks, check_memory
from treecore._core.options import bad_option, check_flag, is_auto
from treecore._core.tables import (
    Encoder,
    Matrix,
    Schema,
    TableEstimator,
    check_columns,
    far_rows,
    learn_table,
    read_table,
    record_columns,
)
from treecore._core.targets import read_weights
from treecore._core.threads import count_threads
from treecore.ntk.kernels._shapes import paths
from treecore.ntk.kernels._tree import TreeKernel
from treecore.ntk.solvers._rows import Rows

# Prediction encodes and maps this many cells at a time, but enough rows for every thread.
_BLOCK_CELLS = 2**19
_LEAST_BLOCK_ROWS = 384


class RemoteTable(ABC):
    """A table that stays where it is, which kernel ridge takes as X beside local y and weights."""

    schema: Schema
    n_rows: int

    @abstractmethod
    def encode(
        self, weights: np.ndarray, scaling: str | None, most_levels: int, trusted: np.ndarray
    ) -> tuple[Rows, Encoder]:
        """The rows of positive weight, encoded by what `Encoder.learn` would find in them."""


class Training(NamedTuple):
    """Encoded rows of positive weight. ``weights * heaviest`` are the caller's."""

    X: Any  # an array, or the `Rows` of a remote table
    y: np.ndarray
    weights: np.ndarray
    heaviest: float
    given_dtype: str
    encoder: Encoder
    far: np.ndarray  # the rows with a far target


def count_scores(n_classes: int) -> int:
    """One or two classes have one score, that of the second."""
    return n_classes if n_classes > 2 else 1


def class_members(codes: np.ndarray, n_classes: int) -> np.ndarray:
    """For each code, whether it is the class of each score."""
    check_memory(
        5 * 8 * len(codes) * count_scores(n_classes),
        f"Fitting {n_classes} classes on {len(codes)} rows",
        "If y is a quantity, use a regressor.",
    )
    return codes[:, None] == (np.arange(n_classes) if n_classes > 2 else 1)


def best_classes(scores: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """The labels of scores on the last axis. A tie goes to the first class."""
    if len(classes) > 2:
        return classes[scores.argmax(axis=-1)]
    return classes[(scores[..., 0] > 0) * (len(classes) - 1)]


def class_logits(scores: np.ndarray) -> np.ndarray:
    """Scores on the last axis, with a 0 for the first class if there is only one."""
    return scores if scores.shape[-1] > 1 else np.concatenate([0 * scores, scores], axis=-1)


def logistic_loss(values: np.ndarray, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Log-loss of one column of logits, or of the softmax of several."""
    if values.shape[1] == 1:
        signs = 1 - 2 * members
        return np.logaddexp(0, signs * values), signs * expit(signs * values)
    logs = log_softmax(values, axis=1)
    return -members * logs, np.exp(logs) - members


def _check_fixed_features(kernel: TreeKernel, encoder: Encoder) -> None:
    schema = encoder.schema
    for column, _ in paths(kernel.shape)["axes"]:
        if column >= schema.n_columns:
            raise ValueError(
                f"shape splits on feature {column}, and X has only {schema.n_columns}."
            )
        if np.count_nonzero(encoder.code[encoder.source == column] >= 0) > 1:
            raise ValueError(
                f"shape splits on {schema.describe(column)}, whose levels are not one axis. "
                "Encode that column as numbers, or use splits='oblique'."
            )


class TableModel(TableEstimator):
    """An estimator that sees a table through an `Encoder`."""

    _encoder: Encoder
    # Every level costs a feature in each entry of the kernel. Lighter ones count as unseen.
    _most_levels = 1000

    def _encode_training(
        self,
        X: Any,
        read_targets: Callable[[int], Any],
        sample_weight: Any,
        scalings: Sequence[str | None],
        keep_encoder: bool = False,
    ) -> list[Training]:
        """Read the table once, and encode it for each scaling. Equal ones share the result."""
        if isinstance(X, RemoteTable):
            schema, n_rows = X.schema, X.n_rows
        elif keep_encoder:
            X, schema = self._read_rows(X), self._encoder.schema
            n_rows = X.shape[0]
        else:
            X, schema = learn_table(X, self.categorical_features)
            n_rows = X.shape[0]
        record_columns(self, schema.names, schema.n_columns)
        y = read_targets(n_rows)
        weights = read_weights(sample_weight, n_rows)
        heaviest = 1.0 if weights is None else float(weights.max())
        weights = np.ones(n_rows) if weights is None else weights / heaviest
        kept = slice(None) if weights.all() else weights > 0

        y, positive = y[kept], weights[kept]
        trusted = far_rows(y, positive)
        if not isinstance(X, RemoteTable):
            if sparse.issparse(X):
                check_memory(16 * X.shape[0] * X.shape[1], "Making X dense", "Use fewer features.")
                X = X.toarray()
            X = X[kept]

        def encode(scaling: str | None) -> Training:
            learning = scaling, self._most_levels, trusted
            if isinstance(X, RemoteTable):
                rows, encoder = X.encode(weights, *learning)
                return Training(rows, y, positive, heaviest, "float64", encoder, trusted)
            encoder = (
                self._encoder if keep_encoder else Encoder.learn(X, schema, positive, *learning)
            )
            encoded = encoder.transform(X)
            return Training(encoded, y, positive, heaviest, X.dtype.name, encoder, trusted)

        trainings = {scaling: encode(scaling) for scaling in dict.fromkeys(scalings)}
        return [trainings[scaling] for scaling in scalings]

    def _check_running(self) -> None:
        check_flag("verbose", self.verbose)
        count_threads(self.n_jobs)

    def _read_rows(self, X: Any) -> Matrix:
        if not hasattr(self, "_encoder"):
            check_is_fitted(self)
        self._check_state()
        return read_table(X, self._encoder.schema, type(self).__name__)

    def _by_blocks(
        self,
        X: Matrix,
        function: Callable[[np.ndarray], np.ndarray],
        label: str,
        *,
        bounded: bool = True,
        width: int = 0,
    ) -> np.ndarray:
        """A function of the encoded rows, which are made a bounded number at a time.

        On the way it has ``width`` cells for each row.
        """
        encoder = self._encoder if bounded else self._encoder.unbounded()
        size = max(_BLOCK_CELLS // (encoder.n_features + 8 + width), _LEAST_BLOCK_ROWS)
        if X.shape[0] <= size:
            return function(encoder.transform(X))
        out = None
        with Bar(self.verbose, X.shape[0], label, "row") as bar:
            for rows in blocks(X.shape[0], size):
                part = function(encoder.transform(X[rows]))
                out = np.empty((X.shape[0], *part.shape[1:]), part.dtype) if out is None else out
                out[rows] = part
                bar.advance(len(part))
        return np.asarray(out)

    def _check_state(self) -> None:
        n_columns, encoder = check_columns(self), getattr(self, "_encoder", None)
        if not (isinstance(encoder, Encoder) and encoder.schema.n_columns == n_columns):
            raise ValueError("_encoder must be an encoder that matches n_features_in_.")


class TreeKernelModel(TableModel):
    """One that has a tree kernel's options."""

    _kernel: TreeKernel

    def _learn_rows(
        self,
        X: Any,
        read_targets: Callable[[int], Any],
        sample_weight: Any,
        kernel: TreeKernel,
        *,
        keep_encoder: bool = False,
    ) -> Training:
        (training,) = self._learn_for_each(X, read_targets, sample_weight, [kernel], keep_encoder)
        self._encoder = training.encoder
        return training

    def _learn_for_each(
        self,
        X: Any,
        read_targets: Callable[[int], Any],
        sample_weight: Any,
        kernels: Sequence[TreeKernel],
        keep_encoder: bool = False,
    ) -> list[Training]:
        scalings = [self._table_scaling(kernel) for kernel in kernels]
        for kernel in kernels:
            kernel.warn_of_origin()
        trainings = self._encode_training(X, read_targets, sample_weight, scalings, keep_encoder)
        for kernel, training in zip(kernels, trainings, strict=True):
            if kernel.fixes_features:
                _check_fixed_features(kernel, training.encoder)
        return trainings

    def _table_scaling(self, kernel: TreeKernel) -> str | None:
        """Check the options that all these models have, and say how the encoder scales."""
        self._check_running()
        if not (self.scaling is None or is_auto(self.scaling)):
            raise bad_option("scaling", self.scaling, "'auto' or None")
        # An oblique split adds up all features, and an axis-aligned one sees a single feature.
        return self.scaling and ("rows" if kernel.splits == "oblique" else "columns")

    def _check_state(self) -> None:
        super()._check_state()
        if not isinstance(kernel := getattr(self, "_kernel", None), TreeKernel):
            raise bad_option("_kernel", kernel, "a checked kernel")
        if (drawn := kernel.feature_probabilities) and len(drawn) != self._encoder.n_features:
            raise ValueError("_kernel must have a probability for each feature of _encoder.")


class KernelModel(TableModel):
    """Scores are ``K(x, X_fit_) @ dual_coef_ + intercept_``."""

    _kernel: Any
    X_fit_: np.ndarray
    dual_coef_: np.ndarray
    intercept_: np.ndarray

    def _scores(
        self, X: Matrix, then: Callable[[np.ndarray], np.ndarray] = np.asarray
    ) -> np.ndarray:
        """The scores; or ``then`` of them, a block of rows at a time."""
        return self._products(
            X,
            self._kernel,
            self.X_fit_,
            self.dual_coef_,
            lambda products: then(products + self.intercept_),
        )

    def _products(
        self,
        X: Matrix,
        kernel: Any,
        X_fit: np.ndarray,
        coefficients: np.ndarray,
        then: Callable[[np.ndarray], np.ndarray] = np.asarray,
    ) -> np.ndarray:
        X_fit = np.require(X_fit, requirements=["C", "A"])
        fitted = kernel.prepare(X_fit, self.n_jobs, "X_fit_")

        def multiply(rows: np.ndarray) -> np.ndarray:
            return then(kernel.prepare(rows, self.n_jobs).product(fitted, coefficients))

        return self._by_blocks(X, multiply, "Predicting", width=coefficients.shape[1])

    def _check_state(self) -> None:
        super()._check_state()
        n_rows = len(finite_array(self, "X_fit_", (None, self._encoder.n_features)))
        n_scores = finite_array(self, "dual_coef_", (n_rows, None)).shape[1]
        finite_array(self, "intercept_", (n_scores,))
