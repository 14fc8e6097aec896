"""Unchanged programs, and the work that each is given. Servers listen on a private Unix socket."""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory

from measure import Timing

CORES = sorted(os.sched_getaffinity(0))
INPUTS = Path(__file__).resolve().parent.parent / "programs"
# Python would keep its small objects in an allocator of its own.
PLAIN_MALLOC = {"PYTHONMALLOC": "malloc"}
SOCKET = "socket"
PEAK = "peak"
CLIENTS = 4


@dataclass(frozen=True)
class Job:
    title: str
    command: list[str | Path]
    load: Callable[[Path], None] | None = None  # for a server, given its socket


def load_redis(path: Path) -> None:
    load = ["-q", "-n", "100000", "-r", "100000", "-d", "100", "-P", "100", "-c", "8"]
    commands = ["-t", "set,get,lpush,lpop,sadd,hset,zadd,zpopmin"]
    client = ["redis-benchmark", "-s", str(path), *load, *commands]
    subprocess.run(client, check=True, stdout=subprocess.DEVNULL)


@contextmanager
def connection_to(path: Path) -> Iterator[socket.socket]:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(path))
        yield connection


def load_web_server(path: Path) -> None:
    def visit(visitor: int) -> None:
        with connection_to(path) as connection:
            client = HTTPConnection("unused")
            client.sock, client.auto_open = connection, False
            for request in range(20 * visitor, 20 * (visitor + 1)):
                cart = [
                    {"item": f"item {request * k % 977}", "count": k} for k in range(request % 41)
                ]
                client.request("POST", f"/carts/{request * 31 % 1500}", json.dumps(cart))
                json.load(client.getresponse())

    with ThreadPoolExecutor(CLIENTS) as threads:
        list(threads.map(visit, range(200)))


REDIS_OPTIONS = ["--port", "0", "--unixsocket", SOCKET, "--save", "", "--logfile", os.devnull]
JOBS = {
    "python3": Job("objects, JSON and syntax trees", [sys.executable, INPUTS / "objects.py"]),
    "gcc": Job("compiling C++ templates", ["g++", "-S", INPUTS / "containers.cpp", "-o", "-"]),
    "sqlite3": Job(
        "tables in memory",
        ["sqlite3", "-bail", "-init", INPUTS / "orders.sql", ":memory:", ".quit"],
    ),
    "lua": Job("trees, strings and closures", ["lua5.4", INPUTS / "trees.lua"]),
    "redis": Job("pipelined commands", ["redis-server", *REDIS_OPTIONS], load_redis),
    "node": Job("packing and hashing, in workers", ["node", INPUTS / "documents.js"]),
    "web": Job(
        "Python's HTTP server, a thread a connection",
        [sys.executable, INPUTS / "web_server.py"],
        load_web_server,
    ),
}


def reap(process: subprocess.Popen[bytes], peak: Path) -> Timing:
    """The launched program's CPU time and peak memory, which count its children's."""
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return Timing((usage.ru_utime + usage.ru_stime) * 1e9, int(peak.read_text()))


def await_listening(server: subprocess.Popen[bytes], path: Path) -> None:
    while server.poll() is None:
        try:
            with connection_to(path):
                return
        except OSError:
            time.sleep(0.01)
    raise subprocess.CalledProcessError(server.returncode, server.args)


def run_job(launcher: Path, job: Job, environment: dict[str, str]) -> tuple[Timing, bytes]:
    """Also returns what it printed."""
    command = [launcher.absolute(), PEAK, *job.command]
    with (
        TemporaryDirectory() as folder,
        subprocess.Popen(command, env=environment, cwd=folder, stdout=subprocess.PIPE) as process,
    ):
        try:
            if job.load:
                await_listening(process, Path(folder, SOCKET))
                # The load has a thread of its own, whose core its children inherit.
                with ThreadPoolExecutor(1) as thread:
                    thread.submit(os.sched_setaffinity, 0, CORES[-1:]).result()
                    thread.submit(job.load, Path(folder, SOCKET)).result()
                process.terminate()
            output = process.stdout.read() if process.stdout else b""
            return reap(process, Path(folder, PEAK)), output
        finally:
            process.kill()


def preloading(library: Path) -> dict[str, str]:
    # The loader would go on without a library that it cannot find.
    path = library.resolve(strict=True)
    # TBB's needs another that lies beside it.
    return os.environ | {
        "LD_PRELOAD": str(path),
        "LD_LIBRARY_PATH": str(path.parent),
        **PLAIN_MALLOC,
    }
