"""The elementary functions of simd/maths.h, compiled from the checkout, against mpmath."""

import ctypes
import functools
import shutil
import subprocess
from pathlib import Path

import mpmath as mp
import numpy as np
import pytest

from treecore._ext import _runtime

HERE = Path(__file__).parent
SOURCE = HERE.parents[1] / "treecore" / "_ext"
COMPILER = shutil.which("gcc") or shutil.which("clang")
LEVEL_FLAGS = {"baseline": [], "avx2": ["-mavx2", "-mfma"], "avx512": ["-mavx512f", "-mfma"]}
N_POINTS = 512

pytestmark = pytest.mark.skipif(
    not COMPILER or not SOURCE.is_dir(), reason="needs a C compiler and the source"
)


def arc(gap):
    return mp.acos(1 - gap) / mp.sqrt(gap * (2 - gap)) / mp.pi if gap else 1 / mp.pi


# The exact function, its ranges in float64 and float32, and the relative error allowed, in eps.
FUNCTIONS = {
    "bounded_exp": (mp.exp, (-708, 709), (-87, 88), 1.5),
    "lesser_odds": (lambda z: mp.exp(-abs(z)), (-345, 345), (-41, 41), 1.5),
    "logistic": (lambda z: 1 / (1 + mp.exp(-z)), (-345, 345), (-41, 41), 2),
    "logarithm": (mp.log, (3e-308, 1e308), (2e-38, 3e38), 2),
    "unit_log1p": (mp.log1p, (0, 1), (0, 1), 2.5),
    "gaussian": (lambda z: mp.exp(-z * z), (0, 18.5), (0, 6.375), 1.5),
    "half_erfcx": (lambda z: mp.erfc(z) * mp.exp(z * z) / 2, (0, 18.5), (0, 6.375), 4),
    "inverse_root": (lambda x: 1 / mp.sqrt(x), (1e-301, 1e301), (1e-37, 1e37), 1.5),
    "square_root": (mp.sqrt, (1e-301, 1e301), (1e-37, 1e37), 2),
    "small_arcsine": (mp.asin, (-0.015, 0.015), (-0.1, 0.1), 1.5),
    "arc": (arc, (0, 1), (0, 1), 3),
}


@pytest.fixture(scope="module", params=["float64", "float32"])
def dtype(request):
    return np.dtype(request.param)


@pytest.fixture(scope="module", params=_runtime.SIMD_LEVELS)
def apply(request, dtype, tmp_path_factory):
    path = tmp_path_factory.mktemp("maths") / "maths.so"
    flags = ["-O2", "-fopenmp-simd", "-fno-trapping-math", "-ffp-contract=fast", "-shared", "-fPIC"]
    flags += [*LEVEL_FLAGS[request.param], f"-DREAL_BITS={8 * dtype.itemsize}", f"-I{SOURCE}"]
    subprocess.run([COMPILER, *flags, HERE / "maths.c", "-o", path, "-lm"], check=True)
    library = ctypes.CDLL(str(path))

    def call(name, values):
        x = np.resize(np.asarray(values, dtype), N_POINTS)
        out = np.empty_like(x)
        getattr(library, f"apply_{name}")(x.ctypes, ctypes.c_ssize_t(N_POINTS), out.ctypes)
        return out[: len(values)]

    return call


@functools.cache
def reference(name, dtype):
    """Points over the whole range, near 0 and near 1, and the exact values there."""
    exact, *ranges, _ = FUNCTIONS[name]
    low, high = ranges[dtype == np.float32]
    n = N_POINTS // 4
    spread = (np.geomspace if low > 0 else np.linspace)(low, high, 2 * n)
    small = np.geomspace(1e-12, 1, n)
    x = np.clip(np.r_[spread, small, np.linspace(0.5, 2, n)], low, high).astype(dtype)
    with mp.workdps(50):
        return x, [exact(mp.mpf(float(one))) for one in x]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_is_right_to_a_few_units_in_the_last_place(apply, dtype, name):
    x, exact = reference(name, dtype)
    pairs = zip(apply(name, x).tolist(), exact, strict=True)
    errors = np.array([float(abs(got - due) / (abs(due) or 1)) for got, due in pairs])
    # Rounding z^2 moves the exponent by up to z^2 eps / 2.
    allowed = FUNCTIONS[name][-1] + (x * x / 2 if name == "gaussian" else 0)
    np.testing.assert_array_less(errors / np.finfo(dtype).eps, allowed)


def test_tails_end_in_exact_zeros(apply):
    assert apply("lesser_odds", [-np.inf, -1e4, 0, 1e4, np.inf]).tolist() == [0, 0, 1, 0, 0]
    assert apply("logistic", [-np.inf, -1e4, 0, 1e4, np.inf]).tolist() == [0, 0, 0.5, 1, 1]
    assert apply("gaussian", [0, 19, np.inf]).tolist() == [1, 0, 0]
    assert np.isfinite(apply("half_erfcx", [19, np.inf])).all()


def test_whole_numbers_convert_exactly(apply, dtype):
    numbers = [0, 1, 12345, 2 ** np.finfo(dtype).nmant - 4]
    assert apply("next_integer", numbers).tolist() == [n + 1 for n in numbers]
