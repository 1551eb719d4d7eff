"""The tree of a given size that is most faithful on the cloud, by local search.

The loss is the squared error of numbers. For classes it is the disagreement with the oracle's
class, and a little Gini impurity, so that leaves which cannot add to the agreement still improve
the probabilities. There are two moves:

- *Regrow*. Below every node, CART grows a tree of twice the leaves that the node has. A node's
  *menu* has, for each number of leaves, the best of those trees' prunings and of its own cut over
  its children's menus. That is a knapsack, and never raises the loss.
- *Polish*. From the root down, each cut becomes the best one for the subtrees below it as they are.
  This is known as tree alternating optimisation.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from treecore._core.jobs import Bar, Job
from treecore._core.tables import Schema
from treecore._ext.influence import _grids
from treecore.cart import CARTClassifier, CARTRegressor
from treecore.influence._tallies import Targets
from treecore.influence.oracle._cloud import FEW_LEVELS, Cloud
from treecore.influence.oracle._drafts import Cut, Draft, count_leaves, descend, draft_of, tree_of
from treecore.influence.oracle._growth import Limits
from treecore.influence.oracle._oracle import Oracle
from treecore.tree import Tree, arrays_of

# A larger tree is CART below a searched top of this many leaves.
MOST_SEARCHED_LEAVES = 128
N_PASSES = 4
_GINI_WEIGHT = 0.1
_POLISHES = 3
_TOLERANCE = 1e-9
# CART fits up to this many probabilities as numbers, and more by their labels alone.
_MOST_OUTPUTS = 32


class Option(NamedTuple):
    loss: float
    draft: Draft


# The best option of one leaf, of two, and so on.
Menu = list[Option]


class Summary(NamedTuple):
    """Of each node as a leaf: its loss, and the `CutRefitter`'s costs and means."""

    losses: np.ndarray
    costs: np.ndarray
    means: np.ndarray


class _OnCodes:
    """A CART that takes codes as they are. Learning their levels would take most of each fit."""

    def fit_codes(self: Any, schema: Schema, X: np.ndarray, y: Any, weights: np.ndarray) -> Draft:
        self._schema = schema
        return draft_of(self.fit(X, y, weights).tree_)

    def _learn_table(self, X: np.ndarray) -> np.ndarray:
        return X


class _Classifier(_OnCodes, CARTClassifier): ...


class _Regressor(_OnCodes, CARTRegressor): ...


class Search:
    """Its drafts test the cloud's codes."""

    def __init__(
        self, cloud: Cloud, oracle: Oracle, is_category: np.ndarray, limits: Limits, n_jobs: Any
    ) -> None:
        self._columns, self._weights = cloud.columns, cloud.weights
        self._is_category, self._limits, self._n_jobs = is_category, limits, n_jobs
        self._n_leaves = min(limits.most_leaves, MOST_SEARCHED_LEAVES)
        self._everything = np.arange(len(cloud.weights), dtype=np.int32)
        self._price = limits.min_gain * float(cloud.weights.sum())  # of a leaf
        self._n_classes = len(oracle.classes()) if oracle.classifies else 0
        if oracle.classifies:
            self._labels = oracle.labels(cloud.answers)
            probabilities = cloud.answers[:, : 0 if oracle.n_labels else None]
            self._z = probabilities * math.sqrt(_GINI_WEIGHT)
        else:
            exponent = math.frexp(oracle.magnitude)[1]
            self._labels = np.zeros(len(cloud.weights), dtype=np.int32)
            with np.errstate(over="ignore", under="ignore"):
                self._z = np.ldexp(cloud.answers, -exponent)
                self._price = min(float(np.ldexp(self._price, -2 * exponent)), 1e300)
        n_codes = np.array(list(map(len, cloud.values)), dtype=np.int32)
        levels = {j: range(n_codes[j]) for j in np.flatnonzero(is_category).tolist()}
        self._schema = Schema(len(n_codes), levels=levels)
        self._refitter = _grids.CutRefitter(
            cloud.columns, n_codes, is_category, FEW_LEVELS, cloud.weights, self._labels, self._z
        )

    def run(self, guide: Draft, bar: Bar) -> Draft:
        """Start from CART's tree and from the ``guide``, and go on with the better."""
        plain = self._choose(self._grow(self._everything, 0, 3 * self._n_leaves)).draft
        options = []
        for start in (plain, guide):
            options.append(self.polish(self.regrow(self.polish(start).draft)))
            bar.advance()
        best = self.polish(self.regrow(self._choose(options).draft, by_entropy=True))
        bar.advance()
        draft = self._choose([*options, best]).draft
        if self._limits.most_leaves > self._n_leaves:
            draft = self._extend(draft)
        bar.advance()
        return draft

    def regrow(self, draft: Draft, *, by_entropy: bool = False) -> Draft:
        tree = tree_of(draft, len(self._columns))
        sizes = arrays_of(tree).totals(np.ones(tree.n_leaves)).astype(int).tolist()
        fresh = [
            self._grow(points, depth, 2 * sizes[node] + 2, by_entropy=by_entropy)
            for node, depth, points in descend(draft, self._columns)
        ]
        return self._choose(self._menu(draft, fresh)).draft

    def polish(self, draft: Draft) -> Option:
        for n_done in range(_POLISHES + 1):
            draft, tree, leaves = self._without_empty_leaves(draft)
            summary = self._summarise(tree, leaves, self._everything)
            if n_done == _POLISHES or not self._refit_cuts(draft, tree, summary):
                break
        return Option(float(summary.losses[tree.children_left < 0].sum()), draft)

    def _refit_cuts(self, draft: Draft, tree: Tree, summary: Summary) -> bool:
        """One pass, in place. No cut below the one at hand has changed, so ``tree`` serves all."""
        has_changed = False
        for node, _, points in descend(draft, self._columns):
            if draft[node] is not None and (cut := self._better_cut(tree, node, points, summary)):
                draft[node], has_changed = cut, True
        return has_changed

    def _better_cut(
        self, tree: Tree, node: int, points: np.ndarray, summary: Summary
    ) -> Cut | None:
        checked, tolerance = arrays_of(tree).checked, _TOLERANCE * summary.losses[node]
        work = 5 * len(points) * (len(self._columns) + self._z.shape[1] + tree.max_depth)
        found = Job(work).run(
            lambda _, monitor: self._refitter.refit(
                checked, node, points, summary.costs, summary.means, tolerance, monitor
            )
        )
        if found is None:
            return None
        feature, left, missing_left = found
        if self._is_category[feature]:
            return Cut(feature, 0, missing_left, np.array(left, dtype=np.intp))
        return Cut(feature, left[0] + 0.5, missing_left)

    def _without_empty_leaves(self, draft: Draft) -> tuple[Draft, Tree, np.ndarray]:
        """A new draft, its tree, and each point's leaf."""
        tree = tree_of(draft, len(self._columns))
        is_leaf, right, leaves = tree.children_left < 0, tree.children_right, self._apply(tree)
        counts = arrays_of(tree).totals(np.bincount(leaves, minlength=len(draft))[is_leaf])
        is_kept = np.where(is_leaf, counts > 0, (counts[right] > 0) & (counts[right] < counts))
        kept = [draft[node] for node in np.flatnonzero(is_kept)]
        if len(kept) < len(draft):
            tree = tree_of(kept, len(self._columns))
        # Every point stays in its leaf, which only has a new number.
        return kept, tree, (np.cumsum(is_kept, dtype=np.int32) - 1)[leaves]

    def _extend(self, draft: Draft) -> Draft:
        """Let CART go on from the leaves, which share the remaining splits by their losses."""
        tree = tree_of(draft, len(self._columns))
        losses = self._summarise(tree, self._apply(tree), self._everything).losses
        totals = np.cumsum(np.append(0, losses * (tree.children_left < 0)))
        n_splits = self._limits.max_leaf_nodes - tree.n_leaves
        shares = np.diff(np.round(totals / (totals[-1] or 1) * n_splits)).astype(int).tolist()
        extended: Draft = []
        for node, depth, points in descend(draft, self._columns):
            if draft[node] is not None or not shares[node] or depth >= self._limits.max_depth:
                extended.append(draft[node])
            else:
                extended += self._pruned(*self._fit(points, depth, shares[node] + 1))
        return extended

    def _pruned(self, draft: Draft, losses: np.ndarray) -> Draft:
        """Without the subtrees that are not worth their leaves' price.

        A menu would be quadratic in the leaves, and CART's own pruning has another loss.
        """
        is_kept = np.ones(len(draft), dtype=bool)
        below: list[tuple[float, int]] = []  # the cost and the end of each finished subtree
        for node in reversed(range(len(draft))):
            cost, end = losses[node] + self._price, node + 1
            if draft[node] is not None:
                (left, _), (right, end) = below.pop(), below.pop()
                if left + right < cost - _TOLERANCE * losses[node]:
                    cost = left + right
                else:
                    draft[node], is_kept[node + 1 : end] = None, False
            below.append((cost, end))
        return [draft[node] for node in np.flatnonzero(is_kept)]

    def _grow(
        self, points: np.ndarray, depth: int, n_leaves: int, *, by_entropy: bool = False
    ) -> Menu:
        """The prunings of CART's tree on these points."""
        draft, losses = self._fit(points, depth, n_leaves, by_entropy=by_entropy)
        return self._menu(draft, [[Option(loss, [None])] for loss in losses.tolist()])

    def _fit(
        self, points: np.ndarray, depth: int, n_leaves: int, *, by_entropy: bool = False
    ) -> tuple[Draft, np.ndarray]:
        """CART's tree on these points, and the loss of each node as a leaf."""
        labels, z = self._labels[points], self._z[points]
        if depth >= self._limits.max_depth or ((labels == labels[0]).all() and (z == z[0]).all()):
            leaves = np.zeros(len(points), dtype=np.int32)
            return [None], self._summarise(tree_of([None], 1), leaves, points).losses
        options: dict[str, Any] = {
            "max_leaf_nodes": n_leaves if n_leaves < len(points) else None,
            "max_depth": self._limits.max_depth - depth,
            "n_jobs": self._n_jobs,
        }
        model: _OnCodes = _Regressor(**options)
        if not self._n_classes:
            y = z[:, 0]
        elif by_entropy or not 0 < z.shape[1] <= _MOST_OUTPUTS:
            model, y = _Classifier(criterion="entropy" if by_entropy else "gini", **options), labels
        else:
            # The label draws cuts to where it changes, and the probabilities act where it does not.
            y = z / math.sqrt(_GINI_WEIGHT) + np.eye(self._n_classes)[labels]
            y = y[:, 1] if self._n_classes == 2 else y
        X = self._columns.take(points, axis=1).T
        draft = model.fit_codes(self._schema, X, y, self._weights[points])
        tree = tree_of(draft, len(self._columns))
        return draft, self._summarise(tree, self._apply(tree, X), points).losses

    def _menu(self, draft: Draft, others: list[Menu]) -> Menu:
        """The root's, if each node can keep its cut or take an option of its ``others``."""
        below: list[Menu] = []
        for cut, menu in zip(reversed(draft), reversed(others), strict=True):
            if cut is not None:
                kept = menu[:1] + join(cut, below.pop(), below.pop(), self._n_leaves)
                # Of equals the present cut stays.
                both = [
                    a if a.loss <= b.loss * (1 + _TOLERANCE) else b
                    for a, b in zip(kept, menu, strict=False)
                ]
                menu = both + kept[len(both) :] + menu[len(both) :]
            below.append(menu)
        return below[0]

    def _choose(self, options: list[Option]) -> Option:
        """The smallest of those whose loss, with the price of their leaves, is least."""
        sizes = np.array([count_leaves(option.draft) for option in options])
        costs = np.array([option.loss for option in options]) + self._price * (sizes - 1)
        best = np.flatnonzero(costs <= costs.min() * (1 + _TOLERANCE))
        return options[best[sizes[best].argmin()]]

    def _apply(self, tree: Tree, X: np.ndarray | None = None) -> np.ndarray:
        return tree.apply(self._columns.T if X is None else X, n_jobs=self._n_jobs).astype(np.int32)

    def _summarise(self, tree: Tree, leaves: np.ndarray, points: np.ndarray) -> Summary:
        """Every leaf must have some of the points."""
        arrays, n_nodes, weights = arrays_of(tree), tree.node_count, self._weights[points]
        if not self._n_classes:
            tally = Targets(self._z[points, 0], 0, weights).tally(leaves, n_nodes)
            nodes = np.arange(n_nodes, dtype=np.int32)
            totals, means, variances = tally.summarise(nodes, arrays.checked, arrays.nodes["right"])
            return Summary(totals * variances, np.zeros((n_nodes, 1)), means)
        votes = _grids.sum_weights(leaves, self._labels[points], weights, n_nodes, self._n_classes)
        arrays.checked.sum_leaves(votes)
        totals = votes.sum(axis=1, keepdims=True)
        members = sparse.csr_array((weights, (leaves, points)), (n_nodes, len(self._z)))
        means = members @ self._z
        if means.size:
            arrays.checked.sum_leaves(means)
            means /= totals
        shares = means / math.sqrt(_GINI_WEIGHT) if means.size else votes / totals
        costs = (np.arange(self._n_classes) != shares.argmax(axis=1)[:, None]).astype(np.float64)
        squares = (shares**2).sum(axis=1, keepdims=True)
        # The Gini impurity of the mean is the squared error, but for what no tree can change.
        impurities = _GINI_WEIGHT * totals * np.maximum(1 - squares, 0)
        losses = (votes * costs).sum(axis=1) + impurities[:, 0]
        if not means.size:
            costs += _GINI_WEIGHT * (squares - 2 * shares)
        return Summary(losses, costs, means)


def join(cut: Cut, left: Menu, right: Menu, most_leaves: int) -> Menu:
    """The best options of two leaves and more that begin with this cut."""
    losses = np.full((len(left), len(left) + len(right) - 1), np.inf)
    i = np.arange(len(left))[:, None]
    sums = np.add.outer([one.loss for one in left], [one.loss for one in right])
    losses[i, i + np.arange(len(right))] = sums
    return [
        Option(losses[i, k], [cut, *left[i].draft, *right[k - i].draft])
        for k, i in enumerate(losses[:, : most_leaves - 1].argmin(axis=0).tolist())
    ]
