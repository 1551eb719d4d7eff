"""One large job of each family, on one thread and on two; and two processes at once."""

import multiprocessing
from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn.base import clone

import treecore
from treecore.ntk import tree_ntk

from .cart import two_classes

MODELS = {
    "CART": treecore.CARTClassifier(),
    "forest": treecore.RandomForestClassifier(20, random_state=0),
    "boosting": treecore.LogisticBoostClassifier(20),
    "context CART": treecore.ContextCARTClassifier(max_leaf_nodes=32),
    "Boltzmann forest": treecore.RestrictedBoltzmannForest(
        n_trees=32, method="cd", n_epochs=1, batch_size=500, binarize=0.0, random_state=0
    ),
}


class Threads:
    params = ([*MODELS, "kernel"], [1, 2])
    param_names = ("workload", "n_jobs")

    def setup(self, workload: str, n_jobs: int) -> None:
        self.X, self.y = two_classes(50_000)

    def time_job(self, workload: str, n_jobs: int) -> None:
        if workload == "kernel":
            tree_ntk(self.X[:6000].astype(np.float64), depth=5, n_jobs=n_jobs)
        else:
            MODELS[workload].set_params(n_jobs=n_jobs).fit(self.X, self.y)


class IdleCores:
    """Each small fit starts a team, which must not take its own start for a busy machine."""

    def setup(self) -> None:
        self.X, self.y = two_classes(5000)

    def time_a_hundred_small_fits(self) -> None:
        for _ in range(100):
            treecore.CARTClassifier().fit(self.X, self.y)


# Estimators whose threads meet often, and the rows that take each about a second.
OFTEN_MEETING = {
    "soft trees": (treecore.SoftTreeEnsembleClassifier(n_epochs=4, random_state=0), 50_000),
    "Boltzmann forest": (
        treecore.RestrictedBoltzmannForest(n_trees=32, n_epochs=1, binarize=0.0, random_state=0),
        30_000,
    ),
    "Deep Woods": (treecore.DeepWoodsClassifier(random_state=0), 500),
    "Reconstruction Trees": (treecore.ReconstructionTrees(n_trees=10, random_state=0), 40_000),
    "LogisticBoost": (treecore.LogisticBoostClassifier(15), 20_000),
    "best-first CART": (treecore.CARTClassifier(max_leaf_nodes=2000), 200_000),
    "context CART": (treecore.ContextCARTClassifier(max_leaf_nodes=256), 100_000),
    "conjugate gradients": (treecore.TreeNTKRegressor(solver="cg"), 2000),
    "Cholesky": (treecore.TreeNTKRegressor(solver="cholesky"), 2000),
}


def fitting(workload: str, n_jobs: int | None) -> Callable[[], object]:
    model, n_rows = OFTEN_MEETING[workload]
    X, y = two_classes(n_rows)
    if workload in ("Deep Woods", "Reconstruction Trees"):
        X = (X - X.min(axis=0)) / np.ptp(X, axis=0)
    return partial(clone(model).set_params(n_jobs=n_jobs).fit, X, y)


def in_two_processes(call: Callable[[], object]) -> None:
    processes = [multiprocessing.get_context("fork").Process(target=call) for _ in range(2)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    if any(process.exitcode for process in processes):
        raise RuntimeError("A process failed.")


class BusyCores:
    params = (list(OFTEN_MEETING),)
    param_names = ("workload",)

    def setup(self, workload: str) -> None:
        self.fit = fitting(workload, None)

    def time_two_fits_at_once(self, _: str) -> None:
        in_two_processes(self.fit)
