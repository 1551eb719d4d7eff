"""Shapley and Banzhaf values of features and of pairs.

Knowing a set of features is worth the mean output when the others are unknown. They are then taken
from a background row, or else a row goes down both sides of their tests, by the nodes' weights.
Either way a leaf's part in a value is the integral over t in [0, 1] of a polynomial, of which
Banzhaf's value takes just t = 1/2. The formulas are in _ext/simd/explain: quadrature.h for the
weights, and patterns.h for a background.
"""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any

import numpy as np
from scipy import special

from treecore._core.docs import documented
from treecore._core.jobs import Job
from treecore._core.memory import blocks, check_memory
from treecore._core.options import check_choice
from treecore._core.tables import Matrix
from treecore._core.threads import count_threads
from treecore._ext._runtime import Monitor
from treecore._ext.explain import _explain
from treecore.explain._costs import Costs
from treecore.explain._features import as_written
from treecore.explain._model import CHUNK_CELLS, SHARED_DOCS, Model
from treecore.explain._results import Attributions
from treecore.explain._sums import Adders, Learner, in_batches, make_terms, sum_terms

_DOCS = SHARED_DOCS | {
    "game": """
    background : table, optional
        Rows that stand in for the unknown features, all of them used, as in shap's
        "interventional" values. By default a row takes both sides of an unknown feature's tests
        by the weights of the model's own nodes, as in its "tree_path_dependent" ones.
    index : {"shapley", "banzhaf"}, default="shapley"
        Banzhaf's index weighs all sets of known features alike. Its values do not add up to the
        raw scores.
    """
}
_FEWER_ROWS = "Pass fewer rows at a time."
_PAIRS_REMEDY = "Pass fewer rows at a time, or rank the pairs with explain.interactions."


@documented(_DOCS)
def shapley_values(
    model: Any,
    X: Any,
    *,
    background: Any = None,
    index: str = "shapley",
    n_jobs: int | None = None,
    verbose: bool = False,
) -> Attributions:
    """Each feature's exact share in each row's raw scores.

    A row's Shapley values and the base values add up to ``import_trees(model).predict_raw``.

    Parameters
    ----------
    {model}
    X : table
        The rows to explain, as the model takes them. A column of text is one feature.
    {game}
    {running}

    Returns
    -------
    Attributions

    Examples
    --------
    >>> from treecore import CARTRegressor, explain
    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 0, 0, 8]
    >>> result = explain.shapley_values(CARTRegressor().fit(X, y), [[1, 1], [1, 0]])
    >>> result.base_values.tolist(), result.values[:, :, 0].tolist()
    ([2.0], [[3.0, 3.0], [1.0, -3.0]])
    """
    read = Model(model, X, background)
    shape = (read.n_rows, len(read.features), read.width)
    check_memory(8 * math.prod(shape) * (1 + 1 / read.width), "The array of values", _FEWER_ROWS)
    game = _Game(read, background, index, n_jobs, with_pairs=False)
    values, cells = np.zeros(shape), np.empty(shape[:2], order="F")

    def fill(n_threads: int, monitor: Monitor) -> None:
        read.copy_columns(read.X, np.arange(shape[1]), cells.T, monitor)
        for rows, means in game.play(n_threads, monitor):
            values[rows, read.paths.features] = means

    game.job.run(fill, read.progress(verbose, "attributions", game.n_rounds))
    base = game.base_values()
    raw = base + values.sum(axis=1) if index == "shapley" else read.parts.raw(read.X, n_jobs)
    features = as_written(dict(enumerate(read.features)), cells, X)
    return Attributions(values, base, features, read.outputs, index, cells, raw)


@documented(_DOCS)
def shapley_interactions(
    model: Any,
    X: Any,
    *,
    background: Any = None,
    index: str = "shapley",
    n_jobs: int | None = None,
    verbose: bool = False,
) -> np.ndarray:
    """Each row's `shapley_values`, split between features alone and pairs of them.

    Parameters
    ----------
    {model}
    X : table
        The rows to explain.
    {game}
    {running}

    Returns
    -------
    ndarray of shape (rows, features, features, outputs)
        As in shap, half of a pair's interaction is in each of its two cells, and the diagonal has
        the rest of each feature's value. So the sum over either axis of features is those values.

    Examples
    --------
    >>> from treecore import CARTRegressor, explain
    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 0, 0, 8]
    >>> explain.shapley_interactions(CARTRegressor().fit(X, y), [[1, 1]])[0, :, :, 0].tolist()
    [[2.0, 1.0], [1.0, 2.0]]
    """
    read = Model(model, X, background)
    shape = (read.n_rows, len(read.features), len(read.features), read.width)
    check_memory(8 * math.prod(shape), "The array of interactions", _PAIRS_REMEDY)
    game = _Game(read, background, index, n_jobs, with_pairs=True)
    values, tested = np.zeros(shape), read.paths.features
    first, second = tested[game.terms.pairs.T]

    def fill(n_threads: int, monitor: Monitor) -> None:
        for rows, means in game.play(n_threads, monitor):
            block = values[rows]
            block[:, first, second] = block[:, second, first] = means[:, len(tested) :] / 2
            block[:, tested, tested] = means[:, : len(tested)] - block.sum(axis=1)[:, tested]

    game.job.run(fill, read.progress(verbose, "interactions", game.n_rounds))
    return values


class _Game:
    """How the terms of a model's rows are summed, by its own weights or against a background."""

    def __init__(
        self, model: Model, background: Any, index: str, n_jobs: Any, *, with_pairs: bool
    ) -> None:
        self._model, self._index = model, check_choice("index", index, ("shapley", "banzhaf"))
        self._n_jobs, self._with_pairs = n_jobs, with_pairs
        self.terms = make_terms(model, with_pairs, _PAIRS_REMEDY if with_pairs else _FEWER_ROWS)
        self._background = None if background is None else model.read_background(background)
        self._costs = Costs(model, with_pairs)
        if self._background is None:
            self._means = model.paths.weigh(_node_weights(model))
            self._adders, work = self._by_weights()
        else:
            self._adders, work = self._against(self._background)
        self.n_rounds = self._adders.n_rounds
        n_others = 1 if self._background is None else self._background.shape[0]
        self._divisor = model.parts.divisor * n_others
        copying = 4 * model.n_rows * len(model.features) ** (1 + with_pairs) * model.width
        self.job = Job(work + copying, n_jobs, most_threads=model.n_rows / _explain.ROW_PADDING)

    def play(self, n_threads: int, monitor: Monitor) -> Iterator[tuple[slice, np.ndarray]]:
        """Rows, and their values of shape (rows, terms, outputs), few enough to stay in cache."""
        n_features = len(self._model.features)
        size = max(2**17 // n_features ** (1 + self._with_pairs) // self._model.width, 1)
        for rows, sums in sum_terms(self._model, self.terms, self._adders, n_threads, monitor):
            for part in blocks(sums.shape[2], size):
                monitor.check()
                place = slice(rows.start + part.start, rows.start + part.stop)
                yield place, sums[:, :, part].transpose(2, 0, 1) / self._divisor

    def base_values(self) -> np.ndarray:
        parts, rows = self._model.parts, self._background
        if rows is None:
            return parts.base + self._means / parts.divisor
        chunks = blocks(rows.shape[0], CHUNK_CELLS // len(parts.base) + 1)
        # By output, so that NumPy sums in pairs.
        sums = [parts.raw(rows[chunk], self._n_jobs).T.copy().sum(axis=1) for chunk in chunks]
        return np.sum(sums, axis=0) / rows.shape[0]

    def _by_weights(self) -> tuple[Adders, float]:
        costs = self._costs
        rules = [_quadrature(n_slots, self._index) for n_slots in costs.most_slots.tolist()]
        by_quadrature = costs.of_quadrature(np.array([rule.shape[1] for rule in rules]))
        tables, rest, work = self._tabulate(costs.of_tables(None), by_quadrature)
        weighted = _explain.Weighted(self.terms, rest, [rules[tree] for tree in rest])
        n_bytes = weighted.scratch_bytes * count_threads(self._n_jobs)
        check_memory(n_bytes, "The paths of so deep a tree", "Pass n_jobs=1, or background rows.")
        return Adders(self._model, None, tables, fits=len(tables) <= 1, ready=[weighted]), work

    def _against(self, background: Matrix) -> tuple[Adders, float]:
        costs, n_others = self._costs, background.shape[0]
        batches, rest, work = self._tabulate(costs.of_tables(n_others), costs.of_lists(n_others))
        fits = len(batches) <= 1
        if rest:
            integrals = _integrals(self._model.paths.most_slots, self._index)
            batches.append(partial(_explain.Lists, self.terms, rest, integrals))
        return Adders(self._model, background, batches, fits=fits), work

    def _tabulate(
        self, by_tables: np.ndarray, otherwise: np.ndarray
    ) -> tuple[list[Callable[[], Learner]], list[int], float]:
        """Batches of the trees for which tables are quicker, the other trees, and all the work."""
        has_tables = by_tables < otherwise
        runs = in_batches(np.flatnonzero(has_tables), self._costs.table_bytes)
        n_slots = int(self._costs.most_slots[has_tables].max(initial=0))
        integrals = _integrals(n_slots, self._index)
        batches: list[Any] = [partial(_explain.Tables, self.terms, run, integrals) for run in runs]
        work = float(np.minimum(by_tables, otherwise).sum())
        return batches, np.flatnonzero(~has_tables).tolist(), work


def _node_weights(model: Model) -> np.ndarray:
    weights = np.concatenate([tree.node_weights() for tree in model.trees])
    sizes = 2 * model.n_leaves - 1
    roots = sizes.cumsum() - sizes
    heaviest = np.maximum.reduceat(weights, roots)
    if not ((sizes == 1) | ((heaviest > 0) & (heaviest < np.finfo(np.float64).max / 2))).all():
        raise ValueError(
            "This model has no usable weights at its nodes, so it cannot say how rows divide at a "
            "split. Pass rows as background, or explain import_trees(model, X_train), which counts "
            "the rows at every node."
        )
    return weights


@lru_cache(maxsize=1024)
def _quadrature(n_slots: int, index: str) -> np.ndarray:
    """Points and weights that integrate a product of n_slots linear factors over [0, 1].

    Half as many Gauss-Legendre points are exact. The factors lie in [0, 1], so with n points the
    error is also under exp(-2 n^2 / n_slots), which on long paths falls below rounding first.
    """
    if index == "banzhaf":
        return np.array([[0.5], [1.0]])
    n_points = min(math.ceil(n_slots / 2), math.ceil(4.5 * math.sqrt(n_slots)))
    return np.array(special.roots_sh_legendre(max(n_points, 1)))


def _integrals(n_slots: int, index: str) -> np.ndarray:
    """At [b + 2, a + 2], the integral of t^a (1 - t)^b; 0 for negative powers."""
    remedy = "Leave out the background."
    check_memory(8 * n_slots**2, f"A path that tests {n_slots:,} features", remedy)
    integrals, powers = np.zeros((n_slots + 3, n_slots + 3)), np.arange(n_slots + 1)
    with np.errstate(under="ignore"):
        integrals[2, 2:] = 0.5**powers if index == "banzhaf" else 1 / (powers + 1)
        for b in range(1, n_slots + 1):
            ratios = 0.5 if index == "banzhaf" else b / (powers + b + 1)
            integrals[b + 2, 2:] = integrals[b + 1, 2:] * ratios
    return integrals
