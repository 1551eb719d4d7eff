"""Monotonic trees, and their pictures in the Poincaré disk."""

from treecore.hyperbolic import tempered
from treecore.hyperbolic._disk import Disk
from treecore.hyperbolic._embedding import DiskEmbedding, embed
from treecore.hyperbolic._ensemble import MonotonicEnsemble
from treecore.hyperbolic._extraction import monotonic_tree
from treecore.hyperbolic._monotonic import MonotonicTree

__all__ = [
    "Disk",
    "DiskEmbedding",
    "MonotonicEnsemble",
    "MonotonicTree",
    "embed",
    "monotonic_tree",
    "tempered",
]
