"""Growing one Reconstruction Tree, level by level.

Histograms of all D gradients would cost rows x features x D. So cuts are ranked on a sketch, the
gradients' coordinates along their few main directions, and only a shortlist is scored exactly, at
rows x D for each. Leaf values always come from the full gradients.
"""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import expit, logit

from treecore._core.tables import Bins
from treecore._ext._runtime import Monitor, aligned_zeros
from treecore._ext.woods._reconstruction import (
    BLOCK,
    LEAST_CURVATURE,
    BinnedTable,
    project,
    sum_masked,
    take_step,
)

# The histograms that one pass over a feature fills should stay in cache.
_BINS_AT_ONCE = 2048
_SKETCHED_ROWS, _POWER_ITERATIONS = 512, 2
# Two sums of the same terms can differ by this share, which is then no gain.
_ROUNDING = 1e-12
_SUMS_AT_ONCE = 2**21


@dataclass(frozen=True)
class Loss:
    """A prediction is ``intercept + scale * (sum of steps)``, through the logistic for log-loss.

    One scale serves all columns: the objective stays the plain squared loss, and the penalties
    mean the same in any unit.
    """

    is_log: bool
    intercept: np.ndarray
    scale: float = 1.0

    @classmethod
    def suited_to(cls, targets: np.ndarray, is_log: bool) -> "Loss":
        known = ~np.isnan(targets)
        counts = known.sum(axis=0)
        if is_log:
            ones = targets.sum(axis=0, dtype=np.float64, where=known)
            return cls(True, logit((ones + 1) / (counts + 2)))
        with np.errstate(under="ignore"):
            # Measured from a value of its own, a constant column has no spread at all.
            first_known = targets[known.argmax(axis=0), np.arange(len(counts))]
            origin = np.nan_to_num(first_known).astype(float)
            spread = np.where(known, targets - origin, 0)
            mean = spread.sum(axis=0) / np.maximum(counts, 1)
            np.subtract(spread, mean, out=spread, where=known)
            largest = max(spread.max(), -spread.min())
            if largest == 0:
                return cls(False, origin + mean)
            spread /= largest
            scale = largest * np.sqrt(np.square(spread, out=spread).sum() / counts.sum())
        return cls(False, origin + mean, float(scale or largest))

    def predictions(self, scores: np.ndarray) -> np.ndarray:
        """From the summed values of the trees, in place."""
        scores += self.intercept
        return expit(scores, out=scores) if self.is_log else scores

    def total(self, scores: np.ndarray, targets: np.ndarray) -> float:
        """From the summed values of the trees. Missing targets have no loss."""
        scores = scores + self.intercept
        with np.errstate(under="ignore"):
            if self.is_log:
                return float(np.nansum(np.logaddexp(0, scores) - targets * scores))
            return float(np.nansum((scores - targets) ** 2) / 2)


def to_blocks(matrix: np.ndarray, filler: float) -> np.ndarray:
    """(rows, columns) as (blocks, rows, BLOCK), in float64."""
    n_rows, n_columns = matrix.shape
    blocks = new_blocks(-(-n_columns // BLOCK), n_rows)
    blocks[-1] = filler
    for index, block in enumerate(blocks):
        part = matrix[:, index * BLOCK : (index + 1) * BLOCK]
        block[:, : part.shape[1]] = part
    return blocks


def from_blocks(blocks: np.ndarray) -> np.ndarray:
    return blocks.transpose(1, 0, 2).reshape(blocks.shape[1], -1)


def new_blocks(n_blocks: int, n_rows: int) -> np.ndarray:
    return aligned_zeros((n_blocks, n_rows, BLOCK), np.float64)


class Residuals:
    """Columns that only fill up a block are missing in every row, so they never count."""

    def __init__(self, targets: np.ndarray, loss: Loss, n_threads: int, monitor: Monitor) -> None:
        self.n_rows, self.n_outputs = targets.shape
        self.loss, self._n_threads, self._monitor = loss, n_threads, monitor
        self._targets = to_blocks(targets, np.nan)
        n_blocks = len(self._targets)
        self._scores, self.gradients, self.curvatures = (
            new_blocks(n_blocks, self.n_rows) for _ in range(3)
        )
        self._losses = np.zeros((n_blocks, BLOCK))
        start = to_blocks(loss.intercept[None], 0)
        if not loss.is_log:
            self._targets -= start
            self._targets /= loss.scale
            start[:] = 0
        self.add(np.zeros(self.n_rows, np.int32), start)

    def add(self, node: np.ndarray, steps: np.ndarray, l1_penalty: float | None = None) -> None:
        """Add each row's node's steps. Given a penalty, they first shrink until they do no harm."""
        take_step(
            self._targets,
            self._scores,
            node,
            steps,
            self.loss.is_log,
            l1_penalty or 0,
            l1_penalty is not None,
            self.gradients,
            self.curvatures,
            self._losses,
            self._n_threads,
            self._monitor,
        )
        self._monitor.check()

    @property
    def total(self) -> float:
        """The summed loss, in units of the scale's square."""
        return float(self._losses.sum())


@dataclass(frozen=True)
class Rules:
    is_newton: bool
    l2_penalty: float
    max_depth: int
    min_samples_leaf: int
    sketch_size: int | None
    n_candidates: int

    def score(self, sums: np.ndarray, l1_penalty: float) -> np.ndarray:
        """From G and H, as (..., 2, blocks, BLOCK)."""
        excess = np.maximum(np.abs(sums[..., 0, :, :]) - l1_penalty, 0)
        if self.is_newton:
            excess *= excess / (2 * self.curvature(sums[..., 1, :, :]))
        return excess.sum(axis=(-2, -1))

    def curvature(self, summed: np.ndarray) -> np.ndarray:
        return np.maximum(summed + self.l2_penalty, LEAST_CURVATURE)


@dataclass
class Node:
    """Its rows are ``order[start : start + size]``, and ``sums`` are their G and H.

    ``feature`` is one of the `Bins`, not a column of the table.
    """

    start: int
    size: int
    sums: np.ndarray
    children: tuple[int, int] = (-1, -1)
    feature: int = 0
    threshold: float = 0.0
    missing_go_to_left: bool = False
    gain: float = 0.0


@dataclass
class Grower:
    bins: Bins
    residuals: Residuals
    rules: Rules
    generator: np.random.Generator
    n_threads: int
    monitor: Monitor
    order: np.ndarray = field(init=False)
    _root_sums: np.ndarray = field(init=False)
    _sketch: np.ndarray | None = field(init=False)

    def __post_init__(self) -> None:
        usual, unusual = np.empty(len(self.bins.codes), np.int32), []
        for feature, codes in enumerate(self.bins.codes):
            self.monitor.check()
            usual[feature] = commonest = int(np.bincount(codes).argmax())
            unusual.append(np.flatnonzero(codes != commonest).astype(np.int32))
        n_bins = np.array([len(edges) for edges in self.bins.edges], np.int32)
        starts = np.cumsum([0, *map(len, unusual)], dtype=np.int64)
        self._most_cuts = 2 * int(n_bins.max())
        self._nodes_at_once = _BINS_AT_ONCE // (int(n_bins.max()) + 1)
        index = usual, np.concatenate(unusual), starts
        self._table = BinnedTable(
            self.bins.codes, n_bins, *index, self._nodes_at_once, self.n_threads
        )

    def prepare(self) -> None:
        """Take in the residuals as they are now."""
        n_rows = self.residuals.n_rows
        self.order = np.arange(n_rows, dtype=np.int32)
        mask = np.packbits(np.arange(-(-n_rows // 64) * 64) < n_rows, bitorder="little")
        words = mask.view("<u8").astype(np.uint64)[:, None]
        self._root_sums = self._sum(np.zeros(1, np.int64), words, np.array([0, len(words)]))[0, 0]
        size = self.rules.sketch_size
        self._sketch = self._draw_sketch(size) if size and size < self.residuals.n_outputs else None

    def grow(self, l1_penalty: float) -> list[Node]:
        """The nodes, breadth first."""
        rules, n_rows = self.rules, self.residuals.n_rows
        nodes, first = [Node(0, n_rows, self._root_sums)], 0
        per_node = self._root_sums.size * (1 if self._sketch is None else rules.n_candidates)
        at_once = max(1, min(self._nodes_at_once, _SUMS_AT_ONCE // per_node))
        for _ in range(rules.max_depth):
            level = [node for node in nodes[first:] if node.size >= 2 * rules.min_samples_leaf]
            first = len(nodes)
            if not level:
                break
            for start in range(0, len(level), at_once):
                self.monitor.check()
                self._split(level[start : start + at_once], nodes, l1_penalty)
        return nodes

    def rows_of(self, node: Node) -> np.ndarray:
        return self.order[node.start : node.start + node.size]

    def _draw_sketch(self, size: int) -> np.ndarray:
        gradients, n_rows = self.residuals.gradients, self.residuals.n_rows
        rows = self.generator.choice(n_rows, min(n_rows, _SKETCHED_ROWS), replace=False)
        # Newton's score divides by H, for which the root's stands in.
        weights = np.ones(gradients.shape[0] * BLOCK)
        if self.rules.is_newton:
            weights = self.rules.curvature(self._root_sums[1]).ravel() ** -0.5
        sample = (from_blocks(gradients[:, np.sort(rows)]) * weights).astype(np.float32)
        sample /= np.abs(sample).max() or 1
        basis = self.generator.standard_normal((len(weights), size), np.float32)
        for _ in range(_POWER_ITERATIONS):
            basis = np.linalg.qr(sample.T @ (sample @ basis))[0]
        planes = to_blocks(basis * weights[:, None], 0)
        sketch = new_blocks(len(planes), n_rows)
        by_block = planes.reshape(len(planes), -1, BLOCK, BLOCK)
        project(gradients, by_block, sketch, self.n_threads, self.monitor)
        return sketch

    def _sum(self, starts: np.ndarray, masks: np.ndarray, word_starts: np.ndarray) -> np.ndarray:
        """G and H under each mask, as (nodes, masks, 2, blocks, BLOCK)."""
        derivatives = self.residuals.gradients, self.residuals.curvatures
        sums = sum_masked(
            *derivatives, self.order, starts, masks, word_starts, self.n_threads, self.monitor
        )
        return np.ascontiguousarray(sums.transpose(0, 2, 3, 1, 4))

    def _shortlist(
        self, batch: list[Node], sizes: np.ndarray, l1_penalty: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Features, cuts and whether they are allowed, each as (nodes, candidates).

        A feature's neighbouring cuts are nearly the same split, so it gets no more than its share.
        """
        rules, sketch, n_features = self.rules, self._sketch, len(self.bins.edges)
        slots = np.full(self.residuals.n_rows, -1, np.int32)
        for slot, node in enumerate(batch):
            slots[self.rows_of(node)] = slot
        curvatures: np.ndarray | None
        if sketch is None:
            gradients, curvatures = self.residuals.gradients, self.residuals.curvatures
            n_wanted, totals = 1, np.array([node.sums for node in batch])
        else:
            gradients, curvatures, n_wanted = sketch, None, rules.n_candidates
            totals = np.zeros((len(batch), 2, len(sketch), BLOCK))
            totals[:, 0] = [np.einsum("pij->pj", sketch.take(self.rows_of(n), 1)) for n in batch]
        n_kept = min(-(-n_wanted // n_features), self._most_cuts)
        scores, cuts = self._table.best_cuts(
            slots,
            sizes,
            gradients,
            curvatures,
            totals,
            is_newton=rules.is_newton,
            l1_penalty=l1_penalty,
            l2_penalty=rules.l2_penalty,
            min_samples_leaf=rules.min_samples_leaf,
            n_kept=n_kept,
            monitor=self.monitor,
        )
        scores, cuts = scores.reshape(len(batch), -1), cuts.reshape(len(batch), -1)
        picked = np.sort(np.argsort(-scores, axis=1, kind="stable")[:, :n_wanted], axis=1)
        is_allowed = np.take_along_axis(scores, picked, 1) > -np.inf
        return (picked // n_kept).astype(np.int32), np.take_along_axis(cuts, picked, 1), is_allowed

    def _split(self, batch: list[Node], nodes: list[Node], l1_penalty: float) -> None:
        table, rules = self._table, self.rules
        starts, sizes = np.array([(node.start, node.size) for node in batch], np.int64).T.copy()
        features, cuts, is_allowed = self._shortlist(batch, sizes, l1_penalty)
        word_starts = np.append(0, np.cumsum(-(-sizes // 64)))
        masks, is_left = table.mark_smaller_sides(
            self.order, starts, sizes, word_starts, features, cuts, self.monitor
        )
        self.monitor.check()
        for slot, smaller in enumerate(self._sum(starts, masks, word_starts)):
            node = batch[slot]
            larger = node.sums - smaller
            scores = rules.score(smaller, l1_penalty) + rules.score(larger, l1_penalty)
            best = np.where(is_allowed[slot], scores, -np.inf).argmax()
            gain = scores[best] - rules.score(node.sums, l1_penalty)
            if not (is_allowed[slot, best] and gain > _ROUNDING * scores[best]):
                continue
            feature, cut = int(features[slot, best]), int(cuts[slot, best])
            n_left, n_missing = table.partition(self.rows_of(node), feature, cut)
            left, right = (smaller, larger) if is_left[slot, best] else (larger, smaller)
            node.children, node.gain = (len(nodes), len(nodes) + 1), gain
            node.feature, node.threshold = feature, self.bins.edges[feature][cut // 2]
            node.missing_go_to_left = bool(cut % 2) if n_missing else 2 * n_left >= node.size
            nodes.append(Node(node.start, n_left, left[best].copy()))
            nodes.append(Node(node.start + n_left, node.size - n_left, right[best].copy()))
