"""Write a small file and pickle of every public class, with the outputs that they must keep giving.

Run ``python -P tests/io/saved/write.py`` after adding an estimator or raising the format version,
and commit what it writes. It never overwrites: a released file stands for those that users have.
"""

import json
import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier

import treecore
from treecore._core.state import FORMAT_VERSION
from treecore.hyperbolic import monotonic_tree

sys.path.append(str(Path(__file__).parents[2]))
from public import ESTIMATORS, METHODS, dense, problem, small

N_ROWS, N_ROWS_KEPT = 60, 12
HELD_OUT = {"validation_fraction": 0.25, "early_stopping": True}
TYPED, SPARSE, NAMED = "TreeNTKRegressor-typed", "MonotonicEnsemble-sparse", "TreeEnsemble-named"
# Options under which a class stores other attributes, or that older files lack.
VARIANTS = {
    "CARTRegressor-lookahead": {"splitter": "lookahead", "max_leaf_nodes": 4},
    "DeepWoodsClassifier-held-out": HELD_OUT,
    "InfCARTClassifier-rows": {"lines": "rows", "max_leaf_nodes": 4, "n_lines": 2},
    "LogisticBoostClassifier-held-out": HELD_OUT,
    "RandomForestRegressor-out-of-bag": {"n_estimators": 16, "oob_score": True, "max_depth": 2},
    "ReconstructionTrees-held-out": HELD_OUT,
    "RestrictedBoltzmannForest-held-out": HELD_OUT | {"method": "pcd"},
    "SoftTreeEnsembleRegressor-held-out": HELD_OUT,
    "TableBoltzmannForest-held-out": HELD_OUT | {"couplings": "tree"},
    "TreeNTKRegressor-cg": {"solver": "cg", "splits": "axis"},
    "TreeNTKRegressor-nystrom": {"solver": "nystrom", "n_components": 20},
}


def examples():
    """Each fitted model, with the name of its files and a frame that it takes."""
    X, labels = problem(treecore.CARTClassifier(), N_ROWS)
    plain = pd.DataFrame(X, columns=["a", "b", "c"])
    mixed = pd.DataFrame(
        {
            "number": plain["a"].mask(plain.index % 7 == 0),
            "text": np.array(["é", "b", "c", "d"])[(4 * plain["b"]).astype(int) % 4],
            "date": (
                np.datetime64("2020-01-01") + (99 * plain["c"].to_numpy()).astype("m8[D]")
            ).astype(str),
        }
    )
    layers = [small(treecore.ReconstructionTrees), small(treecore.RestrictedBoltzmannForest)]
    for name, options in ({kind.__name__: {} for kind in ESTIMATORS} | VARIANTS).items():
        model = small(getattr(treecore, name.partition("-")[0]), layers=layers, **options)
        X = mixed if hasattr(model, "categorical_features") else plain
        yield name, model.fit(X, problem(model, N_ROWS)[1]), X
    yield TYPED, *typed_example(plain)
    unnamed = pd.DataFrame(plain.to_numpy())
    yield "Tree", treecore.CARTClassifier().fit(unnamed, labels).tree_, unnamed
    for kind in (treecore.CARTClassifier, treecore.LogisticBoostClassifier):
        model = monotonic_tree(small(kind).fit(mixed, labels))
        yield type(model).__name__, model, mixed
    many = plain["a"].argsort().argsort().to_numpy() // 3
    forest = treecore.RandomForestClassifier(2, random_state=0).fit(mixed, many)
    yield SPARSE, monotonic_tree(forest, mixed, many, smoothing=0.01, center="prior"), mixed
    X = mixed[["number", "text"]]
    boosting = HistGradientBoostingClassifier(
        max_iter=2, min_samples_leaf=5, categorical_features=["text"]
    )
    yield "TreeEnsemble", treecore.import_trees(boosting.fit(X, labels), X, labels), X
    boosting.set_params(categorical_features=None).fit(plain.to_numpy(), labels)
    yield NAMED, treecore.import_trees(boosting, feature_names=plain.columns), plain


def typed_example(plain):
    """A model of every kind of column that a schema records, and their text for JSON."""
    hours = pd.to_timedelta((99 * plain["c"]).astype(int), unit="h")
    X = pd.DataFrame(
        {
            "size": pd.cut(plain["a"], 3, labels=["S", "M", "L"]),
            "sent": pd.Timestamp("2020-01-01", tz="Asia/Tokyo") + hours,
            "wait": hours[::-1].to_numpy(),
            "flag": (plain["b"] > 0.5).astype(str),
            "empty": np.nan,
            0: plain["b"].mask(plain.index == 3, 999999),
        }
    )
    model = small(treecore.TreeNTKRegressor).fit(X, plain.sum(axis=1))
    return model, X.astype(dict.fromkeys(["size", "sent", "wait"], str))


def outputs(model, X, methods):
    return {name: dense(getattr(model, name)(X)).tolist() for name in methods}


def write_missing(folder):
    folder.mkdir(exist_ok=True)
    for name, model, X in examples():
        path = folder / f"{name}.treecore"
        if path.exists():
            continue
        rows = X[:N_ROWS_KEPT]
        methods = [name for name in METHODS if hasattr(model, name)]
        expected = {"X": rows.to_dict("split"), "outputs": outputs(model, rows, methods)}
        path.with_suffix(".json").write_text(json.dumps(expected) + "\n")
        treecore.save(model, path)
        path.with_suffix(".pickle").write_bytes(pickle.dumps(model, protocol=4))
        print("wrote", path)


if __name__ == "__main__":
    write_missing(Path(__file__).parent / f"v{FORMAT_VERSION}")
