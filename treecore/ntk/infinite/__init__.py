"""The infinite forest: kernel ridge on a learned mix of tree kernels. The mix is treecore's own.

_kernel.py         the kernel of a mix, from its tables
_parameters.py     those tables, from free parameters with a prior
_search.py         the parameters of least leave-one-out error
_forest.py         the fit: search on samples, drop what has no weight, solve
_importances.py    what each column does to the predictions
_probabilities.py  from scores to probabilities
_intervals.py      from leave-one-out residuals to quantiles
"""
