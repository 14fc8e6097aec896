"""Keeps a server running for the length of one measurement."""

import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from signal import Signals
from threading import Timer

from runs import TIMEOUT_SECONDS, RunFailed


@contextmanager
def serving(
    server: subprocess.Popen[bytes], is_ready: Callable[[], bool], stop: Signals
) -> Iterator[None]:
    # Stopping a server that hangs also wakes whoever waits for its answer.
    watchdog = Timer(TIMEOUT_SECONDS, server.send_signal, [stop])
    watchdog.start()
    try:
        while not is_ready():
            if server.poll() is not None:
                raise RunFailed("did not start")
            time.sleep(0.05)
        yield
    finally:
        watchdog.cancel()
        server.send_signal(stop)
        server.wait()
