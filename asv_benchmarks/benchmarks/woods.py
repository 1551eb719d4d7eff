"""Boltzmann forests, Reconstruction Trees and stacks."""

import functools

import numpy as np
from sklearn.datasets import load_digits, make_classification

from treecore.woods import (
    DeepWoodsClassifier,
    ReconstructionTrees,
    RestrictedBoltzmannForest,
    TableBoltzmannForest,
)


@functools.cache
def noisy_prototypes(n_rows: int, n_features: int, density: float) -> np.ndarray:
    """Binary rows drawn around 20 prototypes, with about this share of ones."""
    rng = np.random.default_rng(0)
    means = rng.beta(0.5 * density, 0.5 * (1 - density), (20, n_features))
    return (rng.random((n_rows, n_features)) < means[rng.integers(20, size=n_rows)]).astype("f4")


def random_forest(n_trees: int, depth: int, X: np.ndarray) -> RestrictedBoltzmannForest:
    """A forest for X with weights of a trained model's size, without the training."""
    model = RestrictedBoltzmannForest(n_trees=n_trees, depth=depth, random_state=0)
    model.partial_fit(X[:1])
    model.components_[:] = np.random.default_rng(0).normal(0, 0.3, model.components_.shape)
    return model


class Digits:
    def setup(self, *_):
        X, y = load_digits(return_X_y=True)
        order = np.random.default_rng(0).permutation(len(X))
        self.train, self.test = np.split(X[order] / 16, [1500])
        self.train_labels, self.test_labels = np.split(y[order], [1500])


class Fit(Digits):
    params = (["exact", "pcd"], ["complete", "learn"])
    param_names = ("method", "topology")

    def fit(self, method, topology):
        model = RestrictedBoltzmannForest(
            method=method, topology=topology, binarize=0.45, random_state=0
        )
        return model.fit(self.train)

    def time_fit(self, *options):
        self.fit(*options)

    def peakmem_fit(self, *options):
        self.fit(*options)

    def track_test_loss(self, *options):
        return -self.fit(*options).score(self.test)

    track_test_loss.unit = "nats"


class Epoch:
    params = ([(256, 0), (100, 0), (16, 3), (1, 7)], [10, 100], [0.1, 0.5], ["float32", "float64"])
    param_names = ("trees_and_depth", "batch_size", "density", "dtype")

    def setup(self, shape, batch_size, density, dtype):
        self.X = noisy_prototypes(5000, 784, density).astype(dtype)
        self.model = RestrictedBoltzmannForest(
            n_trees=shape[0],
            depth=shape[1],
            method="pcd",
            gibbs_steps=1,
            optimizer="sgd",
            learning_rate=0.01,
            batch_size=batch_size,
            n_epochs=1,
            random_state=0,
        )

    def time_fit(self, *_):
        self.model.fit(self.X)

    def peakmem_fit(self, *_):
        self.model.fit(self.X)


class Inference:
    params = (0, 3, 10)
    param_names = ("depth",)

    def setup(self, depth):
        self.X = noisy_prototypes(5000, 784, 0.1)
        self.model = random_forest(2 ** (10 - depth), depth, self.X)

    def time_transform(self, _):
        self.model.transform(self.X)

    def time_free_energy(self, _):
        self.model.free_energy(self.X)

    def peakmem_transform(self, _):
        self.model.transform(self.X)


class LogPartition:
    params = ([(20, 0), (5, 3), (2, 9)],)
    param_names = ("trees_and_depth",)

    def setup(self, shape):
        self.model = random_forest(*shape, noisy_prototypes(1, 112, 0.2))

    def time_log_partition(self, _):
        # An unchanged model would answer from memory.
        self.model.intercept_hidden_[0] += 1e-3
        self.model.log_partition()


class Draws:
    def setup(self):
        X = noisy_prototypes(200, 112, 0.2)
        self.model, self.gaps = random_forest(4, 3, X), np.where(np.arange(112) % 4, X, np.nan)

    def time_exact_samples(self):
        self.model.sample(100_000)

    def time_exact_imputation(self):
        self.model.impute(self.gaps)

    def time_annealing(self):
        self.model.estimate_log_partition(n_steps=1000)


class TableDensity:
    def setup(self):
        X = make_classification(7000, 12, n_informative=6, n_redundant=4, random_state=0)[0]
        X[:, ::3] = X[:, ::3].round()
        self.train, self.test = np.split(X, [5000])
        self.gapped = np.where(np.random.default_rng(0).random((2000, 12)) < 0.2, np.nan, self.test)
        self.model = TableBoltzmannForest(n_epochs=20, random_state=0).fit(self.train)

    def time_fit(self):
        self.model.fit(self.train)

    def peakmem_fit(self):
        self.model.fit(self.train)

    def time_score_whole_rows(self):
        self.model.score_samples(self.train)

    def time_impute(self):
        self.model.impute(self.gapped)

    def time_sample(self):
        self.model.sample(50_000)

    def track_test_loss(self):
        return -self.model.score(self.test)

    track_test_loss.unit = "nats"


class Reconstruction:
    params = ([64, 784], ["newton", "steepest"])
    param_names = ("n_features", "rule")

    def setup(self, n_features, rule):
        self.train, self.test = np.split(noisy_prototypes(6000, n_features, 0.2), [5000])
        self.model = ReconstructionTrees(n_trees=10, rule=rule, random_state=0).fit(self.train)

    def time_fit(self, *_):
        self.model.fit(self.train)

    def peakmem_fit(self, *_):
        self.model.fit(self.train)

    def time_transform(self, *_):
        self.model.transform(self.train)

    def track_test_loss(self, *_):
        return -self.model.score(self.test)

    track_test_loss.unit = "nats"


class FineTuning(Digits):
    def fit(self):
        return DeepWoodsClassifier(random_state=0).fit(self.train, self.train_labels)

    def time_fit(self):
        self.fit()

    def peakmem_fit(self):
        self.fit()

    def track_test_error(self):
        return 1 - self.fit().score(self.test, self.test_labels)

    track_test_error.unit = "share"
