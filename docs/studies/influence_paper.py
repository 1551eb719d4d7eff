"""Reproduce GridCART's synthetic accuracies, and measure its rate of convergence.

The accuracies are those of Zheng, Lyu, Zhang, Jiang and Zhou, "On the Consistency Rate of Decision
Tree Learning Algorithms", AISTATS 2023. The rate experiment is treecore's own check of their bound.
Writes influence-rate.png, and fails if a result misses its mark.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

from treecore import CARTClassifier, GridCARTClassifier

SEEDS = range(5)
NOISE = 0.05
# Each target, with the accuracy in percent that the paper gives for GridCART.
TARGETS = {
    "Sin": (lambda X: X[:, 3] <= np.sin(5 * X[:, :3].sum(axis=1)), 83.3),
    "Ball": (lambda X: (X**2).sum(axis=1) <= 1 / 2, 92.8),
    "Ring": (lambda X: abs((X**2).sum(axis=1) - 1 / 2) <= 1 / 6, 90.8),
    "XOR": (lambda X: (X >= 0.5).sum(axis=1) % 2 == 1, 94.8),
    "Poly1": (lambda X: X ** [1, 2, 3, 4] @ [4, 3, 2, 1] <= 4, 88.8),
    "Poly2": (lambda X: X ** [4, 3, 2, 1] @ [1, 2, 3, 4] <= 4, 88.9),
}
SIZES = [1000, 4000, 16_000, 64_000, 256_000]
# By the number of features.
GREATEST_SLOPES = {2: -0.45, 3: -0.30}


def accuracies(target, seed):
    """Expected accuracy on noisy labels of GridCART and of CART at its size, and that size."""
    rng = np.random.default_rng(seed)
    X = rng.random((8000, 4))
    y = target(X) ^ (rng.random(len(X)) < NOISE)
    T = rng.random((10_000, 4))
    grid = GridCARTClassifier(n_bins=6, weighting="product").fit(X, y)
    cart = CARTClassifier(max_leaf_nodes=grid.get_n_leaves()).fit(X, y)
    scores = [100 * (NOISE + (1 - 2 * NOISE) * tree.score(T, target(T))) for tree in (grid, cart)]
    return *scores, grid.get_n_leaves()


def reproduce_table():
    print("| target | paper | GridCART | leaves | CART with as many leaves |\n" + "|---" * 5 + "|")
    gaps = []
    for name, (target, published) in TARGETS.items():
        grid, cart, n_leaves = np.mean([accuracies(target, seed) for seed in SEEDS], axis=0)
        print(f"| {name} | {published} | {grid:.1f} | {n_leaves:.0f} | {cart:.1f} |")
        gaps.append(abs(grid - published))
    print(f"\nThe largest gap is {max(gaps):.2f} points.")
    return max(gaps) <= 1


def chance_of_one(X):
    return 0.5 + 0.4 * np.sin(2 * np.pi * X.sum(axis=1))


def excess_risk(n_rows, n_features, seed):
    rng = np.random.default_rng(seed)
    X = rng.random((n_rows, n_features))
    y = rng.random(n_rows) < chance_of_one(X)
    model = GridCARTClassifier(weighting="product", bounds=(0, 1)).fit(X, y)
    T = np.random.default_rng(999).random((30_000, n_features))
    chance = chance_of_one(T)
    return np.mean(abs(2 * chance - 1) * (model.predict(T) != (chance > 0.5)))


def plot_rate():
    figure, ax = plt.subplots(figsize=(6, 4), layout="constrained")
    met = []
    for (d, greatest), color in zip(GREATEST_SLOPES.items(), ["#0072b2", "#e69f00"], strict=True):
        risks = [np.mean([excess_risk(n, d, seed) for seed in SEEDS]) for n in SIZES]
        slope, bound = np.polyfit(np.log(SIZES), np.log(risks), 1)[0], -1 / (d + 2)
        print(f"With {d} features the slope is {slope:.2f}; that of the bound is {bound:.2f}.")
        ax.loglog(SIZES, risks, "o-", color=color, label=f"{d} features: slope {slope:.2f}")
        along_bound = risks[0] * (np.array(SIZES) / SIZES[0]) ** bound
        ax.loglog(SIZES, along_bound, ":", color=color, label=f"the bound's slope, {bound:.2f}")
        met.append(slope <= greatest)
    ax.set(xlabel="training rows", ylabel="excess risk", title="GridCART nears the Bayes risk")
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(frameon=False)
    figure.savefig("influence-rate.png", dpi=100)
    return all(met)


if __name__ == "__main__":
    if not all([reproduce_table(), plot_rate()]):
        sys.exit("A result missed its mark.")
