# Only for Cython: see _splitter.pxd.
