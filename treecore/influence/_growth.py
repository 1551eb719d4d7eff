"""From the cells of a grid to a `Tree` in the user's units."""

from typing import Any

import numpy as np

from treecore._core.jobs import progress_bar, run_job
from treecore._core.memory import check_memory, memory_limit
from treecore._core.threads import count_threads
from treecore._ext._nodes import CheckedTree
from treecore._ext._runtime import Monitor
from treecore._ext.influence import _grid_grow, _grid_lines
from treecore._ext.influence._grid_search import SparseGrid
from treecore.influence._cells import Cells
from treecore.influence._grid import Grid
from treecore.tree import Tree
from treecore.tree._limits import UNLIMITED
from treecore.tree._packed import narrow

# While it grows and while its statistics are summed.
_BYTES_PER_NODE = 256


def link_cells(
    grid: Grid, cells: Cells, weighting: str, n_threads: int, monitor: Monitor
) -> SparseGrid:
    """Give the cells their targets and lines."""
    tally, is_joint = cells.tally, weighting == "joint"
    targets = tally.targets()
    members = _grid_lines.find_lines(
        cells.starts,
        cells.bins,
        grid.offsets,
        grid.implicit_bins,
        targets if is_joint else None,
        n_threads,
        monitor,
    )
    if monitor.stopped:
        raise InterruptedError
    masses, fill = (None, 0.0) if is_joint else (cells.marginals(grid), tally.overall_target())
    return SparseGrid(grid, cells, targets, members, tally.n_labels, masses, fill)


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
) -> tuple[Tree, int]:
    """The tree, and how many of its splits the fallback chose."""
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
    most_nodes = int(min(memory_limit() / _BYTES_PER_NODE, UNLIMITED))

    def job(monitor: Monitor) -> Any:
        linked = link_cells(grid, cells, weighting, n_threads, monitor)
        return _grid_grow.grow(linked, max_depth, budget, most_nodes, n_threads, monitor)

    bar = None
    if verbose:
        bar = progress_bar(budget or n_cells, "GridCART", "leaf" if budget else "cell")
    nodes, sets, cut_bins, leaves, n_fallbacks = run_job(job, work=work, bar=bar)
    ordered = np.flatnonzero(cut_bins >= 0)
    nodes["threshold"][ordered] = grid.upper_edges(cut_bins[ordered])
    return _with_values(nodes, sets, len(grid.n_bins), cells, leaves, weight_unit), n_fallbacks


def _with_values(
    nodes: np.ndarray,
    sets: np.ndarray,
    n_features: int,
    cells: Cells,
    leaves: np.ndarray,
    weight_unit: float,
) -> Tree:
    right = nodes["right"]
    n_rows = np.bincount(leaves, cells.tally.n_rows, len(nodes)).astype(np.float64, copy=False)
    skeleton = CheckedTree(nodes, sets, n_features, 1, n_rows, None, None)
    skeleton.sum_leaves(n_rows[:, None])
    weights, values, impurity = cells.tally.summarise(leaves, skeleton, right)
    if not n_rows.all():
        # Only a leaf can be without rows, so its parent has a value to hand down.
        parents = np.flatnonzero(right >= 0)
        for children in (parents + 1, right[parents]):
            is_empty = n_rows[children] == 0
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
