"""Supervised training of Boltzmann layers under a linear head, by Adam."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from treecore._core.jobs import Bar, Job
from treecore._core.memory import check_memory
from treecore._core.threads import one_blas_thread
from treecore._core.training import History, Report, train
from treecore._ext._runtime import Monitor
from treecore._ext.woods._boltzmann import LANES, Rows, Stepper, Tuner
from treecore.woods.boltzmann._inference import pass_work, spread_rows, values_of
from treecore.woods.boltzmann._parameters import Parameters
from treecore.woods.boltzmann._settings import Schedule
from treecore.woods.boltzmann._topology import Topology

HISTORY = ("epoch", "train", "validation")
_PROBED_ROWS = 500
_LEAST_SPREAD, _NO_SPREAD = 1.0, 1e-5


class Layer(NamedTuple):
    parameters: Parameters
    output: str


def linear_head(weights: np.ndarray, bias: np.ndarray) -> Parameters:
    """A head is stored as a forest of lone units, of which only the activations are used."""
    topology = Topology.complete(len(weights), 0, False)
    return Parameters(topology, weights, bias, np.zeros(weights.shape[1], weights.dtype))


def wake(parameters: Parameters, rows: Rows) -> Parameters:
    """Stretch the activations that hardly vary on these rows, each about its mean.

    Where the columns are few or independent, likelihood training leaves weights near 0. Such a
    layer is all but linear and constant, and gradients take very long to change that.
    """
    values = values_of(spread_rows(rows, _PROBED_ROWS)).astype(np.float64)
    means, weights = values.mean(axis=0), parameters.weights.astype(np.float64)
    with one_blas_thread(), np.errstate(under="ignore"):
        spread = ((values - means) @ weights.T).std(axis=0)
        growth = np.where(spread > _NO_SPREAD, _LEAST_SPREAD / (spread + _NO_SPREAD), 1).clip(min=1)
        bias = parameters.hidden_bias - (growth - 1) * (weights @ means)
    weights, bias = (array.astype(parameters.dtype) for array in (growth[:, None] * weights, bias))
    return replace(parameters, weights=weights, hidden_bias=bias)


class Labelled(NamedTuple):
    """Some ``rows`` of the targets, over which the weights have a mean of 1."""

    targets: Rows
    weights: np.ndarray | None
    rows: np.ndarray

    @classmethod
    def of(cls, targets: Any, weights: np.ndarray | None, rows: np.ndarray) -> "Labelled":
        return cls(Rows(targets), None if weights is None else weights / weights[rows].mean(), rows)


@dataclass(frozen=True)
class Tuning:
    """Fits one-hot targets by a softmax, or else numbers by squared loss.

    It learns from the rows ``kept``. If any are ``held``, the epoch that suits them best is kept.
    """

    kept: Labelled
    held: Labelled | None
    patience: float
    is_softmax: bool
    batch_size: int
    dropout: float
    n_jobs: Any
    verbose: bool

    @property
    def n_batches(self) -> int:
        return math.ceil(len(self.kept.rows) / self.batch_size)

    def run(
        self,
        inputs: list[Rows],
        layers: list[Layer],
        head: Parameters,
        schedule: Schedule,
        seed: int,
    ) -> tuple[list[Parameters], History]:
        """The trained layers and then the head, and the history.

        The kept rows are in the first of ``inputs``, and the held ones in the last.
        """
        stack = [*(layer.parameters for layer in layers), head]
        shapes = [parameters.weights.shape for parameters in stack]
        n_cells = sum(
            7 * (a + 2 * LANES) * (b + LANES) + self.batch_size * (a + b) for a, b in shapes
        )
        check_memory(
            n_cells * head.dtype.itemsize, "Fine-tuning", "Lower batch_size or the layers' sizes."
        )
        forests = [parameters.pack(head.dtype) for parameters in stack]
        batch_work = max(self.batch_size, LANES) * sum(4 * pass_work(*shape) for shape in shapes)
        work = schedule.end * self.n_batches * batch_work
        job = Job(work, self.n_jobs, step=batch_work / (1 + len(stack)))
        tuner = Tuner(
            [Stepper(forest, adam=True) for forest in forests],
            [layer.parameters.topology.outcomes(layer.output) for layer in layers],
            is_softmax=self.is_softmax,
            dropout=self.dropout,
            batch_size=self.batch_size,
            seed=seed,
            n_threads=job.n_threads,
        )

        def epochs(monitor: Monitor) -> Iterator[Report]:
            kept, held = self.kept, self.held
            order, generator = kept.rows.copy(), np.random.default_rng(seed)
            for epoch in range(schedule.end):
                generator.shuffle(order)
                rates = schedule.rates(epoch, self.n_batches)
                loss = tuner.run(inputs[0], kept.targets, kept.weights, order, rates, monitor)
                row = {"epoch": epoch + 1, "train": loss}
                if held is not None:
                    row["validation"] = tuner.run(inputs[-1], *held, None, monitor)
                monitor.check()
                yield Report(row, row.get("validation"))

        def snapshot() -> list[np.ndarray]:
            return [forest.parameters.copy() for forest in forests]

        label = "fine-tuning" if layers else "head"
        bar = Bar(self.verbose, schedule.end * len(self.kept.rows), label, "row")
        best, _, history = job.run(
            lambda _, monitor: train(epochs(monitor), snapshot, self.patience), bar
        )
        for forest, packed in zip(forests, best, strict=True):
            forest.parameters[:] = packed
        pairs = zip(stack, forests, strict=True)
        return [parameters.unpack(forest, schedule.rate) for parameters, forest in pairs], history
