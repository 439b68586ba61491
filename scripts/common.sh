# shellcheck shell=bash
# Sourced by every script: stops at the first error, and works from the repository's root.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
PATH=$PATH:/usr/local/cuda/bin # NVIDIA's packages do not put nvcc on the path
export CCACHE_BASEDIR=$PWD     # Lets ccache share the sources that CMake generates in each preset's build folder

die() {
  echo "${0##*/}: $1" >&2
  exit "${2:-1}"
}

usage() { die "usage: $0 $1" 2; }

# stage TITLE COMMAND... runs the command and says how long it took.
stage() {
  local title=$1 start=$SECONDS
  shift
  echo "== $title"
  "$@"
  echo "== $title: $((SECONDS - start)) s"
}

# Prints a property of the first NVIDIA card, or nothing if there is no card with a working driver.
nvidia_card() {
  local value
  if value=$(nvidia-smi --id=0 --query-gpu="$1" --format=csv,noheader 2>/dev/null); then echo "$value"; fi
}

# The CUDA back end needs compute capability 7.5 (RTX 20) or later.
has_usable_card() {
  [[ $(nvidia_card compute_cap) =~ ^([0-9]+)\.([0-9])$ ]] && ((BASH_REMATCH[1] * 10 + BASH_REMATCH[2] >= 75))
}

# Whether there is a discrete Intel Arc: a display controller with a device id of the A or B series.
has_arc() { grep -qsE '^pci:v00008086d0000(56|E2).*bc03' /sys/bus/pci/devices/*/modalias; }

# Whether Intel's SYCL compiler is in a place where cmake/sycl_compiler.cmake looks.
has_icpx() { PATH=$PATH:build/oneapi/bin:/opt/intel/oneapi/compiler/latest/bin command -v icpx >/dev/null; }

# Starts Wine's services for the rest of the script. If a test started them, they would keep its output pipe open.
start_wine() {
  scripts/install-dependencies --wine
  # Wine takes the encoding of file names from the locale.
  export WINEPREFIX=$PWD/build/wine WINEDEBUG=-all WINEDLLOVERRIDES=mscoree,mshtml,winebrowser.exe= LC_ALL=C.UTF-8
  trap 'wineserver --kill || true' EXIT
  mkdir -p "$WINEPREFIX"
  wineserver --persistent
  wine cmd /c exit >/dev/null 2>&1 || die "Wine does not start; remove $WINEPREFIX and run this again"
}
