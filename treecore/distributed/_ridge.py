"""Kernel ridge: the client steers, with a few numbers for each row, and workers meet the kernel."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

import numpy as np
from distributed import as_completed

from treecore._core.memory import check_memory
from treecore._core.tables import Encoder, record_columns
from treecore._core.targets import read_y
from treecore.distributed._blocks import RowBlocks, encode_rows
from treecore.distributed._cluster import Cluster, add, merge_all
from treecore.distributed._operator import BlockOperator
from treecore.distributed._partitions import Partition, partition_weights, split_training
from treecore.distributed._schemas import learn_schema
from treecore.ntk._model import Training, progress, relative_weights
from treecore.ntk._ridge import Fit, choose_solver
from treecore.ntk.kernels._tree import Kernel
from treecore.ntk.solvers._nystrom import Features
from treecore.ntk.solvers._problem import Problem, row_keys


class RidgeSteps:
    """Overrides of `TreeNTKRidge`."""

    _cluster: Cluster
    _kernel: Kernel
    X_fit_: Any
    solver: str
    verbose: bool

    def fit(self: Any, X: Any, y: Any, sample_weight: Any) -> Any:
        if isinstance(self.solver, str) and self.solver == "cholesky":
            raise ValueError(
                f"{type(self).__name__} has no distributed fit with solver='cholesky'. Use "
                "solver='cg', which is exact too, or solver='nystrom'."
            )
        self._check_options()
        self._table_scaling(self._kernels()[0])
        schema, partitions, vectors = learn_schema(
            split_training(X, y, sample_weight, self._cluster),
            self.categorical_features,
            self._cluster,
            _read_vectors,
        )
        targets, weights = zip(*vectors, strict=True)
        table = (schema, partitions, np.cumsum([len(part) for part in targets]))
        joined = None if sample_weight is None else np.concatenate(weights)
        return super().fit(table, np.concatenate(targets), joined)  # type: ignore[misc]

    def _learn_rows(
        self: Any,
        table: Any,
        read_targets: Callable[[int], Any],
        sample_weight: Any,
        kernel: Kernel,
    ) -> Training:
        schema, partitions, ends = table
        kernel.warn_of_origin()
        record_columns(self, schema.names, schema.n_columns)
        y = read_targets(ends[-1])
        weights, heaviest = relative_weights(sample_weight, ends[-1])
        scaling = self._table_scaling(kernel)
        rows, self._encoder = encode_rows(
            self._cluster,
            partitions,
            schema,
            np.split(weights, ends[:-1]),
            lambda columns: Encoder.of_columns(columns, schema, scaling, self._most_levels),
        )
        if kernel.fixes_features:
            self._check_fixed_features(kernel)
        kept = weights > 0
        return Training(cast(Any, rows), y[kept], weights[kept], heaviest, "float64")

    def _fit_targets(self, training: Training, targets: np.ndarray, *, same_units: bool) -> Fit:
        fit = super()._fit_targets(training, targets, same_units=same_units)  # type: ignore[misc]
        if isinstance(self.X_fit_, RowBlocks):
            # An exact model predicts from its rows, and must outlive the cluster.
            self.X_fit_ = self.X_fit_.collect()
        return fit

    def _merge_rows(self, X: RowBlocks, targets: np.ndarray, weights: np.ndarray) -> Problem:
        problem = Problem.merged(X.map(_fingerprints), targets, weights)
        distinct: Any = X
        if len(problem.X) < len(X):
            distinct = X.select(np.unique(problem.groups, return_index=True)[1])
        solver = choose_solver(len(distinct)) if self.solver == "auto" else self.solver
        return replace(problem, X=distinct.collect() if solver == "cholesky" else distinct)

    def _diagonal(self, kernel: Kernel, X: Any) -> np.ndarray:
        if isinstance(X, RowBlocks):
            return X.map(kernel.diagonal, 1)
        return super()._diagonal(kernel, X)  # type: ignore[misc]

    def _sum_features(self, features: Features, problem: Any) -> list[np.ndarray]:
        cluster, rows = self._cluster, problem.X
        held, sizes = cluster.hold(features), {}
        totals: dict[int, Any] = {}
        # Each slot adds up its own blocks, so only one Gram matrix a slot ever travels.
        for i, span in rows.spans():
            slot = i % len(cluster.slots)
            vectors = problem.group_weights[span], problem.group_targets[span]
            totals[slot] = cluster.submit(
                _add_block, held, rows.blocks[i], *vectors, totals.get(slot), slot=slot
            )
            sizes[totals[slot]] = len(vectors[0])
        with progress(self.verbose, len(rows), "Nyström", "row") as advance:
            for future in as_completed(list(sizes), loop=cluster.client.loop):
                advance(int(sizes.pop(future)))
        return list(merge_all(_add_pairs, list(totals.values()), cluster.submit).result())

    def _operator(self, X: RowBlocks) -> BlockOperator:
        # The blocks and their concatenation, once the solve is done.
        check_memory(
            2 * 8 * len(X) * X.n_columns,
            f"An exact model, which keeps its {len(X)} rows,",
            "Use solver='nystrom'.",
        )
        return BlockOperator(self._kernel, X)


def _read_vectors(partition: Partition, matrix: Any) -> tuple[np.ndarray, np.ndarray | None]:
    y = read_y(partition.y, matrix.shape[0], several_outputs=True)
    return y, None if partition.sample_weight is None else partition_weights(partition)


def _fingerprints(X: np.ndarray) -> np.ndarray:
    """106 bits of hash for each row, as two exact floats. Equal ones are taken for equal rows."""
    return np.column_stack([row_keys(X, seed) >> 11 for seed in (0, 1)]).astype(np.float64)


def _add_block(
    features: Features, X: np.ndarray, weights: np.ndarray, targets: np.ndarray, before: Any
) -> list[np.ndarray]:
    sums = features.sums(X, weights, targets, 1, verbose=False)
    return sums if before is None else _add_pairs(before, sums)


def _add_pairs(*pairs: list[np.ndarray]) -> list[np.ndarray]:
    return [add(*terms) for terms in zip(*pairs, strict=True)]
