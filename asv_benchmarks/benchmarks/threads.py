"""One large job of each family, on one thread and on two."""

import numpy as np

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
