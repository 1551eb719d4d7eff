"""Helpers that the tests of every family share."""

import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path

import pytest
import sklearn
from packaging.version import Version

# .ci/sanitize sets it.
SANITIZED = "ASAN_OPTIONS" in os.environ

needs_recent_sklearn = pytest.mark.skipif(
    Version(sklearn.__version__) < Version("1.9"),
    reason="the peer in this test is an older scikit-learn, whose own results differ",
)


def data_file(name):
    """A file of the public data sets, which are not part of the project."""
    folder = os.environ.get("TREECORE_DATA")
    if not folder:
        pytest.skip("set TREECORE_DATA to the folder of data sets")
    return Path(folder) / name


def run_python(code, **environment):
    """Run code in a new interpreter, and return what it printed."""
    path = [str(Path(__file__).parent), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    result = subprocess.run(
        [sys.executable, "-P", "-c", textwrap.dedent(code)],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, path))} | environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def assert_interruptible(long_call):
    """Press Ctrl-C half a second into a call that would take many seconds."""
    timer = threading.Timer(0.5, signal.raise_signal, [signal.SIGINT])
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    start = time.monotonic()
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            long_call()
    finally:
        timer.cancel()
        timer.join()
        signal.signal(signal.SIGINT, handler)
    # Sanitizers slow the code many times over, and watch only that it stops cleanly.
    assert SANITIZED or time.monotonic() - start < 1.5
