"""The tree structure that every model shares, its rules as text, and importers."""

from treecore.tree._ensemble import TreeEnsemble
from treecore.tree._export import export_text
from treecore.tree._tree import Tree
from treecore.tree.importers import import_trees

__all__ = ["Tree", "TreeEnsemble", "export_text", "import_trees"]
