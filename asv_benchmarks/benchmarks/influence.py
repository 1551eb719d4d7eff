"""GridCART: time, peak memory and test score on the same seeded workloads."""

import numpy as np

from treecore.influence import GridCARTClassifier, GridCARTRegressor

from .datasets import synthetic


def parity(n_rows: int, n_features: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Uniform features; the label is the parity of the first four halves, 5% of it flipped."""
    rng = np.random.default_rng(seed)
    X = rng.random((n_rows, n_features))
    return X, (X[:, :4] >= 0.5).sum(axis=1) % 2 ^ (rng.random(n_rows) < 0.05)


class GridCART:
    params = (["parity", "full tree", "regression", "28 features"], ["joint", "product"])
    param_names = ("workload", "weighting")

    def setup(self, workload: str, weighting: str) -> None:
        if workload == "28 features":
            self.X, self.y, self.X_test, self.y_test = synthetic()
            self.model = GridCARTClassifier(n_bins=8, max_leaf_nodes=64, weighting=weighting)
            return
        n_features = 8 if workload == "full tree" else 4
        self.X, self.y = parity(1_000_000, n_features)
        self.X_test, self.y_test = parity(50_000, n_features, seed=1)
        self.model = {
            "parity": GridCARTClassifier(n_bins=10, max_leaf_nodes=64),
            "full tree": GridCARTClassifier(n_bins=4),
            "regression": GridCARTRegressor(n_bins=10),
        }[workload].set_params(weighting=weighting)

    def time_fit(self, workload: str, weighting: str) -> None:
        self.model.fit(self.X, self.y)

    def peakmem_fit(self, workload: str, weighting: str) -> None:
        self.model.fit(self.X, self.y)

    def track_test_score(self, workload: str, weighting: str) -> float:
        return self.model.fit(self.X, self.y).score(self.X_test, self.y_test)
