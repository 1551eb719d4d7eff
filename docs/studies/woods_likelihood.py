"""Exact test log-likelihoods of Boltzmann forests on three public binary data sets.

Settings are chosen by the validation likelihood of one seed. The winner is then trained with three
seeds, and only those three models see the test rows. It takes about 15 minutes on one core.

    TREECORE_DATA=FOLDER python woods_likelihood.py [mushrooms] [dna] [nips]

FOLDER/binary/NAME.npz holds the arrays train, valid and test.
"""

import os
import sys
from pathlib import Path

import numpy as np

from treecore.woods import RestrictedBoltzmannForest

SEEDS = (0, 1, 2)
FALLING_ADAM = {"optimizer": "adam", "rate_decay": "linear", "n_iter_no_change": None}
EXACT = {"method": "exact", "learning_rate": 0.04, "batch_size": 500, "n_epochs": 200}
PCD = {
    "method": "pcd",
    "gibbs_steps": 5,
    "learning_rate": 0.003,
    "batch_size": 100,
    "n_epochs": 250,
}
PENALTIES = [{"l1_penalty": l1} for l1 in (0.0005, 0.001, 0.0015)]
PENALTIES += [{"l2_penalty": l2} for l2 in (0.01, 0.03)]
RECIPES = [EXACT] + [PCD | penalty for penalty in PENALTIES]


def candidates(*shapes):
    return [
        {"n_trees": n_trees, "depth": depth} | recipe
        for n_trees, depth in shapes
        for recipe in RECIPES
    ]


FAMILIES = {
    "complete trees": (FALLING_ADAM, candidates((5, 3), (7, 2))),
    "depth 0": (FALLING_ADAM, candidates((21, 0))),
    "learned trees": ({}, [{"topology": "learn"}]),
}


def evaluate(data, common, choices):
    """The best choice on the validation rows, and its test log-likelihood for each seed."""

    def fit(choice, seed):
        model = RestrictedBoltzmannForest(random_state=seed, **common, **choice)
        return model.fit(data["train"].astype(np.float32), X_val=data["valid"])

    models = [fit(choice, SEEDS[0]) for choice in choices]
    best = int(np.argmax([model.score(data["valid"]) for model in models]))
    winners = [models[best], *(fit(choices[best], seed) for seed in SEEDS[1:])]
    return choices[best], [model.score(data["test"]) for model in winners]


def main():
    if not (folder := os.environ.get("TREECORE_DATA")):
        sys.exit("Set TREECORE_DATA to the folder of data sets.")
    print("| data | model | test log-likelihood | by seed | chosen |\n|---|---|---|---|---|")
    for family, (common, choices) in FAMILIES.items():
        for name in sys.argv[1:] or ["mushrooms", "dna", "nips"]:
            with np.load(Path(folder) / "binary" / f"{name}.npz") as data:
                choice, scores = evaluate(dict(data), common, choices)
            each = ", ".join(f"{score:.2f}" for score in scores)
            print(f"| {name} | {family} | {np.mean(scores):.2f} | {each} | {choice} |", flush=True)


if __name__ == "__main__":
    main()
