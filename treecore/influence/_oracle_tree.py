"""From InfCART's branches to a `Tree`: thresholds in the user's units, and the leaves' values."""

import itertools
from dataclasses import replace
from typing import Any

import numpy as np

from treecore.influence._growth import with_values
from treecore.influence._oracle_growth import LEFT, RIGHT, UNDECIDED, Branch, Explorer
from treecore.influence._oracle_thresholds import refine_cuts
from treecore.tree import Tree

_CUTS_AT_ONCE = 256
_DRAWS_PER_LINE = 8
_CELLS_AT_ONCE = 2**16
_VALUES_AT_ONCE = 2**20
_LEAST_MASS = 1e-280


def build_tree(
    explorer: Explorer,
    branches: list[Branch],
    X: np.ndarray,
    *,
    refine: bool,
    values_from_rows: bool,
    n_jobs: Any,
) -> Tree:
    skeleton = _skeleton(explorer, branches, refine)
    leaves = np.flatnonzero(skeleton.children_left < 0).astype(np.int32)

    def leaf_of(points: np.ndarray) -> np.ndarray:
        return np.searchsorted(leaves, skeleton.apply(points, n_jobs=n_jobs)).astype(np.int32)

    if explorer.n_lines:
        ends = [branches[index] for index in skeleton.source_ids[leaves]]
        answers, groups, weights = _draw_leaves(explorer, ends)
    else:
        answers, weights = explorer.grid_answers, explorer.cell_masses()
        blocks = itertools.pairwise([*range(0, len(answers), _CELLS_AT_ONCE), len(answers)])
        groups = np.concatenate([leaf_of(explorer.cells(*block)) for block in blocks])
    weights, unit, own = weights.clip(min=_LEAST_MASS), len(X), leaf_of(X)
    if values_from_rows:
        # A leaf's draws weigh as one more row, so a leaf without rows still has a value.
        weights, unit = (
            np.append(weights / np.bincount(groups, weights)[groups], np.ones(len(X))),
            1,
        )
        at_rows = explorer.oracle.ask(len(X), lambda start, stop: X[start:stop].astype(np.float64))
        answers, groups = np.vstack([answers, at_rows]), np.append(groups, own)
    tally = explorer.oracle.tally(answers, groups, weights)
    tally = replace(tally, n_rows=np.bincount(own, minlength=len(leaves)))
    packed = skeleton._packed
    return with_values(packed.nodes, packed.sets, X.shape[1], tally, leaves, unit)


def _skeleton(explorer: Explorer, branches: list[Branch], refine: bool) -> Tree:
    marginals = explorer.marginals
    thresholds = np.full(len(branches), np.inf)
    missing_left = np.zeros(len(branches), dtype=bool)
    categories, gaps = {}, {}
    for index, branch in enumerate(branches):
        if branch.left < 0:
            continue
        first, sides = marginals.offsets[branch.feature], branch.sides[:-1]
        missing = branch.sides[-1]
        missing_left[index] = (branch.heavier if missing == UNDECIDED else missing) == LEFT
        if marginals.is_category[branch.feature]:
            lighter = np.flatnonzero(sides == 1 - branch.heavier)
            categories[index] = marginals.values[first + lighter].astype(np.int64)
        elif (branch.box[first : first + len(sides)] & (sides == RIGHT)).any():
            gaps[index] = first + np.count_nonzero(sides == LEFT) - 1
    cuts, last_left = np.array(list(gaps), np.intp), np.array(list(gaps.values()), np.intp)
    thresholds[cuts] = marginals.edges[last_left]
    for start in range(0, len(cuts) if refine else 0, _CUTS_AT_ONCE):
        some = slice(start, start + _CUTS_AT_ONCE)
        thresholds[cuts[some]] = refine_cuts(
            explorer, [branches[i] for i in cuts[some]], last_left[some]
        )
    left = np.array([branch.left for branch in branches])
    return Tree(
        children_left=left,
        children_right=np.where(left < 0, -1, left + 1),
        feature=[branch.feature for branch in branches],
        threshold=thresholds,
        value=np.zeros(len(branches)),
        n_features=len(marginals.n_bins),
        missing_go_to_left=missing_left,
        categories=categories,
        categories_go_left=[branch.heavier == RIGHT for branch in branches],
    )


def _draw_leaves(
    explorer: Explorer, leaves: list[Branch]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Answers at fresh points of every leaf, with the leaf and the weight of each."""
    n_draws = _DRAWS_PER_LINE * explorer.n_lines
    at_once = max(_VALUES_AT_ONCE // n_draws // len(explorer.influences), 1)

    def ask(some: list[Branch]) -> np.ndarray:
        points = np.vstack(
            [explorer.marginals.draw(one.box, n_draws, explorer.rng) for one in some]
        )
        return explorer.oracle.ask(len(points), lambda start, stop: points[start:stop])

    answers = [ask(leaves[start : start + at_once]) for start in range(0, len(leaves), at_once)]
    weights = np.array([2**leaf.log_mass / n_draws for leaf in leaves])
    groups = np.repeat(np.arange(len(leaves), dtype=np.int32), n_draws)
    return np.vstack(answers), groups, weights[groups]
