"""The tangent kernel, and kernel ridge on it."""

import numpy as np

from treecore.ntk import TreeNTKClassifier, tree_ntk

from .datasets import synthetic


class Kernel:
    params = ([2, 32, 512], ["float64", "float32"], ["spread", "parallel"])
    param_names = ("n_features", "dtype", "rows")

    def setup(self, n_features, dtype, rows):
        X = np.random.default_rng(0).normal(size=(3000, n_features))
        self.X = (X + 1e4 * (rows == "parallel")).astype(dtype)
        self.Y = self.X[::-1].copy()

    def time_symmetric(self, *_):
        tree_ntk(self.X, depth=5)

    def time_rectangular(self, *_):
        tree_ntk(self.X, self.Y, depth=5)

    def peakmem_symmetric(self, *_):
        tree_ntk(self.X, depth=5)

    def track_error_under_a_permutation_of_features(self, *_):
        K, permuted = (tree_ntk(X, depth=5) for X in (self.X[:500], self.X[:500, ::-1]))
        return float(np.abs(K - permuted).max() / K.max())


class Classifier:
    params = ([1000, 6000], ["auto", 0.1])
    param_names = ("n_rows", "ridge")

    def setup(self, n_rows, ridge):
        X, y, self.X_test, self.y_test = synthetic()
        self.X, self.y = X[:n_rows], y[:n_rows]
        self.model = TreeNTKClassifier(ridge=ridge).fit(self.X, self.y)

    def time_fit(self, *_):
        self.model.fit(self.X, self.y)

    def time_predict(self, *_):
        self.model.predict(self.X_test)

    def peakmem_fit_and_predict(self, *_):
        self.model.fit(self.X, self.y).predict(self.X_test)

    def track_accuracy(self, *_):
        return self.model.score(self.X_test, self.y_test)
