"""Which rows are left out, one at a time, to tune and to calibrate, and what each counts.

A row that is left out must be like a new one. A copy that stays behind would give its target away,
and one very heavy row would decide alone.
"""

import numpy as np

from treecore._core.alerts import warn
from treecore._core.tables import listing
from treecore.ntk.solvers._problem import Problem

# A row does not recur by chance if, with independent columns, it would so seldom.
_SELDOM = 1e-3
# Repeats are no copies if this share of them differ in the target, or among so few distinct rows.
_CONFLICTS, _FEWEST_DISTINCT = 0.1, 30
# If the median row comes more often, a table may well be a list of the cases that can occur.
_MOST_COPIES = 3
# No row counts for more than the one of this rank by weight.
_HEAVIEST = 10
_MOST_OF_VARIANCE = 0.9


def without_copies(problem: Problem) -> Problem:
    """The same problem, with one heavier row for those that resampling seems to have copied."""
    X, groups = problem.X.collect(), problem.groups
    if len(X) == len(groups) or len(X) < _FEWEST_DISTINCT:
        return problem
    counts, log_chances = np.bincount(groups), np.zeros(len(X))
    for column in X.T:
        _, value, n_equal = np.unique(column, return_inverse=True, return_counts=True)
        log_chances += np.log(n_equal / len(X))[value]
    is_odd = (counts > 1) & (log_chances < np.log(_SELDOM / len(groups)))
    differs = (problem.targets != problem.group_targets[groups]).any(axis=1)
    is_copied = is_odd & (np.bincount(groups, differs) == 0)
    if is_copied.sum() <= (1 - _CONFLICTS) * is_odd.sum():
        return problem
    if np.median(np.where(is_copied, counts, 1)) > _MOST_COPIES:
        warn(
            f"The {len(groups)} rows are repeats of only {len(X)}, each always with the same "
            "target. New rows are taken to be repeats too. If these are copies, as from "
            "resampling, probabilities and intervals will be too sure: use sample_weight instead."
        )
        return problem
    kept = ~is_copied[groups]
    kept[np.unique(groups, return_index=True)[1]] = True
    weights = np.where(is_copied[groups], problem.group_weights[groups], problem.weights)
    return problem.with_rows(groups[kept], problem.targets[kept], weights[kept])


def tamed(problem: Problem) -> Problem:
    """With its few heaviest rows no heavier than the next."""
    weights = problem.weights
    cap = np.sort(weights)[-min(_HEAVIEST, len(weights) // _HEAVIEST + 1)]
    if weights.max() == cap:
        return problem
    return problem.with_rows(problem.groups, problem.targets, np.minimum(weights, cap))


def draw_last(
    weights: np.ndarray, n_last: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """An order whose last are a priority sample, and how many each of those stands for."""
    priorities = weights / (1 - random.random(len(weights)))
    order = priorities.argsort(kind="stable")
    return order, np.maximum(priorities[order[-n_last - 1]] / weights[order[-n_last:]], 1)


def warn_of_far_targets(
    y: np.ndarray, weights: np.ndarray, centred: np.ndarray, far: np.ndarray
) -> None:
    """Least squares lets a mark such as 999999 shift every prediction."""
    squares = weights[:, None] * centred**2
    ruled = np.flatnonzero(squares[far].sum(axis=0) > _MOST_OF_VARIANCE * squares.sum(axis=0))
    if len(ruled):
        worst = np.argsort(-squares[far, ruled[0]], kind="stable")[:3]
        values = np.unique(y[far][worst, ruled[0]]).tolist()
        warn(
            f"y has a few far values, such as {listing(values)}, that make up most of its "
            "variance. Unless X explains them, they shift all predictions. If they are mistakes "
            "or marks, drop those rows."
        )
