"""
The kernel and depth
====================

Deep perfect trees have a degenerate kernel, and deep decision lists do not.

The kernel of perfect trees tends to the identity, so the fit forgets all but the nearest rows.
That of decision lists converges. Writes ntk_depth.png.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.model_selection import cross_val_score

from treecore.ntk import TreeNTKRegressor, tree_ntk

SHAPES = {"perfect": "Perfect trees", "list": "Decision lists"}
DEPTHS = [1, 4, 16, 64, 256]

figure, axes = plt.subplots(1, 3, figsize=(12, 3.6), layout="constrained")
angle = np.linspace(-180, 180, 721)
circle = np.column_stack([np.cos(np.radians(angle)), np.sin(np.radians(angle))])
X, y = load_diabetes(return_X_y=True)
for ax, (shape, title) in zip(axes, SHAPES.items(), strict=False):
    kernels = tree_ntk(circle, [[1, 0]], depth=DEPTHS, shape=shape, normalize=True)[:, :, 0]
    ax.set_prop_cycle(color=plt.cm.viridis(np.linspace(0, 0.9, len(DEPTHS))))
    ax.plot(angle, kernels.T, label=[f"depth {depth}" for depth in DEPTHS])
    ax.set(title=f"{title}, normalised kernel", xlabel="angle between two rows (degrees)")

    models = (TreeNTKRegressor(depth=depth, shape=shape) for depth in DEPTHS)
    scores = [cross_val_score(model, X, y).mean() for model in models]
    axes[2].semilogx(DEPTHS, scores, "o-", label=title)
    print(f"{title}: R² by depth", *(f"{score:.2f}" for score in scores))
axes[2].set(title="R² on the diabetes table, five folds", xlabel="depth")
for ax in axes:
    ax.legend(frameon=False)
figure.savefig("ntk_depth.png", dpi=80)
