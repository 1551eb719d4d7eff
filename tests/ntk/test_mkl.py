import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from sklearn.svm import SVC
from support import assert_interruptible

from treecore.ntk import TreeMKLClassifier, tree_ntk

GRID = np.arange(9).reshape(3, 3)
LINES = {tuple(line.tolist()) for line in (*GRID, *GRID.T, GRID.diagonal(), GRID.flat[2:7:2])}


def final_boards():
    def won(board, player):
        return any(all(board[cell] == player for cell in line) for line in LINES)

    final, boards = set(), {(0,) * 9}
    for player in (1, -1) * 4 + (1,):
        boards = {(*b[:i], player, *b[i + 1 :]) for b in boards for i in range(9) if not b[i]}
        final |= {board for board in boards if won(board, player) or all(board)}
        boards -= final
    return np.array(sorted(final)), np.array([won(board, 1) for board in sorted(final)])


@pytest.mark.slow
def test_the_eight_lines_of_tic_tac_toe():
    X, y = final_boards()
    assert (len(X), y.sum()) == (958, 626)
    model = TreeMKLClassifier().fit(X, y)
    assert len(model.subsets_) == 129 and set(model.subsets_[:8]) == LINES
    assert_allclose(model.subset_weights_[[0, 7, 8]], [0.0535, 0.044, 0.012], atol=5e-4)
    assert model.score(X, y) > 0.98
    assert TreeMKLClassifier(splits="axis-init").fit(X, y).subset_weights_[0].round(3) == 0.013


@pytest.mark.parametrize("splits", ["axis", "axis-init"])
@pytest.mark.slow
def test_matches_the_quadratic_program_and_svc(simd, splits):
    X = np.random.default_rng(0).normal(size=(101, 3))
    signs = np.sign(X[:, 0] * X[:, 2] + 0.3 * X[:, 1])
    options = {"bias_scale": 0.5, "splits": splits}
    subsets = [s for k in (1, 2) for s in itertools.combinations(range(3), k)]
    kernels = np.array([tree_ntk(X, shape={s: 1}, **options) for s in subsets])
    Q = np.outer(signs, signs) * (0.9 * kernels.sum(axis=0) + 0.1 * np.eye(101))
    members = 1.0 * np.array([signs > 0, signs < 0])
    nearest = minimize(
        lambda g: (g @ Q @ g, 2 * Q @ g),
        np.full(101, 0.02),
        jac=True,
        method="SLSQP",
        bounds=[(0, 1)] * 101,
        constraints={"type": "eq", "fun": lambda g: members @ g - 1, "jac": lambda g: members},
        options={"ftol": 1e-15, "maxiter": 1000},
    ).x
    weights = kernels @ (signs * nearest) @ (signs * nearest)

    model = TreeMKLClassifier(max_order=2, splits=splits, scaling=None, tol=1e-9).fit(X, signs)
    found = dict(zip(model.subsets_, model.subset_weights_, strict=True))
    assert_allclose([found[s] for s in subsets], weights / weights.sum(), atol=1e-5)
    K = tree_ntk(X, shape=found, **options)
    machine = SVC(kernel="precomputed", tol=1e-9).fit(K, signs)
    assert_allclose(model.decision_function(X), machine.decision_function(K), atol=1e-4)


def test_sets_are_named_by_the_callers_columns():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(300, 3)), columns=["a", "b", "c"])
    X = X.assign(constant=1, kind=rng.choice(list("pqr"), 300))
    y = np.where(X["b"] > 0, X["kind"], X["kind"].map({"p": "q", "q": "r", "r": "p"}))
    one, two = (TreeMKLClassifier(max_order=2, n_jobs=n_jobs).fit(X, y) for n_jobs in (1, 2))
    assert one.subsets_[0] == (1, 4) and one.score(X, y) > 0.93
    assert one.feature_importances_[3] == 0
    assert_allclose([one.subset_weights_.sum(), one.feature_importances_.sum()], 1)
    assert_array_equal(one.decision_function(X), two.decision_function(X))


def test_too_many_sets_are_refused():
    with pytest.raises(MemoryError, match="max_order"):
        TreeMKLClassifier(max_order=6).fit(np.eye(300), np.arange(300) % 2)


def test_ctrl_c_stops_it():
    X = np.random.default_rng(0).normal(size=(3000, 40))
    assert_interruptible(lambda: TreeMKLClassifier(n_jobs=1).fit(X, X[:, 0] > 0))


@pytest.mark.parametrize(
    "option", [{"max_order": 0}, {"splits": "oblique"}, {"regularization": 1}, {"C": 0}]
)
def test_bad_options_are_named(option):
    with pytest.raises(ValueError, match=f"^{next(iter(option))} must be"):
        TreeMKLClassifier(**option).fit([[0], [1]], [0, 1])
