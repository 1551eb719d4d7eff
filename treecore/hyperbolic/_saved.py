"""What a model file can name of this package. A class that is renamed keeps its old name."""

from treecore.hyperbolic._monotonic import MonotonicEnsemble, MonotonicTree

CLASSES: dict[str, type] = {"MonotonicEnsemble": MonotonicEnsemble, "MonotonicTree": MonotonicTree}
