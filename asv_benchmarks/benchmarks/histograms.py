"""The builder's paths for large nodes: histograms with subtraction, and many outputs at once."""

import numpy as np

from treecore import CARTClassifier, CARTRegressor, RandomForestRegressor
from treecore.cart import LogisticBoostClassifier

from .cart import classes, friedman, gaps, levels, two_classes


def outputs(n_outputs: int, n_rows: int = 2000) -> tuple[np.ndarray, np.ndarray]:
    """20 features, and noisy linear functions of them."""
    rng = np.random.default_rng(0)
    weights = rng.normal(size=(20, n_outputs)) * 0.7 ** np.arange(20)[:, None]
    X = rng.normal(size=(n_rows, 20))
    return X, X @ weights + rng.normal(size=(n_rows, n_outputs)) / 2


BINNED = {
    "gini": (CARTClassifier(max_depth=10), lambda: two_classes(200_000)),
    "missing": (CARTClassifier(max_depth=10), lambda: gaps(100_000)),
    "6 classes": (CARTClassifier(criterion="entropy", max_depth=10), lambda: classes(100_000, 6)),
    "categories": (
        CARTRegressor(max_depth=10, categorical_features=range(8)),
        lambda: levels(200_000),
    ),
    "forest": (RandomForestRegressor(20, max_depth=10), lambda: friedman(50_000)),
    "boosting": (LogisticBoostClassifier(50), lambda: two_classes(50_000)),
    "boosting 6 classes": (LogisticBoostClassifier(10), lambda: classes(20_000, 6)),
}


class Binned:
    params = (list(BINNED),)
    param_names = ("work",)

    def setup(self, work: str) -> None:
        model, make = BINNED[work]
        self.model, self.data = model.set_params(max_bins=255, random_state=0), make()

    def time_fit(self, work: str) -> None:
        self.model.fit(*self.data)

    def peakmem_fit(self, work: str) -> None:
        self.model.fit(*self.data)


class ManyOutputs:
    params = ([2, 20, 500], [None, 32])
    param_names = ("outputs", "max_bins")

    def setup(self, n_outputs: int, max_bins: int | None) -> None:
        self.X, self.y = outputs(n_outputs)

    def time_means(self, n_outputs: int, max_bins: int | None) -> None:
        CARTRegressor(max_bins=max_bins).fit(self.X, self.y)

    def time_labels(self, n_outputs: int, max_bins: int | None) -> None:
        CARTClassifier(max_bins=max_bins).fit(self.X, self.y > 0)
