"""Checks that a job's peak memory is its own, and that its failure is seen."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from subprocess import CalledProcessError

from applications import Job, run_job
from measure import Timing

MIB = 2**20


def run(*command: str) -> Timing:
    return run_job(Path(sys.argv[1]), Job("", list(command)), dict(os.environ))[0]


ballast = b"x" * (128 * MIB)
assert run("true").peak_bytes < 8 * MIB
assert 64 * MIB < run(sys.executable, "-c", f"b'x' * {64 * MIB}").peak_bytes < len(ballast)
for script in ("exit 1", "kill -KILL $$"):
    with suppress(CalledProcessError):
        run("sh", "-c", script)
        sys.exit(f"{script!r} passed for a success")
