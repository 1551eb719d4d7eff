# Only for Cython: see _sort.pxd.
