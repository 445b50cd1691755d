#!/usr/bin/env bash
# Installs the Debian or Ubuntu packages that are missing: those of the build, and any that are named.
# Needs root or sudo, but only if something is missing.
set -euo pipefail

packages=(
  build-essential cmake pkg-config python3-venv curl unzip
  openmpi-bin libpetsc-real-dev libsundials-dev libhdf5-openmpi-dev libopenblas-dev
  libjansson-dev libarchive-dev libutf8proc-dev libxxhash-dev zlib1g-dev
  "$@"
)
[[ $(uname -m) != x86_64 ]] || packages+=(libxsmm-dev)

if ! command -v apt-get >/dev/null; then
  echo "This is not Debian or Ubuntu, so nothing is installed. The build needs: ${packages[*]}" >&2
  exit 0
fi

missing=()
for package in "${packages[@]}"; do
  [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
done
((${#missing[@]})) || exit 0

as_root=(env DEBIAN_FRONTEND=noninteractive)
((EUID == 0)) || as_root=(sudo "${as_root[@]}")
echo "Installing ${missing[*]}"
"${as_root[@]}" apt-get update -qq
"${as_root[@]}" apt-get install -qq -y --no-install-recommends "${missing[@]}" >/dev/null
