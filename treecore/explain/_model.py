"""A model and its rows, in the form that the compiled explanations take."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from treecore._core.alerts import warn
from treecore._core.jobs import Bar
from treecore._core.memory import blocks
from treecore._core.options import is_int
from treecore._core.tables import Matrix, column_labels, densify, find_column, match_columns
from treecore._ext._runtime import Monitor, aligned_zeros
from treecore._ext.explain import _explain
from treecore.explain._features import features_of
from treecore.explain._results import Outputs
from treecore.tree import TreeEnsemble, arrays_of, output_names, parts_of, read_trees, scale_name

# The cells, or the sums, of the rows that are worked on at once.
CHUNK_CELLS = 2**23
_TRANSPOSED_CELLS = 2**16
# Scores may be summed over a billion rows and a billion leaves.
_LARGEST = 1e285
# In smaller trees any tile of rows visits most nodes.
_GROUPED_NODES = 256

SHARED_DOCS = {
    "model": """
    model : fitted model
        A tree model of treecore, or anything else that `treecore.import_trees` takes.
    """,
}


@dataclass(frozen=True)
class Chunk:
    """Some ``rows`` of a table. ``cells`` has the tested features, by column and padded."""

    rows: slice
    cells: np.ndarray

    def __len__(self) -> int:
        return self.rows.stop - self.rows.start


class Model:
    """An ensemble, and the table ``X`` as it reads it."""

    def __init__(self, model: Any, X: Any, background: Any = None) -> None:
        self.parts = parts = parts_of(_read_trees(model, X, background))
        self.X = parts.read(X)
        labels = column_labels(X)
        schema = parts.schema_for(X, labels)
        self.labels = schema.labels or labels
        self.features = features_of(schema, labels)
        self.outputs = Outputs(output_names(parts), scale_name(parts), bool(parts.link.classes))
        self.trees = list(map(arrays_of, parts.trees))
        self.n_rows, self.width = self.X.shape[0], len(parts.base)
        self.n_leaves = np.array([tree.n_leaves for tree in self.trees])
        self.n_nodes = int(2 * self.n_leaves.sum() - len(self.trees))
        self.choose(None)
        n_values, sizes = self.paths.measure_values()
        self.leaf_widths = n_values / self.n_leaves  # by tree: a leaf's values other than 0
        self.sizes = sizes / parts.divisor  # by output: a bound on what the trees add
        if not sizes.max() < _LARGEST:
            raise ValueError(
                f"The model's scores reach {self.sizes.max():.0e}, so their sums over the rows "
                "would overflow. Fit it on rescaled targets."
            )
        # XGBoost takes the cells that a sparse matrix omits for missing.
        self.omits_missing = parts.missing.absent and sparse.issparse(self.X)

    def choose(self, features: list[int] | None) -> None:
        """Tell only these features apart, or else all."""
        checked = [tree.checked for tree in self.trees]
        self.paths = _explain.Paths(checked, self.parts.offsets, self.width, features)

    def read_background(self, background: Any) -> Matrix:
        try:
            rows, labels = self.parts.read(background), column_labels(background)
            if labels and self.labels and not self.parts.schema.labels:
                match_columns("X", self.labels, len(self.labels), labels, len(labels))
        except (TypeError, ValueError) as error:
            error.args = (f"background must be a table of rows like X. Read as X: {error}",)
            raise
        if self.parts.missing.absent and sparse.issparse(rows) != self.omits_missing:
            warn(
                "Only one of X and background is sparse. This model takes the cells that a sparse "
                "matrix omits for missing, and not for zeros. Pass both as they were in fit."
            )
        return rows

    def find_features(self, features: Any, option: str = "features") -> list[int]:
        """The indices of one feature or of several, given by name or by index."""
        names = [feature.name for feature in self.features]
        is_one = isinstance(features, str) or not np.iterable(features)
        is_one |= isinstance(features, tuple) and str(features) in names
        found = [self._find(one, names, option) for one in ([features] if is_one else features)]
        if len(set(found)) < len(found):
            raise ValueError(f"{option} must name each feature once, got {features!r}.")
        return found

    def _find(self, given: Any, names: list[str], option: str) -> int:
        if not is_int(given):
            name = str(given)
            return find_column(option, name if name in names else given, names, len(names))
        if given in (self.labels or ()) and (labelled := names.index(str(given))) != given:
            if 0 <= given < len(names):
                raise ValueError(
                    f"{option} holds {given}, which is the label of one column and the index of "
                    f"another. Pass a label as text: {names[labelled]!r} or {names[given]!r}."
                )
            return labelled
        return find_column(option, given, names, len(names))

    @cached_property
    def leaf_slots(self) -> np.ndarray:
        """For each leaf, the number of features on its path."""
        return self.paths.leaf_slots()

    def by_tree(self, of_leaves: np.ndarray, combine: np.ufunc = np.add) -> np.ndarray:
        return combine.reduceat(of_leaves, self.n_leaves.cumsum() - self.n_leaves)

    def progress(self, verbose: Any, label: str, n_rounds: int = 1) -> Bar | None:
        """A step is a row in a tree."""
        bar = Bar(verbose, self.n_rows * len(self.trees) * n_rounds, label, "walk")
        return bar if verbose else None

    def chunks(
        self, X: Matrix, size: int, monitor: Monitor, *, grouped: bool = False
    ) -> Iterator[Chunk]:
        """If ``grouped``, a chunk's rows may come in any order."""
        for rows in blocks(X.shape[0], size):
            own, cells = X[rows], zero_columns(len(self.paths.features), rows.stop - rows.start)
            if grouped and self.n_nodes > _GROUPED_NODES * len(self.trees):
                # Rows that are alike stay together, so that a tile of them visits fewer nodes.
                own = own[np.lexsort(self.parts.leaves(own, self.parts.trees[:2], 1).T)]
            self.copy_columns(own, self.paths.features, cells, monitor)
            yield Chunk(rows, cells)
            monitor.check()

    def chunk_size(self, n_sums: int = 0, n_cells: int = CHUNK_CELLS) -> int:
        size = n_cells // max(n_sums, len(self.paths.features))
        tiles = 4 * _explain.TILE_ROWS
        return size - size % tiles or max(size, 2 * _explain.ROW_PADDING)

    def copy_columns(self, X: Matrix, features: Any, into: np.ndarray, monitor: Monitor) -> None:
        """Write these features of X to the rows of ``into``, with NaN in every missing cell."""
        missing, done = self.parts.missing.among(features), 0
        step = max(_TRANSPOSED_CELLS // len(features), _explain.TILE_ROWS)
        if sparse.issparse(X):
            X, features = X[:, features], slice(None)
        for rows in blocks(X.shape[0], step):
            monitor.check()
            for block in missing.blocks(X[rows, features]):
                into[:, done : done + block.shape[0]] = densify(block).T
                done += block.shape[0]


def _read_trees(model: Any, X: Any, background: Any) -> TreeEnsemble:
    """A source that forgot its categories finds them in X, or else in the background."""
    try:
        return read_trees(model, X)
    except ValueError as error:
        if " as X" not in str(error):
            raise
        if background is not None:
            return _read_trees(model, background, None)
        raise ValueError(
            f"{error} To explain other rows, pass import_trees(model, X_train) as the model."
        ) from None


def zero_columns(n_columns: int, n_rows: int) -> np.ndarray:
    """An odd number of cache lines apart, so that a tile's columns do not evict each other."""
    line = _explain.ROW_PADDING
    return aligned_zeros((n_columns, (-(-n_rows // line) | 1) * line), np.float64)
