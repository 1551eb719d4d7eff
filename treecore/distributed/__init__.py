"""Fit, predict and compute kernels on a Dask cluster. This needs the ``distributed`` extra."""

from treecore._core.extras import import_extra

for _module in ("distributed", "dask.array", "dask.dataframe"):
    import_extra(_module, "distributed")

from treecore.distributed._fit import fit  # noqa: E402
from treecore.distributed._lazy import predict, tree_ntk  # noqa: E402

__all__ = ["fit", "predict", "tree_ntk"]
