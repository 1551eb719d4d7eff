"""Tempered calculus: logarithm, sums, integrals, distances and divergences with a temperature t.

With q = 1 - t, everything follows from one increasing map, `temper`: g(z) = (exp(q z) - 1) / q. It
turns ordinary sums into tempered ones, g(x + y) = g(x) ⊕ g(y), and is the identity at t = 1.

Arguments broadcast, t included. Results are float64, and keep their accuracy as t passes 1. Outside
its domain a function gives NaN with NumPy's warning, as ``numpy.log`` does.

Examples
--------
>>> from treecore.hyperbolic import tempered
>>> tempered.log_t(4.0, [0, 0.5, 1]).round(4).tolist()
[3.0, 2.0, 1.3863]
>>> float(tempered.add(tempered.log_t(2, 0), tempered.log_t(3, 0), 0).round(12))
5.0
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from treecore._core.memory import check_memory
from treecore._core.options import bad_option, check_int, check_real

__all__ = [
    "add",
    "bregman_divergence",
    "derivative",
    "exp_t",
    "f_divergence",
    "integrate",
    "kl_divergence",
    "log_t",
    "lorentz_distance",
    "poincare_distance",
    "radius",
    "riemann_sum",
    "subtract",
    "temper",
    "untemper",
]

Function = Callable[[Any], Any]

_EPS = np.finfo(np.float64).eps
# Not 2: halved steps can all be whole periods of a wave, and then agree on a wrong slope.
_STEP_RATIO = 2 * np.pi / 3
_STEPS = _STEP_RATIO ** -np.arange(3.0, 47)
# A point of the Lorentz model may miss its sheet by this share of x0, as float32 does.
_SHEET_TOLERANCE = 1e-6


def temper(z: ArrayLike, t: ArrayLike) -> Any:
    """g(z) = log_t(exp z), the tempered value of an ordinary length, integral or divergence."""
    return _deformed(np.expm1, z, t)


def untemper(z: ArrayLike, t: ArrayLike) -> Any:
    """log(exp_t z), the inverse of `temper`. It is infinite where 1 + (1 - t) z <= 0."""
    with np.errstate(divide="ignore"):
        return _deformed(lambda scaled: np.log1p(np.maximum(scaled, -1)), z, t)


def log_t(x: ArrayLike, t: ArrayLike) -> Any:
    """The tempered logarithm (x^(1 - t) - 1) / (1 - t), for x >= 0."""
    with np.errstate(divide="ignore"):
        return temper(np.log(_floats(x)), t)


def exp_t(z: ArrayLike, t: ArrayLike) -> Any:
    """The tempered exponential max(0, 1 + (1 - t) z)^(1 / (1 - t))."""
    return np.exp(untemper(z, t))


def add(x: ArrayLike, y: ArrayLike, t: ArrayLike) -> Any:
    """x ⊕ y = x + y + (1 - t) x y."""
    x, y = _floats(x), _floats(y)
    return x + y + _scaled(_scaled(_q(t), x), y)


def subtract(x: ArrayLike, y: ArrayLike, t: ArrayLike) -> Any:
    """x ⊖ y = (x - y) / (1 + (1 - t) y), which undoes `add`."""
    x, y = _floats(x), _floats(y)
    return (x - y) / (1 + _scaled(_q(t), y))


def riemann_sum(f: Function, a: ArrayLike, b: ArrayLike, t: ArrayLike, *, n: int = 1000) -> Any:
    """The terms Δ f(ξ) joined by ⊕, over ``n`` equal steps from a to b with ξ at their middles.

    ``f`` must act on each element of an array.
    """
    n = check_int("n", n, 1)
    a, b, t = np.broadcast_arrays(_floats(a), _floats(b), _floats(t))
    check_memory(40 * n * a.size, "The Riemann sum", "Use a smaller n.")
    step = (b - a) / n
    middles = a + np.multiply.outer(np.arange(n) + 0.5, step)
    terms = step * np.broadcast_to(f(middles), middles.shape)
    # In pairs, so that rounding grows with log n.
    while len(terms) > 1:
        half = len(terms) // 2
        terms = np.concatenate([add(terms[:half], terms[half : 2 * half], t), terms[2 * half :]])
    return terms[0]


def integrate(f: Function, a: ArrayLike, b: ArrayLike, t: ArrayLike) -> Any:
    """The t-integral from a to b: the limit of `riemann_sum`, and the tempered ordinary integral.

    It uses ``scipy.integrate.quad``, so ``f`` gets one number at a time and a bound may be inf.
    """
    from scipy.integrate import quad

    def ordinary(low: float, high: float) -> float:
        return float(quad(f, low, high, epsabs=1e-11, epsrel=1e-11, limit=200)[0])

    return temper(np.vectorize(ordinary, otypes=[float])(_floats(a), _floats(b)), t)


def derivative(f: Function, z: ArrayLike, t: ArrayLike) -> Any:
    """The t-derivative, lim (f(z + δ) ⊖ f(z)) / δ = f'(z) / (1 + (1 - t) f(z)).

    ``f`` must act on each element of an array. f' comes from extrapolated central differences, at
    the step with the least estimated error: about ten digits for a smooth function.
    """
    z = _floats(z)
    value = _floats(f(z))
    slope = wide = coarse = np.full(np.broadcast(z, value).shape, np.nan)
    least = np.full(slope.shape, np.inf)
    with np.errstate(all="ignore"):  # Wide steps may leave the domain of f.
        for share in _STEPS:
            step = share * np.maximum(abs(z), 1)
            above, below = z + step, z - step
            narrow = (_floats(f(above)) - _floats(f(below))) / (above - below)
            fine = narrow + (narrow - wide) / (_STEP_RATIO**2 - 1)
            error = abs(fine - coarse) + 4 * _EPS * (abs(value) + abs(z * fine)) / step
            # Once it has settled, a better match at a far smaller step is a coincidence.
            better = (error < least) & ~(least < 1e-9 * abs(slope))
            slope = np.where(better, fine + (fine - coarse) / (_STEP_RATIO**4 - 1), slope)
            least = np.where(better, error, least)
            wide, coarse = narrow, fine
    return slope / (1 + _scaled(_q(t), value))


def poincare_distance(z: ArrayLike, w: ArrayLike, t: ArrayLike) -> Any:
    """The t-self distance between points of the unit disk, given as complex numbers.

    It is infinite at the rim for t <= 1. For t < 1 it is no metric: the triangle inequality holds
    only with `add` as its sum.
    """
    z, w = np.asarray(z, dtype=np.complex128), np.asarray(w, dtype=np.complex128)
    room = np.sqrt(_room("z", abs(z)) * _room("w", abs(w)))
    with np.errstate(divide="ignore", invalid="ignore"):
        return temper(np.where(z == w, 0, 2 * np.arcsinh(abs(z - w) / room)), t)


def lorentz_distance(x: ArrayLike, y: ArrayLike, t: ArrayLike, *, c: float = 1.0) -> Any:
    """The t-self distance in the Lorentz model of curvature -c.

    Points lie along the last axis, time first, with -x0² + x1² + ... = -1 / c and x0 > 0.
    """
    root = check_real("c", c, 0, above=True) ** 0.5
    (norm_x, unit_x), (norm_y, unit_y) = _polar("x", x, root), _polar("y", y, root)
    # Unlike arccosh of the inner product, this keeps its digits for points that are close.
    along = np.sinh((np.arcsinh(norm_x) - np.arcsinh(norm_y)) / 2)
    across = np.sqrt(norm_x * norm_y) * np.linalg.norm(unit_x - unit_y, axis=-1) / 2
    return temper(2 * np.arcsinh(np.hypot(along, across)) / root, t)


def radius(confidence: ArrayLike, t: ArrayLike) -> Any:
    """The Euclidean radius in the disk whose t-self distance from the centre is ``confidence``.

    For t > 1, confidences of 1 / (t - 1) and more go to the rim.
    """
    return np.tanh(untemper(confidence, t) / 2)


def bregman_divergence(
    generator: Function, gradient: Function, x: ArrayLike, y: ArrayLike, t: ArrayLike
) -> Any:
    """The tempered F(x) - F(y) - <∇F(y), x - y>, for points along the last axis."""
    x, y = _floats(x), _floats(y)
    return temper(generator(x) - generator(y) - (gradient(y) * (x - y)).sum(axis=-1), t)


def f_divergence(f: Function, p: ArrayLike, q: ArrayLike, t: ArrayLike) -> Any:
    """The tempered sum of q f(p / q) along the last axis. q must be positive wherever p is."""
    p, q = np.broadcast_arrays(_masses("p", p), _masses("q", q))
    if (p[q == 0] > 0).any():
        raise ValueError("q is 0 where p is not, and f does not say what p / 0 costs.")
    ratio = np.divide(p, q, out=np.ones(p.shape), where=q != 0)
    return temper((q * f(ratio)).sum(axis=-1), t)


def kl_divergence(p: ArrayLike, q: ArrayLike, t: ArrayLike) -> Any:
    """The tempered Kullback-Leibler divergence of distributions along the last axis."""
    return temper(special.rel_entr(_masses("p", p), _masses("q", q)).sum(axis=-1), t)


def _floats(values: ArrayLike) -> np.ndarray:
    if np.iscomplexobj(values):
        raise TypeError("Tempered calculus takes real numbers, got complex ones.")
    return np.asarray(values, dtype=np.float64)


def _q(t: ArrayLike) -> np.ndarray:
    if np.asarray(t).dtype.kind not in "iuf" or not np.isfinite(values := _floats(t)).all():
        raise bad_option("t", t, "a finite number, or an array of them")
    return 1 - values


def _scaled(q: np.ndarray, z: np.ndarray) -> np.ndarray:
    """q z, and 0 wherever either is, even if the other is infinite."""
    return np.multiply(q, z, out=np.zeros(np.broadcast(q, z).shape), where=(q != 0) & (z != 0))


def _deformed(function: Function, z: ArrayLike, t: ArrayLike) -> Any:
    """function(q z) / q, for a function that is the identity to first order."""
    z, q = _floats(z), _q(t)
    scaled = _scaled(q, z)
    result = np.array(np.broadcast_to(z, scaled.shape))
    return np.divide(function(scaled), q, out=result, where=abs(scaled) > _EPS)[()]


def _room(name: str, norm: np.ndarray) -> np.ndarray:
    if (norm > 1 + 4 * _EPS).any():
        raise ValueError(f"{name} must lie in the unit disk, got a radius of {np.nanmax(norm)}.")
    return np.maximum(1 - norm, 0) * (1 + norm)


def _polar(name: str, points: ArrayLike, root: float) -> tuple[np.ndarray, np.ndarray]:
    """The length and direction of the spatial part, on the sheet of curvature -1."""
    points = _floats(points) * root
    if points.ndim == 0 or points.shape[-1] < 2:
        raise ValueError(f"{name} must have at least 2 coordinates, got shape {points.shape}.")
    time, space = points[..., 0], points[..., 1:]
    norm = np.linalg.norm(space, axis=-1)
    if (abs(time - np.hypot(1, norm)) > _SHEET_TOLERANCE * abs(time)).any():
        raise ValueError(f"{name} must lie on the sheet -x0² + x1² + ... = -1 / c, with x0 > 0.")
    return norm, space / np.where(norm > 0, norm, 1)[..., None]


def _masses(name: str, values: ArrayLike) -> np.ndarray:
    masses = _floats(values)
    if (masses < 0).any():
        raise ValueError(f"{name} must not be negative, got {np.nanmin(masses)}.")
    return masses
