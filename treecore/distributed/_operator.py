"""Products with a kernel matrix whose rows stay on the workers.

The rows are cut into bands, and two bands meet in a cell of the matrix's lower triangle. A worker
gets a compact patch of cells, and keeps only the bands that those need. A product then sends each
slot its bands' part of the vectors, and brings as much back.
"""

import math
import threading
from typing import Any

import numpy as np

from treecore.distributed._blocks import RowBlocks
from treecore.distributed._factor import BlockFactor
from treecore.ntk import Kernel, KernelRows

# The entries of the kernel that are worth a task of their own.
_LEAST_ENTRIES = 2**20
# With so many, no slot has more than 3% above its share of the work.
_CELLS_A_SLOT = 32


class BlockOperator:
    """The solvers' `Operator` on a cluster."""

    def __init__(self, kernel: Kernel, X: RowBlocks) -> None:
        self._kernel, self._X, cluster = kernel, X, X.cluster
        addresses = cluster.slots[: max(len(X) ** 2 // 2 // _LEAST_ENTRIES, 1)]
        n_bands = min(math.isqrt(2 * _CELLS_A_SLOT * len(addresses)), len(X))
        patches = deal_cells(n_bands, addresses)
        needed: dict[str | None, set[int]] = {address: set() for address in addresses}
        for address, cells in zip(addresses, patches, strict=True):
            needed[address] |= bands_of(cells)

        row_bytes = 8 * X.n_columns + kernel.row_bytes(X.n_columns)
        self._band_bytes = row_bytes * len(X) * max(map(len, needed.values())) / n_bands
        cluster.check_memory(
            self._band_bytes, "solver='cg'", "Use more workers, or solver='nystrom'."
        )
        self.diagonal = X.map(kernel.diagonal, 1)

        bands = X.recut(n_bands)
        # Dask drops a replica that no task awaits. A worker's own result stays between steps.
        held = {
            address: cluster.submit(
                _Bands, kernel, {i: bands.blocks[i] for i in own}, slot=addresses.index(address)
            )
            for address, own in needed.items()
        }
        cluster.wait(list(held.values()))
        self._spans = dict(bands.spans())
        self._shares = list(zip(map(held.get, addresses), patches, strict=True))

    def multiply(self, vectors: np.ndarray) -> np.ndarray:
        cluster, spans = self._X.cluster, self._spans
        futures = [
            cluster.submit(
                _Bands.multiply,
                bands,
                cells,
                {i: vectors[spans[i]] for i in bands_of(cells)},
                slot=slot,
            )
            for slot, (bands, cells) in enumerate(self._shares)
        ]
        product = np.zeros(vectors.shape)
        for terms in cluster.gather(futures):
            for band, term in terms.items():
                product[spans[band]] += term
        return product

    def new_factor(self, rank: int | None) -> BlockFactor:
        return BlockFactor(self._kernel, self._X, rank, self._band_bytes)


def deal_cells(n_bands: int, addresses: list[Any]) -> list[np.ndarray]:
    """The (row, column) cells of each slot, given the slots' workers.

    A path winds through strips that are as high as a worker's square patch would be. It is cut into
    runs of equal work, and the slots of a worker get runs that follow each other.
    """
    workers = list(dict.fromkeys(addresses))
    n_strips = min(round(math.sqrt(2 * len(workers))), n_bands)
    path = np.array(
        [
            (row, column)
            for turn, rows in enumerate(np.array_split(np.arange(n_bands), n_strips))
            for column in range(rows[-1] + 1)[:: -1 if turn % 2 else 1]
            for row in rows[rows >= column]
        ]
    )
    # A cell on the diagonal is half the work.
    work = 1 + (path[:, 0] != path[:, 1])
    runs = (np.cumsum(work) - work) * len(addresses) // work.sum()
    order = np.argsort([workers.index(address) for address in addresses], kind="stable")
    return [path[order[runs] == slot] for slot in range(len(addresses))]


def bands_of(cells: np.ndarray) -> set[int]:
    return set(cells.ravel().tolist())


class _Bands:
    """One worker's bands, by their numbers. Its threads share the prepared rows."""

    def __init__(self, kernel: Kernel, X: dict[int, np.ndarray]) -> None:
        self._kernel, self._X = kernel, X
        self._lock = threading.Lock()
        self._prepared: dict[int, KernelRows] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._kernel, self._X)

    def __sizeof__(self) -> int:
        return 2 * sum(X.nbytes for X in self._X.values())

    def _rows(self, band: int) -> KernelRows:
        with self._lock:
            if band not in self._prepared:
                self._prepared[band] = self._kernel.prepare(self._X[band], 1)
            return self._prepared[band]

    def multiply(self, cells: np.ndarray, vectors: dict[int, np.ndarray]) -> dict[int, np.ndarray]:
        """What these cells, and their mirror images, add to each band of the product."""
        sums = {band: np.zeros(own.shape) for band, own in vectors.items()}
        for row, column in cells.tolist():
            left, right = self._rows(row), self._rows(column)
            if row == column:
                sums[row] += left.product(right, vectors[row])
            else:
                direct, mirrored = left.products(right, vectors[row], vectors[column])
                sums[row] += direct
                sums[column] += mirrored
        return sums
