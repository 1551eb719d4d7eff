"""Where training starts: from nearly independent bits, or from clusters of the rows.

From small random weights, all the units of a tree first learn the same direction. Most paths then
lose every row, and a path without rows gets no gradient. So the clustered start builds the forest
one level at a time. Each tree in turn splits its clusters by what the forest so far leaves
unexplained, and a short run of training then fits the trees to each other.
"""

from typing import Any

import numpy as np

from treecore._core.jobs import Bar
from treecore._core.memory import blocks
from treecore._core.options import check_choice, is_auto
from treecore._core.threads import one_blas_thread
from treecore._ext.woods._boltzmann import Rows, count_states
from treecore.woods._seeds import CLUSTERS, WEIGHTS, derive_seed, generator_for
from treecore.woods.boltzmann._inference import Inference, draw_probe, take_rows, values_of
from treecore.woods.boltzmann._parameters import Parameters, Progress
from treecore.woods.boltzmann._settings import Settings
from treecore.woods.boltzmann._skeleton import Skeleton, fold, unfold
from treecore.woods.boltzmann._splits import sigmoid, split_clusters
from treecore.woods.boltzmann._topology import Topology
from treecore.woods.boltzmann._training import Training

_INITIAL_WEIGHT_SCALE = 0.01
# Starting values are made in pieces of this many cells, between which Ctrl-C is seen.
_CELLS_AT_ONCE = 2**22
_CLUSTERS_AT_ONCE = 64
_FEWEST_ROWS_TO_SPLIT = 2
# Trees are split one after another, so the start of many would cost more than a short run. A few
# have the most to lose without it.
_EPOCHS_PER_TREE, _FEW_TREES = 2, 2
# Only a lopsided tree has more levels with rows in them, and then they are many.
_MOST_TRAINED_LEVELS = 12


def dtype_for(rows: Rows) -> Any:
    return np.float32 if rows.array.dtype == np.float32 else np.float64


def read_init(model: Any) -> str:
    return check_choice("init", model.init, ("auto", "clusters", "random"))


def starts_from_clusters(model: Any, topology: Topology, n_epochs: int) -> bool:
    if (init := read_init(model)) != "auto":
        return init == "clusters"
    enough_epochs = _EPOCHS_PER_TREE * (topology.n_trees - _FEW_TREES)
    is_long = is_auto(model.n_epochs) or n_epochs >= enough_epochs
    return is_long and n_epochs > 1 and topology.n_units > topology.n_trees


def initialise(topology: Topology, rows: Rows, seed: int) -> tuple[Parameters, Progress]:
    """Nearly independent bits, with the smoothed means of these rows."""
    (n_rows, n_features), dtype = rows.array.shape, dtype_for(rows)
    step = max(1, _CELLS_AT_ONCE // n_features)
    ones = np.zeros(n_features)
    for part in blocks(n_rows, step):
        ones += values_of(take_rows(rows, part)).sum(axis=0, dtype=np.float64)
    visible_bias = np.log((ones + 1) / (n_rows - ones + 1)).astype(dtype)

    generator = generator_for(seed, WEIGHTS)
    weights = np.empty((topology.n_units, n_features), dtype)
    for part in blocks(len(weights), step):
        block = weights[part]
        np.multiply(generator.standard_normal(block.shape), _INITIAL_WEIGHT_SCALE, out=block)
    parameters = Parameters(topology, weights, np.zeros(len(weights), dtype), visible_bias)
    return parameters, Progress(seed, 0, 0, np.zeros(n_features, dtype))


def initialise_from_clusters(
    topology: Topology, rows: Rows, seed: int, n_jobs: Any, verbose: bool
) -> tuple[Parameters, Progress]:
    """A forest whose clusters share out a sample of these rows."""
    skeleton, generator = Skeleton(topology), generator_for(seed, CLUSTERS)
    plain, progress = initialise(skeleton.forest, rows, seed)
    X = draw_probe(rows, plain, generator)
    growing = _Levels(skeleton, unfold(plain), X, generator, n_jobs)
    n_levels = int(skeleton.forest.depths.max()) + 1
    with Bar(verbose, n_levels, "clusters", "level") as bar, np.errstate(under="ignore"):
        for depth in range(n_levels):
            if not growing.split(depth):
                break
            if depth + 1 < min(n_levels, _MOST_TRAINED_LEVELS):
                growing.train(depth, derive_seed(seed, CLUSTERS, depth))
            bar.advance()
    return skeleton.parameters(growing.scores, plain.dtype), progress


class _Levels:
    """The scores of a skeleton, of which only the levels that have been split count so far."""

    def __init__(
        self,
        skeleton: Skeleton,
        scores: np.ndarray,
        X: np.ndarray,
        generator: np.random.Generator,
        n_jobs: Any,
    ) -> None:
        self.skeleton, self.X, self.generator, self.n_jobs = skeleton, X, generator, n_jobs
        self.strands, self.n_states = skeleton.strands(), count_states(skeleton.forest.owner)
        # A node that is never split halves its cluster, and leaves the density as it was.
        self.scores = scores
        self.scores[:-1, -1] = -np.log(2)

    def split(self, depth: int) -> bool:
        """Give the units of this depth their scores. False if none of them has the rows for it."""
        forest, X = self.skeleton.forest, self.X
        units = np.flatnonzero(forest.depths == depth)
        if depth == 0:
            logits = np.tile(self.scores[-1, :-1], (len(X), 1))
        else:
            above, outcomes = self._top(depth - 1)
            inference = Inference(above, self.n_jobs, False)
            logits = inference.visible_logits(Rows(X))
        has_split = False
        for block in self._blocks(units):
            if depth == 0:
                shares = np.ones((len(X), 1), X.dtype)
            else:
                owners = np.searchsorted(outcomes, forest.owner[block]).astype(np.int32)
                shares = inference.outcome_probabilities(Rows(X), owners)
            has_rows = shares.sum(axis=0) >= _FEWEST_ROWS_TO_SPLIT
            if has_rows.any():
                self._split_block(block[has_rows], shares[:, has_rows], logits)
                has_split = True
        return has_split

    def train(self, depth: int, seed: int) -> None:
        parameters, outcomes = self._top(depth)
        settings = Settings.between_levels(self.X.shape, parameters.topology.state_bits)
        progress = Progress(seed, 0, 0, np.zeros(parameters.n_features, parameters.dtype))
        training = Training(parameters, progress, Rows(self.X), settings, self.n_jobs)
        training.run(range(settings.n_epochs), settings.schedule)
        self.scores[outcomes] = unfold(training.checkpoint(0).parameters)

    def _top(self, depth: int) -> tuple[Parameters, np.ndarray]:
        topology, outcomes = self.skeleton.top(depth)
        return fold(topology, self.scores[outcomes], self.X.dtype), outcomes

    def _blocks(self, units: np.ndarray) -> list[np.ndarray]:
        """Units that share no rows, and so can be split side by side."""
        units = units[np.argsort(self.strands[units], kind="stable")]
        return [
            strand[part]
            for strand in np.split(units, np.flatnonzero(np.diff(self.strands[units])) + 1)
            for part in blocks(len(strand), _CLUSTERS_AT_ONCE)
        ]

    def _split_block(self, units: np.ndarray, shares: np.ndarray, logits: np.ndarray) -> None:
        """Also adds to ``logits`` what the splits explain, for the blocks that follow."""
        with one_blas_thread():
            splits = split_clusters(self.X, self.X - sigmoid(logits), shares, self.generator)
            logits += np.tensordot(splits.shares, splits.weights, ([0, 2], [0, 1]))
        # In a lopsided tree, the side with more rows goes where there are more clusters.
        outcomes = np.stack([units, self.skeleton.forest.n_units + units])
        sizes, room = splits.shares.sum(axis=1), self.n_states[outcomes]
        is_crossed = np.where(sizes[0] > sizes[1], room[0] < room[1], room[0] > room[1])
        outcomes = np.where(is_crossed, outcomes[::-1], outcomes)
        self.scores[outcomes, :-1], self.scores[outcomes, -1] = splits.weights, splits.bias
