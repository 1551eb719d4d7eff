"""Context CART against a plain search that tries every cut of every finalist."""

import itertools
import math
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from treecore import CARTClassifier, CARTRegressor
from treecore.influence import ContextCARTClassifier, ContextCARTRegressor

MISSING = 8


def octiles(x, w, is_category):
    present = ~np.isnan(x)
    levels = np.unique(x[present])
    if is_category and len(levels) <= 8:
        return np.where(present, np.searchsorted(levels, x) * 8 // max(len(levels), 1), MISSING)
    middle = ((x[:, None] > x) @ w + (x[:, None] >= x) @ w) / (w[present].sum() or 1)
    return np.where(present, np.floor(4 * middle), MISSING).astype(int)


def all_cuts(x, is_category):
    """One row for each cut, true on the left."""
    values, is_missing = np.unique(x), np.isnan(x)
    if is_category:
        subsets = np.array(list(itertools.product([False, True], repeat=len(values))))
        return subsets[:, np.searchsorted(values, x)]
    below = x <= values[:, None]
    return np.vstack([below, below | is_missing])


class PlainNode:
    def __init__(self, X, z, w, categorical, least):
        self.X, self.z, self.w, self.least = X, z - np.average(z, 0, w), w, least
        self.is_category = [j in categorical for j in range(X.shape[1])]
        self.unit = (w @ self.z**2).sum() / w.sum() * (w @ w) / w.sum()
        self.codes = [octiles(x, w, c) for x, c in zip(X.T, self.is_category, strict=True)]
        self.varying = [j for j, x in enumerate(X.T) if len(np.unique(x)) > 1]

    def scores(self, cuts, lines, level):
        """A level of None is CART, which pays nothing."""
        gains, df = np.zeros(len(cuts)), np.zeros(len(cuts))
        for line in np.unique(lines):
            inside = lines == line
            left, w, z = cuts[:, inside], self.w[inside], self.z[inside]
            crossed = left.any(axis=1) & ~left.all(axis=1)
            a, b = left[crossed] * w, ~left[crossed] * w
            gaps = a @ z / a.sum(1)[:, None] - b @ z / b.sum(1)[:, None]
            gains[crossed] += a.sum(1) * b.sum(1) / w.sum() * (gaps**2).sum(axis=1)
            df += crossed
        if level is not None:
            gains -= self.unit * (df + 2 * np.sqrt(df * level) + 2 * level)
        return np.where(df > 0, gains, -np.inf)

    def pairs(self, level):
        ranked = []
        for k, j in itertools.permutations(self.varying, 2):
            contexts = [self.codes[j] * q // 8 for q in (2, 4, 8)]
            if self.is_category[j] and len(set(self.X[:, j][self.codes[j] < MISSING])) > 8:
                contexts.append(np.nan_to_num(self.X[:, j], nan=-1))
            cuts = self.codes[k] <= np.arange(8)[:, None]
            ranked += [(self.scores(cuts, c, level).max(), k, c) for c in contexts]
        ranked.sort(key=lambda entry: -entry[0])
        return [(k, lines, level) for _, k, lines in ranked[:3]]

    def triples(self, level):
        signs = np.where(np.array(self.codes) >= 4, 1, -1)
        ranked = sorted(
            itertools.combinations(self.varying, 3),
            key=lambda triple: -(((self.w * signs[list(triple)].prod(axis=0)) @ self.z) ** 2).sum(),
        )
        return [
            (k, np.array([1, 2]) @ signs[[j for j in triple if j != k]], level)
            for triple in ranked[:3]
            for k in triple
        ]

    def trials(self, order):
        n, d = self.X.shape
        trials = [(k, np.zeros(n), None) for k in self.varying]
        if n >= 16:
            trials += self.pairs(math.log(3 * d * (d - 1)))
            trials += self.triples(math.log(d * (d - 1) * (d - 2) / 2)) if order == 2 else []
        return trials

    def best(self, trials, only=None):
        """The highest score, of all cuts or of the one given, and whether it has a context."""
        found = []
        for k, lines, level in trials:
            cuts = all_cuts(self.X[:, k], self.is_category[k]) if only is None else only[None]
            cuts = cuts[np.minimum(cuts.sum(1), (~cuts).sum(1)) >= self.least]
            if level is not None and self.is_category[k]:
                level += (len(np.unique(self.X[:, k])) - 2) * math.log(2)
            found.append((self.scores(cuts, lines, level).max(initial=-np.inf), level is not None))
        return max(found)


def audit(model, X, z, w):
    """Check every split. Return the score of each, and how many had a context."""
    tree, scores, n_conditional = model.tree_, {}, 0
    reached = model.decision_path(X).toarray().T.astype(bool)
    for node in np.flatnonzero(tree.feature >= 0):
        rows = reached[node]
        plain = PlainNode(X[rows], z[rows], w[rows], model.categories_, model.min_samples_leaf)
        trials = plain.trials(model.order)
        scores[node], is_conditional = plain.best(trials)
        own = [trial for trial in trials if trial[0] == tree.feature[node]]
        assert plain.best(own, reached[node + 1, rows])[0] == pytest.approx(scores[node])
        n_conditional += is_conditional
    return scores, n_conditional


def random_problem(seed, task, kind, order, n_rows=300):
    rng = np.random.default_rng(seed)
    X = rng.random((n_rows, 10 if kind == "plain" else 4))
    halves = X >= 0.5
    if kind == "ties":
        X = np.round(X * [2, 9, 30, 900])
    if kind == "levels":
        X[:, :2] = np.column_stack([rng.integers(4, size=n_rows), rng.integers(9, size=n_rows)])
        # A triple sees only the halves of the levels, in their order.
        halves[:, :2] = X[:, :2] % 2 if order == 1 else X[:, :2] >= [2, 4]
    if kind in ("missing", "levels"):
        X[rng.random(X.shape) < 0.05] = np.nan
    signal = halves[:, rng.permutation(X.shape[1])[: order + 1]].sum(axis=1) % 2
    noisy = np.column_stack([signal, signal]) ^ (rng.random((n_rows, 2)) < 0.05)
    y = {
        "number": signal + rng.normal(0, 0.2, n_rows),
        "numbers": noisy + rng.normal(0, 0.2, noisy.shape),
        "two classes": noisy[:, 0],
        "classes": noisy.sum(axis=1),
        "labels": np.column_stack([noisy[:, 0], noisy.sum(axis=1)]),
    }[task]
    z = y.reshape(n_rows, -1)
    if y.dtype.kind != "f":
        z = np.eye(3)[z].reshape(n_rows, -1)
    model = (ContextCARTRegressor if y.dtype.kind == "f" else ContextCARTClassifier)(order=order)
    return X, y, z, model.set_params(categorical_features=[0, 1] if kind == "levels" else [])


TASKS = ["number", "numbers", "two classes", "classes", "labels"]
KINDS = ["plain", "ties", "missing", "levels"]


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("task", TASKS)
def test_every_split_is_the_best_by_the_definition(simd, task, kind, order):
    seed = [*simd.encode(), TASKS.index(task), KINDS.index(kind), order]
    X, y, z, model = random_problem(seed, task, kind, order)
    weights = np.random.default_rng(seed).uniform(0.5, 2, len(X))
    _, n_conditional = audit(model.set_params(max_depth=2).fit(X, y, weights), X, z, weights)
    assert n_conditional


@given(st.integers(0, 2**32), st.sampled_from(KINDS[1:]), st.integers(1, 2), st.integers(1, 30))
def test_small_nodes_without_weights_and_with_a_least_leaf(seed, kind, order, least):
    X, y, z, model = random_problem(seed, "number", kind, order, n_rows=60 + seed % 70)
    audit(model.set_params(max_depth=2, min_samples_leaf=least).fit(X, y), X, z, np.ones(len(X)))
    assert model.tree_.n_node_samples.min() >= least


@pytest.mark.parametrize("n_values", [600, 3000, 10**9])
def test_sorted_lists_and_runs_of_equal_values_get_the_same_octiles(n_values):
    X, y, z, model = random_problem(0, "number", "missing", 1, n_rows=700)
    X = np.round(np.maximum(X, 0.3) * n_values)
    _, n_conditional = audit(model.set_params(max_depth=3).fit(X, y), X, z, np.ones(len(X)))
    assert n_conditional


def test_a_leaf_budget_takes_the_highest_scores_first():
    X, y, z, model = random_problem(1, "number", "missing", 2)
    full = model.set_params(max_depth=4).fit(X, y).tree_
    scores, _ = audit(model, X, z, np.ones(len(X)))
    leaves = [0]
    for budget in range(2, 11):
        node = max((leaf for leaf in leaves if leaf in scores), key=scores.get)
        leaves.remove(node)
        leaves += [node + 1, full.children_right[node]]
        tree = model.set_params(max_leaf_nodes=budget).fit(X, y).tree_
        assert np.array_equal(tree.value[tree.feature < 0], full.value[sorted(leaves)])


@pytest.mark.parametrize("task", TASKS)
def test_order_0_is_cart(task):
    X, y, _, model = random_problem(0, task, "missing", 0)
    cart = (CARTRegressor if y.dtype.kind == "f" else CARTClassifier)(max_leaf_nodes=20)
    model.set_params(max_leaf_nodes=20)
    assert pickle.dumps(model.fit(X, y).tree_) == pickle.dumps(cart.fit(X, y).tree_)


def test_pure_noise_gets_carts_cut():
    rng = np.random.default_rng(0)
    n_different = 0
    for _ in range(100):
        X, y, w = rng.random((500, 10)), rng.integers(2, size=500), rng.poisson(1, 500)
        ours = ContextCARTClassifier(order=2, max_depth=1).fit(X, y, w).tree_
        n_different += (
            ours.threshold[0] != CARTClassifier(max_depth=1).fit(X, y, w).tree_.threshold[0]
        )
    assert n_different <= 1
