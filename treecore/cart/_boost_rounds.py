"""The rounds of boosting with the log-loss, on a table that is ranked once.

A row with label y = ±1 and score H weighs sigmoid(-y H). A tree grown on these weights outputs the
log-odds h of each leaf. With ψ* the largest |h|, its edge is e = Σ w y h / (ψ* Σ w), and it is
added with the leveraging coefficient α = log((1 + e) / (1 - e)) / ψ*.

With more than two classes a round grows a tree for each class in turn. While the other scores are
held, the softmax loss is the two-class loss of H = score - logsumexp(others), so the same step
applies and the loss still never rises.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from treecore._core.tables import Matrix
from treecore._core.targets import scale_weights
from treecore._ext._runtime import Monitor
from treecore._ext.cart._cart import add_by_leaf, derive_seed, log_add, weigh_rows
from treecore.cart._training import Training
from treecore.tree import Tree, arrays_of, sum_values, with_values

# The log-odds of a pure node without smoothing.
_LARGEST_SCORE = 100.0
_LARGEST_EDGE = 1 - 1e-12
# Less than this is what rounding leaves of an edge of 0.
_NO_EDGE = 1e-14
# The training rows are as good as certain. More rounds would only inflate the scores.
_NO_LOSS = 1e-8
# No row may drop out of a tree, or slow it down with subnormal numbers.
_LARGEST_MARGIN = 300.0
_LEAST_WEIGHT = 1e-150


@dataclass(frozen=True)
class Step:
    """A tree of class fractions, the log-odds of its nodes, and how it joins the model."""

    tree: Tree
    scores: np.ndarray
    edge: float
    confidence: float
    leverage: float
    # The mean probability of the wrong side, before this step.
    residual: float

    def tree_of_scores(self) -> Tree:
        """The same tree, with what it adds to the model's score as its values."""
        return with_values(self.tree, self.leverage * self.scores)


def leverage(weights: np.ndarray, scores: np.ndarray) -> tuple[float, float, float]:
    """e, ψ* and α, from the (leaves, 2) weights of the two classes and the leaves' scores."""
    confidence = float(abs(scores).max())
    if confidence <= _NO_EDGE:
        return 0.0, confidence, 0.0
    gain = ((weights[:, 1] - weights[:, 0]) * scores).sum() / weights.sum()
    edge = float(np.clip(gain / confidence, 0, _LARGEST_EDGE))
    return edge, confidence, 2 * float(np.arctanh(edge)) / confidence


def log_odds(weights: np.ndarray, smoothing: float) -> np.ndarray:
    with np.errstate(divide="ignore"):
        logs = np.log(weights + smoothing)
    return (logs[:, 1] - logs[:, 0]).clip(-_LARGEST_SCORE, _LARGEST_SCORE)


def as_logits(raw: np.ndarray, n_classes: int) -> np.ndarray:
    """A score for each class, from scores of shape (rows, trees in a round)."""
    return np.hstack([np.zeros_like(raw), raw]) if n_classes == 2 else raw


class HeldOut:
    """Validation rows, and their scores so far."""

    def __init__(
        self, X: Matrix, codes: np.ndarray, weights: np.ndarray | None, n_classes: int
    ) -> None:
        self._X, self._codes, self._n_classes = X, codes, n_classes
        self._weights = scale_weights(weights)[0]
        self._raw: np.ndarray | float = 0.0
        self.n_rows = len(codes)

    def loss_after(self, trees: list[Tree], n_threads: int) -> float:
        """The mean log-loss once a round's trees of scores are added."""
        offsets = np.arange(len(trees), dtype=np.int32)
        self._raw = self._raw + sum_values(trees, self._X, len(trees), n_threads, offsets)
        logs = special.log_softmax(as_logits(self._raw, self._n_classes), axis=1)
        return float(np.average(0 - logs[np.arange(self.n_rows), self._codes], 0, self._weights))


class Rounds:
    """Takes over ``training``, whose targets become "is of the class in turn" for each tree."""

    def __init__(self, training: Training, smoothing: float, learning_rate: float) -> None:
        self._training, self._smoothing, self._learning_rate = training, smoothing, learning_rate
        self._codes, self._n_classes = training.targets[0], training.n_classes
        self.width = training.n_classes if training.n_classes > 2 else 1
        training.targets, training.n_classes = np.empty_like(training.targets), 2
        self._given = scale_weights(training.weights)[0]
        self._total = training.n_rows if self._given is None else self._given.sum()
        # Smoothing counts in rows. Weights above 1 are repeats, and tiny ones are no less evidence.
        total = 0 if training.weights is None else training.weights.sum()
        self._n_rows = float(max(total, training.n_rows))

    def run(
        self, n_rounds: int, seed: int, n_threads: int, monitor: Monitor
    ) -> Iterator[tuple[list[Step], float]]:
        """Each round's steps and loss. They end when no tree has an edge, or no loss is left."""
        training = self._training
        self._grower = training.grower(training.rank(n_threads, monitor), n_threads, reusable=True)
        self._monitor = monitor
        raw = np.zeros((self.width, training.n_rows))
        rows = np.arange(training.n_rows if self.width > 1 else 0)
        if self.width == 1:
            labels = self._aim_at(1)
            weights = weigh_rows(raw[0], labels, _LARGEST_MARGIN)[0]
        for index in range(n_rounds):
            seeds = [derive_seed(seed, index * self.width + k) for k in range(self.width)]
            if self.width == 1:
                steps = [self._step(weights, raw[0], seeds[0])]
                # One exponential serves both this round's loss and the next one's weights.
                weights, losses = weigh_rows(raw[0], labels, _LARGEST_MARGIN)
            else:
                steps = []
                for code, others in enumerate(self._other_classes(raw)):
                    weights = weigh_rows(raw[code] - others, self._aim_at(code), _LARGEST_MARGIN)[0]
                    steps.append(self._step(weights, raw[code], seeds[code]))
                losses = log_add(others, raw[-1]) - raw[self._codes, rows]
            stuck = all(step.edge <= _NO_EDGE for step in steps)
            if not stuck or index == 0:
                yield steps, self._mean_loss(losses)
            if all(step.edge == _LARGEST_EDGE or step.residual < _NO_LOSS for step in steps):
                return
            if stuck and not training.is_random:
                return

    def _mean_loss(self, losses: np.ndarray) -> float:
        if self._n_classes == 1:
            return 0.0
        if self._given is not None:
            losses *= self._given
        return max(float(losses.sum() / self._total), 0.0)

    def _other_classes(self, raw: np.ndarray) -> Iterator[np.ndarray]:
        """For each class, the logsumexp of the other scores as they are when its turn comes."""
        later = list(itertools.accumulate(raw[:0:-1], log_add))[::-1]
        yield later[0]
        earlier = raw[0]
        for column in range(1, self.width - 1):
            yield log_add(earlier, later[column])
            earlier = log_add(earlier, raw[column])
        yield earlier

    def _aim_at(self, code: int) -> np.ndarray:
        """Make this class the target of the next trees, and return those labels."""
        labels = self._training.targets[0]
        labels[:] = self._codes == code
        return labels

    def _step(self, weights: np.ndarray, raw: np.ndarray, seed: int) -> Step:
        """Grow a tree for the target, and add it to ``raw``. ``weights`` is overwritten."""
        training = self._training
        if self._given is not None:
            weights *= self._given
        total = weights.sum()
        residual = float(total / self._total)
        weights *= self._n_rows / total
        np.maximum(weights, _LEAST_WEIGHT, out=weights)
        tree = training.grow(self._grower, weights, seed, self._monitor, residual)

        arrays = arrays_of(tree)
        class_weights = arrays.node_values() * arrays.node_weights()[:, None]
        scores = log_odds(class_weights, self._smoothing)
        is_leaf = ~arrays.is_inner()
        edge, confidence, alpha = leverage(class_weights[is_leaf], scores[is_leaf])
        alpha *= self._learning_rate
        sizes = arrays.leaf_sizes().astype(np.int64)
        add_by_leaf(self._grower, sizes, alpha * scores[is_leaf], raw)
        return Step(tree, scores, edge, confidence, alpha, residual)
