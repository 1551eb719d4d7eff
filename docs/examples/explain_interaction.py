"""
Finding a planted interaction
=============================

A dose helps at two sites and harms at the other two, so on average it does nothing. A forest learns
this, and its explanations find it among the 28 pairs of 8 features.

Prints the strongest pairs and each feature's influence, and writes explain_interaction.png.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from treecore import RandomForestRegressor, explain

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(8000, 5)), columns=[f"noise {i}" for i in range(1, 6)])
X["dose"] = rng.uniform(0, 10, len(X))
X["site"] = rng.choice(["Bern", "Lima", "Oslo", "Pune"], len(X))
X["age"] = rng.integers(20, 80, len(X))
helps = np.where(X["site"].isin(["Bern", "Pune"]), 1, -1)
y = 0.05 * X["age"] + 0.3 * helps * (X["dose"] - 5) + rng.normal(0, 0.5, len(X))
forest = RandomForestRegressor(60, min_samples_leaf=10, random_state=0).fit(X, y)

pairs = explain.interactions(forest, X)
print(pairs)
assert pairs.pairs[0] == ("dose", "site")
print(pd.Series(explain.influences(forest, X)[:, 0], X.columns, name="influence").round(3))

figure, axes = plt.subplots(2, 2, figsize=(11, 7), layout="constrained")
pairs.plot(ax=axes[0, 0], max_pairs=6).set_title("One pair stands out")
explain.partial_dependence(forest, X, pairs.pairs[0]).plot(ax=axes[0, 1]).set_title("Its effect")
alone = explain.partial_dependence(forest, X, "dose").plot(ax=axes[1, 0])
alone.set(title="The dose alone shows nothing", ylim=axes[0, 1].get_ylim())
explain.shapley_values(forest, X[:2000]).plot(ax=axes[1, 1], max_features=4)
figure.savefig("explain_interaction.png", dpi=100)
