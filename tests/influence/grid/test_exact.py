"""GridCART against its definition, worked out in fractions on the dense grid."""

import itertools
import math
from collections import defaultdict
from fractions import Fraction

import numpy as np
import pytest
from scipy import sparse

from treecore._ext._runtime import Monitor
from treecore._ext.influence._grids import SparseGrid
from treecore.influence import (
    GridCARTClassifier,
    GridCARTRegressor,
    LocalRows,
    feature_influences,
    split_gains,
)
from treecore.influence.grid._growth import find_lines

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


def entropy(items):
    """Weight times entropy in bits."""
    sums = [s for s in map(sum, zip(*([w * v for v in z] for w, z in items), strict=True)) if s]
    return sum(s * math.log2(sum(sums) / s) for s in sums)


TASKS = [(0, impurity), (2, impurity), (4, impurity), (2, entropy), (4, entropy)]


def lines_of(cells, feature, left, by_line=True):
    lines = defaultdict(lambda: ([], []))
    for cell, item in cells.items():
        others = cell[:feature] + cell[feature + 1 :] if by_line else ()
        lines[others][cell[feature] in left].append(item)
    return lines.values()


def gain(cells, feature, left, *, by_line=True, loss=impurity):
    lines = lines_of(cells, feature, left, by_line)
    return sum(loss(a + b) - loss(a) - loss(b) for a, b in lines if a and b)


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

    def audit(self, tree, loss=impurity):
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
            scores = [gain(cells, *cut, loss=loss) for cut in cuts]
            by_line = any(scores)
            if not by_line:
                n_fallbacks += 1
                scores = [gain(cells, *cut, by_line=False, loss=loss) for cut in cuts]
            # Fractions are exact, and entropies are rounded.
            best = max(scores) if loss is impurity else pytest.approx(max(scores), rel=1e-11)
            best_feature, best_left = cuts[scores.index(best)]
            left = {b for b in box[feature] if goes_left(tree, node, b)}
            gains[node] = gain(cells, feature, left, by_line=by_line, loss=loss)
            assert (feature, gains[node]) == (best_feature, best)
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
        return tree.missing_go_to_left[node]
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
@pytest.mark.parametrize(("n_classes", "loss"), TASKS)
@pytest.mark.parametrize("kind", ["plain", "missing", "levels", "sparse"])
def test_every_split_is_the_best_by_the_definition(weighting, n_classes, loss, kind):
    for seed in range(6):
        missing = 0 if kind == "plain" else 0.15
        X, y, weights, model = random_problem(seed, n_classes, missing=missing)
        levels = [0] if kind == "levels" else []
        model.set_params(weighting=weighting, categorical_features=levels)
        if loss is entropy:
            model.set_params(criterion="entropy")
        model.fit(sparse.csr_array(X) if kind == "sparse" else X, y, weights)
        definition = Definition(X, y, weights, n_classes, weighting, levels)
        _, n_fallbacks = definition.audit(model.tree_, loss)
        assert model.n_fallback_splits_ == n_fallbacks


@pytest.mark.parametrize("weighting", WEIGHTINGS)
@pytest.mark.parametrize("seed", range(4))
def test_a_leaf_budget_takes_the_greatest_gains_first(weighting, seed):
    X, y, weights, model = random_problem(seed, 0)
    full = model.set_params(weighting=weighting).fit(X, y, weights).tree_
    gains, _ = Definition(X, y, weights, 0, weighting).audit(full)
    assert full.n_leaves > 2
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


def test_nodes_hold_their_entropy_in_bits():
    model = GridCARTClassifier(criterion="entropy", n_bins=4).fit(
        np.arange(4)[:, None], list("abcd")
    )
    assert model.tree_.impurity.tolist() == pytest.approx([2, 1, 0, 0, 1, 0, 0])


@pytest.mark.parametrize("weighting", WEIGHTINGS)
@pytest.mark.parametrize(("n_classes", "loss"), TASKS)
@pytest.mark.parametrize("kind", ["plain", "missing", "levels", "sparse"])
@pytest.mark.slow
def test_gains_and_influences_follow_the_definition(weighting, n_classes, loss, kind):
    for seed in range(6):
        X, y, weights, model = random_problem(seed, n_classes, missing=0.15 * (kind != "plain"))
        levels = [0] if kind == "levels" else []
        options = {
            "n_bins": model.n_bins,
            "bounds": model.bounds,
            "weighting": weighting,
            "categorical_features": levels,
            "criterion": "entropy" if loss is entropy else "gini" if n_classes else "squared_error",
            "sample_weight": weights,
        }
        given = sparse.csr_array(X) if kind == "sparse" else X
        definition = Definition(X, y, weights, n_classes, weighting, levels)
        cells = definition.cells([set(masses) for masses in definition.masses])
        unit = sum(w for w, _ in cells.values()) * (1 if n_classes else definition.scale**2)
        z = np.eye(n_classes, dtype=int)[y] if n_classes else y[:, None]
        # With its number as one more feature, each row is a cell.
        rows = {
            (*map(int, np.nan_to_num(X[i], nan=MISSING)), i): (
                int(weights[i]),
                tuple(z[i].tolist()),
            )
            for i in range(len(X))
        }
        for method, items, total in (("influence", cells, unit), ("cart", rows, weights.sum())):
            gains = split_gains(given, y, method, **options)
            for (j, b), ours in np.ndenumerate(gains):
                sides = [set(range(b + 1)), {*range(b + 1), MISSING}]
                if j in levels:
                    sides = [left for feature, left in definition.cuts(items) if feature == j]
                best = max(gain(items, j, s, by_line=items is cells, loss=loss) for s in sides)
                assert ours == pytest.approx(float(best / total), abs=1e-12)
        expected = [
            float(sum(loss(line) for line, _ in lines_of(cells, j, ())) / unit)
            for j in range(X.shape[1])
        ]
        assert feature_influences(given, y, **options) == pytest.approx(expected, abs=1e-12)


def root_gains(X, y, n_bins, weighting="joint", **options):
    return split_gains(X, y, n_bins=n_bins, bounds=(0, n_bins), weighting=weighting, **options)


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
    assert not root_gains(X, target(X), n_bins, method="cart").any()


COUNTS = {(0, 0): (3, 1), (1, 0): (0, 2), (2, 0): (0, 2), (0, 1): (0, 2), (1, 1): (2, 0)}
WORKED_X = np.array([cell for cell, counts in COUNTS.items() for _ in range(sum(counts))])
WORKED_Y = np.concatenate([np.repeat([0, 1], counts) for counts in COUNTS.values()])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"method": "cart"}, [1 / 72, 5 / 72, 1 / 144]),
        ({}, [1 / 2, 1 / 9, 7 / 18]),
        # The variance of a target of 0 and 1 is half its Gini impurity.
        ({"criterion": "squared_error"}, [17 / 96, 1 / 32, 7 / 48]),
        ({"weighting": "product"}, [11 / 27, 11 / 135, 10 / 27]),
    ],
    ids=["cart", "majority labels", "cell frequencies", "product"],
)
def test_gains_of_the_worked_example(options, expected):
    assert root_gains(WORKED_X, WORKED_Y, 3, **options).ravel()[:3] == pytest.approx(expected)


def test_product_gains_of_the_worked_example_with_the_other_fill():
    rows = LocalRows.read(WORKED_X, WORKED_Y, None, "auto", "gini", 1)
    grid, cells = rows.on_grid(3, np.array([[0.0, 3.0]] * 2))
    members, _ = find_lines(grid, cells, "product", 1, Monitor())
    targets, masses = cells.tally.targets, cells.marginals(grid)
    halves = SparseGrid(grid, cells, targets, members, 1, masses, 0, False).root_gains(
        False, Monitor()
    )
    assert 2 * halves[[0, 1, 3]] == pytest.approx([1 / 2, 1 / 10, 4 / 9])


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
