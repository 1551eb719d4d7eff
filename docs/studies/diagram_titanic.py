"""A tree for the passengers of the Titanic, as a diagram.

Reads tables/titanic.csv.gz in the folder that TREECORE_DATA names. Writes diagram_titanic.png.
"""

from public_data import load_table

from treecore import CARTClassifier, plot_tree

X = load_table("titanic")
y = X.pop("target")

tree = CARTClassifier(min_samples_leaf=10).fit(X.drop(columns=["ticket", "cabin"]), y)
diagram = plot_tree(tree, max_leaves=8, class_names=["died", "survived"])
diagram.plot().figure.savefig("diagram_titanic.png", dpi=150)
