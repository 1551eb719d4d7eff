"""The warning that chance can explain the influences of some features.

If a feature has no effect, the cells of its lines differ only as their rows scatter. With w the
rows' weights and s^2 their variance, a line's sum of squares between cells is then expected to be

    s^2 (sum over its cells of sum(w^2) / sum(w)  -  sum(w^2) / sum(w) of the whole line).

A class counts as its vector of indicators. The question is whether the rows show any effect, so
one analysis of variance serves every criterion and weighting.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse, special

from treecore._core.alerts import warn
from treecore._core.tables import Schema, listing
from treecore.influence._tallies import ClassTally, Tally
from treecore.influence.grid._cells import Cells, Grid
from treecore.influence.grid._growth import FEWEST_ROWS_TO_WARN
from treecore.influence.grid._rows import LocalRows

ADVICE = "To rank the features, fit a forest and call treecore.explain.influences(forest, X)."

_LEVEL = 1e-3
# However significant the rest, a value that is half noise says little.
_LEAST_RATIO = 2
# Every idle feature has some influence. Below this share of the largest, it looks idle too.
_LARGE_SHARE = 0.25
# Below this share it is as good as 0, whatever it outranks.
_NEGLIGIBLE_SHARE = 0.01
_PROXY_MARGIN = 2
# The mean of a smaller bin is too far from normal for a test.
_FEWEST_IN_BIN = 30
# With fewer rows that join another in its cell, the scatter within cells counts as unknown.
_FEWEST_REPEATS = 10
_MOST_DENSE_CLASSES = 4
_LIGHTEST = 1e-150  # its square is still positive
_TINY = np.finfo(np.float64).tiny


@dataclass(frozen=True)
class Lines:
    """Line i is along ``features[i]``, and has the cells ``cells[starts[i]:starts[i + 1]]``."""

    starts: np.ndarray
    cells: np.ndarray
    features: np.ndarray
    n_features: int

    @classmethod
    def of(cls, members: np.ndarray, grid: Grid) -> Self:
        firsts = np.flatnonzero(members["bin"] < 0)
        features = grid.feature_of_bin[~members["bin"][firsts]]
        cells = np.ascontiguousarray(members["cell"])
        return cls(np.append(firsts, len(members)), cells, features, len(grid.n_bins))

    def by_feature(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.features, values, self.n_features)


@dataclass(frozen=True)
class Scatter:
    """What the analysis of variance needs of each cell."""

    n_rows: np.ndarray
    weights: np.ndarray
    squared_weights: np.ndarray
    sums: Any  # cells x classes, or one column for numbers. Sparse if there are many classes.
    within: np.ndarray  # the weighted squares about the cell's mean

    @classmethod
    def of(cls, rows: LocalRows, grid: Grid, cells: Cells) -> Self:
        tally, weights = cells.tally, cells.weights
        n_rows, squared_weights = _count_observations(rows, grid, tally)
        if isinstance(tally, ClassTally):
            sums = tally.class_weights
            if sums.shape[1] <= _MOST_DENSE_CLASSES:
                sums = sums.toarray()
            within = np.maximum(weights - _squares(sums) / weights, 0)
            return cls(n_rows, weights, squared_weights, sums, within)
        # Centred and scaled, so that squares neither cancel nor overflow when squared again.
        gaps, within = tally.targets - tally.overall_target(), tally.moments[2]
        unit = max(abs(gaps).max(), np.sqrt(within.max())) or 1.0
        sums = (weights * (gaps / unit))[:, None]
        return cls(n_rows, weights, squared_weights, sums, within / unit / unit)

    @cached_property
    def typical_weights(self) -> np.ndarray:
        """Times the rows' variance, what noise adds to a cell's term of the squares."""
        return self.squared_weights / self.weights

    @property
    def n_repeats(self) -> float:
        return float(self.n_rows.sum() - len(self.n_rows))

    def ratios(self, lines: Lines) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each feature's squares between cells, those of chance, and the ratio it can reach."""
        shape = (len(lines.features), len(self.weights))
        on_line = sparse.csr_array((np.ones(len(lines.cells)), lines.cells, lines.starts), shape)
        room = np.maximum(self.weights - self.typical_weights, 0) * (self.n_rows > 1)
        # Each cell has about one vote, as the small ones make most of the noise.
        pooled = np.sum(self.within / self.n_rows) / max(np.sum(room / self.n_rows), _TINY)

        weights, n_steps = on_line @ self.weights, np.diff(lines.starts) - 1
        between = on_line @ (_squares(self.sums) / self.weights)
        between -= _squares(on_line @ self.sums) / weights
        typical = on_line @ self.squared_weights / weights
        # Noise varies over a table, so each line has its own variance. One row's worth of the
        # pooled variance steadies it, and stands in where every cell has one row.
        variances = (on_line @ self.within + typical * pooled) / (on_line @ room + typical)
        chance = variances * np.maximum(on_line @ self.typical_weights - typical, 0)

        # Satterthwaite's degrees of freedom, for a sum over lines of unequal variance.
        total = lines.by_feature(chance)
        above, below = (
            np.maximum(total**2 / np.maximum(lines.by_feature(chance**2 / counts), _TINY), 1)
            for counts in (n_steps, on_line @ self.n_rows - n_steps)
        )
        reach = special.fdtri(
            above, np.minimum(below, self.n_repeats), 1 - _LEVEL / lines.n_features
        )
        return lines.by_feature(between), total, reach

    def related(self, grid: Grid, cells: Cells) -> np.ndarray:
        """Which features explain some of the target alone, beyond doubt."""
        n_bins, n_features = int(grid.offsets[-1]), len(grid.n_bins)
        in_bin = cells.stored(grid).T
        of_feature = sparse.csr_array(
            (np.ones(n_bins), np.arange(n_bins), grid.offsets), (n_features, n_bins)
        )
        weight, total = self.weights.sum(), self.sums.sum(axis=0)
        weights, squared, sums = (
            in_bin @ one for one in (self.weights, self.squared_weights, self.sums)
        )
        squares, products = _squares(sums), sums @ total
        if grid.is_sparse:
            stored, implicit = of_feature @ sums, grid.implicit_bins
            squares[implicit] = total @ total - 2 * (stored @ total) + _squares(stored)
            products[implicit] = total @ total - stored @ total
            weights[implicit] = weight - of_feature @ weights
            squared[implicit] = self.squared_weights.sum() - of_feature @ squared
        # An empty implicit bin is left with the rounding of a difference.
        is_used = (weights > 1e-9 * weight) & (weights**2 >= _FEWEST_IN_BIN * squared)
        level = total @ total / weight**2
        variance = np.sum(self.within + _squares(self.sums) / self.weights) / weight - level
        # For each bin, about a chi-square: its mean's gap to the overall one, in standard errors.
        gaps = squares - 2 * products * weights / weight + level * weights**2
        terms = np.divide(gaps, squared, out=np.zeros(n_bins), where=is_used & (squared > 0))
        n_used = of_feature @ is_used
        reach = special.chdtri(np.maximum(n_used, 1), _LEVEL / n_features)
        return of_feature @ terms > reach * variance


def warn_if_chance(
    influences: np.ndarray,
    scatter: Scatter,
    lines: Lines,
    grid: Grid,
    cells: Cells,
    schema: Schema,
    weighting: str,
) -> None:
    """``lines`` must hold those whose cells agree too: without them any feature shows an effect."""
    if cells.tally.n_rows.sum() < FEWEST_ROWS_TO_WARN:
        return
    with np.errstate(under="ignore"):
        if cells.tally.n_rows.sum() - len(cells.weights) < _FEWEST_REPEATS:
            if _has_pattern(cells.tally, lines):
                return
            misleading, outranked = influences > 0, np.zeros(len(influences), bool)
            cause = "cells have about one row each, and neighbours are as alike as any two cells"
        else:
            misleading, outranked = _find_misleading(influences, scatter, lines, grid, cells)
            cause = "along each, the grid's cells differ little more than the rows of one cell do"
    if not misleading.any():
        return
    if weighting == "product" and np.log(len(cells.weights) + 0.5) < _log_size(grid, cells):
        cause += ", and under weighting='product' empty cells add to every influence"
    order = np.argsort(-influences, kind="stable")
    effect = "A column of noise could rank as high"
    if outranked.any():
        effect += (
            f", above {_name(order[outranked[order]], schema)}, whose link to y is beyond chance"
        )
    warn(
        f"Chance can explain the influence of {_name(order[misleading[order]], schema)}: {cause}. "
        f"{effect}. {ADVICE} More rows, or fewer features or bins, also help."
    )


def _count_observations(rows: LocalRows, grid: Grid, tally: Tally) -> tuple[np.ndarray, np.ndarray]:
    """Of each cell: how many independent rows it has, and the sum of their squared weights."""
    if rows.weights is None:
        return tally.n_rows, tally.weights
    # A heavy row is no less noisy than a light one, except in a table of counts. That has whole
    # weights, and one row for each class of a cell.
    unit = rows.survey.weight_unit
    is_table = isinstance(tally, ClassTally) and tally.class_weights.nnz == len(rows.y)
    if is_table and rows.survey.weight < 2**53 and not np.any(rows.weights * unit % 1):
        return tally.weights * unit, tally.weights / unit
    squares = np.maximum(rows.weights, _LIGHTEST) ** 2
    squared_weights = replace(rows, weights=squares).count_cells(grid).weights
    return tally.n_rows, np.minimum(squared_weights, tally.weights**2)


def _find_misleading(
    influences: np.ndarray, scatter: Scatter, lines: Lines, grid: Grid, cells: Cells
) -> tuple[np.ndarray, np.ndarray]:
    """The features whose influence is chance and does not look it, and real ones below them."""
    between, chance, reach = scatter.ratios(lines)
    is_chance = (influences > 0) & (between <= np.maximum(reach, _LEAST_RATIO) * chance)
    if not is_chance.any():
        return is_chance, is_chance
    has_effect = (influences > 0) & (between > reach * chance)
    is_related = has_effect | scatter.related(grid, cells)
    is_idle = is_chance & ~is_related & (influences >= _NEGLIGIBLE_SHARE * influences.max())
    # A feature that is related only alone may be a proxy, which rightly ranks among the idle.
    bars = np.where(is_related, influences * np.where(has_effect, 1, _PROXY_MARGIN), np.inf)
    is_large = influences >= _LARGE_SHARE * influences.max()
    misleading = (is_chance & is_large) | (is_idle & (influences > bars.min()))
    return misleading, ~misleading & (bars < influences[is_idle].max(initial=0))


def _has_pattern(tally: Tally, lines: Lines) -> bool:
    """Whether the targets of neighbouring cells are correlated, along one feature or along all.

    Without repeats, noise cannot be told from an effect that has no pattern. Any pattern is
    therefore taken for a design without noise.
    """
    targets = tally.targets
    firsts = np.delete(np.arange(len(lines.cells)), lines.starts[1:] - 1)
    a, b = lines.cells[firsts], lines.cells[firsts + 1]
    if isinstance(tally, ClassTally):
        labels = targets.astype(np.intp)
        shares = np.bincount(labels) / len(labels)
        products = (labels[a] == labels[b]) - shares[labels[a]] - shares[labels[b]]
        products += shares @ shares
        variance = shares @ shares - 2 * np.sum(shares**3) + (shares @ shares) ** 2
    else:
        gaps = targets - targets.mean()
        gaps /= abs(gaps).max() or 1.0
        products, variance = gaps[a] * gaps[b], np.mean(gaps**2) ** 2
    features = np.repeat(lines.features, np.diff(lines.starts) - 1)
    sums, squares, n_pairs = (
        np.append(np.bincount(features, one), one.sum())
        for one in (products, products**2, np.ones(len(products)))
    )
    # A pattern among rare targets swells the products' own squares, and would hide behind them.
    squares = np.minimum(squares, n_pairs * variance)
    return bool(np.any(sums**2 > special.chdtri(1, _LEVEL / len(sums)) * squares))


def _log_size(grid: Grid, cells: Cells) -> float:
    """Of the grid of the bins that hold rows."""
    return float(np.log(np.bincount(grid.feature_of_bin, cells.marginals(grid) > 0)).sum())


def _name(columns: np.ndarray, schema: Schema) -> str:
    if len(columns) == 1:
        return schema.describe(int(columns[0]))
    labels = range(schema.n_columns) if schema.labels is None else schema.labels
    return f"columns {listing([labels[column] for column in columns])}"


def _squares(sums: Any) -> np.ndarray:
    """Of each row of a dense or sparse matrix."""
    return (sums * sums) @ np.ones(sums.shape[1])
