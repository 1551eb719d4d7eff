"""
A tour of treecore
==================

What treecore is best at, each beside its usual alternative, on data that scikit-learn ships or
generates. It prints their quality and time, and saves ``tour.png`` in the current folder.
"""

import time
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_diabetes, load_digits, make_classification, make_friedman1
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.impute import KNNImputer
from sklearn.model_selection import train_test_split
from sklearn.tree import DecisionTreeClassifier

import treecore
from treecore import explain
from treecore.hyperbolic import embed

OURS, THEIRS, OTHER = "#0072B2", "#999999", "#E69F00"
split = partial(train_test_split, random_state=0)


def timed(function, *arguments):
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def report(name, unit, figure, seconds):
    print(f"  {name:<48}{unit:>9} {figure:6.3f}{seconds:9.3f} s")


def compare(title, data, models, unit="accuracy"):
    """Fit and score each model, and return the seconds that each fit took."""
    X, X_test, y, y_test = data
    print(f"\n{title}")
    seconds = []
    for name, model in models.items():
        seconds.append(timed(model.fit, X, y)[1])
        report(name, unit, model.score(X_test, y_test), seconds[-1])
    return seconds


def booster(ax):
    X, y = make_friedman1(5000, 7, random_state=0)
    model = treecore.import_trees(HistGradientBoostingRegressor(random_state=0).fit(X, y))
    print("\nExplain scikit-learn's booster of 10 sin(pi x0 x1) + 20 (x2 - 1/2)^2 + 10 x3 + 5 x4")
    why, seconds = timed(explain.shapley_values, model, X)
    report("exact Shapley values of 5000 rows", "largest", abs(why.values).max(), seconds)
    pairs, seconds = timed(explain.interactions, model, X)
    name = f"the strongest interaction, of {' and '.join(pairs.pairs[0])}"
    report(name, "strength", pairs.strength[0, 0], seconds)
    why.plot(ax=ax, max_features=5)
    ax.set_title("Exact Shapley values of a booster")


def small_table(ax):
    data = split(*load_diabetes(return_X_y=True))
    forest = treecore.InfiniteForestRegressor()
    models = {
        "treecore InfiniteForestRegressor": forest,
        "scikit-learn HistGradientBoostingRegressor": HistGradientBoostingRegressor(),
    }
    compare("Predict from a small table: 331 patients with diabetes, untuned", data, models, "R2")
    order = forest.predict(data[1]).argsort()
    low, high = forest.predict_interval(data[1][order], coverage=0.9).T
    ax.fill_between(range(len(order)), low, high, color=OURS, alpha=0.25, linewidth=0)
    ax.plot(data[3][order], ".", color=OURS)
    ax.set(title="The infinite forest's 90% intervals", xlabel="test rows, by prediction")


def gaps(ax):
    X = load_digits().data
    hidden = np.random.default_rng(0).random(X.shape) < 0.3
    gapped = np.where(hidden, np.nan, X)
    imputers = {
        "treecore TableBoltzmannForest": lambda X: (
            treecore.TableBoltzmannForest(random_state=0).fit(X).impute(X)
        ),
        "scikit-learn KNNImputer": KNNImputer().fit_transform,
    }
    print("\nFill gaps: 30% of the pixels of digits")
    filled = []
    for name, impute in imputers.items():
        whole, seconds = timed(impute, gapped)
        report(name, "error", abs(whole - X)[hidden].mean(), seconds)
        filled.append(whole)
    digits = np.reshape([rows[:5] for rows in (gapped, filled[0], X)], (3, 5, 8, 8))
    digits = np.pad(digits, [(0, 0), (0, 0), (1, 1), (1, 1)]).transpose(0, 2, 1, 3)
    ax.imshow(digits.reshape(30, 50), cmap=plt.get_cmap("binary").with_extremes(bad=OTHER))
    ax.set(title="Gaps filled by a Boltzmann forest", xticks=[])
    ax.set_yticks([5, 15, 25], ["gaps", "filled", "true"])


def interactions(ax):
    X = np.random.default_rng(0).random((20_000, 6))
    data = split(X, (X[:, 0] > 0.5) ^ (X[:, 1] > 0.5))
    grid = treecore.GridCARTClassifier(n_bins=4, max_leaf_nodes=4)
    models = {
        "treecore GridCARTClassifier": grid,
        "treecore ContextCARTClassifier": treecore.ContextCARTClassifier(max_leaf_nodes=4),
        "scikit-learn DecisionTreeClassifier": DecisionTreeClassifier(max_leaf_nodes=4),
    }
    compare("Find interactions: XOR beside 4 idle features, with 4 leaves", data, models)
    shown = data[1][:1500]
    ax.scatter(*shown[:, :2].T, c=np.where(grid.predict(shown), OURS, OTHER), s=6)
    ax.set(title="GridCART's predictions on XOR", xlabel="feature 0", ylabel="feature 1")


def matusita(shares):
    return np.sqrt(shares * (1 - shares)).sum(axis=1)


def criterion(ax):
    data = split(*make_classification(60_000, 28, n_informative=14, random_state=0))
    models = {
        "treecore CARTClassifier": treecore.CARTClassifier(max_depth=8),
        "the same, with Matusita's impurity in NumPy": treecore.CARTClassifier(
            criterion=matusita, max_depth=8
        ),
        "scikit-learn DecisionTreeClassifier": DecisionTreeClassifier(max_depth=8, random_state=0),
    }
    seconds = compare("Try a new criterion: exact trees of depth 8 on 45000 x 28", data, models)
    names = ["treecore,\nGini", "treecore,\nyour function", "scikit-learn,\nGini"]
    ax.bar_label(ax.bar(names, seconds, color=[OURS, OURS, THEIRS], width=0.6), fmt="%.2f s")
    ax.margins(y=0.1)
    ax.set(title="An exact tree on 45000 x 28", ylabel="seconds to fit")


def disk(ax):
    tree = treecore.CARTClassifier(criterion="entropy").fit(*load_digits(return_X_y=True))
    embed(tree).plot(ax, n_rules=0, legend=False)
    ax.set_title("A tree of digits in the Poincaré disk: further out is surer")


treecore.show_versions()
layout = [
    [booster, booster, disk, disk],
    [small_table, gaps, disk, disk],
    [interactions, criterion, disk, disk],
]
figure, axes = plt.subplot_mosaic(layout, figsize=(17, 9.5), layout="constrained")
for stop in (booster, small_table, gaps, interactions, criterion, disk):
    stop(axes[stop])
figure.savefig("tour.png", dpi=100)
print("\nSaved tour.png")
