"""Superseded by the names of `treecore.tree`, which take a `Tree` for a checked one."""

from treecore.tree._tree import find_leaves as find_leaves
from treecore.tree._tree import sum_values as sum_values
