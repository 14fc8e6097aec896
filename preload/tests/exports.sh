#!/usr/bin/env bash
# Checks what the libraries export and need.
# Usage: exports.sh LIBRARY_FOLDER
set -euo pipefail
export LC_ALL=C

listed=$(dirname "$0")/exports.txt
defined() { nm --defined-only --extern-only --format=posix "$@" | cut -d' ' -f1 | sort -u; }

diff "$listed" <(defined --dynamic "$1/libpool_malloc.so")

replaced=$( (defined --dynamic "$1/libpool.so"; defined "$1/libpool.a") | sort -u | comm -12 - "$listed")
[[ -z $replaced ]] || { echo "Linking libpool would replace $replaced"; exit 1; }

# Any other would be loaded in place of the copy that a program ships.
needed=$(objdump -p "$1/libpool_malloc.so" | awk '$1 == "NEEDED" { print $2 }')
if grep -Ev '^(ld-linux.*|lib(c|dl|pthread|m|rt|util)\.so\..*)$' <<<"$needed"; then
  echo "The preload needs more than glibc"
  exit 1
fi
