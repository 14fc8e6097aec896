#!/usr/bin/env bash
# Gives each program a job, without the preload and with it, and compares the results.
# Usage: compare.sh PRELOAD PROGRAM...
set -euo pipefail

(($# > 1)) || { echo "No program is selected"; exit 1; }
preload=$(realpath -e "$1")
shift
jobs=$(realpath "$(dirname "$0")/jobs.sh")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
readonly STATISTICS='libpool: "[^"]*" \(process [0-9]+\) has [0-9]+ blocks live in .*'

fail() {
  echo "FAIL $program: $1"
  tail -n 30 "$work/$program"/*.err 2>/dev/null
  exit 1
}

# Both runs use the same path, since some programs print it.
run() {
  mkdir -p "$work/$program/job"
  (cd "$work/$program/job" && timeout 300 "$jobs" "$program" "$2" </dev/null >"../$1.out" 2>"../$1.err") ||
    fail "the job failed $1 the preload"
  rm -rf "$work/$program/job"
}

for program; do
  command -v "$program" >/dev/null || fail "it is not installed"
  run without ""
  run with "$preload"
  results=$work/$program
  [[ -s $results/without.out ]] || fail "the job printed nothing"
  diff "$results/without.out" "$results/with.out" || fail "the output differs"
  diff "$results/without.err" <(sed -E "/^$STATISTICS$/d" "$results/with.err") || fail "stderr differs"
  # A peak above 0 shows that the program's own blocks came from the preload.
  grep -Eq "^libpool: \"${program}[^\"]*\" .* at its peak it held [1-9]" "$results/with.err" ||
    fail "the preload was not in effect"
  echo "ok   $program"
done
