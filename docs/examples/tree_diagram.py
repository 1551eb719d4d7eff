"""
A tree as a diagram
===================

A full tree of the diabetes data, folded to the branches whose predictions differ most.

Writes tree_diagram.svg.
"""

from sklearn.datasets import load_diabetes

from treecore import CARTRegressor, plot_tree

X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
diagram = plot_tree(CARTRegressor(min_samples_leaf=5).fit(X, y), max_leaves=8)
diagram.to_svg("tree_diagram.svg")
diagram.plot()
