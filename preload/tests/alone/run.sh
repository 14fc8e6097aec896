#!/usr/bin/env bash
# Runs a program that checks itself, without the preload and with it.
# Usage: run.sh PRELOAD PROGRAM [ARGUMENT...]
set -euo pipefail

preload=$1
shift
timeout 60 "$@"
# The statistics prove that the preload was in effect, and must be all that is said.
if ! said=$(timeout 60 env LD_PRELOAD="$preload" POOL_MALLOC_STATS=1 "$@" 2>&1) ||
  [[ $said != 'libpool: '*' blocks live '* || $said == *$'\n'* ]]; then
  printf 'FAIL %s\n%s\n' "$*" "$said"
  exit 1
fi
