"""Restricted Boltzmann Forests: RBMs whose hidden bits form trees.

Over the hidden states h that are one path in each tree::

    p(x, h) = exp(visible_bias @ x + h @ a) / Z          a = weights @ x + hidden_bias

The estimator calls these arrays ``intercept_visible_``, ``components_`` and ``intercept_hidden_``.
Unit u has the outcomes ``on(u) = u`` and ``off(u) = n_units + u``, and is reached when the outcome
``owner[u]`` is picked; ``top = 2 * n_units`` owns the roots. Given x, two passes give the exact
posterior. ``L[o]``, at first 0, becomes the log of the summed weight of all that lies under o::

    up, children first:    z[u] = a[u] + L[on(u)] - L[off(u)]
                           q[u] = sigmoid(z[u])                       on, if it is reached
                           L[owner[u]] += L[off(u)] + softplus(z[u])
    down, parents first:   p[top] = 1
                           p[on(u)] = p[owner[u]] * q[u]
                           p[off(u)] = p[owner[u]] * (1 - q[u])

A unit's marginal is ``m[u] = p[on(u)]``, its reach is ``p[owner[u]]``, and the clusters are the
outcomes that own nothing. A signed unit is -1 at the outcome ``opposite[u]``, whose L therefore
starts at ``-a[u]``. The passes run in _ext/simd/woods/boltzmann_inference.h. From them::

    free_energy(x) = -visible_bias @ x - L[top]          log p(x) = -free_energy(x) - log Z
    Z = sum over h of exp(hidden_bias @ h) * prod(1 + exp(visible_bias + h @ weights))

Training ascends the mean of log p(x), whose gradient in the weights is the mean of ``outer(m, x)``
over the data less that over samples of the model. It starts from a clustering of the rows, which
_start.py builds level by level.
"""
