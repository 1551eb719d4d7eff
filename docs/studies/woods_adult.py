"""Test accuracy on adult: a stack on the raw frame, and on a one-hot encoding made beforehand.

TREECORE_DATA=FOLDER python woods_adult.py
"""

import numpy as np
from public_data import load_table
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from treecore.woods import DeepWoodsClassifier

N_TRAIN, N_TEST, N_SEEDS = 4000, 10_000, 3


def one_hot(model):
    numbers = (StandardScaler(), make_column_selector(dtype_include="number"))
    others = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    return make_pipeline(make_column_transformer(numbers, remainder=others), model)


def main():
    X = load_table("adult").sample(N_TRAIN + N_TEST, random_state=0)
    y = X.pop("target")
    stacks = [DeepWoodsClassifier(random_state=seed) for seed in range(N_SEEDS)]
    for name, models in {
        "logistic regression, one-hot": [one_hot(LogisticRegression(max_iter=500))],
        "DeepWoodsClassifier, one-hot": map(one_hot, stacks),
        "DeepWoodsClassifier, raw frame": stacks,
    }.items():
        scores = [
            model.fit(X[:N_TRAIN], y[:N_TRAIN]).score(X[N_TRAIN:], y[N_TRAIN:]) for model in models
        ]
        print(f"{name}: {np.mean(scores):.2%} ({min(scores):.2%} to {max(scores):.2%})")


if __name__ == "__main__":
    main()
