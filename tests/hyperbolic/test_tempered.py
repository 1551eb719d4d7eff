import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from treecore.hyperbolic import tempered
from treecore.hyperbolic.tempered import add, exp_t, log_t, poincare_distance, subtract, temper

NEAR_ONE = [1 - 1e-4, 1 - 1e-9, 1 - 2**-53, 1, 1 + 2**-52, 1 + 1e-9, 1 + 1e-4]
TEMPERATURES = [-1, 0, 0.5, 1, 1.2]
any_t = st.floats(-1, 2)
positive = st.floats(0.1, 10)


def disk_points(shape, seed=0):
    radius, turn = np.random.default_rng(seed).random((2, *shape))
    return 0.99 * np.sqrt(radius) * np.exp(2j * np.pi * turn)


@pytest.mark.parametrize("t", [0, 0.3, *NEAR_ONE, 1.5])
def test_log_and_exp_keep_their_digits_through_t_equal_1(t):
    xs, zs = [1e-30, 0.3, 1 - 1e-12, 1, 1 + 1e-9, 7, 1e20], [-0.7, -1e-12, 0, 1e-300, 0.4, 1.5]
    with mpmath.workdps(400):
        q = 1 - mpmath.mpf(t)
        logs = [float((mpmath.mpf(x) ** q - 1) / q if q else mpmath.log(x)) for x in xs]
        exps = [float((1 + q * z) ** (1 / q) if q else mpmath.exp(z)) for z in zs]
    # The error of log x is multiplied by q log x, here up to 46.
    assert_allclose(log_t(xs, t), logs, rtol=1e-14)
    assert_allclose(exp_t(zs, t), exps, rtol=2e-15)


def test_the_ends_of_the_domains():
    assert log_t(0, [0, 0.5, 1, 2]).tolist() == [-1, -2, -np.inf, -np.inf]
    assert log_t(np.inf, [0, 1, 2]).tolist() == [np.inf, np.inf, 1]
    assert exp_t([-5, -1, np.inf], 0).tolist() == [0, 0, np.inf]
    assert exp_t([-np.inf, 1, 5], 2).tolist() == [0, np.inf, np.inf]
    assert add(np.inf, [0, 1], 1).tolist() == [np.inf] * 2
    assert add([0, np.inf], [np.inf, 0], 0.5).tolist() == [np.inf] * 2
    assert np.isnan(temper(np.nan, [0, 1])).all()
    with pytest.warns(RuntimeWarning):
        assert np.isnan(log_t(-1, 0.5))


@given(x=positive, y=positive, t=any_t)
def test_products_become_tempered_sums(x, y, t):
    a, b = log_t(x, t), log_t(y, t)
    assert_allclose(add(a, b, t), log_t(x * y, t), rtol=1e-12, atol=1e-12)
    assert_allclose(subtract(a, b, t), log_t(x / y, t), rtol=1e-12, atol=1e-12)
    assert_allclose(exp_t(add(a, b, t), t), x * y, rtol=1e-10)
    assert_allclose(tempered.untemper(a, t), np.log(x), atol=1e-13)


def test_arguments_broadcast_and_scalars_stay_scalars():
    x, t = np.arange(1.0, 4)[:, None], np.array(TEMPERATURES)
    for function in (log_t, exp_t, temper, tempered.untemper, tempered.radius):
        assert_allclose(function(x, t), [[function(one, u) for u in t] for one in x[:, 0]])
        assert isinstance(function(2, 0), float)
    assert tempered.riemann_sum(np.sin, 0, x, t).shape == (3, 5)
    assert tempered.integrate(np.sin, 0, x, t).shape == (3, 5)
    assert tempered.derivative(np.sin, x, t).shape == (3, 5)


@pytest.mark.parametrize("t", [*TEMPERATURES, 1 - 1e-12])
def test_riemann_sums_converge_to_the_integral(t):
    exact = temper(1 - np.cos(2), t)
    assert_allclose(tempered.integrate(np.sin, 0, 2, t), exact, rtol=1e-12)
    errors = [abs(tempered.riemann_sum(np.sin, 0, 2, t, n=n) - exact) for n in (101, 1001, 10_001)]
    assert errors[2] < errors[1] / 8 < errors[0] / 64
    assert errors[2] < 1e-3 * exact


def test_a_riemann_sum_is_a_product_even_of_negative_factors():
    middles = np.arange(7) + 0.5
    assert_allclose(tempered.riemann_sum(np.negative, 0, 7, 0, n=7), np.prod(1 - middles) - 1)
    assert tempered.riemann_sum(lambda x: 1, 0, 2, 0, n=2) == 3


@pytest.mark.parametrize("t", TEMPERATURES)
def test_the_rules_of_the_calculus(t):
    def integral(f, a, b):
        return tempered.integrate(f, a, b, t)

    z, whole = np.array([0, 1e-9, 0.3, 2]), integral(np.cos, 0, 1)
    assert_allclose(tempered.derivative(lambda b: integral(np.cos, 0, b), z, t), np.cos(z), 1e-8)
    assert_allclose(tempered.derivative(lambda x: temper(x, t), z, t), 1, 1e-9)
    assert_allclose(add(integral(np.cos, 0, 0.4), integral(np.cos, 0.4, 1), t), whole)
    both = integral(lambda x: np.cos(x) + x, 0, 1)
    assert_allclose(add(whole, integral(lambda x: x, 0, 1), t), both)
    assert_allclose(integral(lambda x: 3 * np.cos(x), 0, 1), log_t(exp_t(whole, t) ** 3, t))
    chained = tempered.derivative(lambda x: np.exp(np.sin(x)), z, t)
    assert_allclose(chained, tempered.derivative(np.exp, np.sin(z), t) * np.cos(z), 1e-9)
    assert_allclose(integral(lambda x: np.exp(-x), 0, np.inf), temper(1, t))


def test_derivatives_at_any_scale():
    z = np.array([1e-7, 1e-3, 1, 1e9])
    assert_allclose(tempered.derivative(np.log, z, 1), 1 / z, 1e-8)
    z = np.linspace(-50, 50, 1001)
    assert_allclose(
        tempered.derivative(lambda x: np.sin(30 * x), z, 1), 30 * np.cos(30 * z), 0, 1e-6
    )
    assert tempered.derivative(lambda x: 3.0, 1, 0.5) == 0


def test_the_table_of_radii():
    p = np.array([0.6, 0.9, 0.99, 0.9999])
    expected = [
        [0.2, 0.8, 0.98, 0.9998],
        [0.182528, 0.629916, 0.831563, 0.938305],
        [0.168560, 0.523495, 0.696745, 0.821592],
    ]
    assert_allclose(tempered.radius(np.log(p / (1 - p)), [[1], [0.5], [0]]), expected, atol=1e-6)


@pytest.mark.parametrize("t", TEMPERATURES)
def test_the_t_self_is_hyperbolic(t):
    def d(one, other):
        return poincare_distance(one, other, t)

    x, y, z, w = disk_points((4, 3000))
    assert_allclose(d(0, x), log_t((1 + abs(x)) / (1 - abs(x)), t))
    assert_allclose(d(*((one + w) / (1 + w.conj() * one) for one in (x, y))), d(x, y), 1e-9)
    assert (d(x, z) <= add(d(x, y), d(y, z), t) * (1 + 1e-12)).all()
    assert (d(x, z) <= d(x, y) + d(y, z)).all() == (t >= 1)
    larger = np.maximum(add(d(x, z), d(y, w), t), add(d(x, w), d(y, z), t))
    assert (add(d(x, y), d(z, w), t) <= add(larger, temper(2 * np.log(2), t), t)).all()

    def cosh(length):
        return (exp_t(length, t) + exp_t(subtract(0, length, t), t)) / 2

    a, b = x.real, 1j * y.imag
    assert_allclose(cosh(d(a, b)), cosh(d(0, a)) * cosh(d(0, b)), 1e-7)


def test_distances_at_the_rim_and_between_close_points():
    assert poincare_distance([1, 1, 0], [1, 1j, 1j], 1).tolist() == [0, np.inf, np.inf]
    assert poincare_distance(0, 1, 1.5) == 2
    assert_allclose(poincare_distance(0.5, 0.5 + 1e-14j, 0.3), 2e-14 / 0.75)
    x, y = ([np.cosh(a), np.sinh(a), 0] for a in (1, 1 + 1e-9))
    assert_allclose(tempered.lorentz_distance(x, y, 1), 1e-9, rtol=1e-6)


@pytest.mark.parametrize("c", [0.25, 1, 3])
def test_lorentz_distance_is_the_arccosh_of_the_inner_product(c):
    space = np.random.default_rng(0).normal(size=(2, 50, 4))
    x, y = np.concatenate([np.sqrt(1 / c + (space**2).sum(2, keepdims=True)), space], axis=2)
    expected = np.arccosh(c * (x * y) @ [1, -1, -1, -1, -1]) / np.sqrt(c)
    assert_allclose(tempered.lorentz_distance(x, y, 0.4, c=c), temper(expected, 0.4))


@pytest.mark.parametrize("t", [0, 0.5, 1.5])
def test_divergences(t):
    p, q = np.random.default_rng(0).dirichlet(np.ones(4), (2, 20))
    kl = tempered.kl_divergence(p, q, t)
    assert_allclose(kl, temper((p * np.log(p / q)).sum(axis=1), t))
    assert_allclose(tempered.f_divergence(lambda r: r * np.log(r), p, q, t), kl)
    negative_entropy = (lambda x: (x * np.log(x)).sum(axis=-1), lambda x: np.log(x) + 1)
    assert_allclose(tempered.bregman_divergence(*negative_entropy, p, q, t), kl)
    assert (tempered.kl_divergence(p, p, t) == 0).all()
    merged = [one.reshape(-1, 2, 2).sum(axis=2) for one in (p, q)]
    assert (tempered.kl_divergence(*merged, t) <= kl).all()
    power = (p ** (2 - t) * q ** (t - 1)).sum(axis=1)
    renyi, tsallis = np.log(power) / (1 - t), (power - 1) / (1 - t)
    assert_allclose(temper(renyi, t), tsallis)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: log_t(1, np.nan), "t must be"),
        (lambda: exp_t(1, "hot"), "t must be"),
        (lambda: tempered.riemann_sum(np.sin, 0, 1, 0, n=0), "n must be"),
        (lambda: poincare_distance(0, 1.1, 0), "w must lie in the unit disk"),
        (lambda: tempered.lorentz_distance([1, 0], [1, 1], 0), "y must lie on the sheet"),
        (lambda: tempered.lorentz_distance([-1, 0], [1, 0], 0), "x must lie on the sheet"),
        (lambda: tempered.kl_divergence([-1, 2], [1, 0], 0), "p must not be negative"),
        (lambda: tempered.f_divergence(abs, [0.5, 0.5], [1, 0], 0), "q is 0"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
