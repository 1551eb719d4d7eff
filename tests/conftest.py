import os
import sys
from pathlib import Path

# Tests run side by side, so idle threads must sleep and not spin. OpenMP reads this as it loads.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
# Recent releases of ONNX Runtime otherwise start a thread that reports to their maker, on import.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# "python -m pytest" puts the checkout on the path, where the unbuilt source hides the package.
ROOT = Path(__file__).resolve().parent.parent
sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != ROOT]

import pytest  # noqa: E402
from hypothesis import settings  # noqa: E402
from support import SANITIZED  # noqa: E402

from treecore._ext import _runtime  # noqa: E402

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=25 if SANITIZED else 60
)
settings.load_profile("seeded")

# Teams would shrink beside the other tests, and two threads would then be tested as one.
WHOLE_TEAMS = [255]
_runtime.force_team_sizes(WHOLE_TEAMS)


@pytest.fixture
def force_team_sizes():
    yield _runtime.force_team_sizes
    _runtime.force_team_sizes(WHOLE_TEAMS)


@pytest.fixture
def no_windows():
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")


@pytest.fixture(params=_runtime.SIMD_LEVELS)
def simd(request):
    """Run the test once for every SIMD level that this processor has."""
    before = _runtime.get_simd()
    _runtime.set_simd(request.param)
    yield request.param
    _runtime.set_simd(before)
