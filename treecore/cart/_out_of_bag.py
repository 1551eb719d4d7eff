"""Out-of-bag predictions and permutation importances."""

import numpy as np
from scipy import sparse

from treecore._ext._runtime import Monitor
from treecore._ext.cart._bagging import OutOfBag, add_leaf_values, derive_seed
from treecore.cart._bagging import Bags, map_trees
from treecore.cart._training import Training
from treecore.tree._tree import Tree

_SHUFFLE_STREAM = 2**40 + 1


def try_out_of_bag(
    trees: list[tuple[Tree, int]], training: Training, bags: Bags, n_threads: int, monitor: Monitor
) -> tuple[np.ndarray, np.ndarray]:
    """Try each (tree, seed) on the rows that it did not draw.

    Returns the rows' mean values, of shape (rows, outputs, values) and NaN for a row that is in
    every bag; and each feature's importance, as the mean drop in a tree's accuracy or R².
    """
    data = _trial_data(training)

    def try_one(item: tuple[Tree, int]) -> tuple[Tree, np.ndarray, np.ndarray, np.ndarray]:
        tree, seed = item
        rows = np.flatnonzero(bags.weights(seed, monitor) == 0).astype(np.int64, copy=False)
        shuffle_seed = derive_seed(seed, _SHUFFLE_STREAM)
        return tree, rows, *data.try_tree(tree._checked, rows, shuffle_seed, monitor)

    sums = np.zeros((training.n_rows, training.n_outputs * max(training.n_classes, 1)))
    votes = np.zeros(training.n_rows)
    importances = np.zeros(training.n_features)
    n_tried = 0
    for tree, rows, leaves, rises in map_trees(try_one, trees, n_threads):
        if monitor.stopped:
            raise InterruptedError
        if len(rows):
            add_leaf_values(tree._checked, rows, leaves, sums)
            votes[rows] += 1
            importances += rises / (len(rows) * training.n_outputs)
            n_tried += 1
    sums /= np.where(votes > 0, votes, np.nan)[:, None]
    return sums.reshape(training.n_rows, training.n_outputs, -1), importances / (n_tried or np.nan)


def _trial_data(training: Training) -> OutOfBag:
    X, y = training.X, training.targets.astype(np.float64, copy=False)
    scales = None
    if not training.n_classes:
        size = np.abs(y).max(axis=1, keepdims=True).clip(min=np.finfo(float).tiny)
        deviations = (y / size).std(axis=1) * size[:, 0]
        scales = 1 / np.where(deviations > 0, deviations, np.inf)
    if not sparse.issparse(X):
        return OutOfBag(X, None, None, training.n_features, y, scales)
    X = X.tocsr()
    starts, columns = X.indptr.astype(np.int64), X.indices.astype(np.int32, copy=False)
    return OutOfBag(X.data[None], starts, columns, training.n_features, y, scales)
