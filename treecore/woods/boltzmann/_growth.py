"""Learning the shapes of the trees: greedy growth and pruning under a falling l1 penalty.

Each round trains, prunes the childless nodes that have lost their weights, and inserts the best
node that pays for its penalty. If there is none, the penalty falls. Before the insertion the model
is refitted under a much lower penalty: otherwise new nodes only make up for the shrinkage of old
ones. Units are signed meanwhile, since only then does a node with no weights change nothing.

A node with score ``a(x)`` under an outcome of posterior ``m(x)`` multiplies the density by
``R = 1 + m (cosh(a) / K - 1)``, where ``-log K`` is added to the outcome's score. K is the model's
mean of ``cosh(a)`` under the outcome, which keeps Z and the outcome's share as they were. With
K = 1 a strong child would seem to cost that share's balance, and lose to a new tree.

The mean log-likelihood gains ``E_data log R``. That has no gradient at ``a = 0``: it is of second
order, and largest along the direction in which the data under the outcome varies most beyond what
the model does.

Insertion and pruning leave p(x) as it was.
A constant added to an outcome's score needs no parameter of its own. The indicator of "on" is
``(reached + unit) / 2`` and that of "off" is ``(reached - unit) / 2``, so it folds into the hidden
biases above it, and what is left at the root only shifts log Z.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from treecore._core.jobs import Bar
from treecore._core.memory import blocks
from treecore._core.options import is_auto
from treecore._core.threads import one_blas_thread
from treecore._core.training import Report, Trained, train
from treecore._ext.woods._boltzmann import Rows
from treecore.woods._seeds import GROWTH, derive_seed, generator_for
from treecore.woods.boltzmann._inference import Inference, spread_rows, values_of
from treecore.woods.boltzmann._parameters import Parameters, Progress
from treecore.woods.boltzmann._partition import MOST_STATE_BITS, draw_exactly
from treecore.woods.boltzmann._settings import Settings
from treecore.woods.boltzmann._skeleton import fold, unfold
from treecore.woods.boltzmann._start import initialise
from treecore.woods.boltzmann._topology import Topology, is_signed, read_size
from treecore.woods.boltzmann._training import Checkpoint, Judge, Training, check_size

_FIRST_PENALTY, _LAST_PENALTY, _DECAY = 0.1, 1e-5, 0.6
_RELAXATION = 0.1
_UPDATES_PER_ROUND = 200
# Falls of the penalty without a better model, after which no further one is expected.
_MOST_IDLE_DECAYS = 4
# Rounds at one penalty are bounded, since a node can be inserted and pruned in turn.
_MOST_UNDONE_ROUNDS = 3
_MOST_ROWS, _MOST_CELLS, _GIBBS_STEPS = 4000, 2**22, 200
# A node whose score varies less than this among the rows that reach it does nothing.
_IDLE_SPREAD = 0.05
_NEGLIGIBLE_REACH = 1e-4
_LANCZOS_STEPS = 12
# Weights under these shares of the largest are dropped, and the rest shrink by as much.
_THRESHOLDS = (0.0, 0.2, 0.5)
# Standard deviations of the new score. With larger ones, a few model samples would decide the gain.
_SPREADS = (0.3, 0.7, 1.5, 3.0)
# The best of many directions gains on its own rows by chance, so it must gain on others too, by
# this many standard errors.
_SIGNIFICANCE = 2.0
_OUTCOMES_AT_ONCE = 32


class Population(NamedTuple):
    """Rows, and for each of them the posterior of each open outcome."""

    X: np.ndarray
    shares: np.ndarray


class Proposal(NamedTuple):
    worth: float
    outcome: int
    weights: np.ndarray
    bias: float
    offset: float


def learn_topology(model: Any, rows: Rows, judge: Judge, seed: int) -> Trained[Checkpoint]:
    search = _Search(model, rows, judge, seed)
    trained = train(search.rounds(), search.checkpoint)
    best = trained.state
    parameters = best.parameters if is_signed(model) else to_binary(best.parameters)
    progress = replace(best.progress, chains=None, moments=None)
    return trained._replace(state=Checkpoint(parameters, progress, best.epoch))


class _Search:
    """Starts from one node without weights, which stands for no trees at all."""

    def __init__(self, model: Any, rows: Rows, judge: Judge, seed: int) -> None:
        self.model, self.rows, self.judge, self.seed = model, rows, judge, seed
        self.most_trees, self.most_depth = read_size(model)
        is_signed(model)
        self.parameters, self.progress = initialise(Topology.complete(1, 0, True), rows, seed)
        self.parameters.weights[:] = 0
        self.n_probes = min(_MOST_ROWS, max(256, _MOST_CELLS // self.parameters.n_features))
        self.data, self.held = (
            np.asarray(values_of(spread_rows(part, self.n_probes)), np.float32)
            for part in (rows, judge.held)
        )
        self.least_penalty = self.settings(0).l1_penalty
        self.epoch = self.n_rounds = 0
        self.has_grown = False

    def settings(self, state_bits: float) -> Settings:
        settings = Settings.of(self.model, self.rows.array.shape, state_bits, streaming=False)
        if is_auto(self.model.n_epochs):
            n_batches = math.ceil(self.rows.n_rows / settings.batch_size)
            settings = replace(settings, n_epochs=math.ceil(_UPDATES_PER_ROUND / n_batches))
        return settings

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.parameters, self.progress, self.epoch)

    def rounds(self) -> Iterator[Report]:
        floor = max(self.least_penalty, _LAST_PENALTY)
        n_decays = max(0, math.ceil(math.log(floor / _FIRST_PENALTY, _DECAY)))
        n_idle, best = 0, -math.inf
        with Bar(self.model.verbose, n_decays + 1, "topology", "penalty") as bar:
            for step in range(n_decays + 1):
                before = best
                for report in self._settle(max(floor, _FIRST_PENALTY * _DECAY**step)):
                    best = max(best, report.row["validation"])
                    yield report
                # A penalty so high that nothing has grown yet says nothing about lower ones.
                n_idle = 0 if best > before or not self.has_grown else n_idle + 1
                bar.advance()
                if n_idle == _MOST_IDLE_DECAYS:
                    return

    def _settle(self, penalty: float) -> Iterator[Report]:
        """Grow at this penalty until no node pays."""
        n_undone = most_units = 0
        while n_undone < _MOST_UNDONE_ROUNDS:
            self._train(penalty)
            self._prune(self._sample())
            self._train(max(self.least_penalty, _RELAXATION * penalty))
            yield self.judge.report(self.checkpoint())
            n_units = self.parameters.topology.n_units - self._is_bare()
            n_undone += n_units <= most_units
            most_units = max(most_units, n_units)
            if (proposal := self._propose(self._sample(), penalty)) is None:
                return
            was_bare, self.has_grown = self._is_bare(), True
            self.parameters = insert(self.parameters, *proposal[1:])
            if was_bare:
                self.parameters = prune(self.parameters, 0)

    def _is_bare(self) -> bool:
        return self.parameters.topology.n_units == 1 and not self.parameters.weights.any()

    def _train(self, penalty: float) -> None:
        self.n_rounds += 1
        if self._is_bare():
            return
        parameters = self.parameters
        settings = replace(self.settings(parameters.topology.state_bits), l1_penalty=penalty)
        check_size(parameters.topology, parameters.n_features, parameters.dtype, settings)
        seed = derive_seed(self.seed, GROWTH, self.n_rounds)
        start = Progress(seed, 0, self.progress.n_rows_seen, self.progress.feature_means)
        training = Training(parameters, start, self.rows, settings, self.model.n_jobs)
        training.run(range(settings.n_epochs), settings.schedule)
        self.parameters, self.progress, self.epoch = training.checkpoint(
            self.epoch + settings.n_epochs
        )

    def _sample(self) -> np.ndarray:
        parameters, n_jobs = self.parameters, self.model.n_jobs
        seed = derive_seed(self.seed, GROWTH, self.n_rounds, 1)
        if parameters.topology.state_bits <= MOST_STATE_BITS:
            samples = draw_exactly(parameters, 2 * self.n_probes, seed, n_jobs, False)
        else:
            start = Rows(np.resize(self.data, (2 * self.n_probes, parameters.n_features)))
            inference = Inference(parameters, n_jobs, False)
            samples = inference.gibbs(start, start.n_rows, _GIBBS_STEPS, seed, keep_hidden=False)[0]
        return samples.astype(np.float32)

    def _probabilities(self, X: np.ndarray, output: str) -> np.ndarray:
        return Inference(self.parameters, self.model.n_jobs, False).probabilities(Rows(X), output)

    def _prune(self, samples: np.ndarray) -> None:
        while (idle := self._find_idle(samples)) is not None:
            unit, mean_score = idle
            weights = self.parameters.weights.copy()
            hidden_bias = self.parameters.hidden_bias.copy()
            weights[unit], hidden_bias[unit] = 0, mean_score
            self.parameters = replace(self.parameters, weights=weights, hidden_bias=hidden_bias)
            if len(weights) == 1:
                return
            self.parameters = prune(self.parameters, unit)

    def _find_idle(self, samples: np.ndarray) -> tuple[int, float] | None:
        """A childless unit that does nothing, and its mean score."""
        parameters = self.parameters
        X = np.vstack([self.data, samples[: len(self.data)]])
        reach = self._probabilities(X, "reach")
        for unit in np.setdiff1d(np.arange(len(parameters.weights)), parameters.topology.parent):
            shares = reach[:, unit] + np.float64(1e-300)
            scores = (
                np.einsum("ij,j->i", X, parameters.weights[unit]) + parameters.hidden_bias[unit]
            )
            mean = np.average(scores, weights=shares)
            spread = np.sqrt(np.average((scores - mean) ** 2, weights=shares))
            if spread < _IDLE_SPREAD or shares.mean() < _NEGLIGIBLE_REACH:
                return int(unit), float(mean)
        return None

    def _propose(self, samples: np.ndarray, penalty: float) -> Proposal | None:
        topology = self.parameters.topology
        is_bare = self._is_bare()
        ends, bits = topology.clusters, topology.state_bits
        depths = topology.depths[ends % topology.n_units]
        most_bits = MOST_STATE_BITS if self.model.method == "exact" else math.inf
        # One more node multiplies the number of states by at most 2.
        has_room = bits + 1 <= most_bits
        is_open = (depths < self.most_depth) & has_room & (not is_bare)
        adds_tree = has_room and topology.n_trees - is_bare < self.most_trees
        outcomes = np.append(ends[is_open], [2 * topology.n_units] * adds_tree).astype(int)
        if not len(outcomes):
            return None

        def population(X: np.ndarray) -> Population:
            shares = self._probabilities(X, "clusters")[:, is_open].astype(np.float32)
            return Population(X, np.hstack([shares, np.ones((len(X), adds_tree * 1), np.float32)]))

        groups = map(population, (self.data, self.held, *np.split(samples, 2)))
        generator = generator_for(self.seed, GROWTH, self.n_rounds, 2)
        return propose(outcomes, *groups, penalty=penalty, generator=generator)


def propose(
    outcomes: np.ndarray,
    data: Population,
    held: Population,
    samples: Population,
    fresh: Population,
    *,
    penalty: float,
    generator: np.random.Generator,
) -> Proposal | None:
    """Directions come from ``data`` and ``samples``, and gains are taken against ``fresh``."""
    proposals = []
    with one_blas_thread(), np.errstate(under="ignore"):
        for part in blocks(len(outcomes), _OUTCOMES_AT_ONCE):
            groups = [Population(X, shares[:, part]) for X, shares in (data, held, samples, fresh)]
            proposals += _candidates(outcomes[part], groups, penalty, generator)
    return max(proposals, key=lambda proposal: proposal.worth, default=None)


def gains(
    data_shares: np.ndarray,
    data_scores: np.ndarray,
    model_shares: np.ndarray,
    model_scores: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each column's gain in mean log-likelihood, the standard error of that, and -log K."""
    # The cap keeps float32 finite, and is far beyond any score of a node that pays.
    on_data, on_model = (np.cosh(scores.clip(-30, 30)) for scores in (data_scores, model_scores))
    tiny = np.float32(1e-6)
    mean = ((model_shares * on_model).sum(axis=0) + tiny) / (model_shares.sum(axis=0) + tiny)
    logs = np.log(1 - data_shares + data_shares * on_data / mean)
    changes = model_shares * (on_model / mean - 1)
    variance = logs.var(axis=0) / len(logs) + changes.var(axis=0) / len(changes)
    return logs.mean(axis=0, dtype=np.float64), np.sqrt(variance), -np.log(mean)


def _candidates(
    outcomes: np.ndarray, groups: list[Population], penalty: float, generator: np.random.Generator
) -> list[Proposal]:
    data, held, samples, fresh = groups
    mass = np.maximum(data.shares.sum(axis=0), np.float32(1e-6))
    means = data.X.T @ data.shares / mass
    directions = _top_directions(data, samples, means, generator)
    found = []
    for threshold in _THRESHOLDS:
        size = np.abs(directions)
        weights = np.sign(directions) * np.maximum(size - threshold * size.max(axis=0), 0)
        centres = (weights * means).sum(axis=0)
        on_data, on_held, on_fresh = (group.X @ weights - centres for group in (data, held, fresh))
        spread = np.sqrt((data.shares * on_data**2).sum(axis=0) / mass)
        for wanted in _SPREADS:
            scale = wanted / np.maximum(spread, np.float32(1e-3))
            model = fresh.shares, scale * on_fresh
            worth = gains(data.shares, scale * on_data, *model)[0]
            worth -= penalty * scale * np.abs(weights).sum(axis=0)
            if not (worth > 0).any():
                continue
            held_gain, error, offset = gains(held.shares, scale * on_held, *model)
            scaled, biases = scale * weights, -scale * centres
            found += [
                Proposal(worth[k], outcomes[k], scaled[:, k], biases[k], offset[k])
                for k in np.flatnonzero((worth > 0) & (held_gain > _SIGNIFICANCE * error))
            ]
    return found


def _top_directions(
    data: Population, samples: Population, means: np.ndarray, generator: np.random.Generator
) -> np.ndarray:
    """For each outcome, the top eigenvector of the data's scatter minus the model's.

    One Lanczos process for each outcome, side by side, so that each step is a matrix product.
    """

    def scatter(group: Population, vectors: np.ndarray) -> np.ndarray:
        along = group.shares * (group.X @ vectors - (means * vectors).sum(axis=0))
        return (group.X.T @ along - means * along.sum(axis=0)) / len(along)

    n_steps = min(_LANCZOS_STEPS, len(means))
    basis, images = np.zeros((2, n_steps, *means.shape), np.float32)
    vectors = generator.standard_normal(means.shape, np.float32)
    for step in range(n_steps):
        for _ in range(2):
            vectors = vectors - np.einsum("sfk,sk->fk", basis, (basis * vectors).sum(axis=1))
            vectors /= np.maximum(np.linalg.norm(vectors, axis=0), np.float32(1e-30))
        basis[step] = vectors
        vectors = images[step] = scatter(data, vectors) - scatter(samples, vectors)
    top = np.linalg.eigh(np.einsum("sfk,tfk->kst", basis, images))[1][:, :, -1]
    return np.einsum("sfk,ks->fk", basis, top)


def insert(
    parameters: Parameters, outcome: int, weights: np.ndarray, bias: float, offset: float
) -> Parameters:
    """Hang a node under an outcome, or as a new tree. It is neutral if the last three are 0."""
    topology = parameters.topology
    n_units = topology.n_units
    is_root = outcome == 2 * n_units
    above = -1 if is_root else outcome % n_units
    place = n_units if is_root else np.searchsorted(topology.tree, topology.tree[above], "right")
    parent = np.insert(topology.parent + (topology.parent >= place), place, above)
    side = np.insert(topology.side, place, is_root or outcome < n_units)
    hidden_bias = _offset(parameters, outcome, offset - np.log(2))
    return Parameters(
        Topology(parent, side, np.arange(n_units + 1), True),
        np.insert(parameters.weights, place, weights, axis=0),
        np.insert(hidden_bias, place, bias),
        parameters.visible_bias,
    )


def prune(parameters: Parameters, unit: int) -> Parameters:
    """Remove a childless node whose weights are 0."""
    topology, bias = parameters.topology, parameters.hidden_bias[unit]
    parent = np.delete(topology.parent - (topology.parent > unit), unit)
    hidden_bias = _offset(parameters, topology.owner[unit], np.logaddexp(bias, -bias))
    return Parameters(
        Topology(parent, np.delete(topology.side, unit), np.arange(len(parent)), True),
        np.delete(parameters.weights, unit, axis=0),
        np.delete(hidden_bias, unit),
        parameters.visible_bias,
    )


def to_binary(parameters: Parameters) -> Parameters:
    """The same density with 0/1 units: each "off" outcome's score moves up to its owner."""
    binary = replace(parameters.topology, signed=False)
    return fold(binary, unfold(parameters).astype(np.float64), parameters.dtype)


def _offset(parameters: Parameters, outcome: int, amount: float) -> np.ndarray:
    """The hidden biases that add this amount to an outcome's score."""
    topology, hidden_bias = parameters.topology, parameters.hidden_bias.copy()
    while outcome < 2 * topology.n_units:
        is_off, unit = divmod(outcome, topology.n_units)
        amount /= 2
        hidden_bias[unit] += -amount if is_off else amount
        outcome = topology.owner[unit]
    return hidden_bias
