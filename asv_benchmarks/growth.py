"""Print what ten times the rows costs each estimator in time and in peak memory.

The limits are 15 and 11 times. Exact kernel methods are quadratic by nature, so kernel ridge runs
as Nyström and the others are left out. Words on the command line select estimators.
"""

import multiprocessing
import sys
import timeit
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
from comparisons import extra_bytes
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.datasets import make_friedman1

import treecore

ROWS = (20_000, 200_000)
LEAST_TURNS, LEAST_SECONDS = 3, 10
QUADRATIC = {"KernelGradientDescent", "TreeMKLClassifier"}
# Fewer trees and passes than the defaults: they multiply both times alike.
OPTIONS = {
    "n_estimators": 6,
    "n_trees": 4,
    "n_epochs": 2,
    "fine_tune_epochs": 2,
    "solver": "nystrom",
    "n_components": 300,
    "tuning_rows": 300,
    "n_lines": 8,
    "random_state": 0,
}


def fitting(model: BaseEstimator, n_rows: int) -> Callable[[], object]:
    X, y = make_friedman1(n_rows, noise=1, random_state=0)
    return partial(model.fit, X, y > np.median(y) if is_classifier(model) else y)


def peak_of(model: BaseEstimator, n_rows: int) -> int:
    fitting(model, 2000)()  # loads the code, whose pages would count
    return extra_bytes(fitting(model, n_rows))


def time_and_growth(model: BaseEstimator) -> tuple[float, float]:
    """Medians over turns in which ten small fits meet one large one.

    Both sides then last about as long. The best of many short runs would find a quiet moment that
    no long run can, and so overstate the growth.
    """
    small, large = (fitting(clone(model), n_rows) for n_rows in ROWS)
    repeats, times, ratios = ROWS[1] // ROWS[0], [], []
    small()
    while len(times) < LEAST_TURNS or 2 * sum(times) < LEAST_SECONDS:
        small_time = timeit.timeit(small, number=repeats) / repeats
        times.append(timeit.timeit(large, number=1))
        ratios.append(times[-1] / small_time)
    return float(np.median(times)), float(np.median(ratios))


def main() -> None:
    warnings.simplefilter("ignore")
    models = []
    for name in treecore.__all__:
        kind = getattr(treecore, name)
        wanted = name not in QUADRATIC and any(word in name for word in sys.argv[1:] or [""])
        if wanted and isinstance(kind, type) and issubclass(kind, BaseEstimator):
            options = {key: OPTIONS[key] for key in OPTIONS.keys() & kind().get_params()}
            models.append(kind(**options))
    # A new process for each, since memory that an earlier fit freed is used again unseen.
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        peaks = [[pool.apply(peak_of, (model, n_rows)) for n_rows in ROWS] for model in models]
    print(f"| estimator | time at {ROWS[1]} rows | growth | memory | growth |\n" + "|---" * 5 + "|")
    for model, (peak, more_peak) in zip(models, peaks, strict=True):
        seconds, growth = time_and_growth(model)
        times = f"{seconds:.3g} s | {growth:.1f}x"
        memory = f"{more_peak / 1e6:.0f} MB | {more_peak / max(peak, 1):.1f}x"
        print(f"| {type(model).__name__} | {times} | {memory} |", flush=True)


if __name__ == "__main__":
    main()
