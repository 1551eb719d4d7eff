"""From the cells of a grid to a `Tree` in the user's units."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from treecore._core.alerts import warn
from treecore._core.jobs import Bar, Job
from treecore._core.memory import check_memory, memory_limit
from treecore._ext._runtime import Monitor
from treecore._ext.influence import _grids
from treecore.influence._tallies import ClassTally, tallied_tree
from treecore.influence.grid._cells import Cells, Grid
from treecore.tree import UNLIMITED, Tree

# While it grows and while its statistics are summed.
_BYTES_PER_NODE = 256
# On uniform data of 4000 rows and 2 bins, this share of linked rows falls between 16 and 17
# features, where the gains begin to be chance. On toy tables the share says nothing.
_LEAST_LINKED_SHARE = 0.05
FEWEST_ROWS_TO_WARN = 100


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
    members, n_linked = _grids.find_lines(
        cells.starts,
        cells.bins,
        grid.offsets,
        grid.implicit_bins,
        tally.targets if weighting == "joint" else None,
        np.ascontiguousarray(tally.n_rows),
        n_threads,
        monitor,
    )
    n_varying = max(int(np.count_nonzero(np.diff(grid.offsets) > 1)), 1)
    return members, float(n_linked.sum() / n_varying / tally.n_rows.sum())


def is_unlinked(share: float, cells: Cells) -> bool:
    return bool(share < _LEAST_LINKED_SHARE and cells.tally.n_rows.sum() >= FEWEST_ROWS_TO_WARN)


def warn_if_unlinked(
    share: float, cells: Cells, n_features: int, n_bins: int, advice: str = ""
) -> None:
    if is_unlinked(share, cells):
        kind = "Classifier" if isinstance(cells.tally, ClassTally) else "Regressor"
        warn(
            f"Few rows share a line: with {n_features} features and {n_bins} bins, {share:.1%} of "
            "them differ from another row in a given feature alone, so the grid can hardly show "
            f"interactions. Use context CART (ContextCART{kind}), or fewer features or bins."
            + (advice and f" {advice}")
        )


def link_cells(grid: Grid, cells: Cells, weighting: str, members: np.ndarray) -> _grids.SparseGrid:
    """Give the cells their targets and lines."""
    tally, is_joint = cells.tally, weighting == "joint"
    masses, fill = (None, 0.0) if is_joint else (cells.marginals(grid), tally.overall_target())
    targets, n_labels = tally.targets, tally.n_labels
    return _grids.SparseGrid(grid, cells, targets, members, n_labels, masses, fill, tally.entropy)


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
    # At worst the tree is a chain, and every level reads every cell and every bin.
    work = 10.0 * (size + n_bins) * min(max_depth, max_leaves, n_bins)
    if weighting == "product" and cells.tally.entropy:
        work *= int(grid.n_bins.max())
    job = Job(work, n_jobs, step=50 * size)
    check_memory(
        8 * job.n_threads * n_bins * (cells.tally.n_labels + 2),
        "The search for cuts",
        "Lower n_bins or n_jobs, or drop columns with very many levels.",
    )
    most_nodes = int(min(memory_limit() / _BYTES_PER_NODE, UNLIMITED))

    def grow(n_threads: int, monitor: Monitor) -> Any:
        members, share = find_lines(grid, cells, weighting, n_threads, monitor)
        linked = link_cells(grid, cells, weighting, members)
        return share, *_grids.grow(linked, max_depth, budget, most_nodes, n_threads, monitor)

    bar = Bar(verbose, budget or n_cells, "GridCART", "leaf" if budget else "cell")
    share, nodes, sets, cut_bins, leaves, n_fallbacks = job.run(grow, bar)
    ordered = np.flatnonzero(cut_bins >= 0)
    nodes["threshold"][ordered] = grid.upper_edges(cut_bins[ordered])
    tree = tallied_tree(nodes, sets, len(grid.n_bins), cells.tally, leaves, weight_unit)
    return Grown(tree, n_fallbacks, share)
