"""
Interactions among idle features
================================

Compare the influence trees with CART on interactions that hide among idle features.

Prints each method's agreement with the true function, and writes influence-gains.png.
"""

import warnings

import numpy as np

from treecore import CARTClassifier
from treecore.influence import (
    ContextCARTClassifier,
    GridCARTClassifier,
    InfCARTClassifier,
    plot_split_gains,
)

SEEDS = range(10)


def parity(order):
    return lambda X: (X[:, :order] >= 0.5).sum(axis=1) % 2


def checkerboard(X):
    return (4 * X[:, :2]).astype(int).sum(axis=1) % 2


# The function, its leaves, GridCART's bins, context CART's order, and the numbers of features.
PROBLEMS = {
    "XOR": (parity(2), 4, 2, 1, [10, 20, 50]),
    "3-parity": (parity(3), 8, 2, 2, [10, 20, 50]),
    "4 x 4 checkerboard": (checkerboard, 16, 4, 1, [2, 10]),
    "4-parity": (parity(4), 16, 2, 2, [10, 20]),
}


def agreements(target, n_leaves, n_bins, order, n_features, seed):
    rng = np.random.default_rng(seed)
    X = rng.random((4000, n_features))
    y = target(X) ^ (rng.random(len(X)) < 0.1)
    T = rng.random((10_000, n_features))
    models = [
        CARTClassifier(),
        GridCARTClassifier(n_bins=n_bins),
        ContextCARTClassifier(order=order),
        InfCARTClassifier(target, random_state=seed),
    ]
    return [m.set_params(max_leaf_nodes=n_leaves).fit(X, y).score(T, target(T)) for m in models]


def compare():
    print("| target | features | CART | GridCART | context CART | InfCART |\n" + "|---" * 6 + "|")
    for name, (*problem, widths) in PROBLEMS.items():
        for n_features in widths:
            means = np.mean([agreements(*problem, n_features, seed) for seed in SEEDS], axis=0)
            print(f"| {name} | {n_features} | {' | '.join(f'{mean:.3f}' for mean in means)} |")


def plot():
    rng = np.random.default_rng(0)
    X = rng.random((20_000, 6))
    y = parity(2)(X) + 0.5 * (X[:, 2] >= 0.5) + rng.normal(0, 0.2, len(X))
    ax = plot_split_gains(X, y, n_bins=4)
    ax.figure.suptitle("y = XOR(x0, x1) + a step in x2 + noise")
    ax.figure.savefig("influence-gains.png", dpi=100)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Few rows share a line")
    compare()
    plot()
