"""Model files: one zip of JSON and arrays, from which no code is ever run."""

from treecore import cart, hyperbolic, influence, ntk, woods  # They fill the class table.
from treecore.io._files import load, save
from treecore.io._old_pickles import keep_old_homes

__all__ = ["load", "save"]

keep_old_homes()
