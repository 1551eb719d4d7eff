"""The tree structure that every model shares."""

from treecore.tree._tree import Tree

__all__ = ["Tree"]
