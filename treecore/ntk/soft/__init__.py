"""Finite ensembles of soft trees, whose limit is the tangent kernel.

A row goes down each tree, whose root has a reach of 1, and the values of the leaves come back up:

    gate = 1/2 + erf(hardness * (weights·x + bias_scale * biases)) / 2
    reach_first = reach gate                reach_second = reach (1 − gate)
    value = gate value_first + (1 − gate) value_second        (``leaves`` at a leaf)
    f(x) = Σ over the trees of the root's value / sqrt(n_trees)

But for that last factor, the gradient of f by a leaf is its reach, and that by a split's weights
and bias is (x, bias_scale) times

    slope = reach (value_first − value_second) gate'.

Training follows these gradients, and the empirical kernel is their inner product.
"""
