"""How often the exact log Z is within two standard errors of its estimate by AIS.

    TREECORE_DATA=FOLDER python woods_ais.py

FOLDER/binary/NAME.npz holds the array train, or for MNIST X_train. The run takes about five minutes
on one core.
"""

import numpy as np
from public_data import load_arrays

from treecore.woods import RestrictedBoltzmannForest

MODELS = [
    ("dna", {"n_trees": 4, "depth": 2}),
    ("plants", {"n_trees": 4, "depth": 3}),
    ("mushrooms", {"n_trees": 16, "depth": 0}),
    ("mushrooms", {"n_trees": 4, "depth": 3}),
    ("mushrooms", {"n_trees": 6, "depth": 3}),
    ("mnist_10k", {"n_trees": 3, "depth": 2, "n_epochs": 10}),
]
# Chains, steps and repeats: the default run, and the shortest that log_partition makes.
RUNS = [(128, 10_000, 12), (64, 1000, 40)]


def main():
    print("| data | forest | chains x steps | RMS error | median standard error | covered |")
    print("|---|---|---|---|---|---|")
    for name, options in MODELS:
        data = load_arrays(name)
        X = data["train"] if "train" in data else data["X_train"] > 127
        model = RestrictedBoltzmannForest(random_state=1, **options).fit(X.astype(np.float32))
        for n_chains, n_steps, n_repeats in RUNS:
            estimates = [
                model.estimate_log_partition(n_chains=n_chains, n_steps=n_steps, random_state=seed)
                for seed in range(n_repeats)
            ]
            values, errors, _ = np.transpose(estimates)
            misses = np.abs(values - model.log_partition())
            print(
                f"| {name} | {options} | {n_chains} x {n_steps} "
                f"| {np.sqrt(np.mean(misses**2)):.3f} | {np.median(errors):.3f} "
                f"| {np.sum(misses <= 2 * errors)} of {n_repeats} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
