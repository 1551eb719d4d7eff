"""Kernel matrices of infinite tree ensembles and of infinitely wide perceptrons."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from treecore._core.memory import check_memory
from treecore._core.options import bad_option, check_choice, check_flag, check_int, check_real
from treecore._core.tables import as_matrices
from treecore._ext.ntk._tangent_kernel import Plan
from treecore.ntk.kernels._shapes import make_plan
from treecore.ntk.kernels._tree import PARTS, TreeKernel, check_depth, kernel_matrices, map_rows

Depths = int | Iterable[int | None] | None

_MOST_LAYERS = 10_000
# Beyond this the later layers of an erf network would need the first layer's repair.
_LARGEST_SCALE = 100


def tree_ntk(
    X: ArrayLike,
    Y: ArrayLike | None = None,
    *,
    depth: Depths = 3,
    hardness: float = 2.0,
    bias_scale: float = 0.0,
    shape: Any = "perfect",
    splits: str = "oblique",
    normalize: bool = False,
    part: str = "all",
    feature_probabilities: ArrayLike | None = None,
    n_jobs: int | None = None,
) -> np.ndarray:
    """The neural tangent kernel of an infinite ensemble of soft trees.

    With α = ``hardness``, β = ``bias_scale``, and Q(d) leaves at depth d::

        ρ = 2α² (x·y + β²) / sqrt((1 + 2α² (x·x + β²)) (1 + 2α² (y·y + β²)))
        T = 1/4 + asin(ρ) / (2π)
        U = ρ / (2π sqrt(1 − ρ²))
        K = Σ Q(d) (T^d + d U T^(d − 1))

    Parameters
    ----------
    X : array-like of shape (n_rows_X, n_features)
        Finite numbers. Rows are used as given: nothing is centred or scaled.
    Y : array-like of shape (n_rows_Y, n_features), default=None
        None means X, and takes half the arithmetic.
    depth : int, None or a sequence of them, default=3
        The splits on the longest path, from 1 to 100000. None is a decision list without end. A
        sequence gives one matrix for each depth, from one pass. A mapping or a tree as ``shape``
        has its own depths.
    hardness : float, default=2.0
        A node sends the share ``1/2 + erf(hardness * (w·x + bias_scale * b)) / 2`` of a row to
        its first child.
    bias_scale : float, default=0.0
        The weight of a node's bias. At 0 every split passes through the origin.
    shape : str, mapping or Tree, default="perfect"
        "perfect" and "oblivious" have all leaves at ``depth``, and the same kernel. "rule" is one
        such leaf, and "list" a decision list. ``{depth: leaf count}`` and a `Tree` are any other
        shape. With axis splits, ``{(0, 2): weight, ...}`` is a weighted sum of oblivious trees on
        those features, and "subsets" the plain sum over all sets of 1 to ``depth`` features.
    splits : {"oblique", "axis", "axis-init"}, default="oblique"
        Whether a split weighs all features, always one (AAA), or starts with one and is then free
        (AAI). Each split draws its feature, unless ``shape`` is a `Tree` or names features.
    normalize : bool, default=False
        Divide by ``sqrt(K(x, x) K(y, y))``. This holds at depths where K itself underflows.
    part : {"all", "nodes", "leaves"}, default="all"
        The share of the kernel that training the inner nodes gives, or training the leaves. The two
        add up to the whole, also when normalised.
    feature_probabilities : array-like of shape (n_features,), default=None
        In proportion to which axis splits draw their features, by position. None is uniform.
        A feature that is never drawn costs no time.
    n_jobs : int, default=None
        The threads to use. None is all that the process may use. The result does not depend on it.

    Returns
    -------
    ndarray of shape (n_rows_X, n_rows_Y), or (n_depths, n_rows_X, n_rows_Y)
        float32 if all input is float32, else float64.

    Notes
    -----
    The formula as written loses every digit for long rows that are nearly parallel. Such entries
    are recomputed from sums of positive terms, which is treecore's addition, as is ``normalize``.

    References
    ----------
    Kanoh and Sugiyama, ICLR 2022, arXiv:2109.04983 (perfect and oblivious trees); ICLR 2023,
    arXiv:2205.12904 (other shapes); ICML 2024 (axis-aligned splits).

    Examples
    --------
    >>> from treecore.ntk import tree_ntk
    >>> tree_ntk([[1.0, 0.0], [0.0, 1.0]]).round(4)
    array([[1.9449, 0.125 ],
           [0.125 , 1.9449]])
    """
    options = (hardness, bias_scale, shape, splits, normalize)
    plan = _tree_planner(depth, options, check_choice("part", part, PARTS), feature_probabilities)
    matrices = _matrices(X, Y, plan, n_jobs)
    return matrices if _is_grid(depth) else matrices[0]


def tree_nngp(
    X: ArrayLike,
    Y: ArrayLike | None = None,
    *,
    depth: Depths = 3,
    hardness: float = 2.0,
    bias_scale: float = 0.0,
    shape: Any = "perfect",
    splits: str = "oblique",
    normalize: bool = False,
    feature_probabilities: ArrayLike | None = None,
    n_jobs: int | None = None,
) -> np.ndarray:
    """The covariance of an ensemble's outputs at initialisation, ``Σ Q(d) T^d``.

    The arguments are those of `tree_ntk`. It equals that kernel's ``part="leaves"``, except that
    ``normalize`` divides by this kernel's own diagonal.

    Examples
    --------
    >>> from treecore.ntk import tree_nngp
    >>> tree_nngp([[1.0, 0.0]], [[0.0, 1.0]], depth=[1, 2]).ravel().round(4)
    array([0.5 , 0.25])
    """
    options = (hardness, bias_scale, shape, splits, normalize)
    matrices = _matrices(X, Y, _tree_planner(depth, options, None, feature_probabilities), n_jobs)
    return matrices if _is_grid(depth) else matrices[0]


def tree_ntk_diagonal(
    X: ArrayLike,
    *,
    depth: Depths = 3,
    hardness: float = 2.0,
    bias_scale: float = 0.0,
    shape: Any = "perfect",
    splits: str = "oblique",
    normalize: bool = False,
    part: str = "all",
    feature_probabilities: ArrayLike | None = None,
    n_jobs: int | None = None,
) -> np.ndarray:
    """The diagonal of ``tree_ntk(X, ...)``, in time and memory that are linear in the rows.

    ``part="leaves"`` gives the diagonal of `tree_nngp`.
    """
    options = (hardness, bias_scale, shape, splits, normalize)
    plan = _tree_planner(depth, options, check_choice("part", part, PARTS), feature_probabilities)
    matrix, _ = as_matrices(X, None)
    diagonals = map_rows(plan(matrix.shape[1]), matrix, n_jobs).diagonals.astype(matrix.dtype)
    return diagonals if _is_grid(depth) else diagonals[0]


def mlp_ntk(
    X: ArrayLike,
    Y: ArrayLike | None = None,
    *,
    depth: int = 3,
    activation: str = "erf",
    weight_scale: float = 1.0,
    bias_scale: float = 0.0,
    normalize: bool = False,
    n_jobs: int | None = None,
) -> np.ndarray:
    """The neural tangent kernel of an infinitely wide perceptron with a linear output.

    With w = ``weight_scale`` and b = ``bias_scale``, S and K start as ``w² x·y + b²``, and each
    hidden layer with the activation f turns them into::

        S' = w² E[f(u) f(v)] + b²        K' = S' + w² E[f'(u) f'(v)] K        (u, v) ~ N(0, S)

    As in `tree_ntk`, rows are used as given: the first layer does not divide by the features.

    Parameters
    ----------
    X, Y, normalize, n_jobs
        As in `tree_ntk`.
    depth : int, default=3
        The hidden layers.
    activation : {"erf", "relu"}, default="erf"
        These give the arcsine and the arccosine recursion.
    weight_scale, bias_scale : float, default=1.0 and 0.0
        The deviations of every layer's weights and biases, at most 100.

    Examples
    --------
    >>> from treecore.ntk import mlp_ntk
    >>> mlp_ntk([[1.0, 0.0]], depth=4, activation="relu", weight_scale=2**0.5).round(4)
    array([[10.]])
    """
    weight_scale = check_real("weight_scale", weight_scale, 1e-6, _LARGEST_SCALE)
    options: dict[str, Any] = {
        "depth": check_int("depth", depth, 1, _MOST_LAYERS),
        "unit": check_choice("activation", activation, ("erf", "relu")),
        "hardness": weight_scale,
        "bias_scale": check_real("bias_scale", bias_scale, 0, _LARGEST_SCALE) / weight_scale,
        "normalize": check_flag("normalize", normalize),
    }
    return _matrices(X, Y, lambda n_features: make_plan(n_features, **options), n_jobs)[0]


def _is_grid(depth: Any) -> bool:
    return np.iterable(depth) and not isinstance(depth, str)


def _tree_planner(
    depth: Any, options: tuple[Any, Any, Any, Any, Any], part: str | None, probabilities: Any
) -> Callable[[int], Plan]:
    depths = list(depth) if _is_grid(depth) else [depth]
    if not depths:
        raise bad_option("depth", depth, "a depth, or a sequence of at least one")
    kernel = TreeKernel.checked(depths[0], *options)
    if _is_grid(depth) and (not isinstance(kernel.shape, str) or kernel.shape == "subsets"):
        raise ValueError("Several depths need shape 'perfect', 'oblivious', 'rule' or 'list'.")
    depths = [check_depth(one, kernel.shape) for one in depths]
    if isinstance(probabilities, Mapping):
        raise bad_option("feature_probabilities", probabilities, "None, or a sequence of numbers")
    kernel = kernel.drawing(probabilities)
    kernel.warn_of_origin()
    return lambda width: kernel.plan(width, part=part, depths=depths)


def _matrices(X: Any, Y: Any, planner: Callable[[int], Plan], n_jobs: int | None) -> np.ndarray:
    left, right = as_matrices(X, Y)
    if left.dtype != right.dtype:
        left, right = left.astype(np.float64, copy=False), right.astype(np.float64, copy=False)

    plan = planner(left.shape[1])
    mapped_left = map_rows(plan, left, n_jobs)
    mapped_right = mapped_left if right is left else map_rows(plan, right, n_jobs, "Y")
    check_memory(
        len(mapped_left.diagonals) * len(left) * len(right) * left.itemsize,
        f"A kernel matrix of {len(left)} by {len(right)} rows",
        "Compute it for a block of rows at a time, passing X[start:stop] and Y.",
    )
    return kernel_matrices(mapped_left, mapped_right, left.dtype, n_jobs)
