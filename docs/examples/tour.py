"""
A tour of treecore
==================

Each family of models beside its usual alternative, on data that scikit-learn ships or generates.
It prints their quality and time, and saves ``tour.png`` in the current folder.
"""

import time
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
from scipy.special import logsumexp
from sklearn.datasets import load_digits, make_classification, make_friedman1
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.model_selection import train_test_split
from sklearn.neural_network import BernoulliRBM
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

import treecore
from treecore import explain
from treecore.hyperbolic import embed
from treecore.ntk import tree_ntk

OURS, THEIRS = "#0072B2", "#999999"
split = partial(train_test_split, random_state=0)


def compare(title, data, models, score=lambda model, X, y: model.score(X, y), unit="accuracy"):
    """Fit and score each model, and return the seconds that each fit took."""
    X, X_test, y, y_test = data
    print(f"\n{title}")
    seconds = []
    for name, model in models.items():
        start = time.perf_counter()
        model.fit(X, y)
        seconds.append(time.perf_counter() - start)
        print(f"  {name:<40}{unit} {score(model, X_test, y_test):7.3f}{seconds[-1]:9.3f} s")
    return seconds


def exact_trees(ax):
    data = split(*make_classification(60_000, 28, n_informative=14, random_state=0))
    models = {
        "treecore CARTClassifier": treecore.CARTClassifier(),
        "scikit-learn DecisionTreeClassifier": DecisionTreeClassifier(random_state=0),
    }
    seconds = compare("An exact tree on 45000 rows of 28 features", data, models)
    bars = ax.bar(["treecore", "scikit-learn"], seconds, color=[OURS, THEIRS], width=0.6)
    ax.bar_label(bars, fmt="%.2f s")
    ax.margins(y=0.1)
    ax.set(title="Exact CART, 45000 x 28", ylabel="seconds to fit")


def interactions(ax):
    X = np.random.default_rng(0).random((20_000, 6))
    data = split(X, (X[:, 0] > 0.5) ^ (X[:, 1] > 0.5))
    grid = treecore.GridCARTClassifier(n_bins=4, max_leaf_nodes=4)
    models = {
        "treecore GridCARTClassifier": grid,
        "scikit-learn DecisionTreeClassifier": DecisionTreeClassifier(max_leaf_nodes=4),
    }
    compare("XOR beside 4 idle features, with 4 leaves", data, models)
    shown = data[1][:1500]
    ax.scatter(*shown[:, :2].T, c=np.where(grid.predict(shown), OURS, "#E69F00"), s=6)
    ax.set(title="GridCART's predictions on XOR", xlabel="feature 0", ylabel="feature 1")


def log_likelihood(model, X, _):
    if not isinstance(model, BernoulliRBM):
        return model.score(X)
    # BernoulliRBM only estimates a pseudo-likelihood, so sum over its few hidden states.
    W, b, c = model.components_, model.intercept_visible_, model.intercept_hidden_
    states = np.arange(2 ** len(c))[:, None] >> np.arange(len(c)) & 1
    log_z = logsumexp(states @ c + np.logaddexp(0, states @ W + b).sum(axis=1))
    return np.mean(X @ b + np.logaddexp(0, X @ W.T + c).sum(axis=1)) - log_z


def boltzmann_forest(ax):
    X, y = load_digits(return_X_y=True)
    forest = treecore.RestrictedBoltzmannForest(n_trees=4, depth=3, random_state=0)
    models = {
        "treecore RestrictedBoltzmannForest": forest,
        "scikit-learn BernoulliRBM": BernoulliRBM(16, n_iter=100, random_state=0),
    }
    title = "The density of binary digits, with 2^16 hidden states"
    compare(title, split((X > 7) * 1.0, y), models, log_likelihood, "log p(x)")
    digits = np.pad(forest.sample(36).reshape(6, 6, 8, 8), [(0, 0), (0, 0), (1, 1), (1, 1)])
    ax.imshow(digits.transpose(0, 2, 1, 3).reshape(60, 60), cmap="binary")
    ax.set(title="Samples of a Boltzmann forest", xticks=[], yticks=[])


def tangent_kernel(ax):
    models = {
        "treecore TreeNTKClassifier": treecore.TreeNTKClassifier(),
        "scikit-learn SVC": make_pipeline(StandardScaler(), SVC()),
    }
    compare("Kernels on digits, untuned", split(*load_digits(return_X_y=True)), models)
    angle = np.linspace(-np.pi, np.pi, 401)
    circle = np.column_stack([np.cos(angle), np.sin(angle)])
    for depth in (1, 3, 9):
        kernel = tree_ntk(circle, [[1, 0]], depth=depth, normalize=True)
        ax.plot(np.degrees(angle), kernel, label=f"depth {depth}")
    ax.set(title="The tree tangent kernel", xlabel="angle between two rows (degrees)")
    ax.legend(frameon=False)


def explanation(ax):
    X, y = make_friedman1(2000, 7, random_state=0)
    model = GradientBoostingRegressor(random_state=0).fit(X, y)
    print("\nscikit-learn's booster on 10 sin(pi x0 x1) + 20 (x2 - 1/2)^2 + 10 x3 + 5 x4")
    pairs = explain.interactions(model, X)
    for pair, strength in zip(pairs.pairs[:2], pairs.strength[:, 0], strict=False):
        print(f"  {' and '.join(pair) + ' interact':<40}strength {strength:7.3f}")
    explain.shapley_values(model, X).plot(ax=ax, max_features=5)
    ax.set_title("Exact Shapley values of scikit-learn's booster")


def disk(ax):
    tree = treecore.CARTClassifier(criterion="entropy").fit(*load_digits(return_X_y=True))
    embed(tree).plot(ax, n_rules=0, legend=False)
    ax.set_title("A tree of digits in the Poincaré disk: further out is surer")


treecore.show_versions()
layout = [
    [exact_trees, interactions, disk, disk],
    [boltzmann_forest, tangent_kernel, disk, disk],
    [explanation, explanation, disk, disk],
]
figure, axes = plt.subplot_mosaic(layout, figsize=(17, 9.5), layout="constrained")
for stop in (exact_trees, interactions, boltzmann_forest, tangent_kernel, explanation, disk):
    stop(axes[stop])
figure.savefig("tour.png", dpi=100)
print("\nSaved tour.png")
