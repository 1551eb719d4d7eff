"""Kernels: what a solver needs of one, and those of infinite ensembles of soft trees.

A split sends the share ``1/2 + erf(hardness * (w·x + bias_scale * b)) / 2`` of a row to its first
child. The papers write α for ``hardness`` and β for ``bias_scale``. Each row is mapped once:

    z = (x, bias_scale)     c = 2 hardness²     slack = 1 / (1 + c |z|²)     u = sqrt(c slack) z

Over standard normal w and b, one split gives the mean product T of two rows' shares, and the mean
inner product U of those shares' gradients:

    cosine = u_x·u_y        T = 1/4 + asin(cosine) / 2π        U = cosine / (2π sqrt(1 − cosine²))

A subtree has the output covariance G and the tangent kernel K. At a leaf both are 1, and a split
joins those of its two children, as a product of the dual numbers T + εU and G + ε(K − G):

    G = T (G_first + G_second)        K = T (K_first + K_second) + U (G_first + G_second)

If all splits are alike, only the ``mass`` of each depth d matters, its count of leaves over 2^d:

    G = Σ mass[d] (2T)^d              K = G + Σ mass[d] 2 d U (2T)^(d − 1)

An axis-aligned split has the T and U of its one feature, or their mean if it draws the feature.
_shapes.py turns a shape into tables of masses, and _ext/simd/ntk/ evaluates them tile by tile.
"""
