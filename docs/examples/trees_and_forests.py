"""
A tree and a forest
===================

One noisy curve, fitted by a small tree, and by a forest with its quantiles.

Writes trees_and_forests.png.
"""

import matplotlib.pyplot as plt
import numpy as np

from treecore import CARTRegressor, RandomForestRegressor

rng = np.random.default_rng(0)
X = rng.uniform(0, 10, (3000, 1))
y = np.sin(X[:, 0]) + rng.normal(0, 0.05 + 0.06 * X[:, 0])
grid = np.linspace(0, 10, 500)[:, None]

tree = CARTRegressor(max_leaf_nodes=10).fit(X, y)
forest = RandomForestRegressor(min_samples_leaf=60, random_state=0).fit(X, y)
low, high = forest.predict_quantiles(grid, [0.05, 0.95]).T

figure, axes = plt.subplots(1, 2, figsize=(9, 3.2), sharey=True, layout="constrained")
titles = ("A tree of 10 leaves", "A forest, and its 5% to 95% quantiles")
for ax, model, title in zip(axes, (tree, forest), titles, strict=True):
    ax.scatter(X, y, s=2, color="#BBBBBB")
    ax.plot(grid, model.predict(grid), color="#0072B2")
    ax.set(title=title, xlabel="x")
axes[0].set_ylabel("y")
axes[1].fill_between(grid[:, 0], low, high, color="#0072B2", alpha=0.2, linewidth=0)
figure.savefig("trees_and_forests.png", dpi=90)
