"""Training on a table: the forest's own epochs and steps, with groups as the visible side."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from treecore._core.alerts import warn
from treecore._core.memory import check_memory
from treecore._core.options import check_int, check_real, is_auto
from treecore._core.targets import scale_weights
from treecore._core.threads import count_threads
from treecore._core.training import Report
from treecore._ext.woods._boltzmann import GAP, PANEL, Forest, GroupTrainer, Rows, Stepper
from treecore.woods._seeds import CHAINS, COPIES, WEIGHTS, derive_seed, generator_for
from treecore.woods.boltzmann._inference import pass_work
from treecore.woods.boltzmann._settings import MOST_PENALTY, Settings, read_count
from treecore.woods.boltzmann._topology import Topology
from treecore.woods.boltzmann._training import Epochs
from treecore.woods.table._bases import make_bases
from treecore.woods.table._density import (
    MOST_STATE_BITS,
    Density,
    TableInference,
    open_states,
    state_work,
)
from treecore.woods.table._structure import Structure

HISTORY = ("epoch", "train", "validation")
_MOST_SCORED_TRAINING_ROWS, _MOST_PROBED_ROWS = 500, 64
_INITIAL_WEIGHT_SCALE = 0.1
# Now and then a hidden state without rows takes most of the model's weight. Under Adam's usual
# decays, the steps that answer it overshoot by far.
_DECAYS: dict[str, Any] = {"mean_decay": 0.96, "square_decay": 0.99}
_RATE, _BATCH_SIZE, _LARGE_BATCH_ROWS = 0.04, 256, 20_000
_FEWEST_UPDATES, _MOST_UPDATES = 300, 1600
# The nanoseconds that an "auto" depth may spend on the hidden states of one update.
_AFFORDABLE_SUM, _MOST_AUTO_DEPTH = 3e6, 6
# The precision of the priors at so many rows: of the tables' coefficients, and of the weights' for
# each column, which adds its noise to the activations. Both weaken as the rows grow.
_PRIOR_ROWS, _PAIR_PRIOR, _COLUMN_PRIOR = 1000, 0.4, 1 / 7
_MEETINGS_PER_UPDATE = 8
# Where rows stand for many, an epoch draws up to so many.
_MOST_ADDED_DRAWS = 4096
_LEAST_COUNT, _MOST_COUNT = 1e-100, 1e9
_LEAST_COVERAGE = 0.1


def count_rows(weights: np.ndarray, X: np.ndarray) -> np.ndarray | None:
    """Positive weights as numbers of rows, or None if they are all 1.

    Large weights are counts only if the rows cover much of what their values allow. Elsewhere they
    are likely a survey's, which bring no further evidence.
    """
    scaled, unit = scale_weights(weights)
    scaled = np.ones(len(weights)) if scaled is None else scaled
    mean = float(np.clip(float(scaled.mean()) * unit, 1, _MOST_COUNT))
    n_values = (len(np.unique(cells)) for cells in X.T)
    if mean > 1 and sum(map(math.log, n_values)) > math.log(len(X) / _LEAST_COVERAGE):
        mean = 1
    with np.errstate(under="ignore"):
        counts = np.maximum(scaled / scaled.mean() * mean, _LEAST_COUNT)
    return None if (counts == 1).all() else counts


class Sample(NamedTuple):
    """Codes in the order of a structure's columns. Weights have a mean of at least 1."""

    codes: np.ndarray
    weights: np.ndarray | None

    @property
    def total(self) -> float:
        return len(self.codes) if self.weights is None else float(self.weights.sum())

    @property
    def n_draws(self) -> int:
        return max(len(self.codes), round(min(self.total, _MOST_ADDED_DRAWS)))

    def take(self, rows: Any) -> "Sample":
        weights = None if self.weights is None else self.weights[rows]
        return Sample(np.ascontiguousarray(self.codes[rows]), weights)

    def draw(self, generator: np.random.Generator) -> np.ndarray:
        """Rows in random order, each as often as is its due, rounded up or down without bias."""
        if self.weights is None:
            return generator.permutation(len(self.codes))
        ends = self.weights.cumsum()
        points = (np.arange(self.n_draws) + generator.random()) * (ends[-1] / self.n_draws)
        return generator.permutation(ends[:-1].searchsorted(points, "right"))


@dataclass(frozen=True)
class Plan:
    """The estimator's options, with what "auto" chooses."""

    n_trees: int
    depth: int
    settings: Settings
    pair_penalty: float

    @classmethod
    def of(cls, model: Any, sample: Sample, structure: Structure) -> Self:
        n_trees, total = check_int("n_trees", model.n_trees, 1, MOST_STATE_BITS), sample.total
        # A tree has about as many clusters as each of them has rows.
        affordable = min(math.log2(_AFFORDABLE_SUM / state_work(structure)), MOST_STATE_BITS)
        bits = min(round(math.log2(total) / 2), affordable // n_trees, _MOST_AUTO_DEPTH + 1)
        depth = read_count("depth", model.depth, max(int(bits) - 1, 0), least=0)
        if n_trees * (depth + 1) > MOST_STATE_BITS:
            raise ValueError(
                f"n_trees={n_trees} and depth={depth} give 2^{n_trees * (depth + 1)} hidden "
                "states, and every update sums over them. Keep n_trees * (depth + 1) at most "
                f"{MOST_STATE_BITS}."
            )
        n_rows = sample.n_draws
        n_batches = math.ceil(n_rows / (_BATCH_SIZE * (1 + (n_rows > _LARGE_BATCH_ROWS))))
        batch_size = min(
            read_count("batch_size", model.batch_size, -(-n_rows // n_batches)), n_rows
        )
        n_updates = np.clip(24 * math.sqrt(total), _FEWEST_UPDATES, _MOST_UPDATES)
        enough_epochs = max(math.ceil(n_updates / math.ceil(n_rows / batch_size)), 2)
        n_epochs = read_count("n_epochs", model.n_epochs, enough_epochs)
        fewness = math.sqrt(_PRIOR_ROWS / total)
        prior = _COLUMN_PRIOR * min(len(structure.columns), 100) * min(fewness, 1)
        settings = Settings(
            method="exact",
            gibbs_steps=1,
            optimizer="adam",
            learning_rate=_amount("learning_rate", model.learning_rate, _RATE, above=True),
            anneals=True,
            batch_size=batch_size,
            n_epochs=n_epochs,
            l1_penalty=0,
            l2_penalty=_amount("l2_penalty", model.l2_penalty, prior / total),
        )
        return cls(n_trees, depth, settings, _PAIR_PRIOR * min(max(fewness, 0.5), 4) / total)


def _amount(name: str, value: Any, auto: float, *, above: bool = False) -> float:
    if is_auto(value):
        return auto
    return check_real(name, value, 0, MOST_PENALTY, above=above, alternatives="'auto'")


class Snapshot(NamedTuple):
    density: Density
    epoch: int


class TableTraining(Epochs[Snapshot]):
    """It starts from nearly independent groups. ``is_ordered`` is by the table's columns."""

    def __init__(
        self,
        sample: Sample,
        structure: Structure,
        is_ordered: np.ndarray,
        plan: Plan,
        seed: int,
        n_jobs: Any,
    ) -> None:
        settings = plan.settings
        super().__init__(Rows(sample.codes), settings, seed, sample.n_draws)
        self._sample, self._shape = sample, (structure, plan.n_trees, plan.depth)
        self._has_gaps = sample.codes.max(axis=1) == GAP
        _check_size(structure, plan)
        topology = Topology.complete(plan.n_trees, plan.depth, signed=False)
        levels = structure.join(_fill_from_others(sample.codes, generator_for(seed, COPIES)))
        pairs = zip(levels.T, structure.counts, strict=True)
        totals = [np.bincount(group, sample.weights, n) + 0.5 for group, n in pairs]
        shares = np.concatenate([group / group.sum() for group in totals])
        bases, means = make_bases(structure, is_ordered, shares)

        learned = Forest(topology.owner, None, len(means), np.float32)
        weights, hidden_bias, _ = learned.split(learned.parameters)
        noise = generator_for(seed, WEIGHTS).standard_normal(weights.shape, np.float32)
        weights[:] = _INITIAL_WEIGHT_SCALE * noise
        hidden_bias[:] = -np.einsum("uf,f->u", weights, means)
        self._forest = Forest(topology.owner, None, structure.n_levels, np.float32)
        self._tables = np.zeros(structure.table_at[-1], np.float32)

        row_work = 10 * state_work(structure) + 4 * pass_work(topology.n_units, len(means))
        batch_work = max(2**topology.state_bits, PANEL) * state_work(structure)
        batch_work += settings.batch_size * row_work + 3.0 * len(self._tables)
        self.epoch_work = self._n_batches * batch_work
        self._n_threads = count_threads(n_jobs, batch_work / _MEETINGS_PER_UPDATE)
        self._trainer = GroupTrainer(
            Stepper(learned, adam=True, l2_penalty=settings.l2_penalty, **_DECAYS),
            chains=np.zeros((settings.batch_size, topology.n_units), np.float32),
            states=open_states(topology, self._forest, structure, self._tables, self._n_threads),
            batch_size=settings.batch_size,
            gibbs_steps=settings.gibbs_steps,
            seed=derive_seed(seed, CHAINS),
            n_shards=1,
            n_threads=self._n_threads,
            bases=bases,
            levels=np.ascontiguousarray(levels),
            biases=np.log(shares),
            pair_penalty=plan.pair_penalty,
            n_balanced=settings.n_epochs * self._n_batches // 2,
        )

    def checkpoint(self, epoch: int) -> Snapshot:
        arrays = *self._forest.split(self._forest.parameters), self._tables
        density = Density(*self._shape, *(array.copy(order="C") for array in arrays))
        if not density.is_bounded:
            rate = self.settings.learning_rate
            raise ValueError(f"Training overflowed at learning_rate={rate:g}. Lower that rate.")
        return Snapshot(density, epoch)

    def _reorder(self) -> None:
        """Within a batch the rows with gaps stand together, so most panels need no sweep."""
        order = self._sample.draw(self._shuffler)
        batches = np.arange(len(order)) // self.settings.batch_size
        self._order = order[np.argsort(2 * batches - self._has_gaps[order], kind="stable")]


class TableJudge:
    """Scores snapshots by held-out rows and some training rows, each with its cells' densities."""

    def __init__(self, parts: list[tuple[Sample, np.ndarray]], n_jobs: Any) -> None:
        (sample, densities), held = parts
        some = slice(None, None, -(-len(densities) // _MOST_SCORED_TRAINING_ROWS))
        self._parts, self._n_jobs = [(sample.take(some), densities[some]), held], n_jobs

    def work(self, snapshot: Snapshot) -> float:
        inference = TableInference(snapshot.density, self._n_jobs, False)
        return sum(inference.work(sample.codes) for sample, _ in self._parts)

    def report(self, snapshot: Snapshot) -> Report:
        inference = TableInference(snapshot.density, self._n_jobs, False)
        on_train, on_held = (
            float(np.average(inference.log_probabilities(codes) + densities, weights=weights))
            for (codes, weights), densities in self._parts
        )
        row = snapshot.epoch, on_train, on_held
        return Report(dict(zip(HISTORY, row, strict=True)), -on_held)


def warn_if_diverged(density: Density, sample: Sample, rate: float, n_jobs: Any) -> None:
    """Training starts from independent columns, so it must not end far below them."""
    some = sample.take(slice(None, None, -(-len(sample.codes) // _MOST_PROBED_ROWS)))
    plain = np.zeros(len(some.codes))
    for column, cells in zip(sample.codes.T, some.codes.T, strict=True):
        totals = np.bincount(column, sample.weights, GAP + 1) + 1e-3
        plain += np.where(cells == GAP, 0, np.log(totals / totals[:GAP].sum())[cells])
    found = TableInference(density, n_jobs, False).log_probabilities(some.codes)
    reached, due = (np.average(one, weights=some.weights) for one in (found, plain))
    if reached < 1.1 * due - 1:
        warn(
            f"Training diverged: the model is {due - reached:.3g} nats a row below independent "
            f"columns. Set learning_rate under {rate:g}, or raise batch_size.",
            ConvergenceWarning,
        )


def _check_size(structure: Structure, plan: Plan) -> None:
    """A bin has at most three features, and a pair of bins nine."""
    n_clusters, n_rows = 2 ** (plan.depth + 1), plan.settings.batch_size
    n_lines = 20 * plan.n_trees * n_clusters + 6 * n_rows + 2048
    n_cells = n_lines * structure.n_levels + 4 * n_rows * plan.n_trees * n_clusters
    check_memory(
        4 * (n_cells + 40 * int(structure.table_at[-1])),
        f"Training {plan.n_trees} trees of depth {plan.depth} on {structure.n_levels:,} levels",
        "Lower depth, n_bins or batch_size.",
    )


def _fill_from_others(codes: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Each gap gets the code of another row."""
    filled = codes.copy(order="F")
    for column in filled.T:
        if n_gaps := np.count_nonzero(is_gap := column == GAP):
            column[is_gap] = generator.choice(column[~is_gap], n_gaps) if n_gaps < len(codes) else 0
    return filled
