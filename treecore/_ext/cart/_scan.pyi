# Only for Cython: see _scan.pxd.
