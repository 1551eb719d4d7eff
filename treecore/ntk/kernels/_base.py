"""What a solver needs of a kernel. All of it follows from the formula, block by block."""

import functools
from abc import ABC, abstractmethod
from typing import Self

import numpy as np

from treecore._core.jobs import map_in_threads
from treecore._core.memory import blocks
from treecore._core.threads import one_blas_thread
from treecore._ext._runtime import Monitor
from treecore._ext.ntk._tangent_kernel import Triangle
from treecore.ntk._blas import for_each_tile

_TILE = 512
# A diagonal is read off square blocks, which are small since the rest of each is wasted.
_DIAGONAL_TILE = 64
_PREPARED_AT_ONCE = 2**15


class Kernel(ABC):
    """A positive semidefinite function of two rows. It must pickle, to reach a cluster.

    Examples
    --------
    >>> class Linear(Kernel):
    ...     def matrix(self, X, Y):
    ...         return X @ Y.T
    >>> Linear().diagonal(np.array([[3.0, 4.0]]), 1)
    array([25.])
    """

    @abstractmethod
    def matrix(self, X: np.ndarray, Y: np.ndarray) -> np.ndarray:
        """K(X, Y) in float64, for a few hundred rows of each. Several threads call it at once."""

    def prepare(self, X: np.ndarray, n_jobs: int | None) -> "KernelRows":
        """Take C-ordered float64 rows. A kernel with faster ways returns its own subclass."""
        return KernelRows(self, X, n_jobs)

    def row_bytes(self, n_features: int) -> int:
        """The memory that `prepare` adds to a row."""
        return 0

    def diagonal(self, X: np.ndarray, n_jobs: int | None) -> np.ndarray:
        parts = blocks(len(X), _PREPARED_AT_ONCE)
        return np.concatenate([self.prepare(X[rows], n_jobs).diagonal for rows in parts])


class KernelRows:
    """Rows X that are ready to meet others of the same kernel. No result depends on ``n_jobs``."""

    def __init__(self, kernel: Kernel, X: np.ndarray, n_jobs: int | None) -> None:
        self.kernel, self.X, self.n_jobs = kernel, X, n_jobs

    def __len__(self) -> int:
        return len(self.X)

    @property
    def entry_work(self) -> float:
        """Roughly the nanoseconds that an entry of the kernel takes on one thread."""
        return 10 + self.X.shape[1] / 4

    @functools.cached_property
    def diagonal(self) -> np.ndarray:
        parts = (self.X[rows] for rows in blocks(len(self), _DIAGONAL_TILE))
        with one_blas_thread():
            return np.concatenate([self.kernel.matrix(X, X).diagonal().copy() for X in parts])

    def matrix(self, other: Self) -> np.ndarray:
        """``K(X, other.X)``, as a new array."""
        out = np.empty((len(self), len(other)))

        def fill_tile(tile: tuple[slice, slice]) -> None:
            out[tile] = self.kernel.matrix(self.X[tile[0]], other.X[tile[1]])

        for_each_tile(fill_tile, self._tiles(other), out.size * self.entry_work, self.n_jobs)
        return out

    def product(self, other: Self, vectors: np.ndarray) -> np.ndarray:
        """``K(X, other.X) @ vectors``, without the matrix."""
        out = np.zeros((len(self), vectors.shape[1]))

        def add_tile(tile: tuple[slice, slice]) -> None:
            rows, columns = tile
            out[rows] += self.kernel.matrix(self.X[rows], other.X[columns]) @ vectors[columns]

        # A task is one tile, not a whole band of rows, so that Ctrl-C is soon heard.
        for columns in blocks(len(other), _TILE):
            tiles = [(rows, columns) for rows in blocks(len(self), _TILE)]
            for_each_tile(add_tile, tiles, len(self) * _TILE * self.entry_work, self.n_jobs)
        return out

    def products(
        self, other: Self, own_vectors: np.ndarray, other_vectors: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """``K @ other_vectors`` and ``K.T @ own_vectors`` in one pass over K, on one thread."""
        direct, mirrored = np.zeros(own_vectors.shape), np.zeros(other_vectors.shape)
        with one_blas_thread():
            for rows, columns in self._tiles(other):
                K = self.kernel.matrix(self.X[rows], other.X[columns])
                direct[rows] += K @ other_vectors[columns]
                mirrored[columns] += K.T @ own_vectors[rows]
        return direct, mirrored

    def fill(self, triangle: Triangle, n_threads: int, monitor: Monitor) -> None:
        """Write ``K(X, X)`` into the triangle."""
        bands = [self.X[rows] for rows in blocks(len(self), triangle.side)]

        def fill_band(i: int) -> None:
            for j in range(i + 1):
                monitor.check()
                triangle.write(i, j, np.ascontiguousarray(self.kernel.matrix(bands[j], bands[i])))

        list(map_in_threads(fill_band, range(len(bands)), n_threads))

    def explained_variance(
        self, queries: Self, factor: Triangle, n_threads: int, monitor: Monitor
    ) -> np.ndarray:
        """``|inv(factor) @ k|²`` for each query, where k is its kernel with X."""
        rows = self.kernel.prepare(self.X, 1)

        def explain(band: slice) -> np.ndarray:
            monitor.check()
            columns = rows.matrix(self.kernel.prepare(queries.X[band], 1))
            return factor.solved_squares(columns, monitor)

        bands = blocks(len(queries), _TILE // 4)
        return np.concatenate(list(map_in_threads(explain, bands, n_threads)))

    def _tiles(self, other: Self) -> list[tuple[slice, slice]]:
        across = blocks(len(other), _TILE)
        return [(rows, columns) for rows in blocks(len(self), _TILE) for columns in across]
