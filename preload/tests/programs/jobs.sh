#!/usr/bin/env bash
# One job for each program, in the current folder. It prints the same each time.
# Usage: jobs.sh PROGRAM PRELOAD_OR_NOTHING
set -euo pipefail

here=$(dirname "$0")
preloaded=(env LD_PRELOAD="$2" POOL_MALLOC_STATS=1)
run() { "${preloaded[@]}" "$@"; }

job_python3() {
  # Past any wrapper script, and with every object from malloc.
  local python
  python=$(python3 -c 'import os, sys; print(os.path.dirname(sys.executable))')/python3
  PYTHONMALLOC=malloc run "$python" "$here/job.py"
}

job_perl() { run perl "$here/job.pl"; }

job_node() { run node "$here/job.js"; }

job_java() { run java "$here/Job.java"; }

job_sqlite3() { run sqlite3 -bail job.db <"$here/job.sql"; }

job_git() {
  unset "${!GIT_@}"
  export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1
  export GIT_{AUTHOR,COMMITTER}_{NAME=Test,EMAIL=test@example.org,DATE=2020-01-01T00:00:00Z}
  run git init -q -b main first
  git -C first config maintenance.auto false
  for step in {1..12}; do
    for file in {1..30}; do seq "$file" "$step" $((step * 2000)) >"first/$file.txt"; done
    run git -C first add .
    run git -C first commit -qm "Step $step"
  done
  run git -C first repack -adfq --threads=4
  run git -C first bundle create -q ../bundle HEAD main
  run git clone -q bundle second
  run git -C second fsck --strict
  run git -C second log --stat --patch | cksum
  run git -C second grep --threads=4 -c 77
  run git -C second blame 7.txt | cksum
}

job_gcc() {
  run gcc -O2 -g -pthread -c "$here/debuggee.c" -o debuggee.o
  cksum debuggee.o
  run gcc -O2 -pthread -flto=2 -flto-partition=max "$here/debuggee.c" -o debuggee
  run ./debuggee
  run gcc -O1 -std=c++17 -S "$here/../alone/guest.cpp" -include map -include iostream -o - | cksum
}

job_gdb() {
  gcc -g -pthread "$here/debuggee.c" -o debuggee
  # The program under gdb has the preload too. Its addresses and process numbers vary.
  run gdb -nx -batch -iex 'set debuginfod enabled off' -ex 'set startup-with-shell off' \
    -ex 'set print thread-events off' -ex 'set print inferior-events off' -ex 'set print address off' \
    -ex 'break report' -ex run -ex 'backtrace 2' -ex 'print *tree' -ex 'print height(tree)' \
    -ex 'print "text in a block from malloc"' -ex 'ptype node_t' -ex continue -ex "print \$_exitcode" \
    ./debuggee | sed 's/process [0-9]*/process/' | tee gdb.out
  grep -q '^[$]4 = 0$' gdb.out
}

ask() { redis-cli -e -s redis.sock "$@"; }

await() {
  until "$@"; do
    kill -0 "$server"
    sleep 0.05
  done
}

is_serving() { [[ $(ask ping 2>/dev/null) == PONG ]]; }
has_saved() { [[ $(ask info persistence) == *rdb_bgsave_in_progress:0* ]]; }

# The private socket proves that the server which has the port is this one.
start_redis() {
  for _ in {1..20}; do
    port=$((20000 + RANDOM % 10000))
    "${preloaded[@]}" redis-server --bind 127.0.0.1 --port "$port" --unixsocket redis.sock --save '' \
      --io-threads 2 --enable-debug-command yes --logfile redis.log &
    server=$!
    trap 'kill "$server" 2>/dev/null' EXIT
    while kill -0 "$server" 2>/dev/null; do
      is_serving && return
      sleep 0.05
    done
  done
  tail redis.log >&2
  return 1
}

stop_redis() {
  ask shutdown nosave
  wait "$server"
  trap - EXIT
}

job_redis-server() {
  start_redis
  ask debug populate 100000 key 100
  awk 'BEGIN { for (i = 0; i < 20000; i++)
    printf "HSET hash:%d field:%d %d\r\nZADD ranks %d member:%d\r\nAPPEND log %d\r\n", i % 50, i, i, i * 7 % 1000, i, i }' |
    redis-cli -h 127.0.0.1 -p "$port" --pipe
  saved=$(ask debug digest)
  echo "$saved"
  ask bgsave
  # Another thread frees these while the child writes them out.
  ask unlink ranks log hash:{0..49}
  await has_saved
  [[ $(ask info persistence) == *rdb_last_bgsave_status:ok* ]]
  stop_redis
  start_redis
  [[ $(ask debug digest) == "$saved" ]]
  ask dbsize
  ask zrange ranks 0 9 withscores
  stop_redis
}

[[ $(type -t "job_$1") == function ]] || { echo "There is no job for $1" >&2; exit 1; }
"job_$1"
