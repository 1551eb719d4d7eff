"""What solvers ask of a kernel, compiled or from its formula alone, against the whole matrix."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from other_kernels import KERNELS

from treecore.ntk import tree_ntk
from treecore.ntk.kernels._tree import TreeKernel


def table(n_rows, n_features=4, seed=0):
    random = np.random.default_rng(seed)
    return random.normal(size=(n_rows, n_features)), random.normal(size=(n_rows, 3)) * [1, 50, 1]


@pytest.mark.parametrize(("n_rows", "n_vectors"), [(1, 1), (97, 1), (500, 1), (385, 3)])
def test_the_symmetric_product_equals_the_matrix(simd, n_rows, n_vectors):
    X, Y = table(n_rows)
    rows = TreeKernel.checked(3, 2, 0, "perfect", "oblique", False).prepare(X, 2)
    vectors = Y[:, :n_vectors]
    assert_allclose(rows.product(rows, vectors), tree_ntk(X) @ vectors, atol=1e-9)


@pytest.mark.parametrize(
    ("n_left", "n_right", "n_vectors"), [(1, 1, 1), (97, 300, 1), (385, 130, 3)]
)
def test_a_block_serves_its_mirror_image(simd, n_left, n_right, n_vectors):
    (X, U), (Y, V) = table(n_left), table(n_right, seed=1)
    kernel, K = TreeKernel.checked(3, 2, 0, "perfect", "oblique", False), tree_ntk(X, Y)
    left, right = kernel.prepare(X, 2), kernel.prepare(Y, 2)
    direct, mirrored = left.products(right, U[:, :n_vectors], V[:, :n_vectors])
    assert_allclose(direct, K @ V[:, :n_vectors], atol=1e-9)
    assert_allclose(mirrored, K.T @ U[:, :n_vectors], atol=1e-9)
    for sides in (left, U, U), (right, U[:, :1], V), (right, U, V[1:]):
        with pytest.raises(ValueError, match="vectors"):
            left.products(*sides)


def test_the_symmetric_product_with_bands_of_several_tiles():
    X, Y = table(12_400, 1)
    kernel = TreeKernel.checked(1, 0.5, 1, "perfect", "oblique", True)
    rows, some = kernel.prepare(X, 2), kernel.prepare(X[::50].copy(), 1)
    product = rows.product(rows, Y[:, :1])
    assert_allclose(product[::50], some.product(rows, Y[:, :1]), atol=1e-9)


@pytest.mark.parametrize("name", KERNELS)
def test_every_operation_follows_from_the_formula(name):
    kernel, (X, U), (Y, V) = KERNELS[name], table(600), table(530, seed=1)
    K = kernel.matrix(X, Y)
    expected = [K, K @ V, K @ V, K.T @ U, np.diag(kernel.matrix(X, X))]

    def results(n_jobs):
        left, right = kernel.prepare(X, n_jobs), kernel.prepare(Y, n_jobs)
        both = left.products(right, U, V)
        return left.matrix(right), left.product(right, V), *both, kernel.diagonal(X, n_jobs)

    for one, two, plain in zip(results(1), results(2), expected, strict=True):
        assert_array_equal(one, two)
        assert_allclose(one, plain, atol=1e-9)
