"""
What woods learn
================

Draw what woods learn from the 8 x 8 digits that scikit-learn ships. Writes ``woods_*.png``.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits

from treecore import woods


def save(name):
    plt.savefig(f"woods_{name}.png", dpi=80)


grey = np.random.default_rng(0).permutation(load_digits().data / 16)
train, held = grey[:1500], grey[1500:]

tree = woods.RestrictedBoltzmannForest(n_trees=1, depth=4, binarize=0.45, random_state=0)
woods.plot_clusters(tree.fit(train), grey, n_examples=5)
save("clusters")

forest = woods.RestrictedBoltzmannForest(binarize=0.45, l2_penalty=0.001, random_state=0)
forest.fit(train, X_val=held)
woods.plot_filters(forest)
save("filters")

trees = woods.ReconstructionTrees(n_trees=30, max_depth=3, learning_rate=0.5, random_state=0).fit(
    train, X_val=held
)
lower_half_missing = np.where(np.arange(64) < 32, held, np.nan)
_, axes = plt.subplots(3, figsize=(7, 5), height_ratios=[3, 2, 2], layout="constrained")
woods.plot_samples(forest, ax=axes[0]).set_title("Exact samples of a Boltzmann forest")
woods.plot_reconstructions(forest, lower_half_missing, ax=axes[1]).set_title("Its imputations")
woods.plot_reconstructions(trees, held, ax=axes[2]).set_title("Reconstruction Trees")
save("samples")

_, axes = plt.subplots(1, 2, figsize=(9, 3), layout="constrained")
woods.plot_learning_curve(forest, ax=axes[0]).set_title("Boltzmann forest")
woods.plot_learning_curve(trees, ax=axes[1]).set_title("Reconstruction Trees")
save("learning")
