#!/usr/bin/env bash
# Installs what is missing, builds, and runs the tests. Arguments go to ctest, as in `tests/run.sh -L unit`.
set -euo pipefail
cd "$(dirname "$0")/.."

jobs/install_packages.sh libcmocka-dev iproute2
[[ -x build/venv/bin/pip ]] || python3 -m venv build/venv
build/venv/bin/pip install --quiet --disable-pip-version-check -r tests/requirements.txt

cmake -S . -B build --log-level=WARNING -DBUILD_TESTING=ON -DPython3_EXECUTABLE="$PWD/build/venv/bin/python"
cmake --build build --parallel "$(nproc)" | sed '/^\[/d'
ctest --test-dir build --parallel "$(nproc)" --output-on-failure --no-tests=error "$@"
