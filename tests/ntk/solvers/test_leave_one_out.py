"""Leave-one-out errors with any kernel, against refitting."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from other_kernels import KERNELS, SOLVERS

from treecore.ntk.solvers import _cholesky
from treecore.ntk.solvers._cholesky import CholeskyFactor
from treecore.ntk.solvers._leave_one_out import FIRST, LeaveOneOut, minimize_exponent
from treecore.ntk.solvers._nystrom import Nystrom
from treecore.ntk.solvers._problem import Problem


def table(n_rows):
    random = np.random.default_rng(0)
    X = random.normal(size=(n_rows, 3))
    return X, np.sin(X[:, :2]) + random.normal(0, 0.2, (n_rows, 2)), random.uniform(0.5, 2, n_rows)


@pytest.mark.parametrize("name", KERNELS)
def test_the_error_equals_refitting(name):
    X, Y, weights = table(130)
    X[110:] = X[:20]
    K, held_out = KERNELS[name].matrix(X, X), np.empty(Y.shape)
    for row in range(len(X)):
        rest = np.arange(len(X)) != row
        A = K[rest][:, rest] + np.diag(0.1 / weights[rest])
        held_out[row] = K[row, rest] @ np.linalg.solve(A, Y[rest])
    problem = Problem.merged(X, Y, weights)
    assert len(problem.X) == 110
    search = LeaveOneOut(KERNELS[name], problem, None)
    trial, squares = search.trial(0.1), ((Y - held_out) ** 2).mean(axis=1)
    assert_allclose(trial.error, np.average(squares, weights=weights), rtol=1e-10)
    assert_allclose(trial.held_out[20:], held_out[20:110], atol=1e-10)
    least = min(search.trial(penalty).error for penalty in np.logspace(-3, 2, 11))
    assert search.best_trial(1.0, FIRST).error < 1.05 * least


@pytest.mark.parametrize("name", ["tree", "rbf"])
def test_inverse_diagonal_with_blocks_of_several_tiles(name):
    X, _, noise = table(1555)
    factor = CholeskyFactor(KERNELS[name].prepare(X, None))
    assert factor.factorize(noise)
    expected = np.linalg.inv(KERNELS[name].matrix(X, X) + np.diag(noise)).diagonal()
    assert_allclose(factor.inverse_diagonal(), expected, rtol=1e-10)


def test_a_dear_kernel_is_computed_once_if_memory_allows(monkeypatch):
    problem, kernel, calls = Problem.merged(*table(200)), KERNELS["rbf"], []
    matrix = kernel.matrix
    monkeypatch.setattr(kernel, "matrix", lambda X, Y: calls.append(1) or matrix(X, Y))

    def later_trial():
        search = LeaveOneOut(kernel, problem, None)
        assert search.trial(-1e3).error == np.inf
        calls.clear()
        return search.trial(0.1).held_out

    kept = later_trial()
    assert not calls
    monkeypatch.setattr(_cholesky, "memory_limit", lambda: 1e6)
    assert_array_equal(later_trial(), kept)
    assert calls


@pytest.mark.parametrize(
    ("best", "found"), [(-5.3, -5.3), (-1.2, -1.2), (1.4, 1.4), (-20, -8), (9, 3)]
)
def test_the_search_finds_a_minimum_within_its_range(best, found):
    assert minimize_exponent(lambda power: 1 + (power - best) ** 2, FIRST) == pytest.approx(found)


def left_out_by(solver, problem, n_last):
    solution = solver.solve(KERNELS["rbf"], problem, 0.1, n_last)
    last = problem.take(np.arange(len(problem.X))[-n_last:])
    return last.left_out_residuals(solution.misses), solution


@pytest.mark.parametrize("name", SOLVERS)
def test_solvers_tell_the_residuals_of_their_last_rows(name):
    X, Y, weights = table(130)
    X[110:] = X[80:100]
    problem = Problem.merged(X, Y, weights)
    expected = problem.left_out_residuals(
        LeaveOneOut(KERNELS["rbf"], problem, None).trial(0.1).misses
    )
    assert_allclose(
        left_out_by(SOLVERS[name], problem, 12)[0], expected[problem.groups >= 98], atol=1e-6
    )


def test_probes_that_share_a_column_are_nearly_right():
    problem = Problem.merged(*table(1000))
    exact, probed = (left_out_by(SOLVERS[name], problem, 100)[0] for name in ("cholesky", "cg"))
    assert 0 < np.median(np.abs(probed / exact - 1)) < 0.05


def test_nystrom_leaves_a_row_out_and_keeps_its_centres():
    X, Y, weights = table(80)
    residuals, solution = left_out_by(Nystrom(rank=15), Problem.merged(X, Y, weights), 1)
    k, centres = (KERNELS["rbf"].matrix(rows, solution.X) for rows in (X, solution.X))
    weighted = k[:-1].T * weights[:-1]
    coefficients = np.linalg.solve(weighted @ k[:-1] + 0.1 * centres, weighted @ Y[:-1])
    assert_allclose(residuals, Y[-1:] - k[-1:] @ coefficients, atol=1e-9)


def test_a_problem_with_other_rows_is_the_merged_one():
    X, Y, weights = table(30)
    X[20:] = X[:10]
    expected = Problem.merged(X, Y, weights)
    found = Problem.merged(X, X, np.ones(30)).with_rows(expected.groups, Y, weights)
    assert_array_equal(found.group_targets, expected.group_targets)
    assert_array_equal(found.group_weights, expected.group_weights)
