# shellcheck shell=bash
# What the scripts of this folder share. They start in the checkout, with a scratch folder.
set -euo pipefail
cd "$(dirname "$0")/.."
checkout=$PWD

# Every CPython here that the package supports, oldest first.
find_pythons() {
  local one probe='import sys; print(*sys.version_info[:3], sys.executable)'
  for one in python3 python3.{11..20} "${PYENV_ROOT:-$HOME/.pyenv}"/versions/3.*[0-9]/bin/python; do
    "$one" -c "$probe" 2> /dev/null || true
  done | awk '$2 >= 11' | sort -k2,2n -k3,3n | cut -d ' ' -f 4-
}
pythons=$(find_pythons)
oldest_python=${OLDEST_PYTHON:-$(head -n 1 <<< "$pythons")}
newest_python=${PYTHON:-$(tail -n 1 <<< "$pythons")}

scratch=$(mktemp -d)
trap 'wait; rm -rf "$scratch"' EXIT

# Python starts hundreds of times, in the builds and the tests. Compile each module once, when it
# is first imported, and keep the bytecode out of the checkout.
unset PYTHONDONTWRITEBYTECODE
export PYTHONPYCACHEPREFIX=${PYTHONPYCACHEPREFIX:-$scratch/bytecode}

# Takes a name and a Python.
new_environment() {
  "$2" -m venv "$scratch/$1"
  # shellcheck source=/dev/null
  source "$scratch/$1/bin/activate"
  pip install --quiet "pip>=25.1" # for dependency groups
}
