#!/usr/bin/env bash
# Runs the last release's examples on another library. Each must succeed, and print its lines of
# expected.txt. Usage: run.sh LIBRARY_FOLDER BUILT_FOLDER MODEL_FOLDER EXAMPLE...
set -euo pipefail

LD_LIBRARY_PATH=$(realpath "$1")
# A name that has gone is then missed even if this run would not call it.
export LD_LIBRARY_PATH LD_BIND_NOW=1
built=$2 model=$3
expected=$(dirname "$0")/expected.txt

fail() {
  echo "FAILED: the released $example $1" >&2
  echo "$output" >&2
  exit 1
}

check() {
  example=$1
  local line lines
  output=$("$built/$example" "${@:2}" 2>&1 | sed 's/0x[0-9a-f]*/ADDRESS/g') || fail "has failed"
  mapfile -t lines < <(sed -n "s|^$example: ||p" "$expected")
  ((${#lines[@]})) || fail "has nothing in $expected"
  for line in "${lines[@]}"; do
    [[ $output == *"$line"* ]] || fail "did not print: $line"
  done
  echo "ok: released $example"
}

for name in "${@:4}"; do check "$name"; done
check llm "$model" 'What is the capital of France?' 8
"$built/source/examples/tests/run.sh" "$built"
