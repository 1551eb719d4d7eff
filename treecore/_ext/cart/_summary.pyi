# Only for Cython: see _summary.pxd.
