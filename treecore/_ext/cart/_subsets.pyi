# Only for Cython: see _subsets.pxd.
