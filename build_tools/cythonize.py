"""Turn all .pyx files into C in one process, which takes Cython under half the time of one each.

python cythonize.py FOLDER DEPFILE [OPTION ...] SOURCE ...
"""

import subprocess
import sys
import tempfile
from pathlib import Path

folder, depfile, *arguments = sys.argv[1:]
names = [f"{Path(source).stem}.c" for source in arguments if source.endswith(".pyx")]
with tempfile.TemporaryDirectory(dir=folder) as scratch:
    command = [sys.executable, "-m", "cython", "--depfile", "--output-file", scratch, *arguments]
    if subprocess.call(command):
        sys.exit(1)
    sources = []
    for name in names:
        code, target = Path(scratch, name).read_bytes(), Path(folder, name)
        # A file that is left alone is not compiled again.
        if not target.exists() or target.read_bytes() != code:
            target.write_bytes(code)
        sources.append(Path(scratch, f"{name}.dep").read_text().partition(": ")[2].strip())
Path(depfile).write_text(f"{Path(folder, names[0])}: {' '.join(sources)}\n")
