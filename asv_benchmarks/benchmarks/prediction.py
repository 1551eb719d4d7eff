"""Prediction by ensembles: each predictor, preparing it, and labels among many classes."""

import pickle
from typing import Any

import numpy as np

from treecore import CARTClassifier, RandomForestClassifier, RandomForestRegressor

from .cart import classes, friedman, gaps, levels, two_classes

_CATEGORIES = {"categorical_features": range(8), "random_state": 0}
FORESTS = {
    "small trees": (RandomForestRegressor(200, max_depth=6, random_state=0), two_classes),
    "small trees, missing": (RandomForestClassifier(200, max_depth=6, random_state=0), gaps),
    "small trees, categories": (RandomForestRegressor(200, max_depth=6, **_CATEGORIES), levels),
    "deep trees": (RandomForestClassifier(50, random_state=0), lambda n: classes(n, 3)),
    "deep trees, missing": (RandomForestClassifier(50, random_state=0), gaps),
    "deep trees, regression": (RandomForestRegressor(50, random_state=0), friedman),
    "deep trees, categories": (RandomForestRegressor(50, **_CATEGORIES), levels),
}


def many_classes(model: Any) -> tuple[Any, np.ndarray]:
    """The model fitted on 1000 classes, each a cell of a grid; and 200000 new rows."""
    X = np.random.default_rng(0).random((220_000, 3))
    return model.fit(X[:20_000], (X[:20_000] * 10).astype(int) @ [1, 10, 100]), X[20_000:]


class Ensembles:
    params = (list(FORESTS), [1, 100, 50_000])
    param_names = ("workload", "rows")

    def setup(self, workload: str, n_rows: int) -> None:
        self.model, make = FORESTS[workload]
        X, y = make(60_000)
        self.model.fit(X[:10_000], y[:10_000]).predict(X)
        self.X = X[-n_rows:]

    def time_predict(self, workload: str, n_rows: int) -> None:
        self.model.predict(self.X)


class FirstPrediction:
    """A model that has just been read has no predictor yet."""

    params = (["small trees", "deep trees"],)
    param_names = ("workload",)

    def setup(self, workload: str) -> None:
        model, make = FORESTS[workload]
        self.X, y = make(60_000)
        self.stored = pickle.dumps(model.fit(self.X[:10_000], y[:10_000]))

    def time_read_and_predict(self, workload: str) -> None:
        pickle.loads(self.stored).predict(self.X)


class ManyClasses:
    params = (["tree", "forest"],)
    param_names = ("model",)

    def setup(self, model: str) -> None:
        kind = CARTClassifier() if model == "tree" else RandomForestClassifier(20, random_state=0)
        self.model, self.X = many_classes(kind)

    def time_predict(self, model: str) -> None:
        self.model.predict(self.X)

    def peakmem_predict(self, model: str) -> None:
        self.model.predict(self.X)
