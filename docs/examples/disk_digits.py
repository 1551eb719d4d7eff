"""
A tree in the disk
==================

A tree of scikit-learn's digits in the Poincaré disk.

Writes disk_digits.png, disk_digits.svg and the explorer page disk_digits.html.
"""

from sklearn.datasets import load_digits

from treecore import CARTClassifier
from treecore.hyperbolic import embed

X, y = load_digits(return_X_y=True, as_frame=True)
disk = embed(CARTClassifier(criterion="entropy").fit(X, y))
disk.plot().figure.savefig("disk_digits.png", dpi=150)
disk.to_svg("disk_digits.svg")
disk.to_html("disk_digits.html", rows=X[:20])
