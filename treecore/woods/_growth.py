"""Learning the shapes of the trees: greedy growth and pruning under a falling l1 penalty.

Each round trains, prunes the childless nodes that have lost their weights, and inserts the best
node that pays for its penalty. If there is none, the penalty falls. Before the insertion the model
is refitted under a much lower penalty: otherwise new nodes only make up for the shrinkage of old
ones. Units are signed meanwhile, since only then does a node with no weights change nothing.
"""

import math
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from treecore._core.jobs import progress_bar
from treecore._core.options import is_auto
from treecore._ext.woods._boltzmann import Rows
from treecore.woods import _states, _surgery, _training
from treecore.woods._inference import Inference
from treecore.woods._progress import Progress
from treecore.woods._proposals import Population, Proposal, propose
from treecore.woods._rows import spread_rows, values_of
from treecore.woods._seeds import GROWTH, derive_seed, generator_for
from treecore.woods._settings import Settings
from treecore.woods._shapes import is_signed, read_size
from treecore.woods._topology import Topology
from treecore.woods._validation import Checkpoint, Judge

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


def learn_topology(model: Any, rows: Rows, judge: Judge, seed: int, verbose: bool) -> Checkpoint:
    search = _Search(model, rows, judge, seed)
    floor = max(search.least_penalty, _LAST_PENALTY)
    n_decays = max(0, math.ceil(math.log(floor / _FIRST_PENALTY, _DECAY)))
    n_idle = 0
    with progress_bar(n_decays + 1, "topology", "penalty") if verbose else nullcontext() as bar:
        for step in range(n_decays + 1):
            n_checks = judge.n_checks
            search.settle(max(floor, _FIRST_PENALTY * _DECAY**step))
            has_improved = judge.n_since_best < judge.n_checks - n_checks
            # A penalty so high that nothing has grown yet says nothing about lower ones.
            n_idle = 0 if has_improved or not search.has_grown else n_idle + 1
            if bar is not None:
                bar.update()
            if n_idle == _MOST_IDLE_DECAYS:
                break
    best = judge.best
    parameters = best.parameters if is_signed(model) else _surgery.to_binary(best.parameters)
    return Checkpoint(parameters, replace(best.progress, chains=None, moments=None), best.epoch)


class _Search:
    """Starts from one node without weights, which stands for no trees at all."""

    def __init__(self, model: Any, rows: Rows, judge: Judge, seed: int) -> None:
        self.model, self.rows, self.judge, self.seed = model, rows, judge, seed
        self.most_trees, self.most_depth = read_size(model)
        is_signed(model)
        self.parameters, self.progress = _training.start(Topology.complete(1, 0, True), rows, seed)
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

    def settle(self, penalty: float) -> None:
        """Grow at this penalty until no node pays."""
        n_undone = most_units = 0
        while n_undone < _MOST_UNDONE_ROUNDS:
            self._train(penalty)
            self._prune(self._sample())
            self._train(max(self.least_penalty, _RELAXATION * penalty))
            self.judge.consider(Checkpoint(self.parameters, self.progress, self.epoch))
            n_units = self.parameters.topology.n_units - self._is_bare()
            n_undone += n_units <= most_units
            most_units = max(most_units, n_units)
            if (proposal := self._propose(self._sample(), penalty)) is None:
                return
            was_bare, self.has_grown = self._is_bare(), True
            self.parameters = _surgery.insert(self.parameters, *proposal[1:])
            if was_bare:
                self.parameters = _surgery.prune(self.parameters, 0)

    def _is_bare(self) -> bool:
        return self.parameters.topology.n_units == 1 and not self.parameters.weights.any()

    def _train(self, penalty: float) -> None:
        self.n_rounds += 1
        if self._is_bare():
            return
        parameters = self.parameters
        settings = replace(self.settings(parameters.topology.state_bits), l1_penalty=penalty)
        _training.check_size(parameters.topology, parameters.n_features, parameters.dtype, settings)
        seed = derive_seed(self.seed, GROWTH, self.n_rounds)
        start = Progress(seed, 0, self.progress.n_rows_seen, self.progress.feature_means)
        training = _training.Training(parameters, start, self.rows, settings, self.model.n_jobs)
        training.run(range(settings.n_epochs), settings.schedule)
        self.parameters, self.progress = training.parameters(), training.progress()
        self.epoch += settings.n_epochs

    def _sample(self) -> np.ndarray:
        parameters, n_jobs = self.parameters, self.model.n_jobs
        seed = derive_seed(self.seed, GROWTH, self.n_rounds, 1)
        if parameters.topology.state_bits <= _states.MOST_STATE_BITS:
            samples = _states.draw_exactly(parameters, 2 * self.n_probes, seed, n_jobs, False)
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
            weights, hidden_bias = (
                self.parameters.weights.copy(),
                self.parameters.hidden_bias.copy(),
            )
            weights[unit], hidden_bias[unit] = 0, mean_score
            self.parameters = replace(self.parameters, weights=weights, hidden_bias=hidden_bias)
            if len(weights) == 1:
                return
            self.parameters = _surgery.prune(self.parameters, unit)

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
        depths = _surgery.unit_depths(topology)[ends % topology.n_units]
        most_bits = _states.MOST_STATE_BITS if self.model.method == "exact" else math.inf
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
