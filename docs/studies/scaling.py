"""What sentinel cells cost the models that scale their input, on the public tables.

Up to 1200 rows of each table are drawn, and the first half trains. The table is then clean, or has
999999 in one training cell, or has 999999 or -999 in 2% of the numeric cells of the training rows,
the test rows or both. Scores are accuracy or R², averaged over the tables. That of Reconstruction
Trees is the R² of the standardised numeric columns of the clean test rows.

The control is kernel ridge on columns that are scaled by all their cells. Needs pandas and
TREECORE_DATA.
"""

import numpy as np
import pandas as pd
from public_data import REGRESSION, TABLES, load_table
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.metrics import r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from treecore import ntk, woods

N_ROWS, SHARE, SENTINELS = 1200, 0.02, (999999, -999)
MODELS = {
    "kernel": (ntk.TreeNTKClassifier, ntk.TreeNTKRegressor),
    "soft trees": (ntk.SoftTreeEnsembleClassifier, ntk.SoftTreeEnsembleRegressor),
    "Deep Woods": (woods.DeepWoodsClassifier, woods.DeepWoodsRegressor),
}


def plainly_scaled(kind):
    """Its numbers are standardised, and then give rows a mean square length of 1."""
    scaler = make_pipeline(StandardScaler(), FunctionTransformer(lambda X: X / X.shape[1] ** 0.5))
    numbers = make_column_selector(dtype_include="number")
    columns = make_column_transformer((scaler, numbers), remainder="passthrough")
    return make_pipeline(columns.set_output(transform="pandas"), kind(scaling=None))


def versions(X):
    """For each case, the training rows and the test rows."""
    rng, half = np.random.default_rng(0), len(X) // 2
    numbers = [name for name in X.select_dtypes("number") if X[name].nunique() > 1]
    clean = X.astype(dict.fromkeys(numbers, float))
    one, many, shape = clean.copy(), clean.copy(), (len(X), len(numbers))
    one.loc[0, numbers[0]] = SENTINELS[0]
    many[numbers] = np.where(rng.random(shape) < SHARE, rng.choice(SENTINELS, shape), X[numbers])
    pairs = {
        "clean": (clean, clean),
        "one cell": (one, clean),
        "training": (many, clean),
        "test": (clean, many),
        "both": (many, many),
    }
    return {case: (train[:half], test[half:]) for case, (train, test) in pairs.items()}


def supervised_scores(model, X, y):
    half = len(X) // 2
    return {
        case: model.fit(train, y[:half]).score(test, y[half:])
        for case, (train, test) in versions(X).items()
    }


def reconstruction_scores(X):
    numbers = X.select_dtypes("number").dropna(axis=1, how="all")
    numbers = numbers.loc[:, numbers.std() > 0].fillna(numbers.mean())
    cases, model = versions((numbers - numbers.mean()) / numbers.std()), woods.ReconstructionTrees
    return {
        case: r2_score(
            cases["clean"][1],
            model(n_trees=30, random_state=0).fit(train).reconstruct(test),
            multioutput="variance_weighted",
        )
        for case, (train, test) in cases.items()
    }


def long_tail_score(model, draw, link):
    """The kernel's mean R² over 100 tables, whose target follows a long-tailed column."""
    rng, scores = np.random.default_rng(0), []
    for _ in range(100):
        X = np.column_stack([draw(rng), rng.normal(size=(500, 2))])
        y = link(X[:, 0]) + X[:, 1] + rng.normal(0, 0.1, 500)
        X = pd.DataFrame(X, columns=["tail", "signal", "noise"])
        scores.append(model.fit(X[:200], y[:200]).score(X[200:], y[200:]))
    return np.mean(scores)


def print_long_tails():
    tails = {
        "log-normal": lambda rng: rng.lognormal(0, 2, 500),
        "Pareto": lambda rng: rng.pareto(1, 500),
    }
    for name, draw in tails.items():
        for target, link in (("linear", np.positive), ("logarithmic", np.log1p)):
            models = ntk.TreeNTKRegressor(), plainly_scaled(ntk.TreeNTKRegressor)
            ours, control = (long_tail_score(model, draw, link) for model in models)
            print(f"{name}, {target}: {ours:.3f}, control {control:.3f}")


def main():
    print_long_tails()
    scores = {}
    for table in TABLES:
        frame = load_table(table)
        frame = frame.sample(min(N_ROWS, len(frame)), random_state=0, ignore_index=True)
        X, y = frame.drop(columns="target"), frame["target"].to_numpy()
        for name, kinds in MODELS.items():
            model = kinds[table in REGRESSION](random_state=0)
            scores[name, table] = supervised_scores(model, X, y)
        control = plainly_scaled(MODELS["kernel"][table in REGRESSION])
        scores["control", table] = supervised_scores(control, X, y)
        scores["Reconstruction Trees", table] = reconstruction_scores(X)
    results = pd.DataFrame(scores).T.sort_index()
    print(results.to_string(float_format="%.4f"))
    print(results.groupby(level=0).mean().to_string(float_format="%.3f"))


if __name__ == "__main__":
    main()
