"""The adult census table in the Poincaré disk: one tree, its layouts, and a boosted ensemble.

Reads tables/adult.csv.gz in the folder that TREECORE_DATA names. Writes disk_adult.png,
disk_layouts.png, disk_boosting.png and the explorer page disk_adult.html.
"""

import os
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

from treecore import CARTClassifier
from treecore.cart import LogisticBoostClassifier
from treecore.hyperbolic import embed

if "TREECORE_DATA" not in os.environ:
    sys.exit("Set TREECORE_DATA to the folder of data sets.")
X = pd.read_csv(Path(os.environ["TREECORE_DATA"], "tables/adult.csv.gz"))
y = X.pop("target")

tree = CARTClassifier(criterion="entropy", max_leaf_nodes=168).fit(X, y)
disk = embed(tree, t=0.6)
print(disk.model, f"agrees with its tree on {disk.model.agreement():.1%} of the rows")
disk.plot().figure.savefig("disk_adult.png", dpi=150)
disk.to_html("disk_adult.html", rows=X[:20])

variants = {
    "default": {},
    "t=0.5, smoothing=0": {"t": 0.5, "smoothing": 0},
    'layout="sarkar"': {"layout": "sarkar"},
}
figure, axes = plt.subplots(1, 3, figsize=(8, 3.15))
figure.subplots_adjust(0, 0, 1, 0.92, wspace=0)
for ax, (title, options) in zip(axes, variants.items(), strict=True):
    variant = embed(tree, **options)
    variant.plot(ax, n_labels=0, legend=False)
    ax.set_title(f"{title}: ρ = {variant.disks[0].error:.1f}%", fontsize=8, pad=0)
figure.savefig("disk_layouts.png", dpi=150)

booster = LogisticBoostClassifier().fit(X, y)
embed(booster, t=0.6).plot(trees=[0, 1, 2, 5, 20, 99]).figure.savefig("disk_boosting.png", dpi=150)
