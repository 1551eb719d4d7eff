"""Explanations by their definitions: over all sets of features, and by predicting changed rows."""

import itertools
import math

import numpy as np
from random_trees import AWKWARD, random_tree, with_random_values

from treecore._core.tables import Schema
from treecore.tree import Link, make_ensemble, parts_of

CODES = [0, 1, 2, 52, 53, 70]


def random_model(seed, n_features, n_splits, n_rows, width=1, n_trees=3):
    """An ensemble and rows, with missing cells, sets, repeated features and weights of 0."""
    rng = np.random.default_rng(seed)
    values = rng.choice(AWKWARD, 7)
    trees, offsets = [], []
    for _ in range(n_trees):
        own_splits, own_width = rng.integers(n_splits + 1), rng.integers(1, width + 1)
        weights = rng.integers(4, size=2 * own_splits + 1) * rng.random(2 * own_splits + 1)
        weights[0] = 1
        codes = CODES[: rng.choice([4, 6])]
        chain = rng.random() < 0.3
        tree = random_tree(rng, own_splits, n_features, values, codes, 0.3, chain, weights)
        trees.append(with_random_values(rng, tree, own_width, is_sparse=rng.random() < 0.5))
        offsets.append(rng.integers(width - own_width + 1))
    model = ensemble(trees, base=rng.normal(size=width), offsets=offsets, divisor=min(n_trees, 2))
    return model, rng.choice([*values, *CODES, np.nan], (n_rows, n_features))


def ensemble(trees, **parts):
    return make_ensemble(trees, Schema(trees[0].n_features, is_known=False), Link(), **parts)


def goes_left(tree, node, x):
    if node in tree.categories:
        side = np.isin(np.floor(x), tree.categories[node]) == tree.categories_go_left[node]
    else:
        side = x <= tree.threshold[node]
    return np.where(np.isnan(x), tree.missing_go_to_left[node], side)


def left_share(tree, node):
    left, right = tree.weighted_n_node_samples[[node + 1, tree.children_right[node]]]
    return left / (left + right) if left + right else 0.5


def worth_by_weights(model, X, known):
    parts = parts_of(model)
    sums = np.zeros((len(X), len(parts.base)))
    for tree, offset in zip(parts.trees, parts.offsets, strict=True):
        reach, values = {0: np.ones(len(X))}, tree.value.reshape(tree.node_count, -1)
        for node, right in enumerate(tree.children_right):
            if right < 0:
                sums[:, offset : offset + values.shape[1]] += np.outer(reach[node], values[node])
                continue
            feature = tree.feature[node]
            left = (
                goes_left(tree, node, X[:, feature]) if feature in known else left_share(tree, node)
            )
            reach[node + 1], reach[right] = reach[node] * left, reach[node] * (1 - left)
    return parts.base + sums / parts.divisor


def worth_against(model, X, known, background):
    """Also the partial dependence on the known features, at X's rows."""
    mixed = np.where(np.isin(np.arange(X.shape[1]), list(known)), X[:, None], background)
    return model.predict_raw(mixed.reshape(-1, X.shape[1])).reshape(*mixed.shape[:2], -1).mean(1)


def attributions(model, X, background=None, index="shapley"):
    """The base values, the values, and the interactions as shap splits them."""
    n = X.shape[1]
    sets = [frozenset(S) for size in range(n + 1) for S in itertools.combinations(range(n), size)]
    if background is None:
        worth = {S: worth_by_weights(model, X, S) for S in sets}
    else:
        worth = {S: worth_against(model, X, S, background) for S in sets}

    def weight(S, n_others):
        if index == "banzhaf":
            return 0.5**n_others
        return 1 / (n_others + 1) / math.comb(n_others, len(S))

    base = worth[frozenset()][0]
    values, pairs = np.zeros((len(X), n, len(base))), np.zeros((len(X), n, n, len(base)))
    for S in sets:
        for i in set(range(n)) - S:
            values[:, i] += weight(S, n - 1) * (worth[S | {i}] - worth[S])
            for k in set(range(n)) - S - {i}:
                gain = worth[S | {i, k}] - worth[S | {i}] - worth[S | {k}] + worth[S]
                pairs[:, i, k] += weight(S, n - 2) * gain / 2
    pairs[:, range(n), range(n)] = values - pairs.sum(axis=2)
    return base, values, pairs


def influences(model, X):
    found = []
    for j in range(X.shape[1]):
        lines = np.where(np.arange(X.shape[1]) == j, X, X[:, None])
        raw = model.predict_raw(lines.reshape(-1, X.shape[1])).reshape(len(X), len(X), -1)
        found.append(raw.var(axis=1).mean(axis=0))
    return np.array(found)
