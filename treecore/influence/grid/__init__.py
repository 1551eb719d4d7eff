"""GridCART: influence, estimated on a grid.

A feature has N equal bins from ``low`` to ``high``, by default the least N with N^(d + 2) >= n for
n rows of d features:

    bin = clip(floor(N (x - low) / (high - low)), 0, N - 1).

A *cell* is one bin of every feature, and its target is the majority class or the mean of its rows.
A *line* is the cells that differ in the cut's feature only. With W and S the weight and the
weighted target sum of a line, and A and T those on one side of the cut,

    gain = sum over lines of ||T W - S A||^2 / (A (W - A) W).

Under "joint" weighting a cell weighs as its rows. Under "product" it weighs the product of its
bins' masses, and empty cells have the target ``fill``, which is taken from all targets so that they
drop out. A and W are then the same for all lines, and three sums over the lines suffice:

    gain = (W^2 TT - 2 A W TS + A^2 SS) / (A (W - A) W).

_rows reads the table, _cells reduces it to the occupied cells, and _growth grows a tree on them.
_gains reports on the root, and _chance warns when noise can explain its influences.
"""
