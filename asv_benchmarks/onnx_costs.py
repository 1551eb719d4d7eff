"""Print what exported models cost in ONNX Runtime, beside treecore, with one thread for both."""

from functools import partial
from typing import Any

import numpy as np
import onnxruntime
from benchmarks.datasets import table
from comparisons import best_time, best_times
from lightgbm import LGBMClassifier

from treecore import RandomForestClassifier, RandomForestRegressor, export_onnx, import_trees

MODELS = [
    ("LightGBM, 500 trees", "adult", LGBMClassifier(n_estimators=500, verbose=-1)),
    ("forest of 100", "letter", RandomForestClassifier(random_state=0)),
    ("forest of 100", "adult", RandomForestClassifier(random_state=0)),
    ("forest of 100", "casp", RandomForestRegressor(random_state=0)),
]
COLUMNS = ["Model", "Nodes", "Export", "File", "Load", "One row", "10,000 rows", "In treecore"]


def inputs(frame: Any) -> dict[str, np.ndarray]:
    return {
        name: column.astype(object).fillna("").to_numpy()[:, None]
        if column.dtype == "category"
        else column.to_numpy(float)[:, None]
        for name, column in frame.items()
    }


def costs(model: Any, X: Any) -> list[str]:
    # Only the frame tells which of LightGBM's columns are categories.
    ensemble = import_trees(model, X if isinstance(model, LGBMClassifier) else None)
    rows = X[:10_000]
    data = export_onnx(ensemble).SerializeToString()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    load = partial(onnxruntime.InferenceSession, data, options)
    session = load()
    one, many, ours = best_times(
        partial(session.run, None, inputs(X[:1])),
        partial(session.run, None, inputs(rows)),
        partial(ensemble.predict, rows, n_jobs=1),
        budget=1,
    )
    return [
        f"{sum(tree.node_count for tree in ensemble.trees):,}",
        f"{best_time(partial(export_onnx, ensemble), budget=0.2):.2g} s",
        f"{len(data) / 1e6:.1f} MB",
        f"{best_time(load, budget=0.2):.2g} s",
        f"{one * 1e6:.0f} µs",
        *(f"{seconds * 1e3:.0f} ms" for seconds in (many, ours)),
    ]


def main() -> None:
    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
    for name, source, model in MODELS:
        X, y = table(source)
        X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
        print(f"| {name}, {source} | {' | '.join(costs(model.fit(X, y), X))} |", flush=True)


if __name__ == "__main__":
    main()
