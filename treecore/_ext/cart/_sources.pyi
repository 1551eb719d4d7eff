# Only for Cython: see _sources.pxd.
