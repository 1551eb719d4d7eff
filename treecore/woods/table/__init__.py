"""Boltzmann forests on tables.

A column is a set of levels (`_levels`), or a histogram whose bins are its levels (`_histogram`).
Columns of few levels may join in a group, whose levels are their combinations, and the groups form
a tree (`_structure`). With ``x[g]`` the level of group g, and the symbols of `boltzmann`::

    p(x, h) = exp(sum over g of (visible_bias[x[g]] + table[g][x[parent[g]], x[g]]) + h @ a) / Z
    a = hidden_bias + sum over g of weights[:, x[g]]

So p(h | x) is that of any Boltzmann forest. Given h the groups are a tree, which one pass of belief
propagation sums (_ext/simd/woods/groups.c). Z is that sum over all hidden states, and the weight of
a row with missing cells is the same sum with its known cells held (`_density`). A cell's density is
its level's probability, times its own density within that level.

Weights and tables are trained as coefficients of smooth features of the bins (`_bases`).
"""
