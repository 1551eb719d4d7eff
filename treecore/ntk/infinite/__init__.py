"""The infinite forest: kernel ridge on a learned mix of tree kernels. The mix is treecore's own.

_kernel.py         the kernel of a mix, from its tables
_parameters.py     those tables, from free parameters with a prior
_rows.py           the rows that are left out to tune and to calibrate
_search.py         the parameters of least leave-one-out error
_tuning.py         how far to trust them, the ridge, and which architectures to drop
_forest.py         the fit: search, tune, solve
_importances.py    what each column does to the predictions
_probabilities.py  from scores to probabilities
_intervals.py      from leave-one-out residuals to quantiles
"""
