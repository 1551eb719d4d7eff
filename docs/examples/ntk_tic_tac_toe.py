"""
The lines of tic-tac-toe
========================

Multiple kernel learning finds the eight lines of tic-tac-toe.

The rows are the 958 boards on which a game can end, and the label is whether x has won. Of the 129
sets of at most three cells, the eight heaviest are the lines. Writes ntk_tic_tac_toe.png.
"""

import matplotlib.pyplot as plt
import numpy as np

from treecore.ntk import TreeMKLClassifier

CELLS = np.arange(9).reshape(3, 3)
LINES = np.array([*CELLS, *CELLS.T, CELLS.diagonal(), CELLS[::-1].diagonal()])


def has_won(boards, player):
    return (boards[:, LINES] == player).all(axis=2).any(axis=1)


def final_boards():
    """x is 1, o is -1, and an empty cell is 0."""
    boards, finished = np.zeros((1, 9), int), []
    for turn in range(9):
        player = (-1) ** turn
        games, cells = np.nonzero(boards == 0)
        boards = np.unique(boards[games] + player * np.eye(9, dtype=int)[cells], axis=0)
        over = has_won(boards, player) | (turn == 8)
        finished.append(boards[over])
        boards = boards[~over]
    return np.concatenate(finished)


X = final_boards()
models = {s: TreeMKLClassifier(splits=s).fit(X, has_won(X, 1)) for s in ("axis", "axis-init")}

figure = plt.figure(figsize=(10, 3.6), layout="constrained")
left, right = figure.subfigures(1, 2)
ax = left.subplots()
for splits, model in models.items():
    ax.plot(np.arange(1, 130), model.subset_weights_, ".", label=f'splits="{splits}"')
ax.set(title="The weights of all sets of cells", xlabel="rank", ylabel="weight")
ax.legend(frameon=False)

right.suptitle('The ten heaviest sets with splits="axis"')
ranked = zip(models["axis"].subsets_, models["axis"].subset_weights_, strict=True)
for ax, (subset, weight) in zip(right.subplots(2, 5).flat, ranked, strict=False):
    print(subset, f"{weight:.4f}")
    ax.pcolormesh(np.isin(CELLS, subset)[::-1], cmap="Blues", vmax=1.4, edgecolors="grey", lw=0.5)
    ax.set(title=f"{weight:.3f}", xticks=[], yticks=[], aspect=1)
figure.savefig("ntk_tic_tac_toe.png", dpi=80)
