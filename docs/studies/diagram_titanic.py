"""A tree for the passengers of the Titanic, as a diagram.

Reads tables/titanic.csv.gz in the folder that TREECORE_DATA names. Writes diagram_titanic.png.
"""

import os
import sys
from pathlib import Path

import pandas as pd

from treecore import CARTClassifier, plot_tree

if "TREECORE_DATA" not in os.environ:
    sys.exit("Set TREECORE_DATA to the folder of data sets.")
X = pd.read_csv(Path(os.environ["TREECORE_DATA"], "tables/titanic.csv.gz"))
y = X.pop("target")

tree = CARTClassifier(min_samples_leaf=10).fit(X.drop(columns=["ticket", "cabin"]), y)
diagram = plot_tree(tree, max_leaves=8, class_names=["died", "survived"])
diagram.plot().figure.savefig("diagram_titanic.png", dpi=150)
