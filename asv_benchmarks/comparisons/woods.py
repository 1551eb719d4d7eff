"""Woods beside BernoulliRBM, PyTorch, NumPy, XGBoost and IterativeImputer."""

import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from benchmarks.datasets import data_file, ordinal, table
from benchmarks.woods import noisy_prototypes, random_forest
from scipy.special import logit, logsumexp
from sklearn.ensemble import RandomForestRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import BernoulliRBM

from comparisons import THREADS, Budget, Row, best_time, best_times, time_once
from treecore.woods import ReconstructionTrees, RestrictedBoltzmannForest, TableBoltzmannForest

N_UNITS = 200
RATE = 0.05


def binary_mnist() -> tuple[np.ndarray, np.ndarray]:
    with np.load(data_file("binary/mnist_10k.npz")) as data:
        return (data["X_train"] > 127).astype("f4"), (data["X_test"] > 127).astype("f4")


def pseudo_likelihood(X, weights, hidden_bias, visible_bias) -> float:
    """The mean log pseudo-likelihood of an RBM, from the same 16 flipped bits for every model."""
    rng = np.random.default_rng(0)
    activations = X.astype(np.float64) @ weights.T + hidden_bias
    before, estimates = np.logaddexp(0, activations).sum(axis=1), []
    for bits in rng.integers(X.shape[1], size=(16, len(X))):
        change = 1 - 2 * X[np.arange(len(X)), bits]
        after = np.logaddexp(0, activations + change[:, None] * weights.T[bits]).sum(axis=1)
        estimates.append(-np.logaddexp(0, after - before + change * visible_bias[bits]).mean())
    return X.shape[1] * float(np.mean(estimates))


def fit_treecore(X, batch_size):
    model = RestrictedBoltzmannForest(
        n_trees=N_UNITS,
        depth=0,
        method="pcd",
        gibbs_steps=1,
        optimizer="sgd",
        learning_rate=RATE,
        batch_size=batch_size,
        n_epochs=1,
        random_state=0,
        n_jobs=THREADS,
    ).fit(X)
    return model.components_, model.intercept_hidden_, model.intercept_visible_


def fit_scikit_learn(X, batch_size):
    model = BernoulliRBM(
        N_UNITS, learning_rate=RATE, batch_size=batch_size, n_iter=1, random_state=0
    ).fit(X)
    return model.components_, model.intercept_hidden_, model.intercept_visible_


def fit_torch(X, batch_size):
    import torch

    torch.set_num_threads(THREADS)
    torch.manual_seed(0)
    with torch.inference_mode():
        weights = 0.01 * torch.randn(N_UNITS, X.shape[1])
        hidden_bias, visible_bias = torch.zeros(N_UNITS), torch.zeros(X.shape[1])
        hidden, step = torch.zeros(batch_size, N_UNITS), RATE / batch_size
        for data in torch.from_numpy(X).split(batch_size):
            positive = torch.addmm(hidden_bias, data, weights.T).sigmoid_()
            means = torch.addmm(visible_bias, hidden, weights).sigmoid_()
            visible = torch.rand_like(means).lt_(means)
            negative = torch.addmm(hidden_bias, visible, weights.T).sigmoid_()
            hidden = torch.rand_like(negative).lt_(negative)
            weights.addmm_(
                torch.cat([positive, -negative]).T, torch.cat([data, visible]), alpha=step
            )
            hidden_bias.add_((positive - negative).sum(0), alpha=step)
            visible_bias.add_((data - visible).sum(0), alpha=step)
    return weights.numpy(), hidden_bias.numpy(), visible_bias.numpy()


def training(peer: str, fit: Callable, targets: dict[int, float]) -> Iterator[Row]:
    """``targets`` has one for each batch size. Only our side centres its gradient."""
    train, test = binary_mnist()
    for batch_size, target in targets.items():
        calls = [partial(side, train, batch_size) for side in (fit_treecore, fit)]
        scores = [f"{pseudo_likelihood(test, *call()):.1f}" for call in calls]
        work = f"RBM of {N_UNITS} units, one PCD-1 epoch of mnist_10k, batch {batch_size}"
        quality = f"test pseudo-likelihood {', '.join(scores)}"
        yield Row(work, peer, *best_times(*calls), target, quality)


def training_beside_scikit_learn() -> Iterator[Row]:
    return training("BernoulliRBM", fit_scikit_learn, {10: 8, 100: 2.5})


def training_beside_torch() -> Iterator[Row]:
    return training("PyTorch", fit_torch, {10: 1.8, 100: 1.3})


def inference() -> Iterator[Budget]:
    """Each forest has about 2048 units, so that the weights take the same room in cache."""
    X = binary_mnist()[0][:4000]
    models = [random_forest(2 ** (10 - depth), depth, X) for depth in range(3, 11)]
    calls = [partial(model.set_params(n_jobs=THREADS).transform, X) for model in models]
    per_node = {
        model.depth: 1e9 * seconds / (len(X) * len(model.components_))
        for model, seconds in zip(models, best_times(*calls, budget=1), strict=True)
    }
    slowest, fastest = max(per_node, key=per_node.get), min(per_node, key=per_node.get)
    yield Budget(
        f"transform, time per node at the slowest of depths 3 to 10 ({slowest})",
        f"1.5 times that at the fastest depth ({fastest})",
        per_node[slowest],
        1.5 * per_node[fastest],
        unit="ns",
    )


def numpy_log_partition(model: RestrictedBoltzmannForest) -> float:
    """The sum of softplus over every hidden state, in blocks that stay in cache."""
    units = np.column_stack([model.components_, model.intercept_hidden_]).astype(np.float64)
    tables = []
    for tree in np.split(units, model.n_trees):
        table = np.zeros_like(tree[:1])
        for level in range(model.depth + 1):
            table = table.repeat(2, axis=0)
            table[::2] += tree[2**level - 1 : 2 ** (level + 1) - 1]
        tables.append(table)

    def combine(group):
        total = group[0]
        for table in group[1:]:
            total = (total[:, None] + table).reshape(-1, units.shape[1])
        return total

    inner = combine(tables[:2]) + np.pad(model.intercept_visible_, (0, 1))
    weights = []
    for outer in combine(tables[2:]):
        logits = inner + outer
        weights.append(logits[:, -1] + np.log1p(np.exp(logits[:, :-1])).sum(axis=1))
    return float(logsumexp(weights))


def log_partition() -> Iterator[Row]:
    model = random_forest(5, 3, noisy_prototypes(1, 112, 0.2)).set_params(n_jobs=THREADS)

    def afresh():
        # An unchanged model would answer from memory.
        model.intercept_hidden_[0] += 1e-4
        return model.log_partition()

    ours, theirs = best_times(afresh, partial(numpy_log_partition, model), budget=1)
    quality = f"{model.log_partition():.10f}, {numpy_log_partition(model):.10f}"
    work = "exact log Z, 2^20 states, 112 columns"
    yield Row(work, "NumPy", ours, theirs, 10, quality, one_thread=True)


def reconstruction(n_trees: int = 2) -> Iterator[Row]:
    """XGBoost grows a few trees, once, and treecore as many as it needs to match their test loss.

    Both start from the logits of the means, and have the same depth, rate, penalties and bins.
    """
    import xgboost

    with np.load(data_file("binary/mnist_10k.npz")) as data:
        train, test = ((data[name] >> 6).astype("f4") / 3 for name in ("X_train", "X_test"))
    start = logit((train.sum(axis=0) + 1) / (len(train) + 2))
    options = {
        "objective": "reg:logistic",
        "multi_strategy": "multi_output_tree",
        "max_depth": 3,
        "eta": 0.5,
        "alpha": 1,
        "lambda": 1,
        "max_delta_step": 4,
        "min_child_weight": 0,
        "nthread": THREADS,
    }
    began = time.perf_counter()
    rows = xgboost.QuantileDMatrix(train, train, base_margin=np.tile(start, (len(train), 1)))
    booster = xgboost.train(options, rows, n_trees)
    theirs = time.perf_counter() - began
    scores = booster.inplace_predict(
        test, predict_type="margin", base_margin=np.tile(start, (len(test), 1))
    )
    their_loss = (np.logaddexp(0, scores, dtype=float) - test * scores).sum() / len(test)

    model = ReconstructionTrees(
        n_trees=5 * n_trees, max_depth=3, learning_rate=0.5, random_state=0, n_jobs=THREADS
    )
    losses = model.fit(train, X_val=test).history_["validation"]
    model.set_params(n_trees=1 + int(np.flatnonzero(losses <= their_loss)[0]))
    ours = best_time(partial(model.fit, train), budget=1.0)
    quality = (
        f"test loss {-model.score(test):.1f} with {model.n_trees} trees, "
        f"{their_loss:.1f} with {n_trees}"
    )
    work = "Reconstruction Trees of depth 3, four-level mnist_10k"
    yield Row(work, "XGBoost multi_output_tree", ours, theirs, 10, quality)


def imputation() -> Iterator[Row]:
    """The peer gets text as ordinal codes, default forests, and three of its usual ten rounds."""
    from sklearn.impute import IterativeImputer

    X = table("adult")[0]
    train, test = X[:32_561], X[-5000:]
    hidden = np.random.default_rng(0).random(test.shape) < 0.2
    truth, filled = ordinal(test, train), {}
    is_text = ~X.columns.isin(X.select_dtypes("number").columns)
    forest = RandomForestRegressor(n_jobs=THREADS, random_state=0)

    def ours():
        model = TableBoltzmannForest(random_state=0, n_jobs=THREADS).fit(train)
        filled["ours"] = model.impute(test.mask(hidden))

    def theirs():
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            imputer = IterativeImputer(forest, max_iter=3).fit(ordinal(train))
        filled["theirs"] = imputer.transform(np.where(hidden, np.nan, truth))

    def error(cells):
        misses = abs(cells - truth)
        misses = np.where(is_text, misses.round().clip(max=1), misses / np.nanstd(truth, axis=0))
        return np.nanmean(np.where(hidden, misses, np.nan), axis=0).mean()

    times = best_time(ours), time_once(theirs)
    errors = error(ordinal(filled["ours"], train)), error(filled["theirs"])
    work = "TableBoltzmannForest fits adult, and fills 20% of 5000 rows"
    yield Row(work, "IterativeImputer", *times, 10, "error {:.3f}, {:.3f}".format(*errors))


COMPARISONS = [
    training_beside_scikit_learn,
    training_beside_torch,
    inference,
    log_partition,
    reconstruction,
    imputation,
]
