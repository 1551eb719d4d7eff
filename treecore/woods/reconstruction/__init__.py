"""Reconstruction Trees: boosted trees that predict their own input.

With one score for each output j, and ``steps`` at the leaves of each tree::

    scores[i, j] = intercept[j] + scale * (sum over trees of steps[leaf of row i, j])
    objective    = sum of loss(targets[i, j], scores[i, j]) + l1_penalty * sum of |steps|

The loss is log-loss, or half the squared error in units of ``scale``, and a missing target has
none. G and H are its ``gradients`` and ``curvatures``, summed over a node's rows::

    excess[j] = max(|G[j]| - l1_penalty, 0)
    score     = sum of excess[j] ** 2 / (2 * (H[j] + l2_penalty))          rule="newton"
                sum of excess[j]                                           rule="steepest"
    steps[j]  = -learning_rate * sign(G[j]) * excess[j] / (H[j] + l2_penalty)

A node takes the split whose two sides' scores most exceed its own.
"""
