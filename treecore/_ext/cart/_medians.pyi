# Only for Cython: see _medians.pxd.
