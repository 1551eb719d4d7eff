"""Explanations, beside XGBoost, LightGBM, Woodelf, shap and scikit-learn.

Where the peer calls the model's own library, which has it loaded, our trees are imported first.
Woodelf and shap must read the model too, so there both sides' times include that.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from benchmarks.datasets import ordinal, synthetic, table
from sklearn import ensemble, inspection

from comparisons import THREADS, Budget, Row, best_times, extra_bytes
from comparisons.prediction import boosters
from treecore import explain, import_trees

Call = Callable[[], Any]


@functools.cache
def on_s() -> tuple[dict[str, Any], np.ndarray]:
    X, y, _, _ = synthetic()
    return boosters(X[:20_000], y[:20_000]), X


def race(work: str, peer: str, target: float, ours: Call, theirs: Call, **more: Any) -> Row:
    results: dict[Call, Any] = {}
    times = best_times(*(lambda f=f: results.update({f: f()}) for f in (ours, theirs)), budget=2)
    gap = abs(np.squeeze(results[ours]) - np.squeeze(results[theirs])).max()
    return Row(work, peer, *times, target, f"they differ by {gap:.0e}", **more)


def values(model: Any, X: Any, **options: Any) -> Call:
    return lambda: explain.shapley_values(model, X, **options).values


def beside_the_boosters() -> Iterator[Row]:
    from xgboost import DMatrix

    models, X = on_s()
    model, rows = models["XGBoost"], X[-1024:]
    own = model.get_booster().predict
    imported = import_trees(model)
    for work, target, source in (
        ("Shapley values of XGBoost's 300 trees, 1024 rows of S", 12, imported),
        ("the same, with the import of the trees", 1, model),
    ):
        yield race(
            work,
            "XGBoost",
            target,
            values(source, rows),
            lambda: own(DMatrix(rows), pred_contribs=True)[:, :-1],
        )
    yield race(
        "their Shapley interactions, 128 rows",
        "XGBoost",
        8,
        lambda: explain.shapley_interactions(imported, rows[:128]),
        lambda: own(DMatrix(rows[:128]), pred_interactions=True)[:, :-1, :-1],
    )
    X, y = table("adult")
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
    model, rows = boosters(X, np.unique(y, return_inverse=True)[1])["LightGBM"], X[:1024]
    yield race(
        "Shapley values of LightGBM's 300 trees, 1024 rows of adult with its categories",
        "LightGBM",
        1,
        values(import_trees(model), rows),
        lambda: model.predict(rows, pred_contrib=True)[:, :-1],
    )


def beside_woodelf() -> Iterator[Row]:
    import pandas as pd
    from woodelf import WoodelfExplainer

    models, X = on_s()
    rows = pd.DataFrame(X[-51_200:])
    for name, model in models.items():
        for background in None, pd.DataFrame(X[:20_000]):
            yield race(
                f"Shapley values of {name}'s 300 trees, 51200 rows of S"
                + ", against 20000 rows" * (background is not None),
                "Woodelf",
                8 if name == "XGBoost" else 1,
                values(model, rows, background=background),
                lambda m=model, b=background: WoodelfExplainer(m, b).shap_values(
                    rows, verbose=False
                ),
                one_thread=True,
            )


def deep_forest() -> Iterator[Row]:
    from shap import TreeExplainer

    frame, y = table("magic")
    X = ordinal(frame)
    model = ensemble.RandomForestClassifier(50, random_state=0, n_jobs=THREADS).fit(X, y)
    for background, target in (None, 20), (X[-100:], 1):
        yield race(
            "Shapley values of a full-depth forest of 50 trees, 256 rows of magic"
            + ", against 100 rows" * (background is not None),
            "shap",
            target,
            values(model, X[:256], background=background),
            lambda b=background: TreeExplainer(model, b).shap_values(
                X[:256], check_additivity=False
            ),
            one_thread=True,
        )


def partial_dependence() -> Iterator[Row]:
    from xgboost import XGBRegressor

    X, y, _, _ = synthetic()
    # A regressor, since scikit-learn cannot ask XGBoost's classifier for its raw scores.
    X = X[:20_000]
    model = XGBRegressor(n_estimators=300, max_depth=6, n_jobs=THREADS).fit(X, y[:20_000])
    grid = np.linspace(*np.quantile(X[:, 0], [0.05, 0.95]), 100).astype(np.float32)
    imported = import_trees(model)
    yield race(
        "partial dependence of XGBoost's 300 trees, 100 points, 20000 rows of S",
        "scikit-learn",
        50,
        lambda: explain.partial_dependence(imported, X, 0, grid=grid).values,
        lambda: inspection.partial_dependence(
            model, X, [0], method="brute", custom_values={0: grid}
        )["average"],
    )


def ten_times_the_rows() -> Iterator[Budget]:
    models, X = on_s()
    model = import_trees(models["XGBoost"])
    calls = {
        "Shapley values against as many rows": lambda X: values(model, X, background=X)(),
        "all pairs' strengths": lambda X: explain.interactions(model, X),
        "influences": lambda X: explain.influences(model, X),
    }
    for name, call in calls.items():
        few, many = (functools.partial(call, X[:n_rows]) for n_rows in (20_000, 200_000))
        # Ten small calls in a row meet as much of the machine's noise as one large call.
        tens, large = best_times(lambda few=few: [few() for _ in range(10)], many, budget=6)
        yield Budget(
            f"{name}, XGBoost's 300 trees, 200000 rows of S",
            f"15 times the {tens / 10:.2f} s of 20000",
            large,
            1.5 * tens,
            f"peak of {extra_bytes(many) / 1e6:.0f} MB",
        )


COMPARISONS = [
    beside_the_boosters,
    beside_woodelf,
    deep_forest,
    partial_dependence,
    ten_times_the_rows,
]
