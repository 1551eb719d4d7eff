"""Forests: every worker ranks the whole table once, and grows batches of its trees."""

import itertools
import math
import threading
from contextlib import nullcontext
from typing import Any

import dask.array as da
from distributed import as_completed
from scipy import sparse

from treecore._core.jobs import progress_bar
from treecore._core.memory import check_memory
from treecore._core.options import check_flag
from treecore._ext._runtime import Monitor
from treecore._ext.cart._cart import RankedTable
from treecore.cart._bagging import Bag, Bags
from treecore.cart._training import Training
from treecore.distributed._cluster import Cluster
from treecore.distributed._partitions import is_lazy
from treecore.tree import Tree

# A batch is what a lost worker wastes, and what runs on after Ctrl-C. In nanoseconds.
_MOST_BATCH_WORK = 1e9
_LEAST_BATCHES_PER_SLOT = 4
_RANK_BYTES = 12
_REMEDY = "Use fewer rows or features, or GridCART, which reads a partition at a time."


class ForestSteps:
    """Overrides of `Forest`."""

    _cluster: Cluster
    _keeps_bags: bool
    verbose: bool

    def _grow(
        self, training: Training, bags: Bags, seeds: list[int], n_threads: int
    ) -> tuple[list[Tree], list[Bag]]:
        cluster, verbose = self._cluster, check_flag("verbose", self.verbose)
        _check_table_fits(training.n_cells, training.X.dtype.itemsize, cluster)
        per_slot = training.work() * len(seeds) / len(cluster.slots) / _MOST_BATCH_WORK
        n_batches = len(cluster.slots) * max(math.ceil(per_slot), _LEAST_BATCHES_PER_SLOT)
        n_batches = min(n_batches, len(seeds))
        ends = [len(seeds) * batch // n_batches for batch in range(n_batches + 1)]

        nursery = cluster.hold(_Nursery(training, bags))
        places = {
            cluster.submit(
                _grow_trees, nursery, seeds[start:stop], self._keeps_bags, slot=slot
            ): slot
            for slot, (start, stop) in enumerate(itertools.pairwise(ends))
        }
        batches: list[list[tuple[Tree, list[Bag]]]] = [[] for _ in places]
        label = type(self).__name__
        with progress_bar(len(seeds), label, "tree") if verbose else nullcontext() as bar:
            for future in as_completed(list(places), loop=cluster.client.loop):
                batch = batches[places.pop(future)] = future.result()
                future.release()
                if bar is not None:
                    bar.update(len(batch))
        grown = [one for batch in batches for one in batch]
        return [tree for tree, _ in grown], [bag for _, kept in grown for bag in kept]


def collect(X: Any, y: Any, sample_weight: Any, cluster: Cluster) -> list[Any]:
    """The training data as local values."""
    if isinstance(X, da.Array) and not sparse.issparse(X._meta) and not math.isnan(X.size):
        _check_table_fits(X.size, X.itemsize, cluster)
        check_memory(X.nbytes, "Collecting X for a forest", _REMEDY)
    given = (X, y, sample_weight)
    computed = iter(cluster.compute([one for one in given if is_lazy(one)]))
    return [next(computed) if is_lazy(one) else one for one in given]


def _check_table_fits(n_cells: float, itemsize: int, cluster: Cluster) -> None:
    cluster.check_memory(n_cells * (itemsize + _RANK_BYTES), "A forest on this table", _REMEDY)


class _Nursery:
    """The training data. The threads of a worker share its ranks, which never travel."""

    def __init__(self, training: Training, bags: Bags) -> None:
        self.training, self.bags = training, bags
        self._lock = threading.Lock()
        self._ranked: RankedTable | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.training, self.bags)

    def ranked(self) -> RankedTable:
        with self._lock:
            if self._ranked is None:
                self._ranked = self.training.rank(1, Monitor())
            return self._ranked


def _grow_trees(
    nursery: _Nursery, seeds: list[int], keeps_bags: bool
) -> list[tuple[Tree, list[Bag]]]:
    grower = nursery.training.grower(nursery.ranked(), 1)
    return [nursery.bags.grow(grower, seed, Monitor(), keep=keeps_bags) for seed in seeds]
