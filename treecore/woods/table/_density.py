"""The distribution of a table's levels: its likelihood, posteriors and samples, all exact."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from treecore._core.estimator import expect_array
from treecore._core.jobs import Bar, Job
from treecore._core.memory import blocks
from treecore._core.options import check_int
from treecore._core.state import Stored, stored_as
from treecore._ext._runtime import Monitor
from treecore._ext.woods._boltzmann import GAP, PANEL, Forest, Gaps, GroupStates, Rows
from treecore.woods._seeds import derive_seed
from treecore.woods.boltzmann._inference import WORTH_A_BAR, Inference, allocate
from treecore.woods.boltzmann._parameters import Parameters, is_within
from treecore.woods.boltzmann._partition import split_trees
from treecore.woods.boltzmann._topology import Topology
from treecore.woods.table._structure import Structure

MOST_STATE_BITS = 20
# Far beyond any trained parameter, and low enough for their sums to keep their precision.
_LIMIT = 1e6
_BLOCK_CELLS = 2**21


def state_work(structure: Structure) -> float:
    """About how many nanoseconds belief propagation takes for one hidden state, in float32."""
    return 0.025 * structure.table_at[-1] + 0.5 * structure.n_levels + len(structure.parent)


def open_states(
    topology: Topology, forest: Forest, structure: Structure, tables: np.ndarray, n_threads: int
) -> GroupStates:
    return GroupStates(forest, split_trees(topology)[0], n_threads, structure.pack(tables))


@stored_as("TableDensity")
@dataclass(frozen=True, eq=False)
class Density(Stored):
    """A forest of complete trees over the levels of the groups, and their tables end to end.

    All are float32, and no entry of a table is positive. Inference is in float64.
    """

    structure: Structure
    n_trees: int
    depth: int
    weights: np.ndarray
    hidden_bias: np.ndarray
    visible_bias: np.ndarray
    tables: np.ndarray

    @cached_property
    def parameters(self) -> Parameters:
        topology = Topology.complete(self.n_trees, self.depth, signed=False)
        arrays = self.weights, self.hidden_bias, self.visible_bias
        return Parameters(topology, *(array.astype(np.float64) for array in arrays))

    @cached_property
    def log_partition(self) -> float:
        return Job(self.sum_work).run(lambda n, monitor: self.open(n).log_total(monitor))

    @property
    def sum_work(self) -> float:
        """About how many nanoseconds a sum over all groups and hidden states takes."""
        return 2 * state_work(self.structure) * max(2 ** (self.n_trees * (self.depth + 1)), PANEL)

    @property
    def is_bounded(self) -> bool:
        arrays = self.weights, self.hidden_bias, self.visible_bias, self.tables
        return all(is_within(array, _LIMIT) for array in arrays)

    def open(self, n_threads: int) -> GroupStates:
        forest, tables = self.parameters.pack(np.float64), self.tables.astype(np.float64)
        return open_states(self.parameters.topology, forest, self.structure, tables, n_threads)

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        if not isinstance(structure := state["structure"], Structure):
            raise ValueError("A table's density must have a structure of groups.")
        n_trees = check_int("The number of trees", state["n_trees"], 1, MOST_STATE_BITS)
        depth = check_int("The depth", state["depth"], 0, MOST_STATE_BITS // n_trees - 1)
        n_units = n_trees * (2 ** (depth + 1) - 1)
        shapes = {
            "weights": (n_units, structure.n_levels),
            "hidden_bias": (n_units,),
            "visible_bias": (structure.n_levels,),
            "tables": (int(structure.table_at[-1]),),
        }
        arrays = [expect_array(name, state[name], np.float32, shapes[name]) for name in shapes]
        density = cls(structure, n_trees, depth, *arrays)
        if not density.is_bounded or density.tables.max(initial=0) > 0:
            raise ValueError(
                f"Parameters must be at most {_LIMIT:g} in size, and no table positive."
            )
        return density


@dataclass(frozen=True)
class TableInference:
    """Rows are C-ordered codes, in the order of the structure's columns.

    A whole row takes one pass through the trees, and one with gaps a sum over the hidden states.
    """

    density: Density
    n_jobs: Any
    verbose: bool

    def log_probabilities(self, codes: np.ndarray) -> np.ndarray:
        density, structure, out = self.density, self.density.structure, np.empty(len(codes))
        children = np.flatnonzero(structure.parent >= 0)
        for rows, levels in self._whole(codes):
            above = levels[:, structure.parent[children]] * structure.counts[children]
            entries = density.tables[structure.table_at[children] + above + levels[:, children]]
            out[rows] = entries.sum(axis=1, dtype=np.float64)
            out[rows] -= self._forest.free_energy(self._one_hot(levels))
        self._sum_states(codes, out.__setitem__, "log_totals")
        return out - density.log_partition

    def probabilities(self, codes: np.ndarray, output: str) -> np.ndarray:
        topology = self.density.parameters.topology
        out = allocate(len(codes), topology.count_outputs(output), np.float64)
        for rows, levels in self._whole(codes):
            out[rows] = self._forest.probabilities(self._one_hot(levels), output)
        outcomes = topology.outcomes(output)
        columns = slice(topology.n_units) if outcomes is None else outcomes

        def keep(rows: np.ndarray, found: np.ndarray) -> None:
            out[rows] = found[:, columns].clip(0, 1)

        self._sum_states(codes, keep, "outcomes")
        return out

    def best_clusters(self, codes: np.ndarray) -> np.ndarray:
        n_trees = self.density.n_trees
        out = allocate(len(codes), n_trees, np.int64)
        for rows, levels in self._whole(codes):
            out[rows] = self._forest.best_clusters(self._one_hot(levels))
        clusters = self.density.parameters.topology.clusters.reshape(n_trees, -1)

        def keep(rows: np.ndarray, found: np.ndarray) -> None:
            out[rows] = found[:, clusters].argmax(axis=2)

        self._sum_states(codes, keep, "outcomes")
        return out

    def marginals(self, codes: np.ndarray, keep: Callable[[np.ndarray, np.ndarray], None]) -> None:
        """Hand on blocks of the rows with gaps, and the posteriors of their groups' levels."""
        self._sum_states(codes, keep, "marginals")

    def sample(self, n_rows: int, seed: int) -> np.ndarray:
        """Independent rows: a hidden state from its marginal distribution, and then the levels."""
        structure, topology = self.density.structure, self.density.parameters.topology
        levels = allocate(n_rows, len(structure.parent), "u1")
        generator, n_units = np.random.default_rng(seed), topology.n_units
        work = self.density.sum_work + n_rows * 10 * state_work(structure)

        def task(n_threads: int, monitor: Monitor) -> None:
            states = self.density.open(n_threads)
            states.log_total(monitor)
            for rows in blocks(n_rows, max(_BLOCK_CELLS // n_units, 1)):
                monitor.check()
                hidden = np.empty((len(levels[rows]), n_units))
                states.draw(np.sort(generator.random(len(hidden))), hidden, monitor)
                stream = derive_seed(seed, rows.start)
                states.draw_levels(generator.permutation(hidden), stream, levels[rows], monitor)

        # The sum counts its outer states before the rows are drawn.
        n_outer = round(2**topology.state_bits / split_trees(topology)[1])
        bar = Bar(self.verbose and work > WORTH_A_BAR, n_outer + n_rows, "samples")
        Job(work, self.n_jobs).run(task, bar)
        return structure.split(levels)

    def work(self, codes: np.ndarray) -> float:
        """About how many nanoseconds the rows with gaps take."""
        n_gaps = np.count_nonzero(codes == GAP)
        n_rows = np.count_nonzero(codes.max(axis=1) == GAP)
        return self.density.sum_work * (0.5 * n_gaps / codes.shape[1] + 0.03 * n_rows + 1)

    @property
    def _forest(self) -> Inference:
        return Inference(self.density.parameters, self.n_jobs, False)

    def _whole(self, codes: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Blocks of the rows without gaps, and the levels of their groups."""
        rows = np.flatnonzero(codes.max(axis=1) < GAP)
        for block in blocks(len(rows), max(_BLOCK_CELLS // codes.shape[1], 1)):
            yield rows[block], self.density.structure.join(codes[rows[block]])

    def _one_hot(self, levels: np.ndarray) -> Rows:
        structure = self.density.structure
        features = (levels + structure.level_at[:-1]).astype(np.int32).ravel()
        starts = np.arange(len(levels) + 1) * levels.shape[1]
        arrays = np.ones(levels.size, np.uint8), features, starts
        return Rows(sparse.csr_array(arrays, shape=(len(levels), structure.n_levels)))

    def _sum_states(
        self, codes: np.ndarray, keep: Callable[[np.ndarray, np.ndarray], None], wanted: str
    ) -> None:
        rows = np.flatnonzero(codes.max(axis=1) == GAP)
        if not len(rows):
            return
        n_units, n_levels = self.density.weights.shape
        width = {"log_totals": 1, "marginals": n_levels, "outcomes": 2 * n_units + 1}[wanted]

        def task(n_threads: int, monitor: Monitor) -> None:
            gaps = Gaps(self.density.open(n_threads))
            for block in blocks(len(rows), max(_BLOCK_CELLS // width, 1)):
                part = rows[block]
                out = {"log_totals": np.empty(len(part))}
                if wanted not in out:
                    out[wanted] = np.zeros((len(part), width))
                gaps.infer(codes[part], monitor, **out)
                monitor.check()
                keep(part, out[wanted])

        work = self.work(codes)
        bar = Bar(self.verbose and work > WORTH_A_BAR, len(rows), "rows", "row")
        Job(work, self.n_jobs, most_threads=len(rows)).run(task, bar)
