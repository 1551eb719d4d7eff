# Only for Cython: see _workspace.pxd.
