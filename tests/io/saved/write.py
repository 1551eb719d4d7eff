"""Write a small model file of every public class, with the outputs that it must keep giving.

Run ``python -P tests/io/saved/write.py`` after adding an estimator or raising the format version,
and commit what it writes. It never overwrites: a released file stands for those that users have.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, is_classifier
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.utils import get_tags

import treecore
from treecore._core.state import FORMAT_VERSION
from treecore.io import save
from treecore.tree import import_trees

METHODS = ("apply", "predict", "predict_proba", "decision_function", "transform", "score_samples")
SMALL = {"n_estimators": 3, "n_trees": 3, "random_state": 0}
N_ROWS, N_ROWS_KEPT = 60, 12


def public_estimators():
    public = (getattr(treecore, name) for name in treecore.__all__)
    return [cls for cls in public if isinstance(cls, type) and issubclass(cls, BaseEstimator)]


def examples():
    """Each fitted model, with a frame that it takes."""
    rng = np.random.default_rng(0)
    plain = pd.DataFrame(rng.random((N_ROWS, 3)).round(3), columns=["a", "b", "c"])
    values = plain["a"] + plain["b"] * plain["c"]
    labels = np.array(["low", "mid", "high"])[np.digitize(values, [0.5, 0.9])]
    mixed = pd.DataFrame(
        {
            "number": plain["a"].mask(plain.index % 7 == 0),
            "text": np.array(["é", "b", "c", "d"])[(4 * plain["b"]).astype(int) % 4],
            "date": (np.datetime64("2020-01-01") + (99 * plain["c"].to_numpy()).astype(int)).astype(
                str
            ),
        }
    )
    for cls in public_estimators():
        model = cls()
        model.set_params(**{name: SMALL[name] for name in SMALL.keys() & model.get_params()})
        X = mixed if hasattr(model, "categorical_features") else plain
        if not is_classifier(model):
            yield model.fit(X, values), X
        else:
            multi_class = get_tags(model).classifier_tags.multi_class
            yield model.fit(X, labels if multi_class else labels == "low"), X
    unnamed = pd.DataFrame(plain.to_numpy())
    yield treecore.CARTRegressor().fit(unnamed, values).tree_, unnamed
    X = mixed[["number", "text"]]
    boosting = HistGradientBoostingClassifier(
        max_iter=2, min_samples_leaf=5, categorical_features=["text"]
    )
    yield import_trees(boosting.fit(X, labels), X, labels), X


def outputs(model, X, methods):
    return {name: np.asarray(getattr(model, name)(X)).tolist() for name in methods}


def write_missing(folder):
    folder.mkdir(exist_ok=True)
    for model, X in examples():
        path = folder / f"{type(model).__name__}.treecore"
        if path.exists():
            continue
        rows = X[:N_ROWS_KEPT]
        methods = [name for name in METHODS if hasattr(model, name)]
        expected = {"X": rows.to_dict("split"), "outputs": outputs(model, rows, methods)}
        path.with_suffix(".json").write_text(json.dumps(expected) + "\n")
        save(model, path)
        print("wrote", path)


if __name__ == "__main__":
    write_missing(Path(__file__).parent / f"v{FORMAT_VERSION}")
