# Only for Cython: see _growth.pxd.
