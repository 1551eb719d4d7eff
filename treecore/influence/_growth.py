"""From the cells of a grid to a `Tree` in the user's units."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from treecore._core.alerts import warn
from treecore._core.jobs import progress_bar, run_job
from treecore._core.memory import check_memory, memory_limit
from treecore._core.threads import count_threads
from treecore._ext._nodes import CheckedTree
from treecore._ext._runtime import Monitor
from treecore._ext.influence import _grid_grow, _grid_lines
from treecore._ext.influence._grid_search import SparseGrid
from treecore.influence._cells import Cells
from treecore.influence._grid import Grid
from treecore.influence._tallies import ClassTally, Tally
from treecore.tree import Tree
from treecore.tree._limits import UNLIMITED
from treecore.tree._packed import narrow

# While it grows and while its statistics are summed.
_BYTES_PER_NODE = 256
# On uniform data of 4000 rows and 2 bins, this share of linked rows falls between 16 and 17
# features, where the gains begin to be chance. On toy tables the share says nothing.
_LEAST_LINKED_SHARE = 0.05
_FEWEST_ROWS_TO_WARN = 100


@dataclass(frozen=True)
class Grown:
    tree: Tree
    n_fallbacks: int
    linked_share: float  # see `find_lines`


def find_lines(
    grid: Grid, cells: Cells, weighting: str, n_threads: int, monitor: Monitor
) -> tuple[np.ndarray, float]:
    """The members of the lines that can add to a gain, and how well the cells are linked.

    That is the share of the rows whose line has another cell, averaged over the varying features.
    """
    tally = cells.tally
    members, n_linked = _grid_lines.find_lines(
        cells.starts,
        cells.bins,
        grid.offsets,
        grid.implicit_bins,
        tally.targets() if weighting == "joint" else None,
        np.ascontiguousarray(tally.n_rows),
        n_threads,
        monitor,
    )
    if monitor.stopped:
        raise InterruptedError
    n_varying = max(int(np.count_nonzero(np.diff(grid.offsets) > 1)), 1)
    return members, float(n_linked.sum() / n_varying / tally.n_rows.sum())


def warn_if_unlinked(share: float, cells: Cells, n_features: int, n_bins: int) -> None:
    """For a caller that is one call below the user's."""
    if share < _LEAST_LINKED_SHARE and cells.tally.n_rows.sum() >= _FEWEST_ROWS_TO_WARN:
        kind = "Classifier" if isinstance(cells.tally, ClassTally) else "Regressor"
        warn(
            f"Few rows share a line: with {n_features} features and {n_bins} bins, {share:.1%} of "
            "them differ from another row in a given feature alone, so the grid can hardly show "
            f"interactions. Use context CART (ContextCART{kind}), or fewer features or bins.",
        )


def link_cells(grid: Grid, cells: Cells, weighting: str, members: np.ndarray) -> SparseGrid:
    """Give the cells their targets and lines."""
    tally, is_joint = cells.tally, weighting == "joint"
    masses, fill = (None, 0.0) if is_joint else (cells.marginals(grid), tally.overall_target())
    targets, n_labels = tally.targets(), tally.n_labels
    return SparseGrid(grid, cells, targets, members, n_labels, masses, fill, tally.entropy)


def grow_tree(
    grid: Grid,
    cells: Cells,
    *,
    weighting: str,
    max_depth: int,
    max_leaves: int,
    weight_unit: float,
    n_jobs: Any,
    verbose: bool,
) -> Grown:
    n_cells, n_bins = len(cells.weights), int(grid.offsets[-1])
    # Joint weighting makes no empty leaf, so it cannot reach a budget of one for each cell.
    is_unlimited = max_leaves >= (n_cells if weighting == "joint" else UNLIMITED)
    budget = None if is_unlimited else max_leaves
    size = len(cells.bins) + n_cells
    n_threads = count_threads(n_jobs, 50 * size)
    check_memory(
        8 * n_threads * n_bins * (cells.tally.n_labels + 2),
        "The search for cuts",
        "Lower n_bins or n_jobs, or drop columns with very many levels.",
    )
    # At worst the tree is a chain, and every level reads every cell and every bin.
    work = 10.0 * (size + n_bins) * min(max_depth, max_leaves, n_bins)
    if weighting == "product" and cells.tally.entropy:
        work *= int(grid.n_bins.max())
    most_nodes = int(min(memory_limit() / _BYTES_PER_NODE, UNLIMITED))

    def job(monitor: Monitor) -> Any:
        members, share = find_lines(grid, cells, weighting, n_threads, monitor)
        linked = link_cells(grid, cells, weighting, members)
        return share, *_grid_grow.grow(linked, max_depth, budget, most_nodes, n_threads, monitor)

    bar = None
    if verbose:
        bar = progress_bar(budget or n_cells, "GridCART", "leaf" if budget else "cell")
    share, nodes, sets, cut_bins, leaves, n_fallbacks = run_job(job, work=work, bar=bar)
    ordered = np.flatnonzero(cut_bins >= 0)
    nodes["threshold"][ordered] = grid.upper_edges(cut_bins[ordered])
    tree = with_values(nodes, sets, len(grid.n_bins), cells.tally, leaves, weight_unit)
    return Grown(tree, n_fallbacks, share)


def with_values(
    nodes: np.ndarray,
    sets: np.ndarray,
    n_features: int,
    tally: Tally,
    leaves: np.ndarray,
    weight_unit: float,
) -> Tree:
    """The tree of these nodes, with the statistics of cells that lie in the given leaves."""
    right = nodes["right"]
    n_rows = np.bincount(leaves, tally.n_rows, len(nodes)).astype(np.float64, copy=False)
    skeleton = CheckedTree(nodes, sets, n_features, 1, n_rows, None, None)
    skeleton.sum_leaves(n_rows[:, None])
    weights, values, impurity = tally.summarise(leaves, skeleton, right)
    if not weights.all():
        # Only a leaf can be without weight, so its parent has a value to hand down.
        parents = np.flatnonzero(right >= 0)
        for children in (parents + 1, right[parents]):
            is_empty = weights[children] == 0
            values[children[is_empty]] = values[parents[is_empty]]
    with np.errstate(over="ignore", under="ignore"):
        weights = weights * weight_unit
    return Tree._from_state(
        {
            "n_features": n_features,
            "n_outputs": 1,
            "n_values": values.shape[1],
            "nodes": nodes,
            "sets": sets,
            "values": values.reshape(-1),
            "value_starts": None,
            "value_columns": None,
            "impurity": impurity,
            "n_samples": narrow(n_rows),
            "weights": narrow(weights),
        }
    )
