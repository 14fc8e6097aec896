"""Times unchanged programs and two stress loops, with each malloc preloaded in turn."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory

from measure import (
    Failure,
    Outcome,
    Results,
    Row,
    Timing,
    attempt,
    fewer,
    run_workload,
    take_turns,
)

CORES = sorted(os.sched_getaffinity(0))
INPUTS = Path(__file__).resolve().parent.parent / "programs"
PROGRAMS: dict[str, list[str | Path]] = {
    "python3": [sys.executable, INPUTS / "objects.py"],
    "gcc": ["g++", "-S", INPUTS / "containers.cpp", "-o", "-"],
    "sqlite3": ["sqlite3", "-bail", "-init", INPUTS / "orders.sql", ":memory:", ".quit"],
    "lua": ["lua5.4", INPUTS / "trees.lua"],
}
# Python would keep its small objects in an allocator of its own.
PLAIN_MALLOC = {"PYTHONMALLOC": "malloc"}
REDIS_LOAD = ["-q", "-n", "100000", "-r", "100000", "-d", "100", "-P", "100", "-c", "8"]
REDIS_COMMANDS = ["-t", "set,get,lpush,lpop,sadd,hset,zadd,zpopmin"]

ROWS = [
    Row(f"malloc-{name}", "preload", title)
    for name, title in {
        "python3": "objects, JSON and syntax trees",
        "gcc": "compiling C++ templates",
        "sqlite3": "tables in memory",
        "lua": "trees, strings and closures",
        "redis": "pipelined commands on loopback",
        "server": "blocks that outlive their threads",
        "handoff": "producer to consumer",
    }.items()
]


def reap(process: subprocess.Popen[bytes]) -> Timing:
    """Its CPU time and peak memory, which count its children's."""
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return Timing((usage.ru_utime + usage.ru_stime) * 1e9, usage.ru_maxrss * 1024)


def run_program(name: str, environment: dict[str, str], outputs: dict[str, bytes]) -> Timing:
    with subprocess.Popen(PROGRAMS[name], env=environment, stdout=subprocess.PIPE) as process:
        output = process.stdout.read() if process.stdout else b""
        timing = reap(process)
    if outputs.setdefault(name, output) != output:
        raise subprocess.SubprocessError(f"{name}'s output differs from its first run's")
    return timing


@contextmanager
def redis_server(environment: dict[str, str]) -> Iterator[tuple[subprocess.Popen[bytes], str]]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    command = ["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""]
    command += ["--logfile", os.devnull, "--unixsocket", "ready"]
    with (
        TemporaryDirectory() as folder,
        subprocess.Popen(command, env=environment, cwd=folder) as server,
    ):
        try:
            # It makes the socket only once the port is its own.
            while not Path(folder, "ready").exists():
                if server.poll() is not None:
                    raise subprocess.CalledProcessError(server.returncode, command)
                time.sleep(0.01)
            yield server, port
        finally:
            server.kill()


def run_redis(environment: dict[str, str]) -> Timing:
    with redis_server(environment) as (server, port):
        load = ["redis-benchmark", "-h", "127.0.0.1", "-p", port, *REDIS_LOAD, *REDIS_COMMANDS]
        os.sched_setaffinity(0, CORES[-1:])
        subprocess.run(load, check=True, stdout=subprocess.DEVNULL)
        server.terminate()
        return reap(server)


def combine(rounds: tuple[Outcome, ...]) -> Outcome:
    timings = [outcome for outcome in rounds if isinstance(outcome, Timing)]
    if len(timings) < len(rounds):
        return next(outcome for outcome in rounds if isinstance(outcome, Failure))
    nanoseconds = geometric_mean(timing.nanoseconds for timing in timings)
    return Timing(nanoseconds, max(timing.peak_bytes for timing in timings))


def race(name: str, environments: list[dict[str, str]], rounds: int) -> list[Outcome]:
    """All the mallocs share one core at once, so that a noisy spell slows each of them alike."""
    outputs: dict[str, bytes] = {}
    job = run_redis if name == "redis" else partial(run_program, name, outputs=outputs)

    def run(environment: dict[str, str]) -> Outcome:
        os.sched_setaffinity(0, CORES[:1])  # this thread's, and so its children's
        return attempt(partial(job, environment))

    with ThreadPoolExecutor(len(environments)) as threads:
        heats = [list(threads.map(run, environments)) for _ in range(rounds)]
    return list(map(combine, zip(*heats, strict=True)))


def measure_preloads(
    stress_binary: Path, libraries: dict[str, Path], rows: list[Row], rounds: int
) -> Results:
    # The loader would go on without a library that it cannot find.
    environments = {
        name: os.environ | {"LD_PRELOAD": str(path.resolve(strict=True)), **PLAIN_MALLOC}
        for name, path in libraries.items()
    }

    def stress(allocator: str, row: Row) -> Timing:
        workload = replace(row, name=row.name.removeprefix("malloc-"))
        return run_workload(stress_binary, workload, environments[allocator])

    results: Results = {}
    for row in rows:
        if (name := row.name.removeprefix("malloc-")) in (*PROGRAMS, "redis"):
            print(row.name, file=sys.stderr)
            outcomes = race(name, list(environments.values()), fewer(rounds))
            results[row] = dict(zip(environments, outcomes, strict=True))
        else:
            results |= take_turns(list(environments), [row], rounds, stress)
    return results
