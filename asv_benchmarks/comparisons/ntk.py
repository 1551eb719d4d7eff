"""The kernel and the models on it, beside NumPy, JAX, scikit-learn, PyTorch and CatBoost."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from benchmarks.datasets import synthetic, table
from sklearn.datasets import make_classification
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from comparisons import THREADS, Budget, Row, best_times, extra_bytes, time_once
from treecore.ntk import (
    InfiniteForestClassifier,
    SoftTreeEnsembleClassifier,
    TreeNTKClassifier,
    TreeNTKRegressor,
    tree_ntk,
)

DEPTH, HARDNESS = 5, 2.0
SYMMETRIC = "tree_ntk(X), 6000 x 32, depth 5"
RECTANGULAR = "tree_ntk(X, Y), 6000 x 32, depth 5"

ours = partial(tree_ntk, depth=DEPTH, hardness=HARDNESS, n_jobs=THREADS)


def rows() -> np.ndarray:
    return np.random.default_rng(0).normal(size=(2, 6000, 32))


def formula(xp, X, Y):
    c = 2 * HARDNESS**2
    u, v = (Z * xp.sqrt(c / (1 + c * (Z * Z).sum(axis=1, keepdims=True))) for Z in (X, Y))
    cosine = u @ v.T
    base = 0.5 + xp.arcsin(cosine) / xp.pi
    return base ** (DEPTH - 1) * (base + DEPTH / xp.pi * cosine / xp.sqrt(1 - cosine * cosine))


def agreement(K, theirs) -> str:
    return f"differ by {np.abs(K - theirs).max() / K.max():.0e} of the largest entry"


def numpy_formula() -> Iterator[Row]:
    X, Y = rows()
    for work, other, target in ((SYMMETRIC, X, 15), (RECTANGULAR, Y, 10)):
        mine, peer = partial(ours, X, other), partial(formula, np, X, other)
        name = "NumPy (one thread after the product)"
        yield Row(work, name, *best_times(mine, peer), target, agreement(mine(), peer()))


def jax_formula() -> Iterator[Row]:
    import jax

    jax.config.update("jax_enable_x64", True)
    X, Y = rows()
    compiled = jax.jit(partial(formula, jax.numpy))

    def wait_for(*arrays):
        return compiled(*arrays).block_until_ready()

    for work, other, target in ((SYMMETRIC, X, 7), (RECTANGULAR, Y, 4)):
        mine = partial(ours, X, other)
        peer = partial(wait_for, jax.numpy.asarray(X), jax.numpy.asarray(other))
        quality = agreement(mine(), np.asarray(peer()))
        yield Row(work, "jax.jit", *best_times(mine, peer), target, quality)


def bare_product() -> Iterator[Budget]:
    X, Y = rows()
    kernel, product = best_times(partial(ours, X), lambda: X @ Y.T)
    yield Budget(SYMMETRIC, "2.2 times a bare `X @ Y.T`", kernel, 2.2 * product)


def one_thread() -> Iterator[Budget]:
    X, Y = rows()
    for work, other in ((SYMMETRIC, X), (RECTANGULAR, Y)):
        two, one = partial(ours, X, other), partial(ours, X, other, n_jobs=1)
        quality = "same bytes" if np.array_equal(two(), one()) else "different bytes"
        shared, alone = best_times(two, one)
        yield Budget(work, "its time on one thread, over 1.6", shared, alone / 1.6, quality)


def fit_memory(work, model, X, y, limit, quality) -> Budget:
    times = []
    peak = extra_bytes(lambda: times.append(time_once(partial(model.fit, X, y))))
    done = f"{model.solver_}, {times[0]:.0f} s, {quality()}"
    return Budget(f"{work}: memory", "fixed", peak / 1e9, limit, done, "GB")


def exact_ridge() -> Iterator[Budget]:
    X, y = table("casp")
    model = TreeNTKRegressor(n_jobs=THREADS)

    def quality():
        return f"residual {model.residual_:.1e} after {model.n_iter_} steps"

    yield fit_memory("exact kernel ridge, all of casp", model, X, y, 1.5, quality)


def million_rows() -> Iterator[Budget]:
    X, y = make_classification(1_020_000, 28, n_informative=14, flip_y=0.05, random_state=0)
    X, n = X.astype(np.float32), 1_000_000
    model = TreeNTKClassifier(n_jobs=THREADS)

    def quality():
        return f"accuracy {model.score(X[n:], y[n:]):.4f}"

    yield fit_memory("kernel ridge, 1e6 x 28, 2000 centres", model, X[:n], y[:n], 2, quality)


def nystrom() -> Iterator[Row]:
    X, y, X_test, y_test = synthetic()
    # Both sides compute in float64. Ours also chooses its ridge and calibrates.
    X, y = X[:100_000].astype(np.float64), y[:100_000]
    models = [
        TreeNTKClassifier(n_jobs=THREADS),
        make_pipeline(
            StandardScaler(), Nystroem(n_components=2000, random_state=0), RidgeClassifier(0.1)
        ),
    ]
    times = best_times(*(partial(model.fit, X, y) for model in models))
    quality = "accuracy " + ", ".join(f"{model.score(X_test, y_test):.4f}" for model in models)
    yield Row(
        "kernel ridge, 1e5 x 28, 2000 centres", "`Nystroem` (RBF) + ridge", *times, 2, quality
    )


def torch_epoch(start, X, y, batch_size):
    """One epoch of Adam from the parameters of ``start``. Returns its mean loss."""
    import torch

    torch.set_num_threads(THREADS)
    n_trees, _, n_features = start.weights_.shape
    # With trees on the last axis, every operation of a level is on contiguous runs.
    arrays = (start.weights_.T.reshape(n_features, -1), start.biases_.T, start.leaves_[..., 0].T)
    weights, biases, leaves = (torch.tensor(a.copy(), requires_grad=True) for a in arrays)
    optimizer = torch.optim.Adam([weights, biases, leaves], lr=0.05, fused=True)
    X, y, total = torch.from_numpy(X), torch.from_numpy(y).float(), 0.0
    for batch in torch.randperm(len(X)).split(batch_size):
        inputs = torch.addmm(biases.view(-1), X[batch], weights).view(len(batch), -1, n_trees)
        gates = (0.5 + 0.5 * torch.erf(HARDNESS * inputs)).split([2**d for d in range(DEPTH)], 1)
        values = leaves[None]
        for gate in reversed(gates):
            first, second = values.unflatten(1, (-1, 2)).unbind(2)
            values = torch.lerp(second, first, gate)
        logits = values.sum(dim=(1, 2)) / n_trees**0.5
        loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, y[batch])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.item() * len(batch)
    return total / len(X)


def soft_trees() -> Iterator[Row]:
    X, y = (part[:50_000] for part in synthetic()[:2])
    X = StandardScaler().fit_transform(X) / np.float32(28**0.5)
    options = {"depth": DEPTH, "scaling": None, "early_stopping": False, "random_state": 0}
    start = SoftTreeEnsembleClassifier(n_epochs=0, **options).fit(X, y)
    for size in (64, 256):
        model = SoftTreeEnsembleClassifier(n_epochs=1, batch_size=size, n_jobs=THREADS, **options)
        mine, peer = partial(model.fit, X, y), partial(torch_epoch, start, X, y, size)
        quality = f"loss {mine().loss_curve_[0]:.3f}, {peer():.3f}"
        work = f"soft trees, 100 of depth 5, an epoch of 50000 x 28, batch {size}"
        yield Row(work, "PyTorch, eager", *best_times(mine, peer), 3, quality)


def infinite_forest() -> Iterator[Row]:
    from catboost import CatBoostClassifier

    X, y = table("magic")
    models = (
        InfiniteForestClassifier(n_jobs=THREADS),
        CatBoostClassifier(thread_count=THREADS, verbose=0, allow_writing_files=False),
    )
    times = best_times(*(partial(model.fit, X[:1000], y[:1000]) for model in models))
    quality = "accuracy {:.4f}, {:.4f}".format(*(one.score(X[1000:], y[1000:]) for one in models))
    yield Row("infinite forest, 1000 rows of magic", "CatBoost", *times, 1, quality)


def infinite_forest_at_scale() -> Iterator[Budget]:
    X, y, X_test, y_test = synthetic()
    model = InfiniteForestClassifier(n_jobs=THREADS)

    def quality():
        return f"accuracy {model.score(X_test, y_test):.4f}"

    yield fit_memory("infinite forest, 1e5 x 28", model, X[:100_000], y[:100_000], 2, quality)


COMPARISONS = [
    numpy_formula,
    jax_formula,
    bare_product,
    one_thread,
    exact_ridge,
    million_rows,
    nystrom,
    soft_trees,
    infinite_forest,
    infinite_forest_at_scale,
]
