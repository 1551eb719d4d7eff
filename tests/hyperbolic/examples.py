"""Trees and tables that the tests of this folder share."""

import numpy as np
import pandas as pd
import pytest

from treecore import CARTClassifier, Tree

MARKUP_COLUMNS = ["</script><b>x</b>", "dose [mg], t<5 & $\\bad$", "вік 'a\" <!--"]
MARKUP_LEVELS = ["<img src=x onerror=alert(1)>", "$x_1^$"]
MARKUP_LABELS = ["<i>no</i> &amp;", "$\\frac$ ]]> ${data}"]
# For trees that are random, or have many small classes.
VANISHING = pytest.mark.filterwarnings("ignore:Classes that the source predicts vanish")


def tree_of(left, right, weights):
    """Each split tests its own column. ``weights`` has a row of class weights for each node."""
    weights = np.asarray(weights, dtype=float)
    totals = weights.sum(axis=1)
    return Tree(
        children_left=left,
        children_right=right,
        feature=np.arange(len(left)),
        threshold=np.zeros(len(left)),
        value=(weights / np.where(totals > 0, totals, 1)[:, None])[:, None, :],
        weighted_n_node_samples=totals,
    )


def worked_example():
    positive = [60, 40, 20, 27, 13, 18, 2, 9, 9]
    negative = [40, 10, 30, 3, 7, 12, 18, 1, 11]
    left, right = [1, 3, 5, -1, -1, 7, -1, -1, -1], [2, 4, 6, -1, -1, 8, -1, -1, -1]
    return tree_of(left, right, np.column_stack([negative, positive]))


def random_tree(seed, n_classes=2, most_leaves=40):
    """Small whole weights, so that ties, pure nodes and empty nodes are common."""
    rng = np.random.default_rng(seed)
    left, right, leaves = [-1], [-1], [0]
    for _ in range(rng.integers(most_leaves)):
        node = leaves.pop(rng.integers(len(leaves)))
        left[node], right[node] = len(left), len(left) + 1
        leaves += [left[node], right[node]]
        left += [-1, -1]
        right += [-1, -1]
    weights = rng.integers(0, 5, (len(left), n_classes))
    weights[leaves[0], 0] += 1
    for node in reversed(range(len(left))):
        if left[node] >= 0:
            weights[node] = weights[left[node]] + weights[right[node]]
    return left, right, weights


def mixed_table(n_rows=600, seed=0):
    """Numbers with gaps, text and dates; a score that depends on all of them."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "size": np.where(rng.random(n_rows) < 0.15, np.nan, rng.normal(size=n_rows)),
            "town": pd.Series(rng.choice(list("abcdef"), n_rows)).mask(rng.random(n_rows) < 0.1),
            "age": rng.integers(18, 80, n_rows),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 99, n_rows), "D"),
        }
    )
    score = X["size"].fillna(2) + X["town"].isin(["a", "d"]) + np.sin(X["age"] / 9)
    return X, (score + (X["day"].dt.month == 2) + rng.normal(size=n_rows) / 2).to_numpy()


def rare_class():
    """3% are ill, and nowhere is that as sure as health is at the root."""
    rng = np.random.default_rng(0)
    X = rng.random((4000, 3))
    risk = np.select([X[:, 0] > 0.97, X[:, 1] > 0.95], [0.7, 0.15], 0.002)
    return X, np.where(rng.random(4000) < risk, "ill", "well")


def markup_model():
    """Its strongest rules use every column."""
    rng = np.random.default_rng(0)
    first, second = rng.random((2, 400))
    third = rng.integers(0, 2, 400)
    columns = (first, second, np.array(MARKUP_LEVELS)[third])
    X = pd.DataFrame(dict(zip(MARKUP_COLUMNS, columns, strict=True)))
    y = np.array(MARKUP_LABELS)[(first > 0.3) * (second > 0.3) * third]
    return CARTClassifier().fit(X, y), X
