"""`tree_ntk` beside its formula in NumPy and JAX, the bare product, and itself on one thread."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from comparisons import THREADS, Row, best_time
from treecore.ntk import tree_ntk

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
        yield Row(
            work, "NumPy", best_time(mine), best_time(peer), target, agreement(mine(), peer())
        )


def jax_formula() -> Iterator[Row]:
    import jax

    jax.config.update("jax_enable_x64", True)
    X = rows()[0]
    compiled, on_device = jax.jit(partial(formula, jax.numpy)), jax.numpy.asarray(X)

    def peer():
        return compiled(on_device, on_device).block_until_ready()

    quality = agreement(ours(X), np.asarray(peer()))
    yield Row(SYMMETRIC, "jax.jit", best_time(partial(ours, X)), best_time(peer), 7, quality)


def bare_product() -> Iterator[Row]:
    X, Y = rows()
    yield Row(
        SYMMETRIC, "X @ Y.T", best_time(partial(ours, X)), best_time(lambda: X @ Y.T), 1 / 2.2
    )


def one_thread() -> Iterator[Row]:
    X, Y = rows()
    for work, other in ((SYMMETRIC, X), (RECTANGULAR, Y)):
        two, one = partial(ours, X, other), partial(ours, X, other, n_jobs=1)
        quality = "same bytes" if np.array_equal(two(), one()) else "different bytes"
        yield Row(work, "one thread", best_time(two), best_time(one), 1.6, quality)


COMPARISONS = [numpy_formula, jax_formula, bare_product, one_thread]
