"""CART by brute force: every split of every node, scored from the definitions."""

import itertools

import numpy as np
import pytest
from scipy.special import xlogy


def loss(criterion, y, w):
    """Weight times impurity, averaged over the columns of y."""
    total = 0.0
    for column in y.T:
        if criterion in ("gini", "entropy"):
            shares = np.array([w[column == label].sum() for label in set(column)]) / w.sum()
            each = shares * (1 - shares) if criterion == "gini" else -shares * np.log2(shares)
            total += w.sum() * each.sum()
        elif criterion == "absolute_error":
            total += (np.abs(column - column[:, None]) @ w).min()
        elif criterion == "poisson":
            mean = np.average(column, weights=w)
            total += w @ xlogy(column, column / mean) if mean else 0
        else:
            total += w @ (column - np.average(column, weights=w)) ** 2
    return total / y.shape[1]


def partitions(x, categorical):
    """Each way to split a column, as the rows that go left, lowest threshold first."""
    missing = np.isnan(x)
    values = np.unique(x[~missing])
    if categorical:
        groups = [x == value for value in values] + [missing] * int(missing.any())
        for size in range(1, len(groups)):
            for chosen in itertools.combinations(groups[1:], size):
                yield np.any(chosen, axis=0)
        return
    for value in values if missing.any() else values[:-1]:
        yield x <= value
    for value in values[:-1] if missing.any() else ():
        yield (x <= value) | missing


def goes_left(tree, node, x):
    if node in tree.categories:
        left = np.isin(x, tree.categories[node]) == tree.categories_go_left[node]
    else:
        left = x <= tree.threshold[node]
    return np.where(np.isnan(x), tree.missing_go_to_left[node], left)


def rows_by_node(tree, X):
    rows = {0: np.arange(len(X))}
    for node in np.flatnonzero(tree.children_left >= 0):
        left = goes_left(tree, node, X[rows[node], tree.feature[node]])
        rows[tree.children_left[node]] = rows[node][left]
        rows[tree.children_right[node]] = rows[node][~left]
    return rows


def leaves(tree, X):
    found = np.zeros(len(X), dtype=int)
    for node, rows in sorted(rows_by_node(tree, X).items()):
        found[rows] = node
    return found


def depths(tree):
    found = np.zeros(tree.node_count, dtype=int)
    for node in np.flatnonzero(tree.children_left >= 0):
        found[[tree.children_left[node], tree.children_right[node]]] = found[node] + 1
    return found


def allowed_splits(model, X, y, w, least_weight):
    """(gain, feature, left rows) of each split that the model's leaf limits allow."""
    whole = loss(model.criterion, y, w)
    for feature, x in enumerate(X.T):
        for left in partitions(x, feature in model.categories_):
            sides = (left, ~left)
            if model.criterion == "poisson" and not all(
                y[s].any(axis=0)[y.any(axis=0)].all() for s in sides
            ):
                continue  # a mean of 0 has infinite deviance on any new positive count
            if all(s.sum() >= model.min_samples_leaf and w[s].sum() >= least_weight for s in sides):
                yield whole - sum(loss(model.criterion, y[s], w[s]) for s in sides), feature, left


def assert_exact(model, X, y, w=None):
    """Every node has the right statistics and the best split, and no leaf stopped early.

    Categories in X are given by their codes.
    """
    tree, y = model.tree_, y.reshape(len(y), -1)
    w = np.ones(len(y)) if w is None else w
    least_weight = model.min_weight_fraction_leaf * w.sum() * (1 - 1e-12)
    depth = depths(tree)
    for node, rows in rows_by_node(tree, X).items():
        whole = loss(model.criterion, y[rows], w[rows])
        assert tree.n_node_samples[node] == len(rows)
        assert tree.weighted_n_node_samples[node] == pytest.approx(w[rows].sum())
        assert tree.impurity[node] == pytest.approx(whole / w[rows].sum(), abs=1e-12)
        _assert_value(model, tree.value[node], y[rows], w[rows])
        splits = list(allowed_splits(model, X[rows], y[rows], w[rows], least_weight))
        best = max((gain for gain, _, _ in splits), default=-np.inf)
        may_split = (
            len(rows) >= model.min_samples_split
            and depth[node] < (model.max_depth or np.inf)
            and (y[rows] != y[rows[0]]).any()
            and best + 1e-11 >= model.min_impurity_decrease * w.sum()
        )
        assert (tree.children_left[node] >= 0) == may_split
        if may_split:
            # Far above rounding, and far below any real difference between such small sums.
            tied = [split for split in splits if split[0] >= best - 1e-11]
            feature = tied[0][1]
            assert tree.feature[node] == feature
            left = goes_left(tree, node, X[rows, feature])
            if feature in model.categories_:
                assert any((left == split[2]).all() or (left != split[2]).all() for split in tied)
            else:
                np.testing.assert_array_equal(left, tied[0][2])


def _assert_value(model, value, y, w):
    for output, column in enumerate(y.T):
        if hasattr(model, "classes_"):
            classes = model.classes_[output] if y.shape[1] > 1 else model.classes_
            shares = [w[column == label].sum() / w.sum() for label in classes]
            assert value[output, : len(classes)] == pytest.approx(shares)
        elif model.criterion == "absolute_error":
            least = loss("absolute_error", column[:, None], w)
            assert w @ np.abs(column - value[output, 0]) == pytest.approx(least)
        else:
            assert value[output, 0] == pytest.approx(np.average(column, weights=w))


def tree_bytes(tree):
    names = "children_right feature threshold missing_go_to_left value impurity n_node_samples"
    sets = [(node, codes.tolist()) for node, codes in tree.categories.items()]
    return [getattr(tree, name).tobytes() for name in names.split()], sets
