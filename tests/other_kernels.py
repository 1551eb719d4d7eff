"""Kernels that are only a formula, and what dense algebra says that a solver must find."""

import numpy as np
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from treecore.ntk import Kernel, tree_ntk
from treecore.ntk.kernels._tree import TreeKernel
from treecore.ntk.solvers._cholesky import Cholesky
from treecore.ntk.solvers._conjugate import ConjugateGradients
from treecore.ntk.solvers._nystrom import Nystrom
from treecore.ntk.solvers._problem import Problem


class RBF(Kernel):
    def matrix(self, X, Y):
        return 3 * np.exp(-cdist(X, Y, "sqeuclidean"))


class Mixture(Kernel):
    """Oblique trees on reweighted columns, plus axis-aligned ones."""

    def matrix(self, X, Y):
        shares = np.arange(1.0, X.shape[1] + 1)
        oblique = tree_ntk(X * shares**0.5, Y * shares**0.5, bias_scale=1, n_jobs=1)
        options = {"splits": "axis", "feature_probabilities": shares, "normalize": True}
        return 0.7 * oblique + 0.3 * tree_ntk(X, Y, depth=9, bias_scale=1, n_jobs=1, **options)


KERNELS = {
    "rbf": RBF(),
    "mixture": Mixture(),
    "tree": TreeKernel.checked(3, 2, 1, "perfect", "oblique", False),
}
# With a centre for every row, Nyström is exact too.
SOLVERS = {
    "cholesky": Cholesky(),
    "cg": ConjugateGradients(rank=200, tol=1e-10),
    "nystrom": Nystrom(),
}


def assert_solves(solver, kernel, X, rows):
    """``rows`` holds X, which has no repeats but for its last ten rows."""
    random = np.random.default_rng(0)
    targets, weights = random.normal(size=(len(X), 2)), random.uniform(0.5, 2, len(X))
    queries = random.normal(size=(140, X.shape[1]))
    solution = solver.solve(kernel, Problem.merged(rows, targets, weights), 0.5)
    assert solution.converged and len(solution.X) == len(X) - 10

    k, A = kernel.matrix(queries, X), kernel.matrix(X, X) + np.diag(0.5 / weights)
    mean, explained = np.hsplit(k @ np.linalg.solve(A, np.hstack([targets, k.T])), [2])
    # The condition number is below 1e5, and conjugate gradients stop at a residual of 1e-10.
    assert_allclose(kernel.matrix(queries, solution.X) @ solution.coefficients, mean, atol=1e-7)
    variance = np.diag(kernel.matrix(queries, queries) - explained)
    assert_allclose(solver.variance(kernel, solution)(queries), variance, atol=1e-7)
