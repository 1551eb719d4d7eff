# shellcheck shell=bash
# What the scripts of this folder share. They start in the checkout, with a scratch folder.
set -euo pipefail
cd "$(dirname "$0")/.."
checkout=$PWD
python=$(command -v "${PYTHON:-python3}")

scratch=$(mktemp -d)
trap 'wait; rm -rf "$scratch"' EXIT

# Python starts hundreds of times, in the builds and the tests. Compile each module once, when it
# is first imported, and keep the bytecode out of the checkout.
unset PYTHONDONTWRITEBYTECODE
export PYTHONPYCACHEPREFIX=${PYTHONPYCACHEPREFIX:-$scratch/bytecode}

new_environment() {
  "$python" -m venv "$scratch/$1"
  # shellcheck source=/dev/null
  source "$scratch/$1/bin/activate"
  pip install --quiet "pip>=25.1" # for dependency groups
}

run_tour() {
  (cd "$scratch" && python "$checkout/docs/examples/tour.py")
}
