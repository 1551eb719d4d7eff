"""The tangent kernel of a finite ensemble, without its Jacobian.

A split's gradient by its weights is a number times the row, so its share of the kernel is the
product of two such numbers times the rows' inner product. Only those numbers are formed, for one
bundle of trees at a time.
"""

import numpy as np

from treecore._core.jobs import Bar
from treecore._core.memory import blocks, check_memory
from treecore.ntk._blas import matmul, mirrored
from treecore.ntk.kernels._tree import TreeKernel
from treecore.ntk.soft._layout import Parameters, make_bundles, with_bias

_BLOCK_FACTORS = 2**22


def empirical_kernel(
    kernel: TreeKernel,
    parameters: Parameters,
    X: np.ndarray,
    Y: np.ndarray | None,
    n_jobs: int | None,
    verbose: bool,
) -> np.ndarray:
    """The mean over the outputs of each one's kernel with itself."""
    n_trees, n_leaves, n_outputs = parameters.leaves.shape
    bundles = make_bundles(kernel, parameters)
    dtype, symmetric = bundles.parameters.dtype, Y is None
    sides = [with_bias(rows, kernel, dtype) for rows in ([X] if Y is None else [X, Y])]
    shape = (len(sides[0]), len(sides[-1]))
    check_memory(
        24 * shape[0] * shape[1] + 32 * sum(shape) * n_leaves * bundles.lanes,
        f"An empirical kernel of {shape[0]} by {shape[1]} rows",
        "Compute it for a block of rows at a time, passing X[start:stop] and Y.",
    )

    def factors(rows: np.ndarray, bundle: int, output: int) -> list[np.ndarray]:
        size = max(_BLOCK_FACTORS // (n_leaves * bundles.lanes), 1)
        parts = [bundles.factors(rows[block], bundle, output) for block in blocks(len(rows), size)]
        used = n_trees - bundle * bundles.lanes
        return [np.concatenate(kind)[:, :, :used] for kind in zip(*parts, strict=True)]

    def add_product(total: np.ndarray, pair: list[np.ndarray]) -> None:
        flat = [part.reshape(len(part), -1) for part in pair]
        matmul(flat[0], flat[-1].T, n_jobs, add_to=total, lower=symmetric)

    by_splits, by_leaves = np.zeros(shape), np.zeros(shape)
    with Bar(verbose, n_trees, "Empirical kernel", "tree") as bar:
        for bundle, trees in enumerate(blocks(n_trees, bundles.lanes)):
            for output in range(n_outputs):
                splits, leaves = zip(
                    *(factors(rows, bundle, output) for rows in sides), strict=True
                )
                add_product(by_splits, list(splits))
                if kernel.splits == "axis" and parameters.split_features is not None:
                    own = parameters.split_features[trees].T
                    on_axes = [
                        part * rows[:, own] for part, rows in zip(splits, sides, strict=True)
                    ]
                    add_product(by_leaves, [part / n_outputs**0.5 for part in on_axes])
            add_product(by_leaves, list(leaves))
            bar.advance(trees.stop - trees.start)

    if kernel.splits == "axis":
        by_splits *= kernel.bias_scale**2 / n_outputs
    else:
        by_splits *= matmul(sides[0] / np.float64(n_outputs), sides[-1].T, n_jobs)
    by_leaves += by_splits
    by_leaves /= n_trees
    return mirrored(by_leaves) if symmetric else by_leaves
