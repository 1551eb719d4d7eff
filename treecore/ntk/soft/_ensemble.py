"""Training finite soft-tree ensembles: what the classifier and the regressor share."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from treecore._core.estimator import expect_array, finite_array, with_options
from treecore._core.jobs import Bar, Job
from treecore._core.options import (
    check_choice,
    check_flag,
    check_int,
    check_real,
    draw_seed,
    is_auto,
)
from treecore._core.row_order import check_order
from treecore._core.state import Record, migration
from treecore._core.tables import read_table
from treecore._core.training import (
    History,
    Report,
    check_history,
    hold_out,
    is_validated,
    read_fraction,
    read_patience,
    reading_validation,
    train,
)
from treecore._ext.ntk._soft_trees import Bundles, Trainer
from treecore.ntk._model import TreeKernelModel, logistic_loss
from treecore.ntk.kernels._probabilities import by_feature
from treecore.ntk.kernels._tree import TreeKernel
from treecore.ntk.soft._empirical import empirical_kernel
from treecore.ntk.soft._layout import (
    Parameters,
    draw_parameters,
    lay_out,
    make_bundles,
    trained_mask,
    unpack,
    with_bias,
)

_RATES = {"adam": 0.05, "gd": 0.1}
# With fewer rows, those held out say too little to be worth their loss to training.
_LEAST_TO_STOP_EARLY = 200
_DIVERGED = "Training diverged. Lower learning_rate, hardness or bias_scale, or scale X."
_HISTORY = ("epoch", "train", "validation")

# Encoded rows, and their targets.
Examples = tuple[np.ndarray, np.ndarray]


class Schedule(NamedTuple):
    """``fraction`` is the share of the rows to hold out, if any are."""

    adam: bool
    rate: float
    weight_decay: float
    n_epochs: int
    batch_size: int
    stops_early: bool
    fraction: float | None
    patience: float


@with_options
class SoftTreeEnsemble(TreeKernelModel):
    """Fits columns of targets. Subclasses turn ``y`` into these, and outputs back."""

    n_trees: int = 100
    depth: int = 3
    shape: Any = "perfect"
    splits: str = "oblique"
    feature_probabilities: Any = None
    hardness: float = 2.0
    bias_scale: float = 1.0
    init: str = "normal"
    optimizer: str = "adam"
    learning_rate: float | str = "auto"
    n_epochs: int = 200
    batch_size: int | str = "auto"
    weight_decay: float = 0.0
    early_stopping: bool | str = "auto"
    validation_fraction: float | None = 0.1
    n_iter_no_change: int | None = 20
    warm_start: bool = False
    scaling: str | None = "auto"
    categorical_features: Any = "auto"
    dtype: str = "auto"
    random_state: Any = None
    n_jobs: int | None = None
    verbose: bool = False
    loss_curve_: np.ndarray = field(init=False)
    _origin: tuple[int, int, bool, str] = field(init=False)

    def empirical_ntk(
        self, X: ArrayLike, Y: ArrayLike | None = None, *, initial: bool = False
    ) -> np.ndarray:
        """The inner products of the rows' gradients by all trained parameters, in float64.

        Rows are encoded and scaled as in ``fit``, so compare with `tree_ntk` under
        ``scaling=None``. With several outputs it is the mean of each one's kernel with itself.

        With ``initial``, it is taken at the parameters that training started from. An estimator
        that is not fitted draws such parameters for one output, and learns its scaling from X.
        """
        if not hasattr(self, "leaves_"):
            fresh = copy.copy(self)
            rows = fresh._start(X, np.zeros, None)[0]
            return fresh._empirical(fresh._draw(1), rows, Y)
        matrix = self._read_rows(X)
        rows = self._encoder.transform(matrix)
        if check_flag("initial", initial):
            return self._empirical(self._draw(self.leaves_.shape[2]), rows, Y)
        return self._empirical(self._parameters(), rows, Y)

    def _empirical(self, parameters: Parameters, rows: np.ndarray, Y: Any) -> np.ndarray:
        Y = None if Y is None else self._encode(Y)
        return empirical_kernel(self._kernel, parameters, rows, Y, self.n_jobs, self.verbose)

    def _parameters(self) -> Parameters:
        return Parameters(self.weights_, self.biases_, self.leaves_, self.split_features_)

    def _draw(self, n_outputs: int) -> Parameters:
        n_trees, seed, paired, dtype = self._origin
        sizes = (n_trees, self._encoder.n_features, n_outputs)
        return draw_parameters(self._kernel, sizes, seed, paired, dtype)

    def _is_warm(self) -> bool:
        return check_flag("warm_start", self.warm_start) and hasattr(self, "leaves_")

    def _start(
        self, X: Any, read_y: Callable[[int], Any], sample_weight: Any
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The encoded rows, their targets and their weights."""
        kernel = TreeKernel.checked(
            self.depth, self.hardness, self.bias_scale, self.shape, self.splits, False
        ).drawing(self.feature_probabilities)
        lay_out(kernel)
        n_trees = check_int("n_trees", self.n_trees, 1)
        paired = check_choice("init", self.init, ("normal", "paired")) == "paired"
        if paired and n_trees % 2:
            raise ValueError(f"init='paired' needs an even n_trees, got {n_trees}.")
        check_choice("optimizer", self.optimizer, _RATES)
        dtype = check_choice("dtype", self.dtype, ("auto", "float32", "float64"))
        if warm := self._is_warm():
            self._check_state()
            same_shape = np.array_equal(lay_out(kernel).nodes, lay_out(self._kernel).nodes)
            if not (
                same_shape and (kernel.splits, n_trees) == (self._kernel.splits, self._origin[0])
            ):
                raise ValueError("warm_start needs the n_trees, shape and splits of the last fit.")
        training = self._learn_rows(X, read_y, sample_weight, kernel, keep_encoder=warm)
        if self.feature_probabilities is not None:
            kernel = kernel.drawing(by_feature(self.feature_probabilities, self._encoder))
        if warm and kernel.feature_probabilities != self._kernel.feature_probabilities:
            raise ValueError("warm_start needs the feature_probabilities of the last fit.")
        self._kernel = kernel
        if not warm:
            dtype = training.given_dtype if dtype == "auto" else dtype
            self._origin = (n_trees, draw_seed(self.random_state), paired, dtype)
        return training[:3]

    def _read_validation(
        self, X_val: Any, y_val: Any, read_targets: Callable[[int], np.ndarray]
    ) -> Examples | None:
        if not is_validated(X_val, y_val):
            return None
        check_order(X_val, y_val=y_val)
        with reading_validation():
            rows = self._encode(X_val)
            return rows, read_targets(len(rows))

    def _encode(self, X: Any) -> np.ndarray:
        return self._encoder.transform(read_table(X, self._encoder.schema, type(self).__name__))

    def _schedule(self, n_rows: int, validated: bool) -> Schedule:
        adam = self.optimizer == "adam"
        rate = _RATES[self.optimizer]
        if not is_auto(self.learning_rate):
            rate = check_real(
                "learning_rate", self.learning_rate, 0, above=True, alternatives="'auto'"
            )
        batch_size = min(max(n_rows // 16, 32), 256) if adam else n_rows
        if not is_auto(self.batch_size):
            batch_size = check_int("batch_size", self.batch_size, 1, alternatives="'auto'")
        fraction = read_fraction(self)
        stops = validated or (adam and fraction is not None and n_rows >= _LEAST_TO_STOP_EARLY)
        if not is_auto(self.early_stopping):
            stops = check_flag("early_stopping", self.early_stopping)
        if stops and not validated and fraction is None:
            raise ValueError("early_stopping=True needs X_val and y_val, or a validation_fraction.")
        return Schedule(
            adam,
            rate,
            check_real("weight_decay", self.weight_decay, 0, 1 / rate),
            check_int("n_epochs", self.n_epochs, 0),
            min(batch_size, n_rows),
            stops,
            fraction if stops and not validated else None,
            read_patience(self),
        )

    def _train(
        self, given: Examples, weights: np.ndarray, validation: Examples | None, loss: str
    ) -> None:
        (X, targets), (_, seed, _, dtype) = given, self._origin
        plan, warm = self._schedule(len(X), validation is not None), self._is_warm()
        start = self._parameters() if warm else self._draw(targets.shape[1])
        earlier = self.loss_curve_ if warm else np.zeros(0)
        bundles, rows = make_bundles(self._kernel, start), with_bias(X, self._kernel, dtype)
        mask = trained_mask(self._kernel, start, bundles.lanes)
        trainer = Trainer(bundles, mask, loss, plan.adam, plan.rate, plan.weight_decay)

        order, held_weights = np.arange(len(X)), None
        if validation is not None:
            with reading_validation():
                validation = with_bias(validation[0], self._kernel, dtype), validation[1]
        elif plan.fraction is not None:
            order, held = hold_out(len(X), plan.fraction, np.random.default_rng([seed, 1]))
            validation, held_weights = (rows[held], targets[held]), weights[held]
        shuffler = np.random.default_rng([seed, 2, len(earlier)])
        weights = weights / weights[order].mean()
        arrays = (rows, np.ascontiguousarray(targets), weights, self.intercept_.copy(), order)
        row_work = 3 * _row_work(bundles)
        # Threads meet after every batch, and after at most 128 rows.
        job = Job(len(order) * row_work, self.n_jobs, step=min(plan.batch_size, 128) * row_work)

        def epochs(bar: Bar) -> Iterator[Report]:
            for _ in range(plan.n_epochs):
                if plan.batch_size < len(order):
                    shuffler.shuffle(order)
                row = {
                    "train": job.run(lambda *run: trainer.run_epoch(*arrays, plan.batch_size, *run))
                }
                bar.advance()
                if not math.isfinite(row["train"]):
                    raise ValueError(_DIVERGED)
                if validation is not None:
                    outputs = self._run(bundles, validation[0])
                    row["validation"] = _mean_loss(loss, outputs, validation[1], held_weights)
                yield Report(row, row["validation"] if plan.stops_early else None)

        with Bar(self.verbose, plan.n_epochs, "Training", "epoch") as bar:
            best, _, curves = train(epochs(bar), bundles.parameters.copy, plan.patience)
        if not np.isfinite(best).all():
            raise ValueError(_DIVERGED)
        self.weights_, self.biases_, self.leaves_, self.split_features_ = unpack(best, start)
        self.loss_curve_ = np.concatenate([earlier, curves.get("train", ())])
        self.validation_curve_ = curves.get("validation", np.zeros(0))
        self.n_iter_ = len(self.loss_curve_)
        self.history_ = _history(
            self.loss_curve_, self.n_iter_ - len(earlier), self.validation_curve_
        )

    def _run(self, bundles: Bundles, rows: np.ndarray) -> np.ndarray:
        job = Job(len(rows) * _row_work(bundles), self.n_jobs)
        return job.run(lambda *run: bundles.predict(rows, *run)) + self.intercept_

    def _outputs(self, X: Any, then: Callable[[np.ndarray], np.ndarray] = np.asarray) -> np.ndarray:
        """The outputs; or ``then`` of them, a block of rows at a time."""
        matrix = self._read_rows(X)
        kernel, bundles = self._kernel, make_bundles(self._kernel, self._parameters())
        dtype = bundles.parameters.dtype

        def answer(rows: np.ndarray) -> np.ndarray:
            outputs = self._run(bundles, with_bias(rows, kernel, dtype))
            if not np.isfinite(outputs).all():
                raise ValueError("The outputs overflow: X or the model's parameters are too large.")
            return then(outputs)

        return self._by_blocks(matrix, answer, "Predicting", width=len(self.intercept_))

    def _check_state(self) -> None:
        super()._check_state()
        origin = getattr(self, "_origin", None)
        if not (isinstance(origin, tuple) and len(origin) == 4):
            raise ValueError("_origin must be the trees, seed, pairing and type of the start.")
        layout, n_features = lay_out(self._kernel), self._encoder.n_features
        splits = (check_int("The number of trees", origin[0], 1), layout.n_splits)
        dtype = check_choice("The type", origin[3], ("float32", "float64"))
        finite_array(self, "weights_", (*splits, n_features), dtype)
        finite_array(self, "biases_", splits, dtype)
        leaves = finite_array(self, "leaves_", (splits[0], layout.n_leaves, None), dtype)
        finite_array(self, "intercept_", leaves.shape[2:])
        check_history(getattr(self, "history_", None), _HISTORY, _HISTORY[:2])
        check_int("n_iter_", getattr(self, "n_iter_", None), 0)
        expect_array("loss_curve_", getattr(self, "loss_curve_", None), np.float64, (self.n_iter_,))
        if self._kernel.splits != "oblique":
            features = finite_array(self, "split_features_", splits, np.int64)
            if not 0 <= features.min() <= features.max() < n_features:
                raise ValueError(f"split_features_ must be from 0 to {n_features - 1}.")


def _history(losses: np.ndarray, n_epochs: int, validation: np.ndarray) -> History:
    """Of the last so many epochs, since an earlier fit may have had other rows, or none held."""
    epochs = np.arange(len(losses) - n_epochs, len(losses), dtype=np.int64)
    history: History = {"epoch": epochs + 1, "train": losses[epochs]}
    return history | {"validation": validation.copy()} if len(validation) else history


@migration("SoftTreeEnsembleClassifier", "SoftTreeEnsembleRegressor", to=2)
def _add_history(record: Record) -> None:
    if "loss_curve_" in (state := record["attributes"]):
        losses, held = (
            expect_array(name, state.get(name), np.float64, (None,))
            for name in ("loss_curve_", "validation_curve_")
        )
        state["history_"] = _history(losses, min(len(held) or len(losses), len(losses)), held)


def _row_work(bundles: Bundles) -> float:
    """Roughly the nanoseconds of one row's forward pass."""
    return bundles.parameters.nbytes / 100


def _mean_loss(
    loss: str, outputs: np.ndarray, targets: np.ndarray, weights: np.ndarray | None
) -> float:
    with np.errstate(over="ignore", invalid="ignore"):
        losses = (
            (outputs - targets) ** 2 / 2
            if loss == "squared"
            else logistic_loss(outputs, targets)[0]
        )
        return float(np.average(losses.sum(axis=1), weights=weights))
