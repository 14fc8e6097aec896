#!/usr/bin/env bash
# Builds and runs a user's programs outside the checkout, each way that libpool can be had.
# Usage: run.sh VERSION TARBALL [WAY...]
set -euo pipefail

version=$1
tarball=$(realpath "$2")
ways=("${@:3}")
((${#ways[@]})) ||
  ways=(layout pkg_config find_package versions libdirs tarball beside_rust ctypes from_source)

tests=$(realpath "$(dirname "$0")")
checkout=$(realpath "$tests/../..")
# The space is part of every test.
work=$(mktemp -d --tmpdir 'pool consumer.XXXXXX')
trap 'rm -rf "$work"' EXIT
unset MAKEFLAGS MFLAGS PREFIX LIBDIR DESTDIR LD_LIBRARY_PATH
cp -r "$tests/consumer" "$tests/neighbour" "$work"

readonly WARNINGS=(-Wall -Wextra -Werror)
# What every consumer prints.
expected="$version POOL_ERROR_DOUBLE_FREE"

fail() {
  echo "FAILED: $1" >&2
  exit 1
}

check_output() {
  local output
  output=$("$@")
  [[ $output == "$expected" ]] || fail "$* printed \"$output\", not \"$expected\""
}

# Runs the four consumers in the folder $1. The shared ones must load the library under $2.
check_consumers() {
  local program loaded
  for program in "$1"/{c,cpp}-{shared,static}; do
    check_output "$program"
    loaded=$(ldd "$program" 2>&1 | sed -n 's/.*libpool.so.1 => \(.*\) (0x.*/\1/p') || true
    case $program in
      *-shared) [[ $loaded -ef $2/libpool.so.1 ]] || fail "$program loads \"$loaded\"" ;;
      *-static) [[ -z $loaded ]] || fail "$program loads $loaded" ;;
    esac
  done
}

# Configures the consumer in the folder $1, with the other arguments, and builds it.
build_with_cmake() {
  cmake -S "$work/consumer" -B "$@"
  cmake --build "$1" --parallel 2
}

# shellcheck source=packaging/tests/installed.sh
source "$tests/installed.sh"
# shellcheck source=packaging/tests/from_source.sh
source "$tests/from_source.sh"

for way in "${ways[@]}"; do
  mkdir "$work/$way"
  SECONDS=0
  # Not under `if` or `||`, which would turn errexit off inside.
  set +e
  (
    set -e
    cd "$work/$way"
    "test_$way"
  ) >"$work/log" 2>&1
  status=$?
  set -e
  ((status == 0)) || { cat "$work/log" >&2 && fail "$way"; }
  echo "ok: $way ($SECONDS s)"
done
