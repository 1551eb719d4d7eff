"""Training finite soft-tree ensembles: what the classifier and the regressor share."""

import copy
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from treecore._core.estimator import expect_array
from treecore._core.jobs import run_job
from treecore._core.options import (
    check_choice,
    check_flag,
    check_int,
    check_real,
    draw_seed,
    is_auto,
)
from treecore._core.tables import read_table
from treecore._core.threads import count_threads
from treecore._ext.ntk._soft_trees import Bundles, Trainer
from treecore.ntk._dynamics import logistic_loss
from treecore.ntk._model import TableModel, finite_array, progress
from treecore.ntk.kernels._tree import Kernel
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


class Schedule(NamedTuple):
    adam: bool
    rate: float
    weight_decay: float
    n_epochs: int
    batch_size: int
    n_held_out: int
    patience: int


class SoftTreeEnsemble(TableModel):
    """Fits columns of targets. Subclasses turn ``y`` into these, and outputs back."""

    n_trees: int
    depth: int
    shape: Any
    splits: str
    hardness: float
    bias_scale: float
    init: str
    optimizer: str
    learning_rate: float | str
    n_epochs: int
    batch_size: int | str
    weight_decay: float
    early_stopping: bool | str
    validation_fraction: float
    n_iter_no_change: int
    warm_start: bool
    dtype: str
    random_state: Any
    intercept_: np.ndarray
    loss_curve_: np.ndarray
    _origin: tuple[int, int, bool, str]

    def __init__(
        self,
        *,
        n_trees: int = 100,
        depth: int = 3,
        shape: Any = "perfect",
        splits: str = "oblique",
        hardness: float = 2.0,
        bias_scale: float = 1.0,
        init: str = "normal",
        optimizer: str = "adam",
        learning_rate: float | str = "auto",
        n_epochs: int = 200,
        batch_size: int | str = "auto",
        weight_decay: float = 0.0,
        early_stopping: bool | str = "auto",
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 20,
        warm_start: bool = False,
        scaling: str | None = "auto",
        categorical_features: Any = "auto",
        dtype: str = "auto",
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self._set_options(locals())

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
        if Y is not None:
            Y = self._encoder.transform(read_table(Y, self._encoder.schema, type(self).__name__))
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
        kernel = Kernel.checked(
            self.depth, self.hardness, self.bias_scale, self.shape, self.splits, False
        )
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
        self._kernel = kernel
        if not warm:
            dtype = training.given_dtype if dtype == "auto" else dtype
            self._origin = (n_trees, draw_seed(self.random_state), paired, dtype)
        return training[:3]

    def _schedule(self, n_rows: int) -> Schedule:
        adam = self.optimizer == "adam"
        rate = _RATES[self.optimizer]
        if not is_auto(self.learning_rate):
            rate = check_real(
                "learning_rate", self.learning_rate, 0, above=True, alternatives="'auto'"
            )
        batch_size = min(max(n_rows // 16, 32), 256) if adam else n_rows
        if not is_auto(self.batch_size):
            batch_size = check_int("batch_size", self.batch_size, 1, alternatives="'auto'")
        stops = adam and n_rows >= _LEAST_TO_STOP_EARLY
        if not is_auto(self.early_stopping):
            stops = check_flag("early_stopping", self.early_stopping)
        fraction = check_real("validation_fraction", self.validation_fraction, 0, 1, above=True)
        n_held_out = math.ceil(fraction * n_rows) if stops else 0
        if n_held_out >= n_rows:
            raise ValueError(
                f"validation_fraction={fraction} leaves none of {n_rows} sample(s) to train on."
            )
        return Schedule(
            adam,
            rate,
            check_real("weight_decay", self.weight_decay, 0, 1 / rate),
            check_int("n_epochs", self.n_epochs, 0),
            min(batch_size, n_rows),
            n_held_out,
            check_int("n_iter_no_change", self.n_iter_no_change, 1),
        )

    def _train(self, X: np.ndarray, targets: np.ndarray, weights: np.ndarray, loss: str) -> None:
        plan, warm = self._schedule(len(X)), self._is_warm()
        start = self._parameters() if warm else self._draw(targets.shape[1])
        losses = self.loss_curve_.tolist() if warm else []
        bundles, rows = (
            make_bundles(self._kernel, start),
            with_bias(X, self._kernel, self._origin[3]),
        )
        mask = trained_mask(self._kernel, start, bundles.lanes)
        trainer = Trainer(bundles, mask, loss, plan.adam, plan.rate, plan.weight_decay)

        order = np.random.default_rng([self._origin[1], 1]).permutation(len(X))
        held_out, order = order[: plan.n_held_out], np.sort(order[plan.n_held_out :])
        shuffler = np.random.default_rng([self._origin[1], 2, len(losses)])
        held_rows, held_weights = rows[held_out], weights[held_out]
        weights = weights / weights[order].mean()
        arrays = (rows, np.ascontiguousarray(targets), weights, self.intercept_.copy(), order)
        row_work = 3 * _row_work(bundles)
        # Threads meet after every batch, and after at most 128 rows.
        n_threads = count_threads(self.n_jobs, min(plan.batch_size, 128) * row_work)

        checks: list[float] = []
        best, best_epoch = bundles.parameters, 0
        with progress(self.verbose, plan.n_epochs, "Training", "epoch") as advance:
            for epoch in range(plan.n_epochs):
                if plan.batch_size < len(order):
                    shuffler.shuffle(order)
                mean_loss = run_job(
                    lambda monitor: trainer.run_epoch(*arrays, plan.batch_size, n_threads, monitor),
                    work=len(order) * row_work,
                )
                losses.append(mean_loss)
                advance(1)
                if not math.isfinite(mean_loss):
                    break
                if plan.n_held_out:
                    outputs = self._run(bundles, held_rows)
                    checks.append(_mean_loss(loss, outputs, targets[held_out], held_weights))
                    if epoch == 0 or checks[-1] < checks[best_epoch]:
                        best, best_epoch = bundles.parameters.copy(), epoch
                    elif epoch - best_epoch >= plan.patience:
                        break
        if not (np.isfinite(losses).all() and np.isfinite(best).all()):
            raise ValueError(
                "Training diverged. Lower learning_rate, hardness or bias_scale, or scale X."
            )
        self.weights_, self.biases_, self.leaves_, self.split_features_ = unpack(best, start)
        self.loss_curve_, self.validation_curve_ = np.array(losses), np.array(checks)
        self.n_iter_ = len(losses)

    def _run(self, bundles: Bundles, rows: np.ndarray) -> np.ndarray:
        work = len(rows) * _row_work(bundles)
        n_threads = count_threads(self.n_jobs, work)
        outputs = run_job(lambda monitor: bundles.predict(rows, n_threads, monitor), work=work)
        return outputs + self.intercept_

    def _outputs(self, X: Any) -> np.ndarray:
        matrix = self._read_rows(X)
        kernel, bundles = self._kernel, make_bundles(self._kernel, self._parameters())
        dtype = bundles.parameters.dtype
        outputs = self._by_blocks(
            matrix, lambda rows: self._run(bundles, with_bias(rows, kernel, dtype)), "Predicting"
        )
        if not np.isfinite(outputs).all():
            raise ValueError("The outputs overflow: X or the model's parameters are too large.")
        return outputs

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
        n_outputs = finite_array(self, "leaves_", (splits[0], layout.n_leaves, None), dtype).shape[
            2
        ]
        finite_array(self, "intercept_", (n_outputs,))
        check_int("n_iter_", getattr(self, "n_iter_", None), 0)
        expect_array("loss_curve_", getattr(self, "loss_curve_", None), np.float64, (self.n_iter_,))
        if self._kernel.splits != "oblique":
            features = finite_array(self, "split_features_", splits, np.int64)
            if not 0 <= features.min() <= features.max() < n_features:
                raise ValueError(f"split_features_ must be from 0 to {n_features - 1}.")


def _row_work(bundles: Bundles) -> float:
    """Roughly the nanoseconds of one row's forward pass."""
    return bundles.parameters.nbytes / 100


def _mean_loss(loss: str, outputs: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> float:
    with np.errstate(over="ignore", invalid="ignore"):
        losses = (
            (outputs - targets) ** 2 / 2
            if loss == "squared"
            else logistic_loss(outputs, targets)[0]
        )
        return float(np.average(losses.sum(axis=1), weights=weights))
