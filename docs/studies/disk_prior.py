"""One rare letter against the rest in the Poincaré disk, from even odds and from its base rate.

Reads tables/letter.csv.gz in the folder that TREECORE_DATA names. Writes disk_prior.png.
"""

import os
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

from treecore import CARTClassifier
from treecore.hyperbolic import embed

if "TREECORE_DATA" not in os.environ:
    sys.exit("Set TREECORE_DATA to the folder of data sets.")
X = pd.read_csv(Path(os.environ["TREECORE_DATA"], "tables/letter.csv.gz"))
y = X.pop("target").where(lambda letters: letters == "H", "another letter")

tree = CARTClassifier(criterion="entropy", max_leaf_nodes=40, min_samples_leaf=20).fit(X, y)
figure, axes = plt.subplots(1, 2, figsize=(8, 5))
figure.subplots_adjust(0, 0, 1, 0.95, wspace=0.02)
for ax, center in zip(axes, ("even", "prior"), strict=True):
    embed(tree, center=center).plot(ax, n_rules=0)
    ax.set_anchor("N")
    ax.set_title(f'center="{center}"', fontsize=9, pad=2)
figure.savefig("disk_prior.png", dpi=150)
