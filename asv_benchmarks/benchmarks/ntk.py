"""The tangent kernels, the models on them, and finite soft trees."""

from functools import partial

import numpy as np

from treecore.ntk import (
    InfiniteForestClassifier,
    KernelGradientDescent,
    SoftTreeEnsembleClassifier,
    TreeMKLClassifier,
    TreeNTK,
    TreeNTKClassifier,
    TreeNTKClassifierCV,
    mlp_ntk,
    tree_ntk,
)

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

    def track_error(self, *_):
        return 1 - self.model.score(self.X_test, self.y_test)


class Shapes:
    params = ("rule", "list", "axis", "axis-init", "subsets", "depths", "gradient", "erf", "relu")
    param_names = ("kernel",)

    def setup(self, kernel):
        X = np.random.default_rng(0).normal(size=(2000, 16)) / 4
        tree = partial(tree_ntk, X, bias_scale=0.5)
        self.call = {
            "rule": partial(tree, shape="rule"),
            "list": partial(tree, shape="list", depth=10),
            "axis": partial(tree, splits="axis"),
            "axis-init": partial(tree, splits="axis-init"),
            "subsets": partial(tree, splits="axis", shape="subsets"),
            "depths": partial(tree, depth=range(1, 11)),
            "gradient": partial(TreeNTK(bias_scale=0.5), X, eval_gradient=True),
            "erf": partial(mlp_ntk, X),
            "relu": partial(mlp_ntk, X, activation="relu"),
        }[kernel]

    def time_matrix(self, _):
        self.call()

    def peakmem_matrix(self, _):
        self.call()


def axis_table(columns, n_rows):
    """20 columns of numbers, rounded or not, or the 60 indicators of 6 columns of text."""
    random = np.random.default_rng(0)
    X = random.normal(size=(n_rows, 20))
    if columns == "indicators":
        return np.eye(10)[random.integers(10, size=(n_rows, 6))].reshape(n_rows, -1)
    return np.round(8 * X) / 8 if columns == "rounded" else X


class AxisKernel:
    params = (["continuous", "rounded", "indicators"], ["float64", "float32"])
    param_names = ("columns", "dtype")

    def setup(self, columns, dtype):
        self.X = axis_table(columns, 3000).astype(dtype)
        self.kernel = partial(tree_ntk, splits="axis", bias_scale=1, normalize=True)

    def time_matrix(self, *_):
        self.kernel(self.X)

    def time_one_row(self, *_):
        self.kernel(self.X[:1], self.X)

    def time_with_a_quarter_of_the_features_drawn(self, *_):
        self.kernel(self.X, feature_probabilities=np.resize([1, 0, 0, 0], self.X.shape[1]))


class Search:
    params = (["continuous", "indicators"], ["oblique", "axis", "both"])
    param_names = ("columns", "splits")

    def setup(self, columns, splits):
        self.X = axis_table(columns, 800)
        self.y = self.X[:, :3].sum(axis=1) + self.X[:, 10] * self.X[:, 11] > 0
        self.model = TreeNTKClassifierCV(splits=("oblique", "axis") if splits == "both" else splits)

    def time_fit(self, *_):
        self.model.fit(self.X, self.y)

    def peakmem_fit(self, *_):
        self.model.fit(self.X, self.y)

    def track_leave_one_out_error(self, *_):
        return float(self.model.fit(self.X, self.y).cv_results_["error"].min())


class Models:
    params = ("cg", "nystrom", "cv", "infinite forest", "mkl", "soft trees")
    param_names = ("model",)
    timeout = 300

    def setup(self, name):
        self.model, n_rows = {
            "cg": (TreeNTKClassifier(solver="cg"), 15_000),
            "nystrom": (TreeNTKClassifier(solver="nystrom"), 50_000),
            "cv": (TreeNTKClassifierCV(), 1000),
            "infinite forest": (InfiniteForestClassifier(), 1000),
            "mkl": (TreeMKLClassifier(max_order=2), 1500),
            "soft trees": (SoftTreeEnsembleClassifier(depth=5, n_epochs=5, random_state=0), 50_000),
        }[name]
        X, y, self.X_test, self.y_test = synthetic()
        self.X, self.y = X[:n_rows], y[:n_rows]

    def time_fit(self, _):
        self.model.fit(self.X, self.y)

    def peakmem_fit(self, _):
        self.model.fit(self.X, self.y)

    def track_error(self, _):
        return 1 - self.model.fit(self.X, self.y).score(self.X_test[:10_000], self.y_test[:10_000])


class Dynamics:
    params = ("squared", "logistic")
    param_names = ("loss",)

    def setup(self, loss):
        X, y, X_test, self.y_test = (part[:1000] for part in synthetic())
        self.X, self.X_test, self.y = X / X.std() / 5, X_test / X.std() / 5, 2 * y - 1
        self.model = KernelGradientDescent(TreeNTK(bias_scale=0.5), loss=loss)

    def curves(self):
        return self.model.fit(self.X, self.y).predict(self.X_test, np.geomspace(1, 1000, 20))

    def time_curves(self, _):
        self.curves()

    def peakmem_curves(self, _):
        self.curves()

    def track_error(self, _):
        return float(np.mean((self.curves()[-1] > 0) != self.y_test))


class EmpiricalKernel:
    def setup(self):
        self.X = np.random.default_rng(0).normal(size=(1000, 16)) / 4
        self.model = SoftTreeEnsembleClassifier(n_trees=1024, scaling=None, random_state=0)

    def time_matrix(self):
        self.model.empirical_ntk(self.X)

    def peakmem_matrix(self):
        self.model.empirical_ntk(self.X)

    def track_distance_to_the_limit(self):
        K = tree_ntk(self.X, bias_scale=1)
        return float(np.linalg.norm(self.model.empirical_ntk(self.X) - K) / np.linalg.norm(K))
