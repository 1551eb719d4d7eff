"""Multiple kernel learning over oblivious trees on every small set of features."""

import itertools
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from treecore._core.alerts import warn
from treecore._core.estimator import atomic, count_classes, finite_array, with_options
from treecore._core.jobs import Bar, Job
from treecore._core.labels import encode_labels
from treecore._core.memory import check_memory
from treecore._core.options import check_choice, check_int, check_real
from treecore._core.row_order import check_order
from treecore._core.scoring import Classifier
from treecore._core.state import stored_as
from treecore._core.targets import read_y, warn_if_light
from treecore._ext.ntk._tangent_kernel import quadratic_forms, solve_margin
from treecore.ntk._model import (
    KernelModel,
    TreeKernelModel,
    best_classes,
    class_members,
    count_scores,
)
from treecore.ntk.kernels._shapes import count_subsets
from treecore.ntk.kernels._tree import TreeKernel
from treecore.ntk.solvers._rows import group_rows

# Python's tuples and dictionaries, and the compiled sums.
_BYTES_PER_SUBSET = 1500
_STEPS_PER_ROW = 2000

Subset = tuple[int, ...]


@stored_as("treecore.TreeMKLClassifier")
@with_options
class TreeMKLClassifier(Classifier, KernelModel, TreeKernelModel):
    """Finds which sets of features matter, and classifies with trees on those sets.

    Each set S of at most ``max_order`` features has the tangent kernel K_S of axis-aligned
    oblivious trees. EasyMKL finds the nearest points of the two classes' convex hulls under
    ``(1 − λ) Σ K_S + λ I``, and weighs each set by their squared distance under K_S. A support
    vector machine is then fitted to the weighted sum of kernels.

    Parameters
    ----------
    max_order : int, default=3
        The most features in a set. Time goes as the number of sets times the square of the rows.
    hardness, bias_scale : float, default=2.0 and 0.5
        As in `tree_ntk`.
    splits : {"axis", "axis-init"}, default="axis"
        "axis-init" lets splits turn during training, which gives much flatter weights.
    regularization : float, default=0.1
        EasyMKL's λ, above 0 and below 1.
    C : float, default=1.0
        The support vector machine's penalty on a margin error.
    tol : float, default=1e-11
        How far a margin may miss its optimality condition.
    scaling, categorical_features, n_jobs, verbose
        As in `TreeNTKRegressor`.

    Attributes
    ----------
    subsets_ : list of tuple
        Sets of columns of X, by index, the heaviest first. A set of indicators of levels or of
        missing cells counts for the columns that they come from.
    subset_weights_ : ndarray of shape (n_subsets,)
        Their weights, which sum to 1.
    feature_importances_ : ndarray of shape (n_features,)
        Each set's weight, shared equally among its columns.
    X_fit_, dual_coef_, intercept_
        The encoded support vectors, and the machine's coefficients for each score.
    classes_, n_features_in_, feature_names_in_

    Notes
    -----
    The method is that of Kanoh and Sugiyama (ICML 2024). With more than two classes treecore sets
    each against the rest, and averages their weights. A row's weight divides λ and multiplies C,
    so weights should have a mean near 1. Only the 16 heaviest levels of a text column are
    told apart.

    Examples
    --------
    >>> import numpy as np
    >>> from treecore.ntk import TreeMKLClassifier
    >>> X = np.random.default_rng(0).normal(size=(300, 6))
    >>> TreeMKLClassifier(max_order=2).fit(X, X[:, 1] * X[:, 4] > 0).subsets_[0]
    (1, 4)
    """

    max_order: int = 3
    hardness: float = 2.0
    bias_scale: float = 0.5
    splits: str = "axis"
    regularization: float = 0.1
    C: float = 1.0
    tol: float = 1e-11
    scaling: str | None = "auto"
    categorical_features: Any = "auto"
    n_jobs: int | None = None
    verbose: bool = False

    # The number of sets grows as a power of the number of features.
    _most_levels = 16

    @atomic
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Weigh the sets of features, then fit the classifier."""
        check_int("max_order", self.max_order, 1, 30)
        check_choice("splits", self.splits, ("axis", "axis-init"))
        check_real("regularization", self.regularization, 1e-12, 1 - 1e-12)
        check_real("C", self.C, 0, above=True)
        check_real("tol", self.tol, 0, 1, above=True)
        check_order(X, y=y, sample_weight=sample_weight)
        rows, labels, weights, heaviest, *_ = self._learn_rows(
            X, lambda n_rows: read_y(y, n_rows), sample_weight, self._kernel_of("subsets")
        )
        self.classes_, codes = encode_labels(labels)
        warn_if_light(weights, heaviest, "C acts as if smaller, and regularization as if larger")
        # Sorted and merged, the problem is the same for repeated rows as for weighted ones.
        order = np.lexsort([codes, *rows.T])
        first, groups = group_rows(np.column_stack([rows, codes])[order])
        rows, weights = rows[order[first]], np.bincount(groups, weights[order]) * heaviest
        signs = np.where(class_members(codes[order[first]], len(self.classes_)), 1.0, -1.0).T

        subsets = self._list_subsets(*rows.shape)
        shares = self._weigh(subsets, rows, signs, weights)
        self._kernel = self._kernel_of(dict(zip(subsets, shares.tolist(), strict=True)))
        K = self._gram(self._kernel, rows)
        coefficients, intercepts = zip(
            *[self._solve(K, 0 * weights, column, self.C * weights) for column in signs],
            strict=True,
        )
        support = np.any(coefficients, axis=0)
        support[0] |= not support.any()
        self.X_fit_, self.dual_coef_ = rows[support], np.column_stack(coefficients)[support]
        self.intercept_ = np.array(intercepts)
        self._report(subsets, shares)
        return self

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Margins of shape (rows, classes). Two classes have one, that of the second."""
        scores = self._scores(self._read_rows(X))
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The class with the largest margin."""
        return self._scores(self._read_rows(X), lambda scores: best_classes(scores, self.classes_))

    def _kernel_of(self, shape: Any) -> TreeKernel:
        options = (self.max_order, self.hardness, self.bias_scale, shape, self.splits)
        return TreeKernel.checked(*options, normalize=False)

    def _gram(self, kernel: TreeKernel, X: np.ndarray) -> np.ndarray:
        rows = kernel.prepare(X, self.n_jobs)
        return rows.matrix(rows)

    def _list_subsets(self, n_rows: int, n_features: int) -> list[Subset]:
        """In the order of the nodes of their kernel's plan. Constant features are left out."""
        varying = np.flatnonzero(np.isfinite(self._encoder.divisor)).tolist() or [0]
        n_subsets = count_subsets(len(varying), self.max_order)
        check_memory(
            8 * n_rows**2 + min(n_subsets, 10**30) * _BYTES_PER_SUBSET,
            f"Weighing {n_subsets:,} sets of {n_features} features on {n_rows} distinct rows",
            "Lower max_order, or use fewer rows or columns.",
        )
        sizes = range(1, self.max_order + 1)
        return sorted(subset for size in sizes for subset in itertools.combinations(varying, size))

    def _weigh(
        self, subsets: list[Subset], X: np.ndarray, signs: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        varying = [subset[0] for subset in subsets if len(subset) == 1]
        K = self._gram(self._kernel_of("subsets"), np.ascontiguousarray(X[:, varying]))
        with np.errstate(over="ignore"):
            noise = np.minimum(self.regularization / (1 - self.regularization) / weights, 1e200)
        each = self._kernel_of(dict.fromkeys(subsets, 1.0))
        total = np.zeros(len(subsets))
        for column in signs:
            # The nearest points of two hulls are the dual solution of the widest hard margin.
            signed = self._solve(K, noise, column, np.full(len(X), np.inf))[0]
            if (support := signed != 0).any():
                distances = self._distances(each, X[support], signed[support])
                total += distances / (distances.sum() or 1)
        return total / total.sum() if total.any() else np.full(len(subsets), 1 / len(subsets))

    def _distances(self, kernel: TreeKernel, X: np.ndarray, signed: np.ndarray) -> np.ndarray:
        rows, signed = kernel.prepare(X, self.n_jobs), signed / np.abs(signed).max()
        forms = Job(len(X) ** 2 * rows.entry_work, self.n_jobs).run(
            lambda *run: quadratic_forms(rows.mapped, signed, *run),
            Bar(self.verbose, len(X), "Weighing sets", "row"),
        )
        return np.maximum(forms, 0)

    def _solve(
        self, K: np.ndarray, noise: np.ndarray, signs: np.ndarray, bounds: np.ndarray
    ) -> tuple[np.ndarray, float]:
        if len(self.classes_) == 1:
            return np.zeros(len(K)), 0.0
        signs, max_steps = np.ascontiguousarray(signs), _STEPS_PER_ROW * (len(K) + 1000)
        coefficients, intercept, converged = Job(max_steps * len(K)).run(
            lambda _, monitor: solve_margin(K, noise, signs, bounds, self.tol, max_steps, monitor)
        )
        if not converged:
            warn(
                "The margin was not found to within tol. Raise tol or regularization, or lower C.",
                ConvergenceWarning,
            )
        return coefficients, intercept

    def _report(self, subsets: list[Subset], shares: np.ndarray) -> None:
        source = self._encoder.source.tolist()
        totals: dict[Subset, float] = {}
        for subset, share in zip(subsets, shares.tolist(), strict=True):
            columns = tuple(sorted({source[feature] for feature in subset}))
            totals[columns] = totals.get(columns, 0) + share
        self.subsets_ = sorted(totals, key=lambda columns: -totals[columns])
        self.subset_weights_ = np.array([totals[columns] for columns in self.subsets_])
        self.feature_importances_ = np.bincount(
            list(itertools.chain(*totals)),
            [share / len(columns) for columns, share in totals.items() for _ in columns],
            self._encoder.schema.n_columns,
        )

    def _check_state(self) -> None:
        super()._check_state()
        if self.dual_coef_.shape[1] != count_scores(count_classes(self)):
            raise ValueError("The labels of classes_ do not match the columns of dual_coef_.")
        if not isinstance(subsets := getattr(self, "subsets_", None), list):
            raise ValueError("subsets_ must be a list.")
        finite_array(self, "subset_weights_", (len(subsets),))
        finite_array(self, "feature_importances_", (self._encoder.schema.n_columns,))
