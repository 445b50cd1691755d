#!/usr/bin/env bash
# Installs what is missing, builds, forecasts simulated worm recordings and draws the report.
# Arguments override the deck.
set -euo pipefail
cd "$(dirname "$0")/.."

jobs/install_packages.sh
cmake -S . -B build --log-level=WARNING
cmake --build build --target mfp_hpc --parallel "$(nproc)"
[[ -x build/venv/bin/pip ]] || python3 -m venv build/venv
[[ -x build/venv/bin/mfp-post ]] ||
  build/venv/bin/pip install --quiet --disable-pip-version-check --editable postprocess

# Containers often run as root, and a small machine may have one core.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
output=out/eigenworm
for word; do [[ $word != run.output=* ]] || output=${word#*=}; done
mpirun --oversubscribe -n "${MFP_RANKS:-2}" build/mfp_hpc input/eigenworm.in "$@" "run.output=$output"

echo
build/venv/bin/mfp-post report "$(realpath "$output")"
