"""Influence trees: time, peak memory and test error on the same seeded workloads."""

import warnings

import numpy as np
from sklearn.frozen import FrozenEstimator

from treecore import RandomForestClassifier
from treecore.influence import (
    ContextCARTClassifier,
    ContextCARTRegressor,
    ContextForestClassifier,
    ContextForestRegressor,
    GridCARTClassifier,
    GridCARTRegressor,
    InfCARTClassifier,
    InfCARTRegressor,
)

from .datasets import synthetic


def parity(
    n_rows: int, n_features: int, seed: int = 0, *, order: int = 4, noise: float = 0.05
) -> tuple[np.ndarray, np.ndarray]:
    """Uniform features; the label is the parity of the first halves, with some of it flipped."""
    rng = np.random.default_rng(seed)
    X = rng.random((n_rows, n_features))
    return X, (X[:, :order] >= 0.5).sum(axis=1) % 2 ^ (rng.random(n_rows) < noise)


class _Fit:
    """A subclass sets the model and the data."""

    def use_parity(self, n_rows: int, n_features: int, order: int) -> None:
        self.X, self.y = parity(n_rows, n_features, order=order)
        self.X_test, self.y_test = parity(50_000, n_features, seed=1, order=order)

    def time_fit(self, *params: str) -> None:
        self.model.fit(self.X, self.y)

    def peakmem_fit(self, *params: str) -> None:
        self.model.fit(self.X, self.y)

    def track_test_error(self, *params: str) -> float:
        return 1 - self.model.fit(self.X, self.y).score(self.X_test, self.y_test)


class GridCART(_Fit):
    params = (["parity", "full tree", "regression", "28 features"], ["joint", "product"])
    param_names = ("workload", "weighting")

    def setup(self, workload: str, weighting: str) -> None:
        if workload == "28 features":
            warnings.filterwarnings("ignore", "Few rows share a line")
            self.X, self.y, self.X_test, self.y_test = synthetic()
        else:
            self.use_parity(1_000_000, 8 if workload == "full tree" else 4, 4)
        self.model = {
            "parity": GridCARTClassifier(n_bins=10, max_leaf_nodes=64),
            "full tree": GridCARTClassifier(n_bins=4),
            "regression": GridCARTRegressor(n_bins=10),
            "28 features": GridCARTClassifier(n_bins=8, max_leaf_nodes=64),
        }[workload].set_params(weighting=weighting)


class ContextCART(_Fit):
    params = (["xor", "3-parity", "regression", "full tree", "forest", "regression forest"],)
    param_names = ("workload",)

    def setup(self, workload: str) -> None:
        if workload == "full tree":
            self.X, self.y, self.X_test, self.y_test = synthetic()
        else:
            self.use_parity(4000, 50, 3 if workload == "3-parity" else 2)
        self.model = {
            "xor": ContextCARTClassifier(max_leaf_nodes=4),
            "3-parity": ContextCARTClassifier(order=2, max_leaf_nodes=8),
            "regression": ContextCARTRegressor(max_leaf_nodes=4),
            "full tree": ContextCARTClassifier(),
            "forest": ContextForestClassifier(50, random_state=0),
            "regression forest": ContextForestRegressor(10, random_state=0),
        }[workload]


class InfCART(_Fit):
    params = (["sampled", "exact", "distil a forest"],)
    param_names = ("workload",)

    def setup(self, workload: str) -> None:
        def oracle(X: np.ndarray) -> np.ndarray:
            return (X[:, :4] >= 0.5).sum(axis=1) % 2

        if workload == "distil a forest":
            X, y, self.X_test, self.y_test = synthetic()
            self.X, self.y = X[:10_000], y[:10_000]
            forest = RandomForestClassifier(20, random_state=0).fit(self.X, self.y)
            self.model = InfCARTClassifier(FrozenEstimator(forest), random_state=0)
            return
        self.use_parity(4000, 50 if workload == "sampled" else 6, 4)
        kind = InfCARTClassifier if workload == "sampled" else InfCARTRegressor
        self.model = kind(oracle, mode=workload, random_state=0)
