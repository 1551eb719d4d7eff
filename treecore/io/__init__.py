"""Model files: one zip of JSON and arrays, from which no code is ever run."""

from treecore.io._files import load, save

__all__ = ["load", "save"]
