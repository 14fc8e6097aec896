#!/usr/bin/env bash
# Tests the SQLite and Lua examples. Usage: run.sh FOLDER_OF_THE_BUILT_EXAMPLES
set -euo pipefail

built=$1
scripts=$(dirname "$0")
readonly SQLITE_NOMEM=7 LUA_ERRMEM=4
readonly MIB=$((1024 * 1024))
# From too little to start, to enough to fail in the middle of either script.
readonly LIMITS=(4096 $((MIB / 4)) "$MIB" $((4 * MIB)))

fail() {
  echo "FAILED: $example, memory $memory: $1" >&2
  cat "$log.err" >&2
  exit 1
}

# Runs the example on the given memory and expects the given exit status.
run() {
  memory=$1
  log=$built/$example.$memory
  local status=0
  "$built/$example" "$memory" "$script" >"$log.out" 2>"$log.err" || status=$?
  ((status == $2)) || fail "exit status $status, expected $2"
}

# Expects an empty pool and no complaint from POOL_CHECK, and sets $peak.
check_pool() {
  peak=$(sed -n 's/^pool: 0 live blocks, peak \([0-9]*\) bytes$/\1/p' "$log.err")
  [[ -n $peak ]] || fail "blocks are still live after closing"
  if grep -qvE "^($example|because|pool): " "$log.err"; then fail "unexpected error output"; fi
}

test_example() {
  example=$1
  script=$(<"$scripts/$2")
  local out_of_memory=$3 limit

  run malloc 0
  (($(wc -l <"$log.out") >= 100)) || fail "too little output to compare"

  run 0 0
  check_pool
  diff "$built/$example.malloc.out" "$log.out" >&2 || fail "the output differs from malloc's"
  ((peak > LIMITS[-1])) || fail "the pool was hardly used"

  for limit in "${LIMITS[@]}"; do
    run "$limit" "$out_of_memory"
    check_pool
    ((peak <= limit)) || fail "the pool went past its limit"
    grep -q "^because: .*limit" "$log.err" || fail "the error does not name the limit"
  done
  echo "ok: $example"
}

test_example sqlite orders.sql "$SQLITE_NOMEM"
test_example lua words.lua "$LUA_ERRMEM"
