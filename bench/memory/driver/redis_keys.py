"""Redis after most of its keys are deleted."""

import os
import random
import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from signal import SIGKILL
from tempfile import TemporaryDirectory

from loader import preloading, require_binding
from procfs import sizes_of
from runs import REST_SECONDS, TIMEOUT_SECONDS, Row, RunFailed, Usage, side_by_side
from servers import serving

MOST_GIB = 1
KEYS = range(600_000)
KEPT_KEYS = len(KEYS) // 20
# Few enough that the clients' buffers are no part of the figure.
KEYS_A_BATCH = 500

Exchange = tuple[bytes, bytes]  # a request and the reply that it must get


def require_redis_binding(library: Path) -> None:
    # A Redis with jemalloc built in still calls malloc for a few things, but never this.
    require_binding(["redis-server", "--version"], library, "malloc_usable_size")


def bulk(text: bytes) -> bytes:
    return b"$%d\r\n%b\r\n" % (len(text), text)


def request(*words: bytes) -> bytes:
    return b"*%d\r\n%b" % (len(words), b"".join(map(bulk, words)))


def value_of(key: int) -> bytes:
    """From 100 to 900 bytes, in no order."""
    return b"%010d" % key * (10 + key * 7919 % 81)


def set_key(key: int) -> Exchange:
    return request(b"SET", b"key:%d" % key, value_of(key)), b"+OK\r\n"


def delete_key(key: int) -> Exchange:
    return request(b"DEL", b"key:%d" % key), b":1\r\n"


def check_key(key: int) -> Exchange:
    return request(b"GET", b"key:%d" % key), bulk(value_of(key))


def for_each(keys: Sequence[int], action: Callable[[int], Exchange], address: Path) -> None:
    with socket.socket(socket.AF_UNIX) as client, client.makefile("rb") as answers:
        client.settimeout(TIMEOUT_SECONDS)
        client.connect(str(address))
        for start in range(0, len(keys), KEYS_A_BATCH):
            requests, replies = zip(*map(action, keys[start : start + KEYS_A_BATCH]), strict=True)
            client.sendall(b"".join(requests))
            expected = b"".join(replies)
            if answers.read(len(expected)) != expected:
                raise RunFailed("wrong reply")


def random_order() -> Sequence[int]:
    return random.Random(1).sample(KEYS, len(KEYS))


def oldest_first() -> Sequence[int]:
    return KEYS


def run(order: Callable[[], Sequence[int]], library: Path) -> Usage:
    require_redis_binding(library)
    keys = order()
    doomed, kept = keys[:-KEPT_KEYS], keys[-KEPT_KEYS:]
    with TemporaryDirectory() as folder:
        address = Path(folder, "socket")
        command = ["redis-server", "--port", "0", "--unixsocket", str(address)]
        command += ["--save", "", "--logfile", os.devnull]
        server = subprocess.Popen(command, env=preloading(library), cwd=folder)
        with serving(server, address.exists, SIGKILL):
            for_each(KEYS, set_key, address)
            for_each(doomed, delete_key, address)
            time.sleep(REST_SECONDS)
            sizes = sizes_of(server.pid)
            for_each(kept, check_key, address)
    return Usage(max(sizes["VmHWM"], sizes["Rss"]), sizes["Rss"])


ROWS = [
    Row(name, title, partial(side_by_side, partial(run, order), MOST_GIB), ("redis-server",))
    for name, order, title in (
        ("redis-random", random_order, f"19 of 20 of {len(KEYS):,} keys deleted at random"),
        ("redis-oldest", oldest_first, "the same, oldest first"),
    )
]
