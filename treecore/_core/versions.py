"""A report of the build and its surroundings."""

import platform
from importlib.metadata import version

from threadpoolctl import threadpool_info

from treecore._core.threads import count_threads
from treecore._ext import _runtime

_DEPENDENCIES = ("numpy", "scipy", "scikit-learn", "narwhals", "threadpoolctl", "joblib", "tqdm")


def show_versions() -> None:
    """Print the OpenMP state, the threads and SIMD level in use, and the versions of libraries."""
    openmp = f"yes ({_runtime.OPENMP_VERSION})"
    if not _runtime.OPENMP_VERSION:
        openmp = "no: the compiler had none, so treecore runs on one thread"
    rows = [
        ("treecore", _runtime.VERSION),
        ("OpenMP", openmp),
        ("threads", str(count_threads(None))),
        ("SIMD", f"{_runtime.get_simd()} (available: {', '.join(_runtime.SIMD_LEVELS)})"),
        ("Python", platform.python_version()),
        ("platform", platform.platform()),
        *((name, version(name)) for name in _DEPENDENCIES),
        *(
            ("BLAS", f"{pool['internal_api']} {pool['version']} {pool.get('architecture', '')}")
            for pool in threadpool_info()
            if pool["user_api"] == "blas"
        ),
    ]
    for name, value in rows:
        print(f"{name:>13}: {value}")
