"""InfCART: influence, measured on a function that can be asked.

Features are taken as independent, each with a few values and their masses. A node is a *box* of
such values, and has a mass. At a node, M points are drawn from the box. A point's *line* along a
feature has each of the box's values in turn, weighted by its share of the box. With W = 1 and S the
weight and the weighted sum of a line's answers, and A and T those on one side of the cut,

    gain = mass / M * sum over lines of ||T W - S A||^2 / (A (W - A) W).

M is the option ``n_lines``. Exact mode asks every cell once, and weighs every line by its mass.

_marginals finds the values, _oracle asks and checks, _growth chooses the cuts, and _tree finds
their thresholds and the leaves' values.
"""
