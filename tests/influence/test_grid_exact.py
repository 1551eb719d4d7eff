"""GridCART against its definition, worked out in fractions on the dense grid."""

import itertools
import math
from collections import defaultdict
from fractions import Fraction

import numpy as np
import pytest
from scipy import sparse

from treecore._ext._runtime import Monitor
from treecore.influence import GridCARTClassifier, GridCARTRegressor
from treecore.influence._growth import link_cells

MISSING = 99
WEIGHTINGS = ["joint", "product"]


def impurity(items):
    """Weight times Gini impurity or variance, of (weight, target vector) pairs of integers."""
    if len({z for _, z in items}) <= 1:
        return 0
    weight = sum(w for w, _ in items)
    sums = [sum(w * z[k] for w, z in items) for k in range(len(items[0][1]))]
    squares = sum(w * v * v for w, z in items for v in z)
    return Fraction(squares * weight - sum(s * s for s in sums), weight)


def gain(cells, feature, left, *, by_line=True):
    lines = defaultdict(lambda: ([], []))
    for cell, item in cells.items():
        others = cell[:feature] + cell[feature + 1 :] if by_line else ()
        lines[others][cell[feature] in left].append(item)
    return sum(impurity(a + b) - impurity(a) - impurity(b) for a, b in lines.values() if a and b)


class Definition:
    """X holds bins, and NaN for missing. Weights and targets are scaled to whole numbers."""

    def __init__(self, X, y, weights, n_classes, weighting, categorical=()):
        self.weighting, self.categorical, self.n_classes = weighting, categorical, n_classes
        rows = defaultdict(list)
        self.masses = [defaultdict(int) for _ in X.T]
        for x, label, w in zip(np.nan_to_num(X, nan=MISSING), y, weights, strict=True):
            cell = tuple(map(int, x))
            rows[cell].append((int(w), int(label)))
            for masses, place in zip(self.masses, cell, strict=True):
                masses[place] += int(w)
        totals = {cell: sum(w for w, _ in r) for cell, r in rows.items()}
        self.scale = math.lcm(sum(totals.values()), *totals.values())
        self.occupied = {cell: (totals[cell], self.target(r)) for cell, r in rows.items()}
        self.fill = self.target([row for r in rows.values() for row in r])

    def target(self, rows):
        if not self.n_classes:
            return (self.scale * sum(w * v for w, v in rows) // sum(w for w, _ in rows),)
        totals = [sum(w for w, label in rows if label == k) for k in range(self.n_classes)]
        return tuple(int(k == totals.index(max(totals))) for k in range(self.n_classes))

    def cells(self, box):
        inside = {c: z for c, z in self.occupied.items() if all(map(set.__contains__, box, c))}
        if self.weighting == "joint" or not inside:
            return inside
        spans = [
            {c[j] for c in inside} | (set() if j in self.categorical else bins - {MISSING})
            for j, bins in enumerate(box)
        ]
        return {
            cell: (
                math.prod(masses[b] for masses, b in zip(self.masses, cell, strict=True)),
                inside[cell][1] if cell in inside else self.fill,
            )
            for cell in itertools.product(*spans)
        }

    def cuts(self, cells):
        """(feature, bins on the left), in the order of the tie rule for ordered features."""
        for j in range(len(self.masses)):
            bins = sorted({cell[j] for cell in cells})
            for size in range(1, len(bins)):
                if j in self.categorical:
                    yield from ((j, set(left)) for left in itertools.combinations(bins, size))
                    continue
                yield j, set(bins[:size])
                if bins[-1] == MISSING and size + 1 < len(bins):
                    yield j, {*bins[:size], MISSING}

    def audit(self, tree):
        """Check every node. Return the gain of each inner one, and the number of fallbacks."""
        gains, n_fallbacks = {}, 0
        stack = [(0, [set(masses) for masses in self.masses])]
        while stack:
            node, box = stack.pop()
            cells = self.cells(box)
            assert (tree.feature[node] < 0) == (len({z for _, z in cells.values()}) <= 1)
            if (feature := tree.feature[node]) < 0:
                continue
            cuts = list(self.cuts(cells))
            scores = [gain(cells, *cut) for cut in cuts]
            by_line = any(scores)
            if not by_line:
                n_fallbacks += 1
                scores = [gain(cells, *cut, by_line=False) for cut in cuts]
            best_feature, best_left = cuts[scores.index(max(scores))]
            left = {b for b in box[feature] if goes_left(tree, node, b)}
            gains[node] = gain(cells, feature, left, by_line=by_line)
            assert (feature, gains[node]) == (best_feature, max(scores))
            present = {cell[feature] for cell in cells}
            if feature not in self.categorical and MISSING not in present:
                assert left & present == best_left
                a, b = max(best_left), min(present - best_left)
                first_right = (a + b + 1) // 2 if self.weighting == "joint" else a + 1
                assert tree.threshold[node] == pytest.approx(first_right - 0.5)
            for child, bins in ((node + 1, left), (tree.children_right[node], box[feature] - left)):
                stack.append((child, [*box[:feature], bins, *box[feature + 1 :]]))
        return gains, n_fallbacks


def goes_left(tree, node, place):
    if place == MISSING:
        return tree._packed.nodes["test"][node] >> 31
    if node in tree.categories:
        return (place in tree.categories[node]) == tree.categories_go_left[node]
    return place <= tree.threshold[node]


def random_problem(seed, n_classes, *, missing=0.0):
    rng = np.random.default_rng(seed)
    n_bins, n_features = [(4, 3), (7, 1), (4, 2), (2, 4)][seed % 4]
    n_rows = rng.choice([8, 25, 80])
    X = rng.integers(n_bins, size=(n_rows, n_features)).astype(float)
    X[rng.random(X.shape) < missing] = np.nan
    X[:n_bins, 0] = np.arange(n_bins)
    y = rng.integers(n_classes or 6, size=n_rows)
    y[:n_classes] = np.arange(n_classes)
    weights = rng.integers(1, 4, size=n_rows) if seed % 3 else np.ones(n_rows, dtype=int)
    estimator = GridCARTClassifier if n_classes else GridCARTRegressor
    return X, y, weights, estimator(n_bins=n_bins, bounds=(-0.5, n_bins - 0.5))


@pytest.mark.parametrize("weighting", WEIGHTINGS)
@pytest.mark.parametrize("n_classes", [0, 2, 4])
@pytest.mark.parametrize("kind", ["plain", "missing", "levels", "sparse"])
def test_every_split_is_the_best_by_the_definition(weighting, n_classes, kind):
    for seed in range(6):
        missing = 0 if kind == "plain" else 0.15
        X, y, weights, model = random_problem(seed, n_classes, missing=missing)
        levels = [0] if kind == "levels" else []
        model.set_params(weighting=weighting, categorical_features=levels)
        model.fit(sparse.csr_array(X) if kind == "sparse" else X, y, weights)
        _, n_fallbacks = Definition(X, y, weights, n_classes, weighting, levels).audit(model.tree_)
        assert model.n_fallback_splits_ == n_fallbacks


@pytest.mark.parametrize("weighting", WEIGHTINGS)
@pytest.mark.parametrize("seed", range(4))
def test_a_leaf_budget_takes_the_greatest_gains_first(weighting, seed):
    X, y, weights, model = random_problem(seed, 0)
    full = model.set_params(weighting=weighting).fit(X, y, weights).tree_
    gains, _ = Definition(X, y, weights, 0, weighting).audit(full)
    leaves = [0]  # oldest first
    for budget in range(2, min(full.n_leaves, 12) + 1):
        node = max((leaf for leaf in leaves if leaf in gains), key=gains.get)
        leaves.remove(node)
        leaves += [node + 1, full.children_right[node]]
        tree = model.set_params(max_leaf_nodes=budget).fit(X, y, weights).tree_
        assert tree.value[tree.feature < 0].ravel() == pytest.approx(
            full.value[sorted(leaves)].ravel()
        )


@pytest.mark.parametrize("weighting", WEIGHTINGS)
@pytest.mark.parametrize("n_classes", [0, 2, 4])
def test_nodes_hold_the_statistics_of_their_rows(weighting, n_classes):
    X, y, weights, model = random_problem(4, n_classes, missing=0.1)
    tree = model.set_params(weighting=weighting).fit(X, y, weights).tree_
    z = np.eye(n_classes)[y] if n_classes else y[:, None]
    for node, rows in enumerate(model.decision_path(X).toarray().T.astype(bool)):
        assert tree.n_node_samples[node] == rows.sum()
        assert tree.weighted_n_node_samples[node] == weights[rows].sum()
        if rows.any():
            mean = np.average(z[rows], 0, weights[rows])
            spread = np.average((z[rows] - mean) ** 2, 0, weights[rows]).sum()
        else:
            (parent,) = np.flatnonzero((tree.children_left == node) | (tree.children_right == node))
            mean, spread = tree.value[parent, 0], 0
        assert tree.value[node, 0] == pytest.approx(mean)
        assert tree.impurity[node] == pytest.approx(spread)


def root_gains(X, y, n_bins, weighting="joint", model=GridCARTClassifier):
    """The gain of each cut of each feature for a target of 0 and 1, in units of Gini impurity."""
    bounds = [(0, n_bins)] * len(X[0])
    grid, cells, _ = model(n_bins=n_bins, bounds=bounds)._learn_cells(X, y, None)
    gains = link_cells(grid, cells, weighting, 1, Monitor()).root_gains()
    gains = np.ldexp(gains, -2 * getattr(cells.tally, "exponent", 0))
    return 2 * np.nan_to_num(gains.reshape(-1, n_bins)[:, :-1]) / (weighting == "product" or len(y))


@pytest.mark.parametrize("weighting", WEIGHTINGS)
@pytest.mark.parametrize(
    ("n_bins", "target", "expected"),
    [
        (2, lambda X: X.sum(1) % 2, [[1 / 2]] * 2),
        (4, lambda X: (X // 2).sum(1) % 2, [[1 / 6, 1 / 2, 1 / 6]] * 2),
        (2, lambda X: X[:, :3].sum(1) % 2, [[1 / 2]] * 3 + [[0]]),
        (4, lambda X: X.sum(1) % 2, [[1 / 6, 0, 1 / 6]] * 2),
    ],
    ids=["xor", "xor on 4 bins", "parity and an idle feature", "checkerboard"],
)
def test_gains_where_cart_sees_none(weighting, n_bins, target, expected):
    X = np.array(list(itertools.product(range(n_bins), repeat=len(expected))))
    assert root_gains(X, target(X), n_bins, weighting) == pytest.approx(np.array(expected))


COUNTS = {(0, 0): (3, 1), (1, 0): (0, 2), (2, 0): (0, 2), (0, 1): (0, 2), (1, 1): (2, 0)}
WORKED_X = np.array([cell for cell, counts in COUNTS.items() for _ in range(sum(counts))])
WORKED_Y = np.concatenate([np.repeat([0, 1], counts) for counts in COUNTS.values()])


@pytest.mark.parametrize(
    ("model", "weighting", "expected"),
    [
        (GridCARTClassifier, "joint", [1 / 2, 1 / 9, 7 / 18]),
        (GridCARTRegressor, "joint", [17 / 48, 1 / 16, 7 / 24]),
        (GridCARTClassifier, "product", [11 / 27, 11 / 135, 10 / 27]),
    ],
)
def test_gains_of_the_worked_example(model, weighting, expected):
    gains = root_gains(WORKED_X, WORKED_Y, 3, weighting, model)
    assert gains.ravel()[:3] == pytest.approx(expected)


def test_tree_of_the_worked_example():
    tree = GridCARTClassifier(n_bins=3, bounds=(0, 3)).fit(WORKED_X, WORKED_Y).tree_
    assert tree.feature.tolist() == [0, 1, -2, -2, 1, -2, -2]
    assert tree.threshold[tree.feature >= 0] == pytest.approx([1, 1, 1])
    assert tree.value[tree.feature < 0, 0, 1].tolist() == [1 / 4, 1, 1, 0]


@pytest.mark.parametrize("seed", range(4))
def test_product_gain_is_at_least_carts_and_equals_it_for_one_feature(seed):
    X, y, _, model = random_problem(seed, 2)
    definition = Definition(X, y, np.ones(len(y)), 2, "product")
    cells = definition.cells([set(masses) for masses in definition.masses])
    gains, mass = root_gains(X, y, model.n_bins, "product"), len(y) ** X.shape[1]
    for feature, left in definition.cuts(cells):
        ours, cart = gains[feature, max(left)], gain(cells, feature, left, by_line=False) / mass
        assert ours == pytest.approx(gain(cells, feature, left) / mass)
        assert ours == pytest.approx(cart) if X.shape[1] == 1 else ours >= cart - 1e-15


@pytest.mark.parametrize("weighting", WEIGHTINGS)
def test_many_levels_of_one_feature_get_the_best_subset(weighting):
    rng = np.random.default_rng(0)
    subsets = (np.arange(1, 2**12)[:, None] >> np.arange(13)) & 1
    for _ in range(10):
        y, weights = rng.normal(size=13), rng.integers(1, 30, 13)
        left, total = subsets @ weights, weights.sum()
        gains = (
            (subsets @ (weights * y) - left * (weights @ y) / total) ** 2 / left / (total - left)
        )
        model = GridCARTRegressor(weighting=weighting, max_depth=1, categorical_features=[0])
        X = np.arange(13)[:, None]
        leaves = model.fit(X, y, weights).apply(X)
        assert np.array_equal(leaves != leaves[-1], subsets[gains.argmax()])
