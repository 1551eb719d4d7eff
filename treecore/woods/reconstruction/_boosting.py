"""The rounds of Reconstruction Trees: grow a tree, fit its leaves, and decide whether to go on."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from treecore._core.jobs import Bar, Job
from treecore._core.memory import check_memory
from treecore._core.options import check_choice, check_flag, check_int, check_real
from treecore._core.tables import MOST_BINS, VALUE, Bins, Matrix, Schema
from treecore._core.training import History, Report, read_patience, train
from treecore._ext._runtime import Monitor
from treecore._ext.woods._reconstruction import BLOCK
from treecore.tree import Tree, with_values
from treecore.woods._seeds import SKETCH, generator_for
from treecore.woods.reconstruction._growing import Grower, Loss, Node, Residuals, Rules, from_blocks

HISTORY = ("n_trees", "train", "objective", "l1_penalty", "validation")
_MOST_COUNT = 2**31 - 1
_PENALTY_DECAY = 0.9
# Shortened steps bring a gradient ever nearer to the penalty but never under it, so some root can
# nearly always be split. A tree that gains less than these shares of the loss counts as none.
_SLOW, _STALLED = 1e-3, 1e-7
# Where the curvature is nearly 0, Newton's step on log-loss is far too long.
_LARGEST_LOGIT_STEP = 2.0


class Sample(NamedTuple):
    """What trees split on, and the dense matrix that they reconstruct."""

    X: Matrix
    schema: Schema
    targets: np.ndarray


class Round(NamedTuple):
    nodes: list[Node]
    steps: np.ndarray
    l1_penalty: float


class Boosted(NamedTuple):
    trees: list[Tree]
    gains: np.ndarray
    history: History


@dataclass(frozen=True)
class Booster:
    rules: Rules
    n_trees: int
    learning_rate: float
    l1_penalty: float
    min_l1_penalty: float
    max_bins: int
    patience: float
    n_jobs: Any
    verbose: bool

    @classmethod
    def of(cls, model: Any) -> "Booster":
        l1 = check_real("l1_penalty", model.l1_penalty, 0)
        least, size = model.min_l1_penalty, model.sketch_size
        if least is not None:
            least = check_real("min_l1_penalty", least, 0, l1, above=True, alternatives="None")
        if size is not None:
            size = check_int("sketch_size", size, 1, alternatives="None")
        rules = Rules(
            is_newton=check_choice("rule", model.rule, ("newton", "steepest")) == "newton",
            l2_penalty=check_real("l2_penalty", model.l2_penalty, 0),
            max_depth=check_int("max_depth", model.max_depth, 1),
            min_samples_leaf=check_int("min_samples_leaf", model.min_samples_leaf, 1),
            sketch_size=size,
            n_candidates=check_int("n_candidates", model.n_candidates, 1, _MOST_COUNT),
        )
        return cls(
            rules,
            n_trees=check_int("n_trees", model.n_trees, 1, _MOST_COUNT),
            learning_rate=check_real("learning_rate", model.learning_rate, 0, 2, above=True),
            l1_penalty=l1,
            min_l1_penalty=l1 if least is None else least,
            max_bins=check_int("max_bins", model.max_bins, 2, MOST_BINS),
            patience=read_patience(model),
            n_jobs=model.n_jobs,
            verbose=check_flag("verbose", model.verbose),
        )

    def check_size(self, n_rows: int, n_features: int, n_outputs: int) -> None:
        width = n_outputs + 2 * BLOCK
        n_candidates = min(self.rules.n_candidates, 2 * self.max_bins * n_features)
        check_memory(
            n_rows * (9 * n_features + 48 * width + n_candidates / 8) + 100 * n_candidates * width,
            f"Reconstructing {n_rows:,} x {n_outputs:,} values from {n_features:,} features",
            "Pass fewer rows or columns, or lower n_candidates.",
        )

    def run(self, sample: Sample, held: Sample | None, loss: Loss, seed: int) -> Boosted:
        n_rows, n_features = sample.X.shape
        level_work = 2.0 * n_rows * (n_features + sample.targets.shape[1])

        def task(n_threads: int, monitor: Monitor) -> Boosted:
            bins = Bins.learn(sample.X, sample.schema, self.max_bins, monitor.check)
            residuals = Residuals(sample.targets, loss, n_threads, monitor)
            generator = generator_for(seed, SKETCH)
            grower = Grower(bins, residuals, self.rules, generator, n_threads, monitor)
            with np.errstate(under="ignore"):
                return self._boost(grower, sample.schema, held)

        work = self.n_trees * (4 * level_work + 1e6)
        job = Job(work, self.n_jobs, step=level_work / 4, blas=True)
        return job.run(task, Bar(self.verbose, self.n_trees, "trees", "tree"))

    def _rounds(self, grower: Grower) -> Iterator[Round]:
        """Each tree, after it has moved the residuals."""
        residuals, l1 = grower.residuals, self.l1_penalty
        for index in range(self.n_trees):
            grower.prepare()
            nodes = grower.grow(l1)
            while len(nodes) == 1 and l1 > self.min_l1_penalty:
                l1 = max(self.min_l1_penalty, _PENALTY_DECAY * l1)
                nodes = grower.grow(l1)
            # A model keeps one tree even if it cannot split, so that its code has a column.
            if len(nodes) == 1 and index:
                return
            before = residuals.total
            steps = self._fit_leaves(grower, nodes, l1)
            grower.monitor.advance(1)
            yield Round(nodes, steps, l1)
            decrease = before - residuals.total - l1 * np.abs(steps).sum()
            if l1 > self.min_l1_penalty and decrease <= _SLOW * before:
                l1 = max(self.min_l1_penalty, _PENALTY_DECAY * l1)
            elif decrease <= _STALLED * before:
                return

    def _boost(self, grower: Grower, schema: Schema, held: Sample | None) -> Boosted:
        residuals, bins = grower.residuals, grower.bins
        scale = residuals.loss.scale
        if held is not None:
            watched = Residuals(held.targets, residuals.loss, grower.n_threads, grower.monitor)
        trees: list[Tree] = []
        splits: list[list[tuple[int, float]]] = []

        def reports() -> Iterator[Report]:
            size = 0.0
            for nodes, steps, l1 in self._rounds(grower):
                values = scale * from_blocks(steps)[:, : residuals.n_outputs]
                trees.append(_build_tree(nodes, values, bins, schema))
                splits.append([(bins.source[node.feature], node.gain) for node in nodes])
                size += np.abs(steps).sum()
                losses = (residuals.total + np.array([0, l1 * size])) * scale**2 / residuals.n_rows
                row = dict(zip(HISTORY, (len(trees), *losses, l1), strict=False))
                if held is not None:
                    leaves = trees[-1].source_ids[trees[-1].apply(held.X, n_jobs=1)]
                    watched.add(leaves.astype(np.int32), steps)
                    row["validation"] = watched.total * scale**2 / watched.n_rows
                yield Report(row, None if held is None else watched.total)

        _, n_kept, history = train(reports(), lambda: None, self.patience)
        gains = np.zeros(schema.n_columns)
        for feature, gain in (split for tree in splits[:n_kept] for split in tree):
            gains[feature] += gain
        return Boosted(trees[:n_kept], gains, history)

    def _fit_leaves(self, grower: Grower, nodes: list[Node], l1_penalty: float) -> np.ndarray:
        """Move the residuals by the tree. Returns its steps, as (blocks, nodes, BLOCK)."""
        residuals = grower.residuals
        steps = np.zeros((len(residuals.gradients), len(nodes), BLOCK))
        node_of_row = np.zeros(residuals.n_rows, np.int32)
        for index, node in enumerate(nodes[1:], 1):
            if node.children[0] < 0:
                gradient, curvature = node.sums
                shrunk = gradient - gradient.clip(-l1_penalty, l1_penalty)
                steps[:, index] = -self.learning_rate * shrunk / self.rules.curvature(curvature)
                node_of_row[grower.rows_of(node)] = index
        if residuals.loss.is_log:
            steps.clip(-_LARGEST_LOGIT_STEP, _LARGEST_LOGIT_STEP, out=steps)
        residuals.add(node_of_row, steps, l1_penalty)
        return steps


def _build_tree(nodes: list[Node], values: np.ndarray, bins: Bins, schema: Schema) -> Tree:
    """A tree on the table's own columns, in which a cut of an indicator tests for its level."""
    parts_missing = [node.threshold == np.inf for node in nodes]
    categories = {}
    for index, node in enumerate(nodes):
        if node.children[0] >= 0 and (code := bins.code[node.feature]) != VALUE:
            every_level = np.arange(len(schema.levels[bins.source[node.feature]]))
            categories[index] = every_level if parts_missing[index] else np.array([code])
    outline = Tree(
        children_left=[node.children[0] for node in nodes],
        children_right=[node.children[1] for node in nodes],
        feature=[bins.source[node.feature] for node in nodes],
        threshold=[node.threshold for node in nodes],
        value=np.zeros(len(nodes)),
        n_features=schema.n_columns,
        missing_go_to_left=[node.missing_go_to_left for node in nodes],
        n_node_samples=[node.size for node in nodes],
        categories=categories,
        categories_go_left=parts_missing,
    )
    return with_values(outline, sparse.csr_array(values[outline.source_ids]))
